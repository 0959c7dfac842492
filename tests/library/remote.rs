//! Fits to data in parts, whose requests are carried by plain calls.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use schuss::ndarray::{Array1, Array2, s};
use schuss::remote::{Part, Workers};
use schuss::{Data, Dataset, Device, Loss, Names, Result, Solver, Trainer};

use crate::support::*;

on_every_device!(parts_reach_the_optimum_though_one_is_lost);

const PARTS: [Range<usize>; 3] = [0..1, 1..9000, 9000..30_000];

struct InProcess<'a> {
    make: &'a (dyn Fn(usize) -> Part<'a> + Sync),
    parts: Mutex<Vec<Part<'a>>>,
    rounds: AtomicUsize,
}

impl Workers for InProcess<'_> {
    fn parts(&self) -> usize {
        PARTS.len()
    }

    fn ask(&self, requests: Vec<(usize, Vec<u8>)>) -> Result<Vec<Vec<u8>>> {
        let mut parts = self.parts.lock().unwrap();
        if self.rounds.fetch_add(1, Ordering::Relaxed) == 4 {
            parts[1] = (self.make)(1);
        }
        requests.iter().map(|(part, request)| parts[*part].answer(request)).collect()
    }
}

fn parts_reach_the_optimum_though_one_is_lost(device: Device) {
    let random = &mut Random(7);
    let mut x: Array2<f64> = random.columns(30_000, 5, 0.8);
    x.slice_mut(s![..9000, 2]).fill(3.0);
    let y: Array1<f64> = random.targets(&x, Loss::Logistic);
    random.disguise(&mut x, 3.0, 5.0);
    let make = |part: usize| {
        Part::new(
            Data::new(x.slice(s![PARTS[part].clone(), ..]), y.slice(s![PARTS[part].clone()]))
                .unwrap(),
            &[],
            device.clone(),
        )
        .unwrap()
    };
    let workers =
        InProcess { make: &make, parts: Mutex::new((0..3).map(make).collect()), rounds: 0.into() };
    let data = Dataset::from_workers(&workers, Names::numbered(5), &[]).unwrap();
    assert_reaches(
        &x,
        &y,
        &Trainer::new().fit_on(&data).unwrap(),
        least_cost(x.view(), &y, Loss::Logistic, 0.0, true),
    );
    assert!(workers.rounds.load(Ordering::Relaxed) > 6);
    let refusal = Trainer::new().solver(Solver::Sgd).epochs(1).fit_on(&data).unwrap_err();
    assert!(refusal.to_string().contains("round trip"), "{refusal}");
}
