//! The mount table. Reading it touches no mount, so it works when a daemon is dead or busy.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub const SUBTYPE: &str = "cenote";
pub const PLAIN_TYPE: &str = "fuse.cenote";
pub const BLOCK_TYPE: &str = "fuseblk.cenote";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    id: u32,
    parent_id: u32,
    /// Major and minor; the same for every view of one filesystem.
    pub device: (u32, u32),
    /// The directory of the filesystem that this view shows.
    root: PathBuf,
    pub path: PathBuf,
    pub kind: String,
    /// For a Cenote mount, the dataset.
    pub source: String,
}

impl Entry {
    pub fn is_cenote(&self) -> bool {
        self.kind == PLAIN_TYPE || self.kind == BLOCK_TYPE
    }

    pub fn same_filesystem(&self, other: &Self) -> bool {
        self.device == other.device && self.source == other.source
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let text = |field: &[u8]| String::from_utf8_lossy(&unescape(field)).into_owned();
        let mut fields = line.split(|&byte| byte == b' ');
        let id = text(fields.next()?).parse().ok()?;
        let parent_id = text(fields.next()?).parse().ok()?;
        let device = text(fields.next()?);
        let (major, minor) = device.split_once(':')?;
        let device = (major.parse().ok()?, minor.parse().ok()?);
        let mut next_path = || Some(PathBuf::from(OsString::from_vec(unescape(fields.next()?))));
        let (root, path) = (next_path()?, next_path()?);
        fields.find(|&field| field == b"-")?;
        let (kind, source) = (text(fields.next()?), text(fields.next()?));
        Some(Self { id, parent_id, device, root, path, kind, source })
    }
}

pub fn read() -> io::Result<Vec<Entry>> {
    Ok(parse(&fs::read("/proc/self/mountinfo")?))
}

/// The mount that `path` leads to, if it is a mount point.
pub fn topmost<'a>(entries: &'a [Entry], path: &Path) -> Option<&'a Entry> {
    let stack = || entries.iter().rev().filter(|entry| entry.path == path);
    stack().find(|entry| !stack().any(|above| above.parent_id == entry.id))
}

/// Whether two mounts lie on one directory, though perhaps in different views of its filesystem.
pub fn same_place(entries: &[Entry], one: &Entry, other: &Entry) -> bool {
    one == other || place(entries, one).is_some_and(|found| Some(found) == place(entries, other))
}

/// The filesystem that a mount lies on, and its path within that.
fn place(entries: &[Entry], entry: &Entry) -> Option<((u32, u32), PathBuf)> {
    let parent = entries.iter().find(|parent| parent.id == entry.parent_id)?;
    Some((parent.device, parent.root.join(entry.path.strip_prefix(&parent.path).ok()?)))
}

/// The paths, from the top of a filesystem, on which `table` has mounts. `None` if it does not
/// list that filesystem.
pub fn covered_paths(table: &[u8], device: (u32, u32)) -> Option<Vec<PathBuf>> {
    let entries = parse(table);
    let places = entries.iter().filter_map(|entry| place(&entries, entry));
    let inside = places.filter(|place| place.0 == device);
    let paths = inside.filter_map(|(_, path)| Some(path.strip_prefix("/").ok()?.to_owned()));
    entries.iter().any(|entry| entry.device == device).then(|| paths.collect())
}

fn parse(table: &[u8]) -> Vec<Entry> {
    table.split(|&byte| byte == b'\n').filter_map(Entry::parse).collect()
}

/// The kernel writes a separator or backslash within a field as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        plain.push(digits.iter().fold(0, |byte, digit| (byte << 3) | (digit & 7)));
        plain.extend_from_slice(rest);
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn any_bytes_in_a_path_come_back() {
        let line =
            b"9 1 7:3 / /a\\040b\\012\\134\xff rw shared:4 - fuseblk.cenote t/x\\040y@z rw\n";
        let [entry] = &parse(line)[..] else { panic!("one entry expected") };
        assert_eq!(entry.path.as_os_str().as_bytes(), b"/a b\n\\\xff");
        assert_eq!((entry.device, entry.source.as_str()), ((7, 3), "t/x y@z"));
        assert!(entry.is_cenote());
    }

    #[test]
    fn a_propagated_copy_is_told_from_a_bind_mount() {
        let entries = parse(
            b"1 0 8:1 / / rw - ext4 disk rw\n2 1 8:1 /srv /view rw - ext4 disk rw\n\
              3 1 0:9 / /srv/t rw - fuse.cenote t rw\n4 2 0:9 / /view/t rw - fuse.cenote t rw\n\
              5 1 0:9 / /bound rw - fuse.cenote t rw\n",
        );
        assert!(same_place(&entries, &entries[2], &entries[3]));
        assert!(!same_place(&entries, &entries[2], &entries[4]));
    }

    #[test]
    fn the_mount_on_top_wins_whatever_the_order() {
        let entries = parse(b"5 4 0:2 / /m rw - tmpfs top rw\n4 1 0:1 / /m rw - tmpfs under rw\n");
        assert_eq!(topmost(&entries, Path::new("/m")).unwrap().source, "top");
        assert_eq!(topmost(&entries, Path::new("/n")), None);
    }
}
