//! A fitted model.

mod assembly;
mod format;
mod metrics;
mod predict;
mod ranking;
mod rules;

pub use metrics::Metrics;
#[cfg(feature = "io")]
pub(crate) use metrics::Tally;
use serde::{Deserialize, Serialize};

use crate::data::{Encoding, Encodings, NameList};
use crate::features::Basis;
use crate::loss::Loss;
use crate::status::Status;

/// A class of a model that picks among classes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Class {
    /// How it is printed.
    pub name: String,
    /// The target value that stands for it. Classes that were text count up from 0.
    pub value: f64,
}

/// An immutable linear model, in the units of the columns that it was fitted on.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) loss: Loss,
    /// Tweedie's power, or Huber's δ.
    pub(crate) parameter: Option<f64>,
    pub(crate) l2: f64,
    pub(crate) l1: f64,
    pub(crate) penalize_scaled: bool,
    pub(crate) status: Status,
    pub(crate) target: String,
    pub(crate) weights: Option<String>,
    pub(crate) offset: Option<String>,
    pub(crate) classes: Vec<Class>,
    pub(crate) features: NameList,
    /// One for each output, which has a run of the coefficients.
    pub(crate) intercepts: Vec<f64>,
    pub(crate) coefficients: Vec<f64>,
    pub(crate) expansion: Option<Expansion>,
    pub(crate) encodings: Encodings,
}

/// How a model makes its features, with its coefficients for them. Where powers are centred these
/// differ from the coefficients that it shows, and predict far more accurately.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expansion {
    pub basis: Basis,
    #[serde(rename = "intercept", with = "format::one_or_more")]
    pub intercepts: Vec<f64>,
    pub coefficients: Vec<f64>,
}

impl Model {
    /// The loss that it was fitted with.
    pub fn loss(&self) -> Loss {
        self.loss
    }

    /// The L2 penalty that it was fitted with.
    pub fn l2(&self) -> f64 {
        self.l2
    }

    /// The L1 penalty that it was fitted with.
    pub fn l1(&self) -> f64 {
        self.l1
    }

    /// Whether the penalties acted on standardised coefficients.
    pub fn penalize_scaled(&self) -> bool {
        self.penalize_scaled
    }

    /// The power, if its loss is Tweedie's.
    pub fn power(&self) -> Option<f64> {
        self.parameter.filter(|_| self.loss == Loss::Tweedie)
    }

    /// δ, if its loss is Huber's.
    pub fn delta(&self) -> Option<f64> {
        self.parameter.filter(|_| self.loss == Loss::Huber)
    }

    /// The name of the column of weights that it was fitted with, if any.
    pub fn weights(&self) -> Option<&str> {
        self.weights.as_deref()
    }

    /// The name of the column of offsets that it was fitted with, if any.
    pub fn offset(&self) -> Option<&str> {
        self.offset.as_deref()
    }

    /// Why its fit stopped.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The name of the target column.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The classes in order. Of two, the later is the positive one. Empty for regression.
    pub fn classes(&self) -> &[Class] {
        &self.classes
    }

    /// The names of the columns, in the order that [`predict`](Self::predict) takes them.
    pub fn inputs(&self) -> &NameList {
        self.expansion.as_ref().map_or(&self.features, |expansion| &expansion.basis.inputs)
    }

    /// The levels of the input of this name, if it is a category. [`predict`](Self::predict) takes
    /// their indices, and their number for any other level.
    pub fn levels(&self, input: &str) -> Option<&[String]> {
        self.encodings.get(input).and_then(Encoding::levels)
    }

    /// The names of the features: the inputs, their indicators, and their powers and combinations.
    pub fn features(&self) -> &NameList {
        &self.features
    }

    /// The intercept, which is 0 in a model fitted without one.
    ///
    /// # Panics
    /// For softmax, which has [`intercepts`](Self::intercepts).
    pub fn intercept(&self) -> f64 {
        let [intercept] = self.intercepts[..] else {
            panic!("softmax has an intercept for each class")
        };
        intercept
    }

    /// The intercept of each output. Softmax and [`one_vs_rest`](Self::one_vs_rest) have an output for
    /// each class, and every other model has one.
    pub fn intercepts(&self) -> &[f64] {
        &self.intercepts
    }

    /// One coefficient for each feature, for each output in turn.
    pub fn coefficients(&self) -> &[f64] {
        &self.coefficients
    }
}
