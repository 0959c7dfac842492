//! Data that is made on a GPU, or is already there.

use super::{Dataset, Holding, Placement, Setup, gpu_name};
use crate::backend::fallback::{Failure, Fallback};
use crate::backend::gpu::{Gpu, GpuData, wgpu};
use crate::backend::readback::Readback;
use crate::backend::streamed::{Streamed, Worker};
use crate::backend::{Backend, Precision, Storage};
use crate::data::{Generated, MAX_COLUMNS, Names, Source, Synthetic, check_shape};
use crate::device::{Device, DeviceKind, Job};
use crate::error::{Error, Result};
use crate::memory::Budget;
use std::sync::Arc;
use std::time::Instant;

impl Dataset<'static> {
    /// Makes synthetic data on `device`. On a GPU it takes no host memory. Data that does not fit is
    /// made again for each pass.
    ///
    /// # Errors
    /// If a setting is out of range, or the GPU is missing or fails.
    pub fn generate(synthetic: &Synthetic, device: &Device) -> Result<Self> {
        Self::generate_for(synthetic, Placement::for_many_fits(device))
    }

    pub(crate) fn generate_for(
        synthetic: &Synthetic,
        mut placement: Placement<'_>,
    ) -> Result<Self> {
        let (started, source, rows) =
            (Instant::now(), Generated::new(synthetic, placement.budget)?, synthetic.rows);
        let job = Job {
            values: rows.saturating_mul(synthetic.columns),
            host_bytes: None,
            passes: placement.passes,
        };
        let (source, failure) = (Arc::new(source), Failure::default());
        let on_gpu = || {
            // A fit on f16 ends on the original values, which the host then has to have.
            let suits = |gpu: &Gpu| {
                placement.storage == Storage::F32
                    && synthetic.suits_a_gpu()
                    && placement.fits_on(gpu, source.bytes(0..rows), 0)
            };
            let Some(gpu) = placement.device.gpu_for(job)?.filter(suits) else { return Ok(None) };
            let mut fast: Arc<dyn Backend> =
                Arc::new(GpuData::generate(&gpu, &synthetic.recipe()?, rows, source.names())?);
            if placement.device.may_fall_back() {
                let cpu = Streamed::new(
                    source.clone(),
                    fast.frame().clone(),
                    Worker::Cpu(Precision::Single),
                    placement.budget,
                )?;
                fast =
                    Arc::new(Fallback { gpu: fast, cpu: Arc::new(cpu), failure: failure.clone() });
            }
            Ok(Some(Self::resident(&gpu, fast, source.names(), started)))
        };
        let dataset = match on_gpu() {
            Ok(Some(dataset)) => dataset,
            Err(Error::Device(cause)) if placement.device.may_fall_back() => {
                (placement.device, _) = (&Device::Cpu, failure.set(cause));
                Self::from_source(source, placement)?
            }
            _ => return Self::from_source(source, placement),
        };
        Ok(Self { gpu_failure: failure, ..dataset })
    }

    /// Takes data from the caller's buffers on `gpu`'s device, without its visiting the host. `x`
    /// holds `rows` rows of one `f32` for each of `names.features`, and `y` one `f32` a row. Both
    /// need `STORAGE` usage. They are copied on the device and left unchanged.
    ///
    /// # Errors
    /// If a buffer is too small or lacks that usage, a value is not finite, or the GPU fails.
    pub fn from_buffers(
        gpu: &Gpu,
        x: &wgpu::Buffer,
        y: &wgpu::Buffer,
        rows: usize,
        names: Names,
    ) -> Result<Self> {
        let started = Instant::now();
        check_shape(rows, names.features.len(), MAX_COLUMNS)?;
        Ok(Self::resident(
            gpu,
            Arc::new(GpuData::from_buffers(gpu, x, y, rows, &names)?),
            &names,
            started,
        ))
    }

    fn resident(gpu: &Gpu, fast: Arc<dyn Backend>, names: &Names, started: Instant) -> Self {
        Self {
            kind: DeviceKind::Gpu,
            device_name: gpu_name(gpu),
            holding: Holding { resident: true, ..Holding::default() },
            // The survey reads the data twice, and scaling reads it again.
            setup: Setup { gpu_passes: 3, ..Setup::default() },
            ..Self::on_cpu(fast.clone(), Arc::new(Readback(fast)), names, Budget::default())
        }
        .loaded_since(started)
    }
}
