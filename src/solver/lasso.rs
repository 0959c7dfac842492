//! The step s that minimises g·s + ½·sᵀHs + Σ l1ⱼ·|pⱼ + sⱼ|: Newton's, under an L1 penalty.
//!
//! Coordinate descent finds which coefficients are 0, but crawls where columns are correlated. So it
//! takes turns with an exact solve for those that are not.

use ndarray::{Array1, Array2, Axis};

use super::{growth, least_slope};
use crate::linalg::Cholesky;

pub(crate) struct Lasso<'a> {
    /// H, which is positive definite.
    pub hessian: &'a Array2<f64>,
    pub gradient: Array1<f64>,
    pub position: Array1<f64>,
    pub l1: Array1<f64>,
}

/// A step, and the smooth part's gradient after it.
struct Trial {
    step: Array1<f64>,
    slopes: Array1<f64>,
}

impl Lasso<'_> {
    /// The step, and the fall that it promises. That is `None` if the best step was not found.
    pub fn solve(&self) -> (Array1<f64>, Option<f64>) {
        let size = self.position.len();
        let (mut trial, mut fall) =
            (Trial { step: Array1::zeros(size), slopes: self.gradient.clone() }, f64::NEG_INFINITY);
        for _ in 0..100 + size {
            // As many sweeps as take about the time of a factorisation.
            (0..2 + size / 64).find(|_| !self.sweep(&mut trial));
            let (is_settled, before) =
                (self.settle(&mut trial), std::mem::replace(&mut fall, -self.value(&trial)));
            // Each round gains, until rounding stops it.
            if is_settled && (self.leaves_zeros_alone(&trial) || fall <= before) {
                return (trial.step, Some(fall.abs()));
            }
        }
        (trial.step, None)
    }

    fn value(&self, Trial { step, slopes }: &Trial) -> f64 {
        let term = |j: usize| {
            0.5 * (self.gradient[j] + slopes[j]) * step[j]
                + self.l1[j] * growth(self.position[j], step[j])
        };
        (0..step.len()).map(term).sum()
    }

    fn set(&self, trial: &mut Trial, j: usize, step: f64) {
        if step != trial.step[j] {
            trial.slopes.scaled_add(step - trial.step[j], &self.hessian.row(j));
            trial.step[j] = step;
        }
    }

    /// Minimises along each coordinate in turn. Returns whether any sign changed.
    fn sweep(&self, trial: &mut Trial) -> bool {
        let mut changed = false;
        for j in 0..self.position.len() {
            let (at, curvature, l1) =
                (self.position[j] + trial.step[j], self.hessian[[j, j]], self.l1[j]);
            let pull = at * curvature - trial.slopes[j];
            let step = if pull.abs() <= l1 {
                -self.position[j]
            } else {
                trial.step[j] - (trial.slopes[j] + l1.copysign(pull)) / curvature
            };
            changed |= (self.position[j] + step).partial_cmp(&0.0) != at.partial_cmp(&0.0);
            self.set(trial, j, step);
        }
        changed
    }

    /// Takes the best step with the present signs. A coefficient that reaches 0 on the way stays there.
    /// Returns false if rounding prevents that.
    fn settle(&self, trial: &mut Trial) -> bool {
        let at = &self.position + &trial.step;
        let support: Vec<usize> =
            (0..at.len()).filter(|&j| at[j] != 0.0 || self.l1[j] == 0.0).collect();
        let own = Array2::from_shape_fn((support.len(), support.len()), |(a, b)| {
            self.hessian[[support[a], support[b]]]
        });
        let Some(mut factor) = Cholesky::new(own) else { return false };
        let mut slopes: Array1<f64> =
            support.iter().map(|&j| least_slope(at[j], trial.slopes[j], self.l1[j])).collect();
        let mut steps = trial.step.select(Axis(0), &support);
        loop {
            let moves = -factor.solve(&slopes);
            // The share of its move that takes a coefficient to 0.
            let to_zero = |(k, &j): (usize, &usize)| {
                let share = (-(self.position[j] + steps[k]) / moves[k]).max(0.0);
                (self.l1[j] > 0.0 && at[j] * moves[k] < 0.0 && share < 1.0).then_some((share, k))
            };
            let first =
                support.iter().enumerate().filter_map(to_zero).min_by(|a, b| a.0.total_cmp(&b.0));
            steps.scaled_add(first.map_or(1.0, |(share, _)| share), &moves);
            let Some((share, k)) = first else { break };
            slopes *= 1.0 - share;
            (steps[k], slopes[k]) = (-self.position[support[k]], 0.0);
            factor.remove(k);
        }
        support.iter().zip(steps).for_each(|(&j, step)| self.set(trial, j, step));
        true
    }

    fn leaves_zeros_alone(&self, Trial { step, slopes }: &Trial) -> bool {
        let rounding = 1e-15 * step.abs().sum();
        (0..step.len()).all(|j| {
            self.l1[j] == 0.0
                || self.position[j] + step[j] != 0.0
                || slopes[j].abs() <= self.l1[j] * (1.0 + 1e-11) + rounding
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_is_optimal_even_where_columns_are_nearly_the_same() {
        let x = Array2::from_shape_fn((30, 80), |(i, j)| {
            (i as f64).cos() + 1e-3 * ((i * i + 7 * j * j + i * j) as f64).sin()
        });
        let (hessian, gradient) = (
            x.t().dot(&x) + Array2::<f64>::eye(80) * 1e-11,
            x.t().dot(&Array1::linspace(-1.0, 2.0, 30)),
        );
        for l1 in [1e-5, 1e-3, 1.0, 1e3] {
            let lasso = Lasso {
                hessian: &hessian,
                gradient: gradient.clone(),
                position: Array1::linspace(-1.0, 1.0, 80),
                l1: Array1::from_elem(80, l1),
            };
            let (step, fall) = lasso.solve();
            let (at, slopes) = (&lasso.position + &step, &gradient + hessian.dot(&step));
            assert!(
                fall > Some(0.0) && at.iter().filter(|&&value| value != 0.0).count() <= 30,
                "{l1}"
            );
            assert!(
                at.iter().zip(&slopes).all(|(&p, &g)| least_slope(p, g, l1).abs() < 1e-9),
                "{l1}"
            );
        }
    }
}
