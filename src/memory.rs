//! How much memory the data may take, and large blocks of it.

use std::sync::LazyLock;

use ndarray::{Array, Dimension, IntoDimension};
use sysinfo::System;

use crate::error::{Error, Result};

/// The smallest budget that can be asked for.
pub(crate) const LEAST_BYTES: usize = 1 << 20;
/// The default budget is never less, so small jobs need not ask the system.
const LEAST_DEFAULT: usize = 64 << 20;

/// The most bytes of synthetic data or of powers that are made again for each pass.
const MOST_MADE_BYTES: f64 = 1e11;

/// The bytes of data that may be in memory at once. `None` is half of what is available.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget(pub Option<usize>);

impl Budget {
    pub fn bytes(self) -> usize {
        static DEFAULT: LazyLock<usize> = LazyLock::new(|| (available() / 2).max(LEAST_DEFAULT));
        self.0.unwrap_or_else(|| *DEFAULT)
    }

    /// `bytes`, or the budget if that is less.
    pub fn limit(self, bytes: usize) -> usize {
        if self.0.is_none() && bytes <= LEAST_DEFAULT { bytes } else { bytes.min(self.bytes()) }
    }

    pub fn holds(self, bytes: usize) -> bool {
        self.limit(bytes) == bytes
    }

    /// Refuses `bytes` of values that would have to be made again for each pass, if they are too many
    /// for that to end in reasonable time. The error has `what` they are, and the `remedy`.
    pub fn check_made(self, bytes: f64, what: impl FnOnce() -> String, remedy: &str) -> Result<()> {
        if bytes <= MOST_MADE_BYTES || self.holds(bytes as usize) {
            return Ok(());
        }
        let [gigabytes, most] = [bytes, MOST_MADE_BYTES].map(|bytes| bytes * 1e-9);
        Err(Error::Data(format!(
            "{} take {gigabytes:.1} GB, and the limit beyond the memory budget is {most} GB; {remedy}",
            what()
        )))
    }
}

/// `count` zeros. Linux is asked to give many of them in large pages, since a fault for every small page takes
/// longer than a pass that fills it.
pub(crate) fn zeros<T: bytemuck::Zeroable>(count: usize) -> Vec<T> {
    let values: Vec<T> = bytemuck::zeroed_vec(count);
    #[cfg(target_os = "linux")]
    {
        const PAGE: usize = 1 << 16;
        let (start, bytes) = (values.as_ptr().cast::<u8>(), size_of_val(&values[..]));
        if bytes >= 4 << 20 {
            #[allow(unsafe_code)]
            // SAFETY: the range lies within the vector, and this advice changes neither its contents nor access to it.
            unsafe {
                libc::madvise(
                    start.add(start.align_offset(PAGE)).cast_mut().cast(),
                    bytes - PAGE,
                    libc::MADV_HUGEPAGE,
                );
            }
        }
    }
    values
}

/// Zeros to add to. They are written first, since fresh pages that are read before they are written each
/// interrupt every core.
pub(crate) fn sums<D: Dimension>(shape: impl IntoDimension<Dim = D>) -> Array<f64, D> {
    let shape = shape.into_dimension();
    let mut values = zeros(shape.size());
    std::hint::black_box(&mut values[..]).fill(0.0);
    Array::from_shape_vec(shape, values).expect("made in this shape")
}

/// The machine's available memory, within the limit of this process's container.
fn available() -> usize {
    // On an unsupported platform the budget is `LEAST_DEFAULT`.
    let Ok(mut system) = System::new() else { return 0 };
    system.refresh_memory();
    let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    system.available_memory().min(limit).try_into().unwrap_or(usize::MAX)
}
