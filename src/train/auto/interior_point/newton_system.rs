//! The Newton equations of the interior-point method: AᵀWDA·d = −AᵀW·(a + D·e), for the design A.

use ndarray::{Array1, Array2, Axis, Zip};

use super::design::Design;
use super::duals::{DualStep, Duals, Linearization, Products};
use crate::linalg::Cholesky;

/// What is first added to the unit diagonal. The matrix is singular where the optimum is not unique.
const MIN_DAMPING: f64 = 1e-14;
/// Conjugate gradients recover the directions that the damping or rounding hides, about one per iteration.
const MAX_REFINEMENT_COUNT: usize = 12;
/// The fraction of the squared residual at which they stop, if it is not yet at the rounding level.
const RESIDUAL_REDUCTION: f64 = 1e-20;
/// The fraction of its allowance to which a residual is solved, which leaves room for rounding.
const SOLVED_FRACTION: f64 = 0.25;
/// A direction with less curvature than this, relative to the damped matrix's, is in the null space.
const MIN_RELATIVE_CURVATURE: f64 = 1e-12;

pub(super) struct NewtonSystem<'a> {
    design: &'a Design,
    linearization: Linearization,
    factor: Cholesky,
    scales: Array1<f64>,
    /// The curvature that the rows give each coefficient.
    pub row_curvatures: Array1<f64>,
}

impl<'a> NewtonSystem<'a> {
    /// `None` if the matrix has overflowed.
    pub fn new(design: &'a Design, duals: &Duals, predictors: &Array1<f64>) -> Option<Self> {
        let linearization = duals.linearize(predictors);
        let (mut gram, row_curvatures): (Array2<f64>, _) =
            design.compute_gram(&duals.compute_gram_weights(&linearization));
        let scales = gram.diag().mapv(|square| if square > 0.0 { square.sqrt() } else { 1.0 });
        gram /= &scales;
        gram /= &scales.view().insert_axis(Axis(1));
        gram.diag_mut().fill(1.0);
        let (factor, _) = Cholesky::with_damping(&gram, MIN_DAMPING)?;
        Some(Self { design, linearization, factor, scales, row_curvatures })
    }

    /// The step of the parameters and of the dual variables that aims at these `products`.
    pub fn compute_step(&self, duals: &Duals, products: &Products) -> (Array1<f64>, DualStep) {
        let mut changes = duals.compute_initial_changes(&self.linearization, products);
        let values = duals.sum_by_predictor(&changes) + &duals.values;
        let (residual, allowances) = self.design.multiply_transposed(&(values * &duals.weights));
        let step = self.solve(duals, residual, &allowances, &mut changes);
        (step, duals.complete_step(changes, products))
    }

    /// The step of the dual values alone that removes their residual, or `None` if that already counts as 0.
    ///
    /// A step leaves a rounding error in proportion to the whole residual, which a huge cell magnifies beyond its
    /// column's allowance. So this one ignores the columns that are well within theirs.
    pub fn compute_feasibility_step(&self, duals: &Duals) -> Option<DualStep> {
        let (mut residual, allowances) =
            self.design.multiply_transposed(&(&duals.values * &duals.weights));
        if is_within(&residual, &allowances, 1.0) {
            return None;
        }
        residual.zip_mut_with(&allowances, |r, allowance| {
            *r = if r.abs() <= SOLVED_FRACTION * allowance { 0.0 } else { *r }
        });
        let mut changes = vec![0.0; duals.get_variable_count()];
        self.solve(duals, residual, &allowances, &mut changes);
        Some(DualStep::from_dual_changes(changes))
    }

    /// The step d of the parameters that removes the `residual`. It adds D·A·d to `changes`.
    ///
    /// The dual changes are accumulated with the step, not computed from it. So they stay accurate in a
    /// dominant row, where the step's rounding error alone would outweigh all other rows.
    fn solve(
        &self,
        duals: &Duals,
        mut residual: Array1<f64>,
        allowances: &Array1<f64>,
        changes: &mut [f64],
    ) -> Array1<f64> {
        let Self { design, linearization, .. } = self;
        let mut step = Array1::zeros(residual.len());
        let mut direction = Array1::zeros(residual.len());
        let mut sizes: Vec<f64> = Vec::new();
        for _ in 0..MAX_REFINEMENT_COUNT {
            let preconditioned = self.factor.solve(&(&residual / &self.scales)) / &self.scales;
            let size = preconditioned.dot(&residual);
            let is_solved = sizes.first().is_some_and(|first| {
                size <= RESIDUAL_REDUCTION * first
                    || is_within(&residual, allowances, SOLVED_FRACTION)
            });
            if is_solved {
                break;
            }
            direction = direction * sizes.last().map_or(0.0, |last| size / last) - preconditioned;
            sizes.push(size);
            let predictor_changes = design.multiply(&direction);
            let direction_changes = duals.compute_changes(linearization, &predictor_changes);
            let weighted_changes = duals.sum_by_predictor(&direction_changes) * &duals.weights;
            let curvature = weighted_changes.dot(&predictor_changes);
            if !(curvature > MIN_RELATIVE_CURVATURE * size && curvature.is_finite()) {
                break;
            }
            let length = size / curvature;
            step.scaled_add(length, &direction);
            residual.scaled_add(length, &design.multiply_transposed(&weighted_changes).0);
            changes
                .iter_mut()
                .zip(direction_changes)
                .for_each(|(change, more)| *change += length * more);
        }
        step
    }
}

/// Whether each entry of `residual` is within this `fraction` of its allowance.
fn is_within(residual: &Array1<f64>, allowances: &Array1<f64>, fraction: f64) -> bool {
    Zip::from(residual)
        .and(allowances)
        .all(|residual, allowance| residual.abs() <= fraction * allowance)
}
