//! Fuzzy rules in files, and on tables.

use std::io::{self, Write};
use std::path::Path;

use super::applying::Batch;
use super::recoding::Wanted;
use super::table::Table;
use super::write::{text_cell, write_answers};
use super::{read_text, write_atomically};
use crate::data::NameList;
use crate::error::{Error, Result};
use crate::fuzzy::System;

impl System {
    /// Reads an FLL file.
    ///
    /// # Errors
    /// If it cannot be read, or has a fault or something unsupported. The error gives the line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_text(path.as_ref())?.parse().map_err(|error| Error::file(path.as_ref(), error))
    }

    /// Writes an FLL file, atomically.
    ///
    /// # Errors
    /// If the file cannot be written. Whatever was there is then unchanged.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_atomically(path.as_ref(), |out| write!(out, "{self}"))
    }
}

impl Table {
    /// Hands `sink` the outputs of `system`, row after row and in bounded memory. They are NaN for a row
    /// with a gap. Inputs are found as by [`System::columns`], and other columns may hold anything.
    ///
    /// # Errors
    /// If a column is missing, a cell is not a number, or `sink` fails.
    pub fn infer(
        self,
        system: &System,
        warnings: &mut Vec<String>,
        sink: &mut dyn FnMut(&[f64]) -> Result<()>,
    ) -> Result<()> {
        let inputs: NameList = match system.columns(self.names()) {
            Ok(columns) if self.columns.has_header => {
                columns.into_iter().map(|column| &self.names()[column]).into()
            }
            Err(error) if self.columns.has_header => return Err(self.columns.error(error)),
            Err(_) if !self.names().is_empty() => {
                let (columns, inputs) = (self.names().len(), system.inputs().len());
                return Err(self.columns.error(format!("it has no header, and {columns} columns for {inputs} inputs; name the columns, or give just the inputs in their order")));
            }
            _ => system.inputs().iter().map(|input| &input.name).into(),
        };
        let outputs = system.outputs();
        let (mut rows, mut defaulted) = (0, vec![0; outputs.len()]);
        let wanted = Wanted {
            inputs: &inputs,
            encodings: None,
            target: "",
            classes: &[],
            for_gaps: "fill those in",
        };
        self.visit(wanted, None, &[], warnings, &mut |batch: Batch<'_>| {
            rows += batch.rows();
            batch.answer(outputs.len(), sink, |own| {
                let inference = system.evaluate(batch.x.slice(own))?;
                defaulted
                    .iter_mut()
                    .zip(inference.defaulted)
                    .for_each(|(total, count)| *total += count);
                Ok(inference.values)
            })
        })?;
        for (output, count) in outputs.iter().zip(defaulted).filter(|&(_, count)| count > 0) {
            let (name, default) =
                (&output.variable.name, output.default.to_string().to_lowercase());
            warnings.push(format!("no rule fires for {name} in {count} of {rows} rows, which get its default, {default}; widen the terms, or add rules"));
        }
        Ok(())
    }
}

/// Writes CSV with a column for each output of `system`, and a row for each of the table's.
///
/// # Errors
/// If `out` or `written`, which is told the rows done so far, fails. A failure of [`Table::infer`] is wrapped.
pub fn write_inferences(
    out: &mut dyn Write,
    system: &System,
    table: Table,
    warnings: &mut Vec<String>,
    written: &mut dyn FnMut(usize) -> io::Result<()>,
) -> io::Result<()> {
    let headings: Vec<String> =
        system.outputs().iter().map(|output| text_cell(&output.variable.name)).collect();
    let bytes_of = |values: &[f64]| {
        let (mut text, mut digits) =
            (String::with_capacity(20 * values.len()), zmij::Buffer::new());
        for row in values.chunks(headings.len()) {
            row.iter().for_each(|&value| {
                text.extend([if value.is_nan() { "nan" } else { digits.format(value) }, ","])
            });
            text.pop();
            text.push('\n');
        }
        text.into_bytes()
    };
    write_answers(
        out,
        (&headings.join(","), headings.len()),
        |sink| table.infer(system, warnings, sink),
        bytes_of,
        written,
    )
}
