//! The first read of a data set: it checks every value and summarises every column.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use ndarray::{Array2, ArrayView2, Axis};

use super::kernels::{GROUP, load, prefetch, tail_mask};
use super::sparse::balanced_blocks;
use super::tiles::{Tile, block_rows, for_each_tile};
use crate::data::{
    Data, FEATURE_LIMIT, Features, Frame, OFFSET, PIECE_BYTES, Reader, Rows, Source, Sparse,
    Summary, Survey, TARGET_LIMIT, WEIGHT, with_values,
};
use crate::error::Result;
use crate::float::Float;
use crate::memory::Budget;
use crate::parallel::{fold_blocks, pieces};

/// Checks the data and works out its frame.
pub(crate) fn survey(data: &Data<'_>) -> Result<Frame> {
    summarise(data).map(|survey| Frame::new(&survey, survey.classes()))
}

/// Checks and summarises a source, a piece at a time.
pub(crate) fn survey_source(source: &dyn Source, budget: Budget) -> Result<Survey> {
    let reader = Reader::new(source, PIECE_BYTES.max(2048 * source.names().features.len()), budget);
    reader.fold(&Rows::all(source.rows()), |piece| summarise(&piece), Survey::merge)
}

/// Checks and summarises every column.
pub(crate) fn summarise(data: &Data<'_>) -> Result<Survey> {
    let mut features = summarise_features(&data.x, FEATURE_LIMIT, || {
        data.x.check_values(FEATURE_LIMIT, &data.names.features)
    })?;
    let labels = summarise_features(&data.y.view().into(), TARGET_LIMIT, || data.check_labels())?;
    let mut target = [labels[0]];
    if let Some(weights) =
        labels.get(WEIGHT).filter(|weights| (weights.min, weights.max) != (1.0, 1.0))
    {
        if weights.min < 0.0 {
            data.check_labels()?;
        }
        apply_row_weights(&data.x, data, &mut features);
        apply_row_weights(&data.targets().into(), data, &mut target);
    }
    let ([target], largest_offset) = (target, labels.get(OFFSET).map(Summary::magnitude));
    let is_end = |value: f64| (value == target.min) | (value == target.max);
    let two_valued = with_values!(&data.y, y => y
        .column(0)
        .axis_chunks_iter(Axis(0), 4096)
        .all(|chunk| chunk.fold(true, |all, value| all & is_end(value.wide()))));
    let (rows, dense) = (data.x.rows(), data.x.dense.columns());
    Ok(Survey {
        features,
        dense,
        entries: data.x.stored(0..rows) - rows * dense,
        target,
        two_valued,
        largest_offset,
        outputs: data.names.class_values.len().max(1),
        has_single_precision: data.has_single_precision(),
    })
}

/// Weights the means and the deviations of the `columns` of `x` by the rows of `data`.
fn apply_row_weights(x: &Features<'_>, data: &Data<'_>, columns: &mut [Summary]) {
    /// A weighted deviation below this fraction of the plain one has lost digits to cancellation.
    const MIN_DEVIATION_RATIO: f64 = 1e-2;
    let units: Vec<f64> = columns.iter().map(|column| column.deviation).collect();
    compute_weighted_moments(x, data, &units, columns);
    if columns
        .iter()
        .zip(&units)
        .any(|(column, unit)| column.deviation < MIN_DEVIATION_RATIO * unit)
    {
        compute_weighted_moments(x, data, &units, columns);
    }
}

/// Replaces the moments of `columns` by weighted ones, summed from their present means in these `units`.
fn compute_weighted_moments(
    x: &Features<'_>,
    data: &Data<'_>,
    units: &[f64],
    columns: &mut [Summary],
) {
    /// A column that varies keeps a deviation above 0, even if the rows where it does have next to no weight.
    const MIN_DEVIATION: f64 = 1e-30;
    let means: Vec<f64> = columns.iter().map(|column| column.mean).collect();
    let gains: Vec<f64> =
        units.iter().map(|&unit| if unit > 0.0 { unit.recip() } else { 0.0 }).collect();
    let (blocks, dense) = (balanced_blocks(x, columns.len()), x.dense.columns());
    let of_block = |index: Range<usize>| {
        // The weight of the rows that store each column, and the sums of those; and the weight of all.
        let (mut sums, mut values, mut total) =
            (Array2::zeros((3, columns.len())), vec![0.0; dense], 0.0);
        let mut parts =
            sums.as_slice_mut().expect("made in standard layout").chunks_mut(columns.len());
        let [stored, first, second] = [(); 3].map(|()| parts.next().expect("there are three"));
        let only_dense = Features::from(x.dense.view());
        for row in blocks[index.start].clone() {
            let weight = data.weight(row);
            only_dense.copy_row(row, &mut values);
            for ((((first, second), value), mean), gain) in
                first.iter_mut().zip(&mut *second).zip(&values).zip(&means).zip(&gains)
            {
                let u = (value - mean) * gain;
                (*first, *second) = (*first + weight * u, *second + weight * u * u);
            }
            for (j, value) in x
                .sparse
                .iter()
                .flat_map(|sparse| sparse.row(row))
                .map(|(j, value)| (dense + j, value))
            {
                let u = (value - means[j]) * gains[j];
                (stored[j], first[j], second[j]) =
                    (stored[j] + weight, first[j] + weight * u, second[j] + weight * u * u);
            }
            total += weight;
        }
        (sums, total)
    };
    let (sums, total) = fold_blocks(0..blocks.len(), 1, &of_block, &|a: (Array2<f64>, f64), b| {
        (a.0 + b.0, a.1 + b.1)
    });
    for (j, column) in columns.iter_mut().enumerate() {
        let has_zeros = j >= dense && column.min <= 0.0 && column.max >= 0.0;
        let (zeros, zero) =
            (if has_zeros { total - sums[[0, j]] } else { 0.0 }, -means[j] * gains[j]);
        let moments = [sums[[1, j]] + zeros * zero, sums[[2, j]] + zeros * zero * zero]
            .map(|sum| sum / total.max(f64::MIN_POSITIVE));
        let own = Summary::from_sums(1, [column.min, column.max], column.mean, units[j], moments);
        *column = Summary {
            count: column.count,
            weight: total,
            deviation: own.deviation.max(MIN_DEVIATION * units[j]),
            ..own
        };
    }
}

/// The summary of each column. If a value is NaN or beyond `limit`, `refuse` finds the error.
pub(crate) fn summarise_features(
    x: &Features<'_>,
    limit: f64,
    refuse: impl FnOnce() -> Result<()>,
) -> Result<Vec<Summary>> {
    let mut columns = match x.dense.columns() {
        0 => Vec::new(),
        _ => with_values!(&x.dense, x => summarise_dense(x.view())),
    };
    columns.extend(
        x.sparse
            .iter()
            .flat_map(|sparse| summarise_sparse(sparse, &balanced_blocks(x, 2 * sparse.columns))),
    );
    // NaN never becomes a minimum or a maximum, but it does spoil the mean.
    if columns.iter().any(|column| !column.mean.is_finite() || column.magnitude() > limit) {
        refuse()?;
    }
    for (j, column) in columns.iter_mut().enumerate() {
        let range = column.max - column.min;
        if range > 0.0 && !(1e-140..1e140).contains(&range) {
            *column = summarise_extreme(|row| x.get(row, j), column);
        }
    }
    Ok(columns)
}

/// Summarises again a column whose squares overflow or vanish, in units of its range.
fn summarise_extreme(value_at: impl Fn(usize) -> f64, first: &Summary) -> Summary {
    let (shift, unit) = (value_at(0), first.max - first.min);
    let scaled = (0..first.count).map(|row| (value_at(row) - shift) / unit);
    let sums =
        scaled.fold([0.0; 2], |[sum, squares], value| [sum + value, squares + value * value]);
    Summary::from_sums(first.count, [first.min, first.max], shift, unit, sums)
}

/// As [`summarise_dense`]. The zeros that are not stored are taken in at the end.
fn summarise_sparse(x: &Sparse<'_>, blocks: &[Range<usize>]) -> Vec<Summary> {
    #[derive(Clone, Copy)]
    struct Column {
        moments: Moments<f64>,
        stored: usize,
        shift: f64,
    }
    impl Column {
        #[inline(always)]
        fn add(&mut self, stored: usize, [min, max, sum, squares]: Moments<f64>) {
            let own = self.moments;
            let (min, max) =
                (if min < own[0] { min } else { own[0] }, if max > own[1] { max } else { own[1] });
            (self.moments, self.stored) =
                ([min, max, own[2] + sum, own[3] + squares], self.stored + stored);
        }

        #[inline(always)]
        fn repeat(&mut self, value: f64, times: usize) {
            let shifted = value - self.shift;
            self.add(
                times,
                [value, value, times as f64 * shifted, times as f64 * shifted * shifted],
            );
        }
    }
    let of_block = |index: Range<usize>| {
        let mut columns = vec![Column { moments: NO_MOMENTS, stored: 0, shift: 0.0 }; x.columns];
        x.row(0).for_each(|(j, value)| columns[j].shift = value);
        for entry in x.spanned_by(blocks[index.start].clone()) {
            let ahead = x.indices.get(entry + 32).map_or(0, |&column| column as usize);
            prefetch(columns.as_ptr().wrapping_add(ahead), 0);
            columns[x.indices[entry] as usize].repeat(x.values.get(entry), 1);
        }
        columns
    };
    let merge = |mut all: Vec<Column>, more: Vec<Column>| {
        all.iter_mut().zip(more).for_each(|(own, more)| own.add(more.stored, more.moments));
        all
    };
    let summary = |mut column: Column| {
        if column.stored < x.rows() {
            column.repeat(0.0, x.rows() - column.stored);
        }
        let [min, max, sum, squares] = column.moments;
        Summary::from_sums(x.rows(), [min, max], column.shift, 1.0, [sum, squares])
    };
    fold_blocks(0..blocks.len(), 1, &of_block, &merge).into_iter().map(summary).collect()
}

/// The minimum, the maximum, Σ(x − shift) and Σ(x − shift)², in that order.
type Moments<V> = [V; 4];
const NO_MOMENTS: Moments<f64> = [f64::INFINITY, f64::NEG_INFINITY, 0.0, 0.0];

/// The shift is the first row. Being a value of the column, it lies within √n deviations of the
/// mean, so the variance loses at most n·ε to cancellation.
fn summarise_dense<E: Float>(x: ArrayView2<'_, E>) -> Vec<Summary> {
    let level = Level::new();
    let shifts: Vec<f64> = x.row(0).iter().map(|value| value.wide()).collect();
    let of_block = |block: Range<usize>| {
        let mut moments = NO_MOMENTS.map(|start| vec![start; x.ncols()]);
        for_each_tile::<E, f64>(level, x, block, &mut |_, tile| {
            if tile.by_rows {
                dispatch!(tile.level, simd => add_rows(simd, tile, &shifts, &mut moments));
            } else {
                dispatch!(tile.level, simd => add_columns(simd, tile, &shifts, &mut moments));
            }
        });
        moments
    };
    let merge = |mut all: Moments<Vec<f64>>, more: Moments<Vec<f64>>| {
        (0..x.ncols()).for_each(|j| merge_at(&mut all, j, [0, 1, 2, 3].map(|k| more[k][j])));
        all
    };
    let [min, max, sum, squares] = fold_blocks(0..x.nrows(), block_rows(&x), &of_block, &merge);
    let summary = |j: usize| {
        Summary::from_sums(x.nrows(), [min[j], max[j]], shifts[j], 1.0, [sum[j], squares[j]])
    };
    (0..x.ncols()).map(summary).collect()
}

#[inline(always)]
fn merge_at(all: &mut Moments<Vec<f64>>, j: usize, [min, max, sum, squares]: Moments<f64>) {
    all[0][j] = all[0][j].min(min);
    all[1][j] = all[1][j].max(max);
    all[2][j] += sum;
    all[3][j] += squares;
}

/// Takes in one vector of a line. Lanes whose `mask` is 0 have been counted before.
#[inline(always)]
fn absorb<S: Simd, E: Float>(
    moments: &mut Moments<S::f64s>,
    (line, at, ahead): (&[E], usize, isize),
    shift: S::f64s,
    mask: Option<S::f64s>,
) {
    prefetch(line.as_ptr().wrapping_add(at), ahead);
    let values = load::<S, E, f64>(shift.token(), line, at);
    let shifted = match mask {
        Some(mask) => (values - shift) * mask,
        None => values - shift,
    };
    let [min, max, sum, squares] = *moments;
    *moments = [min.min(values), max.max(values), sum + shifted, shifted.mul_add(shifted, squares)];
}

#[inline(always)]
fn add_rows<S: Simd, E: Float>(
    simd: S,
    tile: &Tile<'_, E>,
    shifts: &[f64],
    all: &mut Moments<Vec<f64>>,
) {
    let last = shifts.len() - S::f64s::LEN;
    let (mut lines, ahead) = ([&[][..]; 4 * GROUP], tile.lines.ahead);
    for indices in pieces(0..tile.height(), lines.len()) {
        let rows = &mut lines[..indices.len()];
        for (row, index) in rows.iter_mut().zip(indices) {
            *row = tile.lines.line(index);
        }
        for at in (0..last).step_by(S::f64s::LEN) {
            add_rows_at(simd, (rows, at, ahead), shifts, None, all);
        }
        let mask = tail_mask::<S, f64>(simd, shifts.len());
        add_rows_at(simd, (rows, last, ahead), shifts, Some(mask), all);
    }
}

#[inline(always)]
fn add_rows_at<S: Simd, E: Float>(
    simd: S,
    (rows, at, ahead): (&[&[E]], usize, isize),
    shifts: &[f64],
    mask: Option<S::f64s>,
    all: &mut Moments<Vec<f64>>,
) {
    let shift = load::<S, f64, f64>(simd, shifts, at);
    let mut moments = [shift; 4];
    for (moment, all) in moments.iter_mut().zip(&*all) {
        *moment = load::<S, f64, f64>(simd, all, at);
    }
    for row in rows {
        absorb::<S, E>(&mut moments, (row, at, ahead), shift, mask);
    }
    for (moment, all) in moments.iter().zip(all) {
        moment.store_slice(&mut all[at..at + S::f64s::LEN]);
    }
}

#[inline(always)]
fn add_columns<S: Simd, E: Float>(
    simd: S,
    tile: &Tile<'_, E>,
    shifts: &[f64],
    all: &mut Moments<Vec<f64>>,
) {
    let last = tile.height() - S::f64s::LEN;
    let mask = tail_mask::<S, f64>(simd, tile.height());
    for (j, &shift) in shifts.iter().enumerate() {
        let column = tile.lines.line(j);
        let (shift, zero) = (S::f64s::splat(simd, shift), S::f64s::splat(simd, 0.0));
        let mut moments = [shift, shift, zero, zero];
        for at in (0..last).step_by(S::f64s::LEN) {
            absorb::<S, E>(&mut moments, (column, at, tile.lines.ahead), shift, None);
        }
        absorb::<S, E>(&mut moments, (column, last, tile.lines.ahead), shift, Some(mask));
        let [min, max, sum, squares] = moments;
        merge_at(
            all,
            j,
            [min.reduce_min(), max.reduce_max(), sum.reduce_sum(), squares.reduce_sum()],
        );
    }
}
