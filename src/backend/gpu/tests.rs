//! The kernels against the reference.
//!
//! Tests that need an adapter are ignored by default, so that they can never pass without running.
//! `scripts/test` runs them, at each subgroup size that Mesa offers.

use super::*;
use crate::backend::conformance::{
    assert_conforms, assert_descends, assert_every_loss, assert_known_sums, assert_lazy_steps,
    assert_moments, assert_sums, cpu, criterion, rounded_to_half, sample_data, sample_models,
    sparse_samples,
};
use crate::backend::cpu::{Cpu, survey};
use crate::backend::readback::Readback;
use crate::data::{Data, MAX_COLUMNS, Synthetic};
use crate::diagnostics::relative_error;
use crate::loss::Loss;

/// `SCHUSS_TEST_SUBGROUP` says which subgroup size, or 0 for none, this run is meant to cover.
pub(super) fn gpu() -> Gpu {
    let gpu = Gpu::shared().unwrap();
    if let Ok(size) = std::env::var("SCHUSS_TEST_SUBGROUP") {
        assert_eq!(gpu.adapter().subgroup_sizes.map_or(0, |[least, _]| least).to_string(), size);
    }
    gpu
}

/// A GPU whose shards hold `rows` rows of this width, and whose dispatches are at most 3 wide.
fn cramped(rows: usize, width: usize) -> Gpu {
    let mut gpu = gpu();
    (gpu.binding_limit, gpu.grid_limit) = (256 + rows * 16 * width.div_ceil(4), 3);
    gpu
}

pub(super) fn upload(gpu: &Gpu, data: &Data<'_>) -> GpuData {
    GpuData::upload(gpu, data, &survey(data).unwrap(), Storage::F32).unwrap()
}

/// Fails if a kernel has fallen back to barriers, which would hide a fault in the subgroup variant.
fn assert_subgroups_still_on() {
    assert_eq!(gpu().geometry(1, 1).subgroups, gpu().adapter().subgroup_sizes.is_some());
}

#[test]
#[ignore = "needs a GPU adapter"]
fn conforms() {
    assert_known_sums(|data| Box::new(upload(&gpu(), data)));
    for (rows, width) in [(2, 1), (1025, 3), (700, 30), (150, 130)] {
        let data = sample_data(rows, width);
        assert_conforms(&upload(&gpu(), &data), &data);
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn conforms_on_every_loss() {
    assert_every_loss(&sample_data(1100, 30), |data| Box::new(upload(&cramped(600, 30), data)));
    assert_every_loss(&sparse_samples(300, 30)[1], |data| Box::new(upload(&gpu(), data)));
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn sums_agree_around_every_lane_and_workgroup_boundary() {
    let edges = [4, 8, 16, 32, 64, 96, 128, 256, 512, 1024, 2048, 4096, 8192];
    for width in edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        let geometry = Geometry::for_width(width);
        let tile = geometry.teams() * geometry.rows_in_flight as usize;
        for rows in [tile - 1, tile, tile + 1, 3 * tile + 1].map(|rows| rows.max(2)) {
            let data = sample_data(rows, width);
            let uploaded = upload(&gpu(), &data);
            assert_sums(&uploaded, &data, Loss::Squared, 1);
            let barriers = Geometry { subgroups: false, workgroups: 2, ..geometry };
            assert_sums(&uploaded.with_geometry(barriers).unwrap(), &data, Loss::Squared, 1);
        }
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn sums_agree_at_the_widest() {
    let data = sample_data(21, MAX_COLUMNS);
    assert_sums(&upload(&gpu(), &data), &data, Loss::Logistic, 3);
    assert_sums(&upload(&cramped(8, MAX_COLUMNS), &data), &data, Loss::Logistic, 3);
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn conforms_around_shard_and_dispatch_limits() {
    for rows in [599, 600, 601, 1800, 1801] {
        let data = sample_data(rows, 30);
        let uploaded = upload(&cramped(600, 30), &data);
        assert_eq!(uploaded.shards.all.len(), rows.div_ceil(600));
        assert_conforms(&uploaded, &data);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn small_and_large_batches_descend_alike() {
    // The batch size around the switch of kernels, and widths around each number of lanes.
    let cases = [
        (1300, 3, 1),
        (2000, 100, 512),
        (2000, 100, 513),
        (150, 124, 7),
        (150, 125, 7),
        (40, 2044, 9),
        (40, 2045, 9),
        (20, 8200, 6),
    ];
    for (rows, width, batch) in cases {
        let data = sample_data(rows, width);
        assert_descends(&upload(&gpu(), &data), &data, Loss::Logistic, Some(batch), 5);
    }
    // Batches that are drawn from several shards, and that fill several.
    let data = sample_data(2000, 100);
    for batch in [30, 600] {
        assert_descends(&upload(&cramped(250, 100), &data), &data, Loss::Squared, Some(batch), 5);
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn every_swept_geometry_agrees() {
    let data = sample_data(2100, 14);
    let uploaded = upload(&gpu(), &data);
    for geometry in Geometry::candidates(14) {
        assert_sums(&uploaded.with_geometry(geometry).unwrap(), &data, Loss::Logistic, 1);
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_longest_loops_and_the_most_parts_count_every_row() {
    let data = sample_data(8500, 2);
    let uploaded = upload(&gpu(), &data);
    for workgroups in [1, 20, 600] {
        let geometry =
            Geometry { lanes: 64, rows_in_flight: 1, workgroups, ..Geometry::for_width(2) };
        assert_sums(&uploaded.with_geometry(geometry).unwrap(), &data, Loss::Logistic, 4);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_pass_that_misses_rows_is_an_error() {
    let uploaded = upload(&cramped(100, 5), &sample_data(300, 5));
    let models = sample_models(1, 5);
    uploaded.sums(criterion(&uploaded.frame, Loss::Squared), &models).unwrap();
    let mut pass = uploaded.pass.lock().unwrap().take().unwrap();
    pass.by_shard.pop();
    let error =
        pass.sums(&uploaded.gpu, &uploaded.shards, &pack_with(&models[0], 0, None)).unwrap_err();
    assert!(error.to_string().contains("did not get through all of its rows"), "{error}");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn passes_repeat_exactly() {
    let (uploaded, models) = (upload(&gpu(), &sample_data(5000, 30)), sample_models(1, 30));
    let [first, second] = [(); 2].map(|()| {
        uploaded.sums(criterion(&uploaded.frame, Loss::Logistic), &models).unwrap().remove(0)
    });
    assert_eq!((first.loss, first.gradient), (second.loss, second.gradient));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn generated_data_is_the_hosts() {
    for (loss, width) in [(Loss::Squared, 1), (Loss::Squared, 37), (Loss::Logistic, 6)] {
        let synthetic = Synthetic::new(1001, width).loss(loss).seed(u64::MAX - 5).noise(0.5);
        let synthetic = synthetic.correlation(0.7).scale_spread(100.0).mean_spread(3.0);
        let host = synthetic.generate().unwrap();
        let made = GpuData::generate(
            &cramped(400, width),
            &synthetic.recipe().unwrap(),
            1001,
            &host.names,
        )
        .unwrap();

        let frame = survey(&host).unwrap();
        assert_eq!(
            (&made.frame.features, made.frame.target, made.frame.classes),
            (&frame.features, frame.target, frame.classes)
        );
        for (found, expected) in made.frame.columns.iter().zip(&*frame.columns) {
            let values =
                |c: &crate::data::Summary| ndarray::array![c.min, c.max, c.mean, c.deviation];
            assert!(relative_error(&values(found), &values(expected)) < 1e-5);
        }
        let [found, expected] =
            [&made as &dyn Backend, &cpu(&host)].map(|data| data.gather(&Rows::all(1001)).unwrap());
        assert!(relative_error(&found.design(), &expected.design()) < 2e-6);
        assert!(relative_error(&found.targets, &expected.targets) < 2e-6);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_callers_buffers_conform_across_shards_and_in_f64() {
    let (gpu, data) = (cramped(97, 7), sample_data(300, 7));
    let values = |matrix: &crate::Matrix<'_>| -> Vec<f32> {
        (0..300 * matrix.columns())
            .map(|k| matrix.get(k / matrix.columns(), k % matrix.columns()) as f32)
            .collect()
    };
    let [x, y] = [&data.x.dense, &data.y].map(|matrix| gpu.storage(&values(matrix)));
    let adopted = Arc::new(GpuData::from_buffers(&gpu, &x, &y, 300, &data.names).unwrap());
    assert_conforms(&*adopted, &data);
    assert_eq!(gpu.read::<f32>(&x, 2100).unwrap(), values(&data.x.dense));

    let stored = adopted.gather(&Rows::all(300)).unwrap();
    let on_host = Cpu::on_block(stored, &adopted.frame, Precision::Double);
    let [found, expected] = [&Readback(adopted) as &dyn Backend, &on_host].map(|data| {
        data.sums(criterion(data.frame(), Loss::Logistic), &sample_models(1, 7)).unwrap().remove(0)
    });
    assert_eq!((found.loss, found.gradient), (expected.loss, expected.gradient));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn f16_storage_conforms_on_the_rounded_values() {
    for (gpu, rows, width) in [(gpu(), 1025, 3), (cramped(100, 30), 700, 30), (gpu(), 4200, 100)] {
        let data = sample_data(rows, width);
        let uploaded = GpuData::upload(&gpu, &data, &survey(&data).unwrap(), Storage::F16).unwrap();
        assert_eq!(uploaded.stored_bytes(), rows * 2 * width.next_multiple_of(4));
        assert_conforms(&uploaded, &rounded_to_half(&data));
    }
    let data = sample_data(9, 8200);
    let uploaded = GpuData::upload(&gpu(), &data, &survey(&data).unwrap(), Storage::F16).unwrap();
    assert_sums(&uploaded, &rounded_to_half(&data), Loss::Logistic, 2);
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn sparse_data_conforms_within_and_across_shards() {
    for data in sparse_samples(700, 30) {
        assert_conforms(&upload(&gpu(), &data), &data);
        let uploaded = upload(&cramped(500, 30), &data);
        assert!(uploaded.shards.all.len() > 1);
        assert_conforms(&uploaded, &data);
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn sparse_lines_of_any_length_are_summed() {
    // A full column of these rows, and a full row of these columns, each take three levels.
    for data in [(17_000, 5), (20, 17_000)]
        .into_iter()
        .flat_map(|(rows, columns)| sparse_samples(rows, columns))
    {
        let uploaded = upload(&gpu(), &data);
        assert_sums(&uploaded, &data, Loss::Logistic, 5);
        assert_moments(&uploaded, &data, Loss::Logistic);
        assert_descends(&uploaded, &data, Loss::Logistic, None, 2);
        assert_descends(&uploaded, &data, Loss::Logistic, Some(data.x.rows() / 3), 2);
    }
    assert_subgroups_still_on();
}

#[test]
#[ignore = "needs a GPU adapter"]
fn sparse_steps_skip_the_columns_that_a_batch_lacks() {
    for data in sparse_samples(150, 1100) {
        for (gpu, batch) in [(gpu(), 1), (gpu(), 16), (cramped(300, 30), 16)] {
            assert_lazy_steps(&upload(&gpu, &data), &data, batch);
        }
    }
    assert_subgroups_still_on();
}
