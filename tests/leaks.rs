//! A thousand fits leave nothing behind. This has a process of its own, since it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};

use schuss::{Device, Loss, Solver, Synthetic, Trainer};

struct Counting;
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size() as isize, Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, place: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        unsafe { System.dealloc(place, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Bytes, threads and open files. Only Linux tells the last two.
fn held() -> [isize; 3] {
    let count = |folder| std::fs::read_dir(folder).map_or(0, Iterator::count) as isize;
    [LIVE_BYTES.load(Ordering::Relaxed), count("/proc/self/task"), count("/proc/self/fd")]
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_thousand_fits_on_each_device() {
    let data = Synthetic::new(60, 3).loss(Loss::Logistic).generate().unwrap();
    for device in [Device::Cpu, Device::Gpu] {
        let plain = Trainer::new().device(device).l2(0.1);
        let fit = |number: usize| {
            let trainer = match number % 50 {
                0 => plain.clone().l1([0.1, 0.01]).folds(2),
                1..10 => plain.clone().solver(Solver::MiniBatch).batch_size(16).epochs(1),
                10..20 => plain.clone().solver(Solver::Batch).learning_rate(1e9).epochs(3),
                _ => plain.clone(),
            };
            trainer.attempt(&trainer.load(data.view()).unwrap()).unwrap();
        };
        (0..100).for_each(fit);
        let before = held();
        (0..1000).for_each(fit);

        // Pools grow a little, and a thread may be on its way out. One lost allocation a fit is more.
        let after = held();
        assert!(
            after[0] - before[0] < 24_000 && after[1] - before[1] <= 4 && after[2] == before[2],
            "{before:?} {after:?}"
        );
    }
}
