//! The Gram matrix of weighted rows, among chosen entries of a model with one output or several.

use std::ops::Range;

use ndarray::{Array1, Array2};

use crate::aligned::Aligned;
use crate::backend::Precision;
use crate::data::Features;
use crate::float::Float;
use crate::linalg::{Scalar, gram_rows};
use crate::parallel::pieces;

/// The rows whose products are summed at a time, before they move to f64.
pub(super) const TILE_ROWS: usize = 256;
/// Rows that store less than this fraction of their columns are multiplied one entry at a time.
const MAX_SPARSE_DENSITY: f64 = 1.0 / 6.0;

/// Rows with two factors for each row and output. The weight between two outputs is minus the product of
/// their off-diagonal factors, and an output's own weight is the square of its diagonal factor.
pub(super) struct WeightedRows<'a> {
    pub features: Features<'a>,
    pub off_diagonal_factors: Array2<f64>,
    pub diagonal_factors: Array2<f64>,
}

/// The entries of a position that a Gram matrix covers.
pub(super) struct GramLayout<'a> {
    /// Their indices, which ascend.
    indices: &'a [usize],
    /// What is added to each index of a block. Only columns that every row stores may have a shift.
    shifts: &'a Array1<f64>,
    /// The indices of a block that the rows have columns for, if not all. The rows are then dense.
    gathered_indices: Option<&'a [usize]>,
    /// For each index of a block, the output and the matrix row of each entry that has it.
    entries_by_index: Vec<Vec<(usize, usize)>>,
}

impl<'a> GramLayout<'a> {
    pub fn new(
        indices: &'a [usize],
        shifts: &'a Array1<f64>,
        gathered_indices: Option<&'a [usize]>,
    ) -> Self {
        let mut entries_by_index = vec![Vec::new(); shifts.len()];
        for (matrix_row, index) in indices.iter().enumerate() {
            entries_by_index[index % shifts.len()].push((index / shifts.len(), matrix_row));
        }
        Self { indices, shifts, gathered_indices, entries_by_index }
    }

    /// Adds `rows` to the lower triangle of `sums`.
    pub fn add_rows(&self, rows: &WeightedRows<'_>, precision: Precision, sums: &mut Array2<f64>) {
        let row_count = rows.features.rows();
        let stored_count = rows.features.stored(0..row_count) + row_count;
        if (stored_count as f64)
            < MAX_SPARSE_DENSITY * (row_count * (rows.features.columns() + 1)) as f64
        {
            self.add_entries(rows, sums);
        } else if precision == Precision::Single {
            self.add_tiles::<f32>(rows, sums);
        } else {
            self.add_tiles::<f64>(rows, sums);
        }
    }

    /// Adds one product at a time.
    fn add_entries(&self, rows: &WeightedRows<'_>, sums: &mut Array2<f64>) {
        let mut entries = Vec::new();
        for row in 0..rows.features.rows() {
            entries.clear();
            let stored = rows.features.row(row).map(|(column, value)| (column + 1, value));
            for (index, value) in [(0, 1.0)].into_iter().chain(stored) {
                let x = value + self.shifts[index];
                entries.extend(self.entries_by_index[index].iter().map(|&(output, matrix_row)| {
                    let off_diagonal = x * rows.off_diagonal_factors[[row, output]];
                    (matrix_row, output, off_diagonal, x * rows.diagonal_factors[[row, output]])
                }));
            }
            entries.sort_unstable_by_key(|&(matrix_row, ..)| matrix_row);
            for (count, &(i, output, off_diagonal, diagonal)) in entries.iter().enumerate() {
                let sums = sums.row_mut(i).into_slice().expect("made in standard layout");
                for &(j, other_output, other_off_diagonal, other_diagonal) in &entries[..=count] {
                    sums[j] += match output == other_output {
                        true => diagonal * other_diagonal,
                        false => -off_diagonal * other_off_diagonal,
                    };
                }
            }
        }
    }

    /// Each output that has entries, with the matrix rows of those.
    fn list_runs(&self) -> Vec<(usize, Range<usize>)> {
        let size = self.shifts.len();
        let mut runs = Vec::new();
        let mut end = 0;
        for run in self.indices.chunk_by(|a, b| a / size == b / size) {
            runs.push((run[0] / size, end..end + run.len()));
            end += run.len();
        }
        runs
    }

    /// Adds the Gram matrices of dense tiles.
    fn add_tiles<T: Float + Scalar>(&self, rows: &WeightedRows<'_>, sums: &mut Array2<f64>) {
        let size = self.shifts.len();
        let count = self.indices.len();
        let runs = self.list_runs();
        // Each entry's index in [1, the gathered features], and its shift.
        let locate = |index: usize| {
            self.gathered_indices
                .map_or(index, |gathered| gathered.partition_point(|&other| other <= index))
        };
        let columns: Vec<_> = self
            .indices
            .iter()
            .map(|index| (locate(index % size), self.shifts[index % size]))
            .collect();
        // Products of smaller factors would be subnormal, and slow.
        let min_factor = (0.3 * T::EXP_FLOOR).exp();
        let mut x = vec![1.0; rows.features.columns() + 1];
        let height = TILE_ROWS.min(rows.features.rows());
        let [mut plain, mut tile, mut products] =
            [height, height, count].map(|row_count| Aligned::<T>::zeros(row_count * count));
        for tile_rows in pieces(0..rows.features.rows(), height) {
            for (row, out) in tile_rows.clone().zip(plain.chunks_mut(count)) {
                rows.features.copy_row(row, &mut x[1..]);
                out.iter_mut()
                    .zip(&columns)
                    .for_each(|(out, &(j, shift))| *out = T::of(x[j] + shift));
            }
            // Adds `sign` times the Gram matrix of some runs, each scaled by its factor.
            let mut add = |runs: &[(usize, Range<usize>)], factors: &Array2<f64>, sign: f64| {
                let span = runs[0].1.start..runs[runs.len() - 1].1.end;
                for ((row, plain), out) in
                    tile_rows.clone().zip(plain.chunks(count)).zip(tile.chunks_mut(span.len()))
                {
                    for (output, run) in runs {
                        let factor = factors[[row, *output]];
                        let factor = T::of(if factor > min_factor { factor } else { 0.0 });
                        let scaled =
                            out[run.start - span.start..].iter_mut().zip(&plain[run.clone()]);
                        scaled.for_each(|(out, &x)| *out = x * factor);
                    }
                }
                gram_rows(
                    &mut products,
                    &tile[..tile_rows.len() * span.len()],
                    span.len(),
                    0..span.len(),
                );
                for (run, i) in runs.iter().flat_map(|(_, run)| run.clone().map(move |i| (run, i)))
                {
                    let added_columns = span.start..if sign < 0.0 { run.start } else { i + 1 };
                    let sums = &mut sums.row_mut(i).into_slice().expect("made in standard layout")
                        [added_columns];
                    let row_products = &products[(i - span.start) * span.len()..];
                    sums.iter_mut()
                        .zip(row_products)
                        .for_each(|(sum, product)| *sum += sign * product.wide());
                }
            };
            runs.chunks(1).for_each(|run| add(run, &rows.diagonal_factors, 1.0));
            if runs.len() > 1 {
                add(&runs, &rows.off_diagonal_factors, -1.0);
            }
        }
    }
}
