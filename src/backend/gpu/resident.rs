//! Data that never visits the host: generated on the device, or taken from the caller's buffers,
//! then checked, summarised and scaled there.

use wgpu::{Buffer, BufferUsages};

use super::context::Gpu;
use super::geometry::Geometry;
use super::layouts::{ColumnRecipe, ColumnScaling, Findings, Generation, Span, Transfer, vec4s};
use super::shaders::{Kernel, Stage};
use super::shards::{Shard, Shards, copy_rows};
use crate::backend::Storage;
use crate::data::{Frame, Names, Recipe, Rows, Scaling, Summary, Survey};
use crate::error::{Error, Result};
use crate::loss::Loss;

/// The largest magnitude allowed, so that ranges stay finite. Twin: `shaders/survey.wgsl`.
const VALUE_LIMIT: f64 = 1e37;

pub(super) fn generate(gpu: &Gpu, recipe: &Recipe, rows: usize) -> Result<Shards> {
    let shards = Shards::allocate(gpu, rows, recipe.weights.len(), Storage::F32, (1, 1))?;
    let columns: Vec<_> =
        (vec4s(&recipe.weights).zip(vec4s(&recipe.scales)).zip(vec4s(&recipe.means)))
            .map(|((weight, scale), mean)| ColumnRecipe { weight, scale, mean })
            .collect();
    // Without subgroups, since nothing here would notice a driver that gets them wrong.
    let geometry = Geometry { subgroups: false, ..Geometry::for_width(shards.width) };
    let kernel = Kernel::shaped(Stage::Generate, &geometry, 1);
    gpu.guarded(|| {
        let columns = gpu.storage(&columns);
        shards.all.iter().try_for_each(|shard| {
            let generation = Generation {
                key: recipe.key,
                first_row: shard.rows.start as u32,
                rows: shard.rows.len() as u32,
                vecs: shards.vecs as u32,
                logistic: (recipe.loss == Loss::Logistic).into(),
                noise: recipe.noise,
                common_share: recipe.common_share,
                own_share: recipe.own_share,
                intercept: recipe.intercept,
            };
            let (buffers, threads) =
                ([&columns, &shard.x, &shard.y], shard.rows.len() * geometry.lanes as usize);
            gpu.submit([&gpu.dispatch(kernel, generation, &buffers, threads)]).map(drop)
        })
    })?;
    Ok(shards)
}

/// Copies the caller's row-major `f32` matrix and targets into shards.
pub(super) fn adopt(
    gpu: &Gpu,
    x: &Buffer,
    y: &Buffer,
    rows: usize,
    width: usize,
) -> Result<Shards> {
    for (name, buffer, values) in [("feature", x, rows.saturating_mul(width)), ("target", y, rows)]
    {
        if !buffer.usage().contains(BufferUsages::STORAGE) || buffer.size() / 4 < values as u64 {
            return Err(Error::Data(format!(
                "the {name} buffer has {} bytes and usage {:?}; {rows} rows need {values} f32 \
                 values in a buffer with STORAGE usage",
                buffer.size(),
                buffer.usage()
            )));
        }
    }
    let shards = Shards::allocate(gpu, rows, width, Storage::F32, (1, 1))?;
    let alignment = gpu.device().limits().min_storage_buffer_offset_alignment as usize;
    let copy = |shard: &Shard, buffer, destination, width: usize, stride: usize| {
        let bytes = 4 * width * shard.rows.start..4 * width * shard.rows.end;
        let offset = bytes.start / alignment * alignment;
        let size = wgpu::BufferSize::new((bytes.end - offset) as u64);
        let window = wgpu::BufferBinding { buffer, offset: offset as u64, size };
        let transfer = Transfer {
            rows: shard.rows.len() as u32,
            width: width as u32,
            source_offset: (bytes.start - offset) as u32 / 4,
            source_stride: width as u32,
            destination_stride: stride as u32,
            listed: 0,
        };
        copy_rows(gpu, transfer, (wgpu::BindingResource::Buffer(window), None), None, destination)
    };
    gpu.guarded(|| {
        shards.all.iter().try_for_each(|shard| {
            let features = copy(shard, x, &shard.x, width, 4 * shards.vecs);
            gpu.submit(&[features, copy(shard, y, &shard.y, 1, 1)]).map(drop)
        })
    })?;
    Ok(shards)
}

/// Checks raw shards, works out their frame and scales them in place.
pub(super) fn standardise(gpu: &Gpu, shards: &Shards, names: &Names) -> Result<Frame> {
    let stride = 4 * shards.vecs;
    let features = gpu.guarded(|| survey(gpu, shards, |shard| &shard.x, stride))?;
    let target = gpu.guarded(|| survey(gpu, shards, |shard| &shard.y, 1))?[0];
    let features = &features[..shards.width];

    let all = features.iter().chain([&target]).enumerate();
    if let Some((row, column)) = all.filter_map(|(j, column)| Some((column.bad_row?, j))).min() {
        let block = shards.gather(gpu, &Rows::Range(row..row + 1))?;
        let value =
            if column < shards.width { block.features.get(0, column) } else { block.targets[0] };
        let column = names.features.get(column).unwrap_or(&names.target).clone();
        return Err(Error::Value { row, column, value, limit: VALUE_LIMIT });
    }

    let summaries: Vec<Summary> = features.iter().map(|column| column.summary).collect();
    if summaries.iter().chain([&target.summary]).any(|summary| summary.count != shards.rows()) {
        return Err(gpu.unfinished());
    }
    let survey = Survey {
        features: summaries,
        dense: shards.width,
        entries: 0,
        target: target.summary,
        two_valued: target.two_valued,
        largest_offset: None,
        outputs: 1,
        has_single_precision: true,
    };
    let frame = Frame::new(&survey, survey.classes());
    let narrow = |scaling: &Scaling, classes: bool| ColumnScaling {
        centre: scaling.centre as f32,
        gain: scaling.gain() as f32,
        classes: classes.into(),
    };
    let mut scalings: Vec<_> =
        frame.features.iter().map(|scaling| narrow(scaling, false)).collect();
    scalings.resize(stride, ColumnScaling::default());
    let target_scaling = [narrow(&frame.target, frame.classes.is_some())];
    gpu.guarded(|| {
        let scale = |values, rows: usize, scalings: &[ColumnScaling]| {
            let (span, threads) = (Span::new(rows, scalings.len(), 1, 1), rows * scalings.len());
            gpu.dispatch(
                Kernel::plain(Stage::Scale),
                span,
                &[&gpu.storage(scalings), values],
                threads,
            )
        };
        shards.all.iter().try_for_each(|shard| {
            let rows = shard.rows.len();
            let both = [scale(&shard.x, rows, &scalings), scale(&shard.y, rows, &target_scaling)];
            gpu.wait(gpu.submit(&both)?)
        })
    })?;
    Ok(frame)
}

/// What the survey kernel found in some rows of a column.
#[derive(Clone, Copy)]
struct Column {
    summary: Summary,
    /// Whether every value is the minimum or the maximum.
    two_valued: bool,
    bad_row: Option<usize>,
}

impl Column {
    fn new(found: &Findings, first_row: usize) -> Self {
        let ends = [found.min, found.max].map(f64::from);
        let (count, sums) = (found.count as usize, [found.sum, found.squares].map(f64::from));
        Self {
            summary: Summary::from_sums(count, ends, found.shift.into(), ends[1] - ends[0], sums),
            two_valued: found.between == 0,
            bad_row: (found.bad_row != u32::MAX).then(|| first_row + found.bad_row as usize),
        }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            summary: self.summary.merge(other.summary),
            two_valued: self.two_valued
                && other.two_valued
                && self.summary.has_two_ends_with(&other.summary),
            bad_row: self.bad_row.into_iter().chain(other.bad_row).min(),
        }
    }
}

fn survey(
    gpu: &Gpu,
    shards: &Shards,
    matrix: fn(&Shard) -> &Buffer,
    stride: usize,
) -> Result<Vec<Column>> {
    const THREADS: usize = 1 << 16;
    const MOST_TRIPS: usize = 4096;
    let mut columns: Vec<Column> = Vec::with_capacity(stride);
    for shard in &shards.all {
        let rows = shard.rows.len();
        let parts = (THREADS / stride).min(rows.div_ceil(64)).max(rows.div_ceil(MOST_TRIPS));
        let (span, threads) = (Span::new(rows, stride, parts, 0), parts * stride);
        let findings = gpu.zeros::<Findings>(threads);
        gpu.submit([&gpu.dispatch(
            Kernel::plain(Stage::Survey),
            span,
            &[matrix(shard), &findings],
            threads,
        )])?;
        for (index, found) in gpu.read::<Findings>(&findings, threads)?.iter().enumerate() {
            let part = Column::new(found, shard.rows.start);
            match columns.get_mut(index % stride) {
                Some(column) => *column = column.merge(part),
                None => columns.push(part),
            }
        }
    }
    Ok(columns)
}
