//! Checking and timing the back ends on this machine.

mod bench;
mod check;
pub(crate) mod zipf;

pub use bench::{BatchTiming, Bench, Form, SweepTiming, Timing, time_rules};
#[cfg(test)]
pub(crate) use check::relative_error;
pub use check::{Check, check_data, check_devices};
