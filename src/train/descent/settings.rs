//! The textbook's choices, by their usual names, and the numbers that they come to.

use ndarray::Array1;

use crate::backend::{EAGER_COLUMNS, Step};
use crate::data::Frame;
use crate::train::objective::{Objective, Origin};

/// How features are scaled for gradient descent. This changes the path, never the optimum, and
/// results are always in the original units. Without an intercept no mean is subtracted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Scale {
    /// Subtract the mean and divide by the standard deviation (with divisor n)
    #[default]
    Std,
    /// Subtract the mean and divide by the range: mean normalisation
    Range,
    /// Divide by the largest magnitude
    Max,
    /// Leave the features as they are
    None,
}

/// How a gradient g becomes a step, at the learning rate α.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Update {
    /// θ := θ − α·g
    Plain,
    /// v := β·v + g, then θ := θ − α·v
    Momentum,
    /// v := β·v + g, then θ := θ − α·(g + β·v)
    Nesterov,
    /// s := s + g², then θ := θ − α·g / (√s + 1e-8)
    #[cfg_attr(feature = "cli", value(name = "adagrad", alias = "ada-grad"))]
    AdaGrad,
    /// Bias-corrected means m of g (at β) and v of g² (at 0.999), then θ := θ − α·m / (√v + 1e-8)
    Adam,
}

/// How the learning rate α falls with t, the epochs done, which grows with every step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Schedule {
    /// α
    Constant,
    /// α / (1 + decay·t)
    InverseTime,
    /// α·(1 + cos(π·t / epochs)) / 2. With no number of epochs, it restarts with a doubled period
    Cosine,
    /// α / (1 + decay·s), after s steps
    InverseStep,
    /// α / (1 + s)^decay, after s steps
    InversePower,
    /// α, over 5 each time that the patience runs out, for as long as it is above 1e-6
    Adaptive,
}

/// The ε of AdaGrad and Adam.
pub(super) const EPSILON: f64 = 1e-8;

impl Scale {
    /// For each index of a position, what turns the stored feature into the scaled one. 0 for
    /// those that do not move.
    pub(super) fn gains(self, objective: &Objective<'_>) -> Array1<f64> {
        let frame = objective.frame();
        let mut gains = Array1::zeros(frame.width() + 1);
        gains[0] = f64::from(objective.problem.intercept);
        for &index in objective.free_features() {
            let (scaling, column) = (frame.features[index - 1], frame.columns[index - 1]);
            gains[index] = match self {
                Self::None => scaling.scale,
                Self::Std if !scaling.constant => column.deviation.recip(),
                Self::Range if !scaling.constant => (column.max - column.min).recip(),
                _ => objective.furthest(index).recip(),
            };
        }
        gains
    }
}

impl Update {
    /// Whether steps are divided by the size of recent gradients.
    pub(super) fn is_adaptive(self) -> bool {
        matches!(self, Self::AdaGrad | Self::Adam)
    }

    /// The step that follows `taken` others, at `rate` times the learning rate.
    pub(super) fn step(self, rate: f64, momentum: f64, taken: usize) -> Step {
        const MEMORY: f64 = 0.999;
        let plain = Step { rate, ..Step::PLAIN };
        // What turns a sum with this decay into a mean. The power vanishes after a while.
        let mean_of = |decay: f64| {
            let count = (taken + 1) as f64;
            (1.0 - decay) / if count * (1.0 - decay) > 40.0 { 1.0 } else { 1.0 - decay.powf(count) }
        };
        match self {
            Self::Plain => plain,
            Self::Momentum => Step { momentum, direct: 0.0, carry: 1.0, ..plain },
            Self::Nesterov => Step { momentum, carry: momentum, ..plain },
            Self::AdaGrad => Step { memory: 1.0, weight: 1.0, ..plain },
            Self::Adam => Step {
                momentum,
                direct: 0.0,
                carry: mean_of(momentum),
                memory: MEMORY,
                weight: mean_of(MEMORY),
                ..plain
            },
        }
    }
}

impl Schedule {
    /// The share of the learning rate that is left after `time` epochs, which are `steps` steps.
    pub(super) fn share(
        self,
        (time, steps): (f64, usize),
        decay: f64,
        epochs: Option<usize>,
    ) -> f64 {
        const FIRST_PERIOD: f64 = 4.0;
        match self {
            Self::Constant | Self::Adaptive => 1.0,
            Self::InverseStep => 1.0 / (1.0 + decay * steps as f64),
            Self::InversePower => (1.0 + steps as f64).powf(-decay),
            Self::InverseTime => 1.0 / (1.0 + decay * time),
            Self::Cosine => {
                let doubling = || {
                    let period = FIRST_PERIOD * (time / FIRST_PERIOD + 1.0).log2().floor().exp2();
                    (time + FIRST_PERIOD - period) / period
                };
                let progress = epochs.map_or_else(doubling, |epochs| time / epochs as f64);
                0.5 + 0.5 * (std::f64::consts::PI * progress).cos()
            }
        }
    }
}

/// Everything that the user can say about descent.
#[derive(Clone, Debug, Default)]
pub(in crate::train) struct Settings {
    /// None for `auto`; several are raced.
    pub learning_rates: Vec<f64>,
    pub epochs: Option<usize>,
    pub batch_size: Option<usize>,
    pub no_shuffle: bool,
    pub scale: Scale,
    pub update: Option<Update>,
    pub momentum: Option<f64>,
    pub schedule: Option<Schedule>,
    pub decay: Option<f64>,
    /// The epochs that pass before iterates are averaged.
    pub average_after: Option<usize>,
    pub stop_decrease: Option<f64>,
    pub patience: Option<usize>,
}

impl Settings {
    /// The update rule, for steps of this many rows on data with this frame.
    pub fn update_for(&self, frame: &Frame, batch: usize) -> Update {
        let plain = !self.learning_rates.is_empty()
            || (is_worth_skipping(frame, batch) && self.momentum.is_none());
        self.update.unwrap_or(if plain { Update::Plain } else { Update::Nesterov })
    }

    /// The point from which the scaled features are measured.
    pub fn origin(&self, frame: &Frame, batch: usize) -> Origin {
        let can_skip = matches!(self.update_for(frame, batch), Update::Plain | Update::AdaGrad);
        match self.scale {
            Scale::Max | Scale::None => Origin::Zero,
            _ if can_skip && is_worth_skipping(frame, batch) => Origin::DenseMeans,
            _ => Origin::Means,
        }
    }

    /// β, where it is not chosen automatically.
    pub fn fixed_momentum(&self) -> f64 {
        self.momentum.unwrap_or(0.9)
    }
}

/// Whether steps of this many rows should move only the columns that their batch has.
fn is_worth_skipping(frame: &Frame, batch: usize) -> bool {
    batch < frame.rows() && frame.width() - frame.dense > EAGER_COLUMNS
}
