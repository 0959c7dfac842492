//! The builder that holds a fit's settings.

use std::sync::Arc;
use std::time::Duration;

use super::descent::{Scale, Schedule, Settings, Update};
use super::fit::Fit;
use super::monitor::{Cancel, Keeper, Observer, Progress};
use super::problem::Problem;
use super::rules::Rules;
use super::tuning::Penalty;
use crate::backend::Storage;
use crate::data::{Data, Features, Vector};
use crate::dataset::Dataset;
use crate::device::Device;
use crate::error::Result;
use crate::loss::Loss;
use crate::memory::Budget;
use crate::model::Model;

/// How the cost is minimised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Solver {
    /// Preconditioned L-BFGS, which needs no setting and reaches the optimum in a few passes
    #[default]
    Auto,
    /// Gradient descent on all rows at once
    Batch,
    /// Gradient descent on shuffled batches of rows
    MiniBatch,
    /// Stochastic gradient descent, on one row at a time
    Sgd,
}

/// Fits models that minimise J = mean loss(intercept + x·θ + offset, y) + l2/2·‖θ‖² + l1·‖θ‖₁.
///
/// Every setting has a default, and settings are checked before any work starts.
#[derive(Clone, Default)]
#[must_use]
pub struct Trainer {
    pub(super) loss: Option<Loss>,
    pub(super) l2: Penalty,
    pub(super) l1: Penalty,
    pub(super) penalize_scaled: bool,
    pub(super) folds: Option<usize>,
    pub(super) power: Option<f64>,
    pub(super) delta: Option<f64>,
    pub(super) balanced: bool,
    pub(super) standard_errors: bool,
    pub(super) no_intercept: bool,
    pub(super) degree: Option<usize>,
    pub(super) combinations: Vec<String>,
    pub(super) rules: Rules,
    pub(super) solver: Solver,
    pub(super) descent: Settings,
    pub(super) tolerance: Option<f64>,
    pub(super) max_iterations: Option<usize>,
    pub(super) validation: Option<f64>,
    pub(super) seed: u64,
    pub(super) warm_start: Option<Model>,
    pub(super) device: Device,
    pub(super) budget: Budget,
    pub(super) storage: Storage,
    pub(super) keep_path: bool,
    pub(super) observers: Vec<Arc<Observer>>,
    pub(super) keeper: Option<Keeper>,
    pub(super) cancel: Cancel,
}

/// The model and the run.
impl Trainer {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Default: logistic where the target has exactly two values, of which the higher is the
    /// positive class; softmax where it has more [`classes`](crate::Names::classes); and otherwise squared.
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss: Some(loss), ..self }
    }

    /// The power of Tweedie loss, from 1 (Poisson) to 2 (gamma). Default: 1.5.
    pub fn power(self, power: f64) -> Self {
        Self { power: Some(power), ..self }
    }

    /// The δ of Huber loss, in the target's units. Default: 1.345 robust deviations of the residuals,
    /// which [`Model::delta`] then gives.
    pub fn delta(self, delta: f64) -> Self {
        Self { delta: Some(delta), ..self }
    }

    /// The L2 penalty, on coefficients in their own units and never on the intercept. Of several, the
    /// best on held-out rows is taken. Default: 0.
    pub fn l2(self, l2: impl Into<Penalty>) -> Self {
        Self { l2: l2.into(), ..self }
    }

    /// As [`l2`](Self::l2), for the L1 penalty, which makes coefficients exactly 0.
    pub fn l1(self, l1: impl Into<Penalty>) -> Self {
        Self { l1: l1.into(), ..self }
    }

    /// Whether the penalties act on each coefficient times its column's standard deviation. Default: false.
    pub fn penalize_scaled(self, penalize_scaled: bool) -> Self {
        Self { penalize_scaled, ..self }
    }

    /// Scores the penalties by cross-validation on this many folds. Default: 5 where there are several
    /// penalties and no [`validation`](Self::validation) fraction.
    pub fn folds(self, folds: usize) -> Self {
        Self { folds: Some(folds), ..self }
    }

    /// Whether rows are weighted so that every class has the same weight in all. Default: false.
    pub fn balanced(self, balanced: bool) -> Self {
        Self { balanced, ..self }
    }

    /// Whether to fill [`Fit::estimates`], which a fit with no penalty can. Default: false.
    pub fn standard_errors(self, standard_errors: bool) -> Self {
        Self { standard_errors, ..self }
    }

    /// Whether the model has an intercept. Default: true.
    pub fn intercept(self, intercept: bool) -> Self {
        Self { no_intercept: !intercept, ..self }
    }

    /// Uses all monomials of the columns up to this degree: x₁, x₂, x₁², x₁·x₂, x₂², … Default: 1.
    pub fn degree(self, degree: usize) -> Self {
        Self { degree: Some(degree), ..self }
    }

    /// Adds a feature that is a product of powers of named columns, such as `a*b` or `mass/height^2`.
    pub fn combine(mut self, formula: impl Into<String>) -> Self {
        self.combinations.push(formula.into());
        self
    }

    /// Default: [`Solver::Auto`].
    pub fn solver(self, solver: Solver) -> Self {
        Self { solver, ..self }
    }

    /// A fit has converged when J − J* ≤ `tolerance`·J* + 1e-12·J₀, where J* is the optimum and J₀
    /// the cost with the intercept alone. Default: 1e-8, or 1e-6 for data that exists only on a GPU;
    /// and at 1e-8 or less on up to 100,000 values, full f64 precision. Descent on batches with no rule stops at 1e-4.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// The most iterations of [`Solver::Auto`]. Default: 10,000.
    pub fn max_iterations(self, iterations: usize) -> Self {
        Self { max_iterations: Some(iterations), ..self }
    }

    /// Holds this share of the rows out of the fit. Their loss is reported, picks the winner of
    /// raced learning rates, and stops descent early at its best epoch. With several penalties it only
    /// picks among those, and the winner is fitted to all rows.
    pub fn validation(self, fraction: f64) -> Self {
        Self { validation: Some(fraction), ..self }
    }

    /// Decides the order of the rows and which are held out, alike on every device. Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Starts from this model, which must have the same loss and features, and not from θ = 0.
    pub fn warm_start(self, model: Model) -> Self {
        Self { warm_start: Some(model), ..self }
    }

    /// Where this trainer puts data that is not yet in a [`Dataset`]. Default: [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The bytes of data that may be held at once, on the host and on a GPU. Larger data streams in
    /// pieces. Default: half of the available memory, and all of a discrete GPU's.
    pub fn memory(self, bytes: usize) -> Self {
        Self { budget: Budget(Some(bytes)), ..self }
    }

    /// Default: [`Storage::F32`].
    pub fn storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    /// Whether to fill [`Fit::path`], which a report draws. Default: false.
    pub fn keep_path(self, keep_path: bool) -> Self {
        Self { keep_path, ..self }
    }

    /// Adds a function that is called at the start and after each iteration or epoch.
    pub fn observe(mut self, observer: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// Hands `keep` the model at the start, and then each better one that comes at least `interval` after the
    /// last. They are marked cancelled, and suit [`warm_start`](Self::warm_start). While penalties are being
    /// chosen there is only the first.
    pub fn checkpoint(
        self,
        interval: Duration,
        keep: impl Fn(Model) + Send + Sync + 'static,
    ) -> Self {
        Self { keeper: Some((interval, Arc::new(keep))), ..self }
    }

    /// Lets `cancel` stop fits. They return the model so far, as [`Status::Cancelled`](crate::Status).
    pub fn cancel_with(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }
}

/// Gradient descent: [`Solver::Batch`], [`Solver::MiniBatch`] and [`Solver::Sgd`].
impl Trainer {
    /// α. Default: a safe rate that is worked out from the data's curvature, and adapted.
    pub fn learning_rate(self, rate: f64) -> Self {
        self.learning_rates([rate])
    }

    /// Races these rates in shared passes over the data, and keeps the best.
    pub fn learning_rates(mut self, rates: impl IntoIterator<Item = f64>) -> Self {
        self.descent.learning_rates = rates.into_iter().collect();
        self
    }

    /// Runs exactly this many epochs, or at most this many if a stopping rule is set too. Default:
    /// until the [`tolerance`](Self::tolerance) is met.
    pub fn epochs(mut self, epochs: usize) -> Self {
        self.descent.epochs = Some(epochs);
        self
    }

    /// The rows in a batch of [`Solver::MiniBatch`]. Default: 256.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.descent.batch_size = Some(rows);
        self
    }

    /// Whether each epoch takes the rows in a new random order. Default: true.
    pub fn shuffle(mut self, shuffle: bool) -> Self {
        self.descent.no_shuffle = !shuffle;
        self
    }

    /// Default: [`Scale::Std`].
    pub fn scale(mut self, scale: Scale) -> Self {
        self.descent.scale = scale;
        self
    }

    /// Default: [`Update::Plain`] with a given learning rate. With an automatic one,
    /// [`Update::Nesterov`] with an automatic momentum.
    pub fn update(mut self, update: Update) -> Self {
        self.descent.update = Some(update);
        self
    }

    /// β for momentum, Nesterov and Adam. Default: 0.9.
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.descent.momentum = Some(momentum);
        self
    }

    /// Default: [`Schedule::Constant`], or [`Schedule::Cosine`] for an automatic rate on batches.
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.descent.schedule = Some(schedule);
        self
    }

    /// The decay of a [`Schedule`] that has one. Default: 1.
    pub fn decay(mut self, decay: f64) -> Self {
        self.descent.decay = Some(decay);
        self
    }

    /// Answers with the mean of the iterates that follow the first `epochs` epochs.
    pub fn average_after(mut self, epochs: usize) -> Self {
        self.descent.average_after = Some(epochs);
        self
    }

    /// Stops after an epoch in which J fell, by less than this. A rise never meets the rule.
    pub fn stop_decrease(mut self, decrease: f64) -> Self {
        self.descent.stop_decrease = Some(decrease);
        self
    }

    /// The epochs without a better [`validation`](Self::validation) loss that stop a fit. Default: 5.
    /// With [`stop_decrease`](Self::stop_decrease), the epochs in a row that gain no more than that on the
    /// best such loss, or without one on the best J.
    pub fn patience(mut self, epochs: usize) -> Self {
        self.descent.patience = Some(epochs);
        self
    }
}

/// Fitting.
impl Trainer {
    /// Fits features `x`, one row for each example, to targets `y`. Both may be `f32` or `f64`, in
    /// any layout, and `x` may be [`Sparse`](crate::Sparse).
    ///
    /// # Errors
    /// If a setting or the data is invalid, the device fails, or the fit diverges or does not
    /// converge.
    pub fn fit<'a>(&self, x: impl Into<Features<'a>>, y: impl Into<Vector<'a>>) -> Result<Fit> {
        self.fit_on(&self.load(Data::new(x, y)?)?)
    }

    /// Fits a data set on the device that it is on. Features and validation rows are the data
    /// set's, so one that needs them must come from [`load`](Self::load).
    ///
    /// # Errors
    /// As for [`fit`](Self::fit).
    pub fn fit_on(&self, data: &Dataset<'_>) -> Result<Fit> {
        let fit = self.attempt(data)?;
        fit.check().map(|()| fit)
    }

    /// The problem on `data`, with the first of several penalties. A δ that is still to be found is 0.
    pub(super) fn problem(&self, data: &Dataset<'_>) -> Result<Problem> {
        self.check()?;
        self.check_loaded(data)?;
        let problem = self.problem_for(data.frame().choose_loss(self.loss, &data.names.target)?);
        self.check_against(problem.loss, data).map(|()| problem.adapt_to_frame(data.frame()))
    }

    pub(super) fn problem_for(&self, loss: Loss) -> Problem {
        let parameter =
            if loss == Loss::Huber { self.delta.unwrap_or(0.0) } else { self.power.unwrap_or(1.5) };
        let [l2, l1] =
            [&self.l2, &self.l1].map(|penalty| penalty.given().first().copied().unwrap_or(0.0));
        Problem {
            loss,
            parameter,
            l2,
            l1,
            scaled: self.penalize_scaled,
            intercept: self.has_intercept(),
            intercept_column: None,
        }
    }

    /// The shares of fuzzy rules add up to a column of ones, which only a penalty leaves room beside.
    pub(super) fn has_intercept(&self) -> bool {
        !self.no_intercept && (self.is_penalised() || !self.rules.are_wanted())
    }

    pub(super) fn is_penalised(&self) -> bool {
        !(self.l2.is_zero() && self.l1.is_zero())
    }

    /// The share of the rows that the fit never sees.
    pub(super) fn held_out_share(&self) -> Option<f64> {
        self.validation.filter(|_| !self.tunes())
    }

    /// The rows in a step of descent.
    pub(super) fn rows_a_step(&self) -> usize {
        match self.solver {
            Solver::Auto | Solver::Batch => usize::MAX,
            Solver::MiniBatch => self.descent.batch_size.unwrap_or(256),
            Solver::Sgd => 1,
        }
    }
}

impl std::fmt::Debug for Trainer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (formatter.debug_struct("Trainer"))
            .field("loss", &self.loss)
            .field("l2", &self.l2)
            .field("l1", &self.l1)
            .field("solver", &self.solver)
            .field("descent", &self.descent)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
