//! Writing a file so that a failure or a kill leaves the old one whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// Lets `fill` write a temporary file beside `path`, syncs it, and renames it over `path`. A device
/// or a pipe cannot be replaced, and is written directly.
///
/// # Errors
/// If `fill` or the file system fails. An [`Error`] that `fill` has wrapped comes back as it was.
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            fill(&mut out).and_then(|()| out.flush())
        };
        let Some((temporary, destination)) = prepare(path)? else {
            return fill(&File::create(path)?);
        };
        fill(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(destination).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| error.downcast().unwrap_or_else(|error| unwritable(path, &error)))
}

/// Checks that [`write_atomically`] could start, so that long work is not lost to a wrong path.
///
/// # Errors
/// If no file can be made there.
pub fn check_writable(path: &Path) -> Result<()> {
    prepare(path).map(drop).map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::file(
        path,
        format!("cannot be written: {error}; choose a path in a folder that exists and has room"),
    )
}

/// A temporary file and the path that it is to take, with links followed. `None` for a device.
fn prepare(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let existing = fs::metadata(path).ok();
    match &existing {
        Some(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Some(metadata) if !metadata.is_file() => return Ok(None),
        _ => {}
    }
    let destination =
        if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let folder = destination.parent().unwrap_or(&destination);
    // Opened as any new file is, since a temporary file would otherwise be private.
    let temporary = tempfile::Builder::new()
        .prefix(".schuss")
        .make_in(folder, |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        temporary.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(Some((temporary, destination)))
}
