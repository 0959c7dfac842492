//! The intercept in the user's units, which is the small difference of large numbers when columns
//! are far from zero for their spread.

use crate::float::ExactSum;

/// An intercept and coefficients as f64 can hold them.
pub(super) struct Coefficients {
    pub intercept: f64,
    pub values: Vec<f64>,
    /// How far rounding the intercept moves every z.
    pub error: f64,
}

impl Coefficients {
    /// The model with these coefficients whose z at `centres` is the sum of `at_centres`.
    ///
    /// If the nearest intercept is off by more than `harmless`, the coefficient that contributes
    /// most is moved by a few units in its last place, to where the intercept rounds better.
    pub fn through(
        at_centres: [f64; 2],
        centres: &[f64],
        mut values: Vec<f64>,
        harmless: f64,
    ) -> Self {
        const MOST_NUDGES: i32 = 1 << 16;
        let start = at_centres
            .into_iter()
            .fold(ExactSum::default(), |sum, part| sum.add_product(part, 1.0));
        let exact = values
            .iter()
            .zip(centres)
            .fold(start, |sum, (value, centre)| sum.add_product(-value, *centre));
        let (mut intercept, mut error) = exact.rounded();

        let size = |&j: &usize| (values[j] * centres[j]).abs();
        if let Some(j) = (0..values.len()).max_by(|a, b| size(a).total_cmp(&size(b))) {
            let value = values[j];
            let unit = value.abs().next_up() - value.abs();
            for nudge in (1..MOST_NUDGES).flat_map(|count| [count, -count]) {
                if error <= harmless || !error.is_finite() {
                    break;
                }
                let moved = value + f64::from(nudge) * unit;
                let candidate = exact.add_product(value - moved, centres[j]).rounded();
                if candidate.1 < error {
                    ((intercept, error), values[j]) = (candidate, moved);
                }
            }
        }
        Self { intercept, values, error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_centre_leaves_z_accurate() {
        let (centre, slope) = (1_234_567_890_123_456.0, 0.1);
        let plain = Coefficients::through([0.3, 0.0], &[centre], vec![slope], 1.0);
        assert!(plain.values == [slope] && plain.error > 1e-4);

        let nudged = Coefficients::through([0.3, 0.0], &[centre], vec![slope], 1e-6);
        assert!((nudged.values[0].mul_add(centre, nudged.intercept) - 0.3).abs() <= 1e-6);
        assert!((nudged.values[0] / slope - 1.0).abs() < 1e-10);
    }
}
