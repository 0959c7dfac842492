//! Finding adapters and opening a device on the best one.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use wgpu::{Backend, DeviceType, DownlevelFlags, Features};

use crate::error::{Error, Result};

/// A graphics adapter that can run compute shaders.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Adapter {
    /// What its driver calls it.
    pub name: String,
    /// `vulkan`, `metal`, `dx12` or `gl`.
    pub api: &'static str,
    /// `discrete`, `integrated`, `virtual`, `software` or `other`.
    pub class: &'static str,
    /// The driver and its version.
    pub driver: String,
    /// Whether it is a program on the CPU that stands in for a GPU. Such an adapter proves
    /// results, not speed.
    pub software: bool,
    /// The smallest and largest subgroup, if it has subgroup operations.
    pub subgroup_sizes: Option<[u32; 2]>,
}

impl Adapter {
    /// Every adapter on this machine, the preferred one first. The `WGPU_BACKEND` variable limits
    /// the search to one API.
    pub fn all() -> Vec<Self> {
        let describe = |adapter: &wgpu::Adapter| Self::new(&adapter.get_info(), adapter.features());
        adapters().iter().map(describe).collect()
    }

    pub(super) fn new(info: &wgpu::AdapterInfo, features: Features) -> Self {
        let sizes = [info.subgroup_min_size, info.subgroup_max_size];
        Self {
            name: info.name.clone(),
            api: info.backend.to_str(),
            class: class(info.device_type).1,
            driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
            software: info.device_type == DeviceType::Cpu,
            subgroup_sizes: features.contains(Features::SUBGROUP).then_some(sizes),
        }
    }
}

/// A device type's rank in the order of preference, and its name.
fn class(device_type: DeviceType) -> (u8, &'static str) {
    match device_type {
        DeviceType::DiscreteGpu => (0, "discrete"),
        DeviceType::IntegratedGpu => (1, "integrated"),
        DeviceType::VirtualGpu => (2, "virtual"),
        DeviceType::Other => (3, "other"),
        DeviceType::Cpu => (4, "software"),
    }
}

/// One instance serves the process and is never dropped: NVIDIA's driver crashes when threads
/// create instances at once, or drop one during exit.
fn adapters() -> &'static [wgpu::Adapter] {
    static FOUND: OnceLock<(wgpu::Instance, Vec<wgpu::Adapter>)> = OnceLock::new();
    let find = || {
        let settings = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        let instance = wgpu::Instance::new(settings);
        let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        adapters.retain(|adapter| {
            adapter.get_downlevel_capabilities().flags.contains(DownlevelFlags::COMPUTE_SHADERS)
        });
        adapters.sort_by_key(|adapter| {
            let info = adapter.get_info();
            (class(info.device_type).0, info.backend == Backend::Gl)
        });
        (instance, adapters)
    };
    &FOUND.get_or_init(find).1
}

/// Which of several equally preferred adapters this process takes.
pub(super) static TURN: AtomicUsize = AtomicUsize::new(0);

/// Opens a device on the preferred adapter, with all of its limits.
pub(super) fn open_device() -> Result<(wgpu::Device, wgpu::Queue)> {
    let kind =
        |adapter: &wgpu::Adapter| (adapter.get_info().device_type, adapter.get_info().backend);
    let equals: Vec<_> =
        adapters().iter().filter(|adapter| kind(adapter) == kind(&adapters()[0])).collect();
    let adapter =
        equals.get(TURN.load(Ordering::Relaxed) % equals.len().max(1)).ok_or_else(|| {
            Error::Device(
                "no GPU adapter was found; install a Vulkan, Metal, DX12 or GL driver \
             (on Debian, mesa-vulkan-drivers and libvulkan1), or use the CPU device"
                    .to_owned(),
            )
        })?;
    let request = wgpu::DeviceDescriptor {
        label: Some("schuss"),
        required_features: adapter.features() & Features::SUBGROUP,
        required_limits: adapter.limits(),
        ..Default::default()
    };
    pollster::block_on(adapter.request_device(&request)).map_err(|error| {
        let name = adapter.get_info().name;
        Error::Device(format!("{name} could not be opened ({error}){}", super::REMEDY))
    })
}
