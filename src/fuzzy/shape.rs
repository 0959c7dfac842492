//! Membership functions, and the consequents of Takagi–Sugeno rules.

use crate::float::{exp, ln};

/// What a term means. Parameters are in fuzzylite's order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Shape {
    /// Its left foot, its peak and its right foot. An edge may be vertical, and a foot infinite.
    Triangle([f64; 3]),
    /// The same, with two ends to its top.
    Trapezoid([f64; 4]),
    /// 0 up to the first value and 1 from the second on. It falls if the second is the lower.
    Ramp([f64; 2]),
    /// 1 from one value to the other.
    Rectangle([f64; 2]),
    /// exp(−(x − mean)² / 2σ²), from the mean and σ.
    Gaussian([f64; 2]),
    /// 1 / (1 + |(x − centre) / width|^(2·slope)), from the centre, the width and the slope.
    Bell([f64; 3]),
    /// 1 / (1 + exp(−slope·(x − inflection))), from the inflection and the slope.
    Sigmoid([f64; 2]),
    /// A consequent that is this number.
    Constant(f64),
    /// A consequent with a coefficient for each input, and then maybe a constant.
    Linear(Vec<f64>),
}

impl Shape {
    /// The shape of this `kind` with the numbers in `text`, and its height, which may follow its own.
    pub(super) fn read(kind: &str, text: &str) -> Result<(Self, f64), String> {
        let kinds = [
            Self::Triangle([0.0; 3]),
            Self::Trapezoid([0.0; 4]),
            Self::Gaussian([0.0; 2]),
            Self::Bell([0.0; 3]),
            Self::Sigmoid([0.0; 2]),
            Self::Ramp([0.0; 2]),
            Self::Rectangle([0.0; 2]),
            Self::Constant(0.0),
            Self::Linear(vec![0.0; text.split_whitespace().count()]),
        ];
        let mut shape =
            super::choose("term type", kind, &kinds.map(|shape| (shape.kind(), shape)))?;
        let numbers = super::numbers(text)?;
        let (count, has_height) = (shape.numbers().len(), !shape.is_consequent());
        if !(count..=count + usize::from(has_height)).contains(&numbers.len()) {
            let height = if has_height { ", and then maybe a height" } else { "" };
            return Err(format!(
                "{kind} has {} numbers here; give it {count}{height}",
                numbers.len()
            ));
        }
        let own: &mut [f64] = match &mut shape {
            Self::Trapezoid(own) => own,
            Self::Triangle(own) | Self::Bell(own) => own,
            Self::Ramp(own) | Self::Rectangle(own) | Self::Gaussian(own) | Self::Sigmoid(own) => {
                own
            }
            Self::Constant(own) => std::slice::from_mut(own),
            Self::Linear(own) => own,
        };
        own.copy_from_slice(&numbers[..count]);
        Ok((shape, numbers.get(count).copied().unwrap_or(1.0)))
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Triangle(_) => "Triangle",
            Self::Trapezoid(_) => "Trapezoid",
            Self::Ramp(_) => "Ramp",
            Self::Rectangle(_) => "Rectangle",
            Self::Gaussian(_) => "Gaussian",
            Self::Bell(_) => "Bell",
            Self::Sigmoid(_) => "Sigmoid",
            Self::Constant(_) => "Constant",
            Self::Linear(_) => "Linear",
        }
    }

    pub(crate) fn numbers(&self) -> &[f64] {
        match self {
            Self::Trapezoid(own) => own,
            Self::Triangle(own) | Self::Bell(own) => own,
            Self::Ramp(own) | Self::Rectangle(own) | Self::Gaussian(own) | Self::Sigmoid(own) => {
                own
            }
            Self::Constant(own) => std::slice::from_ref(own),
            Self::Linear(own) => own,
        }
    }

    pub(super) fn is_consequent(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Linear(_))
    }

    /// A consequent's slopes, if it has any, and its constant.
    #[inline(always)]
    pub(crate) fn consequent(&self, inputs: usize) -> (&[f64], f64) {
        let (slopes, rest) =
            self.numbers().split_at(if let Self::Linear(_) = self { inputs } else { 0 });
        (slopes, rest.first().copied().unwrap_or(0.0))
    }

    /// What its numbers must be and are not, in a system of this many `inputs`.
    pub(super) fn fault(&self, inputs: usize) -> Option<String> {
        let (numbers, ends) = (
            self.numbers(),
            matches!(self, Self::Triangle(_) | Self::Trapezoid(_) | Self::Rectangle(_)),
        );
        Some(match self {
            _ if numbers
                .iter()
                .any(|number| number.is_nan() || (number.is_infinite() && !ends)) =>
            {
                "finite numbers".into()
            }
            Self::Triangle(_) | Self::Trapezoid(_) if !numbers.is_sorted() => {
                "numbers in ascending order".into()
            }
            Self::Ramp([start, end]) if start == end => "two different numbers".into(),
            Self::Gaussian([_, width]) | Self::Bell([_, width, _]) if !width.is_normal() => {
                "a width other than 0".into()
            }
            Self::Linear(_) if !(inputs..=inputs + 1).contains(&numbers.len()) => {
                format!("a number for each of the {inputs} inputs, and then maybe a constant")
            }
            _ => return None,
        })
    }

    /// Writes `height` times the membership of each of `x`. It is not a consequent.
    #[inline(always)]
    pub(super) fn memberships(&self, height: f64, x: &[f64], out: &mut [f64]) {
        #[inline(always)]
        fn fill(height: f64, x: &[f64], out: &mut [f64], membership: impl Fn(f64) -> f64) {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = height * membership(x);
            }
        }
        const END: f64 = f64::INFINITY;
        let [a, b, c, d] = match *self {
            Self::Triangle([a, b, c]) => [a, b, b, c],
            Self::Trapezoid(corners) => corners,
            Self::Ramp([start, end]) if start < end => [start, end, END, END],
            Self::Ramp([start, end]) => [-END, -END, end, start],
            Self::Rectangle([a, b]) => [a.min(b), a.min(b), a.max(b), a.max(b)],
            Self::Gaussian([mean, deviation]) => {
                let gain = deviation.recip();
                return fill(
                    height,
                    x,
                    out,
                    #[inline(always)]
                    |x| exp(-0.5 * ((x - mean) * gain).powi(2)),
                );
            }
            Self::Bell([centre, width, slope]) => {
                // The logarithm at the centre is so far below 0 that any slope but 0 saturates.
                let (gain, logarithm) = (
                    width.recip(),
                    #[inline(always)]
                    |u: f64| if u < f64::MIN_POSITIVE { -1e300 } else { ln(u) },
                );
                return fill(
                    height,
                    x,
                    out,
                    #[inline(always)]
                    |x| 1.0 / (1.0 + exp(2.0 * slope * logarithm(((x - centre) * gain).abs()))),
                );
            }
            Self::Sigmoid([inflection, slope]) => {
                return fill(
                    height,
                    x,
                    out,
                    #[inline(always)]
                    |x| 1.0 / (1.0 + exp(slope * (inflection - x))),
                );
            }
            Self::Constant(_) | Self::Linear(_) => {
                unreachable!("a checked system asks no consequent for a membership")
            }
        };
        // An infinite foot makes a shoulder. A vertical edge has an infinite slope, and its top is inside.
        let (b, c) = (if a == -END { a } else { b }, if d == END { d } else { c });
        let (rise, fall) = ((b - a).recip(), (d - c).recip());
        fill(
            height,
            x,
            out,
            #[inline(always)]
            |x| {
                let on_an_edge = if x < b { (x - a) * rise } else { (d - x) * fall };
                if (b <= x) & (x <= c) {
                    1.0
                } else if on_an_edge > 0.0 {
                    on_an_edge
                } else {
                    0.0
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_shoulders_and_centres() {
        for (shape, expected) in [
            (Shape::Triangle([0.0, 0.0, 2.0]), [0.0, 1.0, 0.5, 0.0, 0.0]),
            (Shape::Triangle([1.0, 1.0, 1.0]), [0.0, 0.0, 1.0, 0.0, 0.0]),
            (Shape::Triangle([f64::NEG_INFINITY, 1.0, 3.0]), [1.0, 1.0, 1.0, 0.5, 0.0]),
            (Shape::Trapezoid([-1.0, 1.0, 2.0, 2.0]), [0.0, 0.5, 1.0, 1.0, 0.0]),
            (Shape::Ramp([2.0, 0.0]), [1.0, 1.0, 0.5, 0.0, 0.0]),
            (Shape::Rectangle([2.0, 1.0]), [0.0, 0.0, 1.0, 1.0, 0.0]),
            (Shape::Bell([1.0, 1.0, 1.0]), [0.2, 0.5, 1.0, 0.5, 0.2]),
            (Shape::Sigmoid([1.0, -1e9]), [1.0, 1.0, 0.5, 0.0, 0.0]),
            (Shape::Gaussian([1.0, 1e-3]), [0.0, 0.0, 1.0, 0.0, 0.0]),
        ] {
            let mut found = [f64::NAN; 5];
            shape.memberships(1.0, &[-1.0, 0.0, 1.0, 2.0, 3.0], &mut found);
            assert!(
                found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-15),
                "{shape:?}: {found:?}"
            );
        }
    }
}
