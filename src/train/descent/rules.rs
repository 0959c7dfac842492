//! When a descent stops.

use ndarray::Array1;

use crate::data::Source;
use crate::error::Result;
use crate::status::Status;
use crate::train::objective::{Engine, Objective, Reads};
use crate::train::outcome::Outcome;

/// The optimality rule.
pub(in crate::train) struct Target {
    /// What the default solver found, in the descent's coordinates.
    pub optimum: Outcome,
    /// How far above its cost is close enough.
    pub allowed: f64,
    /// The status on getting there.
    pub status: Status,
    /// The cost there on the fast engine, if that holds values rounded to f16.
    pub rounded: Option<f64>,
}

/// The rules in force. The first to be met stops a descent.
pub(in crate::train) struct Rules<'a> {
    pub most_epochs: usize,
    /// The status on reaching that many.
    pub at_limit: Status,
    pub target: Option<Target>,
    /// The textbook rule: the cost fell in one epoch, by less than this.
    pub decrease: Option<f64>,
    /// The epochs in a row that may gain no more than `least_gain` on the best cost, or on the best
    /// held-out loss if there is one.
    pub patience: Option<usize>,
    pub least_gain: f64,
    /// The share of the cost by which batches may move it about.
    pub batch_noise: f64,
    /// The held-out rows, if their loss is to stop it.
    pub validation: Option<&'a dyn Source>,
    pub reads: &'a Reads,
}

impl Rules<'_> {
    /// The optimality rule, unless costs are still those of rounded values.
    fn target_in_force(&self) -> Option<&Target> {
        let on_originals = self.reads.serving(Engine::Fast) == Engine::Exact;
        self.target.as_ref().filter(|target| target.rounded.is_none() || on_originals)
    }

    /// Goes on with the original values, once `cost` is as low as rounded ones can usefully bring it.
    pub(super) fn leave_rounded_values(&self, cost: f64, noise: f64) {
        if let Some(Target { rounded: Some(least), allowed, .. }) = self.target
            && cost <= least + allowed + 4.0 * noise
        {
            self.reads.finish_exactly();
        }
    }

    /// The highest cost that batches and rounding explain, in a descent that began at `first`.
    pub(super) fn highest_after(&self, first: f64, noise: f64) -> f64 {
        first * (1.0 + self.batch_noise) + noise
    }

    /// The status that the last of `costs` ends a descent with, if any. `noise` is its rounding.
    pub(super) fn on_costs(&self, costs: &[f64], noise: f64) -> Option<Status> {
        let (&cost, earlier) = costs.split_last()?;
        if !(..=1e6 * costs[0] + noise).contains(&cost) {
            return Some(Status::Diverged);
        }
        let highest = self.highest_after(costs[0], noise);
        // Logistic loss does not blow up. It bounces, and would do so up to the limit.
        if self.target.is_some()
            && costs.len() > 200
            && costs.iter().rev().take(100).all(|&cost| cost > highest)
        {
            return Some(Status::Diverged);
        }
        let fall = earlier.last().map(|before| before - cost);
        if self.decrease.zip(fall).is_some_and(|(least, fall)| (0.0..least).contains(&fall)) {
            return Some(Status::Finished);
        }
        let target = self.target_in_force()?;
        (cost + noise <= target.optimum.cost + 0.9 * target.allowed).then_some(target.status)
    }

    /// The optimality rule where costs are too coarse for it. By convexity J − J(optimum) is at most
    /// g·(position − optimum), which keeps its precision in f32.
    pub(super) fn on_gradient(
        &self,
        objective: &Objective<'_>,
        position: &Array1<f64>,
        cost: f64,
        noise: f64,
    ) -> Result<Option<Status>> {
        let Some(target) = self.target_in_force() else { return Ok(None) };
        if noise < 0.1 * target.allowed || cost > target.optimum.cost + target.allowed + 4.0 * noise
        {
            return Ok(None);
        }
        let point = objective.evaluate(Engine::Fast, position.clone())?;
        let way = position - &target.optimum.position;
        let gap = (point.gradient.dot(&way) + objective.l1_change(&target.optimum.position, &way))
            .min(point.cost);
        Ok((gap <= 0.8 * target.allowed).then_some(target.status))
    }
}
