//! The preconditioner for wide sparse data, and for wide softmax: the Hessian's diagonal at a recent point, about the
//! weighted means, with the correlations among the dense columns.
//!
//! A rare column's curvature is that of its few rows, and changes by orders of magnitude on the way.

use ndarray::{Array1, Array2, ArrayRef1, Axis};

use rayon::prelude::*;

use super::joint::Joint;
use super::walk::Walk;
use crate::data::Rows;
use crate::error::Result;
use crate::linalg::{Cholesky, add_products, mirror_lower};
use crate::loss::{Loss, Weighting};
use crate::memory;
use crate::parallel::pieces;
use crate::train::objective::{Engine, Objective};

/// The most dense columns whose correlations are used.
const MOST_CORRELATED: usize = 2048;
/// The most entries in the blocks of all outputs.
const MOST_PRODUCTS: usize = 1 << 25;
/// The iterations between diagonals, for as long as they differ.
const INTERVAL: usize = 12;

pub(super) struct Jacobi {
    /// One for each output.
    parts: Vec<Part>,
    /// The free dense columns, and their correlations in a sample.
    dense: Vec<usize>,
    correlations: Array2<f64>,
    /// The iteration at which it was taken, and those until it is taken again.
    taken: usize,
    interval: usize,
}

/// The preconditioner of one block.
struct Part {
    /// The weighted mean of what each entry multiplies. 0 without an intercept.
    means: Array1<f64>,
    /// The loss's curvature along each entry about that mean, and the inverse of the cost's.
    curvatures: Array1<f64>,
    inverses: Array1<f64>,
    /// The dense columns' block of the Hessian.
    block: Option<Cholesky>,
}

impl Jacobi {
    /// The preconditioner at the start, where every row has the same weight.
    pub fn new(objective: &Objective<'_>) -> Result<Self> {
        let (frame, size) = (objective.frame(), objective.size());
        let is_dense = |&index: &usize| index <= frame.dense && !frame.features[index - 1].constant;
        // Fewer rows than that say little of the correlations, and a solve should not outlast a pass.
        let most = MOST_CORRELATED
            .min((MOST_PRODUCTS / objective.outputs()).isqrt())
            .min((frame.rows() / 8).max(1024));
        let dense: Vec<usize> =
            objective.free_features().iter().copied().filter(is_dense).take(most).collect();
        let mut correlations = Array2::eye(dense.len());
        if dense.len() > 1 {
            let rows = Rows::sample(frame.rows(), 4096.max(8 * dense.len()), 0);
            let (spreads, mut weight) = (
                dense.iter().map(|&index| objective.spread(index).sqrt()).collect::<Array1<f64>>(),
                0.0,
            );
            correlations = memory::sums(correlations.dim());
            for positions in pieces(0..rows.len(), 1024) {
                let sample = objective.gather_features(&rows.part(positions), &dense)?;
                let roots = sample.weights(objective.loss()).sqrt();
                let centred = sample.features.into_array()
                    + objective.coordinates.shifts.select(Axis(0), &dense);
                weight += roots.dot(&roots);
                add_products(
                    &mut correlations,
                    &(centred / &spreads * roots.insert_axis(Axis(1))).t(),
                );
            }
            mirror_lower(&mut correlations);
            correlations /= weight.max(f64::MIN_POSITIVE);
            // A sample can miss what a rare column has of its own.
            correlations.diag_mut().mapv_inplace(|square| square.max(1.0) * (1.0 + 1e-9));
        }
        let part = |&weight: &f64| Part {
            means: Array1::zeros(size),
            curvatures: Array1::from_shape_fn(size, |index| weight * objective.spread(index)),
            inverses: Array1::zeros(size),
            block: None,
        };
        let mut jacobi = Self {
            parts: objective.baseline.curvatures.iter().map(part).collect(),
            dense,
            correlations,
            taken: 0,
            interval: INTERVAL,
        };
        jacobi.invert(objective);
        Ok(jacobi)
    }

    /// Takes the diagonal again if it is time to. Returns whether it has changed so much that earlier
    /// steps would mislead. While it does not, it is taken ever more rarely.
    pub fn keep_fresh(&mut self, walk: &Walk<'_>) -> Result<bool> {
        let is_stuck = walk.last_length == 0.0 && walk.iterations > self.taken;
        // A curvature that jumps would be stale at once.
        if matches!(walk.objective.problem.loss, Loss::Squared | Loss::SquaredHinge)
            || !(is_stuck || walk.iterations >= self.taken + self.interval)
        {
            return Ok(false);
        }
        let before = self.inverse_diagonal();
        self.refresh(walk.objective, walk.engine, &walk.point.position)?;
        let changed = before
            .iter()
            .zip(&self.inverse_diagonal())
            .any(|(old, new)| old.max(*new) > 8.0 * old.min(*new));
        (self.taken, self.interval) =
            (walk.iterations, if changed { INTERVAL } else { 2 * self.interval });
        Ok(changed)
    }

    pub fn inverse_diagonal(&self) -> Array1<f64> {
        self.parts.iter().flat_map(|part| &part.inverses).copied().collect()
    }

    fn refresh(
        &mut self,
        objective: &Objective<'_>,
        engine: Engine,
        position: &Array1<f64>,
    ) -> Result<()> {
        let (rows, weighting) = (objective.rows(), Weighting::Cautious);
        // A separable column's curvature may lie in a few rows.
        let count = if objective.frame().is_sparse() || objective.may_separate() {
            rows
        } else {
            objective.rows_to_represent(0.0, 256.0).max(4096)
        };
        let all = if objective.outputs() == 1 && objective.frame().is_sparse() {
            let model = objective.coordinates.model(position);
            vec![
                objective.reader(engine, rows).moments(objective.loss(), &model, weighting)?
                    / rows as f64,
            ]
        } else {
            Joint { objective, engine, position, weighting }
                .moments(&Rows::sample(rows, count, 0))?
        };
        for (part, sums) in self.parts.iter_mut().zip(all) {
            let weight = sums[[0, 0]].max(1e-200);
            part.curvatures[0] = weight;
            for &index in objective.free_features() {
                let (mean, square) = (sums[[index, 0]] / weight, sums[[index, 1]]);
                let (variance, shifted) = (
                    (square - weight * mean * mean).max(1e-6 * square),
                    mean + objective.coordinates.shifts[index],
                );
                (part.means[index], part.curvatures[index]) = if objective.problem.intercept {
                    (shifted, variance)
                } else {
                    (0.0, variance + weight * shifted * shifted)
                };
            }
        }
        self.invert(objective);
        Ok(())
    }

    fn invert(&mut self, objective: &Objective<'_>) {
        let (penalties, dense) = (&objective.coordinates.penalties, &self.dense);
        self.parts.par_iter_mut().for_each(|part| {
            for &index in &objective.free {
                let floor = 1e-16 * part.curvatures[0] * objective.spread(index);
                part.inverses[index] =
                    (part.curvatures[index].max(floor) + penalties[index]).recip();
            }
            let roots = part.curvatures.select(Axis(0), dense).sqrt();
            let block = &self.correlations * &roots * roots.view().insert_axis(Axis(1))
                + Array2::from_diag(&penalties.select(Axis(0), dense));
            // Under an L1 penalty only some columns move, and the block's inverse would overshoot.
            part.block = if dense.len() > 1 && objective.problem.l1 == 0.0 {
                Cholesky::new(block)
            } else {
                None
            };
        });
    }

    /// An estimate of H⁻¹·`gradient`.
    pub fn solve(&self, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        let mut all = gradient.to_owned();
        for (part, mut step) in
            self.parts.iter().zip(all.exact_chunks_mut(gradient.len() / self.parts.len()))
        {
            let by_intercept = step[0];
            step.scaled_add(-by_intercept, &part.means);
            let of_dense =
                part.block.as_ref().map(|block| block.solve(&step.select(Axis(0), &self.dense)));
            step *= &part.inverses;
            self.dense
                .iter()
                .zip(of_dense.into_iter().flatten())
                .for_each(|(&index, value)| step[index] = value);
            step[0] -= part.means.dot(&step);
        }
        all
    }
}
