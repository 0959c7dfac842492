//! Compares each back end with the reference, and gradients with finite differences.

use ndarray::{Array1, Dimension};
use rayon::prelude::*;
use serde::Serialize;

use super::zipf::SparseSynthetic;
use crate::backend::cpu::{Cpu, survey};
use crate::backend::gpu::{Geometry, Gpu, GpuData};
use crate::backend::reference::Reference;
use crate::backend::{Backend, Precision, Storage};
use crate::data::{Frame, Rows, Source, Synthetic};
use crate::error::Result;
use crate::loss::{Criterion, Loss, Weighting};
use crate::rng;
use crate::train::{Solver, Trainer};

/// The step of the central differences, on standardised columns.
const EPSILON: f64 = 1e-4;

/// The widest data whose curvature matrix is checked.
const CURVATURE_COLUMNS: usize = 512;

/// One comparison.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The rows of the data.
    pub rows: usize,
    /// Its feature columns.
    pub columns: usize,
    /// The loss.
    pub loss: Loss,
    /// The back end, with its arithmetic or its kernel variant.
    pub backend: &'static str,
    /// What was compared with what.
    pub subject: &'static str,
    /// The largest difference, relative to the largest expected value.
    pub error: f64,
    /// The most that rounding explains.
    pub tolerance: f64,
    /// Whether the error is within the tolerance.
    pub passed: bool,
}

/// Checks the CPU, and `gpu` if one is given, on synthetic data of several widths, dense and
/// sparse, and every loss.
///
/// # Errors
/// If the GPU fails outright. A wrong result is a [`Check`] that has not passed.
pub fn check_devices(gpu: Option<&Gpu>) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (rows, columns) in [(5003, 1), (20_011, 13), (4099, 100), (1031, 1500), (67, 9001)] {
        // Every loss at two widths, and the two that have the most kernels at all of them.
        for loss in
            Loss::ALL.into_iter().take(if (13..=100).contains(&columns) { usize::MAX } else { 2 })
        {
            let synthetic = Synthetic::new(rows, columns)
                .loss(loss)
                .correlation(0.5)
                .scale_spread(1e3)
                .mean_spread(5.0);
            let data = synthetic.generate()?;
            checks.extend(check_data(&data, Some(loss), gpu)?);
            if let Some(gpu) = gpu.filter(|_| synthetic.suits_a_gpu()) {
                let made = GpuData::generate(gpu, &synthetic.recipe()?, rows, &data.names)?;
                let expected =
                    Reference::new(&data, made.frame().clone()).gather(&Rows::all(rows))?.design();
                let error = relative_error(&made.gather(&Rows::all(rows))?.design(), &expected);
                checks.push(Check::new(
                    made.frame(),
                    loss,
                    "gpu",
                    "generated data against the CPU's",
                    error,
                    1e-5,
                ));
            }
        }
    }
    for (rows, columns) in [(3001, 40), (301, 5000)] {
        let data = SparseSynthetic { rows, columns, entries_a_row: 20 }.generate()?;
        for loss in [Loss::Squared, Loss::Logistic, Loss::Softmax, Loss::Poisson] {
            checks.extend(check_data(&data, Some(loss), gpu)?);
        }
    }
    Ok(checks)
}

/// Checks the CPU, and `gpu` if one is given, on `data`: cost, gradient and curvature against the
/// reference, and every entry of the gradient against central differences of the cost, in f64. The
/// loss's curvature is checked against differences of its slope. The default loss is a fit's. Of data that
/// would take over 1 GiB as a dense `f64` matrix, a sample of the rows is checked.
///
/// # Errors
/// If the data is invalid or does not suit the loss, or the GPU fails outright.
pub fn check_data(data: &dyn Source, loss: Option<Loss>, gpu: Option<&Gpu>) -> Result<Vec<Check>> {
    let trainer = loss.into_iter().fold(Trainer::new().solver(Solver::Batch), Trainer::loss);
    let data = trainer.sample(data, 1 << 27)?;
    let frame = survey(&data)?;
    let loss = frame.choose_loss(loss, &data.names.target)?;
    let loss = frame.criterion(loss, if loss == Loss::Huber { frame.target.scale } else { 1.5 });
    let cpu = Cpu::new(data.view(), frame.clone());
    let mut backends: Vec<(_, Box<dyn Backend>)> = vec![("cpu, f64", Box::new(cpu.clone()))];
    backends.extend((!frame.is_sparse()).then(|| ("cpu, f32", Box::new(cpu.single()) as _)));
    if let Some(gpu) = gpu {
        let uploaded = GpuData::upload(gpu, &data, &frame, Storage::F32)?;
        let barriers = Geometry { subgroups: false, ..Geometry::for_width(frame.width()) };
        backends.push(("gpu, barriers", Box::new(uploaded.with_geometry(barriers)?)));
        backends.push(("gpu", Box::new(uploaded)));
    }
    compare(&Reference::new(&data, frame), loss, &backends)
}

fn compare(
    reference: &Reference,
    loss: Criterion,
    backends: &[(&'static str, Box<dyn Backend + '_>)],
) -> Result<Vec<Check>> {
    let frame = reference.frame();
    // A loss that grows exponentially gets smaller weights.
    let unit = if loss.loss.largest_curvature().is_some() { 1.0 } else { 0.25 }
        / (frame.width() as f64).sqrt();
    let weight = |k: usize, j: usize| {
        unit * f64::from(rng::normal_pair(rng::threefry([1, 0], [j as u32, k as u32]))[0])
    };
    let model: Vec<Array1<f64>> =
        (0..loss.outputs).map(|k| (0..=frame.width()).map(|j| weight(k, j)).collect()).collect();
    let sample = Rows::sample(frame.rows(), 2000, 0);
    let curvature =
        |backend: &dyn Backend| backend.curvature(loss, &model[0], &sample, Weighting::Exact);
    let sums = |backend: &dyn Backend| {
        let all = backend.sums(loss, &model)?;
        Ok::<_, crate::Error>((
            all[0].loss,
            all.into_iter().flat_map(|sums| sums.gradient).collect::<Array1<f64>>(),
        ))
    };
    let (expected, (differences, bend_error)) =
        (sums(reference)?, central_differences(reference, loss, &model)?);
    let expected_curvature = (frame.width() <= CURVATURE_COLUMNS && loss.outputs == 1)
        .then(|| curvature(reference))
        .transpose()?;

    let mut checks = Vec::from_iter(bend_error.map(|error| {
        Check::new(frame, loss.loss, "reference", "curvature against differences", error, 1e-3)
    }));
    for (name, backend) in backends {
        let mut record = |subject, error, tolerance| {
            checks.push(Check::new(frame, loss.loss, name, subject, error, tolerance))
        };
        let tolerance = if backend.precision() == Precision::Single { 1e-5 } else { 1e-11 };
        let (cost, gradient) = sums(&**backend)?;
        record(
            "cost against the reference",
            (cost - expected.0).abs() / expected.0.max(f64::MIN_POSITIVE),
            tolerance,
        );
        record("gradient against the reference", relative_error(&gradient, &expected.1), tolerance);
        record("gradient against differences", relative_error(&gradient, &differences), 1e-5);
        if let Some(expected) = &expected_curvature {
            // Where the curvature jumps, rounding may put a row on the other side.
            let jumps = loss.loss.has_kinks();
            record(
                "curvature against the reference",
                relative_error(&curvature(&**backend)?, expected),
                if jumps { 1e-2 } else { 1e-5 },
            );
        }
    }
    Ok(checks)
}

/// (J(θ + ε·eⱼ) − J(θ − ε·eⱼ)) / 2ε for each j, summed over rows. It uses only the loss's value. For one
/// output, also the median row's relative error in the curvature, against differences of the slope.
fn central_differences(
    reference: &Reference,
    loss: Criterion,
    model: &[Array1<f64>],
) -> Result<(Array1<f64>, Option<f64>)> {
    let block = reference.gather(&Rows::all(reference.frame().rows()))?;
    let (design, weights) = (block.design(), block.weights(loss));
    let z: Vec<Array1<f64>> =
        model.iter().map(|own| design.dot(own) + block.offsets(loss)).collect();
    let along = |index: usize| {
        let (output, mut own) = (index / design.ncols(), vec![0.0; model.len()]);
        let mut value = |row: usize, step: f64| {
            own.iter_mut().zip(&z).for_each(|(own, z)| *own = z[row]);
            own[output] += step;
            loss.of_row(&mut own, block.targets[row])
        };
        let rows = design.column(index % design.ncols()).into_iter().enumerate();
        rows.map(|(row, x)| {
            weights[row] * (value(row, EPSILON * x) - value(row, -EPSILON * x)) / (2.0 * EPSILON)
        })
        .sum()
    };
    let bend_error = |(&z, &target): (&f64, &f64)| {
        let [before, point, after] = [-EPSILON, 0.0, EPSILON].map(|step| loss.at(z + step, target));
        ((after.slope - before.slope) / (2.0 * EPSILON) - point.curvature).abs()
            / point.curvature.max(1.0)
    };
    let mut errors: Vec<f64> =
        z[0].iter().zip(&block.targets).filter(|_| model.len() == 1).map(bend_error).collect();
    errors.sort_unstable_by(f64::total_cmp);
    Ok((
        (0..model.len() * design.ncols()).into_par_iter().map(along).collect::<Vec<f64>>().into(),
        errors.get(errors.len() / 2).copied(),
    ))
}

/// The largest difference over the largest expected value. Infinite if a value is NaN.
pub(crate) fn relative_error<D: Dimension>(
    found: &ndarray::ArrayRef<f64, D>,
    expected: &ndarray::ArrayRef<f64, D>,
) -> f64 {
    let size =
        |most: f64, value: &f64| if value.is_nan() { f64::INFINITY } else { most.max(value.abs()) };
    (found - expected).fold(0.0, size) / expected.fold(f64::MIN_POSITIVE, size)
}

impl Check {
    fn new(
        frame: &Frame,
        loss: Loss,
        backend: &'static str,
        subject: &'static str,
        error: f64,
        tolerance: f64,
    ) -> Self {
        Self {
            rows: frame.rows(),
            columns: frame.width(),
            loss,
            backend,
            subject,
            error,
            tolerance,
            passed: error <= tolerance,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_back_end_that_is_off_in_one_column_is_caught() {
        let data = Synthetic::new(500, 6).loss(Loss::Logistic).generate().unwrap();
        let frame = survey(&data).unwrap();
        let mut skewed = frame.clone();
        std::sync::Arc::make_mut(&mut skewed.features)[3].scale *= 1.001;
        let backends: [(_, Box<dyn Backend>); 2] = [
            ("right", Box::new(Cpu::new(data.view(), frame.clone()))),
            ("wrong", Box::new(Cpu::new(data.view(), skewed))),
        ];
        for check in
            compare(&Reference::new(&data, frame), Criterion::new(Loss::Logistic, 0.0), &backends)
                .unwrap()
        {
            assert_eq!(check.passed, check.backend != "wrong", "{check:?}");
        }
    }
}
