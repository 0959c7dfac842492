//! Both ends of a fit to data on workers. Python carries the bytes between them.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use schuss::remote::Workers;
use schuss::{Dataset, Error, Gpu, Names};

use crate::arrays::{Naming, Rows};
use crate::fit::Outcome;
use crate::run::interruptibly;
use crate::settings::{Settings, device};

/// A worker's rows.
#[pyclass(frozen, module = "schuss._native")]
pub struct Part {
    part: schuss::remote::Part<'static>,
    /// What `part` borrows. Fields are dropped in order, so this outlives it.
    _rows: Py<PyAny>,
}

#[pymethods]
impl Part {
    /// `turn` is the worker's place among those of its machine.
    #[new]
    fn new(
        rows: Bound<'_, PyAny>,
        classes: Vec<f64>,
        on: Bound<'_, PyAny>,
        turn: usize,
    ) -> PyResult<Self> {
        let (arrays, device) = (rows.extract::<Rows<'_>>()?, device(&on)?);
        let data = arrays.borrow()?;
        Gpu::take_turn(turn);
        let part =
            interruptibly(rows.py(), 0, |_| schuss::remote::Part::new(data()?, &classes, device))?;
        #[allow(unsafe_code)]
        // SAFETY: the part borrows only the values of arrays that `rows`, a frozen object, refers to. NumPy
        // neither frees nor moves those while it does, and Dask's tasks leave their inputs unchanged.
        let part = unsafe {
            std::mem::transmute::<schuss::remote::Part<'_>, schuss::remote::Part<'static>>(part)
        };
        Ok(Self { part, _rows: rows.unbind() })
    }

    fn answer<'py>(
        &self,
        py: Python<'py>,
        request: &[u8],
        threads: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &interruptibly(py, threads, |_| self.part.answer(request))?))
    }
}

/// A Python function from requests to answers, and the first exception that it raised.
struct Carrier {
    ask: Py<PyAny>,
    parts: usize,
    raised: Mutex<Option<PyErr>>,
}

impl Workers for Carrier {
    fn parts(&self) -> usize {
        self.parts
    }

    fn ask(&self, requests: Vec<(usize, Vec<u8>)>) -> schuss::Result<Vec<Vec<u8>>> {
        Python::attach(|py| self.ask.call1(py, (requests,))?.extract(py)).map_err(|error: PyErr| {
            self.raised.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            Error::Device("a worker failed".into())
        })
    }
}

#[pyfunction]
pub fn fit_on_workers(
    py: Python<'_>,
    ask: Py<PyAny>,
    shape: (usize, usize),
    names: Naming,
    classes: Vec<f64>,
    settings: Settings,
) -> PyResult<Outcome> {
    let (carrier, names) = (
        Carrier { ask, parts: shape.0, raised: Mutex::default() },
        names.apply(Names::numbered(shape.1)),
    );
    let outcome = interruptibly(py, settings.threads, |cancel| {
        let data = Dataset::from_workers(&carrier, names, &classes)?;
        settings.trainer.cancel_with(cancel).attempt(&data).map(Outcome::from)
    });
    outcome.map_err(|error| carrier.raised.into_inner().ok().flatten().unwrap_or(error))
}
