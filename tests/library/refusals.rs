//! Bad input gets an error with the value and the place.

use schuss::ndarray::{Array1, Array2, array};
use schuss::{Data, Error, Loss, Model, Names, Result, Solver, Synthetic, Trainer};

use crate::support::*;

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let Err(error) = result else { panic!("accepted, not refused with {words:?}") };
    let message = error.to_string();
    assert!(error.is_bad_input() && words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn values_that_are_not_finite_are_found_anywhere() {
    for (rows, width) in [(3, 1), (70_000, 3), (1500, 37)] {
        for (row, column) in [(0, 0), (rows - 1, width - 1), (rows / 2, width / 2)] {
            for bad in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
                let (mut x, y) =
                    (Random(1).columns(rows, width, 0.0), Array1::range(0.0, rows as f64, 1.0));
                x[[row, column]] = bad;
                let place = format!("row {}, column c{} holds {bad}", row + 1, column + 1);
                assert_refused(Trainer::new().fit(&x, &y), &[&place]);
                assert_refused(
                    Trainer::new()
                        .fit(x.t().mapv(|value| value as f32).as_standard_layout().t(), &y),
                    &[&place],
                );
            }
        }
    }
    let error = Trainer::new().fit(column(&[1.0, 2.0]), array![0.0, f64::NAN]).unwrap_err();
    assert!(matches!(error, Error::Value { row: 1, column, .. } if column == "c2"));
    assert_refused(
        Trainer::new().fit(column(&[1.0, 2.0, 3.0]), array![0.0, 1.0, 1e200]),
        &["row 3", "1e200", "1e150"],
    );
    assert_refused(
        Trainer::new().fit(column(&[-1e308, 1e308]), array![0.0, 1.0]),
        &["row 1", "1e290"],
    );
}

#[test]
fn shapes() {
    let fit = |rows, width, targets| {
        Trainer::new().fit(Array2::<f32>::zeros((rows, width)), Array1::<f32>::zeros(targets))
    };
    assert_refused(fit(0, 3, 0), &["empty", "0 rows"]);
    assert_refused(fit(3, 0, 3), &["empty", "0 feature columns"]);
    assert_refused(fit(3, 2, 4), &["3 rows", "has 4"]);
    assert_refused(fit(1, 100_001, 1), &["100001", "100000"]);
    assert_refused(
        Data::new(column(&[1.0]), array![1.0]).unwrap().named(Names::numbered(2)),
        &["2 names", "1 feature"],
    );
}

#[test]
fn targets_that_do_not_suit_logistic_loss() {
    let (x, logistic) = (column(&[1.0, 2.0, 3.0]), Trainer::new().loss(Loss::Logistic));
    assert_refused(logistic.fit(&x, array![1.0, 1.0, 1.0]), &["two classes", "is 1 in every row"]);
    assert_refused(logistic.fit(&x, array![0.0, 1.0, 2.0]), &["two classes", "from 0 to 2"]);
}

#[test]
fn settings() {
    let batch = || Trainer::new().solver(Solver::Batch);
    assert_refused(Trainer::new().l2(-1.0).check(), &["l2", "-1"]);
    assert_refused(Trainer::new().l2(f64::NAN).check(), &["l2", "NaN"]);
    assert_refused(Trainer::new().tolerance(2.0).check(), &["tolerance", "2"]);
    assert_refused(Trainer::new().learning_rate(0.1).check(), &["learning rate", "batch"]);
    assert_refused(Trainer::new().epochs(3).check(), &["epochs", "batch"]);
    assert_refused(batch().learning_rate(0.0).check(), &["learning rate", "above 0"]);
    assert_refused(batch().batch_size(8).check(), &["batch size", "mini-batch"]);
    assert_refused(batch().learning_rate(0.1).momentum(0.5).check(), &["momentum", "nesterov"]);
    assert_refused(batch().epochs(3).average_after(3).check(), &["average", "before the last"]);
    assert_refused(
        batch().validation(0.1).fit(column(&[1.0, 2.0]), array![1.0, 2.0]),
        &["validation", "2 rows"],
    );
    assert_refused(Trainer::new().incremental(), &["solver", "pieces"]);
    assert_refused(Synthetic::new(10, 2).correlation(1.0).generate(), &["correlation", "below 1"]);
    assert_refused(Synthetic::new(4_000_000_000, 100_000).generate(), &["GB", "smaller"]);
}

#[test]
fn data_that_does_not_suit_a_model() {
    let model = Trainer::new()
        .fit(array![[1.0, 5.0], [2.0, 5.0], [3.0, 5.0]], array![1.0, 2.0, 4.0])
        .unwrap()
        .model;
    assert_refused(model.predict(column(&[1.0])), &["takes 2", "has 1"]);
    assert_refused(model.predict(array![[1.0, 5.0], [1.0, f64::NAN]]), &["row 2, column c2"]);
    assert_refused(model.predict(array![[f64::MAX, 5.0]]), &["row 1", "too large"]);
    assert_refused(model.predict_probability(array![[1.0, 5.0]]), &["no probabilities"]);
}

#[test]
fn damaged_and_newer_models() {
    let json = Trainer::new()
        .fit(column(&[1.0, 2.0, 3.0]), array![1.0, 2.0, 4.0])
        .unwrap()
        .model
        .to_json();
    assert_refused(Model::from_json(&json[..json.len() / 2]), &["not a usable"]);
    assert_refused(Model::from_json("{}"), &["schuss_model"]);
    assert_refused(
        Model::from_json(r#"{"schuss_model": 99, "new": 1}"#),
        &["format 99", "upgrade"],
    );
    assert_refused(
        Model::from_json(&json.replace("\"c1\"", "\"c1\", \"extra\"")),
        &["2 features, 1 coefficients"],
    );
    assert_refused(Model::from_json(&json.replace("squared", "logistic")), &["0 classes"]);
}

/// Small tables of awkward values either fit, with finite results, or are refused.
#[test]
fn no_input_panics() {
    let values = [
        0.0,
        0.0,
        1.0,
        1.0,
        -1.0,
        2.0,
        0.1,
        1e-320,
        1e-160,
        -1e-9,
        1.0 + 1e-15,
        1e9,
        3e38,
        -1e149,
        1e289,
    ];
    let mut random = Random(1);
    for _ in 0..6000 {
        let mut below = |limit: usize| (random.uniform() * limit as f64) as usize;
        let (rows, width, range) =
            (1 + below(7), [1, 2, 3, 5, 300][below(41) / 10], 3 + below(values.len() - 2));
        let x = Array2::from_shape_fn((rows, width), |_| values[below(range)]);
        let range = [4, range][below(2)];
        let y = Array1::from_shape_fn(rows, |_| values[below(range)]);
        let mut trainer =
            Trainer::new().l2([0.0, 0.0, 1e-300, 1.0, 1e300][below(5)]).intercept(below(3) > 0);
        if below(3) == 0 {
            trainer = trainer.solver([Solver::Batch, Solver::Sgd][below(2)]).epochs(below(9));
        }
        if below(6) == 0 && width < 9 {
            trainer = trainer.degree(1 + below(3)).combine("1/c1");
        }
        let mut data = Data::new(&x, &y).unwrap();
        if below(2) == 0 {
            trainer = trainer
                .loss(Loss::ALL[below(9)])
                .l1([0.0, 0.0, 1e-300, 0.1, 1e300][below(5)])
                .penalize_scaled(below(4) == 0);
            let mut column = || Array1::from_shape_fn(rows, |_| f64::abs(values[below(range)]));
            let (weights, offsets) = (column(), column());
            match below(12) {
                0 | 1 => data = data.weighted(weights).unwrap(),
                2 | 3 => data = data.with_offsets(offsets).unwrap(),
                4 => trainer = trainer.l1([0.0, 0.1]).folds(2),
                5 => trainer = trainer.l2(0.0).l1(0.0).standard_errors(true),
                _ => {}
            }
        }
        if let Ok(fit) = trainer.load(data).and_then(|data| trainer.fit_on(&data)) {
            assert!(
                fit.cost.is_finite()
                    && fit
                        .model
                        .intercepts()
                        .iter()
                        .chain(fit.model.coefficients())
                        .all(|value| value.is_finite()),
                "{x:e} {y:e} {fit:?}"
            );
        }
    }
}
