//! Uses the crate as a back end: your wgpu device and buffers, and your optimiser.

use schuss::wgpu::util::{BufferInitDescriptor, DeviceExt};
use schuss::{Dataset, Gpu, Loss, Names, Trainer, wgpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;

    // In a real program, your own shaders would have filled these.
    let buffer = |values: &[f32]| {
        let (contents, usage) = (bytemuck::cast_slice(values), wgpu::BufferUsages::STORAGE);
        device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
    };
    let (x, y) = (buffer(&[-1.0, 0.0, 1.0, 2.0]), buffer(&[-1.0, 1.0, 3.0, 5.0]));
    let data =
        Dataset::from_buffers(&Gpu::from_wgpu(device, queue), &x, &y, 4, Names::numbered(1))?;

    let trainer = Trainer::new().loss(Loss::Squared);
    let (mut intercept, mut slope) = (0.0, 0.0);
    for _ in 0..50 {
        let at = trainer.evaluate(&data, intercept, &[slope])?;
        intercept -= 0.5 * at.intercept_gradient;
        slope -= 0.5 * at.gradient[0];
    }
    println!("by your own steps: y = {intercept:.4} + {slope:.4}·x");

    let model = trainer.fit_on(&data)?.model;
    println!(
        "by the default solver: y = {:.4} + {:.4}·x",
        model.intercept(),
        model.coefficients()[0]
    );
    Ok(())
}
