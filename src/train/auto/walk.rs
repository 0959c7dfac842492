//! The loop that every route of the default solver shares: line searches, the switch from f32 to
//! f64, limits, cancellation and observers.

use ndarray::Array1;

use super::certificate::Certificate;
use crate::backend::Precision;
use crate::coordinates::Point;
use crate::error::Result;
use crate::solver::{Lbfgs, LineSearch, Verdict};
use crate::status::Status;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::{Finding, Goal, Outcome};

/// What a route wants next.
pub(super) enum Plan {
    /// A step along a direction, and the multiple of it to try if it falls short.
    Step(Array1<f64>, Option<f64>),
    /// To be asked again, having changed something.
    Reconsider,
    Stop(Outcome),
}

/// A walk downhill.
pub(super) struct Walk<'a> {
    pub objective: &'a Objective<'a>,
    pub goal: Goal,
    pub point: Point,
    pub lbfgs: Lbfgs,
    /// The engine for the next pass.
    pub engine: Engine,
    /// The arithmetic in which `point` was measured.
    pub precision: Precision,
    /// The multiple of its direction that the last step took. 0 if it found no way down.
    pub last_length: f64,
    /// Whether the last step changed the cost by more than rounding.
    pub cost_fell: bool,
    pub iterations: usize,
}

impl<'a> Walk<'a> {
    pub fn new(
        objective: &'a Objective<'a>,
        goal: Goal,
        engine: Engine,
        start: Array1<f64>,
    ) -> Result<Self> {
        Ok(Self {
            objective,
            goal,
            point: objective.evaluate(engine, start)?,
            lbfgs: Lbfgs::default(),
            engine,
            precision: objective.precision(engine),
            last_length: 1.0,
            cost_fell: true,
            iterations: 0,
        })
    }

    /// Follows `route` until it stops, or the fit is cancelled or reaches its limit.
    pub fn follow(
        mut self,
        monitor: &mut Monitor<'_>,
        mut route: impl FnMut(&mut Self) -> Result<Plan>,
    ) -> Result<Outcome> {
        loop {
            if monitor.cancel.is_cancelled() {
                return Ok(self.stop(Status::Cancelled));
            }
            if let Some(outcome) = self.separate_completely()? {
                monitor.record(outcome.cost);
                return Ok(outcome);
            }
            if !self.point.cost.is_finite() {
                return Ok(self.give_up());
            }
            match route(&mut self)? {
                Plan::Stop(outcome) => return Ok(outcome),
                Plan::Reconsider => {}
                Plan::Step(..) if self.iterations >= self.goal.most_iterations => {
                    return Ok(self
                        .stop(Status::NotConverged)
                        .with([Finding::IterationLimit(self.goal.most_iterations)]));
                }
                Plan::Step(direction, stretch) => {
                    self.step(&direction, stretch)?;
                    monitor.record_at(self.objective, &self.point.position, self.point.cost);
                }
            }
        }
    }

    fn step(&mut self, direction: &Array1<f64>, stretch: Option<f64>) -> Result<()> {
        let objective = self.objective;
        let noise = objective.noise(self.precision, &self.point.position, self.point.cost);
        let l1_change = objective.l1_change(&self.point.position, direction);
        let mut search = LineSearch::new(&self.point, direction, l1_change, noise, stretch);
        self.iterations += 1;
        if objective.precision(self.engine) != self.precision {
            // The f32 slope behind this step may be all rounding, so only the cost can judge it.
            let trial = objective.evaluate(self.engine, search.proposal())?;
            if !(..=self.point.cost + noise).contains(&trial.cost) {
                return self.remeasure_exactly();
            }
            (self.point, self.precision, self.last_length) = (trial, Precision::Double, 1.0);
            return Ok(());
        }
        let (point, length) = loop {
            match search.tell(objective.evaluate(self.engine, search.proposal())?) {
                Verdict::Again => {}
                Verdict::Accept(point, length) => break (point, length),
                Verdict::Stuck => {
                    (self.last_length, self.cost_fell) = (0.0, false);
                    self.lbfgs.forget();
                    return Ok(());
                }
            }
        };
        (self.last_length, self.cost_fell) = (length, point.cost < self.point.cost - noise);
        // A step that is hardly longer than rounding tells nothing about the curvature.
        let shortest = 8.0 * objective.rounding(self.precision, &point.position);
        if self.cost_fell || objective.bound_predictor_change(direction) * length > shortest {
            self.lbfgs.remember(&self.point, &point);
        }
        self.point = point;
        Ok(())
    }

    /// Goes on in f64, starting with this point again.
    pub fn remeasure_exactly(&mut self) -> Result<()> {
        (self.engine, self.precision) = (Engine::Exact, Precision::Double);
        self.point = self.objective.evaluate(self.engine, self.point.position.clone())?;
        (self.last_length, self.cost_fell) = (1.0, true);
        self.lbfgs.forget();
        Ok(())
    }

    /// Whether this point's gradient is accurate enough to end on.
    pub fn is_trusted(&self) -> bool {
        self.precision == Precision::Double || self.goal.trust_single
    }

    /// The J − J* that is allowed, if the cost is `gap` above J*.
    pub fn allowed(&self, gap: f64) -> f64 {
        self.goal.allowed(self.objective, self.point.cost - gap.min(self.get_cost_magnitude()))
    }

    /// The size of the present cost, as tolerances see it.
    pub fn get_cost_magnitude(&self) -> f64 {
        self.objective.compute_cost_magnitude(self.point.cost)
    }

    pub fn stop(&self, status: Status) -> Outcome {
        Outcome::new(self.point.position.clone(), self.point.cost, status)
    }

    /// Gives up because no step helps, or none that proves the cost optimal.
    pub fn give_up(&self) -> Outcome {
        self.stop(Status::NotConverged).with([Finding::Uncertified])
    }

    /// A total loss L below ln 2 means that every row is on its own side. Scaling the position by f
    /// then leaves about Lᶠ at most, so one move reaches the tolerance.
    fn separate_completely(&self) -> Result<Option<Outcome>> {
        let (objective, rows) = (self.objective, self.objective.rows() as f64);
        let total = self.point.cost * rows;
        if !objective.may_separate() || !objective.problem.loss.has_probabilities() || total > 0.25
        {
            return Ok(None);
        }
        let allowed = self.goal.allowed(objective, 0.0);
        let factor = ((0.1 * allowed * rows).ln() / total.exp_m1().ln()).max(1.0);
        let engine = if self.goal.trust_single { self.engine } else { Engine::Exact };
        let point = objective.evaluate(engine, &self.point.position * factor)?;
        let certificate = Certificate::from_cost(objective, self.goal, point.cost);
        Ok(certificate.map(|certificate| certificate.conclude(point.position, point.cost)))
    }
}
