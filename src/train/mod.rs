//! Training: from settings and a data set to a model.

mod auto;
mod checks;
mod coefficients;
mod conversion;
mod descent;
mod evaluation;
mod fit;
mod incremental;
mod inference;
mod labels;
mod monitor;
mod objective;
mod outcome;
mod prepare;
mod problem;
mod robust;
mod rules;
mod run;
mod scales;
mod trainer;
mod tuning;
mod validation;
mod write_up;

pub use descent::{Scale, Schedule, Update};
pub use evaluation::Evaluation;
pub use fit::{Candidate, DeviceUse, Fit, Seconds};
pub use incremental::Incremental;
pub use inference::Estimate;
#[cfg(feature = "remote")]
pub(crate) use labels::Labelling;
pub use monitor::{Cancel, Progress};
pub use trainer::{Solver, Trainer};
pub use tuning::{Penalty, Variant};
