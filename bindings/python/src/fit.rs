//! The ways to fit arrays.

use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;
use schuss::{Dataset, Device, Error, Fit, Variant};

use crate::arrays::Rows;
use crate::model::Model;
use crate::run::interruptibly;
use crate::settings::Settings;

/// What a fit came to.
#[pyclass(frozen, get_all, module = "schuss._native")]
pub struct Outcome {
    model: Model,
    /// Why it diverged or did not converge, if it did.
    failure: Option<String>,
    warnings: Vec<String>,
    history: Vec<f64>,
    /// The epochs that were run, those after the best included.
    epochs: usize,
    held_out_loss: Option<f64>,
    passes: usize,
    device: String,
}

impl From<Fit> for Outcome {
    fn from(fit: Fit) -> Self {
        Self {
            failure: fit.check().err().map(|error| error.to_string()),
            epochs: fit.history.len().max(fit.validation_history.len()).saturating_sub(1),
            device: format!("{} ({})", fit.device.kind.name(), fit.device.name),
            model: Model(fit.model),
            warnings: fit.warnings,
            history: fit.history,
            held_out_loss: fit.validation_loss,
            passes: fit.passes,
        }
    }
}

#[pyfunction]
pub fn fit(py: Python<'_>, rows: Rows<'_>, settings: Settings) -> PyResult<Outcome> {
    let data = rows.borrow()?;
    interruptibly(py, settings.threads, |cancel| {
        let trainer = settings.trainer.cancel_with(cancel);
        trainer.attempt(&trainer.load(data()?)?).map(Outcome::from)
    })
}

/// Each variant is an L2 penalty, an L1 penalty, the fold to leave out, and whether to score it there.
#[pyfunction]
pub fn fit_many(
    py: Python<'_>,
    rows: Rows<'_>,
    folds: PyReadonlyArray1<'_, u8>,
    variants: Vec<(f64, f64, u8, bool)>,
    settings: Settings,
) -> PyResult<Vec<Outcome>> {
    let (data, folds) = (rows.borrow()?, folds.as_slice()?);
    let variants: Vec<_> = variants
        .into_iter()
        .map(|(l2, l1, without, scored)| Variant { l2, l1, without, scored })
        .collect();
    interruptibly(py, settings.threads, |cancel| {
        let trainer = settings.trainer.cancel_with(cancel);
        let fits = trainer.fit_many(&trainer.load(data()?.with_folds(folds)?)?, &variants)?;
        Ok(fits.into_iter().map(Outcome::from).collect())
    })
}

/// One epoch, after this many `steps`. `None` if it diverges.
#[pyfunction]
pub fn partial_fit(
    py: Python<'_>,
    rows: Rows<'_>,
    classes: Vec<f64>,
    steps: usize,
    settings: Settings,
) -> PyResult<Option<Model>> {
    let data = rows.borrow()?;
    interruptibly(py, settings.threads, |cancel| {
        let mut fit =
            settings.trainer.cancel_with(cancel).incremental()?.classes(classes).after_steps(steps);
        match fit.partial_fit_on(data()?) {
            Err(Error::Diverged { .. }) => Ok(None),
            model => Ok(Some(Model(model?.clone()))),
        }
    })
}

#[pyfunction]
pub fn leave_one_out<'py>(
    py: Python<'py>,
    rows: Rows<'_>,
    penalties: Vec<f64>,
    settings: Settings,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let data = rows.borrow()?;
    let residuals = interruptibly(py, settings.threads, |cancel| {
        settings
            .trainer
            .cancel_with(cancel)
            .leave_one_out(&Dataset::load(data()?, &Device::Cpu)?, &penalties)
    });
    Ok(residuals?.into_pyarray(py))
}

/// The least L1 penalty that leaves every coefficient of least squares at 0, with this `intercept`.
#[pyfunction]
pub fn steepest_slope(
    py: Python<'_>,
    rows: Rows<'_>,
    intercept: f64,
    settings: Settings,
) -> PyResult<f64> {
    let data = rows.borrow()?;
    interruptibly(py, settings.threads, |_| {
        let data = Dataset::load(data()?, &Device::Cpu)?;
        let slopes = settings
            .trainer
            .evaluate(&data, intercept, &vec![0.0; data.names().features.len()])?
            .gradient;
        Ok(slopes.into_iter().fold(0.0, |most: f64, slope| most.max(slope.abs())))
    })
}
