//! The penalties to try.

use ndarray::Array1;

use crate::error::Result;
use crate::train::objective::{Engine, Objective, Origin};
use crate::train::problem::Problem;
use crate::train::trainer::Trainer;

/// The strength of a penalty. Made with `into()` from a number, or from several to choose among.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Penalty {
    /// Whichever of these does best on held-out rows.
    Best(Vec<f64>),
    /// The same, from a grid that is made from the data.
    Auto,
}

impl Default for Penalty {
    fn default() -> Self {
        0.0.into()
    }
}

impl From<f64> for Penalty {
    fn from(value: f64) -> Self {
        Self::Best(vec![value])
    }
}

impl From<Vec<f64>> for Penalty {
    fn from(values: Vec<f64>) -> Self {
        Self::Best(values)
    }
}

impl<const N: usize> From<[f64; N]> for Penalty {
    fn from(values: [f64; N]) -> Self {
        Self::Best(values.into())
    }
}

impl Penalty {
    pub(in crate::train) fn given(&self) -> &[f64] {
        if let Self::Best(values) = self { values } else { &[] }
    }

    pub(in crate::train) fn is_zero(&self) -> bool {
        *self != Self::Auto && self.given().iter().all(|&value| value == 0.0)
    }
}

impl Trainer {
    /// The number of L2 and of L1 penalties. A grid is coarser beside another list.
    fn counts(&self) -> [usize; 2] {
        let count = |own: &Penalty, other: &Penalty| match own {
            Penalty::Best(values) => values.len(),
            Penalty::Auto => {
                if other.given().len() == 1 {
                    16
                } else {
                    8
                }
            }
        };
        [count(&self.l2, &self.l1), count(&self.l1, &self.l2)]
    }

    pub(in crate::train) fn candidates(&self) -> usize {
        self.counts().into_iter().product()
    }

    /// The problem with each pair of penalties.
    pub(super) fn grid(&self, objective: &Objective<'_>) -> Result<Vec<Problem>> {
        // With both penalties at 1, the coordinates tell what a unit of each comes to.
        let problem = objective.problem;
        let unit =
            Objective { problem: Problem { l2: 1.0, l1: 1.0, ..problem }, ..objective.clone() }
                .measured_from(Origin::Means);
        let (rows, features, [l2_count, l1_count]) =
            (unit.rows() as f64, unit.free_features(), self.counts());
        let width = (features.len() as f64 / rows).max(1.0);
        let l2 = if self.l2 == Penalty::Auto {
            // From where every coefficient has shrunk to a tenth, to where none would notice.
            let curvatures = features.iter().map(|&j| {
                unit.starting_curvature() * unit.spread(j) / unit.coordinates.penalties[j]
            });
            let [low, _, high] = quantiles(curvatures);
            spaced(10.0 * width * high, (0.01 / rows).clamp(1e-6, 1e-3) * width * low, l2_count)
        } else {
            self.l2.given().to_vec()
        };
        let l1 = if self.l1 == Penalty::Auto {
            // From where every coefficient is 0, to where nearly none is.
            let slopes = unit.evaluate(Engine::Fast, unit.start().0)?.gradient.abs();
            let steepest: Array1<f64> =
                unit.blocks(&slopes).fold(Array1::zeros(unit.size()), |most, block| {
                    ndarray::Zip::from(&most).and(block).map_collect(|&a, &b| b.max(a))
                });
            let [.., high] =
                quantiles(features.iter().map(|&j| steepest[j] / unit.coordinates.l1[j]));
            // The slopes that noise alone would give. With few rows a fit far below them only learns it.
            let noise = |&j: &usize| {
                (unit.null_cost() * unit.starting_curvature() * unit.spread(j) / rows).sqrt()
                    / unit.coordinates.l1[j]
            };
            let [low, usual, _] = quantiles(features.iter().map(noise));
            let least =
                if unit.rows() >= 10 * unit.parameters() { 0.01 * low } else { 0.5 * usual };
            spaced(1.05 * high, least.min(0.01 * high), l1_count)
        } else {
            self.l1.given().to_vec()
        };
        Ok(l2
            .iter()
            .flat_map(|&l2| l1.iter().map(move |&l1| Problem { l2, l1, ..problem }))
            .collect())
    }
}

/// The lowest decile, the median and the greatest of the positive `values`, or 1 if there are none.
fn quantiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.filter(|value| value.is_normal()).collect();
    values.sort_unstable_by(f64::total_cmp);
    [values.get(values.len() / 10), values.get(values.len() / 2), values.last()]
        .map(|value| value.copied().unwrap_or(1.0))
}

/// `count` values in even ratios, each to two digits.
fn spaced(first: f64, last: f64, count: usize) -> Vec<f64> {
    (0..count)
        .map(|k| {
            crate::float::round_to(first * (last / first).powf(k as f64 / (count - 1) as f64), 2)
        })
        .collect()
}
