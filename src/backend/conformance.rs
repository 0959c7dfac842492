//! The one suite that every back end must pass. The GPU's cases are in `gpu/tests.rs`.

use ndarray::{Array1, Array2, array};

use super::cpu::{Cpu, survey};
use super::reference::Reference;
use super::{Backend, Batches, Descent, Precision, Runner, Step};
use crate::coordinates::Coordinates;
use crate::data::{Data, Entries, FOLD, Features, Frame, Order, Rows, Sparse, Synthetic, Vector};
use crate::diagnostics::relative_error;
use crate::diagnostics::zipf::SparseSynthetic;
use crate::loss::{Criterion, Loss, Weighting};

/// Raw, correlated columns with two classes, which suit every loss.
pub fn sample_data(rows: usize, width: usize) -> Data<'static> {
    let synthetic = Synthetic::new(rows, width).seed(width as u64).loss(Loss::Logistic);
    synthetic.correlation(0.5).scale_spread(1e3).mean_spread(50.0).generate().unwrap()
}

/// Sparse data of each form: `f32` entries with an empty row and column; `f64` ones with a full
/// column far from zero, and a very long row; and indicators after dense columns.
pub fn sparse_samples(rows: usize, columns: usize) -> [Data<'static>; 3] {
    let plain = SparseSynthetic { rows, columns, entries_a_row: 6 }.generate().unwrap();
    let entries = plain.x.sparse.clone().unwrap();
    let (mut starts, mut stored) = (vec![0], (Vec::new(), Vec::new()));
    for row in 0..rows {
        let own = entries
            .row(row)
            .filter(|_| row != 1)
            .chain((0..columns).filter(|_| row == 1).map(|j| (j, 0.1)));
        stored.extend(
            own.map(|(j, value)| (j as u32, value))
                .chain([(columns as u32, 1e9 + (row % 7) as f64)]),
        );
        starts.push(stored.0.len());
    }
    let far = Sparse::new(columns + 2, starts, stored.0, stored.1).unwrap();
    let mixed = Features {
        dense: sample_data(rows, 3).x.dense,
        sparse: Some(Sparse { values: Entries::Ones, ..entries }),
    };
    let with = |x: Features<'static>| Data::new(x, Vector(plain.y.clone())).unwrap();
    [with(far.into()), with(mixed), plain]
}

/// `loss` for data with this `frame`. A fold is held out if there are any.
pub fn criterion(frame: &Frame, loss: Loss) -> Criterion {
    Criterion {
        fold: if frame.labels > 1 { 2 } else { 0 },
        ..frame.criterion(loss, if loss == Loss::Huber { 0.4 * frame.target.scale } else { 1.3 })
    }
}

/// The features of `data` with targets for `loss`, which for softmax are this many `classes`, and maybe
/// with weights, offsets and folds.
pub fn relabelled<'a>(data: &'a Data<'_>, loss: Loss, classes: usize, extras: bool) -> Data<'a> {
    let column = |value: &dyn Fn(usize) -> f64| Array1::from_shape_fn(data.x.rows(), value);
    let y = column(&|row| match loss {
        Loss::Softmax => (row * 7 % classes) as f64,
        _ if loss.has_classes() => (row % 3 / 2) as f64,
        _ => 30.0 * (row * row % 11) as f64 + f64::from(loss == Loss::Gamma),
    });
    let mut own = Data::new(data.x.view(), y).unwrap();
    own.names.class_values =
        (0..classes).filter(|_| loss == Loss::Softmax).map(|class| class as f64).collect();
    if !extras {
        return own;
    }
    let offsets = column(&|row| if loss == Loss::Softmax { 0.0 } else { (row as f64).sin() });
    let folds = column(&|row| (row % 5 % 4) as f64).insert_axis(ndarray::Axis(1));
    own.weighted(column(&|row| [0.5, 3.0, 0.0, 1.0][row % 7 % 4]))
        .unwrap()
        .with_offsets(offsets)
        .unwrap()
        .with_column(FOLD, &folds.into())
        .unwrap()
}

/// Every loss agrees with the reference's, with and without weights, offsets and folds.
pub fn assert_every_loss(
    data: &Data<'_>,
    make: impl for<'a> Fn(&'a Data<'a>) -> Box<dyn Backend + 'a>,
) {
    let softmax = [2, 18].map(|classes| (Loss::Softmax, classes));
    for ((loss, classes), extras) in Loss::ALL
        .map(|loss| (loss, 5))
        .into_iter()
        .chain(softmax)
        .flat_map(|case| [(case, false), (case, true)])
    {
        let data = relabelled(data, loss, classes, extras);
        assert_conforms_with(&*make(&data), &data, loss);
    }
}

/// Models that differ in every entry.
pub fn sample_models(count: usize, width: usize) -> Vec<Array1<f64>> {
    let entry = |k: usize, j: usize| ((7 * k + 3 * j * j + 1) as f64).sin() / (width as f64).sqrt();
    (0..count).map(|k| (0..=width).map(|j| entry(k, j)).collect()).collect()
}

fn tolerance(backend: &dyn Backend) -> f64 {
    if backend.precision() == Precision::Single { 1e-5 } else { 1e-12 }
}

/// The sums of `count` models at once agree with the reference's.
#[track_caller]
pub fn assert_sums(backend: &dyn Backend, data: &Data<'_>, loss: Loss, count: usize) {
    let frame = backend.frame();
    let (loss, count) = (criterion(frame, loss), count * frame.outputs);
    let (models, shape) = (sample_models(count, frame.width()), (frame.rows(), frame.width()));
    let folds: Vec<u8> =
        (0..count).map(|model| loss.fold * (model / frame.outputs % 3) as u8 / 2).collect();
    let expected = Reference::new(data, frame.clone()).sums_apart(loss, &models, &folds).unwrap();
    let found = backend.sums_apart(loss, &models, &folds).unwrap();
    assert_eq!(found.len(), count);
    for (found, expected) in found.iter().zip(&expected) {
        let errors = [
            (found.loss - expected.loss) / expected.loss.max(1e-300),
            relative_error(&found.gradient, &expected.gradient),
        ];
        assert!(
            errors.iter().all(|error| error.abs() <= tolerance(backend)),
            "{shape:?} {loss:?}: {errors:?}"
        );
    }
}

/// Every method agrees with the reference's.
#[track_caller]
pub fn assert_conforms(backend: &dyn Backend, data: &Data<'_>) {
    let frame = backend.frame();
    let (rows, width) = (frame.rows(), frame.width());
    let reference = Reference::new(data, frame.clone());
    for choice in &choices(rows) {
        let [found, expected] =
            [backend, &reference].map(|backend| backend.gather(choice).unwrap());
        assert!(relative_error(&found.design(), &expected.design()) < 1e-6, "{rows} × {width}");
        assert_eq!(found.targets, expected.targets);
    }
    [Loss::Squared, Loss::Logistic]
        .into_iter()
        .for_each(|loss| assert_conforms_with(backend, data, loss));
}

fn choices(rows: usize) -> [Rows; 3] {
    [Rows::all(rows), Rows::Range(rows / 3..rows), Rows::sample(rows, rows.div_ceil(3), 5)]
}

#[track_caller]
fn assert_conforms_with(backend: &dyn Backend, data: &Data<'_>, loss: Loss) {
    let frame = backend.frame();
    let (rows, width) = (frame.rows(), frame.width());
    let (reference, model) =
        (Reference::new(data, frame.clone()), sample_models(1, width).remove(0));
    assert_sums(backend, data, loss, 1);
    assert_sums(backend, data, loss, 5);
    for (choice, weighting) in choices(rows)
        .iter()
        .zip([Weighting::Exact, Weighting::Cautious, Weighting::Exact])
        .filter(|_| frame.outputs == 1)
    {
        let [found, expected] = [backend, &reference].map(|backend| {
            backend.curvature(criterion(frame, loss), &(&model * 3.0), choice, weighting).unwrap()
        });
        assert!(
            relative_error(&found, &expected) < 1e-5,
            "{rows} × {width} {loss:?} {weighting:?}"
        );
    }
    if frame.is_sparse() && frame.outputs == 1 {
        assert_moments(backend, data, loss);
    }
    assert_descends(backend, data, loss, None, 2);
    assert_descends(backend, data, loss, Some(rows.div_ceil(7)), 2);
}

#[track_caller]
pub fn assert_moments(backend: &dyn Backend, data: &Data<'_>, loss: Loss) {
    let (reference, model) = (
        Reference::new(data, backend.frame().clone()),
        sample_models(1, data.x.columns()).remove(0),
    );
    let [found, expected] = [backend, &reference].map(|backend| {
        backend.moments(criterion(backend.frame(), loss), &model, Weighting::Cautious).unwrap()
    });
    assert!(relative_error(&found, &expected) < tolerance(backend), "{loss:?}");
}

/// Steps of every kind, by `count` runners, on all rows or on batches from the second to the short
/// last one, agree with the reference's.
#[track_caller]
pub fn assert_descends(
    backend: &dyn Backend,
    data: &Data<'_>,
    loss: Loss,
    batch: Option<usize>,
    count: usize,
) {
    let width = backend.frame().width();
    let [shifts, penalties, l1] = [0.1, 0.01, 0.02]
        .map(|unit| (0..=width).map(|j| unit * (j % 3) as f64).collect::<Array1<f64>>());
    // One penalty is large enough to hold its rate.
    let coordinates = &Coordinates {
        shifts,
        l1,
        penalties: penalties.mapv(|p| if p == 0.02 && width == 3 { 1e4 } else { p }),
    };
    let kinds = [
        Step { rate: 0.5, trust: 0.7, ..Step::PLAIN },
        Step { momentum: 0.6, carry: 0.6, ceiling: 0.4, ..Step::PLAIN },
        Step { momentum: 0.5, direct: 0.0, carry: 0.7, memory: 0.9, weight: 0.3, ..Step::PLAIN },
    ];
    assert_same_steps(backend, data, loss, (coordinates, &kinds), batch, count, tolerance(backend));
}

/// Steps that skip the columns which a batch lacks agree with the reference's, which skip none.
#[track_caller]
pub fn assert_lazy_steps(backend: &dyn Backend, data: &Data<'_>, batch: usize) {
    let (width, dense) = (backend.frame().width(), backend.frame().dense);
    let shifts: Array1<f64> =
        (0..=width).map(|j| if j <= dense { 0.1 * j as f64 } else { 0.0 }).collect();
    let penalised = |unit: f64| Coordinates {
        shifts: shifts.clone(),
        l1: Array1::zeros(width + 1),
        penalties: (0..=width).map(|j| unit * [0.0, 0.01, 1.0, 1e3][j % 4]).collect(),
    };
    let (plain, adagrad) = (
        Step { rate: 0.5, trust: 0.7, ceiling: 0.8, ..Step::PLAIN },
        Step { memory: 1.0, weight: 1.0, ..Step::PLAIN },
    );
    let steps = &[plain];
    let descent = Descent {
        loss: criterion(backend.frame(), Loss::Logistic),
        coordinates: &penalised(1.0),
        rates: &shifts,
        epsilons: &shifts,
        steps,
        averages: true,
    };
    assert_eq!(descent.eager_coordinates(backend.frame()), dense + 1);
    // The first three are exact. A changing rate, and AdaGrad under a penalty, are followed closely.
    let cases = [
        (penalised(1.0), vec![plain], tolerance(backend).max(1e-11)),
        (penalised(0.0), vec![adagrad], tolerance(backend)),
        (
            Coordinates {
                l1: (0..=width).map(|j| [0.0, 1e-3, 0.1][j % 3]).collect(),
                ..penalised(1.0)
            },
            vec![plain],
            tolerance(backend).max(1e-11),
        ),
        (penalised(1.0), vec![plain, Step { rate: 0.49, ..plain }], 3e-4),
        (penalised(1e-4), vec![adagrad], 3e-4),
    ];
    for (coordinates, kinds, tolerance) in cases {
        assert_same_steps(
            backend,
            data,
            Loss::Logistic,
            (&coordinates, &kinds),
            Some(batch),
            2,
            tolerance,
        );
    }
}

/// Plain steps at a changing rate, under a penalty that takes the same share of every coordinate, agree
/// with the reference's.
#[track_caller]
pub fn assert_plain_steps(backend: &dyn Backend, data: &Data<'_>, batch: usize) {
    let width = backend.frame().width();
    let kinds = [1.0, 0.4].map(|rate| Step { rate, trust: 0.7, ..Step::PLAIN });
    // At the last share, 150 steps leave a ten-thousandth of a position.
    for (share, l1) in [(0.0, 0.0), (1e-3, 0.0), (1e-3, 0.02), (0.09, 0.0), (0.09, 0.02)] {
        let coordinates = Coordinates {
            shifts: Array1::zeros(width + 1),
            penalties: share / sample_rate(width) / sample_models(1, width)[0].abs(),
            l1: (0..=width).map(|j| l1 * (j % 3) as f64).collect(),
        };
        let (steps, tolerance) = ((&coordinates, &kinds[..]), tolerance(backend).max(1e-11));
        assert_same_steps(backend, data, Loss::Logistic, steps, Some(batch), 2, tolerance);
    }
}

fn sample_rate(width: usize) -> f64 {
    0.1 / (width as f64).sqrt()
}

#[track_caller]
fn assert_same_steps(
    backend: &dyn Backend,
    data: &Data<'_>,
    loss: Loss,
    (coordinates, kinds): (&Coordinates, &[Step]),
    batch: Option<usize>,
    count: usize,
    tolerance: f64,
) {
    let (rows, width) = (backend.frame().rows(), backend.frame().width());
    let (rates, epsilons) =
        (&sample_models(1, width)[0].abs(), &Array1::from_elem(width + 1, 0.125));
    let batches = batch.map(|size| Batches {
        order: Order::new(rows, Some(9), 1),
        first: size.min(rows - 1),
        size,
    });
    let taken = batches.map_or(4, |batches| (rows - batches.first).div_ceil(batches.size));
    let steps: Vec<Step> = kinds.iter().copied().cycle().take(taken).collect();
    let (loss, count) = (criterion(backend.frame(), loss), count * backend.frame().outputs);
    // Plain steps on dense rows have a shorter way where no mean is wanted.
    let averages = backend.frame().is_sparse() || !kinds.iter().all(Step::is_plain);
    let descent = Descent { loss, coordinates, rates, epsilons, steps: &steps, averages };

    let reference = Reference::new(data, backend.frame().clone());
    let [found, expected] = [backend, &reference].map(|backend| {
        let runner = |(k, position)| {
            Runner::new(sample_rate(width) / (1 + k / loss.outputs) as f64, position)
        };
        let mut runners: Vec<Runner> =
            sample_models(count, width).into_iter().enumerate().map(runner).collect();
        let costs = match &batches {
            Some(batches) => backend
                .descend_in_batches(&descent, batches, &mut runners)
                .map(|()| vec![vec![1.0]; count]),
            None => backend.descend(&descent, &mut runners),
        };
        let parts = |(runner, costs): (Runner, Vec<f64>)| {
            // Without momentum, nothing reads the first moment.
            let first = runner.first * f64::from(kinds.iter().any(|step| step.momentum > 0.0));
            let excursions = runner.excursions * f64::from(averages);
            [runner.position, first, runner.second, excursions, costs.into()]
        };
        runners.into_iter().zip(costs.unwrap()).flat_map(parts).collect::<Vec<_>>()
    });
    // Steps pass their rounding on, and an excursion is a difference of positions.
    for (k, (found, expected)) in found.iter().zip(&expected).enumerate() {
        // The mean of the positions on a skipped way to 0 is only estimated.
        let is_estimated = k % 5 == 3
            && descent.eager_coordinates(backend.frame()) <= width
            && coordinates.l1.sum() > 0.0;
        let error = relative_error(found, expected);
        assert!(
            error
                <= if is_estimated {
                    0.2
                } else {
                    tolerance * if k % 5 == 3 { 100.0 } else { 3.0 }
                },
            "{rows} × {width} {loss:?} {batch:?}, part {k}: {error:e}"
        );
    }
}

/// Sums worked out by hand, for x = (−1, 1), y = (0, 1) and z = ln 3·x.
pub fn assert_known_sums(make: impl Fn(&Data<'_>) -> Box<dyn Backend>) {
    let backend = make(&Data::new(array![[-1.0], [1.0]], array![0.0, 1.0]).unwrap());
    let (ln_3, all) = (3f64.ln(), Rows::all(2));
    let model = array![0.0, ln_3];
    let by_loss = [
        (
            Loss::Squared,
            0.5 * (ln_3 * ln_3 + (ln_3 - 1.0).powi(2)),
            array![-1.0, 2.0 * ln_3 - 1.0],
            2.0,
        ),
        (Loss::Logistic, -2.0 * 0.75f64.ln(), array![0.0, -0.5], 0.375),
    ];
    for (loss, value, gradient, curvature) in by_loss {
        let loss = Criterion::new(loss, 0.0);
        let sums = backend.sums(loss, std::slice::from_ref(&model)).unwrap().remove(0);
        assert!(
            (sums.loss - value).abs() < 1e-6 && relative_error(&sums.gradient, &gradient) < 1e-6
        );
        let found = backend.curvature(loss, &model, &all, Weighting::Exact).unwrap();
        assert!(relative_error(&found, &(Array2::eye(2) * curvature)) < 1e-6);
    }
}

pub fn cpu<'a>(data: &'a Data<'_>) -> Cpu<'a> {
    Cpu::new(data.view(), survey(data).unwrap())
}

/// `data` with the values that f16 storage leaves of it.
pub fn rounded_to_half(data: &Data<'_>) -> Data<'static> {
    let frame = survey(data).unwrap();
    let rounded = |(i, j): (usize, usize)| {
        let scaling = frame.features[j];
        half::f16::from_f32(scaling.apply(data.x.get(i, j)) as f32).to_f64() * scaling.scale
            + scaling.centre
    };
    Data::new(
        Array2::from_shape_fn((frame.rows(), frame.width()), rounded),
        Vector(data.y.clone().into_owned()),
    )
    .unwrap()
}
