//! A change of basis after which no row dominates more than one column.
//!
//! Scaling the columns tames one huge cell. It cannot tame a row that is huge in two columns, or that has a
//! huge weight: the columns then look collinear, although the other rows tell them apart. Gaussian
//! elimination on such a row leaves it huge in its pivot column only. The same step on the row of medians
//! centres columns that are far from 0.

use ndarray::{Array1, ArrayViewMut1};

use super::rows::{SparseRow, TrainingRows};
use crate::data::Rows;
use crate::float::ExactSum;

/// A weighted cell is dominant beyond this multiple of its column's ordinary magnitude.
const MIN_PIVOT_RATIO: f64 = 1e4;
/// A pivot eliminates the other cells of its row that are beyond this multiple.
const MIN_ELIMINATED_RATIO: f64 = 1e2;
/// The most dominant rows that are considered, and the most pivots.
const MAX_CANDIDATE_COUNT: usize = 256;
const MAX_PIVOT_COUNT: usize = 64;
/// The rows whose medians locate the columns.
const LOCATION_SAMPLE_SIZE: usize = 255;

/// Column j becomes column j − multiplier·`pivot`, for each (j, multiplier).
struct Elimination {
    pivot: usize,
    multipliers: Vec<(usize, f64)>,
}

impl Elimination {
    fn apply(&self, row: &mut SparseRow) {
        let pivot_value = row.get(self.pivot);
        if pivot_value == 0.0 {
            return;
        }
        for &(column, multiplier) in &self.multipliers {
            let value = row.get(column);
            let reduced = (-multiplier).mul_add(pivot_value, value);
            // What remains of a cancelled cell is the multiplier's rounding error.
            let is_cancelled = reduced.abs() <= f64::EPSILON * value.abs();
            row.set(column, if is_cancelled { 0.0 } else { reduced });
        }
    }

    /// Adds `sign`·Σ multiplier·coefficient to the pivot's coefficient, with one rounding.
    fn add_to_pivot(&self, coefficients: &mut ArrayViewMut1<'_, f64>, sign: f64) {
        let mut sum = ExactSum { sum: coefficients[self.pivot], lost: 0.0 };
        for &(column, multiplier) in &self.multipliers {
            sum = sum.add_product(sign * multiplier, coefficients[column]);
        }
        coefficients[self.pivot] = sum.rounded().0;
    }
}

/// A cell of a pivot column that is large for that column.
pub(super) struct DominantCell {
    pub row: usize,
    pub column: usize,
    /// Its value over the column's ordinary magnitude.
    pub ratio: f64,
}

pub(super) struct Basis {
    eliminations: Vec<Elimination>,
    /// Each dominant row with its pivot column.
    pub pivots: Vec<(usize, usize)>,
    /// The columns in which some row is dominant.
    pub dominated_columns: Vec<usize>,
    pub dominant_cells: Vec<DominantCell>,
}

impl Basis {
    pub fn new(rows: &TrainingRows) -> Self {
        let eliminations = eliminate_medians(rows).into_iter().collect();
        let mut basis = Self {
            eliminations,
            pivots: Vec::new(),
            dominated_columns: Vec::new(),
            dominant_cells: Vec::new(),
        };
        basis.eliminate_dominant_rows(rows);
        basis
    }

    /// `row` in this basis.
    pub fn transform_row(&self, mut row: SparseRow) -> SparseRow {
        self.eliminations.iter().for_each(|elimination| elimination.apply(&mut row));
        row
    }

    /// Converts the original `coefficients` of one output to those that give the same z in this basis.
    pub fn transform_coefficients(&self, mut coefficients: ArrayViewMut1<'_, f64>) {
        self.eliminations.iter().for_each(|step| step.add_to_pivot(&mut coefficients, 1.0));
    }

    /// The inverse of [`transform_coefficients`](Self::transform_coefficients).
    pub fn restore_coefficients(&self, mut coefficients: ArrayViewMut1<'_, f64>) {
        self.eliminations.iter().rev().for_each(|step| step.add_to_pivot(&mut coefficients, -1.0));
    }

    /// Whether the coefficient of `column` is the same in both bases.
    pub fn preserves_coefficient(&self, column: usize) -> bool {
        self.eliminations.iter().all(|elimination| elimination.pivot != column)
    }

    /// The lower quartile of each column's nonzero magnitudes, to within a factor of 2.
    fn compute_ordinary_magnitudes(&self, rows: &TrainingRows) -> Array1<f64> {
        let mut exponents = vec![Vec::new(); rows.get_column_count()];
        for row in 0..rows.get_row_count() {
            for (column, value) in self.transform_row(rows.read_row(row)).iter() {
                exponents[column].push(value.abs().log2() as i16);
            }
        }
        let to_magnitude = |mut exponents: Vec<i16>| match exponents.len() {
            0 => 1.0,
            count => f64::from(*exponents.select_nth_unstable((count - 1) / 4).1).exp2(),
        };
        exponents.into_iter().map(to_magnitude).collect()
    }

    /// Gaussian elimination with complete pivoting, on the rows that have a dominant cell.
    fn eliminate_dominant_rows(&mut self, rows: &TrainingRows) {
        let magnitudes = self.compute_ordinary_magnitudes(rows);
        let importances = rows.compute_relative_curvatures().sqrt();
        // The columns that are not yet pivots, each with the row's dominance in it.
        let rate_cells = |pivots: &[(usize, usize)], row: usize, values: &SparseRow| {
            let cells =
                values.iter().filter(|(column, _)| pivots.iter().all(|pivot| pivot.1 != *column));
            cells
                .map(|(column, value)| {
                    (column, importances[row] * value.abs() / magnitudes[column])
                })
                .collect::<Vec<_>>()
        };
        let find_largest = |cells: &[(usize, f64)]| {
            cells
                .iter()
                .copied()
                .fold((0, 0.0), |best, cell| if cell.1 > best.1 { cell } else { best })
        };
        let mut candidates: Vec<(f64, usize)> = (0..rows.get_row_count())
            .map(|row| {
                (
                    find_largest(&rate_cells(&[], row, &self.transform_row(rows.read_row(row)))).1,
                    row,
                )
            })
            .filter(|&(ratio, _)| ratio > MIN_PIVOT_RATIO)
            .collect();
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.truncate(MAX_CANDIDATE_COUNT);
        let mut candidates: Vec<(usize, SparseRow)> = candidates
            .into_iter()
            .map(|(_, row)| (row, self.transform_row(rows.read_row(row))))
            .collect();

        while self.pivots.len() < MAX_PIVOT_COUNT {
            let rated = candidates
                .iter()
                .map(|(row, values)| (*row, values, rate_cells(&self.pivots, *row, values)));
            let best = rated.max_by(|a, b| find_largest(&a.2).1.total_cmp(&find_largest(&b.2).1));
            let Some((row, values, mut cells)) = best else { break };
            let (pivot, ratio) = find_largest(&cells);
            if ratio <= MIN_PIVOT_RATIO {
                break;
            }
            cells.retain(|&(column, ratio)| column != pivot && ratio > MIN_ELIMINATED_RATIO);
            let multipliers: Vec<(usize, f64)> = cells
                .iter()
                .map(|&(column, _)| (column, values.get(column) / values.get(pivot)))
                .collect();
            self.pivots.push((row, pivot));
            self.dominated_columns.extend(cells.iter().map(|cell| cell.0).chain([pivot]));
            if !multipliers.is_empty() {
                let elimination = Elimination { pivot, multipliers };
                candidates.iter_mut().for_each(|(_, values)| elimination.apply(values));
                self.eliminations.push(elimination);
            }
        }
        self.dominated_columns.sort_unstable();
        self.dominated_columns.dedup();
        for &(_, column) in &self.pivots {
            let cells = candidates.iter().map(|(row, values)| DominantCell {
                row: *row,
                column,
                ratio: values.get(column) / magnitudes[column],
            });
            self.dominant_cells.extend(cells.filter(|cell| cell.ratio.abs() > MIN_PIVOT_RATIO));
        }
    }
}

/// Eliminates the medians that are large for their column's spread. The pivot is the intercept, or without
/// one the column that is most nearly constant.
fn eliminate_medians(rows: &TrainingRows) -> Option<Elimination> {
    let sample = Rows::sample(rows.get_row_count(), LOCATION_SAMPLE_SIZE, 0);
    let mut columns = vec![Vec::new(); rows.get_column_count()];
    for row in sample.iter() {
        rows.read_row(row).iter().for_each(|(column, value)| columns[column].push(value));
    }
    // Each column that is mostly not 0, with its median and the ratio of that to its spread.
    let mut located = Vec::new();
    for (column, mut values) in columns.into_iter().enumerate() {
        if 2 * values.len() > sample.len() {
            values.resize(sample.len(), 0.0);
            let middle = values.len() / 2;
            let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
            values.iter_mut().for_each(|value| *value = (*value - median).abs());
            let spread = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
            located.push((column, median, median.abs() / spread));
        }
    }
    located.retain(|&(_, _, ratio)| ratio > MIN_ELIMINATED_RATIO);
    let (pivot, pivot_median, _) = located
        .iter()
        .copied()
        .reduce(|best, other| if other.2 > best.2 { other } else { best })?;
    let others = located.iter().filter(|&&(column, ..)| column != pivot);
    let multipliers: Vec<_> =
        others.map(|&(column, median, _)| (column, median / pivot_median)).collect();
    (!multipliers.is_empty()).then_some(Elimination { pivot, multipliers })
}
