//! Seeded random fits. A claim of the optimum is false if the reference solver can show a lower cost.
//! `SCHUSS_FUZZ_ROUNDS` sets the number of fits on each device.

use schuss::ndarray::{Array1, Array2};
use schuss::{Data, Device, Features, Fit, Loss, Status, Trainer};

use crate::losses::sparse;
use crate::reference_solver::{ReferenceProblem, get_parameters};
use crate::support::*;

on_every_device!(no_random_fit_makes_a_false_claim);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    RowMajor,
    ColumnMajor,
    SinglePrecision,
    Sparse,
    Streamed,
}

struct Case {
    problem: ReferenceProblem,
    layout: Layout,
    /// A loose one makes the certificate decide where the fit stops.
    tolerance: f64,
    outlier_rows: Vec<usize>,
}

fn choose<T: Copy>(random: &mut Random, options: &[T]) -> T {
    options[(random.uniform() * options.len() as f64) as usize]
}

fn create_features(random: &mut Random, layout: Layout) -> Array2<f64> {
    let shapes = [(8, 3), (12, 20), (60, 1), (60, 6), (300, 2), (300, 12), (2000, 5), (24, 280)];
    let (row_count, column_count) =
        if layout == Layout::Streamed { (22_000, 5) } else { choose(random, &shapes) };
    let correlation = choose(random, &[0.0, 0.9, 0.9999]);
    let mut x = random.columns(row_count, column_count, correlation);
    for mut column in x.columns_mut() {
        match choose(random, &[0, 0, 0, 1, 2, 3]) {
            1 => column.mapv_inplace(|value| value / random.normal()),
            2 => column.mapv_inplace(|value| (2.0 * value).exp()),
            3 => column.mapv_inplace(|value| f64::from(value > 1.5)),
            _ => {}
        }
    }
    if layout == Layout::Sparse {
        x.mapv_inplace(|value| if random.uniform() < 0.3 { value } else { 0.0 });
    }
    x
}

fn create_targets(random: &mut Random, x: &Array2<f64>, loss: Loss) -> Array1<f64> {
    let signal = choose(random, &[0.3, 1.0, 10.0]);
    let noisy = random.targets(&(x.mapv(f64::tanh) * signal), Loss::Squared);
    let mut y = noisy.mapv(|z| match loss {
        Loss::Logistic | Loss::SquaredHinge => f64::from(z > 0.5),
        Loss::Softmax => z.round().clamp(0.0, 2.0),
        Loss::Poisson | Loss::Tweedie => z.min(6.0).exp().floor(),
        Loss::Gamma => z.clamp(-6.0, 6.0).exp(),
        _ => z,
    });
    // Every class has a row, and no target is constant.
    for row in 0..3 {
        y[row] = match loss {
            Loss::Logistic | Loss::SquaredHinge => row.min(1) as f64,
            Loss::Softmax => row as f64,
            _ => (row + 1) as f64,
        };
    }
    y
}

fn create_case(seed: u64) -> Case {
    let random = &mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let losses: Vec<Loss> = Loss::ALL.into_iter().filter(|&loss| loss != Loss::Hinge).collect();
    let loss = choose(random, &losses);
    let in_memory =
        [Layout::RowMajor, Layout::ColumnMajor, Layout::SinglePrecision, Layout::Sparse];
    let layout =
        if random.uniform() < 0.04 { Layout::Streamed } else { choose(random, &in_memory) };
    let mut x = create_features(random, layout);
    let mut y = create_targets(random, &x, loss);
    let decades = choose(random, &[0.0, 3.0]);
    random.disguise(&mut x, decades, if layout == Layout::Sparse { 0.0 } else { 3.0 });

    let mut outlier_rows = Vec::new();
    for _ in 0..choose(random, &[0, 1, 1, 2]) {
        let row = (random.uniform() * x.nrows() as f64) as usize;
        let column = (random.uniform() * x.ncols() as f64) as usize;
        // With two huge cells in a row, the reference could not compute its z.
        if !outlier_rows.contains(&row) {
            x[[row, column]] = choose(random, &[9999.0, -1e9, 1e15, 1e20, 9.97e36]);
            outlier_rows.push(row);
        }
    }
    let spread = choose(random, &[0.0, 0.0, 3.0]);
    let mut weights = Array1::from_shape_fn(y.len(), |_| (spread * random.normal()).exp());
    if layout == Layout::SinglePrecision {
        let narrow = |value: f64| f64::from(value as f32);
        x.mapv_inplace(narrow);
        y.mapv_inplace(narrow);
        weights.mapv_inplace(narrow);
    }
    let problem = ReferenceProblem {
        loss,
        parameter: if loss == Loss::Huber {
            choose(random, &[0.01, 1.0])
        } else {
            choose(random, &[1.1, 1.5, 1.9])
        },
        l2: choose(random, &[0.0, 0.0, 1e-8, 1e-2]),
        l1: choose(random, &[0.0, 0.0, 0.0, 1e-5, 1e-2]),
        has_intercept: random.uniform() < 0.85,
        x,
        y,
        weights,
    };
    Case { problem, layout, tolerance: choose(random, &[1e-8, 1e-8, 1e-5, 1e-2]), outlier_rows }
}

fn fit_case(Case { problem, layout, tolerance, .. }: &Case, device: &Device) -> Fit {
    let mut trainer =
        Trainer::new().device(device.clone()).loss(problem.loss).tolerance(*tolerance);
    trainer = trainer.l2(problem.l2).l1(problem.l1).intercept(problem.has_intercept);
    trainer = match problem.loss {
        Loss::Huber => trainer.delta(problem.parameter),
        Loss::Tweedie => trainer.power(problem.parameter),
        _ => trainer,
    };
    // The reference device does not stream.
    if *layout == Layout::Streamed && !matches!(device, Device::Reference) {
        trainer = trainer.memory(1 << 20);
    }
    let features: Features<'_> = match layout {
        Layout::RowMajor | Layout::Streamed => (&problem.x).into(),
        Layout::ColumnMajor => {
            problem.x.t().as_standard_layout().into_owned().reversed_axes().into()
        }
        Layout::SinglePrecision => problem.x.mapv(|value| value as f32).into(),
        Layout::Sparse => sparse(&problem.x).into(),
    };
    let data = Data::new(features, &problem.y).unwrap().weighted(&problem.weights).unwrap();
    trainer.attempt(&trainer.load_from(&data).unwrap()).unwrap()
}

fn no_random_fit_makes_a_false_claim(device: Device) {
    /// The fraction of these hard problems that may end as `NotConverged`.
    const MAX_UNSOLVED_FRACTION: f64 = 0.02;
    // A software adapter compiles a kernel for each loss and width.
    let (first_seed, default_round_count) = match device {
        Device::Cpu => (0, 150),
        Device::Reference => (1 << 20, 30),
        _ => (2 << 20, 20),
    };
    let round_count = std::env::var("SCHUSS_FUZZ_ROUNDS")
        .map_or(default_round_count, |count| count.parse().unwrap());
    let mut unsolved_seeds = Vec::new();
    for seed in first_seed..first_seed + round_count {
        let case = create_case(seed);
        let problem = &case.problem;
        let fit = fit_case(&case, &device);
        if !matches!(fit.status, Status::Converged | Status::Separated) {
            unsolved_seeds.push(seed);
            continue;
        }
        let parameters = get_parameters(&fit.model);
        let cost = problem.compute_cost(&parameters);
        let lowest_cost = problem.find_lowest_cost(&parameters, &case.outlier_rows);
        let allowed = case.tolerance * lowest_cost + 1e-12 * fit.null_cost;
        let description = format!(
            "seed {seed}: {:?} on {:?} {:?}, l2 = {}, l1 = {}, {:?} at J = {cost:e}, {:?}",
            problem.loss,
            problem.x.dim(),
            case.layout,
            problem.l2,
            problem.l1,
            fit.status,
            fit.warnings
        );
        assert!(
            cost - lowest_cost <= allowed,
            "{description}, but J = {lowest_cost:e} is possible"
        );
        assert!(
            (cost - fit.cost).abs() <= allowed,
            "{description}, but {:e} was reported",
            fit.cost
        );
        let may_separate = problem.l2 + problem.l1 == 0.0
            && !matches!(
                problem.loss,
                Loss::Squared | Loss::Huber | Loss::Gamma | Loss::SquaredHinge
            );
        assert!(may_separate || fit.status == Status::Converged, "{description}");
    }
    assert!(
        unsolved_seeds.len() as f64 <= MAX_UNSOLVED_FRACTION * round_count as f64,
        "unsolved: {unsolved_seeds:?}"
    );
}

#[test]
fn reference_solver_finds_a_lower_cost_after_a_small_perturbation() {
    let mut detected_count = 0;
    const CASE_COUNT: u64 = 40;
    for seed in 0..CASE_COUNT {
        let case = Case { tolerance: 1e-8, ..create_case(seed) };
        let optimal = get_parameters(&fit_case(&case, &Device::Cpu).model);
        let perturbed = &optimal * 0.999;
        let [optimal_cost, perturbed_cost] =
            [&optimal, &perturbed].map(|parameters| case.problem.compute_cost(parameters));
        let lowest_cost = case.problem.find_lowest_cost(&perturbed, &case.outlier_rows);
        detected_count += u64::from(lowest_cost <= optimal_cost.midpoint(perturbed_cost));
    }
    assert!(10 * detected_count >= 9 * CASE_COUNT, "{detected_count} of {CASE_COUNT}");
}
