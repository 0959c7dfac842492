//! NumPy's and SciPy's arrays as the crate's, without a copy of their values.

use std::borrow::Cow;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use schuss::ndarray::{ArrayView1, ArrayView2};
use schuss::{Data, Entries, Features, Matrix, Names, Sparse, Vector};

#[derive(FromPyObject)]
pub enum Floats<'py> {
    F64(PyReadonlyArray1<'py, f64>),
    F32(PyReadonlyArray1<'py, f32>),
}

#[derive(FromPyObject)]
pub enum Indices<'py> {
    I32(PyReadonlyArray1<'py, i32>),
    I64(PyReadonlyArray1<'py, i64>),
}

/// A matrix, or a CSR matrix's columns, `indptr`, `indices` and `data`.
pub enum X<'py> {
    F64(PyReadonlyArray2<'py, f64>),
    F32(PyReadonlyArray2<'py, f32>),
    Csr(usize, Indices<'py>, Indices<'py>, Floats<'py>),
}

impl<'py> FromPyObject<'_, 'py> for X<'py> {
    type Error = PyErr;

    /// A derived conversion would word an error for each form that it is not, which a small call feels.
    fn extract(x: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(values) = x.extract() {
            return Ok(Self::F64(values));
        }
        x.extract().map(Self::F32).or_else(|_| {
            x.extract().map(|(columns, starts, indices, values)| {
                Self::Csr(columns, starts, indices, values)
            })
        })
    }
}

/// Labelled rows, as the Python class of this name holds them.
#[derive(FromPyObject)]
pub struct Rows<'py> {
    x: X<'py>,
    y: Floats<'py>,
    weights: Option<Floats<'py>>,
    names: Naming,
}

/// The names of the features, the target and the classes, where they are known.
#[derive(FromPyObject)]
pub struct Naming(Option<Vec<String>>, Option<String>, Vec<String>);

impl Naming {
    pub fn apply(&self, mut names: Names) -> Names {
        let Self(features, target, classes) = self;
        features.iter().for_each(|features| names.features = features.into());
        target.iter().for_each(|target| names.target.clone_from(target));
        names.classes.clone_from(classes);
        names
    }
}

impl Floats<'_> {
    pub fn vector(&self) -> Vector<'_> {
        match self {
            Self::F64(values) => values.as_array().into(),
            Self::F32(values) => values.as_array().into(),
        }
    }
}

impl Indices<'_> {
    /// An index below 0, or too large, becomes one that the crate refuses.
    fn narrow(&self) -> PyResult<Cow<'_, [u32]>> {
        Ok(match self {
            Self::I32(indices) => bytemuck::cast_slice(indices.as_slice()?).into(),
            Self::I64(indices) => indices
                .as_slice()?
                .iter()
                .map(|&index| index.try_into().unwrap_or(u32::MAX))
                .collect(),
        })
    }

    fn wide(&self) -> Vec<usize> {
        match self {
            Self::I32(indices) => indices.as_array().iter().map(|&index| index as usize).collect(),
            Self::I64(indices) => indices.as_array().iter().map(|&index| index as usize).collect(),
        }
    }
}

/// Borrowed features, which can go to another thread to be checked there.
pub enum Borrowing<'a> {
    Dense(Matrix<'a>),
    Csr(usize, Vec<usize>, Cow<'a, [u32]>, Entries<'a>),
}

impl X<'_> {
    pub fn borrow(&self) -> PyResult<Borrowing<'_>> {
        Ok(match self {
            Self::F64(x) => Borrowing::Dense(ArrayView2::into(x.as_array())),
            Self::F32(x) => Borrowing::Dense(ArrayView2::into(x.as_array())),
            Self::Csr(columns, starts, indices, values) => {
                let values = match values {
                    Floats::F64(values) => values.as_slice()?.into(),
                    Floats::F32(values) => values.as_slice()?.into(),
                };
                Borrowing::Csr(*columns, starts.wide(), indices.narrow()?, values)
            }
        })
    }
}

impl<'a> Borrowing<'a> {
    /// The values that are stored.
    pub fn values(&self) -> usize {
        match self {
            Self::Dense(x) => x.rows() * x.columns(),
            Self::Csr(_, starts, indices, _) => starts.len() + indices.len(),
        }
    }

    pub fn features(self) -> schuss::Result<Features<'a>> {
        match self {
            Self::Dense(x) => Ok(x.into()),
            Self::Csr(columns, starts, indices, values) => {
                Sparse::new(columns, starts, indices, values).map(Features::from)
            }
        }
    }
}

impl Rows<'_> {
    /// A function that checks the rows, and needs no GIL.
    pub fn borrow<'a>(
        &'a self,
    ) -> PyResult<impl FnOnce() -> schuss::Result<Data<'a>> + Send + use<'a>> {
        let (x, y, weights, naming) = (
            self.x.borrow()?,
            self.y.vector(),
            self.weights.as_ref().map(Floats::vector),
            &self.names,
        );
        Ok(move || {
            let data =
                weights.into_iter().try_fold(Data::new(x.features()?, y)?, Data::weighted)?;
            let names = naming.apply(schuss::Source::names(&data).clone());
            data.named(names)
        })
    }
}

/// The distinct `values` in ascending order, unless they are over `most`, or one is NaN. It is many times
/// faster than sorting them all.
#[pyfunction]
pub fn distinct(values: Floats<'_>, most: usize) -> Option<Vec<f64>> {
    fn of<T: Copy + Into<f64>>(values: ArrayView1<'_, T>, most: usize) -> Option<Vec<f64>> {
        let mut found: Vec<f64> = Vec::new();
        for value in values.iter().map(|&value| value.into() + 0.0) {
            // Counting, unlike a search, has no branch to mispredict.
            let place = if found.len() <= 16 {
                found.iter().filter(|&&known| known < value).count()
            } else {
                found.partition_point(|&known| known < value)
            };
            if found.get(place) != Some(&value) {
                found.insert(
                    place,
                    Some(value).filter(|value| found.len() < most && !value.is_nan())?,
                );
            }
        }
        Some(found)
    }
    match values {
        Floats::F64(values) => of(values.as_array(), most),
        Floats::F32(values) => of(values.as_array(), most),
    }
}
