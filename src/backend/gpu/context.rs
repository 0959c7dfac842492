//! A device, with the plumbing that every kernel needs: buffers, pipelines, submits and readback.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use bytemuck::Pod;
use wgpu::{BindingResource, Buffer, BufferUsages, ComputePipeline, ErrorFilter};

use super::adapter::{Adapter, open_device};
use super::geometry::{Geometry, WORKGROUP};
use super::shaders::Kernel;
use crate::error::{Error, Result};

/// An open GPU. Clones share the device and its compiled kernels.
#[derive(Clone)]
pub struct Gpu {
    shared: Arc<Shared>,
    geometry: Option<Geometry>,
    /// The most bytes in one binding.
    pub(super) binding_limit: usize,
    /// The most workgroups along one dimension of a dispatch.
    pub(super) grid_limit: usize,
}

struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    adapter: Adapter,
    /// Cleared if the subgroup kernels fail their self-test.
    subgroups: AtomicBool,
    is_lost: AtomicBool,
    pipelines: Mutex<HashMap<Kernel, ComputePipeline>>,
}

/// A kernel with its bindings and its workgroups, ready to be submitted any number of times.
pub(super) struct Dispatch {
    pipeline: ComputePipeline,
    bindings: wgpu::BindGroup,
    grid: [u32; 2],
    #[cfg(test)]
    bytes_bound: usize,
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Gpu").field(&self.adapter().name).finish()
    }
}

impl Gpu {
    /// The process's one device on the preferred adapter, which is a software adapter only if
    /// there is no other. One that has been lost is opened anew.
    ///
    /// # Errors
    /// If there is no adapter, or it cannot be opened.
    pub fn shared() -> Result<Self> {
        static OPEN: Mutex<Option<Gpu>> = Mutex::new(None);
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.as_ref().filter(|gpu| !gpu.is_lost()) {
            return Ok(gpu.clone());
        }
        let (device, queue) = open_device()?;
        Ok(open.insert(Self::from_wgpu(device, queue)).clone())
    }

    /// Where several adapters are equally preferred, makes [`shared`](Self::shared) open the one at this
    /// place among them, counting round. Processes on one machine can so take one each. It has no effect
    /// once the device is open.
    pub fn take_turn(place: usize) {
        super::adapter::TURN.store(place, Ordering::Relaxed);
    }

    /// Works on the caller's own device and queue. Subgroups are used if the device has
    /// [`wgpu::Features::SUBGROUP`], and larger limits mean fewer shards.
    pub fn from_wgpu(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let limits = device.limits();
        let adapter = Adapter::new(&device.adapter_info(), device.features());
        let subgroups = AtomicBool::new(adapter.subgroup_sizes.is_some());
        // Shaders index floats with 32 bits, and a pass over one shard must not trip a watchdog.
        let bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31);
        Self {
            shared: Arc::new(Shared {
                device,
                queue,
                adapter,
                subgroups,
                is_lost: false.into(),
                pipelines: Mutex::default(),
            }),
            geometry: None,
            binding_limit: bytes as usize,
            grid_limit: limits.max_compute_workgroups_per_dimension as usize,
        }
    }

    /// The same device, with this geometry in place of the one chosen by width.
    ///
    /// # Errors
    /// If a number in the geometry is out of range.
    pub fn with_geometry(&self, geometry: Geometry) -> Result<Self> {
        geometry.check()?;
        Ok(Self { geometry: Some(geometry), ..self.clone() })
    }

    /// The adapter that the device runs on.
    pub fn adapter(&self) -> &Adapter {
        &self.shared.adapter
    }

    /// The wgpu device, on which to make buffers for [`Dataset::from_buffers`](crate::Dataset).
    pub fn device(&self) -> &wgpu::Device {
        &self.shared.device
    }

    /// The wgpu queue.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.shared.queue
    }

    pub(super) fn geometry(&self, vecs: usize, models: usize) -> Geometry {
        let geometry = self.geometry.unwrap_or_else(|| Geometry::for_models(vecs, models));
        let subgroups = geometry.subgroups && self.shared.subgroups.load(Ordering::Relaxed);
        Geometry { subgroups, ..geometry }
    }

    /// Runs `work`, and again without subgroups if it fails with them. Should that succeed, the
    /// driver's subgroups are at fault, and stay off.
    pub(super) fn or_without_subgroups<T>(
        &self,
        mut work: impl FnMut(bool) -> Result<T>,
    ) -> Result<T> {
        let subgroups = self.shared.subgroups.load(Ordering::Relaxed);
        match self.guarded(|| work(subgroups)) {
            Err(_) if subgroups => {
                let result = self.guarded(|| work(false))?;
                self.shared.subgroups.store(false, Ordering::Relaxed);
                Ok(result)
            }
            result => result,
        }
    }

    /// Runs `work` and returns as an error what wgpu would otherwise panic with. Scopes belong to a
    /// thread, so each thread that uses the device needs its own.
    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device().push_error_scope(filter));
        let result = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.into_iter().flatten().next() {
            Some(_) if self.is_lost() => Err(self.lost()),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(self.failure("it ran out of memory")),
            Some(error) => Err(self.failure(error)),
            None => result,
        }
    }

    fn is_lost(&self) -> bool {
        self.shared.is_lost.load(Ordering::Relaxed)
    }

    fn lost(&self) -> Error {
        self.shared.is_lost.store(true, Ordering::Relaxed);
        self.failure("the device was lost")
    }

    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::Device(format!("{} failed: {cause}{}", self.adapter().name, super::REMEDY))
    }

    /// Checks the receipt that kernels leave in a header: see `shaders/common.wgsl`.
    pub(super) fn check_receipt(&self, header: [f32; 4], dispatches: usize) -> Result<()> {
        if header[2] == 0.0 && header[3] == dispatches as f32 {
            return Ok(());
        }
        Err(self.unfinished())
    }

    pub(super) fn unfinished(&self) -> Error {
        self.failure("a kernel did not get through all of its rows")
    }

    /// A storage buffer of `length` zeros of type `T`.
    pub(super) fn zeros<T>(&self, length: usize) -> Buffer {
        // A binding cannot be empty.
        self.buffer(length.max(1) * size_of::<T>(), STORAGE)
    }

    /// A storage buffer that holds `values`.
    pub(super) fn storage<T: Pod>(&self, values: &[T]) -> Buffer {
        let buffer = self.zeros::<T>(values.len());
        self.write(&buffer, 0, values);
        buffer
    }

    /// Writes `values` from index `first` on, ahead of the next submit.
    pub(super) fn write<T: Pod>(&self, buffer: &Buffer, first: usize, values: &[T]) {
        #[cfg(test)]
        super::traffic::count(|traffic| traffic.bytes_up += size_of_val(values));
        self.queue().write_buffer(
            buffer,
            (first * size_of::<T>()) as u64,
            bytemuck::cast_slice(values),
        );
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Buffer {
        let size = bytes as u64;
        let settings =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.device().create_buffer(&settings)
    }

    /// Binds `uniform` and then `buffers`, whole and in order, for `threads` threads.
    pub(super) fn dispatch(
        &self,
        kernel: Kernel,
        uniform: impl Pod,
        buffers: &[&Buffer],
        threads: usize,
    ) -> Dispatch {
        let resources = buffers.iter().map(|buffer| buffer.as_entire_binding()).collect();
        self.dispatch_on(kernel, uniform, resources, threads)
    }

    /// As [`dispatch`](Self::dispatch), on any parts of buffers.
    pub(super) fn dispatch_on(
        &self,
        kernel: Kernel,
        uniform: impl Pod,
        resources: Vec<BindingResource<'_>>,
        threads: usize,
    ) -> Dispatch {
        let pipeline = self.pipeline(kernel);
        #[cfg(test)]
        let bytes_bound = resources
            .iter()
            .map(|own| {
                if let BindingResource::Buffer(own) = own { own.buffer.size() as usize } else { 0 }
            })
            .sum();
        // GL rounds the size of a uniform block up to 16 bytes.
        let block = self.buffer(
            size_of_val(&uniform).next_multiple_of(16),
            BufferUsages::UNIFORM | BufferUsages::COPY_DST,
        );
        self.write(&block, 0, &[uniform]);
        let entries: Vec<_> = (0..)
            .zip([block.as_entire_binding()].into_iter().chain(resources))
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
            .collect();
        let layout = &pipeline.get_bind_group_layout(0);
        let settings = wgpu::BindGroupDescriptor { label: None, layout, entries: &entries };
        let workgroups = threads.div_ceil(WORKGROUP as usize);
        let height = workgroups.div_ceil(self.grid_limit);
        let grid = [workgroups.div_ceil(height) as u32, height as u32];
        Dispatch {
            bindings: self.device().create_bind_group(&settings),
            pipeline,
            grid,
            #[cfg(test)]
            bytes_bound,
        }
    }

    fn pipeline(&self, kernel: Kernel) -> ComputePipeline {
        let mut pipelines = self.shared.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        pipelines.entry(kernel).or_insert_with(|| self.compile(kernel)).clone()
    }

    fn compile(&self, kernel: Kernel) -> ComputePipeline {
        let label = format!("{:?}", kernel.stage);
        let source = wgpu::ShaderSource::Wgsl(kernel.source().into());
        let shader = wgpu::ShaderModuleDescriptor { label: Some(&label), source };
        let module = if kernel.checks {
            self.device().create_shader_module(shader)
        } else {
            #[allow(unsafe_code)]
            // SAFETY: the source is ours. Its loops end, it divides only by sizes that are never
            // 0, and it clamps or guards each index against the sizes that the buffers were made
            // with. Kernels whose indices come from the data always keep their checks.
            unsafe {
                let checks = wgpu::ShaderRuntimeChecks::unchecked();
                self.device().create_shader_module_trusted(shader, checks)
            }
        };
        self.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(&label),
            layout: None,
            module: &module,
            entry_point: Some("main"),
            // Kernels write workgroup memory before they read it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    }

    /// Submits `dispatches` as one compute pass, after any writes, and does not wait.
    pub(super) fn submit<'a>(
        &self,
        dispatches: impl IntoIterator<Item = &'a Dispatch>,
    ) -> Result<wgpu::SubmissionIndex> {
        let mut encoder = self.device().create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for dispatch in dispatches {
            #[cfg(test)]
            super::traffic::count(|traffic| {
                (traffic.dispatches, traffic.bytes_bound) =
                    (traffic.dispatches + 1, traffic.bytes_bound + dispatch.bytes_bound)
            });
            pass.set_pipeline(&dispatch.pipeline);
            pass.set_bind_group(0, &dispatch.bindings, &[]);
            pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], 1);
        }
        drop(pass);
        self.finish(encoder)
    }

    fn finish(&self, encoder: wgpu::CommandEncoder) -> Result<wgpu::SubmissionIndex> {
        #[cfg(test)]
        super::traffic::count(|traffic| traffic.submits += 1);
        self.queue().submit([encoder.finish()]).ok_or_else(|| self.lost())
    }

    pub(super) fn wait(&self, submission: wgpu::SubmissionIndex) -> Result<()> {
        let until = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        #[cfg(test)]
        super::traffic::count(|traffic| traffic.waits += 1);
        // wgpu panics if the driver reports the loss of the device while it waits.
        let polled = catch_unwind(AssertUnwindSafe(|| self.device().poll(until)))
            .map_err(|_| self.lost())?;
        polled.map(drop).map_err(|error| self.failure(error))
    }

    /// The first `length` values of `buffer`, once all submitted work is done.
    pub(super) fn read<T: Pod>(&self, buffer: &Buffer, length: usize) -> Result<Vec<T>> {
        self.read_from(buffer, 0, length)
    }

    /// As [`read`](Self::read), from index `first` on.
    pub(super) fn read_from<T: Pod>(
        &self,
        buffer: &Buffer,
        first: usize,
        length: usize,
    ) -> Result<Vec<T>> {
        let bytes = length * size_of::<T>();
        #[cfg(test)]
        super::traffic::count(|traffic| traffic.bytes_down += bytes);
        let staging = self.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let mut encoder = self.device().create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(
            buffer,
            (first * size_of::<T>()) as u64,
            &staging,
            0,
            bytes as u64,
        );
        let submission = self.finish(encoder)?;
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        self.wait(submission)?;
        // On a shared device, another thread's poll may still be running the callback.
        mapped.recv().map_err(|error| self.failure(error))?.map_err(|error| self.failure(error))?;
        let view = staging.get_mapped_range(..).map_err(|error| self.failure(error))?;
        Ok(bytemuck::pod_collect_to_vec(&view))
    }
}

const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);
