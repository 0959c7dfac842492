//! The default δ of Huber loss: 1.345 robust deviations of the residuals, which themselves depend on δ.

use ndarray::Array1;

use super::auto;
use super::monitor::Monitor;
use super::objective::{Engine, Objective, Origin, Reads};
use super::outcome::Goal;
use super::problem::{Baseline, Problem, locate_targets};
use crate::data::Rows;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::float::round_to;

/// δ over the median absolute residual. It keeps 95% of least squares' efficiency under normal noise.
const DELTA_A_MEDIAN: f64 = 1.345 / 0.674_489_750_196_081_7;
const LEAST_SAMPLE: usize = 20_000;
const MOST_SAMPLE_VALUES: f64 = 4e6;

/// Fits and measures in turn until δ settles. It does so in f64 on the CPU, so that every device has
/// the same cost, and rounds to three digits, so that the printed δ repeats the fit.
pub(super) fn delta(
    data: &Dataset<'_>,
    problem: Problem,
    reads: &Reads,
    monitor: &Monitor<'_>,
) -> Result<f64> {
    let frame = data.frame();
    let squared = Problem { loss: crate::Loss::Squared, ..problem };
    let whole =
        Objective::new(data, squared, Baseline::new(data, squared, reads)?, Origin::Stored, reads);
    let count = whole.rows_to_represent(50.0, 16.0).max(LEAST_SAMPLE);
    let most = ((MOST_SAMPLE_VALUES / frame.stored) as usize).max(1000);
    let settle = |mut objective: Objective<'_>| {
        let block = objective.gather(Engine::Exact, &Rows::sample(objective.rows(), most, 3))?;
        let (weights, targets) =
            (block.weights(objective.loss()), &block.targets - block.offsets(objective.loss()));
        let spread = |residuals: Array1<f64>| DELTA_A_MEDIAN * median(&residuals.abs(), &weights);
        // Where most residuals are 0, δ would be too, and the loss would lose its curvature.
        let first = Some(spread(&targets - median(&targets, &weights)))
            .filter(|&first| first > 0.0)
            .unwrap_or(1.0);
        // With few rows for their width, a fit can take them there for any δ.
        let least = first * if objective.rows() < 4 * objective.parameters() { 0.1 } else { 1e-4 };
        let (mut delta, mut position, goal) =
            (first, None, Goal { trust_single: false, may_copy: false, ..Goal::rough(1e-8, 25) });
        (objective.problem.loss, objective.baseline.criterion.loss) = (problem.loss, problem.loss);
        objective.baseline.start[0] = if problem.intercept {
            median(&targets, &weights)
        } else {
            objective.baseline.start[0]
        };
        objective.baseline.typical_residual = locate_targets(&block, objective.loss()).1;
        for _ in 0..40 {
            objective.baseline.criterion.parameter = delta;
            let cost = objective.evaluate(Engine::Fast, objective.start().0)?.cost;
            (objective.baseline.start_cost, objective.baseline.null_cost) = (cost, cost);
            let reached =
                auto::minimise(&objective, goal, position, &mut monitor.unwatched())?.position;
            let next =
                spread(&targets - &objective.hypotheses(&reached)(&block).column(0)).max(least);
            position = Some(reached);
            if (std::mem::replace(&mut delta, next) / next - 1.0).abs() < 1e-3
                || monitor.cancel.is_cancelled()
            {
                break;
            }
        }
        Ok(round_to(delta * objective.baseline.output.scale, 3))
    };
    if count.min(frame.rows()) <= most {
        whole.on_sample(Engine::Exact, &Rows::sample(frame.rows(), count, 3), settle)
    } else {
        settle(whole.clone())
    }
}

/// The weighted median. Where the weight splits evenly between two values, their mean.
fn median(values: &Array1<f64>, weights: &Array1<f64>) -> f64 {
    let mut pairs: Vec<(f64, f64)> = values.iter().copied().zip(weights.iter().copied()).collect();
    pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let reaching = |share: f64| {
        let mut left = share * weights.sum();
        pairs
            .iter()
            .find(|(_, weight)| {
                left -= weight;
                left < 0.0
            })
            .map_or(0.0, |&(value, _)| value)
    };
    reaching(0.5 - 1e-10).midpoint(reaching(0.5 + 1e-10))
}
