//! A Hessian in the form that gives steps.

use std::cell::OnceCell;

use ndarray::{Array1, Array2, ArrayRef1, Axis};
use rayon::prelude::*;

use super::exact_gram::Absorbed;
use crate::coordinates::Point;
use crate::linalg::Cholesky;
use crate::loss::Weighting;
use crate::solver::Lasso;
use crate::train::objective::Objective;

/// A Hessian that is scaled to a unit diagonal.
pub(super) enum Form {
    Factored(Cholesky),
    /// Under an L1 penalty each step factors a part of its own.
    Whole {
        hessian: Array2<f64>,
        /// What has been added to the diagonal of each entry that has an L1 penalty.
        damping: f64,
    },
}

/// A Hessian over some indices of a position.
pub(super) struct Factor {
    pub form: Form,
    pub scales: Array1<f64>,
    pub kept: Vec<usize>,
    pub absorbed: Option<Absorbed>,
    pub position: Array1<f64>,
    pub weighting: Weighting,
    /// The fraction of the rows that it covers. The whole Hessian is at least that fraction of it.
    pub row_fraction: f64,
    /// Whether the problem is conditioned well enough for f32.
    pub single: bool,
    /// The smallest eigenvalue of the scaled Hessian, roughly, if it is `single`. Else 1.
    pub weakest: f64,
    /// Whether it has the true curvature in every direction that changes some z: none is damped or frozen.
    pub is_regular: bool,
    /// The indices of a block that take part in a linear dependence, which steps stay out of.
    pub collinear_indices: Vec<usize>,
}

impl Factor {
    /// H⁻¹·`gradient`, with 0 for what is not free. There is no L1 penalty.
    pub fn solve(&self, objective: &Objective<'_>, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        let Form::Factored(cholesky) = &self.form else {
            unreachable!("an L1 penalty has steps of its own")
        };
        let mut own = gradient.select(Axis(0), &self.kept);
        self.absorbed.iter().for_each(|absorbed| own -= &absorbed.carried(gradient));
        let solved = cholesky.solve(&(own / &self.scales)) / &self.scales;
        let mut step = scatter(&solved, &self.kept, gradient.len());
        self.absorbed
            .iter()
            .for_each(|absorbed| absorbed.complete(&mut step, &solved, Some(gradient)));
        objective.centre(&mut step, 0..objective.size());
        step
    }

    /// The L2 penalty of the collinear columns at `point`. A better choice among them can save no more.
    pub fn compute_null_space_penalty(&self, objective: &Objective<'_>, point: &Point) -> f64 {
        let mut penalty = 0.0;
        for block in objective.blocks(&point.position) {
            for &index in &self.collinear_indices {
                penalty +=
                    0.5 * objective.coordinates.penalties[index] * block[index] * block[index];
            }
        }
        penalty
    }

    /// A function that multiplies by H⁻¹. Under an L1 penalty, H is restricted to the entries that are not 0 in
    /// `position` or have no penalty. That part is factored at the first call, and gives zeros if it is singular.
    pub fn create_preconditioner<'a>(
        &'a self,
        objective: &'a Objective<'a>,
        position: Array1<f64>,
    ) -> impl Fn(&ArrayRef1<f64>) -> Array1<f64> + use<'a> {
        let is_free = |index: usize| {
            position[index] != 0.0 || objective.coordinates.l1[index % objective.size()] == 0.0
        };
        let support: Vec<usize> = (0..self.kept.len()).filter(|&k| is_free(self.kept[k])).collect();
        let indices: Vec<usize> = support.iter().map(|&k| self.kept[k]).collect();
        let scales = self.scales.select(Axis(0), &support);
        let restricted = OnceCell::new();
        move |gradient: &ArrayRef1<f64>| {
            let Form::Whole { hessian, .. } = &self.form else {
                return self.solve(objective, gradient);
            };
            let select_entry = |(a, b): (usize, usize)| hessian[[support[a], support[b]]];
            let factor = || {
                Cholesky::new(Array2::from_shape_fn((support.len(), support.len()), select_entry))
            };
            let solved = match restricted.get_or_init(factor) {
                Some(cholesky) => {
                    cholesky.solve(&(gradient.select(Axis(0), &indices) / &scales)) / &scales
                }
                None => Array1::zeros(support.len()),
            };
            scatter(&solved, &indices, gradient.len())
        }
    }

    /// The matrix that [`solve`](Self::solve) multiplies by.
    pub fn inverse(&self, objective: &Objective<'_>) -> Array2<f64> {
        let (size, mut all) =
            (self.position.len(), Array2::zeros((self.position.len(), self.position.len())));
        if let (Form::Factored(cholesky), None, 1) =
            (&self.form, &self.absorbed, objective.outputs())
        {
            cholesky.inverse().indexed_iter().for_each(|((a, b), value)| {
                all[[self.kept[a], self.kept[b]]] = value / self.scales[a] / self.scales[b]
            });
        } else {
            let columns = all.outer_iter_mut().enumerate().collect::<Vec<_>>().into_par_iter();
            columns.for_each(|(index, mut out)| {
                out.assign(
                    &self.solve(
                        objective,
                        &Array1::from_shape_fn(size, |own| f64::from(own == index)),
                    ),
                )
            });
        }
        all
    }

    /// Under an L1 penalty: Newton's step from `point`, and the fall that it promises, if that is known.
    pub fn proximal_step(
        &self,
        objective: &Objective<'_>,
        point: &Point,
    ) -> Option<(Array1<f64>, Option<f64>)> {
        let Form::Whole { hessian, .. } = &self.form else { return None };
        let own = |whole: &Array1<f64>| {
            self.kept.iter().map(|index| whole[index % whole.len()]).collect::<Array1<f64>>()
        };
        let lasso = Lasso {
            hessian,
            gradient: own(&point.gradient) / &self.scales,
            position: own(&point.position) * &self.scales,
            l1: own(&objective.coordinates.l1) / &self.scales,
        };
        let (scaled, fall) = lasso.solve();
        let mut step = Array1::zeros(point.position.len());
        for (k, &index) in self.kept.iter().enumerate() {
            step[index] = if scaled[k] == -lasso.position[k] {
                -point.position[index]
            } else {
                scaled[k] / self.scales[k]
            };
        }
        objective.centre(&mut step, 0..1);
        Some((step, fall))
    }
}

/// A vector of this `size` with `values` at the `free` indices.
pub(super) fn scatter(values: &ArrayRef1<f64>, free: &[usize], size: usize) -> Array1<f64> {
    let mut whole = Array1::zeros(size);
    free.iter().zip(values).for_each(|(&index, &value)| whole[index] = value);
    whole
}
