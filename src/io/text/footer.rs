//! The rows of totals and the notes that people put below a table.

use super::layout::{self, Row};
use crate::io::cell::{is_value, number};

/// The most rows of a footer.
const MOST_ROWS: usize = 8;

/// Whether a row's first filled cell calls it a summary of the others.
fn is_total(row: &Row<'_>) -> bool {
    const WORDS: [&str; 12] = [
        "total",
        "totals",
        "grand total",
        "sum",
        "all",
        "average",
        "mean",
        "summe",
        "gesamt",
        "totale",
        "totaal",
        "somme",
    ];
    let label = row.filled().next().map(|cell| cell.strip_suffix(b":").unwrap_or(cell));
    label.is_some_and(|label| WORDS.iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes())))
}

/// Whether a row is a sentence, where a table of this `width` would have cells.
fn is_note(row: &Row<'_>, width: usize) -> bool {
    let has_words =
        || row.filled().any(|cell| cell.iter().any(u8::is_ascii_alphabetic) && !is_value(cell));
    let is_sentence = row.filled().count() == 1 && row.cell(0).contains(&b' ');
    width > 1 && has_words() && (is_sentence || (row.follows_blank && row.cells.len() != width))
}

/// Whether the last of `rows` stands apart, and has the sum of the others in its last cell.
fn is_bare_sum(rows: &[Row<'_>]) -> bool {
    let [others @ .., last] = rows else { return false };
    let value = |row: &Row<'_>| number::plain(row.cell(last.cells.len() - 1));
    let sum: f64 = others.iter().filter_map(value).sum();
    let stands_apart =
        last.follows_blank && others.len() > 2 && !others[1..].iter().any(|row| row.follows_blank);
    stands_apart
        && value(last).is_some_and(|own| own.abs() > 1.0 && (own - sum).abs() <= 1e-6 * sum.abs())
}

/// Where the footer starts in `text`, the last rows of a table, if it has one. Rows that are called
/// totals are part of it only if none further up is.
pub(super) fn find(text: &[u8], delimiter: u8, width: usize) -> Option<usize> {
    // The last few kilobytes, from a line's start. Should that lie within quotes, nothing is found.
    let from = text
        .len()
        .checked_sub(1 << 14)
        .and_then(|from| Some(from + memchr::memchr(b'\n', &text[from..])? + 1))
        .unwrap_or(0);
    let rows = layout::rows(text, from, delimiter, usize::MAX);
    let count = rows.iter().rev().take_while(|row| is_total(row) || is_note(row, width)).count();
    let (mut data, footer) = rows.split_at(rows.len() - count);
    let is_level =
        |total: &Row<'_>| data.iter().any(|row| row.filled().next() == total.filled().next());
    if data.is_empty()
        || count > MOST_ROWS
        || footer.iter().any(is_level)
        || footer.windows(2).any(|pair| pair[0].cell(0) == pair[1].cell(0))
    {
        return None;
    }
    if is_bare_sum(data) {
        data = &data[..data.len() - 1];
    }
    rows.get(data.len()).map(|row| row.start)
}
