//! The crate, through its public interface.

mod batch;
mod convergence;
#[cfg(feature = "parquet")]
mod damaged;
mod degenerate;
mod faults;
mod features;
mod interface;
mod losses;
#[cfg(feature = "io")]
mod modified_files;
mod optimum;
mod random_fits;
mod reference_solver;
mod refusals;
#[cfg(feature = "remote")]
mod remote;
mod rules;
mod sparse;
mod stochastic;
mod storage;
mod support;
mod tuning;
