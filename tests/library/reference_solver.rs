//! The cost of every loss and penalty, and a search for a lower one. It shares no code with the crate.

use schuss::ndarray::{Array1, Array2, ArrayView1, Axis, concatenate};
use schuss::{Loss, Model};

/// Parameters have a row for each output: its intercept, and then its coefficients.
pub type Parameters = Array2<f64>;

#[derive(Clone, Debug)]
pub struct ReferenceProblem {
    pub loss: Loss,
    /// Huber's δ, or Tweedie's power.
    pub parameter: f64,
    pub l2: f64,
    pub l1: f64,
    pub has_intercept: bool,
    pub x: Array2<f64>,
    pub y: Array1<f64>,
    pub weights: Array1<f64>,
}

pub fn get_parameters(model: &Model) -> Parameters {
    let intercepts = Array1::from(model.intercepts().to_vec()).insert_axis(Axis(1));
    let shape = (intercepts.len(), model.coefficients().len() / intercepts.len());
    let coefficients = Array2::from_shape_vec(shape, model.coefficients().to_vec()).unwrap();
    concatenate![Axis(1), intercepts, coefficients].as_standard_layout().into_owned()
}

impl ReferenceProblem {
    /// One row's loss, its derivative by each z, and its curvature by each z.
    fn evaluate_row(&self, z: ArrayView1<'_, f64>, y: f64) -> (f64, Array1<f64>, Array1<f64>) {
        let sign = 2.0 * y - 1.0;
        let residual = z[0] - y;
        let [value, derivative, curvature] = match self.loss {
            Loss::Softmax => {
                let largest = z.fold(f64::NEG_INFINITY, |largest, &logit| largest.max(logit));
                let masses = z.mapv(|logit| (logit - largest).exp());
                let mut derivatives = &masses / masses.sum();
                let curvatures = derivatives.mapv(|p| p * (1.0 - p));
                derivatives[y as usize] -= 1.0;
                return (largest - z[y as usize] + masses.sum().ln(), derivatives, curvatures);
            }
            Loss::Logistic => {
                let error_probability = 1.0 / (1.0 + (sign * z[0]).exp());
                let value = (-sign * z[0]).max(0.0) + (-z[0].abs()).exp().ln_1p();
                [value, -sign * error_probability, error_probability * (1.0 - error_probability)]
            }
            Loss::SquaredHinge => {
                let slack = (1.0 - sign * z[0]).max(0.0);
                [slack * slack, -2.0 * sign * slack, 2.0 * f64::from(slack > 0.0)]
            }
            Loss::Huber => {
                let derivative = residual.clamp(-self.parameter, self.parameter);
                [
                    derivative * (residual - derivative / 2.0),
                    derivative,
                    f64::from(derivative == residual),
                ]
            }
            Loss::Poisson => {
                let constant = if y > 0.0 { y * y.ln() - y } else { 0.0 };
                [z[0].exp() - y * z[0] + constant, z[0].exp() - y, z[0].exp()]
            }
            Loss::Gamma => {
                let ratio = y * (-z[0]).exp();
                [ratio + z[0] - y.ln() - 1.0, 1.0 - ratio, ratio]
            }
            Loss::Tweedie => {
                let [a, b] = [2.0 - self.parameter, 1.0 - self.parameter];
                let rising = (a * z[0]).exp();
                let falling = if y > 0.0 { y * (b * z[0]).exp() } else { 0.0 };
                [
                    rising / a - falling / b + y.powf(a) / (a * b),
                    rising - falling,
                    a * rising - b * falling,
                ]
            }
            _ => [residual * residual / 2.0, residual, 1.0],
        };
        (value, Array1::from_elem(1, derivative), Array1::from_elem(1, curvature))
    }

    fn create_design(&self) -> Array2<f64> {
        let intercepts = Array2::from_elem((self.y.len(), 1), f64::from(self.has_intercept));
        concatenate![Axis(1), intercepts, self.x]
    }

    pub fn compute_cost(&self, parameters: &Parameters) -> f64 {
        let predictors = self.create_design().dot(&parameters.t());
        let rows = predictors
            .outer_iter()
            .zip(&self.y)
            .zip(&self.weights)
            .filter(|(_, weight)| **weight > 0.0);
        let total: f64 = rows.map(|((z, &y), weight)| weight * self.evaluate_row(z, y).0).sum();
        let coefficients = parameters.columns().into_iter().skip(1).flatten();
        let penalty: f64 =
            coefficients.map(|value| self.l2 / 2.0 * value * value + self.l1 * value.abs()).sum();
        Some(total / self.weights.sum() + penalty)
            .filter(|cost| !cost.is_nan())
            .unwrap_or(f64::INFINITY)
    }

    /// Newton's step with this `damping`, for each output on its own. Zeros that the L1 penalty holds stay.
    fn compute_step(&self, parameters: &Parameters, damping: f64) -> Parameters {
        let design = self.create_design();
        let shares = &self.weights / self.weights.sum();
        let mut derivatives = design.dot(&parameters.t());
        let mut curvatures = derivatives.clone();
        for row in 0..self.y.len() {
            let (_, mut derivative, mut curvature) =
                self.evaluate_row(derivatives.row(row), self.y[row]);
            for values in [&mut derivative, &mut curvature] {
                values.mapv_inplace(
                    |value| if shares[row] > 0.0 { shares[row] * value } else { 0.0 },
                );
            }
            derivatives.row_mut(row).assign(&derivative);
            curvatures.row_mut(row).assign(&curvature);
        }
        let mut step = derivatives.t().dot(&design);
        for (output, mut gradient) in step.outer_iter_mut().enumerate() {
            let mut hessian = (&design.t() * &curvatures.column(output)).dot(&design);
            for index in 1..gradient.len() {
                let value = parameters[[output, index]];
                gradient[index] += self.l2 * value;
                gradient[index] += if value == 0.0 {
                    -gradient[index].clamp(-self.l1, self.l1)
                } else {
                    self.l1.copysign(value)
                };
                if value == 0.0 && gradient[index] == 0.0 {
                    hessian.row_mut(index).fill(0.0);
                    hessian.column_mut(index).fill(0.0);
                }
                hessian[[index, index]] += self.l2;
            }
            hessian
                .diag_mut()
                .mapv_inplace(|value| if value > 0.0 { value * (1.0 + damping) } else { 1.0 });
            let solution = crate::support::solve(hessian, gradient.to_owned());
            gradient.assign(&-solution);
        }
        step
    }

    /// The best parameters that damped Newton steps reach from `parameters`. Their cost is at least J*.
    pub fn improve(&self, mut parameters: Parameters, max_step_count: usize) -> Parameters {
        let mut cost = self.compute_cost(&parameters);
        for _ in 0..max_step_count {
            let initial = parameters.clone();
            let initial_cost = cost;
            for damping in [1e-12, 1e-3] {
                let step = self.compute_step(&initial, damping);
                for length in (-6..=2).map(|exponent| 4f64.powi(exponent)) {
                    let mut trial = &initial + &step * length;
                    if self.l1 > 0.0 {
                        trial.zip_mut_with(&initial, |value, before| {
                            *value *= f64::from(*value * before >= 0.0)
                        });
                    }
                    let trial_cost = self.compute_cost(&trial);
                    if trial_cost < cost {
                        parameters = trial;
                        cost = trial_cost;
                    }
                }
            }
            if cost >= initial_cost * (1.0 - 1e-11) {
                break;
            }
        }
        parameters
    }

    /// The lowest cost that is found from `parameters`, and from the optimum without the `outlier_rows`.
    pub fn find_lowest_cost(&self, parameters: &Parameters, outlier_rows: &[usize]) -> f64 {
        const MAX_STEP_COUNT: usize = 25;
        let mut starts = vec![parameters.clone()];
        if !outlier_rows.is_empty() {
            let mut inliers = self.clone();
            outlier_rows.iter().for_each(|&row| inliers.weights[row] = 0.0);
            starts.push(inliers.improve(parameters.clone(), MAX_STEP_COUNT));
        }
        let costs =
            starts.into_iter().map(|start| self.compute_cost(&self.improve(start, MAX_STEP_COUNT)));
        costs.fold(f64::INFINITY, f64::min)
    }
}
