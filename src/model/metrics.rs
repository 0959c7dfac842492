//! How well a model fits labelled data.

use serde::Serialize;

use super::Model;
use super::ranking::Ranking;
use crate::backend::cpu::summarise_features;
use crate::data::{
    Data, OFFSET, PIECE_BYTES, Reader, Rows, Source, Summary, TARGET_LIMIT, Vector, with_values,
};
use crate::error::{Error, Result, list_names};
use crate::float::Float;
use crate::loss::softmax;
use crate::memory::Budget;

/// The measures of fit that suit a model's loss. Rows count by their weights.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Metrics {
    /// For a target that is an amount.
    #[non_exhaustive]
    Regression {
        /// The root mean squared error.
        rmse: f64,
        /// The mean absolute error.
        mae: f64,
        /// The share of the target's variance that is explained. `None` if it has none.
        r2: Option<f64>,
        /// For Poisson, gamma and Tweedie loss: the mean deviance.
        #[serde(skip_serializing_if = "Option::is_none")]
        deviance: Option<f64>,
    },
    /// For classes.
    #[non_exhaustive]
    Classification {
        /// The mean negative log-likelihood, if the model gives probabilities.
        #[serde(skip_serializing_if = "Option::is_none")]
        log_loss: Option<f64>,
        /// The share of rows whose likeliest class is the right one.
        accuracy: f64,
        /// The area under the ROC curve, if the model has two classes and both occur.
        #[serde(skip_serializing_if = "Option::is_none")]
        auc: Option<f64>,
        /// For each true class, the rows that were taken for each class.
        confusion: Vec<Vec<f64>>,
    },
}

impl Metrics {
    /// Each number that it has, with its usual name.
    pub fn named(&self) -> Vec<(&'static str, f64)> {
        let all = match *self {
            Self::Regression { rmse, mae, r2, deviance } => {
                vec![("RMSE", Some(rmse)), ("MAE", Some(mae)), ("R²", r2), ("deviance", deviance)]
            }
            Self::Classification { log_loss, accuracy, auc, .. } => {
                vec![("log loss", log_loss), ("accuracy", Some(accuracy)), ("AUC", auc)]
            }
        };
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// Weighted sums over scored rows. Those of parts merge into the whole's.
#[derive(Clone)]
pub(crate) struct Tally {
    pub targets: Summary,
    /// The loss, the squared error and the absolute error.
    sums: [f64; 3],
    confusion: Vec<f64>,
    ranking: Ranking,
}

impl Tally {
    pub fn merge(mut self, other: Self) -> Self {
        self.sums
            .iter_mut()
            .chain(&mut self.confusion)
            .zip(other.sums.iter().chain(&other.confusion))
            .for_each(|(own, more)| *own += more);
        Self {
            targets: self.targets.merge(other.targets),
            ranking: self.ranking.merge(other.ranking),
            ..self
        }
    }
}

impl Model {
    /// Measures the model on labelled data, whose columns are in the order of
    /// [`inputs`](Self::inputs), with the data's own weights and offsets. Rows for which its rules
    /// give no prediction are left out.
    ///
    /// # Errors
    /// If the columns do not match, a value is not finite, or a target does not suit the loss.
    pub fn score(&self, data: &(impl Source + ?Sized)) -> Result<Metrics> {
        self.score_with(&data, self.default_hypothesis())
    }

    /// As [`score`](Self::score), with this z where no rule fires. NaN leaves those rows out.
    pub(crate) fn score_with(&self, data: &dyn Source, unfired: f64) -> Result<Metrics> {
        let tally =
            self.tally(data, unfired).map_err(|error| error.renumbered(|row| data.place(row)));
        self.metrics(data.check_unchanged().and(tally)?)
    }

    pub(crate) fn tally(&self, data: &dyn Source, unfired: f64) -> Result<Tally> {
        // A piece of very wide rows must outweigh the copy of the model that it takes.
        let piece_bytes = (PIECE_BYTES * data.bytes_a_row()
            / (data.bytes_a_row() + self.intercepts.len()))
        .max(64 * data.bytes_a_row());
        Reader::new(data, piece_bytes, Budget::default()).fold(
            &Rows::all(data.rows()),
            |piece| self.tally_piece(&piece, unfired),
            Tally::merge,
        )
    }

    /// The quick way for a loss of residuals, on rows with no weights. `None` if some row needs a closer look.
    fn tally_residuals(data: &Data<'_>, z: &[f64]) -> Option<Tally> {
        let targets = summarise_features(&data.y.view().into(), f64::MAX, || Ok(())).ok()?[0];
        let add = |[_, squares, sizes]: [f64; 3], error: f64| {
            [0.0, squares + error * error, sizes + error.abs()]
        };
        let sums = with_values!(&data.y, y => (0..z.len()).map(|row| z[row] - y[[row, 0]].wide()).fold([0.0; 3], add));
        (sums[1].is_finite() && targets.magnitude() <= TARGET_LIMIT).then(|| Tally {
            targets,
            sums,
            confusion: Vec::new(),
            ranking: Ranking::default(),
        })
    }

    fn tally_piece(&self, data: &Data<'_>, unfired: f64) -> Result<Tally> {
        let offsets = (data.y.columns() > 1).then(|| {
            Vector(with_values!(&data.y, y => y.slice(ndarray::s![.., OFFSET..=OFFSET]).into()))
        });
        let (mut all, unfired_rows) = self.hypotheses_with_gaps(&data.x, offsets)?;
        unfired_rows.into_iter().for_each(|row| all.row_mut(row).fill(unfired));
        let (criterion, classes) = (self.criterion(), self.classes.len());
        if self.loss.is_of_residuals()
            && data.y.columns() == 1
            && let Some(tally) =
                Self::tally_residuals(data, all.as_slice().expect("made in standard layout"))
        {
            return Ok(tally);
        }
        let (mut sums, mut confusion, mut ranking) =
            ([0.0; 3], vec![0.0; classes * classes], Ranking::default());
        let (mut count, mut total, mut moments, mut shift) = (0, 0.0, [0.0; 2], None);
        for (row, z) in all
            .as_slice_mut()
            .expect("made in standard layout")
            .chunks_mut(self.intercepts.len())
            .enumerate()
        {
            let (y, weight) = (data.y.get(row, 0), data.weight(row));
            if !(y.abs() <= TARGET_LIMIT && (0.0..=TARGET_LIMIT).contains(&weight)) {
                data.check_labels()?;
            }
            if weight == 0.0 || z[0].is_nan() {
                continue;
            }
            (count, total) = (count + 1, total + weight);
            if classes > 0 {
                let class = self.class_of(row, y)?;
                confusion[class * classes + Self::class_index(z)] += weight;
                if classes == 2 {
                    ranking.add(
                        if let [negative, positive] = *z { positive - negative } else { z[0] },
                        class,
                        weight,
                    );
                }
                self.make_logits(z);
                sums[0] += weight
                    * if z.len() > 1 {
                        softmax::at(z, class as f64)
                    } else {
                        criterion.at(z[0], class as f64).value
                    };
            } else {
                self.loss.check_target(row, &self.target, y)?;
                let (error, shifted) = (self.loss.mean(z[0]) - y, y - *shift.get_or_insert(y));
                sums = [
                    sums[0] + weight * criterion.at(z[0], y).value,
                    sums[1] + weight * error * error,
                    sums[2] + weight * error.abs(),
                ];
                moments = [moments[0] + weight * shifted, moments[1] + weight * shifted * shifted];
            }
        }
        let means = moments.map(|sum| sum / total.max(f64::MIN_POSITIVE));
        let targets = Summary {
            count,
            weight: total,
            ..Summary::from_sums(1, [0.0; 2], shift.unwrap_or(0.0), 1.0, means)
        };
        Ok(Tally { targets, sums, confusion, ranking })
    }

    /// The index of the class that the `target` of a `row` stands for.
    pub(crate) fn class_of(&self, row: usize, target: f64) -> Result<usize> {
        let place = self.classes.partition_point(|class| class.value < target);
        if self.classes.get(place).is_some_and(|class| class.value == target) {
            return Ok(place);
        }
        let classes = list_names(self.classes.iter().map(|class| &class.name));
        Err(Error::Row {
            row,
            problem: format!(
                "has the target {target}, but the model's classes are {classes}; correct it or remove the row"
            ),
        })
    }

    pub(crate) fn metrics(
        &self,
        Tally { targets, sums, confusion, ranking }: Tally,
    ) -> Result<Metrics> {
        if targets.count == 0 {
            return Err(Error::Data(
                "every row has the weight 0, or fires no rule; scoring needs one that counts"
                    .into(),
            ));
        }
        let ([loss, squared, mae], classes) =
            (sums.map(|sum| sum / targets.weight), self.classes.len());
        if classes == 0 {
            let r2 = (targets.deviation > 0.0).then(|| 1.0 - squared / targets.deviation.powi(2));
            return Ok(Metrics::Regression {
                rmse: squared.sqrt(),
                mae,
                r2,
                deviance: self.loss.has_log_link().then_some(2.0 * loss),
            });
        }
        Ok(Metrics::Classification {
            log_loss: self.loss.has_probabilities().then_some(loss),
            accuracy: confusion.iter().step_by(classes + 1).sum::<f64>() / targets.weight,
            auc: ranking.area(),
            confusion: confusion.chunks(classes).map(Vec::from).collect(),
        })
    }
}
