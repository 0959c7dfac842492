//! L-BFGS preconditioned by a dense Hessian.
//!
//! The Hessian H of a fraction c of the rows estimates J − J* as gᵀH⁻¹g / c. Under an L1 penalty, twice the
//! decrease that the proximal step predicts takes the place of gᵀH⁻¹g. That estimate only says when to ask for
//! a certificate: it is far too small where one row dominates H and would lose its curvature after a step.

use ndarray::{Array1, ArrayRef1};

use super::certificate::{Certificate, Correction};
use super::factor::Factor;
use super::hessian::Hessian;
use super::pilot;
use super::refine::refine;
use super::walk::{Plan, Walk};
use crate::backend::Precision;
use crate::error::Result;
use crate::loss::{Loss, Weighting};
use crate::status::Status;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::{Finding, Goal, Outcome};

/// While a smooth loss has no closed-form certificate, steps go on until the decrement is this fraction of J₀.
/// They are cheaper than summing the gap by rows, and either bring that certificate or saturate separable rows.
const SATURATED_DECREMENT: f64 = 1e-13;
/// The staleness beyond which a new Hessian brings the closed-form certificate sooner than another step.
const MAX_CERTIFYING_STALENESS: f64 = 2.0;
/// The reads of the Hessian's rows that one certificate may take.
const MAX_CORRECTION_READS: usize = 12;
/// The multiple of Newton's step that takes a dominant row far enough along its tail to lose its curvature.
const TAIL_STEP_LENGTH: f64 = 100.0;
/// The failed certificates, on a fresh Hessian of all rows, after which the fallback takes over.
const MAX_CERTIFICATE_FAILURES: usize = 3;
/// The iterations, plus the work of QR, after which it takes over in any case. It needs about as much time.
const MAX_WORK_BEFORE_FALLBACK: usize = 80;
/// The most steps that are spent on precision beyond the tolerance.
const MOST_POLISHING: usize = 50;

pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    start: Option<Array1<f64>>,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let (origin, origin_cost) = objective.start();
    let guess = match start {
        Some(start) => Some(start),
        None => pilot::guess(objective, monitor)?,
    };
    let weighting = if guess.is_some() { Weighting::Exact } else { Weighting::Cautious };
    let mut hessian = Hessian::new(objective, goal);
    let start = guess.unwrap_or_else(|| origin.clone());
    if objective.problem.l1 > 0.0 && super::is_wide(objective) {
        let point = objective.evaluate(Engine::Fast, start.clone())?;
        if !hessian.focus(&point, goal) {
            return Ok(Outcome::new(point.position, point.cost, Status::NotConverged)
                .with([Finding::Crowded]));
        }
    }
    let mut factor = hessian.factor(&start, weighting)?;

    let in_single = factor.single && (goal.on_gpu || !goal.polish);
    let engine = if in_single { Engine::Fast } else { Engine::Exact };
    let mut walk = Walk::new(objective, goal, engine, hessian.project(start))?;
    if !(..=origin_cost + objective.noise(walk.precision, &walk.point.position, walk.point.cost))
        .contains(&walk.point.cost)
    {
        factor = hessian.factor(&origin, Weighting::Cautious)?;
        walk = Walk::new(objective, goal, engine, origin)?;
    }

    let mut route = Route {
        hessian,
        factor,
        before: None,
        progress: 1.0,
        slow: 0,
        stalls: 0,
        lowest: f64::INFINITY,
        age: 0,
        certificate_failure_count: 0,
        certified: None,
        polishing: 0,
        focused: 0,
    };
    let mut outcome = walk.follow(monitor, |walk| route.plan(walk))?;
    if goal.refine && outcome.status == Status::Converged {
        refine(objective, &route.factor, &mut outcome.position)?;
    }
    // Rounding lets a position creep along the null space. That is taken back, unless it is so
    // far that the null space's own rounding would show in z.
    let projected = route.hessian.project(outcome.position.clone());
    let moved = objective.bound_predictor_change(&(&projected - &outcome.position));
    if !objective.problem.is_penalised()
        && moved <= 1e6 * goal.allowed(objective, outcome.cost).sqrt()
    {
        outcome.position = projected;
    }
    Ok(outcome.with(route.hessian.finding()))
}

struct Route<'a> {
    hessian: Hessian<'a>,
    factor: Factor,
    /// The decrement before the step just taken, and its arithmetic.
    before: Option<(f64, Precision)>,
    /// The share of the decrement that the last step left.
    progress: f64,
    /// Steps that left more than a quarter.
    slow: usize,
    /// Steps in a row that achieved nothing measurable.
    stalls: usize,
    /// The lowest decrement since the cost last fell.
    lowest: f64,
    /// Steps since the Hessian was taken.
    age: usize,
    certificate_failure_count: usize,
    /// The last point that is known to meet the goal. Later steps only polish it.
    certified: Option<Outcome>,
    /// Steps since the tolerance was met.
    polishing: usize,
    /// The iteration at which the working set was chosen.
    focused: usize,
}

/// What is known at the current point.
struct Estimate {
    /// Newton's step, and the direction to search along, which L-BFGS has corrected.
    newton_step: Array1<f64>,
    direction: Array1<f64>,
    /// gᵀH⁻¹g: twice the fall that the next step promises.
    decrement: f64,
    /// The estimate of J − J*.
    gap: f64,
    /// A bound on how far the logarithm of any row's curvature has moved since the Hessian was taken.
    staleness: f64,
    /// Whether the Hessian is the one at this very point.
    fresh: bool,
}

impl Route<'_> {
    fn plan(&mut self, walk: &mut Walk<'_>) -> Result<Plan> {
        let work = walk.iterations + self.hessian.orthogonal_work as usize;
        if walk.goal.has_fallback && work >= MAX_WORK_BEFORE_FALLBACK {
            return Ok(self.give_up(walk));
        }
        let covered = self.hessian.covers(&walk.point);
        if !covered && self.focused < walk.iterations {
            if !self.hessian.focus(&walk.point, walk.goal) {
                return Ok(Plan::Stop(walk.stop(Status::NotConverged).with([Finding::Crowded])));
            }
            self.factor = self.hessian.factor(&walk.point.position, Weighting::Cautious)?;
            (self.focused, self.before, self.age, self.lowest) =
                (walk.iterations, None, 0, f64::INFINITY);
            return Ok(Plan::Reconsider);
        }
        let mut estimate = self.estimate(walk);
        if !covered {
            estimate.gap = walk.objective.bound_gap_by_cost(walk.point.cost);
        }
        self.review_step(walk, estimate.decrement);
        let stalled = self.stalls >= 2 || walk.last_length == 0.0;

        let near_the_end = stalled
            || estimate.decrement <= 1e-3 * walk.get_cost_magnitude()
            || estimate.gap <= walk.allowed(0.0);
        let null_space_penalty =
            self.factor.compute_null_space_penalty(walk.objective, &walk.point);
        if near_the_end
            && null_space_penalty > 0.1 * walk.goal.tolerance * walk.get_cost_magnitude()
        {
            self.hessian.release_null_space();
            return self.refresh(walk, &estimate);
        }
        if !walk.goal.prove && estimate.decrement <= walk.allowed(0.0) {
            return Ok(Plan::Stop(walk.stop(Status::Finished)));
        }
        if walk.precision == Precision::Single && (stalled || !self.factor.single) {
            walk.remeasure_exactly()?;
            (self.stalls, self.lowest) = (0, f64::INFINITY);
            return Ok(Plan::Reconsider);
        }
        if estimate.gap <= walk.allowed(estimate.gap) && walk.is_trusted() {
            if let Some(plan) = self.conclude(walk, &estimate, stalled)? {
                return Ok(plan);
            }
        } else if stalled && estimate.fresh && self.hessian.is_whole() {
            return Ok(self.give_up(walk));
        }

        let patience = self.hessian.cost_in_passes(walk.objective.rows()).max(6.0) / 2.0;
        if !self.hessian.is_whole() && (stalled || self.slow as f64 >= patience) {
            self.hessian.widen();
            return self.refresh(walk, &estimate);
        }
        if (stalled && !estimate.fresh) || self.is_stale(walk, &estimate) {
            return self.refresh(walk, &estimate);
        }

        if walk.precision == Precision::Single && estimate.decrement <= self.handover(walk) {
            walk.engine = Engine::Exact;
            // A whole Hessian is better than what f32 gradients can add to it.
            if self.hessian.is_whole() && estimate.staleness < 0.01 {
                walk.lbfgs.forget();
            }
        }
        let stretch = self.stretch(walk, estimate.decrement);
        self.before = Some((estimate.decrement, walk.precision));
        Ok(Plan::Step(estimate.direction, stretch))
    }

    fn give_up(&mut self, walk: &Walk<'_>) -> Plan {
        Plan::Stop(self.certified.take().unwrap_or_else(|| walk.give_up()))
    }

    /// On an exponential tail each Newton step gains only a factor e, so a step that falls short is
    /// tried at a multiple. Once less than a row's worth of loss is at stake, that grows until just
    /// past the point at which separation can be told. Under a penalty it does not: rows that were
    /// thrown too far would have no curvature to stop them as they are pulled back.
    fn stretch(&self, walk: &Walk<'_>, decrement: f64) -> Option<f64> {
        let objective = walk.objective;
        let stretch = if objective.problem.l1 > 0.0 {
            0.0
        } else if decrement * objective.rows() as f64 >= 1.0 {
            2.0
        } else if objective.may_separate() {
            (6.0 * walk.last_length).min(
                (decrement
                    / (0.01 * SATURATED_DECREMENT * objective.compute_null_cost_magnitude()))
                .ln(),
            )
        } else {
            0.0
        };
        (!objective.loss().is_quadratic() && self.age == 0 && stretch >= 2.0).then_some(stretch)
    }

    /// See [`Estimate::staleness`]. It schedules Hessians, and proves nothing.
    fn compute_staleness(&self, walk: &Walk<'_>) -> f64 {
        let objective = walk.objective;
        let loss = objective.problem.loss;
        let distance =
            objective.bound_predictor_change(&(&walk.point.position - &self.factor.position));
        match loss.get_log_curvature_rate() {
            Some(rate) => rate * distance,
            // Where the curvature jumps, only the average over a large sample changes gradually.
            None if loss.has_kinks() && self.hessian.is_whole() && distance > 0.0 => f64::INFINITY,
            None if loss == Loss::Huber => distance / objective.loss().parameter,
            None => distance,
        }
    }

    fn estimate(&self, walk: &Walk<'_>) -> Estimate {
        let objective = walk.objective;
        let gradient = &walk.point.gradient;
        let staleness = self.compute_staleness(walk);
        let cost_bound = objective.bound_gap_by_cost(walk.point.cost);
        let (newton_step, direction, decrement) =
            match self.factor.proximal_step(objective, &walk.point) {
                Some((step, decrease)) => {
                    (step.clone(), step, decrease.map_or(cost_bound, |decrease| 2.0 * decrease))
                }
                None => {
                    // Most of what goes stale in a Hessian is its overall size.
                    let solve = |gradient: &ArrayRef1<f64>| self.factor.solve(objective, gradient);
                    let calibration = if staleness > 1.0 {
                        walk.lbfgs.calibration(solve).clamp(0.25, 4.0)
                    } else {
                        1.0
                    };
                    let direction =
                        walk.lbfgs.direction(gradient, |gradient| solve(gradient) * calibration);
                    let newton_step = -solve(gradient);
                    let decrement = -gradient.dot(&newton_step).min(gradient.dot(&direction));
                    (newton_step, direction, decrement)
                }
            };
        let is_stale = staleness > 0.0 || self.factor.weighting != Weighting::Exact;
        let gap = (decrement / self.factor.row_fraction).min(cost_bound);
        Estimate { newton_step, direction, decrement, gap, staleness, fresh: !is_stale }
    }

    fn review_step(&mut self, walk: &Walk<'_>, decrement: f64) {
        let Some((before, precision)) = self.before.take() else { return };
        self.progress = decrement / before;
        self.age += 1;
        let comparable = precision == walk.precision;
        self.slow += usize::from(comparable && self.progress > 0.25);
        let surely_better = !comparable || walk.cost_fell;
        let achieved = surely_better || decrement < 0.7 * self.lowest;
        self.lowest = if surely_better { decrement } else { decrement.min(self.lowest) };
        self.stalls = if achieved { 0 } else { self.stalls + 1 };
    }

    /// Certifies and then polishes a point whose estimated gap is small enough. `None` asks for an ordinary step.
    fn conclude(
        &mut self,
        walk: &mut Walk<'_>,
        estimate: &Estimate,
        stalled: bool,
    ) -> Result<Option<Plan>> {
        let objective = walk.objective;
        let known = self.certified.as_ref().and_then(|outcome| outcome.certificate);
        let certificate = match known.or_else(|| self.certify_without_reads(walk, estimate)) {
            Some(certificate) => certificate,
            None => {
                if !objective.problem.loss.has_kinks() {
                    let is_too_stale = self.factor.weighting != Weighting::Exact
                        || estimate.staleness
                            > if stalled { 0.0 } else { MAX_CERTIFYING_STALENESS };
                    if is_too_stale {
                        return self.refresh(walk, estimate).map(Some);
                    }
                    if !stalled
                        && estimate.decrement
                            > SATURATED_DECREMENT * objective.compute_null_cost_magnitude()
                    {
                        return Ok(None);
                    }
                }
                match self.certify_by_rows(walk, estimate)? {
                    Some(certificate) => certificate,
                    None => return self.handle_certificate_failure(walk, estimate, stalled),
                }
            }
        };
        let mut outcome = certificate.conclude(walk.point.position.clone(), walk.point.cost);
        // Polishing would only drive the coefficients of separable rows further out.
        let is_separating =
            certificate.allows_separation(objective) && !self.is_step_local(walk, estimate);
        let polishes =
            walk.goal.polish && !stalled && !(is_separating && self.certificate_failure_count == 0);
        self.polishing += 1;
        if polishes && !self.is_polished(walk, estimate) && self.polishing < MOST_POLISHING {
            self.certified = Some(outcome);
            return Ok(None);
        }
        // A last step under an L1 penalty makes its zeros exact. A sample's Hessian can miss heavy rows, so
        // its step may leave the tolerance: that step is taken only if it is needed, and its cost is evaluated.
        let position = &outcome.position + &estimate.direction;
        let changes_zeros =
            position.iter().zip(&outcome.position).any(|(&new, &old)| (new == 0.0) != (old == 0.0));
        let is_cost_predictable = self.is_step_local(walk, estimate)
            && (self.hessian.is_whole() || (polishes && self.is_polished(walk, estimate)));
        if polishes || (objective.problem.l1 > 0.0 && (changes_zeros || is_cost_predictable)) {
            let cost = match is_cost_predictable {
                true => objective.clamp_cost(outcome.cost - 0.5 * estimate.decrement),
                false => objective.costs(walk.engine, std::slice::from_ref(&position))?[0],
            };
            if cost <= outcome.cost + (32.0 * walk.precision.epsilon() * outcome.cost).abs() {
                outcome = certificate.conclude(position, cost);
            }
        }
        outcome.newton_step = self.factor.is_regular.then(|| estimate.newton_step.clone());
        Ok(Some(Plan::Stop(outcome)))
    }

    fn certify_without_reads(&self, walk: &Walk<'_>, estimate: &Estimate) -> Option<Certificate> {
        let Walk { objective, goal, point, .. } = walk;
        let Estimate { newton_step, decrement, .. } = estimate;
        Certificate::from_newton_step(
            objective,
            *goal,
            point,
            &self.factor,
            newton_step,
            *decrement,
        )
        .or_else(|| Certificate::from_cost(objective, *goal, point.cost))
    }

    fn certify_by_rows(&self, walk: &Walk<'_>, estimate: &Estimate) -> Result<Option<Certificate>> {
        let objective = walk.objective;
        let stepped = &walk.point.position + &estimate.newton_step;
        let preconditioner = self.factor.create_preconditioner(objective, stepped);
        let correction = Correction {
            rows: self.hessian.get_rows(),
            step: estimate.newton_step.clone(),
            preconditioner: Some(&preconditioner),
            is_regular: self.factor.is_regular,
            collinear_indices: &self.factor.collinear_indices,
            max_read_count: MAX_CORRECTION_READS,
        };
        Certificate::from_row_gaps(objective, walk.goal, &walk.point, correction)
    }

    /// The estimate was wrong. It is improved by all rows, then by a fresh Hessian, then by further steps.
    fn handle_certificate_failure(
        &mut self,
        walk: &mut Walk<'_>,
        estimate: &Estimate,
        stalled: bool,
    ) -> Result<Option<Plan>> {
        if !estimate.fresh || !self.hessian.is_whole() {
            if estimate.fresh || !walk.objective.problem.loss.has_kinks() {
                self.hessian.widen();
            }
            return self.refresh(walk, estimate).map(Some);
        }
        self.certificate_failure_count += 1;
        if stalled
            || (walk.goal.has_fallback
                && self.certificate_failure_count >= MAX_CERTIFICATE_FAILURES)
        {
            return Ok(Some(self.give_up(walk)));
        }
        self.before = Some((estimate.decrement, walk.precision));
        // A longer step would change signs under an L1 penalty.
        let extrapolation = (walk.objective.problem.l1 == 0.0).then_some(TAIL_STEP_LENGTH);
        Ok(Some(Plan::Step(estimate.direction.clone(), extrapolation)))
    }

    /// Whether the quadratic model holds along the next step, so that its cost need not be measured.
    fn is_step_local(&self, walk: &Walk<'_>, estimate: &Estimate) -> bool {
        /// The most by which a local step changes the logarithm of a row's curvature.
        const MAX_LOG_CURVATURE_CHANGE: f64 = 0.5;
        let distance = walk.objective.bound_predictor_change(&estimate.direction);
        let rate = walk.objective.problem.loss.get_log_curvature_rate();
        rate.is_some_and(|rate| {
            rate * distance * estimate.staleness.exp() <= MAX_LOG_CURVATURE_CHANGE
        })
    }

    /// Whether the next step leaves only rounding. It leaves about `progress` of the decrement.
    fn is_polished(&self, walk: &Walk<'_>, estimate: &Estimate) -> bool {
        let objective = walk.objective;
        // The columns' own scales overstate z's rounding where a saturated row has set them.
        let weighted =
            walk.point.position.select(ndarray::Axis(0), &self.factor.kept) * &self.factor.scales;
        let weighted_size = weighted.abs().sum() / objective.starting_curvature().sqrt();
        let rounding = objective
            .rounding(Precision::Double, &walk.point.position)
            .min(1e3 * f64::EPSILON * (objective.baseline.get_predictor_unit() + weighted_size));
        estimate.decrement * self.progress.min(1.0) <= rounding * rounding / self.factor.weakest
    }

    /// Whether a new Hessian is worth its cost.
    fn is_stale(&self, walk: &Walk<'_>, estimate: &Estimate) -> bool {
        if self.age == 0 || estimate.fresh {
            return false;
        }
        if walk.goal.polish {
            return estimate.staleness > 1e-6;
        }
        let (cost, slow) = (self.hessian.cost_in_passes(self.hessian.rows()), self.progress > 0.05);
        // The stopping rule will need one from near the optimum, and the last steps gain by it.
        let near = estimate.decrement <= 1e-4 * walk.get_cost_magnitude();
        let wanted = if cost <= 3.0 { slow || near } else { slow && self.age as f64 >= cost / 3.0 };
        // L-BFGS learns from a step that had to shrink, but neither past a kink nor under an L1 penalty.
        let misled = walk.last_length < 0.5
            && (walk.objective.problem.loss.has_kinks() || walk.objective.problem.l1 > 0.0);
        misled || (estimate.staleness > 1.0 && (wanted || walk.last_length > 2.0))
    }

    fn refresh(&mut self, walk: &mut Walk<'_>, estimate: &Estimate) -> Result<Plan> {
        // Caution is for when rows may be far off: a row's worth of loss, or more in a sample.
        let at_stake = estimate.decrement * self.hessian.rows() as f64;
        let far = at_stake > if self.hessian.is_whole() { 1.0 } else { 64.0 };
        let moved = self.age > 0 && estimate.staleness > 0.0;
        let weighting = if far && moved { Weighting::Cautious } else { Weighting::Exact };
        self.factor = self.hessian.factor(&walk.point.position, weighting)?;
        // Steps from near here still know something that a sample does not.
        walk.lbfgs.keep_small(if self.hessian.is_whole() {
            0.0
        } else {
            1e-3 * walk.get_cost_magnitude()
        });
        if walk.last_length == 0.0 {
            (walk.last_length, self.stalls) = (1.0, 1);
        }
        self.age = 0;
        Ok(Plan::Reconsider)
    }

    /// The decrement below which the next point is measured in f64. The CPU changes over when that
    /// point may be the last; a GPU only when it is sure to be, or has given all that f32 holds.
    fn handover(&self, walk: &Walk<'_>) -> f64 {
        let last = walk.allowed(0.0) * self.factor.row_fraction;
        let resolved = (1e-11 * walk.objective.compute_null_cost_magnitude()).max(
            walk.objective.rounding(Precision::Single, &walk.point.position).powi(2).min(last),
        );
        match walk.goal {
            Goal { trust_single: true, .. } => -1.0,
            Goal { on_gpu: true, polish: true, .. } => resolved,
            Goal { on_gpu: true, .. } => last.max(resolved),
            _ => last / self.hessian.expected_progress(),
        }
    }
}
