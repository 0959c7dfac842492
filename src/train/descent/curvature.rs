//! The two numbers that decide which learning rates are stable.

use ndarray::{Array1, Zip};

use crate::backend::Precision;
use crate::backend::cpu::Cpu;
use crate::data::{Features, Rows};
use crate::error::{Error, Result};
use crate::linalg::{largest_eigenvalue, norm};
use crate::loss::{Criterion, Loss};
use crate::train::objective::{Engine, Objective, Reads};

/// The most values in a sample.
const SAMPLE_VALUES: usize = 1 << 21;

/// How much the loss can bend, in the scaled coordinates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Curvature {
    /// λ: the most that the mean loss can. Descent on all rows is stable up to 2/λ.
    pub overall: f64,
    /// R²: how much one row's loss can, weighted towards the rows that matter: E‖x‖⁴ / E‖x‖². A
    /// batch of B rows adds R²/B to λ.
    pub by_row: f64,
}

impl Curvature {
    /// A loss with no largest curvature is measured for the way from `position` to each row's target.
    pub fn measure(
        objective: &Objective<'_>,
        gains: &Array1<f64>,
        position: &Array1<f64>,
    ) -> Result<Self> {
        let (frame, shifts, total, loss) =
            (objective.frame(), &objective.coordinates.shifts, objective.rows(), objective.loss());
        let rows =
            Rows::sample(total, (SAMPLE_VALUES / (frame.stored as usize + 1)).clamp(1, 4096), 2);
        let mut block = objective.gather(Engine::Fast, &rows)?;
        let (most, mut weights) = (loss.loss.largest_curvature(), block.weights(loss));
        if most.is_none() {
            let z = block.hypothesis(loss, &objective.coordinates.model(position));
            Zip::from(&mut weights).and(&z).and(&block.targets).for_each(|weight, &z, &target| {
                let point = loss.at(z, target);
                *weight *= (point.curvature + point.slope.abs()).min(1e100);
            });
            block = block.reweighted(&weights);
        }
        let (lengths, mean_weight) = (
            squared_lengths(&block.features, shifts, gains) * &weights,
            weights.mean().unwrap_or(1.0),
        );

        // A sample misses the furthest values, each of which makes at least one row that long.
        let furthest = |j: usize| (objective.furthest(j + 1) * gains[j + 1]).powi(2) * mean_weight;
        let missed = if rows.len() < total {
            (0..frame.width()).map(|j| furthest(j).powi(2)).sum::<f64>() / total as f64
        } else {
            0.0
        };
        let mean_length = lengths.mean().unwrap_or(0.0).max(f64::MIN_POSITIVE);
        let weighted = (lengths.dot(&lengths) / rows.len() as f64 + missed) / mean_length;
        // Even the longest row must not overshoot by more than it corrects. It cannot blow up a loss
        // whose slope is bounded, so there it counts for less.
        let longest =
            (0..frame.width()).map(furthest).chain(lengths.iter().copied()).fold(0.0, f64::max);
        let is_bounded =
            loss.loss.has_probabilities() || matches!(loss.loss, Loss::Huber | Loss::Hinge);
        let by_row =
            if is_bounded { weighted.min(8.0 * mean_length) } else { weighted.max(longest / 4.0) };

        let (sample, reads) = (Cpu::on_block(block, frame, Precision::Double), Reads::default());
        let mut squared = objective.clone();
        if most.is_none()
            || objective.rows_to_represent(4.0, 16.0) <= rows.len()
            || rows.len() == total
        {
            squared = Objective { fast: &sample, exact: &sample, reads: &reads, ..squared };
        }
        let most = most.unwrap_or(1.25);
        let curvature = Self {
            overall: most * largest_of_squared_loss(squared, gains)?,
            by_row: most * by_row,
        };
        if !(curvature.overall + curvature.by_row).is_finite() {
            return Err(Error::Data("the columns are too large for any learning rate; scale them, or use the auto solver".into()));
        }
        Ok(curvature)
    }
}

/// Σ ((u + shift)·gain)² for each row: that of a row of zeros, and what its stored values change.
fn squared_lengths(x: &Features<'_>, shifts: &Array1<f64>, gains: &Array1<f64>) -> Array1<f64> {
    let (square, head) = (
        |index: usize, u: f64| ((u + shifts[index]) * gains[index]).powi(2),
        x.dense.columns() + 1,
    );
    let of_zeros =
        square(0, 1.0) + (head..gains.len()).map(|index| square(index, 0.0)).sum::<f64>();
    Array1::from_shape_fn(x.rows(), |row| {
        let dense = (1..head).map(|index| square(index, x.dense.get(row, index - 1)));
        let entries = x.sparse.iter().flat_map(|sparse| sparse.row(row));
        of_zeros
            + dense
                .chain(entries.map(|(j, u)| square(head + j, u) - square(head + j, 0.0)))
                .sum::<f64>()
    })
}

/// The gradient of squared loss is linear, so its change along a vector is the Hessian's product.
fn largest_of_squared_loss(mut objective: Objective<'_>, gains: &Array1<f64>) -> Result<f64> {
    objective.baseline.criterion = Criterion {
        fold: objective.loss().fold,
        offset_gain: 0.0,
        ..Criterion::new(Loss::Squared, 0.0)
    };
    objective.coordinates.penalties.fill(0.0);
    let at_zero = objective.evaluate(Engine::Fast, Array1::zeros(gains.len()))?.gradient;
    let times_hessian = |vector: &Array1<f64>| {
        let step = vector * gains;
        let length = norm(&objective.coordinates.model(&step)).max(f64::MIN_POSITIVE);
        let gradient = objective.evaluate(Engine::Fast, step / length)?.gradient;
        Ok::<_, Error>((gradient - &at_zero) * length * gains)
    };
    Ok(largest_eigenvalue(gains.len(), 12, times_hessian)?.0.max(1e-300))
}
