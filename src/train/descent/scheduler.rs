//! The host's side of descent: it works out rates, steps and batches, and hands them to a back end.
//!
//! A feature scaled by 1/σ has the coefficient σ·θ, so a step on it is a step on θ at the rate
//! α/σ². The stored data is the same for every way of scaling, and only the rates differ.

use std::cell::Cell;

use ndarray::Array1;

use super::curvature::Curvature;
use super::settings::{EPSILON, Schedule, Settings, Update};
use crate::backend::{Batches, Descent, Runner, Step};
use crate::data::Order;
use crate::error::{Result, require};
use crate::parallel::pieces;
use crate::train::monitor::Cancel;
use crate::train::objective::{Engine, Objective};

pub(in crate::train) struct Scheduler<'a> {
    pub objective: &'a Objective<'a>,
    pub settings: &'a Settings,
    /// The rows of a batch, unless that is all of them.
    pub batch: Option<usize>,
    pub update: Update,
    seed: u64,
    gains: Array1<f64>,
    /// Each coordinate's rate for a learning rate of 1, and its ε.
    rates: Array1<f64>,
    epsilons: Array1<f64>,
    /// With the cost at which it was measured.
    curvature: Cell<Option<(Curvature, f64)>>,
}

/// How far a descent has come.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::train) struct Clock {
    pub epochs: usize,
    /// The steps since the momentum was last cleared.
    pub steps: usize,
}

/// A running mean of positions.
#[derive(Clone, Debug)]
pub(in crate::train) struct Average {
    pub mean: Array1<f64>,
    pub steps: usize,
}

impl<'a> Scheduler<'a> {
    pub fn new(
        objective: &'a Objective<'a>,
        settings: &'a Settings,
        batch: usize,
        seed: u64,
    ) -> Result<Self> {
        let (rows, update) = (objective.rows(), settings.update_for(objective.frame(), batch));
        let batch = (batch < rows).then_some(batch);
        require(
            batch.is_none() || u32::try_from(rows).is_ok(),
            "the number of rows",
            rows,
            "below 2³² for mini-batches",
        )?;

        // The scaled coefficient is position·scale/gain, and its gradient gain·unit times the position's.
        let (gains, scale) = (settings.scale.gains(objective), objective.baseline.output.scale);
        let unit = objective.baseline.curvature_unit * scale;
        let rates = if update.is_adaptive() {
            &gains / scale
        } else {
            gains.pow2() * objective.baseline.curvature_unit
        };
        let epsilons = gains.mapv(|gain| (EPSILON / (gain * unit)).min(1e30));
        Ok(Self {
            objective,
            settings,
            batch,
            update,
            seed,
            gains,
            rates,
            epsilons,
            curvature: Cell::default(),
        })
    }

    /// What turns the gradient by a position into that by the scaled coefficients.
    pub fn gradient_units(&self) -> Array1<f64> {
        let unit = self.objective.baseline.curvature_unit * self.objective.baseline.output.scale;
        self.objective.tile(&self.gains.mapv(|gain| unit * if gain > 0.0 { gain } else { 1.0 }))
    }

    pub fn is_automatic(&self) -> bool {
        self.settings.learning_rates.is_empty()
    }

    /// Whether the momentum is ours to choose, too.
    pub fn chooses_momentum(&self) -> bool {
        self.update == Update::Nesterov
            && self.settings.update.is_none()
            && self.settings.momentum.is_none()
    }

    /// Whether a small step may raise the cost, through a batch's noise or at a corner of the loss.
    pub fn is_rough(&self) -> bool {
        self.batch.is_some() || self.objective.problem.loss == crate::Loss::Hinge
    }

    /// Whether the schedule lowers the rate for ever.
    pub fn rate_falls(&self) -> bool {
        matches!(
            self.settings.schedule,
            Some(Schedule::InverseTime | Schedule::InverseStep | Schedule::InversePower)
        )
    }

    pub fn steps_an_epoch(&self) -> usize {
        self.batch.map_or(1, |batch| self.objective.rows().div_ceil(batch))
    }

    /// The share of the cost by which batches may move it about.
    pub fn batch_noise(&self) -> f64 {
        self.batch.map_or(0.0, |batch| (2.0 / batch as f64).sqrt().min(0.5))
    }

    /// Whether a safe rate depends on the position, and so must be looked at again on the way.
    pub fn follows_position(&self) -> bool {
        self.objective.problem.loss.largest_curvature().is_none()
    }

    /// In the user's units of cost.
    fn curvature(&self, position: &Array1<f64>, cost: f64) -> Result<Curvature> {
        let still_holds = |&(_, then): &(Curvature, f64)| {
            !self.follows_position() || !(cost - then).abs().gt(&(0.2 * then))
        };
        if let Some((known, _)) = self.curvature.get().filter(still_holds) {
            return Ok(known);
        }
        let Curvature { overall, by_row } =
            Curvature::measure(self.objective, &self.gains, position)?;
        let unit = self.objective.baseline.curvature_unit;
        let measured = Curvature { overall: overall * unit, by_row: by_row * unit };
        self.curvature.set(Some((measured, cost)));
        Ok(measured)
    }

    /// A learning rate that is stable under this update rule and batch size.
    pub fn stable_rate(&self) -> Result<f64> {
        Ok(self.tune(&self.objective.zero(), None)?.0)
    }

    /// A safe learning rate at `position`, and the momentum to go with it. A loss for probabilities
    /// bends less as it falls, so a `cost` reached allows more than the worst case does.
    pub fn tune(&self, position: &Array1<f64>, cost: Option<f64>) -> Result<(f64, f64)> {
        let (objective, Curvature { overall, by_row }) =
            (self.objective, self.curvature(position, cost.unwrap_or(f64::MAX))?);
        let cost = cost
            .filter(|_| objective.problem.loss.has_probabilities())
            .map(|cost| cost.min(objective.baseline.start_cost));
        let slack = cost.map_or(1.0, |cost| {
            (std::f64::consts::LN_2 / (cost * objective.cost_unit())).clamp(1.0, 50.0)
        });
        // The most rate that curvature allows, and the most rate / (1 − momentum) that noise does.
        let by_curvature = 0.8 * slack.sqrt() / overall;
        let by_noise =
            self.batch.map_or(f64::INFINITY, |batch| 0.4 * slack.min(2.0) * batch as f64 / by_row);

        let given = self.settings.fixed_momentum();
        if self.update.is_adaptive() {
            // These rules step about α in each scaled coefficient, whatever the gradient's size.
            let distance = (objective.start().0[0] - objective.zero()[0]).abs().max(1.0)
                * objective.baseline.output.scale;
            let share =
                if self.update == Update::Adam { (0.1 * by_noise.sqrt()).min(0.05) } else { 0.5 };
            return Ok((
                share * distance / self.gains.fold(1.0, |most: f64, &gain| most.max(gain)),
                given,
            ));
        }
        let momentum = match self.update {
            Update::Plain => 0.0,
            // Just enough to use what noise allows, and to forget many times within the run.
            _ if self.chooses_momentum() => {
                let steps =
                    (self.steps_an_epoch() * self.settings.epochs.unwrap_or(20).max(1)) as f64;
                1.0 - (by_curvature / by_noise).max(10.0 / steps).clamp(0.005, 1.0)
            }
            _ => given,
        };
        Ok((1.0 / (1.0 / by_curvature + 1.0 / (by_noise * (1.0 - momentum))), momentum))
    }

    /// The next `count` steps, which start `done` steps into the clock's epoch.
    pub fn steps(&self, clock: Clock, done: usize, count: usize, momentum: f64) -> Vec<Step> {
        let Settings { schedule, decay, epochs, .. } = *self.settings;
        // Noise keeps a constant rate from settling, and so does a step that ignores the gradient's size.
        let unsettled = self.is_automatic() && (self.is_rough() || self.update == Update::Adam);
        let schedule =
            schedule.unwrap_or(if unsettled { Schedule::Cosine } else { Schedule::Constant });
        let (accelerating, an_epoch) =
            (self.chooses_momentum() && !self.is_rough(), self.steps_an_epoch() as f64);
        let step = |k: usize| {
            let (time, taken) = (clock.epochs as f64 + k as f64 / an_epoch, clock.steps + k);
            // Nesterov's own sequence, which needs no knowledge of the smallest curvature.
            let momentum = if accelerating { taken as f64 / (taken + 3) as f64 } else { momentum };
            let step = self.update.step(
                schedule.share((time, taken), decay.unwrap_or(1.0), epochs),
                momentum,
                taken,
            );
            if !self.is_automatic() {
                return step;
            }
            // An automatic rate is safe for whole batches only, so a short one counts for its share.
            // And it leaves the penalty less room: Nesterov's rule is stable only to 4/3, not 2.
            let share =
                |batch: usize| (self.objective.rows() - k * batch).min(batch) as f64 / batch as f64;
            Step { trust: self.batch.map_or(1.0, share), ceiling: 0.4, ..step }
        };
        (done..done + count).map(step).collect()
    }

    fn descent<'s>(&'s self, steps: &'s [Step]) -> Descent<'s> {
        let objective = self.objective;
        Descent {
            loss: objective.loss(),
            coordinates: &objective.coordinates,
            rates: &self.rates,
            epsilons: &self.epsilons,
            steps,
            averages: self.settings.average_after.is_some(),
        }
    }

    /// Takes `steps` on all rows, and returns each runner's cost before each.
    pub fn descend(&self, steps: &[Step], runners: &mut [Runner]) -> Result<Vec<Vec<f64>>> {
        if steps.is_empty() {
            return Ok(vec![Vec::new(); runners.len()]);
        }
        let backend = self.objective.reader(Engine::Fast, steps.len() * self.objective.rows());
        let costs =
            self.by_output(runners, |parts| backend.descend(&self.descent(steps), parts))?;
        let total = |parts: &[Vec<f64>]| {
            (0..steps.len()).map(|step| parts.iter().map(|costs| costs[step]).sum()).collect()
        };
        Ok(costs.chunks(self.objective.outputs()).map(total).collect())
    }

    /// Lets `work` move each output of each of `runners` as a runner of its own, as back ends do.
    fn by_output<T>(
        &self,
        runners: &mut [Runner],
        work: impl FnOnce(&mut [Runner]) -> Result<T>,
    ) -> Result<T> {
        let (size, outputs) = (self.objective.size(), self.objective.outputs());
        if outputs == 1 {
            return work(runners);
        }
        let mut parts: Vec<_> = runners
            .iter()
            .flat_map(|runner| pieces(0..size * outputs, size).map(|block| runner.part(block)))
            .collect();
        let result = work(&mut parts)?;
        runners
            .iter_mut()
            .zip(parts.chunks(outputs))
            .for_each(|(runner, parts)| *runner = Runner::join(parts));
        Ok(result)
    }

    /// Runs the clock's epoch, or the part of it before `cancel` is set, and adds its iterates to
    /// `averages` if it is time to.
    pub fn run_epoch(
        &self,
        clock: Clock,
        momentum: f64,
        runners: &mut [Runner],
        averages: &mut [Average],
        cancel: &Cancel,
    ) -> Result<()> {
        let (objective, rows) = (self.objective, self.objective.rows());
        let order =
            Order::new(rows, (!self.settings.no_shuffle).then_some(self.seed), clock.epochs);
        let together = objective.fast.steps_a_call(self.batch.unwrap_or(rows));
        for part in
            pieces(0..self.steps_an_epoch(), together).take_while(|_| !cancel.is_cancelled())
        {
            let steps = self.steps(clock, part.start, part.len(), momentum);
            let anchors: Vec<Array1<f64>> =
                runners.iter().map(|runner| runner.position.clone()).collect();
            match self.batch {
                None => drop(self.descend(&steps, runners)?),
                Some(size) => {
                    let batches = Batches { order, first: part.start * size, size };
                    let backend =
                        objective.reader(Engine::Fast, batches.positions(steps.len()).len());
                    self.by_output(runners, |parts| {
                        backend.descend_in_batches(&self.descent(&steps), &batches, parts)
                    })?;
                }
            }
            if self.settings.average_after.is_some_and(|after| clock.epochs >= after) {
                for ((average, runner), anchor) in averages.iter_mut().zip(&*runners).zip(anchors) {
                    average.steps += steps.len();
                    let added = (anchor - &average.mean) * steps.len() as f64 + &runner.excursions;
                    average.mean.scaled_add(1.0 / average.steps as f64, &added);
                }
            }
        }
        Ok(())
    }
}

impl Average {
    pub fn new(start: &Array1<f64>) -> Self {
        Self { mean: start.clone(), steps: 0 }
    }

    /// The mean, or `position` before there is one.
    pub fn or<'a>(&'a self, position: &'a Array1<f64>) -> &'a Array1<f64> {
        if self.steps > 0 { &self.mean } else { position }
    }
}
