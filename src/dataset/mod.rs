//! A data set on its device.

mod placement;
mod resident;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::backend::cpu::{Cpu, survey, survey_source};
use crate::backend::fallback::Failure;
use crate::backend::gpu::{self, Gpu};
use crate::backend::reference::Reference;
use crate::backend::streamed::{Streamed, Worker};
use crate::backend::{Backend, Precision};
use crate::data::{Data, FoldPlan, Frame, Names, Source};
use crate::device::{Device, DeviceKind, cpu_name};
use crate::error::{Error, Result};
use crate::features::{Basis, Derivation};
use crate::memory::Budget;

pub(crate) use self::placement::Placement;

/// Data that is checked, scaled and on a device, ready for any number of fits from any number of
/// threads. See [`Trainer::fit_on`](crate::Trainer::fit_on).
pub struct Dataset<'a> {
    /// Runs most passes.
    pub(crate) fast: Arc<dyn Backend + 'a>,
    /// Runs passes in f64, on the values as they were given.
    pub(crate) exact: Arc<dyn Backend + 'a>,
    pub(crate) names: Names,
    pub(crate) kind: DeviceKind,
    pub(crate) device_name: String,
    pub(crate) gpu_failure: Failure,
    pub(crate) holding: Holding,
    pub(crate) setup: Setup,
    /// How the columns were made, if they are not just the inputs.
    pub(crate) derivation: Option<Arc<Derivation>>,
    /// The validation rows, with the same columns.
    pub(crate) held_out: Option<Arc<dyn Source + 'a>>,
    pub(crate) labels: Labels,
    /// The source that it borrows its rows from, if another process could change those.
    pub(crate) source: Option<&'a dyn Source>,
}

/// What has been done to the labels.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Labels {
    pub balanced: bool,
    pub folds: Option<FoldPlan>,
}

/// How the fast back end holds the data.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holding {
    /// It exists only on a GPU.
    pub resident: bool,
    /// It is read again, in pieces, for each pass.
    pub streamed: bool,
    /// It is rounded to f16.
    pub rounded: bool,
    pub budget: Budget,
}

/// What it took to make a [`Dataset`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    pub host_passes: usize,
    pub gpu_passes: usize,
    pub load_seconds: f64,
    pub upload_seconds: f64,
    pub warnings: Vec<String>,
}

impl<'a> Dataset<'a> {
    /// Checks `data` and puts it on `device`. The CPU borrows it in place, and a GPU takes an f32
    /// copy.
    ///
    /// # Errors
    /// If a value is not finite, or the GPU is missing or fails.
    pub fn load(data: Data<'a>, device: &Device) -> Result<Self> {
        Self::from_memory(data, Placement::for_many_fits(device))
    }

    pub(crate) fn from_memory(data: Data<'a>, placement: Placement<'_>) -> Result<Self> {
        let started = Instant::now();
        let data = data.with_compact_targets();
        let frame = survey(&data)?;
        Self::in_frame(data, frame, placement).map(|dataset| dataset.loaded_since(started))
    }

    /// Copies `source` to memory if the budget holds it, and otherwise streams it.
    pub(crate) fn from_source(
        source: Arc<dyn Source + 'a>,
        placement: Placement<'_>,
    ) -> Result<Self> {
        let (started, budget, all) = (Instant::now(), placement.budget, 0..source.rows());
        if budget.holds(source.bytes(all.clone())) {
            return Ok(
                Self::from_memory(source.read(all)?.into_owned(), placement)?.loaded_since(started)
            );
        }
        if let Device::Reference = placement.device {
            return Err(too_large_for_reference(source.bytes(all)));
        }
        let survey = survey_source(&*source, budget)?;
        let frame = Frame::new(&survey, survey.classes());
        let on_cpu =
            |allowed| Streamed::new(source.clone(), frame.clone(), Worker::Cpu(allowed), budget);
        let (fast, exact) = (on_cpu(Precision::Single)?, on_cpu(Precision::Double)?);
        let mut dataset = Self::on_cpu(Arc::new(fast), Arc::new(exact), source.names(), budget);
        dataset.holding.streamed = true;
        Ok(dataset.placed(source, placement)?.loaded_since(started))
    }

    /// Loads data that has been checked, and whose columns lie within `frame`'s ranges.
    pub(crate) fn in_frame(data: Data<'a>, frame: Frame, placement: Placement<'_>) -> Result<Self> {
        if let Device::Reference = placement.device {
            let bytes = frame.rows().saturating_mul(8 * frame.width());
            if !placement.budget.holds(bytes) {
                return Err(too_large_for_reference(bytes));
            }
            let reference = Arc::new(Reference::new(&data, frame));
            let dataset = Self::on_cpu(reference.clone(), reference, &data.names, placement.budget);
            return Ok(Self {
                kind: DeviceKind::Reference,
                device_name: "plain f64".into(),
                ..dataset
            });
        }
        let cpu = Cpu::new(data, frame);
        let source = cpu.source();
        Self::on_cpu(Arc::new(cpu.single()), Arc::new(cpu), source.names(), placement.budget)
            .placed(source, placement)
    }

    pub(crate) fn on_cpu(
        fast: Arc<dyn Backend + 'a>,
        exact: Arc<dyn Backend + 'a>,
        names: &Names,
        budget: Budget,
    ) -> Self {
        Self {
            fast,
            exact,
            names: names.clone(),
            kind: DeviceKind::Cpu,
            device_name: cpu_name(),
            gpu_failure: Failure::default(),
            holding: Holding { budget, ..Holding::default() },
            setup: Setup { host_passes: 1, ..Setup::default() },
            derivation: None,
            held_out: None,
            labels: Labels::default(),
            source: None,
        }
    }

    /// Counts all of the time since `started` that was not the upload as loading.
    pub(crate) fn loaded_since(mut self, started: Instant) -> Self {
        self.setup.load_seconds = started.elapsed().as_secs_f64() - self.setup.upload_seconds;
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.frame().rows()
    }

    /// Whether there are validation rows besides, which no fit sees.
    pub fn holds_rows_out(&self) -> bool {
        self.held_out.is_some()
    }

    /// The names of the columns that it holds.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The back end that holds the data.
    pub fn device(&self) -> DeviceKind {
        if self.gpu_failure.get().is_some() { DeviceKind::Cpu } else { self.kind }
    }

    pub(crate) fn device_name(&self) -> String {
        if self.gpu_failure.get().is_some() { cpu_name() } else { self.device_name.clone() }
    }

    /// Those from loading it, and that of any failure of its GPU since.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let failure = self.gpu_failure.get().map(|cause| {
            format!("the fit ran on the CPU, because {}", cause.trim_end_matches(gpu::REMEDY))
        });
        self.setup.warnings.iter().cloned().chain(failure).collect()
    }

    /// `result`, unless the rows have changed since they were loaded.
    pub(crate) fn check_unchanged<T>(&self, result: Result<T>) -> Result<T> {
        self.source.map_or(Ok(()), Source::check_unchanged).and(result)
    }

    pub(crate) fn frame(&self) -> &Frame {
        self.fast.frame()
    }

    /// The indices, in a model, of each category's indicators. A row has at most one of them.
    pub(crate) fn categories(&self) -> Vec<Range<usize>> {
        let mut end = self.frame().dense + 1;
        let sizes = self
            .basis()
            .into_iter()
            .flat_map(|basis| &basis.categories)
            .map(|category| category.indicated().len());
        sizes
            .map(|size| {
                end += size;
                end - size..end
            })
            .collect()
    }

    pub(crate) fn basis(&self) -> Option<&Basis> {
        self.derivation.as_ref()?.basis()
    }
}

impl std::fmt::Debug for Dataset<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (rows, width) = (self.rows(), self.frame().width());
        write!(formatter, "Dataset({rows} × {width} on {})", self.device_name)
    }
}

pub(crate) fn gpu_name(gpu: &Gpu) -> String {
    let adapter = gpu.adapter();
    format!("{}{}", adapter.name, if adapter.software { ", a software adapter" } else { "" })
}

fn too_large_for_reference(bytes: usize) -> Error {
    Error::Data(format!(
        "the reference device needs {:.2} GB for this data, which is over the memory budget; use another device",
        bytes as f64 * 1e-9
    ))
}
