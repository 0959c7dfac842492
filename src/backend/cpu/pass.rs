//! The fused pass: hypothesis, residuals, cost and gradient, a tile at a time.

use std::array::from_mut;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use ndarray::{Array1, ArrayView2};

use super::Cpu;
use super::kernels::{self, GROUP, Lanes, TEAM, prefetch};
use super::slots::Slots;
use super::sparse::balanced_blocks;
use super::tiles::{MOST_PADDING, RUN_ROWS, Tile, Tiles, block_rows, for_each_tile};
use crate::aligned::Aligned;
use crate::coordinates::Sums;
use crate::data::Rows;
use crate::float::Float;
use crate::loss::{Criterion, softmax};
use crate::parallel::{fold_blocks, pieces};

/// One model's share of the work on a block of rows. A run of rows is summed in `T`, and the runs
/// in f64.
struct Accumulator<'a, T> {
    intercept: T,
    /// Those of the dense columns. The sparse ones' are in the slots.
    weights: &'a [T],
    /// For each row of the run, z and then the residual.
    residuals: Aligned<T>,
    /// For each row of the run, the target and then the loss.
    losses: Vec<T>,
    /// For each row of the run, its weight, if rows have any. A model's first output has this and the last.
    row_weights: Vec<T>,
    fold: u8,
    gradient: Aligned<T>,
    sums: Sums,
}

impl<T: Float> Accumulator<'_, T> {
    /// Adds to each of a `team` its z on a tile that starts at this row of the run.
    fn add_hypothesis<E: Float, const M: usize>(
        team: &mut [Self; M],
        tile: &Tile<'_, E>,
        first: usize,
        centres: &[T],
    ) {
        let weights = team.each_ref().map(|model| model.weights);
        tile.add_hypothesis(
            centres,
            weights,
            team.each_mut().map(|model| &mut model.residuals[first..]),
        );
    }

    /// Turns the z of these `rows` of the run into weighted residuals and losses, for a model that
    /// has these `outputs`. Rows of padding, up to `end`, get no residual.
    #[inline(always)]
    fn apply(outputs: &mut [Self], loss: Criterion, rows: Range<usize>, end: usize) {
        let mut losses = std::mem::take(&mut outputs[0].losses);
        let own = &mut losses[rows.clone()];
        match outputs {
            [only] => loss.apply(&mut only.residuals[rows.start..], own),
            _ => softmax::apply(outputs, |class| &mut class.residuals[rows.start..], own),
        }
        let row_weights = std::mem::take(&mut outputs[0].row_weights);
        if let Some(row_weights) = row_weights.get(rows.clone()) {
            for values in
                outputs.iter_mut().map(|output| &mut output.residuals[rows.clone()]).chain([own])
            {
                values.iter_mut().zip(row_weights).for_each(|(value, &weight)| {
                    *value = if weight > T::of(0.0) { *value * weight } else { weight }
                });
            }
        }
        outputs.iter_mut().for_each(|output| output.residuals[rows.end..end].fill(T::of(0.0)));
        (outputs[0].losses, outputs[0].row_weights) = (losses, row_weights);
    }

    fn add_gradient<E: Float, const M: usize>(
        team: &mut [Self; M],
        tile: &Tile<'_, E>,
        first: usize,
        centres: &[T],
    ) {
        let (mut residuals, mut m) = ([&[][..]; M], 0);
        let gradients = team.each_mut().map(|model| {
            (residuals[m], m) = (&model.residuals[first..], m + 1);
            &mut *model.gradient
        });
        tile.add_gradient(centres, residuals, gradients);
    }

    #[inline(always)]
    fn end_run<S: Simd>(&mut self, simd: S, rows: usize) {
        let totals = self.sums.gradient.as_slice_mut().expect("made contiguous");
        totals[0] += kernels::sum(simd, &self.residuals[..rows]);
        self.sums.loss += kernels::sum(simd, self.losses.get(..rows).unwrap_or_default());
        for (total, value) in totals[1..].iter_mut().zip(self.gradient.iter_mut()) {
            *total += std::mem::take(value).wide();
        }
    }

    fn finish(mut self, sparse: impl Iterator<Item = f64>) -> Sums {
        self.sums
            .gradient
            .iter_mut()
            .skip(1 + self.weights.len())
            .zip(sparse)
            .for_each(|(total, own)| *total = own);
        self.sums
    }
}

impl Cpu<'_> {
    /// The sums of `models`, where the dense columns are `x`. It holds `E` and is computed with in `T`.
    pub(super) fn pass<E: Float, T: Float>(
        &self,
        x: ArrayView2<'_, E>,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Vec<Sums> {
        let blocks = match self.sparse() {
            // Models that need not go together take turns, if that keeps their slots in cache.
            Some(_) if loss.outputs == 1 && models.len() > TEAM && self.frame.width() > 1 << 13 => {
                let teams = models.chunks(TEAM).zip(folds.chunks(TEAM));
                return teams
                    .flat_map(|(models, folds)| self.pass::<E, T>(x, loss, models, folds))
                    .collect();
            }
            Some(_) => balanced_blocks(&self.data.x, self.frame.width()),
            None => pieces(0..x.nrows(), block_rows(&x)).collect(),
        };
        self.pass_over::<E, T>(
            &blocks,
            &|rows, visit| for_each_tile::<E, T>(self.level, x, rows, visit),
            loss,
            models,
            folds,
        )
    }

    /// The sums of `models` over `blocks` of rows, whose dense columns come from `tiles`.
    pub(super) fn pass_over<E: Float, T: Float>(
        &self,
        blocks: &[Range<usize>],
        tiles: &Tiles<'_, E>,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Vec<Sums> {
        // The kernels only centre. Scaling goes into the weights, and into the gradient at the end.
        let (scalings, dense) = (&self.frame.features, self.frame.dense);
        let centres = Aligned::<T>::of(scalings[..dense].iter().map(|scaling| scaling.centre));
        let weight = |k: usize, j: usize| models[k][j + 1] * scalings[j].gain();
        let weights: Vec<_> =
            (0..models.len()).map(|k| Aligned::<T>::of((0..dense).map(|j| weight(k, j)))).collect();

        let of_block = |index: Range<usize>| {
            let block = blocks[index.start].clone();
            let room = RUN_ROWS.min(block.len()) + MOST_PADDING;
            let start = |k: usize| Accumulator {
                intercept: T::of(models[k][0]),
                weights: &weights[k],
                residuals: Aligned::zeros(room),
                losses: vec![T::of(0.0); if k.is_multiple_of(loss.outputs) { room } else { 0 }],
                row_weights: vec![
                    T::of(0.0);
                    if k.is_multiple_of(loss.outputs) && self.frame.labels > 1 {
                        room
                    } else {
                        0
                    }
                ],
                fold: folds[k],
                gradient: Aligned::zeros(dense),
                sums: Sums { loss: 0.0, gradient: Array1::zeros(models[k].len()) },
            };
            let mut all: Vec<_> = (0..models.len()).map(start).collect();
            let gains = &self.frame.sparse_gains;
            let mut slots = Slots::new(models.len(), scalings.len() - dense, |k, j| {
                models[k][dense + j + 1] * gains[j]
            });
            self.add_block(tiles, &mut slots, block, loss, &centres, &mut all);
            all.into_iter().enumerate().map(|(k, model)| model.finish(slots.gradient(k))).collect()
        };
        let mut all = fold_blocks(0..blocks.len(), 1, &of_block, &Sums::add_all);
        for sums in &mut all {
            for (value, scaling) in sums.gradient.iter_mut().skip(1).zip(scalings.iter()) {
                *value *= scaling.gain();
            }
        }
        all
    }

    fn add_block<E: Float, T: Float>(
        &self,
        tiles: &Tiles<'_, E>,
        slots: &mut Slots,
        block: Range<usize>,
        loss: Criterion,
        centres: &[T],
        models: &mut [Accumulator<'_, T>],
    ) {
        let sparse = self.sparse();
        let begin = |models: &mut [Accumulator<'_, T>], slots: &Slots, run: &Range<usize>| {
            let rows = Rows::Range(run.clone());
            for index in 0..models.len() {
                let (earlier, [model, ..]) = models.split_at_mut(index) else { unreachable!() };
                model.residuals[..run.len() + MOST_PADDING].fill(model.intercept);
                self.add_offsets(&rows, loss, &mut model.residuals);
                // Labels are converted once, and copied from there.
                let converted = || earlier.iter().step_by(loss.outputs);
                match converted().next() {
                    _ if model.losses.is_empty() => continue,
                    Some(first) => {
                        model.losses[..run.len()].copy_from_slice(&first.losses[..run.len()])
                    }
                    None => self.copy_targets(&rows, &mut model.losses),
                }
                match converted().find(|other| other.fold == model.fold) {
                    _ if model.row_weights.is_empty() => {}
                    Some(twin) => model.row_weights[..run.len()]
                        .copy_from_slice(&twin.row_weights[..run.len()]),
                    None => {
                        _ = self.copy_weights(
                            &rows,
                            Criterion { fold: model.fold, ..loss },
                            &mut model.row_weights,
                        )
                    }
                }
            }
            if let Some(sparse) = sparse {
                dispatch!(self.level, _simd => slots.add_hypothesis(sparse, run.clone(), models, |model| &mut model.residuals));
            }
        };
        let end = |models: &mut [Accumulator<'_, T>], slots: &mut Slots, run: &Range<usize>| {
            if let Some(sparse) = sparse.filter(|_| !loss.cost_only) {
                dispatch!(self.level, _simd => slots.add_gradient(sparse, run.clone(), models, |model| &model.residuals));
            }
            dispatch!(self.level, simd => for model in models { model.end_run(simd, run.len()); });
        };
        let apply = |models: &mut [Accumulator<'_, T>], rows: Range<usize>, end: usize| {
            dispatch!(self.level, _simd => for outputs in models.chunks_mut(loss.outputs) { Accumulator::apply(outputs, loss, rows.clone(), end); });
        };
        if centres.is_empty() {
            // A run's entries and their slots are still in the first-level cache for the gradient.
            for run in pieces(block, ((1024.0 / self.frame.stored) as usize).clamp(8, RUN_ROWS)) {
                begin(models, slots, &run);
                apply(models, 0..run.len(), run.len());
                end(models, slots, &run);
            }
            return;
        }
        tiles(block.clone(), &mut |rows, tile| {
            // A tile's height divides a run's, so no tile spans two.
            let first = rows.start - (rows.start - block.start) % RUN_ROWS;
            let run = first..block.end.min(first + RUN_ROWS);
            if rows.start == run.start {
                begin(models, slots, &run);
            }
            let at = rows.start - first;
            let (teams, others) = models.as_chunks_mut::<TEAM>();
            teams.iter_mut().for_each(|team| Accumulator::add_hypothesis(team, tile, at, centres));
            others
                .iter_mut()
                .for_each(|model| Accumulator::add_hypothesis(from_mut(model), tile, at, centres));
            apply(models, at..at + rows.len(), at + tile.height());
            let sloped = if loss.cost_only { 0 } else { models.len() };
            let (teams, others) = models[..sloped].as_chunks_mut::<TEAM>();
            teams.iter_mut().for_each(|team| Accumulator::add_gradient(team, tile, at, centres));
            others
                .iter_mut()
                .for_each(|model| Accumulator::add_gradient(from_mut(model), tile, at, centres));
            if rows.end == run.end {
                end(models, slots, &run);
            }
        });
    }
}

/// Adds up `values` and does nothing else: the streaming read that a pass is measured against.
/// Each thread prefetches along several distant streams, which is faster than following one.
pub(crate) fn read_through(values: &[f32]) -> f64 {
    #[inline(always)]
    fn read<S: Simd>(simd: S, values: &[f32]) -> f64 {
        let lanes = Lanes::<f32, S>::LEN;
        let stream = values.len() / (GROUP * lanes) * lanes;
        let mut sums = [Lanes::<f32, S>::splat(simd, 0.0); GROUP];
        for at in (0..stream).step_by(lanes) {
            for (k, sum) in sums.iter_mut().enumerate() {
                prefetch(values.as_ptr().wrapping_add(k * stream + at), 2048);
                *sum += kernels::load::<S, f32, f32>(simd, values, k * stream + at);
            }
        }
        let rest = kernels::sum(simd, &values[GROUP * stream..]);
        sums.iter().fold(rest, |total, sum| total + f64::from(sum.reduce_sum()))
    }
    let level = Level::new();
    let of_block = |block: Range<usize>| dispatch!(level, simd => read(simd, &values[block]));
    fold_blocks(0..values.len(), 1 << 20, &of_block, &|a, b| a + b)
}
