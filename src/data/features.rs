//! The feature columns of a data set: dense, sparse, or some of each.

use std::ops::Range;

use ndarray::{Array2, s};

use super::{Matrix, NameList, Sparse, with_values};
use crate::error::{Error, Result};
use crate::float::Float;

/// Feature columns. Made with `into()` from anything that makes a [`Matrix`], or from a [`Sparse`]
/// matrix or a reference to one.
#[derive(Clone, Debug)]
pub struct Features<'a> {
    /// The first columns, of which there may be none.
    pub(crate) dense: Matrix<'a>,
    /// The rest.
    pub(crate) sparse: Option<Sparse<'a>>,
}

impl<'a, M: Into<Matrix<'a>>> From<M> for Features<'a> {
    fn from(matrix: M) -> Self {
        Self { dense: matrix.into(), sparse: None }
    }
}

impl<'a> From<Sparse<'a>> for Features<'a> {
    fn from(matrix: Sparse<'a>) -> Self {
        Self { dense: Array2::<f64>::zeros((matrix.rows(), 0)).into(), sparse: Some(matrix) }
    }
}

impl<'a> From<&'a Sparse<'_>> for Features<'a> {
    fn from(matrix: &'a Sparse<'_>) -> Self {
        matrix.view().into()
    }
}

impl Features<'_> {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.dense.rows()
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.dense.columns() + self.sparse.as_ref().map_or(0, Sparse::columns)
    }

    /// The same values, borrowed.
    pub fn view(&self) -> Features<'_> {
        self.slice(0..self.rows())
    }

    /// The value at a row and a column.
    ///
    /// # Panics
    /// If the row is out of range, or the column of a dense matrix is.
    pub fn get(&self, row: usize, column: usize) -> f64 {
        match (&self.sparse, column.checked_sub(self.dense.columns())) {
            (Some(sparse), Some(column)) => sparse.get(row, column),
            _ => self.dense.get(row, column),
        }
    }

    /// Writes every value of a row to `out`.
    #[inline]
    pub(crate) fn copy_row(&self, row: usize, out: &mut [f64]) {
        let (dense, rest) = out.split_at_mut(self.dense.columns());
        with_values!(&self.dense, x => dense.iter_mut().zip(x.row(row)).for_each(|(out, value)| *out = value.wide()));
        if let Some(sparse) = &self.sparse {
            rest.fill(0.0);
            sparse.row(row).for_each(|(column, value)| rest[column] = value);
        }
    }

    /// The column and the value of everything that a row stores.
    #[inline]
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> {
        let (dense, sparse) =
            (self.dense.columns(), self.sparse.iter().flat_map(move |sparse| sparse.row(row)));
        (0..dense)
            .map(move |column| (column, self.dense.get(row, column)))
            .chain(sparse.map(move |(column, value)| (dense + column, value)))
    }

    /// A copy in which each stored value is replaced by `map(column, value)`.
    pub(crate) fn map_values(&self, map: impl Fn(usize, f64) -> f64) -> Features<'static> {
        let mut dense = with_values!(&self.dense, x => x.mapv(Float::wide));
        for row in dense.outer_iter_mut() {
            row.into_iter().enumerate().for_each(|(column, value)| *value = map(column, *value));
        }
        let sparse = self.sparse.as_ref().map(|sparse| {
            let sparse = sparse.view().into_owned();
            let map_entry = |(entry, &column): (usize, &u32)| {
                map(dense.ncols() + column as usize, sparse.values.get(entry))
            };
            let values: Vec<f64> = sparse.indices.iter().enumerate().map(map_entry).collect();
            Sparse { values: values.into(), ..sparse }
        });
        Features { dense: dense.into(), sparse }
    }

    /// The values as one dense array.
    pub(crate) fn into_array(self) -> Array2<f64> {
        if let Self { dense: Matrix::F64(values), sparse: None } = self {
            return values.into_owned();
        }
        let mut array = Array2::zeros((self.rows(), self.columns()));
        for (row, out) in array.outer_iter_mut().enumerate() {
            self.copy_row(row, out.into_slice().expect("made in standard layout"));
        }
        array
    }

    /// The values that these rows store.
    pub(crate) fn stored(&self, rows: Range<usize>) -> usize {
        let sparse = self.sparse.as_ref().map_or(0, |sparse| sparse.spanned_by(rows.clone()).len());
        rows.len() * self.dense.columns() + sparse
    }

    /// The bytes that these rows take.
    pub(crate) fn bytes(&self, rows: Range<usize>) -> usize {
        self.dense.bytes(rows.len()) + self.sparse.as_ref().map_or(0, |sparse| sparse.bytes(rows))
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Features<'_> {
        Features {
            dense: with_values!(&self.dense, x => x.slice(s![rows.clone(), ..]).into()),
            sparse: self.sparse.as_ref().map(|sparse| sparse.slice(rows)),
        }
    }

    pub(crate) fn into_owned(self) -> Features<'static> {
        Features { dense: self.dense.into_owned(), sparse: self.sparse.map(Sparse::into_owned) }
    }

    /// A copy of these rows of these features, one below the other. There is at least one run.
    pub(crate) fn join<'s>(
        runs: impl Iterator<Item = (&'s Features<'s>, Range<usize>)> + Clone,
    ) -> Features<'static> {
        let sparse = runs.clone().map_while(|(x, rows)| Some((x.sparse.as_ref()?, rows)));
        Features {
            dense: Matrix::join(runs.map(|(x, rows)| (&x.dense, rows))),
            sparse: sparse.clone().next().map(|_| Sparse::join(sparse)),
        }
    }

    /// Refuses the first value, row by row, that is NaN or beyond ±`limit`.
    pub(crate) fn check_values(&self, limit: f64, names: &NameList) -> Result<()> {
        let is_bad = |(_, value): &(usize, f64)| value.is_nan() || value.abs() > limit;
        let offender = |row: usize| {
            let (column, value) = self.row(row).find(is_bad)?;
            Some(Error::Value { row, column: names.name(column).into_owned(), value, limit })
        };
        (0..self.rows()).find_map(offender).map_or(Ok(()), Err)
    }
}
