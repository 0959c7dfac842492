//! The dual side of the losses: their derivatives' domains and their Fenchel–Young gaps.
//!
//! A loss is a linear function of z plus at most two convex [`Term`]s. For a term f with the conjugate
//! f*, the gap at a predictor z and a dual value a is f(z) + f*(a) − a·z. It is never negative, and it is
//! 0 only at a = f′(z). The gaps of a row's terms add up to at least the gap of its loss, so Tweedie loss,
//! whose conjugate has no closed form, is two exponential terms.

use super::{Criterion, CustomLoss, Loss, logistic};

/// A convex function of one predictor z whose conjugate has a closed form.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Term {
    /// The function with the derivative `curvature`·(z − `centre`), clamped to `domain`. An infinite
    /// curvature makes it piecewise linear, as the L1 penalty is.
    Quadratic { centre: f64, curvature: f64, domain: [f64; 2] },
    /// exp(`rate`·z + `shift`) / |`rate`|.
    Exponential { rate: f64, shift: f64 },
    /// Logistic loss for a `target` of 0 or 1.
    Logistic { target: f64 },
}

/// A value in the domain of a term's conjugate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dual {
    pub value: f64,
    /// The distances to the lower and the upper end of the domain. They are stored, because a distance
    /// can be far below the rounding error of `value`.
    pub distances: [f64; 2],
}

/// A loss of one predictor, as `linear_coefficient`·z plus its `terms`, up to a constant.
pub(crate) struct Decomposition {
    pub linear_coefficient: f64,
    pub terms: [Option<Term>; 2],
}

/// One row's dual value for one output, after a linear correction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CorrectedDual {
    /// The loss's derivative and its true curvature, before the correction.
    pub derivative: f64,
    pub curvature: f64,
    /// The dual value minus `derivative`.
    pub change: f64,
    /// An upper bound on the Fenchel–Young gap at the corrected value.
    pub gap: f64,
    /// A further step, in either direction, that is known to keep the dual value in its domain.
    pub safe_step: f64,
}

/// Up to this step, the dual value of a smooth term is far from the ends of its domain.
pub(crate) const MAX_SMOOTH_STEP: f64 = 0.25;

/// A domain without ends.
pub(crate) const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// m·ln(m/m₀) − m + m₀ for the `mass` m and m₀ = exp(`log_reference`), without cancellation near m₀.
fn compute_relative_entropy(mass: f64, log_reference: f64) -> f64 {
    if mass <= 0.0 {
        return log_reference.exp();
    }
    let log_ratio = log_reference - mass.ln();
    if log_ratio.abs() < 1e-4 {
        mass * log_ratio * log_ratio * (0.5 + log_ratio / 6.0 + log_ratio * log_ratio / 24.0)
    } else if log_ratio < 1.0 {
        mass * (log_ratio.exp_m1() - log_ratio)
    } else {
        log_reference.exp() - mass * (1.0 + log_ratio)
    }
}

impl Term {
    /// The term of one class of softmax, whose predictor is the logarithm of its probability.
    pub const CLASS_PROBABILITY: Self = Self::Exponential { rate: 1.0, shift: 0.0 };

    /// The closure of the range of the derivative, which is the domain of the conjugate.
    pub fn get_domain(self) -> [f64; 2] {
        match self {
            Self::Quadratic { domain, .. } => domain,
            Self::Exponential { rate, .. } if rate > 0.0 => [0.0, f64::INFINITY],
            Self::Exponential { .. } => [f64::NEG_INFINITY, 0.0],
            Self::Logistic { target } => [-target, 1.0 - target],
        }
    }

    fn create_dual(self, value: f64) -> Dual {
        let [low, high] = self.get_domain();
        Dual { value, distances: [value - low, high - value] }
    }

    /// The dual value at `distance` from the lower (`side` 0) or upper (`side` 1) end of the domain.
    pub fn create_dual_at_distance(self, side: usize, distance: f64) -> Dual {
        let [low, high] = self.get_domain();
        let remainder = high - low - distance;
        match side {
            0 => Dual { value: low + distance, distances: [distance, remainder] },
            _ => Dual { value: high - distance, distances: [remainder, distance] },
        }
    }

    /// f′(z) and f″(z).
    #[inline(always)]
    pub fn differentiate(self, z: f64) -> (Dual, f64) {
        match self {
            Self::Quadratic { centre, curvature, domain: [low, high] } => {
                let unclamped = if z == centre { 0.0 } else { curvature * (z - centre) };
                let value = unclamped.clamp(low, high);
                (self.create_dual(value), if value == unclamped { curvature } else { 0.0 })
            }
            Self::Exponential { rate, shift } => {
                let mass = (rate * z + shift).exp();
                (self.create_dual(mass.copysign(rate)), rate.abs() * mass)
            }
            Self::Logistic { .. } => {
                let odds = (-z.abs()).exp();
                let smaller_probability = odds / (1.0 + odds);
                let dual = self.create_dual_at_distance(usize::from(z > 0.0), smaller_probability);
                (dual, smaller_probability / (1.0 + odds))
            }
        }
    }

    /// The z with f′(z) = `dual`, and 1/f″ there. `dual` is in the interior of the domain.
    pub fn invert_derivative(self, dual: Dual) -> (f64, f64) {
        match self {
            Self::Quadratic { centre, curvature, .. } => {
                (centre + dual.value / curvature, curvature.recip())
            }
            Self::Exponential { rate, shift } => {
                ((dual.value.abs().ln() - shift) / rate, (rate * dual.value).recip())
            }
            Self::Logistic { .. } => {
                let [positive, negative] = dual.distances;
                ((positive / negative).ln(), positive.recip() + negative.recip())
            }
        }
    }

    /// `dual` + `change`, clamped to the domain. The result is derived from whichever of the value and
    /// the two distances is smallest, since that one has the least rounding error.
    pub fn shift_dual(self, dual: Dual, change: f64) -> Dual {
        let value = dual.value + change;
        let distances = [dual.distances[0] + change, dual.distances[1] - change];
        let nearer_side = usize::from(distances[1] < distances[0]);
        if distances[nearer_side] <= value.abs() {
            self.create_dual_at_distance(nearer_side, distances[nearer_side].max(0.0))
        } else {
            self.create_dual(value)
        }
    }

    /// f(z) + f*(a) − a·z for a = `dual`.
    pub fn compute_gap(self, z: f64, dual: Dual) -> f64 {
        match self {
            Self::Quadratic { centre, curvature, .. } => {
                let derivative = self.differentiate(z).0.value;
                let mean_residual = derivative.midpoint(dual.value) / curvature;
                (derivative - dual.value) * (z - centre - mean_residual)
            }
            Self::Exponential { rate, shift } => {
                compute_relative_entropy(dual.value.abs(), rate * z + shift) / rate.abs()
            }
            Self::Logistic { .. } => {
                // The loss of a target is minus the logarithm of its probability.
                compute_relative_entropy(dual.distances[0], -logistic::at(z, 1.0).value)
                    + compute_relative_entropy(dual.distances[1], -logistic::at(z, 0.0).value)
            }
        }
    }

    /// Moves the dual value from f′(z) by f″(z)·`step`, as far as the domain allows.
    #[inline(always)]
    fn correct_dual(self, z: f64, step: f64) -> CorrectedDual {
        let (derivative, curvature) = self.differentiate(z);
        let [below, above] = derivative.distances;
        let change = (curvature * step).max(-below).min(above);
        let (gap, safe_step) = match self {
            _ if curvature == 0.0 => (0.0, f64::INFINITY),
            Self::Quadratic { .. } => (
                0.5 * change * change / curvature,
                (below + change).min(above - change) / curvature,
            ),
            // The gap is ½·f″·step² to within a factor 1 + |step|, and that takes no logarithm.
            _ if step.abs() <= MAX_SMOOTH_STEP => {
                (0.5 * change * step * (1.0 + step.abs()), MAX_SMOOTH_STEP)
            }
            _ => (self.compute_gap(z, self.shift_dual(derivative, change)), 0.0),
        };
        CorrectedDual { derivative: derivative.value, curvature, change, gap, safe_step }
    }
}

impl Criterion {
    /// The terms of the loss at a stored `target`. Softmax and custom losses have none.
    #[inline(always)]
    pub fn decompose(self, target: f64) -> Option<Decomposition> {
        let quadratic = |centre, curvature, domain| Term::Quadratic { centre, curvature, domain };
        let term = match self.loss {
            Loss::Squared => quadratic(target, 1.0, UNBOUNDED),
            Loss::Huber => quadratic(target, 1.0, [-self.parameter, self.parameter]),
            Loss::SquaredHinge if target == 1.0 => quadratic(1.0, 2.0, [f64::NEG_INFINITY, 0.0]),
            Loss::SquaredHinge => quadratic(-1.0, 2.0, [0.0, f64::INFINITY]),
            Loss::Logistic => Term::Logistic { target },
            Loss::Poisson | Loss::Gamma | Loss::Tweedie => {
                return Some(decompose_tweedie(self.centre + self.scale * target, self.parameter));
            }
            Loss::Softmax | Loss::Hinge | Loss::Custom(_) => return None,
        };
        Some(Decomposition { linear_coefficient: 0.0, terms: [Some(term), None] })
    }

    /// Writes to `duals` one row's dual values ℓ′(z) + ℓ″(z)·`steps`, clamped to the domain of the
    /// conjugate. Each slice has one entry per output, and `predictors` is overwritten.
    #[inline]
    pub fn correct_duals(
        self,
        predictors: &mut [f64],
        steps: &[f64],
        target: f64,
        duals: &mut [CorrectedDual],
    ) {
        if self.loss == Loss::Softmax {
            return correct_softmax_duals(predictors, steps, target as usize, duals);
        }
        if let Loss::Custom(loss) = self.loss {
            let target = self.centre + self.scale * target;
            duals[0] = correct_custom_dual(loss, predictors[0], steps[0], target);
            return;
        }
        let decomposition = self.decompose(target).expect("the default solver refuses hinge loss");
        let mut total = CorrectedDual {
            derivative: decomposition.linear_coefficient,
            safe_step: f64::INFINITY,
            ..Default::default()
        };
        for term in decomposition.terms.into_iter().flatten() {
            let dual = term.correct_dual(predictors[0], steps[0]);
            total.derivative += dual.derivative;
            total.curvature += dual.curvature;
            total.change += dual.change;
            total.gap += dual.gap;
            total.safe_step = total.safe_step.min(dual.safe_step);
        }
        duals[0] = total;
    }
}

/// The derivative of Tweedie loss is exp((2 − `power`)·z) − `target`·exp((1 − `power`)·z).
fn decompose_tweedie(target: f64, power: f64) -> Decomposition {
    let rising = (power < 2.0).then_some(Term::Exponential { rate: 2.0 - power, shift: 0.0 });
    let falling = (power > 1.0 && target > 0.0)
        .then(|| Term::Exponential { rate: 1.0 - power, shift: target.ln() });
    let linear_coefficient = match power {
        1.0 => -target,
        2.0 => 1.0,
        _ => 0.0,
    };
    Decomposition { linear_coefficient, terms: [rising, falling] }
}

/// Replaces one row's softmax predictors by the logarithms of its probabilities, and returns the index
/// of the largest.
pub(crate) fn normalize_logits(logits: &mut [f64]) -> usize {
    let top = (0..logits.len()).fold(0, |top, k| if logits[k] > logits[top] { k } else { top });
    let largest = logits[top];
    logits.iter_mut().for_each(|logit| *logit -= largest);
    let others: f64 = (0..logits.len()).filter(|&k| k != top).map(|k| logits[k].exp()).sum();
    let log_total = others.ln_1p();
    logits.iter_mut().for_each(|logit| *logit -= log_total);
    top
}

/// The dual values are q − [k = `class`] for the probabilities qₖ = pₖ·(1 + stepₖ − Σ p·step), and the gap
/// is the relative entropy of q and p.
fn correct_softmax_duals(
    logits: &mut [f64],
    steps: &[f64],
    class: usize,
    duals: &mut [CorrectedDual],
) {
    // Steps are taken relative to the top class, whose 1 − p can be far below rounding.
    let top = normalize_logits(logits);
    let mut mean_step = 0.0;
    for (k, dual) in duals.iter_mut().enumerate() {
        dual.derivative = logits[k].exp();
        mean_step += dual.derivative * (steps[k] - steps[top]);
    }
    // Clamping a probability at 0 raises the sum above 1, so all of them are scaled back.
    let mut clamped_mass = 0.0;
    for (k, dual) in duals.iter_mut().enumerate() {
        let change = dual.derivative * (steps[k] - steps[top] - mean_step);
        dual.change = change.max(-dual.derivative);
        clamped_mass += dual.change - change;
    }
    for (dual, &log_probability) in duals.iter_mut().zip(&*logits) {
        let probability = dual.derivative;
        dual.change -= (probability + dual.change) * clamped_mass / (1.0 + clamped_mass);
        dual.gap = compute_relative_entropy(probability + dual.change, log_probability);
        dual.curvature = probability * (1.0 - probability);
    }
    duals[class].derivative = 0.0;
    duals[class].change = 0.0;
    duals[class].derivative = -duals.iter().map(|dual| dual.derivative).sum::<f64>();
    duals[class].change = -duals.iter().map(|dual| dual.change).sum::<f64>();
}

/// A custom loss has no conjugate. But if ℓ′(z + t) − ℓ′(z) reaches a change Δ, then ℓ′(z) + Δ is in
/// the domain, and by convexity the gap is at most Δ·t. If no t is found, the change stops at the last
/// derivative that was tried, where the gap is the Bregman divergence.
fn correct_custom_dual(loss: &CustomLoss, z: f64, step: f64, target: f64) -> CorrectedDual {
    /// The multiples of `step` that are tried as t.
    const STEP_MULTIPLES: [f64; 4] = [1.25, 4.0, 32.0, 1024.0];
    /// Over a shorter t, relative to z, a difference of derivatives is mostly rounding error.
    const MIN_RESOLVED_DISTANCE: f64 = 1e-7;

    let [value, derivative, curvature] = (loss.at)(z, target);
    let change = curvature * step;
    let mut dual = CorrectedDual { derivative, curvature, ..Default::default() };
    if change == 0.0 {
        return dual;
    }
    for distance in STEP_MULTIPLES.map(|multiple| multiple * step) {
        let [end_value, end_derivative, end_curvature] = (loss.at)(z + distance, target);
        let reached_change = if distance.abs() > MIN_RESOLVED_DISTANCE * z.abs().max(1.0) {
            end_derivative - derivative
        } else {
            curvature.min(end_curvature) * distance
        };
        if reached_change / change >= 1.0 {
            return CorrectedDual { change, gap: change * distance, ..dual };
        }
        dual.change = reached_change;
        dual.gap = value - end_value + end_derivative * distance;
    }
    dual
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loss::softmax;

    /// exp(z) − y·z, which is negative near its minimum for y > e.
    static POISSON_LIKELIHOOD: CustomLoss = CustomLoss {
        name: "poisson-likelihood",
        at: |z, y| [z.exp() - y * z, z.exp() - y, z.exp()],
        wgsl: "",
        predict: f64::exp,
        accepts: |y| y >= 0.0,
    };

    fn correct(criterion: Criterion, z: &[f64], steps: &[f64], target: f64) -> Vec<CorrectedDual> {
        let mut duals = vec![CorrectedDual::default(); z.len()];
        criterion.correct_duals(&mut z.to_vec(), steps, target, &mut duals);
        duals
    }

    #[test]
    fn scalar_gaps_bound_the_conjugate_found_by_grid_search() {
        let losses = Loss::ALL.into_iter().chain([Loss::Custom(&POISSON_LIKELIHOOD)]);
        for loss in losses.filter(|loss| !matches!(loss, Loss::Softmax | Loss::Hinge)) {
            let criterion = Criterion::new(loss, 1.3);
            let targets = if loss.has_classes() { [0.0, 1.0] } else { [0.0, 4.5] };
            let valid_targets = targets.into_iter().filter(|&y| loss.refusal(y).is_none());
            for (target, z) in valid_targets.flat_map(|y| [-2.5, -0.3, 0.9, 4.0].map(|z| (y, z))) {
                for step in [-7.0, -0.9, -0.25, -0.05, 0.05, 0.25, 0.9, 7.0] {
                    let dual = correct(criterion, &[z], &[step], target)[0];
                    let at_z = criterion.at(z, target);
                    assert!((dual.derivative - at_z.slope).abs() < 1e-12, "{loss:?}");
                    // The gap is the supremum over t of a·t − ℓ(z + t) + ℓ(z).
                    let value = dual.derivative + dual.change;
                    let expected = (-40_000..40_000)
                        .map(|index| 1e-3 * f64::from(index))
                        .map(|t| value * t - criterion.at(z + t, target).value + at_z.value)
                        .fold(0.0, f64::max);
                    let case = format!("{loss:?}, y = {target}, z = {z}, step = {step}");
                    assert!(dual.gap >= expected - 1e-9, "{case}: {} < {expected}", dual.gap);
                    if !matches!(loss, Loss::Tweedie | Loss::Custom(_)) {
                        assert!(
                            dual.gap <= 1.4 * expected + 1e-4,
                            "{case}: {} > {expected}",
                            dual.gap
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn softmax_gap_equals_the_conjugate_found_by_grid_search() {
        let criterion = Criterion { outputs: 3, ..Criterion::new(Loss::Softmax, 0.0) };
        let z = [0.4, -1.0, 1.5];
        let compute_loss = |t: [f64; 2]| softmax::at(&mut [z[0] + t[0], z[1] + t[1], z[2]], 1.0);
        // The second correction clamps the first probability at 0.
        for steps in [[0.3, -0.2, 0.1], [-5.0, 1.0, 0.0]] {
            let duals = correct(criterion, &z, &steps, 1.0);
            let values: Vec<f64> = duals.iter().map(|dual| dual.derivative + dual.change).collect();
            assert!(values.iter().sum::<f64>().abs() < 1e-15 && values[0] >= 0.0);
            let grid = |range: std::ops::Range<i32>| range.map(|index| 0.02 * f64::from(index));
            let expected = grid(-1000..100)
                .flat_map(|first| grid(-100..100).map(move |second| [first, second]))
                .map(|t| values[0] * t[0] + values[1] * t[1] - compute_loss(t))
                .fold(f64::NEG_INFINITY, f64::max)
                + compute_loss([0.0; 2]);
            let actual: f64 = duals.iter().map(|dual| dual.gap).sum();
            assert!((-1e-12..1e-4).contains(&(actual - expected)), "{actual} for {expected}");
        }
    }

    #[test]
    fn inverted_derivative_keeps_tiny_distances() {
        let terms = [Term::Logistic { target: 1.0 }, Term::Exponential { rate: -0.5, shift: 2.0 }];
        for (term, z) in terms.into_iter().flat_map(|term| [-80.0, 0.3, 80.0].map(|z| (term, z))) {
            let (dual, curvature) = term.differentiate(z);
            let (actual, inverse_curvature) = term.invert_derivative(term.shift_dual(dual, 0.0));
            assert!((actual - z).abs() < 1e-12, "{term:?} at {z}: {actual}");
            assert!((curvature * inverse_curvature - 1.0).abs() < 1e-12, "{term:?} at {z}");
        }
    }
}
