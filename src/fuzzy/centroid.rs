//! The centre of the area under a Mamdani output's conclusions, by the midpoint rule.

use std::ops::Range;

use super::firing::Lane;
use super::rule::{And, Or};
use super::variable::Output;

/// The points that are summed side by side.
const WIDTH: usize = 16;
type Group = [f64; WIDTH];

pub(super) struct Centroid {
    aggregation: Or,
    /// The points, in groups. Every membership is 0 on those that fill up the last group.
    points: Vec<Group>,
    /// Each term's memberships, and the groups outside which they are 0.
    terms: Vec<(Vec<Group>, Range<usize>)>,
}

impl Centroid {
    pub fn new(output: &Output, count: usize) -> Self {
        let [least, greatest] = output.variable.range;
        let points: Vec<f64> = (0..count)
            .map(|k| least + (k as f64 + 0.5) * ((greatest - least) / count as f64))
            .collect();
        let grouped = |mut values: Vec<f64>| {
            values.resize(count.next_multiple_of(WIDTH), 0.0);
            values.as_chunks().0.to_vec()
        };
        let with_support = |groups: Vec<Group>| {
            let has_area = |group: &Group| group.iter().any(|&value| value > 0.0);
            let support = groups.iter().position(has_area).unwrap_or(0)
                ..groups.iter().rposition(has_area).map_or(0, |last| last + 1);
            (groups, support)
        };
        let terms = output
            .variable
            .terms
            .iter()
            .filter_map(|term| term.memberships(&points))
            .map(grouped)
            .map(with_support)
            .collect();
        Self { aggregation: output.aggregation, terms, points: grouped(points) }
    }

    /// The centroid for one `row` of the `strengths` of these `conclusions`, each a term and its
    /// implication. It is NaN if they have no area. `area` is room to work in, and is left all 0.
    #[inline(always)]
    pub fn of(
        &self,
        conclusions: &[(usize, And)],
        strengths: &[Lane],
        row: usize,
        area: &mut Vec<Group>,
    ) -> f64 {
        #[inline(always)]
        fn add(area: &mut [f64], memberships: &[f64], strength: f64, and: And, or: Or) {
            for (area, &membership) in area.iter_mut().zip(memberships) {
                *area = or.of(*area, and.of(strength, membership));
            }
        }
        area.resize(self.points.len(), [0.0; WIDTH]);
        let (mut start, mut end) = (usize::MAX, 0);
        for (&(term, implication), strength) in
            conclusions.iter().zip(strengths).filter(|(_, strength)| strength.0[row] > 0.0)
        {
            let ((memberships, support), strength) = (&self.terms[term], strength.0[row]);
            let (area, memberships) = (
                area[support.clone()].as_flattened_mut(),
                memberships[support.clone()].as_flattened(),
            );
            (start, end) = (start.min(support.start), end.max(support.end));
            // Each pair of operators gets a loop of its own.
            match (implication, self.aggregation) {
                (And::Minimum, Or::Maximum) => {
                    add(area, memberships, strength, And::Minimum, Or::Maximum)
                }
                (And::Minimum, Or::AlgebraicSum) => {
                    add(area, memberships, strength, And::Minimum, Or::AlgebraicSum)
                }
                (And::Minimum, Or::Sum) => add(area, memberships, strength, And::Minimum, Or::Sum),
                (And::Product, Or::Maximum) => {
                    add(area, memberships, strength, And::Product, Or::Maximum)
                }
                (And::Product, Or::AlgebraicSum) => {
                    add(area, memberships, strength, And::Product, Or::AlgebraicSum)
                }
                (And::Product, Or::Sum) => add(area, memberships, strength, And::Product, Or::Sum),
            }
        }
        let (mut moments, mut totals) = ([0.0; WIDTH], [0.0; WIDTH]);
        for (heights, points) in
            area[start.min(end)..end].iter_mut().zip(&self.points[start.min(end)..end])
        {
            for k in 0..WIDTH {
                (moments[k], totals[k]) =
                    (moments[k] + heights[k] * points[k], totals[k] + heights[k]);
            }
            *heights = [0.0; WIDTH];
        }
        moments.iter().sum::<f64>() / totals.iter().sum::<f64>()
    }
}
