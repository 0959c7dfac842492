//! Chooses among penalties by their loss on held-out rows.
//!
//! Every candidate is fitted to all rows, which gives the coefficient path and the winner's model, and
//! then without each fold. A fold is a label that passes read, so one copy of the data serves all.

mod grid;
mod leave_one_out;
mod lockstep;
mod many;
mod quadratic;

pub use grid::Penalty;
pub use many::Variant;
use many::{Job, Sharing, fold_weights};

use super::conversion::shown_at;
use super::fit::Candidate;
use super::monitor::Monitor;
use super::objective::{Engine, Objective};
use super::outcome::{Finding, Outcome};
use super::problem::Problem;
use super::run::Solution;
use super::trainer::{Solver, Trainer};
use crate::data::FoldPlan;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::loss::NO_FOLD;
use crate::status::Status;

pub(super) const DEFAULT_FOLDS: usize = 5;

/// The winner, with its fit to all rows.
pub(super) struct Tuned {
    pub problem: Problem,
    pub solution: Solution,
    pub score: Option<f64>,
}

/// A candidate's fit without one fold.
#[derive(Clone, Copy)]
struct Trial {
    status: Status,
    /// Its mean loss on that fold, in the user's units.
    loss: f64,
}

impl Trainer {
    /// Whether there are folds.
    pub(super) fn tunes(&self) -> bool {
        self.candidates() > 1 || self.folds.is_some()
    }

    /// The folds for this many `rows`, if there are to be any.
    pub(super) fn fold_plan(&self, rows: usize) -> Result<Option<FoldPlan>> {
        let count = self.folds.unwrap_or(DEFAULT_FOLDS.min(rows).max(2));
        match self.validation {
            _ if !self.tunes() => Ok(None),
            Some(fraction) => Ok(Some(FoldPlan::Fraction(fraction))),
            None => require(
                count <= rows,
                "the number of folds",
                count,
                &format!("at most the {rows} rows"),
            )
            .map(|()| Some(FoldPlan::Count(count))),
        }
    }

    pub(super) fn tune(
        &self,
        data: &Dataset<'_>,
        whole: &Objective<'_>,
        monitor: &mut Monitor<'_>,
    ) -> Result<Tuned> {
        let (problems, mut folds) = (
            self.grid(whole)?,
            fold_weights(data, data.labels.folds.map_or(0, FoldPlan::count) as u8)?,
        );
        folds.retain(|&(_, weight)| weight > 1e-12);
        if folds.is_empty() {
            return Err(Error::Data(format!(
                "none of the {} rows can be held out; give more rows of each class, or a larger validation fraction",
                data.rows()
            )));
        }
        let sharing = Sharing::new(
            self,
            data,
            whole,
            problems.len() * (1 + folds.len()),
            folds[folds.len() - 1].0,
        )?;
        let jobs: Vec<_> = problems
            .iter()
            .map(|&problem| Job { problem, fold: NO_FOLD, weight: 0.0, scored: false, start: None })
            .collect();
        let mut fits = sharing.solve(&jobs, monitor, |_, solution, own, _| Ok((solution, own)))?;

        // The fit to all rows has seen the fold, so it is a fair start only towards a unique optimum.
        let is_tall = whole.rows() >= 20 * whole.parameters();
        let job = |(fold, weight): (u8, f64),
                   problem: Problem,
                   Outcome { status, position, .. }: &Outcome| {
            let is_fair = self.solver == Solver::Auto
                && *status == Status::Converged
                && problem.is_penalised()
                && is_tall;
            Job { problem, fold, weight, scored: true, start: is_fair.then(|| position.clone()) }
        };
        let jobs: Vec<_> = folds
            .iter()
            .flat_map(|&fold| {
                problems
                    .iter()
                    .zip(&fits)
                    .map(move |(&problem, (fit, _))| job(fold, problem, &fit.outcome))
            })
            .collect();
        let trials = sharing.solve(
            &jobs,
            &monitor.unwatched(),
            |_, Solution { outcome, .. }, _, score| {
                Ok(Trial { status: outcome.status, loss: score.unwrap_or(f64::NAN) })
            },
        )?;
        let trials: Vec<Trial> = (0..problems.len())
            .flat_map(|first| trials.iter().skip(first).step_by(problems.len()))
            .copied()
            .collect();

        let candidate =
            |((&problem, (fit, own)), trials): ((&Problem, &(Solution, Monitor<'_>)), &[Trial])| {
                let failed =
                    trials.iter().map(|trial| trial.status).find(|status| !status.is_success());
                let status = failed
                    .filter(|_| fit.outcome.status.is_success())
                    .unwrap_or(fit.outcome.status);
                let (mean, error) = mean_and_error(trials, &folds);
                let score = (status != Status::Diverged && mean.is_finite()).then_some(mean);
                let (position, laid_out) =
                    (&fit.outcome.position, whole.measured_from(self.origin(data)));
                Candidate {
                    score,
                    score_error: error.filter(|_| score.is_some()),
                    nonzero: Some(
                        whole
                            .blocks(position)
                            .map(|block| {
                                block.iter().skip(1).filter(|&&value| value != 0.0).count()
                            })
                            .sum(),
                    ),
                    theta: if self.keep_path && score.is_some() {
                        shown_at(data, &laid_out, position)
                    } else {
                        Vec::new()
                    },
                    history: own.history.clone(),
                    ..Candidate::new(problem, status)
                }
            };
        let candidates: Vec<Candidate> =
            problems.iter().zip(&fits).zip(trials.chunks(folds.len())).map(candidate).collect();
        // Of equal scores, the simpler model wins.
        let rank = |own: &Candidate| {
            (!own.status.is_success(), own.score.unwrap_or(f64::INFINITY), -own.l1, -own.l2)
        };
        let best = (0..candidates.len())
            .reduce(|a, b| if rank(&candidates[b]) < rank(&candidates[a]) { b } else { a })
            .expect("there is a candidate");
        let (mut solution, own) = fits.swap_remove(best);
        if sharing.is_summed() {
            // A cost from sums of squares loses the digits that the fit explains.
            let objective = Objective { problem: problems[best], ..whole.clone() }
                .measured_from(self.origin(data));
            solution.outcome.cost =
                objective.evaluate(Engine::Exact, solution.outcome.position.clone())?.cost;
        }
        own.history.iter().for_each(|cost| monitor.record(cost / own.cost_unit));
        (monitor.history, monitor.path) = (own.history, own.path);
        let failures = candidates.iter().filter(|own| !own.status.is_success()).count();
        if monitor.cancel.is_cancelled() {
            solution.outcome.status = Status::Cancelled;
        } else if failures > 0 && solution.outcome.status.is_success() {
            solution
                .outcome
                .findings
                .push(Finding::FailedCandidates { failures, all: candidates.len() });
        }
        let score = candidates[best].score;
        if candidates.len() > 1 {
            solution.verdict.candidates = candidates;
        }
        Ok(Tuned { problem: problems[best], solution, score })
    }
}

/// The mean loss over all the held-out rows, and its standard error if there are several folds.
fn mean_and_error(trials: &[Trial], folds: &[(u8, f64)]) -> (f64, Option<f64>) {
    let total: f64 = folds.iter().map(|(_, weight)| weight).sum();
    let mean_of = |value: &dyn Fn(f64) -> f64| {
        trials
            .iter()
            .zip(folds)
            .map(|(trial, (_, weight))| weight / total * value(trial.loss))
            .sum::<f64>()
    };
    let mean = mean_of(&|loss| loss);
    (
        mean,
        (folds.len() > 1)
            .then(|| (mean_of(&|loss| (loss - mean).powi(2)) / (folds.len() - 1) as f64).sqrt()),
    )
}
