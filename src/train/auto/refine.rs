//! The last digits of a small least-squares fit.
//!
//! With large residuals, the gradient at the optimum is a small difference of large sums, and its
//! rounding limits the coefficients. Polynomials magnify that when they are turned into raw powers.
//! Steps on a gradient in twice the precision remove it.

use ndarray::Array1;

use super::factor::Factor;
use crate::coordinates::Sums;
use crate::data::Rows;
use crate::error::Result;
use crate::float::ExactSum;
use crate::train::objective::{Engine, Objective};

pub(super) fn refine(
    objective: &Objective<'_>,
    factor: &Factor,
    position: &mut Array1<f64>,
) -> Result<()> {
    let block = objective.gather(Engine::Exact, &Rows::all(objective.rows()))?;
    let (design, weights, offsets) =
        (block.design(), block.weights(objective.loss()), block.offsets(objective.loss()));
    for _ in 0..2 {
        let (model, mut sums) =
            (objective.coordinates.model(position), vec![ExactSum::default(); position.len()]);
        for (i, row) in design.outer_iter().enumerate() {
            let start = ExactSum { sum: -block.targets[i], lost: 0.0 }.add_product(offsets[i], 1.0);
            let residual =
                row.iter().zip(&model).fold(start, |z, (&x, &weight)| z.add_product(x, weight));
            let residual = ExactSum::default()
                .add_product(weights[i], residual.sum)
                .add_product(weights[i], residual.lost);
            for (sum, &x) in sums.iter_mut().zip(row) {
                *sum = sum.add_product(x, residual.sum).add_product(x, residual.lost);
            }
        }
        let sums =
            Sums { loss: 0.0, gradient: sums.into_iter().map(|sum| sum.rounded().0).collect() };
        *position -= &factor.solve(
            objective,
            &objective.coordinates.point(position.clone(), sums, objective.rows()).gradient,
        );
    }
    Ok(())
}
