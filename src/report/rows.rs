//! The sample of rows that a report draws.

use std::sync::Arc;

use ndarray::{Array1, Array2, Axis};

use crate::backend::cpu::summarise_features;
use crate::data::{Features, PIECE_BYTES, Reader, Rows, Source, Subset};
use crate::error::{Result, require};
use crate::fuzzy::Coverage;
use crate::loss::{Loss, softmax};
use crate::memory::Budget;
use crate::model::Model;

const MOST_ROWS: usize = 1500;
const MOST_BYTES: usize = 1 << 25;

pub(super) struct Sample {
    pub inputs: Features<'static>,
    /// The features that the model's coefficients refer to, and the column of each among them.
    features: Features<'static>,
    columns: Vec<usize>,
    /// For classes, their indices.
    pub targets: Array1<f64>,
    pub weights: Array1<f64>,
    /// Rows × outputs, with the offsets.
    pub z: Array2<f64>,
    /// The standard deviation of each feature.
    pub deviations: Array1<f64>,
    pub is_whole: bool,
}

impl Sample {
    pub fn new(model: &Model, source: &dyn Source) -> Result<Self> {
        let basis = model.expansion.as_ref().map(|expansion| expansion.basis.uncentred());
        let a_row = source.bytes_a_row() + basis.as_ref().map_or(0, |basis| basis.bytes_a_row());
        let (count, reader) = (
            MOST_ROWS.min(MOST_BYTES / a_row),
            Reader::new(source, PIECE_BYTES, Budget::default()),
        );
        let data = match model.rule_features() {
            None => reader.sample(count)?,
            Some(rules) => {
                let unfired = reader
                    .fold(
                        &Rows::all(source.rows()),
                        |piece| Ok(rules.coverage(&piece)),
                        Coverage::merge,
                    )?
                    .unfired;
                let fired =
                    Subset::new(Arc::new(source), |row| unfired.binary_search(&row).is_err());
                require(
                    fired.rows() > 0,
                    "the number of rows in which a rule fires",
                    0,
                    "at least 1, for a report",
                )?;
                Reader::new(&fired, PIECE_BYTES, Budget::default()).sample(count)?
            }
        };
        let rows = 0..data.x.rows();
        let offsets: Array1<f64> = rows.clone().map(|row| data.offset(row)).collect();
        let (z, mut columns) = (
            model.hypotheses(data.x.view(), Some(offsets.into()))?,
            (0..model.features.len()).collect::<Vec<_>>(),
        );
        let mut features = data.x.clone();
        if let Some(basis) = basis {
            features = basis.expand(&features, None)?;
            basis
                .places()
                .into_iter()
                .enumerate()
                .for_each(|(column, place)| columns[place] = column);
        }
        let summaries = summarise_features(&features, f64::MAX, || Ok(()))?;
        let target = |y: f64| {
            if model.classes.is_empty() { y } else { model.class_of(0, y).unwrap_or(0) as f64 }
        };
        Ok(Self {
            targets: rows.clone().map(|row| target(data.y.get(row, 0))).collect(),
            weights: rows.map(|row| data.weight(row)).collect(),
            deviations: columns.iter().map(|&column| summaries[column].deviation).collect(),
            is_whole: z.nrows() == source.rows(),
            inputs: data.x,
            features,
            columns,
            z,
        })
    }

    /// The values of the model's feature at this index.
    pub fn feature(&self, index: usize) -> Array1<f64> {
        (0..self.z.nrows()).map(|row| self.features.get(row, self.columns[index])).collect()
    }

    /// What a caption adds if the plot shows only some rows.
    pub fn note(&self) -> String {
        if self.is_whole {
            String::new()
        } else {
            format!(" Drawn from {} of the rows.", self.z.nrows())
        }
    }

    /// The indices of the model's coefficients by falling |coefficient × deviation|, with that product.
    pub fn by_effect(&self, model: &Model) -> Vec<(usize, f64)> {
        let products = model
            .coefficients
            .iter()
            .zip(self.deviations.iter().cycle())
            .map(|(coefficient, deviation)| coefficient * deviation);
        let mut effects: Vec<_> = products.enumerate().collect();
        effects.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        effects
    }

    /// What the model expects at each row of `z`: the target, or the probability of each class but the
    /// first of two.
    pub fn expectations(model: &Model, mut z: Array2<f64>) -> Array2<f64> {
        match z.ncols() {
            1 if matches!(model.loss, Loss::SquaredHinge | Loss::Hinge) => {
                z.mapv_inplace(|z| (0.5 + 0.5 * z).clamp(0.0, 1.0))
            }
            1 => z.mapv_inplace(|z| model.loss.mean(z)),
            _ => z.axis_iter_mut(Axis(0)).for_each(|z| {
                softmax::probabilities(z.into_slice().expect("made in standard layout"))
            }),
        }
        z
    }
}
