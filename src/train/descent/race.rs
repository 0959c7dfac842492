//! The loop of descent, for one learning rate or several in step.

use ndarray::Array1;

use super::rules::Rules;
use super::scheduler::{Average, Clock, Scheduler};
use super::settings::{Schedule, Update};
use crate::backend::{Runner, Step};
use crate::error::Result;
use crate::status::Status;
use crate::train::monitor::{Monitor, Path};
use crate::train::objective::Engine;
use crate::train::validation;

/// One learning rate's descent.
pub(super) struct Run {
    pub runner: Runner,
    average: Average,
    /// The cost at the start and after each epoch.
    pub costs: Vec<f64>,
    pub validation_losses: Vec<f64>,
    pub path: Path,
    /// The best epoch so far and its position: by validation loss if there is one, else by cost.
    best: Option<(usize, Array1<f64>)>,
    /// The epochs in a row that have gained too little on the best.
    stalled: usize,
    /// Set when it stops.
    pub status: Option<Status>,
}

pub(in crate::train) struct Race<'a> {
    pub(super) scheduler: &'a Scheduler<'a>,
    pub(super) rules: &'a Rules<'a>,
    pub(super) runs: Vec<Run>,
    clock: Clock,
    momentum: f64,
    /// The share of the safe rate that an automatic one has been cut to.
    caution: f64,
    /// The state before the last call on all rows, and that call's steps.
    trail: Option<(Runner, Vec<Step>)>,
}

impl Run {
    /// The position that this run would answer with.
    pub fn estimate(&self) -> &Array1<f64> {
        self.average.or(&self.runner.position)
    }

    /// Goes back to the best epoch, and returns the costs of all that were run.
    pub fn rewind(&mut self) -> Vec<f64> {
        let all = self.costs.clone();
        if let Some((epoch, position)) = self.best.take() {
            self.costs.truncate(epoch + 1);
            self.path.end_at(epoch);
            self.reset(position);
        }
        all
    }

    /// Starts afresh from `position`.
    fn reset(&mut self, position: Array1<f64>) {
        self.average = Average::new(&position);
        self.runner = Runner::new(self.runner.learning_rate, position);
    }
}

impl<'a> Race<'a> {
    pub fn new(
        scheduler: &'a Scheduler<'a>,
        rules: &'a Rules<'a>,
        start: &Array1<f64>,
        monitor: &Monitor<'_>,
    ) -> Result<Self> {
        let given = &scheduler.settings.learning_rates;
        let run = |&rate: &f64| Run {
            runner: Runner::new(rate, start.clone()),
            average: Average::new(start),
            costs: Vec::new(),
            validation_losses: Vec::new(),
            path: monitor.path.clone(),
            best: None,
            stalled: 0,
            status: None,
        };
        let runs = if given.is_empty() { vec![run(&0.0)] } else { given.iter().map(run).collect() };
        let momentum = scheduler.settings.fixed_momentum();
        let mut race = Self {
            scheduler,
            rules,
            runs,
            clock: Clock::default(),
            momentum,
            caution: 1.0,
            trail: None,
        };
        race.retune(if scheduler.follows_position() {
            f64::MAX
        } else {
            scheduler.objective.start().1
        })?;
        Ok(race)
    }

    /// Runs until every rate has stopped. `last_engine` measures the last epoch.
    pub fn run(&mut self, last_engine: Engine, monitor: &mut Monitor<'_>) -> Result<()> {
        let scheduler = self.scheduler;
        // A step on all rows measures the cost as it goes, so many can go in one call, unless
        // something else has to be looked at after each.
        let in_long_calls = !scheduler.is_rough()
            && scheduler.settings.patience.is_none()
            && scheduler.settings.average_after.is_none()
            && self.rules.validation.is_none()
            && (!scheduler.is_automatic()
                || scheduler.chooses_momentum()
                || (scheduler.update == Update::Plain && !scheduler.follows_position()));
        while !self.live().is_empty() {
            let last = self.clock.epochs >= self.rules.most_epochs || monitor.cancel.is_cancelled();
            if in_long_calls && !last {
                self.take_many_epochs(monitor.path.is_kept())?;
            } else {
                self.measure(if last { last_engine } else { Engine::Fast })?;
            }
            self.report(monitor);
            for run in self.live().into_iter().map(|index| &self.runs[index]) {
                run.costs
                    .last()
                    .inspect(|&&cost| monitor.offer(scheduler.objective, run.estimate(), cost));
            }
            for run in self.live().into_iter().map(|index| &self.runs[index]) {
                run.costs.last().inspect(|&&cost| {
                    self.rules.leave_rounded_values(cost, self.noise(run.estimate(), cost))
                });
            }
            // One rate at the optimum leaves the others nothing to win.
            let won = self.rules.target.as_ref().is_some_and(|target| {
                self.runs.iter().any(|run| run.status == Some(target.status))
            });
            if last || (won && self.rules.decrease.is_none()) {
                let status = if monitor.cancel.is_cancelled() {
                    Status::Cancelled
                } else {
                    self.rules.at_limit
                };
                self.live().into_iter().for_each(|index| self.runs[index].status = Some(status));
            } else if !in_long_calls {
                self.take_one_epoch(monitor)?;
            }
        }
        Ok(())
    }

    fn live(&self) -> Vec<usize> {
        (0..self.runs.len()).filter(|&index| self.runs[index].status.is_none()).collect()
    }

    fn runners(&self, live: &[usize]) -> Vec<Runner> {
        live.iter().map(|&index| self.runs[index].runner.clone()).collect()
    }

    /// The rounding of a cost from the fast engine.
    pub(super) fn noise(&self, position: &Array1<f64>, cost: f64) -> f64 {
        let objective = self.scheduler.objective;
        objective.noise(objective.precision(Engine::Fast), position, cost.min(1e300))
    }

    /// Tells the observers each new epoch's lowest cost.
    fn report(&self, monitor: &mut Monitor<'_>) {
        let at = |epoch: usize| {
            self.runs
                .iter()
                .filter_map(|run| run.costs.get(epoch).copied())
                .filter(|cost| cost.is_finite())
                .reduce(f64::min)
        };
        while let Some(cost) = at(monitor.history.len()) {
            monitor.record(cost);
        }
    }

    /// Sets an automatic rate for where the run stands, at this `cost`.
    fn retune(&mut self, cost: f64) -> Result<()> {
        if self.scheduler.is_automatic() {
            let (rate, momentum) =
                self.scheduler.tune(&self.runs[0].runner.position, Some(cost))?;
            (self.runs[0].runner.learning_rate, self.momentum) = (self.caution * rate, momentum);
        }
        Ok(())
    }

    /// Measures each live run where it stands, and applies the rules.
    fn measure(&mut self, engine: Engine) -> Result<()> {
        let (live, epoch, objective) = (self.live(), self.clock.epochs, self.scheduler.objective);
        let positions: Vec<_> =
            live.iter().map(|&index| self.runs[index].estimate().clone()).collect();
        let costs = objective.costs(engine, &positions)?;
        for ((index, mut position), mut cost) in live.into_iter().zip(positions).zip(costs) {
            let run = &mut self.runs[index];
            let lowest = run.best.as_ref().map_or(f64::INFINITY, |(best, _)| run.costs[*best]);
            // An automatic rate may wander on the way, but must not end above its start.
            let ends = epoch >= self.rules.most_epochs;
            let highest =
                (2.0 * lowest + 1e-9).min(if ends && epoch > 0 { run.costs[0] } else { f64::MAX });
            let undone = self.scheduler.is_automatic() && !(..=highest).contains(&cost);
            if let Some((best, earlier)) = run.best.clone().filter(|_| undone) {
                // The rate was too bold for some row. Go back, and on with more care.
                run.reset(earlier.clone());
                (position, cost, self.caution, self.clock.steps) =
                    (earlier, run.costs[best], 0.25 * self.caution, 0);
            }
            run.costs.push(cost);
            run.path.record(epoch, &position);
            run.validation_losses.extend(
                self.rules
                    .validation
                    .map(|rows| validation::loss(objective, rows, &position))
                    .transpose()?,
            );
            let scores =
                if self.rules.validation.is_some() { &run.validation_losses } else { &run.costs };
            let gain =
                run.best.as_ref().map_or(f64::INFINITY, |(best, _)| scores[*best] - scores[epoch]);
            // A falling rate may overshoot at first, and has not stalled until it is back below its start.
            let is_returning = self.scheduler.rate_falls() && scores[epoch] > scores[0];
            run.stalled =
                if gain > self.rules.least_gain || is_returning { 0 } else { run.stalled + 1 };
            let mut tired = Some(run.stalled) == self.rules.patience;
            if tired
                && self.scheduler.settings.schedule == Some(Schedule::Adaptive)
                && run.runner.learning_rate > 1e-6
            {
                (run.runner.learning_rate, run.stalled, tired) =
                    (run.runner.learning_rate / 5.0, 0, false);
            }
            if gain > 0.0 {
                run.best = Some((epoch, position.clone()));
            }

            let (run, noise) = (&self.runs[index], self.noise(&position, cost));
            self.runs[index].status =
                match self.rules.on_costs(&run.costs, noise).filter(|_| !undone) {
                    None if tired => Some(Status::Finished),
                    None => self.rules.on_gradient(objective, &position, cost, noise)?,
                    stop => stop,
                };
            if self.runs[index].status.is_none() && epoch < self.rules.most_epochs {
                self.retune(cost)?;
            }
        }
        Ok(())
    }

    fn take_one_epoch(&mut self, monitor: &Monitor<'_>) -> Result<()> {
        let live = self.live();
        if live.is_empty() {
            return Ok(());
        }
        let (mut runners, mut averages) = (
            self.runners(&live),
            live.iter().map(|&index| self.runs[index].average.clone()).collect::<Vec<_>>(),
        );
        self.scheduler.run_epoch(
            self.clock,
            self.momentum,
            &mut runners,
            &mut averages,
            &monitor.cancel,
        )?;
        for ((index, runner), average) in live.into_iter().zip(runners).zip(averages) {
            (self.runs[index].runner, self.runs[index].average) = (runner, average);
        }
        self.clock = Clock {
            epochs: self.clock.epochs + 1,
            steps: self.clock.steps + self.scheduler.steps_an_epoch(),
        };
        Ok(())
    }

    /// Takes many steps on all rows in one call. A run that should have stopped on the way is taken
    /// there again, which steps that repeat exactly allow.
    fn take_many_epochs(&mut self, for_path: bool) -> Result<()> {
        let (scheduler, live, epoch) = (self.scheduler, self.live(), self.clock.epochs);
        // Calls start short, so that little is thrown away, and so that a path shows its start.
        let wanted = if for_path { 1 + epoch / 32 } else { 8 + self.clock.steps.min(epoch) / 4 };
        let count = wanted
            .min(scheduler.objective.fast.steps_a_call(scheduler.objective.rows()))
            .min(self.rules.most_epochs - epoch);
        let (steps, before) =
            (scheduler.steps(self.clock, 0, count, self.momentum), self.runners(&live));
        let mut after = before.clone();
        let all_costs = scheduler.descend(&steps, &mut after)?;
        self.clock = Clock { epochs: epoch + count, steps: self.clock.steps + count };

        for (((index, before), after), costs) in
            live.into_iter().zip(before).zip(after).zip(all_costs)
        {
            self.runs[index].path.record(epoch, &before.position);
            let (noise, trail) = (self.noise(&before.position, costs[0]), self.trail.take());
            self.runs[index].runner = after;
            for (taken, &cost) in costs.iter().enumerate() {
                let run = &mut self.runs[index];
                if scheduler.chooses_momentum()
                    && run.costs.last().is_some_and(|last| !(..=last + noise).contains(&cost))
                {
                    let (from, steps) = match (&trail, taken) {
                        (Some((earlier, its_steps)), 0) => {
                            (earlier, &its_steps[..its_steps.len() - 1])
                        }
                        _ => (&before, &steps[..taken.saturating_sub(1)]),
                    };
                    return self.restart(from, steps, self.clock.steps + taken - count);
                }
                run.costs.push(cost);
                run.status = self.rules.on_costs(&run.costs, noise);
                if run.status.is_some_and(|status| status != Status::Diverged) {
                    run.runner = before.clone();
                    scheduler.descend(&steps[..taken], std::slice::from_mut(&mut run.runner))?;
                }
                if run.status.is_some() {
                    break;
                }
            }
            let run = &mut self.runs[index];
            if run.status.is_none() {
                run.status = self.rules.on_gradient(
                    scheduler.objective,
                    &run.runner.position,
                    costs[count - 1],
                    noise,
                )?;
                run.costs.extend(run.status.map(|_| costs[count - 1]));
            }
            // Where costs can no longer show an overshoot, the momentum stops growing.
            if scheduler.chooses_momentum() && count > 1 && costs[0] - costs[count - 1] <= noise {
                self.clock.steps = (self.clock.steps - count).max(count);
            }
            self.trail = Some((before, steps.clone()));
            if self.runs[index].status.is_none() {
                self.retune(costs[count - 1])?;
            }
        }
        Ok(())
    }

    /// Momentum has overshot, after `age` steps. Goes back to the last point before the cost rose,
    /// which `steps` lead to `from` a known state, and starts again from rest.
    fn restart(&mut self, from: &Runner, steps: &[Step], age: usize) -> Result<()> {
        let mut runner = from.clone();
        self.scheduler.descend(steps, std::slice::from_mut(&mut runner))?;
        // A rise without any momentum means that the rate itself is too large.
        if age <= 1 {
            self.caution *= 0.5;
        }
        let run = &mut self.runs[0];
        let cost = run.costs.pop().unwrap_or(f64::INFINITY);
        run.reset(runner.position);
        self.clock = Clock { epochs: run.costs.len(), steps: 0 };
        // Where no rate at all lowers the cost, its arithmetic has overflowed.
        if self.caution < 1e-30 {
            run.costs.push(cost);
            run.status = Some(Status::Diverged);
        }
        self.retune(cost)
    }
}
