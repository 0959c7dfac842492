//! Data with sparse columns on the device. Its dense columns are stored as entries too.

mod product;
pub(super) mod steps;

use std::ops::Range;

use product::{Lines, Product};
use rayon::prelude::*;
use wgpu::Buffer;

use super::context::{Dispatch, Gpu};
use super::layouts::{Entry, packed_index};
use super::planes::{self, Planes};
use super::shards::Shard;
use crate::backend::cpu::{Cpu, SparseTile};
use crate::data::{Frame, Rows, Source};
use crate::error::Result;
use crate::parallel::{cut, pieces};

/// What a [`Shard`] has besides, if its `x` holds the entries of its rows.
pub(super) struct Structure {
    /// Where each row's entries start, and where the last's end.
    pub starts: Buffer,
    longest_row: usize,
    by_rows: Product,
    by_columns: Product,
}

/// Scales `source` and uploads it, as three copies: for shuffled rows, for Xθ and for Xᵀr.
pub(super) fn upload(gpu: &Gpu, source: &dyn Source, frame: &Frame) -> Result<Vec<Shard>> {
    // An entry takes at least 4 bytes on the host and 8 here, and slices pad them a little.
    let most = (gpu.binding_limit * 2 / 5).min(1 << 29);
    let a_row = most.div_ceil(planes::most_rows(gpu, frame.outputs)).max(32);
    let shard = |rows: Range<usize>| {
        let host = Cpu::new(source.read(rows.clone())?, frame.for_rows(rows.len()));
        let lines = scaled_rows(&host, frame.dense, rows.len());
        let y: Vec<f32> = host
            .scaled_labels(&Rows::all(rows.len()))
            .into_iter()
            .map(|label| label as f32)
            .collect();
        let columns = || Product::new(gpu, &lines.transposed(packed_index(frame.width()) + 1));
        let (by_rows, by_columns) = rayon::join(|| Product::new(gpu, &lines), columns);
        let longest_row =
            lines.starts.windows(2).map(|ends| (ends[1] - ends[0]) as usize).max().unwrap_or(0);
        let (by_rows, by_columns) = (by_rows?, by_columns?);
        gpu.guarded(|| {
            let structure =
                Structure { starts: gpu.storage(&lines.starts), longest_row, by_rows, by_columns };
            let shard = Shard {
                rows,
                x: gpu.storage(&lines.entries),
                y: gpu.storage(&y),
                sparse: Some(structure),
            };
            gpu.wait(gpu.submit([])?).map(|()| shard)
        })
    };
    cut(0..frame.rows(), most, |rows| a_row * rows.len() + source.bytes(rows))
        .into_iter()
        .map(shard)
        .collect()
}

/// The values of each row that are not 0 once they are scaled.
fn scaled_rows(host: &Cpu<'_>, dense: usize, rows: usize) -> Lines {
    let of_part = |rows: Range<usize>| {
        let (mut values, mut tile, mut lines) =
            (vec![0.0; rows.len() * dense], SparseTile::default(), Lines::default());
        host.copy_features(&Rows::Range(rows.clone()), &mut values, dense, 0);
        host.copy_entries(&Rows::Range(rows), dense + 1, &mut tile);
        for (k, entries) in tile.rows().enumerate() {
            let own = (1..)
                .zip(values[k * dense..][..dense].iter().copied())
                .chain(entries.iter().copied());
            let stored = own.filter(|&(_, value)| value != 0.0);
            lines.push(stored.map(|(index, value)| Entry {
                index: packed_index(index) as u32,
                value: value as f32,
            }));
        }
        lines
    };
    let parts: Vec<Lines> =
        pieces(0..rows, 1024).collect::<Vec<_>>().into_par_iter().map(of_part).collect();
    let mut all = Lines::default();
    parts.iter().flat_map(Lines::each).for_each(|line| all.push(line.iter().copied()));
    all
}

impl Structure {
    /// The dispatches that fill the planes of z, and those that add Xᵀr to `totals`.
    pub fn products(&self, planes: &Planes<'_>, totals: &Buffer) -> [Vec<Dispatch>; 2] {
        let a_model = 4 * (planes.vecs + 1);
        [
            self.by_rows.dispatches(
                planes,
                false,
                (planes.models, a_model),
                (&planes.z, planes.stride),
            ),
            self.by_columns.dispatches(
                planes,
                planes.purpose.moments,
                (&planes.residuals, planes.stride),
                (totals, a_model),
            ),
        ]
    }
}
