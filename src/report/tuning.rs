//! Plots of the penalties that were tried.

use super::page::Page;
use super::plot::{COLOURS, MOST_POINTS, Mark, Plot, Points, extent};
use super::rows::Sample;
use crate::float::rounded;
use crate::train::{Candidate, Fit};

/// Adds the validation curve and the coefficient path, if penalties were tried. Both run along the
/// penalty that has more values.
pub(super) fn show(page: &mut Page, fit: &Fit, sample: &Sample) {
    if fit.candidates.first().is_none_or(|first| first.learning_rate.is_some()) {
        return;
    }
    let values = |k: usize| {
        let mut all: Vec<f64> = fit.candidates.iter().map(|own| [own.l2, own.l1][k]).collect();
        all.sort_by(f64::total_cmp);
        all.dedup();
        all
    };
    let (model, along) = (&fit.model, usize::from(values(1).len() >= values(0).len()));
    let ([name, other], best) = ([["l2", "l1"], ["l1", "l2"]][along], [model.l2, model.l1]);
    // The axis is logarithmic, so no penalty at all stands a little before the smallest.
    let least = extent(values(along).into_iter().filter(|&value| value > 0.0))[0].min(1e300);
    let place = |value: f64| value.max(least / 30.0);
    let line = |beside: f64| {
        let mut own: Vec<(f64, &Candidate)> = fit
            .candidates
            .iter()
            .filter(|own| [own.l1, own.l2][along] == beside)
            .map(|own| (place([own.l2, own.l1][along]), own))
            .collect();
        own.sort_by(|a, b| a.0.total_cmp(&b.0));
        own
    };
    let new_plot = |vertical: &str| {
        let mut plot = Plot::new(name, vertical);
        plot.logarithmic[0] = true;
        plot
    };
    let zero =
        if values(along)[0] == 0.0 { " The leftmost point has no such penalty." } else { "" };

    let (mut plot, others) = (new_plot("held-out loss"), values(1 - along));
    for (&beside, colour) in others.iter().zip(COLOURS[..6].iter().cycle()) {
        let label = if others.len() > 1 {
            format!("{other} {}", rounded(beside, 3))
        } else {
            String::new()
        };
        plot.add(
            Mark::Trail,
            colour,
            &label,
            line(beside).iter().filter_map(|&(x, own)| Some([x, own.score?])).collect(),
        );
    }
    let bars = line(best[1 - along]).into_iter().filter_map(|(x, own)| {
        own.score
            .zip(own.score_error)
            .map(|(score, error)| [[x, score - error], [x, score + error]])
    });
    plot.add(Mark::Segments, super::plot::FAINT, "", bars.flatten().collect());
    plot.add(
        Mark::Dots,
        COLOURS[6],
        "best",
        Vec::from_iter(fit.validation_loss.map(|score| [place(best[along]), score])),
    );
    page.show("The validation curve", &plot, &format!("Too small a penalty fits noise, and too large a one misses signal. Bars are standard errors over the folds.{zero}"));

    let (mut plot, path, width) =
        (new_plot("coefficient × standard deviation"), line(best[1 - along]), model.features.len());
    let effect = |own: &Candidate, index: usize| {
        Some(own.theta.get(index + index / width + 1)? * sample.deviations[index % width])
    };
    let mut largest: Vec<(usize, f64)> = (0..model.coefficients.len())
        .map(|index| {
            (
                index,
                path.iter()
                    .filter_map(|(_, own)| effect(own, index))
                    .fold(0.0, |most, effect| effect.abs().max(most)),
            )
        })
        .collect();
    largest.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (rank, &(index, _)) in
        largest.iter().take((MOST_POINTS / path.len()).min(60)).enumerate().rev()
    {
        let points: Points =
            path.iter().filter_map(|&(x, own)| Some([x, effect(own, index)?])).collect();
        match COLOURS[..6].get(rank) {
            Some(colour) => {
                plot.add(Mark::Line, colour, &super::fit::coefficient_name(model, index), points)
            }
            None => plot.add(Mark::Line, super::plot::FAINT, "", points),
        }
    }
    if path.iter().any(|(_, own)| !own.theta.is_empty()) {
        page.show(
            "The coefficient path",
            &plot,
            &format!(
                "The largest coefficients on all rows, as the penalty grows. {} was chosen.{zero}",
                rounded(best[along], 3)
            ),
        );
    }
}
