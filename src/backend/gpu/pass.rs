//! One pass over the shards, prepared once and submitted many times.

use wgpu::Buffer;

use super::context::{Dispatch, Gpu};
use super::geometry::{Geometry, WORKGROUP};
use super::layouts::{Span, Vec4, unpack};
use super::planes::{self, Planes};
use super::shaders::{Kernel, Stage};
use super::shards::{Shard, Shards};
use crate::backend::Storage;
use crate::coordinates::Sums;
use crate::error::Result;
use crate::loss::Criterion;

/// The most turns of a kernel's main loop. It keeps f32 sums short, and keeps all of an
/// invocation's loops far below the 65,535 turns at which Mesa 22 silently ends them.
pub(super) const MOST_TRIPS: usize = 64;

/// What a [`Pass`] is prepared for.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Purpose {
    pub loss: Criterion,
    pub models: usize,
    pub geometry: Geometry,
    pub storage: Storage,
    pub labels: usize,
    /// For sparse data: whether the last model's gradient is to be of the squares of X.
    pub moments: bool,
}

impl Purpose {
    /// The kernel that does a whole pass over dense rows of `vecs` vec4s, if one can.
    pub fn fused_kernel(&self, vecs: usize) -> Option<Kernel> {
        let Self { loss, models, geometry, storage, labels, .. } = *self;
        let shaped = Kernel::shaped(Stage::Fused(loss.loss), &geometry, models).labelled(labels);
        let (share, rows) = (geometry.share(vecs) as u32, geometry.rows_in_flight);
        (loss.outputs == 1 && models <= geometry.most_models(vecs)).then_some(Kernel {
            vecs: share,
            rows,
            storage,
            ..shaped
        })
    }

    /// The models that a kernel over planes takes at a time.
    pub fn group(&self) -> usize {
        self.models.div_ceil(self.models.div_ceil(planes::MOST_MODELS))
    }

    pub fn padded_models(&self) -> usize {
        self.models.next_multiple_of(self.group())
    }
}

pub(super) struct Pass {
    pub purpose: Purpose,
    pub models: Buffer,
    pub totals: Buffer,
    /// For each shard, the dispatches that add its sums to the totals.
    pub by_shard: Vec<Vec<Dispatch>>,
}

impl Pass {
    /// A pass that `follows` another of the same purpose takes over its models.
    pub fn new(gpu: &Gpu, shards: &Shards, purpose: Purpose, follows: Option<Self>) -> Self {
        let (vecs, length) = (shards.vecs, purpose.padded_models() * (shards.vecs + 1));
        let models = follows.map_or_else(|| gpu.zeros::<Vec4>(length), |earlier| earlier.models);
        let totals = gpu.zeros::<Vec4>(length);
        let by_shard = match purpose.fused_kernel(vecs).filter(|_| shards.all[0].sparse.is_none()) {
            Some(kernel) => fused(gpu, shards, purpose, kernel, [&models, &totals]),
            None => in_planes(gpu, shards, purpose, [&models, &totals]),
        };
        Self { purpose, models, totals, by_shard }
    }

    /// The sums of up to `purpose.models` packed models.
    pub fn sums(&self, gpu: &Gpu, shards: &Shards, models: &[Vec4]) -> Result<Vec<Sums>> {
        self.start(gpu, shards, models);
        for dispatches in &self.by_shard {
            gpu.submit(dispatches)?;
        }
        let totals = gpu.read::<Vec4>(&self.totals, models.len())?;
        let sums = |totals: &[Vec4]| {
            gpu.check_receipt(totals[0], shards.all.len())?;
            Ok(Sums { loss: totals[0][1].into(), gradient: unpack(totals, shards.width) })
        };
        totals.chunks(shards.vecs + 1).map(sums).collect()
    }

    /// Sets the models and clears the totals.
    pub fn start(&self, gpu: &Gpu, shards: &Shards, models: &[Vec4]) {
        gpu.write(&self.models, 0, models);
        gpu.write(&self.totals, 0, &vec![Vec4::default(); self.purpose.models * (shards.vecs + 1)]);
    }
}

fn fused(
    gpu: &Gpu,
    shards: &Shards,
    purpose: Purpose,
    kernel: Kernel,
    [models, totals]: [&Buffer; 2],
) -> Vec<Vec<Dispatch>> {
    let (geometry, length) = (purpose.geometry, purpose.models * (shards.vecs + 1));
    let span_of = |shard: &Shard| {
        // A part takes one tile of rows a trip.
        let tiles = shard.rows.len().div_ceil(geometry.teams() * geometry.rows_in_flight as usize);
        let trips = tiles.div_ceil(geometry.workgroups as usize).min(MOST_TRIPS);
        Span::new(shard.rows.len(), shards.vecs, tiles.div_ceil(trips), trips).with(purpose.loss)
    };
    let most_parts =
        shards.all.iter().map(|shard| span_of(shard).parts as usize).max().unwrap_or(1);
    let partials = gpu.zeros::<Vec4>(most_parts * length);
    let dispatches = |shard: &Shard| {
        let (span, buffers) = (span_of(shard), [&shard.x, &shard.y, models, &partials]);
        let parts = span.parts as usize;
        vec![
            gpu.dispatch(kernel, span, &buffers, parts * WORKGROUP as usize),
            reduce(gpu, &partials, parts, length, (totals, 0, 1)),
        ]
    };
    shards.all.iter().map(dispatches).collect()
}

fn in_planes(
    gpu: &Gpu,
    shards: &Shards,
    purpose: Purpose,
    [models, totals]: [&Buffer; 2],
) -> Vec<Vec<Dispatch>> {
    let sizes = || shards.all.iter().map(|shard| shard.rows.len());
    let planes = Planes::new(gpu, purpose, models, sizes().max().unwrap_or(1), shards.vecs);
    let most_parts = sizes()
        .map(|rows| planes.gradient_shape(rows).0)
        .max()
        .filter(|_| shards.all[0].sparse.is_none());
    let partials = gpu.zeros::<Vec4>(most_parts.unwrap_or(0) * purpose.group() * (shards.vecs + 1));
    let dispatches = |shard: &Shard| {
        let rows = shard.rows.len();
        let [hypothesis, gradient] = match &shard.sparse {
            Some(sparse) => sparse.products(&planes, totals),
            None => [
                planes.hypothesis(shard, rows).collect(),
                planes.gradient(shard, &partials, totals),
            ],
        };
        hypothesis
            .into_iter()
            .chain([planes.residuals(shard, rows)])
            .chain(gradient)
            .chain([planes.headers(rows, totals)])
            .collect()
    };
    shards.all.iter().map(dispatches).collect()
}

/// A dispatch of `shaders/reduce.wgsl`, for `parts` partial sums of `length` vec4s each. Their
/// totals lie `stride` apart from `first` on.
pub(super) fn reduce(
    gpu: &Gpu,
    partials: &Buffer,
    parts: usize,
    length: usize,
    (totals, first, stride): (&Buffer, usize, usize),
) -> Dispatch {
    let kernel = reduce_kernel(parts);
    let teams = (WORKGROUP / kernel.lanes) as usize;
    let span = Span {
        first: first as u32,
        stride: stride as u32,
        ..Span::new(0, length, parts, parts.div_ceil(4 * teams))
    };
    gpu.dispatch(kernel, span, &[partials, totals], length * teams)
}

/// Many parts want many threads on each vec4, so that no thread waits on a long chain of loads.
pub(super) fn reduce_kernel(parts: usize) -> Kernel {
    let teams = match parts {
        ..=16 => 1,
        17..=128 => 8,
        _ => 128,
    };
    Kernel { lanes: WORKGROUP / teams, ..Kernel::plain(Stage::Reduce) }
}
