//! Devices that fail, and fits that are cut short.

use std::sync::{Arc, LazyLock, Mutex};

use schuss::{
    Device, DeviceKind, Error, Fit, Gpu, Loss, Result, Solver, Status, Synthetic, Trainer, wgpu,
};

use crate::support::*;

/// A device of this test's own, whose buffers may have this many bytes.
fn own_gpu(most_bytes: u64) -> Gpu {
    // On GL, wgpu cannot look for adapters while another thread works on one of the same instance.
    static FOUND: LazyLock<(wgpu::Adapter, wgpu::Instance)> = LazyLock::new(|| {
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        (pollster::block_on(instance.request_adapter(&Default::default())).unwrap(), instance)
    });
    let adapter = &FOUND.0;
    let required_limits = wgpu::Limits { max_buffer_size: most_bytes, ..adapter.limits() };
    let (device, queue) = pollster::block_on(
        adapter.request_device(&wgpu::DeviceDescriptor { required_limits, ..Default::default() }),
    )
    .unwrap();
    Gpu::from_wgpu(device, queue)
}

fn fit(trainer: Trainer, is_resident: bool) -> Result<Fit> {
    let synthetic = Synthetic::new(3000, 40).loss(Loss::Logistic).correlation(0.5);
    trainer.fit_on(&if is_resident {
        trainer.generate(&synthetic)?
    } else {
        trainer.load(synthetic.generate()?)?
    })
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_lost_device_is_an_error_unless_the_cpu_may_go_on() {
    let in_batches = Trainer::new().solver(Solver::MiniBatch).learning_rate(0.1).epochs(3);
    for (trainer, is_resident) in
        [(Trainer::new(), false), (Trainer::new(), true), (in_batches, false)]
    {
        let losing = |device: fn(Gpu) -> Device| {
            let gpu = own_gpu(1 << 26);
            trainer.clone().device(device(gpu.clone())).observe(move |progress| {
                if progress.iteration == 1 {
                    gpu.device().destroy();
                }
            })
        };
        let (survived, expected) = (
            fit(losing(Device::Prefer), is_resident).unwrap(),
            fit(trainer.clone().device(Device::Cpu), false).unwrap(),
        );
        assert_eq!((survived.status, survived.device.kind), (expected.status, DeviceKind::Cpu));
        assert_close(&[survived.cost], &[expected.cost], 1e-6);
        assert_warns(&survived, &["ran on the CPU", "lost"]);
        assert!(
            matches!(fit(losing(Device::On), is_resident), Err(Error::Device(cause)) if cause.contains("lost"))
        );
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn refused_memory_is_an_error_unless_the_cpu_may_go_on() {
    let trainer = |device: fn(Gpu) -> Device| Trainer::new().device(device(own_gpu(4096)));
    let survived = fit(trainer(Device::Prefer), false).unwrap();
    assert_eq!((survived.status, survived.device.kind), (Status::Converged, DeviceKind::Cpu));
    assert_warns(&survived, &["ran on the CPU"]);
    assert!(matches!(fit(trainer(Device::On), false), Err(Error::Device(_))));
}

#[test]
fn a_fit_resumes_from_a_checkpoint() {
    let (saved, expected) = (Arc::new(Mutex::new(Vec::new())), fit(Trainer::new(), false).unwrap());
    for trainer in [Trainer::new(), Trainer::new().solver(Solver::Batch).epochs(4).average_after(0)]
    {
        let keep = saved.clone();
        fit(
            trainer.checkpoint(std::time::Duration::ZERO, move |model| {
                keep.lock().unwrap().push(model)
            }),
            false,
        )
        .unwrap();
        let models = std::mem::take(&mut *saved.lock().unwrap());
        assert!(models.len() > 3 && models.iter().all(|model| model.status() == Status::Cancelled));
        let resumed = fit(Trainer::new().warm_start(models[3].clone()), false).unwrap();
        assert_close(&theta(&resumed), &theta(&expected), 1e-2);
        assert!(
            models[3].coefficients() != models[0].coefficients()
                && resumed.cost < expected.cost * (1.0 + 1e-8)
        );
    }
}
