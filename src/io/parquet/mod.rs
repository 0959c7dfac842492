//! Parquet files. Each column is decoded on a thread of its own, some rows at a time.

mod notes;

use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;
use rayon::prelude::*;

use self::notes::Notes;
use super::cell::{self, Habits, Kind, Mark, Seen, date};
use super::plan::{Column, Piece, Plan, Role, Sink};
use super::store::Store;
use super::table::Dialect;
use crate::data::Encoding;
use crate::error::{Error, Result};
use crate::parallel::pieces;

pub(super) struct Parquet {
    file: SerializedFileReader<Shared>,
    store: Arc<Store>,
    path: PathBuf,
    habits: Habits,
    pub names: Vec<String>,
    pub notes: Notes,
}

/// A store that threads read at their own offsets. A `File`'s clones would share one.
struct Shared(Arc<Store>);

struct Cursor(Arc<Store>, usize);

impl Length for Shared {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl ChunkReader for Shared {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, Cursor(self.0.clone(), start as usize)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.0.copy_to(start as usize, &mut bytes)?;
        Ok(bytes.into())
    }
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = out.len().min(self.0.len().saturating_sub(self.1));
        self.0.copy_to(self.1, &mut out[..length])?;
        self.1 += length;
        Ok(length)
    }
}

/// A cell, as its column's type has it.
#[derive(Clone, Copy)]
enum Value<'a> {
    Whole(i128),
    Real(f64),
    Truth(bool),
    Days(f64),
    Text(&'a [u8]),
}

/// What a column's stored integers or bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    /// With this many of them to 1.
    Decimal(f64),
    /// With this many of them to a day.
    Time(i64),
    Half,
}

impl Meaning {
    /// A duration, with this many `ticks` in a second, is a number of days.
    fn of(column: &ColumnDescriptor, ticks: Option<f64>) -> Self {
        use ConvertedType as Old;
        const SECONDS: i64 = 86_400;
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time) | LogicalType::Time(time)), _)
                if time.unit == TimeUnit::NANOS =>
            {
                Self::Time(1_000_000_000 * SECONDS)
            }
            (Some(LogicalType::Float16), _) => Self::Half,
            (_, Old::TIMESTAMP_MICROS | Old::TIME_MICROS) => Self::Time(1_000_000 * SECONDS),
            (_, Old::TIMESTAMP_MILLIS | Old::TIME_MILLIS) => Self::Time(1000 * SECONDS),
            (Some(LogicalType::Timestamp(time) | LogicalType::Time(time)), _) => {
                Self::Time(if time.unit == TimeUnit::MICROS { 1_000_000 } else { 1000 } * SECONDS)
            }
            (_, Old::DATE) => Self::Time(1),
            (_, Old::DECIMAL) => Self::Decimal(10f64.powi(column.type_scale())),
            (_, Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            _ => ticks.map_or(Self::Plain, |ticks| Self::Decimal(ticks * SECONDS as f64)),
        }
    }

    #[inline(always)]
    fn integer(self, signed: i64, unsigned: u64) -> Value<'static> {
        match self {
            Self::Unsigned => Value::Whole(unsigned.into()),
            Self::Decimal(one) => Value::Real(signed as f64 / one),
            Self::Time(a_day) => Value::Days(
                signed.div_euclid(a_day) as f64 + signed.rem_euclid(a_day) as f64 / a_day as f64,
            ),
            _ => Value::Whole(signed.into()),
        }
    }

    #[inline(always)]
    fn bytes(self, bytes: &[u8]) -> Value<'_> {
        match (self, bytes) {
            (Self::Half, &[low, high]) => Value::Real(half::f16::from_le_bytes([low, high]).into()),
            // Big-endian, in two's complement.
            (Self::Decimal(one), [first, rest @ ..]) => Value::Real(
                rest.iter()
                    .fold(f64::from(*first as i8), |sum, &byte| 256.0 * sum + f64::from(byte))
                    / one,
            ),
            _ => Value::Text(bytes.trim_ascii()),
        }
    }
}

/// One column's share of a piece.
struct Intake<'a> {
    about: &'a ColumnDescriptor,
    column: &'a mut Column,
    seen: &'a mut Seen,
    out: &'a mut Vec<f64>,
    habits: Habits,
    /// The rows of the file before these.
    before: usize,
}

impl Parquet {
    pub fn new(store: Store, path: PathBuf, dialect: &Dialect) -> Result<Self> {
        let store = Arc::new(store);
        let file = guarded(|| SerializedFileReader::new(Shared(store.clone())).map_err(damaged))
            .map_err(|problem| Error::file(&path, problem))?;
        let columns = file.metadata().file_metadata().schema_descr().columns();
        // A list is named without the levels that the format puts inside it.
        let name = |column: &Arc<ColumnDescriptor>| {
            if column.max_rep_level() > 0 {
                column.path().parts()[0].clone()
            } else {
                column.path().string()
            }
        };
        let names: Vec<_> =
            columns.iter().map(|column| cell::normalise(&name(column)).into_owned()).collect();
        let habits = Habits {
            mark: dialect.decimal.map_or(Mark::LikelyPoint, Mark::Known),
            mark_is_given: dialect.decimal.is_some(),
            dates: dialect.dates,
            has_commas: false,
        };
        let notes = guarded(|| Ok(Notes::of(file.metadata().file_metadata(), &names)))
            .map_err(|problem| Error::file(&path, problem))?;
        Ok(Self { file, store, path, habits, names, notes })
    }

    fn describe(&self, index: usize) -> (Arc<ColumnDescriptor>, Meaning) {
        let about = self.file.metadata().file_metadata().schema_descr().column(index);
        let meaning = Meaning::of(&about, self.notes.ticks[index]);
        (about, meaning)
    }

    /// Whether the column at `index` holds f32 values.
    pub fn is_single_precision(&self, index: usize) -> bool {
        self.describe(index).0.physical_type() == Type::FLOAT
    }

    /// Refuses a column whose type cannot be read, or cannot have the unit that a model gives it.
    fn check(&self, column: &Column) -> Result<(), String> {
        let Some(index) = column.index else { return Ok(()) };
        let (about, meaning) = self.describe(index);
        let refuse = |problem: &str| Err(format!("column {} {problem}", column.name));
        if about.max_rep_level() > 0 {
            return refuse("holds lists; leave it out with --ignore, or spread it over columns");
        }
        if about.physical_type() == Type::FIXED_LEN_BYTE_ARRAY && matches!(meaning, Meaning::Plain)
        {
            return refuse(
                "holds binary data; leave it out with --ignore, or save it as numbers or text",
            );
        }
        // 0.05 could be either of two percentages, and a duration is read as days.
        if let Role::Fixed(Some(Encoding::Number { unit: Some(unit), .. })) = &column.role
            && ((unit == "%" && about.physical_type() != Type::BYTE_ARRAY)
                || (self.notes.ticks[index].is_some() && !unit.starts_with("day")))
        {
            return refuse(&format!(
                "has the unit {unit:?} in the model, but not here; give it as text with that unit"
            ));
        }
        Ok(())
    }

    /// Decodes the columns of `plan`, and hands the rows to `sink` in order.
    pub fn read(self, plan: &mut Plan, sink: &mut Sink<'_>) -> Result<()> {
        let result = self.read_row_groups(plan, sink);
        self.store.check_unchanged(&self.path).and(result)
    }

    fn read_row_groups(&self, plan: &mut Plan, sink: &mut Sink<'_>) -> Result<()> {
        let (about, width) = (self.file.metadata().file_metadata(), plan.columns.len());
        let failed = |problem| Error::file(&self.path, problem);
        plan.columns.iter().try_for_each(|column| self.check(column)).map_err(failed)?;
        let (mut piece, mut columns, mut done) = (Piece::default(), vec![Vec::new(); width], 0);
        for group in 0..self.file.num_row_groups() {
            let open = || {
                let group = self.file.get_row_group(group).map_err(damaged)?;
                let reader = |column: &Column| {
                    column
                        .index
                        .map(|index| Ok((group.get_column_reader(index)?, self.describe(index))))
                        .transpose()
                };
                Ok((
                    group.metadata().num_rows().max(0) as usize,
                    plan.columns
                        .iter()
                        .map(reader)
                        .collect::<Result<Vec<_>, _>>()
                        .map_err(damaged)?,
                ))
            };
            let (rows, mut readers) = guarded(open).map_err(failed)?;
            for rows in
                pieces(0..rows, ((1 << 18) / width).clamp(64, 1 << 14)).map(|rows| rows.len())
            {
                piece.clear(width);
                let tasks = (&mut readers, &mut plan.columns, &mut piece.seen, &mut columns)
                    .into_par_iter()
                    .map(|(reader, column, seen, out)| {
                        out.clear();
                        match reader {
                            Some((reader, (about, meaning))) => guarded(|| {
                                Intake {
                                    about,
                                    column,
                                    seen,
                                    out,
                                    habits: self.habits,
                                    before: done,
                                }
                                .decode(reader, *meaning, rows)
                            })?,
                            None => out.resize(rows, 0.0),
                        }
                        Ok(out.iter().fold(false, |any, value| any | value.is_nan()))
                    });
                for has_gaps in tasks.collect::<Vec<Result<bool, String>>>() {
                    piece.has_gaps |= has_gaps.map_err(failed)?;
                }
                piece.values.resize(rows * width, 0.0);
                piece.values.par_chunks_mut(64 * width).enumerate().for_each(|(part, out)| {
                    for (slot, column) in columns.iter().enumerate() {
                        out[slot..]
                            .iter_mut()
                            .step_by(width)
                            .zip(&column[64 * part..])
                            .for_each(|(out, value)| *out = *value);
                    }
                });
                done += rows;
                piece.progress = done as f64 / about.num_rows().max(done as i64) as f64;
                sink(plan, &mut piece)?;
            }
        }
        Ok(())
    }
}

fn damaged(error: ParquetError) -> String {
    format!("it cannot be read as Parquet ({error}); if it is cut short or damaged, save it again")
}

/// Runs `work`. The decoders panic on some damaged files.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    result.unwrap_or_else(|_| {
        Err(damaged(ParquetError::General("its data contradicts itself".into())))
    })
}

impl Intake<'_> {
    fn decode(
        self,
        reader: &mut ColumnReader,
        meaning: Meaning,
        rows: usize,
    ) -> Result<(), String> {
        let shape = (rows, self.about.max_def_level());
        match reader {
            ColumnReader::BoolColumnReader(reader) => {
                self.take(reader, shape, |&value| Value::Truth(value))
            }
            ColumnReader::Int32ColumnReader(reader) => self
                .take(reader, shape, |&value| meaning.integer(value.into(), (value as u32).into())),
            ColumnReader::Int64ColumnReader(reader) => {
                self.take(reader, shape, |&value| meaning.integer(value, value as u64))
            }
            ColumnReader::Int96ColumnReader(reader) => self.take(reader, shape, |value| {
                Meaning::Time(86_400_000_000).integer(value.to_micros(), 0)
            }),
            ColumnReader::FloatColumnReader(reader) => {
                self.take(reader, shape, |&value| Value::Real(value.into()))
            }
            ColumnReader::DoubleColumnReader(reader) => {
                self.take(reader, shape, |&value| Value::Real(value))
            }
            ColumnReader::ByteArrayColumnReader(reader) => {
                self.take(reader, shape, |value| meaning.bytes(value.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.take(reader, shape, |value| meaning.bytes(value.data()))
            }
        }
    }

    /// Reads `rows` cells. Those whose definition level is not `defined` are null.
    fn take<T: DataType>(
        mut self,
        reader: &mut ColumnReaderImpl<T>,
        (rows, defined): (usize, i16),
        value_of: impl Fn(&T::T) -> Value<'_>,
    ) -> Result<(), String> {
        let (mut levels, mut stored) = (Vec::with_capacity(rows), Vec::with_capacity(rows));
        if reader.read_records(rows, Some(&mut levels), None, &mut stored).map_err(damaged)?.0
            != rows
        {
            return Err(damaged(ParquetError::EOF(format!(
                "column {} ends early",
                self.column.name
            ))));
        }
        if self.column.kind == Kind::Unknown {
            self.decide(stored.iter().map(&value_of))?;
        }
        let (mut values, mut spelled) = (stored.iter().map(value_of), Vec::new());
        levels.resize(rows, defined);
        for (row, level) in levels.into_iter().enumerate() {
            let number = match if level == defined { values.next() } else { None } {
                None => f64::NAN,
                Some(value) => self.number(value, &mut spelled).map_err(|problem| {
                    format!("row {}, column {} {problem}", self.before + row + 1, self.column.name)
                })?,
            };
            self.out.push(number);
        }
        Ok(())
    }

    fn decide<'v>(&mut self, values: impl Iterator<Item = Value<'v>>) -> Result<(), String> {
        let is_filled = |value: &Value<'_>| {
            !matches!(value, Value::Text(text) if cell::is_gap_among_numbers(text))
                && !matches!(value, Value::Real(real) if real.is_nan())
        };
        let mut filled = values.filter(is_filled).take(1000).peekable();
        self.column.kind = match (filled.peek(), &self.column.role) {
            (None, _) => Kind::Unknown,
            (Some(Value::Text(_)), _) => {
                let cells: Vec<&[u8]> = filled
                    .filter_map(
                        |value| if let Value::Text(text) = value { Some(text) } else { None },
                    )
                    .collect();
                self.column.decide(&cells, self.habits);
                return Ok(());
            }
            (Some(value), Role::Fixed(encoding))
                if matches!(value, Value::Days(_))
                    != matches!(encoding, Some(Encoding::Date { .. })) =>
            {
                return Err(format!(
                    "column {} holds dates in one of the model and this file, and numbers in the other; give it the type that it was fitted with",
                    self.column.name
                ));
            }
            (Some(Value::Truth(_)), Role::Target) => Kind::Text,
            (Some(Value::Truth(_)), _) => Kind::Boolean,
            (Some(Value::Days(_)), _) => Kind::Date(None),
            _ => Kind::NUMBER,
        };
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, value: Value<'_>, spelled: &mut Vec<u8>) -> Result<f64, String> {
        let kind = &self.column.kind;
        let text = match (value, kind) {
            (Value::Text(text), _) => text,
            (_, Kind::Unused) => return Ok(0.0),
            (_, Kind::Text) => {
                spelled.clear();
                let _ = match value {
                    Value::Whole(whole) => write!(spelled, "{whole}"),
                    Value::Truth(truth) => write!(spelled, "{truth}"),
                    Value::Days(days) => write!(spelled, "{}", date::spell(days)),
                    Value::Real(real) => {
                        match (self.about.physical_type(), self.about.type_scale()) {
                            (Type::FLOAT, _) => write!(spelled, "{}", real as f32),
                            (_, places @ 1..=38) => write!(spelled, "{real:.*}", places as usize),
                            _ => write!(spelled, "{real}"),
                        }
                    }
                    Value::Text(_) => Ok(()),
                };
                spelled
            }
            (Value::Real(real), _) if real.is_infinite() => {
                return Err(format!(
                    "holds {real}, which is not a finite number; correct it or remove the row"
                ));
            }
            (Value::Real(number) | Value::Days(number), _) => return Ok(number),
            (Value::Whole(whole), _) => {
                return Ok(i64::try_from(whole).map_or(whole as u64 as f64, |whole| whole as f64));
            }
            (Value::Truth(truth), _) => return Ok(truth.into()),
        };
        kind.read(text, self.seen).map_err(|problem| self.column.complain(text, problem))
    }
}
