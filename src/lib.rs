//! Fits linear models by gradient methods, on any GPU (through wgpu) or a tuned CPU
//! path, and says why each fit stopped.
//!
//! ```
//! use schuss::ndarray::array;
//! use schuss::{Status, Trainer};
//!
//! let x = array![[50.0, 1.0], [70.0, 3.0], [80.0, 2.0], [120.0, 4.0]];
//! let y = array![210.0, 290.0, 310.0, 450.0];
//! let fit = Trainer::new().fit(&x, &y)?;
//! assert_eq!(fit.status, Status::Converged);
//!
//! let price = fit.model.predict(&array![[100.0, 3.0]])?[0];
//! assert!((price - 380.0).abs() < 1e-9);
//! # Ok::<(), schuss::Error>(())
//! ```
//!
//! [`Trainer`] holds the settings, [`Dataset`] keeps data on a device for many fits, and [`Model`]
//! predicts and is saved. [`Gpu::from_wgpu`], [`Dataset::from_buffers`] and [`Trainer::evaluate`]
//! make the crate a back end for your own wgpu program or optimiser.
//!
//! [`Sparse`] takes CSR matrices, and a [`Source`] streams rows that do not fit in memory.
//! [`fuzzy`] evaluates rules, whose consequents a trainer can learn.
//!
//! The `io` feature adds table, LIBSVM and NPY files, `parquet` adds Parquet, `report` adds HTML
//! reports, `remote` adds data on other machines, and `cli` adds the command. All are on by default.

/// The README's example is run as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

// Each group uses only those above it.
mod aligned;
mod error;
mod float;
mod linalg;
mod memory;
mod parallel;
mod rng;
mod status;

mod coordinates;
mod data;
mod loss;

pub mod fuzzy;

mod features;

mod backend;
mod solver;

mod dataset;
mod device;
mod model;

mod train;

pub mod diagnostics;
#[cfg(feature = "io")]
pub mod io;
#[cfg(feature = "remote")]
pub mod remote;
#[cfg(feature = "report")]
pub mod report;

pub use backend::Storage;
pub use backend::gpu::{Adapter, Geometry, Gpu, wgpu};
pub use data::{
    Data, Entries, Features, MAX_COLUMNS, MAX_SPARSE_COLUMNS, Matrix, NameList, Names, Source,
    Sparse, Synthetic, Vector,
};
pub use dataset::Dataset;
pub use device::{Device, DeviceKind, cpu_name};
pub use error::{Error, Result};
pub use loss::{CustomLoss, Loss, MAX_CLASSES};
pub use model::{Class, Metrics, Model};
pub use ndarray;
pub use status::Status;
pub use train::{
    Cancel, Candidate, DeviceUse, Estimate, Evaluation, Fit, Incremental, Penalty, Progress, Scale,
    Schedule, Seconds, Solver, Trainer, Update, Variant,
};
