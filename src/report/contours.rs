//! The contours of J over two coefficients, with the path of the fit, before and after scaling.
//!
//! J is convex, so a ray from its lowest point crosses each contour once. Contours are traced along
//! such rays, which resolves a valley of any narrowness, as no grid would.

use ndarray::Array1;

use super::page::Page;
use super::plot::{COLOURS, FAINT, Mark, Plot, Points};
use super::rows::Sample;
use crate::train::Fit;

const RAYS: usize = 72;
const LEVELS: usize = 8;

/// J as two scaled coefficients move away from the model's, and the rest stay.
struct Slice<'a> {
    fit: &'a Fit,
    sample: &'a Sample,
    /// Indices into θ, where 0 is the intercept.
    indices: [usize; 2],
    /// What each multiplies: a standardised feature, or ones.
    columns: [Array1<f64>; 2],
    deviations: [f64; 2],
    means: [f64; 2],
}

impl Slice<'_> {
    fn theta(&self) -> [f64; 2] {
        let model = &self.fit.model;
        self.indices
            .map(|index| index.checked_sub(1).map_or(model.intercept(), |j| model.coefficients[j]))
    }

    /// The raw coefficients after a move of the scaled ones. An intercept gives back the mean's share.
    fn raw(&self, moved: [f64; 2]) -> [f64; 2] {
        let ([a, b], second) = (self.theta(), moved[1] / self.deviations[1]);
        let share = if self.indices[0] == 0 { second * self.means[1] } else { 0.0 };
        [a + moved[0] / self.deviations[0] - share, b + second]
    }

    fn scaled(&self, [a, b]: [f64; 2]) -> [f64; 2] {
        [
            a * self.deviations[0] + if self.indices[0] == 0 { b * self.means[1] } else { 0.0 },
            b * self.deviations[1],
        ]
    }

    fn cost(&self, moved: [f64; 2]) -> f64 {
        let (Sample { z, targets, weights, .. }, model, criterion) =
            (self.sample, &self.fit.model, self.fit.model.criterion());
        let of_row = |i: usize| {
            let z = z[[i, 0]] + moved[0] * self.columns[0][i] + moved[1] * self.columns[1][i];
            if weights[i] > 0.0 { weights[i] * criterion.at(z, targets[i]).value } else { 0.0 }
        };
        let penalty = |k: usize| {
            let value =
                self.raw(moved)[k] * if model.penalize_scaled { self.deviations[k] } else { 1.0 };
            if self.indices[k] > 0 {
                0.5 * model.l2 * value * value + model.l1 * value.abs()
            } else {
                0.0
            }
        };
        (0..z.nrows()).map(of_row).sum::<f64>() / weights.sum() + penalty(0) + penalty(1)
    }

    /// The lowest point within about `reach`, by compass search.
    fn lowest(&self, reach: f64) -> [f64; 2] {
        let (mut best, mut least, mut step) = ([0.0; 2], self.cost([0.0; 2]), reach / 4.0);
        for _ in 0..200 {
            let around = (0..8)
                .map(|k| along(best, f64::from(k) / 8.0, step))
                .filter(|point| point[0].hypot(point[1]) <= 4.0 * reach);
            match around.map(|point| (self.cost(point), point)).find(|(cost, _)| *cost < least) {
                Some(lower) => (least, best) = lower,
                None if step < 1e-4 * reach => break,
                None => step /= 2.0,
            }
        }
        best
    }

    /// Closed curves about `centre`, the outermost at the cost `top`. They are cut off at 20·`reach`.
    fn contours(&self, centre: [f64; 2], top: f64, reach: f64) -> Vec<Points> {
        let bottom = self.cost(centre);
        let mut curves = vec![Vec::new(); LEVELS];
        for turn in (0..=RAYS).map(|ray| ray as f64 / RAYS as f64) {
            // The root of the rise is near linear in the distance, so it interpolates well.
            let height = |distance| {
                ((self.cost(along(centre, turn, distance)) - bottom).max(0.0) / (top - bottom))
                    .sqrt()
            };
            let (mut near, mut far) = ((0.0, 0.0), (0.01 * reach, height(0.01 * reach)));
            for (level, curve) in curves.iter_mut().enumerate() {
                let wanted = (level + 1) as f64 / LEVELS as f64;
                while far.1 < wanted && far.0 < 20.0 * reach {
                    (near, far) = (far, (1.25 * far.0, height(1.25 * far.0)));
                }
                let share = ((wanted - near.1) / (far.1 - near.1)).clamp(0.0, 1.0);
                curve.push(along(centre, turn, near.0 + share * (far.0 - near.0)));
            }
        }
        curves
    }
}

fn along([x, y]: [f64; 2], turn: f64, distance: f64) -> [f64; 2] {
    let (sine, cosine) = (std::f64::consts::TAU * turn).sin_cos();
    [x + distance * cosine, y + distance * sine]
}

/// Adds the two plots, for the two features with the largest effects, or the intercept and the one.
/// The model has one output.
pub(super) fn show(page: &mut Page, fit: &Fit, sample: &Sample) {
    let varying: Vec<usize> = sample
        .by_effect(&fit.model)
        .into_iter()
        .map(|(j, _)| j)
        .filter(|&j| sample.deviations[j].is_normal())
        .collect();
    let indices = match varying[..] {
        [] => return,
        [only] => [0, only + 1],
        [first, second, ..] => [first.min(second) + 1, first.max(second) + 1],
    };
    let feature = |index: usize| index.checked_sub(1).map(|j| sample.feature(j));
    let means = indices.map(|index| feature(index).and_then(|column| column.mean()).unwrap_or(0.0));
    let deviations =
        indices.map(|index| index.checked_sub(1).map_or(1.0, |j| sample.deviations[j]));
    let column = |k: usize| {
        feature(indices[k])
            .map_or_else(|| Array1::ones(sample.z.nrows()), |raw| (&raw - means[k]) / deviations[k])
    };
    let slice = Slice { fit, sample, indices, columns: [column(0), column(1)], deviations, means };

    let (raw_path, end): (Points, _) = (
        fit.path.iter().map(|theta| indices.map(|index| theta[index])).collect(),
        slice.scaled(slice.theta()),
    );
    let start = raw_path.first().map_or([0.0; 2], |&raw| slice.scaled(raw));
    let back = [start[0] - end[0], start[1] - end[1]];
    let reach = Some(back[0].hypot(back[1])).filter(|reach| reach.is_normal()).unwrap_or(1.0);
    let centre = slice.lowest(reach);
    let contours = slice.contours(
        centre,
        slice.cost(back).max(slice.cost(along(centre, 0.0, 0.1 * reach))),
        reach,
    );

    let names =
        indices.map(|index| index.checked_sub(1).map_or("intercept", |j| &fit.model.features[j]));
    let views = [
        (
            "J before scaling",
            "Raw coefficients, with equal units on both axes. The narrower the valley, the slower descent on raw columns.",
            false,
        ),
        ("J after scaling", "The same contours and path, for standardised columns.", true),
    ];
    for (title, caption, scaled) in views {
        let view = |raw| if scaled { slice.scaled(raw) } else { raw };
        let mut plot = Plot::new(names[0], names[1]);
        plot.equal_units = true;
        for curve in &contours {
            plot.add(
                Mark::Line,
                FAINT,
                "",
                curve.iter().map(|&moved| view(slice.raw(moved))).collect(),
            );
        }
        plot.add(Mark::Trail, COLOURS[1], "path", raw_path.iter().map(|&raw| view(raw)).collect());
        plot.add(Mark::Dots, COLOURS[0], "result", vec![view(slice.theta())]);
        let others = if fit.model.features.len() > 1 {
            " Other coefficients are held at the result."
        } else {
            ""
        };
        page.show(title, &plot, &format!("{caption}{others}{}", sample.note()));
    }
}
