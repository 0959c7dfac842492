//! Rules for those who have none: evenly spaced terms on each column, and a rule for every mix of them.

use super::rule::{And, Block, Condition, Rule, is};
use super::shape::Shape;
use super::system::{System, identifier};
use super::variable::{Output, Variable};
use crate::error::{Error, Result};

fn term_names(count: usize) -> Vec<String> {
    let words: &[&str] = match count {
        2 => &["low", "high"],
        3 => &["low", "medium", "high"],
        4 => &["lowest", "low", "high", "highest"],
        5 => &["lowest", "low", "medium", "high", "highest"],
        _ => return (1..=count).map(|number| format!("level{number}")).collect(),
    };
    words.iter().map(|&word| word.into()).collect()
}

/// The terms of one column, each with its peak.
#[derive(Clone)]
pub(crate) struct Partition {
    column: String,
    pub peaks: Vec<(String, f64)>,
}

impl Partition {
    pub fn even(column: &str, count: usize, [least, greatest]: [f64; 2]) -> Result<Self> {
        let peaks: Vec<f64> = (0..count)
            .map(|k| k as f64 / (count - 1) as f64)
            .map(|share| (1.0 - share) * least + share * greatest)
            .collect();
        if !peaks.is_sorted_by(|a, b| a < b) {
            return Err(Error::Data(format!(
                "{column} runs from {least} to {greatest}, which leaves no room for {count} terms; choose a column that varies"
            )));
        }
        Ok(Self {
            column: column.into(),
            peaks: term_names(count).into_iter().zip(peaks).collect(),
        })
    }

    /// Triangles whose feet are their neighbours' peaks, and at both ends a ramp that stays at 1. So the
    /// memberships of any value add up to 1.
    fn variable(&self) -> Variable {
        let (peak, last) = (|k: usize| self.peaks[k].1, self.peaks.len() - 1);
        let shape = |k: usize| match k {
            0 => Shape::Ramp([peak(1), peak(0)]),
            _ if k == last => Shape::Ramp([peak(k - 1), peak(k)]),
            _ => Shape::Triangle([peak(k - 1), peak(k), peak(k + 1)]),
        };
        (0..=last)
            .fold(Variable::new(identifier(&self.column), peak(0), peak(last)), |variable, k| {
                variable.term(&self.peaks[k].0, shape(k))
            })
    }
}

/// Under the product, the rules' constants are interpolated linearly along each column.
pub(crate) fn grid(partitions: &[Partition], target: &str) -> Result<System> {
    let inputs: Vec<Variable> = partitions.iter().map(Partition::variable).collect();
    let mut mixes: Vec<Vec<&str>> = vec![Vec::new()];
    for input in &inputs {
        mixes = mixes
            .iter()
            .flat_map(|mix| input.terms.iter().map(move |term| [&mix[..], &[&term.name]].concat()))
            .collect();
    }
    let (mut output, mut rules) =
        (Variable::new(identifier(target), f64::NEG_INFINITY, f64::INFINITY), Vec::new());
    for mix in mixes {
        let parts =
            inputs.iter().zip(&mix).map(|(input, &term)| is(&input.name, term).into()).collect();
        rules.push(Rule::new(Condition::All(parts), &output.name, mix.join("_")));
        output = output.term(mix.join("_"), Shape::Constant(0.0));
    }
    System::new(
        output.name.clone(),
        inputs,
        [Output::new(output)],
        [Block { conjunction: And::Product, ..Block::new(rules) }],
    )
}
