//! What travels between the solver and a part. Both ends run the same version of this crate.

use ndarray::{Array1, Array2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::Block;
use crate::coordinates::Sums;
use crate::data::{Entries, Features, Rows, Sparse, Survey};
use crate::device::DeviceKind;
use crate::error::{Error, Result};
use crate::loss::{Criterion, Weighting};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Survey,
    /// A call in the frame of the whole data's survey, which is sent only to a part that lacks it.
    Work {
        frame: u64,
        survey: Option<Box<Survey>>,
        exact: bool,
        call: Call,
    },
}

/// The methods of a back end. Rows count from the part's first.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Call {
    Describe,
    Sums(Criterion, Vec<Array1<f64>>, Vec<u8>),
    ConstantSums(Criterion, Vec<f64>),
    Curvature(Criterion, Array1<f64>, Rows, Weighting),
    Moments(Criterion, Array1<f64>, Weighting),
    Gather(Rows),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Survey(Survey),
    LacksFrame,
    Device { kind: DeviceKind, name: String, single: bool, warnings: Vec<String> },
    Sums(Vec<Sums>),
    Matrix(Array2<f64>),
    Rows(Gathered),
}

/// The number of columns, the row starts, the indices and the values.
type SparseParts = (usize, Vec<usize>, Vec<u32>, Vec<f64>);

/// A [`Block`].
#[derive(Serialize, Deserialize)]
pub(super) struct Gathered {
    dense: Array2<f64>,
    sparse: Option<SparseParts>,
    pub labels: Array2<f64>,
}

impl From<Block> for Gathered {
    fn from(block: Block) -> Self {
        let (labels, Features { dense, sparse }) = (block.labels(), block.features);
        let parts = |Sparse { columns, starts, indices, values }| {
            let values = (0..indices.len()).map(|entry| Entries::get(&values, entry)).collect();
            (columns, starts.into_owned(), indices.into_owned(), values)
        };
        Self { dense: Features::from(dense).into_array(), sparse: sparse.map(parts), labels }
    }
}

impl Gathered {
    pub fn features(&self) -> Features<'_> {
        let sparse = self.sparse.as_ref().map(|(columns, starts, indices, values)| Sparse {
            columns: *columns,
            starts: starts.into(),
            indices: indices.into(),
            values: values[..].into(),
        });
        Features { dense: self.dense.view().into(), sparse }
    }
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(&(VERSION, message)).expect("these types always serialise")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let unreadable = |problem: String| {
        Error::Device(format!(
            "a worker's message cannot be read, since {problem}; install the same schuss on every machine"
        ))
    };
    let (version, rest) =
        postcard::take_from_bytes::<&str>(bytes).map_err(|error| unreadable(error.to_string()))?;
    if version != VERSION {
        return Err(unreadable(format!("it is from version {version} and this is {VERSION}")));
    }
    postcard::from_bytes(rest).map_err(|error| unreadable(error.to_string()))
}
