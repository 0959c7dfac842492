//! The default solver: preconditioned L-BFGS that stops only with a `certificate` of optimality.
//!
//! | Data | Preconditioner | Module |
//! |---|---|---|
//! | Up to a few thousand columns | The Hessian of some or all rows | `newton` |
//! | Wider only by one large category | The Hessian, with that category eliminated | `newton`, `exact_gram` |
//! | Wider, or wider than it is tall | Its diagonal, which `jacobi` keeps fresh for sparse data | `diagonal` |
//! | Wide and sparse, for ridge regression | That diagonal, or under a weak penalty none | `conjugate` |
//! | Wide, under an L1 penalty | The Hessian of the columns that matter | `newton`, `working_set` |
//! | Far wider than it is tall, under an L2 penalty | The Hessian in the span of the rows, from their products | `kernel` |
//! | Where the diagonal is slow and there are few rows | The Hessian in the span of the rows | `row_space` |
//! | Where any of those gets no certificate | None: an interior-point method starts again | `interior_point` |

mod certificate;
mod conjugate;
mod dependence;
mod diagonal;
mod exact_gram;
mod factor;
mod hessian;
mod interior_point;
mod jacobi;
mod joint;
mod kernel;
mod newton;
mod output_gram;
mod pilot;
mod refine;
mod row_space;
mod scan;
mod walk;
mod working_set;

use std::ops::Range;

use ndarray::{Array1, Array2};

use super::monitor::Monitor;
pub(super) use certificate::Certificate;
pub(super) use kernel::row_products;
pub(super) use scan::piece_rows;

use self::certificate::{Correction, separation};
use self::diagonal::Role;
use super::objective::{Engine, Objective, Origin};
use super::outcome::{Finding, Goal, Outcome};
use crate::data::{Rows, Scaling};
use crate::error::Result;
use crate::loss::Weighting;
use crate::status::Status;

/// The widest data that starts with a dense Hessian.
const DENSE_COLUMNS: usize = 4096;
/// The same for sparse data, whose passes cost far less beside a factorisation.
const SPARSE_COLUMNS: usize = 2048;

/// The largest dense matrix that is factored when the diagonal is not enough.
const DIRECT_SIZE: usize = 8000;

/// The most columns beside a category that is absorbed, and the most products of them with its levels.
const COLUMNS_BESIDE: usize = 1024;
const LEVEL_PRODUCTS: usize = 1 << 24;

/// The most parameters of a Hessian for softmax or an L1 penalty.
const JOINT_PARAMETERS: usize = working_set::MOST_INDICES;

/// The indices of the largest category, if eliminating it makes a wide Hessian a narrow one.
fn absorbed_category(objective: &Objective<'_>) -> Option<Range<usize>> {
    let largest = objective
        .categories
        .iter()
        .max_by_key(|category| category.len())
        .filter(|_| objective.is_plain())?;
    let (width, beside) = (objective.frame().width(), objective.size() - largest.len());
    (width > COLUMNS_BESIDE && beside <= COLUMNS_BESIDE && beside * largest.len() <= LEVEL_PRODUCTS)
        .then(|| largest.clone())
}

/// Whether a Hessian of all the parameters is too large to start with.
fn is_wide(objective: &Objective<'_>) -> bool {
    let (frame, outputs) = (objective.frame(), objective.outputs());
    let width = frame.width() * outputs;
    // A penalty lets the diagonal show that it is done, often before a factorisation would be.
    let a_pass = frame.stored * (frame.rows() * outputs) as f64;
    let factoring_is_slow =
        objective.problem.is_penalised() && width > 256 && (width as f64).powi(3) > 2000.0 * a_pass;
    let too_wide = match frame.is_sparse() {
        true => width > SPARSE_COLUMNS || factoring_is_slow,
        false if objective.is_plain() => width > DENSE_COLUMNS,
        // A working set costs a few more passes, and far less than the whole Hessian.
        false if objective.problem.l1 > 0.0 => {
            frame.width() > 512 || width > JOINT_PARAMETERS || factoring_is_slow
        }
        false => width > JOINT_PARAMETERS || factoring_is_slow,
    };
    (too_wide || frame.width() > frame.rows().max(256)) && absorbed_category(objective).is_none()
}

/// The inverse of the whole Hessian at `position`, the number of directions in a block that it leaves out,
/// and the columns that take part in those.
pub(super) fn inverse_hessian(
    objective: &Objective<'_>,
    position: &Array1<f64>,
) -> Result<(Array2<f64>, usize, Option<Finding>)> {
    let mut hessian =
        hessian::Hessian::new(objective, Goal { polish: true, ..Goal::rough(0.0, 0) });
    let inverse = hessian.factor(position, Weighting::Exact)?.inverse(objective);
    Ok((inverse, hessian.nullity(), hessian.finding()))
}

/// The `objective` must measure the features as they are stored. A `guess` is used where it is better
/// than the intercept alone.
pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    guess: Option<Array1<f64>>,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let (frame, (start, cost)) = (objective.frame(), objective.start());
    monitor.record_at(objective, &start, cost);
    let (rows, features, is_wide) =
        (frame.rows(), objective.free_features().len(), is_wide(objective));
    let guess = guess.map(|mut guess| {
        objective
            .centre(&mut guess, 0..if objective.problem.l1 > 0.0 { 1 } else { objective.size() });
        guess
    });
    let goal =
        Goal { has_fallback: goal.prove && interior_point::is_applicable(objective, goal), ..goal };
    let outcome = if features == 0 {
        certify_intercepts(objective, goal)?
    } else if is_wide {
        minimise_wide(objective, goal, guess, monitor)?
    } else {
        newton::minimise(objective, goal, guess, monitor)?
    };
    let mut outcome = apply_fallback(objective, goal, outcome, monitor)?;
    if outcome.status == Status::NotConverged
        && let Some(certificate) = Certificate::from_exact_fit(objective, outcome.cost)
    {
        outcome = certificate.conclude(outcome.position, outcome.cost);
    }
    if outcome.certificate.is_some_and(|certificate| certificate.allows_separation(objective))
        && let Some(columns) = separation::find_separating_columns(objective, &outcome, !is_wide)?
    {
        outcome.status = Status::Separated;
        outcome.findings.push(Finding::Separated(columns));
    }
    let is_idle = |index: &usize| {
        let Scaling { constant, centre, .. } = frame.features[index - 1];
        // Sparse data often has empty columns, and there they are no news.
        constant
            && objective.free.binary_search(index).is_err()
            && objective.problem.intercept_column != Some(index - 1)
            && (*index <= frame.dense || centre != 0.0)
    };
    let constant: Vec<usize> = (1..=frame.width()).filter(is_idle).collect();
    let underdetermined = is_wide && !objective.problem.is_penalised() && features >= rows;
    Ok(outcome
        .with((!constant.is_empty()).then_some(Finding::Constant(constant)))
        .with(underdetermined.then_some(Finding::MoreColumnsThanRows)))
}

/// With no feature to fit, the start is the optimum.
fn certify_intercepts(objective: &Objective<'_>, goal: Goal) -> Result<Outcome> {
    const MAX_READ_COUNT: usize = 16;
    let point = objective.evaluate(Engine::Exact, objective.start().0)?;
    let correction = Correction {
        rows: &Rows::all(objective.rows()),
        step: Array1::zeros(point.position.len()),
        preconditioner: None,
        is_regular: true,
        collinear_indices: &[],
        max_read_count: MAX_READ_COUNT,
    };
    let certificate = match Certificate::from_cost(objective, goal, point.cost) {
        None => Certificate::from_row_gaps(objective, goal, &point, correction)?,
        certificate => certificate,
    };
    Ok(match certificate {
        Some(certificate) => certificate.conclude(point.position, point.cost),
        None => Outcome::new(point.position, point.cost, Status::NotConverged)
            .with([Finding::Uncertified]),
    })
}

/// Lets the interior-point method take over from an `outcome` that has given up before the iteration limit.
fn apply_fallback(
    objective: &Objective<'_>,
    goal: Goal,
    outcome: Outcome,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let is_at_limit =
        outcome.findings.iter().any(|finding| matches!(finding, Finding::IterationLimit(_)));
    if !goal.has_fallback || outcome.status != Status::NotConverged || is_at_limit {
        return Ok(outcome);
    }
    Ok(match interior_point::minimise(objective, goal, monitor)? {
        Some(certified) => {
            monitor.record_at(objective, &certified.position, certified.cost);
            certified
        }
        None if monitor.cancel.is_cancelled() => {
            Outcome::new(outcome.position, outcome.cost, Status::Cancelled)
        }
        None => outcome,
    })
}

/// Tries the diagonal for about as long as a direct route would take, and then takes that route.
fn minimise_wide(
    objective: &Objective<'_>,
    goal: Goal,
    guess: Option<Array1<f64>>,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    // A diagonal cannot stand in for centring, as a Hessian can.
    let centred = &objective.measured_from(Origin::Means);
    let in_centred = |monitor: &mut Monitor<'_>,
                      route: &dyn Fn(&mut Monitor<'_>) -> Result<Outcome>| {
        let earlier = monitor.path.len();
        let outcome = route(monitor)?;
        monitor.path.convert(earlier, |position| objective.adopt(centred, position));
        Ok::<_, crate::Error>(Outcome {
            position: objective.adopt(centred, outcome.position),
            ..outcome
        })
    };
    let by_diagonal = |role, most: usize, start: &Array1<f64>, monitor: &mut Monitor<'_>| {
        let goal = Goal { most_iterations: most.min(goal.most_iterations), ..goal };
        in_centred(monitor, &|monitor| {
            diagonal::minimise(
                centred,
                goal,
                role,
                centred.adopt(objective, start.clone()),
                monitor,
            )
        })
    };
    let is_unfinished = |outcome: &Outcome| {
        outcome.status == Status::NotConverged
            || (outcome.status == Status::Converged && goal.polish)
    };
    let (frame, (mut start, cost)) = (objective.frame(), objective.start());
    // Without a penalty, only a walk from zero ends on the smallest optimum.
    if let Some(guess) = guess.filter(|_| objective.problem.is_penalised()) {
        start = Some(objective.evaluate(Engine::Fast, guess)?)
            .filter(|point| point.cost < cost)
            .map_or(start, |point| point.position);
    }

    if objective.problem.l1 > 0.0 {
        // Sparse data may need many thousands of its columns, which a few cheap passes show. For as
        // long as too many are not 0, the diagonal gets ever longer turns.
        let mut turn = if frame.is_sparse() { 30 } else { 0 };
        loop {
            if turn > 0 {
                let most = turn.min(goal.most_iterations.saturating_sub(monitor.history.len()));
                let walked = by_diagonal(Role::Alone, most, &start, monitor)?;
                if monitor.history.len() >= goal.most_iterations
                    && walked.status == Status::NotConverged
                {
                    return Ok(Outcome {
                        findings: vec![Finding::IterationLimit(goal.most_iterations)],
                        ..walked
                    });
                }
                if walked.status != Status::NotConverged && !(goal.polish && turn == 30) {
                    return Ok(walked);
                }
                start = walked.position;
            }
            let focused = newton::minimise(objective, goal, Some(start), monitor)?;
            if !focused.findings.iter().any(|finding| matches!(finding, Finding::Crowded)) {
                return Ok(focused);
            }
            if goal.has_fallback
                && monitor.history.len() >= interior_point::estimate_cost_in_passes(objective)
            {
                return Ok(Outcome { findings: vec![Finding::Uncertified], ..focused });
            }
            (start, turn) = (focused.position, (4 * turn).max(120));
        }
    }

    if diagonal::would_stray(objective) {
        let first =
            by_diagonal(Role::InRowSpace, goal.most_iterations.div_ceil(2), &start, monitor)?;
        if !is_unfinished(&first) {
            return Ok(first);
        }
        start = first.position;
    }
    if let Some(passes) = kernel::cost_in_passes(objective, goal) {
        // The diagonal seldom needs fewer than 30.
        if passes > 30 {
            let first = by_diagonal(Role::FirstTry, passes, &start, monitor)?;
            if !is_unfinished(&first) {
                return Ok(first);
            }
            start = first.position;
        }
        let direct = in_centred(monitor, &|monitor| kernel::minimise(centred, goal, monitor))?;
        if direct.status == Status::Converged {
            return Ok(direct);
        }
        start = if direct.cost < objective.evaluate(Engine::Fast, start.clone())?.cost {
            direct.position
        } else {
            start
        };
    }
    let (rows, features, outputs) =
        (objective.rows(), objective.free_features().len(), objective.outputs());
    let size = if outputs > 1 { features * outputs } else { rows.min(features) };
    let by_rows = outputs == 1 && (features > rows || frame.width() > DIRECT_SIZE);
    let in_place = !by_rows && (!frame.is_sparse() || size <= SPARSE_COLUMNS);
    if size > if outputs > 1 { DENSE_COLUMNS } else { DIRECT_SIZE } || !(goal.may_copy || in_place)
    {
        return by_diagonal(Role::Alone, usize::MAX, &start, monitor);
    }
    let first = by_diagonal(Role::FirstTry, (size / 4).max(30), &start, monitor)?;
    if !is_unfinished(&first) {
        Ok(first)
    } else if by_rows {
        row_space::minimise(objective, goal, monitor)
    } else {
        newton::minimise(objective, goal, Some(first.position), monitor)
    }
}
