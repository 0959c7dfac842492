//! The curvature matrix, as the Gram matrix of rows scaled by the root of their weight.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use ndarray::{Array2, ArrayRef1, ArrayView2};
use rayon::prelude::*;

use super::Cpu;
use super::kernels::Lanes;
use super::tiles::{Tile, lanes};
use crate::aligned::Aligned;
use crate::data::Rows;
use crate::float::Float;
use crate::linalg::{Scalar, gram_rows, mirror_lower};
use crate::loss::{Criterion, Weighting};
use crate::parallel::{fold_blocks, pieces};

/// The rows of the matrix that one thread takes. Threads share out a smaller matrix by rows of
/// data, each with a copy, and a larger one by such panels.
const PANEL: usize = 192;

/// The rows of data whose products are summed in `T` before they move to f64.
pub(super) const TILE_ROWS: usize = 256;

/// A request for curvature, with the model in the form that the kernels take.
pub(super) struct Weigher<'a, 'data, T> {
    cpu: &'a Cpu<'data>,
    loss: Criterion,
    weighting: Weighting,
    /// The intercept and the dense weights, padded to whole vectors as each row of the design is.
    pub model: Aligned<T>,
}

impl Cpu<'_> {
    pub(super) fn weigher<T: Float>(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Weigher<'_, '_, T> {
        let head = self.frame.dense + 1;
        let model = Aligned::padded(
            &model.slice(ndarray::s![..head]),
            head.next_multiple_of(lanes::<T>(self.level)),
        );
        Weigher { cpu: self, loss, weighting, model }
    }

    pub(super) fn gram<T: Float + Scalar>(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Array2<f64> {
        let (size, weigher) = (model.len(), self.weigher::<T>(loss, model, weighting));
        let mut total = if size <= PANEL {
            let of_block = |block| weigher.small_gram(&rows.part(block), size);
            fold_blocks(0..rows.len(), 8 * TILE_ROWS, &of_block, &|a, b| a + b)
        } else {
            weigher.large_gram(rows, size)
        };
        mirror_lower(&mut total);
        total
    }
}

impl<T: Float + Scalar> Weigher<'_, '_, T> {
    fn small_gram(&self, rows: &Rows, size: usize) -> Array2<f64> {
        let stride = self.model.len();
        let mut design = Aligned::zeros(TILE_ROWS.min(rows.len()) * stride);
        let (mut products, mut total) = (Aligned::zeros(size * size), vec![0.0; size * size]);
        for positions in pieces(0..rows.len(), TILE_ROWS) {
            let design = &mut design[..positions.len() * stride];
            self.fill(&rows.part(positions), design, &mut [T::of(0.0); TILE_ROWS]);
            add_panel(self.cpu.level, design, stride, 0..size, &mut products, &mut total);
        }
        Array2::from_shape_vec((size, size), total).expect("made in this shape")
    }

    fn large_gram(&self, rows: &Rows, size: usize) -> Array2<f64> {
        const ROWS_A_TASK: usize = 64;
        let (stride, tile_rows) = (self.model.len(), 4 * TILE_ROWS);
        let mut design = Aligned::zeros(tile_rows.min(rows.len()) * stride);
        let mut total = crate::memory::sums((size, size));
        let mut products: Vec<_> = pieces(0..size, PANEL)
            .map(|panel| (Aligned::zeros(panel.len() * panel.end), panel))
            .collect();
        for positions in pieces(0..rows.len(), tile_rows) {
            let design = &mut design[..positions.len() * stride];
            design.par_chunks_mut(ROWS_A_TASK * stride).enumerate().for_each(|(task, design)| {
                let first = positions.start + task * ROWS_A_TASK;
                self.fill(
                    &rows.part(first..first + design.len() / stride),
                    design,
                    &mut [T::of(0.0); TILE_ROWS],
                );
            });
            let panels = products
                .par_iter_mut()
                .zip(
                    total
                        .as_slice_mut()
                        .expect("made in standard layout")
                        .par_chunks_mut(PANEL * size),
                )
                .with_max_len(1);
            panels.for_each(|((products, panel), total)| {
                add_panel(self.cpu.level, design, stride, panel.clone(), products, total)
            });
        }
        total
    }

    /// Writes √weight·[1, u] for each of at most `TILE_ROWS` rows, over the dense columns. `z` holds what
    /// any others add to each row's z, and gets its √weight.
    pub fn fill(&self, rows: &Rows, design: &mut [T], z: &mut [T]) {
        let (cpu, stride) = (self.cpu, self.model.len());
        cpu.copy_features(rows, design, stride, 1);
        design.chunks_mut(stride).for_each(|row| row[0] = T::of(1.0));
        if self.loss.is_quadratic() && cpu.frame.labels == 1 {
            return z.fill(T::of(1.0));
        }

        let view =
            ArrayView2::from_shape((rows.len(), stride), &*design).expect("one row for each");
        Tile::of_rows(cpu.level, view).add_hypothesis(&Aligned::zeros(stride), [&self.model], [z]);
        cpu.weigh(rows, self.loss, self.weighting, z);
        dispatch!(cpu.level, simd => self.scale(simd, &mut z[..rows.len()], design));
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, z: &mut [T], design: &mut [T]) {
        z.iter_mut().for_each(|weight| *weight = weight.sqrt());
        for (row, &root) in design.chunks_mut(self.model.len()).zip(&*z) {
            for values in row.chunks_exact_mut(Lanes::<T, S>::LEN) {
                (Lanes::<T, S>::from_slice(simd, values) * root).store_slice(values);
            }
        }
    }
}

/// Adds these rows of the design's Gram matrix to `total`, which holds just those rows.
pub(super) fn add_panel<T: Float + Scalar>(
    level: Level,
    design: &[T],
    stride: usize,
    panel: Range<usize>,
    products: &mut [T],
    total: &mut [f64],
) {
    #[inline(always)]
    fn add<T: Float>(panel: Range<usize>, products: &[T], total: &mut [f64]) {
        let rows = total.chunks_mut(total.len() / panel.len()).zip(products.chunks(panel.end));
        for (i, (total, products)) in panel.zip(rows) {
            for (total, product) in total[..=i].iter_mut().zip(products) {
                *total += product.wide();
            }
        }
    }
    gram_rows(products, design, stride, panel.clone());
    dispatch!(level, _simd => add(panel, products, total));
}
