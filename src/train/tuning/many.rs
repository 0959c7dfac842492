//! Many fits to one data set, which differ in their penalties and in the fold that they leave out.

use std::time::Instant;

use ndarray::Array1;
use rayon::prelude::*;

use super::lockstep;
use super::quadratic::Quadratic;
use crate::dataset::Dataset;
use crate::device::DeviceKind;
use crate::error::{Result, require};
use crate::loss::{Criterion, Loss, NO_FOLD};
use crate::status::Status;
use crate::train::fit::Fit;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective, Reads};
use crate::train::outcome::Goal;
use crate::train::problem::{Baseline, Problem};
use crate::train::run::Solution;
use crate::train::trainer::{Solver, Trainer};

/// Data of up to this many values stays in cache, and gains nothing from shared passes.
const CACHED_VALUES: usize = 1 << 17;
/// The fits that share a pass. With this many it is bound by arithmetic, unless it waits for a file.
const AT_ONCE: usize = 16;
const AT_ONCE_STREAMED: usize = 96;

/// One fit of [`Trainer::fit_many`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Variant {
    /// Its L2 penalty.
    pub l2: f64,
    /// Its L1 penalty.
    pub l1: f64,
    /// The [fold](crate::Data::with_folds) whose rows it leaves out, or 0 for none.
    pub without: u8,
    /// Whether to measure its loss on that fold, for [`Fit::validation_loss`].
    pub scored: bool,
}

pub(super) struct Job {
    pub problem: Problem,
    /// The fold that it leaves out, and that fold's share of the weight.
    pub fold: u8,
    pub weight: f64,
    pub scored: bool,
    /// By default, where the job before it ended.
    pub start: Option<Array1<f64>>,
}

/// How fits share the data.
pub(super) struct Sharing<'a> {
    trainer: &'a Trainer,
    data: &'a Dataset<'a>,
    whole: &'a Objective<'a>,
    /// For least squares, sums that stand in for the rows.
    summed: Option<Quadratic<'a>>,
}

impl<'a> Sharing<'a> {
    /// For this many `fits`, which leave out folds up to the `last`.
    pub fn new(
        trainer: &'a Trainer,
        data: &'a Dataset<'a>,
        whole: &'a Objective<'a>,
        fits: usize,
        last: u8,
    ) -> Result<Self> {
        // The sums cost about as much as a pass for each twelve columns, and a fit takes four passes.
        let pays = 48 * fits >= whole.size()
            && whole.rows() >= 4 * whole.size()
            && trainer.solver == Solver::Auto;
        let may = data.kind == DeviceKind::Cpu && !trainer.goal(data, whole.problem.loss).polish;
        Ok(Self {
            trainer,
            data,
            whole,
            summed: if pays && may { Quadratic::new(whole, last)? } else { None },
        })
    }

    pub fn is_summed(&self) -> bool {
        self.summed.is_some()
    }

    /// A fit without a fold only serves for a score. It need not be closer to its optimum than a small
    /// share of what the held-out rows move that by.
    fn goal(&self, job: &Job) -> Goal {
        let goal = self.trainer.goal(self.data, job.problem.loss);
        let tolerance = (1e-3 * self.whole.parameters() as f64 / self.whole.rows() as f64)
            .min(1e-6)
            .max(goal.tolerance);
        if job.fold == NO_FOLD || goal.polish {
            goal
        } else {
            Goal { tolerance, trust_single: !self.data.holding.rounded, ..goal }
        }
    }

    /// The mean loss at `position` on the fold that `job` leaves out: the whole's less the rest's.
    fn score(&self, job: &Job, objective: &Objective<'_>, position: &Array1<f64>) -> Result<f64> {
        let in_single =
            self.goal(job).trust_single && objective.reads.by(Engine::Exact) < objective.rows();
        let backend = objective
            .reader(if in_single { Engine::Fast } else { Engine::Exact }, objective.rows());
        let models: Vec<_> =
            objective.blocks(position).map(|block| objective.coordinates.model(&block)).collect();
        let folds = [NO_FOLD, job.fold].map(|fold| vec![fold; models.len()]).concat();
        let sums =
            backend.sums_apart(objective.loss(), &[&models[..], &models].concat(), &folds)?;
        Ok((sums[0].loss - sums[models.len()].loss).abs() / (job.weight * objective.rows() as f64)
            * self.whole.cost_unit())
    }

    /// Solves the `jobs`, and lets `finish` have each one's objective, solution, history and score. Those that
    /// follow one another with the same fold go in chains, where each starts from the last.
    pub fn solve<T: Send>(
        &self,
        jobs: &[Job],
        monitor: &Monitor<'_>,
        finish: impl Fn(&Objective<'_>, Solution, Monitor<'static>, Option<f64>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Self { trainer, data, whole, .. } = *self;
        let solve_chain = |chain: &&[Job], shared: Objective<'_>| {
            let mut last = self.is_summed().then(|| whole.start().0);
            let solve = |job: &Job| {
                let (baseline, reads) =
                    (whole.baseline.without(job.fold, 1.0 - job.weight), Reads::default());
                let objective =
                    Objective { problem: job.problem, baseline, reads: &reads, ..shared.clone() }
                        .measured_from(trainer.origin(data));
                let mut own = Monitor {
                    cost_unit: objective.cost_unit(),
                    path: monitor.path.clone(),
                    ..monitor.unwatched()
                };
                let solution = trainer.solve(
                    data,
                    &objective,
                    self.goal(job),
                    job.start.clone().or(last.clone().filter(|_| job.problem.is_penalised())),
                    &mut own,
                )?;
                if trainer.solver == Solver::Auto && solution.outcome.status == Status::Converged {
                    last = Some(solution.outcome.position.clone());
                }
                let score = job
                    .scored
                    .then(|| self.score(job, &objective, &solution.outcome.position))
                    .transpose()?;
                let finished = finish(&objective, solution, own, score);
                [Engine::Fast, Engine::Exact]
                    .into_iter()
                    .for_each(|engine| shared.reads.count(engine, reads.by(engine)));
                finished
            };
            chain.iter().map(solve).collect::<Result<Vec<T>>>()
        };
        let is_cached = data.kind != DeviceKind::Gpu
            && (whole.rows() * whole.outputs()) as f64 * whole.frame().stored
                <= CACHED_VALUES as f64;
        // A fit holds a Hessian and its factor, or the steps that L-BFGS remembers.
        let a_fit =
            32 * (2 * whole.parameters().min(2048).pow(2) + 64 * whole.size() * whole.outputs());
        let wanted = if data.holding.streamed { AT_ONCE_STREAMED } else { AT_ONCE };
        let at_once = (data.holding.budget.limit(wanted * a_fit) / a_fit).max(1);
        let runs: Vec<&[Job]> = jobs.chunk_by(|a, b| a.fold == b.fold).collect();
        let a_run =
            (if is_cached || self.is_summed() { 4 } else { at_once } / runs.len().max(1)).max(1);
        let chains: Vec<&[Job]> =
            runs.iter().flat_map(|run| run.chunks(run.len().div_ceil(a_run))).collect();
        let solved = match &self.summed {
            Some(sums) => {
                let uncounted = Objective {
                    fast: sums,
                    exact: sums,
                    reads: &Reads::default(),
                    ..whole.clone()
                };
                chains.par_iter().map(|chain| solve_chain(chain, uncounted.clone())).collect()
            }
            None if is_cached => {
                chains.par_iter().map(|chain| solve_chain(chain, whole.clone())).collect()
            }
            None => {
                lockstep::run(whole, &chains, at_once, data.kind == DeviceKind::Gpu, solve_chain)
            }
        };
        Ok(solved?.into_iter().flatten().collect())
    }
}

/// Each fold up to the `last`, with its share of the weight.
pub(super) fn fold_weights(data: &Dataset<'_>, last: u8) -> Result<Vec<(u8, f64)>> {
    // Squared loss's slope rises by the weight that it sees for each unit of z.
    let squared = Criterion { offset_gain: 0.0, ..Criterion::new(Loss::Squared, 0.0) };
    let weigh = |fold: u8| {
        let sums = data.exact.constant_sums(Criterion { fold, ..squared }, &[0.0, 1e6])?;
        Ok((fold, 1.0 - (sums[1].gradient[0] - sums[0].gradient[0]) / (1e6 * data.rows() as f64)))
    };
    (1..=last).map(weigh).collect()
}

impl Trainer {
    /// A fit for each of `variants`, in passes that they share. Each has its own status, and this
    /// trainer's other settings. It is fastest where each variant is like the one before it. On large data,
    /// one that leaves out a fold stops once that fold can judge it, which is within 1e-6 at most.
    ///
    /// # Errors
    /// As for [`attempt`](Self::attempt), and if a penalty is invalid or a fold has all the weight.
    pub fn fit_many(&self, data: &Dataset<'_>, variants: &[Variant]) -> Result<Vec<Fit>> {
        let (started, reads) = (Instant::now(), Reads::default());
        let most = |penalty: fn(&Variant) -> f64| variants.iter().map(penalty).fold(0.0, f64::max);
        let mut penalties = variants.iter().flat_map(|variant| [variant.l2, variant.l1]);
        penalties.try_for_each(|value| {
            require(value.is_finite() && value >= 0.0, "a penalty", value, "a number from 0 up")
        })?;
        let trainer = self.clone().l2(most(|variant| variant.l2)).l1(most(|variant| variant.l1));
        let problem = trainer.problem(data)?;
        require(problem.parameter > 0.0, "δ", "missing", "given, for many fits")?;
        let whole = Objective::new(
            data,
            problem,
            Baseline::new(data, problem, &reads)?,
            trainer.origin(data),
            &reads,
        );
        let last = variants.iter().map(|variant| variant.without).max().unwrap_or(NO_FOLD);
        let weights = fold_weights(data, last)?;
        weights.iter().try_for_each(|&(fold, weight)| {
            require(
                weight < 1.0 - 1e-12,
                "the fold to leave out",
                fold,
                "one that leaves some weight",
            )
        })?;
        let job = |&Variant { l2, l1, without: fold, scored }: &Variant| {
            let weight = fold.checked_sub(1).map_or(0.0, |index| weights[usize::from(index)].1);
            Job {
                problem: Problem { l2, l1, ..problem },
                fold,
                weight,
                scored: scored && weight > 1e-12,
                start: None,
            }
        };
        let (jobs, monitor) = (
            variants.iter().map(job).collect::<Vec<_>>(),
            Monitor { cancel: self.cancel.clone(), ..Monitor::default() },
        );
        let sharing = Sharing::new(&trainer, data, &whole, jobs.len(), last)?;
        let fits = sharing.solve(&jobs, &monitor, |objective, solution, own, validation_loss| {
            Ok(Fit {
                validation_loss,
                ..trainer.write_up(data, objective, solution, own, started)?
            })
        });
        data.check_unchanged(fits)
    }
}
