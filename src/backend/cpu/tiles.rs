//! Cuts a matrix of any layout into tiles that stay in cache, so that X is read from memory once
//! however often a pass goes over a tile.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use ndarray::{ArrayView2, Axis, Slice};

use super::kernels::{GROUP, Lines, combine, dots, transpose};
use crate::aligned::Aligned;
use crate::float::Float;
use crate::parallel::pieces;

/// The most rows in a tile. Every tile but the last has a height that divides this.
pub(super) const RUN_ROWS: usize = 1024;

/// The most rows by which a tile is padded.
pub(super) const MOST_PADDING: usize = 16;

/// The fewest values in a row that is worked on as a line: the lanes of the widest vector.
const NARROWEST_ROW: usize = 16;

/// The lanes of `T` in a vector.
pub(super) fn lanes<T>(level: Level) -> usize {
    fn bytes<S: Simd>(_: S) -> usize {
        S::u8s::LEN
    }
    dispatch!(level, simd => bytes(simd)) / size_of::<T>()
}

/// The rows that one thread takes at a time: about 2 MB, and enough to outweigh the sums returned.
pub(super) fn block_rows<E>(x: &ArrayView2<'_, E>) -> usize {
    let least = if x.strides()[0] == 1 { 256 } else { 64 };
    ((2 << 20) / (x.ncols().max(1) * size_of::<E>())).next_power_of_two().clamp(least, 1 << 16)
}

/// Some rows of X, as contiguous lines.
pub(super) struct Tile<'a, E> {
    pub lines: Lines<'a, E>,
    /// Whether the lines are rows. Columns may be padded, with copies of X's first row.
    pub by_rows: bool,
    pub level: Level,
}

/// Calls a visitor with each tile of some rows, as [`for_each_tile`] does.
pub(super) type Tiles<'a, E> =
    dyn Fn(Range<usize>, &mut dyn FnMut(Range<usize>, &Tile<'_, E>)) + Sync + 'a;

impl<'a, E: Float> Tile<'a, E> {
    /// Rows that are already in cache, and are at least a vector long.
    pub fn of_rows(level: Level, view: ArrayView2<'a, E>) -> Self {
        Self { lines: Lines { view, ahead: 0 }, by_rows: true, level }
    }

    /// The rows, with any padding.
    pub fn height(&self) -> usize {
        if self.by_rows { self.lines.view.nrows() } else { self.lines.view.ncols() }
    }

    /// `z` += (X − centres)·`weights`, for each of `M` models.
    pub fn add_hypothesis<T: Float, const M: usize>(
        &self,
        centres: &[T],
        weights: [&[T]; M],
        z: [&mut [T]; M],
    ) {
        let lines = self.lines;
        if self.by_rows {
            dispatch!(self.level, simd => dots::<_, E, T, true, M>(simd, lines, centres, weights, z));
        } else {
            dispatch!(self.level, simd => combine::<_, E, T, false, M>(simd, lines, centres, weights, z));
        }
    }

    /// `gradient` += (X − centres)ᵀ·`r`, for each of `M` models.
    pub fn add_gradient<T: Float, const M: usize>(
        &self,
        centres: &[T],
        r: [&[T]; M],
        gradient: [&mut [T]; M],
    ) {
        let lines = self.lines.fetching_other_half();
        if self.by_rows {
            dispatch!(self.level, simd => combine::<_, E, T, true, M>(simd, lines, centres, r, gradient));
        } else {
            dispatch!(self.level, simd => dots::<_, E, T, false, M>(simd, lines, centres, r, gradient));
        }
    }
}

/// Calls `visit` with each tile of `rows` and the rows it holds, for arithmetic in `T`. Contiguous
/// rows or columns are borrowed. Narrow rows, and other layouts, are copied into
/// columns.
pub(super) fn for_each_tile<E: Float, T>(
    level: Level,
    x: ArrayView2<'_, E>,
    rows: Range<usize>,
    visit: &mut dyn FnMut(Range<usize>, &Tile<'_, E>),
) {
    let (width, value) = (x.ncols(), size_of::<E>());
    let part = |rows: &Range<usize>| x.slice_axis_move(Axis(0), Slice::from(rows.clone()));
    let height_for =
        |bytes: usize, least| (bytes / (width * value)).next_power_of_two().clamp(least, RUN_ROWS);
    let bytes_of = |height: usize| x.strides()[0] * (height * value) as isize;

    if x.strides()[1] == 1 && width >= NARROWEST_ROW {
        // This tile and the next, which is being fetched, fit in the first-level cache.
        let height = height_for(1 << 13, GROUP);
        for rows in pieces(rows, height) {
            let lines = Lines { view: part(&rows), ahead: bytes_of(height) };
            visit(rows, &Tile { lines, by_rows: true, level });
        }
        return;
    }

    // Columns are read in runs long enough to stream, so their tiles live in the second level.
    let in_columns = x.strides()[0] == 1;
    let height = if in_columns { height_for(1 << 18, 128) } else { height_for(1 << 13, 64) };
    let (least, mut copy) = (lanes::<T>(level), None);
    for rows in pieces(rows, height) {
        let part = part(&rows);
        if in_columns && rows.len() >= least {
            let lines = Lines { view: part.reversed_axes(), ahead: bytes_of(height) };
            visit(rows, &Tile { lines, by_rows: false, level });
            continue;
        }
        let padded = rows.len().max(least);
        let copy =
            &mut copy.get_or_insert_with(|| Aligned::zeros(width * padded))[..width * padded];
        dispatch!(level, simd => transpose(simd, part, copy, padded));
        for (j, column) in copy.chunks_mut(padded).enumerate() {
            column[rows.len()..].fill(x[[0, j]]);
        }
        let view = ArrayView2::from_shape((width, padded), copy).expect("just sized");
        // The copy is in cache, so the kernels' prefetches are put to use on X's next rows.
        let ahead = (part.as_ptr().addr() as isize + bytes_of(height))
            .wrapping_sub(view.as_ptr().addr() as isize);
        visit(rows, &Tile { lines: Lines { view, ahead }, by_rows: false, level });
    }
}
