//! Data that is larger than the memory budget: each call reads it a piece at a time, hands each
//! piece to a CPU or GPU back end, and adds up their sums.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef1};

use super::cpu::Cpu;
use super::gpu::{Gpu, GpuData};
use super::{Backend, Batches, Block, Descent, Precision, Runner, Storage};
use crate::coordinates::Sums;
use crate::data::{Data, Frame, Order, PIECE_BYTES, Reader, Rows, Source};
use crate::error::{Result, require};
use crate::loss::{Criterion, Weighting};
use crate::memory::Budget;
use crate::parallel::pieces;

/// A piece for a GPU, or of shuffled rows, is worth this many bytes.
const LARGE_PIECE: usize = 32 << 20;

/// What computes on each piece.
#[derive(Clone)]
pub(crate) enum Worker {
    /// With this arithmetic allowed.
    Cpu(Precision),
    Gpu(Gpu, Storage),
}

pub(crate) struct Streamed<'a> {
    source: Arc<dyn Source + 'a>,
    frame: Frame,
    worker: Worker,
    budget: Budget,
    precision: Precision,
}

impl<'a> Streamed<'a> {
    pub fn new(
        source: Arc<dyn Source + 'a>,
        frame: Frame,
        worker: Worker,
        budget: Budget,
    ) -> Result<Self> {
        let mut streamed = Self { source, frame, worker, budget, precision: Precision::Double };
        let precision = streamed.load(streamed.source.read(0..1)?)?.precision();
        streamed.precision = precision;
        Ok(streamed)
    }

    fn load<'p>(&self, piece: Data<'p>) -> Result<Box<dyn Backend + 'p>> {
        let frame = self.frame.for_rows(piece.rows());
        Ok(match &self.worker {
            Worker::Cpu(Precision::Double) => Box::new(Cpu::new(piece, frame)),
            Worker::Cpu(Precision::Single) => Box::new(Cpu::new(piece, frame).single()),
            Worker::Gpu(gpu, storage) => Box::new(GpuData::upload(gpu, &piece, &frame, *storage)?),
        })
    }

    /// A reader whose pieces outweigh the `results` numbers that each of them gives.
    fn reader(&self, results: usize) -> Reader<'_> {
        let least = if matches!(self.worker, Worker::Gpu(..)) { LARGE_PIECE } else { PIECE_BYTES };
        Reader::new(&*self.source, least.max(128 * results), self.budget)
    }

    /// The rows that are shuffled together: a whole number of batches of this size.
    fn group_rows(&self, batch: usize) -> usize {
        // Two groups are held at a time, each twice while it is put together.
        self.budget.limit(8 * LARGE_PIECE) / 8 / self.source.bytes_a_row() / batch * batch
    }

    /// The rows that an epoch takes at these `positions`, in ascending order.
    ///
    /// Rows are taken in blocks, so that they are read in runs. The next block lies a golden-ratio
    /// share of the data further on, so any stretch of them covers sorted data evenly.
    fn rows_at(&self, order: &Order, positions: std::ops::Range<usize>) -> Vec<usize> {
        let Some(key) = order.key else { return positions.collect() };
        let block = self.source.granule().min(self.group_rows(1) / 1024).max(1);
        let blocks = self.frame.rows() / block;
        let is_coprime = |&stride: &usize| {
            let (mut a, mut b) = (stride, blocks);
            while b > 0 {
                (a, b) = (b, a % b);
            }
            a == 1
        };
        let stride =
            ((0.618_034 * blocks as f64) as usize..).find(is_coprime).expect("blocks + 1 is");
        let row = |position: usize| match position / block {
            whole if whole < blocks => {
                (whole * stride + key[0] as usize) % blocks * block + position % block
            }
            _ => position,
        };
        let mut rows: Vec<usize> = positions.map(row).collect();
        rows.sort();
        rows
    }
}

impl Backend for Streamed<'_> {
    fn frame(&self) -> &Frame {
        &self.frame
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        let of_piece = |piece: Data<'_>| self.load(piece)?.sums_apart(loss, models, folds);
        self.reader(self.frame.width()).fold(&Rows::all(self.frame.rows()), of_piece, Sums::add_all)
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let of_piece = |piece: Data<'_>| {
            let all = Rows::all(piece.rows());
            self.load(piece)?.curvature(loss, model, &all, weighting)
        };
        self.reader(model.len() * model.len()).fold(rows, of_piece, |a, b| a + b)
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let of_piece = |piece: Data<'_>| self.load(piece)?.moments(loss, model, weighting);
        self.reader(model.len()).fold(&Rows::all(self.frame.rows()), of_piece, |a, b| a + b)
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        let piece = self.reader(0).select(&rows.iter().collect::<Vec<_>>())?;
        Cpu::new(piece, self.frame.for_rows(rows.len())).gather(&Rows::all(rows.len()))
    }

    /// An epoch goes through groups of rows that fit in memory, and shuffles within each. The next
    /// group is read while this one is stepped through.
    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        let (group, all) = (self.group_rows(batches.size), batches.positions(descent.steps.len()));
        let most = format!("at most {} under this memory budget", self.group_rows(1));
        require(group > 0, "the batch size", batches.size, &most)?;
        let load = |start: usize| {
            let rows = self.rows_at(&batches.order, start..self.frame.rows().min(start + group));
            self.load(self.reader(0).select(&rows)?)
        };
        let anchors: Vec<_> = runners.iter().map(|runner| runner.position.clone()).collect();
        let mut excursions = vec![Array1::zeros(self.frame.width() + 1); runners.len()];
        let mut loaded = load(all.start / group * group)?;
        for own in pieces(all.start / group * group..all.end, group) {
            let first = own.start.max(all.start);
            let steps = &descent.steps
                [(first - all.start) / batches.size..(own.end - all.start).div_ceil(batches.size)];
            for ((sum, runner), anchor) in excursions.iter_mut().zip(&*runners).zip(&anchors) {
                *sum += &((&runner.position - anchor) * steps.len() as f64);
            }
            let seed = batches.order.key.map(|[low, high]| u64::from(high) << 32 | u64::from(low));
            let order = Order::new(loaded.frame().rows(), seed, own.start / group);
            let within = Batches { order, first: first - own.start, size: batches.size };
            let (stepped, next) = rayon::join(
                || loaded.descend_in_batches(&Descent { steps, ..*descent }, &within, runners),
                || (own.end < all.end).then(|| load(own.end)).transpose(),
            );
            stepped?;
            excursions
                .iter_mut()
                .zip(&*runners)
                .for_each(|(sum, runner)| *sum += &runner.excursions);
            if let Some(next) = next? {
                loaded = next;
            }
        }
        runners.iter_mut().zip(excursions).for_each(|(runner, sum)| runner.excursions = sum);
        Ok(())
    }

    /// Whole groups, so that none is read twice.
    fn steps_a_call(&self, rows: usize) -> usize {
        let a_group = (self.group_rows(rows) / rows).max(1);
        if rows == self.frame.rows() { 1 } else { a_group * ((1 << 16) / a_group).clamp(1, 8) }
    }
}
