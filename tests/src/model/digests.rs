//! Hashes and fingerprints, worked out from the content as their specification says.

use cenote_engine::{FileKind, ObjectId};

use super::tree::Tree;

/// Even holes must be hashed, and some files have exabytes of them.
const MAX_HASHED_BYTES: u64 = 1 << 20;

impl Tree {
    /// A file's hash, or a directory's fingerprint. `None` if that would take too long.
    pub fn digest(&self, id: ObjectId) -> Option<[u8; 32]> {
        let (node, mut hasher) = (&self.nodes[&id], blake3::Hasher::new());
        match node.attributes.kind {
            _ if node.attributes.size > MAX_HASHED_BYTES => return None,
            FileKind::File | FileKind::Symlink => _ = hasher.update(&node.read(0, usize::MAX)),
            FileKind::Directory => {
                for (name, child) in &node.entries {
                    let letter = letter(self.nodes[child].attributes.kind);
                    hasher.update(&[&[letter][..], name, &[0], &self.digest(*child)?].concat());
                }
            }
            _ => return Some([0; 32]),
        }
        Some(hasher.finalize().into())
    }
}

fn letter(kind: FileKind) -> u8 {
    match kind {
        FileKind::File => b'f',
        FileKind::Directory => b'd',
        FileKind::Symlink => b'l',
        FileKind::Fifo => b'p',
        FileKind::Socket => b's',
        FileKind::CharDevice => b'c',
        FileKind::BlockDevice => b'b',
    }
}
