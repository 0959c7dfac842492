//! Columns that are collinear to the rounding of the input, and the choice among the optima that they leave.
//!
//! A factorisation proposes the directions that barely change z. One counts only if rounding explains it in
//! every row: a row that is huge in two columns makes them look collinear, although the other rows differ.

use ndarray::{Array1, Array2, ArrayRef2, Axis, concatenate, s};

use super::factor::scatter;
use super::scan;
use crate::backend::Block;
use crate::data::Rows;
use crate::error::Result;
use crate::linalg::{
    Cholesky, Qr, column_norms, norm, null_space, orthonormal_rows, select_independent_columns,
};
use crate::train::objective::Objective;
use crate::train::outcome::Finding;

/// For f32 input with no penalty, the largest spread of a dependent combination of standardised columns,
/// whose coefficients have the norm 1. It is 2 units in the last place.
pub(super) const MAX_SINGLE_SPREAD: f64 = 2.4e-7;
/// The relative error of a computed direction, which a row's check must allow for.
const DIRECTION_ERROR: f64 = 1e-9;
/// The relative error of a cell that was worked out from others, in f32 and in f64.
const SINGLE_CELL_ERROR: f64 = 4.0 * f32::EPSILON as f64;
const DOUBLE_CELL_ERROR: f64 = 64.0 * f64::EPSILON;
/// The directions that are checked at a time, which limits the memory of a check.
const CHECK_BATCH_SIZE: usize = 32;

pub(super) struct Dependence {
    /// Directions that change no row's z, one in each row, over the free indices.
    basis: Array2<f64>,
}

/// The error that rounding may have left in each free feature, as a root mean square: a few ε of
/// the raw values, for a column that was worked out from others, and the factorisation's own.
fn noise(objective: &Objective<'_>) -> Array1<f64> {
    let frame = objective.frame();
    let of_feature = |&index: &usize| {
        let raw_size = frame.compute_raw_root_mean_square(index - 1);
        // A column that is far from zero for its spread has few digits, but those are real.
        let spread = objective.spread(index).sqrt();
        (f64::EPSILON * (8.0 * raw_size + 256.0 * spread)).min(0.01 * spread)
    };
    objective.free_features().iter().map(of_feature).collect()
}

/// Whether dependence is judged at the precision of f32.
pub(super) fn uses_single_precision(objective: &Objective<'_>) -> bool {
    /// An L2 penalty up to this only selects the smallest of the optima, and counts as none.
    const MAX_TIE_BREAKING_L2: f64 = 1e-100;
    let problem = objective.problem;
    objective.frame().has_single_precision && problem.l1 == 0.0 && problem.l2 <= MAX_TIE_BREAKING_L2
}

/// The standard deviation of each free index's column, and 1 for the intercept.
fn compute_deviations(objective: &Objective<'_>) -> Array1<f64> {
    objective.free.iter().map(|&index| objective.spread(index).sqrt()).collect()
}

/// `directions` without the components that are too small to be more than their rounding error.
fn drop_negligible_components(
    objective: &Objective<'_>,
    directions: &ArrayRef2<f64>,
) -> Array2<f64> {
    let min_fraction = if uses_single_precision(objective) { 1e-5 } else { 1e-7 };
    let deviations = compute_deviations(objective);
    let mut cleaned = directions.to_owned();
    for mut direction in cleaned.outer_iter_mut() {
        let sizes = direction.abs() * &deviations;
        let min_size = min_fraction * norm(&sizes);
        direction.zip_mut_with(&sizes, |value, &size| {
            *value = if size > min_size { *value } else { 0.0 }
        });
    }
    cleaned
}

/// For each of `directions`, which are rows over the free indices: that direction with or without its
/// negligible components, if rounding explains what it adds to z in every row.
pub(super) fn verify_in_every_row(
    objective: &Objective<'_>,
    directions: &ArrayRef2<f64>,
) -> Result<Vec<Option<Array1<f64>>>> {
    if directions.is_empty() {
        return Ok(Vec::new());
    }
    let versions = [drop_negligible_components(objective, directions), directions.to_owned()];
    let is_single = uses_single_precision(objective);
    // The error that a cell may have, in units of `DIRECTION_ERROR`.
    let bound_cell_error = |column: usize, value: f64| {
        let scaling = objective.frame().features[column];
        let raw = scaling.centre + scaling.scale * value;
        let error = if is_single && f64::from(raw as f32) == raw {
            SINGLE_CELL_ERROR
        } else {
            DOUBLE_CELL_ERROR
        };
        value.abs() + error / DIRECTION_ERROR * (raw / scaling.scale).abs()
    };
    let add_block = |failures: &mut Array2<bool>, block: &Block| {
        let errors = block.features.map_values(bound_cell_error);
        let weights = block.weights(objective.loss());
        for batch in crate::parallel::pieces(0..directions.nrows(), CHECK_BATCH_SIZE) {
            let blocks = versions.each_ref().map(|version| {
                let scatter_row =
                    |row| scatter(&version.row(row), &objective.free, objective.size());
                batch.clone().flat_map(scatter_row).collect::<Array1<f64>>()
            });
            let bounds =
                scan::sum_term_magnitudes(objective, &errors, &blocks[0]) * DIRECTION_ERROR;
            for (version, blocks) in blocks.iter().enumerate() {
                for ((row, k), change) in objective.hypotheses(blocks)(block).indexed_iter() {
                    failures[[batch.start + k, version]] |=
                        weights[row] > 0.0 && change.abs() > bounds[[row, k]];
                }
            }
        }
    };
    let create_failures = || Array2::from_elem((directions.nrows(), versions.len()), false);
    let failures = scan::fold_all_rows(objective, create_failures, add_block, |a, b| a | b)?;
    let select = |k: usize| {
        let version = failures.row(k).iter().position(|&has_failed| !has_failed)?;
        Some(versions[version].row(k).to_owned())
    };
    Ok((0..directions.nrows()).map(select).collect())
}

impl Dependence {
    /// The most that an eigenvalue of the unit-diagonal Hessian can be if it stems from rounding.
    pub fn largest_eigenvalue(objective: &Objective<'_>) -> f64 {
        let relative = |(noise, &index): (&f64, &usize)| noise * noise / objective.spread(index);
        noise(objective).iter().zip(objective.free_features()).map(relative).fold(0.0, f64::max)
    }

    /// Looks in `rows`, and checks what it finds there on all rows. Also tells whether `rows`
    /// showed a dependence that the whole does not have.
    pub fn find(objective: &Objective<'_>, rows: &Rows) -> Result<(Self, bool)> {
        let (found, has_rejected) = Self::find_in_rows(objective, rows)?;
        if !has_rejected || rows.len() == objective.rows() {
            return Ok((found, false));
        }
        Ok((Self::find_in_rows(objective, &Rows::all(objective.rows()))?.0, true))
    }

    /// The dependence that `rows` propose and all rows confirm, and whether those rejected any.
    fn find_in_rows(objective: &Objective<'_>, rows: &Rows) -> Result<(Self, bool)> {
        // A column whose penalty counts for something is held by it, and depends on nothing.
        let holding = |&index: &usize| {
            let penalty = objective.coordinates.penalties[index];
            if penalty > 1e-9 * objective.spread(index) { penalty.sqrt() } else { 0.0 }
        };
        let held = Array2::from_diag(&objective.free.iter().map(holding).collect::<Array1<f64>>());
        let root = concatenate![Axis(0), scan::root(objective, rows, None)?, held];
        // With an intercept, R's first row holds the means, and the rest the centred columns.
        let first = usize::from(objective.problem.intercept);
        let centred = root.slice(s![first.., first..]);
        let deviations = compute_deviations(objective).slice_move(s![first..]);
        // Each threshold is on one column's residual, which for a combination of many is up to √p times its spread.
        let mut thresholds = vec![(noise(objective), f64::INFINITY)];
        if uses_single_precision(objective) {
            let factors = [1.0, (deviations.len() as f64).sqrt()];
            thresholds.extend(
                factors.map(|factor| (factor * MAX_SINGLE_SPREAD * &deviations, MAX_SINGLE_SPREAD)),
            );
        }
        let mut dependence = Self::none(objective);
        let mut has_rejected = false;
        for (threshold, max_spread) in thresholds {
            let known = orthonormal_rows(&(&dependence.basis.slice(s![.., first..]) * &deviations))
                * &deviations;
            let mut candidates = Self::none(objective);
            for vector in
                null_space(&concatenate![Axis(0), centred, known], &threshold).outer_iter()
            {
                if norm(&centred.dot(&vector)) < max_spread * norm(&(&vector * &deviations)) {
                    let intercept = (first > 0)
                        .then(|| -root.row(0).slice(s![1..]).dot(&vector) / root[[0, 0]]);
                    candidates.add_direction(
                        &intercept.into_iter().chain(vector.iter().copied()).collect(),
                    );
                }
            }
            for direction in verify_in_every_row(objective, &candidates.basis)? {
                has_rejected |= direction.is_none();
                direction.inspect(|direction| dependence.add_direction(direction));
            }
        }
        Ok((dependence, has_rejected))
    }

    /// Adds a `direction` over the free indices, which is independent of the others.
    pub fn add_direction(&mut self, direction: &Array1<f64>) {
        self.basis.push_row(direction.view()).expect("the sizes match");
    }

    /// The free indices without one feature for each direction. Their columns span all the others.
    pub fn list_independent_indices(&self, objective: &Objective<'_>) -> Vec<usize> {
        let first = usize::from(objective.problem.intercept);
        let standardised =
            (&self.basis * &compute_deviations(objective)).slice_move(s![.., first..]);
        let mut indices: Vec<Option<usize>> = objective.free.iter().copied().map(Some).collect();
        for column in select_independent_columns(&orthonormal_rows(&standardised)) {
            indices[first + column] = None;
        }
        indices.into_iter().flatten().collect()
    }

    /// The warning about collinear columns. An L2 penalty makes the optimum unique, and needs none.
    pub fn create_finding(&self, objective: &Objective<'_>) -> Option<Finding> {
        let columns = self.columns(objective);
        (!columns.is_empty() && objective.problem.l2 == 0.0).then_some(Finding::Collinear(columns))
    }

    /// The directions that change no row's z, one in each row, over the free indices.
    pub fn directions(&self) -> &Array2<f64> {
        &self.basis
    }

    pub fn is_empty(&self) -> bool {
        self.basis.is_empty()
    }

    /// The features that take part, by more than the rounding of the basis.
    pub fn columns(&self, objective: &Objective<'_>) -> Vec<usize> {
        let sizes: Array1<f64> = objective
            .free
            .iter()
            .map(|&index| if index > 0 { objective.spread(index).sqrt() } else { 0.0 })
            .collect();
        let mut involved = vec![false; sizes.len()];
        for shares in (self.basis.abs() * sizes).outer_iter() {
            let least = 1e-7 * norm(&shares);
            involved
                .iter_mut()
                .zip(shares)
                .for_each(|(involved, &share)| *involved |= share > least);
        }
        objective
            .free
            .iter()
            .zip(involved)
            .filter_map(|(&index, involved)| involved.then_some(index))
            .collect()
    }

    /// No dependence at all.
    pub fn none(objective: &Objective<'_>) -> Self {
        Self { basis: Array2::zeros((0, objective.free.len())) }
    }

    /// The objective's metric, with the weights of standardised coefficients kept within a factor
    /// 1e8. A wider range could not be resolved, and what it leaves out is below rounding.
    fn metric(&self, objective: &Objective<'_>) -> Array1<f64> {
        let relative = |index: usize| objective.metric(index) / objective.spread(index);
        let largest =
            self.columns(objective).into_iter().map(relative).fold(f64::MIN_POSITIVE, f64::max);
        let bounded = |&index: &usize| match index {
            0 => 0.0,
            _ => objective.spread(index) * (relative(index) / largest).clamp(1e-8, 1.0),
        };
        objective.free.iter().map(bounded).collect()
    }

    /// Rows C for which C·p = 0 holds at the smallest of the equivalent positions.
    pub fn constraints(&self, objective: &Objective<'_>) -> Array2<f64> {
        &self.basis * &self.metric(objective)
    }

    /// Moves `position` within the null space to where it is smallest: a least-squares problem,
    /// solved twice over to undo the squaring of its condition number.
    pub fn project(&self, objective: &Objective<'_>, mut position: Array1<f64>) -> Array1<f64> {
        if self.is_empty() {
            return position;
        }
        let root_metric = self.metric(objective).sqrt();
        let lengths = column_norms(&(&self.basis * &root_metric).t());
        let basis = &self.basis / &lengths.insert_axis(Axis(1));
        let weighted = &basis * &root_metric;
        let floor = Array2::eye(basis.nrows()) * 1e-8;
        let normal = Cholesky::from_root(&Qr::stacked(&weighted.t(), &floor).r());
        for mut block in position.exact_chunks_mut(objective.size()) {
            for _ in 0..2 {
                let amounts = normal
                    .solve(&weighted.dot(&(block.select(Axis(0), &objective.free) * &root_metric)));
                block -= &scatter(&amounts.dot(&basis), &objective.free, objective.size());
            }
        }
        position
    }
}
