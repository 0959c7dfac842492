//! The inputs and the outputs of a system, with their terms.

use super::rule::Or;
use super::shape::Shape;

/// A word for some values of a variable, such as `cold`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Term {
    /// One word.
    pub name: String,
    /// Its membership function, or its consequent.
    pub shape: Shape,
    /// What multiplies a membership: from 0 to 1.
    pub height: f64,
    pub(super) line: usize,
}

impl Term {
    /// The membership of each of `values`, if the term is not a consequent.
    pub fn memberships(&self, values: &[f64]) -> Option<Vec<f64>> {
        (!self.shape.is_consequent()).then(|| {
            let mut all = vec![0.0; values.len()];
            self.shape.memberships(self.height, values, &mut all);
            all
        })
    }
}

/// A quantity that rules speak of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    /// One word.
    pub name: String,
    /// A line of text about it.
    pub description: String,
    /// Its least and its greatest value.
    pub range: [f64; 2],
    /// Whether a value outside the range is moved to its nearer end.
    pub lock_range: bool,
    /// Its terms.
    pub terms: Vec<Term>,
    pub(super) line: usize,
}

impl Variable {
    /// One with this range, which is not locked, and no terms yet.
    pub fn new(name: impl Into<String>, least: f64, greatest: f64) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            range: [least, greatest],
            lock_range: false,
            terms: Vec::new(),
            line: 0,
        }
    }

    /// Adds a term of height 1.
    #[must_use]
    pub fn term(mut self, name: impl Into<String>, shape: Shape) -> Self {
        self.terms.push(Term { name: name.into(), shape, height: 1.0, line: 0 });
        self
    }

    /// Applies any lock to `values`.
    #[inline(always)]
    pub(super) fn confine(&self, values: &mut [f64]) {
        if self.lock_range {
            values.iter_mut().for_each(|value| *value = value.clamp(self.range[0], self.range[1]));
        }
    }
}

/// How the terms that fire become one number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Defuzzifier {
    /// Mamdani: the centre of their area, from the midpoints of this many equal parts of the range.
    Centroid(usize),
    /// Takagi–Sugeno: the mean of their consequents, weighted by their strengths.
    WeightedAverage,
}

impl Defuzzifier {
    pub(super) const USUAL_RESOLUTION: usize = 1000;
}

/// A variable that rules conclude about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// Its name, range and terms.
    pub variable: Variable,
    /// How its value is found.
    pub defuzzifier: Defuzzifier,
    /// How the conclusions of several rules combine.
    pub aggregation: Or,
    /// Its value where no rule fires.
    pub default: f64,
}

impl Output {
    /// If its terms are consequents, a weighted average in which strengths add up. Otherwise the centroid
    /// of their maximum, on 1,000 points. The default is NaN.
    pub fn new(variable: Variable) -> Self {
        let (defuzzifier, aggregation) =
            if variable.terms.iter().any(|term| term.shape.is_consequent()) {
                (Defuzzifier::WeightedAverage, Or::Sum)
            } else {
                (Defuzzifier::Centroid(Defuzzifier::USUAL_RESOLUTION), Or::Maximum)
            };
        Self { variable, defuzzifier, aggregation, default: f64::NAN }
    }
}
