//! Inputs on which an estimate of the distance from the optimum is wrong, and only a certificate is right.

use schuss::ndarray::{Array1, Array2, Axis, array, concatenate, s};
use schuss::{CustomLoss, Data, Device, Fit, Loss, Model, Names, Solver, Status, Trainer};

use crate::losses::sparse;
use crate::reference_solver::{ReferenceProblem, get_parameters};
use crate::support::*;

on_every_device!(
    a_well_predicted_huge_cell_changes_no_coefficient,
    a_mistyped_cell_under_powers_reaches_the_optimum,
    a_mispredicted_huge_cell_holds_its_coefficient_at_zero,
    a_row_that_is_huge_in_two_columns_does_not_make_them_collinear,
    fill_values_in_most_rows_leave_the_others_their_digits,
    huber_fit_is_independent_of_an_outlying_target,
    separable_squared_hinge_reaches_the_hard_margin,
    large_means_without_an_intercept_are_not_separation,
    separation_names_only_its_own_columns,
    a_custom_loss_may_be_negative,
    a_scaled_penalty_leaves_a_constant_column_free,
    f32_fractions_that_sum_to_one_are_collinear,
    poisson_cost_overflows_to_infinity,
    a_target_that_is_constant_up_to_rounding_converges,
);

/// Three ordinary columns, and targets for `loss` on which the first has a positive effect.
fn create_problem(loss: Loss, row_count: usize) -> (Array2<f64>, Array1<f64>) {
    let random = &mut Random(1);
    let x = random.columns(row_count, 3, 0.0);
    let y = x.dot(&array![1.0, -0.5, 0.3]).mapv(|z| match (loss, z + random.normal()) {
        (Loss::Logistic | Loss::SquaredHinge, noisy) => f64::from(noisy > 0.0),
        (Loss::Softmax, noisy) => noisy.round().clamp(0.0, 2.0),
        (Loss::Poisson | Loss::Tweedie, noisy) => (0.5 * noisy).exp().floor(),
        (_, noisy) => noisy + 3.0,
    });
    (x, y)
}

#[track_caller]
fn assert_same_parameters(actual: &Fit, expected: &Fit, tolerance: f64) {
    assert_eq!(actual.status, Status::Converged);
    let differences = get_parameters(&actual.model) - get_parameters(&expected.model);
    assert!(differences.iter().all(|difference| difference.abs() <= tolerance), "{differences:e}");
}

/// Each loss that can saturate, with a target and the sign of the first feature that predicts it well.
const SATURATING_ROWS: [(Loss, f64, f64); 5] = [
    (Loss::Logistic, 1.0, 1.0),
    (Loss::SquaredHinge, 1.0, 1.0),
    (Loss::Softmax, 2.0, 1.0),
    (Loss::Poisson, 0.0, -1.0),
    (Loss::Tweedie, 0.0, -1.0),
];

fn a_well_predicted_huge_cell_changes_no_coefficient(device: Device) {
    for (loss, target, sign) in SATURATING_ROWS {
        let (mut x, mut y) = create_problem(loss, 300);
        y[0] = target;
        for (l2, l1) in [(0.0, 0.0), (0.01, 0.0), (0.0, 0.01)] {
            let trainer = Trainer::new().device(device.clone()).loss(loss).l2(l2).l1(l1);
            // This is already far enough to leave the row no loss.
            x[[0, 0]] = sign * 500.0;
            let expected = trainer.fit(&x, &y).unwrap();
            for value in [99_999_999.0, 1e15, 9.97e36] {
                x[[0, 0]] = sign * value;
                assert_same_parameters(&trainer.fit(&x, &y).unwrap(), &expected, 1e-6);
            }
        }
    }
}

fn a_mistyped_cell_under_powers_reaches_the_optimum(device: Device) {
    for (degree, value) in [(2, 999_999.0), (4, 999.0)] {
        let random = &mut Random(2);
        let mut x = random.columns(300, 1, 0.0);
        let mut y =
            x.column(0).mapv(|x| f64::from(x + 0.5 * x.powi(degree) + 2.0 * random.normal() > 0.5));
        y[0] = 1.0;
        let trainer = Trainer::new().device(device.clone()).degree(degree as usize).l2(0.01);
        x[[0, 0]] = 30.0;
        let expected = trainer.fit(&x, &y).unwrap();
        x[[0, 0]] = value;
        assert_same_parameters(&trainer.fit(&x, &y).unwrap(), &expected, 1e-5);
    }
}

/// The row can have no loss only if the coefficient is not positive, and the other rows want it positive.
fn a_mispredicted_huge_cell_holds_its_coefficient_at_zero(device: Device) {
    for (loss, target, sign) in SATURATING_ROWS.into_iter().filter(|row| row.0 != Loss::Softmax) {
        let (mut x, mut y) = create_problem(loss, 300);
        let trainer = Trainer::new().device(device.clone()).loss(loss);
        let others = trainer.fit(x.slice(s![1.., 1..]), y.slice(s![1..])).unwrap();
        x[[0, 0]] = -sign * 1e20;
        y[0] = target;
        let fit = trainer.fit(&x, &y).unwrap();
        assert_eq!(fit.status, Status::Converged);
        assert_close(&[fit.cost], &[others.cost * 299.0 / 300.0], 1e-8);
    }
}

fn a_row_that_is_huge_in_two_columns_does_not_make_them_collinear(device: Device) {
    for loss in [Loss::Squared, Loss::SquaredHinge, Loss::Poisson] {
        for value in [1e9, 1e20] {
            let (mut x, mut y) = create_problem(loss, 400);
            x.slice_mut(s![..2, ..2]).fill(value);
            y.slice_mut(s![..2]).assign(&array![0.0, 1.0]);
            let trainer = Trainer::new().device(device.clone()).loss(loss);
            let fit = trainer.fit(&x, &y).unwrap();
            // The first two coefficients must cancel, and their tiny sum acts on these two rows alone.
            let mut reduced = x.clone();
            reduced.column_mut(0).assign(&(&x.column(0) - &x.column(1)));
            reduced.column_mut(1).assign(&Array1::from_shape_fn(400, |row| f64::from(row < 2)));
            let expected = theta(&trainer.fit(&reduced, &y).unwrap());
            assert_close(
                &theta(&fit),
                &[expected[0], expected[1], -expected[1], expected[3]],
                1e-5,
            );
            // At 1e20, f64 coefficients cannot hold that sum.
            let is_warned =
                fit.warnings.iter().any(|warning| warning.contains("c1, c2 that are too large"));
            assert_eq!(is_warned, value == 1e20, "{loss:?}: {:?}", fit.warnings);
        }
    }
}

fn fill_values_in_most_rows_leave_the_others_their_digits(device: Device) {
    let (mut x, mut y) = create_problem(Loss::Logistic, 1000);
    let trainer = Trainer::new().device(device);
    let expected = trainer.fit(x.slice(s![..100, ..]), y.slice(s![..100])).unwrap();
    x.slice_mut(s![100.., 0]).fill(1e20);
    y.slice_mut(s![100..]).fill(1.0);
    assert_same_parameters(&trainer.fit(&x, &y).unwrap(), &expected, 1e-6);
}

fn huber_fit_is_independent_of_an_outlying_target(device: Device) {
    // The larger size is beyond the one that is solved to full precision.
    for (row_count, tolerance) in [(500, 1e-9), (40_000, 2e-3)] {
        let (x, mut y) = create_problem(Loss::Huber, row_count);
        let trainer = Trainer::new().device(device.clone()).loss(Loss::Huber);
        y[7] = 100.0;
        let expected = trainer.fit(&x, &y).unwrap();
        for value in [1e12, 1e20, 9.97e36] {
            y[7] = value;
            let fit = trainer.fit(&x, &y).unwrap();
            assert_eq!(fit.model.delta(), expected.model.delta());
            assert_same_parameters(&fit, &expected, tolerance);
        }
    }
}

fn separable_squared_hinge_reaches_the_hard_margin(device: Device) {
    // The nearest rows are ±(1, 1), so as l2 tends to 0 the coefficients tend to (1/2, 1/2).
    let x = array![[1.0, 1.0], [5.0, 0.5], [0.0, 9.0], [-1.0, -1.0], [-7.0, 1.0], [0.5, -4.0]];
    let y = array![1.0, 1.0, 1.0, 0.0, 0.0, 0.0];
    let fit = Trainer::new().device(device).loss(Loss::SquaredHinge).l2(1e-10).fit(&x, &y).unwrap();
    assert_eq!(fit.status, Status::Converged);
    assert_close(fit.model.coefficients(), &[0.5, 0.5], 1e-6);
}

fn large_means_without_an_intercept_are_not_separation(device: Device) {
    for loss in [Loss::Logistic, Loss::Softmax, Loss::Poisson] {
        let (x, y) = create_problem(loss, 500);
        let trainer = Trainer::new().device(device.clone()).loss(loss);
        let fit = trainer.clone().intercept(false).fit(&x + 1e8, &y).unwrap();
        assert_eq!(fit.status, Status::Converged, "{loss:?}");
        // One such column stands in for an intercept, and the others are measured from it.
        let differences = &x.slice(s![.., 1..]) - &x.slice(s![.., ..1]);
        assert_close(&[fit.cost], &[trainer.fit(&differences, &y).unwrap().cost], 1e-6);
    }
}

fn separation_names_only_its_own_columns(device: Device) {
    for (loss, target, _) in SATURATING_ROWS.into_iter().filter(|row| row.0 != Loss::SquaredHinge) {
        let (plain, mut y) = create_problem(loss, 400);
        y.slice_mut(s![..6]).fill(target);
        let level = Array1::from_shape_fn(400, |row| f64::from(row < 6));
        let noise = Random(3).columns(400, 1, 0.0).column(0).to_owned();
        let duplicate = &plain.column(0) * 2.0;
        let trainer = Trainer::new().device(device.clone()).loss(loss);
        // The level is a column of its own, and then the difference of two.
        for (last, expected) in [(level.clone(), vec!["c6"]), (&level + &noise, vec!["c5", "c6"])] {
            let extra =
                [&duplicate, &noise, &last].map(|column| column.view().insert_axis(Axis(1)));
            let fit = trainer
                .fit(concatenate![Axis(1), plain, extra[0], extra[1], extra[2]], &y)
                .unwrap();
            assert_eq!(fit.status, Status::Separated, "{loss:?}");
            let warning =
                fit.warnings.iter().find(|warning| warning.contains("separable")).unwrap();
            let named: Vec<_> = ["c1", "c2", "c3", "c4", "c5", "c6"]
                .into_iter()
                .filter(|name| warning.contains(name))
                .collect();
            assert_eq!(named, expected, "{loss:?}");
        }
    }
}

/// Poisson loss without the constant that keeps it above 0.
static POISSON_LIKELIHOOD: CustomLoss = CustomLoss {
    name: "poisson-likelihood",
    at: |z, y| [z.exp() - y * z, z.exp() - y, z.exp()],
    wgsl: "fn custom_loss(z: f32, y: f32) -> vec3<f32> {
        return vec3(exp(z) - y * z, exp(z) - y, exp(z));
    }",
    predict: f64::exp,
    accepts: |y| y >= 0.0,
};

fn a_custom_loss_may_be_negative(device: Device) {
    let (x, counts) = create_problem(Loss::Poisson, 500);
    // The cost is positive for the small counts although some rows' losses are not, and negative for the large.
    for y in [counts.clone(), &counts * 10.0 + 20.0] {
        for (l2, l1) in [(0.0, 0.0), (0.1, 0.0), (0.0, 0.1)] {
            let trainer = Trainer::new().device(device.clone()).l2(l2).l1(l1);
            let fit = trainer.clone().loss(Loss::Custom(&POISSON_LIKELIHOOD)).fit(&x, &y).unwrap();
            assert_eq!(fit.cost < 0.0, y != counts);
            assert_same_parameters(&fit, &trainer.loss(Loss::Poisson).fit(&x, &y).unwrap(), 1e-8);
        }
    }
}

fn a_scaled_penalty_leaves_a_constant_column_free(device: Device) {
    for loss in [Loss::Squared, Loss::Softmax, Loss::Poisson] {
        let (x, y) = create_problem(loss, 50);
        let trainer =
            Trainer::new().device(device.clone()).loss(loss).l2(0.1).l1(0.01).penalize_scaled(true);
        let expected = trainer.fit(&x, &y).unwrap();
        let with_constant = concatenate![Axis(1), Array2::from_elem((50, 1), 4.0), x];
        let fit = trainer.intercept(false).fit(&with_constant, &y).unwrap();
        assert_close(&[fit.cost], &[expected.cost], 1e-12);
        let mut actual = get_parameters(&fit.model);
        assert!(actual.column(0).iter().all(|&intercept| intercept == 0.0));
        actual.column_mut(1).mapv_inplace(|coefficient| 4.0 * coefficient);
        let differences = &actual.slice(s![.., 1..]) - get_parameters(&expected.model);
        assert!(differences.iter().all(|difference| difference.abs() < 1e-9), "{differences:e}");
        assert!(!fit.warnings.concat().contains("constant"));
    }
}

fn f32_fractions_that_sum_to_one_are_collinear(device: Device) {
    for (row_count, column_count) in [(200, 3), (5000, 40)] {
        let random = &mut Random(4);
        let mut exact =
            Array2::from_shape_fn((row_count, column_count), |_| -random.uniform().ln());
        exact /= &exact.sum_axis(Axis(1)).insert_axis(Axis(1));
        let x = exact.mapv(|value| value as f32);
        for loss in [Loss::Squared, Loss::Logistic] {
            let y = random.targets(&(&exact * column_count as f64), loss);
            let trainer = Trainer::new().device(device.clone());
            let fit = trainer.fit(&x, &y).unwrap();
            assert_same_parameters(&fit, &trainer.fit(&exact, &y).unwrap(), 1e-2);
            assert_warns(&fit, &["collinear", "c1, c2, c3"]);
            // The same numbers in f64 are taken to be exact.
            let widened = trainer.fit(x.mapv(f64::from), &y).unwrap();
            assert!(widened.cost < fit.cost && !widened.warnings.concat().contains("collinear"));
        }
    }
}

fn poisson_cost_overflows_to_infinity(device: Device) {
    let (x, y) = create_problem(Loss::Poisson, 500);
    let x = x.mapv(|value| value as f32);
    let trainer = Trainer::new().device(device).loss(Loss::Poisson);
    let mut json: serde_json::Value =
        serde_json::from_str(&trainer.fit(&x, &y).unwrap().model.to_json()).unwrap();
    json["coefficients"] = serde_json::json!([0.0, 0.0, 0.0]);
    let mut fit_from = |intercept: f64| {
        json["intercept"] = intercept.into();
        let start = Model::from_json(&json.to_string()).unwrap();
        let descent =
            trainer.clone().solver(Solver::Batch).learning_rate(1e-40).epochs(1).warm_start(start);
        descent.attempt(&descent.load(Data::new(&x, &y).unwrap()).unwrap()).unwrap()
    };
    assert_close(&fit_from(80.0).history[..1], &[80f64.exp()], 1e-4);
    // That overflows in f32, and never gives a smaller cost.
    assert!(fit_from(100.0).history.first().is_none_or(|&cost| cost > 0.999 * 100f64.exp()));
}

#[test]
fn f32_columns_that_differ_by_a_millionth_or_in_one_row_are_fitted() {
    let (plain, y) = create_problem(Loss::Squared, 2000);
    let near_duplicate = &plain.column(0) + &plain.column(1) * 2e-6;
    let mut single_difference = plain.column(0).to_owned();
    single_difference[5] += 3e-6;
    for column in [near_duplicate, single_difference] {
        let mut x = plain.mapv(|value| value as f32);
        x.column_mut(1).assign(&column.mapv(|value| value as f32));
        let fit = Trainer::new().fit(&x, &y).unwrap();
        assert_close(&[fit.cost], &[Trainer::new().fit(x.mapv(f64::from), &y).unwrap().cost], 1e-8);
        assert!(fit.warnings.is_empty(), "{:?}", fit.warnings);
    }
}

#[test]
fn f32_fractions_beside_a_category_are_collinear() {
    for level_count in [3, 1100] {
        let random = &mut Random(5);
        let x = Array2::from_shape_fn((6000, 1), |_| random.uniform());
        let levels = Array2::from_shape_fn((6000, 1), |(row, _)| (row % level_count) as f64);
        let y = random.targets(&x, Loss::Squared);
        let x = concatenate![Axis(1), x, 1.0 - &x, levels].mapv(|value| value as f32);
        let names = Names::new(["a", "b", "g"], "y")
            .category("g", (0..level_count).map(|level| level.to_string()).collect());
        let trainer = Trainer::new();
        let fit = trainer
            .fit_on(&trainer.load(Data::new(&x, &y).unwrap().named(names).unwrap()).unwrap())
            .unwrap();
        assert_warns(&fit, &["collinear", "a, b"]);
        assert!(fit.model.coefficients().iter().all(|coefficient| coefficient.abs() < 10.0));
    }
}

/// These are too wide for a Hessian at first, and take the diagonal, the rows' products or a working set.
#[test]
fn wide_fits_with_a_huge_cell_reach_the_optimum() {
    let random = &mut Random(6);
    let mut x = random.columns(50, 300, 0.5);
    let y = random.targets(&x, Loss::Logistic);
    x[[3, 7]] = 1e15;
    for (l2, l1) in [(0.01, 0.0), (0.0, 0.01)] {
        let weights = Array1::ones(50);
        let problem = ReferenceProblem {
            loss: Loss::Logistic,
            parameter: 0.0,
            l2,
            l1,
            has_intercept: true,
            x: x.clone(),
            y: y.clone(),
            weights,
        };
        let trainer = Trainer::new().l2(l2).l1(l1).tolerance(1e-7);
        for fit in [trainer.fit(&x, &y).unwrap(), trainer.fit(sparse(&x), &y).unwrap()] {
            assert_close(
                &[fit.cost],
                &[problem.find_lowest_cost(&get_parameters(&fit.model), &[3])],
                1e-7,
            );
        }
    }
}

#[test]
fn a_scaled_penalty_uses_the_weighted_deviation_under_an_extreme_weight() {
    let (x, y) = create_problem(Loss::Squared, 20);
    let x = x.slice(s![.., ..1]);
    let weights = Array1::from_shape_fn(20, |row| if row == 0 { 1e18 } else { 1.0 });
    let trainer = Trainer::new().l2(1.0).penalize_scaled(true);
    let fit = trainer
        .fit_on(&trainer.load(Data::new(x, &y).unwrap().weighted(&weights).unwrap()).unwrap())
        .unwrap();
    // The line passes through the first row, and the penalty halves its slope.
    let x_differences = &x.column(0) - x[[0, 0]];
    let slope = x_differences.dot(&(&y - y[0])) / x_differences.dot(&x_differences);
    assert_close(fit.model.coefficients(), &[slope / 2.0], 1e-6);
}

fn a_target_that_is_constant_up_to_rounding_converges(device: Device) {
    for seed in 0..8 {
        let random = &mut Random(seed);
        let x = random.columns(220, 70, 0.0);
        let offsets = Array1::from_shape_simple_fn(220, || random.normal());
        let data = Data::new(x, &offsets + 1000.0).unwrap().with_offsets(offsets).unwrap();
        let trainer = Trainer::new().device(device.clone()).l2(1.0);
        let fit = trainer.fit_on(&trainer.load(data).unwrap()).unwrap();
        assert_eq!(fit.status, Status::Converged, "seed {seed}");
        let parameters = get_parameters(&fit.model);
        assert!((parameters.sum() - 1000.0).abs() < 1e-11, "seed {seed}: {parameters:e}");
    }
}

/// A sample of the rows misses the heaviest ones, and so its Newton step is too long.
#[test]
fn l1_fit_with_heavy_tailed_weights_reports_the_cost_of_its_coefficients() {
    const ROW_COUNT: usize = 101_000;
    for seed in 0..12 {
        let random = &mut Random(seed);
        let x = random.columns(ROW_COUNT, 1, 0.0);
        let y = x.column(0).mapv(|value| (0.3 * value + random.normal()).exp().floor());
        let weights = Array1::from_shape_simple_fn(ROW_COUNT, || (4.0 * random.normal()).exp());
        let weights = &weights / weights.mean().unwrap();
        let trainer = Trainer::new().device(Device::Cpu).loss(Loss::Poisson).l1(0.01);
        let data = Data::new(&x, &y).unwrap().weighted(&weights).unwrap();
        let fit = trainer.fit_on(&trainer.load(data).unwrap()).unwrap();
        assert_eq!(fit.status, Status::Converged);

        let coefficient = fit.model.coefficients()[0];
        let means = (&x.column(0) * coefficient + fit.model.intercept()).exp();
        let compute_loss = |(&target, &mean): (&f64, &f64)| match target > 0.0 {
            true => target * (target / mean).ln() - target + mean,
            false => mean,
        };
        let losses: Array1<f64> = y.iter().zip(&means).map(compute_loss).collect();
        let cost = losses.dot(&weights) / ROW_COUNT as f64 + 0.01 * coefficient.abs();
        assert!((cost - fit.cost).abs() < 1e-10 * cost, "seed {seed}: {cost} and {}", fit.cost);
    }
}
