//! The residual that each row of a ridge regression would have, were it left out: r / (1 − h), where h
//! is its leverage.

use ndarray::{Array1, Array2, Axis, s};
use rayon::prelude::*;

use super::quadratic::Quadratic;
use crate::backend::Block;
use crate::data::Rows;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::linalg::{Cholesky, quadratic_forms};
use crate::loss::{Loss, NO_FOLD};
use crate::parallel::pieces;
use crate::train::auto;
use crate::train::objective::{Engine, Objective, Origin, Reads};
use crate::train::problem::{Baseline, Problem};
use crate::train::trainer::Trainer;

/// The largest matrix that is inverted.
const MOST_SIZE: usize = 8000;
/// The least 1 − h that leaves a residual some digits.
const LEAST_LEFT: f64 = 1e-12;

fn too_weak(l2: f64) -> Error {
    Error::Data(format!(
        "the l2 penalty {l2:e} is too small for f64 to leave one row out; raise it, scale the columns, or use folds"
    ))
}

impl Trainer {
    /// For squared loss under each of these L2 `penalties`, prediction less target for each row, from the
    /// fit in which that row has no weight and the rest keep theirs: rows × penalties. It is 0 for a row
    /// of weight 0.
    ///
    /// # Errors
    /// If a penalty is not above 0, there are over 8,000 of both rows and columns, or the device fails.
    pub fn leave_one_out(&self, data: &Dataset<'_>, penalties: &[f64]) -> Result<Array2<f64>> {
        penalties.iter().try_for_each(|&l2| {
            require(
                l2.is_finite() && l2 > 0.0,
                "the l2 penalty",
                l2,
                "a number above 0, to leave one row out",
            )
        })?;
        let (problem, reads) =
            (self.clone().loss(Loss::Squared).l2(1.0).l1(0.0).problem(data)?, Reads::default());
        let (rows, width) = (data.rows(), data.frame().width());
        require(
            rows.min(width) <= MOST_SIZE,
            "the shape",
            (rows, width),
            "at most 8,000 on one side to leave one row out; use folds",
        )?;
        let unit = Objective::new(
            data,
            problem,
            Baseline::new(data, problem, &reads)?,
            Origin::Stored,
            &reads,
        );
        let residuals = if width + 1 < rows {
            self.by_columns(&unit, penalties)?
        } else {
            self.by_rows(&unit.measured_from(Origin::Means), penalties)?
        };
        Ok(residuals * unit.baseline.output.scale)
    }

    /// With H the Hessian, a row x of weight w has the leverage w·xᵀH⁻¹x / n.
    fn by_columns(&self, unit: &Objective<'_>, penalties: &[f64]) -> Result<Array2<f64>> {
        let (summed, rows, size) = (Quadratic::new(unit, NO_FOLD)?, unit.rows(), unit.size());
        let mut all = Array2::zeros((rows, penalties.len()));
        for (&l2, mut residuals) in
            penalties.iter().zip(all.columns_mut()).take_while(|_| !self.cancel.is_cancelled())
        {
            let mut objective =
                Objective { problem: Problem { l2, ..unit.problem }, ..unit.clone() }
                    .measured_from(Origin::Stored);
            summed.iter().for_each(|sums| objective.exact = sums);
            let (mut position, loss) = (objective.start().0, objective.loss());
            let (mut inverse, ..) = auto::inverse_hessian(&objective, &position)?;
            // The second step takes up the rounding of the first.
            for _ in 0..2 {
                position -=
                    &inverse.dot(&objective.evaluate(Engine::Exact, position.clone())?.gradient);
            }
            // The same form on rows as they are stored, [1, u], which lack the shifts.
            let shifts = &objective.coordinates.shifts;
            for axis in [Axis(0), Axis(1)] {
                inverse
                    .lanes_mut(axis)
                    .into_iter()
                    .for_each(|mut lane| lane[0] += lane.dot(shifts));
            }
            let hypotheses = objective.hypotheses(&position);
            let of_piece = |piece| {
                let block = objective.gather(Engine::Exact, &Rows::Range(piece))?;
                let weights = block.weights(loss);
                let leverages = forms_of_rows(&block, &inverse) * &weights / rows as f64;
                if leverages.iter().any(|&leverage| leverage > 1.0 - LEAST_LEFT) {
                    return Err(too_weak(l2));
                }
                Ok((hypotheses(&block).remove_axis(Axis(1)) + block.offsets(loss) - block.targets)
                    / (1.0 - leverages)
                    * weights.mapv(|weight| f64::from(weight > 0.0)))
            };
            let parts: Vec<_> = pieces(0..rows, ((1 << 15) / size).max(256)).collect();
            let parts =
                parts.into_par_iter().map(of_piece).collect::<Result<Vec<Array1<f64>>>>()?;
            residuals
                .iter_mut()
                .zip(parts.into_iter().flatten())
                .for_each(|(out, residual)| *out = residual);
        }
        Ok(all)
    }

    /// With K the products of the weighted, centred rows under the penalty's metric, and
    /// A = n·(K / l2 + n·I)⁻¹, the weighted residuals are −A·t, and 1 − h is A's diagonal less what the
    /// intercept takes. That part would drown the rest under a weak penalty, so its direction √w, for which
    /// K is 0, is first given K's mean eigenvalue.
    fn by_rows(&self, unit: &Objective<'_>, penalties: &[f64]) -> Result<Array2<f64>> {
        let (rows, loss) = (unit.rows(), unit.loss());
        let block = unit.gather_features(&Rows::all(rows), &[])?;
        let (weights, mut targets) =
            (block.weights(loss), &block.targets - block.offsets(loss) - unit.start().0[0]);
        let (roots, intercept) = (weights.sqrt(), f64::from(unit.problem.intercept) / rows as f64);
        targets = (&targets - intercept * targets.dot(&weights)) * &roots;
        let mut products = match unit.free_features().first() {
            Some(&first) if !unit.frame().is_sparse() => {
                &*auto::row_products(unit)? / unit.coordinates.penalties[first]
            }
            _ => sparse_products(unit)?,
        };
        let lift = products.diag().dot(&weights) / rows as f64;
        products = (products + lift * intercept) * &roots * roots.view().insert_axis(Axis(1));
        let mut all = Array2::zeros((rows, penalties.len()));
        for (&l2, mut residuals) in
            penalties.iter().zip(all.columns_mut()).take_while(|_| !self.cancel.is_cancelled())
        {
            let factor = Cholesky::new(&products / (l2 * rows as f64) + Array2::<f64>::eye(rows));
            let factor = factor.ok_or_else(|| too_weak(l2))?;
            let taken = intercept / (1.0 + lift / (l2 * rows as f64));
            let (left, pulls) =
                (&factor.inverse().diag() - taken * &weights, factor.solve(&targets));
            residuals
                .indexed_iter_mut()
                .filter(|&(row, _)| roots[row] > 0.0)
                .for_each(|(row, out)| *out = -pulls[row] / roots[row] / left[row]);
        }
        Ok(all)
    }
}

/// aᵀ·`matrix`·a for each row a = [1, u] of `block`. For sparse rows that takes only their entries' products.
fn forms_of_rows(block: &Block, matrix: &Array2<f64>) -> Array1<f64> {
    let (x, mut entries) = (&block.features, Vec::new());
    if 8 * x.stored(0..x.rows()) > x.rows() * x.columns() {
        return quadratic_forms(&block.design(), matrix);
    }
    Array1::from_shape_fn(x.rows(), |row| {
        entries.clear();
        entries.extend([(0, 1.0)].into_iter().chain(x.row(row).map(|(j, u)| (j + 1, u))));
        let with = |i: usize| entries.iter().map(|&(j, b)| matrix[[i, j]] * b).sum::<f64>();
        entries.iter().map(|&(i, a)| a * with(i)).sum()
    })
}

/// K without the weights, from the z that each scaled row gives as a model.
fn sparse_products(unit: &Objective<'_>) -> Result<Array2<f64>> {
    let (rows, shifts, block) = (
        unit.rows(),
        &unit.coordinates.shifts,
        unit.gather(Engine::Exact, &Rows::all(unit.rows()))?,
    );
    let mut products = Array2::zeros((rows, rows));
    for own in pieces(0..rows, ((1 << 22) / unit.size()).clamp(1, 64)) {
        let mut models = Array2::zeros((own.len(), unit.size()));
        for (row, mut model) in own.clone().zip(models.outer_iter_mut()) {
            block.features.row(row).for_each(|(j, u)| model[j + 1] = u);
            let scaled = unit
                .free_features()
                .iter()
                .map(|&j| (model[j] + shifts[j]) / unit.coordinates.penalties[j])
                .collect::<Vec<_>>();
            model.fill(0.0);
            unit.free_features().iter().zip(scaled).for_each(|(&j, value)| model[j] = value);
        }
        products.slice_mut(s![.., own]).assign(&unit.hypotheses(&models.flatten())(&block));
    }
    Ok(products)
}
