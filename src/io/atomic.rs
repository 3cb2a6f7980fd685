//! Replaces files so that a crash or a full disk leaves the old one whole.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Writes `bytes` beside `path`, flushes them to the disk, and renames them over it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let Some((mut draft, target)) = draft_for(path)? else { return fs::write(path, bytes) };
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_all()?;
        draft.persist(target)?;
        Ok(())
    };
    write().map_err(Error::io(path))
}

/// Fails now if [`write_atomically`] could not create its file later.
pub fn check_writable(path: &Path) -> Result<()> {
    draft_for(path).map(drop).map_err(Error::io(path))
}

/// A temporary file, and the file behind any links that it will replace. `None` for a device or
/// a pipe, which must be written and never replaced.
fn draft_for(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let existing = fs::metadata(path);
    let target = match &existing {
        Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(metadata) if !metadata.is_file() => return Ok(None),
        // A rename would replace even a read-only file, so ask first whether it may be written.
        Ok(_) => fs::File::options().write(true).open(path).and_then(|_| fs::canonicalize(path))?,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return existing.map(|_| None),
        Err(_) => match fs::read_link(path) {
            Ok(missing) => return draft_for(&path.with_file_name(missing)),
            Err(_) => std::path::absolute(path)?,
        },
    };
    if target.as_os_str().to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
    // `create_new` gives the usual permissions, where a temporary file's would be private.
    let draft = tempfile::Builder::new()
        .prefix(".cnnrs-")
        .make_in(folder, |name| fs::File::create_new(name))?;
    if let Ok(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(Some((draft, target)))
}
