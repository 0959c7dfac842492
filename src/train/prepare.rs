//! From the user's data to a [`Dataset`]: features, held-out rows and the choice of device.

use std::sync::Arc;
use std::time::Instant;

use super::labels::Labelling;
use super::trainer::{Solver, Trainer};
use super::tuning::DEFAULT_FOLDS;
use super::validation;
use crate::backend::cpu::survey_source;
use crate::data::{Data, Generated, PIECE_BYTES, Reader, Source, Synthetic};
use crate::dataset::{Dataset, Placement};
use crate::error::{Error, Result, require};
use crate::features::{Baselines, Basis, Derivation, Derived, Rotation};
use crate::loss::Loss;

impl Trainer {
    /// Makes the features, holds out the validation rows, and puts the rest where one fit with
    /// these settings will be fastest, or on the device that was set.
    ///
    /// # Errors
    /// If a setting or the data is invalid, the features would be too many, or the device fails.
    pub fn load<'a>(&self, data: Data<'a>) -> Result<Dataset<'a>> {
        self.check()?;
        if self.rules.are_wanted() {
            return self.load_with_rules(Arc::new(data));
        }
        let (started, mut data) = (Instant::now(), data.with_compact_targets());
        let labelling = self.labelling(&data)?;
        if labelling.as_ref().is_some_and(Labelling::drops_rows) {
            return Ok(self.label_and_derive(Arc::new(data), labelling)?.loaded_since(started));
        }
        if let Some(labelling) = &labelling {
            data = labelling.apply(data, 0);
        }
        // A shuffled row of a matrix by columns costs a wait for memory for each of its values.
        if self.rows_a_step() < data.rows() && self.budget.holds(2 * data.bytes(0..data.rows())) {
            data.x.dense = data.x.dense.by_rows().unwrap_or(data.x.dense);
        }
        let dataset = match self.derivation(&data)? {
            None if self.held_out_share().is_none() => Dataset::from_memory(data, self.placement()),
            derivation => self.derive(Arc::new(data), derivation),
        };
        Ok(Dataset {
            labels: labelling.as_ref().map(Labelling::summary).unwrap_or_default(),
            ..dataset?
        }
        .loaded_since(started))
    }

    /// As [`load`](Self::load), for rows that may exceed the [`memory`](Self::memory) budget. They
    /// are then read again, in pieces, for each pass.
    ///
    /// # Errors
    /// As for [`load`](Self::load), and if the source cannot be read.
    pub fn load_from<'a>(&self, source: &'a dyn Source) -> Result<Dataset<'a>> {
        self.check()?;
        let loaded = self.load_source(source);
        Ok(Dataset { source: Some(source), ..source.check_unchanged().and(loaded)? })
    }

    fn load_source<'a>(&self, source: &'a dyn Source) -> Result<Dataset<'a>> {
        if self.rules.are_wanted() {
            return self.load_with_rules(Arc::new(source));
        }
        let (started, all) = (Instant::now(), 0..source.rows());
        let dataset = if self.budget.holds(source.bytes(all.clone())) {
            self.load(source.read(all)?).map_err(|error| error.renumbered(|row| source.place(row)))
        } else {
            let labelling = self
                .labelling(source)
                .map_err(|error| error.renumbered(|row| source.place(row)))?;
            self.label_and_derive(Arc::new(source), labelling)
        };
        Ok(dataset?.loaded_since(started))
    }

    /// As [`load`](Self::load), for synthetic data. Features and validation need it on the host.
    ///
    /// # Errors
    /// If a setting is invalid, the features would be too many, or the device fails.
    pub fn generate(&self, synthetic: &Synthetic) -> Result<Dataset<'static>> {
        self.check()?;
        if !self.makes_features()
            && self.validation.is_none()
            && !self.tunes()
            && !self.balanced
            && self.loss != Some(Loss::Softmax)
        {
            return Dataset::generate_for(synthetic, self.placement());
        }
        let (started, source) = (Instant::now(), Generated::new(synthetic, self.budget)?);
        let (all, source): (_, Arc<dyn Source>) = (0..synthetic.rows, Arc::new(source));
        if self.budget.holds(source.bytes(all.clone())) {
            return Ok(self.load(source.read(all)?.into_owned())?.loaded_since(started));
        }
        if self.rules.are_wanted() {
            return self.load_with_rules(source);
        }
        let labelling = self.labelling(&*source)?;
        Ok(self.label_and_derive(source, labelling)?.loaded_since(started))
    }

    fn load_with_rules<'a>(&self, source: Arc<dyn Source + 'a>) -> Result<Dataset<'a>> {
        let (started, (settled, source, warnings)) = (Instant::now(), self.settle_rules(source)?);
        let labelling = settled
            .labelling(&*source)
            .map_err(|error| error.renumbered(|row| source.place(row)))?;
        let mut dataset = settled.label_and_derive(source, labelling)?;
        dataset.setup.warnings.splice(..0, warnings);
        Ok(dataset.loaded_since(started))
    }

    fn label_and_derive<'a>(
        &self,
        mut source: Arc<dyn Source + 'a>,
        labelling: Option<Labelling>,
    ) -> Result<Dataset<'a>> {
        let labels = labelling.as_ref().map(Labelling::summary).unwrap_or_default();
        if let Some(labelling) = labelling {
            source = labelling.around(source);
        }
        let derive = || self.derive(source.clone(), self.derivation(&*source)?);
        Ok(Dataset {
            labels,
            ..derive().map_err(|error| error.renumbered(|row| source.place(row)))?
        })
    }

    fn derive<'a>(
        &self,
        mut source: Arc<dyn Source + 'a>,
        derivation: Option<Derivation>,
    ) -> Result<Dataset<'a>> {
        let derivation = derivation.map(Arc::new);
        if let Some(derivation) = derivation.clone() {
            source = Arc::new(Derived { source, derivation });
        }
        let Some(fraction) = self.held_out_share() else {
            return Ok(Dataset { derivation, ..Dataset::from_source(source, self.placement())? });
        };
        let [training, mut held_out] = validation::split(&source, fraction, self.seed)?;
        let load = || {
            if self.budget.holds(2 * source.bytes(0..source.rows())) {
                held_out = Arc::new(held_out.read(0..held_out.rows())?.into_owned());
            }
            survey_source(&*held_out, self.budget)?;
            Ok(Dataset {
                derivation,
                held_out: Some(held_out),
                ..Dataset::from_source(training, self.placement())?
            })
        };
        // A fault is reported by its row in the whole.
        load().or_else(|error| survey_source(&*source, self.budget).and(Err(error)))
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        Placement {
            device: &self.device,
            budget: self.budget,
            storage: self.storage,
            passes: self.expected_passes(),
        }
    }

    /// `data` with the labels that a back end takes.
    pub(crate) fn labelled<'a>(&self, data: Data<'a>) -> Result<Data<'a>> {
        Ok(self.labelling(&data)?.iter().fold(data, |data, labelling| labelling.apply(data, 0)))
    }

    /// About this many `values` of what a back end would hold of `source`, from rows all over it.
    pub(crate) fn sample(&self, source: &dyn Source, values: usize) -> Result<Data<'static>> {
        self.check()?;
        let mut source: Arc<dyn Source> = Arc::new(source);
        if let Some(labelling) = self.labelling(&*source)? {
            source = labelling.around(source);
        }
        let derivation = self.derivation(&*source)?;
        let width = derivation
            .as_ref()
            .map_or(source.names(), |derivation| &derivation.held)
            .features
            .len();
        let data = Reader::new(&*source, PIECE_BYTES, self.budget).sample(values / width)?;
        derivation.iter().try_fold(data, |data, derivation| derivation.apply(data))
    }

    fn derivation(&self, source: &dyn Source) -> Result<Option<Derivation>> {
        match self.expansion(source)? {
            None => Derivation::narrowing(source, self.budget),
            expansion => Ok(expansion),
        }
    }

    /// How features are made from the columns of `source`, unless they are just those.
    pub(super) fn expansion(&self, source: &dyn Source) -> Result<Option<Derivation>> {
        let names = source.names();
        if !self.makes_features() && names.auxiliary == 0 && !names.has_categories() {
            return Ok(None);
        }
        let mut basis = Basis::new(
            names,
            self.degree.unwrap_or(1),
            &self.combinations,
            self.baselines(),
            self.rules.settled.clone(),
        )?;
        require(
            basis.degree == 1 || !basis.centres.is_empty() || basis.rules.is_none(),
            "the degree",
            basis.degree,
            "left out where the rules take every column",
        )?;
        let finish = |basis, rotation| Ok(Some(Derivation::expanding(names, basis, rotation)));
        if !self.makes_features() {
            return finish(basis, None);
        }
        let (count, rows) = (basis.count(), source.rows());
        if basis.degree > 1 {
            let what = || {
                format!(
                    "degree {} on {} columns makes {count} features, which for {rows} rows",
                    basis.degree,
                    basis.centres.len()
                )
            };
            self.budget.check_made(
                8.0 * count * rows as f64,
                what,
                "lower the degree, or use fewer columns",
            )?;
        }
        if basis.degree == 1 && basis.rules.is_some() {
            return finish(basis, None);
        }
        let survey = survey_source(source, self.budget)?;
        let columns: Vec<_> = basis.powered().map(|input| survey.features[input]).collect();
        let mut centred = basis.clone();
        if basis.degree > 1 {
            centred.centre(&columns);
        }
        if !self.may_centre() {
            let rotation = match self.solver {
                Solver::Auto if self.may_rotate() => {
                    Rotation::new(&centred, &columns, self.has_intercept())
                }
                _ => None,
            };
            return finish(if rotation.is_some() { centred } else { basis }, rotation);
        }
        let earlier = self.warm_start.as_ref().and_then(|model| model.expansion.as_ref());
        match earlier
            .map(|expansion| &expansion.basis.centres)
            .filter(|centres| centres.len() == basis.centres.len())
        {
            // A descent carries on in the powers that it was in.
            Some(centres) if self.solver != Solver::Auto => basis.centres.clone_from(centres),
            // A rate that the user chose is meant for the textbook's raw powers.
            _ if !self.descent.learning_rates.is_empty() => {}
            _ => basis = centred,
        }
        finish(basis, None)
    }

    fn baselines(&self) -> Baselines {
        Baselines::new(self.is_penalised(), !self.no_intercept || self.rules.are_wanted())
    }

    /// Refuses a data set that these settings would have loaded differently.
    pub(super) fn check_loaded(&self, data: &Dataset<'_>) -> Result<()> {
        let same_features = |basis: &Basis| {
            let formulas = basis.combinations.iter().map(|combination| combination.name.as_str());
            basis.degree == self.degree.unwrap_or(1)
                && basis.rules.is_some() == self.rules.are_wanted()
                && formulas.eq(self.combinations.iter().map(|formula| formula.trim()))
        };
        let powers_suit =
            match data.derivation.as_ref().and_then(|derivation| derivation.rotation()) {
                Some(rotation) => {
                    rotation.intercept == self.has_intercept()
                        && self.solver == Solver::Auto
                        && self.may_rotate()
                }
                None => self.may_centre() || !data.basis().is_some_and(Basis::is_centred),
            };
        let same_baselines = |Basis { categories, .. }: &Basis| {
            categories.iter().enumerate().all(|(place, category)| {
                category.levels < 2 || category.baseline == self.baselines().include(place)
            })
        };
        let problem = if self.makes_features() && !data.basis().is_some_and(same_features) {
            "lacks this trainer's degree, combinations and rules"
        } else if self.held_out_share().is_some() && data.held_out.is_none() {
            "has no validation rows"
        } else if self.fold_plan(data.rows())?.is_some_and(|plan| data.labels.folds != Some(plan)) {
            "lacks this trainer's folds"
        } else if self.balanced && !data.labels.balanced {
            "lacks balanced class weights"
        } else if data.names.has_categories() {
            "has categories that are not yet indicators"
        } else if !data.basis().is_none_or(same_baselines) {
            "has indicators that were made for another penalty or intercept"
        } else if !powers_suit {
            "has centred powers, made for another penalty, intercept or solver"
        } else {
            return Ok(());
        };
        Err(Error::Data(format!("the data set {problem}; make it with this trainer's load")))
    }

    fn makes_features(&self) -> bool {
        self.degree.is_some_and(|degree| degree > 1)
            || !self.combinations.is_empty()
            || self.rules.are_wanted()
    }

    /// Centring changes the basis, and so what a penalty or a missing intercept would mean.
    fn may_centre(&self) -> bool {
        !self.is_penalised() && self.has_intercept()
    }

    /// A rotation keeps the sum of the raw powers' squares, and no other penalty.
    fn may_rotate(&self) -> bool {
        self.l1.is_zero() && !self.penalize_scaled
    }

    fn expected_passes(&self) -> usize {
        // A pass for many models takes a CPU about as long as one for each four.
        let fits = if self.tunes() {
            self.candidates() * (1 + self.folds.unwrap_or(DEFAULT_FOLDS))
        } else {
            1
        };
        fits.div_ceil(4)
            * match self.solver {
                Solver::Auto => 10,
                Solver::Batch => self.descent.epochs.unwrap_or(1000),
                // Small steps follow one another, and a GPU is no faster at each than a CPU is.
                _ if self.rows_a_step() < 4096 => 1,
                _ => 4 * self.descent.epochs.unwrap_or(10).min(1 << 30),
            }
    }
}
