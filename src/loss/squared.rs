//! Squared loss: ½(z − y)².

use super::Pointwise;
use crate::float::Float;

#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T) -> Pointwise<T> {
    let residual = z - y;
    Pointwise {
        value: T::of(0.5) * residual * residual,
        slope: residual,
        curvature: T::of(1.0),
        cautious: T::of(1.0),
    }
}

pub(super) fn best_constant(mean: f64, deviation: f64) -> (f64, f64) {
    (mean, 0.5 * deviation * deviation)
}
