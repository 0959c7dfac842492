//! Fuzzy rules as the features of a fit. Only the data can say which of them, and which rows, take part.

use std::sync::Arc;

use super::trainer::Trainer;
use crate::backend::cpu::survey_source;
use crate::data::{PIECE_BYTES, Reader, Rows, Source, Subset, Summary};
use crate::error::{Error, Result, list_names, require};
use crate::fuzzy::{self, Coverage, Partition, RuleFeatures, System};

/// The most rules that are made from columns' terms.
const MOST_RULES: usize = 4096;

#[derive(Clone, Default)]
pub(super) struct Rules {
    given: Option<Arc<System>>,
    /// Columns, each with its number of terms.
    partitions: Vec<(String, usize)>,
    /// What those have come to on the data that is being loaded.
    pub settled: Option<Arc<RuleFeatures>>,
}

impl Rules {
    pub fn are_wanted(&self) -> bool {
        self.given.is_some() || !self.partitions.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        if self.given.is_some() && !self.partitions.is_empty() {
            return Err(Error::Data("given rules and terms that are laid over a column do not go together; leave one of them out".into()));
        }
        self.partitions.iter().try_for_each(|&(_, terms)| {
            require(terms >= 2, "the number of fuzzy terms", terms, "at least 2")
        })?;
        let rules = self
            .partitions
            .iter()
            .fold(1usize, |product, (_, terms)| product.saturating_mul(*terms));
        require(
            rules <= MOST_RULES,
            "the number of fuzzy rules",
            rules,
            "at most 4096, with one for each mix of the columns' terms",
        )
    }
}

impl Trainer {
    /// Learns the consequents of these Takagi–Sugeno rules, which then give z. Their inputs are found by
    /// [`System::columns`], and any other columns are plain features. Rows in which no rule fires are
    /// left out, as are rules that fire in no row. [`Model::rules`](crate::Model::rules) has the result.
    pub fn rules(mut self, system: System) -> Self {
        self.rules.given = Some(system.into());
        self
    }

    /// Lays this many evenly spaced terms over the range of a column, and learns a constant for each, as
    /// [`rules`](Self::rules) would. Several columns get a rule for every mix of their terms.
    pub fn fuzzy(mut self, column: impl Into<String>, terms: usize) -> Self {
        self.rules.partitions.push((column.into(), terms));
        self
    }

    /// This trainer with its rules settled on `source`, the rows that it can use, and any warnings.
    pub(super) fn settle_rules<'a>(
        &self,
        mut source: Arc<dyn Source + 'a>,
    ) -> Result<(Self, Arc<dyn Source + 'a>, Vec<String>)> {
        let (rows, in_place) =
            (source.rows(), |error: Error| error.renumbered(|row| source.place(row)));
        let (names, survey) =
            (source.names(), survey_source(&*source, self.budget).map_err(in_place)?);
        let (reader, mut warnings) = (Reader::new(&*source, PIECE_BYTES, self.budget), Vec::new());
        let cover = |features: &RuleFeatures| {
            reader.fold(&Rows::all(rows), |piece| Ok(features.coverage(&piece)), Coverage::merge)
        };
        let on_grid = |partitions: &[Partition], columns: Vec<usize>| {
            RuleFeatures::new(&fuzzy::grid(partitions, &names.target)?, columns, names)
        };
        let (mut partitions, mut columns) = (Vec::new(), Vec::new());
        for (name, count) in &self.rules.partitions {
            let column = fuzzy::find_column(name, &names.features)?;
            let Summary { min, max, .. } = survey.features[column];
            let mut partition = Partition::even(&names.features[column], *count, [min, max])?;
            // The neighbours of a term with no rows reach across its place.
            let fires = cover(&on_grid(std::slice::from_ref(&partition), vec![column])?)?.terms;
            if (2..*count).contains(&fires.iter().filter(|&&fires| fires).count()) {
                let mut fires = fires.into_iter();
                partition.peaks.retain(|_| fires.next() == Some(true));
                warnings.push(format!(
                    "{name} has no values near some of its {count} terms, so it got only {}",
                    partition.peaks.len()
                ));
            }
            partitions.push(partition);
            columns.push(column);
        }
        let features = match &self.rules.given {
            Some(system) => RuleFeatures::new(system, system.columns(&names.features)?, names)?,
            None => on_grid(&partitions, columns)?,
        };
        let what =
            || format!("the rules make {} features, which for {rows} rows", features.count());
        self.budget.check_made(
            8.0 * features.count() as f64 * rows as f64,
            what,
            "use fewer terms",
        )?;
        let Coverage { unfired, terms, .. } = cover(&features)?;
        if !terms.contains(&true) {
            return Err(Error::Data(format!(
                "no rule fires in any of the {rows} rows; check that the terms are in the units of the data"
            )));
        }
        let output = features.output();
        if let Some(&first) = unfired.first() {
            warnings.push(format!("no rule fires in {} of {rows} rows, from row {} on, so they were left out; widen the terms, or add rules", unfired.len(), source.place(first) + 1));
            source = Arc::new(Subset::new(source, |row| unfired.binary_search(&row).is_err()));
        }
        if terms.contains(&false) {
            let idle = list_names(
                output
                    .variable
                    .terms
                    .iter()
                    .zip(&terms)
                    .filter(|(_, fires)| !**fires)
                    .map(|(term, _)| &term.name),
            );
            warnings.push(format!("no rule that fires in the data concludes these terms of {}, so they cannot be learned, and they and their rules were left out: {idle}", output.variable.name));
        }
        if output.variable.lock_range {
            warnings.push(format!(
                "a fit is linear, so the learned rules do not lock {} to its range",
                output.variable.name
            ));
        }
        let mut settled = self.clone();
        settled.rules.settled = Some(features.keeping(&terms)?.into());
        Ok((settled, source, warnings))
    }
}
