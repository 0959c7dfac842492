//! One pass, a whole fit and prediction, through the crate. A GPU joins in only if it is hardware.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use schuss::{Adapter, Dataset, Device, Loss, Synthetic, Trainer};

const SIZES: [(usize, usize); 4] = [(100, 5), (4_000_000, 8), (1_000_000, 100), (100_000, 500)];

fn engine(criterion: &mut Criterion) {
    let hardware = Adapter::all().first().is_some_and(|adapter| !adapter.software);
    let devices: Vec<_> =
        [Some(Device::Cpu), hardware.then_some(Device::Gpu)].into_iter().flatten().collect();
    for loss in [Loss::Squared, Loss::Logistic] {
        let mut group = criterion.benchmark_group(loss.name());
        group.sample_size(10);
        for (rows, columns) in SIZES {
            let synthetic = Synthetic::new(rows, columns).loss(loss).correlation(0.9);
            let data = synthetic.scale_spread(1e3).mean_spread(5.0).generate().unwrap();
            let (trainer, size) = (Trainer::new(), format!("{rows}x{columns}"));
            let model = trainer.fit_on(&trainer.load(data.view()).unwrap()).unwrap().model;
            group.throughput(Throughput::Bytes((4 * rows * columns) as u64));
            group.bench_function(BenchmarkId::new("predict", &size), |bencher| {
                bencher.iter(|| model.predict(data.features().view()).unwrap());
            });
            for device in &devices {
                let load = || Dataset::load(data.view(), device).unwrap();
                let loaded = load();
                let id =
                    |job| BenchmarkId::new(format!("{job} on {}", loaded.device().name()), &size);
                group.bench_function(id("pass"), |bencher| {
                    bencher.iter(|| {
                        trainer.evaluate(&loaded, model.intercept(), model.coefficients()).unwrap()
                    });
                });
                group.bench_function(id("load and fit"), |bencher| {
                    bencher.iter(|| trainer.fit_on(&load()).unwrap())
                });
            }
        }
        group.finish();
    }
}

criterion_group!(benches, engine);
criterion_main!(benches);
