//! Conjugate gradients, for ridge regression on wide sparse data. Beside such a cheap pass, the memory
//! of L-BFGS would take most of the time.
//!
//! The cost is quadratic, so H·d = (∇J(p + t·d) − ∇J(p)) / t for any p and t. A long t keeps the
//! difference's digits. The point is carried along by those products, and measured again after each
//! run, so f32 passes refine it to f64's accuracy.

use ndarray::{Array1, ArrayRef1};

use super::walk::Walk;
use crate::backend::Precision;
use crate::error::Result;
use crate::train::monitor::Monitor;
use crate::train::objective::Engine;

/// Moves the `walk` until its `excess`, the gap over the gap that is allowed, is at most 1, or runs stop
/// helping. It ends on a measured point.
pub(super) fn approach(
    walk: &mut Walk<'_>,
    precondition: impl Fn(&ArrayRef1<f64>) -> Array1<f64>,
    excess: impl Fn(&Walk<'_>) -> f64,
    monitor: &mut Monitor<'_>,
) -> Result<()> {
    let (objective, base) = (walk.objective, walk.point.clone());
    let product = |direction: &Array1<f64>, size: f64| {
        let length = 1e3 / size.sqrt();
        let far = objective.evaluate(Engine::Fast, direction * length + &base.position)?;
        Ok((far.gradient - &base.gradient) / length)
    };
    let mut before = excess(walk);
    while before > 1.0 {
        let start = walk.point.clone();
        if !run(walk, &product, &precondition, &excess, monitor)? {
            break;
        }
        if walk.goal.trust_single {
            walk.point = objective.evaluate(walk.engine, walk.point.position.clone())?;
        } else {
            walk.remeasure_exactly()?;
        }
        if walk.point.cost > start.cost * (1.0 + 1e-6) {
            walk.point = objective.evaluate(walk.engine, start.position)?;
        }
        monitor.record_at(objective, &walk.point.position, walk.point.cost);
        let after = excess(walk);
        before = if after < 0.5 * before { after } else { 0.0 };
    }
    Ok(())
}

/// Steps for as long as the products' digits last, and returns whether it did. The last step is left
/// for the caller to record.
fn run(
    walk: &mut Walk<'_>,
    product: &impl Fn(&Array1<f64>, f64) -> Result<Array1<f64>>,
    precondition: &impl Fn(&ArrayRef1<f64>) -> Array1<f64>,
    excess: &impl Fn(&Walk<'_>) -> f64,
    monitor: &mut Monitor<'_>,
) -> Result<bool> {
    let mut direction = -precondition(&walk.point.gradient);
    let (mut size, first) = (-direction.dot(&walk.point.gradient), walk.iterations);
    let is_single = walk.objective.precision(Engine::Fast) == Precision::Single;
    let (least, mut next_look) = (size * if is_single { 1e-12 } else { 1e-26 }, size);
    while size > least
        && walk.iterations < walk.goal.most_iterations
        && !monitor.cancel.is_cancelled()
    {
        let bend = product(&direction, size)?;
        let length = size / direction.dot(&bend);
        if !(length > 0.0 && length.is_finite()) {
            break;
        }
        if walk.iterations > first {
            monitor.record_at(walk.objective, &walk.point.position, walk.point.cost);
        }
        walk.iterations += 1;
        walk.point.position.scaled_add(length, &direction);
        walk.point.gradient.scaled_add(length, &bend);
        walk.point.cost -= 0.5 * length * size;

        let step = precondition(&walk.point.gradient);
        let earlier = std::mem::replace(&mut size, step.dot(&walk.point.gradient));
        direction.zip_mut_with(&step, |own, step| *own = *own * (size / earlier) - step);
        // The gap falls about as the size does, and takes longer to work out.
        if size <= next_look {
            match excess(walk) {
                ..=0.8 => break,
                excess => next_look = size / excess.clamp(1.25, 100.0),
            }
        }
    }
    Ok(walk.iterations > first)
}
