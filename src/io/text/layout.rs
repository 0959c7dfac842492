//! Finds the delimiter, the header and the first row of data from a file's first lines.
//!
//! Errors are the problem alone, for the caller to attach the path to.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::cells::{BLANKS, Cells, NONE};
use super::{lines_in, past_line_end};
use crate::data::Names;
use crate::io::cell::{self, is_gap, is_gap_among_numbers, is_value};
use crate::io::table::{Dialect, Header};

/// The rows that the layout is judged by. A title and a header lie within the first half.
const SAMPLE_ROWS: usize = 100;

pub(super) struct Layout {
    pub delimiter: u8,
    pub names: Vec<String>,
    pub has_header: bool,
    /// Where the rows of data start.
    pub body: usize,
    /// The warning about lines above the table.
    pub skipped: Option<String>,
}

/// A row that is not blank.
pub(super) struct Row<'a> {
    pub cells: Vec<Cow<'a, [u8]>>,
    pub start: usize,
    end: usize,
    pub follows_blank: bool,
}

impl Row<'_> {
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |cell| cell)
    }

    pub fn filled(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|cell| &**cell).filter(|cell| !cell.is_empty())
    }

    /// The cells up to the last that is filled.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Its cells as names. NumPy writes a header as a comment.
    fn names(&self, delimiter: u8) -> Vec<String> {
        let mut names: Vec<String> = self
            .cells
            .iter()
            .map(|cell| cell::normalise(&String::from_utf8_lossy(cell)).into())
            .collect();
        match names[0].strip_prefix("# ") {
            Some(name) if !name.starts_with("of ") => names[0] = name.trim_start().to_owned(),
            _ if names[0] == "#" && delimiter == BLANKS => drop(names.remove(0)),
            _ => {}
        }
        names
    }
}

/// The first `count` rows of `text` from `start` on.
pub(super) fn rows(text: &[u8], start: usize, delimiter: u8, count: usize) -> Vec<Row<'_>> {
    let (mut cells, mut rows, mut follows_blank) =
        (Cells { text, at: start, delimiter }, Vec::new(), false);
    while !cells.is_done() && rows.len() < count {
        let start = cells.at;
        let Some(own) = cells.row() else { break };
        let is_blank = own.iter().all(|cell| cell.is_empty());
        rows.extend((!is_blank).then_some(Row { cells: own, start, end: cells.at, follows_blank }));
        follows_blank = is_blank;
    }
    rows
}

/// The most common number of cells, and of several the largest.
fn usual_width(rows: &[Row<'_>]) -> usize {
    let mut counts: HashMap<usize, usize> = HashMap::new();
    rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).map_or(0, |(width, _)| width)
}

/// The delimiter that cuts the rows most evenly, into the most values.
fn find_delimiter(text: &[u8], expected: &[&str]) -> u8 {
    let lines = rows(text, 0, NONE, 1);
    if matches!((&lines[..], expected), ([first], [only]) if first.names(NONE)[0] == *only) {
        return NONE;
    }
    let score = |delimiter: u8| {
        let rows = rows(text, 0, delimiter, SAMPLE_ROWS);
        let width = usual_width(&rows);
        let table = &rows[rows.iter().position(|row| row.cells.len() == width)?..];
        let even: Vec<_> = table.iter().filter(|row| row.cells.len() == width).collect();
        let cells = || {
            even[usize::from(even.len() > 1)..]
                .iter()
                .rev()
                .take(20)
                .flat_map(|row| row.filled().take(200))
        };
        let values =
            cells().filter(|cell| is_value(cell)).count() as f64 / cells().count().max(1) as f64;
        // Blanks also part words, and a date from its time.
        let is_possible =
            (width > 1) == (delimiter != NONE) && (delimiter != BLANKS || values > 0.0);
        is_possible.then_some((
            even.len() as f64 / table.len() as f64,
            values,
            rows.len() - table.len(),
        ))
    };
    // A comma also turns up inside numbers and names, so it yields to the others where all is equal.
    let best = |delimiters: &[u8]| {
        let scored =
            delimiters.iter().filter_map(|&delimiter| Some((delimiter, score(delimiter)?)));
        let merit = |(evenness, values, above): (f64, f64, usize)| {
            2.0 * evenness + 0.5 * values - 0.3 * above.min(1) as f64
        };
        scored
            .reduce(|best, other| if merit(other.1) > merit(best.1) + 0.01 { other } else { best })
    };
    match (best(b"\t;|,"), best(&[NONE, BLANKS])) {
        (Some((_, (evenness, values, _))), Some((BLANKS, (blank_evenness, blank_values, _))))
            if blank_evenness >= evenness && blank_values > values && blank_values > 0.9 =>
        {
            BLANKS
        }
        (Some((delimiter, _)), _) | (_, Some((delimiter, _))) => delimiter,
        _ => NONE,
    }
}

/// The sample, and which of its columns hold values in most rows.
struct Sample<'a> {
    rows: Vec<Row<'a>>,
    width: usize,
    has_values: Vec<bool>,
}

impl<'a> Sample<'a> {
    fn new(rows: Vec<Row<'a>>) -> Self {
        let usual = usual_width(&rows);
        let table: Vec<_> = rows.iter().filter(|row| row.cells.len() == usual).collect();
        // A delimiter at the end of every line makes no column.
        let width = rows.iter().map(Row::used).filter(|&used| used <= usual).max().unwrap_or(usual);
        let has_values = |column: usize| {
            let later = table[table.len() / 3..].iter().rev().take(20);
            let cells: Vec<_> = later
                .map(|row| row.cell(column))
                .filter(|cell| !is_gap_among_numbers(cell))
                .collect();
            let values = cells.iter().filter(|cell| is_value(cell)).count();
            values > 0 && 2 * values >= cells.len()
        };
        Self { has_values: (0..width).map(has_values).collect(), rows, width }
    }

    /// How many of a row's cells in columns of values are values, and how many are words.
    fn tally(&self, row: &Row<'_>) -> (usize, usize) {
        let cells = (0..self.width)
            .filter(|&column| self.has_values[column])
            .map(|column| row.cell(column));
        let cells: Vec<_> = cells.filter(|cell| !is_gap_among_numbers(cell)).collect();
        let values = cells.iter().filter(|cell| is_value(cell)).count();
        (values, cells.len() - values)
    }

    fn is_data(&self, row: &Row<'_>) -> bool {
        let (values, words) = self.tally(row);
        row.cells.len() >= self.width && values > 0 && words == 0
    }

    /// Whether a row is too bare to be the table's first: a title, a note, or the names of groups.
    fn is_bare(&self, row: &Row<'_>) -> bool {
        let names: HashSet<_> = row.filled().collect();
        row.cells.len() < self.width
            || names.len() < self.width - usize::from(row.cell(0).is_empty())
    }

    /// The index of the table's first row, which is its header if it has one.
    fn first_row(&self, delimiter: u8) -> usize {
        let top = &self.rows[..self.rows.len().min(SAMPLE_ROWS / 2)];
        let is_header = |row: &Row<'_>| !self.is_bare(row) && matches!(self.tally(row), (0, 1..));
        // Notes such as "Rows, 30" look like data. A header after a blank line, and above more rows
        // than they are, shows what they were.
        let after_notes = (1..top.len()).rfind(|&index| {
            let (above, below) = self.rows.split_at(index);
            let like_data = above.iter().filter(|row| self.is_data(row)).count();
            top[index].follows_blank
                && is_header(&top[index])
                && below.get(1).is_some_and(|row| self.is_data(row))
                && like_data <= 2
                && like_data < below.len() - 1
                && (like_data == 0 || !is_header(&top[0]) || self.width == 2)
        });
        if let Some(index) = after_notes {
            return index;
        }
        let data = top.iter().position(|row| {
            self.is_data(row)
                && (self.width < 4
                    || 2 * row.filled().count() > self.width
                    || !top.iter().any(is_header))
        });
        let above = &top[..data.unwrap_or(top.len())];
        // Of the rows above the data, the first with the most names.
        let size = |row: &Row<'_>| {
            let names = row.names(delimiter);
            let fits = names
                .iter()
                .rposition(|name| !name.is_empty())
                .is_some_and(|last| last < self.width)
                || row.cells.len() == self.width;
            let count = names.iter().filter(|name| !name.is_empty()).collect::<HashSet<_>>().len();
            if fits {
                count + usize::from(names[0].is_empty() && count + 1 == self.width)
            } else {
                0
            }
        };
        let best = (0..above.len()).rev().max_by_key(|&index| size(&above[index]));
        best.filter(|&index| size(&above[index]) > 1 || self.width == 1).or(data).unwrap_or(0)
    }

    /// Whether the row at `index` names the columns.
    fn is_header(&self, index: usize) -> Result<bool, String> {
        let (row, below) = (&self.rows[index], &self.rows[index + 1..]);
        let recurs =
            |column: usize| below.iter().any(|other| other.cell(column) == row.cell(column));
        if !row.filled().any(is_value) {
            let words: Vec<usize> =
                (0..row.cells.len()).filter(|&column| !is_gap(row.cell(column))).collect();
            return Ok(self.tally(row).1 > 0 || !words.into_iter().all(recurs));
        }
        // Beside numbers, a word above numbers may as well be a slip in a row of data.
        let is_odd_word = |column: usize| {
            self.has_values[column]
                && !is_gap_among_numbers(row.cell(column))
                && !is_value(row.cell(column))
                && !recurs(column)
        };
        if (0..self.width).any(is_odd_word) {
            return Err(ambiguous("mixes words and numbers"));
        }
        // pandas names unnamed columns 0, 1, 2, …, and people name them by year.
        let numbers: Vec<(usize, f64)> = (0..self.width)
            .filter_map(|column| Some((column, cell::number::plain(row.cell(column))?)))
            .collect();
        let counts_up = numbers.windows(2).all(|pair| pair[1].1 == pair[0].1 + 1.0);
        let numbers_below = |column: usize| {
            below.iter().filter_map(move |other| cell::number::plain(other.cell(column)))
        };
        let is_unlike = |&(column, own): &(usize, f64)| {
            let mut others = numbers_below(column);
            own.fract() == 0.0
                && if own >= 1900.0 {
                    others.all(|value| (value - own).abs() > 100.0)
                } else {
                    others.any(|value| value.fract() != 0.0)
                }
        };
        // 0, 1 is also how many a line starts, so there more is asked.
        let are_all_fractions =
            || below.iter().all(|other| other.filled().all(|cell| cell.contains(&b'.')));
        let is_unsorted =
            || !below.iter().map(|other| cell::number::plain(other.cell(0))).is_sorted();
        let is_outlying = |&(column, own): &(usize, f64)| {
            column > 0
                && (numbers_below(column).all(|value| value > own)
                    || numbers_below(column).all(|value| value < own))
        };
        let stands_out =
            counts_up && !below.is_empty() && numbers.iter().rev().skip(1).all(is_unlike);
        match numbers[..] {
            [(1, 0.0), _, ..]
                if counts_up
                    && row.cell(0).is_empty()
                    && below.first().is_some_and(|next| next.cell(0) == b"0") =>
            {
                Ok(true)
            }
            [(_, 0.0), _, _, ..] | [(_, 1900.0..2100.0), _, ..] if stands_out => {
                Err(ambiguous("counts up, unlike the rows below"))
            }
            [(0, 0.0), _, _, ..]
                if counts_up && is_unsorted() && numbers.iter().any(is_outlying) =>
            {
                Err(ambiguous("counts up, unlike the rows below"))
            }
            [(0, 0.0), (1, _)]
                if stands_out && below.len() > 2 && are_all_fractions() && is_unsorted() =>
            {
                Err(ambiguous("counts up, unlike the rows below"))
            }
            _ => Ok(false),
        }
    }
}

fn ambiguous(reason: &str) -> String {
    format!(
        "its first row {reason}, so it could be a header or data; say which with --header or --no-header"
    )
}

impl Layout {
    /// The layout of a table that starts with `text`. A row with an `expected` name is its header.
    pub fn find(text: &[u8], dialect: &Dialect, expected: &[&str]) -> Result<Self, String> {
        let line_end = |start: usize| {
            memchr::memchr2(b'\n', b'\r', &text[start..])
                .map_or(text.len(), |more| past_line_end(text, start + more))
        };
        let mut start = (0..dialect.skip_lines.unwrap_or(0).min(text.len()))
            .fold(0, |start, _| line_end(start));
        // Of the comments at the top, only the last can be a header.
        while dialect.skip_lines.is_none()
            && text[start..].starts_with(b"#")
            && matches!(text[line_end(start)..], [b'#', b' ' | b'#' | b'\r' | b'\n', ..])
        {
            start = line_end(start);
        }
        let mut delimiter = dialect.delimiter;
        // Excel's own way to name the delimiter.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] = text[start..] {
            (delimiter, start) = (delimiter.or(Some(named)), line_end(start));
        }
        let delimiter = delimiter.unwrap_or_else(|| find_delimiter(&text[start..], expected));
        let sample = Sample::new(rows(text, start, delimiter, SAMPLE_ROWS));
        let (rows, mut width) = (&sample.rows, sample.width);
        if rows.is_empty() {
            return Err(match text[start..].contains(&b'"') {
                true => "its first row opens a quote that is never closed; close it, or remove it",
                false => "it is empty; a table needs at least one row",
            }
            .into());
        }

        let is_expected = |row: &Row<'_>| {
            row.names(delimiter)
                .iter()
                .any(|name| expected.contains(&name.as_str()) && !is_value(name.as_bytes()))
        };
        let mut first = if dialect.skip_lines.is_some() { 0 } else { sample.first_row(delimiter) };
        // A title can have as many cells as the header below it.
        if dialect.skip_lines.is_none()
            && !is_expected(&rows[first])
            && rows.get(first + 1).is_some_and(|next| is_expected(next) && !sample.is_data(next))
        {
            first += 1;
        }
        let (row, line) = (&rows[first], 1 + lines_in(&text[..rows[first].start]));
        let mut names = row.names(delimiter);
        let has_header = match dialect.header {
            Header::Detect => is_expected(row) || sample.is_header(first)?,
            header => header == Header::Present,
        };
        if has_header {
            if row.cells.iter().any(|cell| str::from_utf8(cell).is_err()) {
                return Err(format!(
                    "line {line} is not UTF-8 text; save the file as UTF-8, or name its --encoding"
                ));
            }
            if names.len() + 1 == width && has_row_labels(&rows[first + 1..]) {
                names.insert(0, String::new());
            }
            let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
            width = width.max(named).min(names.len());
            names.truncate(width);
            names
                .iter_mut()
                .enumerate()
                .skip(1)
                .filter(|(_, name)| name.is_empty())
                .for_each(|(column, name)| *name = Names::of_column(column));
        } else {
            names = (0..width.min(row.cells.len())).map(Names::of_column).collect();
        }
        let body = if has_header { row.end } else { row.start };
        let skipped = rows[..first].first().map(|title| {
            let title: String = String::from_utf8_lossy(&text[title.start..title.end]).trim().chars().take(40).collect();
            format!("the table starts at line {line}, so {title:?} and any other lines above it were skipped; --skip sets how many")
        });
        Ok(Self { delimiter, names, has_header, body, skipped })
    }
}

/// Whether each row starts with its own name or its number. R gives that column no cell in the header.
fn has_row_labels(rows: &[Row<'_>]) -> bool {
    let labels: HashSet<_> = rows.iter().map(|row| row.cell(0)).collect();
    let counts_up =
        rows.iter().zip(1..).all(|(row, number)| row.cell(0) == format!("{number}").as_bytes());
    labels.len() == rows.len() && rows.len() > 2 && (counts_up || !labels.into_iter().any(is_value))
}
