//! Rows that are read a piece at a time, so that they need not fit in memory.

use std::ops::Range;

use rayon::prelude::*;

use super::{Data, Names, Rows};
use crate::error::Result;
use crate::memory::Budget;
use crate::parallel::{cut, fold_blocks};

/// A piece of this size is still in the second-level cache when it has been read.
pub(crate) const PIECE_BYTES: usize = 1 << 19;

/// Labelled rows that can be read in any order, any number of times, from any thread.
/// [`Trainer::load_from`](crate::Trainer::load_from) streams them if they exceed the memory budget.
pub trait Source: Send + Sync {
    /// The number of rows.
    fn rows(&self) -> usize;

    /// The names of the columns.
    fn names(&self) -> &Names;

    /// About how much memory reading these rows takes.
    fn bytes(&self, rows: Range<usize>) -> usize;

    /// These rows, of which there is at least one. Every call gives the same type of matrix.
    ///
    /// # Errors
    /// If they cannot be read.
    fn read(&self, rows: Range<usize>) -> Result<Data<'_>>;

    /// The rows that take about as long to read as one does. Default: 8 kB of them.
    fn granule(&self) -> usize {
        (8192 / self.bytes_a_row()).max(1)
    }

    /// The number that messages give this row, from 0. Default: its own. It differs where rows were left out.
    fn place(&self, row: usize) -> usize {
        row
    }

    /// Confirms that the rows are still those that were first read. It is called after a fit or a score, since
    /// [`read`](Self::read) may lend memory that another process can write. Default: they never change.
    ///
    /// # Errors
    /// If they have changed.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// The mean of [`bytes`](Self::bytes) over the rows, from 1 up.
    fn bytes_a_row(&self) -> usize {
        self.bytes(0..self.rows()).div_ceil(self.rows().max(1)).max(1)
    }
}

impl Source for Data<'_> {
    fn rows(&self) -> usize {
        self.x.rows()
    }

    fn names(&self) -> &Names {
        &self.names
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        self.y.bytes(rows.len()) + self.x.bytes(rows)
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        Ok(self.slice(rows))
    }
}

impl<S: Source + ?Sized> Source for &S {
    fn rows(&self) -> usize {
        (**self).rows()
    }

    fn names(&self) -> &Names {
        (**self).names()
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        (**self).bytes(rows)
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        (**self).read(rows)
    }

    fn granule(&self) -> usize {
        (**self).granule()
    }

    fn place(&self, row: usize) -> usize {
        (**self).place(row)
    }

    fn check_unchanged(&self) -> Result<()> {
        (**self).check_unchanged()
    }
}

/// A way through a source in pieces of about `piece_bytes`, within a budget.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    source: &'a dyn Source,
    piece_bytes: usize,
    budget: Budget,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a dyn Source, piece_bytes: usize, budget: Budget) -> Self {
        let wanted = piece_bytes.max(8 * source.granule() * source.bytes_a_row());
        Self { source, piece_bytes: budget.limit(8 * wanted) / 8, budget }
    }

    /// Maps each piece of `rows` and merges the results, in an order that does not depend on the
    /// threads. While one thread reads its piece, the others compute on theirs.
    pub fn fold<T: Send>(
        &self,
        rows: &Rows,
        map: impl Fn(Data<'_>) -> Result<T> + Sync,
        merge: impl Fn(T, T) -> T + Sync,
    ) -> Result<T> {
        let a_row = self.source.bytes_a_row();
        let pieces = cut(0..rows.len(), self.piece_bytes, |positions| match rows {
            Rows::Range(all) => {
                self.source.bytes(all.start + positions.start..all.start + positions.end)
            }
            Rows::Listed(_) => positions.len() * a_row,
        });
        let of_piece = |positions: Range<usize>| match rows.part(positions) {
            Rows::Range(rows) => {
                map(self.source.read(rows.clone())?).map_err(|error| error.after(rows.start))
            }
            Rows::Listed(rows) => map(self.select(&rows)?),
        };
        // Half of the budget is for pieces, and half for the copies that work on them makes.
        let at_once =
            self.budget.limit(2 * pieces.len() * self.piece_bytes) / (2 * self.piece_bytes);
        let mut total = None;
        for wave in pieces.chunks(at_once) {
            let one = |index: Range<usize>| of_piece(wave[index.start].clone());
            let more = fold_blocks(0..wave.len(), 1, &one, &|a, b| Ok(merge(a?, b?)))?;
            total = Some(match total {
                Some(total) => merge(total, more),
                None => more,
            });
        }
        Ok(total.expect("there are rows"))
    }

    /// A copy of `rows`, which ascend. Rows that lie close together are read together.
    pub fn select(&self, rows: &[usize]) -> Result<Data<'static>> {
        let (near, longest) = (self.source.granule(), self.piece_bytes / self.source.bytes_a_row());
        let mut start = rows[0];
        let runs: Vec<&[usize]> = rows
            .chunk_by(|&row, &next| {
                let joined = next - row <= near && next - start < longest;
                start = if joined { start } else { next };
                joined
            })
            .collect();
        let read = |run: &&[usize]| {
            let piece = self.source.read(run[0]..run[run.len() - 1] + 1)?;
            let own = run.chunk_by(|row, next| row + 1 == *next);
            Ok(Data::join(own.map(|own| (&piece, own[0] - run[0]..own[0] - run[0] + own.len()))))
        };
        let read_some =
            |runs: &[&[usize]]| Ok(Data::stack(runs.iter().map(read).collect::<Result<_>>()?));
        let parts = runs.par_chunks(runs.len().div_ceil(64)).map(read_some);
        Ok(Data::stack(parts.collect::<Result<_>>()?))
    }

    /// A copy of at most `count` rows from all over the source.
    pub fn sample(&self, count: usize) -> Result<Data<'static>> {
        self.select(&Rows::sample(self.source.rows(), count.max(1), 0).iter().collect::<Vec<_>>())
    }
}
