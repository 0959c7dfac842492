//! The result of a fit.

use serde::Serialize;

use super::inference::Estimate;
use super::problem::Problem;
use crate::data::Source;
use crate::device::DeviceKind;
use crate::error::{Error, Result};
use crate::model::{Metrics, Model};
use crate::status::Status;

/// A model, with how it was reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The fitted model. After [`Status::Diverged`] its coefficients are all 0.
    pub model: Model,
    /// Why the fit stopped.
    pub status: Status,
    /// The number of training rows.
    pub rows: usize,
    /// J at the result.
    pub cost: f64,
    /// The mean loss with the intercept alone.
    pub null_cost: f64,
    /// J at the start, and after each iteration or epoch.
    pub history: Vec<f64>,
    /// With [`keep_path`](crate::Trainer::keep_path): the intercept and then the coefficients at up
    /// to a few hundred points on the way, the first and the last included. Softmax has them for each
    /// class in turn.
    pub path: Vec<Vec<f64>>,
    /// Reads of the training data, set-up included. Reads of a sample count as their share.
    pub passes: usize,
    /// The learning rate, for gradient descent: the winner's, or the last automatic one.
    pub learning_rate: Option<f64>,
    /// Each penalty or learning rate, where several were tried.
    pub candidates: Vec<Candidate>,
    /// The mean loss on the held-out rows, or over the folds, if there are any.
    pub validation_loss: Option<f64>,
    /// That loss at the start and after each epoch of descent, those after the best included.
    pub validation_history: Vec<f64>,
    /// With [`standard_errors`](crate::Trainer::standard_errors): one for the intercept and then for each
    /// coefficient, for each class of softmax in turn. `None` where the data does not determine it.
    pub estimates: Vec<Option<Estimate>>,
    /// Where the fit ran.
    pub device: DeviceUse,
    /// Where the time went.
    pub seconds: Seconds,
    /// What the user should know: constant or collinear columns, separation, and so on.
    pub warnings: Vec<String>,
    pub(super) failure: Option<Failure>,
}

/// One of several settings that were tried: penalties, or else learning rates.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its L2 penalty.
    pub l2: f64,
    /// Its L1 penalty.
    pub l1: f64,
    /// Its learning rate, where rates were raced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learning_rate: Option<f64>,
    /// Why it stopped. A failure on any fold counts.
    pub status: Status,
    /// Its mean loss on held-out rows if there are any, else its cost. The lowest wins. `None` if it
    /// diverged.
    pub score: Option<f64>,
    /// The standard error of that score, from its spread over the folds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score_error: Option<f64>,
    /// For a penalty: how many of its coefficients on all rows are not 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonzero: Option<usize>,
    /// For a penalty, with [`keep_path`](crate::Trainer::keep_path): those coefficients, in the form of [`Fit::path`].
    #[serde(skip)]
    pub theta: Vec<f64>,
    /// Its cost at the start and after each epoch or iteration.
    #[serde(skip)]
    pub history: Vec<f64>,
}

impl Candidate {
    pub(super) fn new(Problem { l2, l1, .. }: Problem, status: Status) -> Self {
        Self {
            l2,
            l1,
            learning_rate: None,
            status,
            score: None,
            score_error: None,
            nonzero: None,
            theta: Vec::new(),
            history: Vec::new(),
        }
    }
}

/// The device of a fit.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceUse {
    /// The back end.
    pub kind: DeviceKind,
    /// The adapter, or a description of the CPU path.
    pub name: String,
    /// The passes that ran on it. The rest of a GPU fit's passes ran on the CPU.
    pub passes: usize,
    /// Whether the data exceeded the memory budget, and was read in pieces for each of them.
    pub streamed: bool,
}

/// The time of each stage, in seconds.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Seconds {
    /// Generating or checking the data.
    pub load: f64,
    /// Starting the GPU and copying the data to it.
    pub upload: f64,
    /// Solving.
    pub fit: f64,
}

#[derive(Clone, Debug)]
pub(super) enum Failure {
    Diverged { learning_rate: f64, stable_rate: f64 },
    Short(String),
}

impl Fit {
    /// As [`Model::score`], but without the rows that a fit leaves out since they fire no rule.
    ///
    /// # Errors
    /// As for [`Model::score`].
    pub fn score(&self, data: &(impl Source + ?Sized)) -> Result<Metrics> {
        self.model.score_with(&data, f64::NAN)
    }

    /// An error if the fit diverged or did not converge.
    ///
    /// # Errors
    /// [`Error::Diverged`] or [`Error::NotConverged`].
    pub fn check(&self) -> Result<()> {
        match self.failure.clone() {
            None => Ok(()),
            Some(Failure::Diverged { learning_rate, stable_rate }) => {
                Err(Error::Diverged { learning_rate, stable_rate })
            }
            Some(Failure::Short(reason)) => Err(Error::NotConverged(reason)),
        }
    }
}
