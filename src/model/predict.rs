//! A model on new rows.

use fearless_simd::{Level, dispatch};
use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::{Expansion, Model};
use crate::backend::cpu::hypotheses;
use crate::data::{Features, Vector, check_lengths};
use crate::error::{Error, Result};
use crate::loss::{Criterion, Loss, softmax};
use crate::memory::zeros;
use crate::parallel::pieces;

/// The values of z that one thread takes at a time.
const TASK_VALUES: usize = 1 << 14;

fn values(z: &Array2<f64>) -> &[f64] {
    z.as_slice().expect("made in standard layout")
}

/// Lets `write` turn some rows of `z` at a time into rows of this many `columns`.
fn in_tasks(
    z: &Array2<f64>,
    columns: usize,
    write: impl Fn(&[f64], &mut [f64]) + Sync,
) -> Array2<f64> {
    let (rows, mut all) = (TASK_VALUES.div_ceil(z.ncols()), zeros(z.nrows() * columns));
    values(z)
        .par_chunks(rows * z.ncols())
        .zip(all.par_chunks_mut(rows * columns))
        .for_each(|(z, out)| write(z, out));
    Array2::from_shape_vec((z.nrows(), columns), all).expect("made in this shape")
}

impl Expansion {
    /// Features are made a piece at a time.
    fn hypotheses(&self, x: &Features<'_>) -> Result<Array2<f64>> {
        let mut z = Array2::zeros((x.rows(), self.intercepts.len()));
        for rows in pieces(0..x.rows(), (1 << 24) / self.basis.bytes_a_row()) {
            let features = self
                .basis
                .expand(&x.slice(rows.clone()), None)
                .map_err(|error| error.after(rows.start))?;
            z.slice_mut(s![rows, ..]).assign(&hypotheses(
                &features,
                &self.intercepts,
                &self.coefficients,
            ));
        }
        Ok(z)
    }
}

impl Model {
    /// z = intercept + x·θ + offset, in f64: a row for each of `x`, with a column for each output.
    /// Without `offsets` they are 0.
    ///
    /// # Errors
    /// If `x` has another number of columns, the lengths differ, a value is not finite, or a row fires
    /// none of the model's rules and those have no default.
    pub fn hypotheses<'a>(
        &self,
        x: impl Into<Features<'a>>,
        offsets: Option<Vector<'_>>,
    ) -> Result<Array2<f64>> {
        let (z, unfired) = self.hypotheses_with_gaps(&x.into(), offsets)?;
        match unfired.first() {
            Some(&row) if self.default_hypothesis().is_nan() => Err(Error::Row { row, problem: "fires no rule, and the model has no default; remove the row, or widen the terms".into() }),
            _ => Ok(z),
        }
    }

    /// As [`hypotheses`](Self::hypotheses), with the rows in which no rule fires. Their z may be NaN.
    pub(crate) fn hypotheses_with_gaps(
        &self,
        x: &Features<'_>,
        offsets: Option<Vector<'_>>,
    ) -> Result<(Array2<f64>, Vec<usize>)> {
        self.check_width(x.columns())?;
        let (mut z, mut unfired) = (self.unchecked_hypotheses(x)?, Vec::new());
        if let Some(Vector(offsets)) = offsets {
            check_lengths(x.rows(), offsets.rows())?;
            z.outer_iter_mut().enumerate().for_each(|(row, mut z)| z += offsets.get(row, 0));
        }
        // A value that is not finite spoils its row's z, even under a coefficient of 0.
        let highest = if self.loss.has_log_link() { f64::MAX.ln() } else { f64::MAX };
        let is_spoilt = |z: f64| !((f64::MIN <= z) & (z <= highest));
        let any_spoilt = |z: &[f64]| dispatch!(Level::new(), _simd => z.iter().fold(false, |any, &z| any | is_spoilt(z)));
        if values(&z).par_chunks(TASK_VALUES).any(any_spoilt) {
            x.check_values(f64::MAX, self.inputs())?;
            unfired = self.rule_features().map_or(unfired, |rules| rules.unfired(x));
            if let Some(((row, _), _)) = z
                .indexed_iter()
                .find(|&((row, _), &z)| is_spoilt(z) && unfired.binary_search(&row).is_err())
            {
                let cause =
                    self.expansion.as_ref().and_then(|own| own.basis.undefined_combination(x, row));
                let problem = cause
                    .unwrap_or("has a prediction that is too large; check that row's units".into());
                return Err(Error::Row { row, problem });
            }
            unfired.iter().for_each(|&row| z.row_mut(row).fill(self.default_hypothesis()));
        }
        Ok((z, unfired))
    }

    /// z = intercept + x·θ for each row of `x`.
    ///
    /// # Errors
    /// For softmax, and as for [`hypotheses`](Self::hypotheses).
    pub fn hypothesis<'a>(&self, x: impl Into<Features<'a>>) -> Result<Array1<f64>> {
        if self.intercepts.len() > 1 {
            return Err(Error::Data(
                "softmax has a z for each class; use hypotheses, or probabilities".into(),
            ));
        }
        Ok(self.hypotheses(x, None)?.remove_axis(Axis(1)))
    }

    /// The prediction for each row, with no offset: the expected target, or the
    /// [`value`](super::Class::value) of the likeliest class.
    ///
    /// # Errors
    /// As for [`hypotheses`](Self::hypotheses).
    pub fn predict<'a>(&self, x: impl Into<Features<'a>>) -> Result<Array1<f64>> {
        Ok(self.predictions(self.hypotheses(x, None)?))
    }

    /// As [`predict`](Self::predict), with an offset for each row.
    ///
    /// # Errors
    /// As for [`hypotheses`](Self::hypotheses).
    pub fn predict_with_offsets<'a>(
        &self,
        x: impl Into<Features<'a>>,
        offsets: impl Into<Vector<'a>>,
    ) -> Result<Array1<f64>> {
        Ok(self.predictions(self.hypotheses(x, Some(offsets.into()))?))
    }

    fn predictions(&self, z: Array2<f64>) -> Array1<f64> {
        if self.classes.is_empty() {
            return self.means(z.remove_axis(Axis(1)));
        }
        let pick = |own: &[f64], out: &mut [f64]| {
            own.chunks(z.ncols())
                .zip(out)
                .for_each(|(z, out)| *out = self.classes[Self::class_index(z)].value)
        };
        in_tasks(&z, 1, pick).remove_axis(Axis(1))
    }

    fn means(&self, mut z: Array1<f64>) -> Array1<f64> {
        if !self.loss.is_of_residuals() {
            let chunks = z.as_slice_mut().expect("made contiguous").par_chunks_mut(TASK_VALUES);
            chunks.for_each(|z| z.iter_mut().for_each(|z| *z = self.loss.mean(*z)));
        }
        z
    }

    /// The probability of the positive class for each row.
    ///
    /// # Errors
    /// If the model is not logistic, and as for [`hypotheses`](Self::hypotheses).
    pub fn predict_probability<'a>(&self, x: impl Into<Features<'a>>) -> Result<Array1<f64>> {
        self.check_probabilities()?;
        Ok(self.means(self.hypothesis(x)?))
    }

    /// The probability of every class: a row for each of `x`, with a column for each class.
    ///
    /// # Errors
    /// If the loss is neither logistic nor softmax, and as for [`hypotheses`](Self::hypotheses).
    pub fn probabilities<'a>(
        &self,
        x: impl Into<Features<'a>>,
        offsets: Option<Vector<'_>>,
    ) -> Result<Array2<f64>> {
        self.check_probabilities()?;
        let z = self.hypotheses(x, offsets)?;
        Ok(in_tasks(&z, self.classes.len(), |z, out| self.write_probabilities(z, out)))
    }

    fn check_probabilities(&self) -> Result<()> {
        if self.loss.has_probabilities() {
            return Ok(());
        }
        Err(Error::Data(format!(
            "a model with {} loss has no probabilities; use predict",
            self.loss.name()
        )))
    }

    /// Writes the probability of each class for some rows of `z`.
    pub(crate) fn write_probabilities(&self, z: &[f64], out: &mut [f64]) {
        if self.intercepts.len() == 1 {
            return dispatch!(Level::new(), _simd => for (out, &z) in out.as_chunks_mut().0.iter_mut().zip(z) {
                *out = [Loss::Logistic.mean(-z), Loss::Logistic.mean(z)];
            });
        }
        out.copy_from_slice(z);
        for row in out.chunks_mut(self.classes.len()) {
            self.make_logits(row);
            softmax::probabilities(row);
        }
    }

    /// Turns a row's z for several classes into those whose softmax is their probabilities. One against
    /// the rest shares out each class's own probability, whose logarithm is minus its loss.
    pub(super) fn make_logits(&self, z: &mut [f64]) {
        if z.len() > 1 && self.loss == Loss::Logistic {
            z.iter_mut().for_each(|z| *z = -self.criterion().at(*z, 1.0).value);
        }
    }

    /// z for each row, finite or not. `x` has the right columns.
    pub(crate) fn unchecked_hypotheses(&self, x: &Features<'_>) -> Result<Array2<f64>> {
        match &self.expansion {
            Some(expansion) => expansion.hypotheses(x),
            None => Ok(hypotheses(x, &self.intercepts, &self.coefficients)),
        }
    }

    pub(crate) fn check_width(&self, columns: usize) -> Result<()> {
        if columns == self.inputs().len() {
            return Ok(());
        }
        let wanted = self.inputs().len();
        Err(Error::Data(format!(
            "the model takes {wanted} feature columns but the data has {columns}; give the columns that it was fitted on"
        )))
    }

    /// Its loss, for targets as they are given and for the indices of classes.
    pub(crate) fn criterion(&self) -> Criterion {
        Criterion::new(self.loss, self.parameter.unwrap_or(0.0))
    }

    /// The index of the likeliest class at one row's `z`.
    pub(crate) fn class_index(z: &[f64]) -> usize {
        match *z {
            [z] => usize::from(z > 0.0),
            _ => (0..z.len()).fold(0, |best, k| if z[k] > z[best] { k } else { best }),
        }
    }
}
