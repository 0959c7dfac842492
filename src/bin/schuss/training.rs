//! The options of `fit` that become a [`Trainer`].

use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;
use schuss::{Loss, Model, Penalty, Result, Scale, Schedule, Solver, Trainer, Update};

use crate::options::set;

#[derive(Args)]
#[command(next_help_heading = "Training")]
#[command(group = clap::ArgGroup::new("penalty").multiple(true))]
pub struct TrainingOptions {
    /// [default: logistic if the target has two values, softmax if it has more as text, else squared]
    #[arg(long, value_enum)]
    pub loss: Option<Loss>,
    /// The power of tweedie loss, from 1 (Poisson) to 2 (gamma) [default: 1.5]
    #[arg(long, allow_negative_numbers = true, value_name = "P")]
    power: Option<f64>,
    /// The residual at which huber loss turns linear [default: 1.345 robust deviations]
    #[arg(long, allow_negative_numbers = true)]
    delta: Option<f64>,
    /// Adds L2/2 times the sum of the squared coefficients. A comma list, or auto, is chosen from by validation [default: 0]
    #[arg(long, allow_hyphen_values = true, group = "penalty")]
    l2: Option<Numbers>,
    /// Adds L1 times the sum of their sizes, which makes some exactly 0. A comma list, or auto, as for --l2 [default: 0]
    #[arg(long, allow_hyphen_values = true, group = "penalty")]
    l1: Option<Numbers>,
    /// Penalise each coefficient times its column's standard deviation, as glmnet and Spark do
    #[arg(long, alias = "penalise-scaled", requires = "penalty")]
    penalize_scaled: bool,
    /// Score the penalties on K folds [default: 5 for several penalties, unless there is --validation]
    #[arg(long, value_name = "K")]
    cv: Option<usize>,
    /// Weight the rows so that every class has the same weight in all
    #[arg(long)]
    balanced: bool,
    /// Give standard errors, 95% intervals and p-values, for a fit with no penalty
    #[arg(long)]
    pub standard_errors: bool,
    /// Fit no intercept, and centre nothing
    #[arg(long)]
    no_intercept: bool,
    /// Use all powers and products of the features up to this degree [default: 1]
    #[arg(long, value_name = "P")]
    degree: Option<usize>,
    /// Add a feature such as 'a*b', 'a/b' or 'a^0.5'. May be repeated
    #[arg(long, value_name = "FORMULA")]
    pub combine: Vec<String>,
    /// [default: auto]
    #[arg(long, value_enum)]
    solver: Option<Solver>,
    /// Stop within this share of the optimal cost [default: 1e-8; 1e-4 for mini-batch and sgd]
    #[arg(long, allow_negative_numbers = true, value_name = "T")]
    tolerance: Option<f64>,
    /// The most iterations of the auto solver [default: 10000]
    #[arg(long, value_name = "N")]
    max_iterations: Option<usize>,
    /// Hold out this share of the rows, to report their loss, pick a penalty or a rate, and stop early
    #[arg(long, allow_negative_numbers = true, value_name = "FRACTION")]
    validation: Option<f64>,
    /// Start from a saved model with the same loss and features
    #[arg(long, value_name = "MODEL.json")]
    pub warm_start: Option<PathBuf>,
    /// Decides synthetic data, the order of the rows and those held out, alike on every device
    #[arg(long, default_value_t = 0, value_name = "S")]
    pub seed: u64,
    #[command(flatten)]
    pub descent: DescentOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Gradient descent: the batch, mini-batch and sgd solvers")]
pub struct DescentOptions {
    /// A number, a comma list to race, or auto [default: auto]
    #[arg(long, allow_hyphen_values = true, value_name = "RATE")]
    learning_rate: Option<Numbers>,
    /// Run exactly N epochs, or at most N with a stopping rule [default: until the tolerance is met]
    #[arg(long, value_name = "N")]
    pub epochs: Option<usize>,
    /// The rows in a mini-batch [default: 256]
    #[arg(long, value_name = "B")]
    batch_size: Option<usize>,
    /// Take the rows in the file's order
    #[arg(long)]
    no_shuffle: bool,
    /// How the features are scaled [default: std]
    #[arg(long, value_enum)]
    scale: Option<Scale>,
    /// [default: plain with a given rate, else nesterov]
    #[arg(long, value_enum)]
    update: Option<Update>,
    /// β, for momentum, nesterov and adam [default: 0.9]
    #[arg(long, allow_negative_numbers = true, value_name = "BETA")]
    momentum: Option<f64>,
    /// [default: constant; cosine for an automatic rate on batches]
    #[arg(long, value_enum)]
    schedule: Option<Schedule>,
    /// For the inverse schedules [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    decay: Option<f64>,
    /// Answer with the mean of the iterates, or of those after the first N epochs
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    average: Option<usize>,
    /// Stop after an epoch in which the cost fell by less than E
    #[arg(long, allow_negative_numbers = true, value_name = "E")]
    stop_decrease: Option<f64>,
    /// Stop after N epochs in a row with no better held-out loss, or that gain no more than --stop-decrease [default: 5 with --validation]
    #[arg(long, value_name = "N")]
    patience: Option<usize>,
}

/// A list of numbers. `auto` is none.
#[derive(Clone)]
struct Numbers(Vec<f64>);

impl From<Numbers> for Penalty {
    fn from(Numbers(values): Numbers) -> Self {
        if values.is_empty() { Self::Auto } else { values.into() }
    }
}

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers =
            text.split(',').filter(|_| text != "auto").map(|number| number.trim().parse());
        numbers
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|_| "expected a number such as 0.01, a list such as 0.01,0.1, or auto")
    }
}

impl TrainingOptions {
    pub fn trainer(&self) -> Result<Trainer> {
        let mut trainer = self
            .combine
            .iter()
            .fold(Trainer::new(), Trainer::combine)
            .intercept(!self.no_intercept)
            .penalize_scaled(self.penalize_scaled)
            .balanced(self.balanced)
            .standard_errors(self.standard_errors)
            .seed(self.seed);
        trainer = set(trainer, self.loss, Trainer::loss);
        trainer = set(trainer, self.power, Trainer::power);
        trainer = set(trainer, self.delta, Trainer::delta);
        trainer = set(trainer, self.l2.clone(), Trainer::l2);
        trainer = set(trainer, self.l1.clone(), Trainer::l1);
        trainer = set(trainer, self.cv, Trainer::folds);
        trainer = set(trainer, self.degree, Trainer::degree);
        trainer = set(trainer, self.solver, Trainer::solver);
        trainer = set(trainer, self.tolerance, Trainer::tolerance);
        trainer = set(trainer, self.max_iterations, Trainer::max_iterations);
        trainer = set(trainer, self.validation, Trainer::validation);
        trainer = set(
            trainer,
            self.warm_start.as_ref().map(Model::load).transpose()?,
            Trainer::warm_start,
        );
        Ok(self.descent.apply(trainer))
    }
}

impl DescentOptions {
    fn apply(&self, mut trainer: Trainer) -> Trainer {
        trainer =
            set(trainer, self.learning_rate.clone().map(|rates| rates.0), Trainer::learning_rates);
        trainer = set(trainer, self.epochs, Trainer::epochs);
        trainer = set(trainer, self.batch_size, Trainer::batch_size);
        trainer = set(trainer, self.scale, Trainer::scale);
        trainer = set(trainer, self.update, Trainer::update);
        trainer = set(trainer, self.momentum, Trainer::momentum);
        trainer = set(trainer, self.schedule, Trainer::schedule);
        trainer = set(trainer, self.decay, Trainer::decay);
        trainer = set(trainer, self.average, Trainer::average_after);
        trainer = set(trainer, self.stop_decrease, Trainer::stop_decrease);
        set(trainer, self.patience, Trainer::patience).shuffle(!self.no_shuffle)
    }
}
