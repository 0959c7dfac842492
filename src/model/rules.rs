//! The fuzzy rules that a model has learned.

use super::{Expansion, Model};
use crate::error::{Error, Result};
use crate::float::rounded;
use crate::fuzzy::{Learned, RuleFeatures, System};

impl Model {
    pub(crate) fn rule_features(&self) -> Option<&RuleFeatures> {
        self.expansion.as_ref()?.basis.rules.as_deref()
    }

    /// z where no rule fires, or NaN. The rules' default is a value of the target, which z is only under
    /// a loss of residuals.
    pub(crate) fn default_hypothesis(&self) -> f64 {
        let default = self.rule_features().map(|rules| rules.output().default);
        default
            .filter(|default| default.is_finite() && self.loss.is_of_residuals())
            .unwrap_or(f64::NAN)
    }

    /// The rules with their learned consequents. Those take in the intercept, and the first `others` of the
    /// features, which are inputs. `None` if the model has no rules.
    fn learned(&self, others: usize) -> Option<Result<System>> {
        let (rules, Expansion { basis, intercepts, coefficients }) =
            self.rule_features().zip(self.expansion.as_ref())?;
        let (own, outputs) =
            (basis.count() as usize - rules.count()..basis.count() as usize, intercepts.len());
        let fits = coefficients.chunks(self.features.len()).enumerate().map(|(k, all)| Learned {
            class: (outputs > 1).then(|| &*self.classes[k].name),
            intercept: intercepts[k],
            coefficients: &all[own.clone()],
            others: &all[..others],
        });
        let names: Vec<String> =
            basis.powered().take(others).map(|input| basis.inputs[input].clone()).collect();
        Some(rules.learned(&fits.collect::<Vec<_>>(), &names, self.default_hypothesis()))
    }

    /// The learned rules, as a system that gives the model's z without any offset. Plain features become
    /// further inputs, and softmax has an output for each class.
    ///
    /// # Errors
    /// If the model has no rules, or has categories, powers or combinations, which rules cannot hold.
    pub fn rules(&self) -> Result<System> {
        let basis = self.expansion.as_ref().map(|expansion| &expansion.basis);
        let others = basis.map_or(0, |basis| basis.centres.len());
        let system = self.learned(others).unwrap_or_else(|| {
            Err(Error::Data("the model has no rules; fit it with --rules or --fuzzy".into()))
        })?;
        if self.rule_features().is_some_and(|rules| rules.count() + others < self.features.len()) {
            return Err(Error::Data("the model has categories, powers or combinations besides its rules, and FLL cannot hold those; fit it without them".into()));
        }
        Ok(system)
    }

    /// Each learned rule, such as `if temperature is cold then speed is slow = 10`. Any other features add
    /// their own part to z. A model without rules has none.
    pub fn rules_in_words(&self) -> Vec<String> {
        self.learned(0)
            .and_then(Result::ok)
            .map_or(Vec::new(), |system| system.sentences(|value| rounded(value, 6)))
    }
}
