//! A file or standard input, unpacked, and told apart by its first bytes.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::store::{Filling, Store};
use crate::error::{Error, Result};
use crate::memory::Budget;

/// Packed data may unpack to this many bytes, plus this many times its own size.
const FREE_BYTES: u64 = 256 << 20;
const MOST_RATIO: u64 = 500;

pub(super) type Bytes = Box<dyn Read + Send>;

pub(super) enum Input {
    Npy(Store),
    #[cfg_attr(not(feature = "parquet"), expect(dead_code))]
    Parquet(Store),
    Text(Bytes, Progress),
}

/// How much of a file has been read.
#[derive(Clone, Default)]
pub(super) struct Progress {
    read: Arc<AtomicU64>,
    size: Option<u64>,
}

impl Progress {
    fn bytes(&self) -> u64 {
        self.read.load(Ordering::Relaxed)
    }

    /// The share that has been read, or 0 for a pipe.
    pub fn share(&self) -> f64 {
        self.size.map_or(0.0, |size| self.bytes() as f64 / size.max(1) as f64)
    }
}

struct Counted(Bytes, Progress);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&read| _ = self.1.read.fetch_add(read as u64, Ordering::Relaxed))
    }
}

/// Unpacked bytes, up to the limit.
struct Unpacked {
    bytes: Bytes,
    count: u64,
    packed: Progress,
}

impl Read for Unpacked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| {
            io::Error::other(format!("it is cut short or damaged ({error}); copy or pack it again"))
        };
        let read = self.bytes.read(out).map_err(damaged)?;
        self.count += read as u64;
        if self.count > FREE_BYTES + MOST_RATIO * self.packed.bytes() {
            return Err(io::Error::other(format!(
                "it unpacks to over {MOST_RATIO} times its size, which is the limit; if that is intended, unpack it first"
            )));
        }
        Ok(read)
    }
}

/// The first few bytes, and all of them again.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> Error {
    let remedy = if error.kind() == io::ErrorKind::Other { "" } else { "; check the path" };
    Error::file(path, format!("cannot be read: {error}{remedy}"))
}

impl Input {
    /// Opens `path`, or standard input for `-`. Errors name the input as `shown`.
    pub fn open(path: &Path, shown: &Path, budget: Budget) -> Result<Self> {
        let failed = |error| unreadable(shown, &error);
        let file =
            (path != Path::new("-")).then(|| File::open(path)).transpose().map_err(failed)?;
        let size = file
            .as_ref()
            .and_then(|file| file.metadata().ok())
            .filter(|about| about.is_file())
            .map(|about| about.len());
        let raw: Bytes = match &file {
            Some(file) => Box::new(file.try_clone().map_err(failed)?),
            None => Box::new(io::stdin()),
        };
        let progress = Progress { size, ..Progress::default() };
        let (mut start, mut bytes) =
            peek(Box::new(Counted(raw, progress.clone()))).map_err(failed)?;
        let is_packed = matches!(
            start[..],
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]
        );
        if is_packed {
            let unpacked: Bytes = match start[0] {
                0x1f => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
                _ => Box::new(zstd::Decoder::new(bytes).map_err(failed)?),
            };
            (start, bytes) =
                peek(Box::new(Unpacked { bytes: unpacked, count: 0, packed: progress.clone() }))
                    .map_err(failed)?;
        }
        let kind = match start[..] {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Self::Npy,
            [b'P', b'A', b'R', b'1', ..0x20, ..] => Self::Parquet,
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err(Error::file(
                    shown,
                    "it is a spreadsheet or a zip archive; save it as CSV, or unpack it",
                ));
            }
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] | [0xfd, b'7', b'z', ..] => {
                return Err(Error::file(
                    shown,
                    "it is packed with bzip2 or xz; unpack it, or pipe it in and give - as the file",
                ));
            }
            _ => return Ok(Self::Text(bytes, progress)),
        };
        if let Some(file) = file.filter(|_| size.is_some() && !is_packed) {
            return Store::of_file(file).map(kind).map_err(failed);
        }
        let (mut copy, mut buffer) = (Filling::new(budget, 2)?, Vec::new());
        while bytes.by_ref().take(1 << 20).read_to_end(&mut buffer).map_err(failed)? > 0 {
            copy.push(&buffer, progress.share())?;
            buffer.clear();
        }
        Ok(kind(copy.finish()))
    }
}
