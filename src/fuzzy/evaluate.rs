//! A system's outputs for rows of inputs.

use std::collections::HashMap;

use fearless_simd::{Level, dispatch};
use ndarray::Array2;
use rayon::prelude::*;

use super::centroid::Centroid;
use super::firing::{Lane, TILE_ROWS, Tile, normalise};
use super::rule::{And, Or};
use super::system::System;
use super::variable::{Defuzzifier, Output};
use crate::data::Features;
use crate::error::{Error, Result};

/// The rows that one thread takes at a time.
const TASK_ROWS: usize = 32 * TILE_ROWS;

/// What a system makes of some rows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inference {
    /// Rows × outputs.
    pub values: Array2<f64>,
    /// For each output, the rows in which no rule fired. They have its default.
    pub defaulted: Vec<usize>,
}

/// Where the strengths of conclusions gather. Those with the same term and implication share a slot,
/// wherever aggregating them first gives the same result.
struct Slots {
    /// The slot of each conclusion, among its output's.
    of_conclusions: Vec<usize>,
    /// The term and the implication of each output's slots.
    of_outputs: Vec<Vec<(usize, And)>>,
    centroids: Vec<Option<Centroid>>,
}

impl Slots {
    fn new(system: &System) -> Self {
        let centroid = |output: &Output| {
            if let Defuzzifier::Centroid(points) = output.defuzzifier {
                Some(Centroid::new(output, points))
            } else {
                None
            }
        };
        let centroids: Vec<_> = system.outputs.iter().map(centroid).collect();
        let (mut of_conclusions, mut of_outputs, mut known) =
            (Vec::new(), vec![Vec::new(); centroids.len()], HashMap::new());
        for (firing, conclusion) in system
            .firings
            .iter()
            .flat_map(|firing| firing.conclusions.iter().map(move |own| (firing, own)))
        {
            let (own, is_mamdani) =
                (&mut of_outputs[conclusion.output], centroids[conclusion.output].is_some());
            let key = (conclusion.term, if is_mamdani { firing.implication } else { And::Product });
            let may_share =
                !is_mamdani || system.outputs[conclusion.output].aggregation == Or::Maximum;
            let slot = if may_share {
                *known.entry((conclusion.output, key)).or_insert(own.len())
            } else {
                own.len()
            };
            own.extend((slot == own.len()).then_some(key));
            of_conclusions.push(slot);
        }
        Self { of_conclusions, of_outputs, centroids }
    }
}

impl System {
    /// The outputs for each row of `x`, whose columns are the [`inputs`](Self::inputs) in their order.
    ///
    /// # Errors
    /// If `x` has another number of columns, or a value is not finite.
    pub fn evaluate<'a>(&self, x: impl Into<Features<'a>>) -> Result<Inference> {
        let (x, width, level) = (x.into(), self.outputs.len(), Level::new());
        if x.columns() != self.inputs.len() {
            return Err(Error::Data(format!(
                "the rules have {} inputs but the data has {} columns; give one for each",
                self.inputs.len(),
                x.columns()
            )));
        }
        let (slots, mut values) = (Slots::new(self), crate::memory::zeros(x.rows() * width));
        let of_task = |(task, out): (usize, &mut [f64])| dispatch!(level, _simd => self.infer(&slots, &x, task * TASK_ROWS, out));
        let counts: Option<Vec<Vec<usize>>> = match x.rows() {
            ..=TASK_ROWS => of_task((0, &mut values)).map(|counts| vec![counts]),
            _ => values.par_chunks_mut(TASK_ROWS * width).enumerate().map(of_task).collect(),
        };
        let Some(counts) = counts else {
            return Err(x
                .check_values(f64::MAX, &self.inputs.iter().map(|input| &input.name).into())
                .expect_err("a value is not finite"));
        };
        Ok(Inference {
            values: Array2::from_shape_vec((x.rows(), width), values).expect("made in this shape"),
            defaulted: (0..width)
                .map(|output| counts.iter().map(|own| own[output]).sum())
                .collect(),
        })
    }

    /// Fills `out` for the rows from the `first` on, and counts the defaults. `None` if a value is not finite.
    #[inline(always)]
    fn infer(
        &self,
        slots: &Slots,
        x: &Features<'_>,
        first: usize,
        out: &mut [f64],
    ) -> Option<Vec<usize>> {
        let (width, columns) = (self.outputs.len(), Vec::from_iter(0..self.inputs.len()));
        let (mut tile, mut area, mut defaulted) = (Tile::new(self), Vec::new(), vec![0; width]);
        let mut strengths: Vec<_> =
            slots.of_outputs.iter().map(|own| vec![Lane::ZERO; own.len()]).collect();
        for (start, out) in (first..).step_by(TILE_ROWS).zip(out.chunks_mut(TILE_ROWS * width)) {
            let rows = out.len() / width;
            tile.load(x, start..start + rows, &columns);
            tile.fire(
                #[inline(always)]
                |number, own, strength| {
                    strengths[own.output][slots.of_conclusions[number]]
                        .or(strength, self.outputs[own.output].aggregation)
                },
            );
            for (index, output) in self.outputs.iter().enumerate() {
                let (conclusions, strengths, mut values) =
                    (&slots.of_outputs[index], &mut strengths[index], Lane::ZERO);
                match &slots.centroids[index] {
                    Some(centroid) => {
                        for (row, value) in values.0[..rows].iter_mut().enumerate() {
                            *value = centroid.of(conclusions, strengths, row, &mut area);
                        }
                    }
                    None => average(output, conclusions, strengths, &tile.inputs, &mut values),
                }
                strengths.fill(Lane::ZERO);
                defaulted[index] += values.0[..rows].iter().filter(|value| value.is_nan()).count();
                values.0.iter_mut().for_each(|value| {
                    *value = if value.is_nan() { output.default } else { *value }
                });
                output.variable.confine(&mut values.0);
                match width {
                    1 => out.copy_from_slice(&values.0[..rows]),
                    _ => out[index..]
                        .iter_mut()
                        .step_by(width)
                        .zip(values.0)
                        .for_each(|(out, value)| *out = value),
                }
            }
        }
        (!tile.is_spoilt).then_some(defaulted)
    }
}

/// Adds Σ strength·consequent / Σ strength to `values`, which is NaN where nothing fires.
#[inline(always)]
fn average(
    output: &Output,
    conclusions: &[(usize, And)],
    strengths: &mut [Lane],
    inputs: &[Lane],
    values: &mut Lane,
) {
    let total = normalise(strengths);
    for (&(term, _), share) in conclusions.iter().zip(&*strengths) {
        let (slopes, constant) = output.variable.terms[term].shape.consequent(inputs.len());
        let mut consequent = Lane([constant; TILE_ROWS]);
        for (slope, input) in slopes.iter().zip(inputs) {
            consequent.combine(input, |sum, value| sum + slope * value);
        }
        consequent.combine(share, |value, share| value * share);
        values.or(&consequent, Or::Sum);
    }
    values.combine(&total, |value, total| if total > 0.0 { value } else { f64::NAN });
}
