//! Runs the solver that the settings name.

use std::time::Instant;

use ndarray::Array1;

use super::conversion::{build_model, position_of};
use super::descent::{Race, Rules, Scheduler, Target, Verdict};
use super::fit::Fit;
use super::monitor::{Checkpoints, Monitor, Path};
use super::objective::{Engine, Objective, Origin, Reads};
use super::outcome::{Finding, Goal, Outcome};
use super::problem::{Baseline, Problem};
use super::trainer::{Solver, Trainer};
use super::tuning::Tuned;
use super::{auto, robust};
use crate::dataset::Dataset;
use crate::device::DeviceKind;
use crate::error::Result;
use crate::loss::Loss;
use crate::status::Status;

/// Problems of up to this many values are solved to full f64 precision.
const SMALL_VALUES: usize = 100_000;

/// Where descent on batches stops if it is given no rule. Its noise puts 1e-8 out of reach.
const STOCHASTIC_TOLERANCE: f64 = 1e-4;
/// The epochs of hinge loss if it is given no rule, since its optimum cannot be found first.
const HINGE_EPOCHS: usize = 100;
/// The epochs without a better validation loss after which a descent stops, by default.
const PATIENCE: usize = 5;

/// Where a solver ended, and what a descent has to add.
pub(super) struct Solution {
    pub outcome: Outcome,
    pub verdict: Verdict,
}

impl Trainer {
    /// As [`fit_on`](Self::fit_on), but a fit that diverged or did not converge is returned with
    /// its status and history. [`Fit::check`] turns it into the error.
    ///
    /// # Errors
    /// If a setting is invalid, the target does not suit the loss, or the device fails.
    pub fn attempt(&self, data: &Dataset<'_>) -> Result<Fit> {
        data.check_unchanged(self.run_fit(data))
    }

    fn run_fit(&self, data: &Dataset<'_>) -> Result<Fit> {
        let (started, mut problem, reads) = (Instant::now(), self.problem(data)?, Reads::default());
        let keep = |objective: &Objective<'_>, position: &Array1<f64>| {
            let model = build_model(
                data,
                objective.problem,
                &objective.unscale(position),
                Status::Cancelled,
            );
            model.into_iter().zip(&self.keeper).for_each(|(model, (_, keep))| keep(model));
        };
        let mut monitor = Monitor {
            checkpoints: self.keeper.as_ref().map(|&(interval, _)| Checkpoints {
                interval,
                keep: &keep,
                last: None,
            }),
            observers: &self.observers,
            cancel: self.cancel.clone(),
            planned: self.descent.epochs,
            path: Path::new(self.keep_path),
            ..Monitor::default()
        };
        if problem.loss == Loss::Huber && self.delta.is_none() {
            // With the penalty still to be chosen, a mild one keeps the residuals from vanishing.
            let mild = Problem {
                l2: data.frame().width() as f64 / data.rows() as f64,
                l1: 0.0,
                scaled: true,
                ..problem
            };
            problem.parameter = robust::delta(
                data,
                if self.candidates() > 1 { mild } else { problem },
                &reads,
                &monitor,
            )?;
        }
        let mut objective = Objective::new(
            data,
            problem,
            Baseline::new(data, problem, &reads)?,
            self.origin(data),
            &reads,
        );
        monitor.cost_unit = objective.cost_unit();
        let start = self
            .warm_start
            .as_ref()
            .map(|model| position_of(model, data, &objective))
            .transpose()?;
        if monitor.checkpoints.is_some() {
            // A warm start is kept until a point is known to be lower.
            let (first, cost) = match start.clone() {
                Some(start) => objective
                    .evaluate(Engine::Fast, start)
                    .map(|point| (point.position, point.cost))?,
                None => objective.start(),
            };
            monitor.offer(&objective, &first, cost);
        }
        let (mut solution, score) = if self.tunes() {
            let Tuned { problem, solution, score } = self.tune(data, &objective, &mut monitor)?;
            objective = Objective { problem, ..objective }.measured_from(self.origin(data));
            (solution, score)
        } else {
            (
                self.solve(data, &objective, self.goal(data, problem.loss), start, &mut monitor)?,
                None,
            )
        };
        solution.outcome.findings.extend(
            self.few_integers(data)?
                .filter(|_| problem.loss == Loss::Squared)
                .map(Finding::FewIntegers),
        );
        let fit = self.write_up(data, &objective, solution, monitor, started)?;
        Ok(Fit { validation_loss: fit.validation_loss.or(score), ..fit })
    }

    /// The point from which the solver measures the features.
    pub(super) fn origin(&self, data: &Dataset<'_>) -> Origin {
        if self.solver == Solver::Auto {
            Origin::Stored
        } else {
            self.descent.origin(data.frame(), self.rows_a_step())
        }
    }

    /// Runs the solver, from `start` if one is given.
    pub(super) fn solve(
        &self,
        data: &Dataset<'_>,
        objective: &Objective<'_>,
        goal: Goal,
        start: Option<Array1<f64>>,
        monitor: &mut Monitor<'_>,
    ) -> Result<Solution> {
        let (outcome, verdict) = match self.solver {
            Solver::Auto => (auto::minimise(objective, goal, start, monitor)?, Verdict::default()),
            _ => {
                self.descend(data, objective, start.unwrap_or_else(|| objective.zero()), monitor)?
            }
        };
        Ok(Solution { outcome, verdict })
    }

    pub(super) fn goal(&self, data: &Dataset<'_>, loss: Loss) -> Goal {
        let values = data.rows().saturating_mul(data.frame().width());
        let polish =
            self.tolerance.is_none_or(|tolerance| tolerance <= 1e-8) && values <= SMALL_VALUES;
        let tolerance = self.tolerance.unwrap_or(if data.holding.resident { 1e-6 } else { 1e-8 });
        Goal {
            tolerance,
            prove: true,
            polish,
            refine: polish && loss == Loss::Squared && self.l1.is_zero() && data.basis().is_some(),
            trust_single: data.holding.resident && !polish && tolerance >= 1e-6,
            on_gpu: data.kind == DeviceKind::Gpu,
            most_iterations: self.max_iterations.unwrap_or(10_000),
            may_copy: if data.frame().is_sparse() {
                values <= 1 << 22
            } else {
                data.holding.budget.holds(16 * values)
            },
            memory_budget: data.holding.budget,
            has_fallback: false,
        }
    }

    fn descend(
        &self,
        data: &Dataset<'_>,
        objective: &Objective<'_>,
        start: Array1<f64>,
        monitor: &mut Monitor<'_>,
    ) -> Result<(Outcome, Verdict)> {
        let (mut settings, held_out) = (self.descent.clone(), data.held_out.as_deref());
        if objective.problem.loss == Loss::Hinge
            && settings.stop_decrease.is_none()
            && held_out.is_none()
        {
            settings.epochs.get_or_insert(HINGE_EPOCHS);
        }
        let (settings, decrease) =
            (&settings, settings.stop_decrease.map(|decrease| decrease / objective.cost_unit()));
        let scheduler = Scheduler::new(objective, settings, self.rows_a_step(), self.seed)?;
        let other_rule = settings.stop_decrease.is_some() || held_out.is_some();
        let by_optimality = self.tolerance.is_some() || (settings.epochs.is_none() && !other_rule);
        let target = by_optimality
            .then(|| self.target(data, objective, self.solver != Solver::Batch, monitor))
            .transpose()?;

        let rules = Rules {
            most_epochs: settings.epochs.unwrap_or(if scheduler.batch.is_some() {
                (20_000_000 / data.rows()).clamp(252, 100_000)
            } else {
                100_000
            }),
            at_limit: if settings.epochs.is_some() && !by_optimality {
                Status::Finished
            } else {
                Status::NotConverged
            },
            target,
            decrease: decrease.filter(|_| settings.patience.is_none()),
            patience: settings.patience.or(held_out.map(|_| PATIENCE)),
            least_gain: decrease.filter(|_| settings.patience.is_some()).unwrap_or(0.0),
            validation: held_out,
            batch_noise: scheduler.batch_noise(),
            reads: objective.reads,
        };
        let engine = if data.holding.resident { Engine::Fast } else { Engine::Exact };
        let mut race = Race::new(&scheduler, &rules, &start, monitor)?;
        race.run(engine, monitor)?;
        race.conclude(engine, monitor)
    }

    /// Gradient descent cannot tell how far it is from the optimum. Where that decides when it
    /// stops, the default solver finds the optimum first, in a few passes.
    fn target(
        &self,
        data: &Dataset<'_>,
        objective: &Objective<'_>,
        stochastic: bool,
        monitor: &Monitor<'_>,
    ) -> Result<Target> {
        let mut goal =
            Goal { polish: false, refine: false, ..self.goal(data, objective.problem.loss) };
        let loosened = stochastic && self.tolerance.is_none();
        if loosened {
            goal.tolerance = STOCHASTIC_TOLERANCE;
        }
        let search = objective.measured_from(Origin::Stored);
        let closer = Goal { tolerance: 0.1 * goal.tolerance, ..goal };
        let mut optimum = auto::minimise(&search, closer, None, &mut monitor.unwatched())?;
        optimum.position = objective.adopt(&search, optimum.position);
        // With no noise in the data J* is 0, and a share of it would be out of reach too.
        let floor = if loosened { 1e-8 * objective.compute_null_cost_magnitude() } else { 0.0 };
        let allowed = match optimum.status {
            Status::Converged | Status::Separated => goal.allowed(objective, optimum.cost) + floor,
            _ => f64::NEG_INFINITY,
        };
        let at_optimum = || objective.evaluate(Engine::Fast, optimum.position.clone());
        let rounded = data.holding.rounded.then(at_optimum).transpose()?.map(|point| point.cost);
        Ok(Target {
            rounded,
            status: if loosened { Status::Finished } else { optimum.status },
            optimum,
            allowed,
        })
    }
}
