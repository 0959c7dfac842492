//! Batch descent takes the textbook's steps.

use schuss::ndarray::{Array1, Array2, Axis, array};
use schuss::{Device, Error, Loss, Scale, Solver, Status, Trainer};

use crate::support::*;

on_every_device!(
    steps_are_the_textbooks,
    with_no_settings_it_converges,
    a_penalty_on_a_tiny_column_is_stable,
    divergence_names_the_rate_and_a_stable_one,
    too_few_epochs_for_a_tolerance_is_an_error,
);

fn batch(device: &Device) -> Trainer {
    Trainer::new().device(device.clone()).solver(Solver::Batch)
}

fn data(loss: Loss) -> (Array2<f64>, Array1<f64>) {
    let mut random = Random(1);
    let mut x = random.columns(200, 5, 0.5);
    let y = random.targets(&x, loss);
    random.disguise(&mut x, 0.3, 1.0);
    (x, if loss == Loss::Squared { 30.0 * y + 100.0 } else { y })
}

fn steps_are_the_textbooks(device: Device) {
    let (rate, epochs) = (0.05, 40);
    for loss in BASIC_LOSSES {
        for (scale, l2, intercept) in
            [(Scale::Std, 0.0, true), (Scale::None, 0.2, true), (Scale::Std, 0.2, false)]
        {
            let (x, y) = data(loss);
            let standardise = scale == Scale::Std;
            let means = x.mean_axis(Axis(0)).unwrap() * f64::from(standardise && intercept);
            let deviations = if standardise { x.std_axis(Axis(0), 0.0) } else { Array1::ones(5) };
            let scaled = (&x - &means) / &deviations;
            let (mut b, mut w, mut history) = (0.0, Array1::<f64>::zeros(5), Vec::new());
            for epoch in 0..=epochs {
                let points: Vec<_> = scaled
                    .dot(&w)
                    .iter()
                    .zip(&y)
                    .map(|(z, &y)| pointwise(loss, z + b, y))
                    .collect();
                let [losses, residuals] = [0, 1]
                    .map(|k| points.iter().map(|point| point[k] / 200.0).collect::<Array1<f64>>());
                let raw = &w / &deviations;
                history.push(losses.sum() + 0.5 * l2 * raw.dot(&raw));
                if epoch < epochs {
                    b -= rate * residuals.sum() * f64::from(intercept);
                    w.scaled_add(-rate, &(residuals.dot(&scaled) + l2 * raw / &deviations));
                }
            }
            let raw = w / deviations;

            let trainer = batch(&device).scale(scale).l2(l2).intercept(intercept);
            let fit = trainer.learning_rate(rate).epochs(epochs).fit(&x, &y).unwrap();
            let tolerance = if let Device::Gpu = device { 5e-5 } else { 1e-11 };
            assert_eq!(fit.status, Status::Finished);
            assert_close(&fit.history, &history, tolerance);
            assert_close(
                &theta(&fit),
                &[&[b - raw.dot(&means)], &raw.to_vec()[..]].concat(),
                tolerance,
            );
        }
    }
}

fn with_no_settings_it_converges(device: Device) {
    for loss in BASIC_LOSSES {
        let (mut x, y) = data(loss);
        Random(2).disguise(&mut x, 6.0, 1e3);
        let fit = batch(&device).fit(&x, &y).unwrap();
        assert_eq!(fit.status, Status::Converged);
        assert_reaches(&x, &y, &fit, least_cost(x.view(), &y, loss, 0.0, true));
    }
}

fn a_penalty_on_a_tiny_column_is_stable(device: Device) {
    let (mut x, y) = data(Loss::Squared);
    x.column_mut(0).mapv_inplace(|value| value * 1e-4);
    let fit = batch(&device).l2(0.5).learning_rate(0.1).fit(&x, &y).unwrap();
    assert_reaches(&x, &y, &fit, least_cost(x.view(), &y, Loss::Squared, 0.5, true));
}

fn divergence_names_the_rate_and_a_stable_one(device: Device) {
    for (loss, epochs) in [(Loss::Squared, 2), (Loss::Squared, 5000), (Loss::Logistic, 50)] {
        let (x, y) = data(loss);
        let trainer = batch(&device).scale(Scale::None).epochs(epochs);
        let error = trainer.clone().learning_rate(250.0).fit(&x, &y).unwrap_err();
        assert!(
            error.to_string().contains("learning rate 250") && !error.is_bad_input(),
            "{error}"
        );
        let Error::Diverged { stable_rate, .. } = error else { panic!("{error}") };
        let history = trainer.learning_rate(stable_rate).epochs(10).fit(&x, &y).unwrap().history;
        assert!(history.is_sorted_by(|a, b| a > b), "{history:?}");
    }
}

fn too_few_epochs_for_a_tolerance_is_an_error(device: Device) {
    let trainer = batch(&device).learning_rate(1e-3).epochs(5).tolerance(1e-6);
    let error = trainer.fit(column(&[1.0, 2.0, 4.0]), array![1.0, 2.0, 5.0]).unwrap_err();
    assert!(
        matches!(error, Error::NotConverged(_)) && error.to_string().contains("after 5 epochs"),
        "{error}"
    );
}
