//! Writing predictions and synthetic data.

use std::io::{self, Write};
use std::ops::Range;

use npyz::WriterBuilder;
use rayon::prelude::*;

use super::table::Table;
use crate::data::{Names, Synthetic};
use crate::error::Error;
use crate::model::Model;
use crate::parallel::pieces;

/// A file format for synthetic data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Text, with the header `c1`, `c2`, …
    Csv,
    /// Little-endian `f32`, by rows.
    Npy,
}

/// The values that one thread turns into bytes at a time.
const CHUNK_VALUES: usize = 1 << 16;

/// Makes the bytes for chunks of rows in parallel and writes them in order, in bounded memory.
/// `written` is told the rows done so far, and can stop the work with an error.
fn write_rows(
    out: &mut dyn Write,
    (rows, width): (usize, usize),
    bytes_of: impl Fn(Range<usize>) -> io::Result<Vec<u8>> + Sync,
    written: &mut dyn FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let chunk = CHUNK_VALUES.div_ceil(width).next_multiple_of(32);
    for batch in pieces(0..rows, chunk * 8 * rayon::current_num_threads()) {
        let chunks: Vec<_> = pieces(batch.clone(), chunk).collect();
        for bytes in chunks.into_par_iter().map(&bytes_of).collect::<Vec<_>>() {
            out.write_all(&bytes?)?;
        }
        written(batch.end)?;
    }
    Ok(())
}

/// A CSV cell that a spreadsheet shows as this text. One that it would run as a formula gets a
/// leading apostrophe.
pub(super) fn text_cell(text: &str) -> String {
    let formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let text = if formula { format!("'{text}") } else { text.to_owned() };
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}

/// Writes CSV with a row for each of the table's: `prediction`, then `probability_<class>` for each
/// class that has one. A row that has no prediction has empty cells.
///
/// # Errors
/// If `out` or `written`, which is told the rows done so far, fails. A failure of
/// [`Table::predict`] is wrapped.
pub fn write_predictions(
    out: &mut dyn Write,
    model: &Model,
    table: Table,
    warnings: &mut Vec<String>,
    written: &mut dyn FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let classes = model.classes();
    let (outputs, chances) =
        (model.intercepts().len(), if model.loss().has_probabilities() { classes } else { &[] });
    let headings: String = chances
        .iter()
        .map(|class| format!(",{}", text_cell(&format!("probability_{}", class.name))))
        .collect();
    let names: Vec<String> = classes.iter().map(|class| text_cell(&class.name)).collect();
    let bytes_of = |hypothesis: &[f64]| {
        let (mut text, mut digits) =
            (String::with_capacity(48 * hypothesis.len()), zmij::Buffer::new());
        let mut probabilities = vec![0.0; hypothesis.len() / outputs * chances.len()];
        if !chances.is_empty() {
            model.write_probabilities(hypothesis, &mut probabilities);
        }
        for (row, z) in hypothesis.chunks(outputs).enumerate() {
            match names.get(Model::class_index(z)) {
                // Readers skip a line with nothing on it.
                _ if z[0].is_nan() && chances.is_empty() => text.push_str("\"\""),
                _ if z[0].is_nan() => text.extend(chances.iter().map(|_| ',')),
                None => text.push_str(digits.format(model.loss().mean(z[0]))),
                Some(name) if chances.is_empty() => text.push_str(name),
                Some(name) => {
                    text.push_str(name);
                    probabilities[row * chances.len()..][..chances.len()]
                        .iter()
                        .for_each(|&probability| text.extend([",", digits.format(probability)]));
                }
            }
            text.push('\n');
        }
        text.into_bytes()
    };
    write_answers(
        out,
        (&format!("prediction{headings}"), outputs),
        |sink| table.predict(model, warnings, sink),
        bytes_of,
        written,
    )
}

/// Writes a `header`, and the `bytes_of` the rows of this many `outputs` that `produce` hands its sink.
pub(super) fn write_answers(
    out: &mut dyn Write,
    (header, outputs): (&str, usize),
    produce: impl FnOnce(&mut dyn FnMut(&[f64]) -> Result<(), Error>) -> Result<(), Error>,
    bytes_of: impl Fn(&[f64]) -> Vec<u8> + Sync,
    written: &mut dyn FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    // Nothing is written until there is much to write, so that most faults leave no partial output.
    let (mut header, mut done) = (Some(format!("{header}\n")), 0);
    let mut flush = |waiting: &mut Vec<f64>| {
        out.write_all(header.take().unwrap_or_default().as_bytes())?;
        write_rows(
            out,
            (waiting.len() / outputs, 16 * outputs),
            |rows| Ok(bytes_of(&waiting[rows.start * outputs..rows.end * outputs])),
            &mut |_| Ok(()),
        )?;
        done += std::mem::take(waiting).len() / outputs;
        written(done)
    };
    let (mut waiting, mut failure) = (Vec::new(), Ok(()));
    let read = produce(&mut |answers| {
        waiting.extend_from_slice(answers);
        if waiting.len() >= 1 << 17 {
            failure = flush(&mut waiting);
        }
        failure.as_ref().map(drop).map_err(|error| Error::Data(error.to_string()))
    });
    failure.and(read.map_err(io::Error::other)).and_then(|()| flush(&mut waiting))
}

/// Generates and writes the data a piece at a time, with the target in the last column.
///
/// # Errors
/// If a setting is out of range, or `out` or `written`, which is told the rows done so far, fails.
pub fn write_synthetic(
    out: &mut dyn Write,
    synthetic: &Synthetic,
    format: Format,
    written: &mut dyn FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let recipe = synthetic.recipe().map_err(io::Error::other)?;
    let (rows, width) = (synthetic.rows, synthetic.columns + 1);
    match format {
        Format::Csv => {
            writeln!(out, "{}", (0..width).map(Names::of_column).collect::<Vec<_>>().join(","))?
        }
        Format::Npy => {
            let dtype = npyz::DType::Plain("<f4".parse().map_err(io::Error::other)?);
            let header = npyz::WriteOptions::new_header_only().dtype(dtype);
            header.shape(&[rows as u64, width as u64]).writer(&mut *out).write_header_only()?;
        }
    }
    let bytes_of = |rows: Range<usize>| {
        let (x, y) = recipe.generate(rows).map_err(io::Error::other)?;
        let mut bytes = Vec::with_capacity(4 * (x.len() + y.len()));
        for (row, target) in x.outer_iter().zip(y) {
            let row = row.to_slice().expect("made in standard layout");
            if format == Format::Npy {
                bytes.extend(row.iter().flat_map(|value| value.to_le_bytes()));
                bytes.extend(target.to_le_bytes());
            } else {
                let mut digits = zmij::Buffer::new();
                for &value in row {
                    bytes.extend_from_slice(digits.format(value).as_bytes());
                    bytes.push(b',');
                }
                writeln!(bytes, "{target}")?;
            }
        }
        Ok(bytes)
    };
    write_rows(out, (rows, width), bytes_of, written)
}
