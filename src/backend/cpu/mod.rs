//! The CPU back end: fused SIMD passes over the caller's array, in place.

mod batches;
mod curvature;
mod decayed;
mod halved;
mod hypothesis;
mod kernels;
mod pass;
mod scaled;
mod slots;
mod sparse;
mod sparse_curvature;
mod sparse_steps;
mod survey;
#[cfg(test)]
mod tests;
mod tiles;

use std::sync::{Arc, OnceLock};

use fearless_simd::Level;
pub(crate) use halved::Halved;
pub(crate) use hypothesis::{hypotheses, hypothesis};
use ndarray::{Array1, Array2, ArrayRef1};
pub(crate) use pass::read_through;
use sparse::Centred;
pub(crate) use sparse::SparseTile;
pub(crate) use survey::{summarise, summarise_features, survey, survey_source};

use super::{Backend, Batches, Block, Descent, Precision, Runner};
use crate::coordinates::Sums;
use crate::data::{Data, Features, Frame, Matrix, Names, Rows, Source};
use crate::error::Result;
use crate::loss::{Criterion, Weighting};

#[derive(Clone)]
pub(crate) struct Cpu<'a> {
    data: Arc<Data<'a>>,
    frame: Arc<Frame>,
    /// The centres and the gains of its dense columns.
    dense_scalings: Arc<OnceLock<[Vec<f64>; 2]>>,
    /// `Single` allows f32 arithmetic: always for curvature, and for sums where the data is f32.
    allowed: Precision,
    precision: Precision,
    level: Level,
}

impl<'a> Cpu<'a> {
    pub fn new(data: Data<'a>, frame: Frame) -> Self {
        let (data, frame, precision) = (Arc::new(data), Arc::new(frame), Precision::Double);
        Self {
            data,
            frame,
            dense_scalings: Arc::default(),
            allowed: precision,
            precision,
            level: Level::new(),
        }
    }

    /// The same data, with f32 arithmetic wherever that is faster.
    pub fn single(&self) -> Self {
        // The kernels centre in f32 but leave scaling to the weights, so products must stay far
        // from both ends of f32's range.
        let moderate = || {
            self.frame.features.iter().all(|scaling| {
                (1e-15..1e15).contains(&scaling.scale)
                    && f64::from(scaling.centre as f32) == scaling.centre
            })
        };
        let single =
            matches!(self.data.x.dense, Matrix::F32(_)) && !self.frame.is_sparse() && moderate();
        let precision = if single { Precision::Single } else { Precision::Double };
        Self { allowed: Precision::Single, precision, ..self.clone() }
    }

    /// A back end over rows that were gathered from data with this `frame`.
    pub fn on_block(block: Block, frame: &Frame, allowed: Precision) -> Cpu<'static> {
        let labels = if block.extras.is_some() { crate::data::LABELS } else { 1 };
        // The reference gives even sparse rows as dense ones.
        let frame = Frame {
            labels,
            dense: block.features.dense.columns(),
            ..frame.applied().for_rows(block.targets.len())
        };
        let data = Data { y: block.labels().into(), x: block.features, names: Names::numbered(0) };
        Cpu { allowed, ..Cpu::new(data, frame) }
    }

    /// The values as they were given.
    pub fn source(&self) -> Arc<dyn Source + 'a> {
        self.data.clone()
    }

    fn sparse(&self) -> Option<Centred<'_>> {
        Some(Centred::new(
            self.data.x.sparse.as_ref()?,
            self.frame.centres_sparse.then(|| &self.frame.features[self.frame.dense..]),
        ))
    }

    /// The same back end on each instruction set that this machine has.
    #[cfg(test)]
    pub fn at_each_level(&self) -> Vec<Self> {
        #[allow(unused_mut)]
        let mut levels = vec![self.level, Level::baseline()];
        #[cfg(target_arch = "x86_64")]
        levels.extend(
            self.level
                .as_avx2()
                .map(Level::Avx2)
                .into_iter()
                .chain(self.level.as_sse4_2().map(Level::Sse4_2)),
        );
        levels.into_iter().map(|level| Self { level, ..self.clone() }).collect()
    }
}

impl Backend for Cpu<'_> {
    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        Ok(match (&self.data.x.dense, self.precision) {
            (Matrix::F32(x), Precision::Single) => {
                self.pass::<f32, f32>(x.view(), loss, models, folds)
            }
            (Matrix::F32(x), Precision::Double) => {
                self.pass::<f32, f64>(x.view(), loss, models, folds)
            }
            (Matrix::F64(x), _) => self.pass::<f64, f64>(x.view(), loss, models, folds),
        })
    }

    fn constant_sums(&self, loss: Criterion, z: &[f64]) -> Result<Vec<Sums>> {
        let models: Vec<_> = z.iter().map(|&z| Array1::from_elem(1, z)).collect();
        let x = Array2::<f64>::zeros((self.frame.rows(), 0)).into();
        Cpu::new(
            Data { x, y: self.data.y.view(), names: Names::numbered(0) },
            (*self.frame).clone().with_columns(&[]),
        )
        .sums(loss, &models)
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        Ok(match self.allowed {
            _ if self.frame.is_sparse() => self.sparse_gram(loss, model, rows, weighting),
            Precision::Single => self.gram::<f32>(loss, model, rows, weighting),
            Precision::Double => self.gram::<f64>(loss, model, rows, weighting),
        })
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        Ok(self.weighted_moments(loss, model, weighting))
    }

    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        match self.precision {
            _ if self.frame.is_sparse() => self.step_through_sparse(descent, batches, runners),
            Precision::Single => self.step_through::<f32>(descent, batches, runners),
            Precision::Double => self.step_through::<f64>(descent, batches, runners),
        }
        Ok(())
    }

    fn gather_columns(&self, rows: &Rows, columns: &[usize]) -> Result<Block> {
        Ok(Block::new(self.copy_columns(rows, columns).into(), &self.scaled_labels(rows)))
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        let shape = (rows.len(), self.frame.dense);
        let mut features = vec![0.0; shape.0 * shape.1];
        self.copy_features(rows, &mut features, shape.1, 0);
        let dense = Array2::from_shape_vec(shape, features).expect("made in this shape").into();
        let features = Features { dense, sparse: self.copy_sparse(rows) };
        Ok(Block::new(features, &self.scaled_labels(rows)))
    }
}
