//! Logistic loss for y in {0, 1}: ln(1 + e⁻ᵐ), where the margin m is z for y = 1 and −z for y = 0.

use super::Pointwise;
use crate::float::{Float, exp, ln_1p};

/// Everything is written in e = exp(−|z|), which cannot overflow. No two nearly equal numbers are
/// subtracted, so a well classified row keeps its tiny loss and slope to full relative precision.
#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T) -> Pointwise<T> {
    let (zero, one) = (T::of(0.0), T::of(1.0));
    let sign = y + y - one;
    let margin = sign * z;
    let right = margin >= zero;
    let e = exp(if right { -margin } else { margin });
    let larger_probability = one / (one + e);
    let smaller_probability = e * larger_probability;
    let value = ln_1p(e) - if right { zero } else { margin };
    let slope = -sign * if right { smaller_probability } else { larger_probability };
    // The floor stops a misclassified row about 4 beyond the boundary.
    Pointwise::cautious_within(
        value,
        slope,
        smaller_probability * larger_probability,
        T::of(4.0) + if right { margin } else { -margin },
    )
}

/// The log odds of the positive share p, and the entropy of p.
pub(super) fn best_constant(p: f64) -> (f64, f64) {
    // A piece of a stream may have one class only.
    let p = p.clamp(f64::EPSILON, 1.0 - f64::EPSILON);
    ((p / (1.0 - p)).ln(), -p * p.ln() - (1.0 - p) * (-p).ln_1p())
}
