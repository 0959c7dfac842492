//! Models, observers, cancellation, and the crate as a back end.

use std::sync::{Arc, Mutex};

use schuss::ndarray::{Array1, array};
use schuss::wgpu::util::{BufferInitDescriptor, DeviceExt};
use schuss::{
    Cancel, Data, Dataset, Device, Error, Gpu, Loss, Metrics, Model, Names, Solver, Status,
    Synthetic, Trainer, wgpu,
};

use crate::support::*;

on_every_device!(
    cost_and_gradient_are_in_the_users_units,
    one_data_set_serves_fits_from_many_threads
);

fn cost_and_gradient_are_in_the_users_units(device: Device) {
    for loss in BASIC_LOSSES {
        let mut random = Random(1);
        let mut x = random.columns(300, 3, 0.5);
        let y = random.targets(&x, loss) * if loss == Loss::Squared { 20.0 } else { 1.0 };
        random.disguise(&mut x, 1.0, 3.0);
        x.column_mut(2).fill(2.5);
        let (intercept, coefficients, l2) = (0.7, array![0.1, -0.2, 0.3], 0.5);
        let points: Vec<_> = x
            .dot(&coefficients)
            .iter()
            .zip(&y)
            .map(|(z, &y)| pointwise(loss, z + intercept, y))
            .collect();
        let [losses, residuals] =
            [0, 1].map(|k| points.iter().map(|point| point[k] / 300.0).collect::<Array1<f64>>());

        let data = Dataset::load(Data::new(&x, &y).unwrap(), &device).unwrap();
        let found =
            Trainer::new().l2(l2).evaluate(&data, intercept, &coefficients.to_vec()).unwrap();
        let expected = [losses.sum() + 0.5 * l2 * coefficients.dot(&coefficients), residuals.sum()];
        assert_close(&[found.cost, found.intercept_gradient], &expected, 1e-5);
        assert_close(&found.gradient, &(residuals.dot(&x) + l2 * coefficients).to_vec(), 1e-5);
    }
}

fn one_data_set_serves_fits_from_many_threads(device: Device) {
    let data = Dataset::generate(&Synthetic::new(3000, 8).loss(Loss::Logistic), &device).unwrap();
    let fit = |k: usize| {
        Trainer::new().loss(BASIC_LOSSES[k % 2]).l2(0.1 * k as f64).fit_on(&data).unwrap().model
    };
    let together: Vec<Model> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|k| scope.spawn(move || fit(k))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(together, (0..4).map(fit).collect::<Vec<_>>());
}

#[test]
fn the_thread_count_does_not_change_the_result() {
    for (rows, width) in [(150_000, 20), (6000, 250)] {
        let synthetic = Synthetic::new(rows, width).loss(Loss::Logistic).correlation(0.8);
        let fits = [1, 2, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let fit = pool
                .install(|| Trainer::new().fit_on(&Dataset::generate(&synthetic, &Device::Cpu)?))
                .unwrap();
            (fit.model, fit.history)
        });
        assert!(fits[0] == fits[1] && fits[0] == fits[2]);
    }
}

#[test]
fn a_model_predicts_scores_and_round_trips() {
    let (x, y) =
        (column(&[0., 0., 0., 0., 1., 1., 1., 1.]), array![7., 3., 3., 3., 7., 7., 7., 3.]);
    let model = Trainer::new().fit(&x, &y).unwrap().model;
    assert_eq!(model.classes().iter().map(|class| &class.name).collect::<Vec<_>>(), ["3", "7"]);
    assert_eq!(model.predict(array![[0.0f32], [1.0]]).unwrap(), array![3.0, 7.0]);
    assert_close(
        &model.predict_probability(column(&[0.0, 1.0])).unwrap().to_vec(),
        &[0.25, 0.75],
        1e-14,
    );
    let Metrics::Classification { log_loss, accuracy, .. } =
        model.score(&Data::new(&x, &y).unwrap()).unwrap()
    else {
        panic!()
    };
    assert_close(
        &[log_loss.unwrap(), accuracy],
        &[-0.25 * 0.25f64.ln() - 0.75 * 0.75f64.ln(), 0.75],
        1e-14,
    );
    assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);

    let model = Trainer::new().loss(Loss::Squared).fit(&x, &y).unwrap().model;
    let Metrics::Regression { rmse, mae, r2, .. } =
        model.score(&Data::new(&x, &y).unwrap()).unwrap()
    else {
        panic!()
    };
    assert_close(&[rmse, mae, r2.unwrap()], &[3f64.sqrt(), 1.5, 0.25], 1e-14);
}

#[test]
fn every_coefficient_survives_saving_exactly() {
    let mut random = Random(2);
    let mut x = random.columns(400, 200, 0.0);
    let y = random.targets(&x, Loss::Squared);
    random.disguise(&mut x, 250.0, 1.0);
    let model = Trainer::new().fit(&x, &y).unwrap().model;
    assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);
}

#[test]
fn a_model_of_format_1_opens() {
    let model = Model::from_json(include_str!("../fixtures/model-format-1.json")).unwrap();
    assert_eq!(
        (model.loss(), model.status(), model.target(), model.l2()),
        (Loss::Logistic, Status::Converged, "sold", 0.5)
    );
    assert_eq!(
        (&model.features()[..], &*model.classes()[1].name),
        (&["area".to_owned(), "age".to_owned()][..], "yes")
    );
    assert_eq!(
        model.hypothesis(array![[100.0, 8.0]]).unwrap(),
        array![-1.5 + 100.0 * 0.03125 - 8.0 * 0.25]
    );
}

/// Softmax on rules, a category and a column with a filled gap.
#[test]
fn a_rich_model_of_format_1_opens_whole() {
    let json = include_str!("../fixtures/model-format-1-rich.json");
    let (model, saved) =
        (Model::from_json(json).unwrap(), serde_json::from_str::<serde_json::Value>(json).unwrap());
    assert_eq!(serde_json::from_str::<serde_json::Value>(&model.to_json()).unwrap(), saved);
    assert_eq!(
        (model.levels("roof").unwrap().len(), model.fill("age"), model.rules_in_words().len()),
        (2, Some(20.0), 2)
    );
    // The features are age, the two roofs, and the shares of low and high.
    let z =
        model.coefficients().chunks(5).zip(model.intercepts()).map(|(own, intercept)| {
            intercept + 10.0 * own[0] + own[2] + 0.75 * own[3] + 0.25 * own[4]
        });
    assert_close(
        model.hypotheses(array![[75.0, 10.0, 1.0]], None).unwrap().as_slice().unwrap(),
        &z.collect::<Vec<_>>(),
        1e-12,
    );
}

#[test]
fn observers_see_the_history_and_can_cancel() {
    let data =
        Dataset::generate(&Synthetic::new(2000, 5).loss(Loss::Logistic), &Device::Cpu).unwrap();
    for trainer in [Trainer::new(), Trainer::new().solver(Solver::Batch).epochs(1_000_000)] {
        let (cancel, seen) = (Cancel::new(), Arc::new(Mutex::new(Vec::new())));
        let (switch, log) = (cancel.clone(), seen.clone());
        let trainer = trainer.cancel_with(&cancel).observe(move |progress| {
            log.lock().unwrap().push(progress.cost);
            if progress.iteration == 2 {
                switch.cancel();
            }
        });
        let fit = trainer.fit_on(&data).unwrap();
        assert_eq!((fit.status, fit.model.status()), (Status::Cancelled, Status::Cancelled));
        assert_eq!(*seen.lock().unwrap(), fit.history);
        assert!(fit.history.len() < 20 && fit.cost < fit.history[0]);
    }
}

#[test]
fn a_fit_that_is_cut_short_is_an_error() {
    let data =
        Dataset::generate(&Synthetic::new(2000, 5).loss(Loss::Logistic), &Device::Cpu).unwrap();
    let trainer = Trainer::new().max_iterations(1);
    assert!(matches!(trainer.fit_on(&data), Err(Error::NotConverged(_))));
    assert_eq!(trainer.attempt(&data).unwrap().status, Status::NotConverged);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_callers_own_device_and_buffers() {
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let gpu = Gpu::from_wgpu(device.clone(), queue);
    let buffer = |values: &[f32], usage| {
        device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    };
    let load = |x: &[f32], y: &[f32], usage| {
        Dataset::from_buffers(
            &gpu,
            &buffer(x, usage),
            &buffer(y, usage),
            y.len(),
            Names::numbered(2),
        )
    };

    let (x, y) = ([1000.0, 1.0, 1001.0, 0.0, 1002.0, 5.0, 1003.0, 2.0], [0.0, 3.0, 0.0, 5.0]);
    let data = load(&x, &y, wgpu::BufferUsages::STORAGE).unwrap();
    assert_close(&theta(&Trainer::new().fit_on(&data).unwrap()), &[-1999.0, 2.0, -1.0], 1e-12);

    let refusal = |x: &[f32], usage| load(x, &y, usage).unwrap_err().to_string();
    assert!(refusal(&x[..6], wgpu::BufferUsages::STORAGE).contains("need 8 f32 values"));
    assert!(refusal(&x, wgpu::BufferUsages::COPY_SRC).contains("STORAGE"));
    assert!(
        refusal(
            &x.map(|value| if value == 5.0 { f32::NAN } else { value }),
            wgpu::BufferUsages::STORAGE
        )
        .contains("row 3, column c2 holds NaN")
    );

    device.destroy();
    assert!(matches!(Trainer::new().fit_on(&data), Err(Error::Device(_))));
}
