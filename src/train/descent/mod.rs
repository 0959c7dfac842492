//! The textbook solvers: batch, mini-batch and stochastic gradient descent.
//!
//! One loop takes every raced learning rate through the same passes over the data.

mod curvature;
mod pruning;
mod race;
mod rules;
mod scheduler;
mod settings;
mod verdict;

pub(super) use race::Race;
pub(super) use rules::{Rules, Target};
pub(super) use scheduler::{Average, Clock, Scheduler};
pub(super) use settings::Settings;
pub use settings::{Scale, Schedule, Update};
pub(super) use verdict::Verdict;
