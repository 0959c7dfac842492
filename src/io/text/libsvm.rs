//! LIBSVM text: on each line a label, and then `index:value` for each value that is not 0.

use std::ops::Range;
use std::path::PathBuf;

use ndarray::{Array1, Array2, Axis};

use super::{Chunk, Parser, Text, lines_in};
use crate::data::{Data, Entries, Features, MAX_SPARSE_COLUMNS, NameList, Names, Source, Sparse};
use crate::error::{Error, Result};
use crate::io::cell::{date, digits};
use crate::io::store::{Filling, Store};
use crate::memory::Budget;

pub(in crate::io) struct Libsvm(pub Text);

/// Some rows, with their indices as they stand in the file.
#[derive(Default)]
pub(in crate::io) struct SparseRows {
    /// NaN for a row that has none.
    pub labels: Vec<f64>,
    /// Where each row's entries end.
    ends: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
    /// The least index and the greatest.
    range: Option<(u32, u32)>,
    /// The first line that cannot be read: a place in it, and what to tell.
    fault: Option<(usize, String)>,
}

impl SparseRows {
    /// The matrix whose column for each index is given by `place`, which must keep their order.
    pub fn to_matrix(
        &self,
        columns: usize,
        mut place: impl FnMut(u32) -> Option<u32>,
    ) -> Sparse<'static> {
        let (mut starts, mut indices, mut values, mut start) = (vec![0], Vec::new(), Vec::new(), 0);
        for &end in &self.ends {
            for (&index, &value) in self.indices[start..end].iter().zip(&self.values[start..end]) {
                if let Some(column) = place(index) {
                    indices.push(column);
                    values.push(value);
                }
            }
            starts.push(indices.len());
            start = end;
        }
        Sparse { columns, starts: starts.into(), indices: indices.into(), values: values.into() }
    }
}

struct Reading {
    path: PathBuf,
    /// The least index allowed.
    base: u32,
    needs_labels: bool,
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

/// The bytes up to the next blank or the end of the line.
fn word(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .position(|byte| byte.is_ascii_whitespace() || *byte == b'#')
        .unwrap_or(text.len())]
}

/// The `index:value` that `text` starts with, and its length.
#[inline(always)]
fn entry(text: &[u8]) -> Option<(u64, f64, usize)> {
    let (mut at, mut index) = if text.len() >= 8 { digits::eight(text) } else { (0, 0) };
    while let digit @ 0..=9 = text.get(at)?.wrapping_sub(b'0') {
        (index, at) = (index.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
    }
    let (value, length) = digits::leading_number(text[at..].strip_prefix(b":")?, Some(b'.'))?;
    let end = at + 1 + length;
    ((1..20).contains(&at) && text.get(end).is_none_or(|&byte| byte <= b' ' || byte == b'#'))
        .then_some((index, value, end))
}

impl Libsvm {
    /// Whether the first line that has more than a label goes on with `index:value`, and not every
    /// line is a number and a time of day.
    pub fn recognises(head: &[u8]) -> bool {
        let lines = head
            .split(|byte| b"\r\n".contains(byte))
            .map(|line| line.split(|&byte| byte == b'#').next().unwrap_or(line));
        let is_number_and_time = |line: &[u8]| {
            line.trim_ascii()
                .splitn(2, |&byte| is_blank(byte))
                .nth(1)
                .is_some_and(|rest| date::read(rest.trim_ascii()).is_some())
        };
        if lines.clone().filter(|line| !line.is_empty()).take(20).all(is_number_and_time) {
            return false;
        }
        let mut verdicts = lines.filter_map(|line| {
            let mut words = line
                .split(|&byte| is_blank(byte))
                .filter(|word| !word.is_empty() && !word.starts_with(b"qid:"));
            let first = words.next()?;
            let is_label = |word: &[u8]| {
                word.split(|&byte| byte == b',')
                    .all(|label| fast_float2::parse::<f64, _>(label).is_ok())
            };
            match (entry(first).is_some(), words.next()) {
                (true, second) => second.map(|second| entry(second).is_some()),
                (false, Some(second)) => Some(is_label(first) && entry(second).is_some()),
                (false, None) => fast_float2::parse::<f64, _>(first).is_err().then_some(false),
            }
        });
        verdicts.next().unwrap_or_else(|| entry(head.trim_ascii_start()).is_some())
    }

    /// Hands the rows to `sink` in order, with the share of the file that is then done. No index may
    /// be below `base`.
    pub fn read(
        self,
        base: usize,
        needs_labels: bool,
        sink: &mut dyn FnMut(&mut SparseRows, f64) -> Result<()>,
    ) -> Result<()> {
        let path = self.0.path.clone();
        self.0.parse(&mut Reading { path, base: base as u32, needs_labels }, |_, rows, progress| {
            if rows.labels.is_empty() { Ok(()) } else { sink(rows, progress) }
        })
    }

    /// Parses the whole file. Without a given `base`, indices count from 1 unless one is 0.
    pub fn load(self, base: Option<usize>, budget: Budget) -> Result<impl Source + use<>> {
        let path = self.0.path.clone();
        let [mut starts, mut labels] = [Filling::new(budget, 8)?, Filling::new(budget, 8)?];
        let [mut indices, mut values] = [Filling::new(budget, 4)?, Filling::new(budget, 2)?];
        let (mut stored, mut range) = (0, None);
        starts.push(&[0usize], 0.0)?;
        self.read(base.unwrap_or(0), true, &mut |rows, progress| {
            rows.ends.iter_mut().for_each(|end| *end += stored);
            // Most files count from 1. The others are put right at the end.
            rows.indices.iter_mut().for_each(|index| *index = index.wrapping_sub(1));
            (stored, range) = (stored + rows.indices.len(), widen(range, rows.range));
            starts.push(&rows.ends, progress)?;
            labels.push(&rows.labels, progress)?;
            indices.push(&rows.indices, progress)?;
            values.push(&rows.values, progress)
        })?;
        let (least, greatest) = range.ok_or_else(|| {
            Error::file(path, "it has no index:value at all; a fit needs a feature")
        })?;
        let base = base.unwrap_or(usize::from(least > 0));
        if base == 0 {
            indices.rewrite(1, |block: &mut [u32]| {
                block.iter_mut().map(|index| *index = index.wrapping_add(1)).count()
            })?;
        }
        let names = Names::new(NameList::indices(base, greatest as usize + 1 - base), "label");
        Ok(Parsed {
            starts: starts.finish(),
            labels: labels.finish(),
            indices: indices.finish(),
            values: values.finish(),
            names,
        })
    }
}

fn widen(range: Option<(u32, u32)>, other: Option<(u32, u32)>) -> Option<(u32, u32)> {
    range.into_iter().chain(other).reduce(|(a, b), (c, d)| (a.min(c), b.max(d)))
}

impl Reading {
    /// Reads the line that `text` starts with, and returns what follows it.
    #[inline(always)]
    fn line<'t>(&self, mut text: &'t [u8], out: &mut SparseRows) -> Result<&'t [u8], String> {
        let (first, mut label) = (out.indices.len(), None);
        let shown =
            |text: &[u8]| String::from_utf8_lossy(word(text)).chars().take(60).collect::<String>();
        loop {
            if let Some((index, value, length)) = entry(text) {
                if !(self.base.into()..MAX_SPARSE_COLUMNS as u64).contains(&index) {
                    return Err(format!(
                        "holds {:?}; correct it, since indices run from {} to below {MAX_SPARSE_COLUMNS}",
                        shown(text),
                        self.base
                    ));
                }
                out.indices.push(index as u32);
                out.values.push(value);
                text = &text[length + usize::from(text.get(length) == Some(&b' '))..];
                continue;
            }
            let length = match text {
                [] | [b'\n' | b'\r', ..] => break,
                [b'#', ..] => memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()),
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                [b'q', b'i', b'd', b':', ..] => word(text).len(),
                _ if label.is_some() || out.indices.len() > first => {
                    return Err(format!(
                        "holds {:?}, which is not an index and a finite value, as in 7:0.5; correct it",
                        shown(text)
                    ));
                }
                _ => {
                    let value =
                        fast_float2::parse(word(text)).ok().filter(|label: &f64| label.is_finite());
                    label = Some(value.ok_or_else(|| {
                        format!(
                            "has the label {:?}; give each line one label, a finite number",
                            shown(text)
                        )
                    })?);
                    word(text).len()
                }
            };
            text = &text[length..];
        }
        let (indices, values) = (&mut out.indices[first..], &mut out.values[first..]);
        if !indices.is_sorted_by(|a, b| a < b) {
            let mut entries: Vec<_> = indices.iter().copied().zip(values.iter().copied()).collect();
            entries.sort_by_key(|&(index, _)| index);
            if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
                return Err(format!("has the index {} twice; keep one, or add them up", pair[0].0));
            }
            entries.into_iter().enumerate().for_each(|(k, entry)| (indices[k], values[k]) = entry);
        }
        if label.is_none() && !indices.is_empty() && self.needs_labels {
            return Err("has no label; put one before its first index:value".into());
        }
        if label.is_some() || !indices.is_empty() {
            out.range = widen(out.range, indices.first().copied().zip(indices.last().copied()));
            out.labels.push(label.unwrap_or(f64::NAN));
            out.ends.push(out.indices.len());
        }
        Ok(text.get(1..).unwrap_or_default())
    }
}

impl Parser for Reading {
    type Parsed = SparseRows;

    fn parse(&self, chunk: Chunk<'_>, out: &mut SparseRows) -> usize {
        out.labels.clear();
        out.ends.clear();
        out.indices.clear();
        out.values.clear();
        (out.range, out.fault) = (None, None);
        let mut rest = chunk.text;
        while !rest.is_empty() && out.fault.is_none() {
            match self.line(rest, out) {
                Ok(after) => rest = after,
                Err(problem) => out.fault = Some((chunk.text.len() - rest.len(), problem)),
            }
        }
        chunk.text.len()
    }

    fn check(&mut self, chunk: Chunk<'_>, rows: &SparseRows, line: usize) -> Result<()> {
        let Some((offset, problem)) = &rows.fault else { return Ok(()) };
        Err(Error::file(
            &self.path,
            format!("line {} {problem}", line + lines_in(&chunk.text[..*offset])),
        ))
    }
}

/// A whole file's rows.
struct Parsed {
    starts: Store,
    labels: Store,
    indices: Store,
    values: Store,
    names: Names,
}

impl Source for Parsed {
    fn rows(&self) -> usize {
        self.labels.len() / size_of::<f64>()
    }

    fn names(&self) -> &Names {
        &self.names
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        // Should the store fail, reading will say so.
        let start =
            |row: usize| self.starts.items::<usize>(row..row + 1).map_or(0, |start| start[0]);
        16 * rows.len() + 12 * start(rows.end).saturating_sub(start(rows.start))
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        let mut starts = self.starts.items::<usize>(rows.start..rows.end + 1)?;
        let entries = starts[0]..starts[rows.len()];
        if entries.start > 0 {
            starts.to_mut().iter_mut().for_each(|start| *start -= entries.start);
        }
        let (indices, values) =
            (self.indices.items(entries.clone())?, Entries::F64(self.values.items(entries)?));
        let y: Array2<f64> =
            Array1::from(self.labels.items(rows)?.into_owned()).insert_axis(Axis(1));
        Ok(Data {
            x: Features::from(Sparse {
                columns: self.names.features.len(),
                starts,
                indices,
                values,
            }),
            y: y.into(),
            names: self.names.clone(),
        })
    }
}
