//! The dual variables of the interior-point method: one for each [`Term`] of each row and of each penalty.
//!
//! A variable a has the distances m₀ and m₁ to the ends of its domain, and a slack σ for each finite end. On
//! the central path, z = ζ(a) − σ₀ + σ₁ and σ·m = μ, where ζ inverts the term's derivative. Newton's method on
//! those equations gives Δa = D·(e + Δz), with
//!
//! ```text
//! 1/D = 1/f″(ζ) + σ₀/m₀ + σ₁/m₁        e = z − ζ + μ/m₀ − μ/m₁
//! ```
//!
//! Each class of softmax is an exponential term, and a row's changes are projected to sum to 0.

use std::collections::BTreeMap;

use ndarray::{Array1, Zip};

use super::basis::DominantCell;
use super::design::Design;
use super::rows::TrainingRows;
use crate::loss::{Dual, Term, UNBOUNDED, normalize_logits};
use crate::train::objective::Objective;

/// The sign with which Δa changes each of the two distances.
const DISTANCE_SIGNS: [f64; 2] = [1.0, -1.0];
/// A predictor's dual value below this fraction of its parts' magnitudes is updated, not summed again.
const MIN_UNCANCELLED_FRACTION: f64 = 1e-3;

struct Variable {
    term: Term,
    /// The index of its predictor.
    predictor: usize,
    dual: Dual,
    slacks: [f64; 2],
    /// Its own μ, over the common one. It is inverse to the row's weight, so all rows have the same barrier.
    barrier_scale: f64,
}

impl Variable {
    /// A variable near the central path for the predictor value `z` and the common `barrier`.
    fn new(term: Term, predictor: usize, z: f64, barrier: f64, barrier_scale: f64) -> Self {
        let barrier = barrier * barrier_scale;
        let mut dual = term.differentiate(z).0;
        let side = usize::from(dual.distances[1] < dual.distances[0]);
        // The slack that the solution of σ·m = μ roughly has, where the derivative is at an end of its domain.
        let slack = match term {
            Term::Quadratic { centre, curvature, .. } => {
                (z - centre - dual.value / curvature).abs() + (barrier / curvature).sqrt()
            }
            _ => 1.0 + (barrier / dual.distances[side]).ln().clamp(0.0, f64::MAX.ln()),
        };
        let min_distance = (barrier / slack).min(dual.distances[0].midpoint(dual.distances[1]));
        if dual.distances[side] < min_distance {
            dual = term.create_dual_at_distance(side, min_distance);
        }
        Self {
            term,
            predictor,
            dual,
            slacks: dual.distances.map(|distance| barrier / distance),
            barrier_scale,
        }
    }

    /// The ends of the domain that are finite.
    fn list_sides(&self) -> impl Iterator<Item = usize> {
        (0..2).filter(|&side| self.dual.distances[side].is_finite())
    }
}

/// The Newton equations at one point: for each variable, D and z − ζ.
pub(super) struct Linearization {
    curvatures: Vec<f64>,
    predictor_residuals: Vec<f64>,
}

/// For each variable and each end of its domain, the value of σ·m that a step aims at.
pub(super) type Products = Vec<[f64; 2]>;

/// A Newton step of the variables.
pub(super) struct DualStep {
    dual_changes: Vec<f64>,
    slack_changes: Vec<[f64; 2]>,
}

impl DualStep {
    /// A step that leaves the slacks alone.
    pub fn from_dual_changes(dual_changes: Vec<f64>) -> Self {
        Self { slack_changes: vec![[0.0; 2]; dual_changes.len()], dual_changes }
    }
}

pub(super) struct Duals {
    variables: Vec<Variable>,
    /// For each predictor: its weight, the linear coefficient of its loss, and its dual value. The last is the
    /// sum of that coefficient and its variables, but is kept apart because that sum can cancel.
    pub weights: Array1<f64>,
    linear_coefficients: Array1<f64>,
    pub values: Array1<f64>,
    /// For softmax, the class of each row and the number of classes. Its variables come first.
    classes: Vec<usize>,
    class_count: usize,
}

impl Duals {
    /// The variables for these `predictors`, near the central path at this `barrier`.
    pub fn new(
        objective: &Objective<'_>,
        rows: &TrainingRows,
        design: &Design,
        predictors: &Array1<f64>,
        barrier: f64,
    ) -> Self {
        let class_count = objective.outputs();
        let mut weights = Array1::from_elem(predictors.len(), objective.rows() as f64);
        let mut linear_coefficients = Array1::zeros(predictors.len());
        let mut variables = Vec::new();
        let mut classes = Vec::new();
        for (row, (&target, &weight)) in rows.targets.iter().zip(&rows.weights).enumerate() {
            let indices = row * class_count..(row + 1) * class_count;
            weights.slice_mut(ndarray::s![indices.clone()]).fill(weight);
            if let Some(decomposition) = rows.loss.decompose(target) {
                linear_coefficients[row] = decomposition.linear_coefficient;
                let terms = decomposition.terms.into_iter().flatten();
                variables.extend(terms.map(|term| {
                    Variable::new(term, row, predictors[row], barrier, weight.recip())
                }));
                continue;
            }
            classes.push(target as usize);
            let mut logits: Vec<f64> = indices.clone().map(|index| predictors[index]).collect();
            normalize_logits(&mut logits);
            // No class starts with less than half of the probability that its barrier asks for.
            let min_probability = (barrier / weight).min(1.0) / class_count as f64;
            logits.iter_mut().for_each(|logit| *logit = logit.max(min_probability.ln()));
            normalize_logits(&mut logits);
            for (predictor, logit) in indices.zip(logits) {
                let term = Term::CLASS_PROBABILITY;
                let dual = term.differentiate(logit).0;
                let slacks = [barrier / weight / dual.value, 0.0];
                variables.push(Variable {
                    term,
                    predictor,
                    dual,
                    slacks,
                    barrier_scale: weight.recip(),
                });
            }
        }
        // All penalties together have at least the barrier of all rows.
        let barrier_scale = (design.penalised.len().min(objective.rows()) as f64).recip();
        for (predictor, &(_, column)) in (design.get_row_predictor_count()..).zip(&design.penalised)
        {
            let l2 = objective.coordinates.penalties[rows.column_indices[column]];
            let l1 = objective.coordinates.l1[rows.column_indices[column]];
            let terms = [
                (l2 > 0.0).then_some(Term::Quadratic {
                    centre: 0.0,
                    curvature: l2,
                    domain: UNBOUNDED,
                }),
                (l1 > 0.0).then_some(Term::Quadratic {
                    centre: 0.0,
                    curvature: f64::INFINITY,
                    domain: [-l1, l1],
                }),
            ];
            let terms = terms.into_iter().flatten();
            variables.extend(
                terms.map(|term| Variable::new(term, predictor, 0.0, barrier, barrier_scale)),
            );
        }
        let values = Array1::zeros(predictors.len());
        let mut duals =
            Self { variables, weights, linear_coefficients, values, classes, class_count };
        duals.shrink_dominant_rows(&design.basis.dominant_cells);
        duals.normalize_probabilities();
        duals.refresh_values(0.0);
        duals
    }

    /// The variable of a `predictor`, and the sign of its dual value if that has only one.
    fn find_one_sided_variable(&self, predictor: usize) -> Option<(usize, f64)> {
        let index = self.variables.partition_point(|variable| variable.predictor < predictor);
        if let Some(&class) = self.classes.get(predictor / self.class_count) {
            return Some((index, if predictor % self.class_count == class { -1.0 } else { 1.0 }));
        }
        let is_only_part = self.linear_coefficients[predictor] == 0.0
            && self.variables.get(index + 1).is_none_or(|next| next.predictor != predictor);
        match self.variables[index].term.get_domain() {
            [0.0, _] if is_only_part => Some((index, 1.0)),
            [_, 0.0] if is_only_part => Some((index, -1.0)),
            _ => None,
        }
    }

    /// A huge cell must be balanced by the other cells of its column. Where its dual value has only one sign, and
    /// no cell as large can oppose it, that value must be tiny, and starts so. Otherwise the barrier would be
    /// long gone before it had shrunk, and the other rows would have settled around a constraint that is not there.
    fn shrink_dominant_rows(&mut self, cells: &[DominantCell]) {
        let mut divisors = BTreeMap::new();
        for (cell, output) in
            cells.iter().flat_map(|cell| (0..self.class_count).map(move |output| (cell, output)))
        {
            let find = |cell: &DominantCell| {
                self.find_one_sided_variable(cell.row * self.class_count + output)
            };
            let Some((index, sign)) = find(cell) else { continue };
            let can_oppose = |other: &&DominantCell| {
                other.column == cell.column
                    && find(other).is_none_or(|(_, other_sign)| {
                        other_sign * other.ratio * sign * cell.ratio < 0.0
                    })
            };
            let opposing_ratio = cells
                .iter()
                .filter(can_oppose)
                .fold(1.0, |largest: f64, other| largest.max(other.ratio.abs()));
            // The dual value of a row's own class follows from the others'.
            if self.classes.is_empty() || sign > 0.0 {
                let divisor = divisors.entry((index, usize::from(sign < 0.0))).or_insert(1.0f64);
                *divisor = divisor.max(cell.ratio.abs() / opposing_ratio);
            }
        }
        for ((index, side), divisor) in divisors {
            let variable = &mut self.variables[index];
            variable.dual = variable
                .term
                .create_dual_at_distance(side, variable.dual.distances[side] / divisor);
            variable.slacks[side] *= divisor;
        }
    }

    /// Makes the probabilities of each softmax row sum to 1.
    fn normalize_probabilities(&mut self) {
        for row in self.variables.chunks_mut(self.class_count).take(self.classes.len()) {
            let total: f64 = row.iter().map(|variable| variable.dual.value).sum();
            for variable in row {
                variable.dual =
                    variable.term.create_dual_at_distance(0, variable.dual.value / total);
            }
        }
    }

    /// Sums the predictors' dual values again, except those below `min_fraction` of their parts.
    fn refresh_values(&mut self, min_fraction: f64) {
        let parts: Vec<f64> = self.variables.iter().map(|variable| variable.dual.value).collect();
        let mut magnitudes = self.linear_coefficients.abs();
        self.variables
            .iter()
            .for_each(|variable| magnitudes[variable.predictor] += variable.dual.value.abs());
        let sums = self.sum_by_predictor(&parts) + &self.linear_coefficients;
        let min_fraction = if self.classes.is_empty() { min_fraction } else { 0.0 };
        Zip::from(&mut self.values).and(&sums).and(&magnitudes).for_each(
            |value, &sum, magnitude| {
                if sum.abs() >= min_fraction * magnitude {
                    *value = sum;
                }
            },
        );
    }

    /// Adds up the variables' `parts` for each predictor. A softmax row's own class gets minus the others' sum.
    pub fn sum_by_predictor(&self, parts: &[f64]) -> Array1<f64> {
        let mut sums = self.add_by_predictor(parts.iter().copied());
        for (mut row, &class) in
            sums.exact_chunks_mut(self.class_count).into_iter().zip(&self.classes)
        {
            row[class] = 0.0;
            row[class] = -row.sum();
        }
        sums
    }

    fn add_by_predictor(&self, parts: impl Iterator<Item = f64>) -> Array1<f64> {
        let mut sums = Array1::zeros(self.weights.len());
        self.variables
            .iter()
            .zip(parts)
            .for_each(|(variable, part)| sums[variable.predictor] += part);
        sums
    }

    /// The `predictors` as the terms take them: for softmax, the logarithms of the probabilities.
    fn normalize_predictors(&self, predictors: &Array1<f64>) -> Vec<f64> {
        let mut normalized = predictors.to_vec();
        normalized
            .chunks_mut(self.class_count)
            .take(self.classes.len())
            .for_each(|row| _ = normalize_logits(row));
        normalized
    }

    /// The weighted Fenchel–Young gap of each of the `predictors`.
    pub fn compute_gaps(&self, predictors: &Array1<f64>) -> Array1<f64> {
        let normalized = self.normalize_predictors(predictors);
        let compute_gap = |variable: &Variable| {
            variable.term.compute_gap(normalized[variable.predictor], variable.dual)
        };
        self.add_by_predictor(self.variables.iter().map(compute_gap)) * &self.weights
    }

    pub fn get_variable_count(&self) -> usize {
        self.variables.len()
    }

    pub fn linearize(&self, predictors: &Array1<f64>) -> Linearization {
        let normalized = self.normalize_predictors(predictors);
        let linearize_variable = |variable: &Variable| {
            let (inverse, inverse_curvature) = variable.term.invert_derivative(variable.dual);
            let sides = variable.list_sides();
            let barrier_part: f64 =
                sides.map(|side| variable.slacks[side] / variable.dual.distances[side]).sum();
            ((inverse_curvature + barrier_part).recip(), normalized[variable.predictor] - inverse)
        };
        let (curvatures, predictor_residuals) =
            self.variables.iter().map(linearize_variable).unzip();
        Linearization { curvatures, predictor_residuals }
    }

    /// The weight of each predictor in the Newton matrix.
    pub fn compute_gram_weights(&self, linearization: &Linearization) -> Array1<f64> {
        self.add_by_predictor(linearization.curvatures.iter().copied()) * &self.weights
    }

    /// Δa = D·e for each variable, where Δz is 0 and σ·m aims at `products`.
    pub fn compute_initial_changes(
        &self,
        linearization: &Linearization,
        products: &Products,
    ) -> Vec<f64> {
        let mut residuals = linearization.predictor_residuals.clone();
        for ((residual, variable), products) in
            residuals.iter_mut().zip(&self.variables).zip(products)
        {
            for side in variable.list_sides() {
                *residual += DISTANCE_SIGNS[side] * products[side] / variable.dual.distances[side];
            }
        }
        self.multiply_by_curvatures(linearization, residuals)
    }

    /// Δa = D·Δz for each variable, where Δz = `predictor_changes`.
    pub fn compute_changes(
        &self,
        linearization: &Linearization,
        predictor_changes: &Array1<f64>,
    ) -> Vec<f64> {
        let changes = self.variables.iter().map(|variable| predictor_changes[variable.predictor]);
        self.multiply_by_curvatures(linearization, changes.collect())
    }

    fn multiply_by_curvatures(
        &self,
        linearization: &Linearization,
        mut values: Vec<f64>,
    ) -> Vec<f64> {
        let rows = values
            .chunks_mut(self.class_count)
            .zip(linearization.curvatures.chunks(self.class_count));
        for (values, curvatures) in rows.take(self.classes.len()) {
            // The weighted mean is taken from the class of most weight, whose difference from it would cancel.
            let heaviest =
                (0..values.len()).max_by(|a, b| curvatures[*a].total_cmp(&curvatures[*b]));
            let origin = values[heaviest.unwrap_or(0)];
            let weighted_sum: f64 = values
                .iter()
                .zip(curvatures)
                .map(|(value, weight)| (value - origin) * weight)
                .sum();
            let mean = weighted_sum / curvatures.iter().sum::<f64>();
            values.iter_mut().for_each(|value| *value = (*value - origin) - mean);
        }
        values
            .iter_mut()
            .zip(&linearization.curvatures)
            .for_each(|(value, curvature)| *value *= curvature);
        values
    }

    /// The products σ·m that a step aims at under this common `barrier`. The second-order term of an earlier
    /// step is taken off, in proportion to its length, as in Mehrotra's corrector.
    pub fn compute_target_products(
        &self,
        barrier: f64,
        predictor: Option<(&DualStep, f64)>,
    ) -> Products {
        let compute_products = |(index, variable): (usize, &Variable)| {
            [0, 1].map(|side| {
                let second_order = predictor.map_or(0.0, |(step, length)| {
                    length
                        * step.slack_changes[index][side]
                        * DISTANCE_SIGNS[side]
                        * step.dual_changes[index]
                });
                barrier * variable.barrier_scale - second_order
            })
        };
        self.variables.iter().enumerate().map(compute_products).collect()
    }

    /// The step with these `dual_changes`, whose slacks aim at `products`.
    pub fn complete_step(&self, dual_changes: Vec<f64>, products: &Products) -> DualStep {
        let mut slack_changes = vec![[0.0; 2]; dual_changes.len()];
        for (index, variable) in self.variables.iter().enumerate() {
            for side in variable.list_sides() {
                let distance = variable.dual.distances[side];
                let new_distance = distance + DISTANCE_SIGNS[side] * dual_changes[index];
                slack_changes[index][side] =
                    (products[index][side] - variable.slacks[side] * new_distance) / distance;
            }
        }
        DualStep { dual_changes, slack_changes }
    }

    /// Each finite end's variable, with (m, Δm) and (σ, Δσ) under `step`.
    fn list_pairs<'a>(
        &'a self,
        step: &'a DualStep,
    ) -> impl Iterator<Item = (&'a Variable, [(f64, f64); 2])> {
        self.variables.iter().enumerate().flat_map(move |(index, variable)| {
            variable.list_sides().map(move |side| {
                let distance = (
                    variable.dual.distances[side],
                    DISTANCE_SIGNS[side] * step.dual_changes[index],
                );
                (variable, [distance, (variable.slacks[side], step.slack_changes[index][side])])
            })
        })
    }

    /// The multiple of `step` at which a distance or a slack first reaches 0.
    pub fn find_max_step_length(&self, step: &DualStep) -> f64 {
        let changes = self.list_pairs(step).flat_map(|(_, pair)| pair);
        changes.fold(0.0, |rate: f64, (value, change)| rate.max(-change / value)).recip()
    }

    /// The common μ after `length` times `step`: the weighted mean of σ·m. It is 0 if no domain has an end.
    pub fn compute_barrier(&self, step: &DualStep, length: f64) -> f64 {
        let mut total = 0.0;
        for (variable, pair) in self.list_pairs(step) {
            let [distance, slack] = pair.map(|(value, change)| value + length * change);
            total += self.weights[variable.predictor] * distance * slack;
        }
        total / self.compute_gap_per_barrier().max(f64::MIN_POSITIVE)
    }

    /// The sum of the weighted gaps on the central path, over μ.
    pub fn compute_gap_per_barrier(&self) -> f64 {
        let weigh = |variable: &Variable| {
            variable.list_sides().count() as f64
                * self.weights[variable.predictor]
                * variable.barrier_scale
        };
        self.variables.iter().map(weigh).sum()
    }

    pub fn take_step(&mut self, step: &DualStep, length: f64) {
        let value_changes = self.sum_by_predictor(&step.dual_changes);
        self.values.scaled_add(length, &value_changes);
        for (index, variable) in self.variables.iter_mut().enumerate() {
            variable.dual =
                variable.term.shift_dual(variable.dual, length * step.dual_changes[index]);
            (0..2)
                .for_each(|side| variable.slacks[side] += length * step.slack_changes[index][side]);
        }
        self.normalize_probabilities();
        self.refresh_values(MIN_UNCANCELLED_FRACTION);
    }

    /// The predictor of each L1 term, with the distance of its dual value from the nearer end of its domain.
    pub fn list_l1_distances(&self) -> impl Iterator<Item = (usize, f64)> {
        let is_l1 = |variable: &&Variable| {
            matches!(variable.term, Term::Quadratic { curvature: f64::INFINITY, .. })
        };
        let variables = self.variables.iter().filter(is_l1);
        variables.map(|variable| {
            (variable.predictor, variable.dual.distances[0].min(variable.dual.distances[1]))
        })
    }
}
