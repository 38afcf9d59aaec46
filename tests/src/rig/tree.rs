//! Copying and comparing directory trees.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::succeed;

/// `cp -a`: makes `to` a copy of `from`, which may be a file or a folder.
#[track_caller]
pub fn copy_tree(from: &Path, to: &Path) {
    succeed(Command::new("cp").arg("-aT").args([from, to]));
}

/// Every name below `root`, relative to it and sorted. Links are not followed.
pub fn walk(root: &Path) -> Vec<PathBuf> {
    let (mut names, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(dir) = pending.pop() {
        let full = root.join(&dir);
        for entry in or_panic(&full, fs::read_dir(&full)) {
            let entry = or_panic(&full, entry);
            let name = dir.join(entry.file_name());
            if or_panic(&full, entry.file_type()).is_dir() {
                pending.push(name.clone());
            }
            names.push(name);
        }
    }
    names.sort();
    names
}

/// Requires equal names, kinds, modes, link targets and content below the two folders.
#[track_caller]
pub fn assert_same_tree(expected: &Path, actual: &Path) {
    let (names, actual_names) = (walk(expected), walk(actual));
    assert!(!names.is_empty(), "{} is empty, so the comparison proves nothing", expected.display());
    let difference = names.iter().zip(&actual_names).find(|(left, right)| left != right);
    assert_eq!(difference, None, "the names in {} differ", actual.display());
    assert_eq!(names.len(), actual_names.len(), "the names in {} differ", actual.display());
    for name in names {
        let path = actual.join(&name);
        let (wanted, found) = (mode_and_content(&expected.join(name)), mode_and_content(&path));
        assert_eq!(wanted.0, found.0, "the mode of {} differs", path.display());
        assert!(wanted.1 == found.1, "the content of {} differs", path.display());
    }
}

fn mode_and_content(path: &Path) -> (u32, Vec<u8>) {
    let metadata = or_panic(path, fs::symlink_metadata(path));
    let content = if metadata.is_file() {
        or_panic(path, fs::read(path))
    } else if metadata.is_symlink() {
        or_panic(path, fs::read_link(path)).into_os_string().into_encoded_bytes()
    } else {
        Vec::new()
    };
    (metadata.mode(), content)
}

fn or_panic<T>(path: &Path, result: std::io::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}
