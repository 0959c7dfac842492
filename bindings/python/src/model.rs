//! A fitted model.

use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::arrays::{Floats, X};
use crate::run::{interruptibly, to_python};

/// A prediction on fewer values than this is over before another thread could start on it.
const FEW_VALUES: usize = 1 << 12;

#[derive(Clone)]
#[pyclass(frozen, from_py_object, module = "schuss._native")]
pub struct Model(pub schuss::Model);

#[pymethods]
impl Model {
    #[new]
    fn from_json(json: &str) -> PyResult<Self> {
        schuss::Model::from_json(json).map(Self).map_err(to_python)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.0.to_json(),))
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        schuss::Model::load(path).map(Self).map_err(to_python)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(to_python)
    }

    #[staticmethod]
    fn one_vs_rest(parts: Vec<(Self, String, f64)>) -> PyResult<Self> {
        let parts: Vec<_> =
            parts.into_iter().map(|(part, name, value)| (part.0, name, value)).collect();
        schuss::Model::one_vs_rest(&parts).map(Self).map_err(to_python)
    }

    #[getter]
    fn loss(&self) -> &'static str {
        self.0.loss().name()
    }

    #[getter]
    fn status(&self) -> &'static str {
        self.0.status().name()
    }

    #[getter]
    fn classes(&self) -> Vec<(&str, f64)> {
        self.0.classes().iter().map(|class| (&*class.name, class.value)).collect()
    }

    #[getter]
    fn intercepts<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_slice(py, self.0.intercepts())
    }

    #[getter]
    fn coefficients<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_slice(py, self.0.coefficients())
    }

    /// How it was fitted, and what it reads. Sparse columns have no `inputs`.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (model, all) = (&self.0, PyDict::new(py));
        let named = model.inputs().index_base().is_none().then(|| model.inputs().iter());
        let inputs: Option<Vec<_>> = named
            .map(|names| names.map(|name| (name, model.levels(name), model.fill(name))).collect());
        all.set_item("penalties", (model.l2(), model.l1()))?;
        all.set_item("parameter", model.power().or(model.delta()))?;
        all.set_item("offset", model.offset())?;
        all.set_item("width", model.inputs().len())?;
        all.set_item("inputs", inputs)?;
        Ok(all)
    }

    /// Itself, if these are the numbers that it has.
    fn with_coefficients<'py>(
        own: Bound<'py, Self>,
        intercepts: PyReadonlyArray1<'_, f64>,
        coefficients: PyReadonlyArray1<'_, f64>,
    ) -> PyResult<Bound<'py, Self>> {
        let (model, intercepts, coefficients) =
            (&own.get().0, intercepts.as_slice()?, coefficients.as_slice()?);
        if (model.intercepts(), model.coefficients()) == (intercepts, coefficients) {
            return Ok(own);
        }
        Bound::new(
            own.py(),
            Self(model.with_coefficients(intercepts, coefficients).map_err(to_python)?),
        )
    }

    /// Rows × outputs of z, or rows × classes of `probabilities`.
    fn apply<'py>(
        &self,
        py: Python<'py>,
        x: X<'_>,
        offsets: Option<Floats<'_>>,
        probabilities: bool,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (x, offsets, model) = (x.borrow()?, offsets.as_ref().map(Floats::vector), &self.0);
        let is_quick = x.values() * model.intercepts().len() < FEW_VALUES;
        let apply = || {
            if probabilities {
                model.probabilities(x.features()?, offsets)
            } else {
                model.hypotheses(x.features()?, offsets)
            }
        };
        let result = if is_quick {
            apply().map_err(to_python)
        } else {
            interruptibly(py, threads, |_| apply())
        };
        Ok(result?.into_pyarray(py))
    }
}
