//! A dict of settings as a [`Trainer`]. The keys are the names of its methods.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use schuss::{Device, Loss, Scale, Schedule, Solver, Trainer};

use crate::model::Model;

pub struct Settings {
    pub trainer: Trainer,
    /// 0 is one for each core.
    pub threads: usize,
}

fn choose<T: Clone>(key: &str, value: &Bound<'_, PyAny>, choices: &[(&str, T)]) -> PyResult<T> {
    let found = value
        .extract::<&str>()
        .ok()
        .and_then(|name| choices.iter().find(|(known, _)| *known == name));
    found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        PyValueError::new_err(format!("{key} is {value:?}, but must be one of {names:?}"))
    })
}

pub fn device(name: &Bound<'_, PyAny>) -> PyResult<Device> {
    choose(
        "device",
        name,
        &[
            ("auto", Device::Auto),
            ("cpu", Device::Cpu),
            ("gpu", Device::Gpu),
            ("reference", Device::Reference),
        ],
    )
}

impl FromPyObject<'_, '_> for Settings {
    type Error = PyErr;

    fn extract(all: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let (mut trainer, mut threads) = (Trainer::new(), 0);
        for (key, value) in all.cast::<PyDict>()?.iter().filter(|(_, value)| !value.is_none()) {
            let (key, number) = (key.extract::<&str>()?, || value.extract::<f64>());
            trainer = match key {
                "loss" => {
                    trainer.loss(choose(key, &value, &Loss::ALL.map(|loss| (loss.name(), loss)))?)
                }
                "power" => trainer.power(number()?),
                "delta" => trainer.delta(number()?),
                "l2" => trainer.l2(number()?),
                "l1" => trainer.l1(number()?),
                "intercept" => trainer.intercept(value.is_truthy()?),
                "tolerance" => trainer.tolerance(number()?),
                "max_iterations" => trainer.max_iterations(value.extract()?),
                "warm_start" => trainer.warm_start(value.cast::<Model>()?.get().0.clone()),
                "device" => trainer.device(device(&value)?),
                "solver" => trainer.solver(choose(
                    key,
                    &value,
                    &[("sgd", Solver::Sgd), ("mini-batch", Solver::MiniBatch)],
                )?),
                "scale" => trainer.scale(choose(
                    key,
                    &value,
                    &[("none", Scale::None), ("std", Scale::Std)],
                )?),
                "schedule" => {
                    let schedules = [
                        ("constant", Schedule::Constant),
                        ("inverse-step", Schedule::InverseStep),
                        ("inverse-power", Schedule::InversePower),
                        ("adaptive", Schedule::Adaptive),
                    ];
                    trainer.schedule(choose(key, &value, &schedules)?)
                }
                "learning_rate" => trainer.learning_rate(number()?),
                "decay" => trainer.decay(number()?),
                "epochs" => trainer.epochs(value.extract()?),
                "shuffle" => trainer.shuffle(value.is_truthy()?),
                "seed" => trainer.seed(value.extract()?),
                "average_after" => trainer.average_after(value.extract()?),
                "stop_decrease" => trainer.stop_decrease(number()?),
                "patience" => trainer.patience(value.extract()?),
                "validation" => trainer.validation(number()?),
                "threads" => {
                    threads = value.extract()?;
                    trainer
                }
                _ => return Err(PyValueError::new_err(format!("there is no setting {key}"))),
            };
        }
        Ok(Self { trainer, threads })
    }
}
