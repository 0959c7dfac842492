//! Back ends: the places where passes over the data run.
//!
//! A back end holds one data set, sees it through its [`Frame`], and returns sums over rows. A
//! model is (b, w₁, …, w_d) with z = b + w·u. Means, penalties and the user's units are dealt
//! with above. Softmax takes a model for each class, one after another, and the first has the loss.

pub(crate) mod cpu;
mod descent;
pub(crate) mod fallback;
pub(crate) mod gpu;
mod lazy;
pub(crate) mod readback;
pub(crate) mod reference;
pub(crate) mod streamed;

use ndarray::{Array1, Array2, ArrayRef1, ArrayView1, ArrayView2};

pub(crate) use self::descent::{Batches, Descent, Runner, Step};
pub(crate) use self::lazy::EAGER_COLUMNS;
use crate::coordinates::Sums;
use crate::data::{FOLD, Features, Frame, OFFSET, Rows, WEIGHT};
use crate::error::Result;
use crate::loss::{Criterion, NO_FOLD, Weighting};

/// The arithmetic of a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    Single,
    Double,
}

impl Precision {
    pub fn epsilon(self) -> f64 {
        match self {
            Self::Single => f32::EPSILON.into(),
            Self::Double => f64::EPSILON,
        }
    }
}

/// How the passes that need no more than single precision store dense features.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Storage {
    /// A GPU holds f32, and the CPU reads the values as they are
    #[default]
    F32,
    /// A copy in f16, which halves the bytes of a pass. The last passes read the original values
    F16,
}

/// Scaled features u and targets t of some rows.
pub(crate) struct Block {
    pub features: Features<'static>,
    pub targets: Array1<f64>,
    /// Each row's weight, offset and fold, if it has them.
    pub extras: Option<Array2<f64>>,
}

impl Block {
    /// With the columns of `labels` as its targets and its extras.
    pub fn new(features: Features<'static>, labels: &Array2<f64>) -> Self {
        Self {
            features,
            targets: labels.column(0).to_owned(),
            extras: (labels.ncols() > 1).then(|| labels.slice(ndarray::s![.., 1..]).to_owned()),
        }
    }

    /// The inverse of [`new`](Self::new).
    pub fn labels(&self) -> Array2<f64> {
        let targets = self.targets.view().insert_axis(ndarray::Axis(1));
        self.extras.as_ref().map_or_else(
            || targets.to_owned(),
            |extras| ndarray::concatenate![ndarray::Axis(1), targets, *extras],
        )
    }

    /// The same rows with these `weights`, and no offsets or folds.
    pub fn reweighted(self, weights: &Array1<f64>) -> Self {
        let mut extras = Array2::zeros((weights.len(), crate::data::LABELS - 1));
        extras.column_mut(WEIGHT - 1).assign(weights);
        Self { extras: Some(extras), ..self }
    }

    /// The rows' weights under `loss`.
    pub fn weights(&self, loss: Criterion) -> Array1<f64> {
        let weight = |row: ArrayView1<'_, f64>| {
            if loss.fold != NO_FOLD && row[FOLD - 1] == f64::from(loss.fold) {
                0.0
            } else {
                row[WEIGHT - 1]
            }
        };
        self.extras.as_ref().map_or_else(
            || Array1::ones(self.targets.len()),
            |extras| extras.map_axis(ndarray::Axis(1), weight),
        )
    }

    /// What the rows' offsets add to their z under `loss`.
    pub fn offsets(&self, loss: Criterion) -> Array1<f64> {
        self.extras.as_ref().map_or_else(
            || Array1::zeros(self.targets.len()),
            |extras| &extras.column(OFFSET - 1) * loss.offset_gain,
        )
    }

    /// The rows' z under a model.
    pub fn hypothesis(&self, loss: Criterion, model: &ArrayRef1<f64>) -> Array1<f64> {
        let model = model.as_slice().expect("models are contiguous");
        self.offsets(loss) + Array1::from(cpu::hypothesis(&self.features, model[0], &model[1..]))
    }

    /// `[1, u]` for each row, dense.
    pub fn design(&self) -> Array2<f64> {
        let mut design = Array2::ones((self.features.rows(), self.features.columns() + 1));
        for (row, out) in design.outer_iter_mut().enumerate() {
            self.features
                .copy_row(row, &mut out.into_slice().expect("made in standard layout")[1..]);
        }
        design
    }
}

pub(crate) trait Backend: Send + Sync {
    fn frame(&self) -> &Frame;

    /// The arithmetic of [`sums`](Self::sums).
    fn precision(&self) -> Precision;

    /// The loss and gradient of several models, summed over all rows. Each holds out its own fold.
    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>>;

    /// As [`sums_apart`](Self::sums_apart), where all hold out the fold of `loss`.
    fn sums(&self, loss: Criterion, models: &[Array1<f64>]) -> Result<Vec<Sums>> {
        self.sums_apart(loss, models, &vec![loss.fold; models.len()])
    }

    /// As [`sums`](Self::sums), for models that are only these intercepts. Only a gradient's first entry counts.
    fn constant_sums(&self, loss: Criterion, z: &[f64]) -> Result<Vec<Sums>> {
        let model = |&z: &f64| {
            (0..=self.frame().width()).map(|index| if index == 0 { z } else { 0.0 }).collect()
        };
        self.sums(loss, &z.iter().map(model).collect::<Vec<_>>())
    }

    /// Σ weight·[1, u]·[1, u]ᵀ over `rows`, with the weights that `model` gives them.
    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>>;

    /// For each entry a of [1, u], Σ weight·a and Σ weight·a² over all rows: the curvature's first
    /// column and its diagonal, side by side. Solvers ask it of sparse data only.
    fn moments(&self, _: Criterion, _: &ArrayRef1<f64>, _: Weighting) -> Result<Array2<f64>> {
        unreachable!("this back end holds dense data")
    }

    /// A copy of some rows, on the host.
    fn gather(&self, rows: &Rows) -> Result<Block>;

    /// As [`gather`](Self::gather), with only these dense `columns`.
    fn gather_columns(&self, rows: &Rows, columns: &[usize]) -> Result<Block> {
        let block = self.gather(rows)?;
        Ok(Block {
            features: Array2::from_shape_fn((rows.len(), columns.len()), |(row, k)| {
                block.features.get(row, columns[k])
            })
            .into(),
            ..block
        })
    }

    /// The [`curvature`](Self::curvature) of all rows, if it need only be looked up.
    fn known_curvature(&self, _: Criterion) -> Option<ArrayView2<'_, f64>> {
        None
    }

    /// About how many values are worth a gather, where many rows are read in pieces.
    fn values_a_gather(&self) -> usize {
        1 << 17
    }

    /// Takes steps on all rows. Returns, for each runner, its cost before each step.
    fn descend(&self, descent: &Descent<'_>, runners: &mut [Runner]) -> Result<Vec<Vec<f64>>> {
        descent::on_host(descent, runners, |models| {
            Ok((self.sums(descent.loss, models)?, self.frame().rows()))
        })
    }

    /// Takes steps on one batch each.
    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        descent::in_batches(self, descent, batches, runners)
    }

    /// About how many values this back end gets through in a tenth of a second.
    /// Callers size their requests by it, so that they stay responsive.
    fn values_a_call(&self) -> usize {
        1 << 27
    }

    /// The steps on this many rows that one call should take at most. A narrow row costs as much as
    /// one of 16 values.
    fn steps_a_call(&self, rows: usize) -> usize {
        let most = if rows == self.frame().rows() { 1 << 9 } else { 1 << 15 };
        (self.values_a_call() / (rows * (self.frame().stored as usize).max(16))).clamp(1, most)
    }
}

#[cfg(test)]
pub(crate) mod conformance;
