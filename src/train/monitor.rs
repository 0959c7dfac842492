//! Watching a fit, and stopping it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ndarray::Array1;

use super::objective::Objective;
use crate::model::Model;

/// Where a fit stands, after an iteration or an epoch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations or epochs done. The first report has 0.
    pub iteration: usize,
    /// How many there will be, where that is known.
    pub planned: Option<usize>,
    /// The cost J.
    pub cost: f64,
}

pub(super) type Observer = dyn Fn(&Progress) + Send + Sync;

/// What is handed the model so far, and the least time between those.
pub(super) type Keeper = (Duration, Arc<dyn Fn(Model) + Send + Sync>);

/// Keeps the lowest point now and then.
pub(super) struct Checkpoints<'a> {
    pub interval: Duration,
    pub keep: &'a (dyn Fn(&Objective<'_>, &Array1<f64>) + Sync),
    /// When the last was kept, and its cost.
    pub last: Option<(Instant, f64)>,
}

/// A switch that stops fits. Clones share it, so one can go to another thread or a signal handler.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A switch that is off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes every fit that has this switch return after its current step.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Keeps a fit's history and tells its observers.
#[derive(Default)]
pub(super) struct Monitor<'a> {
    pub observers: &'a [Arc<Observer>],
    pub cancel: Cancel,
    pub planned: Option<usize>,
    /// What turns a solver's cost into the user's.
    pub cost_unit: f64,
    pub history: Vec<f64>,
    pub path: Path,
    pub checkpoints: Option<Checkpoints<'a>>,
}

/// Some of the positions that a fit went through, if they are asked for.
#[derive(Clone, Default)]
pub(super) struct Path(Option<Vec<(usize, Array1<f64>)>>);

impl Path {
    pub fn new(kept: bool) -> Self {
        Self(kept.then(Vec::new))
    }

    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    /// Keeps every early position, and later ones ever further apart.
    pub fn record(&mut self, epoch: usize, position: &Array1<f64>) {
        let Some(points) = &mut self.0 else { return };
        if points.last().is_none_or(|(last, _)| epoch > last + last / 32)
            && position.iter().all(|value| value.is_finite())
        {
            points.push((epoch, position.clone()));
        }
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, Vec::len)
    }

    /// Changes the coordinates of the positions from the one at `first` on.
    pub fn convert(&mut self, first: usize, change: impl Fn(Array1<f64>) -> Array1<f64>) {
        self.0
            .iter_mut()
            .flatten()
            .skip(first)
            .for_each(|(_, position)| *position = change(std::mem::take(position)));
    }

    /// Forgets the positions after `epoch`.
    pub fn end_at(&mut self, epoch: usize) {
        self.0.iter_mut().for_each(|points| points.retain(|(at, _)| *at <= epoch));
    }

    pub fn positions(&self) -> impl Iterator<Item = &Array1<f64>> {
        self.0.iter().flatten().map(|(_, position)| position)
    }
}

impl Monitor<'_> {
    pub fn record(&mut self, cost: f64) {
        let (iteration, cost) = (self.history.len(), cost * self.cost_unit);
        self.history.push(cost);
        let progress = Progress { iteration, planned: self.planned, cost };
        self.observers.iter().for_each(|observer| observer(&progress));
    }

    /// Records a cost with its position.
    pub fn record_at(&mut self, objective: &Objective<'_>, position: &Array1<f64>, cost: f64) {
        self.path.record(self.history.len(), position);
        self.offer(objective, position, cost);
        self.record(cost);
    }

    /// Keeps a checkpoint, if one is due and this is lower than the last.
    pub fn offer(&mut self, objective: &Objective<'_>, position: &Array1<f64>, cost: f64) {
        let is_due = |own: &&mut Checkpoints<'_>| {
            own.last.is_none_or(|(then, lowest)| cost < lowest && then.elapsed() >= own.interval)
        };
        if let Some(checkpoints) = self.checkpoints.as_mut().filter(is_due) {
            (checkpoints.keep)(objective, position);
            checkpoints.last = Some((Instant::now(), cost));
        }
    }

    /// A monitor for a helper problem: it can be cancelled, and nobody watches.
    pub fn unwatched(&self) -> Monitor<'static> {
        Monitor { cancel: self.cancel.clone(), ..Monitor::default() }
    }
}
