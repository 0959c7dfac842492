//! The curvature of data with sparse columns, from the products of its stored values alone.

use std::ops::Range;

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use ndarray::{Array2, ArrayRef1};

use super::Cpu;
use super::curvature::{TILE_ROWS, add_panel};
use super::sparse::{SparseTile, balanced_blocks};
use crate::aligned::Aligned;
use crate::data::Rows;
use crate::linalg::mirror_lower;
use crate::loss::{Criterion, Weighting};
use crate::parallel::{fold_blocks, pieces};

impl SparseTile {
    /// Adds each entry's weighted products with its row of the dense `design` to `crossed`, and those
    /// with the entries up to itself to `total`. Both have a row for each index.
    #[inline(always)]
    fn add_products<S: Simd>(
        &self,
        simd: S,
        design: &[f64],
        roots: &[f64],
        crossed: &mut [f64],
        (total, size): (&mut [f64], usize),
    ) {
        let stride = design.len() / roots.len();
        for ((entries, dense), root) in self.rows().zip(design.chunks_exact(stride)).zip(roots) {
            for (k, &(index, value)) in entries.iter().enumerate() {
                let (rooted, sums) =
                    (value * root, crossed[index * stride..].chunks_exact_mut(S::f64s::LEN));
                for (sums, dense) in sums.zip(dense.chunks_exact(S::f64s::LEN)) {
                    S::f64s::from_slice(simd, dense)
                        .mul_add(rooted, S::f64s::from_slice(simd, sums))
                        .store_slice(sums);
                }
                let (weighted, sums) = (rooted * root, &mut total[index * size..][..size]);
                for &(place, other) in &entries[..k + 1] {
                    sums[place] += weighted * other;
                }
            }
        }
    }
}

impl Cpu<'_> {
    pub(super) fn sparse_gram(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Array2<f64> {
        let (size, head, weigher) =
            (model.len(), self.frame.dense + 1, self.weigher::<f64>(loss, model, weighting));
        let (stride, model) = (weigher.model.len(), &model.to_vec()[..]);
        // Few enough rows that their entries stay in cache.
        let height =
            ((8192.0 / (self.frame.stored + 1.0 - head as f64)) as usize).clamp(8, TILE_ROWS);
        let of_block = |block: Range<usize>| {
            let (mut total, mut products, mut crossed) =
                (vec![0.0; size * size], vec![0.0; head * head], Aligned::zeros(size * stride));
            let (mut tile, mut design, mut z) =
                (SparseTile::default(), Aligned::zeros(height * stride), [0.0; TILE_ROWS]);
            for rows in pieces(block, height).map(|positions| rows.part(positions)) {
                let (design, z) = (&mut design[..rows.len() * stride], &mut z[..rows.len()]);
                self.copy_entries(&rows, head, &mut tile);
                for (z, entries) in z.iter_mut().zip(tile.rows()) {
                    *z = entries.iter().map(|&(index, value)| value * model[index]).sum();
                }
                weigher.fill(&rows, design, z);
                add_panel(
                    self.level,
                    design,
                    stride,
                    0..head,
                    &mut products,
                    &mut total[..head * size],
                );
                dispatch!(self.level, simd => tile.add_products(simd, design, z, &mut crossed, (&mut total, size)));
            }
            for (sums, crossed) in total.chunks_mut(size).zip(crossed.chunks(stride)).skip(head) {
                sums[..head].copy_from_slice(&crossed[..head]);
            }
            Array2::from_shape_vec((size, size), total).expect("made in this shape")
        };
        // A block's products must outweigh its own copy of the matrix.
        let block = (16.0 * (size as f64 / (self.frame.stored + 1.0)).powi(2)) as usize;
        let mut total =
            fold_blocks(0..rows.len(), block.max(32 * TILE_ROWS), &of_block, &|a, b| a + b);
        mirror_lower(&mut total);
        total
    }

    /// See [`Backend::moments`](crate::backend::Backend::moments).
    pub(super) fn weighted_moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Array2<f64> {
        let (blocks, dense, gains) = (
            balanced_blocks(&self.data.x, model.len()),
            self.frame.dense,
            &self.frame.sparse_gains,
        );
        let (sparse, model) = (
            self.sparse().expect("only asked of sparse data"),
            &Aligned::<f64>::padded(model, model.len())[..],
        );
        let of_block = |index: Range<usize>| {
            // For each sparse column, its weight, its gain and its two sums.
            let mut slots: Vec<[f64; 4]> = model[dense + 1..]
                .iter()
                .zip(gains.iter())
                .map(|(weight, &gain)| [weight * gain, gain, 0.0, 0.0])
                .collect();
            let (mut sums, mut design) =
                (vec![[0.0; 2]; dense + 1], vec![1.0; TILE_ROWS * (dense + 1)]);
            let mut z = [0.0; TILE_ROWS];
            for run in pieces(
                blocks[index.start].clone(),
                ((1024.0 / self.frame.stored) as usize).clamp(8, TILE_ROWS),
            ) {
                let (rows, z) = (Rows::Range(run.clone()), &mut z[..run.len()]);
                self.copy_features(&rows, &mut design, dense + 1, 1);
                z.iter_mut()
                    .zip(design.chunks(dense + 1))
                    .for_each(|(z, row)| *z = dot(row, model));
                sparse.add_hypothesis(run.clone(), |column| slots[column][0], z);
                self.weigh(&rows, loss, weighting, z);
                for (weight, row) in z.iter_mut().zip(design.chunks(dense + 1)) {
                    sums.iter_mut().zip(row).for_each(|([first, second], u)| {
                        (*first, *second) = (*first + *weight * u, *second + *weight * u * u)
                    });
                }
                sparse.scatter(
                    run,
                    |row| z[row],
                    |column, value, weight| {
                        let [_, gain, first, second] = &mut slots[column];
                        let u = value * *gain;
                        (*first, *second) = (*first + weight * u, *second + weight * u * u);
                    },
                );
            }
            sums.extend(slots.into_iter().map(|[.., first, second]| [first, second]));
            Array2::from(sums)
        };
        fold_blocks(0..blocks.len(), 1, &of_block, &|a, b| a + b)
    }
}

fn dot(values: &[f64], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(value, weight)| value * weight).sum()
}
