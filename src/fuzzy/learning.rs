//! A Takagi–Sugeno output as features. It is Σ shareₜ·(aₜ·x + cₜ) over its terms t, where a share is a
//! normalised strength. So it is linear in the consequents, with the features shareₜ·x and shareₜ.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use fearless_simd::{Level, dispatch};
use serde::{Deserialize, Serialize};

use super::firing::{Firing, Lane, TILE_ROWS, Tile, normalise};
use super::rule::{Block, Proposition, Rule};
use super::shape::Shape;
use super::system::{System, find_column, identifier};
use super::variable::{Defuzzifier, Output, Term, Variable};
use crate::data::{Data, Features, NameList, Names};
use crate::error::{Error, Result, list_names};
use crate::parallel::pieces;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RuleFeatures {
    /// It has one output. The numbers of its consequents mean nothing.
    #[serde(rename = "fll")]
    pub system: System,
    /// The column of each of its inputs.
    pub columns: Vec<usize>,
}

/// What fires on some rows. Those of consecutive parts merge into the whole's.
pub(crate) struct Coverage {
    rows: usize,
    /// The rows in which no rule does.
    pub unfired: Vec<usize>,
    /// For each term, whether a rule that concludes it does.
    pub terms: Vec<bool>,
}

impl Coverage {
    pub fn merge(mut self, other: Self) -> Self {
        self.unfired.extend(other.unfired.iter().map(|row| self.rows + row));
        self.terms.iter_mut().zip(other.terms).for_each(|(own, other)| *own |= other);
        Self { rows: self.rows + other.rows, ..self }
    }
}

impl RuleFeatures {
    /// For the output of `system` that is named as the target is, or its only one.
    pub fn new(system: &System, columns: Vec<usize>, names: &Names) -> Result<Self> {
        let outputs: NameList = system.outputs.iter().map(|output| &output.variable.name).into();
        let chosen = if outputs.len() == 1 { Ok(0) } else { find_column(&names.target, &outputs) };
        let output = &system.outputs[chosen.map_err(|_| Error::Data(format!("the rules have the outputs {}, and none is the target, {}; name one as the --target", list_names(outputs.iter()), names.target)))?];
        if output.defuzzifier != Defuzzifier::WeightedAverage {
            return Err(Error::Data(format!(
                "{} is a Mamdani output, and only Takagi–Sugeno consequents can be learned; give it the defuzzifier WeightedAverage, and terms like `slow Constant 0` or `slow Linear 0 0`",
                output.variable.name
            )));
        }
        if let Some((column, _)) =
            names.categories().into_iter().find(|(column, _)| columns.contains(column))
        {
            return Err(Error::Data(format!(
                "the rules need numbers for {}, but it is a category; choose a column of numbers",
                names.features.name(column)
            )));
        }
        Ok(Self { system: reduced(system, output.clone())?, columns })
    }

    pub fn output(&self) -> &Output {
        &self.system.outputs[0]
    }

    pub fn is_consistent(&self, inputs: usize) -> bool {
        let (system, distinct) = (
            &self.system,
            self.columns.iter().filter(|&&column| column < inputs).collect::<HashSet<_>>(),
        );
        system.outputs.len() == 1
            && self.output().defuzzifier == Defuzzifier::WeightedAverage
            && [self.columns.len(), distinct.len()] == [system.inputs.len(); 2]
    }

    /// The same, with only the terms that are `kept`, and with no lock on its output.
    pub fn keeping(&self, kept: &[bool]) -> Result<Self> {
        let (mut output, mut kept) = (self.output().clone(), kept.iter());
        output.variable.terms.retain(|_| kept.next() == Some(&true));
        output.variable.lock_range = false;
        Ok(Self { system: reduced(&self.system, output)?, columns: self.columns.clone() })
    }

    /// The inputs that multiply a term's share.
    fn slopes(&self, term: &Term) -> Range<usize> {
        0..if let Shape::Linear(_) = term.shape { self.columns.len() } else { 0 }
    }

    pub fn count(&self) -> usize {
        self.output().variable.terms.iter().map(|term| self.slopes(term).len() + 1).sum()
    }

    /// For each term, `output=term*input` for any slopes and then `output=term`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let Variable { name, terms, .. } = &self.output().variable;
        terms.iter().flat_map(move |term| {
            let slopes = self.slopes(term).map(move |input| {
                format!("{name}={}*{}", term.name, self.system.inputs[input].name)
            });
            slopes.chain([format!("{name}={}", term.name)])
        })
    }

    /// Hands `take` each tile of `rows`, with its inputs, each term's share, and the sum of the strengths.
    fn shares(
        &self,
        x: &Features<'_>,
        rows: Range<usize>,
        mut take: impl FnMut(Range<usize>, &[Lane], &[Lane], &Lane),
    ) {
        let (mut tile, mut shares, aggregation) = (
            Tile::new(&self.system),
            vec![Lane::ZERO; self.output().variable.terms.len()],
            self.output().aggregation,
        );
        for rows in pieces(rows, TILE_ROWS) {
            let total = dispatch!(Level::new(), _simd => {
                shares.fill(Lane::ZERO);
                tile.load(x, rows.clone(), &self.columns);
                tile.fire(#[inline(always)] |_, own, strength| shares[own.term].or(strength, aggregation));
                normalise(&mut shares)
            });
            take(rows, &tile.inputs, &shares, &total);
        }
    }

    /// Writes the features of these `rows` of `x` to the end of each row of `out`. A row in which no rule
    /// fires gets NaN, as does one with an input that is not finite.
    pub fn write(&self, x: &Features<'_>, rows: Range<usize>, out: &mut [f64]) {
        let (first, width, terms) =
            (rows.start, out.len() / rows.len(), &self.output().variable.terms);
        let before = width - self.count();
        self.shares(x, rows, |rows, inputs, shares, total| {
            for (lane, row) in rows.enumerate() {
                let mut out = out[(row - first) * width..][before..width].iter_mut();
                let is_known = total.0[lane] > 0.0
                    && self.columns.iter().all(|&column| x.get(row, column).is_finite());
                for (term, share) in terms.iter().zip(shares) {
                    let share = if is_known { share.0[lane] } else { f64::NAN };
                    let factors = self.slopes(term).map(|input| inputs[input].0[lane]).chain([1.0]);
                    factors.zip(&mut out).for_each(|(factor, out)| *out = share * factor);
                }
            }
        });
    }

    /// What fires on the rows of `x` that `count`.
    fn cover(&self, x: &Features<'_>, count: impl Fn(usize) -> bool) -> Coverage {
        let mut found = Coverage {
            rows: x.rows(),
            unfired: Vec::new(),
            terms: vec![false; self.output().variable.terms.len()],
        };
        self.shares(x, 0..x.rows(), |rows, _, shares, total| {
            let lanes = || rows.clone().enumerate().filter(|&(_, row)| count(row));
            found.unfired.extend(
                rows.clone().zip(total.0).filter(|&(_, total)| total == 0.0).map(|(row, _)| row),
            );
            for (fires, share) in found.terms.iter_mut().zip(shares).filter(|(fires, _)| !**fires) {
                *fires = lanes().any(|(lane, _)| share.0[lane] > 0.0);
            }
        });
        found
    }

    /// What fires on `data`. A row of weight 0 makes no term fire.
    pub fn coverage(&self, data: &Data<'_>) -> Coverage {
        self.cover(&data.x, |row| data.weight(row) > 0.0)
    }

    /// The rows of `x` in which no rule fires.
    pub fn unfired(&self, x: &Features<'_>) -> Vec<usize> {
        self.cover(x, |_| false).unfired
    }

    /// The system whose outputs are these `fits`. It has the `others` as further inputs, with no terms.
    pub fn learned(&self, fits: &[Learned<'_>], others: &[String], default: f64) -> Result<System> {
        let mut system = self.system.clone();
        let mut words: HashMap<String, &str> =
            system.inputs.iter().map(|input| (input.name.clone(), &*input.name)).collect();
        if let Some((name, twin)) =
            others.iter().find_map(|name| Some((name, words.insert(identifier(name), name)?)))
        {
            return Err(Error::Data(format!(
                "FLL would give the column {name:?} the name of the input {twin:?}; rename that column"
            )));
        }
        system.inputs.extend(
            others
                .iter()
                .map(|name| Variable::new(identifier(name), f64::NEG_INFINITY, f64::INFINITY)),
        );
        // Classes such as A+ and A- make the same word, and are then told apart by number.
        let word = |class: &str| {
            identifier(&format!(
                "{} {}",
                self.output().variable.name,
                class.strip_prefix('-').map_or(class.into(), |rest| format!("minus {rest}"))
            ))
        };
        let are_distinct =
            fits.iter().map(|fit| fit.class.map(word)).collect::<HashSet<_>>().len() == fits.len();
        let output = |(fit, number): (&Learned<'_>, usize)| {
            let (mut output, mut rest) =
                (Output { default, ..self.output().clone() }, fit.coefficients);
            if let Some(class) = fit.class {
                output.variable.name =
                    if are_distinct { word(class) } else { word(&format!("class {number}")) };
                output.variable.description = format!("z for the class {class}");
            }
            for term in &mut output.variable.terms {
                let (slopes, constant) = (
                    &rest[..self.slopes(term).len()],
                    rest[self.slopes(term).len()] + fit.intercept,
                );
                let zeros = vec![0.0; self.columns.len() - slopes.len()];
                term.shape = if slopes.len() + others.len() == 0 {
                    Shape::Constant(constant)
                } else {
                    Shape::Linear([slopes, &zeros, fit.others, &[constant]].concat())
                };
                rest = &rest[slopes.len() + 1..];
            }
            output
        };
        let outputs: Vec<Output> = fits.iter().zip(1..).map(output).collect();
        for rule in system.blocks.iter_mut().flat_map(|block| &mut block.rules) {
            // The hedges of a rule's first conclusion act on the later ones too.
            let for_each = |own: &Proposition| {
                let renamed = |(index, output): (usize, &Output)| Proposition {
                    variable: output.variable.name.clone(),
                    hedges: if index == 0 { own.hedges.clone() } else { Vec::new() },
                    term: own.term.clone(),
                };
                outputs.iter().enumerate().map(renamed).collect::<Vec<_>>()
            };
            rule.conclusions = rule.conclusions.iter().flat_map(for_each).collect();
        }
        Ok(System {
            description: system.description,
            ..System::new(system.name, system.inputs, outputs, system.blocks)?
        })
    }
}

impl System {
    /// Its rules, with each consequent spelled out. `number` words a value.
    pub(crate) fn sentences(&self, number: impl Fn(f64) -> String) -> Vec<String> {
        let formula = |shape: &Shape| {
            let (slopes, constant) = shape.consequent(self.inputs.len());
            let product = |(slope, input): (&f64, &Variable)| {
                format!(
                    " {} {}·{}",
                    if *slope < 0.0 { '−' } else { '+' },
                    number(slope.abs()),
                    input.name
                )
            };
            number(constant) + &slopes.iter().zip(&self.inputs).map(product).collect::<String>()
        };
        let sentence = |(rule, firing): (&Rule, &Firing)| {
            let mut rule = rule.clone();
            for (own, place) in rule.conclusions.iter_mut().zip(&firing.conclusions) {
                own.term += &format!(
                    " = {}",
                    formula(&self.outputs[place.output].variable.terms[place.term].shape)
                );
            }
            rule.to_string()
        };
        self.blocks
            .iter()
            .filter(|block| block.enabled)
            .flat_map(|block| &block.rules)
            .zip(&self.firings)
            .map(sentence)
            .collect()
    }
}

/// One output of a fitted model.
pub(crate) struct Learned<'a> {
    pub class: Option<&'a str>,
    pub intercept: f64,
    /// Those of the rules' features, and those of the other inputs.
    pub coefficients: &'a [f64],
    pub others: &'a [f64],
}

/// `system` with this one `output`, and only the enabled rules that conclude one of its terms.
fn reduced(system: &System, output: Output) -> Result<System> {
    let terms: HashSet<&str> = output.variable.terms.iter().map(|term| &*term.name).collect();
    let mut blocks: Vec<Block> =
        system.blocks.iter().filter(|block| block.enabled).cloned().collect();
    for block in &mut blocks {
        for rule in &mut block.rules {
            // The hedges of a conclusion that goes still act on the next one that stays.
            let mut hedges = Vec::new();
            rule.conclusions.retain_mut(|own| {
                hedges.splice(..0, own.hedges.drain(..));
                let stays = own.variable == output.variable.name && terms.contains(&*own.term);
                own.hedges = if stays { std::mem::take(&mut hedges) } else { Vec::new() };
                stays
            });
        }
        block.rules.retain(|rule| !rule.conclusions.is_empty());
    }
    Ok(System {
        description: system.description.clone(),
        ..System::new(&system.name, system.inputs.clone(), [output], blocks)?
    })
}
