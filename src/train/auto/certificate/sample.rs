//! One read of the rows whose dual values are corrected: their gaps, and the residual of the dual constraint.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef1};
use rayon::prelude::*;

use super::column_sums::{BACKWARD_ERROR, ColumnSums};
use crate::backend::Block;
use crate::coordinates::Point;
use crate::data::Rows;
use crate::error::Result;
use crate::loss::{CorrectedDual, Loss};
use crate::parallel::{fold_blocks, pieces};
use crate::train::auto::scan::{get_pieces_per_task, piece_rows};
use crate::train::objective::{Engine, Objective};

/// A sample of up to this many values is gathered once, and a larger one again for each read.
const MAX_CACHED_VALUES: f64 = (1 << 22) as f64;
/// The longest step of the intercept that is made without a read, as a fraction of Huber's δ or of 1.
const MAX_UNREAD_STEP: f64 = 1e-3;
/// The most rows in a piece. Smaller pieces share out a narrow sample among the threads.
const MAX_PIECE_ROWS: usize = 4096;
/// The units in the last place by which a stored or computed value may differ from the exact one.
const ROUNDING_ULPS: f64 = 4.0;

/// What one read of the sample gives.
pub(super) struct SampleSums {
    columns: ColumnSums,
    /// Σ w·gap.
    pub gap: f64,
    /// Σ w·ℓ″, for each output.
    curvatures: Array1<f64>,
    /// Σ w·ℓ″ over the rows that can take any step of the intercept that is made without a read.
    safe_curvature: f64,
    /// The largest |xᵢ·d/c|.
    pub max_step: f64,
}

impl SampleSums {
    fn merge(self, other: Self) -> Self {
        Self {
            columns: self.columns.merge(other.columns),
            gap: self.gap + other.gap,
            curvatures: self.curvatures + other.curvatures,
            safe_curvature: self.safe_curvature + other.safe_curvature,
            max_step: self.max_step.max(other.max_step),
        }
    }
}

/// The rows whose dual values are corrected, at one point.
pub(super) struct Sample<'a> {
    objective: &'a Objective<'a>,
    point: &'a Point,
    pieces: Vec<Rows>,
    /// The gathered `pieces`, if they are small enough to keep.
    blocks: Option<Vec<Block>>,
    row_count: usize,
}

impl<'a> Sample<'a> {
    pub fn new(objective: &'a Objective<'a>, point: &'a Point, rows: &Rows) -> Result<Self> {
        let pieces: Vec<Rows> = pieces(0..rows.len(), piece_rows(objective).min(MAX_PIECE_ROWS))
            .map(|range| rows.part(range))
            .collect();
        let is_small = rows.len() as f64 * (objective.frame().stored + 1.0) <= MAX_CACHED_VALUES;
        let gather = |rows: &Rows| objective.gather(Engine::Exact, rows);
        let blocks = is_small.then(|| pieces.par_iter().map(gather).collect()).transpose()?;
        Ok(Self { objective, point, pieces, blocks, row_count: rows.len() })
    }

    fn is_complete(&self) -> bool {
        self.row_count == self.objective.rows()
    }

    /// The sums for the correction d = `step`. Those of all rows are of the dual values themselves,
    /// since adding their changes to the gradient would cancel. Those of a sample are of the changes.
    pub fn read(&self, step: &Array1<f64>) -> Result<SampleSums> {
        let objective = self.objective;
        let loss = objective.loss();
        let max_unread_step = self.get_max_unread_step();
        let compute_predictors = objective.hypotheses(&self.point.position);
        let compute_steps =
            objective.hypotheses(&(step * (objective.rows() as f64 / self.row_count as f64)));
        let add_block = |sums: &mut SampleSums, block: &Block| {
            let mut predictors = compute_predictors(block);
            let steps = compute_steps(block);
            let weights = block.weights(loss);
            let offsets = block.offsets(loss);
            let mut changes = Array2::zeros(predictors.dim());
            let mut values = Array2::zeros(predictors.dim());
            let mut duals = vec![CorrectedDual::default(); loss.outputs];
            for row in (0..weights.len()).filter(|&row| weights[row] > 0.0) {
                let z = predictors.row_mut(row).into_slice().expect("it is in standard layout");
                let steps = steps.row(row).to_slice().expect("it is in standard layout");
                z[0] += offsets[row];
                loss.correct_duals(z, steps, block.targets[row], &mut duals);
                for (output, dual) in duals.iter().enumerate() {
                    changes[[row, output]] = weights[row] * dual.change;
                    values[[row, output]] = weights[row] * (dual.derivative + dual.change);
                    sums.gap += weights[row] * dual.gap;
                    sums.curvatures[output] += weights[row] * dual.curvature;
                    sums.safe_curvature += weights[row]
                        * dual.curvature
                        * f64::from(dual.safe_step >= max_unread_step);
                    sums.max_step = sums.max_step.max(steps[output].abs());
                }
            }
            let summands = if self.is_complete() { &values } else { &changes };
            sums.columns.add_rows(&block.features, summands, &values);
        };
        let read_pieces = |indices: Range<usize>| {
            let mut sums = SampleSums {
                columns: ColumnSums::new(loss.outputs, objective.size() - 1),
                gap: 0.0,
                curvatures: Array1::zeros(loss.outputs),
                safe_curvature: 0.0,
                max_step: 0.0,
            };
            for index in indices {
                match &self.blocks {
                    Some(blocks) => add_block(&mut sums, &blocks[index]),
                    None => {
                        add_block(&mut sums, &objective.gather(Engine::Exact, &self.pieces[index])?)
                    }
                }
            }
            Ok(sums)
        };
        let merge = |a: Result<SampleSums>, b: Result<SampleSums>| Ok(a?.merge(b?));
        let piece_count = self.pieces.len();
        fold_blocks(
            0..piece_count,
            get_pieces_per_task(objective, piece_count),
            &read_pieces,
            &merge,
        )
    }

    /// v, the mean of w·a·x over all rows.
    pub fn compute_loss_gradient(&self, sums: &SampleSums) -> Array1<f64> {
        let objective = self.objective;
        let gradient = sums.columns.compute_mean_gradient(objective);
        if self.is_complete() {
            return gradient;
        }
        let penalty_gradient =
            objective.tile(&objective.coordinates.penalties) * &self.point.position;
        gradient + (&self.point.gradient - penalty_gradient)
    }

    /// How far each entry of v may be moved, since rounding errors of the data explain it. It is negative
    /// where cancellation in computing v has cost more digits than that. The arguments are those of a `Correction`.
    pub fn compute_allowances(
        &self,
        sums: &SampleSums,
        is_regular: bool,
        collinear_indices: &[usize],
    ) -> Array1<f64> {
        let objective = self.objective;
        let frame = objective.frame();
        let row_count = objective.rows() as f64;
        let dual_magnitude = sums.columns.get_dual_magnitude() / row_count;
        let mut allowances = sums.columns.compute_allowances() / row_count;
        let max_safe_allowances = sums.columns.compute_max_safe_allowances() / row_count;
        // The error of a cell in a collinear column, in units of the usual one.
        let collinear_ratio = (ROUNDING_ULPS * frame.get_input_epsilon() / BACKWARD_ERROR).max(1.0);
        for (mut block, gradient) in
            allowances.outer_iter_mut().zip(objective.blocks(&self.point.gradient))
        {
            for &index in objective.free_features() {
                if !is_regular {
                    block[index] = block[index].min(max_safe_allowances[index]);
                }
                let mut cell_epsilon = f64::EPSILON;
                if collinear_indices.binary_search(&index).is_ok() {
                    block[index] *= collinear_ratio;
                    cell_epsilon = frame.get_input_epsilon();
                }
                let scaling = frame.features[index - 1];
                let raw_centre = (scaling.centre / scaling.scale).abs();
                let mut cancelled = if self.is_complete() { 0.0 } else { gradient[index].abs() };
                if objective.problem.intercept {
                    cancelled += (objective.coordinates.shifts[index] * gradient[0]).abs();
                }
                block[index] += ROUNDING_ULPS
                    * (cell_epsilon * raw_centre * dual_magnitude - f64::EPSILON * cancelled);
            }
        }
        allowances.into_flat()
    }

    fn get_max_unread_step(&self) -> f64 {
        let loss = self.objective.loss();
        MAX_UNREAD_STEP * if loss.loss == Loss::Huber { loss.parameter } else { 1.0 }
    }

    /// Removes a small `residual` of the intercept without another read, and returns what that adds to the gap.
    ///
    /// A further step t = residual / mean(w·ℓ″) on the rows that can take it makes the residual 0. It adds at most
    /// ℓ″·(2·|step|·t + t²) to such a row's gap, and moves each vⱼ by at most the residual times max |xⱼ|.
    pub fn absorb_intercept_residual(
        &self,
        sums: &SampleSums,
        residual: f64,
        allowances: &mut Array1<f64>,
    ) -> f64 {
        let objective = self.objective;
        let step = residual.abs() * objective.rows() as f64 / sums.safe_curvature;
        let is_needed = objective.problem.intercept
            && objective.problem.is_penalised()
            && residual.abs() > allowances[0];
        if !is_needed || step > self.get_max_unread_step() {
            return 0.0;
        }
        allowances[0] = f64::INFINITY;
        for &index in objective.free_features() {
            allowances[index] -= residual.abs() * objective.furthest(index);
        }
        residual.abs() * (2.0 * sums.max_step + step)
    }

    /// Divides each intercept's entry of `gradient` by its curvature, and sets the others to 0.
    pub fn precondition_intercepts(
        &self,
        sums: &SampleSums,
        gradient: &ArrayRef1<f64>,
    ) -> Array1<f64> {
        let mut step = Array1::zeros(gradient.len());
        for (output, &curvature) in sums.curvatures.iter().enumerate() {
            let index = output * self.objective.size();
            if self.objective.problem.intercept && curvature > 0.0 {
                step[index] = gradient[index] * self.row_count as f64 / curvature;
            }
        }
        step
    }
}
