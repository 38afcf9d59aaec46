//! The pages that `SEEK_DATA` must call data although the engine has a hole there.
//!
//! A program can store through a mapping into any page that the kernel holds, and the daemon hears
//! of it only at writeback. A page that the engine knows to hold something is never in a hole, so
//! the doubtful ones are those that were zeros when they last passed to or from the kernel.
//!
//! That alone would send a sparse copy through every hole: readahead runs past the data, those
//! pages count as data, and copying them starts more readahead. So while a file is being sought
//! through, readahead of nothing but zeros is refused. The kernel ignores that, and asks again for
//! a page when a program needs it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use cenote_engine::{ObjectId, Result, Seek, is_zeros};
use parking_lot::Mutex;

/// Bounds the memory to a few MiB. A file that would exceed it is reported as having no holes.
const MAX_RANGES: usize = 1 << 16;
const UNTRACKED_SLOTS: u64 = 1 << 17;
const MAX_SCANS: usize = 64;

pub struct ZeroPages {
    page_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// File and start to end, in bytes. A file's ranges neither overlap nor touch.
    ranges: BTreeMap<(ObjectId, u64), u64>,
    /// By id modulo its length, so never cleared; empty until it is needed.
    untracked: Vec<bool>,
    /// The files lately sought through, each with the span of the reads refused since.
    scans: VecDeque<(ObjectId, Option<Range<u64>>)>,
}

impl ZeroPages {
    pub fn new(page_bytes: u64) -> Self {
        Self { page_bytes, state: Mutex::default() }
    }

    /// Must precede both the reply that gives `data` to the kernel, and storing `data` from it.
    pub fn note(&self, id: ObjectId, offset: u64, data: &[u8]) {
        let to_boundary = (self.page_bytes - offset % self.page_bytes) as usize;
        let (head, rest) = data.split_at(to_boundary.min(data.len()));
        let (mut start, mut at) = (offset, offset);
        for piece in std::iter::once(head).chain(rest.chunks(self.page_bytes as usize)) {
            let end = at + piece.len() as u64;
            if !is_zeros(piece) {
                self.add(id, start..at);
                start = end;
            }
            at = end;
        }
        self.add(id, start..at);
    }

    /// Whether to refuse a read into the page cache that found `data`, having asked for `len`.
    pub fn refuses(&self, id: ObjectId, offset: u64, len: u64, data: &[u8]) -> bool {
        if data.is_empty() || !is_zeros(data) {
            return false;
        }
        let scans = &mut self.state.lock().scans;
        let Some(index) = scans.iter().position(|scan| scan.0 == id) else {
            return false;
        };
        let end = offset + len;
        let span = scans[index].1.clone();
        // A program is waiting for this read, so the file is no longer merely being scanned.
        if len <= self.page_bytes || span.as_ref().is_some_and(|s| offset < s.end && s.start < end)
        {
            scans.remove(index);
            return false;
        }
        scans[index].1 = Some(span.map_or(offset..end, |s| s.start.min(offset)..s.end.max(end)));
        true
    }

    /// The kernel is about to drop every page that the range touches.
    pub fn dropped(&self, id: ObjectId, range: Range<u64>) {
        self.state.lock().remove(id, self.pages_of(&range));
    }

    /// The range became zeros. The kernel drops the pages within it, but keeps those at its ends.
    pub fn zeroed(&self, id: ObjectId, range: Range<u64>) {
        self.dropped(id, range.clone());
        for edge in [range.start, range.end] {
            if edge % self.page_bytes != 0 {
                self.add(id, edge..edge + 1);
            }
        }
    }

    /// The file shrank to `size`.
    pub fn truncated(&self, id: ObjectId, size: u64) {
        self.zeroed(id, size..1 << 63);
    }

    /// The kernel has dropped the file and all its pages.
    pub fn forget(&self, id: ObjectId) {
        self.state.lock().remove(id, 0..u64::MAX);
    }

    /// Corrects the answers of `stored`, which seeks in a file of `size` bytes.
    pub fn seek(
        &self,
        id: ObjectId,
        size: u64,
        mut offset: u64,
        target: Seek,
        stored: impl Fn(u64) -> Result<Option<u64>>,
    ) -> Result<Option<u64>> {
        if offset >= size {
            return Ok(None);
        }
        self.state.lock().begin_scan(id);
        // The engine is asked first because pages are noted before they can become holes.
        let next_range = |from| self.state.lock().next_range(id, from);
        if target == Seek::Data {
            let data = stored(offset)?;
            let doubtful = next_range(offset).map(|range| range.start.max(offset));
            return Ok(data.into_iter().chain(doubtful).min().filter(|&found| found < size));
        }
        while let Some(hole) = stored(offset)? {
            match next_range(hole).filter(|range| range.start <= hole) {
                Some(range) if range.end < size => offset = range.end,
                Some(_) => break,
                None => return Ok(Some(hole)),
            }
        }
        Ok(Some(size))
    }

    fn add(&self, id: ObjectId, bytes: Range<u64>) {
        if !bytes.is_empty() {
            self.state.lock().add(id, self.pages_of(&bytes));
        }
    }

    fn pages_of(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start - bytes.start % self.page_bytes..bytes.end.next_multiple_of(self.page_bytes)
    }
}

impl State {
    fn add(&mut self, id: ObjectId, mut range: Range<u64>) {
        while let Some(near) = self.take_touching(id, &range) {
            range = range.start.min(near.start)..range.end.max(near.end);
        }
        if self.ranges.len() < MAX_RANGES {
            self.ranges.insert((id, range.start), range.end);
        } else {
            self.remove(id, 0..u64::MAX);
            self.untracked.resize(UNTRACKED_SLOTS as usize, false);
            self.untracked[untracked_slot(id)] = true;
        }
    }

    fn remove(&mut self, id: ObjectId, range: Range<u64>) {
        let mut span = range.clone();
        while let Some(near) = self.take_touching(id, &range) {
            span = span.start.min(near.start)..span.end.max(near.end);
        }
        for kept in [span.start..range.start, range.end..span.end] {
            if !kept.is_empty() {
                self.add(id, kept);
            }
        }
    }

    fn take_touching(&mut self, id: ObjectId, range: &Range<u64>) -> Option<Range<u64>> {
        let (&key, &end) = self.ranges.range((id, 0)..=(id, range.end)).next_back()?;
        (end >= range.start).then(|| {
            self.ranges.remove(&key);
            key.1..end
        })
    }

    /// The first range that ends after `offset`.
    fn next_range(&self, id: ObjectId, offset: u64) -> Option<Range<u64>> {
        if self.untracked.get(untracked_slot(id)) == Some(&true) {
            return Some(0..u64::MAX);
        }
        let before = self.ranges.range((id, 0)..(id, offset)).next_back();
        let after = self.ranges.range((id, offset)..=(id, u64::MAX));
        before.into_iter().chain(after).map(|(key, &end)| key.1..end).find(|r| r.end > offset)
    }

    fn begin_scan(&mut self, id: ObjectId) {
        // A scan under way keeps its span: the kernel may yet ask again for what was refused.
        if !self.scans.iter().any(|scan| scan.0 == id) {
            self.scans.truncate(MAX_SCANS - 1);
            self.scans.push_front((id, None));
        }
    }
}

fn untracked_slot(id: ObjectId) -> usize {
    (id.0 % UNTRACKED_SLOTS) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: ObjectId = ObjectId(7);
    const PAGE: u64 = 4;

    /// Seeks in a file that the engine holds as one hole.
    fn seek(pages: &ZeroPages, size: u64, offset: u64, target: Seek) -> Option<u64> {
        let stored = |from| Ok((target == Seek::Hole).then_some(from));
        pages.seek(FILE, size, offset, target, stored).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn exactly_the_pages_that_may_be_dirty_are_data(
            steps in prop::collection::vec(
                (0..80u64, prop::collection::vec(prop::bool::weighted(0.2), 1..20), any::<bool>()),
                0..12,
            ),
        ) {
            let (pages, mut model) = (ZeroPages::new(PAGE), [false; 25]);
            for (offset, bytes, punch) in steps {
                let data: Vec<u8> = bytes.into_iter().map(u8::from).collect();
                let end = offset + data.len() as u64;
                for page in offset / PAGE..end.div_ceil(PAGE) {
                    let mut part = (page * PAGE).max(offset)..((page + 1) * PAGE).min(end);
                    if punch {
                        model[page as usize] = part.end - part.start < PAGE;
                    } else {
                        model[page as usize] |= part.all(|at| data[(at - offset) as usize] == 0);
                    }
                }
                if punch { pages.zeroed(FILE, offset..end) } else { pages.note(FILE, offset, &data) }
            }
            let first = |from, data| (from..99).find(|at| model[(at / PAGE) as usize] == data);
            for from in 0..99 {
                prop_assert_eq!(seek(&pages, 99, from, Seek::Data), first(from, true));
                prop_assert_eq!(seek(&pages, 99, from, Seek::Hole), first(from, false).or(Some(99)));
            }
        }
    }

    #[test]
    fn a_file_with_too_many_ranges_has_no_holes() {
        let pages = ZeroPages::new(PAGE);
        (0..=MAX_RANGES as u64).for_each(|index| pages.note(FILE, 2 * PAGE * index, &[0]));
        assert!(pages.state.lock().ranges.is_empty());
        assert_eq!(seek(&pages, 1 << 40, PAGE, Seek::Data), Some(PAGE));
        assert_eq!(seek(&pages, 1 << 40, 0, Seek::Hole), Some(1 << 40));
    }

    #[test]
    fn only_readahead_during_a_scan_is_refused_and_never_twice() {
        let pages = ZeroPages::new(PAGE);
        assert!(!pages.refuses(FILE, 0, 16, &[0; 16]));
        seek(&pages, 99, 0, Seek::Data);
        assert!(!pages.refuses(FILE, 0, 16, &[1; 16]));
        assert!(pages.refuses(FILE, 16, 16, &[0; 16]));
        assert!(pages.refuses(FILE, 32, 16, &[0; 16]));
        assert!(!pages.refuses(FILE, 16, 8, &[0; 8]));
        seek(&pages, 99, 0, Seek::Data);
        assert!(!pages.refuses(FILE, 64, PAGE, &[0; 4]));
    }
}
