//! Curvature that a back end's sums do not give: that among the classes of softmax, and that of only
//! some columns. It is worked out on the host, from gathered rows.
//!
//! A row of softmax with probabilities p has the Hessian (diag p − p·pᵀ) ⊗ x·xᵀ. The blocks on its
//! diagonal are summed apart, with the weights p·(1 − p), since the difference would cancel.

use std::ops::Range;

use ndarray::{Array2, ArrayRef1, s};

use super::output_gram::{GramLayout, TILE_ROWS, WeightedRows};
use super::scan::piece_rows;
use crate::backend::{Block, Precision};
use crate::data::Rows;
use crate::error::Result;
use crate::linalg::mirror_lower;
use crate::loss::{Weighting, softmax};
use crate::memory;
use crate::parallel::{fold_blocks, pieces};
use crate::train::objective::{Engine, Objective};

/// A request for the curvature at one position.
pub(super) struct Joint<'a> {
    pub objective: &'a Objective<'a>,
    pub engine: Engine,
    pub position: &'a ArrayRef1<f64>,
    pub weighting: Weighting,
}

impl Joint<'_> {
    /// Lets `add` add each piece of `rows` to sums of this `shape`. If `only` some features of a block are
    /// named, a piece has just those, and the others' coefficients are 0.
    fn fold(
        &self,
        rows: &Rows,
        only: Option<&[usize]>,
        shape: (usize, usize),
        add: impl Fn(&WeightedRows<'_>, &mut Array2<f64>) + Sync,
    ) -> Result<Array2<f64>> {
        let (objective, loss) = (self.objective, self.objective.loss());
        let (hypotheses, piece_rows) =
            (objective.hypotheses_of(self.position, only), piece_rows(objective).max(TILE_ROWS));
        let gather = |rows: &Rows| {
            only.map_or_else(
                || objective.gather(self.engine, rows),
                |indices| objective.gather_features(rows, indices),
            )
        };
        let weigh = |block: Block| {
            let mut across = if loss.is_quadratic() {
                Array2::zeros((block.targets.len(), 1))
            } else {
                hypotheses(&block)
            };
            let (mut within, weights, offsets) =
                (across.clone(), block.weights(loss), block.offsets(loss));
            for (row, (mut across, mut within)) in
                across.rows_mut().into_iter().zip(within.rows_mut()).enumerate()
            {
                let (z, target) =
                    (across.as_slice_mut().expect("made in standard layout"), block.targets[row]);
                match z {
                    _ if weights[row] == 0.0 => within.fill(0.0),
                    [z] => within[0] = loss.at(*z + offsets[row], target).weight(self.weighting),
                    _ => softmax::weigh(
                        z,
                        within.as_slice_mut().expect("made in standard layout"),
                        target,
                        self.weighting,
                    ),
                }
                within.mapv_inplace(|curvature| (curvature * weights[row]).sqrt());
                across *= weights[row].sqrt();
            }
            WeightedRows {
                features: block.features,
                off_diagonal_factors: across,
                diagonal_factors: within,
            }
        };
        let of_block = |positions: Range<usize>| {
            let mut sums = memory::sums(shape);
            for positions in pieces(positions, piece_rows) {
                add(&weigh(gather(&rows.part(positions))?), &mut sums);
            }
            Ok(sums)
        };
        // A block outweighs its own copy of the sums.
        let block = piece_rows
            .max(4 * TILE_ROWS)
            .max(rows.len().div_ceil(if shape.0 * shape.1 > 1 << 17 { 4 } else { 64 }));
        fold_blocks(0..rows.len(), block, &of_block, &|a: Result<Array2<f64>>, b| Ok(a? + b?))
    }

    /// For each output, what [`Backend::moments`](crate::backend::Backend::moments) gives, as a mean over `rows`.
    pub fn moments(&self, rows: &Rows) -> Result<Vec<Array2<f64>>> {
        let outputs = self.objective.outputs();
        let sums = self.fold(
            rows,
            None,
            (self.objective.size(), 2 * outputs),
            |WeightedRows { features, diagonal_factors, .. }, sums| {
                let sums = sums.as_slice_mut().expect("made in standard layout");
                for (row, weights) in diagonal_factors.pow2().outer_iter().enumerate() {
                    let weights = weights.to_slice().expect("made in standard layout");
                    for (index, u) in
                        [(0, 1.0)].into_iter().chain(features.row(row).map(|(j, u)| (j + 1, u)))
                    {
                        let (first, second) =
                            sums[2 * outputs * index..][..2 * outputs].split_at_mut(outputs);
                        for ((first, second), weight) in first.iter_mut().zip(second).zip(weights) {
                            (*first, *second) = (*first + weight * u, *second + weight * u * u);
                        }
                    }
                }
            },
        )?;
        Ok((0..outputs).map(|k| &sums.slice(s![.., k..;outputs]) / rows.len() as f64).collect())
    }

    /// The mean loss's Hessian over `rows`, among these `indices` of a position, which ascend. Only
    /// columns that every row stores may have a shift.
    pub fn hessian(
        &self,
        rows: &Rows,
        indices: &[usize],
        precision: Precision,
    ) -> Result<Array2<f64>> {
        let size = self.objective.size();
        // A working set has every coefficient that is not 0, so z needs no other columns.
        let mut used: Vec<usize> =
            indices.iter().map(|index| index % size).filter(|&index| index > 0).collect();
        used.sort_unstable();
        used.dedup();
        let is_narrow = self.objective.problem.l1 > 0.0
            && !self.objective.frame().is_sparse()
            && 2 * used.len() < size;
        let only = is_narrow.then_some(&used[..]);
        let layout = GramLayout::new(indices, &self.objective.coordinates.shifts, only);
        let shape = (indices.len(), indices.len());
        let mut sums =
            self.fold(rows, only, shape, |rows, sums| layout.add_rows(rows, precision, sums))?;
        mirror_lower(&mut sums);
        Ok(sums / rows.len() as f64)
    }
}
