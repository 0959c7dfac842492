//! Fuzzy rules: Mamdani and Takagi–Sugeno systems, in fuzzylite's FLL text format or built in code.
//!
//! ```
//! use schuss::fuzzy::{Block, Output, Rule, Shape, System, Variable, is};
//! use schuss::ndarray::array;
//!
//! let temperature = Variable::new("temperature", 0.0, 40.0)
//!     .term("cold", Shape::Trapezoid([0.0, 0.0, 10.0, 25.0]))
//!     .term("hot", Shape::Trapezoid([15.0, 30.0, 40.0, 40.0]));
//! let speed = Variable::new("speed", 0.0, 100.0)
//!     .term("slow", Shape::Constant(10.0))
//!     .term("fast", Shape::Constant(90.0));
//! let rules = Block::new([
//!     Rule::new(is("temperature", "cold"), "speed", "slow"),
//!     "if temperature is hot then speed is fast".parse()?,
//! ]);
//! let fan = System::new("fan", [temperature], [Output::new(speed)], [rules])?;
//!
//! let speeds = fan.evaluate(&array![[5.0], [20.0]])?;
//! assert_eq!(speeds.values, array![[10.0], [50.0]]);
//! assert_eq!(fan.to_string().parse::<System>()?, fan);
//! # Ok::<(), schuss::Error>(())
//! ```
//!
//! [`Trainer::rules`](crate::Trainer::rules) learns a system's consequents from data.

mod centroid;
mod evaluate;
mod firing;
mod fll;
mod learning;
mod partition;
mod rule;
mod shape;
mod system;
mod variable;

pub use evaluate::Inference;
pub(crate) use learning::{Coverage, Learned, RuleFeatures};
pub(crate) use partition::{Partition, grid};
pub use rule::{And, Block, Condition, Hedge, Or, Proposition, Rule, is};
pub use shape::Shape;
pub use system::System;
pub(crate) use system::find_column;
pub use variable::{Defuzzifier, Output, Term, Variable};

/// A fault in a system, and its line in a file, which is 0 for what was built in code.
struct Fault(usize, String);

impl From<Fault> for crate::Error {
    fn from(Fault(line, problem): Fault) -> Self {
        Self::Data(if line > 0 { format!("line {line}: {problem}") } else { problem })
    }
}

/// The one of `choices` with this `name`, in any case. The error calls it a `kind`.
fn choose<T: Clone>(kind: &str, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("the {kind} {name:?} is not supported; use one of {}", known.join(", "))
    })
}

/// The first name that `choice` has among `choices`.
fn name_of<T: PartialEq>(choice: &T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|(_, known)| known == choice).expect("every choice has a name").0
}

fn number(text: &str) -> Result<f64, String> {
    text.parse()
        .map_err(|_| format!("{text:?} is not a number; write one like -2.5, 1e3, inf or nan"))
}

fn numbers(text: &str) -> Result<Vec<f64>, String> {
    text.split_whitespace().map(number).collect()
}
