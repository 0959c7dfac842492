//! A product of powers of named columns, such as `front*depth` or `mass/height^2`.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, list_names};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Combination {
    pub name: String,
    /// Inputs and their powers.
    pub factors: Vec<(usize, f64)>,
}

impl Combination {
    /// Column names may hold any characters. Where several match, the longest is taken.
    pub fn parse(formula: &str, columns: &[String]) -> Result<Self> {
        let refuse = |problem: String| {
            Error::Data(format!(
                "the combination {formula:?} {problem}; write it like a*b, a/b or a^2, with columns from {}",
                list_names(columns)
            ))
        };
        let ends_factor = |rest: &str| {
            rest.trim_start().is_empty() || rest.trim_start().starts_with(['*', '/', '^'])
        };
        let (mut rest, mut sign, mut factors) = (formula.trim(), 1.0, Vec::new());
        if let Some(after) = rest
            .strip_prefix('1')
            .and_then(|after| after.trim_start().strip_prefix('/'))
            .filter(|_| !columns.iter().any(|name| name == "1"))
        {
            (rest, sign) = (after.trim_start(), -1.0);
        }
        loop {
            let matches = columns.iter().enumerate().filter(|(_, name)| {
                !name.is_empty() && rest.strip_prefix(name.as_str()).is_some_and(ends_factor)
            });
            let (input, name) = matches
                .max_by_key(|(_, name)| name.len())
                .ok_or_else(|| refuse(format!("has no column at {rest:?}")))?;
            rest = rest[name.len()..].trim_start();
            let mut power = 1.0;
            if let Some(after) = rest.strip_prefix('^').or_else(|| rest.strip_prefix("**")) {
                let (number, more) = after.split_at(after.find(['*', '/']).unwrap_or(after.len()));
                let parsed = number.trim().parse().ok().filter(|power: &f64| power.is_finite());
                (power, rest) =
                    (parsed.ok_or_else(|| refuse(format!("has {number:?} for a power")))?, more);
            }
            factors.push((input, sign * power));
            if rest.is_empty() {
                return Ok(Self { name: formula.trim().to_owned(), factors });
            }
            (sign, rest) = (if rest.starts_with('/') { -1.0 } else { 1.0 }, rest[1..].trim_start());
        }
    }

    pub fn evaluate(&self, inputs: &[f64]) -> f64 {
        self.factors.iter().fold(1.0, |product, &(input, power)| {
            let size =
                if power.abs() == 1.0 { inputs[input] } else { inputs[input].powf(power.abs()) };
            if power < 0.0 { product / size } else { product * size }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas() {
        let columns = ["a", "a b", "km/h", "km", "h"].map(String::from);
        let value = |formula| {
            Combination::parse(formula, &columns)
                .map(|found| found.evaluate(&[2.0, 9.0, 5.0, 7.0, 4.0]))
        };
        for (formula, expected) in [
            ("a*a b", 18.0),
            (" a b ^0.5 / a**2 ", 0.75),
            ("km/h*a", 10.0),
            ("km / h", 1.75),
            ("1/h", 0.25),
            ("a^-1*h", 2.0),
        ] {
            assert_eq!(value(formula).unwrap(), expected, "{formula}");
        }
        for formula in ["", "a*", "a+h", "ab", "a^", "a^x", "a^inf", "a^2^2", "*a", "é"] {
            assert!(value(formula).is_err(), "{formula}");
        }
    }
}
