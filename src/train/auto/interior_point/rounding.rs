//! From a certified iterate to f64 coefficients in the original basis, and their own duality gap.
//!
//! Where huge cells of one row cancel, rounding the coefficients moves that row's z by about ε·Σ |xⱼ·θⱼ|, and
//! no f64 coefficients may be within the tolerance. That row's gap is then excused, up to what such a move
//! costs, and the fit says so.

use std::cmp::Ordering;

use ndarray::{Array1, Array2, Axis};

use super::Solver;
use crate::loss::CorrectedDual;
use crate::train::auto::certificate::Certificate;
use crate::train::outcome::{Finding, Outcome};

/// The units in the last place by which rounding can move a z, relative to the magnitudes of its terms.
const ROUNDING_ULPS: f64 = 1.5;

/// Where the loss is linear, a row is excused only if its z is far nearer to the optimal one than rounding can
/// resolve. Otherwise rounding the other way might have been free.
const LINEAR_COST_FRACTION: f64 = 1e-3;

/// A certified position.
pub(super) struct Candidate {
    pub outcome: Outcome,
    /// Whether the gap of some row was excused.
    is_rounding_sensitive: bool,
    /// Whether it has the exact zeros of an L1 penalty, and the smallest coefficients of collinear columns.
    is_canonical: bool,
    gap: f64,
}

impl Candidate {
    pub fn is_ideal(&self) -> bool {
        self.is_canonical && !self.is_rounding_sensitive
    }

    /// The better candidate is the lesser.
    pub fn compare(&self, other: &Self) -> Ordering {
        let rank = |candidate: &Self| (candidate.is_rounding_sensitive, !candidate.is_canonical);
        rank(self).cmp(&rank(other)).then(self.gap.total_cmp(&other.gap))
    }
}

impl Solver<'_> {
    /// The best position that the present iterate gives, if its dual values certify any.
    pub(super) fn find_candidate(&self) -> Option<Candidate> {
        let canonical = self.certify_position(self.create_position(true), true);
        if canonical.as_ref().is_some_and(Candidate::is_ideal) {
            return canonical;
        }
        let plain = self.certify_position(self.create_position(false), false);
        canonical.into_iter().chain(plain).min_by(Candidate::compare)
    }

    fn create_position(&self, is_canonical: bool) -> Array1<f64> {
        let objective = self.objective;
        let mut coefficients = self.design.to_coefficients(&self.parameters);
        if is_canonical {
            self.set_l1_zeros(&mut coefficients);
        }
        let mut position = objective.zero();
        for (mut block, mut coefficients) in position
            .exact_chunks_mut(objective.size())
            .into_iter()
            .zip(coefficients.outer_iter_mut())
        {
            self.design.basis.restore_coefficients(coefficients.view_mut());
            self.rows
                .column_indices
                .iter()
                .zip(coefficients)
                .for_each(|(&index, value)| block[index] = *value);
        }
        if !is_canonical {
            return position;
        }
        // A penalty has already chosen the amount that is common to all classes.
        objective.centre(
            &mut position,
            0..if objective.problem.is_penalised() { 1 } else { objective.size() },
        );
        self.dependence.project(objective, position)
    }

    /// Sets to 0 each coefficient that a step of coordinate descent would: its curvature times its size is
    /// less than its dual value's distance from ±l1.
    fn set_l1_zeros(&self, coefficients: &mut Array2<f64>) {
        let row_count = self.objective.rows() as f64;
        for (predictor, distance) in self.duals.list_l1_distances() {
            let (output, column) =
                self.design.penalised[predictor - self.design.get_row_predictor_count()];
            let curvature = self.row_curvatures[output * coefficients.ncols() + column] / row_count;
            let coefficient = &mut coefficients[[output, column]];
            if curvature * coefficient.abs() < distance
                && self.design.basis.preserves_coefficient(column)
            {
                *coefficient = 0.0;
            }
        }
    }

    fn certify_position(&self, position: Array1<f64>, is_canonical: bool) -> Option<Candidate> {
        let Self { objective, goal, rows, design, .. } = self;
        let output_count = objective.outputs();
        let blocks =
            position.view().into_shape_with_order((output_count, objective.size())).ok()?;
        let mut predictors = Vec::with_capacity(self.duals.values.len());
        // For each row, the weighted cost of moving its z by the rounding error.
        let mut rounding_costs = Array1::<f64>::zeros(rows.get_row_count());
        let mut duals = vec![CorrectedDual::default(); output_count];
        for (row, rounding_cost) in rounding_costs.iter_mut().enumerate() {
            let (mut z, magnitudes): (Vec<f64>, Vec<f64>) =
                rows.compute_exact_predictors(row, &blocks).into_iter().unzip();
            predictors.extend(&z);
            rows.loss.correct_duals(
                &mut z,
                &vec![0.0; output_count],
                rows.targets[row],
                &mut duals,
            );
            for (dual, magnitude) in duals.iter().zip(magnitudes) {
                let error = ROUNDING_ULPS * f64::EPSILON * magnitude;
                let cost = dual.curvature * error * error
                    + LINEAR_COST_FRACTION * dual.derivative.abs() * error;
                *rounding_cost += rows.weights[row] * cost;
            }
        }
        predictors.extend(
            design
                .penalised
                .iter()
                .map(|&(output, column)| blocks[[output, rows.column_indices[column]]]),
        );
        let predictors = Array1::from(predictors);
        let cost = self.compute_cost(&predictors);
        let gaps = self.duals.compute_gaps(&predictors);
        let mut excused_gap = 0.0;
        let mut gap = gaps.slice(ndarray::s![design.get_row_predictor_count()..]).sum();
        for (row_gaps, rounding_cost) in
            gaps.axis_chunks_iter(Axis(0), output_count).zip(rounding_costs)
        {
            let excused = row_gaps.sum().min(rounding_cost);
            excused_gap += excused / objective.rows() as f64;
            gap += row_gaps.sum() - excused;
        }
        gap = if self.is_feasible { gap / objective.rows() as f64 } else { f64::INFINITY };
        let strict = Certificate::from_gap(objective, *goal, cost, gap + excused_gap)
            .or_else(|| Certificate::from_cost(objective, *goal, cost));
        let is_rounding_sensitive = strict.is_none();
        // Rounding that leaves the fit worse than the intercept alone is not excused.
        let excused = || {
            Certificate::from_gap(objective, *goal, cost, gap)
                .filter(|_| cost <= objective.start().1)
        };
        let outcome = strict.or_else(excused)?.conclude(position, cost);
        let finding = is_rounding_sensitive.then(|| {
            let indices =
                design.basis.dominated_columns.iter().map(|&column| rows.column_indices[column]);
            let columns = indices.filter(|&index| index > 0).collect();
            Finding::RoundingSensitive {
                columns,
                cost_increase: excused_gap * objective.cost_unit(),
            }
        });
        Some(Candidate {
            outcome: outcome.with(finding),
            is_rounding_sensitive,
            is_canonical,
            gap: gap + excused_gap,
        })
    }
}
