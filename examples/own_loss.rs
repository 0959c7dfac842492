//! A loss of your own: log cosh, which is squared near 0 and absolute far from it.

use schuss::diagnostics::check_data;
use schuss::{CustomLoss, Gpu, Loss, Model, Synthetic, Trainer};

static LOG_COSH: CustomLoss = CustomLoss {
    name: "log-cosh",
    // The loss, its slope and its curvature.
    at: |z, y| {
        let (size, slope) = ((z - y).abs(), (z - y).tanh());
        [size + (0.5 * (-2.0 * size).exp_m1()).ln_1p(), slope, 1.0 - slope * slope]
    },
    wgsl: "
        fn custom_loss(z: f32, y: f32) -> vec3<f32> {
            let tail = exp(-2.0 * abs(z - y));
            let slope = sign(z - y) * (1.0 - tail) / (1.0 + tail);
            return vec3(abs(z - y) + log(0.5 + 0.5 * tail), slope, 1.0 - slope * slope);
        }",
    predict: |z| z,
    accepts: |_| true,
};

fn main() -> schuss::Result<()> {
    let (loss, data) =
        (Loss::Custom(&LOG_COSH), Synthetic::new(5000, 3).loss(Loss::Huber).generate()?);

    // The derivatives against differences, and the WGSL against the Rust if there is an adapter.
    for check in check_data(&data, Some(loss), Gpu::shared().ok().as_ref())? {
        println!("{}, {}: {:.0e}", check.backend, check.subject, check.error);
        assert!(check.passed);
    }

    let trainer = Trainer::new().loss(loss).l2(1e-3);
    let fit = trainer.fit_on(&trainer.load(data)?)?;
    println!("{}: {:?}", fit.status.name(), fit.model.coefficients());
    assert_eq!(Model::from_json_with(&fit.model.to_json(), &[&LOG_COSH])?, fit.model);
    Ok(())
}
