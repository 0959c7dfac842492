//! Steps of descent that stay on the device, with one readback at the end of a call.
//!
//! | Batch | A step is |
//! |---|---|
//! | All rows | a pass, then `update.wgsl` |
//! | Large | `shuffle.wgsl` into a window, a pass over that, then `update.wgsl` |
//! | Small | one of many in a dispatch of `steps.wgsl`, after `shuffle.wgsl` |
//! | Of sparse rows | see `sparse/steps.rs` |

use wgpu::Buffer;

use super::context::{Dispatch, Gpu};
use super::geometry::{Geometry, WORKGROUP};
use super::layouts::{
    Clock, Coordinate, Shuffle, Span, StepRule, Update, Vec4, pack, pack_with, unpack,
};
use super::pass::{Pass, Purpose};
use super::shaders::{Kernel, Stage};
use super::shards::{Shard, Shards};
use crate::backend::lazy::Timeline;
use crate::backend::{Batches, Descent, Runner, Step};
use crate::error::Result;
use crate::loss::Criterion;
use crate::parallel::pieces;

/// The bytes that one submit reads, at most, unless a single dispatch reads more.
const SUBMIT_BYTES: usize = 1 << 31;

/// The vec4s of a model that one workgroup updates.
const UPDATE_SHARE: usize = 2 * WORKGROUP as usize;

/// The state of some runners on the device, for one call.
pub(super) struct Trip<'a> {
    pub gpu: &'a Gpu,
    pub shards: &'a Shards,
    pub descent: &'a Descent<'a>,
    pub runners: &'a [Runner],
    pub rules: Buffer,
    pub coordinates: Buffer,
    clocks: Buffer,
    history: Buffer,
}

/// The kernel for many steps a dispatch, if batches of this size and width suit it: one workgroup
/// should get through a batch sooner than a pass's several dispatches would.
pub(super) fn steps_kernel(
    loss: Criterion,
    vecs: usize,
    batch: usize,
    subgroups: bool,
) -> Option<Kernel> {
    let lanes = (vecs + 1)
        .div_ceil(if vecs < 32 { 1 } else { 2 })
        .next_power_of_two()
        .min(WORKGROUP as usize);
    let geometry = Geometry { lanes: lanes as u32, subgroups, ..Geometry::for_width(1) };
    let share = geometry.share(vecs + 1);
    (loss.outputs == 1 && share <= 2 && batch <= 16 * 4 * geometry.teams()).then(|| Kernel {
        vecs: share as u32,
        ..Kernel::shaped(Stage::Steps(loss.loss), &geometry, 1)
    })
}

impl<'a> Trip<'a> {
    pub fn new(
        gpu: &'a Gpu,
        shards: &'a Shards,
        descent: &'a Descent<'a>,
        runners: &'a [Runner],
    ) -> Self {
        let [penalties, l1] = [&descent.coordinates.penalties, &descent.coordinates.l1]
            .map(|all| all.mapv(|penalty| penalty.min(f32::MAX.into())));
        let [epsilon, shift, penalty, l1] =
            [descent.epsilons, &descent.coordinates.shifts, &penalties, &l1]
                .map(|values| pack(values));
        let mut state = Vec::new();
        for runner in runners {
            let rates = descent.rates * runner.learning_rate;
            let [position, first, second, rate] =
                [&runner.position, &runner.first, &runner.second, &rates]
                    .map(|values| pack(values));
            state.extend((0..=shards.vecs).map(|j| Coordinate {
                position: position[j],
                first: first[j],
                second: second[j],
                excursions: Vec4::default(),
                anchor: position[j],
                rate: rate[j],
                epsilon: epsilon[j],
                shift: shift[j],
                penalty: penalty[j],
                l1: l1[j],
            }));
        }
        let rule = |(step, elapsed): (&Step, f64)| StepRule {
            elapsed: elapsed as f32,
            rate: step.rate as f32,
            trust: step.trust as f32,
            momentum: step.momentum as f32,
            direct: step.direct as f32,
            carry: step.carry as f32,
            memory: step.memory as f32,
            weight: step.weight as f32,
            ceiling: step.ceiling as f32,
        };
        // One more rule holds the time at the end.
        let timed =
            descent.steps.iter().chain([&Step::PLAIN]).zip(Timeline::new(descent.steps).elapsed);
        Self {
            rules: gpu.storage(&timed.map(rule).collect::<Vec<_>>()),
            coordinates: gpu.storage(&state),
            clocks: gpu.zeros::<Clock>(runners.len()),
            history: gpu.zeros::<Vec4>(descent.steps.len() * runners.len()),
            gpu,
            shards,
            descent,
            runners,
        }
    }

    /// Steps on all rows. Returns each runner's cost before each step.
    pub fn on_all_rows(&self, pass: &Pass) -> Result<Vec<Vec<f64>>> {
        self.start(pass);
        self.take_steps(pass, self.shards, &[], self.descent.steps.len())?;
        self.costs(|_| self.shards.all.len())
    }

    /// Steps on batches that are each worth a pass.
    pub fn in_large_batches(&self, purpose: Purpose, batches: &Batches) -> Result<()> {
        let rows = batches.positions(self.descent.steps.len()).len();
        let (whole, rest) = (rows / batches.size, rows % batches.size);
        let mut shards_of_step = Vec::new();
        let mut previous: Option<Pass> = None;
        for (size, steps) in
            [(batches.size, whole), (rest, rest.min(1))].into_iter().filter(|&(_, steps)| steps > 0)
        {
            let window = Shards::allocate(
                self.gpu,
                size,
                self.shards.width,
                self.shards.storage,
                (self.shards.labels, purpose.loss.outputs),
            )?;
            let pass = Pass::new(self.gpu, &window, purpose, previous.take());
            if shards_of_step.is_empty() {
                self.start(&pass);
            }
            let shuffles: Vec<_> =
                window.all.iter().flat_map(|part| self.shuffles(batches, part)).collect();
            self.take_steps(&pass, &window, &shuffles, steps)?;
            shards_of_step.extend(std::iter::repeat_n(window.all.len(), steps));
            previous = Some(pass);
        }
        self.costs(|step| shards_of_step[step]).map(drop)
    }

    /// Steps on small batches, with `kernel` from [`steps_kernel`].
    pub fn in_small_batches(&self, kernel: Kernel, batches: &Batches) -> Result<()> {
        let (gpu, rows) = (self.gpu, batches.positions(self.descent.steps.len()).len());
        // A sum over a workgroup loops up to 34 times, and an invocation may loop 65,535 times.
        let tiles = batches.size.div_ceil(4 * (WORKGROUP / kernel.lanes) as usize);
        let steps = (40_000 / (36 * (tiles + kernel.vecs as usize)))
            .min(self.shards.piece_rows(gpu) / batches.size)
            .max(1);
        let window = Shard::allocate(
            gpu,
            0..(steps * batches.size).min(rows),
            self.shards.row_bytes(),
            self.shards.labels,
        );
        let shuffles = self.shuffles(batches, &window);
        let stepping = |rows: usize| {
            let span = Span::new(rows, self.shards.vecs, rows.div_ceil(batches.size), batches.size)
                .with(self.descent.loss);
            let buffers = [&self.rules, &self.coordinates, &self.clocks, &window.x, &window.y];
            gpu.dispatch(
                kernel.reading(self.shards.storage).labelled(self.shards.labels),
                span,
                &buffers,
                self.runners.len() * WORKGROUP as usize,
            )
        };
        let (whole, rest) = (stepping(window.rows.len()), rows % window.rows.len());
        for windows in pieces(0..rows / window.rows.len(), 16) {
            gpu.submit(windows.flat_map(|_| shuffles.iter().chain([&whole])))?;
        }
        if rest > 0 {
            gpu.submit(shuffles.iter().chain([&stepping(rest)]))?;
        }
        let clocks = gpu.read::<Clock>(&self.clocks, self.runners.len())?;
        if clocks.iter().any(|clock| clock.rows as usize != rows) {
            return Err(gpu.unfinished());
        }
        Ok(())
    }

    /// The runners as they now stand.
    pub fn finish(&self) -> Result<Vec<Runner>> {
        let size = self.shards.vecs + 1;
        let state = self.gpu.read::<Coordinate>(&self.coordinates, self.runners.len() * size)?;
        let read = |(runner, state): (&Runner, &[Coordinate])| {
            let field = |of: fn(&Coordinate) -> Vec4| {
                unpack(&state.iter().map(of).collect::<Vec<_>>(), self.shards.width)
            };
            Runner {
                learning_rate: runner.learning_rate,
                position: field(|coordinate| coordinate.position),
                first: field(|coordinate| coordinate.first),
                second: field(|coordinate| coordinate.second),
                excursions: field(|coordinate| coordinate.excursions),
            }
        };
        Ok(self.runners.iter().zip(state.chunks(size)).map(read).collect())
    }

    fn start(&self, pass: &Pass) {
        let models: Vec<_> = self
            .runners
            .iter()
            .flat_map(|runner| {
                pack_with(
                    &self.descent.coordinates.model(&runner.position),
                    self.descent.loss.fold,
                    None,
                )
            })
            .collect();
        pass.start(self.gpu, self.shards, &models);
    }

    /// `steps` times: `before`, a pass over `rows`, and the update.
    fn take_steps(
        &self,
        pass: &Pass,
        rows: &Shards,
        before: &[Dispatch],
        steps: usize,
    ) -> Result<()> {
        let (gpu, count, helpers) = (self.gpu, self.runners.len(), rows.vecs / UPDATE_SHARE);
        let helped = gpu.zeros::<Vec4>(count * helpers);
        let buffers = [
            &self.rules,
            &self.coordinates,
            &self.clocks,
            &pass.totals,
            &pass.models,
            &self.history,
            &helped,
        ];
        let updating = |helping: bool| {
            let plan = Update {
                rows: rows.rows() as u32,
                vecs: rows.vecs as u32,
                models: count as u32,
                share: UPDATE_SHARE as u32,
                helpers: helpers as u32,
                helping: helping.into(),
            };
            let workgroups = count * if helping { helpers } else { 1 };
            (workgroups > 0).then(|| {
                gpu.dispatch(
                    Kernel::plain(Stage::Update),
                    plan,
                    &buffers,
                    workgroups * WORKGROUP as usize,
                )
            })
        };
        let update: Vec<_> = [true, false].into_iter().filter_map(updating).collect();
        if let [dispatches] = &pass.by_shard[..] {
            let together = (SUBMIT_BYTES / rows.all[0].x.size() as usize).clamp(1, 512);
            return pieces(0..steps, together).try_for_each(|steps| {
                gpu.submit(steps.flat_map(|_| before.iter().chain(dispatches).chain(&update)))
                    .map(drop)
            });
        }
        // A shard is as much as a submit should hold, to stay clear of watchdogs.
        let submits = [before]
            .into_iter()
            .chain(pass.by_shard.iter().map(Vec::as_slice))
            .chain([&update[..]]);
        (0..steps)
            .flat_map(|_| submits.clone())
            .try_for_each(|dispatches| gpu.submit(dispatches).map(drop))
    }

    /// Reads the history, and checks that each step summed all of its `shards`.
    fn costs(&self, shards: impl Fn(usize) -> usize) -> Result<Vec<Vec<f64>>> {
        let count = self.runners.len();
        let mut costs = vec![Vec::new(); count];
        for (index, header) in self
            .gpu
            .read::<Vec4>(&self.history, self.descent.steps.len() * count)?
            .into_iter()
            .enumerate()
        {
            self.gpu.check_receipt(header, shards(index / count))?;
            costs[index % count].push(header[1].into());
        }
        Ok(costs)
    }

    /// The dispatches that fill `window`, whose rows are positions relative to the current step's.
    fn shuffles(&self, batches: &Batches, window: &Shard) -> Vec<Dispatch> {
        let (vecs, kernel) = (
            self.shards.vecs,
            Kernel::plain(Stage::Shuffle).reading(self.shards.storage).labelled(self.shards.labels),
        );
        let from = |source: &Shard| {
            let shuffle = Shuffle {
                first: (batches.first + window.rows.start) as u32,
                rows: window.rows.len() as u32,
                ..shuffle_from(source, vecs, batches)
            };
            let buffers = [&self.clocks, &source.x, &source.y, &window.x, &window.y];
            self.gpu.dispatch(kernel, shuffle, &buffers, window.rows.len() * vecs)
        };
        self.shards.all.iter().map(from).collect()
    }
}

/// How to take `batches`, one at a time, from `source`.
pub(super) fn shuffle_from(source: &Shard, vecs: usize, batches: &Batches) -> Shuffle {
    let order = batches.order;
    Shuffle {
        key: order.key.unwrap_or_default(),
        grid: order.grid,
        shuffled: order.key.is_some().into(),
        all_rows: order.rows,
        first: batches.first as u32,
        batch: batches.size as u32,
        rows: batches.size as u32,
        vecs: vecs as u32,
        source_first: source.rows.start as u32,
        source_rows: source.rows.len() as u32,
    }
}
