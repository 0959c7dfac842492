//! Some of a source's rows, as a source of their own.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Data, Names, PIECE_BYTES, Reader, Source};
use crate::error::Result;
use crate::memory::Budget;

pub(crate) struct Subset<'a> {
    source: Arc<dyn Source + 'a>,
    /// A bit for each row of the source, and the number that are set before each word.
    members: Vec<u64>,
    before: Vec<usize>,
    count: usize,
}

impl<'a> Subset<'a> {
    pub fn new(source: Arc<dyn Source + 'a>, is_member: impl Fn(usize) -> bool + Sync) -> Self {
        let rows = source.rows();
        let word = |word: usize| {
            (64 * word..rows.min(64 * word + 64))
                .fold(0, |bits, row| bits | u64::from(is_member(row)) << (row % 64))
        };
        let members: Vec<u64> =
            (0..rows.div_ceil(64)).into_par_iter().with_min_len(256).map(word).collect();
        let mut count = 0;
        let start = |bits: &u64| {
            count += bits.count_ones() as usize;
            count - bits.count_ones() as usize
        };
        Self { before: members.iter().map(start).collect(), source, members, count }
    }

    /// The source's rows, from the member at `position` on.
    fn rows_from(&self, position: usize) -> impl Iterator<Item = usize> {
        let word = self.before.partition_point(|&before| before <= position) - 1;
        let is_member = |&row: &usize| self.members[row / 64] >> (row % 64) & 1 == 1;
        (64 * word..self.source.rows()).filter(is_member).skip(position - self.before[word])
    }
}

impl Source for Subset<'_> {
    fn rows(&self) -> usize {
        self.count
    }

    fn names(&self) -> &Names {
        self.source.names()
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        // The rows are held twice for a moment, as parts and then joined.
        2 * rows.len() * self.source.bytes_a_row()
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        let rows: Vec<usize> = self.rows_from(rows.start).take(rows.len()).collect();
        Reader::new(&*self.source, PIECE_BYTES, Budget::default()).select(&rows)
    }

    fn granule(&self) -> usize {
        self.source.granule()
    }

    fn place(&self, row: usize) -> usize {
        self.source.place(self.rows_from(row).next().unwrap_or(row))
    }
}
