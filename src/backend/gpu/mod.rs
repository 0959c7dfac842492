//! The GPU back end. Only this module names wgpu.

mod adapter;
mod context;
mod curvature;
mod descent;
mod geometry;
mod layouts;
mod pass;
mod planes;
mod resident;
#[cfg(test)]
mod shader_tests;
mod shaders;
mod shards;
mod sparse;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod traffic;

use std::sync::{Arc, Mutex, PoisonError};

pub use adapter::Adapter;
pub use context::Gpu;
use descent::{Trip, steps_kernel};
pub use geometry::Geometry;
use geometry::WORKGROUP;
use layouts::{Entry, Span, Vec4, pack_with};
use ndarray::{Array1, Array2, ArrayRef1};
use pass::{MOST_TRIPS, Pass, Purpose};
use shaders::{Kernel, Stage};
use shards::{Shard, Shards, row_bytes};
pub use wgpu;

use super::{Backend, Batches, Block, Descent, Precision, Runner, Storage};
use crate::coordinates::Sums;
use crate::data::{Frame, Names, Recipe, Rows, Source};
use crate::error::Result;
use crate::loss::{Criterion, Weighting};

/// How the message of a GPU's failure ends.
pub(crate) const REMEDY: &str = "; use the CPU device";

/// A data set in a GPU's memory, scaled and in f32 or f16.
pub(crate) struct GpuData {
    gpu: Gpu,
    shards: Arc<Shards>,
    frame: Frame,
    /// The pass last used. Its buffers serve one caller at a time.
    pass: Mutex<Option<Pass>>,
}

impl GpuData {
    pub fn upload(gpu: &Gpu, source: &dyn Source, frame: &Frame, storage: Storage) -> Result<Self> {
        Ok(Self::new(gpu, Shards::upload(gpu, source, frame, storage)?.into(), frame.clone()))
    }

    /// About how much of a device's memory data with this frame takes.
    pub fn bytes(frame: &Frame, storage: Storage) -> usize {
        let a_row = match frame.is_sparse() {
            true => (3 * size_of::<Entry>()) as f64 * (frame.stored + 1.0),
            false => row_bytes(frame.width().div_ceil(4), storage) as f64,
        };
        (frame.rows() as f64 * (a_row + (frame.labels * size_of::<f32>()) as f64)) as usize
    }

    pub fn generate(gpu: &Gpu, recipe: &Recipe, rows: usize, names: &Names) -> Result<Self> {
        Self::from_raw(gpu, resident::generate(gpu, recipe, rows)?, names)
    }

    pub fn from_buffers(
        gpu: &Gpu,
        x: &wgpu::Buffer,
        y: &wgpu::Buffer,
        rows: usize,
        names: &Names,
    ) -> Result<Self> {
        Self::from_raw(gpu, resident::adopt(gpu, x, y, rows, names.features.len())?, names)
    }

    /// The same data, passed over with another geometry.
    pub fn with_geometry(&self, geometry: Geometry) -> Result<Self> {
        Ok(Self::new(&self.gpu.with_geometry(geometry)?, self.shards.clone(), self.frame.clone()))
    }

    fn from_raw(gpu: &Gpu, shards: Shards, names: &Names) -> Result<Self> {
        let frame = resident::standardise(gpu, &shards, names)?;
        Ok(Self::new(gpu, shards.into(), frame))
    }

    fn new(gpu: &Gpu, shards: Arc<Shards>, frame: Frame) -> Self {
        Self { gpu: gpu.clone(), shards, frame, pass: Mutex::default() }
    }

    /// The bytes of X on the device, padding included.
    pub fn stored_bytes(&self) -> usize {
        self.shards.all.iter().map(|shard| shard.x.size() as usize).sum()
    }

    /// Reads X `times` times and does nothing else.
    pub fn read_through(&self, times: usize) -> Result<()> {
        let (gpu, a_load) = (&self.gpu, row_bytes(1, self.shards.storage));
        gpu.guarded(|| {
            let sums = gpu.zeros::<Vec4>(1);
            let read = |shard: &Shard| {
                let loads = (shard.x.size() as usize / a_load).max(1);
                let tiles = loads.div_ceil(8 * WORKGROUP as usize);
                let trips = tiles.div_ceil(2048).min(MOST_TRIPS);
                let span = Span::new(loads, 1, tiles.div_ceil(trips), trips);
                let threads = (span.parts * WORKGROUP) as usize;
                gpu.dispatch(
                    Kernel::plain(Stage::Read).reading(self.shards.storage),
                    span,
                    &[&shard.x, &sums],
                    threads,
                )
            };
            let reads: Vec<_> = self.shards.all.iter().map(read).collect();
            gpu.submit((0..times).flat_map(|_| &reads))?;
            gpu.read::<Vec4>(&sums, 1).map(drop)
        })
    }

    /// Runs `work` for up to `models` models at a time.
    fn run<T>(
        &self,
        loss: Criterion,
        models: usize,
        work: impl Fn(Purpose) -> Result<T>,
    ) -> Result<T> {
        let geometry = self.gpu.geometry(self.shards.vecs, models);
        let most = (planes::MOST_MODELS / loss.outputs).max(1) * loss.outputs;
        self.gpu.or_without_subgroups(|allowed| {
            let geometry = Geometry { subgroups: geometry.subgroups && allowed, ..geometry };
            work(Purpose {
                loss,
                models: models.min(most),
                geometry,
                storage: self.shards.storage,
                labels: self.shards.labels,
                moments: false,
            })
        })
    }

    /// Runs `work` on a pass, which is kept for the next call unless it fails.
    fn with_pass<T>(
        &self,
        loss: Criterion,
        models: usize,
        work: impl Fn(&Pass) -> Result<T>,
    ) -> Result<T> {
        self.run(loss, models, |purpose| {
            let mut kept = self.pass.lock().unwrap_or_else(PoisonError::into_inner);
            let pass = kept.take().filter(|pass| pass.purpose == purpose);
            let pass = pass.unwrap_or_else(|| Pass::new(&self.gpu, &self.shards, purpose, None));
            let result = work(&pass)?;
            *kept = Some(pass);
            Ok(result)
        })
    }
}

impl Backend for GpuData {
    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        self.with_pass(loss, models.len(), |pass| {
            let mut all = Vec::with_capacity(models.len());
            for (group, folds) in
                models.chunks(pass.purpose.models).zip(folds.chunks(pass.purpose.models))
            {
                let packed: Vec<_> = group
                    .iter()
                    .zip(folds)
                    .flat_map(|(model, &fold)| pack_with(model, fold, None))
                    .collect();
                all.extend(pass.sums(&self.gpu, &self.shards, &packed)?);
            }
            Ok(all)
        })
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let (gpu, shards) = (&self.gpu, &*self.shards);
        self.run(loss, 1, |purpose| {
            curvature::curvature(gpu, shards, purpose, model, rows, weighting)
        })
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let sums = self.run(loss, 2, |purpose| {
            let pass =
                Pass::new(&self.gpu, &self.shards, Purpose { moments: true, ..purpose }, None);
            pass.sums(
                &self.gpu,
                &self.shards,
                &pack_with(model, loss.fold, Some(weighting)).repeat(2),
            )
        })?;
        Ok(ndarray::stack![ndarray::Axis(1), sums[0].gradient, sums[1].gradient])
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.shards.gather(&self.gpu, rows)
    }

    fn descend(&self, descent: &Descent<'_>, runners: &mut [Runner]) -> Result<Vec<Vec<f64>>> {
        let (reached, costs) = self.with_pass(descent.loss, runners.len(), |pass| {
            let (mut reached, mut costs) = (Vec::new(), Vec::new());
            for group in runners.chunks(pass.purpose.models) {
                let trip = Trip::new(&self.gpu, &self.shards, descent, group);
                costs.extend(trip.on_all_rows(pass)?);
                reached.extend(trip.finish()?);
            }
            Ok((reached, costs))
        })?;
        runners.clone_from_slice(&reached);
        Ok(costs)
    }

    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        let reached = self.run(descent.loss, runners.len(), |purpose| {
            if self.frame.is_sparse() {
                let trip = Trip::new(&self.gpu, &self.shards, descent, runners);
                trip.in_sparse_batches(&self.frame, batches, purpose.geometry.subgroups)?;
                return trip.finish();
            }
            let small = steps_kernel(
                descent.loss,
                self.shards.vecs,
                batches.size,
                purpose.geometry.subgroups,
            );
            let mut reached = Vec::new();
            for group in
                runners.chunks(if small.is_some() { runners.len() } else { purpose.models })
            {
                let trip = Trip::new(&self.gpu, &self.shards, descent, group);
                match small {
                    Some(kernel) => trip.in_small_batches(kernel, batches)?,
                    None => trip.in_large_batches(purpose, batches)?,
                }
                reached.extend(trip.finish()?);
            }
            Ok(reached)
        })?;
        runners.clone_from_slice(&reached);
        Ok(())
    }

    fn values_a_call(&self) -> usize {
        match self.gpu.adapter().class {
            "discrete" => 1 << 32,
            "software" => 1 << 24,
            _ => 1 << 29,
        }
    }
}
