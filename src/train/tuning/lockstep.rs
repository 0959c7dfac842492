//! Runs many fits so that they share their passes over the data.
//!
//! Each fit is the ordinary solver, on a thread of its own. Where it asks for a pass, it waits. Once all
//! that are left are waiting, the calling thread runs one pass for all their models. No more fits run at
//! a time than the caller's pool has threads.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};

use ndarray::{Array1, Array2, ArrayRef1};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::backend::{Backend, Batches, Block, Descent, Precision, Runner};
use crate::coordinates::Sums;
use crate::data::{Frame, Rows};
use crate::error::{Error, Result};
use crate::loss::{Criterion, NO_FOLD, Weighting};
use crate::train::objective::{Engine, Objective, Reads};

struct Request {
    engine: Engine,
    member: usize,
    loss: Criterion,
    models: Vec<Array1<f64>>,
    folds: Vec<u8>,
}

/// A fit's line to the calling thread. `None` says that the fit has ended.
struct Line {
    member: usize,
    requests: Sender<Option<Request>>,
    answers: Mutex<Receiver<Vec<Sums>>>,
}

impl Line {
    fn wait(&self) -> Result<Vec<Sums>> {
        let answer = self.answers.lock().unwrap_or_else(PoisonError::into_inner).recv();
        answer.map_err(|_| Error::Device("a shared pass failed".into()))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.requests.send(None);
        // An idle thread would take work from the others, and so exceed the caller's threads.
        let _ = self.wait();
    }
}

/// One of `whole`'s engines, as a fit sees it.
struct Shared<'a> {
    whole: &'a Objective<'a>,
    engine: Engine,
    line: &'a Line,
}

/// Lets `work` fit each of `jobs`, with a copy of `whole` whose passes are shared. There are at most
/// `at_once` at a time.
pub(super) fn run<J: Sync, T: Send>(
    whole: &Objective<'_>,
    jobs: &[J],
    at_once: usize,
    on_gpu: bool,
    work: impl Fn(&J, Objective<'_>) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (turns, mut all) = (rayon::current_num_threads(), Vec::new());
    let at_once = jobs.len().div_ceil(jobs.len().div_ceil(at_once).max(1));
    let pool = take_pool(at_once)?;
    for jobs in jobs.chunks(at_once) {
        let (requests, inbox) = channel();
        let (answers, lines): (Vec<_>, Vec<_>) = jobs
            .iter()
            .map(|_| channel())
            .map(|(answers, line)| (answers, Mutex::new(Some(line))))
            .unzip();
        let results: Vec<_> = jobs.iter().map(|_| Mutex::new(None)).collect();
        let fit = |member: usize| {
            let answers = lines.get(member)?.lock().ok()?.take()?.into();
            let (line, reads) =
                (Line { member, requests: requests.clone(), answers }, Reads::default());
            let [fast, exact] =
                [Engine::Fast, Engine::Exact].map(|engine| Shared { whole, engine, line: &line });
            let result = line.wait().and_then(|_| {
                work(
                    &jobs[member],
                    Objective { fast: &fast, exact: &exact, reads: &reads, ..whole.clone() },
                )
            });
            results[member].lock().ok()?.replace(result)
        };
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, thread| drop(fit(thread.index())));
            serve(whole, &inbox, answers, turns)
        })?;
        for result in results {
            all.push(
                result
                    .into_inner()
                    .unwrap_or_else(PoisonError::into_inner)
                    .expect("every fit has ended")?,
            );
        }
    }
    if on_gpu {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        idle.insert(0, pool);
        idle.truncate(4);
    }
    Ok(all)
}

/// wgpu keeps a record of every thread that has used it, so a GPU's threads serve again.
static IDLE: Mutex<Vec<ThreadPool>> = Mutex::new(Vec::new());

fn take_pool(threads: usize) -> Result<ThreadPool> {
    let known = IDLE
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .extract_if(.., |pool| pool.current_num_threads() == threads)
        .next();
    known.map_or_else(|| ThreadPoolBuilder::new().num_threads(threads).build(), Ok).map_err(
        |error| {
            Error::Device(format!(
                "{threads} threads cannot start ({error}); try fewer penalties or folds"
            ))
        },
    )
}

/// Answers requests until every fit has ended, or a pass fails.
fn serve(
    whole: &Objective<'_>,
    inbox: &Receiver<Option<Request>>,
    answers: Vec<Sender<Vec<Sums>>>,
    turns: usize,
) -> Result<()> {
    let mut ready: VecDeque<(usize, Vec<Sums>)> =
        (0..answers.len()).map(|member| (member, Vec::new())).collect();
    let (mut waiting, mut running) = (Vec::<Request>::new(), 0);
    loop {
        while running > 0 || !ready.is_empty() {
            if running < turns
                && let Some((member, sums)) = ready.pop_front()
            {
                running += usize::from(answers[member].send(sums).is_ok());
            } else {
                waiting.extend(inbox.recv().ok().flatten());
                running -= 1;
            }
        }
        // Fast passes come first, so that the slow ones at the end are shared by all.
        waiting.sort_by_key(|request| (request.engine, request.member));
        let Some(&Request { engine, loss, .. }) = waiting.first() else { return Ok(()) };
        let mut served: Vec<Request> = waiting
            .extract_if(.., |request| (request.engine, request.loss) == (engine, loss))
            .collect();
        let models: Vec<_> =
            served.iter_mut().flat_map(|request| request.models.drain(..)).collect();
        let folds: Vec<u8> =
            served.iter().flat_map(|request| request.folds.iter().copied()).collect();
        let mut sums =
            whole.reader(engine, whole.rows()).sums_apart(loss, &models, &folds)?.into_iter();
        ready.extend(
            served
                .iter()
                .map(|request| (request.member, sums.by_ref().take(request.folds.len()).collect())),
        );
    }
}

impl Shared<'_> {
    fn reader(&self, rows: usize) -> &dyn Backend {
        self.whole.reader(self.engine, rows)
    }
}

impl Backend for Shared<'_> {
    fn frame(&self) -> &Frame {
        self.whole.frame()
    }

    fn precision(&self) -> Precision {
        self.whole.precision(self.engine)
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        let (engine, member, loss) =
            (self.engine, self.line.member, Criterion { fold: NO_FOLD, ..loss });
        let _ = self.line.requests.send(Some(Request {
            engine,
            member,
            loss,
            models: models.to_vec(),
            folds: folds.to_vec(),
        }));
        self.line.wait()
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.reader(rows.len()).curvature(loss, model, rows, weighting)
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.reader(self.whole.rows()).moments(loss, model, weighting)
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.reader(rows.len()).gather(rows)
    }

    fn gather_columns(&self, rows: &Rows, columns: &[usize]) -> Result<Block> {
        self.reader(rows.len() * columns.len() / self.frame().width()).gather_columns(rows, columns)
    }

    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        self.reader(batches.positions(descent.steps.len()).len())
            .descend_in_batches(descent, batches, runners)
    }

    fn steps_a_call(&self, rows: usize) -> usize {
        self.reader(0).steps_a_call(rows)
    }
}
