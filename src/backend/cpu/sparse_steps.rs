//! Mini-batch steps on data with sparse columns, with a thread for each model. Meanwhile the others fetch
//! the next window of shuffled rows.

use std::ops::Range;

use fearless_simd::dispatch;
use rayon::prelude::*;

use super::decayed::Decayed;
use super::kernels::{prefetch, prefetch_slice};
use super::{Cpu, SparseTile};
use crate::backend::descent::Working;
use crate::backend::lazy::{Lazy, Timeline};
use crate::backend::{Batches, Descent, Runner};
use crate::data::Rows;
use crate::loss::{Criterion, softmax};
use crate::parallel::pieces;

/// The shuffled rows that are fetched together, so that their waits for memory overlap.
const TILE_ROWS: usize = 64;
/// About the values of a window, which stays in the second-level cache.
const WINDOW_VALUES: usize = 1 << 14;

/// A coordinate's index, and a row's value there.
type Entry = (usize, f64);

/// One output of a model during a call.
struct Stepper<'a> {
    descent: &'a Descent<'a>,
    timeline: &'a Timeline<'a>,
    /// The coordinates that every step moves, with their shifts and the batch's sums.
    eager: Working<f64>,
    shifts: Vec<f64>,
    sums: Vec<f64>,
    /// z where every u is 0.
    intercept: f64,
    /// The other coordinates, and those of them that the batch has touched.
    lazy: Vec<Lazy>,
    touched: Vec<usize>,
    /// In place of those, where it applies.
    decayed: Option<Decayed>,
    step: usize,
}

impl Cpu<'_> {
    pub(super) fn step_through_sparse(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) {
        let (timeline, all) =
            (Timeline::new(descent.steps), batches.positions(descent.steps.len()));
        let (eager, loss) = (descent.eager_coordinates(&self.frame), descent.loss);
        let stepper = |runner| Stepper::new(descent, &timeline, runner, eager, batches.size);
        let mut steppers: Vec<_> = runners.par_iter().map(stepper).collect();
        let tiles = (WINDOW_VALUES / TILE_ROWS).div_ceil(self.frame.stored as usize + 1);
        let [mut current, mut next] = [(); 2].map(|()| Vec::<Tile>::new());
        rayon::scope(|_| {
            let end = std::iter::once(all.end..all.end);
            for window in pieces(all.clone(), tiles * TILE_ROWS).chain(end) {
                let run = |outputs: &mut [Stepper<'_>]| {
                    for tile in &current {
                        dispatch!(self.level, _simd => tile.step_through(outputs, &all, batches.size));
                    }
                };
                next.resize_with(window.len().div_ceil(TILE_ROWS), Tile::default);
                let fill = |(index, tile): (usize, &mut Tile)| {
                    let first = window.start + index * TILE_ROWS;
                    tile.positions = first..window.end.min(first + TILE_ROWS);
                    self.fill_tile(tile, batches, loss);
                };
                rayon::join(
                    || steppers.par_chunks_mut(loss.outputs).for_each(run),
                    || next.par_iter_mut().enumerate().for_each(fill),
                );
                std::mem::swap(&mut current, &mut next);
            }
        });
        steppers.into_par_iter().zip(runners).for_each(|(stepper, runner)| {
            dispatch!(self.level, _simd => stepper.store(runner));
        });
    }

    fn fill_tile(&self, tile: &mut Tile, batches: &Batches, loss: Criterion) {
        let rows = tile.positions.clone().map(|position| batches.order.row(position));
        let (rows, head) = (Rows::Listed(rows.collect()), self.frame.dense + 1);
        tile.dense.resize(TILE_ROWS * head, 1.0);
        tile.labels = [0.0, 1.0, 0.0].map(|usual| vec![usual; TILE_ROWS]);
        let [targets, weights, offsets] = &mut tile.labels;
        self.copy_entries(&rows, head, &mut tile.sparse);
        self.copy_features(&rows, &mut tile.dense, head, 1);
        self.copy_targets(&rows, targets);
        self.copy_weights(&rows, loss, weights);
        self.add_offsets(&rows, loss, offsets);
    }
}

/// The rows at some positions of the shuffled order.
#[derive(Default)]
struct Tile {
    positions: Range<usize>,
    dense: Vec<f64>,
    sparse: SparseTile,
    /// Their targets, weights and offsets.
    labels: [Vec<f64>; 3],
}

impl Tile {
    /// Lets a model's `outputs` take in these rows, which are among `all` of the call's positions, and step
    /// after each `batch`.
    #[inline(always)]
    fn step_through(&self, outputs: &mut [Stepper<'_>], all: &Range<usize>, batch: usize) {
        let (done, total) = (self.positions.start - all.start, all.len());
        let mut all_z = vec![0.0; outputs.len()];
        let (head, loss) = (self.dense.len() / TILE_ROWS, outputs[0].descent.loss);
        for (k, entries) in self.sparse.rows().enumerate() {
            let (dense, next, [target, weight, offset]) = (
                &self.dense[k * head..][..head],
                self.sparse.row(k + 1),
                self.labels.each_ref().map(|label| label[k]),
            );
            // The tile was filled on another core.
            prefetch_slice(self.sparse.row(k + 2));
            for (output, z) in outputs.iter_mut().zip(&mut all_z) {
                if let Some(decayed) = &output.decayed {
                    decayed.prefetch(next);
                } else if !output.lazy.is_empty() {
                    let lazy = output.lazy.as_ptr().wrapping_sub(output.sums.len());
                    next.iter().for_each(|&(index, _)| prefetch(lazy.wrapping_add(index), 0));
                }
                *z = output.hypothesis(dense, entries) + offset;
            }
            match &mut all_z[..] {
                z @ [_] => loss.apply(z, &mut [target]),
                z => _ = softmax::at(z, target),
            }
            for (output, slope) in outputs.iter_mut().zip(&all_z) {
                output.add_row(dense, entries, weight * slope);
                let rows = done + k + 1 - output.step * batch;
                if rows == batch || done + k + 1 == total {
                    output.advance(rows);
                }
            }
        }
    }
}

impl<'a> Stepper<'a> {
    fn new(
        descent: &'a Descent<'a>,
        timeline: &'a Timeline<'a>,
        runner: &Runner,
        eager: usize,
        batch: usize,
    ) -> Self {
        let decayed = if batch == 1 { Decayed::new(descent, runner, eager) } else { None };
        let mut stepper = Self {
            descent,
            timeline,
            eager: Working::for_batches(descent, runner, eager),
            shifts: descent.coordinates.shifts.iter().take(eager).copied().collect(),
            sums: vec![0.0; eager],
            intercept: 0.0,
            lazy: (eager..runner.position.len())
                .filter(|_| decayed.is_none())
                .map(|index| Lazy::new(descent, runner, index))
                .collect(),
            touched: Vec::new(),
            decayed,
            step: 0,
        };
        stepper.find_intercept();
        stepper
    }

    #[inline(always)]
    fn find_intercept(&mut self) {
        let terms = self.shifts.iter().zip(&*self.eager.position);
        self.intercept =
            self.eager.position[0] + terms.map(|(shift, position)| shift * position).sum::<f64>();
    }

    /// The entries of eager coordinates, and the others.
    #[inline(always)]
    fn split<'e>(&self, entries: &'e [Entry]) -> (&'e [Entry], &'e [Entry]) {
        entries.split_at(entries.iter().take_while(|&&(index, _)| index < self.sums.len()).count())
    }

    /// z for a row of the design: 1, the `dense` columns, and sparse `entries`. Their coordinates
    /// join the batch.
    #[inline(always)]
    fn hypothesis(&mut self, dense: &[f64], entries: &[Entry]) -> f64 {
        let (first_lazy, position) = (self.sums.len(), &*self.eager.position);
        let (eager, lazy) = self.split(entries);
        let eager = dense.iter().copied().enumerate().skip(1).chain(eager.iter().copied());
        let mut z =
            self.intercept + eager.map(|(index, value)| value * position[index]).sum::<f64>();
        if let Some(decayed) = &mut self.decayed {
            return z + decayed.hypothesis(lazy);
        }
        let known = self.touched.len();
        for &(index, _) in lazy {
            if self.lazy[index - first_lazy].steps as usize <= self.step {
                self.touched.push(index - first_lazy);
            }
        }
        Lazy::catch_up(&mut self.lazy, &self.touched[known..], self.timeline, self.step);
        for &(index, value) in lazy {
            let coordinate = &mut self.lazy[index - first_lazy];
            coordinate.steps = self.step as u32 + 1;
            z += value * coordinate.position;
        }
        z
    }

    /// Adds that row, times its `residual`, to the batch's sums.
    #[inline(always)]
    fn add_row(&mut self, dense: &[f64], entries: &[Entry], residual: f64) {
        self.sums.iter_mut().zip(dense).for_each(|(sum, value)| *sum += residual * value);
        let (first_lazy, (eager, lazy)) = (self.sums.len(), self.split(entries));
        for &(index, value) in eager {
            self.sums[index] += residual * value;
        }
        if let Some(decayed) = &mut self.decayed {
            return decayed.advance(&self.descent.steps[self.step], lazy, residual);
        }
        for &(index, value) in lazy {
            self.lazy[index - first_lazy].sum += residual * value;
        }
    }

    /// Takes the step for a batch of this many rows.
    #[inline(always)]
    fn advance(&mut self, rows: usize) {
        let (step, residuals) = (&self.descent.steps[self.step], self.sums[0]);
        self.sums.iter_mut().zip(&self.shifts).for_each(|(sum, shift)| *sum += shift * residuals);
        self.eager.advance(step, &mut self.sums, rows);
        self.find_intercept();
        for &index in &self.touched {
            self.lazy[index].advance(step, rows);
        }
        self.touched.clear();
        self.step += 1;
    }

    #[inline(always)]
    fn store(mut self, runner: &mut Runner) {
        self.eager.store(runner);
        if let Some(decayed) = self.decayed {
            return decayed.store(runner, self.step);
        }
        self.touched.extend(0..self.lazy.len());
        Lazy::catch_up(&mut self.lazy, &self.touched, self.timeline, self.step);
        (self.sums.len()..)
            .zip(&self.lazy)
            .for_each(|(index, coordinate)| coordinate.store(runner, index));
    }
}
