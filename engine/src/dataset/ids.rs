//! Hands out file ids and directory cookies.
//!
//! Each directory draws from a range of its own, so its files sit together in the tree and on the
//! devices even when several directories are filled at once. Ids left in a range are never used.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::types::ObjectId;

/// Below it are the root directory and the cookies of `.` and `..`.
pub const FIRST_ID: u64 = 16;
const FIRST_RANGE: u64 = 16;
const LARGEST_RANGE: u64 = 16 << 10;
const MAX_DIRECTORIES: usize = 64 << 10;

pub struct IdAllocator {
    next: u64,
    /// What is left of each directory's range, and how large that was.
    ranges: FxHashMap<ObjectId, (Range<u64>, u64)>,
}

impl IdAllocator {
    pub fn new(next: u64) -> Self {
        Self { next, ranges: FxHashMap::default() }
    }

    /// Above every id handed out.
    pub fn next(&self) -> u64 {
        self.next
    }

    pub fn note_used(&mut self, id: u64) {
        self.next = self.next.max(id + 1);
    }

    /// Above every id that `directory` has taken, and at most any that it will take.
    pub fn peek(&self, directory: ObjectId) -> u64 {
        self.ranges.get(&directory).and_then(|(range, _)| range.clone().next()).unwrap_or(self.next)
    }

    pub fn take(&mut self, directory: ObjectId) -> u64 {
        if self.ranges.len() >= MAX_DIRECTORIES {
            self.ranges.clear();
        }
        let (range, size) = self.ranges.entry(directory).or_default();
        range.next().unwrap_or_else(|| {
            *size = (*size * 4).clamp(FIRST_RANGE, LARGEST_RANGE);
            let id = self.next;
            self.next += *size;
            *range = id + 1..self.next;
            id
        })
    }
}
