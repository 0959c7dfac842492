//! Lines, dots and bars on two axes, as SVG.

use std::fmt::Write;

use super::page::escape;
use crate::float::rounded;

/// Colours that stay apart under the common kinds of colour blindness.
pub(super) const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"];
pub(super) const FAINT: &str = "#a9b4c2";

const SIZE: [f64; 2] = [520.0, 340.0];
/// The points that all curves of one plot may have together.
pub(super) const MOST_POINTS: usize = 8000;
const MOST_LABELS: usize = 10;

pub(super) type Points = Vec<[f64; 2]>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    Line,
    /// A line with a dot at each point.
    Trail,
    Dots,
    /// A line between each pair of points.
    Segments,
    /// A bar from x = 0 to each point.
    Bars,
}

struct Series {
    mark: Mark,
    colour: &'static str,
    label: String,
    points: Points,
}

#[derive(Default)]
pub(super) struct Plot {
    titles: [String; 2],
    series: Vec<Series>,
    pub logarithmic: [bool; 2],
    /// The range of each axis. By default, that of the points.
    pub limits: [Option<[f64; 2]>; 2],
    /// Whether a unit is as long on one axis as on the other.
    pub equal_units: bool,
    /// Names in place of the numbers 0, −1, −2, … on the vertical axis.
    pub row_names: Vec<String>,
}

/// The least and the greatest finite value.
pub(super) fn extent(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values
        .filter(|value| value.is_finite())
        .fold([f64::INFINITY, f64::NEG_INFINITY], |[low, high], value| {
            [low.min(value), high.max(value)]
        })
}

impl Plot {
    pub fn new(horizontal: &str, vertical: &str) -> Self {
        Self { titles: [escape(horizontal, 60), escape(vertical, 44)], ..Self::default() }
    }

    /// A series with a `label` appears in the legend.
    pub fn add(&mut self, mark: Mark, colour: &'static str, label: &str, points: Points) {
        self.series.push(Series { mark, colour, label: escape(label, 32), points });
    }

    fn place(&self, axis: usize, value: f64) -> f64 {
        if self.logarithmic[axis] { value.log10() } else { value }
    }

    /// The range of an axis, with a margin.
    fn range(&self, axis: usize) -> [f64; 2] {
        let places = self
            .series
            .iter()
            .flat_map(|series| &series.points)
            .map(|point| self.place(axis, point[axis]));
        let [low, high] = self.limits[axis]
            .map_or_else(|| extent(places), |limits| limits.map(|end| self.place(axis, end)));
        if !(high - low).is_finite() {
            return [0.0, 1.0];
        }
        let margin = if high - low > 1e-13 * high.abs() {
            0.05 * (high - low)
        } else {
            0.1 * high.abs().max(1e-300) + f64::from(high == 0.0)
        };
        [low - margin, high + margin]
    }

    /// Round places on an axis, and their labels.
    fn ticks(&self, axis: usize, [low, high]: [f64; 2]) -> Vec<(f64, String)> {
        if axis == 1 && !self.row_names.is_empty() {
            return self
                .row_names
                .iter()
                .enumerate()
                .map(|(row, name)| (-(row as f64), escape(name, 18)))
                .collect();
        }
        let rough = (high - low) / 5.0;
        let power = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * power)
            .find(|&step| 1.3 * step >= rough)
            .unwrap_or(10.0 * power);
        let step = if self.logarithmic[axis] && high - low > 1.5 { step.max(1.0) } else { step };
        let digits = (2.0 + (low.abs().max(high.abs()) / step).log10()).clamp(2.0, 15.0) as usize;
        let label = |place: f64| {
            let value = if self.logarithmic[axis] { 10f64.powf(place) } else { place };
            let text = rounded(value, digits);
            if text.len() > 8 || self.logarithmic[axis] && value >= 1e5 {
                text.parse::<f64>().map_or(text, |value| format!("{value:e}"))
            } else {
                text
            }
        };
        let places = (0..10)
            .map(|k| ((low / step).ceil() + f64::from(k)) * step)
            .filter(|&place| place <= high);
        places.map(|place| (place, label(place))).collect()
    }

    pub fn to_svg(&self) -> String {
        let left = if self.row_names.is_empty() { 74.0 } else { 130.0 };
        let (top, width, height) = (8.0, SIZE[0] - left - 14.0, SIZE[1] - 52.0);
        let mut ranges = [self.range(0), self.range(1)];
        if self.equal_units {
            let unit =
                ((ranges[0][1] - ranges[0][0]) / width).max((ranges[1][1] - ranges[1][0]) / height);
            for ([low, high], length) in ranges.iter_mut().zip([width, height]) {
                (*low, *high) =
                    ((*low + *high - unit * length) / 2.0, (*low + *high + unit * length) / 2.0);
            }
        }
        let share = |axis: usize, place: f64| {
            ((place - ranges[axis][0]) / (ranges[axis][1] - ranges[axis][0])).clamp(-50.0, 50.0)
        };
        let (x_of, y_of) =
            (|place| share(0, place) * width, |place| (1.0 - share(1, place)) * height);

        let mut svg = format!(
            "<svg viewBox=\"0 0 {} {}\" role=\"img\"><g transform=\"translate({left} {top})\">",
            SIZE[0], SIZE[1]
        );
        let mut put = |element: std::fmt::Arguments<'_>| _ = svg.write_fmt(element);
        for (place, label) in self.ticks(0, ranges[0]) {
            let (x, y) = (x_of(place), height + 16.0);
            put(format_args!(
                "<path d=\"M{x:.1} 0V{height}\" stroke=\"#e6eaf0\"/><text x=\"{x:.1}\" y=\"{y}\" text-anchor=\"middle\">{label}</text>"
            ));
        }
        for (place, label) in self.ticks(1, ranges[1]) {
            let y = y_of(place);
            put(format_args!(
                "<path d=\"M0 {y:.1}H{width}\" stroke=\"#e6eaf0\"/><text x=\"-6\" y=\"{y:.1}\" dy=\"4\" text-anchor=\"end\">{label}</text>"
            ));
        }
        let [horizontal, vertical] = &self.titles;
        put(format_args!(
            "<text x=\"{}\" y=\"{}\" text-anchor=\"middle\">{horizontal}</text>",
            width / 2.0,
            height + 36.0
        ));
        put(format_args!(
            "<text transform=\"translate({} {})rotate(-90)\" text-anchor=\"middle\">{vertical}</text>",
            11.0 - left,
            height / 2.0
        ));

        // An inner svg element clips what lies outside the axes.
        put(format_args!(
            "<rect width=\"{width}\" height=\"{height}\" fill=\"none\" stroke=\"{FAINT}\"/>"
        ));
        put(format_args!(
            "<svg width=\"{width}\" height=\"{height}\" style=\"width:{width}px;height:{height}px\" fill=\"none\" stroke-linejoin=\"round\">"
        ));
        let mut drawn = Points::new();
        for Series { mark, colour, points, .. } in &self.series {
            let pixels: Points = points
                .iter()
                .map(|&[x, y]| [x_of(self.place(0, x)), y_of(self.place(1, y))])
                .filter(|[x, y]| (x + y).is_finite())
                .collect();
            if *colour != FAINT {
                drawn.extend(&pixels);
            }
            // The pen is lifted after every `run` points.
            let path = |run: usize, suffix: &str| -> String {
                pixels
                    .iter()
                    .enumerate()
                    .map(|(k, [x, y])| {
                        format!("{}{x:.1} {y:.1}{suffix}", if k % run == 0 { 'M' } else { 'L' })
                    })
                    .collect()
            };
            let mut stroke = |path: String, style: &str| {
                put(format_args!("<path d=\"{path}\" stroke=\"{colour}\" {style}/>"))
            };
            if let Mark::Line | Mark::Trail | Mark::Segments = mark {
                stroke(
                    path(if *mark == Mark::Segments { 2 } else { usize::MAX }, ""),
                    if *colour == FAINT { "" } else { "stroke-width=\"1.8\"" },
                );
            }
            // A dot is a line of no length with round ends.
            if let Mark::Dots | Mark::Trail = mark {
                let (size, opacity) = if pixels.len() > 300 { (3, 0.55) } else { (5, 0.9) };
                stroke(
                    path(1, "h0"),
                    &format!(
                        "stroke-width=\"{size}\" stroke-opacity=\"{opacity}\" stroke-linecap=\"round\""
                    ),
                );
            }
            if *mark == Mark::Bars {
                let thickness = (0.7 * height / (ranges[1][1] - ranges[1][0])).min(28.0);
                stroke(
                    path(1, &format!("H{:.1}", x_of(0.0))),
                    &format!("stroke-width=\"{thickness:.1}\""),
                );
            }
        }
        put(format_args!("</svg>"));
        svg + &self.legend([width, height], &drawn) + "</g></svg>"
    }

    /// The labels, in the corner of the axes where they hide the fewest of the `drawn` points.
    fn legend(&self, [width, height]: [f64; 2], drawn: &[[f64; 2]]) -> String {
        let named: Vec<_> = self
            .series
            .iter()
            .filter(|series| !series.label.is_empty())
            .take(MOST_LABELS)
            .collect();
        let letters = named.iter().map(|series| series.label.chars().count()).max().unwrap_or(0);
        let size = [(7.0 * letters as f64 + 16.0).min(width), 16.0 * named.len() as f64 + 8.0];
        let (right, bottom) = (width - size[0], height - size[1]);
        let hidden = |corner: &[f64; 2]| {
            let covers = |point: &&[f64; 2]| {
                (0..2).all(|axis| (0.0..size[axis]).contains(&(point[axis] - corner[axis])))
            };
            drawn.iter().filter(covers).count()
        };
        let corners = [[right, 0.0], [right, bottom], [0.0, 0.0], [0.0, bottom]];
        let [left, top] = corners.into_iter().min_by_key(hidden).expect("there are four");
        let line = |(row, Series { colour, label, .. }): (usize, &Series)| {
            let (x, y) = (left + size[0] - 8.0, top + 16.0 * (row + 1) as f64);
            format!(
                "<text x=\"{x}\" y=\"{y}\" text-anchor=\"end\" stroke=\"#fff\" stroke-width=\"4\" paint-order=\"stroke\">{label} <tspan style=\"fill:{colour}\">●</tspan></text>"
            )
        };
        named.into_iter().enumerate().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_legend_keeps_off_the_points() {
        let mut plot = Plot::new("x", "y");
        plot.add(Mark::Line, COLOURS[0], "rising", Points::new());
        assert!(plot.legend([400.0, 300.0], &[]).contains("x=\"392\" y=\"16\""));
        assert!(plot.legend([400.0, 300.0], &[[390.0, 10.0]]).contains("x=\"392\" y=\"292\""));
    }
}
