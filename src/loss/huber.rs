//! Huber loss: ½r² for a residual r up to δ, and δ·(|r| − δ/2) beyond.

use super::Pointwise;
use crate::float::Float;

/// Beyond δ the curvature is 0, which would leave a column of outliers with no step at all. It counts
/// as this share of δ/|r|, the curvature of the parabola that touches the loss from above.
const OUTLIER_SHARE: f64 = 1e-3;

#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T, delta: T) -> Pointwise<T> {
    let residual = z - y;
    let slope = if residual > delta {
        delta
    } else if residual < -delta {
        -delta
    } else {
        residual
    };
    let (inside, one) = (slope == residual, T::of(1.0));
    let cautious = if inside { one } else { slope / residual };
    let curvature = if inside { one } else { T::of(OUTLIER_SHARE) * cautious };
    Pointwise { value: slope * (residual - T::of(0.5) * slope), slope, curvature, cautious }
}
