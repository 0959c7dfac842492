//! Delimited text, parsed into rows of numbers.

mod row;

use std::path::PathBuf;

use self::row::{Fault, Line};
use super::cells::{BLANKS, Cells};
use super::layout::{self, Layout, Row};
use super::{Chunk, Parser, Text, footer, lines_in};
use crate::error::{Error, Result};
use crate::io::cell::number::Decimal;
use crate::io::cell::{self, Habits, Kind, Mark, Problem};
use crate::io::plan::{Piece, Plan, Sink};
use crate::io::table::Dialect;

/// The rows that the kinds of the columns are judged by.
const SAMPLE_ROWS: usize = 1000;

pub(in crate::io) struct Csv {
    text: Text,
    delimiter: u8,
    habits: Habits,
    pub names: Vec<String>,
    pub has_header: bool,
    header: Vec<u8>,
    skipped: Option<String>,
}

impl Csv {
    pub fn new(mut text: Text, dialect: &Dialect, expected: &[&str]) -> Result<Self> {
        let Layout { delimiter, names, has_header, body, skipped } =
            Layout::find(text.head().text, dialect, expected)
                .map_err(|problem| Error::file(&text.path, problem))?;
        let above = text.head().text[..body].trim_ascii_end();
        let is_telling = has_header
            && names.len() > 1
            && !names.iter().all(|name| cell::is_value(name.as_bytes()));
        let header = above
            .rsplit(|byte| b"\r\n".contains(byte))
            .next()
            .filter(|_| is_telling)
            .unwrap_or_default()
            .to_vec();
        text.skip(body);
        let mark = dialect.decimal.map_or_else(
            || find_mark(&layout::rows(text.head().text, 0, delimiter, 100), delimiter),
            Mark::Known,
        );
        let habits = Habits {
            mark,
            mark_is_given: dialect.decimal.is_some(),
            dates: dialect.dates,
            has_commas: delimiter == b',',
        };
        Ok(Self { text, delimiter, habits, names, has_header, header, skipped })
    }

    /// Parses the columns of `plan`, and hands the rows to `sink` in order.
    pub fn read(
        self,
        plan: &mut Plan,
        sink: &mut Sink<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let Self { text, delimiter, habits, names, header, skipped, .. } = self;
        warnings.extend(skipped);
        let mut reading = Reading {
            path: text.path.clone(),
            first_line: text.line,
            delimiter,
            habits,
            slots: vec![None; names.len()],
            header,
            plan,
            warnings,
        };
        let head = text.head();
        reading.decide(
            &head.text[..reading.footer(head).unwrap_or(head.text.len())],
            0,
            SAMPLE_ROWS,
        );
        // Rows of empty cells count only if another row follows.
        let mut blank_rows = 0;
        text.parse(&mut reading, |reading, Parsed { piece, blank_rows_at_end, .. }, progress| {
            if !piece.values.is_empty() {
                piece.insert_gaps(0, std::mem::take(&mut blank_rows));
                piece.progress = progress;
                sink(reading.plan, piece)?;
            }
            blank_rows += *blank_rows_at_end;
            Ok(())
        })?;
        warnings.extend((blank_rows > 0).then(|| {
            format!("the last {blank_rows} rows have only empty cells, and were left out")
        }));
        Ok(())
    }
}

/// The mark of the columns that do not show their own.
fn find_mark(rows: &[Row<'_>], delimiter: u8) -> Mark {
    let mut shown = [false; 2];
    for column in 0..rows.first().map_or(0, |row| row.cells.len()).min(200) {
        let cells = || {
            rows.iter().map(|row| row.cell(column)).filter(|cell| !cell::is_gap_among_numbers(cell))
        };
        if let Some(decimal) =
            cells().all(cell::is_number).then(|| cell::mark_of(cells())).flatten()
        {
            shown[decimal as usize] = true;
        }
    }
    match (shown, delimiter) {
        ([true, false], _) => Mark::Known(Decimal::Point),
        ([false, false], b';') | ([_, true], b',') | ([true, true], _) => Mark::Unknown,
        ([false, true], _) => Mark::Known(Decimal::Comma),
        ([false, false], _) => Mark::LikelyPoint,
    }
}

struct Reading<'a> {
    path: PathBuf,
    first_line: usize,
    delimiter: u8,
    habits: Habits,
    /// For each of the file's columns, how it is read, if it is.
    slots: Vec<Option<Slot>>,
    /// The header's line, which files that were joined repeat. Empty if it could be a row of data.
    header: Vec<u8>,
    plan: &'a mut Plan,
    warnings: &'a mut Vec<String>,
}

#[derive(Clone, Copy)]
struct Slot {
    /// Its place in the plan.
    place: usize,
    /// Whether it holds numbers with no unit, and their mark if that is known.
    is_plain: bool,
    mark: Option<u8>,
}

#[derive(Default)]
struct Parsed {
    piece: Piece,
    blank_rows_at_end: usize,
    /// Where a footer starts.
    footer: Option<usize>,
    /// The first row that cannot be read: where it starts, and why.
    fault: Option<(usize, Fault)>,
}

impl Reading<'_> {
    /// Settles the kinds of the columns that are still open by `count` rows from `start` on.
    fn decide(&mut self, text: &[u8], start: usize, count: usize) {
        let mut rows = layout::rows(text, start, self.delimiter, count);
        rows.retain(|row| self.aside(&text[row.start..]).is_none());
        for (slot, column) in self.plan.columns.iter_mut().enumerate() {
            let Some(index) = column.index else { continue };
            if column.kind == Kind::Unknown {
                column.decide(
                    &rows.iter().map(|row| row.cell(index)).collect::<Vec<_>>(),
                    self.habits,
                );
            }
            self.slots[index] = Some(Slot {
                place: slot,
                is_plain: matches!(column.kind, Kind::Number(_, None)),
                mark: column.kind.plain_mark().filter(|&mark| mark != self.delimiter),
            });
        }
    }

    /// Where the footer starts, if this chunk ends in one that is to be left out.
    fn footer(&self, chunk: Chunk<'_>) -> Option<usize> {
        (!self.plan.keeps_every_row).then(|| self.find_footer(chunk))?
    }

    fn find_footer(&self, chunk: Chunk<'_>) -> Option<usize> {
        chunk.is_last.then(|| footer::find(chunk.text, self.delimiter, self.slots.len()))?
    }

    fn describe(&self, fault: &Fault, line: usize) -> Error {
        let problem = match fault {
            Fault::Cell { slot, text, problem } => {
                let column = &self.plan.columns[*slot];
                let is_wordy = !text.iter().any(u8::is_ascii_digit) || text.ends_with(b")");
                let units = if line == self.first_line && is_wordy {
                    ". If this row holds units, remove it, and if it is the header, --skip the lines above"
                } else {
                    ""
                };
                format!(
                    "line {line}, column {} {}{units}",
                    column.name,
                    column.complain(text, *problem)
                )
            }
            Fault::Length(found) => {
                let advice = if self.delimiter == BLANKS {
                    "put quotes around text with spaces"
                } else {
                    "put quotes around any cell with the delimiter in it"
                };
                format!(
                    "line {line} has {found} cells, but the table has {} columns; give every row the same cells, {advice}, or name the --delimiter",
                    self.slots.len()
                )
            }
            Fault::OpenQuote => format!(
                "line {line} opens a quote that runs on over the rows below; close it, or remove it"
            ),
        };
        Error::file(&self.path, problem)
    }
}

impl Parser for Reading<'_> {
    type Parsed = Parsed;

    fn parse(&self, chunk: Chunk<'_>, out: &mut Parsed) -> usize {
        let (width, piece) = (self.plan.columns.len(), &mut out.piece);
        piece.clear(width);
        (out.fault, out.blank_rows_at_end) = (None, 0);
        out.footer = self.footer(chunk);
        let mut cells = Cells {
            text: &chunk.text[..out.footer.unwrap_or(chunk.text.len())],
            at: 0,
            delimiter: self.delimiter,
        };
        let mut row = vec![0.0; width];
        while !cells.is_done() {
            let start = cells.at;
            if let Some(length) = self.aside(&cells.text[start..]) {
                cells.at += length;
                continue;
            }
            match self.row(&mut cells, &mut row, (&mut piece.seen, &mut piece.has_gaps)) {
                Ok(Line::Row) => {
                    if out.blank_rows_at_end > 0 {
                        piece.insert_gaps(
                            piece.values.len(),
                            std::mem::take(&mut out.blank_rows_at_end),
                        );
                    }
                    piece.values.extend_from_slice(&row);
                }
                Ok(Line::EmptyCells) if self.plan.keeps_every_row => out.blank_rows_at_end += 1,
                Ok(_) => {}
                Err(Fault::OpenQuote)
                    if !chunk.is_last && (Cells { at: start, ..cells }).row().is_none() =>
                {
                    return start;
                }
                // Where every row needs an answer, only a footer that cannot have one is left out.
                Err(_) if self.find_footer(chunk).is_some_and(|footer| footer <= start) => {
                    out.footer = Some(start);
                    break;
                }
                Err(fault) => {
                    out.fault = Some((start, fault));
                    break;
                }
            }
        }
        chunk.text.len()
    }

    fn learn(&mut self, chunk: Chunk<'_>, parsed: &Parsed) -> bool {
        let Some((start, Fault::Cell { problem: Problem::Undecided, .. })) = parsed.fault else {
            return false;
        };
        self.decide(chunk.text, start, usize::MAX);
        true
    }

    fn check(&mut self, chunk: Chunk<'_>, parsed: &Parsed, line: usize) -> Result<()> {
        let line_at = |offset: usize| line + lines_in(&chunk.text[..offset]);
        if let Some((start, fault)) = &parsed.fault {
            return Err(self.describe(fault, line_at(*start)));
        }
        self.warnings.extend(parsed.footer.map(|start| {
            format!(
                "line {} and any below it were taken for totals or notes, and left out",
                line_at(start)
            )
        }));
        Ok(())
    }
}
