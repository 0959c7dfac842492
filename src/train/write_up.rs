//! From where a solver ended to a [`Fit`]: the model, the warnings and the counts.

use std::time::Instant;

use super::coefficients::Coefficients;
use super::conversion::{build_model, shown_at};
use super::fit::{DeviceUse, Fit, Seconds};
use super::monitor::Monitor;
use super::objective::{Engine, Objective, Reads};
use super::outcome::{Finding, Goal, Outcome};
use super::run::Solution;
use super::trainer::Trainer;
use super::{inference, validation};
use crate::data::Rows;
use crate::dataset::Dataset;
use crate::device::DeviceKind;
use crate::error::Result;
use crate::status::Status;

/// The CPU passes that a GPU fit needs for its set-up and its f64 finish.
const USUAL_CPU_PASSES: usize = 4;

impl Trainer {
    /// The fit that a `solution` comes to, whose work was `started` then.
    pub(super) fn write_up(
        &self,
        data: &Dataset<'_>,
        objective: &Objective<'_>,
        solution: Solution,
        monitor: Monitor<'_>,
        started: Instant,
    ) -> Result<Fit> {
        let (Solution { mut outcome, verdict }, problem, reads) =
            (solution, objective.problem, objective.reads);
        let coefficients = self.vet(data, objective, &mut outcome);
        let (passes, device) = count_passes(data, reads);
        if passes - device.passes > USUAL_CPU_PASSES {
            outcome.findings.push(Finding::FinishedOnCpu(passes - device.passes));
        }
        let is_optimal = matches!(outcome.status, Status::Converged | Status::Separated);
        let estimates = (self.standard_errors && is_optimal)
            .then(|| inference::estimates(data, objective, &outcome.position))
            .transpose()?
            .flatten();
        outcome
            .findings
            .extend((self.standard_errors && estimates.is_none()).then_some(Finding::NoEstimates));
        let (passes, device) =
            if estimates.is_some() { count_passes(data, reads) } else { (passes, device) };
        let (mut warnings, mut failure) = (data.warnings(), None);
        for finding in outcome.findings {
            match finding.describe(&data.names, problem.loss) {
                Ok(warning) => warnings.push(warning),
                Err(fault) => failure = Some(fault),
            }
        }

        let usable = outcome.cost.is_finite();
        let (cost, mut history) = (outcome.cost * objective.cost_unit(), monitor.history);
        if usable && (history.last() != Some(&cost) || verdict.epochs == Some(history.len())) {
            history.push(cost);
        }
        let held_out = data.held_out.as_deref().filter(|_| usable);
        let validation_loss = held_out
            .map(|rows| validation::loss(objective, rows, &outcome.position))
            .transpose()?;
        let visited = monitor
            .path
            .positions()
            .chain(usable.then_some(&outcome.position))
            .filter(|_| self.keep_path);
        Ok(Fit {
            model: build_model(data, problem, &coefficients, outcome.status)?,
            status: outcome.status,
            rows: data.rows(),
            cost,
            null_cost: objective.null_cost() * objective.cost_unit(),
            history,
            path: visited.map(|position| shown_at(data, objective, position)).collect(),
            passes,
            learning_rate: verdict.learning_rate,
            candidates: verdict.candidates,
            validation_loss: validation_loss.map(|loss| loss * objective.cost_unit()),
            estimates: estimates.unwrap_or_default(),
            validation_history: verdict.validation_history,
            device,
            seconds: Seconds {
                load: data.setup.load_seconds,
                upload: data.setup.upload_seconds,
                fit: started.elapsed().as_secs_f64(),
            },
            warnings,
            failure,
        })
    }

    /// The number of the target's values, if no loss was named and they look like labels of classes.
    pub(super) fn few_integers(&self, data: &Dataset<'_>) -> Result<Option<usize>> {
        let (frame, [low, high]) = (data.frame(), data.frame().target_range());
        if self.loss.is_some()
            || low.fract() != 0.0
            || high.fract() != 0.0
            || high - low > 1000.0
            || frame.classes.is_some()
        {
            return Ok(None);
        }
        let sample = data
            .exact
            .gather(&Rows::sample(
                frame.rows(),
                (1 << 16) / (frame.stored as usize + 128) + 100,
                0,
            ))?
            .targets;
        let mut values: Vec<f64> =
            sample.iter().map(|target| frame.target.centre + frame.target.scale * target).collect();
        values.sort_unstable_by(f64::total_cmp);
        values.dedup();
        let rows_each = if high - low + 1.0 == values.len() as f64 { 2 } else { 10 };
        let are_labels =
            values.iter().all(|value| value.fract() == 0.0) && (3..=20).contains(&values.len());
        Ok((are_labels && sample.len() >= rows_each * values.len()).then_some(values.len()))
    }

    /// The coefficients of `outcome`, which stops counting as converged if f64 cannot hold them.
    fn vet(
        &self,
        data: &Dataset<'_>,
        objective: &Objective<'_>,
        outcome: &mut Outcome,
    ) -> Vec<Coefficients> {
        let fail = |outcome: &mut Outcome, reason: String| {
            outcome.status = Status::NotConverged;
            outcome.findings.push(Finding::Short(reason));
        };
        if outcome.status == Status::Diverged || !outcome.cost.is_finite() {
            (outcome.position, outcome.cost) = (objective.zero(), f64::INFINITY);
            if outcome.status != Status::Diverged {
                fail(
                    outcome,
                    "its arithmetic overflowed; bring the units of the columns closer together"
                        .into(),
                );
            }
        }
        let coefficients = objective.unscale(&outcome.position);
        let tolerance = self.goal(data, objective.problem.loss).tolerance;
        let floor = Goal::FLOOR * objective.null_cost().abs() + objective.compute_rounding_cost();
        let allowed = (tolerance * outcome.cost.abs() + floor) * objective.cost_unit();
        let curvature = objective.starting_curvature().max(1.0) * objective.baseline.curvature_unit;
        let rough = coefficients.iter().find(|own| curvature * own.error.powi(2) > allowed);
        if let Some(Coefficients { intercept, .. }) =
            rough.filter(|_| outcome.status == Status::Converged)
        {
            let remedy = "subtract a constant from columns that are far from zero for their spread";
            fail(
                outcome,
                format!("f64 cannot hold the intercept {intercept:e} closely enough; {remedy}"),
            );
        }
        coefficients
    }
}

/// All passes, and those on the device.
fn count_passes(data: &Dataset<'_>, reads: &Reads) -> (usize, DeviceUse) {
    let (fast, exact, rows) = (reads.by(Engine::Fast), reads.by(Engine::Exact), data.rows());
    let (on_device, elsewhere) = match data.device() {
        DeviceKind::Gpu => (
            data.setup.gpu_passes + fast.div_ceil(rows),
            data.setup.host_passes + exact.div_ceil(rows),
        ),
        _ => (data.setup.host_passes + (fast + exact).div_ceil(rows), 0),
    };
    (
        on_device + elsewhere,
        DeviceUse {
            kind: data.device(),
            name: data.device_name(),
            passes: on_device,
            streamed: data.holding.streamed,
        },
    )
}
