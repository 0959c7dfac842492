//! Standard errors, confidence intervals and p-values of a fit with no penalty.
//!
//! The covariance is φ·F⁻¹, where F is the Fisher information and φ the dispersion. Weights count rows.
//!
//! | Loss | A row's weight in F | φ | Test |
//! |---|---|---|---|
//! | squared | 1 | Σr² / (n − p) | t |
//! | logistic, softmax, Poisson | the loss's curvature | 1 | normal |
//! | gamma, Tweedie | μ^(2 − power) | Pearson's χ² / (n − p) | normal |
//! | Huber | 1 | Huber's first estimate | normal |

use ndarray::{Array1, Array2, Zip};
use rayon::prelude::*;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::auto;
use super::conversion::{shown_at, thetas};
use super::objective::{Engine, Objective, Origin};
use super::outcome::Finding;
use crate::data::Rows;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::loss::{Criterion, Loss};
use crate::parallel::fold_blocks;

/// The most coefficients that get standard errors. The work grows with their cube.
pub(super) const MOST_ESTIMATES: usize = 2048;

/// How well the data determines one coefficient.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Its standard error.
    pub standard_error: f64,
    /// Its 95% confidence interval.
    pub interval: [f64; 2],
    /// The chance of a coefficient this far from 0, were the true one 0.
    pub p_value: f64,
}

/// One for each output's intercept and coefficients, or `None` if there are no rows to spare.
pub(super) fn estimates(
    data: &Dataset<'_>,
    fitted: &Objective<'_>,
    position: &Array1<f64>,
) -> Result<Option<Vec<Option<Estimate>>>> {
    let mut objective = fitted.measured_from(Origin::Stored);
    let (position, loss, size) =
        (objective.adopt(fitted, position.clone()), objective.loss(), objective.size());
    let (shown, plain) = (shown_at(data, &objective, &position), objective.clone());
    // μ^(2 − power) is the curvature of Poisson loss at a multiple of z.
    let multiple = if loss.loss.has_log_link() { 2.0 - loss.parameter } else { 1.0 };
    objective.baseline.criterion = match loss.loss {
        Loss::Squared | Loss::Huber => Criterion { loss: Loss::Squared, ..loss },
        Loss::Gamma | Loss::Tweedie => {
            Criterion { loss: Loss::Poisson, offset_gain: multiple, ..loss }
        }
        _ => loss,
    };
    let (inverse, nullity, collinear) = auto::inverse_hessian(&objective, &(&position * multiple))?;
    let (count, rank) = (data.frame().targets.weight, (objective.free.len() - nullity) as f64);
    let Some(dispersion) = dispersion(&plain, &position, count, rank)? else { return Ok(None) };

    // How each shown coefficient follows from a block.
    let column = |index: usize| {
        let unit = Array1::from_shape_fn(size, |own| {
            f64::from(own == index && objective.free.binary_search(&index).is_ok())
        });
        thetas(data, &objective.unscale_block(&unit, 0.0, f64::INFINITY))[1].clone()
    };
    let width = shown.len() / objective.outputs();
    let map = Array2::from_shape_vec((size, width), (0..size).flat_map(column).collect())
        .expect("made in this shape");
    let undetermined =
        if let Some(Finding::Collinear(columns)) = collinear { columns } else { Vec::new() };
    let student = StudentsT::new(0.0, 1.0, count - rank).ok().filter(|_| loss.is_quadratic());
    let tail = |ratio: f64| {
        student.map_or_else(|| Normal::standard().sf(ratio), |student| student.sf(ratio))
    };
    let reach = student.map_or_else(
        || Normal::standard().inverse_cdf(0.975),
        |student| student.inverse_cdf(0.975),
    );
    let estimate = |(place, &value): (usize, &f64)| {
        let (mut weights, own) = (Array1::zeros(position.len()), map.column(place % width));
        weights
            .slice_mut(ndarray::s![place / width * size..])
            .iter_mut()
            .zip(own)
            .for_each(|(out, weight)| *out = *weight);
        objective.centre(&mut weights, 0..size);
        let length = crate::linalg::norm(&weights);
        if length == 0.0 || undetermined.iter().any(|&index| own[index] != 0.0) {
            return None;
        }
        weights /= length;
        let standard_error =
            length * (dispersion / count * weights.dot(&inverse.dot(&weights))).sqrt();
        let p_value =
            if value == 0.0 { 1.0 } else { 2.0 * tail((value / standard_error).abs().min(1e150)) };
        standard_error.is_finite().then_some(Estimate {
            standard_error,
            interval: [-1.0, 1.0].map(|side| value + side * reach * standard_error),
            p_value,
        })
    };
    Ok(Some(shown.par_iter().enumerate().map(estimate).collect()))
}

/// φ in the solver's units, for this `count` of rows and this `rank`.
fn dispersion(
    objective: &Objective<'_>,
    position: &Array1<f64>,
    count: f64,
    rank: f64,
) -> Result<Option<f64>> {
    let loss = objective.loss();
    if matches!(loss.loss, Loss::Logistic | Loss::Softmax | Loss::Poisson) {
        return Ok(Some(objective.cost_unit().recip()));
    }
    let model = objective.coordinates.model(position);
    // The weighted sums of the squared slope over its variance, and of the rows within δ.
    let of_block = |rows| {
        let block = objective.gather(Engine::Exact, &Rows::Range(rows))?;
        Ok(Zip::from(&block.hypothesis(loss, &model))
            .and(&block.targets)
            .and(&block.weights(loss))
            .fold([0.0; 2], |[squares, within], &z, &target, weight| {
                let point = loss.at(z, target);
                let variance =
                    if loss.loss.has_log_link() { ((2.0 - loss.parameter) * z).exp() } else { 1.0 };
                [
                    squares + weight * point.slope * point.slope / variance,
                    within + weight * f64::from(point.curvature == 1.0),
                ]
            }))
    };
    let merge = |a: Result<[f64; 2]>, b: Result<[f64; 2]>| {
        a.and_then(|a| b.map(|b| [a[0] + b[0], a[1] + b[1]]))
    };
    let [squares, within] =
        fold_blocks(0..objective.rows(), auto::piece_rows(objective), &of_block, &merge)?
            .map(|sum| sum / objective.rows() as f64);
    let correction = if loss.loss == Loss::Huber {
        (1.0 + rank / count * (1.0 - within) / within) / within
    } else {
        1.0
    };
    Ok((count > rank).then(|| correction * correction * squares * count / (count - rank)))
}
