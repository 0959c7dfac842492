//! A choice of rows.

use std::ops::Range;

use crate::rng;

/// Some rows of a data set. A back end is asked for them in ascending order.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Rows {
    Range(Range<usize>),
    Listed(Vec<usize>),
}

impl Rows {
    pub fn all(total: usize) -> Self {
        Self::Range(0..total)
    }

    /// One random row from each of `count` equal stretches, so that sorted data is covered evenly
    /// and periodic data is not aliased.
    pub fn sample(total: usize, count: usize, seed: u64) -> Self {
        if count >= total {
            return Self::all(total);
        }
        let edge = |k: usize| (k as u128 * total as u128 / count as u128) as usize;
        let pick = |k: usize| {
            let bits = rng::threefry(rng::key(seed), [k as u32, count as u32])[0];
            edge(k) + bits as usize % (edge(k + 1) - edge(k))
        };
        Self::Listed((0..count).map(pick).collect())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    /// The row at a position in this choice.
    #[inline]
    pub fn at(&self, position: usize) -> usize {
        match self {
            Self::Range(range) => range.start + position,
            Self::Listed(rows) => rows[position],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|position| self.at(position))
    }

    /// The rows at these positions.
    pub fn part(&self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(range) => {
                Self::Range(range.start + positions.start..range.start + positions.end)
            }
            Self::Listed(rows) => Self::Listed(rows[positions].to_vec()),
        }
    }

    /// The positions of the rows that lie in `span`.
    pub fn positions_in(&self, span: Range<usize>) -> Range<usize> {
        let before = |row: usize| match self {
            Self::Range(range) => row.clamp(range.start, range.end) - range.start,
            Self::Listed(rows) => rows.partition_point(|&listed| listed < row),
        };
        before(span.start)..before(span.end)
    }
}
