//! What a solver is asked for, and what it hands back.

use ndarray::Array1;

use super::auto::Certificate;
use super::fit::Failure;
use super::objective::Objective;
use crate::data::Names;
use crate::error::list_names;
use crate::loss::Loss;
use crate::memory::Budget;
use crate::status::Status;

/// How close to the optimum a solver must come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    /// J − J* may be this share of J*, plus `FLOOR` of J₀.
    pub tolerance: f64,
    /// Whether that must be shown. For a starting point an estimate will do.
    pub prove: bool,
    /// Whether to go on from there to full f64 precision.
    pub polish: bool,
    /// Whether to end a least-squares fit with steps in twice that precision.
    pub refine: bool,
    /// Whether f32 passes may have the last word, as they may on data that only a GPU holds.
    pub trust_single: bool,
    /// Whether the fast engine is a GPU, and so worth staying on for as long as it can help.
    pub on_gpu: bool,
    pub most_iterations: usize,
    /// Whether a dense f64 copy of all the rows may be made.
    pub may_copy: bool,
    pub memory_budget: Budget,
    /// Whether the interior-point method takes over from a strategy that gives up.
    pub has_fallback: bool,
}

impl Goal {
    pub const FLOOR: f64 = 1e-12;

    /// For a helper problem, whose optimum need only be estimated.
    pub fn rough(tolerance: f64, most_iterations: usize) -> Self {
        Self {
            tolerance,
            prove: false,
            polish: false,
            refine: false,
            trust_single: true,
            on_gpu: false,
            most_iterations,
            may_copy: true,
            memory_budget: Budget::default(),
            has_fallback: false,
        }
    }

    /// The J − J* that is allowed, if J* is `least`.
    pub fn allowed(&self, objective: &Objective<'_>, least: f64) -> f64 {
        self.tolerance * objective.compute_cost_magnitude(least)
            + Self::FLOOR * objective.compute_null_cost_magnitude()
    }
}

/// Something that the user should be told. Columns are indices of a position.
#[derive(Clone, Debug)]
pub(super) enum Finding {
    Constant(Vec<usize>),
    Collinear(Vec<usize>),
    MoreColumnsThanRows,
    Separated(Vec<usize>),
    /// The terms of these columns cancel in some rows, where rounding their coefficients raises the cost by this much.
    RoundingSensitive {
        columns: Vec<usize>,
        cost_increase: f64,
    },
    /// More coefficients are not 0 than a Hessian can hold. Another route goes on.
    Crowded,
    /// Some of the penalties that were tried could not be fitted.
    FailedCandidates {
        failures: usize,
        all: usize,
    },
    /// The target looks like this many classes.
    FewIntegers(usize),
    /// Standard errors were asked for, and the fit is not at an optimum, or has no rows to spare.
    NoEstimates,
    /// The passes that a GPU fit needed on the CPU.
    FinishedOnCpu(usize),
    /// The cost rose at this epoch.
    Unsteady {
        epoch: usize,
        learning_rate: f64,
        stable_rate: f64,
    },
    Diverged {
        learning_rate: f64,
        stable_rate: f64,
    },
    /// No strategy got a certificate.
    Uncertified,
    /// A strategy ran this many iterations, which is the limit.
    IterationLimit(usize),
    /// Why the optimum was not reached.
    Short(String),
}

impl Finding {
    /// The warning that this comes to, or the failure.
    pub fn describe(&self, names: &Names, loss: Loss) -> Result<String, Failure> {
        let list_columns = |columns: &[usize]| {
            list_names(columns.iter().map(|index| names.features.name(index - 1)))
        };
        Ok(match self {
            Self::Constant(columns) => format!(
                "constant columns carry no information and get the coefficient 0: {}",
                list_columns(columns)
            ),
            Self::Collinear(columns) => format!(
                "these columns are collinear, so the optimum is not unique and the fit is the one \
                 with the smallest standardised coefficients: {}",
                list_columns(columns)
            ),
            Self::MoreColumnsThanRows => String::from(
                "there are at least as many columns as rows, so the optimum is not unique and the \
                 fit is the one with the smallest standardised coefficients; an l2 penalty makes \
                 it unique",
            ),
            Self::Separated(columns) => {
                let subject = match loss {
                    _ if loss.has_classes() => "the classes are separable, in some or all rows,",
                    Loss::Custom(_) => "some rows are separable from the rest",
                    _ => "some rows whose target is 0 are separable from the rest",
                };
                format!(
                    "{subject} by {}: those coefficients have no finite optimum, so their sizes \
                     mean little; an l2 penalty gives them one",
                    list_columns(columns)
                )
            }
            Self::RoundingSensitive { columns, cost_increase } => format!(
                "some rows have values in {} that are too large for f64 coefficients to predict \
                 them, and rounding the optimal coefficients adds {cost_increase:.1e} to the cost; \
                 if those values stand for missing ones, remove them",
                list_columns(columns)
            ),
            Self::FinishedOnCpu(passes) => format!(
                "the GPU's f32 or f16 could not resolve this problem, so {passes} passes ran in \
                 f64 on the CPU"
            ),
            Self::Unsteady { epoch, learning_rate, stable_rate } => format!(
                "the cost rose at epoch {epoch} by more than noise explains: learning rate \
                 {learning_rate:?} is too large to descend steadily, and {stable_rate:.1e} would \
                 be stable"
            ),
            &Self::Diverged { learning_rate, stable_rate } => {
                return Err(Failure::Diverged { learning_rate, stable_rate });
            }
            Self::FailedCandidates { failures, all } => format!(
                "{failures} of the {all} penalties diverged or did not converge on some rows, so \
                 their scores cannot be trusted; see the candidates"
            ),
            Self::FewIntegers(count) => format!(
                "the target {} has only {count} whole numbers, which were fitted as amounts; if \
                 they are classes, use --loss softmax",
                names.target
            ),
            Self::NoEstimates => String::from(
                "there are no standard errors, which need a fit that has converged, and more rows \
                 than coefficients",
            ),
            Self::Crowded => unreachable!("the solver deals with it"),
            Self::Uncertified => {
                return Err(Failure::Short(String::from(
                    "the cost could not be proved within the tolerance of the optimum; remove \
                     extreme values and nearly collinear columns, add an l2 penalty, or raise the \
                     memory budget",
                )));
            }
            Self::IterationLimit(count) => {
                return Err(Failure::Short(format!(
                    "it reached the limit of {count} iterations; raise the limit, or add an l2 penalty"
                )));
            }
            Self::Short(reason) => return Err(Failure::Short(reason.clone())),
        })
    }
}

/// Where a solver ended, and why.
#[derive(Clone, Debug)]
pub(super) struct Outcome {
    pub position: Array1<f64>,
    pub cost: f64,
    pub status: Status,
    pub findings: Vec<Finding>,
    /// The default solver's evidence for the status `Converged` or `Separated`.
    pub certificate: Option<Certificate>,
    /// Newton's step from there, if a regular Hessian gave one. It moves separable rows by about 1, and no others.
    pub newton_step: Option<Array1<f64>>,
}

impl Outcome {
    pub fn new(position: Array1<f64>, cost: f64, status: Status) -> Self {
        Self { position, cost, status, findings: Vec::new(), certificate: None, newton_step: None }
    }

    pub fn with(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }
}
