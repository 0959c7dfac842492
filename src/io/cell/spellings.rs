//! The distinct cells of a text column within one piece.
//!
//! A column of many levels shows most of them afresh in each piece, so a new one takes no allocation,
//! and a short one is compared without a look at its text.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Problem, is_gap};

#[derive(Default)]
pub(in crate::io) struct Spellings {
    /// Indices into `all`, which is in the order in which they were met.
    table: HashTable<usize>,
    all: Vec<Spelling>,
    text: String,
    state: RandomState,
}

struct Spelling {
    ends: [u64; 2],
    place: Range<usize>,
    /// 0 for a gap.
    count: usize,
}

/// The first and last bytes of `cell`. With its length, they tell apart cells of up to 16 bytes.
#[inline(always)]
fn ends(cell: &[u8]) -> [u64; 2] {
    if let Some((first, last)) = cell.first_chunk().zip(cell.last_chunk()) {
        [*first, *last].map(u64::from_le_bytes)
    } else if let Some((first, last)) = cell.first_chunk().zip(cell.last_chunk()) {
        [*first, *last].map(|end| u32::from_le_bytes(end).into())
    } else {
        [cell.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)), 0]
    }
}

impl Spellings {
    pub fn clear(&mut self) {
        self.table.clear();
        self.all.clear();
        self.text.clear();
    }

    /// Each with its count, which is 0 for a gap.
    pub fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        self.all.iter().map(|spelling| (&self.text[spelling.place.clone()], spelling.count))
    }

    /// Counts a cell, and returns its index, or NaN for a gap.
    #[inline(always)]
    pub fn add(&mut self, cell: &[u8]) -> Result<f64, Problem> {
        let (hash, ends) = (self.state.hash_one(cell), ends(cell));
        let is_same = |&index: &usize| {
            let known = &self.all[index];
            known.ends == ends
                && known.place.len() == cell.len()
                && (cell.len() <= 16 || self.text.as_bytes()[known.place.clone()] == *cell)
        };
        let Some(&index) = self.table.find(hash, is_same) else { return self.add_new(cell, hash) };
        let count = &mut self.all[index].count;
        if *count == 0 {
            return Ok(f64::NAN);
        }
        *count += 1;
        Ok(index as f64)
    }

    fn add_new(&mut self, cell: &[u8], hash: u64) -> Result<f64, Problem> {
        let spelled = str::from_utf8(cell).map_err(|_| Problem::NotText)?;
        let Self { table, all, text, state } = self;
        let (index, start, is_level) = (all.len(), text.len(), !is_gap(spelled.trim().as_bytes()));
        text.push_str(spelled);
        all.push(Spelling { ends: ends(cell), place: start..text.len(), count: is_level.into() });
        let rehash = |&index: &usize| state.hash_one(&text.as_bytes()[all[index].place.clone()]);
        table.insert_unique(hash, index, rehash);
        Ok(if is_level { index as f64 } else { f64::NAN })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_that_differ_in_any_one_byte_or_in_length_are_apart() {
        let mut cells = Vec::new();
        for length in 1..40 {
            cells.push("a".repeat(length));
            cells.extend((0..length).map(|at| format!("{:a<1$}", "a".repeat(at) + "b", length)));
        }
        let mut spellings = Spellings::default();
        for (index, cell) in cells.iter().enumerate().chain(cells.iter().enumerate()) {
            assert_eq!(spellings.add(cell.as_bytes()), Ok(index as f64), "{cell}");
        }
        assert!(spellings.iter().eq(cells.iter().map(|cell| (cell.as_str(), 2))));
        assert!([b"NA"; 2].iter().all(|gap| spellings.add(*gap).unwrap().is_nan()));
        assert_eq!(spellings.add(b"\xff"), Err(Problem::NotText));
    }
}
