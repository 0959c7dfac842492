//! Mini-batches, update rules, schedules, races, stopping rules and data in pieces.

use schuss::ndarray::{Array1, Array2, Axis, array, s};
use schuss::{Device, Loss, Scale, Schedule, Solver, Status, Trainer, Update};

use crate::support::*;

on_every_device!(
    rules_and_schedules_are_the_textbooks,
    automatic_rates_come_close_on_sorted_raw_rows,
    a_race_keeps_the_best_and_drops_what_diverges,
    the_textbook_stopping_rule,
    validation_stops_at_the_best_epoch,
    a_warm_start_carries_on,
    pieces_are_epochs,
);

const UPDATES: [Update; 5] =
    [Update::Plain, Update::Momentum, Update::Nesterov, Update::AdaGrad, Update::Adam];

fn on(device: &Device, solver: Solver) -> Trainer {
    Trainer::new().device(device.clone()).solver(solver)
}

fn data(rows: usize, width: usize, loss: Loss) -> (Array2<f64>, Array1<f64>) {
    let mut random = Random(1);
    let mut x = random.columns(rows, width, 0.5);
    let y = random.targets(&x, loss);
    random.disguise(&mut x, 0.3, 1.0);
    (x, if loss == Loss::Squared { 3.0 * y + 2.0 } else { y })
}

fn tolerance(device: &Device) -> f64 {
    if let Device::Gpu = device { 2e-4 } else { 1e-10 }
}

fn rules_and_schedules_are_the_textbooks(device: Device) {
    let (rate, beta, l2, epochs) = (0.05, 0.8, 0.1, 3);
    let schedules = [Schedule::Constant, Schedule::InverseTime, Schedule::Cosine];
    let scales = [Scale::Std, Scale::Range, Scale::Max, Scale::None];
    for (case, (update, batch)) in
        UPDATES.into_iter().flat_map(|update| [1, 8, 21].map(|batch| (update, batch))).enumerate()
    {
        let (loss, schedule, scale, averaged) = (
            BASIC_LOSSES[case % 2],
            schedules[(case + case / 3) % 3],
            scales[case % 4],
            case % 5 < 2,
        );
        let (x, y) = data(21, 3, loss);
        let [low, high] = [f64::min, f64::max]
            .map(|pick| x.map_axis(Axis(0), |column| column.iter().copied().reduce(pick).unwrap()));
        let (means, units) = match scale {
            Scale::Std => (x.mean_axis(Axis(0)).unwrap(), x.std_axis(Axis(0), 0.0)),
            Scale::Range => (x.mean_axis(Axis(0)).unwrap(), high - low),
            Scale::Max => (
                Array1::zeros(3),
                x.abs().fold_axis(Axis(0), 0.0, |most: &f64, &value| most.max(value)),
            ),
            _ => (Array1::zeros(3), Array1::ones(3)),
        };
        let mut design = Array2::ones((21, 4));
        design.slice_mut(s![.., 1..]).assign(&((&x - &means) / &units));
        let penalties: Array1<f64> =
            [0.0].into_iter().chain(units.iter().map(|unit| l2 / unit / unit)).collect();

        let [mut w, mut v, mut squares, mut total] = [(); 4].map(|()| Array1::<f64>::zeros(4));
        let an_epoch = 21usize.div_ceil(batch);
        for step in 0..epochs * an_epoch {
            let rows = step % an_epoch * batch..21.min((step % an_epoch + 1) * batch);
            let slope = |i: usize| &design.row(i) * pointwise(loss, design.row(i).dot(&w), y[i])[1];
            let g = rows.clone().map(slope).fold(Array1::zeros(4), |sum, row| sum + row)
                / rows.len() as f64
                + &penalties * &w;
            let (time, count) = (step as f64 / an_epoch as f64, step as i32 + 1);
            let alpha = match schedule {
                Schedule::Constant => rate,
                Schedule::InverseTime => rate / (1.0 + time),
                _ => rate * (1.0 + (std::f64::consts::PI * time / epochs as f64).cos()) / 2.0,
            };
            v = beta * v + &g * if update == Update::Adam { 1.0 - beta } else { 1.0 };
            squares = if update == Update::Adam {
                0.999 * squares + 0.001 * g.pow2()
            } else {
                squares + g.pow2()
            };
            let direction = match update {
                Update::Plain => g,
                Update::Momentum => v.clone(),
                Update::Nesterov => g + beta * &v,
                Update::AdaGrad => g / (squares.sqrt() + 1e-8),
                _ => {
                    &v / (1.0 - beta.powi(count))
                        / ((&squares / (1.0 - 0.999f64.powi(count))).sqrt() + 1e-8)
                }
            };
            w.scaled_add(-alpha, &direction);
            total.scaled_add(f64::from(step >= an_epoch) / ((epochs - 1) * an_epoch) as f64, &w);
        }
        let w = if averaged { total } else { w };
        let raw = &w.slice(s![1..]) / &units;

        let mut trainer =
            on(&device, Solver::MiniBatch).batch_size(batch).shuffle(false).scale(scale).l2(l2);
        trainer = trainer.learning_rate(rate).update(update).schedule(schedule).epochs(epochs);
        trainer = if matches!(update, Update::Plain | Update::AdaGrad) {
            trainer
        } else {
            trainer.momentum(beta)
        };
        let fit = if averaged { trainer.average_after(1) } else { trainer }.fit(&x, &y).unwrap();
        assert_close(
            &theta(&fit),
            &[&[w[0] - raw.dot(&means)], &raw.to_vec()[..]].concat(),
            tolerance(&device),
        );
        assert_close(&[fit.history[epochs]], &[cost(&x, &y, &fit)], 1e-12);
    }
}

fn automatic_rates_come_close_on_sorted_raw_rows(device: Device) {
    for loss in BASIC_LOSSES {
        let mut random = Random(2);
        let mut x = random.columns(12_000, 6, 0.9);
        let y = random.targets(&x, loss);
        random.disguise(&mut x, 3.0, 5.0);
        let mut order: Vec<usize> = (0..y.len()).collect();
        order.sort_by(|&a, &b| y[a].total_cmp(&y[b]));
        let (x, y) = (x.select(Axis(0), &order), y.select(Axis(0), &order));
        let least = least_cost(x.view(), &y, loss, 0.0, true);

        let runs = [
            (on(&device, Solver::MiniBatch).epochs(10), 1e-3),
            (on(&device, Solver::Sgd).epochs(5), 1e-3),
            (on(&device, Solver::MiniBatch), 1e-4),
        ];
        for (trainer, tolerance) in runs {
            let fit = trainer.fit(&x, &y).unwrap();
            assert_eq!((fit.status, fit.warnings.len()), (Status::Finished, 0));
            assert_close(&[cost(&x, &y, &fit)], &[least], tolerance);
        }
        let history = on(&device, Solver::Batch).epochs(60).fit(&x, &y).unwrap().history;
        assert!(
            history.len() == 61 && history.is_sorted_by(|a, b| *b <= a * (1.0 + 1e-5)),
            "{history:?}"
        );
        assert_close(&[history[60]], &[least], 1e-3);
    }
}

#[test]
fn every_update_rule_has_an_automatic_rate() {
    for (loss, update) in
        BASIC_LOSSES.into_iter().flat_map(|loss| UPDATES.map(|update| (loss, update)))
    {
        let (x, y) = data(20_000, 5, loss);
        let fit =
            Trainer::new().solver(Solver::MiniBatch).update(update).epochs(10).fit(&x, &y).unwrap();
        assert_close(&[fit.cost], &[least_cost(x.view(), &y, loss, 0.0, true)], 1e-3);
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_seed_gives_the_same_steps_on_every_device() {
    let (x, y) = data(500, 4, Loss::Logistic);
    let fit = |device, seed| {
        theta(
            &on(&device, Solver::Sgd).learning_rate(0.1).epochs(2).seed(seed).fit(&x, &y).unwrap(),
        )
    };
    assert_close(&fit(Device::Gpu, 7), &fit(Device::Reference, 7), 1e-4);
    assert_close(&fit(Device::Cpu, 7), &fit(Device::Reference, 7), 1e-11);
    assert!((fit(Device::Cpu, 8)[1] - fit(Device::Cpu, 7)[1]).abs() > 1e-3);
}

fn a_race_keeps_the_best_and_drops_what_diverges(device: Device) {
    let (x, y) = data(300, 3, Loss::Squared);
    for trainer in [
        on(&device, Solver::Batch).epochs(20),
        on(&device, Solver::MiniBatch).batch_size(100).epochs(4),
    ] {
        let rates = [1e-3, 1e30, 0.2, 0.01, 1.9, 0.02];
        let race = trainer.clone().learning_rates(rates).fit(&x, &y).unwrap();
        let diverged: Vec<bool> =
            race.candidates.iter().map(|candidate| candidate.status == Status::Diverged).collect();
        assert_eq!(
            (race.learning_rate, diverged),
            (Some(0.2), vec![false, true, false, false, true, false])
        );
        for candidate in race.candidates.iter().filter(|candidate| candidate.score.is_some()) {
            let alone = trainer
                .clone()
                .learning_rate(candidate.learning_rate.unwrap())
                .fit(&x, &y)
                .unwrap();
            assert_close(&candidate.history, &alone.history, tolerance(&device));
        }
        assert!(
            trainer
                .learning_rates([5.0, 3.0])
                .fit(&x, &y)
                .unwrap_err()
                .to_string()
                .contains("learning rate 3.0")
        );
    }
}

fn the_textbook_stopping_rule(device: Device) {
    let (x, y) = data(300, 3, Loss::Squared);
    for trainer in
        [on(&device, Solver::Batch), on(&device, Solver::MiniBatch).batch_size(100).shuffle(false)]
    {
        let trainer = trainer.learning_rate(0.05);
        let fit = trainer.clone().stop_decrease(1e-3).fit(&x, &y).unwrap();
        let falls: Vec<f64> = fit.history.windows(2).map(|pair| pair[0] - pair[1]).collect();
        assert_eq!(
            (fit.status, falls.iter().position(|&fall| fall < 1e-3)),
            (Status::Finished, Some(falls.len() - 1))
        );
        assert_eq!(theta(&fit), theta(&trainer.epochs(falls.len()).fit(&x, &y).unwrap()));
    }
    // A rise never meets it.
    assert!(on(&device, Solver::Batch).learning_rate(1.5).stop_decrease(1e9).fit(&x, &y).is_err());
}

#[test]
fn validation_hides_no_divergence() {
    let (x, y) = data(300, 1, Loss::Squared);
    assert!(
        Trainer::new()
            .solver(Solver::Batch)
            .learning_rate(2.2)
            .validation(0.2)
            .fit(&x, &y)
            .is_err()
    );
}

#[test]
fn automatic_rates_survive_a_short_last_batch_and_a_perfect_start() {
    let (x, y) = data(1000, 3, Loss::Squared);
    let best = Trainer::new().fit(&x, &y).unwrap();
    let uneven = Trainer::new().solver(Solver::MiniBatch).batch_size(999);
    for trainer in [uneven.clone().epochs(50), uneven.stop_decrease(1e-7)] {
        assert_close(&[trainer.fit(&x, &y).unwrap().cost], &[best.cost], 1e-3);
    }
    for update in UPDATES {
        let trainer = Trainer::new().solver(Solver::Batch).update(update).epochs(10);
        assert_close(
            &[trainer.warm_start(best.model.clone()).fit(&x, &y).unwrap().cost],
            &[best.cost],
            1e-12,
        );
    }
}

#[test]
fn a_cost_that_waves_is_named_with_a_stable_rate() {
    // The intercept's large start falls first, and hides a direction that grows.
    let (x, y) = data(300, 6, Loss::Squared);
    let (y, trainer) = (y + 1000.0, Trainer::new().solver(Solver::Batch).epochs(12));
    let fit = trainer.clone().learning_rate(0.9).fit(&x, &y).unwrap();
    assert_warns(&fit, &["rose at epoch", "learning rate 0.9", "would be stable"]);
    let stable = fit.warnings[0].split(' ').rev().nth(3).unwrap().parse().unwrap();
    assert!(trainer.learning_rate(stable).fit(&x, &y).unwrap().warnings.is_empty());
}

fn validation_stops_at_the_best_epoch(device: Device) {
    // Few rows for so many columns, so that descent overfits.
    let (x, y) = data(80, 50, Loss::Squared);
    let trainer = on(&device, Solver::Batch).learning_rate(0.1).validation(0.3);
    let fit = trainer.clone().patience(4).fit(&x, &y).unwrap();
    let (losses, best) = (&fit.validation_history, fit.history.len() - 1);
    assert_eq!((fit.status, fit.rows, losses.len()), (Status::Finished, 56, best + 5));
    assert!(best > 0 && losses.iter().all(|&loss| loss >= losses[best]));
    assert_close(&[fit.validation_loss.unwrap()], &[losses[best]], 1e-12);
    // The held-out rows are the others.
    assert_close(&[(56.0 * fit.cost + 24.0 * losses[best]) / 80.0], &[cost(&x, &y, &fit)], 1e-9);
}

fn a_warm_start_carries_on(device: Device) {
    let (x, y) = data(300, 3, Loss::Logistic);
    let trainer = on(&device, Solver::Batch).learning_rate(0.1).degree(2);
    let first = trainer.clone().epochs(10).fit(&x, &y).unwrap();
    let resumed = trainer.clone().epochs(15).warm_start(first.model.clone()).fit(&x, &y).unwrap();
    assert_close(
        &theta(&resumed),
        &theta(&trainer.epochs(25).fit(&x, &y).unwrap()),
        tolerance(&device),
    );
    let error = on(&device, Solver::Batch).warm_start(first.model).fit(&x, &y).unwrap_err();
    assert!(error.to_string().contains("same loss and features"), "{error}");
}

fn pieces_are_epochs(device: Device) {
    let (x, y) = data(120, 3, Loss::Squared);
    let trainer = on(&device, Solver::MiniBatch)
        .batch_size(10)
        .shuffle(false)
        .scale(Scale::None)
        .learning_rate(0.02);
    for trainer in
        [trainer.clone().update(Update::Adam), trainer.update(Update::Momentum).average_after(0)]
    {
        let mut incremental = trainer.incremental().unwrap();
        for rows in [0..10, 10..70, 70..120] {
            incremental.partial_fit(x.slice(s![rows.clone(), ..]), y.slice(s![rows])).unwrap();
        }
        assert!(incremental.partial_fit(array![[1.0, f64::NAN, 1.0]], array![1.0]).is_err());
        let (model, whole) = (incremental.model().unwrap(), trainer.epochs(1).fit(&x, &y).unwrap());
        assert_close(
            &[&[model.intercept()], model.coefficients()].concat(),
            &theta(&whole),
            tolerance(&device),
        );
    }
}

#[test]
fn pieces_may_lack_a_class_or_a_columns_variation() {
    let (mut x, y) = data(20_000, 4, Loss::Logistic);
    Random(3).disguise(&mut x, 3.0, 5.0);
    let mut incremental =
        Trainer::new().solver(Solver::Sgd).loss(Loss::Logistic).incremental().unwrap();
    for start in (0..20_000).step_by(500) {
        for rows in [start..start + 1, start + 1..start + 500] {
            incremental.partial_fit(x.slice(s![rows.clone(), ..]), y.slice(s![rows])).unwrap();
        }
    }
    let z = incremental.model().unwrap().hypothesis(&x).unwrap();
    let reached =
        z.iter().zip(&y).map(|(&z, &y)| pointwise(Loss::Logistic, z, y)[0]).sum::<f64>() / 20_000.0;
    assert_close(&[reached], &[least_cost(x.view(), &y, Loss::Logistic, 0.0, true)], 1e-2);
    assert!(
        incremental
            .partial_fit(x.slice(s![..1, ..]), array![2.0])
            .unwrap_err()
            .to_string()
            .contains("classes are 0, 1")
    );
}

on_every_device!(hinge_loss_follows_the_step_schedules);

fn hinge_loss_follows_the_step_schedules(device: Device) {
    let random = &mut Random(8);
    let x = random.columns(40, 2, 0.3);
    let y = random.targets(&x, Loss::Logistic);
    let shares: [fn(f64) -> f64; 2] =
        [|step| 1.0 / (1.0 + 0.5 * step), |step| (1.0 + step).powf(-0.5)];
    for (schedule, share) in [Schedule::InverseStep, Schedule::InversePower].into_iter().zip(shares)
    {
        let mut expected = [0.0; 3];
        for step in 0..80 {
            let (row, sign) =
                ([1.0, x[[step % 40, 0]], x[[step % 40, 1]]], 2.0 * y[step % 40] - 1.0);
            if sign * (0..3).map(|j| row[j] * expected[j]).sum::<f64>() < 1.0 {
                (0..3).for_each(|j| expected[j] += 0.3 * share(step as f64) * sign * row[j]);
            }
        }
        let trainer = Trainer::new()
            .loss(Loss::Hinge)
            .solver(Solver::Sgd)
            .scale(Scale::None)
            .shuffle(false)
            .device(device.clone());
        assert_close(
            &theta(
                &trainer
                    .learning_rate(0.3)
                    .schedule(schedule)
                    .decay(0.5)
                    .epochs(2)
                    .fit(&x, &y)
                    .unwrap(),
            ),
            &expected,
            1e-4,
        );
    }
}
