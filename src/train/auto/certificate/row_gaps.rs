//! The duality gap, summed row by row in f64.
//!
//! The rows of a sample, which is a fraction c of all, get the dual values ℓ′(zᵢ) + ℓ″(zᵢ)·xᵢ·d/c, clamped
//! to the conjugate's domain. The other rows keep ℓ′(zᵢ) and have no gap. Each read of the sample measures
//! the residual of the dual constraint, and L-BFGS refines d until the penalty can absorb what is left or
//! it is at the rounding level. So the preconditioner may be stale, damped, in f32 or diagonal.

use ndarray::{Array1, ArrayRef1};

use super::Certificate;
use super::penalty_gap::compute_penalty_gap;
use super::sample::Sample;
use crate::coordinates::Point;
use crate::data::Rows;
use crate::error::Result;
use crate::loss::MAX_SMOOTH_STEP;
use crate::solver::Lbfgs;
use crate::train::objective::Objective;
use crate::train::outcome::Goal;

/// A read that leaves more than this fraction of the least squared residual so far is a stall. Refinement
/// stops once the stalls in a row exceed one for each `READS_PER_STALL` of the limit.
const PROGRESS_RATIO: f64 = 0.9;
const READS_PER_STALL: usize = 8;
/// A function that multiplies a gradient by an estimate of H⁻¹.
type Preconditioner<'a> = &'a dyn Fn(&ArrayRef1<f64>) -> Array1<f64>;

/// How a strategy corrects the dual values.
pub(in crate::train::auto) struct Correction<'a> {
    /// The rows whose dual values change.
    pub rows: &'a Rows,
    /// The first d. Under an L1 penalty, θ + d has the signs that the refinement keeps.
    pub step: Array1<f64>,
    /// It is 0 for the indices that d must not change. With `None`, d changes only the intercepts.
    pub preconditioner: Option<Preconditioner<'a>>,
    /// Whether the preconditioner is a Hessian that resolves every direction.
    pub is_regular: bool,
    /// The indices of a block that take part in a linear dependence, in ascending order.
    pub collinear_indices: &'a [usize],
    pub max_read_count: usize,
}

impl Certificate {
    /// Refines the `correction` until the duality gap at `point` meets the `goal`, or cannot.
    pub(in crate::train::auto) fn from_row_gaps(
        objective: &Objective<'_>,
        goal: Goal,
        point: &Point,
        correction: Correction<'_>,
    ) -> Result<Option<Self>> {
        let sample = Sample::new(objective, point, correction.rows)?;
        let penalties = objective.tile(&objective.coordinates.penalties);
        let signs =
            (&point.position + &correction.step).mapv(|x| if x == 0.0 { 0.0 } else { x.signum() });
        let l1_gradient = objective.tile(&objective.coordinates.l1) * signs;
        let mut step = correction.step.clone();
        let mut lbfgs = Lbfgs::default();
        let mut previous: Option<Point> = None;
        let mut min_residual = f64::INFINITY;
        let mut stall_count = 0;
        for _ in 0..correction.max_read_count {
            let sums = sample.read(&step)?;
            let row_gap = sums.gap / objective.rows() as f64;
            let loss_gradient = sample.compute_loss_gradient(&sums);
            let mut allowances = sample.compute_allowances(
                &sums,
                correction.is_regular,
                correction.collinear_indices,
            );
            let intercept_gap =
                sample.absorb_intercept_residual(&sums, loss_gradient[0], &mut allowances);
            let gap = row_gap
                + intercept_gap
                + compute_penalty_gap(objective, point, &loss_gradient, &allowances);
            if let Some(certificate) = Self::from_gap(objective, goal, point.cost, gap) {
                let is_interior = correction.is_regular && sums.max_step <= MAX_SMOOTH_STEP;
                return Ok(Some(Self { is_interior, ..certificate }));
            }
            // Refinement corrects further, so the rows' part of the gap will not fall.
            if Self::from_gap(objective, goal, point.cost, row_gap).is_none() {
                break;
            }
            let residual = loss_gradient + &penalties * (&point.position + &step) + &l1_gradient;
            let current = Point { position: step, cost: 0.0, gradient: residual };
            previous.inspect(|previous| lbfgs.remember(previous, &current));
            let precondition = |gradient: &ArrayRef1<f64>| match correction.preconditioner {
                Some(precondition) => precondition(gradient),
                None => sample.precondition_intercepts(&sums, gradient),
            };
            let calibration = lbfgs.calibration(precondition);
            let direction = lbfgs.direction(&current.gradient, |g| precondition(g) * calibration);
            let residual_size = precondition(&current.gradient).dot(&current.gradient);
            stall_count =
                if residual_size < PROGRESS_RATIO * min_residual { 0 } else { stall_count + 1 };
            min_residual = min_residual.min(residual_size);
            if residual_size == 0.0 || stall_count > correction.max_read_count / READS_PER_STALL {
                break;
            }
            step = direction + &current.position;
            previous = Some(current);
        }
        Ok(None)
    }
}
