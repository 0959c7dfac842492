//! Data that streams, or is held in f16, reaches the optimum of the values as they were given.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use schuss::ndarray::{Array1, Array2};
use schuss::{
    Data, Device, Loss, Names, Result, Solver, Source, Status, Storage, Synthetic, Trainer,
};

use crate::support::*;

/// A source that notes the most rows that were read at once.
struct Watched<'a>(Data<'a>, AtomicUsize);

impl Source for Watched<'_> {
    fn rows(&self) -> usize {
        self.0.rows()
    }

    fn names(&self) -> &Names {
        self.0.names()
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        self.0.bytes(rows)
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        self.1.fetch_max(rows.len(), Ordering::Relaxed);
        self.0.read(rows)
    }
}

/// Raw, correlated columns, sorted by their target.
fn sorted(loss: Loss) -> (Array2<f64>, Array1<f64>) {
    let mut random = Random(1);
    let x = random.columns(30_000, 12, 0.8);
    let y = random.targets(&x, loss);
    let mut order: Vec<usize> = (0..30_000).collect();
    order.sort_by(|&a, &b| y[a].total_cmp(&y[b]));
    (
        Array2::from_shape_fn(x.dim(), |(i, j)| 50.0 + x[[order[i], j]] * (j + 1) as f64),
        order.iter().map(|&row| y[row]).collect(),
    )
}

fn streaming(device: Device) {
    for loss in BASIC_LOSSES {
        let (x, y) = sorted(loss);
        let (source, least) = (
            Watched(Data::new(&x, &y).unwrap(), AtomicUsize::new(0)),
            least_cost(x.view(), &y, loss, 0.0, true),
        );
        let base = Trainer::new().device(device.clone());
        let streamed = |trainer: &Trainer| {
            let trainer = trainer.clone().memory(1 << 20);
            let fit = trainer.fit_on(&trainer.load_from(&source).unwrap()).unwrap();
            assert!(fit.device.streamed && source.1.load(Ordering::Relaxed) * 104 <= 1 << 18);
            fit
        };
        assert_reaches(&x, &y, &streamed(&base), least);
        let batches = base.clone().solver(Solver::MiniBatch).batch_size(100);
        assert!(streamed(&batches.clone().epochs(6)).cost < least * 1.002);
        let in_order = batches.shuffle(false).learning_rate(0.001).epochs(2).average_after(0);
        for trainer in [
            base.clone().solver(Solver::Batch).learning_rate(0.1).epochs(2),
            in_order,
            base.clone().validation(0.1).combine("c1*c2"),
        ] {
            let [found, expected] = [streamed(&trainer), trainer.fit(&x, &y).unwrap()]
                .map(|fit| fit.cost + fit.validation_loss.unwrap_or(0.0));
            assert!(
                (found / expected - 1.0).abs() < 1e-4,
                "{trainer:?}: {found} against {expected}"
            );
        }
    }
}

fn half_storage(device: Device) {
    for loss in BASIC_LOSSES {
        let (x, y) = sorted(loss);
        let trainer = Trainer::new().device(device.clone()).storage(Storage::F16);
        assert_reaches(
            &x,
            &y,
            &trainer.fit(&x, &y).unwrap(),
            least_cost(x.view(), &y, loss, 0.0, true),
        );
    }
    // With next to no noise, rounding to f16 is most of the cost that is left.
    let mut random = Random(2);
    let x = random.columns(40_000, 3, 0.3);
    let y = x.outer_iter().map(|row| row[0] - 2.0 * row[2] + 1e-3 * random.normal()).collect();
    for solver in [Solver::Auto, Solver::Batch] {
        let fit = Trainer::new()
            .device(device.clone())
            .storage(Storage::F16)
            .solver(solver)
            .fit(&x, &y)
            .unwrap();
        assert_reaches(&x, &y, &fit, least_cost(x.view(), &y, Loss::Squared, 0.0, true));
    }
}

#[test]
fn on_the_cpu() {
    streaming(Device::Cpu);
    half_storage(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn streaming_on_a_gpu() {
    streaming(Device::Gpu);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn half_storage_on_a_gpu() {
    half_storage(Device::Gpu);
}

#[test]
fn a_streamed_fault_has_its_row_in_the_whole() {
    let (mut x, y) = sorted(Loss::Squared);
    x[[25_000, 3]] = f64::NAN;
    let data = Data::new(&x, &y).unwrap();
    for trainer in [Trainer::new(), Trainer::new().validation(0.5)] {
        let error = trainer.memory(1 << 20).load_from(&data).unwrap_err().to_string();
        assert!(error.contains("row 25001, column c4"), "{error}");
    }
}

#[test]
fn synthetic_data_beyond_the_budget_is_made_again_for_each_pass() {
    let synthetic = Synthetic::new(50_000, 10).loss(Loss::Logistic);
    let [streamed, whole] = [Trainer::new().memory(1 << 20), Trainer::new()]
        .map(|trainer| trainer.fit_on(&trainer.generate(&synthetic).unwrap()).unwrap());
    assert_eq!(
        (streamed.status, streamed.device.streamed, whole.device.streamed),
        (Status::Converged, true, false)
    );
    assert!((streamed.cost / whole.cost - 1.0).abs() < 1e-8);
    let error = Trainer::new().generate(&Synthetic::new(4_000_000_000, 1000)).unwrap_err();
    assert!(error.to_string().contains("16000.0 GB"), "{error}");
}
