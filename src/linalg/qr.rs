//! QR factorisations, and the null spaces that they show.

use super::{from_faer, to_faer};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::{householder, triangular_solve};
use faer::{Conj, Mat, Par};
use ndarray::{Array2, ArrayRef1, ArrayRef2};

/// A = Q·R by Householder reflections. A column that the earlier ones explain to within
/// 16·rows·ε of its length adds no row to R.
pub(crate) struct Qr {
    factors: Mat<f64>,
    reflectors: Mat<f64>,
}

impl Qr {
    /// Factors the matrix of this shape whose entries are `entry(row, column)`.
    pub fn from_fn(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut factors = Mat::from_fn(rows, columns, entry);
        let block = qr::recommended_block_size::<f64>(rows, columns);
        let mut reflectors = Mat::zeros(block, rows.min(columns));
        let settings = Default::default();
        let room = qr::qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, settings);
        let mut room = MemBuffer::new(room);
        let stack = MemStack::new(&mut room);
        qr::qr_in_place(factors.as_mut(), reflectors.as_mut(), Par::Seq, stack, settings);
        Self { factors, reflectors }
    }

    /// Factors `top` stacked on `bottom`.
    pub fn stacked(top: &ArrayRef2<f64>, bottom: &ArrayRef2<f64>) -> Self {
        let split = top.nrows();
        Self::from_fn(split + bottom.nrows(), top.ncols(), |i, j| {
            if i < split { top[[i, j]] } else { bottom[[i - split, j]] }
        })
    }

    /// R, with as many rows as the smaller side of A.
    pub fn r(&self) -> Array2<f64> {
        let shape = (self.reflectors.ncols(), self.factors.ncols());
        Array2::from_shape_fn(shape, |(i, j)| if i <= j { self.factors[(i, j)] } else { 0.0 })
    }

    /// Q·B, where B has as many rows as R.
    pub fn q_times(&self, b: &ArrayRef2<f64>) -> Array2<f64> {
        let rows = self.factors.nrows();
        let padded = |i, j| b.get((i, j)).copied().unwrap_or(0.0);
        let mut product = Mat::from_fn(rows, b.ncols(), padded);
        let room =
            householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>;
        let mut room = MemBuffer::new(room(rows, self.reflectors.nrows(), b.ncols()));
        householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
            self.factors.subcols(0, self.reflectors.ncols()),
            self.reflectors.as_ref(),
            Conj::No,
            product.as_mut(),
            Par::Seq,
            MemStack::new(&mut room),
        );
        from_faer(product.as_ref())
    }
}

/// Orthonormal rows that span the given independent ones.
pub(crate) fn orthonormal_rows(a: &ArrayRef2<f64>) -> Array2<f64> {
    if a.is_empty() {
        return a.to_owned();
    }
    from_faer(to_faer(&a.t()).col_piv_qr().compute_thin_Q().transpose())
}

/// As many columns as `a` has rows, chosen to be far from dependent. Its rows are independent.
pub(crate) fn select_independent_columns(a: &ArrayRef2<f64>) -> Vec<usize> {
    pivoted_r(a).1.into_iter().take(a.nrows()).collect()
}

/// R and the column order of a QR factorisation that takes the longest remaining column first.
///
/// faer follows the remaining lengths by subtraction, which says nothing below √ε of where they
/// started. So whatever is left at that depth is factored afresh.
pub(super) fn pivoted_r(a: &ArrayRef2<f64>) -> (Mat<f64>, Vec<usize>) {
    let (mut r, mut order, mut start) = (to_faer(a), (0..a.ncols()).collect::<Vec<_>>(), 0);
    let size = a.nrows().min(a.ncols());
    while start < size && r.get(start.., start..).norm_max() > 0.0 {
        let factors = r.get(start.., start..).col_piv_qr();
        let (rest, pivots) = (factors.thin_R(), factors.P().arrays().0);
        let old = |j: usize| j.checked_sub(start).map_or(j, |j| start + pivots[j]);
        r = Mat::from_fn(size, a.ncols(), |i, j| {
            if i < start {
                r[(i, old(j))]
            } else if j < start {
                0.0
            } else {
                rest[(i - start, j - start)]
            }
        });
        order = (0..a.ncols()).map(|j| order[old(j)]).collect();
        start += (1..rest.nrows())
            .find(|&k| rest[(k, k)].abs() < 1e-6 * rest[(0, 0)].abs())
            .unwrap_or(size);
    }
    (r, order)
}

/// Rows v that span {v : A·v ≈ 0}. A column is dependent if the others explain it to within
/// `noise` of that column, in length.
pub(crate) fn null_space(a: &ArrayRef2<f64>, noise: &ArrayRef1<f64>) -> Array2<f64> {
    let width = a.ncols();
    let (r, order) = pivoted_r(&(a / noise));
    let rank = (0..r.nrows().min(width)).take_while(|&k| r[(k, k)].abs() > 1.0).count();
    // With R = [R₁₁ R₁₂], each dependent column is the independent ones times R₁₁⁻¹·R₁₂.
    let mut mix = r.get(..rank, rank..).to_owned();
    triangular_solve::solve_upper_triangular_in_place(
        r.get(..rank, ..rank),
        mix.as_mut(),
        Par::Seq,
    );
    let mut basis = Array2::zeros((width - rank, width));
    for (k, mut vector) in basis.outer_iter_mut().enumerate() {
        vector[order[rank + k]] = 1.0;
        for i in 0..rank {
            vector[order[i]] = -mix[(i, k)];
        }
    }
    basis / noise
}
