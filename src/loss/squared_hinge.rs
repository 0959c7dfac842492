//! Squared hinge loss for y in {0, 1}: max(0, 1 − m)², where the margin m is z for y = 1 and −z for y = 0.

use super::Pointwise;
use crate::float::Float;

#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T) -> Pointwise<T> {
    let sign = y + y - T::of(1.0);
    let short = T::of(1.0) - sign * z;
    let counts = short >= T::of(0.0);
    let short = if counts { short } else { T::of(0.0) };
    // A row beyond the margin keeps a trace of curvature, so that a Hessian stays regular.
    let [curvature, cautious] = if counts { [2.0, 2.0] } else { [1e-9, 1e-3] }.map(T::of);
    Pointwise { value: short * short, slope: T::of(-2.0) * sign * short, curvature, cautious }
}
