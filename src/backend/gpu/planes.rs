//! A pass in three stages, with a plane of z and one of residuals for each model in between. It serves
//! what does not fit in registers: wide rows, many models, softmax and sparse data.

use wgpu::Buffer;

use super::context::{Dispatch, Gpu};
use super::geometry::WORKGROUP;
use super::layouts::{Span, Vec4};
use super::pass::{MOST_TRIPS, Purpose, reduce};
use super::shaders::{Kernel, Stage};
use super::shards::Shard;
use crate::parallel::pieces;

/// The most models that one read of X serves here.
pub(super) const MOST_MODELS: usize = 16;
/// The rows of a workgroup of `shaders/residuals.wgsl`.
const PART_ROWS: usize = 4 * WORKGROUP as usize;

pub(super) struct Planes<'a> {
    pub gpu: &'a Gpu,
    pub purpose: Purpose,
    pub models: &'a Buffer,
    pub vecs: usize,
    /// The floats in a plane.
    pub stride: usize,
    pub z: Buffer,
    pub residuals: Buffer,
    headers: Buffer,
}

/// The most rows whose planes fit one binding, for a loss with this many `outputs`.
pub(super) fn most_rows(gpu: &Gpu, outputs: usize) -> usize {
    let planes =
        if outputs > MOST_MODELS { outputs + outputs.div_ceil(MOST_MODELS) } else { MOST_MODELS };
    gpu.device().limits().max_storage_buffer_binding_size.min(1 << 31) as usize / (4 * planes)
        - PART_ROWS
}

impl<'a> Planes<'a> {
    /// For shards of at most this many `rows`.
    pub fn new(
        gpu: &'a Gpu,
        purpose: Purpose,
        models: &'a Buffer,
        rows: usize,
        vecs: usize,
    ) -> Self {
        let stride = rows.next_multiple_of(PART_ROWS);
        let [z, residuals] = [(); 2].map(|()| gpu.zeros::<f32>(purpose.padded_models() * stride));
        Self {
            gpu,
            purpose,
            models,
            vecs,
            stride,
            z,
            residuals,
            headers: gpu.zeros::<Vec4>(stride / PART_ROWS * purpose.models),
        }
    }

    /// The first model of each group that a kernel takes.
    pub fn groups(&self) -> impl Iterator<Item = usize> + use<> {
        pieces(0..self.purpose.models, self.purpose.group()).map(|group| group.start)
    }

    fn span(&self, rows: usize, parts: usize, trips: usize, first: usize) -> Span {
        let span = Span::new(rows, self.vecs, parts, trips).with(self.purpose.loss);
        Span {
            first: first as u32,
            stride: self.stride as u32,
            count: self.purpose.models as u32,
            ..span
        }
    }

    /// The dispatches that fill the planes of z from the first `rows` rows of a dense `shard`.
    pub fn hypothesis(&self, shard: &Shard, rows: usize) -> impl Iterator<Item = Dispatch> {
        let Purpose { geometry, storage, .. } = self.purpose;
        let kernel =
            Kernel::shaped(Stage::Hypothesis, &geometry, self.purpose.group()).reading(storage);
        let threads = rows.div_ceil(4 * geometry.teams()) * WORKGROUP as usize;
        self.groups().map(move |first| {
            self.gpu.dispatch(
                kernel,
                self.span(rows, 0, 0, first),
                &[&shard.x, self.models, &self.z],
                threads,
            )
        })
    }

    /// The dispatch that turns them into residuals.
    pub fn residuals(&self, shard: &Shard, rows: usize) -> Dispatch {
        let (parts, kernel) =
            (rows.div_ceil(PART_ROWS), Kernel::plain(Stage::Residuals(self.purpose.loss.loss)));
        let buffers = [&shard.y, self.models, &self.z, &self.residuals, &self.headers];
        self.gpu.dispatch(
            kernel.labelled(self.purpose.labels),
            self.span(rows, parts, 0, 0),
            &buffers,
            parts * WORKGROUP as usize,
        )
    }

    /// The dispatch that adds that one's headers to `totals`. It comes last, since they carry the receipt.
    pub fn headers(&self, rows: usize, totals: &Buffer) -> Dispatch {
        reduce(
            self.gpu,
            &self.headers,
            rows.div_ceil(PART_ROWS),
            self.purpose.models,
            (totals, 0, self.vecs + 1),
        )
    }

    /// How `shaders/gradient.wgsl` shares out these rows: its parts and its trips.
    pub fn gradient_shape(&self, rows: usize) -> (usize, usize) {
        let wanted =
            ((self.purpose.geometry.workgroups * WORKGROUP) as usize / (self.vecs + 1)).max(1);
        let trips = rows.div_ceil(4 * wanted).clamp(4 * self.purpose.group(), MOST_TRIPS);
        (rows.div_ceil(4 * trips), trips)
    }

    /// The dispatches that add Xᵀr of a dense `shard` to `totals`, by way of `partials`.
    pub fn gradient(&self, shard: &Shard, partials: &Buffer, totals: &Buffer) -> Vec<Dispatch> {
        let (rows, group, size) = (shard.rows.len(), self.purpose.group(), self.vecs + 1);
        let ((parts, trips), checks) = (self.gradient_shape(rows), self.purpose.geometry.checks);
        let kernel = Kernel { models: group as u32, checks, ..Kernel::plain(Stage::Gradient) }
            .reading(self.purpose.storage);
        let of_group = |first: usize| {
            let sum = self.gpu.dispatch(
                kernel,
                self.span(rows, parts, trips, first),
                &[&shard.x, &self.residuals, partials],
                parts * self.vecs,
            );
            [sum, reduce(self.gpu, partials, parts, group * size, (totals, first * size, 1))]
        };
        self.groups().flat_map(of_group).collect()
    }
}
