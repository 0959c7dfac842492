//! Picks the winner of a race, and says what went wrong.

use super::pruning::prune;
use super::race::{Race, Run};
use crate::error::Result;
use crate::status::Status;
use crate::train::fit::Candidate;
use crate::train::monitor::Monitor;
use crate::train::objective::Engine;
use crate::train::outcome::{Finding, Outcome};

/// What a descent adds to an [`Outcome`].
#[derive(Default)]
pub(in crate::train) struct Verdict {
    pub learning_rate: Option<f64>,
    /// The epochs that led to the result.
    pub epochs: Option<usize>,
    pub candidates: Vec<Candidate>,
    pub validation_history: Vec<f64>,
}

impl Race<'_> {
    /// The winner, measured by `engine`. Its history and path replace the monitor's.
    pub fn conclude(
        mut self,
        engine: Engine,
        monitor: &mut Monitor<'_>,
    ) -> Result<(Outcome, Verdict)> {
        let (scheduler, unit) = (self.scheduler, monitor.cost_unit);
        let in_user_units = |costs: &[f64]| {
            costs.iter().map(|cost| cost * unit).take_while(|cost| cost.is_finite()).collect()
        };
        let candidate = |run: &Run| {
            let (first, last) = (run.costs[0], run.costs[run.costs.len() - 1]);
            let highest = self.rules.highest_after(first, self.noise(run.estimate(), first));
            let status = run
                .status
                .filter(|&status| status == Status::Cancelled || last <= highest)
                .unwrap_or(Status::Diverged);
            let score =
                run.validation_losses.iter().copied().reduce(f64::min).unwrap_or(last) * unit;
            Candidate {
                learning_rate: Some(run.runner.learning_rate),
                score: (status != Status::Diverged).then_some(score),
                history: in_user_units(&run.costs),
                ..Candidate::new(scheduler.objective.problem, status)
            }
        };
        let mut candidates: Vec<Candidate> = self.runs.iter().map(candidate).collect();
        let rank = |&index: &usize| {
            let Candidate { status, score, learning_rate, .. } = candidates[index];
            (
                status == Status::NotConverged || score.is_none(),
                score.unwrap_or(f64::INFINITY),
                learning_rate,
            )
        };
        let best = (0..candidates.len())
            .reduce(|a, b| if rank(&b) < rank(&a) { b } else { a })
            .expect("a race has a runner");
        let (mut run, status) = (self.runs.swap_remove(best), candidates[best].status);
        let learning_rate = run.runner.learning_rate;
        let stops_early = self.rules.validation.is_some() && status != Status::Diverged;
        let all_costs = if stops_early { run.rewind() } else { run.costs.clone() };

        let (epochs, position) = (run.costs.len() - 1, run.estimate().clone());
        let mut outcome = Outcome::new(position, run.costs[epochs], status);
        (monitor.history, monitor.path) = (in_user_units(&run.costs), run.path);
        if status == Status::Diverged {
            // AdaGrad and Adam have no sharp limit, so the advice is at least to go well down.
            let stable_rate = scheduler.stable_rate()?;
            let stable_rate =
                if stable_rate < learning_rate { stable_rate } else { 0.1 * learning_rate };
            outcome.findings.push(Finding::Diverged { learning_rate, stable_rate });
        } else {
            let measured_last =
                !stops_early && (status == Status::Cancelled || epochs == self.rules.most_epochs);
            if !measured_last {
                outcome.cost = scheduler.objective.evaluate(engine, outcome.position.clone())?.cost;
                monitor.history.pop();
            }
            outcome.findings.extend(self.unsteadiness(&all_costs, &outcome, learning_rate)?);
            if scheduler.batch.is_some()
                && scheduler.objective.problem.l1 > 0.0
                && status.is_success()
            {
                prune(scheduler.objective, engine, &mut outcome)?;
                monitor.history.truncate(epochs);
            }
        }
        if let Some(target) = &self.rules.target {
            // Descent does not look for the smallest of several optima, so only separation carries over.
            outcome.findings.extend(
                target
                    .optimum
                    .findings
                    .iter()
                    .filter(|f| matches!(f, Finding::Separated(_)))
                    .cloned(),
            );
        }
        if status == Status::NotConverged {
            let excess = |target: &super::Target| {
                format!(
                    "the cost is {:.1e} above the optimum",
                    (outcome.cost - target.optimum.cost) * unit
                )
            };
            let state = self.rules.target.as_ref().map_or("no stopping rule is met".into(), excess);
            outcome.findings.push(Finding::Short(format!("after {epochs} epochs {state}; use more epochs, another learning rate or schedule, or the auto solver")));
        }
        if candidates.len() == 1 {
            candidates.clear();
        }
        Ok((
            outcome,
            Verdict {
                learning_rate: Some(learning_rate),
                epochs: Some(epochs),
                candidates,
                validation_history: in_user_units(&run.validation_losses),
            },
        ))
    }

    /// A warning if a rate that the user gave made the cost rise by more than batches explain.
    /// Momentum ripples by design, so with it the rate must be too large as well.
    fn unsteadiness(
        &self,
        costs: &[f64],
        outcome: &Outcome,
        learning_rate: f64,
    ) -> Result<Option<Finding>> {
        let (scheduler, mut lowest) = (self.scheduler, f64::INFINITY);
        let rose = costs.iter().position(|&cost| {
            lowest = lowest.min(cost);
            cost > lowest * (1.0 + scheduler.batch_noise().min(0.25))
                + 4.0 * self.noise(&outcome.position, lowest)
        });
        let Some(epoch) = rose.filter(|_| !scheduler.is_automatic()) else { return Ok(None) };
        let stable_rate = scheduler.stable_rate()?;
        Ok((learning_rate > stable_rate).then_some(Finding::Unsteady {
            epoch,
            learning_rate,
            stable_rate,
        }))
    }
}
