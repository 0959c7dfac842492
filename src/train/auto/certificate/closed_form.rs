//! A bound on the duality gap that reads no rows.
//!
//! Let H be the Hessian of a fraction c of the rows, taken at θ₀, and d its Newton step from θ. The dual
//! values aᵢ = ℓ′(zᵢ) + sᵢ·uᵢ, with sᵢ = ℓ″ at θ₀ and uᵢ = xᵢ·d/c on those rows, satisfy the dual constraint.
//! A smooth loss has ℓ″(z + t) ≥ ℓ″(z)·exp(−k·|t|) for a constant k. If no z has moved by more than τ/k since
//! θ₀, and k·e^τ·|uᵢ| ≤ 1/2, then aᵢ is in the domain and its gap is at most 0.62·e^τ·sᵢ·uᵢ². The sum of those
//! is 0.62·e^τ·dᵀHd/c. The bound here takes 1 for 0.62, which leaves room for the rounding error of an
//! f32 Hessian. The columns' ranges bound τ and uᵢ.

use ndarray::Array1;

use super::Certificate;
use crate::coordinates::Point;
use crate::loss::Weighting;
use crate::train::auto::factor::{Factor, Form};
use crate::train::objective::Objective;
use crate::train::outcome::Goal;

/// The limit on k·e^τ·|uᵢ|. At 1, a dual value can reach the end of its domain.
const MAX_RELATIVE_CORRECTION: f64 = 0.5;

impl Certificate {
    /// `step` is the Newton step of `factor` from `point`, and `decrement` is twice the decrease of the
    /// quadratic model along it. Under an L1 penalty both are those of the proximal step.
    pub(in crate::train::auto) fn from_newton_step(
        objective: &Objective<'_>,
        goal: Goal,
        point: &Point,
        factor: &Factor,
        step: &Array1<f64>,
        decrement: f64,
    ) -> Option<Self> {
        let rate = objective.problem.loss.get_log_curvature_rate()?;
        if factor.weighting != Weighting::Exact {
            return None;
        }
        let damping_gap = match factor.form {
            Form::Whole { damping, .. } => {
                bound_damping_gap(objective, point, factor, step, damping)
            }
            Form::Factored(_) if factor.is_regular => 0.0,
            Form::Factored(_) => return None,
        };
        let displacement = &point.position - &factor.position;
        let curvature_ratio = (rate * objective.bound_predictor_change(&displacement)).exp();
        let max_correction = objective.bound_predictor_change(step) / factor.row_fraction;
        let is_in_domain = rate * curvature_ratio * max_correction <= MAX_RELATIVE_CORRECTION;
        let squared_correction = decrement / factor.row_fraction;
        if !is_in_domain || !are_omitted_zeros_optimal(objective, point, factor, squared_correction)
        {
            return None;
        }
        let gap = curvature_ratio * squared_correction
            + damping_gap
            + factor.compute_null_space_penalty(objective, point);
        let certificate = Self::from_gap(objective, goal, point.cost, gap)?;
        Some(Self { is_interior: true, ..certificate })
    }
}

/// Damping leaves the residual eⱼ = `damping`·Hⱼⱼ·dⱼ in the dual constraint, and the Hessian's rounding error at most
/// as much again. Since Σ l1ⱼ·|θⱼ| ≤ J both here and at the optimum, that adds at most 2·J·max |eⱼ|/l1ⱼ to the gap.
fn bound_damping_gap(
    objective: &Objective<'_>,
    point: &Point,
    factor: &Factor,
    step: &Array1<f64>,
    damping: f64,
) -> f64 {
    let mut max_relative_residual = 0.0f64;
    for (&index, scale) in factor.kept.iter().zip(&factor.scales) {
        let l1 = objective.coordinates.l1[index % objective.size()];
        if l1 > 0.0 {
            max_relative_residual =
                max_relative_residual.max(2.0 * damping * scale * scale * step[index].abs() / l1);
        }
    }
    2.0 * point.cost * max_relative_residual
}

/// Whether the corrected dual values keep |vⱼ| within the L1 penalty for each coefficient outside the
/// working set. By Cauchy–Schwarz, (vⱼ − gⱼ)² ≤ mean(s·xⱼ²)·mean(s·u²), and `squared_correction` bounds the latter.
fn are_omitted_zeros_optimal(
    objective: &Objective<'_>,
    point: &Point,
    factor: &Factor,
    squared_correction: f64,
) -> bool {
    if objective.problem.l1 == 0.0 || factor.kept.len() == objective.parameters() {
        return true;
    }
    let Some(max_curvature) = objective.problem.loss.largest_curvature() else { return false };
    let mut omitted =
        objective.all_free().filter(|index| factor.kept.binary_search(index).is_err());
    omitted.all(|index| {
        let block_index = index % objective.size();
        let column = objective.frame().columns[block_index - 1];
        let root_mean_square =
            column.deviation.hypot(column.mean + objective.coordinates.shifts[block_index]);
        let max_change = root_mean_square * (max_curvature * squared_correction).sqrt();
        point.position[index] == 0.0
            && point.gradient[index].abs() + max_change <= objective.coordinates.l1[block_index]
    })
}
