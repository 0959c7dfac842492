//! Splits delimited text into cells.
//!
//! Quoting is that of RFC 4180. Beyond it, padding may stand around a cell and its quotes, a quote
//! within a bare cell is just a character, and the delimiter may be any run of blanks.

use std::borrow::Cow;

use super::past_line_end;

/// The delimiter that stands for any run of spaces and tabs.
pub(super) const BLANKS: u8 = b' ';
/// The delimiter of a table with one column.
pub(super) const NONE: u8 = b'\n';

pub(super) struct Cells<'a> {
    pub text: &'a [u8],
    pub at: usize,
    pub delimiter: u8,
}

pub(super) struct Cell<'a> {
    /// Without padding or quotes.
    pub text: Cow<'a, [u8]>,
    pub is_quoted: bool,
    pub ends_row: bool,
}

impl<'a> Cells<'a> {
    pub fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    /// The next cell, or `None` if its quote is not closed within the text.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Cell<'a>> {
        self.skip_padding();
        let is_quoted = self.text.get(self.at) == Some(&b'"');
        let text = if is_quoted { self.quoted()? } else { self.bare().into() };
        Some(Cell { text, is_quoted, ends_row: self.end_cell() })
    }

    /// Steps over a cell of this `length`, if it really ends there, and tells whether the row does.
    #[inline(always)]
    pub fn step_over(&mut self, length: usize) -> Option<bool> {
        let end = self.at + length;
        if !matches!(self.text.get(end), Some(&byte) if byte == self.delimiter || byte == b'\n' || byte == b'\r')
        {
            return None;
        }
        self.at = end;
        Some(self.end_cell())
    }

    /// The rest of the row's cells.
    pub fn row(&mut self) -> Option<Vec<Cow<'a, [u8]>>> {
        let mut row = Vec::new();
        loop {
            let cell = self.next()?;
            row.push(cell.text);
            if cell.ends_row {
                return Some(row);
            }
        }
    }

    #[inline(always)]
    fn skip_padding(&mut self) {
        while self
            .text
            .get(self.at)
            .is_some_and(|&byte| byte == b' ' || (byte == b'\t' && self.delimiter != b'\t'))
        {
            self.at += 1;
        }
    }

    #[inline(always)]
    fn bare(&mut self) -> &'a [u8] {
        let (rest, delimiter) = (&self.text[self.at..], self.delimiter);
        let also = if delimiter == BLANKS { b'\t' } else { delimiter };
        let mut length = leap(rest, delimiter);
        while rest.get(length).is_some_and(|byte| ![delimiter, b'\n', b'\r', also].contains(byte)) {
            length += 1;
        }
        self.at += length;
        rest[..length].trim_ascii_end()
    }

    fn quoted(&mut self) -> Option<Cow<'a, [u8]>> {
        let mut text = Cow::Borrowed(&self.text[..0]);
        loop {
            let rest = &self.text[self.at + 1..];
            let length = memchr::memchr(b'"', rest)?;
            self.at += length + 2;
            let is_doubled = self.text.get(self.at) == Some(&b'"');
            let part = &rest[..length + usize::from(is_doubled)];
            if text.is_empty() {
                text = part.into()
            } else {
                text.to_mut().extend_from_slice(part)
            }
            if !is_doubled {
                break;
            }
        }
        Some(match (text, self.bare()) {
            (Cow::Borrowed(text), []) => text.trim_ascii().into(),
            (text, after) => [&text, after].concat().trim_ascii().to_vec().into(),
        })
    }

    /// Steps over what follows a cell, and tells whether that ends the row.
    #[inline(always)]
    fn end_cell(&mut self) -> bool {
        if self.delimiter == BLANKS {
            self.skip_padding();
        }
        match self.text.get(self.at) {
            None => true,
            Some(b'\n' | b'\r') => {
                self.at = past_line_end(self.text, self.at);
                true
            }
            Some(_) => {
                self.at += usize::from(self.delimiter != BLANKS);
                false
            }
        }
    }
}

/// How far `text` surely has neither the `delimiter` nor a control character up to CR. It looks at eight
/// bytes at a time, which for cells of usual length beats both a loop and a call to `memchr`.
#[inline(always)]
fn leap(text: &[u8], delimiter: u8) -> usize {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    // The top bit of each byte below `limit`. A borrow spoils only the bytes after one.
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word;
    let mut length = 0;
    while let Some(&bytes) = text[length..].first_chunk() {
        let word = u64::from_le_bytes(bytes);
        let delimiters = below(word ^ (EACH * u64::from(delimiter)), 1);
        let stops = (delimiters | below(word, b'\r' + 1)) & (EACH * 128);
        if stops != 0 {
            return length + stops.trailing_zeros() as usize / 8;
        }
        length += 8;
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_back_as_the_csv_crate_wrote_them() {
        let mut draws = (0..).map(|k| crate::rng::threefry([1, 2], [k, 0])[0] as usize);
        let mut cell = || -> Vec<u8> {
            let length = draws.next().unwrap() % 6;
            draws
                .by_ref()
                .take(length)
                .map(|draw| b"ab,;\"\n\r 1"[draw % 9])
                .collect::<Vec<_>>()
                .trim_ascii()
                .to_vec()
        };
        let rows: Vec<Vec<Vec<u8>>> = (0..2000).map(|_| (0..3).map(|_| cell()).collect()).collect();
        for (delimiter, style) in
            [(b',', ::csv::QuoteStyle::Necessary), (b';', ::csv::QuoteStyle::Always)]
        {
            let mut writer = ::csv::WriterBuilder::new()
                .delimiter(delimiter)
                .quote_style(style)
                .terminator(::csv::Terminator::CRLF)
                .from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = writer.into_inner().unwrap();
            let mut cells = Cells { text: &text, at: 0, delimiter };
            rows.iter().for_each(|row| assert_eq!(&cells.row().unwrap(), row));
            assert!(cells.is_done());
        }
    }

    #[test]
    fn a_long_bare_cell_ends_only_at_its_delimiter_or_line_end() {
        for (length, byte) in (1..20).flat_map(|length| (0..=255).map(move |byte| (length, byte))) {
            let text = [&b"x".repeat(length)[..], &[byte], b"and on it goes;next"].concat();
            let cell = Cells { text: &text, at: 0, delimiter: b';' }.next().unwrap().text;
            assert_eq!(cell.len(), if b";\n\r".contains(&byte) { length } else { length + 15 });
        }
    }

    #[test]
    fn padding_inch_marks_and_blanks() {
        let row = |text: &'static str, delimiter| {
            let row = Cells { text: text.as_bytes(), at: 0, delimiter }.row()?;
            Some(row.iter().map(|cell| String::from_utf8_lossy(cell)).collect::<Vec<_>>().join("|"))
        };
        assert_eq!(row(" a , \"b, c\" ,5\" pipe\nx", b',').unwrap(), "a|b, c|5\" pipe");
        assert_eq!(row("  1 \t\"New York\"   2 \n3", BLANKS).unwrap(), "1|New York|2");
        assert_eq!(row("\t a\t", b'\t').unwrap(), "|a|");
        assert_eq!(row("1,\"open\n2,3\n", b','), None);
    }
}
