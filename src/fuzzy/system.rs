//! A system whose parts have been checked against each other.

use std::collections::{HashMap, HashSet};

use super::Fault;
use super::firing::{Conclusion, Firing, Step};
use super::rule::{Block, Condition, Hedge, KEYWORDS, MOST_DEPTH, Or, Proposition, Rule};
use super::variable::{Defuzzifier, Output, Variable};
use crate::data::NameList;
use crate::error::{Error, Result, list_names};

/// The most points of a centroid, times its output's terms.
const MOST_POINTS: usize = 1 << 24;

/// Inputs, outputs and rules. It is parsed from FLL text, and displays as that.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct System {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) inputs: Vec<Variable>,
    pub(super) outputs: Vec<Output>,
    pub(super) blocks: Vec<Block>,
    /// The rules that are enabled, with indices for names.
    pub(super) firings: Vec<Firing>,
}

impl System {
    /// Checks and joins the parts.
    ///
    /// # Errors
    /// If a name is unknown, repeated or not one word, a term's numbers are invalid or its type does not
    /// suit its variable, or there is no rule.
    pub fn new(
        name: impl Into<String>,
        inputs: impl Into<Vec<Variable>>,
        outputs: impl Into<Vec<Output>>,
        blocks: impl Into<Vec<Block>>,
    ) -> Result<Self> {
        let (name, inputs, outputs, blocks) =
            (name.into(), inputs.into(), outputs.into(), blocks.into());
        let variables =
            || inputs.iter().chain(outputs.iter().map(|output: &Output| &output.variable));
        check_names("variable", variables().map(|variable| (&*variable.name, variable.line)))?;
        inputs.iter().try_for_each(|input| check_variable(input, false, inputs.len()))?;
        outputs.iter().try_for_each(|output| check_output(output, inputs.len()))?;
        let sides = [
            Side::new("input", inputs.iter()),
            Side::new("output", outputs.iter().map(|output| &output.variable)),
        ];
        let mut firings = Vec::new();
        for block in blocks.iter() {
            let own = block.rules.iter().map(|rule| {
                compile(rule, block, &sides).map_err(|problem| Fault(rule.line, problem))
            });
            firings
                .extend(own.collect::<Result<Vec<_>, _>>()?.into_iter().filter(|_| block.enabled));
        }
        if firings.is_empty() {
            return Err(Error::Data("it has no rule that is enabled; add a RuleBlock with lines like `rule: if a is low then b is high`".into()));
        }
        Ok(Self { name, description: String::new(), inputs, outputs, blocks, firings })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its inputs, in the order that [`evaluate`](Self::evaluate) takes them.
    pub fn inputs(&self) -> &[Variable] {
        &self.inputs
    }

    /// Its outputs.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// Its rules.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The index of each input among `columns`. A name matches in any case, and with `_` for spaces and
    /// punctuation. Columns that are only numbered, and as many as the inputs, are taken in order.
    ///
    /// # Errors
    /// If an input has no column, or several.
    pub fn columns(&self, columns: &NameList) -> Result<Vec<usize>> {
        let found: Result<Vec<usize>> =
            self.inputs.iter().map(|input| find_column(&input.name, columns)).collect();
        found.or_else(|error| {
            if columns.is_numbered() && columns.len() == self.inputs.len() {
                Ok((0..columns.len()).collect())
            } else {
                Err(error)
            }
        })
    }

    /// The index of the first of `columns` that an output is named after, if any is.
    pub fn target(&self, columns: &NameList) -> Option<usize> {
        self.outputs.iter().find_map(|output| find_column(&output.variable.name, columns).ok())
    }
}

impl PartialEq for System {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

/// `name` as a word that every tool takes for a name.
pub(super) fn identifier(name: &str) -> String {
    const RESERVED: [&str; 18] = [
        "any",
        "not",
        "very",
        "somewhat",
        "extremely",
        "seldom",
        "min",
        "max",
        "abs",
        "log",
        "exp",
        "pow",
        "round",
        "floor",
        "sin",
        "cos",
        "tan",
        "pi",
    ];
    let words: Vec<&str> = name
        .split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let joined = words.join("_");
    let is_reserved =
        KEYWORDS.iter().chain(&RESERVED).any(|word| joined.eq_ignore_ascii_case(word));
    if joined.starts_with(char::is_alphabetic) && !is_reserved {
        joined
    } else {
        format!("_{joined}")
    }
}

pub(crate) fn find_column(name: &str, columns: &NameList) -> Result<usize> {
    let loosely = |name: &str| identifier(name).to_lowercase();
    let (loose, mut found) =
        (loosely(name), Vec::from_iter(columns.each().position(|column| column == name)));
    if found.is_empty() {
        found.extend(
            columns
                .each()
                .enumerate()
                .filter(|(_, column)| loosely(column) == loose)
                .map(|(index, _)| index),
        );
    }
    match found[..] {
        [only] => Ok(only),
        [] => Err(Error::Data(format!(
            "the rules need a column {name:?} besides the target, but there are only {}; correct one of those names",
            list_names(columns.each())
        ))),
        _ => Err(Error::Data(format!(
            "the rules' {name:?} could be any of {}; give one that very name",
            list_names(found.iter().map(|&index| columns.name(index)))
        ))),
    }
}

fn check_names<'a>(kind: &str, names: impl Iterator<Item = (&'a str, usize)>) -> Result<(), Fault> {
    let mut seen = HashSet::new();
    for (name, line) in names {
        let breaks =
            |letter: char| letter.is_whitespace() || letter.is_control() || "()#".contains(letter);
        if name.is_empty()
            || name.contains(breaks)
            || KEYWORDS.iter().any(|word| name.eq_ignore_ascii_case(word))
        {
            return Err(Fault(
                line,
                format!(
                    "the {kind} {name:?} cannot stand in a rule; name it with one word, such as {}",
                    identifier(name)
                ),
            ));
        }
        if !seen.insert(name) {
            return Err(Fault(
                line,
                format!("there is already a {kind} {name:?}; give each its own name"),
            ));
        }
    }
    Ok(())
}

fn check_variable(variable: &Variable, has_consequents: bool, inputs: usize) -> Result<(), Fault> {
    let Variable { name, range: [least, greatest], terms, line, .. } = variable;
    if !(*least..=*greatest).contains(least) {
        return Err(Fault(
            *line,
            format!(
                "{name} has the range {least} {greatest}; give the least value and then the greatest"
            ),
        ));
    }
    check_names("term", terms.iter().map(|term| (&*term.name, term.line)))?;
    for term in terms {
        let needs = match (has_consequents, term.shape.is_consequent()) {
            (true, false) => Some("the type Constant or Linear, or else the defuzzifier Centroid".into()),
            (false, true) => Some("a membership function, or else to be an output's, with the defuzzifier WeightedAverage".into()),
            _ if !(0.0..=1.0).contains(&term.height) => Some("a height from 0 to 1".into()),
            _ => term.shape.fault(inputs),
        };
        if let Some(needs) = needs {
            return Err(Fault(
                term.line,
                format!(
                    "the term {} of {name} is {} {:?}, but needs {needs}",
                    term.name,
                    term.shape.kind(),
                    term.shape.numbers()
                ),
            ));
        }
    }
    Ok(())
}

fn check_output(Output { variable, defuzzifier, .. }: &Output, inputs: usize) -> Result<(), Fault> {
    check_variable(variable, *defuzzifier == Defuzzifier::WeightedAverage, inputs)?;
    let (name, width, most) = (
        &variable.name,
        variable.range[1] - variable.range[0],
        MOST_POINTS / variable.terms.len().max(1),
    );
    Err(Fault(
        variable.line,
        match *defuzzifier {
            Defuzzifier::Centroid(_) if !width.is_normal() => format!(
                "the centroid of {name} needs a finite range; add a line like `range: 0 100`"
            ),
            Defuzzifier::Centroid(points) if !(1..=most).contains(&points) => {
                format!("the centroid of {name} has {points} points; give from 1 to {most}")
            }
            _ => return Ok(()),
        },
    ))
}

/// The inputs or the outputs, by name.
struct Side<'a> {
    kind: &'static str,
    variables: Vec<&'a Variable>,
    /// The indices of a variable and a term. Each has the term `any`, past its own.
    places: HashMap<(&'a str, &'a str), (usize, usize)>,
}

impl<'a> Side<'a> {
    fn new(kind: &'static str, variables: impl Iterator<Item = &'a Variable>) -> Self {
        let (variables, mut places): (Vec<_>, _) = (variables.collect(), HashMap::new());
        for (index, Variable { name, terms, .. }) in variables.iter().copied().enumerate() {
            places.extend((kind == "input").then_some(((&**name, "any"), (index, terms.len()))));
            places.extend(
                terms
                    .iter()
                    .enumerate()
                    .map(|(place, term)| ((&**name, &*term.name), (index, place))),
            );
        }
        Self { kind, variables, places }
    }

    fn find(
        &self,
        Proposition { variable, term, .. }: &Proposition,
    ) -> Result<(usize, usize), String> {
        self.places.get(&(variable, term)).copied().ok_or_else(|| {
            match self.variables.iter().find(|known| known.name == *variable) {
                Some(known) => format!(
                    "{variable} has no term {term:?}; use one of {}",
                    list_names(known.terms.iter().map(|term| &term.name))
                ),
                None => format!(
                    "there is no {} {variable:?}; use one of {}",
                    self.kind,
                    list_names(self.variables.iter().map(|known| &known.name))
                ),
            }
        })
    }
}

fn compile(
    rule: &Rule,
    block: &Block,
    [inputs, outputs]: &[Side<'_>; 2],
) -> Result<Firing, String> {
    if !(0.0..=1e6).contains(&rule.weight) {
        return Err(format!(
            "the rule has the weight {}; give one from 0 up, such as 0.5",
            rule.weight
        ));
    }
    let conclusion = |own: &Proposition| {
        outputs.find(own).map(|(output, term)| Conclusion {
            output,
            term,
            hedges: own.hedges.clone(),
        })
    };
    let mut steps = Vec::new();
    add_steps(&rule.condition, block, inputs, 0, &mut steps)?;
    let adds = steps.iter().any(|step| matches!(step, Step::Or(Or::Sum)));
    if (adds || rule.weight > 1.0)
        && rule.conclusions.iter().any(|own| own.hedges.contains(&Hedge::Not))
    {
        return Err("a conclusion has the hedge not, but UnboundedSum or a weight above 1 lets the rule's strength pass 1, which would make it negative; use another disjunction or weight".into());
    }
    Ok(Firing {
        steps,
        weight: rule.weight,
        implication: block.implication,
        conclusions: rule.conclusions.iter().map(conclusion).collect::<Result<_, _>>()?,
    })
}

/// Appends `condition` in postfix order.
fn add_steps(
    condition: &Condition,
    block: &Block,
    inputs: &Side<'_>,
    depth: usize,
    steps: &mut Vec<Step>,
) -> Result<(), String> {
    let (parts, join) = match condition {
        Condition::Is(own) => {
            return inputs.find(own).map(|(input, term)| {
                steps.push(Step::Is { input, term, hedges: own.hedges.clone() })
            });
        }
        Condition::All(parts) => (parts, Step::And(block.conjunction)),
        Condition::Any(parts) => (parts, Step::Or(block.disjunction)),
    };
    if parts.is_empty() || depth > MOST_DEPTH {
        return Err(format!("a condition is empty, or over {MOST_DEPTH} deep; simplify it"));
    }
    for (index, part) in parts.iter().enumerate() {
        add_steps(part, block, inputs, depth + 1, steps)?;
        steps.extend((index > 0).then(|| join.clone()));
    }
    Ok(())
}
