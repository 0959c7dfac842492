//! The last resort of the default solver: a primal–dual interior-point method on a copy of the rows.
//!
//! Newton's method is slow or stuck where curvature appears and vanishes abruptly: at one huge cell, at the
//! kinks of a nearly separable problem, or under a very weak L1 penalty. This method takes some tens of
//! iterations on all of those, each at the price of a Hessian of all rows. Its dual values are explicit, so
//! each iterate carries its own duality gap.

mod basis;
mod design;
mod duals;
mod newton_system;
mod rounding;
mod rows;

use ndarray::{Array1, Array2, Axis, s};

use self::design::Design;
use self::duals::{DualStep, Duals};
use self::newton_system::NewtonSystem;
use self::rounding::Candidate;
use self::rows::TrainingRows;
use super::certificate::Certificate;
use super::dependence::Dependence;
use crate::data::Rows;
use crate::error::Result;
use crate::loss::Loss;
use crate::train::monitor::Monitor;
use crate::train::objective::Objective;
use crate::train::outcome::{Goal, Outcome};

/// The most parameters, whose matrix takes 0.5 GB.
const MAX_PARAMETER_COUNT: usize = 8000;
/// The most columns among which dependent ones are looked for. Beyond that, damping handles them.
const MAX_DEPENDENCE_COLUMN_COUNT: usize = 1024;
/// A copy of this many bytes is made under any memory budget.
const MIN_BUDGET_BYTES: f64 = (128 << 20) as f64;
/// The bytes for each stored value, of which there are two copies, and for each predictor.
const BYTES_PER_VALUE: f64 = 26.0;
const BYTES_PER_PREDICTOR: f64 = 320.0;

const MAX_ITERATION_COUNT: usize = 200;
/// The iterations after the first proof, which look for exact zeros or for full precision.
const MAX_FINISHING_COUNT: usize = 10;
/// The fraction of the way to the boundary that a step goes.
const BOUNDARY_FRACTION: f64 = 0.99;
/// The barrier stops at the value that leaves this fraction of the tolerance. Steps are then full, and remove
/// the dual residual. The slacks also keep a dominant row on its side when the coefficients are rounded.
const MIN_GAP_FRACTION: f64 = 0.05;

/// Within this multiple of that barrier, the dual values are corrected to the rounding level after each step.
const NEAR_END_RATIO: f64 = 1e3;
/// The most such corrections. Each gains up to 16 digits, and a cell can be 1e38 times its neighbours.
const MAX_CORRECTION_COUNT: usize = 5;

/// Whether the method can take this problem within the memory budget.
pub(super) fn is_applicable(objective: &Objective<'_>, goal: Goal) -> bool {
    let bytes_per_row = BYTES_PER_VALUE * objective.frame().stored
        + BYTES_PER_PREDICTOR * objective.outputs() as f64;
    let bytes = bytes_per_row * objective.rows() as f64;
    !matches!(objective.problem.loss, Loss::Custom(_))
        && (1..=MAX_PARAMETER_COUNT).contains(&objective.parameters())
        && (bytes <= MIN_BUDGET_BYTES || goal.memory_budget.holds(bytes as usize))
}

/// About how many L-BFGS iterations take as long as this method.
pub(super) fn estimate_cost_in_passes(objective: &Objective<'_>) -> usize {
    const TYPICAL_ITERATION_COUNT: f64 = 25.0;
    /// The multiplications of a matrix product that take as long as one value of a pass.
    const PRODUCTS_PER_VALUE: f64 = 30.0;
    /// The passes that an iteration's vector work is worth.
    const PASSES_PER_ITERATION: f64 = 20.0;
    /// The values of a pass that L-BFGS's history is worth, for each parameter.
    const HISTORY_VALUES_PER_PARAMETER: f64 = 50.0;
    let parameter_count = objective.parameters() as f64;
    let row_width = objective.frame().stored * objective.outputs() as f64;
    let products = parameter_count.powi(3) / 3.0 + objective.rows() as f64 * row_width * row_width;
    let pass_values =
        objective.rows() as f64 * row_width + HISTORY_VALUES_PER_PARAMETER * parameter_count;
    (TYPICAL_ITERATION_COUNT * (PASSES_PER_ITERATION + products / PRODUCTS_PER_VALUE / pass_values))
        as usize
}

struct Solver<'a> {
    objective: &'a Objective<'a>,
    goal: Goal,
    dependence: Dependence,
    rows: TrainingRows,
    design: Design,
    duals: Duals,
    parameters: Array1<f64>,
    /// The curvature that the rows gave each coefficient in the last step.
    row_curvatures: Array1<f64>,
    /// Whether the dual values are known to satisfy the dual constraint.
    is_feasible: bool,
    /// The duality gap that the barrier accounts for. Rounding in z can keep the whole gap above it.
    complementarity: f64,
}

/// The certified optimum, or `None` if the method fails or the fit is cancelled.
pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    monitor: &Monitor<'_>,
) -> Result<Option<Outcome>> {
    let mut solver = Solver::new(objective, goal)?;
    let mut best: Option<Candidate> = None;
    let mut finishing_count = 0;
    let mut gap_fraction = MIN_GAP_FRACTION;
    for _ in 0..MAX_ITERATION_COUNT {
        if monitor.cancel.is_cancelled() {
            break;
        }
        let predictors = compute_predictors(&solver.rows, &solver.design, &solver.parameters);
        let cost = solver.compute_cost(&predictors);
        if solver.is_nearly_certified(&predictors, cost) {
            best = best.into_iter().chain(solver.find_candidate()).min_by(Candidate::compare);
            // A cost that is within the tolerance of 0 may have no minimum to polish towards.
            let polishes = goal.polish && Certificate::from_cost(objective, goal, cost).is_none();
            if !polishes && best.as_ref().is_some_and(Candidate::is_ideal) {
                break;
            }
            // Without a candidate, z has not yet caught up with the barrier.
            if best.is_some() || finishing_count >= MAX_FINISHING_COUNT / 2 {
                gap_fraction *= 1.0 - BOUNDARY_FRACTION;
            }
            finishing_count += 1;
        } else if best.is_some() {
            finishing_count += 1;
        }
        let min_gap = gap_fraction.max(f64::EPSILON / goal.tolerance.max(f64::EPSILON))
            * goal.allowed(objective, cost.min(objective.start().1));
        if finishing_count > MAX_FINISHING_COUNT || !solver.take_step(&predictors, min_gap) {
            break;
        }
    }
    Ok(best.map(|candidate| candidate.outcome.with(solver.dependence.create_finding(objective))))
}

fn choose_step_length(duals: &Duals, step: &DualStep) -> f64 {
    (BOUNDARY_FRACTION * duals.find_max_step_length(step)).min(1.0)
}

fn compute_predictors(
    rows: &TrainingRows,
    design: &Design,
    parameters: &Array1<f64>,
) -> Array1<f64> {
    let mut predictors = design.multiply(parameters);
    if rows.loss.outputs == 1 {
        predictors.slice_mut(s![..rows.get_row_count()]).scaled_add(1.0, &rows.offsets);
    }
    predictors
}

impl<'a> Solver<'a> {
    /// Starts from the intercept alone. A point near the boundary, as another strategy leaves it, would be slower.
    fn new(objective: &'a Objective<'a>, goal: Goal) -> Result<Self> {
        let dependence = if objective.problem.is_penalised()
            || objective.free.len() > MAX_DEPENDENCE_COLUMN_COUNT
        {
            Dependence::none(objective)
        } else {
            Dependence::find(objective, &Rows::all(objective.rows()))?.0
        };
        let rows = TrainingRows::new(objective, dependence.list_independent_indices(objective))?;
        let design = Design::new(objective, &rows);
        let (start, start_cost) = objective.start();
        let blocks = start
            .into_shape_with_order((objective.outputs(), objective.size()))
            .expect("the sizes match");
        let mut coefficients: Array2<f64> = blocks.select(Axis(1), &rows.column_indices);
        coefficients.outer_iter_mut().for_each(|block| design.basis.transform_coefficients(block));
        let parameters = design.to_parameters(coefficients);
        let predictors = compute_predictors(&rows, &design, &parameters);
        let duals = Duals::new(
            objective,
            &rows,
            &design,
            &predictors,
            objective.compute_cost_magnitude(start_cost),
        );
        let row_curvatures = Array1::zeros(design.get_parameter_count());
        Ok(Self {
            objective,
            goal,
            dependence,
            rows,
            design,
            duals,
            parameters,
            row_curvatures,
            is_feasible: false,
            complementarity: f64::INFINITY,
        })
    }

    /// J at these `predictors`.
    fn compute_cost(&self, predictors: &Array1<f64>) -> f64 {
        let Self { objective, rows, design, .. } = self;
        let mut predictors = predictors.to_vec();
        let (row_predictors, coefficients) =
            predictors.split_at_mut(design.get_row_predictor_count());
        let mut cost = 0.0;
        for (row, z) in row_predictors.chunks_mut(objective.outputs()).enumerate() {
            cost += rows.weights[row] * rows.loss.of_row(z, rows.targets[row]);
        }
        cost /= objective.rows() as f64;
        for (coefficient, &(_, column)) in coefficients.iter().zip(&design.penalised) {
            let index = rows.column_indices[column];
            cost += 0.5 * objective.coordinates.penalties[index] * coefficient * coefficient;
            cost += objective.coordinates.l1[index] * coefficient.abs();
        }
        cost
    }

    /// Whether the iterate is near enough to the goal to be rounded to coefficients and certified.
    fn is_nearly_certified(&self, predictors: &Array1<f64>, cost: f64) -> bool {
        let Self { objective, goal, duals, .. } = self;
        let gap = duals.compute_gaps(predictors).sum() / objective.rows() as f64;
        Certificate::from_cost(objective, *goal, cost).is_some()
            || (self.is_feasible
                && Certificate::from_gap(
                    objective,
                    *goal,
                    cost,
                    gap.min(2.0 * self.complementarity),
                )
                .is_some())
    }

    /// One step of Mehrotra's predictor–corrector method, with a barrier that leaves a gap of at least
    /// `min_gap`. Returns false if no step can be taken.
    fn take_step(&mut self, predictors: &Array1<f64>, min_gap: f64) -> bool {
        let duals = &self.duals;
        let Some(system) = NewtonSystem::new(&self.design, duals, predictors) else { return false };
        let (mut step, mut dual_step) =
            system.compute_step(duals, &duals.compute_target_products(0.0, None));
        let barrier = duals.compute_barrier(&dual_step, 0.0);
        let gap_per_barrier = duals.compute_gap_per_barrier() / self.objective.rows() as f64;
        let min_barrier = min_gap / gap_per_barrier;
        if barrier > 0.0 {
            let affine_length = duals.find_max_step_length(&dual_step).min(1.0);
            let centring =
                (duals.compute_barrier(&dual_step, affine_length) / barrier).powi(3).min(1.0);
            let target = (centring * barrier).max(min_barrier);
            let predictor = (target > min_barrier).then_some((&dual_step, affine_length));
            (step, dual_step) =
                system.compute_step(duals, &duals.compute_target_products(target, predictor));
        }
        let length = choose_step_length(duals, &dual_step);
        self.complementarity = duals.compute_barrier(&dual_step, length) * gap_per_barrier;
        let is_near_end = self.complementarity <= NEAR_END_RATIO * min_gap;
        self.parameters.scaled_add(length, &step);
        self.duals.take_step(&dual_step, length);
        self.is_feasible = false;
        for _ in (0..MAX_CORRECTION_COUNT).filter(|_| is_near_end) {
            let Some(correction) = system.compute_feasibility_step(&self.duals) else {
                self.is_feasible = true;
                break;
            };
            let length = choose_step_length(&self.duals, &correction);
            // A correction that would reach the boundary is no rounding error, and needs whole steps.
            if length < 1.0 {
                break;
            }
            self.duals.take_step(&correction, length);
        }
        self.row_curvatures = system.row_curvatures;
        length > 0.0 && self.parameters.iter().all(|parameter| parameter.is_finite())
    }
}
