//! Mini-batch steps. Steps cannot run side by side, so the other threads fetch and scale the next
//! window of shuffled rows meanwhile, and several models share each window.

use std::array;
use std::ops::Range;

use fearless_simd::{Simd, dispatch};
use ndarray::ArrayView2;
use rayon::prelude::*;

use super::Cpu;
use super::kernels::{Lines, TEAM, combine, dots};
use super::tiles::lanes;
use crate::aligned::Aligned;
use crate::backend::descent::Working;
use crate::backend::{Batches, Descent, Runner};
use crate::data::Rows;
use crate::float::Float;
use crate::loss::{Criterion, softmax};
use crate::parallel::pieces;

/// A window stays in the second-level cache, and a tile of it in the first.
const WINDOW_BYTES: usize = 1 << 19;
const TILE_BYTES: usize = 1 << 14;

/// Shuffled rows as [1, u + shift], padded to whole vectors, with their targets.
struct Window<T> {
    design: Aligned<T>,
    targets: Vec<T>,
    /// Each row's weight and offset. Both are empty if rows have only targets.
    extras: [Vec<T>; 2],
    positions: Range<usize>,
}

/// A model and its gradient, which is kept because a batch may span windows.
type Member<T> = (Working<T>, Aligned<T>);

/// The steps of the models that one thread takes.
struct Stepper<T> {
    models: Vec<Member<T>>,
    /// For each model in turn, a value for each row of a tile.
    z: Aligned<T>,
    losses: Aligned<T>,
    /// The positions of the current batch, and its step.
    batch: Range<usize>,
    step: usize,
}

impl Cpu<'_> {
    pub(super) fn step_through<T: Float>(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) {
        let stride = (self.frame.width() + 1).next_multiple_of(lanes::<T>(self.level));
        let all = batches.positions(descent.steps.len());
        let rows_in =
            |bytes: usize| (bytes / (stride * size_of::<T>())).max(1).next_multiple_of(16);
        let (window_rows, tile_rows) = (rows_in(WINDOW_BYTES).min(all.len()), rows_in(TILE_BYTES));
        let zeros = Aligned::<T>::zeros(stride);
        let mut offsets = Aligned::<T>::padded(&descent.coordinates.shifts, stride);
        offsets[0] = T::of(1.0);
        let stepper = |runners: &[Runner]| Stepper {
            models: runners
                .iter()
                .map(|runner| {
                    (Working::for_batches(descent, runner, stride), Aligned::zeros(stride))
                })
                .collect(),
            z: Aligned::zeros(tile_rows * runners.len()),
            losses: Aligned::zeros(tile_rows * runners.len()),
            batch: batches.positions(1),
            step: 0,
        };
        let a_thread = runners
            .len()
            .div_ceil(rayon::current_num_threads())
            .next_multiple_of(descent.loss.outputs);
        let mut steppers: Vec<Stepper<T>> = runners.chunks(a_thread).map(stepper).collect();
        let new_window = || Window {
            design: Aligned::zeros(window_rows * stride),
            targets: vec![T::of(0.0); window_rows],
            extras: [(); 2]
                .map(|()| vec![T::of(0.0); if self.frame.labels > 1 { window_rows } else { 0 }]),
            positions: 0..0,
        };
        let (mut current, mut next) = (new_window(), new_window());

        rayon::scope(|_| {
            for positions in
                pieces(all.clone(), window_rows).chain(std::iter::once(all.end..all.end))
            {
                next.positions = positions;
                let run = |stepper: &mut Stepper<T>| {
                    dispatch!(self.level, simd => stepper.run(simd, descent, batches, &current, &zeros));
                };
                rayon::join(
                    || steppers.par_iter_mut().for_each(run),
                    || self.fill_window(&mut next, batches, &offsets, descent.loss),
                );
                std::mem::swap(&mut current, &mut next);
            }
        });
        let models = steppers.iter().flat_map(|stepper| &stepper.models);
        models.zip(runners).for_each(|((state, _), runner)| state.store(runner));
    }

    fn fill_window<T: Float>(
        &self,
        window: &mut Window<T>,
        batches: &Batches,
        offsets: &[T],
        loss: Criterion,
    ) {
        #[inline(always)]
        fn offset<T: Float>(design: &mut [T], offsets: &[T]) {
            for row in design.chunks_mut(offsets.len()) {
                row[0] = T::of(0.0);
                for (value, &offset) in row.iter_mut().zip(offsets) {
                    *value += offset;
                }
            }
        }
        let (stride, count, first) =
            (offsets.len(), window.positions.len(), window.positions.start);
        let task_rows = count.div_ceil(8).max(4);
        let tasks = window.design[..count * stride]
            .par_chunks_mut(task_rows * stride)
            .zip(window.targets[..count].par_chunks_mut(task_rows));
        tasks.enumerate().for_each(|(task, (design, targets))| {
            let start = first + task * task_rows;
            let mut rows: Vec<u32> = (start as u32..).take(targets.len()).collect();
            dispatch!(self.level, _simd => batches.order.permute(&mut rows));
            let rows = Rows::Listed(rows.into_iter().map(|row| row as usize).collect());
            self.copy_targets(&rows, targets);
            self.copy_features(&rows, design, stride, 1);
            dispatch!(self.level, _simd => offset(design, offsets));
        });
        if let (true, [weights, offsets]) = (self.frame.labels > 1, &mut window.extras) {
            let rows = Rows::Listed(
                window.positions.clone().map(|position| batches.order.row(position)).collect(),
            );
            offsets.fill(T::of(0.0));
            self.copy_weights(&rows, loss, weights);
            self.add_offsets(&rows, loss, offsets);
        }
    }
}

impl<T: Float> Stepper<T> {
    #[inline(always)]
    fn run<S: Simd>(
        &mut self,
        simd: S,
        descent: &Descent<'_>,
        batches: &Batches,
        window: &Window<T>,
        zeros: &[T],
    ) {
        let (stride, mut at, models) = (zeros.len(), window.positions.start, &mut self.models[..]);
        let (all_z, all_losses, design) = (&mut *self.z, &mut *self.losses, &*window.design);
        let tile_rows = all_z.len() / models.len();
        while at < window.positions.end {
            let first = at - window.positions.start;
            let count = tile_rows.min(self.batch.end.min(window.positions.end) - at);
            let rows = &design[first * stride..][..count * stride];
            let view = ArrayView2::from_shape((count, stride), rows).expect("just sized");
            // The window was filled on other cores, so the rows that follow are fetched ahead.
            let lines = Lines { view, ahead: (count.max(8) * stride * size_of::<T>()) as isize };

            // A step is a chain of waits. Taking each link for all models lets the waits overlap.
            let (z, losses) =
                (&mut all_z[..count * models.len()], &mut all_losses[..count * models.len()]);
            if count == 1 {
                // Filling or copying one value through a call would take longer than its work.
                for (z, loss) in z.iter_mut().zip(&mut *losses) {
                    (*z, *loss) = (T::of(0.0), window.targets[first]);
                }
            } else {
                z.fill(T::of(0.0));
                for own in losses.chunks_mut(count) {
                    own.copy_from_slice(&window.targets[first..first + count]);
                }
            }
            let (teams, others) = models.as_chunks_mut::<TEAM>();
            let in_teams = teams.len() * TEAM * count;
            for (k, team) in teams.iter().enumerate() {
                add_hypothesis(simd, lines, zeros, team, &mut z[k * TEAM * count..]);
            }
            for (k, model) in others.iter().enumerate() {
                add_hypothesis(
                    simd,
                    lines,
                    zeros,
                    array::from_ref(model),
                    &mut z[in_teams + k * count..],
                );
            }
            let [weights, offsets] =
                window.extras.each_ref().map(|extras| extras.get(first..first + count));
            if let Some(offsets) = offsets {
                z.iter_mut().zip(offsets.iter().cycle()).for_each(|(z, &offset)| *z += offset);
            }
            match descent.loss.outputs {
                1 => descent.loss.apply(z, losses),
                classes => {
                    for (z, targets) in
                        z.chunks_mut(classes * count).zip(losses.chunks_mut(classes * count))
                    {
                        softmax::apply(
                            &mut z.chunks_mut(count).collect::<Vec<_>>(),
                            |z| z,
                            &mut targets[..count],
                        );
                    }
                }
            }
            if let Some(weights) = weights {
                z.iter_mut().zip(weights.iter().cycle()).for_each(|(z, &weight)| *z *= weight);
            }
            for (k, team) in teams.iter_mut().enumerate() {
                add_gradient(simd, lines, zeros, team, &z[k * TEAM * count..]);
            }
            for (k, model) in others.iter_mut().enumerate() {
                add_gradient(
                    simd,
                    lines,
                    zeros,
                    array::from_mut(model),
                    &z[in_teams + k * count..],
                );
            }

            at += count;
            if at == self.batch.end {
                for (state, gradient) in &mut *models {
                    state.advance(&descent.steps[self.step], gradient, self.batch.len());
                }
                self.batch = Batches { first: at, ..*batches }.positions(1);
                self.step += 1;
            }
        }
    }
}

/// Adds each model's hypothesis on `lines` to its part of `z`.
#[inline(always)]
fn add_hypothesis<S: Simd, T: Float, const M: usize>(
    simd: S,
    lines: Lines<'_, T>,
    zeros: &[T],
    team: &[Member<T>; M],
    mut z: &mut [T],
) {
    let parts = array::from_fn(|_| z.split_off_mut(..lines.view.nrows()).expect("one for each"));
    let positions = array::from_fn(|m| &*team[m].0.position);
    dots::<S, T, T, true, M>(simd, lines, zeros, positions, parts);
}

/// Adds to each model's gradient that of `lines`, from its part of `residuals`.
#[inline(always)]
fn add_gradient<S: Simd, T: Float, const M: usize>(
    simd: S,
    lines: Lines<'_, T>,
    zeros: &[T],
    team: &mut [Member<T>; M],
    residuals: &[T],
) {
    let parts = array::from_fn(|m| &residuals[m * lines.view.nrows()..]);
    let gradients = team.each_mut().map(|(_, gradient)| &mut **gradient);
    combine::<S, T, T, true, M>(simd, lines.fetching_other_half(), zeros, parts, gradients);
}
