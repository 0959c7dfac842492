//! Rules, their operators, and their sentences.

use std::fmt::{self, Display};
use std::iter::Peekable;
use std::str::FromStr;

use super::{choose, name_of, number};
use crate::error::Error;

/// The deepest nesting of conditions.
pub(super) const MOST_DEPTH: usize = 64;

/// What `and` means, and how a rule's strength cuts or scales its conclusion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum And {
    /// min(a, b).
    Minimum,
    /// a·b.
    Product,
}

/// What `or` means, and how conclusions combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Or {
    /// max(a, b).
    Maximum,
    /// a + b − a·b.
    AlgebraicSum,
    /// a + b.
    Sum,
}

impl And {
    pub(super) const NAMES: [(&str, Self); 2] =
        [("Minimum", Self::Minimum), ("AlgebraicProduct", Self::Product)];

    #[inline(always)]
    pub(super) fn of(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Minimum if a < b => a,
            Self::Minimum => b,
            Self::Product => a * b,
        }
    }
}

impl Or {
    pub(super) const NAMES: [(&str, Self); 3] = [
        ("Maximum", Self::Maximum),
        ("AlgebraicSum", Self::AlgebraicSum),
        ("UnboundedSum", Self::Sum),
    ];

    #[inline(always)]
    pub(super) fn of(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Maximum if a > b => a,
            Self::Maximum => b,
            Self::AlgebraicSum => a + b - a * b,
            Self::Sum => a + b,
        }
    }
}

/// A word before a term, which changes its membership x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hedge {
    /// 1 − x.
    Not,
    /// x².
    Very,
    /// √x.
    Somewhat,
}

impl Hedge {
    const NAMES: [(&str, Self); 3] =
        [("not", Self::Not), ("very", Self::Very), ("somewhat", Self::Somewhat)];

    /// Applies `hedges`, the last first.
    #[inline(always)]
    pub(super) fn apply(hedges: &[Self], values: &mut [f64]) {
        for hedge in hedges.iter().rev() {
            for x in values.iter_mut() {
                *x = match hedge {
                    Self::Not => (1.0 - *x).max(0.0),
                    Self::Very => *x * *x,
                    Self::Somewhat => x.sqrt(),
                };
            }
        }
    }
}

/// `variable is hedges term`. In a condition, the term `any` holds for every value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Proposition {
    /// The name of a variable.
    pub variable: String,
    /// In the order in which they are read.
    pub hedges: Vec<Hedge>,
    /// The name of one of its terms.
    pub term: String,
}

/// `variable is term`.
pub fn is(variable: impl Into<String>, term: impl Into<String>) -> Proposition {
    Proposition { variable: variable.into(), hedges: Vec::new(), term: term.into() }
}

impl Proposition {
    /// Puts `hedge` in front of the term and its other hedges.
    #[must_use]
    pub fn hedged(mut self, hedge: Hedge) -> Self {
        self.hedges.insert(0, hedge);
        self
    }
}

/// What stands between `if` and `then`. `&` and `|` join propositions and conditions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Condition {
    /// One proposition.
    Is(Proposition),
    /// These, joined by `and`.
    All(Vec<Condition>),
    /// These, joined by `or`.
    Any(Vec<Condition>),
}

impl From<Proposition> for Condition {
    fn from(proposition: Proposition) -> Self {
        Self::Is(proposition)
    }
}

macro_rules! joins {
    ($operator:ident, $method:ident, $variant:ident: $($left:ty),*) => {$(
        impl<Right: Into<Condition>> std::ops::$operator<Right> for $left {
            type Output = Condition;

            fn $method(self, right: Right) -> Condition {
                let mut parts = match Condition::from(self) {
                    Condition::$variant(parts) => parts,
                    left => vec![left],
                };
                parts.push(right.into());
                Condition::$variant(parts)
            }
        }
    )*};
}
joins!(BitAnd, bitand, All: Proposition, Condition);
joins!(BitOr, bitor, Any: Proposition, Condition);

/// `if condition then conclusions with weight`. It can be parsed from that sentence, and displays as it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// What it asks of the inputs.
    pub condition: Condition,
    /// What it says of the outputs.
    pub conclusions: Vec<Proposition>,
    /// What multiplies its strength.
    pub weight: f64,
    pub(super) line: usize,
}

impl Rule {
    /// `if condition then output is term`, with the weight 1.
    pub fn new(
        condition: impl Into<Condition>,
        output: impl Into<String>,
        term: impl Into<String>,
    ) -> Self {
        Self {
            condition: condition.into(),
            conclusions: vec![is(output, term)],
            weight: 1.0,
            line: 0,
        }
    }

    /// The same rule with this weight.
    #[must_use]
    pub fn with(self, weight: f64) -> Self {
        Self { weight, ..self }
    }
}

/// Rules that share their operators.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// It may be empty.
    pub name: String,
    /// A line of text about it.
    pub description: String,
    /// Whether its rules fire at all.
    pub enabled: bool,
    /// `and`.
    pub conjunction: And,
    /// `or`.
    pub disjunction: Or,
    /// How a strength acts on a Mamdani conclusion.
    pub implication: And,
    /// Its rules.
    pub rules: Vec<Rule>,
}

impl Block {
    /// These rules under Zadeh's operators, the minimum and the maximum.
    pub fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        let (name, description, rules) =
            (String::new(), String::new(), rules.into_iter().collect());
        Self {
            name,
            description,
            enabled: true,
            conjunction: And::Minimum,
            disjunction: Or::Maximum,
            implication: And::Minimum,
            rules,
        }
    }
}

impl Display for Proposition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is ", self.variable)?;
        self.hedges
            .iter()
            .try_for_each(|hedge| write!(out, "{} ", name_of(hedge, &Hedge::NAMES)))?;
        out.write_str(&self.term)
    }
}

impl Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (parts, word) = match self {
            Self::Is(proposition) => return proposition.fmt(out),
            Self::All(parts) => (parts, " and "),
            Self::Any(parts) => (parts, " or "),
        };
        let part = |part: &Self| {
            if let Self::Is(_) = part { part.to_string() } else { format!("({part})") }
        };
        out.write_str(&parts.iter().map(part).collect::<Vec<_>>().join(word))
    }
}

impl Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conclusions: Vec<_> = self.conclusions.iter().map(Proposition::to_string).collect();
        write!(out, "if {} then {}", self.condition, conclusions.join(" and "))?;
        if self.weight == 1.0 { Ok(()) } else { write!(out, " with {:?}", self.weight) }
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let spaced = text.replace('(', " ( ").replace(')', " ) ");
        Words(spaced.split_whitespace().peekable()).rule().map_err(Error::Data)
    }
}

/// The words that give a sentence its form.
pub(super) const KEYWORDS: [&str; 8] = ["if", "is", "and", "or", "then", "with", "(", ")"];

/// What is left of a sentence.
struct Words<'a>(Peekable<std::str::SplitWhitespace<'a>>);

impl<'a> Words<'a> {
    fn take(&mut self, keyword: &str) -> bool {
        self.0.next_if(|word| word.eq_ignore_ascii_case(keyword)).is_some()
    }

    fn name(&mut self) -> Option<&'a str> {
        self.0.next_if(|word| !KEYWORDS.iter().any(|keyword| word.eq_ignore_ascii_case(keyword)))
    }

    fn lacks(&mut self, wanted: &str) -> String {
        let found = self.0.peek().map_or("ends".into(), |word| format!("has {word:?}"));
        format!(
            "the rule {found} where {wanted} should be; write it like: if a is low and (b is not high or c is very hot) then d is slow with 0.5"
        )
    }

    fn expect(&mut self, keyword: &str) -> Result<(), String> {
        if self.take(keyword) { Ok(()) } else { Err(self.lacks(&format!("{keyword:?}"))) }
    }

    /// One or more of `item`, with `keyword` between them.
    fn list<T>(
        &mut self,
        keyword: &str,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut all = vec![item(self)?];
        while self.take(keyword) {
            all.push(item(self)?);
        }
        Ok(all)
    }

    fn proposition(&mut self) -> Result<Proposition, String> {
        let variable = self.name().ok_or_else(|| self.lacks("a variable"))?;
        self.expect("is")?;
        let mut words: Vec<&str> = std::iter::from_fn(|| self.name()).collect();
        let term = words.pop().ok_or_else(|| self.lacks("a term"))?;
        let hedges = words
            .into_iter()
            .map(|word| {
                choose("hedge", word, &Hedge::NAMES).map_err(|problem| {
                    format!("{problem}, or see if an `and` or an `or` is missing")
                })
            })
            .collect::<Result<_, _>>()?;
        Ok(Proposition { hedges, ..is(variable, term) })
    }

    /// `and` binds more tightly than `or`.
    fn condition(&mut self, depth: usize) -> Result<Condition, String> {
        if depth > MOST_DEPTH {
            return Err(format!(
                "the rule has parentheses over {MOST_DEPTH} deep, which is the limit; simplify it"
            ));
        }
        let factor = |words: &mut Self| match words.take("(") {
            true => words.condition(depth + 1).and_then(|inner| words.expect(")").map(|()| inner)),
            false => words.proposition().map(Condition::Is),
        };
        let join = |mut parts: Vec<Condition>, whole: fn(_) -> _| {
            if parts.len() == 1 { parts.remove(0) } else { whole(parts) }
        };
        Ok(join(
            self.list("or", |words| Ok(join(words.list("and", factor)?, Condition::All)))?,
            Condition::Any,
        ))
    }

    fn rule(mut self) -> Result<Rule, String> {
        self.expect("if")?;
        let condition = self.condition(0)?;
        self.expect("then")?;
        let conclusions = self.list("and", Self::proposition)?;
        let weight = if self.take("with") {
            number(self.name().ok_or_else(|| self.lacks("a weight"))?)?
        } else {
            1.0
        };
        if self.0.peek().is_some() {
            return Err(self.lacks("its end"));
        }
        Ok(Rule { condition, conclusions, weight, line: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentences_and_code_make_the_same_rule() {
        let condition = is("a", "x")
            | is("b", "y").hedged(Hedge::Very).hedged(Hedge::Not) & (is("c", "z") | is("a", "w"));
        let rule: Rule = "IF a is x or b is not very y AND(c is z or (a is w))then d is v with .5"
            .parse()
            .unwrap();
        assert_eq!(rule.condition, condition);
        assert_eq!(rule.to_string(), Rule::new(condition, "d", "v").with(0.5).to_string());
        assert_eq!(rule.to_string().parse::<Rule>().unwrap().condition, rule.condition);
    }
}
