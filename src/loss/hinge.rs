//! Hinge loss for y in {0, 1}: max(0, 1 − m), where the margin m is z for y = 1 and −z for y = 0.

use super::Pointwise;
use crate::float::Float;

#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T) -> Pointwise<T> {
    let (zero, sign) = (T::of(0.0), y + y - T::of(1.0));
    let short = T::of(1.0) - sign * z;
    Pointwise {
        value: if short < zero { zero } else { short },
        slope: if short < zero { zero } else { -sign },
        curvature: zero,
        cautious: zero,
    }
}

/// The margin of the larger class, for a positive share p, and what the smaller one then costs.
pub(super) fn best_constant(p: f64) -> (f64, f64) {
    (1f64.copysign(p - 0.5), 2.0 * p.min(1.0 - p).max(f64::EPSILON))
}
