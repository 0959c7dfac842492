//! Careful f64 reads of the rows, for the few problems that sums cannot settle.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef1, Axis};

use super::exact_gram;
use crate::backend::Block;
use crate::backend::cpu::hypotheses;
use crate::data::{Features, Rows};
use crate::error::Result;
use crate::linalg::Qr;
use crate::loss::Weighting;
use crate::parallel::{fold_blocks, pieces};
use crate::train::objective::{Engine, Objective};

/// R of the QR factorisation of `rows`, over the free indices: RᵀR is their mean of weight·x·xᵀ.
/// The weights are the rows' own, times the loss's at a model if one is given.
pub(super) fn root(
    objective: &Objective<'_>,
    rows: &Rows,
    weights: Option<(&Array1<f64>, Weighting)>,
) -> Result<Array2<f64>> {
    let (size, stored) = (objective.frame().width() + 1, objective.frame().stored + 1.0);
    // An exact product takes as long as about 50 of a factorisation's.
    if 25.0 * stored * stored < (size * size) as f64 {
        return Ok(exact_gram::root(objective, rows, weights, &objective.free, &[])?.0);
    }
    let piece_rows = (4 * size).max(1024);
    let of_block = |block: Range<usize>| {
        pieces(block, piece_rows).try_fold(Array2::zeros((0, size)), |root, positions| {
            let (block, roots) = weighted(objective, &rows.part(positions), weights)?;
            Ok(Qr::stacked(&root, &(block.design() * roots.insert_axis(Axis(1)))).r())
        })
    };
    let merge = |a: Result<Array2<f64>>, b: Result<Array2<f64>>| Ok(Qr::stacked(&a?, &b?).r());
    let root = fold_blocks(0..rows.len(), 8 * piece_rows, &of_block, &merge)?;
    let shifted = &root + &root.column(0).insert_axis(Axis(1)) * &objective.coordinates.shifts;
    Ok(shifted.select(Axis(1), &objective.free) / (rows.len() as f64).sqrt())
}

/// Some rows, and the roots of their weights.
pub(super) fn weighted(
    objective: &Objective<'_>,
    rows: &Rows,
    weights: Option<(&Array1<f64>, Weighting)>,
) -> Result<(Block, Array1<f64>)> {
    let block = objective.gather(Engine::Exact, rows)?;
    let mut own = block.weights(objective.loss());
    if let Some((model, weighting)) = weights {
        let mut z = block.hypothesis(objective.loss(), model).to_vec();
        objective.loss().weigh(&mut z, &block.targets.to_vec(), weighting);
        own.iter_mut()
            .zip(z)
            .for_each(|(own, weight)| *own = if *own > 0.0 { *own * weight } else { 0.0 });
    }
    Ok((block, own.sqrt()))
}

/// Lets `add` add each piece of all rows to sums from `create`, in f64, and merges those in a fixed order.
pub(super) fn fold_all_rows<T: Send>(
    objective: &Objective<'_>,
    create: impl Fn() -> T + Sync,
    add: impl Fn(&mut T, &Block) + Sync,
    merge: impl Fn(T, T) -> T + Sync,
) -> Result<T> {
    let piece_rows = piece_rows(objective);
    let read_rows = |rows: Range<usize>| {
        let mut sums = create();
        for rows in pieces(rows, piece_rows) {
            add(&mut sums, &objective.gather(Engine::Exact, &Rows::Range(rows))?);
        }
        Ok(sums)
    };
    let task_rows =
        piece_rows * get_pieces_per_task(objective, objective.rows().div_ceil(piece_rows));
    fold_blocks(0..objective.rows(), task_rows, &read_rows, &|a: Result<T>, b| Ok(merge(a?, b?)))
}

/// A task has its own sums, which are as large as the model, so it reads enough pieces to outweigh them.
pub(super) fn get_pieces_per_task(objective: &Objective<'_>, piece_count: usize) -> usize {
    /// The values that a task reads for each of its sums.
    const VALUES_PER_SUM: usize = 16;
    let sum_count = objective.size() * objective.outputs();
    /// The most tasks, which is enough to keep the threads busy.
    const MAX_TASK_COUNT: usize = 64;
    (VALUES_PER_SUM * sum_count)
        .div_ceil(objective.exact.values_a_gather())
        .min(piece_count.div_ceil(2))
        .max(piece_count.div_ceil(MAX_TASK_COUNT))
}

/// For each row and each block of `direction`, the sum of the magnitudes of the terms that make up z.
/// That is the scale of z's rounding error.
pub(super) fn sum_term_magnitudes(
    objective: &Objective<'_>,
    absolute_features: &Features<'_>,
    direction: &ArrayRef1<f64>,
) -> Array2<f64> {
    let magnitudes = direction.abs();
    let shifts = objective.coordinates.shifts.abs();
    let intercepts: Vec<f64> =
        objective.blocks(&magnitudes).map(|block| block[0] + shifts.dot(&block)).collect();
    let weights: Vec<f64> = objective
        .blocks(&magnitudes)
        .flat_map(|block| block.into_iter().skip(1))
        .copied()
        .collect();
    hypotheses(absolute_features, &intercepts, &weights)
}

/// The rows that are gathered at a time.
pub(in crate::train) fn piece_rows(objective: &Objective<'_>) -> usize {
    (objective.exact.values_a_gather() / (objective.frame().stored as usize + objective.outputs()))
        .max(64)
}
