//! The cost that a fit minimises, between the user's units and a back end's sums.
//!
//! Solvers see the cost in units of the target's scale, as a function of a position in
//! [`Coordinates`]. Softmax has a *block* of those for each class, one after another. Every read of the
//! data goes through here and is counted.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ndarray::{Array1, Array2, ArrayRef1, ArrayView1, Axis};

use super::problem::{Baseline, Problem};
use crate::backend::cpu::{Cpu, hypotheses};
use crate::backend::{Backend, Block, Precision};
use crate::coordinates::{Coordinates, Point};
use crate::data::{Frame, Rows};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::loss::{Criterion, Loss};

/// The point from which a position measures the features. Without an intercept it is always
/// `Zero`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The frame's centres, which leaves the zeros of a rare column alone.
    Stored,
    Means,
    /// The means of the dense columns. Sparse ones stay as they are stored, so that a batch has no
    /// gradient for those that it lacks.
    DenseMeans,
    /// The raw zero.
    Zero,
}

/// Which of a data set's two back ends to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Engine {
    Fast,
    Exact,
}

/// The rows that each engine has read, and whether the exact one has taken over from the fast.
#[derive(Default)]
pub(super) struct Reads {
    rows: [AtomicUsize; 2],
    exact_only: AtomicBool,
}

impl Reads {
    pub fn by(&self, engine: Engine) -> usize {
        self.rows[engine as usize].load(Ordering::Relaxed)
    }

    pub fn count(&self, engine: Engine, rows: usize) {
        self.rows[engine as usize].fetch_add(rows, Ordering::Relaxed);
    }

    /// From now on, what is asked of the fast engine goes to the exact one.
    pub fn finish_exactly(&self) {
        self.exact_only.store(true, Ordering::Relaxed);
    }

    /// The engine that serves requests for `engine`.
    pub fn serving(&self, engine: Engine) -> Engine {
        if self.exact_only.load(Ordering::Relaxed) { Engine::Exact } else { engine }
    }
}

#[derive(Clone)]
pub(super) struct Objective<'a> {
    pub problem: Problem,
    pub baseline: Baseline,
    /// Those of each block.
    pub coordinates: Coordinates,
    /// The indices of a block that can change the cost and may move.
    pub free: Vec<usize>,
    /// Runs of indices, of each of which a row has at most one.
    pub categories: Vec<Range<usize>>,
    pub fast: &'a dyn Backend,
    pub exact: &'a dyn Backend,
    pub reads: &'a Reads,
    /// See `auto::row_products`. Copies with other penalties or folds share them.
    pub row_products: Arc<OnceLock<Arc<Array2<f64>>>>,
}

/// The coordinates for `problem`, and the indices that are free in them.
fn lay_out(
    frame: &Frame,
    problem: Problem,
    baseline: &Baseline,
    origin: Origin,
) -> (Coordinates, Vec<usize>) {
    let origin = if problem.intercept { origin } else { Origin::Zero };
    let shift = |j: usize| match origin {
        Origin::Stored => 0.0,
        Origin::DenseMeans if j >= frame.dense => 0.0,
        Origin::Means | Origin::DenseMeans => -frame.columns[j].mean,
        Origin::Zero => frame.features[j].centre / frame.features[j].scale,
    };
    // A position's entry, times this and the output's scale, is the coefficient that is penalised.
    let unit = |j: usize| match problem.scaled {
        true => frame.columns[j].deviation,
        false => frame.features[j].scale.recip(),
    };

    let l2 = |j: usize| problem.l2 / baseline.curvature_unit * unit(j) * unit(j);
    let l1 = |j: usize| problem.l1 / baseline.curvature_unit / baseline.output.scale * unit(j);
    // A penalty this large holds the coefficient at 0, to far below rounding.
    let pinned = |j: usize| l2(j).max(l1(j)) > 1e200;
    let moves = |&j: &usize| !pinned(j) && (!frame.features[j].constant || shift(j) != 0.0);
    let features = 0..frame.width();
    let free = problem
        .intercept
        .then_some(0)
        .into_iter()
        .chain(features.clone().filter(moves).map(|j| j + 1));
    let by_feature = |value: &dyn Fn(usize) -> f64| {
        [0.0].into_iter().chain(features.clone().map(value)).collect()
    };
    let coordinates = Coordinates {
        shifts: by_feature(&shift),
        penalties: by_feature(&|j| if pinned(j) { 0.0 } else { l2(j) }),
        l1: by_feature(&|j| if pinned(j) { 0.0 } else { l1(j) }),
    };
    (coordinates, free.collect())
}

impl<'a> Objective<'a> {
    pub fn new(
        data: &'a Dataset<'_>,
        problem: Problem,
        baseline: Baseline,
        origin: Origin,
        reads: &'a Reads,
    ) -> Self {
        let (coordinates, free) = lay_out(data.frame(), problem, &baseline, origin);
        Self {
            problem,
            baseline,
            coordinates,
            free,
            categories: data.categories(),
            fast: &*data.fast,
            exact: &*data.exact,
            reads,
            row_products: Arc::default(),
        }
    }

    /// The same cost, with the features measured from another origin.
    pub fn measured_from(&self, origin: Origin) -> Self {
        let (coordinates, free) = lay_out(self.frame(), self.problem, &self.baseline, origin);
        Self { coordinates, free, ..self.clone() }
    }

    /// The position that gives the same z as `position` does under `other`, whose origin differs.
    pub fn adopt(&self, other: &Objective<'_>, mut position: Array1<f64>) -> Array1<f64> {
        for mut block in position.exact_chunks_mut(self.size()) {
            block[0] = other.coordinates.model(&block)[0] - self.coordinates.shifts.dot(&block);
        }
        position
    }

    /// Lets `work` have the same cost on a copy of some `rows`, on the CPU.
    pub fn on_sample<T>(
        &self,
        engine: Engine,
        rows: &Rows,
        work: impl FnOnce(Objective<'_>) -> Result<T>,
    ) -> Result<T> {
        let sample = Cpu::on_block(self.gather(engine, rows)?, self.frame(), Precision::Double);
        let (fast, reads) = (sample.single(), Reads::default());
        work(self.on(&fast, &sample, &reads))
    }

    /// The same cost on other rows.
    pub fn on(&self, fast: &'a dyn Backend, exact: &'a dyn Backend, reads: &'a Reads) -> Self {
        Self { fast, exact, reads, row_products: Arc::default(), ..self.clone() }
    }

    pub fn frame(&self) -> &'a Frame {
        self.fast.frame()
    }

    pub fn rows(&self) -> usize {
        self.frame().rows()
    }

    pub fn loss(&self) -> Criterion {
        self.baseline.criterion
    }

    /// The length of a block.
    pub fn size(&self) -> usize {
        self.coordinates.shifts.len()
    }

    /// The number of blocks.
    pub fn outputs(&self) -> usize {
        self.baseline.criterion.outputs
    }

    pub fn blocks<'p>(
        &self,
        position: &'p ArrayRef1<f64>,
    ) -> impl Iterator<Item = ArrayView1<'p, f64>> + use<'p> {
        position.axis_chunks_iter(Axis(0), self.size())
    }

    /// A block's `values`, for every block.
    pub fn tile(&self, values: &ArrayRef1<f64>) -> Array1<f64> {
        values.iter().copied().cycle().take(values.len() * self.outputs()).collect()
    }

    /// The free indices of a whole position.
    pub fn all_free(&self) -> impl Iterator<Item = usize> {
        (0..self.outputs())
            .flat_map(move |block| self.free.iter().map(move |index| block * self.size() + index))
    }

    /// Their number.
    pub fn parameters(&self) -> usize {
        self.outputs() * self.free.len()
    }

    /// The free indices that are features, not the intercept.
    pub fn free_features(&self) -> &[usize] {
        &self.free[usize::from(self.problem.intercept)..]
    }

    /// Whether the cost is smooth and has one output, as the routes that work on rows need.
    pub fn is_plain(&self) -> bool {
        self.outputs() == 1 && self.problem.l1 == 0.0
    }

    /// Whether a coefficient could lower the cost for ever.
    pub fn may_separate(&self) -> bool {
        let has_no_floor = match self.problem.loss {
            Loss::Custom(_) => true,
            loss => {
                loss.has_probabilities()
                    || (loss.has_log_link() && self.frame().target_range()[0] == 0.0)
            }
        };
        has_no_floor && !self.problem.is_penalised()
    }

    /// The back end for `engine`, which is about to read `rows` rows.
    pub fn reader(&self, engine: Engine, rows: usize) -> &'a dyn Backend {
        self.reads.count(self.reads.serving(engine), rows);
        self.backend(engine)
    }

    fn backend(&self, engine: Engine) -> &'a dyn Backend {
        match self.reads.serving(engine) {
            Engine::Fast => self.fast,
            Engine::Exact => self.exact,
        }
    }

    pub fn precision(&self, engine: Engine) -> Precision {
        self.backend(engine).precision()
    }

    pub fn evaluate(&self, engine: Engine, position: Array1<f64>) -> Result<Point> {
        Ok(self.evaluate_all(engine, vec![position])?.remove(0))
    }

    /// Several positions in one pass.
    pub fn evaluate_all(&self, engine: Engine, positions: Vec<Array1<f64>>) -> Result<Vec<Point>> {
        self.points(engine, self.loss(), &positions)
    }

    /// Their costs alone, which may take less time.
    pub fn costs(&self, engine: Engine, positions: &[Array1<f64>]) -> Result<Vec<f64>> {
        let points =
            self.points(engine, Criterion { cost_only: true, ..self.loss() }, positions)?;
        Ok(points.iter().map(|point| point.cost).collect())
    }

    fn points(
        &self,
        engine: Engine,
        loss: Criterion,
        positions: &[Array1<f64>],
    ) -> Result<Vec<Point>> {
        let blocks = positions.iter().flat_map(|position| self.blocks(position));
        let models: Vec<_> = blocks.map(|block| self.coordinates.model(&block)).collect();
        let mut sums = self.reader(engine, self.rows()).sums(loss, &models)?.into_iter();
        let point = |position: &Array1<f64>| {
            let parts = self.blocks(position).zip(&mut sums);
            Point::join(
                parts
                    .map(|(block, sums)| {
                        self.coordinates.point(block.to_owned(), sums, self.rows())
                    })
                    .collect(),
            )
        };
        Ok(positions.iter().map(point).collect())
    }

    pub fn gather(&self, engine: Engine, rows: &Rows) -> Result<Block> {
        // Sparse rows come from the host, wherever the passes run.
        let engine = if self.frame().is_sparse() { Engine::Exact } else { engine };
        self.reader(engine, rows.len()).gather(rows)
    }

    /// As [`gather`](Self::gather) in f64, with only the dense features at these `indices` of a block.
    pub fn gather_features(&self, rows: &Rows, indices: &[usize]) -> Result<Block> {
        let columns: Vec<usize> = indices.iter().map(|index| index - 1).collect();
        self.reader(Engine::Exact, rows.len() * columns.len() / self.frame().width())
            .gather_columns(rows, &columns)
    }

    /// A function that gives the z of gathered rows at `position`, without their offsets: rows × outputs.
    pub fn hypotheses(
        &self,
        position: &ArrayRef1<f64>,
    ) -> impl Fn(&Block) -> Array2<f64> + Sync + use<> {
        self.hypotheses_of(position, None)
    }

    /// The same for rows that have `only` the features at these indices, if any are named.
    pub fn hypotheses_of(
        &self,
        position: &ArrayRef1<f64>,
        only: Option<&[usize]>,
    ) -> impl Fn(&Block) -> Array2<f64> + Sync + use<> {
        let intercepts: Vec<f64> =
            self.blocks(position).map(|block| self.coordinates.model(&block)[0]).collect();
        let weights: Vec<f64> = match only {
            Some(indices) => {
                self.blocks(position).flat_map(|block| block.select(Axis(0), indices)).collect()
            }
            None => {
                self.blocks(position).flat_map(|block| block.into_iter().skip(1)).copied().collect()
            }
        };
        move |rows| hypotheses(&rows.features, &intercepts, &weights)
    }

    /// What turns a solver's cost into the user's.
    pub fn cost_unit(&self) -> f64 {
        self.baseline.curvature_unit * self.baseline.output.scale * self.baseline.output.scale
    }

    fn with_intercepts(&self, intercept: impl Fn(usize) -> f64) -> Array1<f64> {
        let mut position = Array1::zeros(self.outputs() * self.size());
        (0..self.outputs()).for_each(|block| position[block * self.size()] = intercept(block));
        position
    }

    /// The position at which the user's intercept and coefficients are all 0.
    pub fn zero(&self) -> Array1<f64> {
        self.with_intercepts(|_| -self.baseline.output.centre / self.baseline.output.scale)
    }

    /// The best position with all coefficients 0, and the cost there.
    pub fn start(&self) -> (Array1<f64>, f64) {
        (self.with_intercepts(|block| self.baseline.start[block]), self.baseline.start_cost)
    }

    /// J₀, the cost with the intercept alone.
    pub fn null_cost(&self) -> f64 {
        self.baseline.null_cost
    }

    /// The loss's curvature at the start, for the output that has least.
    pub fn starting_curvature(&self) -> f64 {
        self.baseline.curvatures.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// What `step` from `position` adds to the L1 penalty.
    pub fn l1_change(&self, position: &ArrayRef1<f64>, step: &ArrayRef1<f64>) -> f64 {
        let l1 = self.coordinates.l1.iter().cycle().take(if self.problem.l1 > 0.0 {
            step.len()
        } else {
            0
        });
        l1.zip(position.iter().zip(step))
            .map(|(l1, (&from, &step))| l1 * crate::solver::growth(from, step))
            .sum()
    }

    /// Takes from each index in `indices` its mean over the blocks, which changes no probability.
    pub fn centre(&self, position: &mut ArrayRef1<f64>, indices: Range<usize>) {
        if self.outputs() > 1 {
            let blocks = position.view_mut().into_shape_with_order((self.outputs(), self.size()));
            let mut own =
                blocks.expect("positions are contiguous").slice_move(ndarray::s![.., indices]);
            own -= &own.mean_axis(Axis(0)).expect("there are blocks");
        }
    }
}
