//! Columns in, columns out: polynomials, combinations and indicators, saved with the model.

mod category;
mod combination;
mod derivation;
mod polynomial;
mod rotation;

use std::sync::Arc;

pub(crate) use category::Baselines;
use category::Category;
pub(crate) use combination::Combination;
pub(crate) use derivation::{Derivation, Derived};
use ndarray::Array2;
use polynomial::Monomials;
use rayon::prelude::*;
pub(crate) use rotation::Rotation;
use serde::{Deserialize, Serialize};

use crate::data::{
    Encoding, Encodings, Entries, Features, MAX_COLUMNS, NameList, Names, Sparse, Summary,
};
use crate::error::{Error, Result, list_names};
use crate::fuzzy::RuleFeatures;

/// How a model's features follow from its input columns: all monomials up to `degree` in the first
/// `centres.len()` inputs that are neither categories nor rules' inputs, then the combinations, then
/// the rules' features, and then, as sparse
/// columns, the indicators of the categories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Basis {
    pub inputs: NameList,
    pub degree: usize,
    /// Subtracted before powers are taken. Powers of a year differ only in their last digits, and
    /// powers of its distance from the middle do not. Both span the same polynomials.
    pub centres: Vec<f64>,
    pub combinations: Vec<Combination>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<Category>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Arc<RuleFeatures>>,
}

impl Basis {
    /// A basis with no centres, which is refused if it has too many dense features, or none at all.
    pub fn new(
        names: &Names,
        degree: usize,
        formulas: &[String],
        baselines: Baselines,
        rules: Option<Arc<RuleFeatures>>,
    ) -> Result<Self> {
        let category = |(place, (input, levels)): (usize, (usize, &[String]))| Category {
            input,
            levels: levels.len(),
            baseline: baselines.include(place),
        };
        let categories: Vec<_> = names.categories().into_iter().enumerate().map(category).collect();
        let own = names.features.len().saturating_sub(names.auxiliary);
        let in_rules =
            rules.iter().flat_map(|rules| &rules.columns).filter(|&&input| input < own).count();
        let centres = vec![0.0; own.saturating_sub(categories.len() + in_rules)];
        let mut basis = Self {
            inputs: names.features.clone(),
            degree,
            centres,
            combinations: Vec::new(),
            categories,
            rules,
        };
        let count = basis.count() + formulas.len() as f64;
        if count > MAX_COLUMNS as f64 {
            return Err(Error::Data(format!(
                "degree {degree} on {} columns makes {count:.0} features, and the limit is {MAX_COLUMNS}; \
                 lower the degree, or use fewer columns",
                basis.centres.len(),
            )));
        }
        for formula in formulas {
            let combination = Combination::parse(formula, &names.features)?;
            if let Some(&(input, _)) =
                combination.factors.iter().find(|&&(input, _)| basis.category(input).is_some())
            {
                return Err(Error::Data(format!(
                    "the combination {formula:?} uses {}, which is a category; combine columns of numbers",
                    names.features[input]
                )));
            }
            basis.combinations.push(combination);
        }
        if count == 0.0 && basis.indicators() == 0 {
            // A column of ones is fitted, with a warning, where no column at all could not be.
            basis.categories.iter_mut().for_each(|category| category.baseline = false);
        }
        Ok(basis)
    }

    /// The number of dense features, which may be too large for an integer.
    pub fn count(&self) -> f64 {
        self.count_of_monomials()
            + (self.combinations.len() + self.rules.as_deref().map_or(0, RuleFeatures::count))
                as f64
    }

    /// C(columns + degree, degree) − 1.
    fn count_of_monomials(&self) -> f64 {
        let (columns, degree) = (self.centres.len(), self.degree);
        let choices = (1..=columns.min(degree))
            .fold(1.0, |product, k| product * (columns.max(degree) as f64 + k as f64) / k as f64);
        choices.round() - 1.0
    }

    /// The number of sparse features.
    pub fn indicators(&self) -> usize {
        self.categories.iter().map(|category| category.indicated().len()).sum()
    }

    pub fn bytes_a_row(&self) -> usize {
        8 * (self.count() as usize + 1) + 4 * self.categories.len()
    }

    fn category(&self, input: usize) -> Option<&Category> {
        let place = self.categories.binary_search_by_key(&input, |category| category.input).ok()?;
        Some(&self.categories[place])
    }

    /// The inputs that get powers or indicators.
    fn plain(&self) -> impl Iterator<Item = usize> {
        let is_in_rules =
            |input: &usize| self.rules.as_ref().is_some_and(|rules| rules.columns.contains(input));
        (0..)
            .filter(move |input| !is_in_rules(input))
            .take(self.centres.len() + self.categories.len())
    }

    /// The inputs that get powers.
    pub fn powered(&self) -> impl Iterator<Item = usize> {
        self.plain().filter(|&input| self.category(input).is_none())
    }

    /// Whether the degree is at least 1, every index points at an input, and every category has the
    /// levels that `encodings` gives it.
    pub fn is_consistent(&self, encodings: &Encodings) -> bool {
        let mut factors = self.combinations.iter().flat_map(|combination| &combination.factors);
        let own: Vec<usize> = self.plain().collect();
        let has_levels = |category: &Category| {
            own.binary_search(&category.input).is_ok()
                && self.levels(category, encodings).map(<[_]>::len) == Some(category.levels)
        };
        self.degree > 0
            && own.last().is_none_or(|&last| last < self.inputs.len())
            && self.rules.as_ref().is_none_or(|rules| rules.is_consistent(self.inputs.len()))
            && factors.all(|&(input, _)| input < self.inputs.len())
            && self.categories.is_sorted_by(|a, b| a.input < b.input)
            && self.categories.iter().all(has_levels)
    }

    fn levels<'a>(&self, category: &Category, encodings: &'a Encodings) -> Option<&'a [String]> {
        encodings.get(&self.inputs[category.input]).and_then(Encoding::levels)
    }

    /// Centres the powered `columns` that lie to one side of zero, on a round number so that integers
    /// stay exact. A column of two values has no powers worth centring.
    pub fn centre(&mut self, columns: &[Summary]) {
        for (centre, column) in self.centres.iter_mut().zip(columns) {
            let two_valued = column.deviation.powi(2)
                > 0.999_999 * (column.max - column.mean) * (column.mean - column.min);
            if column.mean.abs() > column.deviation && !two_valued && !column.is_constant() {
                let unit = column.deviation.log2().floor().exp2() / 4.0;
                *centre = (column.mean / unit).round() * unit;
            }
        }
    }

    /// The same features as raw powers.
    pub fn uncentred(&self) -> Self {
        Self { centres: vec![0.0; self.centres.len()], ..self.clone() }
    }

    pub fn is_centred(&self) -> bool {
        self.centres.iter().any(|&centre| centre != 0.0)
    }

    fn monomials(&self) -> Monomials {
        Monomials::new(self.centres.len(), self.degree)
    }

    /// The name of each feature. An indicator's is `column=level`.
    pub fn names(&self, encodings: &Encodings) -> Vec<String> {
        let powered: Vec<String> = self.powered().map(|input| self.inputs[input].clone()).collect();
        let formulas = self.combinations.iter().map(|combination| combination.name.clone());
        let indicators = self.categories.iter().flat_map(|category| {
            let levels = self.levels(category, encodings).expect("the basis was made from them");
            levels[category.indicated()]
                .iter()
                .map(|level| format!("{}={level}", self.inputs[category.input]))
        });
        self.monomials()
            .names(&powered)
            .chain(formulas)
            .chain(self.rules.iter().flat_map(|rules| rules.names()))
            .chain(indicators)
            .collect()
    }

    /// Where a model shows each feature: the inputs in their order, with a category's indicators in
    /// its place, and then the higher powers, the combinations and the rules' features.
    pub fn places(&self) -> Vec<usize> {
        let (mut dense, mut sparse) = (Vec::new(), Vec::new());
        for input in self.plain() {
            let next = dense.len() + sparse.len();
            match self.category(input) {
                Some(category) => sparse.extend(next..next + category.indicated().len()),
                None => dense.push(next),
            }
        }
        dense.extend(dense.len() + sparse.len()..self.count() as usize + sparse.len());
        [dense, sparse].concat()
    }

    /// What to tell of a row of `x` for which some combination is not finite.
    pub fn undefined_combination(&self, x: &Features<'_>, row: usize) -> Option<String> {
        let mut inputs = vec![0.0; x.columns()];
        x.copy_row(row, &mut inputs);
        let Combination { name, factors } =
            self.combinations.iter().find(|formula| !formula.evaluate(&inputs).is_finite())?;
        let held =
            factors.iter().map(|&(input, _)| format!("{} = {}", self.inputs[input], inputs[input]));
        Some(format!(
            "has {}, for which {name} is not finite; correct it or remove the row",
            list_names(held)
        ))
    }

    /// The features of each row of `x`, with the powers mixed by `rotation` if there is one.
    pub fn expand(
        &self,
        x: &Features<'_>,
        rotation: Option<&Rotation>,
    ) -> Result<Features<'static>> {
        let (monomials, width, powered) =
            (self.monomials(), self.count() as usize, self.powered().collect::<Vec<_>>());
        let (mut dense, count) = (
            Array2::from_shape_vec((x.rows(), width), crate::memory::zeros(x.rows() * width))
                .expect("made in this shape"),
            self.count_of_monomials() as usize,
        );
        let of_chunk = |(chunk, mut dense): (usize, ndarray::ArrayViewMut2<'_, f64>)| {
            let (mut inputs, mut own) = (vec![0.0; x.columns()], vec![0.0; powered.len()]);
            let (mut starts, mut indices) =
                (vec![0], Vec::with_capacity(dense.nrows() * self.categories.len()));
            for (row, mut out) in (chunk * CHUNK_ROWS..).zip(dense.outer_iter_mut()) {
                x.copy_row(row, &mut inputs);
                own.iter_mut().zip(&powered).for_each(|(own, &input)| *own = inputs[input]);
                let out = out.as_slice_mut().expect("made in standard layout");
                let (powers, combined) = out.split_at_mut(count);
                monomials.evaluate(&own, &self.centres, powers);
                combined
                    .iter_mut()
                    .zip(&self.combinations)
                    .for_each(|(out, formula)| *out = formula.evaluate(&inputs));
                self.indicate(row, &inputs, &mut indices)?;
                starts.push(indices.len());
            }
            if let Some(rules) = &self.rules {
                let rows = chunk * CHUNK_ROWS..chunk * CHUNK_ROWS + dense.nrows();
                rules.write(x, rows, dense.as_slice_mut().expect("made in standard layout"));
            }
            rotation.inspect(|rotation| rotation.apply(&mut dense));
            Ok(Sparse {
                columns: self.indicators(),
                starts: starts.into(),
                indices: indices.into(),
                values: Entries::Ones,
            })
        };
        let chunks: Vec<_> =
            dense.axis_chunks_iter_mut(ndarray::Axis(0), CHUNK_ROWS).enumerate().collect();
        let parts: Vec<Result<Sparse<'_>>> = chunks.into_par_iter().map(of_chunk).collect();
        let parts = parts.into_iter().collect::<Result<Vec<_>>>()?;
        let sparse = (self.indicators() > 0 && x.rows() > 0)
            .then(|| Sparse::join(parts.iter().map(|part| (part, 0..part.rows()))));
        Ok(Features { dense: dense.into(), sparse })
    }

    /// Appends the sparse columns that a row's `inputs` set.
    #[inline]
    fn indicate(&self, row: usize, inputs: &[f64], out: &mut Vec<u32>) -> Result<()> {
        let mut first = 0;
        for category in &self.categories {
            let (value, levels) = (inputs[category.input], category.levels);
            let own = category.indicator(value).map_err(|()| Error::Row {
                row,
                problem: format!(
                    "holds {value} for the category {}; give the index of a level, or {levels} for any other",
                    self.inputs[category.input]
                ),
            })?;
            out.extend(own.map(|own| (first + own) as u32));
            first += category.indicated().len();
        }
        Ok(())
    }

    /// Turns `theta`, an intercept and then coefficients in this basis, into the same function's
    /// for other `centres`.
    pub fn recentre(&self, theta: &mut [f64], centres: &[f64]) {
        let moves: Vec<f64> =
            centres.iter().zip(&self.centres).map(|(new, old)| new - old).collect();
        self.monomials().shift(theta, &moves);
    }
}

const CHUNK_ROWS: usize = 1024;
