//! Refuses settings that are out of range, or that would be ignored.

use std::fmt::Debug;

use super::descent::{Schedule, Settings, Update};
use super::inference::MOST_ESTIMATES;
use super::trainer::{Solver, Trainer};
use super::tuning::Penalty;
use crate::data::MOST_FOLDS;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::loss::Loss;
use crate::memory::LEAST_BYTES;

/// The most learning rates in a race.
const MOST_RATES: usize = 256;
/// The most pairs of penalties that are tried.
const MOST_CANDIDATES: usize = 256;
/// The most coefficients of softmax, over all its classes.
const MOST_COEFFICIENTS: usize = 1 << 25;

/// Checks a setting, if it was given.
fn check<T: Debug + Copy>(
    value: Option<T>,
    name: &'static str,
    valid: impl Fn(T) -> bool,
    expected: &str,
) -> Result<()> {
    value.map_or(Ok(()), |value| require(valid(value), name, value, expected))
}

/// Refuses a setting that was given although it has no effect.
fn only_if(
    applies: bool,
    value: Option<impl Debug>,
    name: &'static str,
    condition: &str,
) -> Result<()> {
    value.map_or(Ok(()), |value| {
        require(applies, name, value, &format!("left out unless {condition}"))
    })
}

impl Trainer {
    /// Checks the settings, as every method that uses them does.
    ///
    /// # Errors
    /// If one is out of range, or has no effect with the others.
    pub fn check(&self) -> Result<()> {
        let Settings {
            ref learning_rates,
            epochs,
            batch_size,
            update,
            momentum,
            schedule,
            decay,
            average_after,
            stop_decrease,
            patience,
            ..
        } = self.descent;
        let (from_zero, positive) = (
            |value: f64| value.is_finite() && value >= 0.0,
            |value: f64| value.is_finite() && value > 0.0,
        );
        let (share, counted) = (|value: f64| (0.0..1.0).contains(&value), |count: usize| count > 0);
        self.check_model()?;
        self.rules.check()?;
        check(
            self.budget.0,
            "the memory budget",
            |bytes| bytes >= LEAST_BYTES,
            "at least 1M, or 1,048,576 bytes",
        )?;
        check(self.degree, "the degree", counted, "at least 1")?;
        check(self.tolerance, "the tolerance", share, "from 0 to below 1")?;
        check(
            self.validation,
            "the validation fraction",
            |value| share(value) && value > 0.0,
            "between 0 and 1",
        )?;
        learning_rates.iter().try_for_each(|&rate| {
            check(Some(rate), "the learning rate", positive, "a number above 0")
        })?;
        check(
            Some(learning_rates.len()),
            "the number of learning rates",
            |count| count <= MOST_RATES,
            "at most 256",
        )?;
        check(batch_size, "the batch size", counted, "at least 1")?;
        check(momentum, "the momentum", share, "from 0 to below 1")?;
        check(decay, "the decay", from_zero, "a number from 0 up")?;
        check(stop_decrease, "the decrease to stop at", positive, "a number above 0")?;
        check(patience, "the patience", counted, "at least 1")?;
        check(
            average_after,
            "the epoch to average after",
            |after| epochs.is_none_or(|all| after < all),
            "before the last",
        )?;

        let (descends, textbook) =
            (self.solver != Solver::Auto, "the solver is batch, mini-batch or sgd");
        only_if(descends, learning_rates.first(), "the learning rate", textbook)?;
        only_if(descends, epochs, "the number of epochs", textbook)?;
        only_if(descends, update, "the update rule", textbook)?;
        only_if(descends, schedule, "the schedule", textbook)?;
        only_if(descends, average_after, "the epoch to average after", textbook)?;
        only_if(descends, stop_decrease, "the decrease to stop at", textbook)?;
        only_if(!descends, self.max_iterations, "the iteration limit", "the solver is auto")?;
        let has_batches = self.solver == Solver::MiniBatch
            || (self.solver == Solver::Sgd && batch_size == Some(1));
        only_if(has_batches, batch_size, "the batch size", "the solver is mini-batch")?;
        let has_momentum = update.map_or(descends && learning_rates.is_empty(), |update| {
            !matches!(update, Update::Plain | Update::AdaGrad)
        });
        only_if(
            has_momentum,
            momentum,
            "the momentum",
            "the update rule is momentum, nesterov or adam",
        )?;
        let decays = matches!(
            schedule,
            Some(Schedule::InverseTime | Schedule::InverseStep | Schedule::InversePower)
        );
        only_if(
            decays,
            decay,
            "the decay",
            "the schedule is inverse-time, inverse-step or inverse-power",
        )?;
        let can_stall = descends && (self.held_out_share().is_some() || stop_decrease.is_some());
        only_if(
            !learning_rates.is_empty() && (self.held_out_share().is_some() || patience.is_some()),
            schedule.filter(|&schedule| schedule == Schedule::Adaptive),
            "the schedule",
            "there is a given learning rate, and a patience or validation rows",
        )?;
        only_if(
            can_stall,
            patience,
            "the patience",
            "gradient descent has a decrease to stop at, or validation rows and one penalty",
        )
    }

    /// The loss, the penalties and the ways to choose among them.
    fn check_model(&self) -> Result<()> {
        for (penalty, name) in [(&self.l2, "the l2 penalty"), (&self.l1, "the l1 penalty")] {
            require(
                *penalty != Penalty::Best(Vec::new()),
                name,
                penalty.given(),
                "at least one number",
            )?;
            penalty.given().iter().try_for_each(|&value| {
                require(value.is_finite() && value >= 0.0, name, value, "a number from 0 up")
            })?;
        }
        check(
            Some(self.candidates()),
            "the number of pairs of penalties",
            |count| count <= MOST_CANDIDATES,
            "at most 256",
        )?;
        check(
            self.folds,
            "the number of folds",
            |folds| (2..=MOST_FOLDS).contains(&folds),
            "from 2 to 255",
        )?;
        check(
            self.folds,
            "the number of folds",
            |_| self.validation.is_none(),
            "left out where there is a validation fraction",
        )?;
        check(
            self.warm_start.as_ref().map(|_| "given"),
            "the model to start from",
            |_| !self.tunes(),
            "left out where there are folds, whose rows it may have seen",
        )?;
        check(
            self.power,
            "the power",
            |power| (1.0..=2.0).contains(&power),
            "from 1 (Poisson) to 2 (gamma)",
        )?;
        check(self.delta, "δ", |delta| delta.is_normal() && delta > 0.0, "a number above 0")?;
        let loss = self.loss.map_or(String::new(), |loss| format!(", and it is {}", loss.name()));
        only_if(
            self.loss == Some(Loss::Tweedie),
            self.power,
            "the power",
            &format!("the loss is tweedie{loss}"),
        )?;
        only_if(
            self.loss == Some(Loss::Huber),
            self.delta,
            "δ",
            &format!("the loss is huber{loss}"),
        )?;
        if let Some(Loss::Custom(own)) = self.loss {
            require(
                Loss::named(own.name).is_none(),
                "the name of a custom loss",
                own.name,
                "one that no loss of this crate has",
            )?;
        }
        let clash = match self.loss {
            Some(loss) if self.balanced && !loss.has_classes() => format!("balanced class weights and {} loss do not go together, since it has no classes", loss.name()),
            Some(Loss::Hinge) if self.solver == Solver::Auto => {
                return Err(Error::Data("hinge loss and the auto solver do not go together, since it has a corner; use squared-hinge loss, or the mini-batch or sgd solver".into()));
            }
            Some(Loss::Hinge) if self.tolerance.is_some() => "hinge loss and a tolerance do not go together, since no solver finds its optimum".into(),
            _ if !self.standard_errors => return Ok(()),
            Some(loss @ (Loss::SquaredHinge | Loss::Hinge | Loss::Custom(_))) => format!("standard errors and {} loss do not go together, since it is no likelihood", loss.name()),
            _ if self.is_penalised() => "standard errors and a penalty do not go together, since it biases the coefficients".into(),
            _ if self.balanced => "standard errors and balanced class weights do not go together, since those are no counts of rows".into(),
            _ => return Ok(()),
        };
        Err(Error::Data(format!("{clash}; leave one of them out")))
    }

    /// Refuses what does not suit `loss` on this `data`.
    pub(super) fn check_against(&self, loss: Loss, data: &Dataset<'_>) -> Result<()> {
        let frame = data.frame();
        if loss == Loss::Softmax && frame.largest_offset > 0.0 {
            return Err(Error::Data("offsets and softmax loss do not go together, since adding one amount to every class changes nothing; leave the offsets out".into()));
        }
        let (count, name) = (frame.outputs * (frame.width() + 1), "the number of coefficients");
        let classes = format!(
            "at most {MOST_COEFFICIENTS} over all the classes of softmax; use fewer classes or columns"
        );
        require(frame.outputs == 1 || count <= MOST_COEFFICIENTS, name, count, &classes)?;
        let errors = format!(
            "at most {MOST_ESTIMATES} for standard errors; leave those out, or use fewer columns"
        );
        require(!self.standard_errors || count <= MOST_ESTIMATES, name, count, &errors)
    }
}
