//! Bytes that are read by position: a file, or what has been parsed from one. The latter stays in
//! memory up to a limit, and then moves to a temporary file.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::time::SystemTime;

use bytemuck::Pod;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::mapping::Mapping;
use crate::error::{Error, Result};
use crate::memory::Budget;
use crate::parallel::pieces;

const LARGE_PAGE: usize = 2 << 20;

pub(super) struct Store {
    place: Place,
    len: usize,
    /// When a file that others can write was last modified, as of opening it.
    modification_time: Option<SystemTime>,
}

enum Place {
    Memory(MmapMut),
    /// With its mapping, once all of it has been asked for.
    File(File, OnceLock<Mapping>),
}

/// A [`Store`] that is being filled.
pub(super) struct Filling {
    store: Store,
    /// It may take one part in this many of the budget.
    share: usize,
    /// How much of its memory has been touched.
    touched: usize,
    budget: Budget,
}

impl Store {
    pub fn of_file(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let place = Place::File(file, OnceLock::new());
        Ok(Self {
            place,
            len: metadata.len() as usize,
            modification_time: metadata.modified().ok(),
        })
    }

    /// An error if the file at `path` has been written since it was opened. Whatever was read from it, or
    /// failed to be, may then be of two versions.
    pub fn check_unchanged(&self, path: &Path) -> Result<()> {
        let (Place::File(file, _), Some(opened_time)) = (&self.place, self.modification_time)
        else {
            return Ok(());
        };
        let is_unchanged = file.metadata().is_ok_and(|metadata| {
            metadata.len() as usize == self.len
                && metadata.modified().is_ok_and(|time| time == opened_time)
        });
        if is_unchanged {
            return Ok(());
        }
        Err(Error::file(
            path,
            "it was modified while it was being read; wait until it is completely written, or use a copy",
        ))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Copies the bytes from `offset` on to `out`. Pieces that stay in cache are read faster this
    /// way than through a mapping, and leave nothing behind in this process's memory.
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) -> io::Result<()> {
        match &self.place {
            Place::Memory(bytes) => {
                let part = bytes[..self.len].get(offset..).and_then(|rest| rest.get(..out.len()));
                out.copy_from_slice(part.ok_or(io::ErrorKind::UnexpectedEof)?);
                Ok(())
            }
            Place::File(file, _) if out.len() <= LARGE_PAGE => read_at(file, offset as u64, out),
            Place::File(file, _) => {
                out.par_chunks_mut(LARGE_PAGE / 4).enumerate().try_for_each(|(part, out)| {
                    read_at(file, (offset + part * LARGE_PAGE / 4) as u64, out)
                })
            }
        }
    }

    /// The values in these `bytes`. Those of a file are copied, unless they run to its end from
    /// `first` on: then they are all that there are, and are mapped.
    pub fn values<T: Pod>(&self, bytes: Range<usize>, first: usize) -> io::Result<Cow<'_, [T]>> {
        let all: Option<&[u8]> = match &self.place {
            Place::Memory(all) => Some(all),
            Place::File(file, mapping) if bytes == (first..self.len) && !bytes.is_empty() => {
                Mapping::new(file)?.map(|mapped| &mapping.get_or_init(|| mapped)[..])
            }
            Place::File(..) => None,
        };
        if let Some(Ok(values)) = all.map(|all| bytemuck::try_cast_slice(&all[bytes.clone()])) {
            return Ok(values.into());
        }
        let mut values = crate::memory::zeros(bytes.len() / size_of::<T>());
        self.copy_to(bytes.start, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values.into())
    }

    /// The values at these `indices`.
    pub fn items<T: Pod>(&self, indices: Range<usize>) -> Result<Cow<'_, [T]>> {
        self.values(indices.start * size_of::<T>()..indices.end * size_of::<T>(), 0)
            .map_err(spill_failed)
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, out: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, out, offset)
}

#[cfg(windows)]
fn read_at(file: &File, mut offset: u64, mut out: &mut [u8]) -> io::Result<()> {
    while !out.is_empty() {
        match std::os::windows::fs::FileExt::seek_read(file, out, offset)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => (offset, out) = (offset + read as u64, &mut out[read..]),
        }
    }
    Ok(())
}

fn spill_failed(error: io::Error) -> Error {
    let remedy = "make room there, name another folder in TMPDIR, or raise the memory budget";
    Error::file(
        std::env::temp_dir(),
        format!("the parsed data cannot be kept there: {error}; {remedy}"),
    )
}

/// Zeroed memory that is not taken until it is written to.
fn reserve(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    // Large pages take far fewer faults to fill. Where they are refused, small ones do.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

impl Filling {
    pub fn new(budget: Budget, share: usize) -> Result<Self> {
        let place = Place::Memory(reserve(0).map_err(spill_failed)?);
        Ok(Self {
            store: Store { place, len: 0, modification_time: None },
            share,
            touched: 0,
            budget,
        })
    }

    /// Appends `values`, which complete about this share of the whole, or 0 if that is unknown.
    pub fn push<T: Pod>(&mut self, values: &[T], progress: f64) -> Result<()> {
        let (bytes, len): (&[u8], _) = (bytemuck::cast_slice(values), self.store.len);
        self.make_room(len + bytes.len(), progress).map_err(spill_failed)?;
        match &mut self.store.place {
            Place::Memory(memory) => {
                // The system clears a page when it is first touched, so threads touch the next few together.
                if len + bytes.len() > self.touched.max(LARGE_PAGE) {
                    let end = (len
                        + bytes.len()
                        + (len / 4).min(rayon::current_num_threads() * 2 * LARGE_PAGE))
                    .next_multiple_of(LARGE_PAGE)
                    .min(memory.len());
                    memory[self.touched.max(len)..end]
                        .par_chunks_mut(LARGE_PAGE)
                        .for_each(|page| page[page.len() - 1] = 0);
                    self.touched = end;
                }
                let parts = memory[len..].par_chunks_mut(1 << 17).zip(bytes.par_chunks(1 << 17));
                parts.for_each(|(out, part)| out[..part.len()].copy_from_slice(part));
            }
            Place::File(file, _) => file.write_all(bytes).map_err(spill_failed)?,
        }
        self.store.len += bytes.len();
        Ok(())
    }

    fn make_room(&mut self, needed: usize, progress: f64) -> io::Result<()> {
        let Place::Memory(memory) = &self.store.place else { return Ok(()) };
        if needed <= memory.len() {
            return Ok(());
        }
        let (held, expected) = (&memory[..self.store.len], (needed as f64 / progress) as usize);
        // What is held is there twice while it moves.
        let least = held.len() + if progress > 0.0 { expected.max(needed) } else { needed };
        let room = self.budget.limit(least.saturating_mul(4 * self.share)) / self.share;
        self.touched = 0;
        self.store.place = match (least <= room).then(|| reserve(room - held.len())) {
            Some(Ok(mut larger)) => {
                larger[..held.len()].copy_from_slice(held);
                Place::Memory(larger)
            }
            _ => {
                let mut file = tempfile::tempfile()?;
                file.write_all(held)?;
                Place::File(file, OnceLock::new())
            }
        };
        Ok(())
    }

    /// Lets `edit` change the values, some whole records of `width` at a time. It returns how many
    /// of them, from the front, are kept.
    pub fn rewrite<T: Pod>(
        &mut self,
        width: usize,
        mut edit: impl FnMut(&mut [T]) -> usize,
    ) -> Result<()> {
        let (mut kept, mut buffer) = (0, Vec::new());
        for part in self.blocks::<T>(width) {
            kept += match &mut self.store.place {
                Place::Memory(memory) => {
                    let own =
                        edit(bytemuck::cast_slice_mut(&mut memory[part.clone()])) * size_of::<T>();
                    if kept < part.start {
                        memory.copy_within(part.start..part.start + own, kept);
                    }
                    own
                }
                Place::File(file, _) => {
                    buffer.resize(part.len() / size_of::<T>(), T::zeroed());
                    read_at(file, part.start as u64, bytemuck::cast_slice_mut(&mut buffer))
                        .map_err(spill_failed)?;
                    let own = edit(&mut buffer);
                    let bytes = bytemuck::cast_slice(&buffer[..own]);
                    file.seek(SeekFrom::Start(kept as u64))
                        .and_then(|_| file.write_all(bytes))
                        .map_err(spill_failed)?;
                    bytes.len()
                }
            };
        }
        self.store.len = kept;
        Ok(())
    }

    /// Shows `visit` the values, some whole records of `width` at a time.
    pub fn scan<T: Pod>(&self, width: usize, mut visit: impl FnMut(&[T])) -> Result<()> {
        self.blocks::<T>(width).try_for_each(|part| {
            visit(&self.store.values(part, usize::MAX).map_err(spill_failed)?);
            Ok(())
        })
    }

    fn blocks<T>(&self, width: usize) -> impl Iterator<Item = Range<usize>> + use<T> {
        pieces(0..self.store.len, (1usize << 18).next_multiple_of(width * size_of::<T>()))
    }

    pub fn finish(self) -> Store {
        self.store
    }
}
