//! Runs the crate without the GIL, and still answers Ctrl-C.

use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use schuss::{Cancel, Error};

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::File { .. } => PyOSError::new_err(error.to_string()),
        _ if error.is_bad_input() => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The pool with this many threads, or for 0 one for each core. A forked process inherits no threads, so
/// it makes its own.
fn pool(_: Python<'_>, threads: usize) -> PyResult<Arc<ThreadPool>> {
    static POOLS: Mutex<BTreeMap<(u32, usize), Arc<ThreadPool>>> = Mutex::new(BTreeMap::new());
    let (mut pools, key) =
        (POOLS.lock().unwrap_or_else(PoisonError::into_inner), (std::process::id(), threads));
    if let Some(pool) = pools.get(&key) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| {
        PyRuntimeError::new_err(format!("{threads} threads cannot start ({error}); lower n_jobs"))
    })?;
    Ok(pools.entry(key).or_insert(pool.into()).clone())
}

/// Lets `work` run on a pool of `threads`, while this thread watches for signals. One that raises stops
/// the work through its switch.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    threads: usize,
    work: impl FnOnce(&Cancel) -> schuss::Result<T> + Send,
) -> PyResult<T> {
    let (pool, cancel, (done, result)) = (pool(py, threads)?, &Cancel::new(), channel());
    let watch = move || loop {
        match result.recv_timeout(Duration::from_millis(50)) {
            Ok(result) => return Result::map_err(result, to_python),
            Err(RecvTimeoutError::Timeout) => {
                Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.cancel())?
            }
            // The scope goes on with the work's panic.
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("the work has panicked"));
            }
        }
    };
    py.detach(move || {
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(done.send(work(cancel))));
            watch()
        })
    })
}
