//! Dense linear algebra on ndarray types. Only this module names faer.
//!
//! faer runs on one thread, and work is split in fixed ways, so results cannot depend on the thread count.

mod cholesky;
mod qr;

use std::ops::Range;

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Mat, MatMut, MatRef, Par};
use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis, ShapeBuilder};
use rayon::prelude::*;

pub(crate) use self::cholesky::Cholesky;
pub(crate) use self::qr::{Qr, null_space, orthonormal_rows, select_independent_columns};

/// A float that faer can multiply.
pub(crate) trait Scalar: faer::traits::RealField {}
impl Scalar for f32 {}
impl Scalar for f64 {}

fn to_faer(a: &ArrayRef2<f64>) -> Mat<f64> {
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[[i, j]])
}

fn from_faer(a: MatRef<'_, f64>) -> Array2<f64> {
    Array2::from_shape_fn(a.shape().f(), |(i, j)| a[(i, j)])
}

/// Some `rows` of the lower triangle of AᵀA, written to `out`, `rows.end` apart. `tile` holds the
/// rows of A, `stride` apart.
pub(crate) fn gram_rows<T: Scalar>(out: &mut [T], tile: &[T], stride: usize, rows: Range<usize>) {
    let transposed =
        MatRef::from_column_major_slice_with_stride(tile, rows.end, tile.len() / stride, stride);
    let (before, own) = transposed.split_at_row(rows.start);
    let out = MatMut::from_column_major_slice_mut(
        &mut out[..rows.end * rows.len()],
        rows.end,
        rows.len(),
    );
    let (rectangle, triangle) = out.split_at_row_mut(rows.start);
    let full = BlockStructure::Rectangular;
    for (out, shape, left) in
        [(rectangle, full, before), (triangle, BlockStructure::TriangularUpper, own)]
    {
        let one = faer::traits::math_utils::one::<T>();
        triangular::matmul(
            out,
            shape,
            Accum::Replace,
            left,
            full,
            own.transpose(),
            full,
            one,
            Par::Seq,
        );
    }
}

/// A view of `a`, which is contiguous by rows or by columns.
fn view(a: &ArrayRef2<f64>) -> MatRef<'_, f64> {
    match (a.as_slice(), a.as_slice_memory_order()) {
        (Some(values), _) => MatRef::from_row_major_slice(values, a.nrows(), a.ncols()),
        (_, values) => {
            MatRef::from_column_major_slice(values.expect("it is contiguous"), a.nrows(), a.ncols())
        }
    }
}

/// Adds the lower triangle of A·Aᵀ to `total`, which is in standard layout. Threads share out a large one.
pub(crate) fn add_products(total: &mut ArrayRef2<f64>, a: &ArrayRef2<f64>) {
    const PANEL: usize = 512;
    let (size, a, full) = (a.nrows(), view(a), BlockStructure::Rectangular);
    total
        .as_slice_mut()
        .expect("it is in standard layout")
        .par_chunks_mut(PANEL * size)
        .enumerate()
        .for_each(|(panel, out)| {
            let (first, count) = (panel * PANEL, out.len() / size);
            let (rectangle, rest) =
                MatMut::from_row_major_slice_mut(out, count, size).split_at_col_mut(first);
            let own = a.subrows(first, count);
            for (out, shape, other) in [
                (rectangle, full, a.subrows(0, first)),
                (rest.subcols_mut(0, count), BlockStructure::TriangularLower, own),
            ] {
                triangular::matmul(
                    out,
                    shape,
                    Accum::Add,
                    own,
                    full,
                    other.transpose(),
                    full,
                    1.0,
                    Par::Seq,
                );
            }
        });
}

/// A·B.
pub(crate) fn product(a: &ArrayRef2<f64>, b: &ArrayRef2<f64>) -> Array2<f64> {
    from_faer((view(a) * view(b)).as_ref())
}

/// aᵀ·S·a for each row a of A, where S is symmetric. Its one triangle takes half the work of A·S.
pub(crate) fn quadratic_forms(a: &ArrayRef2<f64>, s: &ArrayRef2<f64>) -> Array1<f64> {
    let (mut products, full) = (Array2::zeros(a.dim()), BlockStructure::Rectangular);
    let out = MatMut::from_row_major_slice_mut(
        products.as_slice_mut().expect("made in standard layout"),
        a.nrows(),
        a.ncols(),
    );
    triangular::matmul(
        out,
        full,
        Accum::Replace,
        view(a),
        full,
        view(s),
        BlockStructure::StrictTriangularLower,
        2.0,
        Par::Seq,
    );
    ndarray::Zip::from(&mut products)
        .and(a)
        .and_broadcast(&s.diag().to_owned())
        .for_each(|product, a, own| *product = (*product + own * a) * a);
    products.sum_axis(Axis(1))
}

/// Copies the lower triangle over the upper one.
pub(crate) fn mirror_lower(a: &mut ArrayRef2<f64>) {
    // Bands of rows keep the writes of a large matrix in cache.
    for band in crate::parallel::pieces(0..a.nrows(), 16) {
        for j in 0..band.end {
            (band.start.max(j + 1)..band.end).for_each(|i| a[[j, i]] = a[[i, j]]);
        }
    }
}

/// Power iteration: an estimate, from below, of the largest eigenvalue of the positive
/// semidefinite matrix that `times` multiplies by, and its direction.
pub(crate) fn largest_eigenvalue<E>(
    size: usize,
    iterations: usize,
    mut times: impl FnMut(&Array1<f64>) -> Result<Array1<f64>, E>,
) -> Result<(f64, Array1<f64>), E> {
    let start = |i| 0.25 - f64::from(crate::rng::uniform(crate::rng::threefry([0, 0], [i, 0])[0]));
    let mut vector: Array1<f64> = (0..size as u32).map(start).collect();
    let mut length = norm(&vector);
    for _ in 0..iterations {
        if length == 0.0 || !length.is_finite() {
            break;
        }
        vector = times(&(vector / length))?;
        length = norm(&vector);
    }
    Ok((length, vector))
}

/// The Euclidean length, safe from overflow.
pub(crate) fn norm(v: &ArrayRef1<f64>) -> f64 {
    v.fold(0.0, |length: f64, &value| length.hypot(value))
}

/// The lengths of the columns.
pub(crate) fn column_norms(a: &ArrayRef2<f64>) -> Array1<f64> {
    a.map_axis(Axis(0), |column| norm(&column))
}

#[cfg(test)]
mod tests {
    use ndarray::s;

    use super::*;

    fn largest(a: &ArrayRef2<f64>) -> f64 {
        a.fold(0.0, |most, value| value.abs().max(most))
    }

    /// Columns 2 and 40 are sums of others, and column 5 is zero.
    fn dependent_columns() -> Array2<f64> {
        let random =
            |(i, j)| crate::rng::normal_pair(crate::rng::threefry([0, 0], [i as u32, j as u32]))[0];
        let mut a =
            Array2::from_shape_fn((300, 70), |place: (usize, usize)| f64::from(random(place)));
        for (sum, left, right) in [(2, 0, 1), (40, 7, 30)] {
            let values = &a.column(left) + &a.column(right);
            a.column_mut(sum).assign(&values);
        }
        a.column_mut(5).fill(0.0);
        a
    }

    #[test]
    fn qr_reproduces_a_rank_deficient_matrix() {
        let a = dependent_columns();
        let qr = Qr::from_fn(300, 70, |i, j| a[[i, j]]);
        assert!(largest(&(qr.q_times(&qr.r()) - &a)) < 1e-12);
        assert!(largest(&(qr.r().t().dot(&qr.r()) - a.t().dot(&a))) < 1e-11);
    }

    #[test]
    fn null_space_names_only_the_dependent_columns() {
        let a = dependent_columns();
        let basis = null_space(&a, &Array1::from_elem(70, 1e-12));
        assert_eq!(basis.nrows(), 3);
        assert!(largest(&a.dot(&basis.t())) < 1e-13 * largest(&basis));
        let involved: Vec<_> =
            (0..70).filter(|&j| norm(&basis.column(j)) > 1e-9 * largest(&basis)).collect();
        assert_eq!(involved, [0, 1, 2, 5, 7, 30, 40]);
    }

    #[test]
    fn both_factorisations_solve_the_same_system() {
        let root = dependent_columns().slice_move(s![.., 41..]);
        let (gram, x) = (root.t().dot(&root), Array1::linspace(-1.0, 1.0, 29));
        for factor in [Cholesky::new(gram.clone()).unwrap(), Cholesky::from_root(&root)] {
            assert!(norm(&(factor.solve(&gram.dot(&x)) - &x)) < 1e-12);
            assert!(largest(&(factor.inverse().dot(&gram) - Array2::<f64>::eye(29))) < 1e-12);
        }
    }
}
