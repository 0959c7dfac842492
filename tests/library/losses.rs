//! One battery for every loss. A fit is judged by its slopes, which are worked out here afresh.

use schuss::diagnostics::check_data;
use schuss::ndarray::{Array1, Array2, ArrayView1, Axis, array, s};
use schuss::{
    CustomLoss, Data, Device, Fit, Loss, Metrics, Model, Solver, Sparse, Status, Trainer,
};

use crate::support::*;

on_every_device!(
    every_loss_and_penalty_reaches_its_optimum,
    textbook_solvers_reach_the_same_cost,
    a_weight_is_that_many_rows,
    more_columns_than_rows_leave_exact_zeros,
    extreme_targets_and_offsets,
    separation_is_reported,
);

/// √(1 + r²) − 1.
static PSEUDO_HUBER: CustomLoss = CustomLoss {
    name: "pseudo-huber",
    at: |z, y| {
        let root = (z - y).hypot(1.0);
        [(z - y).powi(2) / (root + 1.0), (z - y) / root, root.powi(-3)]
    },
    wgsl: "fn custom_loss(z: f32, y: f32) -> vec3<f32> {
        let root = length(vec2(z - y, 1.0));
        return vec3((z - y) * (z - y) / (root + 1.0), (z - y) / root, 1.0 / (root * root * root));
    }",
    predict: |z| z,
    accepts: |y| y != 13.0,
};

fn losses() -> impl Iterator<Item = Loss> {
    Loss::ALL.into_iter().filter(|&loss| loss != Loss::Hinge).chain([Loss::Custom(&PSEUDO_HUBER)])
}

fn trainer(loss: Loss, device: &Device) -> Trainer {
    let trainer = Trainer::new().loss(loss).device(device.clone());
    if loss == Loss::Huber { trainer.delta(0.8) } else { trainer }
}

fn targets(random: &mut Random, x: &Array2<f64>, loss: Loss) -> Array1<f64> {
    let noisy = random.targets(x, Loss::Squared);
    noisy.mapv(|z| match loss {
        Loss::Logistic | Loss::SquaredHinge => f64::from(z > 0.3),
        Loss::Softmax => (z + 1.5).clamp(0.0, 3.0).round(),
        Loss::Poisson | Loss::Tweedie => (2.0 * (0.4 * z).exp()).floor(),
        Loss::Gamma => 50.0 * (0.4 * z).exp(),
        _ => z + 4.0,
    })
}

/// The derivatives of one row's loss by its z.
fn slopes(model: &Model, z: ArrayView1<'_, f64>, y: f64) -> Array1<f64> {
    let (first, sign) = (z[0], 2.0 * y - 1.0);
    array![match model.loss() {
        Loss::Softmax =>
            return z.exp() / z.exp().sum()
                - Array1::from_shape_fn(z.len(), |k| f64::from(k as f64 == y)),
        Loss::Squared | Loss::Logistic => pointwise(model.loss(), first, y)[1],
        Loss::Poisson => first.exp() - y,
        Loss::Gamma => 1.0 - y / first.exp(),
        Loss::Tweedie => (first.exp() - y) / first.exp().sqrt(),
        Loss::Huber => (first - y).clamp(-model.delta().unwrap(), model.delta().unwrap()),
        Loss::SquaredHinge => -2.0 * sign * (1.0 - sign * first).max(0.0),
        _ => (first - y) / (first - y).hypot(1.0),
    }]
}

/// No subgradient of J by a standardised coefficient is over `tolerance`.
#[track_caller]
fn assert_optimal(fit: &Fit, x: &Array2<f64>, y: &Array1<f64>, tolerance: f64) {
    let model = &fit.model;
    let theta = Array2::from_shape_vec(
        (model.intercepts().len(), x.ncols()),
        model.coefficients().to_vec(),
    )
    .unwrap();
    let mut z = x.dot(&theta.t()) + Array1::from(model.intercepts().to_vec());
    for (mut z, &y) in z.outer_iter_mut().zip(y) {
        let own = slopes(model, z.view(), y);
        z.assign(&own);
    }
    let gradient =
        z.t().dot(&(x - x.mean_axis(Axis(0)).unwrap())) / y.len() as f64 + model.l2() * &theta;
    let deviations = x.std_axis(Axis(0), 0.0);
    let excess = |((k, j), &slope): ((usize, usize), &f64)| {
        let least = if theta[[k, j]] == 0.0 {
            slope.abs() - model.l1()
        } else {
            (slope + model.l1().copysign(theta[[k, j]])).abs()
        };
        least / deviations[j].max(1e-3)
    };
    let worst = gradient
        .indexed_iter()
        .map(excess)
        .chain(z.mean_axis(Axis(0)).unwrap().abs())
        .fold(0.0, f64::max);
    assert!(
        fit.status == Status::Converged && worst <= tolerance,
        "{:?} l2 {} l1 {}: {worst:e}",
        model.loss(),
        model.l2(),
        model.l1()
    );
}

pub fn sparse(x: &Array2<f64>) -> Sparse<'static> {
    let (mut starts, mut entries) = (vec![0], (Vec::new(), Vec::new()));
    for row in x.outer_iter() {
        entries.extend((0u32..).zip(row.iter().copied()).filter(|&(_, value)| value != 0.0));
        starts.push(entries.0.len());
    }
    Sparse::new(x.ncols(), starts, entries.0, entries.1).unwrap()
}

fn every_loss_and_penalty_reaches_its_optimum(device: Device) {
    let random = &mut Random(1);
    for (loss, (rows, tolerance)) in
        losses().flat_map(|loss| [(loss, (300, 1e-9)), (loss, (26_000, 2e-4))])
    {
        let mut x = random.columns(rows, 5, 0.8);
        let y = targets(random, &x, loss);
        random.disguise(&mut x, 1.0, 5.0);
        let holes = x.mapv(|value| if random.uniform() < 0.3 { value } else { 0.0 });
        for (l2, l1) in [(0.0, 0.0), (0.05, 0.0), (0.0, 0.02), (0.01, 0.01)] {
            let trainer = trainer(loss, &device).l2(l2).l1(l1);
            let fit = trainer.fit(&x, &y).unwrap();
            assert_optimal(&fit, &x, &y, tolerance);
            assert_optimal(&trainer.fit(sparse(&holes), &y).unwrap(), &holes, &y, tolerance);
            assert_eq!(
                Model::from_json_with(&fit.model.to_json(), &[&PSEUDO_HUBER]).unwrap(),
                fit.model
            );
            let again = trainer.warm_start(fit.model.clone()).fit(&x, &y).unwrap();
            assert_close(&[again.cost], &[fit.cost], 1e-8);
            // It never strays, as far as costs that a GPU measures in f32 can show.
            let rounding = if matches!(device, Device::Gpu) { 4.0 * f32::EPSILON } else { 1e-8 };
            let is_near = |cost: &f64| (cost / fit.cost - 1.0).abs() < f64::from(rounding);
            assert!(again.history[1..].iter().all(is_near), "{loss:?}: {:?}", again.history);
        }
    }
}

fn textbook_solvers_reach_the_same_cost(device: Device) {
    let random = &mut Random(2);
    for loss in losses() {
        let x =
            random.columns(400, 3, 0.3).mapv(|value| if value.abs() < 0.5 { 0.0 } else { value });
        let (y, weights) =
            (targets(random, &x, loss), Array1::from_shape_fn(400, |row| (row % 3 + 1) as f64));
        let offsets = Array1::from_shape_fn(400, |row| {
            if loss == Loss::Softmax { 0.0 } else { 0.3 * (row as f64).sin() }
        });
        for dense in [true, false] {
            let data = if dense { Data::new(&x, &y) } else { Data::new(sparse(&x), &y) };
            let trainer = trainer(loss, &device).l2(0.01).l1(0.005);
            let data = trainer
                .load(data.unwrap().weighted(&weights).unwrap().with_offsets(&offsets).unwrap())
                .unwrap();
            let least = trainer.fit_on(&data).unwrap().cost;
            let runs = [
                (trainer.clone().solver(Solver::Batch), 2e-8),
                (trainer.clone().solver(Solver::MiniBatch).batch_size(32).epochs(60), 2e-3),
                (trainer.solver(Solver::Sgd).epochs(15), 5e-3),
            ];
            // A software adapter takes too long over so many small steps. The back ends' own tests have some.
            for (trainer, allowed) in runs.into_iter().take(if matches!(device, Device::Gpu) {
                1 + usize::from(dense)
            } else {
                3
            }) {
                let excess = trainer.fit_on(&data).unwrap().cost / least - 1.0;
                assert!((-1e-12..allowed).contains(&excess), "{trainer:?}: {excess:e}");
            }
        }
    }
}

fn a_weight_is_that_many_rows(device: Device) {
    let random = &mut Random(3);
    for loss in losses() {
        let mut x = random.columns(120, 3, 0.5);
        let (mut y, weights) =
            (targets(random, &x, loss), Array1::from_shape_fn(120, |row| (row % 4) as f64));
        // A row of weight 0 may hold anything.
        (x[[0, 0]], y[0]) = (1e30, -77.0);
        let rows: Vec<usize> = (0..120).flat_map(|row| vec![row; row % 4]).collect();
        let trainer = Trainer::new()
            .loss(loss)
            .device(device.clone())
            .l2(0.02)
            .l1(0.01)
            .penalize_scaled(true)
            .balanced(loss.has_classes());
        let data = Data::new(&x, &y).unwrap().weighted(&weights).unwrap();
        let (weighted, repeated) = (
            trainer.fit_on(&trainer.load(data.view()).unwrap()).unwrap(),
            Data::new(x.select(Axis(0), &rows), y.select(Axis(0), &rows)).unwrap(),
        );
        let expected = trainer.fit_on(&trainer.load(repeated.view()).unwrap()).unwrap();
        assert_eq!(
            (weighted.rows, weighted.model.classes(), weighted.model.delta()),
            (90, expected.model.classes(), expected.model.delta())
        );
        assert_close(weighted.model.coefficients(), expected.model.coefficients(), 1e-8);
        assert_close(
            &[weighted.cost, weighted.null_cost],
            &[expected.cost, expected.null_cost],
            1e-10,
        );
        x[[0, 0]] = 0.0;
        let scores =
            [Data::new(&x, &y).unwrap().weighted(&weights).unwrap(), repeated].map(|data| {
                let named = expected.model.score(&data).unwrap().named();
                named.into_iter().map(|(_, value)| value).collect::<Vec<_>>()
            });
        assert_close(&scores[0], &scores[1], 1e-12);
    }
}

fn more_columns_than_rows_leave_exact_zeros(device: Device) {
    let random = &mut Random(4);
    for loss in losses() {
        let x = random.columns(60, 400, 0.7);
        let y = targets(random, &x.slice(s![.., ..4]).to_owned(), loss);
        let holes = x.mapv(|value| if value.abs() > 1.6 { value } else { 0.0 });
        for (l2, l1) in [(0.0, 0.05), (0.0, 1e-3), (0.1, 0.02), (0.1, 0.0)] {
            let trainer = trainer(loss, &device).l2(l2).l1(l1);
            for (fit, x) in [
                (trainer.fit(&x, &y).unwrap(), &x),
                (trainer.fit(sparse(&holes), &y).unwrap(), &holes),
            ] {
                assert_optimal(&fit, x, &y, 1e-5);
                let nonzero =
                    fit.model.coefficients().iter().filter(|&&value| value != 0.0).count();
                assert!(
                    l2 > 0.0 || (1..60 * fit.model.intercepts().len()).contains(&nonzero),
                    "{loss:?} {nonzero}"
                );
            }
        }
    }
}

fn extreme_targets_and_offsets(device: Device) {
    let (x, y) = (column(&[0.0, 0.0, 4000.0, 4000.0]), array![1.0, 3.0, 1e5, 3e5]);
    for (loss, unit) in [Loss::Poisson, Loss::Gamma, Loss::Tweedie]
        .into_iter()
        .flat_map(|loss| [1e-60f64, 1.0, 1e60].map(|unit| (loss, unit)))
    {
        let (trainer, slope) = (trainer(loss, &device), 1e5f64.ln() / 4000.0);
        assert_close(
            &theta(&trainer.fit(&x, &y * unit).unwrap()),
            &[(2.0 * unit).ln(), slope],
            1e-9,
        );
        let data =
            Data::new(&x, &y * unit).unwrap().with_offsets(Array1::from_elem(4, 40.0)).unwrap();
        let fit = trainer.fit_on(&trainer.load(data).unwrap()).unwrap();
        assert_close(&theta(&fit), &[(2.0 * unit).ln() - 40.0, slope], 1e-9);
        assert_close(
            &[fit.model.predict_with_offsets(column(&[0.0]), array![40.0]).unwrap()[0]],
            &[2.0 * unit],
            1e-9,
        );
    }
}

fn separation_is_reported(device: Device) {
    let x = column(&[0.0, 0.0, 0.0, 0.0, 1.0, 1.0]);
    let fit =
        trainer(Loss::Poisson, &device).fit(&x, array![1.0, 2.0, 2.0, 3.0, 0.0, 0.0]).unwrap();
    assert_eq!(fit.status, Status::Separated);
    assert_warns(&fit, &["target is 0", "c1"]);
    assert_close(&[fit.model.intercept()], &[2f64.ln()], 1e-6);
    // One class stands apart, and two cannot be told from each other.
    let fit =
        trainer(Loss::Softmax, &device).fit(&x, array![0.0, 1.0, 0.0, 1.0, 2.0, 2.0]).unwrap();
    assert_eq!(fit.status, Status::Separated);
    assert_close(&[fit.cost], &[2f64.ln() * 4.0 / 6.0], 1e-8);
}

#[test]
fn softmax_sums_to_zero_and_shares_collinear_columns() {
    let random = &mut Random(5);
    let mut x = random.columns(300, 3, 0.0);
    let y = targets(random, &x, Loss::Softmax);
    let twin = x.column(0).to_owned();
    x.column_mut(2).assign(&twin);
    let fit = Trainer::new().loss(Loss::Softmax).fit(&x, &y * 10.0 - 5.0).unwrap();
    assert_warns(&fit, &["collinear", "c1, c3"]);
    let theta = Array2::from_shape_vec((4, 3), fit.model.coefficients().to_vec()).unwrap();
    assert!(
        theta.sum_axis(Axis(0)).abs().sum() + fit.model.intercepts().iter().sum::<f64>().abs()
            < 1e-10
    );
    assert_close(&theta.column(0).to_vec(), &theta.column(2).to_vec(), 1e-8);
    let chances = fit.model.probabilities(&x, None).unwrap();
    assert_close(
        &[chances.column(2).sum()],
        &[y.iter().filter(|&&y| y == 2.0).count() as f64],
        1e-9,
    );
    let right = fit
        .model
        .predict(&x)
        .unwrap()
        .iter()
        .zip(&y)
        .filter(|&(&class, &y)| class == 10.0 * y - 5.0)
        .count();
    let Metrics::Classification { accuracy, confusion, .. } =
        fit.model.score(&Data::new(&x, &y * 10.0 - 5.0).unwrap()).unwrap()
    else {
        panic!()
    };
    assert_eq!((accuracy, confusion.concat().iter().sum::<f64>()), (right as f64 / 300.0, 300.0));
}

#[test]
fn a_thousand_classes_fit_and_one_more_is_refused() {
    let y = Array1::from_shape_fn(4004, |row| (row / 4) as f64);
    let x = Random(6).columns(4004, 3, 0.0) + &(&y / 300.0).insert_axis(Axis(1));
    let trainer = Trainer::new().loss(Loss::Softmax).l2(1e-3);
    assert!(trainer.fit(&x, &y).unwrap_err().to_string().contains("more than 1000 values"));
    let (x, y) = (x.slice_move(s![..4000, ..]), y.slice_move(s![..4000]));
    assert_optimal(&trainer.fit(&x, &y).unwrap(), &x, &y, 1e-5);
}

#[test]
fn every_loss_streams_and_takes_data_in_pieces() {
    let random = &mut Random(7);
    for loss in losses() {
        let x = random.columns(20_000, 6, 0.3);
        let y = targets(random, &x, loss);
        let data = Data::new(&x, &y)
            .unwrap()
            .weighted(Array1::from_shape_fn(20_000, |row| (row % 5) as f64))
            .unwrap();
        let trainer = trainer(loss, &Device::Cpu).l1(1e-3);
        let whole = trainer.fit_on(&trainer.load(data.view()).unwrap()).unwrap();
        let streamed =
            trainer.fit_on(&trainer.clone().memory(1 << 20).load_from(&data).unwrap()).unwrap();
        assert!(
            streamed.device.streamed && (streamed.cost / whole.cost - 1.0).abs() < 2e-8,
            "{loss:?}"
        );
        let mut pieces = trainer.solver(Solver::MiniBatch).batch_size(50).incremental().unwrap();
        for start in (0..20_000).step_by(2000).cycle().take(20) {
            pieces
                .partial_fit(x.slice(s![start..start + 2000, ..]), y.slice(s![start..start + 2000]))
                .unwrap();
        }
        let apart = pieces
            .model()
            .unwrap()
            .coefficients()
            .iter()
            .zip(whole.model.coefficients())
            .map(|(a, b)| (a - b).abs());
        assert!(apart.fold(0.0, f64::max) < 0.15, "{loss:?}");
    }
}

#[test]
fn the_default_delta_follows_the_noise_and_not_the_outliers() {
    let random = &mut Random(8);
    for rows in [2000, 60_000] {
        let x = random.columns(rows, 2, 0.0);
        let y = Array1::from_shape_fn(rows, |row| {
            50.0 * x[[row, 0]] + 2.0 * random.normal() + if row % 100 == 0 { 1e5 } else { 0.0 }
        });
        let fit = Trainer::new().loss(Loss::Huber).fit(&x, &y).unwrap();
        assert_close(
            &[fit.model.delta().unwrap(), fit.model.coefficients()[0] / 10.0 - 4.0],
            &[2.0 * 1.345, 1.0],
            0.08,
        );
    }
}

#[test]
fn targets_out_of_range_and_senseless_pairs_are_refused() {
    let (x, y) = (column(&[1.0, 2.0, 3.0, 4.0]), array![1.0, 0.0, -2.0, 13.0]);
    let with = |loss: Loss| Trainer::new().loss(loss);
    let cases: [(Trainer, &[&str]); 10] = [
        (with(Loss::Poisson), &["row 3", "-2", "poisson", "from 0 up"]),
        (with(Loss::Gamma), &["row 2", "above 0"]),
        (with(Loss::Custom(&PSEUDO_HUBER)), &["row 4", "pseudo-huber"]),
        (with(Loss::SquaredHinge), &["squared-hinge", "two classes"]),
        (with(Loss::Poisson).power(1.2), &["power", "tweedie", "poisson"]),
        (with(Loss::Tweedie).power(2.5), &["2.5", "from 1"]),
        (with(Loss::Squared).delta(1.0), &["δ", "huber", "squared"]),
        (with(Loss::Gamma).balanced(true), &["balanced", "gamma"]),
        (with(Loss::Squared).l1(0.1).standard_errors(true), &["standard errors", "penalty"]),
        (with(Loss::SquaredHinge).standard_errors(true), &["standard errors", "squared-hinge"]),
    ];
    let has = |error: schuss::Error, words: &[&str]| {
        assert!(
            error.is_bad_input() && words.iter().all(|word| error.to_string().contains(word)),
            "{error}"
        )
    };
    cases.into_iter().for_each(|(trainer, words)| has(trainer.fit(&x, &y).unwrap_err(), words));
    let data = Data::new(&x, &y).unwrap();
    has(
        with(Loss::Softmax)
            .fit_on(&with(Loss::Softmax).load(data.view().with_offsets(&y).unwrap()).unwrap())
            .unwrap_err(),
        &["offsets", "softmax"],
    );
    has(
        Trainer::new().load(data.view().weighted(&y).unwrap()).unwrap_err(),
        &["row 3", "weight -2"],
    );
    has(Trainer::new().load(data.view().weighted(&y * 0.0).unwrap()).unwrap_err(), &["weight 0"]);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_checker_catches_a_wrong_custom_loss() {
    static WRONG_SLOPE: CustomLoss =
        CustomLoss { at: |z, y| [(z - y).powi(2), z - y, 1.0], ..PSEUDO_HUBER };
    static WRONG_CURVATURE: CustomLoss =
        CustomLoss { at: |z, y| [(z - y).powi(2), 2.0 * (z - y), 1.0], ..PSEUDO_HUBER };
    static NO_SHADER: CustomLoss = CustomLoss { wgsl: "fn custom_los(", ..PSEUDO_HUBER };
    let (data, gpu) =
        (schuss::Synthetic::new(300, 4).generate().unwrap(), schuss::Gpu::shared().unwrap());
    let failed = |loss, gpu| {
        check_data(&data, Some(Loss::Custom(loss)), gpu)
            .unwrap()
            .into_iter()
            .filter(|check| !check.passed)
            .map(|check| (check.backend, check.subject))
            .collect::<Vec<_>>()
    };
    assert_eq!(failed(&PSEUDO_HUBER, Some(&gpu)), []);
    assert!(failed(&WRONG_SLOPE, None).contains(&("cpu, f64", "gradient against differences")));
    assert_eq!(failed(&WRONG_CURVATURE, None), [("reference", "curvature against differences")]);
    assert!(failed(&WRONG_CURVATURE, Some(&gpu)).contains(&("gpu", "cost against the reference")));
    assert!(check_data(&data, Some(Loss::Custom(&NO_SHADER)), Some(&gpu)).is_err());
}

#[test]
fn the_last_step_under_l1_does_not_climb_past_a_kink() {
    for seed in 0..40 {
        let random = &mut Random(seed);
        let x = random.columns(60, 40, 0.5);
        let y = random.targets(&x, Loss::Logistic);
        let trainer = Trainer::new().loss(Loss::SquaredHinge).l1(1e-3).l2(1e-3).tolerance(1e-2);
        let data = trainer.load(Data::new(&x, &y).unwrap()).unwrap();
        let Fit { model, cost, .. } = trainer.fit_on(&data).unwrap();
        let measured = trainer.evaluate(&data, model.intercept(), model.coefficients()).unwrap();
        assert_close(&[cost], &[measured.cost], 1e-12);
    }
}
