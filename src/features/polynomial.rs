//! All monomials up to a degree.

use std::collections::HashMap;

/// A monomial's inputs, in ascending order, each with its exponent.
type Exponents = Vec<(usize, usize)>;

/// By degree, and within a degree with earlier inputs first: x₁, x₂, x₁², x₁·x₂, x₂², …
pub(super) struct Monomials {
    exponents: Vec<Exponents>,
    /// Each is an earlier monomial, if any, times an input.
    recipes: Vec<(Option<usize>, usize)>,
}

impl Monomials {
    pub fn new(inputs: usize, degree: usize) -> Self {
        let mut recipes: Vec<_> = (0..inputs).map(|input| (None, input)).collect();
        let mut exponents: Vec<Exponents> = (0..inputs).map(|input| vec![(input, 1)]).collect();
        let mut highest = 0..inputs;
        for _ in 1..if inputs > 0 { degree } else { 0 } {
            for parent in highest.clone() {
                for input in recipes[parent].1..inputs {
                    let mut own = exponents[parent].clone();
                    match own.last_mut() {
                        Some((last, exponent)) if *last == input => *exponent += 1,
                        _ => own.push((input, 1)),
                    }
                    exponents.push(own);
                    recipes.push((Some(parent), input));
                }
            }
            highest = highest.end..recipes.len();
        }
        Self { exponents, recipes }
    }

    /// `a`, `a^2`, `a*b`, …
    pub fn names(self, inputs: &[String]) -> impl Iterator<Item = String> {
        let factor = move |&(input, exponent): &(usize, usize)| match exponent {
            1 => inputs[input].clone(),
            _ => format!("{}^{exponent}", inputs[input]),
        };
        self.exponents
            .into_iter()
            .map(move |monomial| monomial.iter().map(factor).collect::<Vec<_>>().join("*"))
    }

    pub fn evaluate(&self, inputs: &[f64], centres: &[f64], out: &mut [f64]) {
        for (index, &(parent, input)) in self.recipes.iter().enumerate() {
            out[index] =
                parent.map_or(1.0, |parent| out[parent]) * (inputs[input] - centres[input]);
        }
    }

    /// Rewrites a polynomial in v, with its constant first, as one in v − `moves`: Horner's shift,
    /// for one input after another.
    pub fn shift(&self, coefficients: &mut [f64], moves: &[f64]) {
        let places: HashMap<&Exponents, usize> = self.exponents.iter().zip(1..).collect();
        // For each input, highest monomials first: (exponent, monomial, that monomial over the input).
        let mut links = vec![Vec::new(); moves.len()];
        for (index, monomial) in self.exponents.iter().enumerate().rev() {
            for (k, &(input, exponent)) in monomial.iter().enumerate() {
                let mut lower = monomial.clone();
                lower[k].1 -= 1;
                lower.retain(|&(_, exponent)| exponent > 0);
                links[input].push((exponent, index + 1, places.get(&lower).copied().unwrap_or(0)));
            }
        }
        for (mut links, &by) in links.into_iter().zip(moves).filter(|(_, by)| **by != 0.0) {
            let mut done = 0;
            while !links.is_empty() {
                for &(_, monomial, lower) in &links {
                    coefficients[lower] = by.mul_add(coefficients[monomial], coefficients[lower]);
                }
                done += 1;
                links.retain(|&(exponent, ..)| exponent > done);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn monomials_come_by_degree_then_by_input() {
        let names: Vec<_> = Monomials::new(2, 3).names(&["a".into(), "b".into()]).collect();
        assert_eq!(names, ["a", "b", "a^2", "a*b", "b^2", "a^3", "a^2*b", "a*b^2", "b^3"]);
    }

    #[test]
    fn a_shifted_polynomial_is_the_same_function() {
        let (monomials, point, centres) =
            (Monomials::new(3, 4), [2.0, -1.0, 5.0], [1.0, 3.0, -2.0]);
        let value = |coefficients: &[f64], centres: &[f64]| {
            let mut terms = [1.0; 35];
            monomials.evaluate(&point, centres, &mut terms[1..]);
            terms
                .iter()
                .zip(coefficients)
                .map(|(term, coefficient)| term * coefficient)
                .sum::<f64>()
        };
        let mut coefficients: Vec<f64> = (0..35).map(|k| f64::from(k * k % 11 - 5)).collect();
        let expected = value(&coefficients, &[0.0; 3]);
        monomials.shift(&mut coefficients, &centres);
        assert_eq!(value(&coefficients, &centres), expected);
    }
}
