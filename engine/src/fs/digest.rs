//! A file's BLAKE3 from the hashes in its pointers, and one fingerprint for a whole directory.

use blake3::hazmat::{Mode, merge_subtrees_non_root, merge_subtrees_root};
use cenote_pool::{Error as PoolError, HashForm};

use super::Filesystem;
use super::inodes::Items;
use crate::dataset::{Attempt, FileRecord, MAX_PATH_DEPTH, View};
use crate::error::{Error, Result};
use crate::format::key::Kind;
use crate::types::{Attributes, FileKind, ObjectId};

pub type Digest = [u8; blake3::OUT_LEN];

/// Records looked up, or entries listed, under one lock.
const BATCH: usize = 256;
const MAX_ATTEMPTS: usize = 4;

/// One directory's fingerprint, from each entry's name, type and digest: that of a file's content
/// or a symlink's target, a directory's fingerprint, or zeros.
pub fn fingerprint_of(mut entries: Vec<(Vec<u8>, FileKind, Digest)>) -> Digest {
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut hasher = blake3::Hasher::new();
    for (name, kind, digest) in entries {
        let letter = match kind {
            FileKind::File => b"f",
            FileKind::Directory => b"d",
            FileKind::Symlink => b"l",
            FileKind::Fifo => b"p",
            FileKind::Socket => b"s",
            FileKind::CharDevice => b"c",
            FileKind::BlockDevice => b"b",
        };
        hasher.update(letter).update(&name).update(b"\0").update(&digest);
    }
    hasher.finalize().into()
}

/// The hash and the length that the record at `offset` must have to stand for its part of the file.
fn needed(file: &Attributes, offset: u64) -> (HashForm, usize) {
    let is_alone = file.size <= file.record_bytes.into();
    let form = if is_alone { HashForm::Whole } else { HashForm::Subtree(offset) };
    (form, (file.size - offset).min(file.record_bytes.into()) as usize)
}

fn stored_digest(view: &View<'_>, file: &Attributes, offset: u64) -> Attempt<Option<Digest>> {
    Ok(match view.record(Kind::RECORD.key(file.id.0, offset))? {
        Some(FileRecord::OnDevices(pointer, _)) => {
            let fits = (pointer.hash_form, pointer.plain_bytes as usize) == needed(file, offset);
            fits.then_some(pointer.hash)
        }
        _ => None,
    })
}

/// Merges the digests of consecutive records as BLAKE3's tree does.
#[derive(Default)]
struct Merger {
    /// Complete subtrees, largest first. The last two are merged only once another follows, since
    /// the final merge is of a different kind.
    stack: Vec<Digest>,
    records: u64,
}

impl Merger {
    fn merge_until(&mut self, len: usize) {
        while let [.., left, right] = self.stack[..]
            && self.stack.len() > len
        {
            self.stack.truncate(self.stack.len() - 2);
            self.stack.push(merge_subtrees_non_root(&left, &right, Mode::Hash));
        }
    }

    fn push(&mut self, digest: Digest) {
        self.merge_until(self.records.count_ones() as usize);
        self.stack.push(digest);
        self.records += 1;
    }

    fn finish(mut self) -> Digest {
        self.merge_until(2);
        match self.stack[..] {
            [left, right] => merge_subtrees_root(&left, &right, Mode::Hash).into(),
            [alone] => alone,
            _ => blake3::hash(&[]).into(),
        }
    }
}

/// A directory whose fingerprint is being gathered.
struct Open {
    name: Vec<u8>,
    entries: Vec<(Vec<u8>, FileKind, Digest)>,
    directories: Vec<(Vec<u8>, ObjectId)>,
}

impl Filesystem {
    /// What `b3sum` gives for a file, or for a symlink's target. Only records whose stored hash
    /// does not fit their place are read: holes, small or cut ones, and shifted copies.
    pub fn hash(&self, id: ObjectId) -> Result<Digest> {
        for _ in 0..MAX_ATTEMPTS {
            let inode = self.inspect(id, |view| view.inode(id)?.require_content())?;
            let digest = self.hash_records(&inode.attributes)?;
            if self.dataset.is_snapshot
                || self.inspect(id, |view| view.inode(id))?.version == inode.version
            {
                return Ok(digest);
            }
        }
        Err(Error::Busy)
    }

    /// Meaningless if the file changes meanwhile.
    fn hash_records(&self, file: &Attributes) -> Result<Digest> {
        let (mut merger, step) = (Merger::default(), file.record_bytes as usize);
        for start in (0..file.size).step_by(step * BATCH) {
            let offsets = || (start..file.size).step_by(step).take(BATCH);
            // Kept across attempts, so that each leaf is gone through once.
            let mut stored = Vec::new();
            self.inspect(file.id, |view| {
                for offset in offsets().skip(stored.len()) {
                    stored.push(stored_digest(view, file, offset)?);
                }
                Ok(())
            })?;
            for (offset, stored) in offsets().zip(stored) {
                let (form, len) = needed(file, offset);
                let read = || {
                    let content = self.read(file.id, offset, len)?;
                    // BLAKE3 has no subtree of no bytes, which is what a truncation leaves.
                    Ok::<_, Error>(if content.is_empty() {
                        Digest::default()
                    } else {
                        form.hash(&content)
                    })
                };
                merger.push(stored.map_or_else(read, Ok)?);
            }
        }
        Ok(merger.finish())
    }

    /// One hash of the names, types, link targets and content below a directory.
    pub fn fingerprint(&self, directory: ObjectId) -> Result<Digest> {
        let (mut current, mut above) =
            (self.open_for_fingerprint(Vec::new(), directory)?, Vec::new());
        while above.len() < MAX_PATH_DEPTH {
            if let Some((name, id)) = current.directories.pop() {
                above.push(std::mem::replace(&mut current, self.open_for_fingerprint(name, id)?));
                continue;
            }
            let (name, digest) = (current.name, fingerprint_of(current.entries));
            let Some(parent) = above.pop() else { return Ok(digest) };
            current = parent;
            current.entries.push((name, FileKind::Directory, digest));
        }
        Err(PoolError::Malformed("directory").into())
    }

    fn open_for_fingerprint(&self, name: Vec<u8>, directory: ObjectId) -> Result<Open> {
        let (mut open, mut after) =
            (Open { name, entries: Vec::new(), directories: Vec::new() }, 0);
        loop {
            let entries = self.list(directory, after, BATCH)?;
            let Some(last) = entries.last() else { return Ok(open) };
            after = last.cookie;
            for entry in entries {
                let digest = match entry.kind {
                    FileKind::File | FileKind::Symlink => self.hash(entry.id)?,
                    FileKind::Directory => {
                        open.directories.push((entry.name, entry.id));
                        continue;
                    }
                    _ => Digest::default(),
                };
                open.entries.push((entry.name, entry.kind, digest));
            }
        }
    }
}
