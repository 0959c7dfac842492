//! One line of delimited text: a row of numbers, something to pass over, or a fault.

use super::{Reading, Slot};
use crate::io::cell::{self, Problem};
use crate::io::text::cells::Cells;
use crate::io::text::past_line_end;

pub(super) enum Fault {
    Cell { slot: usize, text: Vec<u8>, problem: Problem },
    Length(usize),
    OpenQuote,
}

/// What a line turned out to be.
pub(super) enum Line {
    Row,
    /// Empty cells, of which there is more than one unless the table has one column.
    EmptyCells,
    Nothing,
}

impl Reading<'_> {
    /// Reads one row into `out`.
    #[inline(always)]
    pub(super) fn row(
        &self,
        cells: &mut Cells<'_>,
        out: &mut [f64],
        piece: (&mut [cell::Seen], &mut bool),
    ) -> Result<Line, Fault> {
        let (text, (seen, has_gaps)) = (cells.text, piece);
        let (mut count, mut is_filled, mut fault) = (0, false, None);
        loop {
            let slot = self.slots.get(count);
            count += 1;
            // The usual cell: a number as a program writes it, and straight after it the delimiter.
            if let Some(&Some(Slot { place: slot, is_plain: true, mark })) = slot
                && let Some((value, length)) = cell::digits::leading_number(&text[cells.at..], mark)
                && let Some(ends_row) = cells.step_over(length)
            {
                (out[slot], is_filled) = (value, true);
                if ends_row { break } else { continue }
            }
            let cell = cells.next().ok_or(Fault::OpenQuote)?;
            is_filled |= !cell.text.is_empty() || (cell.is_quoted && self.slots.len() == 1);
            if cell.is_quoted && self.swallows_rows(&cell.text) {
                fault.get_or_insert(Fault::OpenQuote);
            }
            match slot {
                Some(&Some(Slot { place: slot, .. })) => {
                    match self.plan.columns[slot].kind.read(&cell.text, &mut seen[slot]) {
                        Ok(value) => (out[slot], *has_gaps) = (value, *has_gaps || value.is_nan()),
                        Err(problem) => {
                            _ = fault.get_or_insert_with(|| Fault::Cell {
                                slot,
                                text: cell.text.to_vec(),
                                problem,
                            })
                        }
                    }
                }
                None if !cell.text.is_empty() => fault = Some(Fault::Length(0)),
                _ => {}
            }
            if cell.ends_row {
                break;
            }
        }
        match fault {
            _ if !is_filled => Ok(if count > 1 || self.slots.len() == 1 {
                Line::EmptyCells
            } else {
                Line::Nothing
            }),
            None if count >= self.slots.len() => Ok(Line::Row),
            Some(fault @ Fault::OpenQuote) => Err(fault),
            Some(fault @ Fault::Cell { .. }) if count >= self.slots.len() => Err(fault),
            _ => Err(Fault::Length(count)),
        }
    }

    /// The length of the line that `text` starts with, if that is no row: the header again, a comment, the
    /// end of a block of code that was pasted, or a rule.
    #[inline(always)]
    pub(super) fn aside(&self, text: &[u8]) -> Option<usize> {
        let may_be =
            matches!(text, [b'#' | b'`' | 0xef, ..] | [b'-' | b'+' | b'=', b'-' | b'=', ..])
                || (text.first() == self.header.first() && text.starts_with(&self.header));
        may_be.then(|| self.checked_aside(text))?
    }

    fn checked_aside(&self, text: &[u8]) -> Option<usize> {
        let end = memchr::memchr2(b'\n', b'\r', text);
        let (line, width) = (&text[..end.unwrap_or(text.len())], self.slots.len());
        let cells = || Cells { text, at: 0, delimiter: self.delimiter }.row();
        let is_comment = line.starts_with(b"#")
            && cells().is_some_and(|cells| {
                cells.len() < width || cells[width..].iter().any(|cell| !cell.is_empty())
            });
        let is_rule = width > 1 && line.iter().all(|byte| b"-+=".contains(byte));
        let is_header = !self.header.is_empty()
            && line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line) == self.header;
        (is_header || is_comment || is_rule || line.starts_with(b"```"))
            .then(|| end.map_or(text.len(), |end| past_line_end(text, end)))
    }

    /// Whether a quoted cell was opened by mistake, and runs over rows up to the next quote.
    fn swallows_rows(&self, text: &[u8]) -> bool {
        let is_row = |line: &[u8]| {
            let cells = line.split(|&byte| byte == self.delimiter).map(<[u8]>::trim_ascii);
            let suits = |(cell, slot): (&[u8], &Option<Slot>)| {
                !slot.is_some_and(|slot| slot.is_plain)
                    || cell::is_number(cell)
                    || cell::is_gap_among_numbers(cell)
            };
            cells.clone().count() == self.slots.len()
                && cells.clone().any(|cell| cell::number::plain(cell).is_some())
                && cells.zip(&self.slots).all(suits)
        };
        text.len() > 3
            && memchr::memchr(b'\n', text).is_some()
            && text.split(|&byte| byte == b'\n').skip(1).any(is_row)
    }
}
