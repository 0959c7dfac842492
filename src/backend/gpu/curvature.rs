//! The curvature matrix on the device.

use ndarray::{Array2, ArrayRef1};

use super::context::Gpu;
use super::layouts::{Span, Vec4, pack_with, packed_index};
use super::pass::{MOST_TRIPS, Purpose, reduce};
use super::planes::Planes;
use super::shaders::{Kernel, Stage};
use super::shards::Shards;
use crate::data::Rows;
use crate::error::Result;
use crate::loss::Weighting;

/// Enough threads to fill a large GPU.
const THREADS: usize = 1 << 18;

/// The 4 × 4 blocks in a lower triangle with `side` of them along its edge.
fn triangle(side: usize) -> usize {
    side * (side + 1) / 2
}

pub(super) fn curvature(
    gpu: &Gpu,
    shards: &Shards,
    purpose: Purpose,
    model: &ArrayRef1<f64>,
    rows: &Rows,
    weighting: Weighting,
) -> Result<Array2<f64>> {
    let blocks = triangle(shards.vecs + 1);
    let most_parts = (THREADS / blocks).clamp(1, 1024).min(rows.len().div_ceil(64));
    let batch = shards.piece_rows(gpu).min(most_parts * 4 * MOST_TRIPS).min(rows.len());

    let model = gpu.storage(&pack_with(model, purpose.loss.fold, Some(weighting)));
    let (planes, header) =
        (Planes::new(gpu, purpose, &model, batch, shards.vecs), gpu.zeros::<Vec4>(1));
    let [partials, totals] = [most_parts, 1].map(|parts| gpu.zeros::<Vec4>(parts * 4 * blocks));
    let mut batches = 0;
    shards.for_each_batch(gpu, rows, batch, |shard, count| {
        batches += 1;
        let trips = count.div_ceil(4 * most_parts);
        let parts = count.div_ceil(4 * trips);
        let span = Span::new(count, shards.vecs, parts, trips);
        let products = Kernel::plain(Stage::Curvature).reading(shards.storage);
        let rest = [
            planes.residuals(shard, count),
            gpu.dispatch(products, span, &[&shard.x, &planes.residuals, &partials], parts * blocks),
            reduce(gpu, &partials, parts, 4 * blocks, (&totals, 0, 1)),
            planes.headers(count, &header),
        ];
        let all: Vec<_> = planes.hypothesis(shard, count).chain(rest).collect();
        gpu.submit(&all).map(drop)
    })?;

    let totals = gpu.read::<[Vec4; 4]>(&totals, blocks)?;
    gpu.check_receipt(totals[0][0], batches)?;
    gpu.check_receipt(gpu.read(&header, 1)?[0], batches)?;
    Ok(Array2::from_shape_fn((shards.width + 1, shards.width + 1), |(i, j)| {
        let (i, j) = (packed_index(i.max(j)), packed_index(i.min(j)));
        totals[triangle(i / 4) + j / 4][i % 4][j % 4].into()
    }))
}
