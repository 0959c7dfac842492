//! The CPU back end, whole and in pieces, against the reference.

use super::{Cpu, survey};
use crate::backend::conformance::*;
use crate::backend::reference::Reference;
use crate::backend::{Backend, Precision};
use crate::data::{Data, Matrix, Rows, Vector};
use crate::diagnostics::relative_error;
use crate::loss::{Loss, Weighting};
use ndarray::{Array1, Array2, ShapeBuilder, s};

#[test]
fn the_reference_and_the_cpu_give_known_sums() {
    assert_known_sums(|data| Box::new(Reference::new(data, survey(data).unwrap())));
    assert_known_sums(|data| {
        let (reference, frame) =
            (Reference::new(data, survey(data).unwrap()), survey(data).unwrap());
        Box::new(Cpu::on_block(reference.gather(&Rows::all(2)).unwrap(), &frame, Precision::Double))
    });
}

#[test]
fn the_cpu_conforms_on_every_instruction_set() {
    let narrow = [1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33]
        .into_iter()
        .flat_map(|width| [(3, width), (1029, width)]);
    for (rows, width) in
        narrow.chain([(2, 16), (17, 100), (2053, 65), (70, 191), (1030, 192), (40, 400)])
    {
        let data = sample_data(rows, width);
        for backend in cpu(&data).at_each_level() {
            assert_conforms(&backend, &data);
            assert_conforms(&backend.single(), &data);
        }
    }
}

#[test]
fn the_cpu_conforms_on_every_loss() {
    let [_, mixed, sparse] = sparse_samples(300, 40);
    for data in [sample_data(1029, 3), sample_data(1100, 37), mixed, sparse] {
        assert_every_loss(&data, |data| Box::new(cpu(data)));
        assert_every_loss(&data, |data| Box::new(cpu(data).single()));
    }
}

#[test]
fn the_cpu_conforms_across_blocks_and_at_the_widest() {
    for (rows, width) in [(131_075, 2), (16_389, 100), (5, 100_000)] {
        let data = sample_data(rows, width);
        assert_sums(&cpu(&data), &data, Loss::Logistic, 2);
        assert_sums(&cpu(&data).single(), &data, Loss::Logistic, 2);
    }
}

#[test]
fn the_cpu_descends_in_batches_within_and_across_windows() {
    let data = sample_data(3001, 100);
    assert_plain_steps(&cpu(&data), &data, 47);
    for batch in [1, 2, 47, 1500, 3000] {
        assert_descends(&cpu(&data), &data, Loss::Logistic, Some(batch), 3);
        assert_descends(&cpu(&data).single(), &data, Loss::Logistic, Some(batch.max(20)), 3);
    }
}

#[test]
fn the_cpu_conforms_with_whole_teams_of_models_and_some_left_over() {
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for (rows, width) in [(3, 2), (1029, 5), (70, 16), (1031, 37)] {
        let data = sample_data(rows, width);
        for backend in cpu(&data).at_each_level() {
            for backend in [&backend.single(), &backend] {
                assert_sums(backend, &data, Loss::Logistic, 10);
            }
            for batch in [1, 47] {
                one_thread
                    .install(|| assert_descends(&backend, &data, Loss::Logistic, Some(batch), 10));
            }
        }
    }
}

#[test]
fn the_cpu_conforms_in_every_layout_and_type() {
    fn check<T: crate::float::Float>(x: &Array2<T>, y: &Array1<f64>)
    where
        for<'a> Matrix<'a>: From<ndarray::ArrayView2<'a, T>>,
    {
        let (rows, width) = x.dim();
        let by_columns = Array2::from_shape_fn((rows, width).f(), |place| x[place]);
        // What lies between the values must never be read.
        let mut spaced = Array2::from_elem((2 * rows, 2 * width), T::of(f64::NAN));
        let mut padded = spaced.clone();
        spaced.slice_mut(s![..;2, ..;2]).assign(x);
        padded.slice_mut(s![..;2, 1..=width]).assign(x);
        let views = [
            x.view(),
            by_columns.view(),
            by_columns.slice(s![.., ..;-1]),
            spaced.slice(s![..;2, ..;2]),
            padded.slice(s![..;2, 1..=width]),
            x.slice(s![..;-1, ..]),
            x.slice(s![..;-1, ..;-1]),
        ];
        for view in views {
            let data = Data::new(view, y.slice(s![..;-1])).unwrap();
            let backend = cpu(&data);
            for (column, summary) in view.columns().into_iter().zip(&*backend.frame().columns) {
                let values = column.map(|value| value.wide());
                let range = values.fold(f64::MIN, |a, &b| a.max(b))
                    - values.fold(f64::MAX, |a, &b| a.min(b));
                assert!(
                    (summary.deviation / (summary.max - summary.min) - values.std(0.0) / range)
                        .abs()
                        < 1e-12
                );
            }
            assert_conforms(&backend, &data);
            assert_conforms(&backend.single(), &data);
        }
    }
    for (rows, width) in [(7, 1), (7, 21), (1031, 2), (1031, 6), (1041, 37)] {
        let data = sample_data(rows, width);
        let x = Array2::from_shape_fn((rows, width), |(i, j)| data.x.get(i, j));
        let y = Array1::from_shape_fn(rows, |i| (i % 3 / 2) as f64);
        check(&x, &y);
        check(&x.mapv(|value| value as f32), &y);
    }
}

#[test]
fn the_cpu_conforms_on_sparse_data() {
    for data in
        [(9, 3), (1100, 40)].into_iter().flat_map(|(rows, columns)| sparse_samples(rows, columns))
    {
        let (backend, dense) =
            (cpu(&data), Data::new(data.x.clone().into_array(), Vector(data.y.clone())).unwrap());
        let [sparse, dense] = [backend.frame(), cpu(&dense).frame()].map(|frame| {
            let raw = |(column, scaling): (&crate::data::Summary, &crate::data::Scaling)| {
                [column.deviation * scaling.scale, (column.max - column.mean) * scaling.scale]
            };
            Array2::from(frame.columns.iter().zip(&*frame.features).map(raw).collect::<Vec<_>>())
        });
        assert!(relative_error(&sparse, &dense) < 1e-7);
        assert_conforms(&backend, &data);
    }
    for data in sparse_samples(40_000, 30) {
        assert_sums(&cpu(&data), &data, Loss::Logistic, 2);
        assert_moments(&cpu(&data), &data, Loss::Logistic);
    }
    for data in sparse_samples(150, 1100) {
        [1, 16].into_iter().for_each(|batch| assert_lazy_steps(&cpu(&data), &data, batch));
        assert_plain_steps(&cpu(&data), &data, 1);
    }
}

#[test]
fn streamed_pieces_add_up_to_the_whole() {
    use crate::backend::streamed::{Streamed, Worker};
    let [_, mixed, sparse] = sparse_samples(3000, 20);
    for data in [sample_data(3000, 20), mixed, sparse] {
        let (source, budget) =
            (std::sync::Arc::new(data.view()), crate::memory::Budget(Some(1 << 17)));
        let streamed =
            Streamed::new(source, survey(&data).unwrap(), Worker::Cpu(Precision::Double), budget)
                .unwrap();
        let model = sample_models(1, data.x.columns()).remove(0);
        assert_sums(&streamed, &data, Loss::Logistic, 2);
        for rows in [Rows::all(3000), Rows::sample(3000, 700, 1)] {
            let [found, expected] = [&streamed as &dyn Backend, &cpu(&data)].map(|backend| {
                [
                    backend
                        .curvature(
                            criterion(backend.frame(), Loss::Logistic),
                            &model,
                            &rows,
                            Weighting::Exact,
                        )
                        .unwrap(),
                    backend.gather(&rows).unwrap().design(),
                ]
            });
            assert!(
                found
                    .iter()
                    .zip(&expected)
                    .all(|(found, expected)| relative_error(found, expected) < 1e-12)
            );
        }
    }
}

#[test]
fn an_f16_copy_gives_the_sums_of_the_rounded_values() {
    for (rows, width) in [(3, 1), (5000, 3), (1031, 17), (70, 700)] {
        let data = sample_data(rows, width);
        let halved = super::Halved::new(&data, std::sync::Arc::new(cpu(&data))).unwrap();
        assert_sums(&halved, &rounded_to_half(&data), Loss::Logistic, 5);
    }
}
