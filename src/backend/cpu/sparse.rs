//! The loops over sparse columns, in f64.
//!
//! As in the dense kernels, values are only centred here, and their gains go into the weights.

use std::ops::Range;

use super::kernels::prefetch;
use crate::aligned::CACHE_LINE;
use crate::data::{Entries, Features, Rows, Scaling, Sparse};
use crate::float::Float;
use crate::parallel::cut;

/// Sparse columns as a frame sees them.
#[derive(Clone, Copy)]
pub(super) struct Centred<'a> {
    pub matrix: &'a Sparse<'a>,
    /// `None` if no column needs centring, as is usual.
    scalings: Option<&'a [Scaling]>,
}

/// Evaluates `$body` with `$values` bound to a function from a span of entries to their columns
/// and centred values, compiled for the type of the values.
macro_rules! with_entries {
    ($centred:expr, $values:ident => $body:expr) => {{
        let indices = &$centred.matrix.indices[..];
        let columns = |span: Range<usize>| indices[span].iter().map(|&column| column as usize);
        match (&$centred.matrix.values, $centred.scalings) {
            (Entries::F32(all), None) => {
                let $values = |span: Range<usize>| {
                    columns(span.clone()).zip(all[span].iter().map(|value| value.wide()))
                };
                $body
            }
            (Entries::F64(all), None) => {
                let $values =
                    |span: Range<usize>| columns(span.clone()).zip(all[span].iter().copied());
                $body
            }
            (Entries::Ones, None) => {
                let $values = |span: Range<usize>| columns(span).map(|column| (column, 1.0));
                $body
            }
            (all, Some(scalings)) => {
                let centred = |(column, entry): (usize, usize)| {
                    (column, all.get(entry) - scalings[column].centre)
                };
                let $values = |span: Range<usize>| columns(span.clone()).zip(span).map(centred);
                $body
            }
        }
    }};
}

impl<'a> Centred<'a> {
    pub fn new(matrix: &'a Sparse<'a>, scalings: Option<&'a [Scaling]>) -> Self {
        Self { matrix, scalings }
    }

    /// Calls `add` with the position of each row, and its products with the weights of `W` models.
    #[inline(always)]
    pub fn products<const W: usize>(
        &self,
        rows: Range<usize>,
        weights: impl Fn(usize) -> [f64; W],
        mut add: impl FnMut(usize, [f64; W]),
    ) {
        with_entries!(self, entries => for (position, row) in rows.enumerate() {
            // Sums take turns, so that no addition waits for the one before.
            let mut sums = [[0.0; W]; 3];
            for (column, value) in entries(self.matrix.span(row)) {
                let ([mut first, second, third], weights) = (sums, weights(column));
                (0..W).for_each(|m| first[m] += value * weights[m]);
                sums = [second, third, first];
            }
            add(position, std::array::from_fn(|m| sums[0][m] + sums[1][m] + sums[2][m]));
        });
    }

    /// Adds each row's product with the weights to its `z`.
    #[inline]
    pub fn add_hypothesis<T: Float>(
        &self,
        rows: Range<usize>,
        weight: impl Fn(usize) -> f64,
        z: &mut [T],
    ) {
        self.products(rows, |column| [weight(column)], |position, [sum]| z[position] += T::of(sum));
    }

    /// Calls `add` with the column and the value of each entry, and with the `factor` of its row's position. Meanwhile
    /// it asks for the entries that follow, since these are already in cache.
    #[inline(always)]
    pub fn scatter<F: Copy>(
        &self,
        rows: Range<usize>,
        factor: impl Fn(usize) -> F,
        mut add: impl FnMut(usize, f64, F),
    ) {
        let ahead = self.matrix.spanned_by(rows.clone()).len().min(2048);
        with_entries!(self, entries => for (position, row) in rows.enumerate() {
            let (span, factor) = (self.matrix.span(row), factor(position));
            prefetch_entries(self.matrix, span.start + ahead..span.end + ahead);
            for (column, value) in entries(span) {
                add(column, value, factor);
            }
        });
    }

    /// Fills `tile` with the entries of `rows` times their `gains`, with their columns counted from `first`.
    pub fn copy(&self, rows: &Rows, gains: &[f64], first: usize, tile: &mut SparseTile) {
        let spans = || rows.iter().map(|row| self.matrix.span(row));
        if let Rows::Listed(_) = rows {
            spans().take(64).for_each(|span| prefetch_entries(self.matrix, span));
        }
        tile.entries.clear();
        tile.ends.clear();
        tile.ends.push(0);
        tile.ends.extend(spans().scan(0, |end, span| {
            *end += span.len();
            Some(*end)
        }));
        let scaled = |(column, value): (usize, f64)| (first + column, value * gains[column]);
        with_entries!(self, entries => match rows {
            Rows::Range(rows) => tile.entries.extend(entries(self.matrix.spanned_by(rows.clone())).map(scaled)),
            Rows::Listed(_) => spans().for_each(|span| tile.entries.extend(entries(span).map(scaled))),
        });
    }
}

/// The scaled sparse entries of some rows, each with its index.
#[derive(Default)]
pub(crate) struct SparseTile {
    pub entries: Vec<(usize, f64)>,
    /// Where each row starts, and where the last ends.
    pub ends: Vec<usize>,
}

impl SparseTile {
    /// The entries of a row, or none past the last.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[(usize, f64)] {
        self.ends.get(row..row + 2).map_or(&[], |ends| &self.entries[ends[0]..ends[1]])
    }

    #[inline(always)]
    pub fn rows(&self) -> impl Iterator<Item = &[(usize, f64)]> {
        self.ends.windows(2).map(|ends| &self.entries[ends[0]..ends[1]])
    }
}

/// Asks for these entries, or the first several hundred of them. They need not exist.
#[inline(always)]
fn prefetch_entries(matrix: &Sparse<'_>, span: Range<usize>) {
    for entry in (span.start..span.end.min(span.start + 512)).step_by(CACHE_LINE / 4) {
        prefetch(matrix.indices.as_ptr().wrapping_add(entry), 0);
        match &matrix.values {
            Entries::F32(values) => prefetch(values.as_ptr().wrapping_add(entry), 0),
            Entries::F64(values) => [0, CACHE_LINE as isize]
                .into_iter()
                .for_each(|more| prefetch(values.as_ptr().wrapping_add(entry), more)),
            Entries::Ones => {}
        }
    }
}

/// Blocks of rows that store about the same number of values, however uneven the rows are. There
/// are few enough that each outweighs `overhead` values' worth of work to set it up.
pub(super) fn balanced_blocks(x: &Features<'_>, overhead: usize) -> Vec<Range<usize>> {
    // A row's loss takes as long as a few values do.
    let cost = |rows: Range<usize>| 8 * rows.len() + x.stored(rows);
    let total = cost(0..x.rows());
    let wanted = (total >> 17).min((total / (16 * overhead.max(1))).max(2)).max(1);
    // A power of two is shared out evenly, and the slack leaves no small block over.
    let share = total >> wanted.ilog2();
    cut(0..x.rows(), share + share / 64, cost)
}
