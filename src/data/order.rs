//! The order in which an epoch visits the rows. Twin: `shaders/shuffle.wgsl`.

use crate::float::Float;
use crate::rng::{self, Key};

/// A keyed permutation of the rows that is worked out one position at a time, so it takes no
/// memory and is the same on every device.
///
/// Rows are laid out on a near-square grid. A Feistel network moves each coordinate in turn by a
/// hash of the other, which permutes the grid. A result past the last row is permuted again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub rows: u32,
    pub grid: [u32; 2],
    /// `None` keeps the rows as they are.
    pub key: Option<Key>,
}

impl Order {
    /// The order of `epoch` under `seed`. There are at most `u32::MAX` rows.
    pub fn new(rows: usize, seed: Option<u64>, epoch: usize) -> Self {
        let across = (rows - 1).isqrt() + 1;
        let key = seed.map(|seed| rng::threefry(rng::key(seed), [epoch as u32, u32::MAX - 2]));
        Self { rows: rows as u32, grid: [across as u32, rows.div_ceil(across) as u32], key }
    }

    /// The row that comes at `position`.
    pub fn row(&self, position: usize) -> usize {
        let mut row = [position as u32];
        self.permute(&mut row);
        row[0] as usize
    }

    /// Replaces each position by its row. The first loop vectorises, and the second rarely works.
    #[inline(always)]
    pub fn permute(&self, values: &mut [u32]) {
        let Some(key) = self.key else { return };
        for value in &mut *values {
            *value = self.on_grid(key, *value);
        }
        for value in values {
            while *value >= self.rows {
                *value = self.on_grid(key, *value);
            }
        }
    }

    #[inline(always)]
    fn on_grid(&self, key: Key, cell: u32) -> u32 {
        let [across, down] = self.grid;
        // Exact at these sizes, and unlike a division of integers it has vector instructions.
        let mut left = ((f64::from(cell) / f64::from(down)).floor() + <f64 as Float>::ROUNDER)
            .to_bits() as u32;
        let mut right = cell - left * down;
        for round in 0..3u32 {
            let salt = round.wrapping_mul(0x9E37_79B9);
            left = shift(left, across, right ^ key[0].wrapping_add(salt));
            right = shift(right, down, left ^ key[1].wrapping_add(salt));
        }
        left * down + right
    }
}

/// `value` plus a hash of `input`, modulo `size`, which is at most 2¹⁶.
#[inline(always)]
fn shift(value: u32, size: u32, input: u32) -> u32 {
    let hash = input.wrapping_mul(0x85EB_CA6B);
    let hash = (hash ^ (hash >> 15)).wrapping_mul(0xC2B2_AE35);
    let sum = value + (((hash >> 16) * size) >> 16);
    if sum >= size { sum - size } else { sum }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_comes_once() {
        for rows in (1..70).chain([1000, 65_537]) {
            let order = Order::new(rows, Some(3), rows);
            let mut seen: Vec<usize> = (0..rows).map(|position| order.row(position)).collect();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..rows), "{rows}");
        }
        let largest = Order::new(u32::MAX as usize, Some(3), 0);
        assert!(
            (u32::MAX - 1000..u32::MAX)
                .all(|position| largest.row(position as usize) < u32::MAX as usize)
        );
    }

    #[test]
    fn batches_of_sorted_rows_are_as_mixed_as_random_ones() {
        let (rows, batch) = (200_000, 100);
        let orders = [0, 1].map(|epoch| Order::new(rows, Some(0), epoch));
        for order in orders {
            let late_rows = |start| {
                (start..start + batch).filter(|&position| order.row(position) >= rows / 2).count()
            };
            let variance = (0..rows)
                .step_by(batch)
                .map(|start| (late_rows(start) as f64 - 50.0).powi(2))
                .sum::<f64>()
                / 2000.0;
            assert!((22.0..28.0).contains(&variance), "{variance} is not a binomial's 25");
        }
        assert!(
            (0..rows)
                .filter(|&position| orders[0].row(position) == orders[1].row(position))
                .count()
                < 10
        );
    }
}
