//! A starting point from a fit to a small sample. It saves the first few passes, in which a solver
//! only finds out roughly where the optimum is.

use ndarray::Array1;

use super::newton;
use crate::data::Rows;
use crate::error::Result;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::Goal;

/// The largest sample, in values.
const MOST_VALUES: f64 = 4e6;

/// `None` where a sample that represents the data would not be small.
pub(super) fn guess(
    objective: &Objective<'_>,
    monitor: &Monitor<'_>,
) -> Result<Option<Array1<f64>>> {
    let (total, count) = (objective.rows(), objective.rows_to_represent(20.0, 16.0).max(2000));
    if count > total / 6 || count as f64 * objective.frame().stored >= MOST_VALUES {
        return Ok(None);
    }
    objective.on_sample(Engine::Fast, &Rows::sample(total, count, 1), |mut small| {
        // A weak penalty keeps a sample that happens to be separable or collinear from running off.
        let weak = if objective.loss().is_quadratic() { 1e-8 } else { 0.05 / count as f64 };
        for &index in objective.free_features() {
            small.coordinates.penalties[index] +=
                weak * objective.frame().columns[index - 1].deviation.powi(2);
        }
        small.problem.l2 = small.problem.l2.max(weak);
        let (goal, start) = (
            Goal::rough(0.3 * objective.parameters() as f64 / count as f64, 8),
            Some(small.start().0),
        );
        Ok(Some(newton::minimise(&small, goal, start, &mut monitor.unwatched())?.position))
    })
}
