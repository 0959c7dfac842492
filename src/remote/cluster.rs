//! The solver's side: a back end whose calls go to the parts, and whose sums are theirs added up.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ndarray::{Array1, Array2, ArrayRef1, Axis};

use super::message::{Answer, Call, Gathered, Request, decode, encode};
use crate::backend::{Backend, Batches, Block, Descent, Precision, Runner};
use crate::coordinates::Sums;
use crate::data::{Features, Frame, Names, Rows, Survey};
use crate::dataset::Dataset;
use crate::device::DeviceKind;
use crate::error::{Error, Result};
use crate::loss::{Criterion, Weighting};
use crate::memory::Budget;

/// The way to the parts of a data set, which count from 0.
pub trait Workers: Send + Sync {
    /// The number of parts.
    fn parts(&self) -> usize;

    /// Carries each request to the part of that number, all at once, and returns what
    /// [`Part::answer`](super::Part::answer) gives for each. A part with no rows answers with no bytes.
    ///
    /// # Errors
    /// If a part fails, or cannot be reached or made again.
    fn ask(&self, requests: Vec<(usize, Vec<u8>)>) -> Result<Vec<Vec<u8>>>;
}

#[derive(Clone)]
struct Cluster<'a> {
    workers: &'a dyn Workers,
    /// The number and the rows of each part that has any.
    parts: Vec<(usize, Range<usize>)>,
    survey: Survey,
    fingerprint: u64,
    frame: Frame,
    exact: bool,
    precision: Precision,
}

fn unexpected() -> Error {
    Error::Device(
        "a worker's answer does not fit its request; check that no partition changes during a fit"
            .into(),
    )
}

impl<'a> Dataset<'a> {
    /// The data that `workers` hold, whose columns have these `names`. For softmax, `classes` are those
    /// that each [`Part`](super::Part) was given.
    ///
    /// # Errors
    /// If a part fails, the parts differ in their columns, or none has any rows.
    pub fn from_workers(
        workers: &'a dyn Workers,
        mut names: Names,
        classes: &[f64],
    ) -> Result<Self> {
        let (started, mut parts, mut whole) = (Instant::now(), Vec::new(), None::<Survey>);
        let answers = workers
            .ask((0..workers.parts()).map(|part| (part, encode(&Request::Survey))).collect())?;
        for (part, bytes) in answers.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
            let Answer::Survey(own) = decode(bytes)? else { return Err(unexpected()) };
            let form = |survey: &Survey| (survey.dense, survey.largest_offset.is_some());
            if own.features.len() != names.features.len()
                || whole.as_ref().is_some_and(|whole| form(whole) != form(&own))
            {
                return Err(Error::Data(format!(
                    "part {part} has {} columns of {}, or is not dense or weighted as the others are; give them all one form",
                    own.features.len(),
                    names.features.len()
                )));
            }
            let first = whole.as_ref().map_or(0, |whole| whole.target.count);
            parts.push((part, first..first + own.target.count));
            whole = Some(match whole {
                Some(whole) => whole.merge(own),
                None => own,
            });
        }
        let survey = whole.filter(|whole| whole.target.weight > 0.0).ok_or_else(|| {
            Error::Data("the parts have no rows of any weight; a fit needs some".into())
        })?;
        let (frame, mut hasher) = (Frame::new(&survey, survey.classes()), DefaultHasher::new());
        encode(&survey).hash(&mut hasher);
        let mut fast = Cluster {
            workers,
            parts,
            survey,
            fingerprint: hasher.finish(),
            frame,
            exact: false,
            precision: Precision::Double,
        };
        let exact = Cluster { exact: true, ..fast.clone() };
        let (mut kind, mut devices, mut all_warnings) = (DeviceKind::Cpu, Vec::new(), Vec::new());
        for answer in fast.ask(fast.everywhere(&Call::Describe), true)? {
            let Answer::Device { kind: own, name, single, warnings } = answer else {
                return Err(unexpected());
            };
            kind = if own == DeviceKind::Gpu { own } else { kind };
            fast.precision = if single { Precision::Single } else { fast.precision };
            devices.push(name);
            all_warnings.extend(warnings);
        }
        for texts in [&mut devices, &mut all_warnings] {
            texts.sort();
            texts.dedup();
        }
        names.class_values = classes.into();
        let device_name = format!("{} parts on {}", fast.parts.len(), devices.join("; "));
        let mut dataset = Self {
            kind,
            device_name,
            ..Self::on_cpu(Arc::new(fast), Arc::new(exact), &names, Budget::default())
        };
        dataset.setup.warnings = all_warnings;
        Ok(dataset.loaded_since(started))
    }
}

impl Cluster<'_> {
    fn everywhere(&self, call: &Call) -> Vec<(usize, Call)> {
        self.parts.iter().map(|&(part, _)| (part, call.clone())).collect()
    }

    /// A `call` on its share of `rows` for each part that has any.
    fn on_rows(&self, rows: &Rows, call: impl Fn(Rows) -> Call) -> Vec<(usize, Call)> {
        let share = |(part, span): &(usize, Range<usize>)| {
            let own = match rows.part(
                Some(rows.positions_in(span.clone())).filter(|positions| !positions.is_empty())?,
            ) {
                Rows::Range(own) => Rows::Range(own.start - span.start..own.end - span.start),
                Rows::Listed(own) => Rows::Listed(own.iter().map(|row| row - span.start).collect()),
            };
            Some((*part, call(own)))
        };
        self.parts.iter().filter_map(share).collect()
    }

    /// A part that has been made anew is asked again, `with_survey`.
    fn ask(&self, calls: Vec<(usize, Call)>, with_survey: bool) -> Result<Vec<Answer>> {
        let request = |(part, call): &(usize, Call)| {
            let survey = with_survey.then(|| self.survey.clone().into());
            (
                *part,
                encode(&Request::Work {
                    frame: self.fingerprint,
                    survey,
                    exact: self.exact,
                    call: call.clone(),
                }),
            )
        };
        let bytes = self.workers.ask(calls.iter().map(request).collect())?;
        let mut answers =
            bytes.iter().map(|bytes| decode(bytes)).collect::<Result<Vec<Answer>>>()?;
        let is_lacking = |answer: &Answer| matches!(answer, Answer::LacksFrame);
        let again: Vec<_> = calls
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| is_lacking(answer))
            .map(|(call, _)| call.clone())
            .collect();
        if !again.is_empty() && !with_survey {
            let lacking = answers.iter_mut().filter(|answer| is_lacking(answer));
            lacking.zip(self.ask(again, true)?).for_each(|(answer, second)| *answer = second);
        }
        if answers.len() == calls.len() { Ok(answers) } else { Err(unexpected()) }
    }

    /// The parts' answers, added in their order.
    fn add_up<T>(
        &self,
        calls: Vec<(usize, Call)>,
        unpack: fn(Answer) -> Option<T>,
        add: fn(T, T) -> T,
    ) -> Result<T> {
        let parts: Option<Vec<T>> = self.ask(calls, false)?.into_iter().map(unpack).collect();
        parts.and_then(|parts| parts.into_iter().reduce(add)).ok_or_else(unexpected)
    }

    fn add_sums(&self, call: &Call) -> Result<Vec<Sums>> {
        self.add_up(
            self.everywhere(call),
            |answer| if let Answer::Sums(sums) = answer { Some(sums) } else { None },
            Sums::add_all,
        )
    }

    fn add_matrices(&self, calls: Vec<(usize, Call)>) -> Result<Array2<f64>> {
        self.add_up(
            calls,
            |answer| if let Answer::Matrix(matrix) = answer { Some(matrix) } else { None },
            |a, b| a + b,
        )
    }
}

impl Backend for Cluster<'_> {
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
        self.add_sums(&Call::Sums(loss, models.into(), folds.into()))
    }

    fn constant_sums(&self, loss: Criterion, z: &[f64]) -> Result<Vec<Sums>> {
        self.add_sums(&Call::ConstantSums(loss, z.into()))
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.add_matrices(
            self.on_rows(rows, |rows| Call::Curvature(loss, model.to_owned(), rows, weighting)),
        )
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.add_matrices(self.everywhere(&Call::Moments(loss, model.to_owned(), weighting)))
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        let unpack = |answer| if let Answer::Rows(rows) = answer { Some(vec![rows]) } else { None };
        let parts: Vec<Gathered> =
            self.add_up(self.on_rows(rows, Call::Gather), unpack, |a, b| {
                a.into_iter().chain(b).collect()
            })?;
        let (features, labels): (Vec<_>, Vec<_>) =
            parts.iter().map(|part| (part.features(), part.labels.view())).unzip();
        let labels = ndarray::concatenate(Axis(0), &labels).map_err(|_| unexpected())?;
        Ok(Block::new(Features::join(features.iter().map(|part| (part, 0..part.rows()))), &labels))
    }

    fn values_a_gather(&self) -> usize {
        1 << 22
    }

    fn descend_in_batches(&self, _: &Descent<'_>, _: &Batches, _: &mut [Runner]) -> Result<()> {
        Err(Error::Data("mini-batches and data on workers do not go together, since each step would be a round trip; use the auto or the batch solver".into()))
    }
}
