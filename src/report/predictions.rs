//! Plots of what a model predicts, against the data.

use ndarray::{Array1, Array2, Axis};

use super::page::Page;
use super::plot::{COLOURS, FAINT, MOST_POINTS, Mark, Plot, Points, extent};
use super::rows::Sample;
use crate::error::Result;
use crate::float::rounded;
use crate::model::Model;

/// The cells along each side of a grid.
const CELLS: usize = 80;

/// The fitted curve for one input, the boundaries or the level lines for two, and nothing for more, for
/// categories, or where offsets move each row apart.
pub(super) fn show(page: &mut Page, model: &Model, sample: &Sample) -> Result<()> {
    if model.inputs().len() > 2
        || model.offset.is_some()
        || model.inputs().iter().any(|input| model.levels(input).is_some())
    {
        return Ok(());
    }
    let rows = 0..sample.z.nrows();
    let spaced = |j: usize, count: usize| {
        let [low, high] = extent(rows.clone().map(|i| sample.inputs.get(i, j)));
        Array1::linspace(low, high, count)
    };
    let dots = |vertical: &dyn Fn(usize) -> f64, class: Option<usize>| -> Points {
        let rows =
            rows.clone().filter(|&i| class.is_none_or(|class| sample.targets[i] == class as f64));
        rows.map(|i| [sample.inputs.get(i, 0), vertical(i)]).collect()
    };
    let classes = || model.classes.iter().zip(COLOURS.into_iter().cycle()).enumerate();
    if let [input] = &model.inputs()[..] {
        let grid = spaced(0, 300);
        let expected = Sample::expectations(
            model,
            model.unchecked_hypotheses(&grid.view().insert_axis(Axis(1)).into())?,
        );
        let curve = |output: usize| {
            grid.iter().zip(expected.column(output)).map(|(&x, &y)| [x, y]).collect()
        };
        let mut plot = match model.classes.last() {
            None => Plot::new(input, &model.target),
            Some(_) if expected.ncols() > 1 => Plot::new(input, "probability"),
            Some(class) => Plot::new(
                input,
                &format!(
                    "{} of {}",
                    if model.loss.has_probabilities() { "probability" } else { "share" },
                    class.name
                ),
            ),
        };
        if expected.ncols() > 1 {
            classes().take(2 * COLOURS.len()).for_each(|(k, (class, colour))| {
                plot.add(Mark::Line, colour, &class.name, curve(k))
            });
        } else {
            plot.add(Mark::Dots, COLOURS[0], "", dots(&|i| sample.targets[i], None));
            plot.add(Mark::Line, COLOURS[1], "", curve(0));
        }
        page.show(
            "The fitted curve",
            &plot,
            &format!("The model's prediction, over the data.{}", sample.note()),
        );
        return Ok(());
    }

    let axes = [spaced(0, CELLS + 1), spaced(1, CELLS + 1)];
    let grid = Array2::from_shape_fn(((CELLS + 1).pow(2), 2), |(k, j)| {
        axes[j][if j == 0 { k / (CELLS + 1) } else { k % (CELLS + 1) }]
    });
    let z = model.unchecked_hypotheses(&grid.view().into())?;
    let (mut plot, height) =
        (Plot::new(&model.inputs()[0], &model.inputs()[1]), |i: usize| sample.inputs.get(i, 1));
    if model.classes.is_empty() {
        plot.add(Mark::Dots, FAINT, "", dots(&height, None));
        let ([low, high], z) = (extent(sample.z.iter().copied()), z.column(0).to_vec());
        for (k, colour) in COLOURS.into_iter().enumerate().take(5) {
            let level = low + (high - low) * (5 - k) as f64 / 6.0;
            plot.add(
                Mark::Segments,
                colour,
                &rounded(model.loss.mean(level), 3),
                level_line(&grid, &z, level, CELLS),
            );
        }
        page.show(
            "The fitted surface",
            &plot,
            &format!("Lines of equal predicted {}.{}", model.target, sample.note()),
        );
        return Ok(());
    }
    classes().take(100).for_each(|(k, (class, colour))| {
        plot.add(Mark::Dots, colour, &class.name, dots(&height, Some(k)))
    });
    // A class ends where its lead over every other does.
    let lead = |k: usize| {
        z.map_axis(Axis(1), |z| {
            z[k] - (0..z.len()).filter(|&l| l != k).map(|l| z[l]).reduce(f64::max).unwrap_or(0.0)
        })
    };
    let boundaries =
        (0..z.ncols().min(30)).flat_map(|k| level_line(&grid, &lead(k).to_vec(), 0.0, CELLS));
    plot.add(Mark::Segments, COLOURS[6], "", boundaries.take(MOST_POINTS).collect());
    page.show(
        "The decision boundary",
        &plot,
        &format!("On the line, the model wavers between two classes.{}", sample.note()),
    );
    Ok(())
}

/// Where `z` crosses `level` on the edges of each cell of a square grid, in pairs that make segments.
fn level_line(grid: &Array2<f64>, z: &[f64], level: f64, cells: usize) -> Points {
    let crossing = |a: usize, b: usize| {
        let share = (level - z[a]) / (z[b] - z[a]);
        ((z[a] > level) != (z[b] > level))
            .then(|| [0, 1].map(|j| grid[[a, j]] + share * (grid[[b, j]] - grid[[a, j]])))
    };
    let of_cell = |cell: usize| {
        let corner = cell / cells * (cells + 1) + cell % cells;
        let corners = [corner, corner + 1, corner + cells + 2, corner + cells + 1];
        let points: Points =
            (0..4).filter_map(|k| crossing(corners[k], corners[(k + 1) % 4])).collect();
        if points.as_flattened().iter().all(|value| value.is_finite()) {
            points
        } else {
            Vec::new()
        }
    };
    (0..cells * cells).flat_map(of_cell).take(MOST_POINTS / 2).collect()
}

pub(super) fn show_residuals(page: &mut Page, model: &Model, sample: &Sample) {
    let expected = Sample::expectations(model, sample.z.clone());
    let residual = |((row, output), &mean): ((usize, usize), &f64)| {
        let actual = if expected.ncols() > 1 {
            f64::from(sample.targets[row] == output as f64)
        } else {
            sample.targets[row]
        };
        (sample.weights[row] > 0.0).then_some([mean, actual - mean])
    };
    let mut points: Points = expected.indexed_iter().filter_map(residual).collect();
    let mut caption = "A good fit leaves a level band around zero, with no curve or funnel.";
    if model.loss.has_log_link() {
        caption = "A good fit leaves a level band around zero, which widens with the prediction.";
    } else if !model.classes.is_empty() {
        // The residual of one row of a class says nothing, so rows are averaged in groups.
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let mean = |group: &[[f64; 2]]| {
            [0, 1].map(|k| group.iter().map(|point| point[k]).sum::<f64>() / group.len() as f64)
        };
        points = points.chunks(points.len().isqrt().max(1)).map(mean).collect();
        caption = "Means over groups of rows with like predictions. A good fit scatters them around zero.";
    }
    let mut plot = Plot::new(
        if model.loss.has_probabilities() { "predicted probability" } else { "prediction" },
        "actual − predicted",
    );
    plot.add(
        Mark::Line,
        COLOURS[6],
        "",
        extent(points.iter().map(|point| point[0])).map(|x| [x, 0.0]).into(),
    );
    plot.add(Mark::Dots, COLOURS[0], "", points);
    page.show("Residuals", &plot, &format!("{caption}{}", sample.note()));
}
