//! L-BFGS under an L1 penalty, which is linear for as long as no coefficient changes sign.

use ndarray::{Array1, ArrayRef1, Zip};

use super::Lbfgs;
use crate::coordinates::Point;

/// |`from` + `step`| − |`from`|, without cancellation.
pub(crate) fn growth(from: f64, step: f64) -> f64 {
    if from * (from + step) > 0.0 { step * from.signum() } else { (from + step).abs() - from.abs() }
}

/// The subgradient nearest 0, at a `position` with this smooth `gradient`. It is 0 at the optimum.
pub(crate) fn least_slope(position: f64, gradient: f64, l1: f64) -> f64 {
    if position == 0.0 {
        gradient - gradient.clamp(-l1, l1)
    } else {
        gradient + l1.copysign(position)
    }
}

/// A step from `point` that changes no sign. A coefficient that the Hessian's `inverse_diagonal` alone
/// would take past 0 goes to 0, and those that are free to move take an L-BFGS step.
pub(crate) fn orthant_step(
    point: &Point,
    l1: &ArrayRef1<f64>,
    inverse_diagonal: &ArrayRef1<f64>,
    lbfgs: &Lbfgs,
    precondition: impl Fn(&ArrayRef1<f64>) -> Array1<f64>,
) -> Array1<f64> {
    let position = &point.position;
    let slopes = Zip::from(position)
        .and(&point.gradient)
        .and(l1)
        .map_collect(|&p, &g, &l1| least_slope(p, g, l1));
    let (mut step, mut moving) = (Array1::zeros(position.len()), Vec::new());
    for (j, (&p, &slope)) in position.iter().zip(&slopes).enumerate() {
        if l1[j] > 0.0 && p != 0.0 && p * (p - inverse_diagonal[j] * slope) <= 0.0 {
            step[j] = -p;
        } else if inverse_diagonal[j] > 0.0 && (l1[j] == 0.0 || p != 0.0 || slope != 0.0) {
            moving.push(j);
        }
    }
    let part = |whole: &Array1<f64>| moving.iter().map(|&j| whole[j]).collect::<Array1<f64>>();
    let within = |values: &ArrayRef1<f64>| {
        let mut whole = Array1::zeros(position.len());
        moving.iter().zip(values).for_each(|(&j, &value)| whole[j] = value);
        part(&precondition(&whole))
    };
    let lbfgs = lbfgs.within(&moving);
    let calibration = lbfgs.calibration(within);
    let mut free = lbfgs.direction(&part(&slopes), |values| within(values) * calibration);
    // Stopping at 0 can turn a long step uphill, but not a short one.
    for _ in 0..20 {
        for (&j, &own) in moving.iter().zip(&free) {
            let side = if position[j] == 0.0 { -slopes[j] } else { position[j] };
            step[j] = if l1[j] > 0.0 && (position[j] + own) * side.signum() < 0.0 {
                -position[j]
            } else {
                own
            };
        }
        if slopes.dot(&step) <= 0.1 * part(&slopes).dot(&free) {
            break;
        }
        free *= 0.25;
    }
    step
}
