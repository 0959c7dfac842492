//! Why a fit stopped.

use serde::{Deserialize, Serialize};

/// Why a fit stopped. Every fit, and every saved model, has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Status {
    /// A duality gap proves that the cost is within the tolerance of the optimum.
    Converged,
    /// The epochs that were asked for have run.
    Finished,
    /// Some coefficient has no finite optimum, because the classes can be separated. The cost is
    /// within the tolerance of its lower bound.
    Separated,
    /// The solver stopped short of the optimum.
    NotConverged,
    /// The cost overflowed, or ended above its start.
    Diverged,
    /// The fit was stopped from outside.
    Cancelled,
}

impl Status {
    /// Whether the fit did what it was asked to.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Converged | Self::Finished | Self::Separated)
    }

    /// The name that the command and saved models use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Converged => "converged",
            Self::Finished => "finished",
            Self::Separated => "separated",
            Self::NotConverged => "not-converged",
            Self::Diverged => "diverged",
            Self::Cancelled => "cancelled",
        }
    }
}
