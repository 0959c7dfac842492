//! Under an L1 penalty most coefficients of wide data stay 0, so a Hessian need only cover the others
//! and those that are closest to joining them.

use crate::coordinates::Point;
use crate::train::objective::Objective;

/// The most indices in a working set.
pub(super) const MOST_INDICES: usize = 2048;
/// The fewest that join at a time.
const LEAST_NEW: usize = 64;

/// How many times its L1 penalty the slope at `index` is. Beyond 1, a coefficient leaves 0.
fn urge(objective: &Objective<'_>, point: &Point, index: usize) -> f64 {
    match objective.coordinates.l1[index % objective.size()] {
        l1 if l1 == 0.0 || point.position[index] != 0.0 => f64::INFINITY,
        l1 => point.gradient[index].abs() / l1,
    }
}

/// Whether every coefficient outside the `set`, which ascends, would stay 0.
pub(super) fn suffices(objective: &Objective<'_>, point: &Point, set: &[usize]) -> bool {
    objective
        .all_free()
        .all(|index| urge(objective, point, index) <= 1.0 || set.binary_search(&index).is_ok())
}

/// The set for `point`, unless too many coefficients are not 0.
pub(super) fn choose(objective: &Objective<'_>, point: &Point) -> Option<Vec<usize>> {
    let mut ranked: Vec<(f64, usize)> =
        objective.all_free().map(|index| (urge(objective, point, index), index)).collect();
    let support = ranked.iter().filter(|(urge, _)| urge.is_infinite()).count();
    let count = support + LEAST_NEW.max(support);
    // The Hessian of half the columns is most of the way to that of all, which need never grow.
    let count = if 2 * count > ranked.len() { ranked.len() } else { count }.min(MOST_INDICES);
    if count < ranked.len() {
        ranked.select_nth_unstable_by(count, |a, b| b.0.total_cmp(&a.0));
    }
    let mut set: Vec<usize> = ranked.into_iter().take(count).map(|(_, index)| index).collect();
    set.sort_unstable();
    (support + LEAST_NEW <= MOST_INDICES || set.len() == objective.parameters()).then_some(set)
}
