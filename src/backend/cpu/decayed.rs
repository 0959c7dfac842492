//! Plain steps on single sparse rows, where the L2 penalty takes the same share of every coordinate. That is so
//! on unscaled columns, and with no such penalty. A position is then `scale`·v for one common scale, and a step
//! only has to change the v of its row's columns. This is several times as fast as `lazy`, and exact at any rates.

use super::kernels::prefetch;
use crate::backend::{Descent, Runner, Step};

/// The scale is taken into every v below this, since sums of positions lose digits as it falls.
const LEAST_SCALE: f64 = 1e-3;

pub(super) struct Decayed {
    /// The index of the first cell.
    first: usize,
    cells: Vec<Cell>,
    /// One for each cell, or none without an L1 penalty.
    pulls: Vec<Pull>,
    /// A cell's positions after each step so far add up to v·Σscale − lag. None unless that sum is wanted.
    lags: Vec<f64>,
    /// The share that a step at the rate 1 takes.
    decay: f64,
    scale: f64,
    now: Time,
}

struct Cell {
    v: f64,
    rate: f64,
}

/// The L1 penalty has taken `strength`·Σ(rate/scale) off |v| since it was `applied`.
struct Pull {
    strength: f64,
    applied: Time,
}

/// Sums over the steps so far.
#[derive(Clone, Copy, Default)]
struct Time {
    scales: f64,
    rates_over_scales: f64,
}

impl Decayed {
    /// The coordinates from `first` on, if the steps and their penalties allow it.
    pub fn new(descent: &Descent<'_>, runner: &Runner, first: usize) -> Option<Self> {
        let (own, coordinates) = (first..runner.position.len(), descent.coordinates);
        let rate = |index: usize| descent.rates[index] * runner.learning_rate;
        let decay_of = |index: usize| rate(index) * coordinates.penalties[index];
        let decay = own.clone().map(decay_of).fold(0.0, f64::max);
        let is_alike = |index: usize| {
            decay_of(index) >= decay * (1.0 - 1e-14)
                || (rate(index) == 0.0 && runner.position[index] == 0.0)
        };
        // A step's share of the work of rescaling must stay like that of some entries.
        let most = (1e3 / own.len() as f64).min(0.1);
        let is_plain = |step: &Step| step.is_plain() && step.rate * decay < most.min(step.ceiling);
        if own.is_empty() || !descent.steps.iter().all(is_plain) || !own.clone().all(is_alike) {
            return None;
        }
        let has_l1 = own.clone().any(|index| coordinates.l1[index] > 0.0);
        let cell = |index| Cell { v: runner.position[index], rate: rate(index) };
        let pull = |index| Pull {
            strength: rate(index) * coordinates.l1[index],
            applied: Time::default(),
        };
        Some(Self {
            first,
            cells: own.clone().map(cell).collect(),
            lags: vec![0.0; if descent.averages { own.len() } else { 0 }],
            pulls: own.filter(|_| has_l1).map(pull).collect(),
            decay,
            scale: 1.0,
            now: Time::default(),
        })
    }

    /// Asks for the cells of a row that is to come.
    #[inline(always)]
    pub fn prefetch(&self, entries: &[(usize, f64)]) {
        let cells = self.cells.as_ptr().wrapping_sub(self.first);
        entries.iter().for_each(|&(index, _)| prefetch(cells.wrapping_add(index), 0));
    }

    /// The product of a row's `entries` with the positions.
    #[inline(always)]
    pub fn hypothesis(&mut self, entries: &[(usize, f64)]) -> f64 {
        let (first, cells) = (self.first, &mut self.cells[..]);
        if !self.pulls.is_empty() {
            for &(index, _) in entries {
                let index = index - first;
                self.pulls[index].apply(&mut cells[index], self.lags.get_mut(index), self.now);
            }
        }
        // Sums take turns, so that no addition waits for the one before.
        let mut sums = [0.0; 3];
        for &(index, value) in entries {
            sums = [sums[1], sums[2], sums[0] + value * cells[index - first].v];
        }
        self.scale * (sums[0] + sums[1] + sums[2])
    }

    /// Takes `step` on that row.
    #[inline(always)]
    pub fn advance(&mut self, step: &Step, entries: &[(usize, f64)], residual: f64) {
        self.scale *= 1.0 - self.decay * step.rate;
        let (rate, before) = (step.rate / self.scale, self.now.scales);
        let (factor, first, cells) =
            (rate * step.trust * residual, self.first, &mut self.cells[..]);
        for &(index, value) in entries {
            let cell = &mut cells[index - first];
            let change = factor * value * cell.rate;
            cell.v -= change;
            if let Some(lag) = self.lags.get_mut(index - first) {
                *lag -= change * before;
            }
        }
        self.now.scales += self.scale;
        self.now.rates_over_scales += rate;
        if self.scale < LEAST_SCALE {
            self.rescale();
        }
    }

    /// Makes each v its position, and each lag the negative sum of its positions.
    fn rescale(&mut self) {
        for (index, pull) in self.pulls.iter_mut().enumerate() {
            pull.apply(&mut self.cells[index], self.lags.get_mut(index), self.now);
            pull.applied = Time::default();
        }
        self.lags
            .iter_mut()
            .zip(&self.cells)
            .for_each(|(lag, cell)| *lag -= cell.v * self.now.scales);
        self.cells.iter_mut().for_each(|cell| cell.v *= self.scale);
        (self.scale, self.now) = (1.0, Time::default());
    }

    /// Writes the coordinates to `runner`, after this many `steps`.
    pub fn store(mut self, runner: &mut Runner, steps: usize) {
        self.rescale();
        for (index, lag) in (self.first..).zip(self.lags) {
            runner.excursions[index] = -lag - steps as f64 * runner.position[index];
        }
        (self.first..).zip(self.cells).for_each(|(index, cell)| runner.position[index] = cell.v);
    }
}

impl Pull {
    /// Moves `cell` towards 0. For the sum of positions, that counts as happening halfway to where it ended.
    #[inline(always)]
    fn apply(&mut self, cell: &mut Cell, lag: Option<&mut f64>, now: Time) {
        let reach = self.strength * (now.rates_over_scales - self.applied.rates_over_scales);
        let taken = if cell.v.abs() < reach { cell.v.abs() } else { reach };
        let change = taken.copysign(cell.v);
        cell.v -= change;
        if let Some(lag) = lag {
            let halfway = 0.5 * (now.scales - self.applied.scales) * taken / (reach + 1e-300);
            *lag -= change * (self.applied.scales + halfway);
        }
        self.applied = now;
    }
}
