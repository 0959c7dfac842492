//! How large things are under an [`Objective`]: columns, steps, rounding, and a sample that will do.

use ndarray::{ArrayRef1, ArrayView1};

use super::objective::Objective;
use crate::backend::Precision;
use crate::loss::Loss;

impl Objective<'_> {
    /// The rows that a sample needs to have `a_parameter` rows' worth for each parameter, and
    /// `a_rarity` rows like the most unusual value of any column.
    pub fn rows_to_represent(&self, a_parameter: f64, a_rarity: f64) -> usize {
        // A rare class, or a target that is mostly 0, leaves each row less to tell.
        let worth = match self.problem.loss.largest_curvature() {
            Some(most) => self.starting_curvature() / most,
            None if self.problem.loss.has_log_link() => (2.0
                / (1.0 + (self.loss().scale * self.frame().targets.deviation).powi(2)))
            .min(1.0),
            None => 1.0,
        };
        // A value k deviations from the mean counts as one in k², as the ones of a 0/1 column are.
        let varying = self.frame().columns.iter().filter(|column| column.deviation > 0.0);
        let furthest =
            varying.map(|c| (c.max - c.mean).max(c.mean - c.min) / c.deviation).fold(1.0, f64::max);
        (a_parameter * self.free.len() as f64 / worth).max(a_rarity * furthest * furthest) as usize
    }

    /// The mean square of what a block's entry multiplies, about the mean where there is an
    /// intercept. Its root makes a coefficient a standardised one.
    pub fn spread(&self, index: usize) -> f64 {
        let Some(column) = index.checked_sub(1).map(|j| self.frame().columns[j]) else {
            return 1.0;
        };
        let offset =
            if self.problem.intercept { 0.0 } else { column.mean + self.coordinates.shifts[index] };
        column.deviation * column.deviation + offset * offset
    }

    /// The largest magnitude of the feature that a block's entry multiplies.
    pub fn furthest(&self, index: usize) -> f64 {
        let (column, shift) = (self.frame().columns[index - 1], self.coordinates.shifts[index]);
        (column.min + shift).abs().max((column.max + shift).abs())
    }

    /// A feature's weight in the norm by which, of positions that fit equally well, the smallest is chosen.
    pub fn metric(&self, index: usize) -> f64 {
        if self.problem.l2 > 0.0 {
            self.coordinates.penalties[index].max(1e-200)
        } else {
            self.spread(index)
        }
    }

    /// An upper bound, from the columns' ranges, on how far `step` moves any row's z.
    pub fn bound_predictor_change(&self, step: &ArrayRef1<f64>) -> f64 {
        let of_block = |block: ArrayView1<'_, f64>| {
            let model = self.coordinates.model(&block);
            let moved =
                |index: usize| model[index].abs() * self.frame().columns[index - 1].magnitude();
            let others = 1..self.categories.first().map_or(model.len(), |first| first.start);
            let by_category =
                self.categories.iter().map(|levels| levels.clone().map(moved).fold(0.0, f64::max));
            model[0].abs() + others.map(moved).chain(by_category).sum::<f64>()
        };
        self.blocks(step).map(of_block).reduce(f64::max).expect("there are blocks")
    }

    /// An upper bound on J − J* at a point of this `cost`: the cost itself, if the loss is never negative.
    pub fn bound_gap_by_cost(&self, cost: f64) -> f64 {
        if self.baseline.is_nonnegative { cost } else { f64::INFINITY }
    }

    /// A predicted `cost`, raised to 0 if the loss is never negative.
    pub fn clamp_cost(&self, cost: f64) -> f64 {
        if self.baseline.is_nonnegative { cost.max(0.0) } else { cost }
    }

    /// The size of a `cost`, as tolerances see it. Under Huber loss one huge target can make the cost
    /// arbitrarily large without moving the optimum, so there it is limited to what ordinary rows give.
    pub fn compute_cost_magnitude(&self, cost: f64) -> f64 {
        /// The limit, as a multiple of the loss of a typical residual.
        const MAX_LOSS_RATIO: f64 = 100.0;
        let delta = self.loss().parameter;
        match self.problem.loss {
            Loss::Huber => {
                cost.clamp(0.0, MAX_LOSS_RATIO * delta * (delta + self.baseline.typical_residual))
            }
            _ if self.baseline.is_nonnegative => cost.max(0.0),
            _ => cost.abs().max(self.baseline.typical_loss),
        }
    }

    /// The size of J₀, as tolerances see it.
    pub fn compute_null_cost_magnitude(&self) -> f64 {
        self.compute_cost_magnitude(self.null_cost())
    }

    /// The squared rounding error of a z that lies at the target's centre, as a solver's cost.
    pub fn compute_rounding_cost(&self) -> f64 {
        let output = self.baseline.output;
        (0.5 * f64::EPSILON * output.centre / output.scale).powi(2)
    }

    /// The rounding error of a row's z at `position`.
    pub fn rounding(&self, precision: Precision, position: &ArrayRef1<f64>) -> f64 {
        let (frame, shifts) = (self.frame(), &self.coordinates.shifts);
        // A row has few of the sparse columns, and each counts for its mean.
        let share = |index: usize| {
            if index <= frame.dense { 1.0 } else { frame.columns[index - 1].mean.abs() }
        };
        let of_block = |block: ArrayView1<'_, f64>| {
            (0..block.len())
                .map(|index| block[index].abs() * (share(index) + shifts[index].abs()))
                .sum::<f64>()
        };
        let offset = frame.largest_offset * self.loss().offset_gain;
        precision.epsilon()
            * (self.baseline.get_predictor_unit()
                + offset
                + self.blocks(position).map(of_block).fold(0.0, f64::max))
    }

    /// The rounding error of the `cost` at `position`: that of the sum, and that of each z.
    pub fn noise(&self, precision: Precision, position: &ArrayRef1<f64>, cost: f64) -> f64 {
        let cost =
            if self.baseline.is_nonnegative { cost } else { self.compute_cost_magnitude(cost) };
        let z_error = self.rounding(precision, position);
        let on_a_parabola = (2.0 * self.starting_curvature() * cost).sqrt() + z_error;
        let slope = match self.problem.loss {
            Loss::Logistic | Loss::Softmax => cost.min(1.0),
            Loss::Huber => on_a_parabola.min(self.loss().parameter),
            _ => on_a_parabola,
        };
        32.0 * precision.epsilon() * cost + 2.0 * z_error * slope
    }
}
