//! `fingerprint`: of a dataset, by its daemon, or of a folder on any filesystem, by walking it.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cenote_engine::{FileKind, fingerprint_of};
use rayon::prelude::*;
use rustix::fs::{Mode, OFlags, openat, readlinkat};

use super::folder::{CAREFULLY, list};
use super::hash::{self, Hasher};
use super::mount;
use crate::control::Client;
use crate::control::versions::VersionRequest;
use crate::{host, names, text};

/// An operand that could be either is a snapshot rather than a folder, and a folder rather than a
/// filesystem.
pub fn run(operand: &Path) -> Result<()> {
    let is_snapshot = |name: &str| {
        names::is_snapshot(name) && Client::new().and_then(|it| it.datasets(name, 0, false)).is_ok()
    };
    let hash = match operand.to_str().filter(|name| !name.starts_with(['/', '.'])) {
        Some(name) if !operand.exists() || is_snapshot(name) => of_dataset(name),
        _ => of_folder(operand),
    };
    let hash = hash.with_context(|| format!("cannot fingerprint '{}'", operand.display()))?;
    text::print(&format!("{}\n", blake3::Hash::from(hash)))
}

fn of_dataset(name: &str) -> Result<[u8; 32]> {
    let client = Client::new()?;
    match client.datasets(name, 0, false) {
        Err(error) => bail!("no such folder, and {}", error.root_cause()),
        Ok(found) if found[0].volume.is_some() => bail!("a volume has no files"),
        Ok(_) => {}
    }
    mount::collect_mapped_pages(&client, names::pool(name), |dataset| dataset == name)?;
    client.ask_version(name, VersionRequest::Fingerprint { name: name.to_owned() })
}

fn of_folder(path: &Path) -> Result<[u8; 32]> {
    // Each level of the walk holds a descriptor.
    host::raise_descriptor_limit();
    let folder = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let hasher = Hasher::new();
    hash::threads(usize::MAX)?.install(|| walk(&hasher, &folder, path))
}

/// `path` is only for messages. It may be longer than a system call takes.
fn walk(hasher: &Hasher, folder: &OwnedFd, path: &Path) -> Result<[u8; 32]> {
    let unreadable = |path: &Path| format!("cannot read '{}'", path.display());
    let entries = list(folder).with_context(|| unreadable(path))?;
    let describe = |(name, kind): (CString, FileKind)| {
        let path = path.join(OsStr::from_bytes(name.to_bytes()));
        let open = |flags| {
            openat(folder, &name, flags | CAREFULLY, Mode::empty())
                .with_context(|| unreadable(&path))
        };
        let hash = match kind {
            FileKind::Directory => walk(hasher, &open(OFlags::DIRECTORY)?, &path)?,
            FileKind::File => hasher
                .hash(&File::from(open(OFlags::RDONLY)?))
                .with_context(|| unreadable(&path))?,
            FileKind::Symlink => {
                let target = readlinkat(folder, &name, []).with_context(|| unreadable(&path))?;
                blake3::hash(target.as_bytes()).into()
            }
            _ => [0; 32],
        };
        Ok((name.into_bytes(), kind, hash))
    };
    entries.into_par_iter().map(describe).collect::<Result<_>>().map(fingerprint_of)
}
