//! The report on a fit.

use super::page::Page;
use super::plot::{COLOURS, MOST_POINTS, Mark, Plot, Points, extent};
use super::rows::Sample;
use super::{contours, predictions, rules, tuning};
use crate::data::Source;
use crate::error::Result;
use crate::float::rounded;
use crate::loss::Loss;
use crate::model::{Metrics, Model};
use crate::status::Status;
use crate::train::Fit;

/// A page on `fit`, with a verdict in words and plots of the cost, the contours, the fitted curve or
/// boundary, the residuals, the coefficients and any penalties that were tried. `data` has the model's inputs, and is usually
/// what it was trained on. The path is drawn if the trainer was told to
/// [`keep_path`](crate::Trainer::keep_path).
///
/// # Errors
/// If the data does not suit the model.
pub fn fit_page(fit: &Fit, data: &dyn Source) -> Result<String> {
    let model = &fit.model;
    let mut page = Page::new(&format!(
        "A {} model of {}",
        if model.loss == Loss::Squared { "linear" } else { model.loss.name() },
        model.target
    ));
    page.say(&verdict(fit));
    show_costs(&mut page, fit);
    if fit.cost.is_finite() {
        let sample = Sample::new(model, data)?;
        let metrics = fit.score(data)?;
        page.say(&quality(fit, &metrics, data.rows()));
        tuning::show(&mut page, fit, &sample);
        if model.intercepts.len() == 1 {
            contours::show(&mut page, fit, &sample);
        }
        rules::show(&mut page, model, &sample)?;
        predictions::show(&mut page, model, &sample)?;
        predictions::show_residuals(&mut page, model, &sample);
        show_metrics(&mut page, model, &metrics);
        show_coefficients(&mut page, fit, &sample);
    }
    fit.warnings.iter().for_each(|warning| page.warn(warning));
    Ok(page.finish())
}

fn verdict(fit: &Fit) -> String {
    if let Err(error) = fit.check() {
        return format!("Do not rely on this model: {error}.");
    }
    let outcome = match fit.status {
        Status::Converged => "The fit reached the optimum",
        Status::Separated => {
            "The fit reached the lowest cost, but some coefficients could grow without end,"
        }
        Status::Cancelled => "The fit was stopped before its end",
        _ => "The fit stopped where it was asked to, which need not be the optimum,",
    };
    let steps = if fit.learning_rate.is_some() { "epochs" } else { "iterations" };
    let (tried, model) = (fit.candidates.len(), &fit.model);
    let winner =
        match fit.candidates.first().map(|first| first.learning_rate.and(fit.learning_rate)) {
            None => String::new(),
            Some(Some(rate)) => format!(" Of {tried} learning rates, {rate} did best."),
            Some(None) => format!(
                " Of {tried} penalties, l2 {} with l1 {} did best.",
                rounded(model.l2, 4),
                rounded(model.l1, 4)
            ),
        };
    let (count, from, to) =
        (fit.history.len().saturating_sub(1), rounded(fit.history[0], 6), rounded(fit.cost, 6));
    format!(
        "{outcome} after {count} {steps} on {} rows. The cost J went from {from} to {to}.{winner}",
        fit.rows
    )
}

fn quality(fit: &Fit, metrics: &Metrics, rows: usize) -> String {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let measure = match *metrics {
        Metrics::Regression { rmse, r2: Some(r2), .. } if r2 >= 0.0 => {
            format!(
                "explains {} of the variance, with a typical error of {}",
                percent(r2),
                rounded(rmse, 3)
            )
        }
        Metrics::Regression { rmse, .. } => {
            format!("does no better than the mean, with a typical error of {}", rounded(rmse, 3))
        }
        Metrics::Classification { accuracy, .. } => {
            format!("picks the right class for {}", percent(accuracy))
        }
    };
    let held_out = fit.validation_loss.map_or(String::new(), |loss| {
        format!(" Its loss on the held-out rows is {}.", rounded(loss, 6))
    });
    format!("On {rows} rows of the data it {measure}.{held_out}")
}

/// About `most` points of a history: all at first, then the highest and lowest of ever longer
/// stretches, so that waves still show.
fn curve(history: &[f64], most: usize) -> Points {
    let (mut points, mut start) = (Vec::new(), 0);
    while start < history.len() {
        let stretch =
            start..history.len().min(start + 1 + (start * 8 / most).min(history.len() * 4 / most));
        let by_cost = |a: &usize, b: &usize| history[*a].total_cmp(&history[*b]);
        let mut ends: Vec<usize> = stretch
            .clone()
            .min_by(by_cost)
            .into_iter()
            .chain(stretch.clone().max_by(by_cost))
            .collect();
        ends.sort_unstable();
        ends.dedup();
        points.extend(ends.into_iter().map(|epoch| [epoch as f64, history[epoch]]));
        start = stretch.end;
    }
    points
}

fn show_costs(page: &mut Page, fit: &Fit) {
    let step = if fit.learning_rate.is_some() { "epoch" } else { "iteration" };
    let new_plot = |[low, high]: [f64; 2]| {
        let mut plot = Plot::new(step, "cost J");
        plot.logarithmic[1] = low > 0.0 && high > 30.0 * low;
        plot
    };
    let mut plot = new_plot(extent(fit.history.iter().copied()));
    let (mark, validated) = (
        if fit.history.len() <= 60 { Mark::Trail } else { Mark::Line },
        !fit.validation_history.is_empty(),
    );
    plot.add(mark, COLOURS[0], if validated { "training" } else { "" }, curve(&fit.history, 800));
    plot.add(
        mark,
        COLOURS[1],
        if validated { "held-out loss" } else { "" },
        curve(&fit.validation_history, 800),
    );
    page.show(
        &format!("J by {step}"),
        &plot,
        "The cost should fall and level off. If it rises or waves, the learning rate is too large.",
    );

    if let (true, Some(&start)) =
        (fit.candidates.iter().any(|own| own.learning_rate.is_some()), fit.history.first())
    {
        let [low, _] =
            extent(fit.candidates.iter().flat_map(|candidate| candidate.history.iter().copied()));
        let mut plot = new_plot([low, start]);
        plot.limits[1] = Some([low, start * if plot.logarithmic[1] { 3.0 } else { 1.3 }]);
        for (candidate, colour) in fit.candidates.iter().zip(COLOURS.into_iter().cycle()) {
            let note = match candidate.status {
                Status::Diverged => " (diverged)",
                _ if candidate.learning_rate == fit.learning_rate => " (best)",
                _ => "",
            };
            let points = curve(&candidate.history, (MOST_POINTS / fit.candidates.len()).min(800));
            plot.add(
                Mark::Line,
                colour,
                &format!("{}{note}", rounded(candidate.learning_rate.unwrap_or(0.0), 3)),
                points,
            );
        }
        page.show(
            "The raced learning rates",
            &plot,
            "Too small a rate crawls, and too large a one leaves the plot.",
        );
    }
}

fn show_metrics(page: &mut Page, model: &Model, metrics: &Metrics) {
    const MOST_CLASSES: usize = 30;
    page.tabulate(
        &["Metric", "Value"],
        metrics.named().into_iter().map(|(name, value)| vec![name.into(), rounded(value, 6)]),
    );
    if let Metrics::Classification { confusion, .. } = metrics
        && confusion.len() <= MOST_CLASSES
    {
        let names = || model.classes.iter().map(|class| class.name.as_str());
        let row = |(name, counts): (&str, &Vec<f64>)| {
            [name.to_owned()]
                .into_iter()
                .chain(counts.iter().map(|&count| rounded(count, 9)))
                .collect()
        };
        page.tabulate(
            &["True \\ predicted"].into_iter().chain(names()).collect::<Vec<_>>(),
            names().zip(confusion).map(row),
        );
    }
}

/// The name of the coefficient at this index: its feature's, with its class if there are several outputs.
pub(super) fn coefficient_name(model: &Model, index: usize) -> String {
    of_output(
        model,
        index / model.features.len(),
        &model.features.name(index % model.features.len()),
    )
}

fn of_output(model: &Model, output: usize, name: &str) -> String {
    if model.intercepts.len() > 1 {
        format!("{}: {name}", model.classes[output].name)
    } else {
        name.to_owned()
    }
}

fn show_coefficients(page: &mut Page, fit: &Fit, sample: &Sample) {
    const MOST_BARS: usize = 20;
    const MOST_ROWS: usize = 200;
    let (model, effects) = (&fit.model, sample.by_effect(&fit.model));
    let (mut plot, shown) = (
        Plot::new("coefficient × standard deviation", ""),
        &effects[..effects.len().min(MOST_BARS)],
    );
    plot.row_names = shown.iter().map(|&(j, _)| coefficient_name(model, j)).collect();
    plot.limits = [
        Some(extent(shown.iter().map(|&(_, effect)| effect).chain([0.0]))),
        Some([0.5 - shown.len() as f64, 0.5]),
    ];
    plot.add(
        Mark::Bars,
        COLOURS[0],
        "",
        shown.iter().enumerate().map(|(row, &(_, effect))| [effect, -(row as f64)]).collect(),
    );
    let caption = format!(
        "How far one standard deviation of each feature moves z: the largest {} of {}.",
        shown.len(),
        effects.len()
    );
    page.show("Coefficients", &plot, &caption);

    // `place` counts the intercepts too.
    let row = |name: String, value: f64, effect: String, place: usize| {
        let estimate = fit.estimates.get(place).copied().flatten().map(|own| {
            [
                rounded(own.standard_error, 4),
                format!("{} to {}", rounded(own.interval[0], 4), rounded(own.interval[1], 4)),
                rounded(own.p_value, 2),
            ]
        });
        [name, rounded(value, 7), effect]
            .into_iter()
            .chain(estimate.into_iter().flatten())
            .collect()
    };
    let width = model.features.len();
    let intercepts = model.intercepts.iter().enumerate().take(MOST_ROWS / 10).map(|(k, &value)| {
        row(of_output(model, k, "(intercept)"), value, String::new(), k * (width + 1))
    });
    let rest = effects.iter().take(MOST_ROWS).map(|&(j, effect)| {
        row(
            coefficient_name(model, j),
            model.coefficients[j],
            rounded(effect, 3),
            j + j / width + 1,
        )
    });
    let headings = [
        "Feature",
        "Coefficient",
        "× standard deviation",
        "Standard error",
        "95% interval",
        "p-value",
    ];
    page.tabulate(
        &headings[..if fit.estimates.is_empty() { 3 } else { 6 }],
        intercepts.chain(rest),
    );
}
