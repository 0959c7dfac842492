//! Tables, JSON, notes and progress bars.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use schuss::report::rounded;
use schuss::{Error, Result};

use crate::interrupt;

/// Lets `fill` write to standard output. A reader that has seen enough is no error.
pub fn to_stdout(fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match fill(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error.downcast().unwrap_or_else(|error| Error::file("standard output", error)))
        }
        _ => Ok(()),
    }
}

pub fn print(text: impl Display) -> Result<()> {
    to_stdout(|out| writeln!(out, "{text}"))
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    to_stdout(|out| {
        serde_json::to_writer(&mut *out, value)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out))
    })
}

/// Lets `fill` write `rows` rows to a file, atomically, or to standard output. It is handed a
/// function to tell its progress to, which fails after Ctrl-C.
pub fn write_rows(
    path: Option<&Path>,
    rows: Option<usize>,
    fill: impl FnOnce(&mut dyn Write, &mut dyn FnMut(usize) -> io::Result<()>) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = path else { return to_stdout(|out| fill(out, &mut |_| Ok(()))) };
    let bar = progress("writing", rows);
    let mut written = |rows: usize| {
        bar.set_position(rows as u64);
        if interrupt::cancel().is_cancelled() {
            Err(io::Error::other("interrupted"))
        } else {
            Ok(())
        }
    };
    interrupt::defer();
    schuss::io::write_atomically(path, |out| fill(out, &mut written))
}

/// Text from a file, with control characters spelled out so that a terminal does not act on them.
pub fn plain(text: &str) -> String {
    text.chars()
        .flat_map(
            |c| if c.is_control() && c != '\n' { c.escape_default().collect() } else { vec![c] },
        )
        .collect()
}

/// Writes `kind: message` to standard error.
pub fn note(kind: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{kind}: {}", plain(&message.to_string()));
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note("warning", warning));
}

/// A table whose first `text_columns` columns are aligned left, and the rest right.
pub fn table<R: IntoIterator<Item = String>>(
    headings: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !headings.is_empty() {
        table.set_header(headings.iter().map(|heading| plain(heading)));
    }
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell)).collect::<Vec<_>>()),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

/// The shape of a history of costs, in `width` block characters at most.
pub fn cost_curve(history: &[f64], width: usize) -> String {
    const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let shown = history.len().min(width);
    let costs: Vec<f64> =
        (0..shown).map(|k| history[k * (history.len() - 1) / (shown - 1).max(1)]).collect();
    let (low, high) = costs
        .iter()
        .fold((f64::MAX, f64::MIN), |(low, high), &cost| (low.min(cost), high.max(cost)));
    // The square root keeps the late, small falls in sight.
    costs
        .iter()
        .map(|cost| BLOCKS[(((cost - low) / (high - low)).sqrt() * 7.0).round() as usize])
        .collect()
}

pub fn save_page(path: &Path, page: &str) -> Result<()> {
    schuss::io::write_atomically(path, |out| out.write_all(page.as_bytes()))
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{} µs", rounded(seconds * 1e6, 3)),
        ..1.0 => format!("{} ms", rounded(seconds * 1e3, 3)),
        _ => format!("{} s", rounded(seconds, 3)),
    }
}

/// A bar, or a spinner where the length is unknown. It shows only on a terminal, and is cleared
/// when it is dropped.
pub fn progress(stage: &'static str, length: Option<usize>) -> ProgressBar {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    start_stage(&bar, stage, length);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub fn start_stage(bar: &ProgressBar, stage: &'static str, length: Option<usize>) {
    let template = if length.is_some() {
        "{prefix} {bar:30} {pos}/{len} {msg} ({eta} left)"
    } else {
        "{spinner} {prefix} {msg} ({elapsed})"
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.set_length(length.unwrap_or(0) as u64);
    bar.set_prefix(stage);
}
