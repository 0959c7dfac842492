//! A loss from outside the crate.

use std::hash::{Hash, Hasher};

use super::Pointwise;
use crate::float::Float;

/// A loss of your own, for [`Loss::Custom`](super::Loss::Custom). It must be convex in z, smooth and
/// bounded below. [`check_data`](crate::diagnostics::check_data) compares its parts with each other.
#[derive(Debug)]
pub struct CustomLoss {
    /// What saved models call it.
    pub name: &'static str,
    /// The loss at a hypothesis z and a target y, and its first two derivatives by z.
    pub at: fn(f64, f64) -> [f64; 3],
    /// The same in WGSL, as `fn custom_loss(z: f32, y: f32) -> vec3<f32>`.
    pub wgsl: &'static str,
    /// The prediction at z.
    pub predict: fn(f64) -> f64,
    /// Whether a target is in its range.
    pub accepts: fn(f64) -> bool,
}

impl PartialEq for CustomLoss {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.wgsl) == (other.name, other.wgsl)
    }
}

impl Eq for CustomLoss {}

impl Hash for CustomLoss {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[inline(always)]
pub(super) fn at<T: Float>(loss: &CustomLoss, z: T, y: T) -> Pointwise<T> {
    let [value, slope, curvature] = (loss.at)(z.wide(), y.wide()).map(T::of);
    Pointwise::cautious_within(value, slope, curvature, T::of(4.0 + z.wide().abs()))
}
