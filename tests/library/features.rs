//! Polynomials and combinations.

use schuss::ndarray::{Array1, Array2, Axis, array};
use schuss::{Data, Dataset, Device, Loss, Model, Trainer};

use crate::support::*;

on_every_device!(
    powers_of_years_and_timestamps_stay_accurate,
    large_residuals_cost_no_digits,
    far_powers_under_a_penalty_or_through_zero,
    a_penalty_acts_on_raw_powers
);

fn powers_of_years_and_timestamps_stay_accurate(device: Device) {
    let curve = |t: f64| 3.0 - 2.0 * t + 0.5 * t.powi(2) - 0.01 * t.powi(3) + 1e-6 * t.powi(6);
    for (start, step) in [(1990.0, 1.0), (1.7e12, 60_000.0)] {
        let times = Array1::range(0.0, 40.0, 1.0);
        let trainer = Trainer::new().device(device.clone()).degree(6);
        let model = trainer
            .fit((&times * step + start).insert_axis(Axis(1)), times.mapv(curve))
            .unwrap()
            .model;
        let saved = Model::from_json(&model.to_json()).unwrap();
        assert_eq!(saved, model);
        let predictions =
            saved.predict(column(&[start + 7.5 * step, start + 45.0 * step])).unwrap();
        assert_close(&predictions.to_vec(), &[curve(7.5), curve(45.0)], 1e-11);
        assert_close(&[model.coefficients()[5]], &[1e-6 / step.powi(6)], 1e-11);
    }
}

fn far_powers_under_a_penalty_or_through_zero(device: Device) {
    // The optima were worked out from the raw powers in exact rational arithmetic.
    let cases = [
        (1.7e9, 86400.0, 6, 0.001, true, 10.673695023753853),
        (1.7e9, 86400.0, 5, 0.0, false, 11.242389814796246),
        (1990.0, 1.0, 6, 0.001, true, 11.247904210960408),
        (1990.0, 1.0, 4, 1e-09, false, 11.485736638850122),
    ];
    for (start, step, degree, l2, intercept, least) in cases {
        let k = Array1::range(0.0, 40.0, 1.0);
        let (x, y) =
            ((&k * step + start).insert_axis(Axis(1)), k.mapv(|k| k * k * k % 17.0 + k * k));
        let trainer =
            Trainer::new().device(device.clone()).degree(degree).l2(l2).intercept(intercept);
        let fit = trainer.fit(&x, &y).unwrap();
        let errors = fit.model.predict(&x).unwrap() - y;
        let penalty: f64 =
            fit.model.coefficients().iter().map(|value| 0.5 * l2 * value * value).sum();
        assert_close(&[fit.cost, errors.dot(&errors) / 80.0 + penalty], &[least; 2], 1e-10);
    }
}

fn large_residuals_cost_no_digits(device: Device) {
    // Sixth differences are orthogonal to every polynomial of degree 5, so they leave the fit alone.
    let (x, pattern) = (Array1::range(0.0, 21.0, 1.0), [1.0, -6.0, 15.0, -20.0, 15.0, -6.0, 1.0]);
    let y = x.mapv(|x: f64| (0..6).map(|k| x.powi(k)).sum::<f64>() + 1e6 * pattern[x as usize % 7]);
    let fit = Trainer::new().device(device).degree(5).fit(x.insert_axis(Axis(1)), y).unwrap();
    assert_close(&theta(&fit), &[1.0; 6], 1e-12);
}

fn a_penalty_acts_on_raw_powers(device: Device) {
    let mut random = Random(1);
    let x = random.columns(200, 2, 0.3) + 4.0;
    let made = Array2::from_shape_fn((200, 6), |(i, j)| {
        let (a, b) = (x[[i, 0]], x[[i, 1]]);
        [a, b, a * a, a * b, b * b, a.sqrt() / b][j]
    });
    let y = random.targets(&(&x - 4.0), Loss::Logistic);
    for (l2, intercept) in [(0.0, true), (0.01, true), (0.0, false)] {
        let trainer = Trainer::new().device(device.clone()).l2(l2).intercept(intercept);
        let fit = trainer.degree(2).combine("c1^0.5 / c2").fit(&x, &y).unwrap();
        assert_eq!(fit.model.features()[..], ["c1", "c2", "c1^2", "c1*c2", "c2^2", "c1^0.5 / c2"]);
        assert_reaches(&made, &y, &fit, least_cost(made.view(), &y, Loss::Logistic, l2, intercept));
    }
}

#[test]
fn refusals_give_the_size_or_the_row() {
    let message = |trainer: Trainer, x: Array2<f64>| {
        trainer.fit(&x, Array1::range(0.0, x.nrows() as f64, 1.0)).unwrap_err().to_string()
    };
    assert!(
        message(Trainer::new().degree(10), Array2::zeros((3, 20))).contains("30045014 features")
    );
    assert!(
        message(Trainer::new().degree(usize::MAX), Array2::zeros((3, 1)))
            .contains("lower the degree")
    );
    assert!(
        message(Trainer::new().degree(90_000), Array2::zeros((4_000_000, 1))).contains("2880.0 GB")
    );
    assert!(
        message(Trainer::new().combine("c1/c2"), array![[1.0, 2.0], [3.0, 0.0]])
            .contains("row 2, column c1/c2 holds inf")
    );
}

#[test]
fn a_data_set_must_suit_the_trainer() {
    let data = Data::new(column(&[11.0, 12.0, 13.0, 15.0]), array![1.0, 4.0, 9.0, 20.0]).unwrap();
    let (plain, squares) =
        (Dataset::load(data.view(), &Device::Cpu).unwrap(), Trainer::new().degree(2));
    assert!(
        squares.fit_on(&plain).unwrap_err().to_string().contains("lacks this trainer's degree")
    );
    let centred = squares.load(data.view()).unwrap();
    assert!(squares.l2(1.0).fit_on(&centred).unwrap_err().to_string().contains("centred powers"));
}
