//! Cholesky factors.

use super::qr::pivoted_r;
use super::{add_products, largest_eigenvalue, mirror_lower};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::triangular_solve;
use faer::{Mat, MatMut, MatRef, Par};
use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2};
use rayon::prelude::*;

/// A factored symmetric positive definite matrix: with its columns in `order`, A = L·Lᵀ.
pub(crate) struct Cholesky {
    /// L, column by column. What lies above the diagonal means nothing.
    lower: Vec<f64>,
    order: Vec<usize>,
}

impl Cholesky {
    /// Factors `a` in place, unless it is not positive definite to working precision.
    pub fn new(a: Array2<f64>) -> Option<Self> {
        // A symmetric matrix is the same by rows and by columns.
        let (size, (mut lower, _)) = (a.nrows(), a.into_raw_vec_and_offset());
        let mut room = MemBuffer::new(llt::cholesky_in_place_scratch::<f64>(
            size,
            Par::Seq,
            Default::default(),
        ));
        let (matrix, stack) =
            (MatMut::from_column_major_slice_mut(&mut lower, size, size), MemStack::new(&mut room));
        llt::cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default())
            .ok()?;
        Some(Self { lower, order: (0..size).collect() })
    }

    /// Factors `a` with the least of `min_damping`, 10 times that, and so on up to 1, added to its diagonal
    /// that makes it positive definite. Returns that damping too.
    pub fn with_damping(a: &ArrayRef2<f64>, min_damping: f64) -> Option<(Self, f64)> {
        let dampings = std::iter::successors(Some(min_damping), |damping| Some(10.0 * damping));
        dampings.take_while(|&damping| damping <= 1.0).find_map(|damping| {
            let mut damped = a.to_owned();
            damped.diag_mut().mapv_inplace(|value| value + damping);
            Some((Self::new(damped)?, damping))
        })
    }

    /// Factors BᵀB without forming it, which would square the condition number. B has full
    /// column rank.
    pub fn from_root(root: &ArrayRef2<f64>) -> Self {
        let (r, order) = pivoted_r(root);
        Self { lower: r.row_iter().flat_map(|row| row.iter().copied()).collect(), order }
    }

    /// Makes this the factor of A with its row and column `k` replaced by the identity's, by plane
    /// rotations. It must come from [`new`](Self::new).
    pub fn remove(&mut self, k: usize) {
        let size = self.order.len();
        (0..k).for_each(|j| self.lower[j * size + k] = 0.0);
        let (own, later) = self.lower[k * size..].split_at_mut(size);
        for (j, column) in (k + 1..size).zip(later.chunks_mut(size)) {
            let length = column[j].hypot(own[j]);
            let (cosine, sine) = (column[j] / length, own[j] / length);
            for (a, b) in column[j..].iter_mut().zip(&mut own[j..]) {
                (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
            }
        }
        own.fill(0.0);
        own[k] = 1.0;
    }

    /// L, of a factor from [`new`](Self::new).
    pub fn lower(&self) -> Array2<f64> {
        let size = self.order.len();
        Array2::from_shape_fn(
            (size, size),
            |(i, j)| if j <= i { self.lower[j * size + i] } else { 0.0 },
        )
    }

    /// L⁻ᵀ·b, for a factor from [`new`](Self::new).
    pub fn solve_transposed(&self, mut b: Array1<f64>) -> Array1<f64> {
        let (size, values) = (b.len(), b.as_slice_mut().expect("it is contiguous"));
        triangular_solve::solve_upper_triangular_in_place(
            MatRef::from_row_major_slice(&self.lower, size, size),
            MatMut::from_column_major_slice_mut(values, size, 1),
            Par::Seq,
        );
        b
    }

    /// A⁻¹.
    pub fn inverse(&self) -> Array2<f64> {
        let (size, mut inverse) =
            (self.order.len(), crate::memory::sums((self.order.len(), self.order.len())));
        let mut root = Array2::eye(size);
        // Each column of L⁻¹ is a row here.
        root.as_slice_mut()
            .expect("made in standard layout")
            .par_chunks_mut(128 * size)
            .enumerate()
            .for_each(|(panel, own)| {
                let (first, own) = (
                    128 * panel,
                    MatMut::from_column_major_slice_mut(own, size, 128.min(size - 128 * panel)),
                );
                triangular_solve::solve_lower_triangular_in_place(
                    MatRef::from_column_major_slice(&self.lower, size, size).get(first.., first..),
                    own.get_mut(first.., ..),
                    Par::Seq,
                );
            });
        add_products(&mut inverse, &root);
        mirror_lower(&mut inverse);
        let mut places = vec![0; size];
        self.order.iter().enumerate().for_each(|(place, &index)| places[index] = place);
        Array2::from_shape_fn((size, size), |(i, j)| inverse[[places[i], places[j]]])
    }

    /// A⁻¹·b.
    pub fn solve(&self, b: &ArrayRef1<f64>) -> Array1<f64> {
        let mut x = Mat::from_fn(b.len(), 1, |i, _| b[self.order[i]]);
        let lower = MatRef::from_column_major_slice(&self.lower, b.len(), b.len());
        triangular_solve::solve_lower_triangular_in_place(lower, x.as_mut(), Par::Seq);
        triangular_solve::solve_upper_triangular_in_place(lower.transpose(), x.as_mut(), Par::Seq);
        let mut solution = Array1::zeros(b.len());
        for (i, &place) in self.order.iter().enumerate() {
            solution[place] = x[(i, 0)];
        }
        solution
    }

    /// An estimate, from above, of A's smallest eigenvalue, and its direction.
    pub fn weakest(&self) -> (f64, Array1<f64>) {
        let inverse = |v: &Array1<f64>| Ok::<_, std::convert::Infallible>(self.solve(v));
        let Ok((largest, direction)) = largest_eigenvalue(self.order.len(), 4, inverse);
        (1.0 / largest, direction)
    }
}
