//! The saved form of a model: versioned JSON that gives back every number exactly.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Class, Expansion, Model};
use crate::data::{Encodings, NameList};
use crate::error::{Error, Result};
use crate::loss::{CustomLoss, Loss, MAX_CLASSES};
use crate::status::Status;

const VERSION: u64 = 1;

/// Read alone where the rest cannot be, so that a newer file is reported as newer, whatever else it holds.
#[derive(Deserialize)]
struct Version {
    schuss_model: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Saved {
    schuss_model: u64,
    loss: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    power: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    delta: Option<f64>,
    l2: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    l1: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    penalize_scaled: bool,
    status: Status,
    target: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    weights: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offset: Option<String>,
    classes: Vec<Class>,
    features: NameList,
    #[serde(rename = "intercept", with = "one_or_more")]
    intercepts: Vec<f64>,
    coefficients: Vec<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expansion: Option<Expansion>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    encodings: Encodings,
}

/// One number as itself, and more as a list.
pub(super) mod one_or_more {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(values: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
        if let [one] = values { one.serialize(serializer) } else { values.serialize(serializer) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number or a list of numbers")]
        enum Either {
            One(f64),
            More(Vec<f64>),
        }
        Ok(match Either::deserialize(deserializer)? {
            Either::One(one) => vec![one],
            Either::More(more) => more,
        })
    }
}

impl Model {
    /// The model as JSON, from which [`from_json`](Self::from_json) makes an equal one.
    pub fn to_json(&self) -> String {
        let Self {
            l2,
            l1,
            penalize_scaled,
            status,
            target,
            weights,
            offset,
            classes,
            features,
            intercepts,
            coefficients,
            expansion,
            encodings,
            ..
        } = self.clone();
        let (loss, power, delta, l1) =
            (self.loss.name().into(), self.power(), self.delta(), (l1 > 0.0).then_some(l1));
        let saved = Saved {
            schuss_model: VERSION,
            loss,
            power,
            delta,
            l2,
            l1,
            penalize_scaled,
            status,
            target,
            weights,
            offset,
            classes,
            features,
            intercepts,
            coefficients,
            expansion,
            encodings,
        };
        serde_json::to_string_pretty(&saved).expect("these types always serialise") + "\n"
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    ///
    /// # Errors
    /// If the text is not a model, is inconsistent, or is in a newer format.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_json_with(json, &[])
    }

    /// As [`from_json`](Self::from_json), for a model that may have one of these `custom` losses.
    ///
    /// # Errors
    /// As for [`from_json`](Self::from_json).
    pub fn from_json_with(json: &str, custom: &[&'static CustomLoss]) -> Result<Self> {
        let unreadable =
            |error| Error::Model(format!("{error}; use a file written by `schuss fit -o`"));
        let saved = serde_json::from_str::<Saved>(json);
        let version = match &saved {
            Ok(saved) => saved.schuss_model,
            Err(_) => serde_json::from_str::<Version>(json).map_err(unreadable)?.schuss_model,
        };
        if version != VERSION {
            return Err(Error::Model(format!(
                "it is in format {version} and this version reads format {VERSION}; upgrade schuss"
            )));
        }
        let Saved {
            loss: name,
            power,
            delta,
            l2,
            l1,
            penalize_scaled,
            status,
            target,
            weights,
            offset,
            classes,
            features,
            intercepts,
            coefficients,
            expansion,
            encodings,
            ..
        } = saved.map_err(unreadable)?;
        let loss = Loss::named(&name)
            .or(custom.iter().find(|own| own.name == name).map(|own| Loss::Custom(own)));
        let loss = loss.ok_or_else(|| Error::Model(format!("its loss {name:?} is unknown; upgrade schuss, or open it with the program that defines that loss")))?;
        let parameter = match loss {
            Loss::Tweedie => power.filter(|power| (1.0..=2.0).contains(power)),
            Loss::Huber => delta.filter(|&delta| delta > 0.0),
            _ => None,
        };
        if parameter.is_none() && matches!(loss, Loss::Tweedie | Loss::Huber) {
            return Err(Error::Model(format!(
                "its {name} loss lacks a valid power or delta; save it again"
            )));
        }
        let model = Self {
            loss,
            parameter,
            l2,
            l1: l1.unwrap_or(0.0),
            penalize_scaled,
            status,
            target,
            weights,
            offset,
            classes,
            features,
            intercepts,
            coefficients,
            expansion,
            encodings,
        };
        model.check_shapes().map(|()| model)
    }

    pub(super) fn check_shapes(&self) -> Result<()> {
        let (features, classes, outputs) =
            (self.features.len(), self.classes.len(), self.intercepts.len());
        let fits = |Expansion { basis, intercepts, coefficients }: &Expansion| {
            basis.is_consistent(&self.encodings)
                && basis.count() + basis.indicators() as f64 == features as f64
                && (intercepts.len(), coefficients.len()) == (outputs, self.coefficients.len())
        };
        let classes_fit = match self.loss {
            Loss::Softmax => (2..=MAX_CLASSES).contains(&classes) && outputs == classes,
            loss if loss.has_classes() && outputs > 2 => {
                outputs == classes && classes <= MAX_CLASSES
            }
            loss => outputs == 1 && classes == if loss.has_classes() { 2 } else { 0 },
        };
        let features_fit = features > 0 && features * outputs == self.coefficients.len();
        if classes_fit
            && features_fit
            && self.classes.is_sorted_by(|a, b| a.value < b.value)
            && self.expansion.as_ref().is_none_or(fits)
        {
            return Ok(());
        }
        Err(Error::Model(format!(
            "{features} features, {} coefficients and {classes} classes do not make a {} model; save it again",
            self.coefficients.len(),
            self.loss.name()
        )))
    }
}
