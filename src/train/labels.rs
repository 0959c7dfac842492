//! What becomes of the labels before a fit: targets are checked, classes get indices and weights, and
//! rows get folds.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, s};

use super::trainer::Trainer;
use crate::data::{
    Data, FOLD, Folds, Names, PIECE_BYTES, Reader, Rows, Source, Subset, TARGET_LIMIT, WEIGHT,
};
use crate::dataset::Labels;
use crate::error::{Error, Result, list_names};
use crate::loss::{Loss, MAX_CLASSES};

/// What one read of the labels tells. Those of consecutive parts merge into the whole's.
struct Census {
    rows: usize,
    /// The rows of weight 0.
    absent: Vec<usize>,
    /// The distinct targets in ascending order, each with its weight, unless they are too many.
    values: Option<Vec<(f64, f64)>>,
}

impl Census {
    fn count(&mut self, value: f64, weight: f64, most: usize) {
        let Some(values) = &mut self.values else { return };
        let (place, count) = (values.partition_point(|&(known, _)| known < value), values.len());
        match values.get_mut(place) {
            Some((known, total)) if *known == value => *total += weight,
            _ if count == most => self.values = None,
            _ => values.insert(place, (value, weight)),
        }
    }

    /// Refuses a target that `loss` does not take, and looks for up to `most` distinct ones.
    fn of(piece: &Data<'_>, loss: Option<Loss>, most: usize) -> Result<Self> {
        let mut census = Self { rows: piece.rows(), absent: Vec::new(), values: Some(Vec::new()) };
        for row in 0..piece.rows() {
            let (target, weight) = (piece.y.get(row, 0), piece.weight(row));
            if !(target.abs() <= TARGET_LIMIT && (0.0..=TARGET_LIMIT).contains(&weight)) {
                piece.check_labels()?;
            }
            match loss {
                _ if weight == 0.0 => census.absent.push(row),
                Some(loss) => loss.check_target(row, &piece.names.target, target)?,
                None => {}
            }
            if weight > 0.0 || !piece.names.classes.is_empty() {
                census.count(target, weight, most);
            }
        }
        Ok(census)
    }

    fn merge(mut self, other: Self, most: usize) -> Self {
        self.absent.extend(other.absent.iter().map(|row| self.rows + row));
        self.rows += other.rows;
        match other.values {
            Some(values) => {
                values.into_iter().for_each(|(value, weight)| self.count(value, weight, most))
            }
            None => self.values = None,
        }
        self
    }
}

/// How the labels of a source change.
pub(crate) struct Labelling {
    names: Names,
    /// The classes' values, with what each multiplies its rows' weights by. Empty without classes.
    classes: Vec<(f64, f64)>,
    balanced: bool,
    absent: Vec<usize>,
    folds: Option<Folds>,
}

impl Trainer {
    /// `None` if the labels can stay as they are, unseen.
    pub(super) fn labelling(&self, source: &dyn Source) -> Result<Option<Labelling>> {
        let (mut names, all) = (source.names().clone(), Rows::all(source.rows()));
        let loss = self.loss.or((names.classes.len() > 2).then_some(Loss::Softmax));
        let (is_softmax, target) = (loss == Some(Loss::Softmax), &source.names().target);
        if let Some(loss) = loss.filter(|loss| !loss.has_classes() && names.classes.len() > 2) {
            return Err(Error::Data(format!(
                "{} loss needs numbers, but the target {target} has the classes {}; use softmax loss, or choose another target",
                loss.name(),
                list_names(&names.classes)
            )));
        }
        let has_range =
            loss.is_some_and(|loss| loss.has_log_link() || matches!(loss, Loss::Custom(_)));
        if !(is_softmax
            || has_range
            || self.balanced
            || self.tunes()
            || source.read(0..1)?.y.columns() > 1)
        {
            return Ok(None);
        }
        let most = if is_softmax { MAX_CLASSES } else { names.classes.len().max(2) };
        let reader = Reader::new(source, PIECE_BYTES, self.budget);
        let Census { rows, absent, values } =
            reader.fold(&all, |piece| Census::of(&piece, loss, most), |a, b| a.merge(b, most))?;
        if absent.len() == rows {
            return Err(Error::Data(
                "every row has the weight 0; give some a weight above 0".into(),
            ));
        }
        if is_softmax && values.is_none() {
            return Err(Error::Data(format!(
                "the target {target} has more than {MAX_CLASSES} values, which is the most classes of softmax loss; merge rare classes, or use squared loss for amounts"
            )));
        }
        let mut classes = values.unwrap_or_default();
        if names.classes.len() == classes.len() {
            let mut present = classes.iter().map(|&(_, weight)| weight > 0.0);
            names.classes.retain(|_| present.next() == Some(true));
        }
        classes.retain(|&(_, weight)| weight > 0.0 && loss.is_none_or(Loss::has_classes));
        if self.balanced && classes.len() < 2 {
            return Err(Error::Data(format!(
                "balanced class weights need classes, but the target {target} has none; leave them out, or use softmax loss"
            )));
        }
        let share = classes.iter().map(|(_, weight)| weight).sum::<f64>() / classes.len() as f64;
        classes
            .iter_mut()
            .for_each(|(_, weight)| *weight = if self.balanced { share / *weight } else { 1.0 });
        if is_softmax && classes.len() > 1 {
            names.class_values = classes.iter().map(|&(value, _)| value).collect();
        }
        let mut labelling =
            Labelling { names, classes, balanced: self.balanced, absent, folds: None };
        if let Some(plan) = self.fold_plan(rows - labelling.absent.len())? {
            let of_piece = |piece: Data<'_>| {
                Ok((0..piece.rows())
                    .map(|row| labelling.class_of(piece.y.get(row, 0)) as u16)
                    .collect::<Vec<_>>())
            };
            let mut strata = match labelling.classes.len() {
                0 => vec![0; rows],
                _ => reader.fold(&all, of_piece, |mut a, b| {
                    a.extend(b);
                    a
                })?,
            };
            labelling.absent.iter().for_each(|&row| strata[row] = Folds::NO_STRATUM);
            labelling.folds = Some(Folds::new(&strata, plan, self.seed)?);
        }
        Ok(Some(labelling))
    }
}

impl Labelling {
    /// For targets that are to become their indices among these `values`.
    pub fn for_classes(mut names: Names, values: &[f64]) -> Self {
        names.class_values = values.into();
        Self {
            names,
            classes: values.iter().map(|&value| (value, 1.0)).collect(),
            balanced: false,
            absent: Vec::new(),
            folds: None,
        }
    }

    /// The index of the class with this `value`. Rows of weight 0 may have another, and get any.
    fn class_of(&self, value: f64) -> usize {
        self.classes.partition_point(|&(known, _)| known < value).min(self.classes.len().max(1) - 1)
    }

    pub fn summary(&self) -> Labels {
        Labels { balanced: self.balanced, folds: self.folds.as_ref().map(|folds| folds.plan) }
    }

    pub fn drops_rows(&self) -> bool {
        !self.absent.is_empty()
    }

    /// Relabels a piece that starts at this row.
    pub fn apply<'a>(&self, mut piece: Data<'a>, first: usize) -> Data<'a> {
        let (is_indexed, has_extras) = (
            !self.names.class_values.is_empty(),
            self.balanced || self.folds.is_some() || piece.y.columns() > 1,
        );
        if is_indexed || self.balanced || self.folds.is_some() {
            let mut labels: Array2<f64> = piece.all_labels();
            for row in 0..if is_indexed || self.balanced { piece.rows() } else { 0 } {
                let class = self.class_of(labels[[row, 0]]);
                labels[[row, WEIGHT]] *= self.classes[class].1;
                labels[[row, 0]] = if is_indexed { class as f64 } else { labels[[row, 0]] };
            }
            if let Some(folds) = &self.folds {
                labels
                    .column_mut(FOLD)
                    .iter_mut()
                    .zip(&folds.of_rows[first..])
                    .for_each(|(out, &fold)| *out = fold.into());
            }
            piece.y = if has_extras { labels } else { labels.slice(s![.., ..1]).to_owned() }.into();
        }
        Data { names: self.names.clone(), ..piece }
    }

    /// The rows of `source` that have a weight, relabelled whenever they are read.
    pub fn around<'a>(mut self, source: Arc<dyn Source + 'a>) -> Arc<dyn Source + 'a> {
        let absent = std::mem::take(&mut self.absent);
        let relabelled = Arc::new(Relabelled { source, labelling: self });
        if absent.is_empty() {
            relabelled
        } else {
            Arc::new(Subset::new(relabelled, |row| absent.binary_search(&row).is_err()))
        }
    }
}

struct Relabelled<'a> {
    source: Arc<dyn Source + 'a>,
    labelling: Labelling,
}

impl Source for Relabelled<'_> {
    fn rows(&self) -> usize {
        self.source.rows()
    }

    fn names(&self) -> &Names {
        &self.labelling.names
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        rows.len() * size_of::<[f64; crate::data::LABELS]>() + self.source.bytes(rows)
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        Ok(self.labelling.apply(self.source.read(rows.clone())?, rows.start))
    }

    fn granule(&self) -> usize {
        self.source.granule()
    }

    fn place(&self, row: usize) -> usize {
        self.source.place(row)
    }
}
