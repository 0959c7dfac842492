//! The linear map from the interior-point method's parameters to its predictors.
//!
//! The parameters are the coefficients in a [`Basis`], one output after another. The predictors are each
//! row's z for each output, and then each penalised coefficient in the original basis. So a penalty is one
//! more row, and need not be separable in the new basis.
//!
//! Softmax depends only on differences between classes. Each column has a reference class whose parameter is
//! its coefficient, and the other classes' parameters are their differences from it. The reference of a pivot
//! column is the class of its dominant row, where differences far below the coefficients' rounding matter.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayRef1, ArrayView2, s};

use super::basis::Basis;
use super::rows::{SparseRow, TrainingRows};
use crate::backend::Precision;
use crate::backend::cpu::hypotheses;
use crate::data::{Features, Sparse};
use crate::linalg::mirror_lower;
use crate::parallel::fold_blocks;
use crate::train::auto::certificate::ColumnSums;
use crate::train::auto::output_gram::{GramLayout, WeightedRows};
use crate::train::objective::Objective;

/// The tasks that share a product or a Gram matrix.
const TASK_COUNT: usize = 8;
/// The fewest stored values that are worth a task.
const MIN_TASK_VALUES: usize = 1 << 15;

pub(super) struct Design {
    pub basis: Basis,
    features: Features<'static>,
    output_count: usize,
    /// The reference class of each column. It is empty for a loss with one output.
    reference_classes: Vec<usize>,
    /// Each penalised coefficient as (output, column), and as a combination of parameters.
    pub penalised: Vec<(usize, usize)>,
    penalty_rows: Vec<Vec<(usize, f64)>>,
}

impl Design {
    pub fn new(objective: &Objective<'_>, rows: &TrainingRows) -> Self {
        let basis = Basis::new(rows);
        let output_count = objective.outputs();
        let column_count = rows.get_column_count();
        let mut reference_classes = Vec::new();
        if output_count > 1 {
            let intercepts = &objective.baseline.start;
            let most_frequent =
                (0..output_count).max_by(|a, b| intercepts[*a].total_cmp(&intercepts[*b]));
            reference_classes = vec![most_frequent.unwrap_or(0); column_count];
            for &(row, pivot) in &basis.pivots {
                reference_classes[pivot] = rows.targets[row] as usize;
            }
        }
        let mut penalised = Vec::new();
        let mut penalty_rows = Vec::new();
        for (column, &index) in rows.column_indices.iter().enumerate() {
            if objective.coordinates.penalties[index] + objective.coordinates.l1[index] == 0.0 {
                continue;
            }
            let mut unit_row = SparseRow::default();
            unit_row.set(column, 1.0);
            let transformed = basis.transform_row(unit_row);
            for output in 0..output_count {
                let list_entries = |(column, value): (usize, f64)| {
                    let reference =
                        reference_classes.get(column).copied().filter(|&class| class != output);
                    reference
                        .into_iter()
                        .chain([output])
                        .map(move |class| (class * column_count + column, value))
                };
                penalised.push((output, column));
                penalty_rows.push(transformed.iter().flat_map(list_entries).collect());
            }
        }
        let features = transform_features(&basis, rows, objective.frame().is_sparse());
        Self { basis, features, output_count, reference_classes, penalised, penalty_rows }
    }

    pub fn get_parameter_count(&self) -> usize {
        self.output_count * self.features.columns()
    }

    /// The predictors that belong to rows of data. Those of the penalties follow them.
    pub fn get_row_predictor_count(&self) -> usize {
        self.output_count * self.features.rows()
    }

    /// The parameters that only the penalties depend on.
    fn list_reference_parameters(&self) -> impl Iterator<Item = usize> {
        let classes = self.reference_classes.iter().enumerate();
        classes.map(|(column, class)| class * self.features.columns() + column)
    }

    /// Adds `sign` times each column's reference entry to its other entries.
    fn add_references(&self, coefficients: &mut Array2<f64>, sign: f64) {
        for (mut column, &class) in
            coefficients.columns_mut().into_iter().zip(&self.reference_classes)
        {
            let reference = column[class];
            column += sign * reference;
            column[class] = reference;
        }
    }

    /// The parameters for `coefficients` in the new basis, which has a row for each output.
    pub fn to_parameters(&self, mut coefficients: Array2<f64>) -> Array1<f64> {
        self.add_references(&mut coefficients, -1.0);
        coefficients.iter().copied().collect()
    }

    /// The inverse of [`to_parameters`](Self::to_parameters).
    pub fn to_coefficients(&self, parameters: &Array1<f64>) -> Array2<f64> {
        let shape = (self.output_count, self.features.columns());
        let mut coefficients =
            parameters.clone().into_shape_with_order(shape).expect("the sizes match");
        self.add_references(&mut coefficients, 1.0);
        coefficients
    }

    /// The predictors, without offsets.
    pub fn multiply(&self, parameters: &Array1<f64>) -> Array1<f64> {
        let mut differences = parameters.to_vec();
        self.list_reference_parameters().for_each(|index| differences[index] = 0.0);
        let row_predictors =
            hypotheses(&self.features, &vec![0.0; self.output_count], &differences);
        let multiply_row = |row: &Vec<(usize, f64)>| {
            row.iter().map(|&(index, value)| value * parameters[index]).sum::<f64>()
        };
        row_predictors.into_iter().chain(self.penalty_rows.iter().map(multiply_row)).collect()
    }

    fn fold_rows<T: Send>(
        &self,
        task_count: usize,
        map: impl Fn(Range<usize>) -> T + Sync,
        merge: impl Fn(T, T) -> T + Sync,
    ) -> T {
        let row_count = self.features.rows();
        let task_count = (self.features.stored(0..row_count) * self.output_count / MIN_TASK_VALUES)
            .clamp(1, task_count);
        fold_blocks(0..row_count, row_count.div_ceil(task_count), &map, &merge)
    }

    /// The transpose times `duals`, which has an entry for each predictor, and the allowance within which each
    /// entry of the result counts as 0.
    pub fn multiply_transposed(&self, duals: &Array1<f64>) -> (Array1<f64>, Array1<f64>) {
        let (row_duals, penalty_duals) = self.split_predictors(duals);
        let sum_rows = |rows: Range<usize>| {
            let mut sums = ColumnSums::new(self.output_count, self.features.columns());
            let duals = row_duals.slice(s![rows.clone(), ..]);
            sums.add_rows(&self.features.slice(rows), &duals, &duals);
            sums
        };
        let sums = self.fold_rows(TASK_COUNT, sum_rows, ColumnSums::merge);
        let [mut products, mut allowances] = [sums.get_products(), sums.compute_allowances()]
            .map(|matrix| matrix.slice(s![.., 1..]).iter().copied().collect::<Array1<f64>>());
        self.list_reference_parameters().for_each(|index| products[index] = 0.0);
        for (row, dual) in self.penalty_rows.iter().zip(penalty_duals) {
            for &(index, value) in row {
                products[index] += dual * value;
                allowances[index] += ColumnSums::bound_rounding_error((dual * value).abs());
            }
        }
        (products, allowances)
    }

    /// `values` as a matrix of rows by outputs, and the penalties' part.
    fn split_predictors<'a>(&self, values: &'a ArrayRef1<f64>) -> (ArrayView2<'a, f64>, &'a [f64]) {
        let values = values.as_slice().expect("it is contiguous");
        let (rows, penalties) = values.split_at(self.get_row_predictor_count());
        let shape = (self.features.rows(), self.output_count);
        (ArrayView2::from_shape(shape, rows).expect("the sizes match"), penalties)
    }

    /// The Gram matrix under one weight q for each predictor, and the rows' part of its diagonal for each
    /// class before the references are taken out. A row of softmax has the weights diag(q) − q·qᵀ/Σq.
    pub fn compute_gram(&self, weights: &Array1<f64>) -> (Array2<f64>, Array1<f64>) {
        let (row_weights, penalty_weights) = self.split_predictors(weights);
        let size = self.get_parameter_count();
        let block_size = self.features.columns() + 1;
        let indices: Vec<usize> =
            (0..self.output_count * block_size).filter(|index| index % block_size > 0).collect();
        let shifts = Array1::zeros(block_size);
        let layout = GramLayout::new(&indices, &shifts, None);
        let sum_rows = |rows: Range<usize>| {
            let weighted =
                factor_weights(self.features.slice(rows.clone()), row_weights.slice(s![rows, ..]));
            let mut sums = crate::memory::sums((size, size));
            layout.add_rows(&weighted, Precision::Double, &mut sums);
            sums
        };
        // Each task has its own copy of the matrix.
        let task_count = if size > 512 { 2 } else { TASK_COUNT };
        let mut gram = self.fold_rows(task_count, sum_rows, |a, b| a + b);
        mirror_lower(&mut gram);
        let row_diagonal = gram.diag().to_owned();
        for index in self.list_reference_parameters() {
            gram.row_mut(index).fill(0.0);
            gram.column_mut(index).fill(0.0);
        }
        for (row, weight) in self.penalty_rows.iter().zip(penalty_weights) {
            for &(i, first) in row {
                row.iter().for_each(|&(j, second)| gram[[i, j]] += weight * first * second);
            }
        }
        (gram, row_diagonal)
    }
}

fn factor_weights<'a>(features: Features<'a>, weights: ArrayView2<'_, f64>) -> WeightedRows<'a> {
    let mut diagonal_factors = weights.to_owned();
    let mut off_diagonal_factors = weights.to_owned();
    if weights.ncols() > 1 {
        for (row, weights) in weights.outer_iter().enumerate() {
            let total = weights.sum();
            for (class, &weight) in weights.iter().enumerate() {
                // The largest weight's complement would cancel.
                let sum_others =
                    || weights.slice(s![..class]).sum() + weights.slice(s![class + 1..]).sum();
                let complement = if 2.0 * weight > total { sum_others() } else { total - weight };
                diagonal_factors[[row, class]] = weight * (complement / total);
                off_diagonal_factors[[row, class]] = weight / total.sqrt();
            }
        }
    }
    WeightedRows { features, off_diagonal_factors, diagonal_factors: diagonal_factors.sqrt() }
}

/// All `rows` in the `basis`.
fn transform_features(basis: &Basis, rows: &TrainingRows, is_sparse: bool) -> Features<'static> {
    let transformed = (0..rows.get_row_count()).map(|row| basis.transform_row(rows.read_row(row)));
    if !is_sparse {
        let mut dense = Array2::<f64>::zeros((rows.get_row_count(), rows.get_column_count()));
        for (mut out, row) in dense.outer_iter_mut().zip(transformed) {
            row.iter().for_each(|(column, value)| out[column] = value);
        }
        return dense.into();
    }
    let mut starts = vec![0];
    let mut entries: (Vec<u32>, Vec<f64>) = Default::default();
    for row in transformed {
        entries.extend(row.iter().map(|(column, value)| (column as u32, value)));
        starts.push(entries.0.len());
    }
    let columns = rows.get_column_count();
    Sparse { columns, starts: starts.into(), indices: entries.0.into(), values: entries.1.into() }
        .into()
}
