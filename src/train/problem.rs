//! What is minimised, and what is known of it before any coefficient moves.

use super::objective::{Engine, Reads};
use crate::backend::Block;
use crate::data::{Frame, Rows, Scaling};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::loss::{Criterion, Loss};

/// A smaller class frequency has lost half of its digits if it is computed as a difference.
const MIN_RESOLVED_FREQUENCY: f64 = 1e-8;
/// The frequency of a class that has no rows.
const MIN_FREQUENCY: f64 = 1e-40;

/// What is minimised, in the user's terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub loss: Loss,
    /// Tweedie's power, or Huber's δ.
    pub parameter: f64,
    pub l2: f64,
    pub l1: f64,
    /// Whether the penalties act on standardised coefficients.
    pub scaled: bool,
    pub intercept: bool,
    /// The constant feature column whose coefficient reports the intercept, if the user asked for none.
    pub intercept_column: Option<usize>,
}

impl Problem {
    pub fn is_penalised(&self) -> bool {
        self.l2 > 0.0 || self.l1 > 0.0
    }

    /// The same problem on data with this `frame`. A penalty on standardised coefficients is 0 for a constant
    /// column, so where there is no intercept, the first such column that is not 0 is one.
    pub fn adapt_to_frame(self, frame: &Frame) -> Self {
        let is_constant = |scaling: &Scaling| scaling.constant && scaling.centre != 0.0;
        let intercept_column = match self.scaled && !self.intercept {
            true => frame.features.iter().position(is_constant),
            false => None,
        };
        Self { intercept: self.intercept || intercept_column.is_some(), intercept_column, ..self }
    }
}

/// A loss on a data set, with the model that has no coefficients. It serves every penalty.
#[derive(Clone, Debug)]
pub(super) struct Baseline {
    pub criterion: Criterion,
    /// How the user's z follows from a back end's.
    pub output: Scaling,
    /// What turns a solver's curvature by z into the user's.
    pub curvature_unit: f64,
    /// The best z of each output with all coefficients 0, and the cost there.
    pub start: Vec<f64>,
    pub start_cost: f64,
    /// J₀, the cost with the intercept alone, which tolerances refer to.
    pub null_cost: f64,
    /// The loss's curvature at the start, for each output.
    pub curvatures: Vec<f64>,
    /// For Huber loss, a distance from the median target that most rows are within.
    pub typical_residual: f64,
    /// Whether the loss is never negative. Only a custom one can be.
    pub is_nonnegative: bool,
    /// For a custom loss, the mean magnitude of a row's loss at the start.
    pub typical_loss: f64,
}

impl Baseline {
    /// Only the units, which take no pass to find.
    pub fn units(frame: &Frame, Problem { loss, parameter, .. }: Problem) -> Self {
        let (criterion, output) = (frame.criterion(loss, parameter), frame.output(loss));
        let curvature_unit = if loss.has_log_link() {
            ((2.0 - criterion.parameter) * output.centre).exp()
        } else {
            1.0
        };
        Self {
            criterion,
            output,
            curvature_unit,
            start: Vec::new(),
            start_cost: 0.0,
            null_cost: 0.0,
            curvatures: Vec::new(),
            typical_residual: 0.0,
            is_nonnegative: true,
            typical_loss: 0.0,
        }
    }

    pub fn new(data: &Dataset<'_>, problem: Problem, reads: &Reads) -> Result<Self> {
        let (frame, loss) = (data.frame(), problem.loss);
        let mut baseline = Self::units(frame, problem);
        let Self { criterion, output, .. } = baseline;
        let (engine, backend) = if data.holding.resident {
            (Engine::Fast, &data.fast)
        } else {
            (Engine::Exact, &data.exact)
        };
        // The mean loss at some constant z, and its slope by each.
        let at = |z: &[f64]| {
            reads.count(
                engine,
                if data.holding.resident || data.holding.streamed { frame.rows() } else { 0 },
            );
            let (sums, rows) = (backend.constant_sums(criterion, z)?, frame.rows() as f64);
            Ok((
                sums[0].loss / rows,
                sums.iter().map(|sums| sums.gradient[0] / rows).collect::<Vec<_>>(),
            ))
        };
        let (targets, has_offsets) = (frame.targets, frame.largest_offset > 0.0);
        // The mean of a class that has next to no weight is mostly rounding error.
        let is_class_rare =
            loss == Loss::Logistic && targets.mean.min(1.0 - targets.mean) < MIN_RESOLVED_FREQUENCY;
        let known = loss
            .best_constant(targets.mean, targets.deviation)
            .filter(|_| !has_offsets && !is_class_rare);
        let (best, least) = match known {
            Some((z, cost)) => (vec![z], cost),
            None if loss == Loss::Softmax => {
                fit_class_frequencies(frame.outputs, |z| Ok(at(z)?.1))?
            }
            None if loss.has_log_link() && !has_offsets => {
                let z = (criterion.centre + criterion.scale * targets.mean).max(1e-15).ln();
                (vec![z], at(&[z])?.0)
            }
            None => {
                let mut first = if loss.is_of_residuals() { targets.mean } else { 0.0 };
                if loss == Loss::Huber {
                    let median;
                    (median, baseline.typical_residual) =
                        locate_targets(&gather_labels(data)?, criterion);
                    // The mean is nearer to the optimum than a sample's median, unless outliers have moved it.
                    if (first - median).abs() > baseline.typical_residual {
                        first = median;
                    }
                }
                let unit = baseline.get_predictor_unit();
                lowest(first, unit, backend.precision().epsilon(), |z| {
                    at(&[z]).map(|(cost, slopes)| (cost, slopes[0]))
                })?
            }
        };
        let zero = vec![-output.centre / output.scale; frame.outputs];
        let (start, start_cost) = match loss {
            _ if problem.intercept => (best, least),
            // Squared loss adds the variance to the loss at the mean. Logistic loss at 0 is ln 2.
            Loss::Squared if known.is_some() => {
                (zero.clone(), criterion.at(zero[0], targets.mean).value + least)
            }
            Loss::Logistic if known.is_some() => (zero, std::f64::consts::LN_2),
            _ => (zero.clone(), at(&zero)?.0),
        };
        let mut curvatures = start.clone();
        match loss {
            Loss::Softmax => {
                crate::loss::softmax::probabilities(&mut curvatures);
                curvatures.iter_mut().for_each(|share| *share *= 1.0 - *share);
            }
            Loss::Logistic if has_offsets => curvatures[0] = targets.deviation.powi(2),
            Loss::Logistic | Loss::Custom(_) => {
                curvatures[0] = criterion.at(start[0], targets.mean).curvature.max(1e-300)
            }
            _ => curvatures[0] = loss.largest_curvature().unwrap_or(1.0),
        }
        if let Loss::Custom(_) = loss {
            baseline.inspect_custom_loss(&gather_labels(data)?, start[0])?;
        }
        // A constant target makes J₀ 0, so it is kept above the rounding of the cost at the start.
        let min_null_cost = (1e-14 * start_cost).max(if loss.has_log_link() { 1e-14 } else { 0.0 });
        let null_cost = if baseline.is_nonnegative { least.max(min_null_cost) } else { least };
        Ok(Self { start, start_cost, null_cost, curvatures, ..baseline })
    }

    /// The size of an ordinary row's z or target. It is 1, unless huge targets have set their unit.
    pub fn get_predictor_unit(&self) -> f64 {
        /// Ordinary targets reach about this many typical residuals.
        const RESIDUALS_PER_UNIT: f64 = 10.0;
        match self.criterion.loss {
            Loss::Huber => {
                (RESIDUALS_PER_UNIT * (self.criterion.parameter + self.typical_residual)).min(1.0)
            }
            _ => 1.0,
        }
    }

    /// Finds out from a `sample` whether the loss can be negative, and how large it is at z = `start`.
    fn inspect_custom_loss(&mut self, sample: &Block, start: f64) -> Result<()> {
        /// A minimum below 0 by less than this fraction of the loss at the start is rounding error.
        const NEGLIGIBLE_FRACTION: f64 = 1e-13;
        let evaluate = |z: f64, target: f64| self.criterion.at(z, target);
        let losses = sample.targets.mapv(|target| evaluate(start, target).value.abs());
        self.typical_loss = losses.mean().unwrap_or(0.0);
        for &target in &sample.targets {
            let at = |z: f64| Ok((evaluate(z, target).value, evaluate(z, target).slope));
            if lowest(start, 1.0, f64::EPSILON, at)?.1 < -NEGLIGIBLE_FRACTION * self.typical_loss {
                self.is_nonnegative = false;
                break;
            }
        }
        Ok(())
    }

    /// The same without the rows of `fold`, which leaves this `share` of the weight. Back ends still
    /// divide by all of it, so the unit of cost makes up for that.
    pub fn without(&self, fold: u8, share: f64) -> Self {
        Self {
            criterion: Criterion { fold, ..self.criterion },
            curvature_unit: self.curvature_unit / share,
            start_cost: self.start_cost * share,
            null_cost: self.null_cost * share,
            typical_loss: self.typical_loss * share,
            curvatures: self.curvatures.iter().map(|curvature| curvature * share).collect(),
            ..self.clone()
        }
    }
}

/// The labels of a sample of rows.
fn gather_labels(data: &Dataset<'_>) -> Result<Block> {
    const MAX_ROW_COUNT: usize = 1024;
    const MIN_ROW_COUNT: usize = 64;
    /// Some back ends read whole rows, so wide data gets fewer.
    const MAX_VALUE_COUNT: usize = 1 << 18;
    let row_count =
        (MAX_VALUE_COUNT / (data.frame().stored as usize + 1)).clamp(MIN_ROW_COUNT, MAX_ROW_COUNT);
    data.exact.gather(&Rows::sample(data.rows(), row_count, 0))
}

/// The median of the `sample`'s targets less their offsets, and the median of their other distances from it.
pub(super) fn locate_targets(sample: &Block, criterion: Criterion) -> (f64, f64) {
    let select_median = |mut values: Vec<f64>| match values.len() {
        0 => 0.0,
        count => *values.select_nth_unstable_by((count - 1) / 2, f64::total_cmp).1,
    };
    let targets = &sample.targets - sample.offsets(criterion);
    let median = select_median(targets.to_vec());
    let distances = targets.iter().map(|target| (target - median).abs());
    (median, select_median(distances.filter(|&distance| distance > 0.0).collect()))
}

/// The best z of softmax and its cost. A class's derivative is its probability less its frequency.
fn fit_class_frequencies(
    class_count: usize,
    compute_derivatives: impl Fn(&[f64]) -> Result<Vec<f64>>,
) -> Result<(Vec<f64>, f64)> {
    /// A logit that leaves the other classes a probability of exactly 0.
    const CERTAIN_LOGIT: f64 = 1e3;
    let mut logits = vec![0.0; class_count];
    let uniform = 1.0 / class_count as f64;
    let mut frequencies: Vec<f64> =
        compute_derivatives(&logits)?.iter().map(|derivative| uniform - derivative).collect();
    let top =
        (0..class_count).fold(0, |top, k| if frequencies[k] > frequencies[top] { k } else { top });
    if frequencies.iter().any(|&frequency| frequency < MIN_RESOLVED_FREQUENCY) {
        logits[top] = CERTAIN_LOGIT;
        frequencies = compute_derivatives(&logits)?.iter().map(|derivative| -derivative).collect();
    }
    frequencies[top] = 0.0;
    let log_top = (-frequencies.iter().sum::<f64>()).ln_1p();
    let mut logarithms: Vec<f64> =
        frequencies.iter().map(|frequency| frequency.max(MIN_FREQUENCY).ln()).collect();
    logarithms[top] = log_top;
    let mean = logarithms.iter().sum::<f64>() * uniform;
    let entropy = logarithms.iter().map(|logarithm| -logarithm * logarithm.exp()).sum();
    Ok((logarithms.iter().map(|logarithm| logarithm - mean).collect(), entropy))
}

/// The lowest point of a convex function, and its value, by the Illinois method on its slope. The search
/// starts with steps of one `unit`, and resolves z relative to that.
fn lowest(
    first: f64,
    unit: f64,
    epsilon: f64,
    at: impl Fn(f64) -> Result<(f64, f64)>,
) -> Result<(Vec<f64>, f64)> {
    let ((mut cost, mut slope), mut z) = (at(first)?, first);
    // The latest point on the other side of the lowest, once there is one.
    let (mut other, mut stride) = (None::<(f64, f64)>, unit);
    for _ in 0..100 {
        let next = match other {
            None => z - f64::copysign(stride, slope),
            Some((far, steep))
                if (far - z).abs() > unit && !(1e-3..1e3).contains(&(steep / slope).abs()) =>
            {
                z.midpoint(far)
            }
            Some((far, steep)) => z + (far - z) * slope / (slope - steep),
        };
        if slope == 0.0 || !next.is_finite() {
            break;
        }
        if (next - z).abs() <= (4.0 * epsilon).max(1e-10) * (unit + z.abs()) {
            return Ok((vec![next], cost));
        }
        let reached = at(next)?;
        other = if (reached.1 > 0.0) == (slope > 0.0) {
            other.map(|(far, steep)| (far, 0.5 * steep))
        } else {
            Some((z, slope))
        };
        ((cost, slope), z, stride) = (reached, next, 2.0 * stride);
    }
    Ok((vec![z], cost))
}
