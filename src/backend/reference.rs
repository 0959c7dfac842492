//! The reference back end: the textbook formulas in plain f64 ndarray code. It shares no loop with
//! the other two, and is there to check them.

use ndarray::{Array1, Array2, ArrayRef1, Axis, Zip, s};

use super::{Backend, Block, Precision};
use crate::coordinates::Sums;
use crate::data::{Data, Frame, Rows, WEIGHT};
use crate::error::Result;
use crate::loss::{Criterion, Weighting};

pub(crate) struct Reference {
    /// `[1, u]` for each row.
    design: Array2<f64>,
    /// The rows' labels, without their features.
    labels: Block,
    frame: Frame,
}

impl Reference {
    pub fn new(data: &Data<'_>, frame: Frame) -> Self {
        let design = Array2::from_shape_fn((frame.rows(), frame.width() + 1), |(i, j)| match j {
            0 => 1.0,
            _ => frame.features[j - 1].apply(data.x.get(i, j - 1)),
        });
        let targets = Array1::from_shape_fn(frame.rows(), |i| frame.target.apply(data.y.get(i, 0)));
        let mut labels = data.all_labels();
        labels.column_mut(WEIGHT).mapv_inplace(|weight| weight * frame.weight_gain);
        let extras = (frame.labels > 1).then(|| labels.slice_move(s![.., 1..]));
        Self {
            labels: Block {
                features: Array2::<f64>::zeros((frame.rows(), 0)).into(),
                targets,
                extras,
            },
            design,
            frame,
        }
    }
}

/// The sums of one model, which for softmax is one for each class.
pub(super) fn sums(
    design: &Array2<f64>,
    labels: &Block,
    loss: Criterion,
    model: &[Array1<f64>],
) -> Vec<Sums> {
    let mut z = Array2::zeros((design.nrows(), model.len()));
    z.columns_mut()
        .into_iter()
        .zip(model)
        .for_each(|(mut z, own)| z.assign(&(design.dot(own) + labels.offsets(loss))));
    let mut all = vec![Sums { loss: 0.0, gradient: Array1::zeros(design.ncols()) }; model.len()];
    Zip::from(z.rows_mut())
        .and(design.rows())
        .and(&labels.targets)
        .and(&labels.weights(loss))
        .for_each(|z, row, &y, &weight| {
            let z = z.into_slice().expect("made in standard layout");
            all[0].loss += weight * loss.of_row(z, y);
            all.iter_mut()
                .zip(z)
                .for_each(|(sums, slope)| sums.gradient.scaled_add(weight * *slope, &row));
        });
    all
}

fn curvatures(
    design: &Array2<f64>,
    labels: &Block,
    loss: Criterion,
    model: &ArrayRef1<f64>,
    weighting: Weighting,
) -> Array1<f64> {
    let z = design.dot(model) + labels.offsets(loss);
    Zip::from(&z).and(&labels.targets).map_collect(|&z, &y| loss.at(z, y).weight(weighting))
        * labels.weights(loss)
}

impl Backend for Reference {
    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn precision(&self) -> Precision {
        Precision::Double
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        let each = models.chunks(loss.outputs).zip(folds.iter().step_by(loss.outputs));
        Ok(each
            .flat_map(|(model, &fold)| {
                sums(&self.design, &self.labels, Criterion { fold, ..loss }, model)
            })
            .collect())
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let block = self.gather(rows)?;
        let design = block.design();
        Ok((&design.t() * &curvatures(&design, &block, loss, model, weighting)).dot(&design))
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let weights = curvatures(&self.design, &self.labels, loss, model, weighting);
        Ok(ndarray::stack![Axis(1), weights.dot(&self.design), weights.dot(&self.design.pow2())])
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        let rows: Vec<usize> = rows.iter().collect();
        Ok(Block {
            features: self.design.slice(s![.., 1..]).select(Axis(0), &rows).into(),
            targets: self.labels.targets.select(Axis(0), &rows),
            extras: self.labels.extras.as_ref().map(|extras| extras.select(Axis(0), &rows)),
        })
    }
}
