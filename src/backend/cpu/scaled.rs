//! Copies of rows, centred and scaled in f64 before they are narrowed.

use fearless_simd::dispatch;
use ndarray::{Array2, ArrayView2, ShapeBuilder};

use super::kernels::{prefetch, prefetch_slice};
use super::{Cpu, SparseTile};
use crate::aligned::CACHE_LINE;
use crate::data::{FOLD, OFFSET, Rows, Scaling, Sparse, WEIGHT, with_values};
use crate::float::Float;
use crate::loss::{Criterion, NO_FOLD, Weighting};
use crate::parallel::pieces;

impl Cpu<'_> {
    /// Writes the scaled dense features of each row to `out`: `stride` values apart, from `offset` on.
    pub fn copy_features<T: Float>(
        &self,
        rows: &Rows,
        out: &mut [T],
        stride: usize,
        offset: usize,
    ) {
        let [centres, gains] = self.dense_scalings.get_or_init(|| {
            let scalings = &self.frame.features[..self.frame.dense];
            [|own: &Scaling| own.centre, Scaling::gain].map(|of| scalings.iter().map(of).collect())
        });
        if centres.is_empty() {
            return;
        }
        let out = &mut out[offset..rows.len() * stride];
        with_values!(&self.data.x.dense, x => {
            dispatch!(self.level, _simd => copy(x.view(), rows, centres, gains, out, stride));
        });
    }

    /// A copy of these scaled dense `columns`, which ascend, in the layout that the data has.
    pub(super) fn copy_columns(&self, rows: &Rows, columns: &[usize]) -> Array2<f64> {
        let own = |of: fn(&Scaling) -> f64| {
            columns.iter().map(|&j| of(&self.frame.features[j])).collect::<Vec<_>>()
        };
        let (centres, gains, mut all) = (
            own(|scaling| scaling.centre),
            own(Scaling::gain),
            vec![0.0; rows.len() * columns.len()],
        );
        let by_columns = with_values!(&self.data.x.dense, x => {
            let by_columns = x.strides()[0] == 1 && x.strides()[1] != 1;
            match columns {
                [] => {}
                _ if by_columns => dispatch!(self.level, _simd => copy_by_columns(x.view(), rows, columns, [&centres, &gains], &mut all)),
                [first, .., last] if last - first + 1 == columns.len() => dispatch!(self.level, _simd => copy(x.slice(ndarray::s![.., *first..=*last]), rows, &centres, &gains, &mut all, columns.len())),
                _ => for (row, out) in rows.iter().map(|row| x.row(row)).zip(all.chunks_mut(columns.len())) {
                    (0..columns.len()).for_each(|k| out[k] = (row[columns[k]].wide() - centres[k]) * gains[k]);
                },
            }
            by_columns
        });
        Array2::from_shape_vec((rows.len(), columns.len()).set_f(by_columns), all)
            .expect("made in this shape")
    }

    /// Fills `tile` with the scaled sparse entries of each row, with their columns counted from `first`.
    pub fn copy_entries(&self, rows: &Rows, first: usize, tile: &mut SparseTile) {
        self.sparse().expect("the data is sparse").copy(
            rows,
            &self.frame.sparse_gains,
            first,
            tile,
        );
    }

    /// A copy of the scaled sparse columns of these rows, if there are any.
    pub(super) fn copy_sparse(&self, rows: &Rows) -> Option<Sparse<'static>> {
        let (columns, mut tile) = (self.data.x.sparse.as_ref()?.columns, SparseTile::default());
        self.copy_entries(rows, 0, &mut tile);
        let (indices, values): (Vec<_>, Vec<_>) =
            tile.entries.into_iter().map(|(column, value)| (column as u32, value)).unzip();
        Some(Sparse {
            columns,
            starts: tile.ends.into(),
            indices: indices.into(),
            values: values.into(),
        })
    }

    /// Adds each row's offset to its `z`.
    pub fn add_offsets<T: Float>(&self, rows: &Rows, loss: Criterion, z: &mut [T]) {
        if self.frame.largest_offset > 0.0 {
            with_values!(&self.data.y, y => rows.iter().zip(z).for_each(|(row, z)| *z += T::of(y[[row, OFFSET]].wide() * loss.offset_gain)));
        }
    }

    /// Writes each row's weight under `loss` to `out`, unless rows have none. Returns whether they do.
    pub fn copy_weights<T: Float>(&self, rows: &Rows, loss: Criterion, out: &mut [T]) -> bool {
        let (gain, held_out) = (
            self.frame.weight_gain,
            if loss.fold == NO_FOLD { -1.0 } else { f64::from(loss.fold) },
        );
        let weigh =
            |weight: f64, fold: f64| T::of(if fold == held_out { 0.0 } else { weight * gain });
        with_values!(&self.data.y, y => match (rows, (y.ncols() > 1).then(|| y.column(WEIGHT).to_slice().zip(y.column(FOLD).to_slice()))) {
            (_, None) => return false,
            (Rows::Range(range), Some(Some((weights, folds)))) => {
                let own = weights[range.clone()].iter().zip(&folds[range.clone()]);
                out.iter_mut().zip(own).for_each(|(out, (weight, fold))| *out = weigh(weight.wide(), fold.wide()));
            }
            _ => rows.iter().zip(out).for_each(|(row, out)| *out = weigh(y[[row, WEIGHT]].wide(), y[[row, FOLD]].wide())),
        });
        true
    }

    /// Replaces each row's `z`, without its offset, by its weight in a curvature matrix.
    pub fn weigh<T: Float>(&self, rows: &Rows, loss: Criterion, weighting: Weighting, z: &mut [T]) {
        let mut labels = vec![T::of(0.0); rows.len()];
        self.copy_targets(rows, &mut labels);
        self.add_offsets(rows, loss, z);
        dispatch!(self.level, _simd => loss.weigh(z, &labels, weighting));
        if self.copy_weights(rows, loss, &mut labels) {
            z.iter_mut().zip(labels).for_each(|(z, weight)| *z *= weight);
        }
    }

    /// All the labels of each row, with its target scaled and its weight normalised.
    pub fn scaled_labels(&self, rows: &Rows) -> Array2<f64> {
        Array2::from_shape_fn((rows.len(), self.frame.labels), |(position, label)| {
            match (label, self.data.y.get(rows.at(position), label)) {
                (0, target) => self.frame.target.apply(target),
                (WEIGHT, weight) => weight * self.frame.weight_gain,
                (_, value) => value,
            }
        })
    }

    /// Writes the scaled target of each row to `out`.
    pub fn copy_targets<T: Float>(&self, rows: &Rows, out: &mut [T]) {
        let scaling = self.frame.target;
        with_values!(&self.data.y, y => {
            dispatch!(self.level, _simd => copy_column(y.view(), rows, scaling, out));
        });
    }
}

#[inline(always)]
fn copy<E: Float, T: Float>(
    x: ArrayView2<'_, E>,
    rows: &Rows,
    centres: &[f64],
    gains: &[f64],
    out: &mut [T],
    stride: usize,
) {
    const ROWS_AHEAD: usize = 8;
    const BURST: usize = 32;
    const COLUMNS_AHEAD: usize = 2;
    const ROWS_TOGETHER: usize = 64;
    if x.strides()[1] == 1
        && x.ncols() < 8
        && let Rows::Range(range) = rows
    {
        for (row, out) in
            x.slice(ndarray::s![range.clone(), ..]).outer_iter().zip(out.chunks_mut(stride))
        {
            scale(row.to_slice().expect("its stride is 1"), centres, gains, out);
        }
    } else if x.ncols() >= 8 && x.strides()[1] == 1 {
        let row_at = |position| x.row(rows.at(position)).to_slice().expect("its stride is 1");
        for (position, out) in out.chunks_mut(stride).enumerate() {
            // Scattered rows each miss the address cache. Asking for one line of many rows at once
            // lets those look-ups overlap.
            if position % BURST == 0 && matches!(rows, Rows::Listed(_)) {
                let burst = if position == 0 { 0 } else { position + BURST }
                    ..rows.len().min(position + 2 * BURST);
                burst.for_each(|position| prefetch(row_at(position).as_ptr(), 0));
            }
            if position + ROWS_AHEAD < rows.len() {
                prefetch_slice(row_at(position + ROWS_AHEAD));
            }
            scale(row_at(position), centres, gains, out);
        }
    } else {
        let mut indices = [0; ROWS_TOGETHER];
        for (positions, out) in
            pieces(0..rows.len(), ROWS_TOGETHER).zip(out.chunks_mut(ROWS_TOGETHER * stride))
        {
            let indices = &mut indices[..positions.len()];
            indices
                .iter_mut()
                .zip(positions)
                .for_each(|(index, position)| *index = rows.at(position));
            let ahead = x.strides()[1] * (COLUMNS_AHEAD * size_of::<E>()) as isize;
            for (j, column) in x.columns().into_iter().enumerate() {
                for (position, &row) in indices.iter().enumerate() {
                    prefetch(&column[row], ahead);
                    out[position * stride + j] =
                        T::of((column[row].wide() - centres[j]) * gains[j]);
                }
            }
        }
    }
}

#[inline(always)]
fn copy_by_columns<E: Float>(
    x: ArrayView2<'_, E>,
    rows: &Rows,
    columns: &[usize],
    [centres, gains]: [&[f64]; 2],
    out: &mut [f64],
) {
    for (k, out) in out.chunks_mut(rows.len()).enumerate() {
        let (column, scale) =
            (x.column(columns[k]).to_slice().expect("its stride is 1"), |value: &E| {
                (value.wide() - centres[k]) * gains[k]
            });
        match rows {
            Rows::Range(rows) => out
                .iter_mut()
                .zip(&column[rows.clone()])
                .for_each(|(out, value)| *out = scale(value)),
            Rows::Listed(rows) => {
                out.iter_mut().zip(rows).for_each(|(out, &row)| *out = scale(&column[row]))
            }
        }
    }
}

#[inline(always)]
fn scale<E: Float, T: Float>(row: &[E], centres: &[f64], gains: &[f64], out: &mut [T]) {
    for ((out, value), (centre, gain)) in out.iter_mut().zip(row).zip(centres.iter().zip(gains)) {
        *out = T::of((value.wide() - centre) * gain);
    }
}

#[inline(always)]
fn copy_column<E: Float, T: Float>(
    y: ArrayView2<'_, E>,
    rows: &Rows,
    scaling: Scaling,
    out: &mut [T],
) {
    let y = y.column(0);
    if let (Rows::Range(range), Some(y)) = (rows, y.to_slice()) {
        // A pass asks for the next run of targets next.
        for line in y[range.end..]
            .chunks(CACHE_LINE / size_of::<E>())
            .take(range.len() * size_of::<E>() / CACHE_LINE)
        {
            prefetch(line.as_ptr(), 0);
        }
        for (out, value) in out.iter_mut().zip(&y[range.clone()]) {
            *out = T::of(scaling.apply(value.wide()));
        }
    } else {
        for (position, out) in out[..rows.len()].iter_mut().enumerate() {
            *out = T::of(scaling.apply(y[rows.at(position)].wide()));
        }
    }
}
