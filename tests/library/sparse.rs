//! Sparse matrices and categories, against the same values held densely.

use schuss::ndarray::{Array1, Array2, Axis, concatenate};
use schuss::{
    Data, Dataset, Device, Fit, Loss, Names, Scale, Solver, Sparse, Status, Trainer, Update,
};

use crate::support::*;

on_every_device!(
    every_solver_takes_the_dense_path,
    wide_data_reaches_the_optimum,
    categories_are_their_indicators
);

/// Columns of falling frequency, with values near 1.
fn counts(random: &mut Random, rows: usize, width: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, width), |(_, j)| {
        if random.uniform() < 3.0 / (j + 4) as f64 { 1.0 + 0.5 * random.normal() } else { 0.0 }
    })
}

fn csr(x: &Array2<f64>) -> Sparse<'static> {
    let (mut starts, mut entries) = (vec![0], (Vec::new(), Vec::new()));
    for row in x.outer_iter() {
        entries
            .extend((0..).zip(row.iter().copied()).filter(|&(_, value): &(u32, f64)| value != 0.0));
        starts.push(entries.0.len());
    }
    Sparse::new(x.ncols(), starts, entries.0, entries.1).unwrap()
}

#[track_caller]
fn assert_same(found: &Fit, expected: &Fit, tolerance: f64) {
    let [found, expected] = [found, expected].map(|fit| {
        Array1::from_iter(fit.model.coefficients().iter().copied().chain([fit.model.intercept()]))
    });
    let size = |values: Array1<f64>| values.abs().fold(0.0, |most: f64, &value| most.max(value));
    let error = size(found - &expected) / size(expected);
    assert!(error <= tolerance, "{error:e}");
}

fn every_solver_takes_the_dense_path(device: Device) {
    let mut random = Random(1);
    let mut x = counts(&mut random, 900, 25);
    for loss in BASIC_LOSSES {
        let y = random.targets(&x, loss);
        x.column_mut(3).assign(&Array1::from_shape_fn(900, |_| 1e3 + random.normal()));
        let (base, sparse) = (Trainer::new().device(device.clone()).loss(loss).l2(0.01), csr(&x));
        let descent = |solver| base.clone().solver(solver).epochs(3).learning_rate(0.01);
        for trainer in [
            base.clone(),
            base.clone().l2(0.0).intercept(false),
            base.clone().degree(2),
            descent(Solver::Batch),
            descent(Solver::Sgd).average_after(1),
            descent(Solver::MiniBatch).update(Update::Adam),
            descent(Solver::MiniBatch).validation(0.2),
        ] {
            let [found, expected] =
                [trainer.fit(&sparse, &y), trainer.fit(&x, &y)].map(Result::unwrap);
            assert_same(&found, &expected, 2e-3);
            assert!((found.cost / expected.cost - 1.0).abs() < 1e-5, "{trainer:?}");
            let difference =
                found.model.hypothesis(&sparse).unwrap() - found.model.hypothesis(&x).unwrap();
            assert!(difference.iter().all(|value| value.abs() < 1e-9));
        }
        x.column_mut(3).fill(0.0);
    }
}

fn wide_data_reaches_the_optimum(device: Device) {
    let mut random = Random(2);
    let x = counts(&mut random, 1500, 3000);
    let sparse = csr(&x);
    for loss in BASIC_LOSSES {
        let y = random.targets(&(&x * 15.0), loss);
        let trainer = Trainer::new().device(device.clone()).l2(1e-3);
        let fit = trainer.fit(&sparse, &y).unwrap();
        // J − J* ≤ ‖g‖² / (2·l2), where g is the gradient by θ at the best intercept.
        let z = x.dot(&Array1::from(fit.model.coefficients().to_vec())) + fit.model.intercept();
        let residuals =
            if loss == Loss::Squared { z - &y } else { z.mapv(|z| 1.0 / (1.0 + (-z).exp())) - &y };
        let gradient =
            residuals.dot(&x) / 1500.0 + 1e-3 * &Array1::from(fit.model.coefficients().to_vec());
        assert!(
            gradient.dot(&gradient) / 2e-3 < 1e-8 * fit.cost
                && residuals.mean().unwrap().abs() < 1e-6
        );
        assert!(fit.passes < 60 && fit.warnings.is_empty(), "{fit:?}");

        // Steps that skip columns are those of the textbook.
        let trainer = trainer
            .solver(Solver::MiniBatch)
            .batch_size(50)
            .scale(Scale::None)
            .learning_rate(0.02)
            .epochs(2)
            .average_after(0);
        assert_same(
            &trainer.fit(&sparse, &y).unwrap(),
            &trainer.device(Device::Cpu).fit(&x, &y).unwrap(),
            1e-4,
        );
    }
}

/// Columns of `sizes` levels and then one of numbers, and the same with indicators.
fn with_levels(
    random: &mut Random,
    rows: usize,
    sizes: &[usize],
) -> (Array2<f64>, Array2<f64>, Names) {
    let width = sizes.len() + 1;
    let x = Array2::from_shape_fn((rows, width), |(i, j)| match sizes.get(j) {
        Some(&size) if i < size => i as f64,
        Some(&size) => (random.uniform() * size as f64).floor(),
        None => random.normal(),
    });
    let (mut expanded, mut names) = (Array2::zeros((rows, 0)), Names::numbered(width));
    for (j, &size) in sizes.iter().enumerate() {
        let indicators = Array2::from_shape_fn((rows, size - 1), |(i, level)| {
            f64::from(x[[i, j]] == (level + 1) as f64)
        });
        expanded = concatenate![Axis(1), expanded, indicators];
        names = names
            .category(&format!("c{}", j + 1), (0..size).map(|level| level.to_string()).collect());
    }
    expanded.push_column(x.column(sizes.len())).unwrap();
    (x, expanded, names)
}

fn fit_named(trainer: &Trainer, x: &Array2<f64>, y: &Array1<f64>, names: &Names) -> Fit {
    trainer
        .fit_on(&trainer.load(Data::new(x, y).unwrap().named(names.clone()).unwrap()).unwrap())
        .unwrap()
}

fn categories_are_their_indicators(device: Device) {
    let mut random = Random(3);
    let (x, expanded, names) = with_levels(&mut random, 4000, &[3, 40]);
    for loss in BASIC_LOSSES {
        let (y, trainer) = (random.targets(&expanded, loss), Trainer::new().device(device.clone()));
        let fit = fit_named(&trainer, &x, &y, &names);
        assert_reaches(&expanded, &y, &fit, least_cost(expanded.view(), &y, loss, 0.0, true));
        assert_eq!([0, 2, 41].map(|j| &fit.model.features()[j]), ["c1=1", "c2=1", "c3"]);
        let model = schuss::Model::from_json(&fit.model.to_json()).unwrap();
        assert_eq!(model.hypothesis(&x).unwrap(), fit.model.hypothesis(&x).unwrap());
    }
}

#[test]
fn a_large_category_is_fitted_exactly_with_nested_and_separated_levels() {
    let mut random = Random(4);
    let (mut x, _, names) = with_levels(&mut random, 30_000, &[4, 3000]);
    let groups = x.column(1).mapv(|level| level % 4.0);
    x.column_mut(0).assign(&groups);
    let y = Array1::from_shape_fn(30_000, |i| x[[i, 1]].sin() + 2.0 * x[[i, 2]]);
    let fit = fit_named(&Trainer::new(), &x, &y, &names);
    assert!(
        fit.cost < 1e-20 && fit.passes < 10 && fit.warnings[0].contains("collinear"),
        "{fit:?}"
    );
    assert!((fit.model.coefficients()[3002] - 2.0).abs() < 1e-9);

    // With the levels alone, each gets its own frequency, and some have one class only.
    x.column_mut(2).fill(1.0);
    let (y, mut tallies) = (
        Array1::from_shape_fn(30_000, |_| f64::from(random.uniform() < 0.3)),
        vec![[0.0f64; 2]; 3000],
    );
    x.column(1)
        .iter()
        .zip(&y)
        .for_each(|(&level, &class)| tallies[level as usize][class as usize] += 1.0);
    let entropy = |tally: &[f64; 2]| {
        tally
            .iter()
            .filter(|&&count| count > 0.0)
            .map(|count| count * ((tally[0] + tally[1]) / count).ln())
            .sum::<f64>()
    };
    let least = tallies.iter().map(entropy).sum::<f64>() / 30_000.0;
    let indicators = Sparse::new(
        3000,
        (0..=30_000).collect::<Vec<_>>(),
        x.column(1).iter().map(|&level| level as u32).collect::<Vec<_>>(),
        schuss::Entries::Ones,
    )
    .unwrap();
    for fit in
        [fit_named(&Trainer::new(), &x, &y, &names), Trainer::new().fit(&indicators, &y).unwrap()]
    {
        assert!(
            fit.status == Status::Separated && (fit.cost / least - 1.0).abs() < 1e-8,
            "{:?} {}",
            fit.status,
            fit.cost / least - 1.0
        );
    }
}

#[test]
fn empty_columns_are_left_out_and_come_back_as_zeros() {
    let x =
        Sparse::new(5000, vec![0, 1, 2, 2, 4], vec![7, 4000, 7, 4000], vec![1.0f32, 1.0, 1.0, 2.0])
            .unwrap();
    let (y, trainer) = (Array1::from(vec![3.0, 4.0, 1.0, 9.0]), Trainer::new().l2(0.5));
    let data = Data::new(&x, &y).unwrap();
    let (narrow, whole) =
        (trainer.load(data.view()).unwrap(), Dataset::load(data.view(), &Device::Cpu).unwrap());
    assert!(narrow.names().features.len() < 5);
    assert_same(&trainer.fit_on(&narrow).unwrap(), &trainer.fit_on(&whole).unwrap(), 1e-12);
    let [found, expected] =
        [&narrow, &whole].map(|data| trainer.evaluate(data, 1.0, &[0.25; 5000]).unwrap());
    assert_eq!(found, expected);
}

#[test]
fn faults_name_the_row() {
    let message = |starts: Vec<usize>, indices: Vec<u32>, values: Vec<f64>| {
        let fit = Sparse::new(3, starts, indices, values)
            .and_then(|x| Trainer::new().fit(x, Array1::from(vec![1.0, 2.0])));
        fit.unwrap_err().to_string()
    };
    assert!(
        message(vec![0, 1, 2], vec![0, 3], vec![1.0; 2])
            .contains("row 2 of the sparse matrix has the index 3")
    );
    assert!(
        message(vec![0, 2, 2], vec![1, 1], vec![1.0; 2])
            .contains("row 1 of the sparse matrix has the index 1")
    );
    assert!(message(vec![0, 1, 3], vec![2, 1, 0], vec![1.0; 3]).contains("row 2 of the sparse"));
    assert!(message(vec![0, 3, 2], vec![0, 1], vec![1.0; 2]).contains("ascend"));
    assert!(
        message(vec![0, 1, 2], vec![0, 2], vec![1.0, f64::NAN])
            .contains("row 2, column 2 holds NaN")
    );

    let (mut x, _, names) = with_levels(&mut Random(5), 3000, &[3]);
    x[[2500, 0]] = 1.5;
    let data = Data::new(&x, x.column(1)).unwrap().named(names).unwrap();
    assert!(
        Trainer::new().load(data.view()).unwrap_err().to_string().contains("row 2501 holds 1.5")
    );
    let unexpanded = Dataset::load(data, &Device::Cpu).unwrap();
    assert!(
        Trainer::new().fit_on(&unexpanded).unwrap_err().to_string().contains("not yet indicators")
    );
}

#[test]
fn weak_ridge_on_more_columns_than_rows_takes_few_steps() {
    let mut random = Random(8);
    let x = counts(&mut random, 400, 6000);
    let (y, trainer) = (random.targets(&x, Loss::Squared), Trainer::new().l2(1e-9));
    let fit = trainer.clone().max_iterations(600).fit(csr(&x), &y).unwrap();
    assert_same(&fit, &trainer.fit(&x, &y).unwrap(), 1e-3);
}
