//! Losses. Each is a function of a row's hypothesis z and its target y, and knows no storage.
//! Twins: `shaders/loss/`.

mod conjugate;
mod criterion;
mod custom;
mod hinge;
mod huber;
mod logistic;
pub(crate) mod softmax;
mod squared;
mod squared_hinge;
mod tweedie;

pub(crate) use conjugate::{
    CorrectedDual, Dual, MAX_SMOOTH_STEP, Term, UNBOUNDED, normalize_logits,
};
pub(crate) use criterion::{Criterion, NO_FOLD};
pub use custom::CustomLoss;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::float::Float;

/// The most classes of softmax.
pub const MAX_CLASSES: usize = 1000;

/// What a fit minimises, row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Loss {
    /// ½(z − y)², for linear regression
    Squared,
    /// The negative log-likelihood of two classes, for logistic regression
    Logistic,
    /// The negative log-likelihood of several classes, with a z for each
    Softmax,
    /// Half the Poisson deviance, with a log link, for counts
    Poisson,
    /// Half the gamma deviance, with a log link, for positive amounts
    Gamma,
    /// Half the Tweedie deviance, with a log link, for amounts that may be 0
    Tweedie,
    /// Squared up to a residual of δ and linear beyond, for regression with outliers
    Huber,
    /// max(0, 1 − y·z)² for two classes y = ±1: a linear support vector machine
    SquaredHinge,
    /// max(0, 1 − y·z). It has a corner, so only the textbook solvers take it
    Hinge,
    /// A loss of your own
    #[cfg_attr(feature = "cli", value(skip))]
    Custom(&'static CustomLoss),
}

/// A loss and its first two derivatives by z, at one row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pointwise<T> {
    pub value: T,
    /// The residual.
    pub slope: T,
    pub curvature: T,
    /// See [`Weighting::Cautious`].
    pub cautious: T,
}

/// How rows are weighted in a curvature matrix Σ weight·x·xᵀ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Weighting {
    /// By the loss's curvature, which gives the Hessian.
    Exact,
    /// By more where a row is far off. Such a row has a slope but almost no curvature, so Newton's
    /// step would throw it far past its target.
    Cautious,
}

impl<T: Float> Pointwise<T> {
    /// With a cautious weight that lets Newton's step move z by about `reach` at most.
    #[inline(always)]
    fn cautious_within(value: T, slope: T, curvature: T, reach: T) -> Self {
        let least = if slope > T::of(0.0) { slope } else { -slope } / reach;
        Self {
            value,
            slope,
            curvature,
            cautious: if least > curvature { least } else { curvature },
        }
    }

    #[inline(always)]
    pub fn weight(self, weighting: Weighting) -> T {
        if weighting == Weighting::Exact { self.curvature } else { self.cautious }
    }
}

impl Loss {
    /// Every loss of this crate's own.
    pub const ALL: [Self; 9] = [
        Self::Squared,
        Self::Logistic,
        Self::Softmax,
        Self::Poisson,
        Self::Gamma,
        Self::Tweedie,
        Self::Huber,
        Self::SquaredHinge,
        Self::Hinge,
    ];

    /// The name that the command and saved models use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Squared => "squared",
            Self::Logistic => "logistic",
            Self::Softmax => "softmax",
            Self::Poisson => "poisson",
            Self::Gamma => "gamma",
            Self::Tweedie => "tweedie",
            Self::Huber => "huber",
            Self::SquaredHinge => "squared-hinge",
            Self::Hinge => "hinge",
            Self::Custom(custom) => custom.name,
        }
    }

    /// The loss of this crate's own that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|loss| loss.name() == name)
    }

    /// Whether its targets are classes.
    pub fn has_classes(self) -> bool {
        matches!(self, Self::Logistic | Self::Softmax | Self::SquaredHinge | Self::Hinge)
    }

    /// Whether it gives each class a probability.
    pub fn has_probabilities(self) -> bool {
        matches!(self, Self::Logistic | Self::Softmax)
    }

    pub(crate) fn has_log_link(self) -> bool {
        matches!(self, Self::Poisson | Self::Gamma | Self::Tweedie)
    }

    /// Whether it depends on z − y alone, so that both may be centred and scaled.
    pub(crate) fn is_of_residuals(self) -> bool {
        matches!(self, Self::Squared | Self::Huber)
    }

    /// Whether its curvature jumps.
    pub(crate) fn has_kinks(self) -> bool {
        matches!(self, Self::Huber | Self::SquaredHinge)
    }

    /// A k with ℓ″(z + t) ≥ ℓ″(z)·exp(−k·|t|) for all z and t, if one is known.
    pub(crate) fn get_log_curvature_rate(self) -> Option<f64> {
        match self {
            Self::Squared => Some(0.0),
            Self::Logistic | Self::Poisson | Self::Gamma | Self::Tweedie => Some(1.0),
            // One class's z may rise while another's falls.
            Self::Softmax => Some(2.0),
            Self::Huber | Self::SquaredHinge | Self::Hinge | Self::Custom(_) => None,
        }
    }

    /// The most that its curvature can be, if there is a most.
    pub(crate) fn largest_curvature(self) -> Option<f64> {
        match self {
            // Hinge loss has none, but steps that suit this much move a margin by about 1.
            Self::Squared | Self::Huber | Self::Hinge => Some(1.0),
            Self::Logistic => Some(0.25),
            Self::Softmax => Some(0.5),
            Self::SquaredHinge => Some(2.0),
            _ => None,
        }
    }

    /// What its targets must be, if `y` is not that.
    pub(crate) fn refusal(self, y: f64) -> Option<&'static str> {
        match self {
            Self::Poisson | Self::Tweedie if y < 0.0 => Some("from 0 up"),
            Self::Gamma if y <= 0.0 => Some("above 0"),
            Self::Custom(custom) if !(custom.accepts)(y) => Some("in its range"),
            _ => None,
        }
    }

    /// Refuses the `value` of the `target` column in a `row`, if it is out of range.
    #[inline]
    pub(crate) fn check_target(self, row: usize, target: &str, value: f64) -> crate::Result<()> {
        let Some(range) = self.refusal(value) else { return Ok(()) };
        let problem = format!(
            "has {value} for the target {target}, but {} loss needs targets {range}; correct it, remove the row, or choose another loss",
            self.name()
        );
        Err(crate::Error::Row { row, problem })
    }

    /// The expected target at z, which for logistic loss is the later class's probability.
    #[inline(always)]
    pub(crate) fn mean(self, z: f64) -> f64 {
        match self {
            // The slope is the mean less the target.
            Self::Logistic => logistic::at(z, 0.0).slope,
            Self::Custom(custom) => (custom.predict)(z),
            _ if self.has_log_link() => z.exp(),
            _ => z,
        }
    }

    /// The best constant z, and its mean loss, for targets of this mean and standard deviation, where
    /// a formula gives them.
    pub(crate) fn best_constant(self, mean: f64, deviation: f64) -> Option<(f64, f64)> {
        match self {
            Self::Squared => Some(squared::best_constant(mean, deviation)),
            Self::Logistic => Some(logistic::best_constant(mean)),
            Self::Hinge => Some(hinge::best_constant(mean)),
            _ => None,
        }
    }
}

impl Serialize for Loss {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Loss {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name)
            .ok_or_else(|| serde::de::Error::custom(format!("the loss {name:?} is unknown")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pointwise() -> impl Iterator<Item = Criterion> {
        Loss::ALL
            .into_iter()
            .filter(|&loss| loss != Loss::Softmax)
            .map(|loss| Criterion::new(loss, 1.3))
    }

    #[test]
    fn derivatives_are_those_of_the_value_in_both_precisions() {
        for loss in pointwise() {
            let targets: &[f64] =
                if loss.loss.has_classes() { &[0.0, 1.0] } else { &[0.0, 0.01, 1.0, 7.5, 1e4] };
            for (y, z) in
                targets.iter().flat_map(|&y| (-40..40).map(move |k| (y, 0.2617 * f64::from(k))))
            {
                if loss.loss.refusal(y).is_some() {
                    continue;
                }
                let [before, point, after] = [-1e-5, 0.0, 1e-5].map(|step| loss.at(z + step, y));
                let size = point.value + point.slope.abs() + point.curvature;
                assert!(
                    ((after.value - before.value) / 2e-5 - point.slope).abs() <= 1e-8 * size,
                    "{loss:?} {z} {y}"
                );
                // Two losses keep a trace of curvature where they have none.
                let trace =
                    if matches!(loss.loss, Loss::Huber | Loss::SquaredHinge) { 1e-3 } else { 0.0 };
                assert!(
                    ((after.slope - before.slope) / 2e-5 - point.curvature).abs()
                        <= 1e-8 * size + trace,
                    "{loss:?} {z} {y}"
                );
                assert!(point.value >= 0.0 && point.cautious >= point.curvature);
                let (mut slope, mut value) = ([z as f32], [y as f32]);
                loss.apply(&mut slope, &mut value);
                assert!(
                    (f64::from(value[0]) - point.value)
                        .abs()
                        .max((f64::from(slope[0]) - point.slope).abs())
                        <= 3e-6 * size,
                    "{loss:?} {z} {y}"
                );
            }
        }
    }

    #[test]
    fn far_and_near_rows_keep_their_relative_precision() {
        let logistic = Criterion::new(Loss::Logistic, 0.0);
        for z in [30.0f64, 100.0, 500.0] {
            let (right, wrong) = (logistic.at(z, 1.0), logistic.at(-z, 1.0));
            assert!(
                (right.value / (-z).exp() - 1.0).abs() < 1e-12
                    && (right.slope / (-z).exp() + 1.0).abs() < 1e-12
            );
            assert!((wrong.value - z).abs() < 1e-12 && (wrong.slope + 1.0).abs() < 1e-12);
        }
        for (loss, power) in [(Loss::Poisson, 1.0), (Loss::Tweedie, 1.3), (Loss::Gamma, 2.0)] {
            let value = Criterion::new(loss, power).at(1e6f64.ln() + 1e-6, 1e6).value;
            assert!(
                (value / (0.5e-12 * 1e6f64.powf(2.0 - power)) - 1.0).abs() < 1e-5,
                "{loss:?} {value}"
            );
        }
        assert_eq!(Criterion::new(Loss::Poisson, 1.0).at(800.0, 3.0).value, f64::INFINITY);
    }

    #[test]
    fn softmax_side_by_side_is_softmax_row_by_row() {
        let mut z: Vec<Vec<f64>> = (0..3)
            .map(|class| {
                (0..100).map(|row| f64::from(row) * f64::from(row * 7 + class).sin()).collect()
            })
            .collect();
        let (before, mut y) =
            (z.clone(), (0..100).map(|row| f64::from(row % 3)).collect::<Vec<_>>());
        softmax::apply(&mut z, |z| z, &mut y);
        for row in 0..100 {
            let mut own = [0, 1, 2].map(|class| before[class][row]);
            let value = softmax::at(&mut own, (row % 3) as f64);
            let pairs = (0..3).map(|class| (z[class][row], own[class])).chain([(y[row], value)]);
            assert!(
                pairs
                    .into_iter()
                    .all(|(found, expected)| (found - expected).abs() <= 1e-13 * expected.abs()),
                "{row}"
            );
        }
    }
}
