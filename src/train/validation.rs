//! Rows that are held out of a fit, to judge it by.

use std::sync::Arc;

use ndarray::Array1;

use super::objective::Objective;
use super::problem::Problem;
use crate::backend::cpu::hypotheses;
use crate::data::{Data, Order, PIECE_BYTES, Reader, Rows, Scaling, Source, Subset};
use crate::error::{Result, require};
use crate::loss::Criterion;
use crate::memory::Budget;

/// The rows to train on, and a random `fraction` to hold out, each in its old order.
pub(super) fn split<'a>(
    source: &Arc<dyn Source + 'a>,
    fraction: f64,
    seed: u64,
) -> Result<[Arc<dyn Source + 'a>; 2]> {
    let rows = source.rows();
    let held = (fraction * rows as f64).round() as usize;
    let possible = (1..rows).contains(&held) && u32::try_from(rows).is_ok();
    require(
        possible,
        "the validation fraction",
        fraction,
        &format!("one that leaves some of the {rows} rows on each side"),
    )?;
    let order = Order::new(rows, Some(!seed), 0);
    Ok([false, true].map(|out| {
        Arc::new(Subset::new(source.clone(), |row| (order.row(row) < held) == out)) as _
    }))
}

/// The mean loss of `position` on `held_out` rows, in the solver's units.
pub(super) fn loss(
    objective: &Objective<'_>,
    held_out: &dyn Source,
    position: &Array1<f64>,
) -> Result<f64> {
    let (coefficients, Problem { loss, parameter, .. }) =
        (objective.unscale(position), objective.problem);
    let intercepts: Vec<f64> = coefficients.iter().map(|own| own.intercept).collect();
    let weights: Vec<f64> = coefficients.into_iter().flat_map(|own| own.values).collect();
    let (criterion, target) = (
        Criterion::new(loss, parameter),
        if loss.has_classes() { objective.frame().target } else { Scaling::IDENTITY },
    );
    let of_piece = |piece: Data<'_>| {
        let mut sums = [0.0; 2];
        for (row, mut z) in hypotheses(&piece.x, &intercepts, &weights).outer_iter_mut().enumerate()
        {
            z += piece.offset(row);
            let value = criterion.of_row(
                z.as_slice_mut().expect("made in standard layout"),
                target.apply(piece.y.get(row, 0)),
            );
            sums = [sums[0] + piece.weight(row) * value, sums[1] + piece.weight(row)];
        }
        Ok(sums)
    };
    let reader = Reader::new(held_out, PIECE_BYTES, Budget::default());
    let [total, weight] =
        reader.fold(&Rows::all(held_out.rows()), of_piece, |a, b| [a[0] + b[0], a[1] + b[1]])?;
    Ok(total / weight / objective.cost_unit())
}
