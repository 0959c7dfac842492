//! A sparse matrix in the layout of `shaders/sparse/product.wgsl`.

use wgpu::Buffer;

use crate::backend::gpu::context::{Dispatch, Gpu};
use crate::backend::gpu::layouts::{Entry, Level};
use crate::backend::gpu::planes::Planes;
use crate::backend::gpu::shaders::{Kernel, Stage};
use crate::error::Result;

/// The most entries that one thread sums.
const SEGMENT: usize = 128;
/// Twins: `shaders/sparse/product.wgsl`.
const SLICE: usize = 32;
const PARTIAL: u32 = 1 << 31;

/// The rows or the columns of a sparse matrix.
pub(super) struct Lines {
    pub starts: Vec<u32>,
    pub entries: Vec<Entry>,
}

impl Default for Lines {
    fn default() -> Self {
        Self { starts: vec![0], entries: Vec::new() }
    }
}

impl Lines {
    pub fn push(&mut self, line: impl Iterator<Item = Entry>) {
        self.entries.extend(line);
        self.starts.push(self.entries.len() as u32);
    }

    pub fn each(&self) -> impl Iterator<Item = &[Entry]> {
        self.starts.windows(2).map(|ends| &self.entries[ends[0] as usize..ends[1] as usize])
    }

    /// The `count` lines that run the other way.
    pub fn transposed(&self, count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        self.entries.iter().for_each(|entry| starts[entry.index as usize + 1] += 1);
        (0..count).for_each(|line| starts[line + 1] += starts[line]);
        let (mut next, mut entries) = (starts.clone(), vec![Entry::default(); self.entries.len()]);
        for (line, index) in self.each().zip(0..) {
            for entry in line {
                let place: &mut u32 = &mut next[entry.index as usize];
                entries[*place as usize] = Entry { index, value: entry.value };
                *place += 1;
            }
        }
        Self { starts, entries }
    }
}

pub(super) struct Product {
    /// Each level's segments, and its slices, entries and destinations.
    levels: Vec<(usize, [Buffer; 3])>,
    partials: usize,
}

impl Product {
    /// The product whose output i is the sum over line i.
    pub fn new(gpu: &Gpu, lines: &Lines) -> Result<Self> {
        gpu.guarded(|| {
            let mut product = Self { levels: Vec::new(), partials: 0 };
            let mut rest = product.add_level(gpu, lines.each().zip(0..));
            while !rest.1.is_empty() {
                rest = product.add_level(gpu, rest.0.each().zip(rest.1));
            }
            Ok(product)
        })
    }

    /// Adds the level that sums the segments of `lines`, which come with their outputs. Returns the
    /// lines of partial sums that are left for the next, with theirs.
    fn add_level<'a>(
        &mut self,
        gpu: &Gpu,
        lines: impl Iterator<Item = (&'a [Entry], u32)>,
    ) -> (Lines, Vec<u32>) {
        let (mut segments, mut rest, mut outputs) = (Vec::new(), Lines::default(), Vec::new());
        for (line, output) in lines.filter(|(line, _)| !line.is_empty()) {
            if line.len() <= SEGMENT {
                segments.push((line, output));
                continue;
            }
            let parts = line.chunks(line.len().div_ceil(line.len().div_ceil(SEGMENT)));
            let partials = self.partials as u32..(self.partials + parts.len()) as u32;
            self.partials += parts.len();
            segments.extend(parts.zip(partials.clone().map(|partial| partial | PARTIAL)));
            rest.push(partials.map(|index| Entry { index, value: 1.0 }));
            outputs.push(output);
        }
        segments.sort_by_key(|(segment, _)| std::cmp::Reverse(segment.len()));

        let (mut slices, mut entries) = (Vec::new(), Vec::new());
        for slice in segments.chunks(SLICE) {
            let (first, length) = (entries.len(), slice[0].0.len());
            slices.push([first as u32, length as u32]);
            entries.resize(first + length * SLICE, Entry::default());
            for (lane, (segment, _)) in slice.iter().enumerate() {
                entries[first + lane..]
                    .iter_mut()
                    .step_by(SLICE)
                    .zip(*segment)
                    .for_each(|(place, entry)| *place = *entry);
            }
        }
        if !segments.is_empty() {
            let destinations: Vec<u32> =
                segments.iter().map(|&(_, destination)| destination).collect();
            self.levels.push((
                segments.len(),
                [gpu.storage(&slices), gpu.storage(&entries), gpu.storage(&destinations)],
            ));
        }
        (rest, outputs)
    }

    /// The dispatches that add the product with each model's vector of `input` to its vector of
    /// `output`. Each buffer comes with the floats from one vector to the next. With `squares`, the
    /// last is multiplied by the squares of the matrix's values.
    pub fn dispatches(
        &self,
        planes: &Planes<'_>,
        squares: bool,
        input: (&Buffer, usize),
        output: (&Buffer, usize),
    ) -> Vec<Dispatch> {
        let (gpu, group) = (planes.gpu, planes.purpose.group());
        let (kernel, partials) = (
            Kernel { models: group as u32, ..Kernel::plain(Stage::Product) },
            gpu.zeros::<f32>(group * self.partials),
        );
        let dispatch = |first: usize, depth: usize| {
            let (segments, [slices, entries, destinations]) = &self.levels[depth];
            let level = Level {
                segments: *segments as u32,
                first_model: first as u32,
                input_stride: input.1 as u32,
                output_stride: output.1 as u32,
                partial_stride: self.partials as u32,
                from_partials: (depth > 0).into(),
                squares: squares.into(),
            };
            gpu.dispatch(
                kernel,
                level,
                &[slices, entries, destinations, input.0, &partials, output.0],
                *segments,
            )
        };
        planes
            .groups()
            .flat_map(|first| (0..self.levels.len()).map(move |depth| dispatch(first, depth)))
            .collect()
    }
}
