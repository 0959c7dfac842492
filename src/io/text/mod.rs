//! Text files: decoded, cut into chunks at line ends, and parsed in parallel.

mod cells;
mod csv;
mod footer;
mod layout;
mod libsvm;

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

pub(super) use csv::Csv;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub(super) use libsvm::Libsvm;
use rayon::prelude::*;

use super::input::{Bytes, Progress, unreadable};
use crate::error::{Error, Result};

/// The longest line, or row with its quoted line ends.
const MOST_LINE_BYTES: usize = 64 << 20;
/// The text that one thread parses at a time, and that a file's layout is judged by.
const CHUNK_BYTES: usize = 1 << 18;

pub(super) struct Text {
    pub path: PathBuf,
    rest: Option<Bytes>,
    progress: Progress,
    /// What has been read but not yet parsed, and the number of its first line.
    buffer: Vec<u8>,
    line: usize,
}

/// Whole lines of the text.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a> {
    pub text: &'a [u8],
    pub is_last: bool,
}

/// A format that can parse any chunk by itself, on the guess that it starts with a row.
pub(super) trait Parser: Sync {
    /// What a chunk comes to. It is used again for later chunks.
    type Parsed: Default + Send;

    /// Returns the bytes that it took. That is less than all where a row runs past the chunk.
    fn parse(&self, chunk: Chunk<'_>, out: &mut Self::Parsed) -> usize;

    /// Whether a chunk has shown something new about the file, and must be parsed again.
    fn learn(&mut self, _: Chunk<'_>, _: &Self::Parsed) -> bool {
        false
    }

    /// Refuses a chunk with a fault. It is called in order, and `line` is the number of its first.
    fn check(&mut self, chunk: Chunk<'_>, parsed: &Self::Parsed, line: usize) -> Result<()>;
}

impl Text {
    /// Reads the start of the text. A byte-order mark overrules `encoding`, which is UTF-8 by default.
    pub fn new(
        path: PathBuf,
        bytes: Bytes,
        progress: Progress,
        encoding: Option<&'static Encoding>,
    ) -> Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(bytes);
        let mut text =
            Self { path, rest: Some(Box::new(decoded)), progress, buffer: Vec::new(), line: 1 };
        // Enough for a few rows, however long they are.
        while text.rest.is_some() && lines_in(&text.buffer) < 8 {
            text.check_length(&text.buffer[end_of_lines(&text.buffer)..])?;
            let more = text.buffer.len().clamp(CHUNK_BYTES, MOST_LINE_BYTES / 4);
            fill(&mut text.rest, &mut text.buffer, more)
                .map_err(|error| unreadable(&text.path, &error))?;
            if memchr::memchr_iter(0, &text.buffer[..text.buffer.len().min(64)]).count()
                > text.buffer.len().min(64) / 4
            {
                return Err(Error::file(
                    &text.path,
                    "it is not UTF-8 text, NPY or Parquet; save it as one of those, or name its --encoding",
                ));
            }
        }
        Ok(text)
    }

    /// The first lines.
    pub fn head(&self) -> Chunk<'_> {
        let is_last = self.rest.is_none();
        Chunk {
            text: &self.buffer
                [..if is_last { self.buffer.len() } else { end_of_lines(&self.buffer) }],
            is_last,
        }
    }

    /// Leaves out the first `bytes`.
    pub fn skip(&mut self, bytes: usize) {
        self.line += lines_in(&self.buffer[..bytes]);
        self.buffer.drain(..bytes);
    }

    fn check_length(&self, unfinished: &[u8]) -> Result<()> {
        if unfinished.len() <= MOST_LINE_BYTES {
            return Ok(());
        }
        let (line, limit) = (
            self.line + lines_in(&self.buffer[..self.buffer.len() - unfinished.len()]),
            MOST_LINE_BYTES >> 20,
        );
        Err(Error::file(
            &self.path,
            format!(
                "line {line} is longer than the limit of {limit} MiB; check its line ends and its quotes"
            ),
        ))
    }

    /// Parses the text in batches of chunks, and reads each next batch meanwhile. `accept` takes the
    /// chunks in order, each with the share of the file that is then done, or 0.
    pub fn parse<P: Parser>(
        mut self,
        parser: &mut P,
        mut accept: impl FnMut(&mut P, &mut P::Parsed, f64) -> Result<()>,
    ) -> Result<()> {
        let batch_bytes = CHUNK_BYTES * (8 * rayon::current_num_threads()).min(64);
        let (mut next, mut scratch) = (Vec::new(), Vec::<P::Parsed>::new());
        let mut done = 0.0;
        loop {
            let (Chunk { text, is_last }, read) = (self.head(), self.progress.share());
            let (spans, end) = (cut_at_lines(text), text.len());
            let text = &self.buffer[..end];
            let chunk = |span: Range<usize>| Chunk {
                is_last: is_last && span.end == end,
                text: &text[span],
            };
            scratch.resize_with(spans.len().max(scratch.len()), Default::default);
            let parse = |(span, out): (&Range<usize>, &mut P::Parsed)| {
                (parser.parse(chunk(span.clone()), out), lines_in(&text[span.clone()]))
            };
            next.clear();
            next.extend_from_slice(&self.buffer[end..]);
            let (filled, guesses): (_, Vec<_>) = rayon::join(
                || fill(&mut self.rest, &mut next, batch_bytes),
                || spans.par_iter().zip(&mut scratch).with_max_len(1).map(parse).collect(),
            );

            let mut start = 0;
            for ((span, parsed), (mut taken, mut lines)) in
                spans.into_iter().zip(&mut scratch).zip(guesses)
            {
                let own = chunk(start..span.end);
                // The guess was wrong if the chunk began within a row.
                if start != span.start {
                    taken = parser.parse(own, parsed);
                }
                while parser.learn(own, parsed) {
                    taken = parser.parse(own, parsed);
                }
                if start + taken != span.end || start != span.start {
                    lines = lines_in(&own.text[..taken]);
                }
                parser.check(own, parsed, self.line)?;
                accept(parser, parsed, done + (read - done) * span.end as f64 / end as f64)?;
                (start, self.line) = (start + taken, self.line + lines);
            }
            if is_last {
                return Ok(());
            }
            filled.map_err(|error| unreadable(&self.path, &error))?;
            next.splice(..0, text[start..].iter().copied());
            self.buffer.drain(..start);
            self.check_length(&self.buffer)?;
            std::mem::swap(&mut self.buffer, &mut next);
            done = read;
        }
    }
}

/// Appends `count` bytes to `buffer`, or what is left, in which case `bytes` becomes `None`.
fn fill(bytes: &mut Option<Bytes>, buffer: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let Some(reader) = bytes else { return Ok(()) };
    buffer.reserve(count);
    if reader.take(count as u64).read_to_end(buffer)? < count {
        *bytes = None;
    }
    Ok(())
}

/// Where the whole lines of `text` end, the last apart. That may be half of a CRLF, or a row of totals.
fn end_of_lines(text: &[u8]) -> usize {
    let before_last = text.strip_suffix(b"\r\n").unwrap_or(&text[..text.len().saturating_sub(1)]);
    memchr::memrchr2(b'\n', b'\r', before_last).map_or(0, |at| past_line_end(text, at))
}

/// The place after the line end at `at`.
fn past_line_end(text: &[u8], at: usize) -> usize {
    at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 }
}

fn cut_at_lines(text: &[u8]) -> Vec<Range<usize>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < text.len() {
        // The last chunk is never a mere few lines.
        let least =
            if start + CHUNK_BYTES + 4096 < text.len() { start + CHUNK_BYTES } else { text.len() };
        let end = memchr::memchr2(b'\n', b'\r', &text[least..])
            .map_or(text.len(), |more| past_line_end(text, least + more));
        spans.push(start..end);
        start = end;
    }
    spans
}

/// The line ends in `text`: LF, CRLF or CR.
fn lines_in(text: &[u8]) -> usize {
    let lone_returns =
        memchr::memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', text).count() + lone_returns.count()
}
