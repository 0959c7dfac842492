//! fuzzylite's text format: `key: value` lines, in sections that start with a variable or a block.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::rule::{And, Block, Or, Rule};
use super::shape::Shape;
use super::system::System;
use super::variable::{Defuzzifier, Output, Term, Variable};
use super::{Fault, choose, name_of, number, numbers};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    Engine,
    Input,
    Output,
    Block,
}

/// An output whose defaults must wait for its terms.
struct Draft {
    variable: Variable,
    defuzzifier: Option<Defuzzifier>,
    aggregation: Option<Or>,
    default: f64,
}

#[derive(Default)]
struct Parser {
    section: Section,
    name: String,
    description: String,
    inputs: Vec<Variable>,
    outputs: Vec<Draft>,
    blocks: Vec<Block>,
}

fn switch(key: &str, value: &str) -> Result<bool, String> {
    choose(key, value, &[("true", true), ("false", false)])
}

/// `None` for `none`, or for nothing.
fn optional<T: Clone>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    (!value.is_empty() && !value.eq_ignore_ascii_case("none"))
        .then(|| choose(key, value, choices))
        .transpose()
}

/// The first word, and the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace)
        .map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn unknown(key: &str, section: &str, keys: &str) -> String {
    format!("{key:?} is not supported in {section}; use {keys}")
}

impl Parser {
    fn read(&mut self, text: &str, line: usize) -> Result<(), String> {
        let (key, value) = text.split_once(':').ok_or_else(|| {
            format!(
                "{:?} has no colon; write each line as `key: value`",
                text.chars().take(60).collect::<String>()
            )
        })?;
        let (key, value) = (&*key.trim_end().to_ascii_lowercase(), value.trim_start());
        let variable =
            || Variable { line, ..Variable::new(value, f64::NEG_INFINITY, f64::INFINITY) };
        match (key, self.section) {
            ("engine", _) if self.inputs.len() + self.outputs.len() > 0 => {
                return Err("a second Engine starts here; give each its own file".into());
            }
            ("engine", _) => (self.section, self.name) = (Section::Engine, value.into()),
            ("inputvariable", _) => {
                self.section = Section::Input;
                self.inputs.push(variable());
            }
            ("outputvariable", _) => {
                self.section = Section::Output;
                self.outputs.push(Draft {
                    variable: variable(),
                    defuzzifier: None,
                    aggregation: None,
                    default: f64::NAN,
                });
            }
            ("ruleblock", _) => {
                self.section = Section::Block;
                self.blocks.push(Block { name: value.into(), ..Block::new([]) });
            }
            ("description", Section::Engine) => self.description = value.into(),
            (_, Section::Engine) => {
                return Err(unknown(
                    key,
                    "the Engine",
                    "description, InputVariable, OutputVariable or RuleBlock",
                ));
            }
            (_, Section::Input) => set_in_variable(
                self.inputs.last_mut().expect("its section has begun"),
                key,
                value,
                line,
            )?,
            (_, Section::Output) => set_in_output(
                self.outputs.last_mut().expect("its section has begun"),
                key,
                value,
                line,
            )?,
            (_, Section::Block) => set_in_block(
                self.blocks.last_mut().expect("its section has begun"),
                key,
                value,
                line,
            )?,
        }
        Ok(())
    }
}

fn set_in_variable(
    variable: &mut Variable,
    key: &str,
    value: &str,
    line: usize,
) -> Result<(), String> {
    match key {
        "description" => variable.description = value.into(),
        "enabled" if switch(key, value)? => {}
        "enabled" => {
            return Err(format!(
                "`enabled: false` is not supported for a variable; remove {} and its part in the rules",
                variable.name
            ));
        }
        "range" => {
            variable.range = numbers(value)?
                .try_into()
                .map_err(|_| format!("the range is {value:?}; give two numbers"))?
        }
        "lock-range" => variable.lock_range = switch(key, value)?,
        "term" => {
            let (name, (kind, rest)) = (first_word(value).0, first_word(first_word(value).1));
            let (shape, height) = Shape::read(kind, rest)?;
            variable.terms.push(Term { name: name.into(), shape, height, line });
        }
        _ => {
            return Err(unknown(
                key,
                "this variable",
                "description, enabled, range, lock-range or term, or in an output aggregation, defuzzifier, default or lock-previous",
            ));
        }
    }
    Ok(())
}

fn set_in_output(output: &mut Draft, key: &str, value: &str, line: usize) -> Result<(), String> {
    match key {
        "aggregation" => output.aggregation = optional(key, value, &Or::NAMES)?,
        "default" => output.default = number(value)?,
        "lock-previous" if switch(key, value)? => return Err("`lock-previous: true` is not supported, since rows are independent; make it false, and give a default".into()),
        "lock-previous" => {}
        "defuzzifier" => {
            let (kind, rest) = first_word(value);
            let kinds = [("Centroid", Defuzzifier::Centroid(Defuzzifier::USUAL_RESOLUTION)), ("WeightedAverage", Defuzzifier::WeightedAverage)];
            output.defuzzifier = match optional(key, kind, &kinds)? {
                Some(Defuzzifier::Centroid(_)) if !rest.is_empty() => Some(Defuzzifier::Centroid(rest.parse().map_err(|_| format!("the centroid's resolution is {rest:?}; give a whole number"))?)),
                found => optional("type of average", rest, &[("Automatic", ()), ("TakagiSugeno", ())]).map(|_| found)?,
            };
        }
        _ => set_in_variable(&mut output.variable, key, value, line)?,
    }
    Ok(())
}

fn set_in_block(block: &mut Block, key: &str, value: &str, line: usize) -> Result<(), String> {
    match key {
        "description" => block.description = value.into(),
        "enabled" => block.enabled = switch(key, value)?,
        "conjunction" => {
            block.conjunction = optional(key, value, &And::NAMES)?.unwrap_or(And::Minimum)
        }
        "disjunction" => {
            block.disjunction = optional(key, value, &Or::NAMES)?.unwrap_or(Or::Maximum)
        }
        "implication" => {
            block.implication = optional(key, value, &And::NAMES)?.unwrap_or(And::Minimum)
        }
        "activation" => _ = optional(key, first_word(value).0, &[("General", ())])?,
        "rule" => block
            .rules
            .push(Rule { line, ..value.parse().map_err(|error: Error| error.to_string())? }),
        _ => {
            return Err(unknown(
                key,
                "a RuleBlock",
                "description, enabled, conjunction, disjunction, implication, activation or rule",
            ));
        }
    }
    Ok(())
}

impl FromStr for System {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser::default();
        for (text, line) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
            let text = text.split('#').next().unwrap_or_default().trim();
            if !text.is_empty() {
                parser.read(text, line).map_err(|problem| Fault(line, problem))?;
            }
        }
        let finish = |Draft { variable, defuzzifier, aggregation, default }| {
            let usual = Output::new(variable);
            Output {
                defuzzifier: defuzzifier.unwrap_or(usual.defuzzifier),
                aggregation: aggregation.unwrap_or(usual.aggregation),
                default,
                ..usual
            }
        };
        let outputs: Vec<_> = parser.outputs.into_iter().map(finish).collect();
        Ok(Self {
            description: parser.description,
            ..Self::new(parser.name, parser.inputs, outputs, parser.blocks)?
        })
    }
}

/// The shortest digits that give each number back.
fn spelled(numbers: &[f64]) -> String {
    numbers.iter().map(|number| format!("{number:?}").to_lowercase()).collect::<Vec<_>>().join(" ")
}

/// The first lines of a section. Free text stays on its line, and starts no comment.
fn begin(
    out: &mut fmt::Formatter<'_>,
    section: &str,
    name: &str,
    description: &str,
) -> fmt::Result {
    let line = |text: &str| text.replace(['\n', '\r', '#'], " ");
    writeln!(out, "{}", format!("{section}: {}", line(name).trim()).trim_end())?;
    if line(description).trim().is_empty() {
        Ok(())
    } else {
        writeln!(out, "  description: {}", line(description).trim())
    }
}

/// `settings` are the lines that only an output has.
fn write_variable(
    out: &mut fmt::Formatter<'_>,
    section: &str,
    variable: &Variable,
    settings: &str,
) -> fmt::Result {
    begin(out, section, &variable.name, &variable.description)?;
    write!(
        out,
        "  enabled: true\n  range: {}\n  lock-range: {}\n{settings}",
        spelled(&variable.range),
        variable.lock_range
    )?;
    variable.terms.iter().try_for_each(|Term { name, shape, height, .. }| {
        let height = Some(*height).filter(|&height| height != 1.0 && !shape.is_consequent());
        writeln!(
            out,
            "  term: {name} {} {}",
            shape.kind(),
            spelled(&[shape.numbers(), height.as_slice()].concat())
        )
    })
}

impl Display for System {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        begin(out, "Engine", &self.name, &self.description)?;
        self.inputs.iter().try_for_each(|input| write_variable(out, "InputVariable", input, ""))?;
        for Output { variable, defuzzifier, aggregation, default } in &self.outputs {
            let defuzzifier = match defuzzifier {
                Defuzzifier::Centroid(points) => format!("Centroid {points}"),
                Defuzzifier::WeightedAverage => "WeightedAverage TakagiSugeno".into(),
            };
            let (aggregation, default) = (name_of(aggregation, &Or::NAMES), spelled(&[*default]));
            write_variable(
                out,
                "OutputVariable",
                variable,
                &format!(
                    "  aggregation: {aggregation}\n  defuzzifier: {defuzzifier}\n  default: {default}\n  lock-previous: false\n"
                ),
            )?;
        }
        for Block { name, description, enabled, conjunction, disjunction, implication, rules } in
            &self.blocks
        {
            begin(out, "RuleBlock", name, description)?;
            let ([conjunction, implication], disjunction) = (
                [conjunction, implication].map(|and| name_of(and, &And::NAMES)),
                name_of(disjunction, &Or::NAMES),
            );
            writeln!(
                out,
                "  enabled: {enabled}\n  conjunction: {conjunction}\n  disjunction: {disjunction}\n  implication: {implication}\n  activation: General"
            )?;
            rules.iter().try_for_each(|rule| writeln!(out, "  rule: {rule}"))?;
        }
        Ok(())
    }
}

impl From<System> for String {
    fn from(system: System) -> Self {
        system.to_string()
    }
}

impl TryFrom<String> for System {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
