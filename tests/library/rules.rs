//! Fuzzy rules as features.

use schuss::fuzzy::System;
use schuss::ndarray::{Array1, Array2, array};
use schuss::{Data, Device, Loss, Model, Solver, Trainer};

use crate::support::*;

on_every_device!(every_loss_and_solver_fits_rules_as_it_fits_their_features);

/// Three triangles on the first column, worked out by hand, and the second column as it is.
fn every_loss_and_solver_fits_rules_as_it_fits_their_features(device: Device) {
    let random = &mut Random(5);
    let x =
        Array2::from_shape_fn(
            (201, 2),
            |(row, j)| if j == 0 { row as f64 / 100.0 } else { random.normal() },
        );
    let by_hand = Array2::from_shape_fn((201, 4), |(row, j)| {
        if j == 0 { x[[row, 1]] } else { (1.0 - (x[[row, 0]] + 1.0 - j as f64).abs()).max(0.0) }
    });
    let z: Array1<f64> = by_hand.dot(&array![0.5, -1.0, 1.0, 0.0]).mapv(|z| z + random.normal());
    let (plain, steps) = (Trainer::new().device(device), |trainer: Trainer, solver| {
        trainer.solver(solver).learning_rate(0.01).epochs(3)
    });
    for (trainer, y, is_penalised) in [
        (plain.clone(), z.clone(), false),
        (plain.clone().l1(0.01).l2([0.01, 0.1]), z.clone(), true),
        (plain.clone().loss(Loss::Poisson), z.exp().floor(), false),
        (steps(plain.clone(), Solver::Sgd), z.signum(), false),
        (plain.loss(Loss::Softmax).l2(0.01), z.round().clamp(-1.0, 1.0), true),
    ] {
        let (model, expected) = (
            trainer.clone().fuzzy("c1", 3).fit(&x, &y).unwrap().model,
            trainer.intercept(is_penalised).fit(&by_hand, &y).unwrap().model,
        );
        assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);
        let (z, exported) = (
            expected.hypotheses(&by_hand, None).unwrap(),
            model.rules().unwrap().to_string().parse::<System>().unwrap(),
        );
        for found in [model.hypotheses(&x, None).unwrap(), exported.evaluate(&x).unwrap().values] {
            assert!((found - &z).abs().iter().all(|&gap| gap < 1e-5), "{:?}", model.loss());
        }
    }
}

#[test]
fn streamed_rules_reach_the_same_fit_and_name_bad_rows() {
    let fan: System =
        include_str!("../../docs/fan.fll").replace("Constant 80", "Linear 0 0").parse().unwrap();
    let mut x = Array2::from_shape_fn((100_000, 1), |(row, _)| (row % 45) as f64);
    let y = x.column(0).sqrt();
    let trainer = Trainer::new().rules(fan.clone());
    let (whole, streamed) =
        (trainer.fit(&x, &y).unwrap(), trainer.clone().memory(1 << 20).fit(&x, &y).unwrap());
    assert!(streamed.device.streamed && !whole.device.streamed);
    assert_close(&[streamed.cost], &[whole.cost], 1e-8);
    assert_warns(&streamed, &["8888 of 100000 rows", "row 42"]);
    assert!(whole.model.predict(&x).unwrap_err().to_string().starts_with("row 42 fires no rule"));
    assert!(whole.model.score(&Data::new(&x, &y).unwrap()).is_ok());

    x[[70_000, 0]] = f64::NAN;
    for error in [trainer.fit(&x, &y).err(), fan.evaluate(&x).err(), whole.model.predict(&x).err()]
    {
        assert!(error.unwrap().to_string().starts_with("row 70001, column"));
    }
}
