//! Models that are put together from others.

use super::{Class, Model};
use crate::data::Encoding;
use crate::error::{Error, Result};

impl Model {
    /// The same model with other numbers, as many as it has.
    ///
    /// # Errors
    /// If they are not as many, one is not finite, or the model makes features of its own.
    pub fn with_coefficients(&self, intercepts: &[f64], coefficients: &[f64]) -> Result<Self> {
        let problem = if (intercepts.len(), coefficients.len())
            != (self.intercepts.len(), self.coefficients.len())
        {
            format!(
                "it has {} intercepts and {} coefficients, not {} and {}",
                self.intercepts.len(),
                self.coefficients.len(),
                intercepts.len(),
                coefficients.len()
            )
        } else if let Some(value) =
            intercepts.iter().chain(coefficients).find(|value| !value.is_finite())
        {
            format!("one is {value}")
        } else if self.expansion.is_some() {
            "it makes features of its own".into()
        } else {
            return Ok(Self {
                intercepts: intercepts.into(),
                coefficients: coefficients.into(),
                ..self.clone()
            });
        };
        Err(Error::Data(format!(
            "the model cannot take these coefficients, since {problem}; fit it again"
        )))
    }

    /// A model of several classes from one for each, which tells it from the rest. It picks the class
    /// with the highest z. Each of `parts` comes with its class's name and value, in ascending order.
    ///
    /// # Errors
    /// If they are under three, differ in their loss or features, or are not each for two classes.
    pub fn one_vs_rest(parts: &[(Self, String, f64)]) -> Result<Self> {
        let are_alike = |first: &&Self| {
            parts.iter().all(|(part, ..)| {
                (
                    part.loss,
                    &part.features,
                    &part.expansion,
                    part.classes.len(),
                    part.intercepts.len(),
                ) == (first.loss, &first.features, &None, 2, 1)
            })
        };
        let first = parts.get(2).and(parts.first()).map(|(first, ..)| first).filter(are_alike);
        let first = first.ok_or_else(|| Error::Data("one against the rest takes three or more models of two classes, with the same loss and plain features".into()))?;
        let model = Self {
            classes: parts
                .iter()
                .map(|(_, name, value)| Class { name: name.clone(), value: *value })
                .collect(),
            intercepts: parts.iter().map(|(part, ..)| part.intercepts[0]).collect(),
            coefficients: parts.iter().flat_map(|(part, ..)| &part.coefficients).copied().collect(),
            status: parts
                .iter()
                .map(|(part, ..)| part.status)
                .find(|status| !status.is_success())
                .unwrap_or(first.status),
            ..first.clone()
        };
        model.check_shapes().map(|()| model)
    }

    /// What stands in for a gap in the input of this name, if anything does.
    pub fn fill(&self, input: &str) -> Option<f64> {
        self.encodings.get(input).and_then(Encoding::fill)
    }
}
