//! The penalty's part of the duality gap.

use ndarray::Array1;

use crate::coordinates::Point;
use crate::train::objective::Objective;

/// R(θ) + R*(−v) + v·θ for v = `loss_gradient`, each entry of which is first moved by its allowance.
///
/// An L1 penalty alone makes that infinite as soon as some |vⱼ| exceeds l1ⱼ. But Σ l1ⱼ·|θ*ⱼ| ≤ J, so the
/// largest relative excess times J bounds its effect too. The smaller of the two bounds is returned.
pub(super) fn compute_penalty_gap(
    objective: &Objective<'_>,
    point: &Point,
    loss_gradient: &Array1<f64>,
    allowances: &Array1<f64>,
) -> f64 {
    let mut conjugate_gap = 0.0;
    let mut linearized_gap = 0.0;
    let mut max_relative_excess = 0.0f64;
    let block_starts = (0..point.position.len()).step_by(objective.size());
    for (start, &column) in
        block_starts.flat_map(|start| objective.free.iter().map(move |column| (start, column)))
    {
        let index = start + column;
        let l2 = objective.coordinates.penalties[column];
        let l1 = objective.coordinates.l1[column];
        let coefficient = point.position[index];
        // At the optimum, this force equals `optimal_force`: a subgradient of the L1 penalty.
        let raw_force = -loss_gradient[index] - l2 * coefficient;
        let optimal_force = if coefficient == 0.0 { 0.0 } else { l1.copysign(coefficient) };
        let deviation = raw_force - optimal_force;
        let force =
            optimal_force + (deviation.abs() - allowances[index]).max(0.0).copysign(deviation);
        if !deviation.is_finite() || (l1 == 0.0 && l2 == 0.0 && force != 0.0) {
            return f64::INFINITY;
        }
        let subgradient = (force + l2 * coefficient).clamp(-l1, l1);
        conjugate_gap += l1 * coefficient.abs() - subgradient * coefficient;
        if force != subgradient {
            conjugate_gap += (force - subgradient) * ((force - subgradient) / (2.0 * l2));
        }
        linearized_gap += l1 * coefficient.abs() - force * coefficient;
        if force.abs() > l1 {
            max_relative_excess = max_relative_excess.max(force.abs() / l1 - 1.0);
        }
    }
    if max_relative_excess > 0.0 {
        linearized_gap += max_relative_excess * objective.bound_gap_by_cost(point.cost);
    }
    conjugate_gap.min(linearized_gap)
}
