//! A copy of the training rows, over the coefficients that the interior-point method moves.

use ndarray::{Array1, ArrayRef2, Axis};

use crate::data::{Features, Rows};
use crate::error::Result;
use crate::float::ExactSum;
use crate::loss::Criterion;
use crate::train::objective::{Engine, Objective};

/// The nonzero values of a row, in ascending order of their columns.
#[derive(Clone, Default)]
pub(super) struct SparseRow(Vec<(usize, f64)>);

impl SparseRow {
    fn find(&self, column: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&column, |&(column, _)| column)
    }

    pub fn get(&self, column: usize) -> f64 {
        self.find(column).map_or(0.0, |entry| self.0[entry].1)
    }

    pub fn set(&mut self, column: usize, value: f64) {
        match self.find(column) {
            Ok(entry) => self.0[entry].1 = value,
            Err(entry) => self.0.insert(entry, (column, value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> {
        self.0.iter().copied().filter(|&(_, value)| value != 0.0)
    }
}

/// The rows that have a weight above 0.
pub(super) struct TrainingRows {
    features: Features<'static>,
    /// The index of each such row in `features`.
    row_indices: Vec<usize>,
    /// The index in a position's block that each column stands for. They ascend.
    pub column_indices: Vec<usize>,
    /// The inverse of `column_indices`.
    columns_by_index: Vec<Option<usize>>,
    /// What is added to the stored values at each index. The intercept has no such values, and the shift 1.
    shifts: SparseRow,
    pub loss: Criterion,
    pub targets: Array1<f64>,
    pub weights: Array1<f64>,
    /// With the fixed entry of a position that has no intercept.
    pub offsets: Array1<f64>,
}

impl TrainingRows {
    pub fn new(objective: &Objective<'_>, column_indices: Vec<usize>) -> Result<Self> {
        let loss = objective.loss();
        let block = objective.gather(Engine::Exact, &Rows::all(objective.rows()))?;
        let weights = block.weights(loss);
        let row_indices: Vec<usize> =
            (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
        let mut columns_by_index = vec![None; objective.size()];
        for (column, &index) in column_indices.iter().enumerate() {
            columns_by_index[index] = Some(column);
        }
        let get_shift = |&index: &usize| {
            (index, if index == 0 { 1.0 } else { objective.coordinates.shifts[index] })
        };
        let shifts = objective.free.iter().map(get_shift).filter(|&(_, shift)| shift != 0.0);
        let fixed_entry = if objective.problem.intercept { 0.0 } else { objective.zero()[0] };
        Ok(Self {
            targets: block.targets.select(Axis(0), &row_indices),
            weights: weights.select(Axis(0), &row_indices),
            offsets: block.offsets(loss).select(Axis(0), &row_indices) + fixed_entry,
            features: block.features,
            shifts: SparseRow(shifts.collect()),
            row_indices,
            column_indices,
            columns_by_index,
            loss,
        })
    }

    pub fn get_row_count(&self) -> usize {
        self.row_indices.len()
    }

    pub fn get_column_count(&self) -> usize {
        self.column_indices.len()
    }

    /// A row by the indices of a block. Without an intercept, it has no index 0.
    fn read_free_indices(&self, row: usize) -> SparseRow {
        let stored = self.features.row(self.row_indices[row]);
        let mut values = SparseRow(stored.map(|(feature, value)| (feature + 1, value)).collect());
        for (index, shift) in self.shifts.iter() {
            values.set(index, values.get(index) + shift);
        }
        values
    }

    /// A row by its columns.
    pub fn read_row(&self, row: usize) -> SparseRow {
        let to_cell = |(index, value): (usize, f64)| Some((self.columns_by_index[index]?, value));
        SparseRow(self.read_free_indices(row).iter().filter_map(to_cell).collect())
    }

    /// Each row's weighted curvature where it fits its target, relative to the median row's and at least 1.
    pub fn compute_relative_curvatures(&self) -> Array1<f64> {
        let mut curvatures = self.weights.clone();
        if self.loss.loss.has_log_link() {
            let Criterion { centre, scale, parameter: power, .. } = self.loss;
            curvatures *= &self.targets.mapv(|target| (centre + scale * target).powf(2.0 - power));
        }
        let mut positive: Vec<f64> =
            curvatures.iter().copied().filter(|&value| value > 0.0).collect();
        let middle = positive.len().saturating_sub(1) / 2;
        let median = match positive.is_empty() {
            true => 1.0,
            false => *positive.select_nth_unstable_by(middle, f64::total_cmp).1,
        };
        curvatures.mapv(|curvature| (curvature / median).max(1.0))
    }

    /// The z of one row under the `blocks` of a position, and the sum of the magnitudes of
    /// each z's terms. Terms that cancel do so exactly. For softmax, z is relative to the row's class.
    pub fn compute_exact_predictors(&self, row: usize, blocks: &ArrayRef2<f64>) -> Vec<(f64, f64)> {
        let values = self.read_free_indices(row);
        let list_terms = |output: usize, sign: f64| {
            values.iter().map(move |(index, value)| (value, sign * blocks[[output, index]]))
        };
        let compute_predictor = |output: usize| {
            let mut terms: Vec<(f64, f64)> = list_terms(output, 1.0).collect();
            let magnitude =
                terms.iter().map(|(value, coefficient)| (value * coefficient).abs()).sum();
            if self.loss.outputs > 1 {
                terms.extend(list_terms(self.targets[row] as usize, -1.0));
            }
            // Beyond 1/ε, the rounding error of one product would absorb the ordinary terms, so those come last.
            let is_huge = |(value, coefficient): &(f64, f64)| {
                (value * coefficient).abs() * f64::EPSILON > 1e-3
            };
            let add = |sum: ExactSum, &(value, coefficient): &(f64, f64)| {
                sum.add_product(value, coefficient)
            };
            let huge_sum = terms.iter().filter(|term| is_huge(term)).fold(ExactSum::default(), add);
            let sum = terms.iter().filter(|term| !is_huge(term)).fold(huge_sum.normalised(), add);
            (sum.rounded().0 + self.offsets[row], magnitude)
        };
        (0..self.loss.outputs).map(compute_predictor).collect()
    }
}
