//! Xᵀa for dual values a, with the scale of its rounding error.

use fearless_simd::{Level, dispatch};
use ndarray::{Array1, Array2, ArrayRef2, Zip};

use crate::data::{Features, with_values};
use crate::float::{ExactSum, Float};
use crate::parallel::pieces;
use crate::train::objective::Objective;

/// A sum counts as 0 if changing each cell by this fraction would make it 0. That is about 45 units in
/// the last place, and it is the only approximation in a certificate.
pub(super) const BACKWARD_ERROR: f64 = 1e-14;

/// Dense rows are added up in runs of this many, and the runs without rounding error.
const RUN_ROW_COUNT: usize = 64;

/// For each output, sums over rows for each entry of [1, x].
pub(in crate::train::auto) struct ColumnSums {
    /// Σ a·x.
    products: Array2<ExactSum>,
    /// Σ |a·x|.
    magnitudes: Array2<f64>,
    /// The smallest |x| that is not 0, for each entry.
    min_magnitudes: Array1<f64>,
}

impl ColumnSums {
    pub fn new(output_count: usize, column_count: usize) -> Self {
        let shape = (output_count, column_count + 1);
        let mut min_magnitudes = Array1::from_elem(column_count + 1, f64::INFINITY);
        min_magnitudes[0] = 1.0;
        Self { products: Array2::default(shape), magnitudes: Array2::zeros(shape), min_magnitudes }
    }

    /// Adds the rows of `features`. `duals` has one row for each, and one column per output. The products
    /// are of `summands`, which are the same values or their changes from known ones.
    pub fn add_rows(
        &mut self,
        features: &Features<'_>,
        summands: &ArrayRef2<f64>,
        duals: &ArrayRef2<f64>,
    ) {
        dispatch!(Level::new(), _simd => {
            with_values!(&features.dense, dense => self.add_dense_rows(dense, summands, duals));
            self.add_sparse_rows(features, summands, duals);
        });
    }

    #[inline(always)]
    fn add_dense_rows<T: Float>(
        &mut self,
        dense: &ArrayRef2<T>,
        summands: &ArrayRef2<f64>,
        duals: &ArrayRef2<f64>,
    ) {
        let width = dense.ncols() + 1;
        let output_count = duals.ncols();
        let [summands, duals] =
            [summands, duals].map(|values| values.as_slice().expect("it is in standard layout"));
        let dense = dense.as_standard_layout();
        let cells = dense.as_slice().expect("it is in standard layout");
        let minima = &mut self.min_magnitudes.as_slice_mut().expect("it is contiguous")[1..];
        let mut run_products = vec![0.0; output_count * width];
        let mut run_magnitudes = run_products.clone();
        for run in pieces(0..dense.nrows(), RUN_ROW_COUNT) {
            for row in run {
                let values = &cells[row * (width - 1)..][..width - 1];
                for (minimum, x) in minima.iter_mut().zip(values) {
                    let magnitude = x.wide().abs();
                    *minimum =
                        if magnitude > 0.0 && magnitude < *minimum { magnitude } else { *minimum };
                }
                for output in 0..output_count {
                    let summand = summands[row * output_count + output];
                    let dual = duals[row * output_count + output];
                    let products = &mut run_products[output * width..][..width];
                    let magnitudes = &mut run_magnitudes[output * width..][..width];
                    products[0] += summand;
                    magnitudes[0] += dual.abs();
                    for ((product, magnitude), x) in
                        products[1..].iter_mut().zip(&mut magnitudes[1..]).zip(values)
                    {
                        *product += summand * x.wide();
                        *magnitude += (dual * x.wide()).abs();
                    }
                }
            }
            for (output, products) in run_products.chunks_mut(width).enumerate() {
                for (total, product) in self.products.row_mut(output).iter_mut().zip(products) {
                    *total = total.add_product(std::mem::take(product), 1.0);
                }
            }
        }
        for (mut totals, magnitudes) in
            self.magnitudes.outer_iter_mut().zip(run_magnitudes.chunks(width))
        {
            totals.iter_mut().zip(magnitudes).for_each(|(total, magnitude)| *total += magnitude);
        }
    }

    #[inline(always)]
    fn add_sparse_rows(
        &mut self,
        features: &Features<'_>,
        summands: &ArrayRef2<f64>,
        duals: &ArrayRef2<f64>,
    ) {
        let Some(sparse) = &features.sparse else { return };
        let first_index = features.dense.columns() + 1;
        for row in 0..sparse.rows() {
            for (column, x) in sparse.row(row).filter(|&(_, x)| x != 0.0) {
                let index = first_index + column;
                self.min_magnitudes[index] = self.min_magnitudes[index].min(x.abs());
                for output in 0..duals.ncols() {
                    let total = &mut self.products[[output, index]];
                    *total = total.add_product(summands[[row, output]], x);
                    self.magnitudes[[output, index]] += (duals[[row, output]] * x).abs();
                }
            }
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        Zip::from(&mut self.products).and(&other.products).for_each(|total, more| {
            *total = total.add_product(more.sum, 1.0).add_product(more.lost, 1.0);
        });
        self.magnitudes += &other.magnitudes;
        self.min_magnitudes.zip_mut_with(&other.min_magnitudes, |a, &b| *a = a.min(b));
        self
    }

    /// Σ a·[1, x], with one row per output.
    pub fn get_products(&self) -> Array2<f64> {
        self.products.mapv(|total| total.rounded().0)
    }

    /// The same sums as a mean over all rows of the `objective`, by the entries of a position.
    pub fn compute_mean_gradient(&self, objective: &Objective<'_>) -> Array1<f64> {
        let mut products = self.get_products() / objective.rows() as f64;
        for mut block in products.outer_iter_mut() {
            let intercept_product = block[0];
            block.scaled_add(intercept_product, &objective.coordinates.shifts);
        }
        products.into_flat()
    }

    /// Σ |a| over all rows and outputs.
    pub fn get_dual_magnitude(&self) -> f64 {
        self.magnitudes.column(0).sum()
    }

    /// The rounding error of a sum with this `magnitude`, Σ |a·x|.
    pub fn bound_rounding_error(magnitude: f64) -> f64 {
        BACKWARD_ERROR * magnitude
    }

    /// How large each of [`get_products`](Self::get_products) can be and still count as 0.
    ///
    /// A cell may change in proportion to itself plus its column's smallest value. The second part lets a
    /// level count as balanced when the dual values of all its rows tend to 0. It must not be the column's
    /// typical or largest value: one huge cell would then hide the gradient of all other rows.
    pub fn compute_allowances(&self) -> Array2<f64> {
        let dual_magnitude = self.get_dual_magnitude();
        let floors =
            self.min_magnitudes.mapv(|x| if x.is_finite() { x * dual_magnitude } else { 0.0 });
        (&self.magnitudes + &floors).mapv(Self::bound_rounding_error)
    }

    /// The largest allowances that hide nothing of the gradient of each column's smallest cells.
    ///
    /// The dual values of rows that are huge in two columns can cancel. Their rounding error then covers the
    /// other rows' gradient along the columns' difference, which only a regular Hessian would account for.
    pub fn compute_max_safe_allowances(&self) -> Array1<f64> {
        /// A gradient of this relative size changes the cost by about its square.
        const NEGLIGIBLE_GRADIENT: f64 = 1e-8;
        &self.min_magnitudes * (NEGLIGIBLE_GRADIENT * self.get_dual_magnitude())
    }
}
