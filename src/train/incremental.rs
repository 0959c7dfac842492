//! Descent on data that arrives in pieces.

use std::sync::Arc;

use ndarray::Array1;

use super::conversion::{build_model, position_of};
use super::descent::{Average, Clock, Scale, Schedule, Scheduler, Settings};
use super::labels::Labelling;
use super::objective::{Engine, Objective, Reads};
use super::problem::Baseline;
use super::trainer::{Solver, Trainer};
use crate::backend::Runner;
use crate::backend::cpu::summarise;
use crate::data::{Data, Features, Frame, Survey, Vector};
use crate::dataset::{Dataset, Placement};
use crate::error::{Error, Result, list_names, require};
use crate::features::Derivation;
use crate::loss::{Loss, MAX_CLASSES};
use crate::model::Model;
use crate::status::Status;

/// A fit that takes its data a piece at a time. Made by [`Trainer::incremental`].
///
/// Each piece is one epoch, and the update rule's state and the schedule carry on from the last.
/// Features are scaled by the statistics of all rows so far. The loss is the trainer's, or else
/// follows from the first piece.
///
/// ```
/// use schuss::{Solver, Synthetic, Trainer};
/// let data = Synthetic::new(1000, 3).generate()?;
/// let mut fit = Trainer::new().solver(Solver::Sgd).incremental()?;
/// for _ in 0..3 {
///     let model = fit.partial_fit_on(data.view())?;
///     assert_eq!(model.coefficients().len(), 3);
/// }
/// # Ok::<(), schuss::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Incremental {
    trainer: Trainer,
    classes: Option<Vec<f64>>,
    /// The steps that were taken before the first piece.
    earlier_steps: usize,
    state: Option<State>,
}

#[derive(Clone, Debug)]
struct State {
    /// The last iterate, and the model to answer with, which may be the mean of iterates.
    current: Model,
    answer: Model,
    averaged_steps: usize,
    /// Its sums of gradients are those of the scaled features, which mean the same in every piece.
    runner: Runner,
    clock: Clock,
    survey: Survey,
}

impl Trainer {
    /// Starts a fit on data that arrives in pieces, with these settings.
    ///
    /// # Errors
    /// If a setting is invalid, the solver is the default one, or rates are to be raced or rows
    /// held out.
    pub fn incremental(&self) -> Result<Incremental> {
        self.check()?;
        let Settings { learning_rates, schedule, epochs, stop_decrease, .. } = &self.descent;
        require(
            self.solver != Solver::Auto,
            "the solver",
            self.solver,
            "batch, mini-batch or sgd for data in pieces",
        )?;
        require(
            learning_rates.len() <= 1,
            "the learning rate",
            learning_rates,
            "one number, or automatic, for data in pieces",
        )?;
        let rule = self.validation.or(self.tolerance).or(*stop_decrease);
        rule.map_or(Ok(()), |rule| {
            require(false, "a stopping rule", rule, "left out for data in pieces")
        })?;
        require(
            !self.tunes(),
            "the number of penalties",
            self.candidates(),
            "1, with no folds, for data in pieces",
        )?;
        require(
            !(self.balanced || self.standard_errors),
            "balancing or standard errors",
            "on",
            "off for data in pieces",
        )?;
        require(
            self.loss != Some(Loss::Huber) || self.delta.is_some(),
            "δ",
            "missing",
            "given for data in pieces",
        )?;
        require(
            !self.rules.are_wanted(),
            "the rules",
            "given",
            "left out for data in pieces, since all the rows decide which take part",
        )?;
        let mut trainer = self.clone();
        if learning_rates.is_empty() && schedule.is_none() && epochs.is_none() {
            // The end is not known, so the rate falls slowly and for ever.
            (trainer.descent.schedule, trainer.descent.decay) =
                (Some(Schedule::InverseTime), trainer.descent.decay.or(Some(0.5)));
        }
        Ok(Incremental { trainer, classes: None, earlier_steps: 0, state: None })
    }
}

impl Incremental {
    /// The target values of the classes, for when the first piece may lack one. By default they are the
    /// first piece's, or 0 and 1. More than two make the loss softmax.
    #[must_use]
    pub fn classes(self, values: impl IntoIterator<Item = f64>) -> Self {
        Self { classes: Some(distinct(values.into_iter().collect())), ..self }
    }

    /// Takes up the schedule after this many steps, as when a [`warm_start`](Trainer::warm_start) resumes a fit.
    #[must_use]
    pub fn after_steps(self, earlier_steps: usize) -> Self {
        Self { earlier_steps, ..self }
    }

    /// The model so far, once there has been a piece.
    pub fn model(&self) -> Option<&Model> {
        self.state.as_ref().map(|state| &state.answer)
    }

    /// Runs one epoch on this piece, and returns the model so far.
    ///
    /// # Errors
    /// If the piece is invalid or unlike the earlier ones, the device fails, or the epoch diverges.
    /// The fit is then as it was before the call.
    pub fn partial_fit<'a>(
        &mut self,
        x: impl Into<Features<'a>>,
        y: impl Into<Vector<'a>>,
    ) -> Result<&Model> {
        self.partial_fit_on(Data::new(x, y)?)
    }

    /// As [`partial_fit`](Self::partial_fit), for data that may have names.
    ///
    /// # Errors
    /// As for [`partial_fit`](Self::partial_fit).
    pub fn partial_fit_on(&mut self, piece: Data<'_>) -> Result<&Model> {
        let (data, loss, survey) = self.load(piece)?;
        let (trainer, earlier, reads) = (&self.trainer, self.state.as_ref(), Reads::default());
        let problem = trainer.problem_for(loss);
        trainer.check_against(loss, &data)?;
        let objective = Objective::new(
            &data,
            problem,
            Baseline::new(&data, problem, &reads)?,
            trainer.origin(&data),
            &reads,
        );
        let scheduler =
            Scheduler::new(&objective, &trainer.descent, trainer.rows_a_step(), trainer.seed)?;
        // The first few rows can understate a column's spread many times over. What was learned
        // under that scale shrinks with it, or it would swamp the rest.
        let mut kept = Array1::ones(survey.features.len() + 1);
        for (j, (old, new)) in earlier
            .iter()
            .flat_map(|state| &state.survey.features)
            .zip(&survey.features)
            .enumerate()
        {
            if trainer.descent.scale != Scale::None
                && 2.0 * old.deviation < new.deviation
                && old.deviation > 0.0
            {
                kept[j + 1] = old.deviation / new.deviation;
            }
        }
        let position = |model: Option<&Model>| match model {
            Some(model) => position_of(model, &data, &objective)
                .map(|position| position * objective.tile(&kept)),
            None => Ok(objective.zero()),
        };

        let start = position(earlier.map(|state| &state.current).or(trainer.warm_start.as_ref()))?;
        let before = objective.evaluate(Engine::Fast, start.clone())?.cost;
        let (rate, momentum) = match trainer.descent.learning_rates[..] {
            [rate] => (rate, trainer.descent.fixed_momentum()),
            _ => scheduler.tune(&start, None)?,
        };
        let (mut runner, mut average, units) =
            (Runner::new(rate, start.clone()), Average::new(&start), scheduler.gradient_units());
        if let Some(state) = earlier {
            (runner.first, runner.second) =
                (&state.runner.first / &units, &state.runner.second / units.pow2());
            average = Average { mean: position(Some(&state.answer))?, steps: state.averaged_steps };
        }
        let clock =
            earlier.map_or(Clock { epochs: 0, steps: self.earlier_steps }, |state| state.clock);
        scheduler.run_epoch(
            clock,
            momentum,
            std::slice::from_mut(&mut runner),
            std::slice::from_mut(&mut average),
            &trainer.cancel,
        )?;

        // A piece may be a single row, so only a cost far above both the old one and chance's tells.
        let after = objective.evaluate(Engine::Fast, runner.position.clone())?.cost;
        let chance = if loss.is_of_residuals() { objective.null_cost() } else { 1.0 };
        if !(..=100.0 * (before + chance)).contains(&after) {
            return Err(Error::Diverged {
                learning_rate: rate,
                stable_rate: scheduler.stable_rate()?,
            });
        }
        let status =
            if trainer.cancel.is_cancelled() { Status::Cancelled } else { Status::Finished };
        let model = |position| build_model(&data, problem, &objective.unscale(position), status);
        let state = State {
            current: model(&runner.position)?,
            answer: model(average.or(&runner.position))?,
            averaged_steps: average.steps,
            runner: Runner {
                first: &runner.first * &units,
                second: &runner.second * units.pow2(),
                ..runner
            },
            clock: Clock {
                epochs: clock.epochs + 1,
                steps: clock.steps + scheduler.steps_an_epoch(),
            },
            survey,
        };
        Ok(&self.state.insert(state).answer)
    }

    /// The piece in the frame of all rows so far, its loss, and the summaries of those rows.
    fn load<'a>(&self, mut piece: Data<'a>) -> Result<(Dataset<'a>, Loss, Survey)> {
        let earlier = self.state.as_ref();
        let derivation = match earlier.map(|state| &state.current) {
            Some(model) => {
                model.check_width(piece.x.columns())?;
                (piece.names.features, piece.names.encodings) =
                    (model.inputs().clone(), model.encodings.clone());
                let basis = model.expansion.as_ref().map(|expansion| expansion.basis.clone());
                basis.map(|basis| Derivation::expanding(&piece.names, basis, None))
            }
            None => self.trainer.expansion(&piece)?,
        };
        if let Some(derivation) = &derivation {
            piece = derivation.apply(piece)?;
        }
        let (mut survey, rows) = (summarise(&piece)?, piece.x.rows());
        let known = earlier.map(|state| &state.current).or(self.trainer.warm_start.as_ref());
        let given = known
            .map(|model| model.classes().iter().map(|class| class.value).collect())
            .or(self.classes.clone());
        let classes: Option<Vec<f64>> = given.or(survey.classes().map(Vec::from));
        let guessed = match classes.as_ref().map_or(0, Vec::len) {
            0 => Loss::Squared,
            1 | 2 => Loss::Logistic,
            _ => Loss::Softmax,
        };
        let loss = known.map(Model::loss).or(self.trainer.loss).unwrap_or(guessed);
        let targets = (0..rows).map(|row| piece.y.get(row, 0));
        let classes = classes.unwrap_or_else(|| {
            if loss == Loss::Softmax { distinct(targets.clone().collect()) } else { vec![0.0, 1.0] }
        });
        let allowed = 2..=if loss == Loss::Softmax { MAX_CLASSES } else { 2 };
        require(
            !loss.has_classes() || allowed.contains(&classes.len()),
            "the number of classes",
            classes.len(),
            &format!("from 2 to {}; name them with `classes`", allowed.end()),
        )?;
        for (row, value) in targets.enumerate() {
            loss.check_target(row, &piece.names.target, value)?;
            if loss.has_classes()
                && classes
                    .binary_search_by(|class| class.partial_cmp(&value).expect("both are finite"))
                    .is_err()
            {
                let known = list_names(classes.iter().map(f64::to_string));
                return Err(Error::Row {
                    row,
                    problem: format!(
                        "has the target {value}, but the classes are {known}; name them all with `classes`"
                    ),
                });
            }
        }
        if loss == Loss::Softmax {
            piece = Labelling::for_classes(piece.names.clone(), &classes).apply(piece, 0);
            survey = summarise(&piece)?;
        }
        let (classes, largest_offset) = (
            (loss.has_classes() && loss != Loss::Softmax).then(|| [classes[0], classes[1]]),
            survey.largest_offset,
        );
        let weight = survey.target.weight;
        // A column that the model to start from has learned is not constant, whatever this piece holds.
        if let Some(model) = known.filter(|model| {
            earlier.is_none()
                && model.expansion.is_none()
                && model.features.len() == survey.features.len()
        }) {
            let learned = model
                .coefficients
                .iter()
                .zip((0..model.features.len()).cycle())
                .filter(|&(&value, _)| value != 0.0);
            for (_, j) in learned {
                let column = &mut survey.features[j];
                if column.is_constant() {
                    column.deviation = column.magnitude().max(1.0);
                    column.max += column.deviation;
                }
            }
        }
        if let Some(state) = earlier {
            if state.survey.dense != survey.dense {
                return Err(Error::Data(
                    "one piece is sparse and another is dense; give them all in one form".into(),
                ));
            }
            survey = state.survey.clone().merge(survey);
        }
        let (frame, placement) = (
            Frame {
                weight_gain: rows as f64 / weight.max(f64::MIN_POSITIVE),
                ..Frame::new(&Survey { largest_offset, ..survey.clone() }, classes).for_rows(rows)
            },
            Placement { passes: 3, ..self.trainer.placement() },
        );
        let data = Dataset::in_frame(piece, frame, placement)?;
        Ok((Dataset { derivation: derivation.map(Arc::new), ..data }, loss, survey))
    }
}

/// The finite `values` in ascending order, each once.
fn distinct(mut values: Vec<f64>) -> Vec<f64> {
    values.retain(|value| value.is_finite());
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    values
}
