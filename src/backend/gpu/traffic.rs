//! What a step costs on any hardware, counted rather than timed: dispatches, submits, waits and bytes.

use std::cell::Cell;

use ndarray::Array1;

use super::GpuData;
use super::tests::{gpu, upload};
use crate::backend::conformance::{criterion, sample_data, sample_models};
use crate::backend::{Backend, Batches, Descent, Runner, Step};
use crate::coordinates::Coordinates;
use crate::data::Order;
use crate::loss::Loss;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traffic {
    pub dispatches: usize,
    pub submits: usize,
    pub waits: usize,
    pub bytes_up: usize,
    pub bytes_down: usize,
    /// The sizes of the buffers that each dispatch binds, which bound what it reads and writes.
    pub bytes_bound: usize,
}

thread_local! {
    static TRAFFIC: Cell<Traffic> = Cell::default();
}

pub(super) fn count(change: impl FnOnce(&mut Traffic)) {
    let mut traffic = TRAFFIC.get();
    change(&mut traffic);
    TRAFFIC.set(traffic);
}

/// That of the second call, when the pass has been prepared.
fn of(mut work: impl FnMut()) -> Traffic {
    work();
    TRAFFIC.take();
    work();
    TRAFFIC.take()
}

const ROWS: usize = 16_384;
const WIDTH: usize = 100;
/// A model, or its sums: a header and the padded columns.
const MODEL_BYTES: usize = 4 * (4 + WIDTH);

fn of_steps(data: &GpuData, count: usize, batch: Option<usize>) -> Traffic {
    let (zeros, ones, steps) =
        (Array1::zeros(WIDTH + 1), Array1::ones(WIDTH + 1), vec![Step::PLAIN; count]);
    let coordinates =
        Coordinates { shifts: zeros.clone(), penalties: zeros.clone(), l1: zeros.clone() };
    let descent = Descent {
        loss: criterion(&data.frame, Loss::Logistic),
        coordinates: &coordinates,
        rates: &ones,
        epsilons: &ones,
        steps: &steps,
        averages: false,
    };
    let runners = &mut [Runner::new(1e-3, zeros)];
    of(|| match batch {
        Some(size) => data
            .descend_in_batches(
                &descent,
                &Batches { order: Order::new(ROWS, Some(1), 0), first: 0, size },
                runners,
            )
            .unwrap(),
        None => drop(data.descend(&descent, runners).unwrap()),
    })
}

#[test]
#[ignore = "needs a GPU adapter"]
fn a_pass_reads_x_once_and_waits_once() {
    let data = upload(&gpu(), &sample_data(ROWS, WIDTH));
    for (models, dispatches, reads_of_x) in [(1, 2, 1), (4, 2, 1), (16, 5, 2)] {
        let traffic = of(|| {
            drop(
                data.sums(criterion(&data.frame, Loss::Logistic), &sample_models(models, WIDTH))
                    .unwrap(),
            )
        });
        let (bytes_up, bytes_down) = (2 * models * MODEL_BYTES, models * MODEL_BYTES);
        assert_eq!(
            traffic,
            Traffic { dispatches, submits: 2, waits: 1, bytes_up, bytes_down, ..traffic }
        );
        // The rest is labels, partial sums and, for many models, planes of residuals.
        assert!(traffic.bytes_bound < (2 * reads_of_x) * data.stored_bytes(), "{traffic:?}");
    }
}

#[test]
#[ignore = "needs a GPU adapter"]
fn more_steps_add_no_submit_and_no_wait() {
    let data = upload(&gpu(), &sample_data(ROWS, WIDTH));
    for (batch, dispatches_a_step) in [(None, 3), (Some(1024), 4), (Some(16), 0)] {
        let [few, more] = [2, 12].map(|steps| of_steps(&data, steps, batch));
        assert_eq!(
            (more.dispatches - few.dispatches, more.submits, more.waits),
            (10 * dispatches_a_step, few.submits, 2),
            "{batch:?}"
        );
        // A step's own numbers go up, and its cost comes down.
        assert!(
            more.bytes_up - few.bytes_up <= 10 * 64 && more.bytes_down - few.bytes_down <= 10 * 16,
            "{batch:?}"
        );
    }
}
