//! Training data on the host, and what is known about its columns.

mod features;
mod folds;
mod frame;
mod matrix;
mod names;
mod order;
mod rows;
mod source;
mod sparse;
mod subset;
mod summary;
mod synthetic;

use std::ops::Range;

pub use features::Features;
pub(crate) use folds::{FoldPlan, Folds, MOST_FOLDS};
pub(crate) use frame::{Frame, Scaling};
pub(crate) use matrix::with_values;
pub use matrix::{Matrix, Vector};
pub(crate) use names::{Encoding, Encodings};
pub use names::{NameList, Names};
pub(crate) use order::Order;
pub(crate) use rows::Rows;
pub use source::Source;
pub(crate) use source::{PIECE_BYTES, Reader};
pub use sparse::{Entries, Sparse};
pub(crate) use subset::Subset;
pub(crate) use summary::{Summary, Survey};
pub use synthetic::Synthetic;
pub(crate) use synthetic::{Generated, Recipe};

use ndarray::{Array1, Array2, ArrayView2, Axis, ShapeBuilder, s};
use rayon::prelude::*;

use crate::aligned::CACHE_LINE;
use crate::error::{Error, Result};
use crate::float::Float;
use crate::memory::zeros;

/// The most dense feature columns that a data set may have.
pub const MAX_COLUMNS: usize = 100_000;
/// The most sparse ones.
pub const MAX_SPARSE_COLUMNS: usize = 100_000_000;

/// A row with more labels than its target has four, in these columns.
pub(crate) const LABELS: usize = 4;
pub(crate) const WEIGHT: usize = 1;
pub(crate) const OFFSET: usize = 2;
pub(crate) const FOLD: usize = 3;

/// The largest magnitude of a feature: sums over rows must stay finite.
pub(crate) const FEATURE_LIMIT: f64 = 1e290;

/// The largest magnitude of a target: its square must stay finite.
pub(crate) const TARGET_LIMIT: f64 = 1e150;

/// Features and targets on the host, borrowed or owned.
#[derive(Clone, Debug)]
pub struct Data<'a> {
    pub(crate) x: Features<'a>,
    /// The targets as one column, or all [`LABELS`].
    pub(crate) y: Matrix<'a>,
    pub(crate) names: Names,
}

impl<'a> Data<'a> {
    /// Pairs a matrix of features with a target for each row. Views are borrowed, in any layout.
    /// Dense columns are named `c1`, `c2`, …, and sparse ones `0`, `1`, …
    ///
    /// # Errors
    /// If there are no rows or columns, too many columns, or the lengths differ.
    pub fn new(x: impl Into<Features<'a>>, y: impl Into<Vector<'a>>) -> Result<Self> {
        let (x, Vector(y)) = (x.into(), y.into());
        check_shape(
            x.rows(),
            x.columns(),
            if x.sparse.is_some() { MAX_SPARSE_COLUMNS } else { MAX_COLUMNS },
        )?;
        check_lengths(x.rows(), y.rows())?;
        let names = match x.sparse {
            Some(_) => Names::new(NameList::indices(0, x.columns()), "label"),
            None => Names::numbered(x.columns()),
        };
        Ok(Self { names, x, y })
    }

    /// Names the columns, for messages and for the model.
    ///
    /// # Errors
    /// If there is not one name for each feature.
    pub fn named(self, names: Names) -> Result<Self> {
        if names.features.len() != self.x.columns() {
            return Err(Error::Data(format!(
                "{} names were given for {} feature columns; give one for each",
                names.features.len(),
                self.x.columns()
            )));
        }
        Ok(Self { names, ..self })
    }

    /// Gives each row a weight from 0 up. A weight of 2 is the row twice, and 0 is no row.
    ///
    /// # Errors
    /// If there is not one for each row.
    pub fn weighted<'w>(self, weights: impl Into<Vector<'w>>) -> Result<Self> {
        self.with_column(WEIGHT, &weights.into().0)
    }

    /// Gives each row an offset, which is added to its z.
    ///
    /// # Errors
    /// If there is not one for each row.
    pub fn with_offsets<'o>(self, offsets: impl Into<Vector<'o>>) -> Result<Self> {
        self.with_column(OFFSET, &offsets.into().0)
    }

    /// Puts each row in a fold, for [`fit_many`](crate::Trainer::fit_many). Fold 0 is never left out.
    ///
    /// # Errors
    /// If there is not one for each row.
    pub fn with_folds(self, folds: &[u8]) -> Result<Self> {
        self.with_column(
            FOLD,
            &Vector::from(folds.iter().map(|&fold| f32::from(fold)).collect::<Array1<f32>>()).0,
        )
    }

    pub(crate) fn with_column(self, label: usize, values: &Matrix<'_>) -> Result<Self> {
        check_lengths(self.x.rows(), values.rows())?;
        let mut labels = self.all_labels();
        labels
            .column_mut(label)
            .iter_mut()
            .enumerate()
            .for_each(|(row, out)| *out = values.get(row, 0));
        Ok(Self { y: labels.into(), ..self })
    }

    /// A copy of all [`LABELS`], by columns.
    pub(crate) fn all_labels(&self) -> Array2<f64> {
        let mut labels =
            Array2::from_shape_vec((self.x.rows(), LABELS).f(), zeros(self.x.rows() * LABELS))
                .expect("made in this shape");
        labels.column_mut(WEIGHT).fill(1.0);
        with_values!(&self.y, y => labels.slice_mut(s![.., ..y.ncols()]).zip_mut_with(y, |out, value| *out = value.wide()));
        labels
    }

    #[inline]
    pub(crate) fn weight(&self, row: usize) -> f64 {
        if self.y.columns() > 1 { self.y.get(row, WEIGHT) } else { 1.0 }
    }

    #[inline]
    pub(crate) fn offset(&self, row: usize) -> f64 {
        if self.y.columns() > 1 { self.y.get(row, OFFSET) } else { 0.0 }
    }

    /// Whether some feature column was given in f32.
    pub(crate) fn has_single_precision(&self) -> bool {
        let is_dense_single = matches!(self.x.dense, Matrix::F32(_)) && self.x.dense.columns() > 0;
        let is_sparse_single =
            matches!(self.x.sparse, Some(Sparse { values: Entries::F32(_), .. }));
        is_dense_single || is_sparse_single || self.names.has_widened_columns
    }

    /// The features.
    pub fn features(&self) -> &Features<'a> {
        &self.x
    }

    /// The targets, as a matrix of one column.
    pub fn targets(&self) -> Matrix<'_> {
        with_values!(&self.y, y => y.slice(s![.., ..1]).into())
    }

    /// Copies targets that lie a cache line or more apart, as a column of a table does. Each would
    /// otherwise cost every pass a wait for memory.
    pub(crate) fn with_compact_targets(mut self) -> Self {
        fn compact<E: Float>(y: ArrayView2<'_, E>) -> Option<Array2<E>> {
            let spread_out =
                y.ncols() == 1 && y.strides()[0].unsigned_abs() * size_of::<E>() >= CACHE_LINE;
            let copy = || {
                (0..y.nrows())
                    .into_par_iter()
                    .with_min_len(1 << 14)
                    .map(|row| y[[row, 0]])
                    .collect()
            };
            spread_out.then(|| Array1::from_vec(copy()).insert_axis(Axis(1)))
        }
        if let Some(copy) = with_values!(&self.y, y => compact(y.view()).map(Matrix::from)) {
            self.y = copy;
        }
        self
    }

    /// The same data, borrowed.
    pub fn view(&self) -> Data<'_> {
        self.slice(0..self.x.rows())
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Data<'_> {
        let y = with_values!(&self.y, y => y.slice(s![rows.clone(), ..]).into());
        Data { x: self.x.slice(rows), y, names: self.names.clone() }
    }

    pub(crate) fn into_owned(self) -> Data<'static> {
        Data { x: self.x.into_owned(), y: self.y.into_owned(), names: self.names }
    }

    /// A copy of these rows of these parts, one below the other. There is at least one run.
    pub(crate) fn join<'s>(
        runs: impl Iterator<Item = (&'s Data<'s>, Range<usize>)> + Clone,
    ) -> Data<'static> {
        Data {
            names: runs.clone().next().expect("there is a run").0.names.clone(),
            x: Features::join(runs.clone().map(|(part, rows)| (&part.x, rows))),
            y: Matrix::join(runs.map(|(part, rows)| (&part.y, rows))),
        }
    }

    /// `parts`, one below the other.
    pub(crate) fn stack(mut parts: Vec<Data<'static>>) -> Data<'static> {
        if parts.len() == 1 {
            parts.remove(0)
        } else {
            Data::join(parts.iter().map(|part| (part, 0..part.x.rows())))
        }
    }

    /// Refuses the first label that is NaN or too large, or a weight below 0.
    pub(crate) fn check_labels(&self) -> Result<()> {
        let Names { target, weights, offset, .. } = &self.names;
        let names = [
            target,
            weights.as_deref().unwrap_or("of weights"),
            offset.as_deref().unwrap_or("of offsets"),
            "",
        ];
        Features::from(self.y.view()).check_values(TARGET_LIMIT, &names.into())?;
        let Some(row) = (0..self.x.rows()).find(|&row| self.weight(row) < 0.0) else {
            return Ok(());
        };
        Err(Error::Row {
            row,
            problem: format!(
                "has the weight {}; weights run from 0 up, so correct it",
                self.weight(row)
            ),
        })
    }
}

/// Refuses targets that are not as many as the rows of features.
pub(crate) fn check_lengths(rows: usize, targets: usize) -> Result<()> {
    if rows == targets {
        return Ok(());
    }
    Err(Error::Data(format!(
        "the features have {rows} rows but their column of targets, weights or offsets has {targets}; give one for each row"
    )))
}

/// Refuses a shape that cannot be fitted.
pub(crate) fn check_shape(rows: usize, columns: usize, most_columns: usize) -> Result<()> {
    if rows == 0 || columns == 0 {
        return Err(Error::Data(format!(
            "the data is empty, with {rows} rows and {columns} feature columns; \
             a fit needs at least one of each, and a target"
        )));
    }
    if columns > most_columns {
        return Err(Error::Data(format!(
            "the data has {columns} feature columns and the limit is {most_columns}; \
             check that rows and columns are not swapped, or use fewer columns"
        )));
    }
    Ok(())
}
