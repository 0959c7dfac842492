//! Passes over an f16 copy of the scaled features, which read half the bytes of f32.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::dispatch;
use half::f16;
use half::slice::HalfFloatSliceExt;
use ndarray::{Array1, Array2, ArrayRef1, ArrayView2};
use rayon::prelude::*;

use super::Cpu;
use super::kernels::{GROUP, prefetch};
use super::tiles::{RUN_ROWS, Tile, for_each_tile};
use crate::aligned::{Aligned, CACHE_LINE};
use crate::backend::{Backend, Batches, Block, Descent, Precision, Runner};
use crate::coordinates::Sums;
use crate::data::{Data, Frame, Rows, Source};
use crate::error::Result;
use crate::loss::{Criterion, Weighting};
use crate::parallel::pieces;

pub(crate) struct Halved<'a> {
    /// By rows.
    features: Vec<f16>,
    /// The scaled labels, under a frame that changes nothing.
    targets: Cpu<'static>,
    /// The values as given. They serve whatever is not a pass, which waits for rows, not bytes.
    original: Arc<dyn Backend + 'a>,
}

impl<'a> Halved<'a> {
    /// The memory that a copy of dense data with this frame takes.
    pub fn bytes(frame: &Frame) -> usize {
        frame.rows() * (frame.width() * size_of::<f16>() + frame.labels * size_of::<f32>())
    }

    /// Copies `source`, which `original` holds too.
    pub fn new(source: &dyn Source, original: Arc<dyn Backend + 'a>) -> Result<Self> {
        let frame = original.frame();
        let (rows, width) = (frame.rows(), frame.width());
        let (mut features, mut targets) =
            (bytemuck::zeroed_vec::<f16>(rows * width), vec![0.0; rows * frame.labels]);
        let height = ((1 << 16) / width).max(source.granule());
        let parts = features
            .par_chunks_mut(height * width)
            .zip(targets.par_chunks_mut(height * frame.labels));
        parts.enumerate().try_for_each(|(part, (features, targets))| {
            let rows = features.len() / width;
            let (cpu, all) = (
                Cpu::new(source.read(part * height..part * height + rows)?, frame.for_rows(rows)),
                Rows::all(rows),
            );
            let mut scaled = vec![0.0f32; features.len()];
            cpu.copy_features(&all, &mut scaled, width, 0);
            targets
                .iter_mut()
                .zip(cpu.scaled_labels(&all))
                .for_each(|(out, label)| *out = label as f32);
            features.convert_from_f32_slice(&scaled);
            Ok::<_, crate::Error>(())
        })?;
        let (x, y) = (
            Array2::<f32>::zeros((rows, 0)).into(),
            Array2::from_shape_vec((rows, frame.labels), targets)
                .expect("made in this shape")
                .into(),
        );
        let targets = Cpu::new(Data { x, y, names: source.names().clone() }, frame.applied());
        Ok(Self { features, targets, original })
    }

    /// Widens `rows` into the first-level cache, a few at a time, and visits their tiles.
    fn for_each_tile(
        &self,
        rows: Range<usize>,
        visit: &mut dyn FnMut(Range<usize>, &Tile<'_, f32>),
    ) {
        let width = self.frame().width();
        let height = (2048 / width).next_power_of_two().clamp(GROUP, RUN_ROWS);
        let mut wide = Aligned::<f32>::zeros(height * width);
        for rows in pieces(rows, height) {
            let narrow = &self.features[rows.start * width..rows.end * width];
            let wide = &mut wide[..narrow.len()];
            for line in narrow.chunks(CACHE_LINE / size_of::<f16>()) {
                prefetch(line.as_ptr(), size_of_val(narrow) as isize);
            }
            dispatch!(self.targets.level, _simd => widen(narrow, wide));
            let view = ArrayView2::from_shape((rows.len(), width), &*wide).expect("just sized");
            for_each_tile::<f32, f32>(self.targets.level, view, 0..rows.len(), &mut |own, tile| {
                visit(rows.start + own.start..rows.start + own.end, tile);
            });
        }
    }
}

/// Moves each finite f16's sign, exponent and mantissa to an f32's places, and corrects the exponent's
/// bias. Unlike a call for each few values, this loop vectorises on every instruction set.
#[inline(always)]
fn widen(narrow: &[f16], wide: &mut [f32]) {
    for (wide, narrow) in wide.iter_mut().zip(narrow) {
        let bits = (i32::from(narrow.to_bits() as i16) << 13) as u32 & 0x8fff_e000;
        *wide = f32::from_bits(bits) * (1u128 << 112) as f32;
    }
}

impl Backend for Halved<'_> {
    fn frame(&self) -> &Frame {
        self.original.frame()
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        let height = ((1 << 20) / self.frame().width()).next_power_of_two().clamp(64, 1 << 16);
        let blocks: Vec<_> = pieces(0..self.frame().rows(), height).collect();
        Ok(self.targets.pass_over::<f32, f32>(
            &blocks,
            &|rows, visit| self.for_each_tile(rows, visit),
            loss,
            models,
            folds,
        ))
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.original.curvature(loss, model, rows, weighting)
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.original.gather(rows)
    }

    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        self.original.descend_in_batches(descent, batches, runners)
    }

    fn steps_a_call(&self, rows: usize) -> usize {
        self.original.steps_a_call(rows)
    }
}
