//! A data set in device memory, cut by rows into shards that each fit one binding.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use half::vec::HalfFloatVecExt;
use ndarray::Array2;
use rayon::prelude::*;
use wgpu::Buffer;

use super::context::{Dispatch, Gpu};
use super::layouts::{Transfer, Vec4};
use super::planes;
use super::shaders::{Kernel, Stage};
use super::sparse::{self, Structure};
use crate::backend::cpu::Cpu;
use crate::backend::{Block, Storage};
use crate::data::{Frame, Rows, Source};
use crate::error::Result;
use crate::parallel::pieces;

/// The bytes that cross to or from the host at a time.
const PIECE_BYTES: usize = 32 << 20;

/// Kernels count their rows in f32, which is exact up to this.
const MOST_ROWS: usize = 1 << 24;

pub(super) struct Shard {
    /// Which rows of the data set these are.
    pub rows: Range<usize>,
    pub x: Buffer,
    pub y: Buffer,
    pub sparse: Option<Structure>,
}

pub(super) struct Shards {
    pub all: Vec<Shard>,
    pub width: usize,
    /// The vec4s in a row.
    pub vecs: usize,
    pub storage: Storage,
    /// The floats of `y` for each row.
    pub labels: usize,
}

/// The bytes of a dense row of `vecs` vec4s.
pub(super) fn row_bytes(vecs: usize, storage: Storage) -> usize {
    vecs * if storage == Storage::F16 { size_of::<[f16; 4]>() } else { size_of::<Vec4>() }
}

impl Shards {
    /// Zeroed shards of about equal size.
    pub fn allocate(
        gpu: &Gpu,
        rows: usize,
        width: usize,
        storage: Storage,
        (labels, outputs): (usize, usize),
    ) -> Result<Self> {
        let vecs = width.div_ceil(4);
        let bytes = rows.saturating_mul(row_bytes(vecs, storage) + labels * size_of::<f32>());
        // An adapter that lives in host memory grants more than there is, then crashes on use.
        if gpu.adapter().class != "discrete" && Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
            let gigabytes = bytes as f64 * 1e-9;
            return Err(gpu.failure(format!("{gigabytes:.1} GB of data do not fit in its memory")));
        }
        // A window on a caller's buffer starts up to 256 bytes early, to be aligned.
        let most_rows = ((gpu.binding_limit - 256) / row_bytes(vecs, storage))
            .clamp(1, MOST_ROWS.min(planes::most_rows(gpu, outputs)));
        let shard =
            |rows| gpu.guarded(|| Ok(Shard::allocate(gpu, rows, row_bytes(vecs, storage), labels)));
        let all = pieces(0..rows, rows.div_ceil(rows.div_ceil(most_rows))).map(shard);
        Ok(Self { all: all.collect::<Result<_>>()?, width, vecs, storage, labels })
    }

    /// Scales the host's data and uploads it. At most two pieces are in staging memory at once:
    /// one is filled, by all threads, while the other is copied.
    pub fn upload(gpu: &Gpu, source: &dyn Source, frame: &Frame, storage: Storage) -> Result<Self> {
        let width = frame.width();
        if frame.is_sparse() {
            return Ok(Self {
                all: sparse::upload(gpu, source, frame)?,
                width,
                vecs: width.div_ceil(4),
                storage: Storage::F32,
                labels: frame.labels,
            });
        }
        let shards =
            Self::allocate(gpu, frame.rows(), width, storage, (frame.labels, frame.outputs))?;
        let (stride, piece_rows) = (4 * shards.vecs, shards.piece_rows(gpu));
        let mut in_flight = None;
        for shard in &shards.all {
            let write = |x: &mut Vec<f32>, rows: Range<usize>| {
                x.resize(rows.len() * stride, 0.0);
                let (first, host) = (
                    rows.start - shard.rows.start,
                    Cpu::new(source.read(rows.clone())?, frame.clone()),
                );
                let rows = Rows::all(rows.len());
                host.copy_features(&rows, x, stride, 0);
                let y: Vec<f32> =
                    host.scaled_labels(&rows).into_iter().map(|label| label as f32).collect();
                gpu.guarded(|| {
                    match storage {
                        Storage::F32 => gpu.write(&shard.x, first * stride, x),
                        Storage::F16 => {
                            gpu.write(&shard.x, first * stride, &Vec::<f16>::from_f32_slice(x))
                        }
                    }
                    gpu.write(&shard.y, first * frame.labels, &y);
                    Ok(())
                })
            };
            for piece in pieces(shard.rows.clone(), piece_rows) {
                let parts: Vec<_> = pieces(piece, piece_rows.div_ceil(32)).collect();
                parts.into_par_iter().try_for_each_init(Default::default, write)?;
                let submission = gpu.guarded(|| gpu.submit([]))?;
                in_flight.replace(submission).map_or(Ok(()), |earlier| gpu.wait(earlier))?;
            }
        }
        in_flight.map_or(Ok(()), |last| gpu.wait(last))?;
        Ok(shards)
    }

    pub fn rows(&self) -> usize {
        self.all.last().map_or(0, |shard| shard.rows.end)
    }

    /// The rows in one piece.
    pub fn piece_rows(&self, gpu: &Gpu) -> usize {
        (PIECE_BYTES.min(gpu.binding_limit) / self.row_bytes()).max(1)
    }

    pub fn row_bytes(&self) -> usize {
        row_bytes(self.vecs, self.storage)
    }

    /// Copies `rows`, at most `batch` at a time, to a dense scratch shard, and calls `visit` with it and
    /// the number of rows in it.
    pub fn for_each_batch(
        &self,
        gpu: &Gpu,
        rows: &Rows,
        batch: usize,
        mut visit: impl FnMut(&Shard, usize) -> Result<()>,
    ) -> Result<()> {
        let scratch = Shard::allocate(gpu, 0..batch.min(rows.len()), self.row_bytes(), self.labels);
        for shard in &self.all {
            for positions in pieces(rows.positions_in(shard.rows.clone()), batch) {
                let count = positions.len();
                let local = |row: usize| (row - shard.rows.start) as u32;
                let (first, list) = match rows.part(positions) {
                    Rows::Range(range) => (local(range.start), None),
                    Rows::Listed(rows) => {
                        (0, Some(rows.into_iter().map(local).collect::<Vec<_>>()))
                    }
                };
                let copy = |source: &Buffer, starts: Option<&Buffer>, destination, width: usize| {
                    let (width, source) = (width as u32, source.as_entire_binding());
                    let transfer = Transfer {
                        rows: count as u32,
                        width,
                        source_offset: if starts.is_some() { first } else { first * width },
                        source_stride: width,
                        destination_stride: width,
                        listed: list.is_some().into(),
                    };
                    copy_rows(gpu, transfer, (source, starts), list.as_deref(), destination)
                };
                gpu.submit(&[
                    copy(
                        &shard.x,
                        shard.sparse.as_ref().map(|sparse| &sparse.starts),
                        &scratch.x,
                        self.row_bytes() / 4,
                    ),
                    copy(&shard.y, None, &scratch.y, self.labels),
                ])?;
                visit(&scratch, count)?;
            }
        }
        Ok(())
    }

    /// Reads `rows` back to the host.
    pub fn gather(&self, gpu: &Gpu, rows: &Rows) -> Result<Block> {
        let stride = 4 * self.vecs;
        let (mut features, mut targets) = (Vec::with_capacity(rows.len() * self.width), Vec::new());
        gpu.guarded(|| {
            self.for_each_batch(gpu, rows, self.piece_rows(gpu), |batch, count| {
                let values = match self.storage {
                    Storage::F32 => gpu.read(&batch.x, count * stride)?,
                    Storage::F16 => gpu.read::<f16>(&batch.x, count * stride)?.to_f32_vec(),
                };
                for row in values.chunks(stride) {
                    features.extend(row[..self.width].iter().copied().map(f64::from));
                }
                targets.extend(
                    gpu.read::<f32>(&batch.y, count * self.labels)?.into_iter().map(f64::from),
                );
                Ok(())
            })
        })?;
        let shaped = |values, width| {
            Array2::from_shape_vec((rows.len(), width), values).expect("every row lies in a shard")
        };
        Ok(Block::new(shaped(features, self.width).into(), &shaped(targets, self.labels)))
    }
}

impl Shard {
    pub fn allocate(gpu: &Gpu, rows: Range<usize>, row_bytes: usize, labels: usize) -> Self {
        Self {
            x: gpu.zeros::<u8>(rows.len() * row_bytes),
            y: gpu.zeros::<f32>(rows.len() * labels),
            rows,
            sparse: None,
        }
    }
}

/// A dispatch of `shaders/copy.wgsl`, or of `densify.wgsl` for a source with the starts of its rows.
pub(super) fn copy_rows(
    gpu: &Gpu,
    transfer: Transfer,
    (source, starts): (wgpu::BindingResource<'_>, Option<&Buffer>),
    list: Option<&[u32]>,
    destination: &Buffer,
) -> Dispatch {
    let (list, stage) = (
        gpu.storage(list.unwrap_or_default()),
        if starts.is_some() { Stage::Densify } else { Stage::Copy },
    );
    let rest = [&list, destination].into_iter().chain(starts).map(Buffer::as_entire_binding);
    let threads = transfer.rows as usize * transfer.width as usize;
    gpu.dispatch_on(
        Kernel::plain(stage),
        transfer,
        [source].into_iter().chain(rest).collect(),
        threads,
    )
}
