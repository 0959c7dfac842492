//! The proof that a fit has converged. Only a [`Certificate`] gives an [`Outcome`] that status.
//!
//! Write the cost as J(θ) = Σ wᵢ·ℓ(zᵢ)/n + R(θ), with the penalty R. Any dual values aᵢ, one per row, give
//! a lower bound on J*. With v = Σ wᵢ·aᵢ·xᵢ/n, the distance from J(θ) down to that bound is the duality gap
//!
//! ```text
//! Σ wᵢ·[ℓ(zᵢ) + ℓ*(aᵢ) − aᵢ·zᵢ]/n  +  R(θ) + R*(−v) + v·θ
//! ```
//!
//! It is finite only if each aᵢ is in the domain of the conjugate ℓ*, and if v is 0 for each coefficient
//! that has no penalty. A strategy gets there by correcting the derivatives along a step d:
//! aᵢ = ℓ′(zᵢ) + ℓ″(zᵢ)·xᵢ·d. The certificate does not trust d. A poor one gives a large gap, not a false claim.
//!
//! | Module | Bounds the gap | Reads |
//! |---|---|---|
//! | `closed_form` | From a regular Hessian and the columns' ranges, for a smooth loss | Nothing |
//! | `row_gaps` | By summing it row by row, for any loss, penalty and strategy | A sample, or all rows |
//!
//! `separation` then looks for a direction along which J has no minimum.

mod closed_form;
mod column_sums;
mod penalty_gap;
mod row_gaps;
mod sample;
pub(super) mod separation;
#[cfg(test)]
mod tests;

use ndarray::Array1;

pub(super) use self::column_sums::ColumnSums;
pub(super) use self::row_gaps::Correction;
use crate::status::Status;
use crate::train::objective::Objective;
use crate::train::outcome::{Goal, Outcome};

/// Evidence that a cost is within the tolerance of J*.
#[derive(Clone, Copy, Debug)]
pub(in crate::train) struct Certificate {
    /// An upper bound on J − J*.
    gap: f64,
    /// Whether the dual values are in the interior of their domain, which proves that the optimum is finite.
    is_interior: bool,
}

impl Certificate {
    /// `Some` if the duality `gap` at a point of this `cost` meets the `goal`.
    pub(super) fn from_gap(
        objective: &Objective<'_>,
        goal: Goal,
        cost: f64,
        gap: f64,
    ) -> Option<Self> {
        let is_within_tolerance =
            cost.is_finite() && gap.is_finite() && gap <= goal.allowed(objective, cost - gap);
        is_within_tolerance.then_some(Self { gap, is_interior: false })
    }

    /// The certificate of the dual values 0. For a loss that is never negative, its gap is the `cost`.
    pub(super) fn from_cost(objective: &Objective<'_>, goal: Goal, cost: f64) -> Option<Self> {
        Self::from_gap(objective, goal, cost, objective.bound_gap_by_cost(cost))
    }

    /// The certificate of a fit that is exact, except for the rounding error of its predictions.
    pub(super) fn from_exact_fit(objective: &Objective<'_>, cost: f64) -> Option<Self> {
        let gap = objective.bound_gap_by_cost(cost);
        (gap <= objective.compute_rounding_cost()).then_some(Self { gap, is_interior: false })
    }

    /// The certificate from a `lower_bound` on J*: the dual value of an equivalent or a relaxed problem.
    pub(super) fn from_lower_bound(
        objective: &Objective<'_>,
        goal: Goal,
        cost: f64,
        lower_bound: Option<f64>,
    ) -> Option<Self> {
        // The difference has the costs' rounding error, and a bound far above the cost is of another problem.
        let gap = lower_bound.map(|bound| (cost - bound).abs() + 8.0 * f64::EPSILON * cost.abs());
        let from_bound = gap.and_then(|gap| Self::from_gap(objective, goal, cost, gap));
        from_bound.or_else(|| Self::from_cost(objective, goal, cost))
    }

    pub(super) fn get_gap(self) -> f64 {
        self.gap
    }

    /// Whether some coefficient of the `objective` may have no finite optimum.
    pub(super) fn allows_separation(self, objective: &Objective<'_>) -> bool {
        objective.may_separate() && !self.is_interior
    }

    /// The outcome at the certified `position`, or at one whose `cost` is no higher.
    pub(super) fn conclude(self, position: Array1<f64>, cost: f64) -> Outcome {
        Outcome { certificate: Some(self), ..Outcome::new(position, cost, Status::Converged) }
    }
}
