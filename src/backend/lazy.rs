//! Coordinates that a step moves only if its batch has their column, so that it costs the batch's
//! entries and not the width. Twin: `shaders/sparse/lazy.wgsl`.
//!
//! In between, only the penalty λ acts: each step multiplies the position by 1 − r·λ. Those steps
//! are made up at once, at their mean rate r, which is exact for a constant rate. AdaGrad's
//! divisor is held at the mean of its first and its last value.

use super::{Descent, Runner, Step};
use crate::data::Frame;
use crate::float::{exp, ln_1p};

/// Up to this many sparse columns, moving them all is as fast as tracking them.
pub(crate) const EAGER_COLUMNS: usize = 1024;

impl Descent<'_> {
    /// How many coordinates, from the first on, every step must move. Momentum moves them all, and
    /// a shift gives its coordinate a gradient in every batch.
    pub(super) fn eager_coordinates(&self, frame: &Frame) -> usize {
        if frame.width() - frame.dense <= EAGER_COLUMNS
            || self.steps.iter().any(|step| step.momentum != 0.0 || step.carry != 0.0)
        {
            return frame.width() + 1;
        }
        let shifted = self.coordinates.shifts.iter().rposition(|&shift| shift != 0.0);
        shifted.unwrap_or(0).max(frame.dense) + 1
    }
}

/// The steps of a call, with the sum of the rates before each and after the last.
pub(super) struct Timeline<'a> {
    steps: &'a [Step],
    pub elapsed: Vec<f64>,
}

impl<'a> Timeline<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        let sums = steps.iter().scan(0.0, |sum, step| {
            *sum += step.rate;
            Some(*sum)
        });
        Self { steps, elapsed: [0.0].into_iter().chain(sums).collect() }
    }
}

/// One cache line.
#[repr(align(64))]
pub(super) struct Lazy {
    pub position: f64,
    /// The batch's Σ residual·u so far.
    pub sum: f64,
    /// The steps that it has taken.
    pub steps: u32,
    second: f64,
    /// The sum of its positions after each of those.
    positions: f64,
    rate: f64,
    epsilon: f32,
    penalty: f64,
    l1: f64,
}

impl Lazy {
    /// The coordinate at `index`, at the start of a call.
    pub fn new(descent: &Descent<'_>, runner: &Runner, index: usize) -> Self {
        Self {
            position: runner.position[index],
            sum: 0.0,
            steps: 0,
            second: runner.second[index],
            positions: 0.0,
            rate: descent.rates[index] * runner.learning_rate,
            epsilon: descent.epsilons[index] as f32,
            l1: descent.coordinates.l1[index],
            penalty: descent.coordinates.penalties[index],
        }
    }

    /// Makes up the steps before step `now`, for the coordinates at these `indices`. They are taken
    /// side by side, in SIMD lanes.
    #[inline(always)]
    pub fn catch_up(all: &mut [Self], indices: &[usize], timeline: &Timeline<'_>, now: usize) {
        const LANES: usize = 16;
        let Step { weight, ceiling, .. } = timeline.steps[0];
        for indices in indices.chunks(LANES) {
            let [mut count, mut rate, mut lost, mut left, mut series] = [[0.0; LANES]; 5];
            for (lane, own) in indices.iter().map(|&index| &all[index]).enumerate() {
                count[lane] = f64::from(now as u32 - own.steps);
                lost[lane] = own.penalty;
                rate[lane] =
                    own.rate * (timeline.elapsed[now] - timeline.elapsed[own.steps as usize]);
                if weight > 0.0 {
                    let pull = own.penalty * own.position;
                    let [first, last] =
                        [1.0, count[lane]].map(|steps| (own.second + steps * pull * pull).sqrt());
                    rate[lane] /= 0.5 * (first + last) + f64::from(own.epsilon) + 1e-30;
                }
            }
            // With ρ = 1 − lost: ρᵏ, and 1 + ρ + … + ρᵏ⁻¹, by its series where the formula would cancel.
            for lane in 0..LANES {
                let count = count[lane];
                let mean = rate[lane] / if count > 0.0 { count } else { 1.0 };
                rate[lane] = if mean * lost[lane] < ceiling { mean } else { ceiling / lost[lane] };
                lost[lane] *= rate[lane];
                left[lane] = exp(count * ln_1p(-lost[lane]));
                let near = count * (1.0 - 0.5 * (count - 1.0) * lost[lane]);
                series[lane] =
                    if count * lost[lane] < 1e-5 { near } else { (1.0 - left[lane]) / lost[lane] };
            }
            for (lane, &index) in indices.iter().enumerate() {
                let (own, lost, mut left, mut series) =
                    (&mut all[index], lost[lane], left[lane], series[lane]);
                if lost > 0.5 {
                    left = (1.0 - lost).max(0.0).powf(count[lane]);
                    series = (1.0 - left) / lost;
                }
                if weight > 0.0 {
                    own.second +=
                        (own.penalty * own.position).powi(2) * series * (1.0 + left) / (2.0 - lost);
                }
                let (shrunk, taken) = ((own.position * left).abs(), rate[lane] * own.l1 * series);
                let mut positions = own.position * (1.0 - lost) * series;
                if taken > 0.0 {
                    // An L1 penalty takes it along a line to 0, where it stays.
                    positions = (positions
                        - taken.min(shrunk).copysign(own.position) * 0.5 * (count[lane] + 1.0))
                        * (shrunk / taken).min(1.0);
                }
                own.positions += positions;
                (own.position, own.steps) =
                    ((shrunk - taken).max(0.0).copysign(own.position), now as u32);
            }
        }
    }

    /// Takes `step`, which [`steps`](Self::steps) already counts, for a batch of this many rows.
    #[inline(always)]
    pub fn advance(&mut self, step: &Step, rows: usize) {
        let gradient = std::mem::take(&mut self.sum) * (step.trust / rows as f64)
            + self.penalty * self.position;
        let (moments, limits) = (
            (&mut 0.0, &mut self.second),
            [self.rate, f64::from(self.epsilon), self.penalty.recip(), self.l1],
        );
        self.position = if step.weight > 0.0 {
            step.take::<f64, true>(self.position, gradient, moments, limits)
        } else {
            step.take::<f64, false>(self.position, gradient, moments, limits)
        };
        self.positions += self.position;
    }

    /// Writes it to `runner`, once it has caught up with the end of the call.
    pub fn store(&self, runner: &mut Runner, index: usize) {
        runner.excursions[index] = self.positions - f64::from(self.steps) * runner.position[index];
        (runner.position[index], runner.second[index]) = (self.position, self.second);
    }
}
