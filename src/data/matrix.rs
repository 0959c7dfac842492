//! Arrays of either float type, borrowed or owned.

use std::ops::Range;

use ndarray::{Array, Array2, ArrayBase, ArrayView, Axis, CowArray, CowRepr, Ix1, Ix2, s};
use rayon::prelude::*;

use crate::float::Float;

/// A `CowArray`. Naming the element type outright lets the lifetime shorten, as a reference's does.
type Values<'a, T> = ArrayBase<CowRepr<'a, T>, Ix2, T>;

/// A matrix of `f32` or `f64` in any layout. Made with `into()` from an ndarray view, reference or
/// array.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Matrix<'a> {
    /// Single precision.
    F32(Values<'a, f32>),
    /// Double precision.
    F64(Values<'a, f64>),
}

/// A vector of `f32` or `f64`. Made with `into()` from an ndarray view, reference or array.
#[derive(Clone, Debug)]
pub struct Vector<'a>(pub(crate) Matrix<'a>);

/// Evaluates `$body` with `$values` bound to the array inside a [`Matrix`], whatever its type.
macro_rules! with_values {
    ($matrix:expr, $values:ident => $body:expr) => {
        match $matrix {
            $crate::data::Matrix::F32($values) => $body,
            $crate::data::Matrix::F64($values) => $body,
        }
    };
}
pub(crate) use with_values;

macro_rules! conversions {
    ($float:ty, $variant:ident) => {
        conversions!(@from $float, Ix2, Matrix, values => Matrix::$variant(values));
        conversions!(@from $float, Ix1, Vector,
            values => Vector(Matrix::$variant(values.insert_axis(Axis(1)))));
    };
    (@from $float:ty, $dim:ty, $to:ident, $values:ident => $make:expr) => {
        impl<'a> From<ArrayView<'a, $float, $dim>> for $to<'a> {
            fn from(view: ArrayView<'a, $float, $dim>) -> Self {
                let $values = CowArray::from(view);
                $make
            }
        }
        impl From<Array<$float, $dim>> for $to<'_> {
            fn from(array: Array<$float, $dim>) -> Self {
                let $values = CowArray::from(array);
                $make
            }
        }
        impl<'a, S: ndarray::Data<Elem = $float>> From<&'a ArrayBase<S, $dim, $float>> for $to<'a> {
            fn from(array: &'a ArrayBase<S, $dim, $float>) -> Self {
                array.view().into()
            }
        }
    };
}
conversions!(f32, F32);
conversions!(f64, F64);

impl Matrix<'_> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        with_values!(self, values => values.nrows())
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        with_values!(self, values => values.ncols())
    }

    /// The same values, borrowed.
    pub fn view(&self) -> Matrix<'_> {
        with_values!(self, values => values.view().into())
    }

    /// The value at a row and a column.
    ///
    /// # Panics
    /// If either is out of range.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        with_values!(self, values => values[[row, column]].wide())
    }

    /// The bytes that this many rows take.
    pub(crate) fn bytes(&self, rows: usize) -> usize {
        rows * self.columns() * if matches!(self, Self::F32(_)) { 4 } else { 8 }
    }

    /// A copy by rows, if it is not stored so. Bands of rows keep both sides in cache.
    pub(crate) fn by_rows(&self) -> Option<Matrix<'static>> {
        const BAND: usize = 32;
        with_values!(self, values => (values.ncols() > 1 && values.strides()[1] != 1).then(|| {
            let (width, mut all) = (values.ncols(), crate::memory::zeros(values.len()));
            all.par_chunks_mut(BAND * width).enumerate().for_each(|(band, out)| {
                let rows = values.slice(s![band * BAND..band * BAND + out.len() / width, ..]);
                // A square stays in cache, and its rows are written whole.
                for (first, square) in (0..).step_by(BAND).zip(rows.axis_chunks_iter(Axis(1), BAND)) {
                    for (row, out) in square.outer_iter().zip(out.chunks_mut(width)) {
                        out[first..].iter_mut().zip(0..row.len()).for_each(|(out, j)| *out = row[j]);
                    }
                }
            });
            Array2::from_shape_vec(values.dim(), all).expect("made in this shape").into()
        }))
    }

    pub(crate) fn into_owned(self) -> Matrix<'static> {
        with_values!(self, values => values.into_owned().into())
    }

    /// A copy of these rows of these matrices, one below the other, in the type of the first.
    pub(crate) fn join<'s>(
        runs: impl Iterator<Item = (&'s Matrix<'s>, Range<usize>)> + Clone,
    ) -> Matrix<'static> {
        fn join<'s, T: Float>(
            width: usize,
            runs: impl Iterator<Item = (&'s Matrix<'s>, Range<usize>)> + Clone,
        ) -> Array2<T> {
            let height = runs.clone().map(|(_, rows)| rows.len()).sum();
            let mut all = Vec::with_capacity(height * width);
            for (matrix, rows) in runs {
                with_values!(matrix, values => for row in rows.map(|row| values.row(row)) {
                    match row.as_slice() {
                        Some(row) => all.extend(row.iter().map(|value| T::of(value.wide()))),
                        None => all.extend(row.iter().map(|value| T::of(value.wide()))),
                    }
                });
            }
            Array2::from_shape_vec((height, width), all).expect("all have the same columns")
        }
        match runs.clone().next().expect("there is a run").0 {
            Matrix::F32(first) => join::<f32>(first.ncols(), runs).into(),
            Matrix::F64(first) => join::<f64>(first.ncols(), runs).into(),
        }
    }
}
