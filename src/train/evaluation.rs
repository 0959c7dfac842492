//! The cost and its gradient, for an optimiser of the caller's own.

use ndarray::Array1;

use super::conversion::features_of;
use super::objective::Engine;
use super::objective::{Objective, Origin, Reads};
use super::problem::Baseline;
use super::trainer::Trainer;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::features::Basis;
use crate::loss::Loss;

/// The cost and its gradient at given coefficients, in the user's units.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// J.
    pub cost: f64,
    /// The derivative of J by the intercept.
    pub intercept_gradient: f64,
    /// The derivative of J, without its L1 penalty, by each coefficient.
    pub gradient: Vec<f64>,
}

impl Trainer {
    /// J and its gradient at an intercept and coefficients, from one pass on the data's device. The
    /// pass is in f32 on a GPU and for `f32` data.
    ///
    /// # Errors
    /// If a setting is invalid, there is not one finite coefficient for each feature, the data set
    /// has centred powers, the loss is softmax, there are several penalties, or the device fails.
    pub fn evaluate(
        &self,
        data: &Dataset<'_>,
        intercept: f64,
        coefficients: &[f64],
    ) -> Result<Evaluation> {
        let (problem, width) = (self.problem(data)?, features_of(data).len());
        require(
            coefficients.len() == width,
            "the number of coefficients",
            coefficients.len(),
            &format!("{width}, one for each feature"),
        )?;
        let offender = coefficients.iter().chain([&intercept]).find(|value| !value.is_finite());
        offender.map_or(Ok(()), |value| require(false, "a coefficient", value, "finite"))?;
        if data.basis().is_some_and(Basis::is_centred) {
            return Err(Error::Data("the data set has centred powers, which coefficients do not refer to; load the powers as columns".into()));
        }
        require(
            problem.loss != Loss::Softmax,
            "the loss",
            problem.loss,
            "one with a single intercept, to be evaluated",
        )?;
        require(
            !self.tunes(),
            "the number of penalties",
            self.candidates(),
            "1 with no folds, to be evaluated",
        )?;
        require(problem.parameter > 0.0, "δ", "missing", "given, to be evaluated")?;
        let reads = Reads::default();
        let objective = Objective::new(
            data,
            problem,
            Baseline::units(data.frame(), problem),
            Origin::Zero,
            &reads,
        );
        let Some(derivation) = &data.derivation else {
            return objective.in_user_units(intercept, coefficients);
        };
        // A column that is not held is empty, so only the penalty acts on it.
        let mut evaluation = objective.in_user_units(intercept, &derivation.pick(coefficients))?;
        let mut rest = coefficients.to_vec();
        derivation.places.iter().for_each(|&place| rest[place] = 0.0);
        evaluation.gradient = derivation.spread(&evaluation.gradient);
        for (gradient, value) in
            evaluation.gradient.iter_mut().zip(rest).filter(|_| !problem.scaled)
        {
            *gradient += problem.l2 * value;
            evaluation.cost += 0.5 * problem.l2 * value * value + problem.l1 * value.abs();
        }
        Ok(evaluation)
    }
}

impl Objective<'_> {
    /// The cost and its gradient in the user's units. The origin must be the raw zero.
    fn in_user_units(&self, intercept: f64, coefficients: &[f64]) -> Result<Evaluation> {
        let output = self.baseline.output;
        let scales: Array1<f64> =
            [1.0].into_iter().chain(self.frame().features.iter().map(|s| s.scale)).collect();
        let theta: Array1<f64> =
            [intercept - output.centre].into_iter().chain(coefficients.iter().copied()).collect();
        let point = self.evaluate(Engine::Fast, theta * &scales / output.scale)?;
        let gradient = point.gradient * scales * (self.baseline.curvature_unit * output.scale);
        Ok(Evaluation {
            cost: point.cost * self.cost_unit(),
            intercept_gradient: gradient[0],
            gradient: gradient.into_iter().skip(1).collect(),
        })
    }
}
