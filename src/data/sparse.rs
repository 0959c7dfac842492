//! A matrix that stores only some of its values, by rows.

use std::borrow::Cow;
use std::ops::Range;

use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::parallel::pieces;

/// A matrix in compressed sparse row (CSR) form, borrowed or owned.
///
/// ```
/// use schuss::{Sparse, Trainer, ndarray::array};
/// // The rows (1, 0), (0, 1), (0, 0) and (1, 2).
/// let x = Sparse::new(2, vec![0, 1, 2, 2, 4], vec![0, 1, 0, 1], vec![1.0, 1.0, 1.0, 2.0])?;
/// let fit = Trainer::new().fit(&x, &array![3.0, 4.0, 1.0, 9.0])?;
/// assert!((fit.model.coefficients()[1] - 3.0).abs() < 1e-12);
/// # Ok::<(), schuss::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sparse<'a> {
    pub(crate) columns: usize,
    /// Where each row starts among the entries, and where the last ends. The first need not be 0.
    pub(crate) starts: Cow<'a, [usize]>,
    pub(crate) indices: Cow<'a, [u32]>,
    pub(crate) values: Entries<'a>,
}

/// The stored values of a [`Sparse`] matrix. Made with `into()` from a slice or a `Vec`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Entries<'a> {
    /// Single precision.
    F32(Cow<'a, [f32]>),
    /// Double precision.
    F64(Cow<'a, [f64]>),
    /// Every stored value is 1, and takes no memory.
    Ones,
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Entries<'a> {
            fn from(values: $from) -> Self {
                Self::$variant(values.into())
            }
        }
    )*};
}
conversions!(&'a [f32] => F32, Vec<f32> => F32, &'a [f64] => F64, Vec<f64> => F64);

impl Entries<'_> {
    #[inline(always)]
    pub(crate) fn get(&self, entry: usize) -> f64 {
        match self {
            Self::F32(values) => values[entry].into(),
            Self::F64(values) => values[entry],
            Self::Ones => 1.0,
        }
    }

    fn count(&self) -> Option<usize> {
        match self {
            Self::F32(values) => Some(values.len()),
            Self::F64(values) => Some(values.len()),
            Self::Ones => None,
        }
    }

    fn part(&self, entries: Range<usize>) -> Entries<'_> {
        match self {
            Self::F32(values) => values[entries].into(),
            Self::F64(values) => values[entries].into(),
            Self::Ones => Entries::Ones,
        }
    }
}

impl<'a> Sparse<'a> {
    /// A matrix of this many `columns`, from the three arrays that SciPy calls `indptr`, `indices`
    /// and `data`. Row i holds the entries from `starts[i]` up to `starts[i + 1]`.
    ///
    /// # Errors
    /// If the arrays do not match, or a row's indices do not ascend or reach `columns`.
    pub fn new(
        columns: usize,
        starts: impl Into<Cow<'a, [usize]>>,
        indices: impl Into<Cow<'a, [u32]>>,
        values: impl Into<Entries<'a>>,
    ) -> Result<Self> {
        let matrix =
            Self { columns, starts: starts.into(), indices: indices.into(), values: values.into() };
        let (stored, last) = (matrix.indices.len(), matrix.starts.last().copied());
        let values = matrix.values.count().unwrap_or(stored);
        if values != stored || last != Some(stored) || !matrix.starts.is_sorted() {
            return Err(Error::Data(format!(
                "the sparse matrix has {stored} indices and {values} values, and its row starts end \
                 at {}; the starts must ascend to the number of both",
                last.map_or("nothing".into(), |last| last.to_string())
            )));
        }
        let fault = |row: usize| {
            let indices = &matrix.indices[matrix.span(row)];
            let beyond = || indices.last().filter(|&&last| last as usize >= columns);
            let repeated = indices.windows(2).find(|pair| pair[0] >= pair[1]).map(|pair| &pair[1]);
            repeated.or_else(beyond).map(|index| (row, *index))
        };
        let runs: Vec<_> = pieces(0..matrix.rows(), 1 << 12).collect();
        let first_fault = |mut rows: Range<usize>| match matrix.is_in_order(rows.clone()) {
            true => None,
            false => rows.find_map(fault),
        };
        match runs.into_par_iter().find_map_first(first_fault) {
            Some((row, index)) => Err(Error::Data(format!(
                "row {} of the sparse matrix has the index {index}; sort each row's indices, add up \
                 repeated ones, and keep them below its {columns} columns",
                row + 1
            ))),
            None => Ok(matrix),
        }
    }

    /// Whether the indices of these `rows` are in range and ascend: in SIMD lanes, it counts the places where
    /// they do not, which must all be the starts of rows.
    fn is_in_order(&self, rows: Range<usize>) -> bool {
        let (span, all) = (self.spanned_by(rows.clone()), &self.indices[..]);
        let own = &all[span.clone()];
        let (falls, highest) = dispatch!(Level::new(), _simd => (
            own.iter().zip(own.iter().skip(1)).map(|(a, b)| usize::from(a >= b)).sum::<usize>(),
            own.iter().fold(0, |highest, &index| highest.max(index)),
        ));
        let falls_at_start = |row: &Range<usize>| {
            row.start > span.start && !row.is_empty() && all[row.start - 1] >= all[row.start]
        };
        (highest as usize) < self.columns
            && falls == rows.map(|row| self.span(row)).filter(falls_at_start).count()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The same values, borrowed.
    pub fn view(&self) -> Sparse<'_> {
        self.slice(0..self.rows())
    }

    /// The entries of a row.
    #[inline(always)]
    pub(crate) fn span(&self, row: usize) -> Range<usize> {
        self.spanned_by(row..row + 1)
    }

    #[inline(always)]
    pub(crate) fn spanned_by(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start]..self.starts[rows.end]
    }

    /// The columns and the values of a row's entries.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + Clone {
        self.span(row).map(|entry| (self.indices[entry] as usize, self.values.get(entry)))
    }

    pub(crate) fn get(&self, row: usize, column: usize) -> f64 {
        let span = self.span(row);
        let found = self.indices[span.clone()].binary_search(&(column as u32));
        found.map_or(0.0, |place| self.values.get(span.start + place))
    }

    pub(crate) fn bytes(&self, rows: Range<usize>) -> usize {
        let value = match self.values {
            Entries::F32(_) => 4,
            Entries::F64(_) => 8,
            Entries::Ones => 0,
        };
        rows.len() * size_of::<usize>() + self.spanned_by(rows).len() * (4 + value)
    }

    pub(crate) fn slice(&self, rows: Range<usize>) -> Sparse<'_> {
        Sparse {
            columns: self.columns,
            starts: self.starts[rows.start..=rows.end].into(),
            indices: self.indices[..].into(),
            values: self.values.part(0..self.indices.len()),
        }
    }

    /// The same matrix with each column j moved to `places[j]`. Those must ascend.
    pub(crate) fn renumbered(self, places: &[u32], columns: usize) -> Self {
        let mut matrix = self.trimmed();
        let indices = matrix.indices.to_mut().par_iter_mut().with_min_len(1 << 16);
        indices.for_each(|index| *index = places[*index as usize]);
        Self { columns, ..matrix }
    }

    /// The same matrix, without any entries that belong to no row of it.
    fn trimmed(self) -> Self {
        let whole = self.spanned_by(0..self.rows()).len() == self.indices.len();
        if whole { self } else { Sparse::join([(&self, 0..self.rows())].into_iter()) }
    }

    pub(crate) fn into_owned(self) -> Sparse<'static> {
        let Self { columns, starts, indices, values } = self.trimmed();
        let values = match values {
            Entries::F32(values) => values.into_owned().into(),
            Entries::F64(values) => values.into_owned().into(),
            Entries::Ones => Entries::Ones,
        };
        Sparse {
            columns,
            starts: starts.into_owned().into(),
            indices: indices.into_owned().into(),
            values,
        }
    }

    /// A copy of these rows of these matrices, one below the other. There is at least one run.
    pub(crate) fn join<'s>(
        runs: impl Iterator<Item = (&'s Sparse<'s>, Range<usize>)> + Clone,
    ) -> Sparse<'static> {
        let (first, _) = runs.clone().next().expect("there is a run");
        let stored = runs.clone().map(|(matrix, rows)| matrix.spanned_by(rows).len()).sum();
        let (mut starts, mut indices) = (vec![0], Vec::with_capacity(stored));
        let (mut narrow, mut wide) = (Vec::new(), Vec::new());
        for (matrix, rows) in runs {
            let (span, base) = (matrix.spanned_by(rows.clone()), indices.len());
            starts.extend(
                matrix.starts[rows.start + 1..=rows.end].iter().map(|end| end - span.start + base),
            );
            indices.extend_from_slice(&matrix.indices[span.clone()]);
            match &matrix.values {
                Entries::F32(values) => narrow.extend_from_slice(&values[span]),
                Entries::F64(values) => wide.extend_from_slice(&values[span]),
                Entries::Ones => {}
            }
        }
        let values = match first.values {
            Entries::F32(_) => narrow.into(),
            Entries::F64(_) => wide.into(),
            Entries::Ones => Entries::Ones,
        };
        Sparse { columns: first.columns, starts: starts.into(), indices: indices.into(), values }
    }
}
