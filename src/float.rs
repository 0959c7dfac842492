//! Arithmetic written once for `f32` and `f64`.
//!
//! The elementary functions here are branch-free polynomials, so a plain loop over them
//! vectorises. The standard library's are calls, which do not.

use fearless_simd::SimdFloatElement;

/// `f32` or `f64`.
pub trait Float: SimdFloatElement + bytemuck::Pod + Send + Sync {
    /// Terms of the series for eʳ that reach this type's precision for |r| ≤ ln 2 / 2.
    #[doc(hidden)]
    const EXP_TERMS: usize;
    /// Terms of the series for atanh s that reach this type's precision for |s| ≤ 1/3.
    #[doc(hidden)]
    const ATANH_TERMS: usize;
    /// eˣ counts as 0 below this, which keeps slow subnormals out of products with it.
    #[doc(hidden)]
    const EXP_FLOOR: f64;
    /// Adding this rounds to an integer, which lands in the low bits of the mantissa.
    #[doc(hidden)]
    const ROUNDER: f64;

    /// The largest finite value.
    const LARGEST: f64;

    /// eˣ counts as infinite above this.
    #[doc(hidden)]
    const EXP_CEILING: f64;

    /// The nearest value of this type.
    fn of(value: f64) -> Self;
    /// The same value as an `f64`.
    fn wide(self) -> f64;
    /// The square root.
    fn sqrt(self) -> Self;
    /// 2ᵏ, given `k + ROUNDER`.
    #[doc(hidden)]
    fn power_of_two(self) -> Self;
    /// k and m − 1 for a positive value 2ᵏ·m, with m between 3/4 and 3/2.
    #[doc(hidden)]
    fn split(self) -> (Self, Self);
}

impl Float for f32 {
    const EXP_TERMS: usize = 8;
    const ATANH_TERMS: usize = 7;
    const EXP_FLOOR: f64 = -60.0;
    const EXP_CEILING: f64 = 88.0;
    const ROUNDER: f64 = (3u64 << 22) as f64;
    const LARGEST: f64 = f32::MAX as f64;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn wide(self) -> f64 {
        self.into()
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        self.sqrt()
    }
    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self::from_bits(self.to_bits().wrapping_add(127) << 23)
    }

    #[inline(always)]
    fn split(self) -> (Self, Self) {
        let k = self.to_bits().wrapping_sub(0.75f32.to_bits()) as i32 >> 23;
        (k as f32, Self::from_bits(self.to_bits().wrapping_sub((k << 23) as u32)) - 1.0)
    }
}

impl Float for f64 {
    const EXP_TERMS: usize = 14;
    const ATANH_TERMS: usize = 16;
    const EXP_FLOOR: f64 = -600.0;
    const EXP_CEILING: f64 = 709.0;
    const ROUNDER: f64 = (3u64 << 51) as f64;
    const LARGEST: f64 = f64::MAX;

    #[inline(always)]
    fn of(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn wide(self) -> f64 {
        self
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        self.sqrt()
    }
    #[inline(always)]
    fn power_of_two(self) -> Self {
        Self::from_bits(self.to_bits().wrapping_add(1023) << 52)
    }

    #[inline(always)]
    fn split(self) -> (Self, Self) {
        let k = self.to_bits().wrapping_sub(0.75f64.to_bits()) as i64 >> 52;
        (f64::from(k as i32), Self::from_bits(self.to_bits().wrapping_sub((k << 52) as u64)) - 1.0)
    }
}

/// 1/k! for k = 0, 1, …
pub(crate) const INVERSE_FACTORIALS: [f64; 14] = {
    let mut terms = [1.0; 14];
    let mut k = 1;
    while k < terms.len() {
        terms[k] = terms[k - 1] / k as f64;
        k += 1;
    }
    terms
};

/// Σ coefficient(k)·xᵏ for k below `terms`. The even and the odd terms each follow Horner's rule in
/// x², which halves the chain of dependent operations.
#[inline(always)]
pub(crate) fn polynomial<T: Float>(x: T, terms: usize, coefficient: impl Fn(usize) -> f64) -> T {
    let mut sums = [T::of(0.0); 2];
    for k in (0..terms).rev() {
        let term = T::of(coefficient(k));
        sums[k % 2] = if k + 2 >= terms { term } else { sums[k % 2] * (x * x) + term };
    }
    sums[0] + sums[1] * x
}

/// eˣ, as 2ᵏ·eʳ with r = x − k·ln 2.
#[inline(always)]
pub(crate) fn exp<T: Float>(x: T) -> T {
    // ln 2 in two parts; the first is short enough that k times it is exact.
    const LN_2_HEAD: f64 = 355.0 / 512.0;
    const LN_2_TAIL: f64 = -2.121_944_400_546_905_8e-4;
    let rounded = x * T::of(std::f64::consts::LOG2_E) + T::of(T::ROUNDER);
    let k = rounded - T::of(T::ROUNDER);
    let r = x - k * T::of(LN_2_HEAD) - k * T::of(LN_2_TAIL);
    let power = polynomial(r, T::EXP_TERMS, |k| INVERSE_FACTORIALS[k]) * rounded.power_of_two();
    if x < T::of(T::EXP_FLOOR) {
        T::of(0.0)
    } else if x > T::of(T::EXP_CEILING) {
        T::of(f64::INFINITY)
    } else {
        power
    }
}

/// ln(1 + x) for −1/2 ≤ x ≤ 1, as 2·atanh(x / (2 + x)). Accurate for tiny x.
#[inline(always)]
pub(crate) fn ln_1p<T: Float>(x: T) -> T {
    let s = x / (T::of(2.0) + x);
    s * polynomial(s * s, T::ATANH_TERMS, |k| 2.0 / (2 * k + 1) as f64)
}

/// ln x for x > 0.
#[inline(always)]
pub(crate) fn ln<T: Float>(x: T) -> T {
    ln_of_sum(x, T::of(0.0))
}

/// ln(`first` + `rest`), which keeps the digits of a small `rest` where `first` is 1.
#[inline(always)]
pub(crate) fn ln_of_sum<T: Float>(first: T, rest: T) -> T {
    let (k, fraction) = if first == T::of(1.0) && rest <= T::of(1.0) {
        (T::of(0.0), rest)
    } else {
        (first + rest).split()
    };
    k * T::of(std::f64::consts::LN_2) + ln_1p(fraction)
}

/// A number to `digits` significant digits, which must be at least 1.
pub fn rounded(value: f64, digits: usize) -> String {
    let scientific = format!("{value:.*e}", digits.saturating_sub(1));
    match scientific.parse::<f64>() {
        Ok(value) if value == 0.0 || (1e-4..1e12).contains(&value.abs()) => {
            (value + 0.0).to_string()
        }
        Ok(value) => format!("{value:e}"),
        Err(_) => scientific,
    }
}

/// The nearest number with this many significant `digits`, which must be at least 1.
pub(crate) fn round_to(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// A sum, with what rounding has taken from it.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExactSum {
    pub sum: f64,
    pub lost: f64,
}

impl ExactSum {
    #[inline(always)]
    pub fn add_product(self, a: f64, b: f64) -> Self {
        let product = a * b;
        let sum = self.sum + product;
        let taken = sum - self.sum;
        let lost_in_sum = (self.sum - (sum - taken)) + (product - taken);
        Self { sum, lost: self.lost + lost_in_sum + a.mul_add(b, -product) }
    }

    /// The same value, with as much of it as possible in `sum`.
    #[inline(always)]
    pub fn normalised(self) -> Self {
        let sum = self.sum + self.lost;
        let taken = sum - self.sum;
        Self { sum, lost: (self.sum - (sum - taken)) + (self.lost - taken) }
    }

    /// Adds a product of two such sums, which must be normalised.
    #[inline(always)]
    pub fn add_wide_product(self, a: Self, b: Self) -> Self {
        let Self { sum, lost } = self.add_product(a.sum, b.sum);
        Self { sum, lost: lost + a.sum * b.lost + a.lost * b.sum }.normalised()
    }

    /// −1 over this sum, by one step of Newton's method from f64's.
    pub fn negated_inverse(self) -> Self {
        let first = Self { sum: -self.sum.recip(), lost: 0.0 };
        let error = Self { sum: 1.0, lost: 0.0 }.add_wide_product(self, first);
        first.add_wide_product(first, error)
    }

    /// The nearest f64, and its distance from the sum.
    pub fn rounded(self) -> (f64, f64) {
        let nearest = self.sum + self.lost;
        (nearest, ((self.sum - nearest) + self.lost).abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_error<T: Float>(ours: fn(T) -> T, exact: fn(f64) -> f64, from: f64, to: f64) -> f64 {
        (0..=10_001)
            .map(|i| T::of(from + (to - from) * f64::from(i) / 10_001.0))
            .map(|x| (ours(x).wide() / exact(x.wide()) - 1.0).abs())
            .fold(0.0, f64::max)
    }

    #[test]
    fn polynomials_match_the_standard_library() {
        assert!(worst_error::<f32>(exp, f64::exp, -60.0, 0.0) < 2e-7);
        assert!(worst_error::<f64>(exp, f64::exp, -600.0, 0.0) < 5e-16);
        assert!(worst_error::<f32>(ln_1p, f64::ln_1p, -0.5, 1.0) < 3e-7);
        assert!(worst_error::<f64>(ln_1p, f64::ln_1p, -0.5, 1.0) < 6e-16);
    }

    #[test]
    fn exp_ends_at_zero_and_keeps_nan() {
        assert_eq!(exp(-1e30f32), 0.0);
        assert_eq!(exp(f64::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }
}
