//! The choice of where a data set's fast passes run.

use super::{Dataset, gpu_name};
use crate::backend::cpu::Halved;
use crate::backend::fallback::Fallback;
use crate::backend::gpu::{Gpu, GpuData};
use crate::backend::streamed::{Streamed, Worker};
use crate::backend::{Backend, Storage};
use crate::data::Source;
use crate::device::{Device, DeviceKind, Job};
use crate::error::{Error, Result};
use crate::memory::Budget;
use std::sync::Arc;
use std::time::Instant;

/// Where and how to hold a data set, for a job of this many passes.
#[derive(Clone, Copy)]
pub(crate) struct Placement<'d> {
    pub device: &'d Device,
    pub budget: Budget,
    pub storage: Storage,
    pub passes: usize,
}

impl<'d> Placement<'d> {
    /// For a data set that is loaded to be used again.
    pub fn for_many_fits(device: &'d Device) -> Self {
        Self { device, budget: Budget::default(), storage: Storage::F32, passes: 100 }
    }

    /// Whether `bytes` fit on `gpu`, while the host holds `on_host`. A card of its own is limited
    /// only by a budget that was asked for, since it refuses what it cannot hold.
    pub(super) fn fits_on(&self, gpu: &Gpu, bytes: usize, on_host: usize) -> bool {
        match gpu.adapter().class {
            "discrete" => self.budget.0.is_none_or(|budget| bytes <= budget),
            _ => self.budget.holds(bytes.saturating_add(on_host)),
        }
    }
}

impl<'a> Dataset<'a> {
    /// Moves the fast passes of a data set on the CPU to a GPU or an f16 copy, if that is wanted.
    pub(super) fn placed(
        mut self,
        source: Arc<dyn Source + 'a>,
        placement: Placement<'_>,
    ) -> Result<Self> {
        let (Placement { device, budget, mut storage, passes }, frame) =
            (placement, self.frame().clone());
        let (started, bytes) = (Instant::now(), source.bytes(0..frame.rows()));
        let on_host = if self.holding.streamed { 0 } else { bytes };
        if storage == Storage::F16 && frame.is_sparse() {
            self.setup
                .warnings
                .push("f16 storage is for dense features, so these were stored as they are".into());
            storage = Storage::F32;
        }
        let job = Job {
            values: (frame.rows() as f64 * frame.stored) as usize,
            host_bytes: Some(bytes),
            passes,
        };
        match self.move_to_gpu(&source, Placement { storage, ..placement }, job, on_host) {
            Ok(true) => {
                self.setup.upload_seconds = started.elapsed().as_secs_f64();
                return Ok(self);
            }
            Err(Error::Device(cause)) if device.may_fall_back() => _ = self.gpu_failure.set(cause),
            other => _ = other?,
        }
        if storage == Storage::F16 && budget.holds(on_host + Halved::bytes(&frame)) {
            self.fast = Arc::new(Halved::new(&*source, self.fast)?);
            (self.setup.host_passes, self.holding.streamed, self.holding.rounded) =
                (2, false, true);
        } else if storage == Storage::F16 {
            self.setup
                .warnings
                .push("the memory budget has no room for an f16 copy, so none was made".into());
        }
        Ok(self)
    }

    /// Returns false if no GPU is wanted. The host holds `on_host` bytes of the data.
    fn move_to_gpu(
        &mut self,
        source: &Arc<dyn Source + 'a>,
        placement: Placement<'_>,
        job: Job,
        on_host: usize,
    ) -> Result<bool> {
        let (Placement { device, budget, storage, .. }, frame) = (placement, self.frame().clone());
        let Some(gpu) = device.gpu_for(job)? else { return Ok(false) };
        let fits = placement.fits_on(&gpu, GpuData::bytes(&frame, storage), on_host);
        let fast: Arc<dyn Backend + 'a> =
            match fits.then(|| GpuData::upload(&gpu, &**source, &frame, storage)) {
                Some(Ok(uploaded)) => {
                    (self.setup.host_passes, self.holding.streamed) = (2, false);
                    Arc::new(uploaded)
                }
                // An upload for every pass takes longer than a pass on the CPU.
                failure if device.may_fall_back() => return failure.transpose().map(|_| false),
                _ => {
                    self.holding.streamed = true;
                    Arc::new(Streamed::new(
                        source.clone(),
                        frame,
                        Worker::Gpu(gpu.clone(), storage),
                        budget,
                    )?)
                }
            };
        let (cpu, failure) = (self.fast.clone(), self.gpu_failure.clone());
        self.fast = if device.may_fall_back() {
            Arc::new(Fallback { gpu: fast, cpu, failure })
        } else {
            fast
        };
        (self.kind, self.device_name, self.holding.rounded) =
            (DeviceKind::Gpu, gpu_name(&gpu), storage == Storage::F16);
        Ok(true)
    }
}
