//! Half the deviance of a Tweedie distribution with a log link, for a power p from 1 (Poisson) to
//! 2 (gamma).
//!
//! With a = 2 − p, b = 1 − p, d = z − ln y and R(x) = eˣ − 1 − x, it is yᵃ·(R(a·d)/a − R(b·d)/b).
//! Both terms are positive, so a well fitted row keeps its tiny loss to full relative precision.

use super::Pointwise;
use crate::float::{Float, INVERSE_FACTORIALS, exp, ln, polynomial};

/// The `power` should be a constant where it is 1 or 2, which lets most of this fold away.
#[inline(always)]
pub(super) fn at<T: Float>(z: T, y: T, power: f64) -> Pointwise<T> {
    let (zero, a, b) = (T::of(0.0), T::of(2.0 - power), T::of(1.0 - power));
    let positive = y > zero;
    let ln_y = ln(if positive { y } else { T::of(1.0) });
    let d = z - ln_y;
    let rising = if power == 2.0 { T::of(1.0) } else { exp(a * z) };
    let falling = if power == 1.0 {
        y
    } else if positive {
        exp(b * z + ln_y)
    } else {
        zero
    };
    let level = if power == 1.0 {
        y
    } else if power == 2.0 {
        T::of(1.0)
    } else if positive {
        exp(a * ln_y)
    } else {
        zero
    };
    let mut value = zero;
    if power != 2.0 {
        value += remainder(a, d, rising, level);
    }
    if power != 1.0 {
        value -= remainder(b, d, falling, level);
    }
    // Far below its target a row has a slope but little curvature. The floor holds its step to 4.
    Pointwise::cautious_within(value, rising - falling, a * rising - b * falling, T::of(4.0))
}

/// `level`·R(k·d)/k, where `end` is `level`·exp(k·d).
#[inline(always)]
fn remainder<T: Float>(k: T, d: T, end: T, level: T) -> T {
    let x = k * d;
    let series =
        level * x * d * polynomial(x, T::EXP_TERMS - 2, |term| INVERSE_FACTORIALS[term + 2]);
    if x * x < T::of(0.04) && level > T::of(0.0) { series } else { (end - level) / k - level * d }
}
