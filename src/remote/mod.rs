//! One fit to data that lies in parts on other machines.
//!
//! Each worker holds a [`Part`], and answers requests with [`Part::answer`]. The caller carries those
//! bytes by any means, as [`Workers`], and [`Dataset::from_workers`](crate::Dataset::from_workers) lets the
//! ordinary solver drive them. A pass sends θ out and sums back. A part that is lost and made again
//! carries on where it was.

mod cluster;
mod message;
mod part;

pub use cluster::Workers;
pub use part::Part;
