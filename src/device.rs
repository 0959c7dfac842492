//! Where to compute, and how `auto` decides.

use serde::Serialize;

use crate::backend::gpu::{Adapter, Gpu};
use crate::error::Result;

/// Where the passes over the data run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Device {
    /// A GPU where it should finish the whole job sooner, start-up and upload included, and
    /// otherwise the CPU, which also takes over if the GPU fails. Never a software adapter.
    #[default]
    Auto,
    /// The preferred adapter, which is a software one only if there is no other.
    Gpu,
    /// This GPU.
    On(Gpu),
    /// This GPU, with the CPU to take over if it fails or the data does not fit on it.
    Prefer(Gpu),
    /// The tuned CPU path, on the current rayon pool.
    Cpu,
    /// Plain f64 code on one thread, for checking the others.
    Reference,
}

/// The three back ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// WGSL kernels on wgpu.
    Gpu,
    /// SIMD kernels on rayon.
    Cpu,
    /// Plain ndarray code.
    Reference,
}

impl DeviceKind {
    /// `gpu`, `cpu` or `reference`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        }
    }
}

/// The size of a job, from which its time on each device is estimated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub values: usize,
    /// The bytes on the host, or `None` for data that is generated where it is used.
    pub host_bytes: Option<usize>,
    pub passes: usize,
}

impl Device {
    /// Whether the CPU takes over from a GPU that fails.
    pub(crate) fn may_fall_back(&self) -> bool {
        matches!(self, Self::Auto | Self::Prefer(_))
    }

    /// The GPU to run `job` on, if any.
    pub(crate) fn gpu_for(&self, job: Job) -> Result<Option<Gpu>> {
        Ok(match self {
            Self::Gpu => Some(Gpu::shared()?),
            Self::On(gpu) | Self::Prefer(gpu) => Some(gpu.clone()),
            Self::Cpu | Self::Reference => None,
            Self::Auto => {
                let threads = rayon::current_num_threads();
                let wins = |adapter: &Adapter| {
                    !adapter.software && job.gpu_wins(adapter.class == "discrete", threads)
                };
                // Looking for adapters takes longer than a small fit, so ask first if any could win.
                let worthwhile =
                    job.gpu_wins(true, threads) && Adapter::all().first().is_some_and(wins);
                worthwhile.then(Gpu::shared).transpose()?
            }
        })
    }
}

impl Job {
    /// Compares times worked out from round figures for ordinary hardware.
    fn gpu_wins(self, discrete: bool, threads: usize) -> bool {
        const GPU_START_SECONDS: f64 = 0.5;
        const GPU_STEP_SECONDS: f64 = 3e-5;
        const UPLOAD_BYTES_A_SECOND: f64 = 8e9;
        const GENERATED_VALUES_A_THREAD_SECOND: f64 = 4e8;
        let cpu_bytes_a_second = (15e9 * threads as f64).min(80e9);
        let gpu_bytes_a_second = if discrete { 300e9 } else { 80e9 };

        let (passes, gpu_bytes) = (self.passes as f64, 4.0 * self.values as f64);
        let cpu_pass = self.host_bytes.map_or(gpu_bytes, |bytes| bytes as f64) / cpu_bytes_a_second;
        let (cpu_setup, gpu_setup) = match self.host_bytes {
            Some(_) => (0.0, cpu_pass + gpu_bytes / UPLOAD_BYTES_A_SECOND),
            None => (self.values as f64 / (GENERATED_VALUES_A_THREAD_SECOND * threads as f64), 0.0),
        };
        let gpu_pass = GPU_STEP_SECONDS + gpu_bytes / gpu_bytes_a_second;
        GPU_START_SECONDS + gpu_setup + passes * gpu_pass < cpu_setup + passes * cpu_pass
    }
}

/// A description of the CPU path on this machine, such as `2 threads, AVX512`.
pub fn cpu_name() -> String {
    let level = format!("{:?}", fearless_simd::Level::new());
    let instructions = level.split('(').next().unwrap_or_default().to_uppercase();
    match rayon::current_num_threads() {
        1 => format!("1 thread, {instructions}"),
        threads => format!("{threads} threads, {instructions}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_wins_where_passes_are_many_or_data_is_made_on_it() {
        let on_host = |values, passes| Job { values, host_bytes: Some(4 * values), passes };
        assert!(!on_host(500, 100_000).gpu_wins(true, 8));
        assert!(!on_host(100_000_000, 8).gpu_wins(true, 8));
        assert!(on_host(100_000_000, 1000).gpu_wins(true, 8));
        assert!(!on_host(100_000_000, 1000).gpu_wins(false, 8));
        assert!(Job { values: 4_000_000_000, host_bytes: None, passes: 8 }.gpu_wins(true, 8));
    }
}
