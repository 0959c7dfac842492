//! Tables, LIBSVM and NPY files in, and files out that are either whole or absent.

// Each group uses only those above it.
mod atomic;
mod input;
mod mapping;
mod store;

mod cell;
mod levels;
mod plan;

mod array;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

mod applying;
mod collect;
mod recoding;
mod rules;
mod table;
mod training;
mod write;

pub use atomic::{check_writable, write_atomically};
pub use cell::date::DateOrder;
pub use cell::number::Decimal;
pub use collect::Missing;
pub use rules::write_inferences;
pub use table::{Dialect, Header, Table, Target};
pub use training::Columns;
pub use write::{Format, write_predictions, write_synthetic};

use std::path::Path;

use crate::error::{Error, Result};
use crate::model::Model;

impl Model {
    /// Writes the model's JSON to `path`, atomically.
    ///
    /// # Errors
    /// If the file cannot be written. Whatever was there is then unchanged.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path.as_ref(), |out| out.write_all(self.to_json().as_bytes()))
    }

    /// Reads a model that [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If the file cannot be read, or is not a model that this version knows.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_json(&read_text(path.as_ref())?)
            .map_err(|error| Error::file(path.as_ref(), error))
    }
}

/// A whole file, in UTF-8 or as its byte-order mark says.
fn read_text(path: &Path) -> Result<String> {
    let source = std::fs::read(path).map_err(|error| input::unreadable(path, &error))?;
    Ok(encoding_rs::UTF_8.decode(&source).0.into_owned())
}
