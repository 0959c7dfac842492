//! L-BFGS with a diagonal preconditioner, for data too wide for a Hessian.
//!
//! The cost bends at least as much as its penalty, so J − J* ≤ Σ gⱼ² / (2·penaltyⱼ). An L1 penalty keeps
//! Σ l1ⱼ·|pⱼ| below J, here and at the optimum, so J − J* ≤ 2·J·max |gⱼ| / l1ⱼ, for the least subgradient g.
//! Neither covers a coefficient without a penalty, so they only say when to ask for a certificate.

use ndarray::{Array1, ArrayRef1, Zip};

use super::certificate::{Certificate, Correction};
use super::factor::scatter;
use super::jacobi::Jacobi;
use super::walk::{Plan, Walk};
use super::{conjugate, interior_point};
use crate::backend::Precision;
use crate::coordinates::Coordinates;
use crate::data::Rows;
use crate::error::Result;
use crate::loss::Loss;
use crate::solver::{least_slope, orthant_step};
use crate::status::Status;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::{Goal, Outcome};

/// The factor by which the estimated gap must fall after a failed certificate, before the next.
const RETRY_GAP_RATIO: f64 = 10.0;
/// The failed certificates after which this strategy gives up.
const MAX_CERTIFICATE_FAILURES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A direct route follows if this one cannot show that it is done.
    FirstTry,
    /// No direct route follows, so a certificate is tried even where the penalty alone gives none.
    Alone,
    /// As a first try, with steps that stay in the span of the rows.
    InRowSpace,
}

enum Preconditioner {
    /// The inverse of the diagonal.
    Fixed(Array1<f64>),
    Fresh(Box<Jacobi>),
}

impl Preconditioner {
    fn solve(&self, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        match self {
            Self::Fixed(inverse) => gradient.to_owned() * inverse,
            Self::Fresh(jacobi) => jacobi.solve(gradient),
        }
    }

    fn inverse_diagonal(&self) -> Array1<f64> {
        match self {
            Self::Fixed(inverse) => inverse.clone(),
            Self::Fresh(jacobi) => jacobi.inverse_diagonal(),
        }
    }
}

pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    role: Role,
    start: Array1<f64>,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let is_uneven = objective.frame().is_sparse() || objective.outputs() > 1;
    let mut preconditioner = match is_uneven && role != Role::InRowSpace {
        true => Preconditioner::Fresh(Jacobi::new(objective)?.into()),
        false => Preconditioner::Fixed(inverse_diagonal(objective)),
    };
    let (mut stalls, mut lowest) = (0, f64::INFINITY);
    let mut walk = Walk::new(objective, goal, Engine::Fast, start)?;
    if is_sparse_ridge(objective) {
        let excess = |walk: &Walk<'_>| {
            let gap = gap(walk, &walk.point.gradient, role);
            gap / walk.allowed(gap)
        };
        conjugate::approach(&mut walk, |gradient| preconditioner.solve(gradient), excess, monitor)?;
    }
    let (l1, is_smooth) = (objective.tile(&objective.coordinates.l1), objective.problem.l1 == 0.0);
    let max_iterations = if goal.has_fallback {
        interior_point::estimate_cost_in_passes(objective)
    } else {
        usize::MAX
    };
    let mut failure_count = 0;
    let mut max_gap = f64::INFINITY;
    walk.follow(monitor, |walk| {
        if let Preconditioner::Fresh(jacobi) = &mut preconditioner
            && jacobi.keep_fresh(walk)?
        {
            walk.lbfgs.forget();
            (lowest, walk.last_length) = (f64::INFINITY, 1.0);
        }
        let precondition = |gradient: &ArrayRef1<f64>| {
            let mut step = preconditioner.solve(gradient);
            objective.centre(&mut step, 0..if is_smooth { objective.size() } else { 1 });
            step
        };
        let gradient = &Zip::from(&walk.point.position)
            .and(&walk.point.gradient)
            .and(&l1)
            .map_collect(|&p, &g, &l1| least_slope(p, g, l1));
        let gap = gap(walk, gradient, role);
        let size = gradient.dot(&precondition(gradient));
        stalls = if walk.cost_fell || size < lowest { 0 } else { stalls + 1 };
        lowest = lowest.min(size);
        let stalled = stalls >= 25.max(walk.iterations / 4) || walk.last_length == 0.0;

        let margin =
            if walk.precision == Precision::Single && !goal.trust_single { 0.25 } else { 1.0 };
        let done = gap <= max_gap.min(margin * walk.allowed(gap));
        if done && !goal.prove {
            return Ok(Plan::Stop(walk.stop(Status::Finished)));
        }
        // A direct route reaches full precision.
        if goal.polish && role != Role::Alone && (done || stalled) {
            return Ok(Plan::Stop(walk.stop(Status::NotConverged)));
        }
        if walk.precision == Precision::Single && (stalled || (done && !walk.is_trusted())) {
            (stalls, lowest) = (0, f64::INFINITY);
            return walk.remeasure_exactly().map(|()| Plan::Reconsider);
        }
        if done {
            if let Some(certificate) = certify(walk, role, &precondition)? {
                return Ok(Plan::Stop(
                    certificate.conclude(walk.point.position.clone(), walk.point.cost),
                ));
            }
            failure_count += 1;
            max_gap = gap / RETRY_GAP_RATIO;
        }
        if stalled || failure_count >= MAX_CERTIFICATE_FAILURES || walk.iterations >= max_iterations
        {
            return Ok(Plan::Stop(walk.give_up()));
        }
        if !is_smooth {
            let step = orthant_step(
                &walk.point,
                &l1,
                &preconditioner.inverse_diagonal(),
                &walk.lbfgs,
                precondition,
            );
            return Ok(Plan::Step(step, None));
        }
        let calibration = walk.lbfgs.calibration(precondition);
        Ok(Plan::Step(walk.lbfgs.direction(gradient, |g| precondition(g) * calibration), None))
    })
}

/// Under a penalty, only the intercepts' dual constraint needs a correction, and a few rows can make it.
/// Otherwise the correction is a least-squares problem over all rows and columns, as hard as the fit.
fn certify(
    walk: &Walk<'_>,
    role: Role,
    precondition: &dyn Fn(&ArrayRef1<f64>) -> Array1<f64>,
) -> Result<Option<Certificate>> {
    /// The sample has one row in this many.
    const SAMPLE_DIVISOR: usize = 64;
    const MIN_SAMPLE_SIZE: usize = 32;
    const MAX_INTERCEPT_READS: usize = 16;
    const MIN_FULL_READS: usize = 50;

    let Walk { objective, goal, point, .. } = walk;
    let mut certificate = Certificate::from_cost(objective, *goal, point.cost);
    let mut attempts = Vec::new();
    if objective.problem.is_penalised() {
        let sample_size = (objective.rows() / SAMPLE_DIVISOR).max(MIN_SAMPLE_SIZE);
        attempts.push((sample_size, None, MAX_INTERCEPT_READS));
        if sample_size < objective.rows() {
            attempts.push((objective.rows(), None, MAX_INTERCEPT_READS));
        }
    }
    if role == Role::Alone && objective.problem.l1 == 0.0 {
        attempts.push((objective.rows(), Some(precondition), walk.iterations.max(MIN_FULL_READS)));
    }
    for (row_count, preconditioner, max_read_count) in attempts {
        if certificate.is_none() {
            let correction = Correction {
                rows: &Rows::sample(objective.rows(), row_count, 0),
                step: Array1::zeros(point.position.len()),
                preconditioner,
                is_regular: false,
                collinear_indices: &[],
                max_read_count,
            };
            certificate = Certificate::from_row_gaps(objective, *goal, point, correction)?;
        }
    }
    Ok(certificate)
}

/// Whether sparse least squares has directions that change no z, and a penalty so weak that steps by the
/// diagonal, which stray into them, would take long to come back.
pub(super) fn would_stray(objective: &Objective<'_>) -> bool {
    is_sparse_ridge(objective) && is_underdetermined(objective) && {
        let first = objective.free_features()[0];
        mean_eigenvalue(objective) * objective.metric(first)
            > 300.0 * objective.coordinates.penalties[first]
    }
}

fn is_sparse_ridge(objective: &Objective<'_>) -> bool {
    let problem = objective.problem;
    objective.frame().is_sparse()
        && problem.loss == Loss::Squared
        && problem.l2 > 0.0
        && problem.l1 == 0.0
}

fn is_underdetermined(objective: &Objective<'_>) -> bool {
    objective.free_features().len() > objective.rows() && objective.problem.l1 == 0.0
}

fn loss_diagonal(objective: &Objective<'_>, index: usize) -> f64 {
    objective.starting_curvature() * objective.spread(index)
}

/// That of the loss's Hessian in the span of the rows, under the penalty's metric.
fn mean_eigenvalue(objective: &Objective<'_>) -> f64 {
    let own = |&index: &usize| loss_diagonal(objective, index) / objective.metric(index);
    objective.free_features().iter().map(own).sum::<f64>() / objective.rows() as f64
}

fn inverse_diagonal(objective: &Objective<'_>) -> Array1<f64> {
    // With more columns than rows, most directions change no z. Steps in proportion to the metric
    // never enter them, which is faster and ends on the smallest optimum.
    let common = is_underdetermined(objective).then(|| mean_eigenvalue(objective));
    let diagonal = |&index: &usize| {
        let of_loss = match common {
            Some(eigenvalue) if index > 0 => objective.metric(index) * eigenvalue,
            _ => loss_diagonal(objective, index),
        };
        of_loss + objective.coordinates.penalties[index]
    };
    let inverse: Array1<f64> = objective.free.iter().map(diagonal).map(f64::recip).collect();
    scatter(&inverse, &objective.free, objective.frame().width() + 1)
}

/// An estimate of J − J*, where `slopes` is the least subgradient. Under a penalty it is about twice the duality gap.
fn gap(walk: &Walk<'_>, slopes: &Array1<f64>, role: Role) -> f64 {
    let objective = walk.objective;
    let cost = walk.get_cost_magnitude();
    let (quadratic, Coordinates { penalties, l1, .. }) =
        (objective.loss().is_quadratic(), &objective.coordinates);
    // The mean curvature of a loss for classes falls with the cost.
    let curvature = match objective.problem.loss {
        Loss::Squared => objective.starting_curvature(),
        loss if loss.has_classes() => 0.01 * cost / objective.outputs() as f64,
        _ => 0.01 * objective.starting_curvature(),
    };
    let floor = if role == Role::Alone { 1e-12 * curvature } else { 0.0 };
    let stiffness = |index: usize| penalties[index].max(floor * objective.spread(index));
    let features = || {
        objective
            .blocks(slopes)
            .flat_map(|block| objective.free_features().iter().map(move |&j| (j, block[j])))
    };
    let mut gap: f64 = features()
        .filter(|&(_, slope)| slope != 0.0)
        .map(|(j, slope)| slope * slope / stiffness(j))
        .sum();
    // Uneven weights let the columns stand in for the intercept, which is then as soft as they.
    let mut softest = objective
        .free_features()
        .iter()
        .map(|&j| stiffness(j) / objective.spread(j))
        .fold(curvature, f64::min);
    if objective.problem.l1 > 0.0 {
        gap = gap
            .min(4.0 * cost * features().map(|(j, slope)| slope.abs() / l1[j]).fold(0.0, f64::max));
        softest = softest.max(1e-6 * curvature);
    }
    if objective.problem.intercept {
        gap += objective.blocks(slopes).map(|block| block[0] * block[0]).sum::<f64>()
            / if quadratic { curvature } else { softest };
    }
    gap.min(objective.bound_gap_by_cost(walk.point.cost))
}
