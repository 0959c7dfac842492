//! Takes and factors the Hessian, on as few rows and in as little precision as will do.

mod gram;
mod orthogonal;

use ndarray::{Array1, Array2};

use super::dependence::Dependence;
use super::exact_gram::Absorbed;
use super::factor::{Factor, Form};
use super::working_set;
use crate::coordinates::Point;
use crate::data::Rows;
use crate::error::Result;
use crate::linalg::orthonormal_rows;
use crate::loss::Weighting;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::{Finding, Goal};

/// The least eigenvalue of a scaled Hessian that f32 resolves.
const SINGLE_EIGENVALUE: f64 = 5e-5;

/// A Hessian that is scaled to a unit diagonal, and how it came about.
struct Scaled {
    form: Form,
    scales: Array1<f64>,
    /// Its smallest eigenvalue, roughly.
    weakest: f64,
    absorbed: Option<Absorbed>,
    /// See [`Factor::is_regular`].
    is_regular: bool,
}

/// The ways to a factor, cheapest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Cholesky of a Gram matrix from this engine.
    Gram(Engine),
    /// QR of the rows themselves, which does not square the condition number.
    Orthogonal,
    /// A Gram matrix in f64 with a little added to its diagonal, for softmax and an L1 penalty.
    Damped,
}

pub(super) struct Hessian<'a> {
    objective: &'a Objective<'a>,
    rows: Rows,
    method: Method,
    /// Looked for only once a Gram matrix has turned out singular.
    dependence: Option<Dependence>,
    /// The free indices that are factored, and those of a category that is absorbed. Usually none are.
    kept: Vec<usize>,
    levels: Vec<usize>,
    /// The time that pivoted QR factorisations have taken, in Cholesky factorisations of all parameters.
    pub orthogonal_work: f64,
}

impl<'a> Hessian<'a> {
    pub fn new(objective: &'a Objective<'a>, goal: Goal) -> Self {
        let category = super::absorbed_category(objective).unwrap_or(0..0);
        let (levels, kept): (Vec<usize>, _) =
            objective.all_free().partition(|index| category.contains(index));
        let engine = if goal.polish && !goal.on_gpu { Engine::Exact } else { Engine::Fast };
        let mut hessian = Self {
            objective,
            rows: Rows::all(objective.rows()),
            method: if levels.is_empty() { Method::Gram(engine) } else { Method::Orthogonal },
            // An L1 penalty makes its own choice among collinear columns.
            dependence: (objective.problem.l1 > 0.0).then(|| Dependence::none(objective)),
            kept,
            levels,
            orthogonal_work: 0.0,
        };
        if !goal.polish && hessian.levels.is_empty() {
            hessian.rows = hessian.sample();
        }
        hessian
    }

    /// A sample of m rows leaves about size / m of the gap after each step. It gets the rows whose
    /// products take a fraction of a pass's time, and never too few to represent each column.
    fn sample(&self) -> Rows {
        let (objective, total, size) = (self.objective, self.objective.rows(), self.kept.len());
        if objective.exact.known_curvature(objective.loss()).is_some() {
            return Rows::all(total);
        }
        let affordable = (4 * total / (size + 40)).min(1 << 16);
        // Past 512 columns, more passes cost less than the rows that would save them.
        let a_parameter =
            (16_384.0 / size as f64).clamp(6.0, 32.0) * size as f64 / objective.parameters() as f64;
        let wanted = affordable.max(4096).max(objective.rows_to_represent(a_parameter, 64.0));
        // For least squares, all rows make this the direct route: one step solves it.
        Rows::sample(total, if wanted > total / 2 { total } else { wanted }, 0)
    }

    /// Whether every coefficient that would move from `point` is covered.
    pub fn covers(&self, point: &Point) -> bool {
        self.kept.len() + self.levels.len() == self.objective.parameters()
            || working_set::suffices(self.objective, point, &self.kept)
    }

    /// Covers only the coefficients that matter at `point`. Returns false if those are too many.
    pub fn focus(&mut self, point: &Point, goal: Goal) -> bool {
        let Some(set) = working_set::choose(self.objective, point) else { return false };
        let is_first = self.kept.len() == self.objective.parameters();
        self.kept = set;
        if !goal.polish && (is_first || !self.is_whole()) {
            self.rows = self.sample();
        }
        true
    }

    pub fn get_rows(&self) -> &Rows {
        &self.rows
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn is_whole(&self) -> bool {
        self.rows() == self.objective.rows()
    }

    /// About how many passes take as long as a Hessian of this many rows.
    pub fn cost_in_passes(&self, rows: usize) -> f64 {
        let (frame, size) = (self.objective.frame(), self.kept.len() as f64);
        let (total, sparse) = (frame.rows() as f64, frame.stored - frame.dense as f64);
        if !frame.is_sparse() {
            return (size + 40.0) / 30.0 * size / self.objective.parameters() as f64 * rows as f64
                / total;
        }
        // Sparse products are taken one at a time, and the factorisation is no longer small beside them.
        ((frame.dense as f64 + 60.0) / 30.0 + sparse / 4.0)
            * (self.objective.outputs() * rows) as f64
            / total
            + size.powi(3) / (100.0 * total * (frame.stored + 8.0))
    }

    /// The share of the gap that a step near the optimum is expected to leave.
    pub fn expected_progress(&self) -> f64 {
        match (self.is_whole(), self.objective.loss().is_quadratic()) {
            (true, true) => 1e-12,
            (true, false) => 1e-4,
            (false, _) => 0.5 * self.kept.len() as f64 / self.rows() as f64,
        }
    }

    /// Uses all rows from now on.
    pub fn widen(&mut self) {
        self.rows = Rows::all(self.objective.rows());
    }

    /// Of the positions that give every row the same z as `position`, the smallest.
    pub fn project(&self, position: Array1<f64>) -> Array1<f64> {
        match &self.dependence {
            Some(dependence) => dependence.project(self.objective, position),
            None => position,
        }
    }

    /// Lets later steps move along the null space. Under a penalty, the choice among collinear columns is
    /// only nearly the optimal one.
    pub fn release_null_space(&mut self) {
        self.dependence = Some(Dependence::none(self.objective));
    }

    /// The directions of a block that change no row's z.
    pub fn nullity(&self) -> usize {
        self.dependence.as_ref().map_or(0, |dependence| dependence.directions().nrows())
    }

    /// The warning about collinear columns.
    pub fn finding(&self) -> Option<Finding> {
        self.dependence.as_ref()?.create_finding(self.objective)
    }

    pub fn factor(&mut self, position: &Array1<f64>, weighting: Weighting) -> Result<Factor> {
        let (objective, first_method) = (self.objective, self.method);
        let weighting = if objective.loss().is_quadratic() { Weighting::Exact } else { weighting };
        let last_resort = if objective.is_plain() { Method::Orthogonal } else { Method::Damped };
        let Scaled { form, scales, weakest, absorbed, is_regular } = loop {
            let engine = match self.method {
                Method::Orthogonal => {
                    break self.factor_rows(&objective.coordinates.model(position), weighting)?;
                }
                Method::Damped => break self.factor_damped(position, weighting)?,
                Method::Gram(engine) => engine,
            };
            if let Some(scaled) = self.factor_gram(engine, position, weighting)? {
                break scaled;
            }
            self.method = if engine == Engine::Fast {
                Method::Gram(Engine::Exact)
            } else if self.dependence.is_none() {
                let (dependence, sample_misled) = Dependence::find(objective, &self.rows)?;
                let explained = sample_misled || !dependence.is_empty();
                if sample_misled {
                    self.widen();
                }
                self.dependence = Some(dependence);
                if explained { first_method } else { last_resort }
            } else {
                last_resort
            };
        };
        let single = self.method == Method::Gram(Engine::Fast)
            || (absorbed.is_some() && weakest > SINGLE_EIGENVALUE);
        Ok(Factor {
            weakest: if single { weakest } else { 1.0 },
            form,
            scales,
            kept: self.kept.clone(),
            absorbed,
            position: position.clone(),
            weighting,
            row_fraction: self.rows() as f64 / objective.rows() as f64,
            single,
            is_regular,
            collinear_indices: self
                .dependence
                .iter()
                .flat_map(|dependence| dependence.columns(objective))
                .collect(),
        })
    }

    /// Rows C, in scaled coordinates, for which C·step = 0 keeps a step out of the null space.
    /// Adding CᵀC to a singular Hessian makes it regular and enforces just that.
    fn constraints(&self, scales: &Array1<f64>) -> Array2<f64> {
        match &self.dependence {
            Some(dependence) => {
                orthonormal_rows(&(dependence.constraints(self.objective) / scales))
            }
            None => Array2::zeros((0, scales.len())),
        }
    }
}
