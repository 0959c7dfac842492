//! The fast route for far more dense columns than rows, under an L2 penalty.
//!
//! Scale the columns X so that the penalty is ½‖q‖², and let L·Lᵀ = X·Xᵀ + ε·I. The same loss on the columns of
//! L is the problem with a few tiny columns added, so its optimum a is no higher than ours, whatever rounding
//! has done below ε. If q = Xᵀ·L⁻ᵀ·a then costs no more than that, it is optimal. Otherwise `row_space` has a
//! slower route that keeps more digits.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array1, Array2, Axis, Zip, s};
use rayon::prelude::*;

use super::certificate::Certificate;
use crate::backend::cpu::{Cpu, summarise_features};
use crate::coordinates::Coordinates;
use crate::data::{Data, Names, Rows};
use crate::error::Result;
use crate::linalg::{Cholesky, add_products, mirror_lower, product};
use crate::memory;
use crate::parallel::{fold_blocks, pieces};
use crate::status::Status;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective, Origin, Reads};
use crate::train::outcome::{Goal, Outcome};
use crate::train::problem::Problem;

const MOST_ROWS: usize = 4096;
/// The columns that are multiplied at a time.
const PANEL: usize = 256;

/// About the passes that this route takes as long as, if it suits the `objective`.
pub(super) fn cost_in_passes(objective: &Objective<'_>, goal: Goal) -> Option<usize> {
    let (rows, problem) = (objective.rows(), objective.problem);
    let is_flat = rows <= MOST_ROWS
        && objective.free_features().len() >= 2 * rows
        && !objective.frame().is_sparse();
    (is_flat && problem.l2 > 0.0 && problem.l1 == 0.0 && goal.may_copy && !goal.polish)
        .then(|| if objective.row_products.get().is_some() { 0 } else { rows / 25 })
}

/// All rows of these free features, as they are stored. To make them X, add the shifts and multiply by the gains,
/// which are the root of the first free feature's penalty over their own.
fn panel(objective: &Objective<'_>, indices: &[usize]) -> Result<(Array2<f64>, [Array1<f64>; 2])> {
    let Coordinates { shifts, penalties, .. } = &objective.coordinates;
    let gains = penalties
        .select(Axis(0), indices)
        .mapv(|penalty| (penalties[objective.free_features()[0]] / penalty).sqrt());
    let values =
        objective.gather_features(&Rows::all(objective.rows()), indices)?.features.into_array();
    Ok((values, [shifts.select(Axis(0), indices), gains]))
}

/// X·Xᵀ for dense columns, times the penalty of the first free one. So it serves every L2 penalty.
pub(in crate::train) fn row_products(objective: &Objective<'_>) -> Result<Arc<Array2<f64>>> {
    if let Some(known) = objective.row_products.get() {
        return Ok(known.clone());
    }
    let (rows, features) = (objective.rows(), objective.free_features());
    let of_block = |places: Range<usize>| {
        let mut products = memory::sums((rows, rows));
        for indices in features[places].chunks(PANEL) {
            let (mut values, [shifts, gains]) = panel(objective, indices)?;
            if values.is_standard_layout() {
                values.rows_mut().into_iter().for_each(|row| {
                    Zip::from(row)
                        .and(&shifts)
                        .and(&gains)
                        .for_each(|value, shift, gain| *value = (*value + shift) * gain)
                });
            } else {
                Zip::from(values.columns_mut()).and(&shifts).and(&gains).for_each(
                    |mut column, shift, gain| column.mapv_inplace(|value| (value + shift) * gain),
                );
            }
            add_products(&mut products, &values);
        }
        Ok(products)
    };
    let block = features.len().div_ceil(((1 << 20) / (rows * rows)).clamp(2, 32)).max(1);
    let mut products =
        fold_blocks(0..features.len(), block, &of_block, &|a: Result<Array2<f64>>, b| Ok(a? + b?))?;
    mirror_lower(&mut products);
    Ok(objective.row_products.get_or_init(|| products.into()).clone())
}

/// The `objective` measures the features from their means. The outcome is a mere guess unless it has converged.
pub(super) fn minimise(
    objective: &Objective<'_>,
    goal: Goal,
    monitor: &mut Monitor<'_>,
) -> Result<Outcome> {
    let (rows, features, mut products) =
        (objective.rows(), objective.free_features(), (*row_products(objective)?).clone());
    let rounding = 1e-14 * products.diag().sum();
    // Centred rows add up to 0. A constant column makes them independent, and the intercept leaves it no work.
    let constant = if objective.problem.intercept {
        products.diag().sum() / (rows * rows) as f64
    } else {
        0.0
    };
    products += constant;
    products.diag_mut().mapv_inplace(|own| own + rounding);
    let Some(factor) = Cholesky::new(products) else {
        return Ok(Outcome::new(objective.start().0, f64::INFINITY, Status::NotConverged));
    };
    // In this unit, l2 is the right penalty on the columns of L.
    let l2 = objective.problem.l2;
    let unit =
        (l2 / objective.baseline.curvature_unit / objective.coordinates.penalties[features[0]])
            .sqrt();
    let labels = objective.gather_features(&Rows::all(rows), &[])?.labels();
    let data =
        Data { x: (factor.lower() * unit).into(), y: labels.into(), names: Names::numbered(0) };
    let frame = objective.frame().applied().with_columns(&summarise_features(
        &data.x,
        f64::MAX,
        || Ok(()),
    )?);
    let (backend, reads) = (Cpu::new(data, frame), Reads::default());
    let problem = Problem { scaled: false, intercept_column: None, ..objective.problem };
    let reduced = Objective { problem, ..objective.on(&backend, &backend, &reads) }
        .measured_from(Origin::Stored);
    let inner = Goal {
        tolerance: 0.5 * goal.tolerance,
        trust_single: false,
        on_gpu: false,
        most_iterations: goal.most_iterations.max(1000),
        ..goal
    };
    let solved = super::minimise(&reduced, inner, None, &mut monitor.unwatched())?;

    let (mut position, mut mixes) = (
        Array2::zeros((objective.outputs(), objective.size())),
        Array2::zeros((objective.outputs(), rows)),
    );
    for (k, block) in reduced.blocks(&solved.position).enumerate() {
        let columns = reduced.frame().features.iter().zip(block.slice(s![1..]));
        let coefficients: Array1<f64> = columns.map(|(column, own)| own / column.scale).collect();
        let at_centres: f64 = reduced
            .frame()
            .features
            .iter()
            .zip(&coefficients)
            .map(|(column, own)| column.centre * own)
            .sum();
        position[[k, 0]] = block[0] - if objective.problem.intercept { at_centres } else { 0.0 };
        mixes.row_mut(k).assign(&factor.solve_transposed(coefficients * unit));
        position[[k, 0]] += constant * mixes.row(k).sum();
    }
    // A position is q times the gains.
    let of_panel = |places: Range<usize>| {
        let (values, [shifts, gains]) = panel(objective, &features[places])?;
        Ok((product(&mixes, &values) + mixes.sum_axis(Axis(1)).insert_axis(Axis(1)) * shifts)
            * gains.pow2())
    };
    let panels = pieces(0..features.len(), PANEL)
        .collect::<Vec<_>>()
        .into_par_iter()
        .map(of_panel)
        .collect::<Result<Vec<Array2<f64>>>>()?;
    features
        .iter()
        .zip(panels.iter().flat_map(|panel| panel.columns()))
        .for_each(|(&index, own)| position.column_mut(index).assign(&own));

    let point = objective.evaluate(Engine::Exact, position.into_flat())?;
    let lower_bound = solved.certificate.map(|certificate| solved.cost - certificate.get_gap());
    if let Some(certificate) =
        Certificate::from_lower_bound(objective, goal, point.cost, lower_bound)
    {
        monitor.record_at(objective, &point.position, point.cost);
        return Ok(certificate.conclude(point.position, point.cost));
    }
    // A point far above the bound has leant on the tiny columns, and is no guess either.
    let cost = if point.cost <= 1.01 * solved.cost { point.cost } else { f64::INFINITY };
    Ok(Outcome::new(point.position, cost, Status::NotConverged))
}
