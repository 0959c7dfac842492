//! A model's fuzzy rules: their membership functions, their response to each input, and their words.

use ndarray::{Array1, Array2};

use super::page::Page;
use super::plot::{COLOURS, MOST_POINTS, Mark, Plot, extent};
use super::rows::Sample;
use crate::error::Result;
use crate::model::Model;

const MOST_INPUTS: usize = 8;
const MOST_RULES: usize = 200;
const POINTS: usize = 300;

pub(super) fn show(page: &mut Page, model: &Model, sample: &Sample) -> Result<()> {
    let Some(rules) = model.rule_features() else { return Ok(()) };
    let column = |j: usize| (0..sample.z.nrows()).map(move |row| sample.inputs.get(row, j));
    let median = |j: usize| {
        let mut values: Vec<f64> = column(j).collect();
        *values.select_nth_unstable_by(sample.z.nrows() / 2, f64::total_cmp).1
    };
    let (usual, shown): (Array1<f64>, _) =
        ((0..model.inputs().len()).map(median).collect(), rules.columns.len().min(MOST_INPUTS));
    let curves = MOST_POINTS * 2 / POINTS / shown;
    for (input, &j) in rules.system.inputs().iter().zip(&rules.columns).take(shown) {
        let ([low, high], name) = (extent(column(j).chain(input.range)), &model.inputs()[j]);
        let (grid, mut plot) =
            (Array1::linspace(low, high, POINTS).to_vec(), Plot::new(name, "membership"));
        for (term, colour) in input.terms.iter().zip(COLOURS.into_iter().cycle()).take(curves) {
            plot.add(
                Mark::Line,
                colour,
                &term.name,
                grid.iter()
                    .zip(term.memberships(&grid).unwrap_or_default())
                    .map(|(&x, y)| [x, y])
                    .collect(),
            );
        }
        let some = if input.terms.len() > curves {
            format!(" These are the first {curves}.")
        } else {
            String::new()
        };
        page.show(
            &format!("The terms of {name}"),
            &plot,
            &format!("How far each value belongs to each term.{some}"),
        );
        // A single input's response is the fitted curve.
        if usual.len() > 1 || model.offset.is_some() {
            let x = Array2::from_shape_fn((POINTS, usual.len()), |(row, own)| {
                if own == j { grid[row] } else { usual[own] }
            });
            let expected =
                Sample::expectations(model, model.unchecked_hypotheses(&x.view().into())?);
            let mut plot = Plot::new(
                name,
                if model.classes.is_empty() { &model.target } else { "probability" },
            );
            for (k, (values, colour)) in expected.columns().into_iter().zip(COLOURS).enumerate() {
                let class = model
                    .classes
                    .iter()
                    .rev()
                    .nth(expected.ncols() - 1 - k)
                    .map_or("", |class| &class.name);
                plot.add(
                    Mark::Line,
                    colour,
                    class,
                    grid.iter().zip(values).map(|(&x, &y)| [x, y]).collect(),
                );
            }
            page.show(
                &format!("The response to {name}"),
                &plot,
                "The prediction, with every other input at its median.",
            );
        }
    }
    let sentences = model.rules_in_words();
    page.list(
        "The learned rules",
        sentences.iter().take(MOST_RULES).cloned().chain(
            (sentences.len() > MOST_RULES)
                .then(|| format!("… and {} more", sentences.len() - MOST_RULES)),
        ),
    );
    Ok(())
}
