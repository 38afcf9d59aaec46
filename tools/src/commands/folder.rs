//! Lists a folder on any filesystem.

use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;

use cenote_engine::FileKind;
use rustix::fs::{AtFlags, Dir, FileType, OFlags, statat};

/// What has become a link or a pipe since it was listed must be neither followed nor waited for.
pub const CAREFULLY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub fn list(folder: &impl AsFd) -> io::Result<Vec<(CString, FileKind)>> {
    let mut entries = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let kind = match kind_of(entry.file_type()) {
            Some(kind) => kind,
            None => {
                let mode = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
                kind_of(FileType::from_raw_mode(mode)).ok_or(io::ErrorKind::Unsupported)?
            }
        };
        entries.push((name.to_owned(), kind));
    }
    Ok(entries)
}

pub fn kind_of(file_type: FileType) -> Option<FileKind> {
    Some(match file_type {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Symlink,
        FileType::Fifo => FileKind::Fifo,
        FileType::Socket => FileKind::Socket,
        FileType::CharacterDevice => FileKind::CharDevice,
        FileType::BlockDevice => FileKind::BlockDevice,
        FileType::Unknown => return None,
    })
}
