//! A matrix of numbers in a [`Store`]: an NPY file, or a table that has been parsed.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use bytemuck::Pod;
use ndarray::{Array2, ArrayView2, Axis, ShapeBuilder, Slice};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};
use rayon::prelude::*;

use super::input::unreadable;
use super::store::Store;
use crate::data::{Data, LABELS, Matrix, Names, Source, with_values};
use crate::error::{Error, Result};
use crate::memory::{Budget, zeros};

pub(super) struct Array {
    store: Store,
    path: PathBuf,
    /// Where the values start.
    start: usize,
    pub rows: usize,
    pub columns: usize,
    by_columns: bool,
    kind: TypeChar,
    size: usize,
    big_endian: bool,
}

impl Array {
    /// Rows of `columns` native `f64` values.
    pub fn of_rows(store: Store, columns: usize) -> Self {
        let (rows, big_endian) = (store.len() / (8 * columns), cfg!(target_endian = "big"));
        Self {
            store,
            path: std::env::temp_dir(),
            start: 0,
            rows,
            columns,
            by_columns: false,
            kind: TypeChar::Float,
            size: 8,
            big_endian,
        }
    }

    pub fn of_npy(store: Store, path: PathBuf) -> Result<Self> {
        let refuse = |problem: String| Error::file(&path, problem);
        let front: Cow<'_, [u8]> = store
            .values(0..store.len().min(1 << 16), usize::MAX)
            .map_err(|error| unreadable(&path, &error))?;
        let mut rest = &front[..];
        let header = NpyHeader::from_reader(&mut rest).map_err(|error| {
            refuse(format!("its NPY header cannot be read ({error}); save the array again"))
        })?;
        let unsupported = || {
            refuse(format!(
                "it holds {}, not real numbers of up to 64 bits; save it with astype(float)",
                header.dtype().descr()
            ))
        };
        let DType::Plain(dtype) = header.dtype() else { return Err(unsupported()) };
        let (kind, size) = match (dtype.type_char(), dtype.num_bytes()) {
            (kind @ TypeChar::Float, Some(size @ (2 | 4 | 8))) => (kind, size),
            (
                kind @ (TypeChar::Bool | TypeChar::Int | TypeChar::Uint),
                Some(size @ (1 | 2 | 4 | 8)),
            ) => (kind, size),
            _ => return Err(unsupported()),
        };
        let (rows, columns) = match *header.shape() {
            [rows] => (rows, 1),
            [rows, columns] => (rows, columns),
            ref other => {
                return Err(refuse(format!(
                    "its shape is {other:?}; reshape it to rows × columns"
                )));
            }
        };
        let (start, needed) = (front.len() - rest.len(), u128::from(rows) * u128::from(columns));
        if needed == 0 {
            return Err(refuse(format!(
                "it is empty, with {rows} rows and {columns} columns; save an array with values"
            )));
        }
        if needed.checked_mul(size as u128) != Some((store.len() - start) as u128) {
            return Err(refuse(format!(
                "its header promises {rows} × {columns} values of {size} bytes, but {} bytes follow; \
                 the file is cut short or damaged, so save it again",
                store.len() - start
            )));
        }
        let (by_columns, big_endian) =
            (header.order() == Order::Fortran, dtype.endianness() == Endianness::Big);
        drop(front);
        Ok(Self {
            store,
            path,
            start,
            rows: rows as usize,
            columns: columns as usize,
            by_columns,
            kind,
            size,
            big_endian,
        })
    }

    pub fn is_single_precision(&self) -> bool {
        self.kind == TypeChar::Float && self.size == size_of::<f32>()
    }

    fn is_native(&self) -> bool {
        self.kind == TypeChar::Float
            && self.size >= 4
            && self.big_endian == cfg!(target_endian = "big")
    }

    /// The memory that reading a row takes.
    fn bytes_a_row(&self) -> usize {
        self.columns * if self.is_native() { self.size } else { 3 * self.size.max(2) }
    }

    /// The rows to take at a time, on one way through them all. A small array is mapped whole. Otherwise a piece
    /// stays in cache, unless its columns would then be too short to be worth a read each. Those reads take
    /// twice as long as a mapping, so a larger array by columns is still mapped.
    pub fn piece_rows(&self, budget: Budget) -> usize {
        let (a_row, most) = (self.bytes_a_row(), budget.limit(96 << 20));
        let wanted = ((8 << 20) / a_row).max(if self.by_columns { 2048 } else { 64 });
        if self.rows * a_row
            <= if self.by_columns && self.is_native() { budget.limit(1 << 30) } else { most }
        {
            self.rows
        } else {
            wanted.min(most / a_row).clamp(1, 1 << 19)
        }
    }

    /// These rows. Native `f32` and `f64` stay as they are, and every other type becomes the
    /// narrowest of the two that holds it.
    pub fn read(&self, rows: Range<usize>) -> Result<Matrix<'_>> {
        let shape = (rows.len(), self.columns).set_f(self.by_columns);
        macro_rules! convert {
            ($from:ty => $to:expr) => {
                self.stored::<[u8; size_of::<$from>()]>(rows).map(|stored| {
                    let read = |bytes: &[u8; size_of::<$from>()]| {
                        if self.big_endian {
                            <$from>::from_be_bytes(*bytes)
                        } else {
                            <$from>::from_le_bytes(*bytes)
                        }
                    };
                    let values =
                        stored.par_iter().with_min_len(1 << 17).map(read).map($to).collect();
                    Array2::from_shape_vec(shape, values).expect("the length was checked").into()
                })
            };
        }
        macro_rules! native {
            ($float:ty) => {
                self.stored::<$float>(rows).map(|stored| match stored {
                    Cow::Borrowed(values) => ArrayView2::from_shape(shape, values)
                        .expect("the length was checked")
                        .into(),
                    Cow::Owned(values) => Array2::from_shape_vec(shape, values)
                        .expect("the length was checked")
                        .into(),
                })
            };
        }
        let matrix = match (self.kind, self.size) {
            (TypeChar::Float, 4) if self.is_native() => native!(f32),
            (TypeChar::Float, 8) if self.is_native() => native!(f64),
            (TypeChar::Float, 2) => convert!(half::f16 => f32::from),
            (TypeChar::Float, 4) => convert!(f32 => f32::from),
            (TypeChar::Float, _) => convert!(f64 => f64::from),
            (TypeChar::Int, 1) => convert!(i8 => f32::from),
            (TypeChar::Int, 2) => convert!(i16 => f32::from),
            (TypeChar::Int, 4) => convert!(i32 => f64::from),
            (TypeChar::Int, _) => convert!(i64 => |value| value as f64),
            (_, 1) => convert!(u8 => f32::from),
            (_, 2) => convert!(u16 => f32::from),
            (_, 4) => convert!(u32 => f64::from),
            _ => convert!(u64 => |value| value as f64),
        };
        self.check_unchanged()?;
        matrix.map_err(|error| unreadable(&self.path, &error))
    }

    /// See [`Store::check_unchanged`]. Mapped rows need this again after they have been used.
    pub fn check_unchanged(&self) -> Result<()> {
        self.store.check_unchanged(&self.path)
    }

    /// The values of these rows, in the array's own order.
    fn stored<T: Pod + Send>(&self, rows: Range<usize>) -> io::Result<Cow<'_, [T]>> {
        let place = |value: usize| self.start + value * self.size;
        if !self.by_columns || rows.len() == self.rows {
            return self.store.values(
                place(rows.start * self.columns)..place(rows.end * self.columns),
                self.start,
            );
        }
        let mut values = zeros(rows.len() * self.columns);
        let columns = values
            .par_chunks_mut(rows.len())
            .with_min_len((1 << 17) / rows.len().max(256))
            .enumerate();
        columns.try_for_each(|(column, out)| {
            self.store
                .copy_to(place(column * self.rows + rows.start), bytemuck::cast_slice_mut(out))
        })?;
        Ok(values.into())
    }
}

/// Some columns of an array as features, with a target.
pub(super) struct Labelled {
    pub array: Array,
    pub features: Vec<usize>,
    pub target: TargetColumn,
    /// Any other labels, each with its column.
    pub extras: Vec<(usize, usize)>,
    pub names: Names,
    /// For each row of the file that was left out, how many of the array's rows come before it.
    pub left_out: Vec<usize>,
}

pub(super) enum TargetColumn {
    Own(usize),
    Apart(Array),
}

impl Source for Labelled {
    fn rows(&self) -> usize {
        self.array.rows
    }

    fn names(&self) -> &Names {
        &self.names
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        // This is asked often, and the ends tell nearly as much as all the columns would.
        let copies = if self.features[0] + self.features.len()
            == self.features[self.features.len() - 1] + 1
        {
            1
        } else {
            2
        };
        rows.len()
            * (copies * self.array.bytes_a_row()
                + if self.extras.is_empty() { 8 } else { 8 * LABELS })
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        let matrix = self.array.read(rows.clone())?;
        let y = match &self.target {
            TargetColumn::Own(column) => copy(&matrix, &[*column]),
            TargetColumn::Apart(array) => array.read(rows)?,
        };
        let extras: Vec<_> =
            self.extras.iter().map(|&(label, column)| (label, copy(&matrix, &[column]))).collect();
        let data = Data { x: select(matrix, &self.features).into(), y, names: self.names.clone() };
        extras.iter().try_fold(data, |data, (label, values)| data.with_column(*label, values))
    }

    fn check_unchanged(&self) -> Result<()> {
        if let TargetColumn::Apart(targets) = &self.target {
            targets.check_unchanged()?;
        }
        self.array.check_unchanged()
    }

    fn place(&self, row: usize) -> usize {
        row + self.left_out.partition_point(|&before| before <= row)
    }

    fn granule(&self) -> usize {
        if self.array.by_columns { 512 } else { (8192 / self.bytes_a_row()).max(1) }
    }
}

fn are_adjacent(columns: &[usize]) -> bool {
    columns.windows(2).all(|pair| pair[1] == pair[0] + 1)
}

/// Adjacent columns stay where they are. Any other choice is copied.
pub(super) fn select<'a>(mut matrix: Matrix<'a>, columns: &[usize]) -> Matrix<'a> {
    if !are_adjacent(columns) {
        return copy(&matrix, columns);
    }
    let run = Slice::from(columns[0]..columns[0] + columns.len());
    with_values!(&mut matrix, values => values.slice_axis_inplace(Axis(1), run));
    matrix
}

fn copy(matrix: &Matrix<'_>, columns: &[usize]) -> Matrix<'static> {
    const ROWS_A_TASK: usize = 1 << 14;
    with_values!(matrix, values => {
        let mut all = zeros(values.nrows() * columns.len());
        all.par_chunks_mut(ROWS_A_TASK * columns.len()).enumerate().for_each(|(task, out)| {
            for (row, out) in (task * ROWS_A_TASK..).zip(out.chunks_mut(columns.len())) {
                out.iter_mut().zip(columns).for_each(|(out, &column)| *out = values[[row, column]]);
            }
        });
        Array2::from_shape_vec((values.nrows(), columns.len()), all).expect("made in this shape").into()
    })
}
