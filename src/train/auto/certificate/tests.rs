//! Each certificate's gap against the true J − J*, at points away from the optimum.

use ndarray::{Array1, Array2};

use super::{Certificate, Correction};
use crate::data::{Data, Rows};
use crate::loss::{Loss, Weighting};
use crate::rng::{normal_pair, threefry};
use crate::train::auto::hessian::Hessian;
use crate::train::monitor::Monitor;
use crate::train::objective::{Engine, Objective, Origin, Reads};
use crate::train::outcome::Goal;
use crate::train::problem::Baseline;
use crate::train::{Trainer, auto};

const ROW_COUNT: usize = 600;
const COLUMN_COUNT: usize = 4;

fn draw_normal(stream: usize, index: usize) -> f64 {
    normal_pair(threefry([7, 0], [stream as u32, index as u32]))[0].into()
}

fn create_data(loss: Loss) -> Data<'static> {
    let x =
        Array2::from_shape_fn((ROW_COUNT, COLUMN_COUNT), |(row, column)| draw_normal(column, row));
    let y = Array1::from_shape_fn(ROW_COUNT, |row| {
        let z = x[[row, 0]] - 0.5 * x[[row, 1]] + draw_normal(COLUMN_COUNT, row);
        match loss {
            Loss::Logistic | Loss::SquaredHinge => f64::from(z > 0.0),
            Loss::Softmax => z.round().clamp(-1.0, 1.0),
            Loss::Poisson | Loss::Tweedie => (0.5 * z).exp().floor(),
            Loss::Gamma => (0.5 * z).exp(),
            _ => z,
        }
    });
    Data::new(x, y).unwrap()
}

/// The gap that each way to a certificate gives at `position`: the closed form, all rows, a sample of rows,
/// and the intercepts alone. The goal accepts any finite gap that is below the cost.
fn compute_gaps(objective: &Objective<'_>, position: Array1<f64>) -> [Option<f64>; 4] {
    let goal = Goal { polish: true, ..Goal::rough(1.0, 0) };
    let point = objective.evaluate(Engine::Exact, position).unwrap();
    let factor = Hessian::new(objective, goal).factor(&point.position, Weighting::Exact).unwrap();
    let (step, decrement) = match factor.proximal_step(objective, &point) {
        Some((step, decrease)) => (step, 2.0 * decrease.unwrap()),
        None => {
            let step = -factor.solve(objective, &point.gradient);
            let decrement = -step.dot(&point.gradient);
            (step, decrement)
        }
    };
    let precondition = factor.create_preconditioner(objective, &point.position + &step);
    let certify_by_rows = |row_count: usize, uses_hessian: bool| {
        let correction = Correction {
            rows: &Rows::sample(ROW_COUNT, row_count, 0),
            step: &step * f64::from(uses_hessian),
            preconditioner: uses_hessian.then_some(&precondition),
            is_regular: uses_hessian,
            collinear_indices: &[],
            max_read_count: 64,
        };
        Certificate::from_row_gaps(objective, goal, &point, correction).unwrap()
    };
    [
        Certificate::from_newton_step(objective, goal, &point, &factor, &step, decrement),
        certify_by_rows(ROW_COUNT, true),
        certify_by_rows(ROW_COUNT / 3, true),
        certify_by_rows(ROW_COUNT / 3, false),
    ]
    .map(|certificate| certificate.map(Certificate::get_gap))
}

#[test]
fn every_gap_bounds_the_distance_from_the_optimum() {
    for loss in Loss::ALL.into_iter().filter(|&loss| loss != Loss::Hinge) {
        for (l2, l1) in [(0.0, 0.0), (0.1, 0.0), (0.0, 0.05), (0.1, 0.05)] {
            let trainer = Trainer::new().loss(loss).l2(l2).l1(l1);
            let trainer = if loss == Loss::Huber { trainer.delta(1.0) } else { trainer };
            let dataset = trainer.load(create_data(loss)).unwrap();
            let problem = trainer.problem(&dataset).unwrap();
            let reads = Reads::default();
            let baseline = Baseline::new(&dataset, problem, &reads).unwrap();
            let objective = Objective::new(&dataset, problem, baseline, Origin::Stored, &reads);
            let goal = trainer.goal(&dataset, loss);
            let optimum = auto::minimise(&objective, goal, None, &mut Monitor::default()).unwrap();

            for distance in [1e-4, 1e-3, 1e-2, 1e-1] {
                let mut position = optimum.position.clone();
                for (index, entry) in
                    position.iter_mut().enumerate().filter(|(_, entry)| **entry != 0.0)
                {
                    *entry += distance * draw_normal(COLUMN_COUNT + 1, index);
                }
                objective.centre(&mut position, 0..if l1 > 0.0 { 1 } else { objective.size() });
                let true_gap = objective.evaluate(Engine::Exact, position.clone()).unwrap().cost
                    - optimum.cost;
                let gaps = compute_gaps(&objective, position);
                let case = format!("{loss:?}, l2 = {l2}, l1 = {l1}: {gaps:?} for {true_gap:e}");
                assert!(gaps.into_iter().flatten().all(|gap| gap >= 0.999 * true_gap), "{case}");
                if distance > 1e-3 {
                    continue;
                }
                let expected = [!loss.has_kinks(), true, true, problem.is_penalised()];
                assert_eq!(gaps.map(|gap| gap.is_some()), expected, "{case}");
                assert!(gaps[0].is_none_or(|gap| gap <= 2.5 * true_gap), "{case}");
            }
        }
    }
}
