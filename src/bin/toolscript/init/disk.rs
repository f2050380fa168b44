//! Reads and replaces files, and asks git about them.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

/// Follows symbolic links, also where the file is yet to be made, so that a write keeps the link.
pub fn real_path(path: &Path) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real_path(folder).join(name),
        _ => path.into(),
    }
}

pub fn read(path: &Path) -> io::Result<Option<String>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::read_to_string(path).map(Some),
        Ok(_) => Err(io::Error::other("it is not a file")),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A rename would replace these all the same, so they are refused first.
pub fn check_writable(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_symlink() => Err(io::Error::other("it is a broken symbolic link")),
        Ok(found) if found.permissions().readonly() => Err(io::Error::other("it is read-only")),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Those who can read it now. A new file is for its owner.
    Unchanged,
    Owner,
}

/// Replaces the file in one step, or with no text removes it.
pub fn write(path: &Path, text: Option<&str>, readers: Readers) -> io::Result<()> {
    let Some(text) = text else {
        return fs::remove_file(path);
    };
    let folder = path.parent().unwrap_or(path);
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    // It starts out readable by its owner alone.
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(text.as_bytes())?;
    if readers == Readers::Unchanged
        && let Ok(old) = fs::metadata(path)
    {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}

/// False also where there is no git.
pub fn is_tracked(path: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return false;
    };
    Command::new("git")
        // A repository's own settings may name a program to run as its monitor.
        .args(["-c", "core.fsmonitor=", "ls-files", "--error-unmatch", "--"])
        .arg(name)
        .current_dir(folder)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

/// Who besides its owner can come to read a file.
#[derive(Serialize, Deserialize)]
pub struct Visibility {
    is_tracked: bool,
    /// The bits of its mode that let the group and others read.
    readers: u32,
}

impl Visibility {
    pub fn of(path: &Path) -> Self {
        #[cfg(unix)]
        let mode = fs::metadata(path).map_or(0, |file| std::os::unix::fs::MetadataExt::mode(&file));
        #[cfg(not(unix))]
        let mode = 0;
        Self {
            is_tracked: is_tracked(path),
            readers: mode & 0o044,
        }
    }

    /// How this is wider than `earlier`, and the command that takes that back.
    pub fn widening(&self, earlier: &Self) -> Option<(&'static str, &'static str)> {
        if self.is_tracked && !earlier.is_tracked {
            return Some(("git has begun to track it", "git rm --cached"));
        }
        (self.readers & !earlier.readers != 0)
            .then_some(("more people can read it now", "chmod go-r"))
    }
}
