//! Data to fit, and an optimum to compare with that shares no code with the crate.

use schuss::ndarray::{Array1, Array2, ArrayView2, Axis, s};
use schuss::{Fit, Loss};

/// Makes a test for each device from each function of a [`schuss::Device`].
macro_rules! on_every_device {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use schuss::Device;

            #[test]
            fn cpu() {
                super::$name(Device::Cpu);
            }

            #[test]
            fn reference() {
                super::$name(Device::Reference);
            }

            #[test]
            #[ignore = "needs a GPU adapter"]
            fn gpu() {
                super::$name(Device::Gpu);
            }
        }
    )*};
}
pub(crate) use on_every_device;

/// The losses that the optimum here is worked out for. `losses.rs` covers them all.
pub const BASIC_LOSSES: [Loss; 2] = [Loss::Squared, Loss::Logistic];

/// Seeded random numbers, from a 64-bit linear congruential generator.
pub struct Random(pub u64);

impl Random {
    pub fn uniform(&mut self) -> f64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * self.uniform().ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    /// Standard normal columns, of which neighbours have this correlation.
    pub fn columns(&mut self, rows: usize, width: usize, correlation: f64) -> Array2<f64> {
        let mut last = 0.0;
        Array2::from_shape_fn((rows, width), |(_, j)| {
            let kept = if j == 0 { 0.0 } else { correlation };
            last = kept * last + (1.0 - kept * kept).sqrt() * self.normal();
            last
        })
    }

    /// Noisy targets from a random linear model of `x`.
    pub fn targets(&mut self, x: &Array2<f64>, loss: Loss) -> Array1<f64> {
        let unit = 1.5 / (x.ncols() as f64).sqrt();
        let signal = x.dot(&Array1::from_shape_fn(x.ncols(), |_| unit * self.normal()));
        signal.mapv(|z| match loss {
            Loss::Logistic => f64::from(self.uniform() * (1.0 + (-z).exp()) < 1.0),
            _ => z + self.normal(),
        })
    }

    /// Gives each column a unit between 10^−`decades` and 10^`decades`, and a mean of up to `offset` units.
    pub fn disguise(&mut self, x: &mut Array2<f64>, decades: f64, offset: f64) {
        for mut column in x.columns_mut() {
            column += offset * (2.0 * self.uniform() - 1.0);
            column *= 10f64.powf(decades * (2.0 * self.uniform() - 1.0));
        }
    }
}

/// The loss, its slope and its curvature.
pub fn pointwise(loss: Loss, z: f64, y: f64) -> [f64; 3] {
    let probability = 1.0 / (1.0 + (-z).exp());
    match loss {
        Loss::Logistic => [
            z.max(0.0) - y * z + (-z.abs()).exp().ln_1p(),
            probability - y,
            probability * (1.0 - probability),
        ],
        _ => [0.5 * (z - y).powi(2), z - y, 1.0],
    }
}

/// J of a fitted model, worked out afresh.
pub fn cost(x: &Array2<f64>, y: &Array1<f64>, fit: &Fit) -> f64 {
    let (model, theta) = (&fit.model, Array1::from(fit.model.coefficients().to_vec()));
    let losses = x
        .dot(&theta)
        .into_iter()
        .zip(y)
        .map(|(z, &y)| pointwise(model.loss(), z + model.intercept(), y)[0]);
    losses.sum::<f64>() / y.len() as f64 + 0.5 * (model.l2() * &theta).dot(&theta)
}

/// Solves a symmetric positive definite system by elimination.
pub fn solve(mut a: Array2<f64>, mut b: Array1<f64>) -> Array1<f64> {
    for k in 0..b.len() {
        let pivot_row = a.row(k).to_owned();
        for i in (0..b.len()).filter(|&i| i != k) {
            let factor = a[[i, k]] / pivot_row[k];
            a.row_mut(i).scaled_add(-factor, &pivot_row);
            b[i] -= factor * b[k];
        }
    }
    b / a.diag()
}

/// J* by damped Newton steps on standardised columns, for a problem with one finite optimum.
pub fn least_cost(
    x: ArrayView2<'_, f64>,
    y: &Array1<f64>,
    loss: Loss,
    l2: f64,
    intercept: bool,
) -> f64 {
    let (rows, first) = (y.len() as f64, usize::from(intercept));
    let centred =
        if intercept && x.ncols() > 0 { &x - &x.mean_axis(Axis(0)).unwrap() } else { x.to_owned() };
    let scales = centred
        .map_axis(Axis(0), |column| column.fold(0.0, |most: f64, value| most.max(value.abs())));
    let mut design = Array2::ones((y.len(), first + x.ncols()));
    design.slice_mut(s![.., first..]).assign(&(centred / &scales));
    let mut penalties = Array1::zeros(design.ncols());
    penalties.slice_mut(s![first..]).assign(&scales.mapv(|scale| l2 / scale / scale));

    let points = |theta: &Array1<f64>, k: usize| -> Array1<f64> {
        design.dot(theta).into_iter().zip(y).map(|(z, &y)| pointwise(loss, z, y)[k]).collect()
    };
    let cost =
        |theta: &Array1<f64>| points(theta, 0).sum() / rows + 0.5 * (&penalties * theta).dot(theta);
    let mut theta = Array1::zeros(design.ncols());
    for _ in 0..200 {
        let gradient = points(&theta, 1).dot(&design) / rows + &penalties * &theta;
        let hessian =
            (&design.t() * &points(&theta, 2)).dot(&design) / rows + Array2::from_diag(&penalties);
        let (mut step, before) = (solve(hessian, gradient.clone()), cost(&theta));
        if step.dot(&gradient) < 1e-14 * before {
            return before;
        }
        while cost(&(&theta - &step)) > before {
            step /= 2.0;
        }
        theta -= &step;
    }
    panic!("Newton's method did not converge");
}

/// The fit says that it converged, its cost is within the promised tolerance of `least`, and it
/// reports that cost.
#[track_caller]
pub fn assert_reaches(x: &Array2<f64>, y: &Array1<f64>, fit: &Fit, least: f64) {
    let null = least_cost(x.slice(s![.., ..0]), y, fit.model.loss(), 0.0, true);
    let (reached, allowed) = (cost(x, y, fit), 1e-8 * least + 1e-12 * null);
    assert!((reached - least).abs() <= allowed, "J = {reached:e} but J* = {least:e}");
    assert!(
        (fit.cost - reached).abs() <= allowed,
        "J = {reached:e} but {:e} was reported",
        fit.cost
    );
    assert_eq!(fit.history.last(), Some(&fit.cost));
}

/// The intercept, then the coefficients.
pub fn theta(fit: &Fit) -> Vec<f64> {
    [&[fit.model.intercept()], fit.model.coefficients()].concat()
}

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    let close = |(found, expected): (&f64, &f64)| {
        (found - expected).abs() <= tolerance * if *expected == 0.0 { 1.0 } else { expected.abs() }
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?} is not {expected:?}"
    );
}

/// Some warning has all these words.
#[track_caller]
pub fn assert_warns(fit: &Fit, words: &[&str]) {
    let matches = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(fit.warnings.iter().any(matches), "{:?} lack {words:?}", fit.warnings);
}

pub fn column(values: &[f64]) -> Array2<f64> {
    Array1::from(values.to_vec()).insert_axis(Axis(1))
}
