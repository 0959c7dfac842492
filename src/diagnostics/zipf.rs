//! Sparse data like word counts, for checks and timings.

use ndarray::Array1;
use rayon::prelude::*;

use crate::data::{Data, MAX_SPARSE_COLUMNS, Sparse, check_shape};
use crate::error::Result;
use crate::memory::Budget;
use crate::rng::{logistic_deviate, threefry, uniform};

/// Column j is drawn with a chance in proportion to 1/j, and rows are of very uneven length. Each
/// has a norm near 1, and one of two classes.
#[derive(Clone, Copy)]
pub(crate) struct SparseSynthetic {
    pub rows: usize,
    pub columns: usize,
    /// The mean of the draws for a row. Repeats make its entries fewer.
    pub entries_a_row: usize,
}

impl SparseSynthetic {
    pub fn generate(&self) -> Result<Data<'static>> {
        check_shape(self.rows, self.columns, MAX_SPARSE_COLUMNS)?;
        let what = || format!("{} rows of {} entries", self.rows, self.entries_a_row);
        Budget::default().check_made(
            24.0 * self.rows as f64 * (self.entries_a_row + 2) as f64,
            what,
            "use a smaller size",
        )?;
        let of_row = |row: u32| {
            let [length, noise] = threefry([7, 0], [row, u32::MAX]);
            let draws = (-uniform(length).ln() * self.entries_a_row as f32) as u32;
            let entry = |draw: u32| {
                let [column, value] =
                    threefry([7, 0], [row, draw]).map(|bits| f64::from(uniform(bits)));
                (
                    (self.columns as f64 + 1.0).powf(column) as u32 - 1,
                    (value as f32 + 0.5) / (draws as f32).sqrt(),
                )
            };
            let mut entries: Vec<(u32, f32)> = (0..draws).map(entry).collect();
            entries.sort_by_key(|&(column, _)| column);
            entries.dedup_by_key(|&mut (column, _)| column);
            let weight = |column: u32| logistic_deviate(threefry([8, 0], [column, 0])[0]);
            let z: f32 = entries.iter().map(|&(column, value)| weight(column) * value).sum();
            (entries, f32::from(z + logistic_deviate(noise) > 0.0))
        };
        let (rows, y): (Vec<_>, Vec<_>) = (0..self.rows as u32).into_par_iter().map(of_row).unzip();
        let (mut starts, mut entries) = (vec![0], (Vec::<u32>::new(), Vec::<f32>::new()));
        for row in rows {
            entries.extend(row);
            starts.push(entries.0.len());
        }
        Data::new(Sparse::new(self.columns, starts, entries.0, entries.1)?, Array1::from(y))
    }
}
