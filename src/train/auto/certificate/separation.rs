//! Evidence for the status `separated`: a direction along which no row's loss rises and some row's falls forever.
//!
//! A row's *margin* under a direction is how far it moves the row's z towards its target's side; softmax has
//! one margin for each other class. A direction separates if no margin is negative and one is positive. A
//! row whose loss has a minimum, such as a positive count, must not move at all. Three kinds are tried:
//!
//! 1. Each single column, measured from a threshold. One read tests all columns.
//! 2. The fitted position itself, which separates the classes completely if anything does.
//! 3. The position and its Newton step, without the part that moves any row which is not saturated.

use ndarray::{Array1, Array2, ArrayRef1, Axis, Zip};

use super::ColumnSums;
use crate::backend::Block;
use crate::error::Result;
use crate::loss::{CorrectedDual, Criterion, MAX_SMOOTH_STEP, Weighting, normalize_logits};
use crate::train::auto::hessian::Hessian;
use crate::train::auto::scan::{self, fold_all_rows};
use crate::train::objective::{Engine, Objective};
use crate::train::outcome::{Goal, Outcome};

/// A margin counts as 0 within this fraction of the sum of its terms' magnitudes.
const MARGIN_TOLERANCE: f64 = 1e-11;
/// A row with a smaller derivative, or a class with a smaller probability, is saturated.
const SATURATED_DERIVATIVE: f64 = 1e-7;
/// A component whose effect on z is below this fraction of the largest is the solver's rounding error.
const NEGLIGIBLE_EFFECT: f64 = 1e-9;
/// Each projection leaves about the ratio of the saturated rows' curvature to the other rows'.
const PROJECTION_COUNT: usize = 3;

/// The indices, in a block, of the columns in a separating direction, if one is found. The `outcome` is
/// within the tolerance of the infimum. The third kind of direction is tried only if `may_factor_hessian`.
pub(in crate::train::auto) fn find_separating_columns(
    objective: &Objective<'_>,
    outcome: &Outcome,
    may_factor_hessian: bool,
) -> Result<Option<Vec<usize>>> {
    let position = &outcome.position;
    let (column_direction, mut columns) = find_single_columns(objective)?;
    if let Some(mut step) = outcome.newton_step.clone().filter(|_| objective.outputs() == 1) {
        columns.iter().for_each(|&index| step[index] = 0.0);
        // The single columns account for every row that still moves.
        if objective.bound_predictor_change(&step) <= MAX_SMOOTH_STEP {
            return Ok((!columns.is_empty()).then_some(columns));
        }
    }
    let check =
        |candidate: &Array1<f64>| check_margins(objective, position, &column_direction, candidate);
    let margins = check(position)?;
    let mut direction = margins.separates().then(|| position.clone());
    if direction.is_none() && margins.has_saturated && may_factor_hessian {
        for candidate in project_on_saturated_rows(objective, position)? {
            if direction.is_none() && check(&candidate)?.separates() {
                direction = Some(candidate);
            }
        }
    }
    if let Some(direction) = &direction {
        let effects = compute_effects(objective, direction);
        let mut others = objective.free_features().to_vec();
        others.retain(|index| effects[*index] > 0.0 && columns.binary_search(index).is_err());
        others.sort_by(|a, b| effects[*b].total_cmp(&effects[*a]));
        columns.extend(others);
    }
    Ok((!columns.is_empty()).then_some(columns))
}

/// The most by which each index of a block moves a z along `direction`.
fn compute_effects(objective: &Objective<'_>, direction: &ArrayRef1<f64>) -> Array1<f64> {
    Array1::from_shape_fn(objective.size(), |index| {
        let largest =
            objective.blocks(direction).map(|block| block[index].abs()).fold(0.0, f64::max);
        largest * if index == 0 { 1.0 } else { objective.furthest(index) }
    })
}

/// The least and the greatest of some values.
#[derive(Clone, Copy)]
struct Interval {
    min: f64,
    max: f64,
}

impl Interval {
    const EMPTY: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY };

    fn from_value(value: f64) -> Self {
        Self { min: value, max: value }
    }

    fn merge(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// The groups of rows under a loss of one output, by the sign of the way in which their z may move.
const FALLING_GROUP: usize = 0;
const FIXED_GROUP: usize = 1;
const RISING_GROUP: usize = 2;

/// The range of each index of a block, within each class of softmax or each of the three groups above.
fn compute_group_ranges(objective: &Objective<'_>) -> Result<Array2<Interval>> {
    let loss = objective.loss();
    let shape = (if loss.outputs > 1 { loss.outputs } else { 3 }, objective.size());
    // Each range has the count of the values that it covers.
    let create_ranges = || Array2::from_elem(shape, (Interval::EMPTY, 0usize));
    let add_block = |ranges: &mut Array2<(Interval, usize)>, block: &Block| {
        let weights = block.weights(loss);
        for row in (0..weights.len()).filter(|&row| weights[row] > 0.0) {
            let target = block.targets[row];
            let group =
                if loss.outputs > 1 { target } else { 1.0 + loss.get_recession_sign(target) };
            let ranges =
                ranges.row_mut(group as usize).into_slice().expect("it is in standard layout");
            ranges[0].1 += 1;
            block.features.row(row).for_each(|(column, value)| {
                let (range, count) = &mut ranges[column + 1];
                *range = range.merge(Interval::from_value(value));
                *count += 1;
            });
        }
    };
    let ranges = fold_all_rows(objective, create_ranges, add_block, |a, b| {
        Zip::from(&a).and(&b).map_collect(|a, b| (a.0.merge(b.0), a.1 + b.1))
    })?;
    Ok(Array2::from_shape_fn(shape, |(group, index)| {
        let (range, count) = ranges[[group, index]];
        let has_omitted_zeros = count < ranges[[group, 0]].1;
        if has_omitted_zeros { range.merge(Interval::from_value(0.0)) } else { range }
    }))
}

/// For each output, a column's range over the rows whose z must not fall, and over those whose z must not rise.
fn split_by_output(group_ranges: &ArrayRef1<Interval>, output_count: usize) -> Vec<[Interval; 2]> {
    if output_count == 1 {
        return vec![
            [RISING_GROUP, FALLING_GROUP]
                .map(|group| group_ranges[group].merge(group_ranges[FIXED_GROUP])),
        ];
    }
    // The classes before each one, and then those after it.
    let mut ranges: Vec<[Interval; 2]> = Vec::with_capacity(output_count);
    let mut others = Interval::EMPTY;
    for &range in group_ranges {
        ranges.push([range, others]);
        others = others.merge(range);
    }
    others = Interval::EMPTY;
    for [range, earlier] in ranges.iter_mut().rev() {
        *earlier = earlier.merge(others);
        others = others.merge(*range);
    }
    ranges
}

/// The sum of all directions ±(column − threshold) that separate, and their columns in ascending order.
fn find_single_columns(objective: &Objective<'_>) -> Result<(Array1<f64>, Vec<usize>)> {
    let group_ranges = compute_group_ranges(objective)?;
    let mut direction = objective.zero() * 0.0;
    let mut columns = Vec::new();
    for &index in objective.free_features() {
        let origin = -objective.coordinates.shifts[index];
        let by_output = split_by_output(&group_ranges.column(index), objective.outputs());
        for (output, [not_falling, not_rising]) in by_output.into_iter().enumerate() {
            for (sign, below, above) in
                [(1.0, not_rising, not_falling), (-1.0, not_falling, not_rising)]
            {
                // Only an intercept can move the threshold away from the origin.
                let threshold = if objective.problem.intercept {
                    origin.max(below.max).min(above.min)
                } else {
                    origin
                };
                let is_ordered = below.max <= threshold && threshold <= above.min;
                if is_ordered && (below.min < threshold || threshold < above.max) {
                    direction[output * objective.size() + index] += sign;
                    direction[output * objective.size()] -= sign * (threshold - origin);
                    columns.push(index);
                }
            }
        }
    }
    columns.dedup();
    Ok((direction, columns))
}

/// What is true of the margins that single columns do not already make positive. Those that they do are
/// left out, since a large multiple of their direction could be added to any other.
#[derive(Clone, Copy, Default)]
struct Margins {
    has_negative: bool,
    has_positive: bool,
    has_saturated: bool,
}

impl Margins {
    fn separates(self) -> bool {
        self.has_positive && !self.has_negative
    }
}

/// Sets the logit of each saturated class to −∞, or the z of a saturated row to NaN.
fn mark_saturated(loss: Criterion, z: &mut [f64], target: f64) {
    if let [z] = z {
        let can_saturate = loss.get_recession_sign(target) != 0.0;
        if can_saturate && loss.at(*z, target).slope.abs() < SATURATED_DERIVATIVE {
            *z = f64::NAN;
        }
        return;
    }
    normalize_logits(z);
    for (class, logit) in z.iter_mut().enumerate() {
        if class != target as usize && *logit < SATURATED_DERIVATIVE.ln() {
            *logit = f64::NEG_INFINITY;
        }
    }
}

/// The z of each row of `block` at `position`, which are not finite where they are saturated.
fn compute_marked_predictors(
    objective: &Objective<'_>,
    position: &Array1<f64>,
    block: &Block,
) -> Array2<f64> {
    let offsets = block.offsets(objective.loss()).insert_axis(Axis(1));
    let mut predictors = objective.hypotheses(position)(block) + offsets;
    for (z, &target) in predictors.outer_iter_mut().zip(&block.targets) {
        mark_saturated(objective.loss(), z.into_slice().expect("it is in standard layout"), target);
    }
    predictors
}

fn check_margins(
    objective: &Objective<'_>,
    position: &Array1<f64>,
    column_direction: &Array1<f64>,
    candidate: &Array1<f64>,
) -> Result<Margins> {
    let loss = objective.loss();
    let add_block = |margins: &mut Margins, block: &Block| {
        let predictors = compute_marked_predictors(objective, position, block);
        let absolute_features = block.features.map_values(|_, value| value.abs());
        let [by_columns, by_candidate] = [column_direction, candidate].map(|direction| {
            let magnitudes = scan::sum_term_magnitudes(objective, &absolute_features, direction);
            (objective.hypotheses(direction)(block), magnitudes)
        });
        let weights = block.weights(loss);
        for row in (0..weights.len()).filter(|&row| weights[row] > 0.0) {
            let target = block.targets[row];
            let class = target as usize;
            let sign = if loss.outputs > 1 { 1.0 } else { loss.get_recession_sign(target) };
            for output in (0..loss.outputs).filter(|&output| loss.outputs == 1 || output != class) {
                let compute_margin = |(changes, magnitudes): &(Array2<f64>, Array2<f64>)| {
                    let mut change = changes[[row, output]];
                    let mut magnitude = magnitudes[[row, output]];
                    if loss.outputs > 1 {
                        change = changes[[row, class]] - change;
                        magnitude += magnitudes[[row, class]];
                    }
                    let margin = if sign == 0.0 { -change.abs() } else { sign * change };
                    if margin.abs() <= MARGIN_TOLERANCE * magnitude { 0.0 } else { margin }
                };
                if compute_margin(&by_columns) <= 0.0 {
                    let margin = compute_margin(&by_candidate);
                    margins.has_negative |= margin < 0.0 || margin.is_nan();
                    margins.has_positive |= margin > 0.0;
                    margins.has_saturated |= !predictors[[row, output]].is_finite();
                }
            }
        }
    };
    fold_all_rows(objective, Margins::default, add_block, |a, b| Margins {
        has_negative: a.has_negative || b.has_negative,
        has_positive: a.has_positive || b.has_positive,
        has_saturated: a.has_saturated || b.has_saturated,
    })
}

/// The Newton step at `position`, and `position` itself, each projected by d ← d − H⁻¹·H′·d, where H′ is the
/// Hessian of the rows that are not saturated. What remains moves saturated rows only.
fn project_on_saturated_rows(
    objective: &Objective<'_>,
    position: &Array1<f64>,
) -> Result<[Array1<f64>; 2]> {
    let mut hessian = Hessian::new(objective, Goal { polish: true, ..Goal::rough(0.0, 0) });
    let factor = hessian.factor(position, Weighting::Exact)?;
    let gradient = objective.evaluate(Engine::Exact, position.clone())?.gradient;
    let mut directions = [-factor.solve(objective, &gradient), position.clone()];
    for direction in &mut directions {
        for _ in 0..PROJECTION_COUNT {
            let product = multiply_by_unsaturated_hessian(objective, position, direction)?;
            *direction -= &factor.solve(objective, &product);
        }
        *direction = hessian.project(std::mem::take(direction));
        let effects = compute_effects(objective, direction);
        let threshold =
            NEGLIGIBLE_EFFECT * effects.fold(0.0, |largest: f64, &effect| largest.max(effect));
        *direction *= &objective.tile(&effects.mapv(|effect| f64::from(effect > threshold)));
    }
    Ok(directions)
}

fn multiply_by_unsaturated_hessian(
    objective: &Objective<'_>,
    position: &Array1<f64>,
    direction: &Array1<f64>,
) -> Result<Array1<f64>> {
    let loss = objective.loss();
    // The corrections are linear in a step that is too short to be clamped.
    let length = 0.1 / objective.bound_predictor_change(direction).max(f64::MIN_POSITIVE);
    let compute_steps = objective.hypotheses(&(direction * length));
    let add_block = |sums: &mut ColumnSums, block: &Block| {
        let mut predictors = compute_marked_predictors(objective, position, block);
        let steps = compute_steps(block);
        let mut changes = Array2::zeros(steps.dim());
        let mut duals = vec![CorrectedDual::default(); loss.outputs];
        for (row, weight) in block.weights(loss).into_iter().enumerate() {
            let z = predictors.row_mut(row).into_slice().expect("it is in standard layout");
            if weight > 0.0 && !z[0].is_nan() {
                let steps = steps.row(row).to_slice().expect("it is in standard layout");
                loss.correct_duals(z, steps, block.targets[row], &mut duals);
                changes
                    .row_mut(row)
                    .iter_mut()
                    .zip(&duals)
                    .for_each(|(out, dual)| *out = weight * dual.change);
            }
        }
        sums.add_rows(&block.features, &changes, &changes);
    };
    let create_sums = || ColumnSums::new(loss.outputs, objective.size() - 1);
    let sums = fold_all_rows(objective, create_sums, add_block, ColumnSums::merge)?;
    Ok(sums.compute_mean_gradient(objective) / length)
}
