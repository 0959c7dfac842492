//! The default solver reaches the optimum, in few passes, whatever the columns are like.

use schuss::ndarray::{Array1, Array2, array};
use schuss::{Data, Device, Fit, Loss, Status, Synthetic, Trainer};

use crate::support::*;

on_every_device!(
    large_correlated_data_takes_few_passes,
    rare_columns_and_heavy_tails,
    a_rare_class_in_sorted_rows,
    small_problems_reach_full_precision,
    any_units_and_offsets,
    penalties_with_and_without_an_intercept,
    columns_that_differ_by_a_millionth,
    an_offset_target_without_an_intercept,
    twins_beside_near_twins,
    a_penalty_beside_an_outlier_in_collinear_columns,
    few_columns_among_many_constant_ones,
    a_far_outlier_is_not_separation,
    more_columns_than_rows,
    synthetic_data_gives_back_its_coefficients,
);

#[track_caller]
fn fit_to_optimum(
    device: &Device,
    x: &Array2<f64>,
    y: &Array1<f64>,
    loss: Loss,
    l2: f64,
    intercept: bool,
) -> Fit {
    let trainer = Trainer::new().device(device.clone()).loss(loss).l2(l2).intercept(intercept);
    // Data that f32 can hold is given as f32, which takes other kernels.
    let narrow = x.mapv(|value| value as f32);
    let fit =
        if narrow.mapv(f64::from) == *x { trainer.fit(&narrow, y) } else { trainer.fit(x, y) }
            .unwrap();
    assert_eq!(fit.status, Status::Converged);
    assert_reaches(x, y, &fit, least_cost(x.view(), y, loss, l2, intercept));
    fit
}

#[track_caller]
fn assert_stays_on_device(fit: &Fit) {
    assert!(
        fit.passes - fit.device.passes <= 4 && fit.device.passes > 0 && fit.warnings.is_empty(),
        "{fit:?}"
    );
}

fn large_correlated_data_takes_few_passes(device: Device) {
    for loss in BASIC_LOSSES {
        let mut random = Random(1);
        let mut x = random.columns(60_000, 40, 0.95);
        let y = random.targets(&x, loss);
        random.disguise(&mut x, 3.0, 5.0);
        let fit =
            fit_to_optimum(&device, &x.mapv(|value| f64::from(value as f32)), &y, loss, 0.0, true);
        assert!(fit.passes <= 12, "{} passes", fit.passes);
        assert_stays_on_device(&fit);
    }
}

fn rare_columns_and_heavy_tails(device: Device) {
    for loss in BASIC_LOSSES {
        let mut random = Random(2);
        let mut x = random.columns(40_000, 18, 0.9);
        for ((_, j), value) in x.indexed_iter_mut() {
            match j % 3 {
                0 => *value = f64::from(random.uniform() < 0.001),
                1 => *value = (2.0 * *value).exp() / 5.0,
                _ => {}
            }
        }
        let y = random.targets(&x, loss);
        let fit = fit_to_optimum(&device, &x, &y, loss, 0.0, true);
        assert!(fit.passes <= 40, "{} passes", fit.passes);
    }
}

fn a_rare_class_in_sorted_rows(device: Device) {
    let mut random = Random(3);
    let mut x = random.columns(50_000, 6, 0.5);
    let y = Array1::from_shape_fn(50_000, |row| f64::from(row >= 49_900));
    for row in 49_900..50_000 {
        x[[row, 0]] += 2.0;
    }
    // A level that nearly only the rare class has, so that a plain Newton step overshoots by far.
    x.column_mut(5)
        .assign(&Array1::from_shape_fn(50_000, |row| f64::from((49_899..49_940).contains(&row))));
    fit_to_optimum(&device, &x, &y, Loss::Logistic, 0.0, true);
}

fn small_problems_reach_full_precision(device: Device) {
    let trainer = Trainer::new().device(device);
    let odds = trainer
        .fit(column(&[0., 0., 0., 0., 1., 1., 1., 1.]), array![1., 0., 0., 0., 1., 1., 1., 0.])
        .unwrap();
    assert_close(&theta(&odds), &[-3f64.ln(), 9f64.ln()], 1e-14);
    assert_stays_on_device(&odds);

    let x = Random(4).columns(500, 3, 0.9) + 100.0;
    let plane = trainer.fit(&x, x.dot(&array![2.0, -3.0, 0.5]) + 1000.0).unwrap();
    assert_close(&theta(&plane), &[1000.0, 2.0, -3.0, 0.5], 1e-13);
    assert_stays_on_device(&plane);
}

fn any_units_and_offsets(device: Device) {
    for loss in BASIC_LOSSES {
        for (rows, decades, offset) in [(300, 200.0, 1.0), (30_000, 12.0, 1e5)] {
            let mut random = Random(5);
            let mut x = random.columns(rows, 6, 0.8);
            let y = random.targets(&x, loss);
            random.disguise(&mut x, decades, offset);
            assert_stays_on_device(&fit_to_optimum(&device, &x, &y, loss, 0.0, true));
        }
    }
    let stamps = Array1::range(0.0, 50.0, 1.0);
    let fit = Trainer::new()
        .device(device.clone())
        .fit(column(&(&stamps * 1e3 + 1.6e12).to_vec()), stamps / 2.0 + 1e9)
        .unwrap();
    assert_close(&theta(&fit), &[2e8, 5e-4], 1e-13);

    // So far out that the intercept's last place is a large step in z.
    let (x, y) =
        (Array1::range(0.0, 200.0, 1.0) + 1.7e15, Array1::range(0.0, 200.0, 1.0) * 0.3 + 0.01);
    let model = Trainer::new().device(device).fit(column(&x.to_vec()), y).unwrap().model;
    assert!((model.coefficients()[0].mul_add(1.7e15, model.intercept()) - 0.01).abs() < 1e-5);
}

fn penalties_with_and_without_an_intercept(device: Device) {
    for loss in BASIC_LOSSES {
        for (rows, l2, intercept) in
            [(200, 0.1, true), (200, 0.0, false), (20_000, 1e-3, false), (20_000, 10.0, true)]
        {
            let mut random = Random(6);
            let mut x = random.columns(rows, 8, 0.9);
            let y = random.targets(&x, loss);
            random.disguise(&mut x, 4.0, 3.0);
            let fit = fit_to_optimum(&device, &x, &y, loss, l2, intercept);
            assert_eq!(fit.model.intercept() == 0.0, !intercept);
        }
    }
}

fn columns_that_differ_by_a_millionth(device: Device) {
    for loss in BASIC_LOSSES {
        let mut random = Random(7);
        let plain = random.columns(30_000, 4, 0.0);
        let (y, mut x) = (random.targets(&plain, loss), plain.clone());
        x.column_mut(1).assign(&(&plain.column(0) + &plain.column(1) * 1e-6));
        let fit = Trainer::new().device(device.clone()).fit(&x, &y).unwrap();
        assert_reaches(&x, &y, &fit, least_cost(plain.view(), &y, loss, 0.0, true));
        assert!(fit.warnings.iter().all(|warning| warning.contains("f32")), "{:?}", fit.warnings);
        assert_eq!(fit.warnings.is_empty(), fit.passes - fit.device.passes <= 4);
    }
}

fn an_offset_target_without_an_intercept(device: Device) {
    let mut random = Random(10);
    let x = random.columns(50_000, 3, 0.0) + 2.0;
    let y = x.dot(&array![1.0, 2.0, 3.0]).mapv(|z| z + random.normal());
    fit_to_optimum(&device, &x, &y, Loss::Squared, 0.0, false);
}

fn twins_beside_near_twins(device: Device) {
    for seed in 0..25 {
        let mut random = Random(seed);
        let plain = random.columns(1000, 3, 0.0);
        let y = random.targets(&plain, Loss::Squared);
        let x = Array2::from_shape_fn((1000, 5), |(i, j)| {
            plain[[i, j / 3]] + if j == 2 { 1e-8 * plain[[i, 2]] } else { 0.0 }
        });
        let fit = Trainer::new().device(device.clone()).fit(&x, &y).unwrap();
        // The near twin holds only eight digits of its own.
        assert_close(
            &[cost(&x, &y, &fit)],
            &[least_cost(plain.view(), &y, Loss::Squared, 0.0, true)],
            1e-7,
        );
    }
}

fn a_penalty_beside_an_outlier_in_collinear_columns(device: Device) {
    for seed in 0..4 {
        let mut random = Random(seed);
        let (mut x, y) =
            (random.columns(20, 40, 0.0), Array1::from_shape_fn(20, |row| (row % 2) as f64));
        x[[0, 0]] = 1e6;
        let sum = &x.column(0) + &x.column(1);
        x.column_mut(39).assign(&sum);
        // A rotation of the three columns leaves the penalty alone, and only two that are not zero.
        let mut rotated = x.slice(schuss::ndarray::s![.., ..39]).to_owned();
        rotated.column_mut(0).assign(&((&x.column(0) + &sum) / 2f64.sqrt()));
        rotated.column_mut(1).assign(&(&x.column(1) * 1.5f64.sqrt()));
        let fit = Trainer::new().device(device.clone()).l2(1e-4).fit(&x, &y).unwrap();
        assert_reaches(&x, &y, &fit, least_cost(rotated.view(), &y, Loss::Logistic, 1e-4, true));
    }
}

fn few_columns_among_many_constant_ones(device: Device) {
    let mut random = Random(11);
    let varying = random.columns(100, 40, 0.999);
    let (y, mut x) = (random.targets(&varying, Loss::Squared), Array2::zeros((100, 30_000)));
    x.slice_mut(schuss::ndarray::s![.., 500..540]).assign(&varying);
    let fit = Trainer::new().device(device).fit(&x, &y).unwrap();
    assert_reaches(&x, &y, &fit, least_cost(varying.view(), &y, Loss::Squared, 0.0, true));
}

fn a_far_outlier_is_not_separation(device: Device) {
    let mut random = Random(8);
    let mut x = random.columns(40_000, 3, 0.0);
    let mut y = x.column(0).mapv(|z| f64::from(z + random.normal() > 0.0));
    (x[[0, 0]], y[0]) = (40.0, 1.0);
    let least = least_cost(x.view(), &y, Loss::Logistic, 0.0, true);
    x[[0, 0]] = 999_999_999.0;
    let fit = Trainer::new().device(device).fit(&x, &y).unwrap();
    assert_eq!(fit.status, Status::Converged);
    assert_reaches(&x, &y, &fit, least);
}

fn more_columns_than_rows(device: Device) {
    for loss in BASIC_LOSSES {
        // Independent columns need only the diagonal; correlated raw ones take the direct route.
        for (rows, correlation, decades, intercept) in
            [(260, 0.0, 0.0, true), (260, 0.99, 2.0, true), (30, 0.9, 3.0, false)]
        {
            let mut random = Random(9);
            let mut x = random.columns(rows, 400, correlation);
            let y = random.targets(&x, loss);
            random.disguise(&mut x, decades, decades);
            x.column_mut(0).mapv_inplace(|value| value * 1e3f64.powf(decades));
            fit_to_optimum(&device, &x, &y, loss, 0.1, intercept);
        }
    }
}

fn synthetic_data_gives_back_its_coefficients(device: Device) {
    for loss in BASIC_LOSSES {
        let synthetic = Synthetic::new(100_000, 3)
            .loss(loss)
            .noise(0.8)
            .correlation(0.3)
            .scale_spread(100.0)
            .mean_spread(2.0);
        let trainer = Trainer::new().device(device.clone());
        let fit = trainer.fit_on(&trainer.generate(&synthetic).unwrap()).unwrap();
        let (intercept, coefficients) = synthetic.truth().unwrap();
        assert_close(fit.model.coefficients(), &coefficients, 0.1);
        assert!((fit.model.intercept() - intercept).abs() < 0.1);

        let on_host = Trainer::new().device(Device::Cpu);
        assert_close(
            &[fit.cost],
            &[on_host.fit_on(&on_host.generate(&synthetic).unwrap()).unwrap().cost],
            1e-5,
        );
    }
}

on_every_device!(flat_data_is_solved_from_the_products_of_its_rows);

/// With no memory to spare, the diagonal route finds the optimum to compare with.
fn flat_data_is_solved_from_the_products_of_its_rows(device: Device) {
    let random = &mut Random(12);
    let mut x = random.columns(60, 1800, 0.9);
    let z = random.targets(&x, Loss::Squared);
    random.disguise(&mut x, 0.5, 3.0);
    let (weights, by_columns) = (
        Array1::from_shape_fn(60, |row| (1 + row % 3) as f64),
        x.t().as_standard_layout().into_owned().reversed_axes(),
    );
    for (loss, y, intercept, scaled) in [
        (Loss::Squared, z.clone(), true, false),
        (Loss::Squared, &z + 50.0, false, false),
        (Loss::Logistic, z.signum(), true, true),
        (Loss::Poisson, z.exp().floor(), false, false),
        (Loss::Gamma, z.exp() * 1e3, true, true),
        (Loss::Softmax, z.round().clamp(-1.0, 1.0), true, false),
    ] {
        let data = |x| {
            Data::new(x, &y)
                .unwrap()
                .weighted(&weights)
                .unwrap()
                .with_offsets(&weights * f64::from(loss != Loss::Softmax) / 9.0)
                .unwrap()
        };
        let trainer =
            Trainer::new().loss(loss).intercept(intercept).penalize_scaled(scaled).l2(0.1);
        let fit = |trainer: Trainer, x| trainer.fit_on(&trainer.load(data(x)).unwrap()).unwrap();
        let (direct, walked) = (
            fit(trainer.clone().device(device.clone()), if intercept { &x } else { &by_columns }),
            fit(trainer.memory(1 << 20), &x),
        );
        assert!(
            direct.history.len() == 2 && walked.history.len() > 5,
            "{loss:?} {:?}",
            direct.history
        );
        assert!(
            (direct.cost - walked.cost).abs() <= 1e-8 * walked.cost + 1e-12 * walked.null_cost,
            "{loss:?}"
        );
    }
}
