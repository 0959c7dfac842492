//! The direct route for more columns than rows.
//!
//! The smallest optimum is a combination of the rows. With the columns scaled so that the penalty
//! is ½‖q‖², and Xᵀ = Q·R, put q = Q·a. Then X·q = Rᵀ·a and ‖q‖ = ‖a‖: the same problem on the
//! columns of Rᵀ, of which there are no more than rows.

use ndarray::{Array1, Array2, Axis, concatenate, s};

use super::certificate::Certificate;
use super::newton;
use crate::backend::Block;
use crate::data::{Data, Rows};
use crate::dataset::Dataset;
use crate::device::Device;
use crate::error::Result;
use crate::linalg::{Qr, column_norms};
use crate::status::Status;
use crate::train::coefficients::Coefficients;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective, Origin, Reads};
use crate::train::outcome::{Finding, Goal, Outcome};
use crate::train::problem::{Baseline, Problem};

/// The largest ratio of two cells of a column that goes into the factorisation.
const MAX_MAGNITUDE_RATIO: f64 = 1e9;
/// A column of Rᵀ that is shorter than this fraction of the longest is rounding error.
const MIN_LENGTH_RATIO: f64 = 1e-13;

/// The `objective` measures the features as they are stored.
pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let (rows, mut position) = (objective.rows(), objective.zero());
    let block = objective.gather(Engine::Exact, &Rows::all(rows))?;
    let (loss, has_extras) = (objective.loss(), block.extras.is_some());
    let (weights, offsets) = (block.weights(loss), block.offsets(loss));
    let Block { features, targets, .. } = block;
    let scaled = features.into_array();
    let gains: Vec<f64> = (0..position.len()).map(|j| objective.metric(j).sqrt().recip()).collect();
    // A column with huge cells among ordinary ones would lose the latter to centring, and to the rounding of R.
    let is_dominated = |j: usize| {
        let magnitudes = scaled.column(j - 1).into_iter().map(|u| u.abs()).filter(|&u| u > 0.0);
        let (smallest, largest) = magnitudes
            .fold((f64::INFINITY, 0.0), |(min, max): (f64, f64), u| (min.min(u), max.max(u)));
        smallest * MAX_MAGNITUDE_RATIO < largest
    };
    let (mut columns, dominated): (Vec<usize>, Vec<usize>) =
        objective.free_features().iter().partition(|&&j| !is_dominated(j));
    // The means are taken afresh: the rounding of the frame's would pass for one more direction.
    let mut shifts = objective.coordinates.shifts.slice(s![1..]).to_owned();
    if let Some(means) = scaled.mean_axis(Axis(0)).filter(|_| objective.problem.intercept) {
        columns.iter().for_each(|&j| shifts[j - 1] = -means[j - 1]);
    }
    let value = |row: usize, j: usize| (scaled[[row, j - 1]] + shifts[j - 1]) * gains[j];

    // A few columns on a far larger scale would drown the rest in R, so they stay as they are.
    // So do all, where so many are constant that the rest are no more than the rows.
    let size = |&j: &usize| objective.spread(j).sqrt() * gains[j];
    columns.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let ordinary = columns.get(rows).map_or(0.0, size);
    let (heavy, light) = columns.split_at(columns.partition_point(|j| size(j) > 1e3 * ordinary));
    let heavy = [heavy, &dominated].concat();

    let qr =
        (!light.is_empty()).then(|| Qr::from_fn(light.len(), rows, |k, row| value(row, light[k])));
    let spanning =
        qr.as_ref().map_or_else(|| Array2::zeros((rows, 0)), |qr| qr.r().reversed_axes());
    let lengths = column_norms(&spanning);
    let longest = lengths.fold(0.0, |most: f64, &length| most.max(length));
    let kept: Vec<usize> =
        (0..lengths.len()).filter(|&k| lengths[k] > MIN_LENGTH_RATIO * longest).collect();
    let apart = Array2::from_shape_fn((rows, heavy.len()), |(row, k)| value(row, heavy[k]));
    let features = concatenate![Axis(1), apart, spanning.select(Axis(1), &kept)];

    if objective.problem.intercept {
        position[0] = 0.0;
    }
    // The reduced problem's targets and cost are in this one's units.
    let (targets, offsets) = match loss.loss {
        own if own.is_of_residuals() => (targets - position[0] - offsets, Array1::zeros(rows)),
        own if own.has_classes() => (targets, offsets),
        _ => (targets * loss.scale + loss.centre, offsets + position[0]),
    };
    let (mut data, share) = (Data::new(features, targets)?, weights.sum() / rows as f64);
    if has_extras || offsets[0] != 0.0 {
        data = data.weighted(weights)?.with_offsets(offsets)?;
    }
    let (data, reads) = (Dataset::load(data, &Device::Cpu)?, Reads::default());
    let l2 = if objective.problem.l2 > 0.0 { share.recip() } else { 0.0 };
    let problem = Problem {
        l2,
        scaled: false,
        intercept_column: None,
        parameter: loss.parameter,
        ..objective.problem
    };
    let reduced = Objective::new(
        &data,
        problem,
        Baseline::new(&data, problem, &reads)?,
        Origin::Stored,
        &reads,
    );
    let inner =
        Goal { tolerance: 0.5 * goal.tolerance, trust_single: false, on_gpu: false, ..goal };
    let solved = newton::minimise(&reduced, inner, None, &mut monitor.unwatched())?;
    let solved = super::apply_fallback(&reduced, inner, solved, &mut monitor.unwatched())?;

    let Coefficients { intercept, values: coefficients, .. } =
        reduced.unscale(&solved.position).remove(0);
    let (of_heavy, of_kept) = coefficients.split_at(heavy.len());
    let mut mix = Array1::zeros(lengths.len());
    kept.iter().zip(of_kept).for_each(|(&k, &amount)| mix[k] = amount);
    let of_light = qr.map(|qr| qr.q_times(&mix.insert_axis(Axis(1)))).unwrap_or_default();
    for (&j, amount) in heavy.iter().chain(light).zip(of_heavy.iter().chain(&of_light)) {
        position[j] = amount * gains[j];
    }

    let reshifts = shifts - objective.coordinates.shifts.slice(s![1..]);
    position[0] += intercept + reshifts.dot(&position.slice(s![1..]));

    let point = objective.evaluate(Engine::Exact, position)?;
    monitor.record(point.cost);
    let lower_bound = solved
        .certificate
        .map(|certificate| (solved.cost - certificate.get_gap()) * reduced.cost_unit() * share);
    let mut outcome = match Certificate::from_lower_bound(objective, goal, point.cost, lower_bound)
    {
        Some(certificate) => certificate.conclude(point.position, point.cost),
        None if solved.certificate.is_none() => {
            Outcome::new(point.position, point.cost, solved.status)
        }
        None => {
            Outcome::new(point.position, point.cost, Status::NotConverged).with([Finding::Short(
                "the rows are too nearly dependent for f64; raise the l2 penalty".into(),
            )])
        }
    };
    let is_certified = outcome.certificate.is_some();
    let carry_over = |finding| match finding {
        Finding::Collinear(indices) if light.is_empty() => {
            Some(Finding::Collinear(indices.into_iter().map(|k| heavy[k - 1]).collect()))
        }
        Finding::Uncertified | Finding::IterationLimit(_) if !is_certified => Some(finding),
        _ => None,
    };
    outcome.findings.extend(solved.findings.into_iter().filter_map(carry_over));
    Ok(outcome)
}
