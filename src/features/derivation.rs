//! From a data set's inputs to the columns that a back end holds, and from their coefficients back
//! to the model's.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use super::{Basis, Rotation};
use crate::data::{Data, NameList, Names, PIECE_BYTES, Reader, Rows, Source};
use crate::error::Result;
use crate::memory::Budget;

pub(crate) struct Derivation {
    pub inputs: Names,
    step: Step,
    /// The names of the columns that are held.
    pub held: Names,
    /// The names of the model's features, and the place of each held column among them.
    pub features: NameList,
    pub places: Vec<usize>,
}

enum Step {
    Expand(Basis, Option<Box<Rotation>>),
    /// Sparse columns with no entries are left out. This is the new index of each other one.
    Narrow(Vec<u32>),
}

impl Derivation {
    pub fn expanding(inputs: &Names, basis: Basis, rotation: Option<Rotation>) -> Self {
        let (names, places) = (basis.names(&inputs.encodings), basis.places());
        let mut features = vec![String::new(); names.len()];
        names.iter().zip(&places).for_each(|(name, &place)| features[place].clone_from(name));
        Self::new(
            inputs,
            Step::Expand(basis, rotation.map(Box::new)),
            names.into(),
            features.into(),
            places,
        )
    }

    /// Leaves out the empty columns of wide sparse data, if they are many, so that a fit's time and
    /// memory follow the entries and not the width.
    pub fn narrowing(source: &dyn Source, budget: Budget) -> Result<Option<Self>> {
        let (inputs, width) = (source.names(), source.names().features.len());
        if width <= 1024 || source.read(0..1)?.x.dense.columns() > 0 {
            return Ok(None);
        }
        let bits: Vec<AtomicU64> =
            (0..width.div_ceil(64)).map(|word| u64::from(word == 0).into()).collect();
        let mark = |piece: Data<'_>| {
            if let Some(sparse) = &piece.x.sparse {
                for &column in &sparse.indices[sparse.spanned_by(0..sparse.rows())] {
                    let (word, bit) = (&bits[column as usize / 64], 1 << (column % 64));
                    if word.load(Ordering::Relaxed) & bit == 0 {
                        word.fetch_or(bit, Ordering::Relaxed);
                    }
                }
            }
            Ok(())
        };
        Reader::new(source, PIECE_BYTES, budget).fold(
            &Rows::all(source.rows()),
            mark,
            |(), ()| (),
        )?;
        let is_used =
            |&column: &usize| bits[column / 64].load(Ordering::Relaxed) >> (column % 64) & 1 == 1;
        let used: Vec<usize> = (0..width).into_par_iter().filter(is_used).collect();
        if 4 * used.len() > 3 * width {
            return Ok(None);
        }
        let mut indices = vec![0; width];
        used.iter().zip(0..).for_each(|(&column, index)| indices[column] = index);
        let names = used.iter().map(|&column| inputs.features.name(column)).into();
        Ok(Some(Self::new(inputs, Step::Narrow(indices), names, inputs.features.clone(), used)))
    }

    fn new(
        inputs: &Names,
        step: Step,
        held: NameList,
        features: NameList,
        places: Vec<usize>,
    ) -> Self {
        let held =
            Names { features: held, auxiliary: 0, encodings: Default::default(), ..inputs.clone() };
        Self { inputs: inputs.clone(), step, held, features, places }
    }

    pub fn basis(&self) -> Option<&Basis> {
        if let Step::Expand(basis, _) = &self.step { Some(basis) } else { None }
    }

    pub fn rotation(&self) -> Option<&Rotation> {
        if let Step::Expand(_, rotation) = &self.step { rotation.as_deref() } else { None }
    }

    /// The columns to hold for these inputs, with the same targets.
    pub fn apply<'a>(&self, data: Data<'a>) -> Result<Data<'a>> {
        let has_widened_columns = data.has_single_precision();
        let mut x = data.x;
        match &self.step {
            Step::Expand(basis, rotation) => x = basis.expand(&x, rotation.as_deref())?,
            Step::Narrow(indices) => {
                x.sparse = x.sparse.map(|sparse| sparse.renumbered(indices, self.places.len()))
            }
        }
        Ok(Data { x, y: data.y, names: Names { has_widened_columns, ..self.held.clone() } })
    }

    /// A value for each of the model's features, from one for each held column.
    pub fn spread(&self, held: &[f64]) -> Vec<f64> {
        let mut all = vec![0.0; self.features.len()];
        self.places.iter().zip(held).for_each(|(&place, &value)| all[place] = value);
        all
    }

    /// The inverse of [`spread`](Self::spread).
    pub fn pick(&self, all: &[f64]) -> Vec<f64> {
        self.places.iter().map(|&place| all[place]).collect()
    }
}

/// The held columns of a source, made whenever they are read.
pub(crate) struct Derived<'a> {
    pub source: Arc<dyn Source + 'a>,
    pub derivation: Arc<Derivation>,
}

impl Source for Derived<'_> {
    fn rows(&self) -> usize {
        self.source.rows()
    }

    fn names(&self) -> &Names {
        &self.derivation.held
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        let inputs = self.source.bytes(rows.clone());
        inputs + self.derivation.basis().map_or(inputs, |basis| rows.len() * basis.bytes_a_row())
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        self.derivation
            .apply(self.source.read(rows.clone())?)
            .map_err(|error| error.after(rows.start))
    }

    fn granule(&self) -> usize {
        self.source.granule()
    }

    fn place(&self, row: usize) -> usize {
        self.source.place(row)
    }
}
