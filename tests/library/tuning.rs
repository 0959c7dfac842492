//! Penalties that are chosen on held-out rows.

use schuss::ndarray::{Array1, Axis, s};
use schuss::{
    Cancel, Data, Dataset, Device, Loss, Penalty, Solver, Status, Synthetic, Trainer, Variant,
};

use crate::support::*;

on_every_device!(
    a_fold_for_each_row_gives_the_scores_of_separate_fits,
    an_automatic_grid_finds_the_few_real_columns
);

fn a_fold_for_each_row_gives_the_scores_of_separate_fits(device: Device) {
    let random = &mut Random(1);
    for (loss, solver, width, tolerance) in [
        (Loss::Squared, Solver::Auto, 30, 1e-7),
        (Loss::Logistic, Solver::Auto, 3, 1e-8),
        (Loss::Squared, Solver::Batch, 2, 2e-3),
    ] {
        let x = random.columns(14, width, 0.5);
        let (y, weights) =
            (random.targets(&x, loss), Array1::from_shape_fn(14, |row| (1 + row % 3) as f64));
        let plain = Trainer::new().loss(loss).solver(solver).device(device.clone());
        let fit_rows = |trainer: Trainer, rows: &[usize]| {
            let data = Data::new(x.select(Axis(0), rows), y.select(Axis(0), rows))
                .unwrap()
                .weighted(weights.select(Axis(0), rows))
                .unwrap();
            trainer.fit_on(&trainer.load(data).unwrap()).unwrap()
        };
        let all: Vec<usize> = (0..14).collect();
        let tuned = fit_rows(plain.clone().l2([0.01, 1.0]).l1([0.0, 0.05]).folds(14), &all);
        for candidate in &tuned.candidates {
            let of_row = |row: usize| {
                let model = fit_rows(
                    plain.clone().l2(candidate.l2).l1(candidate.l1),
                    &[&all[..row], &all[row + 1..]].concat(),
                )
                .model;
                weights[row]
                    * pointwise(
                        loss,
                        model.hypothesis(x.slice(s![row..=row, ..])).unwrap()[0],
                        y[row],
                    )[0]
            };
            assert_close(
                &[candidate.score.unwrap()],
                &[(0..14).map(of_row).sum::<f64>() / weights.sum()],
                tolerance,
            );
        }
        let best =
            tuned.candidates.iter().min_by(|a, b| a.score.partial_cmp(&b.score).unwrap()).unwrap();
        assert_eq!(
            (tuned.candidates.len(), tuned.model.l2(), tuned.model.l1(), tuned.validation_loss),
            (4, best.l2, best.l1, best.score)
        );
        assert_close(
            &theta(&tuned),
            &theta(&fit_rows(plain.l2(best.l2).l1(best.l1), &all)),
            tolerance,
        );
    }
}

fn an_automatic_grid_finds_the_few_real_columns(device: Device) {
    let random = &mut Random(2);
    let mut x = random.columns(150, 40, 0.3);
    let y = x.column(3).to_owned() * 2.0 - x.column(20) + random.columns(150, 1, 0.0).column(0);
    random.disguise(&mut x, 3.0, 5.0);
    let fit = Trainer::new()
        .l1(Penalty::Auto)
        .penalize_scaled(true)
        .folds(3)
        .device(device)
        .fit(&x, &y)
        .unwrap();
    let [first, .., last] = &fit.candidates[..] else { panic!() };
    assert!(
        first.nonzero == Some(0)
            && last.nonzero > Some(30)
            && (last.l1..first.l1).contains(&fit.model.l1())
    );
    let kept: Vec<usize> = (0..40).filter(|&j| fit.model.coefficients()[j] != 0.0).collect();
    assert!(kept.contains(&3) && kept.contains(&20) && kept.len() < 20, "{kept:?}");
}

#[test]
fn automatic_grids_reach_down_to_what_raw_columns_need() {
    let data = Synthetic::new(20_000, 10)
        .loss(Loss::Logistic)
        .correlation(0.8)
        .scale_spread(1e3)
        .generate()
        .unwrap();
    let least =
        Trainer::new().fit_on(&Dataset::load(data.view(), &Device::Cpu).unwrap()).unwrap().cost;
    for trainer in [Trainer::new().l1(Penalty::Auto), Trainer::new().l2(Penalty::Auto)] {
        let trainer = trainer.validation(0.2);
        let fit = trainer.fit_on(&trainer.load(data.view()).unwrap()).unwrap();
        assert!(fit.rows == 20_000 && fit.cost < 1.01 * least, "{} {least}", fit.cost);
    }
}

#[test]
fn fits_share_their_passes_and_repeat_on_any_threads() {
    let data = Synthetic::new(120_000, 8).loss(Loss::Softmax).generate().unwrap();
    let trainer = Trainer::new().loss(Loss::Softmax).l2([1e-4, 1e-2, 1.0]).folds(3);
    let fit_with = |threads: usize, seed: u64| {
        let (pool, trainer) = (
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap(),
            trainer.clone().seed(seed),
        );
        pool.install(|| trainer.fit_on(&trainer.load(data.view()).unwrap()).unwrap())
    };
    let [one, three, reseeded] =
        [(1, 0), (3, 0), (3, 1)].map(|(threads, seed)| fit_with(threads, seed));
    assert_eq!((&one.model, one.validation_loss), (&three.model, three.validation_loss));
    assert!(one.validation_loss != reseeded.validation_loss && one.passes < 30, "{}", one.passes);
}

#[test]
fn the_fit_to_all_rows_does_not_leak_into_a_fold() {
    // Without a penalty these columns fit any target, and so predict none.
    let random = &mut Random(3);
    let (x, y) = (random.columns(40, 300, 0.0), random.columns(40, 1, 0.0).remove_axis(Axis(1)));
    let fit = Trainer::new().l2([0.0, 1e-12, 1e3]).fit(&x, &y).unwrap();
    assert!(
        fit.candidates.iter().all(|candidate| candidate.score > Some(0.3)),
        "{:?}",
        fit.candidates
    );
}

#[test]
fn cancelling_and_bad_settings() {
    let (data, cancel) = (Synthetic::new(50, 2).generate().unwrap(), Cancel::new());
    cancel.cancel();
    let trainer = Trainer::new().l2([0.1, 1.0]);
    assert_eq!(
        trainer
            .clone()
            .cancel_with(&cancel)
            .fit_on(&trainer.load(data.view()).unwrap())
            .unwrap()
            .status,
        Status::Cancelled
    );
    let refusals = [
        (trainer.clone().folds(51), "at most the 50 rows"),
        (trainer.clone().folds(1), "from 2"),
        (trainer.clone().folds(3).validation(0.2), "validation fraction"),
        (trainer.clone().l1([0.1, -1.0]), "-1.0"),
        (trainer.clone().l1(vec![0.1; 200]), "at most 256"),
    ];
    for (trainer, words) in refusals {
        let error = trainer.load(data.view()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert!(
        trainer
            .fit_on(&Dataset::load(data, &Device::Cpu).unwrap())
            .unwrap_err()
            .to_string()
            .contains("folds")
    );
}

#[test]
fn many_fits_equal_separate_ones() {
    // The tall least squares are worked out from sums of squares.
    for (loss, rows) in [(Loss::Squared, 30_000), (Loss::Logistic, 300)] {
        let random = &mut Random(4);
        let x = random.columns(rows, 6, 0.7);
        let (y, folds) =
            (random.targets(&x, loss), Vec::from_iter((0..rows).map(|row| (row % 3) as u8)));
        let variants = [(0.1, 0.0, 0), (0.0, 0.05, 1), (0.01, 0.01, 2)]
            .map(|(l2, l1, without)| Variant { l2, l1, without, scored: true });
        let data =
            Trainer::new().load(Data::new(&x, &y).unwrap().with_folds(&folds).unwrap()).unwrap();
        for (fit, Variant { l2, l1, without, .. }) in
            Trainer::new().fit_many(&data, &variants).unwrap().iter().zip(variants)
        {
            let (held, kept): (Vec<usize>, Vec<usize>) =
                (0..rows).partition(|&row| without > 0 && folds[row] == without);
            let alone = Trainer::new()
                .l2(l2)
                .l1(l1)
                .fit(x.select(Axis(0), &kept), y.select(Axis(0), &kept))
                .unwrap();
            assert_close(&[fit.cost], &[alone.cost], 1e-6);
            let z = fit.model.hypothesis(&x).unwrap();
            let score = held
                .iter()
                .map(|&row| pointwise(loss, z[row], y[row])[0] / held.len() as f64)
                .sum();
            assert_close(&[fit.validation_loss.unwrap_or(0.0)], &[score], 1e-9);
        }
    }
}

#[test]
fn leaving_one_row_out_equals_fitting_without_it() {
    for width in [3, 30] {
        let random = &mut Random(6);
        let x = random.columns(12, width, 0.5) + 2.0;
        let y = random.targets(&x, Loss::Squared);
        let residuals = Trainer::new()
            .leave_one_out(&Trainer::new().load(Data::new(&x, &y).unwrap()).unwrap(), &[0.3])
            .unwrap();
        for row in 0..12 {
            let kept: Vec<usize> = (0..12).filter(|&own| own != row).collect();
            let model = Trainer::new()
                .l2(0.3 * 12.0 / 11.0)
                .fit(x.select(Axis(0), &kept), y.select(Axis(0), &kept))
                .unwrap()
                .model;
            assert_close(&[residuals[[row, 0]]], &[model.predict(&x).unwrap()[row] - y[row]], 1e-9);
        }
    }
}
