//! Problems with no single finite optimum give finite results, and say what happened.

use schuss::ndarray::{Array1, Array2, Axis, array, concatenate, s};
use schuss::{Device, Loss, Status, Trainer};

use crate::support::*;

on_every_device!(
    constant_columns_get_zero,
    collinear_columns_share_the_smallest_coefficients,
    a_full_set_of_indicators_is_collinear,
    twins_that_differ_in_one_row_are_not_collinear,
    an_underdetermined_fit_is_the_smallest,
    separable_classes,
    a_level_with_one_class,
    tiny_and_constant_data,
);

fn constant_columns_get_zero(device: Device) {
    let x = array![[0.3, 0.0, 1.0], [0.1 + 0.2, 0.0, 2.0], [0.3, 0.0, 4.0]];
    let trainer = Trainer::new().device(device);
    let fit = trainer.fit(&x, array![5.0, 7.0, 11.0]).unwrap();
    assert_close(&theta(&fit), &[3.0, 0.0, 0.0, 2.0], 1e-14);
    assert_warns(&fit, &["constant", "c1, c2"]);

    // Without an intercept, a constant column stands in for one.
    let fit = trainer.intercept(false).fit(&x, array![5.0, 7.0, 11.0]).unwrap();
    assert_close(&theta(&fit), &[0.0, 10.0, 0.0, 2.0], 1e-13);
}

fn collinear_columns_share_the_smallest_coefficients(device: Device) {
    for rows in [20, 60_000] {
        let plain = Random(1).columns(rows, 2, 0.5);
        let x = concatenate![Axis(1), plain, &plain.slice(s![.., ..1]) * 10.0 + 500.0];
        let (y, trainer) = (plain.dot(&array![4.0, 1.0]), Trainer::new().device(device.clone()));
        let fit = trainer.fit(&x, &y).unwrap();
        assert_close(&theta(&fit), &[-100.0, 2.0, 1.0, 0.2], 1e-5);
        assert_warns(&fit, &["collinear", "c1, c3"]);

        // A penalty, however small, chooses the smallest coefficients in the user's units.
        let fit = trainer.l2(1e-18).fit(&x, &y).unwrap();
        assert_close(fit.model.coefficients(), &[4.0 / 101.0, 1.0, 40.0 / 101.0], 1e-5);
    }
}

fn a_full_set_of_indicators_is_collinear(device: Device) {
    let mut random = Random(2);
    let mut x = random.columns(40_000, 6, 0.0);
    x.slice_mut(s![.., ..4])
        .assign(&Array2::from_shape_fn((40_000, 4), |(row, j)| f64::from(row % 7 % 4 == j)));
    let y = random.targets(&x, Loss::Logistic);
    let fit = Trainer::new().device(device).fit(&x, &y).unwrap();
    assert_eq!(fit.status, Status::Converged);
    assert_reaches(&x, &y, &fit, least_cost(x.slice(s![.., 1..]), &y, Loss::Logistic, 0.0, true));
    assert_warns(&fit, &["collinear", "c1, c2, c3, c4"]);
}

fn twins_that_differ_in_one_row_are_not_collinear(device: Device) {
    let mut random = Random(3);
    let mut x = random.columns(30_000, 40, 0.0);
    let mut y = random.targets(&x, Loss::Squared);
    let twin = x.column(0).to_owned();
    x.column_mut(1).assign(&twin);
    (x[[777, 1]], y[777]) = (twin[777] + 1.0, 50.0);
    let fit = Trainer::new().device(device).fit(&x, &y).unwrap();
    assert_reaches(&x, &y, &fit, least_cost(x.view(), &y, Loss::Squared, 0.0, true));
    assert!(!fit.warnings.concat().contains("collinear"));
}

fn an_underdetermined_fit_is_the_smallest(device: Device) {
    for (rows, width) in [(6, 20), (6, 5000), (30, 5000)] {
        // The smallest standardised coefficients are a combination of the standardised rows.
        let mut random = Random(4);
        let mut x = random.columns(rows, width, 0.5);
        random.disguise(&mut x, 2.0, 5.0);
        let deviations = x.std_axis(Axis(0), 0.0);
        let standardised = (&x - x.mean_axis(Axis(0)).unwrap()) / &deviations;
        let smallest = Array1::from_shape_fn(rows, |_| random.normal()).dot(&standardised);
        let fit =
            Trainer::new().device(device.clone()).fit(&x, standardised.dot(&smallest)).unwrap();
        let errors = Array1::from(fit.model.coefficients().to_vec()) * deviations - &smallest;
        assert!(errors.dot(&errors) < 1e-10 * smallest.dot(&smallest), "{rows} × {width}");
        assert_warns(&fit, &["not unique"]);
    }
}

fn separable_classes(device: Device) {
    for (rows, width) in [(4, 1), (3000, 5), (20, 6000)] {
        let mut x = Random(5).columns(rows, width, 0.0);
        (x[[0, 0]], x[[1, 0]]) = (-1.0, 1.0);
        let y = x.column(0).mapv(|value| f64::from(value > 0.0));
        let trainer = Trainer::new().device(device.clone());
        let fit = trainer.fit(&x, &y).unwrap();
        assert_eq!(fit.status, Status::Separated);
        assert_reaches(&x, &y, &fit, 0.0);
        assert_warns(&fit, &["separable", if width < rows { "by c1" } else { "by c" }]);
        assert_eq!(trainer.l2(1e-3).fit(&x, &y).unwrap().status, Status::Converged);
    }
}

fn a_level_with_one_class(device: Device) {
    for (rows, is_baseline) in [(300, false), (300, true), (40_000, false), (40_000, true)] {
        let mut random = Random(6);
        let mut x = random.columns(rows, 3, 0.3);
        let mut y = random.targets(&x, Loss::Logistic);
        x.column_mut(2)
            .assign(&Array1::from_shape_fn(rows, |row| f64::from((row < 5) != is_baseline)));
        y.slice_mut(s![..5]).fill(1.0);
        let fit = Trainer::new().device(device.clone()).fit(&x, &y).unwrap();
        assert_eq!(fit.status, Status::Separated);
        assert_warns(&fit, &["separable", "by c3:"]);
        let others = least_cost(
            x.slice(s![5.., ..2]),
            &y.slice(s![5..]).to_owned(),
            Loss::Logistic,
            0.0,
            true,
        );
        assert_reaches(&x, &y, &fit, others * (rows - 5) as f64 / rows as f64);
    }
}

fn tiny_and_constant_data(device: Device) {
    let trainer = Trainer::new().device(device);
    assert_eq!(theta(&trainer.fit(array![[3.0, 4.0]], array![7.0]).unwrap()), [7.0, 0.0, 0.0]);
    assert_eq!(
        theta(&trainer.fit(column(&[1.0, 2.0, 4.0]), array![0.1, 0.1, 0.1]).unwrap()),
        [0.1, 0.0]
    );
    let shares = trainer.fit(column(&[5.0; 4]), array![0.0, 1.0, 1.0, 1.0]).unwrap();
    assert_close(&theta(&shares), &[3f64.ln(), 0.0], 1e-15);
    let through_zero = trainer.intercept(false).fit(array![[2.0]], array![7.0]).unwrap();
    assert_close(&theta(&through_zero), &[0.0, 3.5], 1e-15);
}
