//! `copy_range`, which is the one operation that a crash may leave half done.

use cenote_engine::{Error, ObjectId, Timestamp, WriteOptions};

use super::datasets::Dataset;
use super::operation::{Bytes, Operation};
use super::tree::Tree;

/// No record is smaller, so a copy can only stop at a multiple of this in its target.
const STEP_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug)]
pub struct RangeCopy {
    pub from: ObjectId,
    pub from_offset: u64,
    pub to: ObjectId,
    pub to_offset: u64,
    pub len: u64,
    pub drop_set_id: bool,
}

impl RangeCopy {
    fn write(&self, id: ObjectId, offset: u64, data: Vec<u8>) -> Operation {
        let options = WriteOptions { drop_set_id: self.drop_set_id, writeback: false };
        Operation::Write { id, offset, data: Bytes(data), options }
    }

    /// The bytes that the source has to give.
    pub fn available(&self, tree: &Tree) -> u64 {
        let size = tree.nodes.get(&self.from).map_or(0, |node| node.attributes.size);
        self.len.min(size.saturating_sub(self.from_offset))
    }

    /// Empty if the copy must succeed, space permitting.
    pub fn refusals(&self, tree: &Tree) -> Vec<Error> {
        let len = self.available(tree);
        let ends = [(self.from, 0), (self.to, self.to_offset + len)];
        let refusals = ends.map(|(id, end)| tree.refusals(&self.write(id, end, Vec::new())));
        let overlaps = self.from == self.to && self.from_offset.abs_diff(self.to_offset) < len;
        refusals.into_iter().flatten().chain(overlaps.then_some(Error::Invalid)).collect()
    }

    /// Copies the first `len` bytes, with a moment for each place where a crash could stop it.
    pub fn apply(&self, dataset: &mut Dataset, len: u64, now: Timestamp) {
        let (source, mut done) = (dataset.tree().nodes[&self.from].clone(), 0);
        while done < len {
            let offset = self.to_offset + done;
            let step = (len - done).min(STEP_BYTES - offset % STEP_BYTES);
            let data = source.read(self.from_offset + done, step as usize);
            dataset.advance().apply(&self.write(self.to, offset, data), now, None);
            done += step;
        }
    }
}
