//! Times a step and a whole fit on a device, against that device's own streaming read.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use ndarray::Array1;
use serde::Serialize;

use super::zipf::SparseSynthetic;
use crate::backend::cpu::read_through;
use crate::backend::gpu::{Geometry, Gpu, GpuData};
use crate::backend::{Backend, Batches, Descent, Runner, Step, Storage};
use crate::coordinates::Coordinates;
use crate::data::{Data, Frame, Matrix, Order, Synthetic};
use crate::dataset::{Dataset, gpu_name};
use crate::device::{Device, DeviceKind};
use crate::error::Result;
use crate::fuzzy::System;
use crate::loss::Loss;
use crate::rng;
use crate::train::Trainer;

/// One size to time. Dense columns are raw and correlated.
#[derive(Clone, Copy, Debug)]
pub struct Bench {
    /// The rows.
    pub rows: usize,
    /// The feature columns.
    pub columns: usize,
    /// The loss.
    pub loss: Loss,
    /// How the features are held.
    pub form: Form,
    /// The models that share each step, or the classes of softmax.
    pub models: usize,
}

/// How the features of a [`Bench`] are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Form {
    /// Dense, in f32.
    F32,
    /// Dense, in f16.
    F16,
    /// Sparse like word counts, with about this many draws of a column for each row.
    Sparse(usize),
}

/// The speed of one device on one size. Times are medians of warm runs, in seconds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The rows.
    pub rows: usize,
    /// The feature columns.
    pub columns: usize,
    /// The loss.
    pub loss: Loss,
    /// How the features were held.
    pub form: Form,
    /// The models that shared each step, or the classes of softmax.
    pub models: usize,
    /// The values that are stored.
    pub values: usize,
    /// The back end.
    pub device: DeviceKind,
    /// The adapter, or a description of the CPU path.
    pub name: String,
    /// Whether this is a software adapter, whose speed says nothing of a GPU's.
    pub software: bool,
    /// One step of batch descent: hypothesis, residuals, cost, gradient and update.
    pub step_seconds: f64,
    /// The bytes of X, without padding, over the time of a step.
    pub gb_per_second: f64,
    /// The speed of a kernel that only reads the same memory.
    pub read_gb_per_second: f64,
    /// `gb_per_second` over `read_gb_per_second`.
    pub share_of_read: f64,
    /// Scaling the host's data and copying it to a GPU, once.
    pub upload_seconds: f64,
    /// A whole fit by the default solver, from the host's array, less the upload.
    pub fit_seconds: f64,
    /// The passes of that fit.
    pub fit_passes: usize,
}

/// The speed of mini-batch steps of one size on one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BatchTiming {
    /// The rows of the data.
    pub rows: usize,
    /// The feature columns.
    pub columns: usize,
    /// The rows in a batch.
    pub batch_size: usize,
    /// The back end.
    pub device: DeviceKind,
    /// The adapter, or a description of the CPU path.
    pub name: String,
    /// Whether this is a software adapter, whose speed says nothing of a GPU's.
    pub software: bool,
    /// One step, the fetching of its shuffled rows included, in seconds.
    pub step_seconds: f64,
    /// The batch size over that.
    pub rows_per_second: f64,
}

/// The speed of one geometry on one size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepTiming {
    /// The rows.
    pub rows: usize,
    /// The feature columns.
    pub columns: usize,
    /// The adapter.
    pub name: String,
    /// Whether this is a software adapter, whose speed says nothing of a GPU's.
    pub software: bool,
    /// The shape of the kernel.
    pub geometry: Geometry,
    /// Whether that is the default for this width.
    pub default: bool,
    /// One step of batch descent, in seconds.
    pub step_seconds: f64,
    /// The bytes of X, without padding, over the time of a step.
    pub gb_per_second: f64,
    /// That over the speed of a kernel that only reads the same memory.
    pub share_of_read: f64,
}

impl Form {
    fn storage(self) -> Storage {
        if self == Self::F16 { Storage::F16 } else { Storage::F32 }
    }
}

fn device(gpu: Option<&Gpu>) -> Device {
    gpu.map_or(Device::Cpu, |gpu| Device::On(gpu.clone()))
}

impl Bench {
    /// Times the CPU, or `gpu` if one is given.
    ///
    /// # Errors
    /// If the size is invalid or too large, or the device or the fit fails.
    pub fn time(&self, gpu: Option<&Gpu>) -> Result<Timing> {
        let host = Trainer::new().loss(self.loss).labelled(self.host()?)?;
        let (values, storage) = (host.x.stored(0..self.rows), self.form.storage());
        // More columns than a tenth of the rows would separate the classes.
        let l2 = match self.form {
            Form::Sparse(_) => 1.0 / self.rows as f64,
            _ if 10 * self.columns > self.rows => 0.1,
            _ => 0.0,
        };
        let trainer = Trainer::new().loss(self.loss).l2(l2).storage(storage).device(device(gpu));
        let data = Dataset::from_memory(host.view(), trainer.placement())?;
        let (step_seconds, read_speed) = match gpu {
            Some(gpu) => self.time_on_gpu(&GpuData::upload(gpu, &host, data.frame(), storage)?)?,
            None => {
                // As many bytes as a step reads, and if they are its own, those.
                let own = if let (Matrix::F32(x), None) = (&host.x.dense, &host.x.sparse) {
                    x.as_slice()
                } else {
                    None
                };
                let floats = self.bytes(values) / 4;
                let floats = own.map_or_else(
                    || Cow::Owned(vec![1.0; floats]),
                    |own| Cow::Borrowed(&own[..floats]),
                );
                self.time_step(&*data.fast, size_of_val(&*floats), |times| {
                    (0..times).for_each(|_| _ = std::hint::black_box(read_through(&floats)));
                    Ok(())
                })?
            }
        };
        let gb_per_second = 1e-9 * self.bytes(values) as f64 / step_seconds;
        let mut fit_passes = 0;
        let [solving] =
            median_seconds([&mut || trainer.fit_on(&data).map(|fit| fit_passes = fit.passes)])?;
        Ok(Timing {
            rows: self.rows,
            columns: self.columns,
            loss: self.loss,
            form: self.form,
            models: self.models,
            values,
            device: data.kind,
            name: data.device_name.clone(),
            software: gpu.is_some_and(|gpu| gpu.adapter().software),
            step_seconds,
            gb_per_second,
            read_gb_per_second: read_speed,
            share_of_read: gb_per_second / read_speed,
            upload_seconds: data.setup.upload_seconds,
            fit_seconds: data.setup.load_seconds + solving,
            fit_passes,
        })
    }

    /// Times shuffled mini-batch steps of each size, on the CPU, or on `gpu` if one is given.
    ///
    /// # Errors
    /// If the size is invalid or too large, or the device fails.
    pub fn time_batches(
        &self,
        gpu: Option<&Gpu>,
        batch_sizes: &[usize],
    ) -> Result<Vec<BatchTiming>> {
        let data = match self.form {
            Form::Sparse(_) => {
                Trainer::new().loss(self.loss).device(device(gpu)).load(self.host()?)?
            }
            form => Trainer::new()
                .loss(self.loss)
                .device(device(gpu))
                .storage(form.storage())
                .generate(&self.synthetic())?,
        };
        let time = |&size: &usize| {
            let size = size.clamp(1, self.rows);
            let batches = Batches { order: Order::new(self.rows, Some(0), 0), first: 0, size };
            let (steps, mut runner) =
                ((self.rows / size).min(data.fast.steps_a_call(size)), self.runners(data.frame()));
            let mut run = || {
                self.with_descent(data.frame(), steps, |descent| {
                    data.fast.descend_in_batches(descent, &batches, &mut runner)
                })
            };
            let step_seconds = median_seconds([&mut run])?[0] / steps as f64;
            Ok(BatchTiming {
                rows: self.rows,
                columns: self.columns,
                batch_size: size,
                device: data.kind,
                name: data.device_name.clone(),
                software: gpu.is_some_and(|gpu| gpu.adapter().software),
                step_seconds,
                rows_per_second: size as f64 / step_seconds,
            })
        };
        batch_sizes.iter().map(time).collect()
    }

    /// Times a step with each of [`Geometry::candidates`].
    ///
    /// # Errors
    /// If the size is invalid or too large, or the device fails.
    pub fn sweep(&self, gpu: &Gpu) -> Result<Vec<SweepTiming>> {
        let (data, gigabytes) = (self.on(gpu)?, 4e-9 * self.rows as f64 * self.columns as f64);

        let time = |geometry: Geometry| {
            let (step_seconds, read_speed) = self.time_on_gpu(&data.with_geometry(geometry)?)?;
            Ok(SweepTiming {
                rows: self.rows,
                columns: self.columns,
                name: gpu_name(gpu),
                software: gpu.adapter().software,
                geometry,
                default: geometry == Geometry::for_width(self.columns),
                step_seconds,
                gb_per_second: gigabytes / step_seconds,
                share_of_read: gigabytes / step_seconds / read_speed,
            })
        };
        Geometry::candidates(self.columns).into_iter().map(time).collect()
    }

    fn synthetic(&self) -> Synthetic {
        Synthetic::new(self.rows, self.columns)
            .loss(self.loss)
            .classes(self.models.max(2))
            .correlation(0.9)
            .scale_spread(1e3)
            .mean_spread(5.0)
    }

    fn on(&self, gpu: &Gpu) -> Result<GpuData> {
        if !self.synthetic().suits_a_gpu() {
            let host = Trainer::new().loss(self.loss).labelled(self.host()?)?;
            return GpuData::upload(gpu, &host, &crate::backend::cpu::survey(&host)?, Storage::F32);
        }
        GpuData::generate(
            gpu,
            &self.synthetic().recipe()?,
            self.rows,
            &crate::Names::numbered(self.columns),
        )
    }

    fn host(&self) -> Result<Data<'static>> {
        match self.form {
            Form::Sparse(entries_a_row) => {
                SparseSynthetic { rows: self.rows, columns: self.columns, entries_a_row }.generate()
            }
            _ => self.synthetic().generate(),
        }
    }

    /// The bytes of this many stored `values`. A sparse one has an index too.
    fn bytes(&self, values: usize) -> usize {
        values
            * match self.form {
                Form::F32 => 4,
                Form::F16 => 2,
                Form::Sparse(_) => 8,
            }
    }

    fn runners(&self, frame: &Frame) -> Vec<Runner> {
        let count = if frame.outputs > 1 { frame.outputs } else { self.models };
        vec![Runner::new(0.1 / (self.columns + 1) as f64, Array1::zeros(frame.width() + 1)); count]
    }

    /// Runs `work` with `steps` steps of plain descent.
    fn with_descent(
        &self,
        frame: &Frame,
        steps: usize,
        work: impl FnOnce(&Descent<'_>) -> Result<()>,
    ) -> Result<()> {
        let (zeros, rates) = (Array1::zeros(frame.width() + 1), &Array1::ones(frame.width() + 1));
        let coordinates =
            &Coordinates { shifts: zeros.clone(), penalties: zeros.clone(), l1: zeros.clone() };
        work(&Descent {
            loss: frame.criterion(self.loss, 1.5),
            coordinates,
            rates,
            epsilons: &zeros,
            steps: &vec![Step::PLAIN; steps],
            averages: false,
        })
    }

    fn time_on_gpu(&self, data: &GpuData) -> Result<(f64, f64)> {
        self.time_step(data, data.stored_bytes(), |times| data.read_through(times))
    }

    /// The seconds of a step, and the GB/s of `read`, which reads `bytes` a given number of times.
    fn time_step(
        &self,
        backend: &dyn Backend,
        bytes: usize,
        read: impl Fn(usize) -> Result<()>,
    ) -> Result<(f64, f64)> {
        let (steps, mut runner) = (
            backend.steps_a_call(self.rows).div_ceil(self.models.div_ceil(4)),
            self.runners(backend.frame()),
        );
        let mut step = || {
            self.with_descent(backend.frame(), steps, |descent| {
                backend.descend(descent, &mut runner).map(drop)
            })
        };
        let [stepping, reading] = median_seconds([&mut step, &mut || read(steps)])?;
        Ok((stepping / steps as f64, 1e-9 * (bytes * steps) as f64 / reading))
    }
}

/// The seconds that `system` takes on this many `rows`, whose inputs are drawn evenly from their ranges.
///
/// # Errors
/// If a range is not finite.
pub fn time_rules(system: &System, rows: usize) -> Result<f64> {
    let x = ndarray::Array2::from_shape_fn((rows, system.inputs().len()), |(row, j)| {
        let [least, greatest] = system.inputs()[j].range;
        least
            + (greatest - least)
                * f64::from(rng::uniform(rng::threefry([0, 0], [row as u32, j as u32])[0]))
    });
    Ok(median_seconds([&mut || system.evaluate(&x).map(drop)])?[0])
}

/// The median time of each job. They take turns, so that a busy spell slows them alike: once to warm
/// up, then for half a second and at least three times, unless that takes over two seconds.
fn median_seconds<const N: usize>(
    mut jobs: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    jobs.iter_mut().try_for_each(|job| job())?;
    let (mut times, began) = ([const { Vec::new() }; N], Instant::now());
    while began.elapsed() < Duration::from_millis(if times[0].len() < 3 { 2000 } else { 500 }) {
        for (job, times) in jobs.iter_mut().zip(&mut times) {
            let started = Instant::now();
            job()?;
            times.push(started.elapsed().as_secs_f64());
        }
    }
    Ok(times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    }))
}
