//! Mini-batch steps on sparse shards, with `shaders/sparse/steps.wgsl`.

use crate::backend::Batches;
use crate::backend::gpu::descent::{Trip, shuffle_from};
use crate::backend::gpu::geometry::WORKGROUP;
use crate::backend::gpu::layouts::{Span, SparseSteps, packed_index};
use crate::backend::gpu::shaders::{Kernel, Stage};
use crate::backend::gpu::shards::Shard;
use crate::data::Frame;
use crate::error::Result;
use crate::loss::Loss;
use crate::parallel::pieces;

/// Twins: `shaders/sparse/steps.wgsl`.
const SCATTER: u32 = 1;
const UPDATE: u32 = 2;
const FINISH: u32 = 4;
const HYPOTHESIS: u32 = 8;
const WORDS: usize = 9;
const FRONT: usize = 3;

const THREADS: usize = WORKGROUP as usize;

/// The kernel whose lanes suit rows of `mean` entries, and leave a lane few of the `longest`'s.
pub(in crate::backend::gpu) fn steps_kernel(
    loss: Loss,
    mean: usize,
    longest: usize,
    subgroups: bool,
) -> Kernel {
    let lanes = mean.clamp(4, 32).max(longest / 256).next_power_of_two().min(THREADS);
    Kernel { lanes: lanes as u32, subgroups, ..Kernel::plain(Stage::SparseSteps(loss)) }
}

impl Trip<'_> {
    pub(in crate::backend::gpu) fn in_sparse_batches(
        &self,
        frame: &Frame,
        batches: &Batches,
        subgroups: bool,
    ) -> Result<()> {
        let (gpu, shards, descent, models) =
            (self.gpu, self.shards, self.descent, self.runners.len());
        let longest = shards
            .all
            .iter()
            .flat_map(|shard| &shard.sparse)
            .map(|sparse| sparse.longest_row)
            .max()
            .unwrap_or(0);
        let kernel = steps_kernel(descent.loss.loss, frame.stored as usize, longest, subgroups)
            .labelled(frame.labels);
        let eager = packed_index(descent.eager_coordinates(frame) - 1) / 4 + 1;

        // The trips that one workgroup would take over a batch, and over the eager coordinates.
        let (row_trips, eager_trips) =
            (batches.size.div_ceil(THREADS / kernel.lanes as usize), eager.div_ceil(THREADS));
        // A sum over a workgroup loops up to 34 times, and an invocation may loop 65,535 times.
        let together =
            40_000 / (row_trips * (3 * longest / kernel.lanes as usize + 50) + eager_trips + 80);
        let is_coupled = descent.loss.outputs > 1;
        let alone = !is_coupled
            && shards.all.len() == 1
            && row_trips <= 8
            && eager_trips <= 8
            && together > 0;
        let parts = if alone { 1 } else { row_trips.max(eager_trips).min(THREADS) };

        let a_model = FRONT + WORDS * (shards.vecs + 1);
        let (words, mut intercepts) =
            (gpu.zeros::<u32>(models * a_model), vec![0.0; models * THREADS]);
        for (own, runner) in intercepts.iter_mut().step_by(THREADS).zip(self.runners) {
            *own = descent.coordinates.model(&runner.position)[0] as f32;
        }
        intercepts.resize(models * (THREADS + if is_coupled { batches.size } else { 0 }), 0.0);
        let (intercepts, all_steps) = (gpu.storage(&intercepts), descent.steps.len());
        let dispatch = |shard: &Shard, phases: u32, steps: usize, parts: usize| {
            let plan = SparseSteps {
                shuffle: shuffle_from(shard, shards.vecs, batches),
                span: Span::default().with(descent.loss),
                phases,
                steps: steps as u32,
                parts: parts as u32,
                models: models as u32,
                eager: eager as u32,
                all_steps: all_steps as u32,
            };
            let starts = &shard.sparse.as_ref().expect("the data is sparse").starts;
            let buffers =
                [&self.rules, starts, &shard.x, &shard.y, &self.coordinates, &words, &intercepts];
            gpu.dispatch(kernel, plan, &buffers, models * parts * THREADS)
        };

        let first = &shards.all[0];
        if alone {
            let (whole, rest) =
                (dispatch(first, SCATTER | UPDATE, together, 1), all_steps % together);
            pieces(0..all_steps / together, 16)
                .try_for_each(|turns| gpu.submit(turns.map(|_| &whole)).map(drop))?;
            gpu.submit(&(rest > 0).then(|| dispatch(first, SCATTER | UPDATE, rest, 1)))?;
        } else {
            let of_phase =
                |phase| shards.all.iter().map(move |shard| dispatch(shard, phase, 1, parts));
            let step: Vec<_> = [HYPOTHESIS, SCATTER, UPDATE]
                .into_iter()
                .skip(usize::from(!is_coupled))
                .flat_map(of_phase)
                .collect();
            pieces(0..all_steps, 256)
                .try_for_each(|steps| gpu.submit(steps.flat_map(|_| &step)).map(drop))?;
        }
        gpu.submit([&dispatch(
            first,
            FINISH,
            0,
            (shards.vecs + 1).div_ceil(THREADS).min(THREADS),
        )])?;

        let expected = [all_steps, batches.positions(all_steps).len()];
        for model in 0..models {
            let front = gpu.read_from::<u32>(&words, model * a_model, FRONT)?;
            if [front[0], front[2]].map(|count| count as usize) != expected {
                return Err(gpu.unfinished());
            }
        }
        Ok(())
    }
}
