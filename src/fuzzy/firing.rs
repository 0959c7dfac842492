//! How strongly rules fire on a tile of rows. Every quantity is a *lane*: its value in each of those rows.
//!
//! Loops run along lanes, so they vectorise. The functions are inlined into one caller, which is compiled
//! for each instruction set.

use std::ops::Range;

use super::rule::{And, Hedge, Or};
use super::system::System;
use crate::data::{Features, with_values};
use crate::float::Float;

pub(super) const TILE_ROWS: usize = 64;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Lane(pub [f64; TILE_ROWS]);

impl Lane {
    pub const ZERO: Self = Self([0.0; TILE_ROWS]);

    #[inline(always)]
    pub fn combine(&mut self, other: &Self, operator: impl Fn(f64, f64) -> f64) {
        for (own, &other) in self.0.iter_mut().zip(&other.0) {
            *own = operator(*own, other);
        }
    }

    /// The choice of operator is made outside the loop.
    #[inline(always)]
    fn and(&mut self, other: &Self, operator: And) {
        match operator {
            And::Minimum => self.combine(other, |a, b| And::Minimum.of(a, b)),
            And::Product => self.combine(other, |a, b| And::Product.of(a, b)),
        }
    }

    #[inline(always)]
    pub fn or(&mut self, other: &Self, operator: Or) {
        match operator {
            Or::Maximum => self.combine(other, |a, b| Or::Maximum.of(a, b)),
            Or::AlgebraicSum => self.combine(other, |a, b| Or::AlgebraicSum.of(a, b)),
            Or::Sum => self.combine(other, |a, b| Or::Sum.of(a, b)),
        }
    }
}

/// A step of a condition in postfix order.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// The term past an input's last is `any`.
    Is {
        input: usize,
        term: usize,
        hedges: Vec<Hedge>,
    },
    And(And),
    Or(Or),
}

#[derive(Clone, Debug)]
pub(super) struct Conclusion {
    pub output: usize,
    pub term: usize,
    pub hedges: Vec<Hedge>,
}

/// A rule, with indices for names.
#[derive(Clone, Debug)]
pub(super) struct Firing {
    pub steps: Vec<Step>,
    pub weight: f64,
    pub implication: And,
    pub conclusions: Vec<Conclusion>,
}

/// The room to work on one tile after another.
pub(super) struct Tile<'a> {
    system: &'a System,
    /// Within their ranges, where those are locked.
    pub inputs: Vec<Lane>,
    /// Whether a value has been NaN or infinite.
    pub is_spoilt: bool,
    memberships: Vec<Vec<Lane>>,
    stack: Vec<Lane>,
}

impl<'a> Tile<'a> {
    pub fn new(system: &'a System) -> Self {
        let memberships = system
            .inputs
            .iter()
            .map(|input| vec![Lane([1.0; TILE_ROWS]); input.terms.len() + 1])
            .collect();
        Self {
            system,
            inputs: vec![Lane::ZERO; system.inputs.len()],
            is_spoilt: false,
            memberships,
            stack: Vec::new(),
        }
    }

    /// Takes the inputs from these `rows` and `columns` of `x`. The rest of each lane means nothing.
    #[inline(always)]
    pub fn load(&mut self, x: &Features<'_>, rows: Range<usize>, columns: &[usize]) {
        for (index, input) in self.system.inputs.iter().enumerate() {
            let (values, column) = (&mut self.inputs[index].0, columns[index]);
            if column < x.dense.columns() {
                with_values!(&x.dense, x => {
                    let all = x.column(column);
                    match all.as_slice() {
                        Some(all) => values.iter_mut().zip(&all[rows.clone()]).for_each(|(value, own)| *value = own.wide()),
                        None => values.iter_mut().zip(rows.clone()).for_each(|(value, row)| *value = all[row].wide()),
                    }
                });
            } else {
                values
                    .iter_mut()
                    .zip(rows.clone())
                    .for_each(|(value, row)| *value = x.get(row, column));
            }
            self.is_spoilt |= values.iter().fold(false, |any, value| any | !value.is_finite());
            input.confine(values);
            for (term, out) in input.terms.iter().zip(&mut self.memberships[index]) {
                term.shape.memberships(term.height, values, &mut out.0);
            }
        }
    }

    /// Hands `take` each conclusion with its strength, and with its number among all conclusions.
    #[inline(always)]
    pub fn fire(&mut self, mut take: impl FnMut(usize, &Conclusion, &Lane)) {
        let mut number = 0;
        for firing in &self.system.firings {
            for step in &firing.steps {
                match (step, &mut self.stack[..]) {
                    (Step::And(operator), [.., left, right]) => left.and(right, *operator),
                    (Step::Or(operator), [.., left, right]) => left.or(right, *operator),
                    (Step::Is { input, term, hedges }, _) => {
                        self.stack.extend_from_slice(&self.memberships[*input][*term..=*term]);
                        Hedge::apply(hedges, &mut self.stack.last_mut().expect("just pushed").0);
                        continue;
                    }
                    _ => unreachable!("an operator follows its operands"),
                }
                self.stack.truncate(self.stack.len() - 1);
            }
            let strength = &mut self.stack[0];
            if firing.weight != 1.0 {
                strength.0.iter_mut().for_each(|value| *value *= firing.weight);
            }
            // As in fuzzylite, a conclusion's hedges go on to act on the later ones of its rule.
            for conclusion in &firing.conclusions {
                Hedge::apply(&conclusion.hedges, &mut strength.0);
                take(number, conclusion, strength);
                number += 1;
            }
            self.stack.clear();
        }
    }
}

/// Divides `strengths` by their sum in each row, and returns that sum. Where it is 0 they stay 0.
#[inline(always)]
pub(super) fn normalise(strengths: &mut [Lane]) -> Lane {
    let mut total = Lane::ZERO;
    for strength in strengths.iter() {
        total.or(strength, Or::Sum);
    }
    // A sum too small to invert counts as none.
    let mut gains = Lane::ZERO;
    total.0.iter_mut().for_each(|total| *total = if *total > 1e-300 { *total } else { 0.0 });
    gains.combine(&total, |_, total| if total > 0.0 { total.recip() } else { 0.0 });
    for strength in strengths {
        strength.combine(&gains, |strength, gain| strength * gain);
    }
    total
}
