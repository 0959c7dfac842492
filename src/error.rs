//! The one error type. Each message gives the value, its place and the remedy.

use std::fmt::Display;
use std::path::PathBuf;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value is NaN, infinite, or too large to compute with.
    #[error(
        "row {}, column {column} holds {value:e}: values must be finite and within ±{limit:e}; \
         correct it or remove the row",
        row + 1
    )]
    Value {
        /// The index of the row, from 0. The message counts from 1.
        row: usize,
        /// The name of the column.
        column: String,
        /// What stands there.
        value: f64,
        /// The largest magnitude allowed there.
        limit: f64,
    },
    /// A row cannot be used, for another reason.
    #[error("row {} {problem}", row + 1)]
    Row {
        /// The index of the row, from 0. The message counts from 1.
        row: usize,
        /// What is wrong with it.
        problem: String,
    },
    /// The data is empty, its shapes do not match, or it does not suit the loss.
    #[error("{0}")]
    Data(String),
    /// A setting is out of range.
    #[error("{name} is {value}, but must be {expected}")]
    Setting {
        /// The setting.
        name: &'static str,
        /// What was given.
        value: String,
        /// What is allowed.
        expected: String,
    },
    /// A saved model cannot be read.
    #[error("not a usable schuss model: {0}")]
    Model(String),
    /// A file cannot be read, understood or written.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// Gradient descent made the cost grow.
    #[error(
        "the fit diverged: learning rate {learning_rate:?} is too large for this data; \
         try {stable_rate:.1e}, scale the columns, or use the auto solver"
    )]
    Diverged {
        /// The rate that was used.
        learning_rate: f64,
        /// A rate at which every step lowers the cost.
        stable_rate: f64,
    },
    /// The solver stopped short of the optimum.
    #[error("the fit did not converge: {0}")]
    NotConverged(String),
    /// There is no GPU, or it failed.
    #[error("{0}")]
    Device(String),
}

impl Error {
    /// Whether the call or its input is at fault, rather than the fit or the device.
    pub fn is_bad_input(&self) -> bool {
        !matches!(self, Self::Diverged { .. } | Self::NotConverged(_) | Self::Device(_))
    }

    /// The same error, for a piece that follows this many other `rows`.
    pub(crate) fn after(self, rows: usize) -> Self {
        self.renumbered(|row| rows + row)
    }

    /// The same error, with any row that it names moved to its `place`.
    pub(crate) fn renumbered(mut self, place: impl FnOnce(usize) -> usize) -> Self {
        if let Self::Value { row, .. } | Self::Row { row, .. } = &mut self {
            *row = place(*row);
        }
        self
    }

    /// An error about the file at `path`.
    pub fn file(path: impl Into<PathBuf>, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}

/// Refuses a setting unless it is `valid`.
pub(crate) fn require(
    valid: bool,
    name: &'static str,
    value: impl std::fmt::Debug,
    expected: &str,
) -> Result<()> {
    if valid {
        return Ok(());
    }
    Err(Error::Setting { name, value: format!("{value:?}"), expected: expected.to_owned() })
}

/// The first few names, for a message: "a, b, c and 4 more".
pub(crate) fn list_names<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|n| n.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
