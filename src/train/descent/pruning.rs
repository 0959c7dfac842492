//! Under an L1 penalty, the noise of batches keeps coefficients just off 0. This takes them there.

use crate::error::Result;
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::Outcome;

const ROUNDS: usize = 3;

/// Sets to 0 as many of the smallest coefficients as lowers the cost most, which may be none.
pub(super) fn prune(
    objective: &Objective<'_>,
    engine: Engine,
    outcome: &mut Outcome,
) -> Result<()> {
    let size = objective.size();
    let mut order: Vec<usize> = objective
        .all_free()
        .filter(|&index| index % size > 0 && outcome.position[index] != 0.0)
        .collect();
    let effect = |&index: &usize| outcome.position[index].powi(2) * objective.spread(index % size);
    order.sort_by(|a, b| effect(a).total_cmp(&effect(b)));
    // Each round tries counts around the best so far, in one pass.
    let (start, mut best, mut stride) = (outcome.position.clone(), 0, order.len());
    for _ in 0..ROUNDS {
        let first = best - stride.min(best);
        let last = order.len().min(best + stride);
        stride = (last - first).div_ceil(8).max(1);
        let counts: Vec<usize> = (first + 1..=last).rev().step_by(stride).collect();
        let without = |&count: &usize| {
            let mut position = start.clone();
            order[..count].iter().for_each(|&index| position[index] = 0.0);
            position
        };
        if counts.is_empty() {
            break;
        }
        let positions: Vec<_> = counts.iter().map(without).collect();
        let costs = objective.costs(engine, &positions)?;
        for ((count, position), cost) in counts.into_iter().zip(positions).zip(costs) {
            if cost < outcome.cost {
                (best, outcome.position, outcome.cost) = (count, position, cost);
            }
        }
        if stride == 1 {
            break;
        }
    }
    Ok(())
}
