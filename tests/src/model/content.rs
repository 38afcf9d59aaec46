//! The bytes of a sparse file.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

const PAGE_BYTES: usize = 4096;
const PAGE: u64 = PAGE_BYTES as u64;
static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// Endless, and zero wherever nothing else was written.
///
/// Invariant: no stored page is all zeros, so equal bytes compare equal.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Content {
    pages: BTreeMap<u64, Arc<[u8]>>,
}

impl Content {
    pub fn read(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        for (index, within) in pieces(range) {
            bytes.extend_from_slice(&self.page(index)[within]);
        }
        bytes
    }

    pub fn write(&mut self, offset: u64, mut bytes: &[u8]) {
        for (index, within) in pieces(offset..offset + bytes.len() as u64) {
            let piece;
            (piece, bytes) = bytes.split_at(within.len());
            let mut page = Arc::<[u8]>::from(self.page(index));
            Arc::make_mut(&mut page)[within].copy_from_slice(piece);
            match *page == ZEROS {
                true => self.pages.remove(&index),
                false => self.pages.insert(index, page),
            };
        }
    }

    pub fn zero(&mut self, range: Range<u64>) {
        for part in self.stored_parts(range).collect::<Vec<_>>() {
            self.write(part.start, &ZEROS[..(part.end - part.start) as usize]);
        }
    }

    pub fn is_zero(&self, range: Range<u64>) -> bool {
        self.stored_parts(range).all(|part| self.read(part).iter().all(|&byte| byte == 0))
    }

    fn page(&self, index: u64) -> &[u8] {
        self.pages.get(&index).map_or(&ZEROS, |page| page)
    }

    fn stored_parts(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let pages = self.pages.range(range.start / PAGE..range.end.div_ceil(PAGE));
        pages
            .map(move |(index, _)| range.start.max(index * PAGE)..range.end.min((index + 1) * PAGE))
    }
}

/// Each page that `range` touches, and the part of it that is covered.
fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    (range.start / PAGE..range.end.div_ceil(PAGE)).map(move |index| {
        let within = |offset: u64| offset.saturating_sub(index * PAGE).min(PAGE) as usize;
        (index, within(range.start)..within(range.end))
    })
}

/// A digest for each page, which is enough to see where two contents differ.
impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pages.iter().try_for_each(|(index, page)| {
            let mut digest = DefaultHasher::new();
            digest.write(page);
            write!(f, "[{}: {:04x}]", index * PAGE, digest.finish() as u16)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behaves_as_a_vector() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut content, mut vector) = (Content::default(), vec![0; 6 * PAGE_BYTES]);
        for round in 0..500 {
            let start = random.usize(..vector.len());
            let end = random.usize(start..=vector.len());
            let range = start as u64..end as u64;
            assert_eq!(content.read(range.clone()), vector[start..end]);
            let is_zero = vector[start..end].iter().all(|&byte| byte == 0);
            assert_eq!(content.is_zero(range.clone()), is_zero);
            if round % 2 == 0 {
                vector[start..end].fill(0);
                content.zero(range);
            } else {
                random.fill(&mut vector[start..end]);
                content.write(range.start, &vector[start..end]);
            }
        }
        content.zero(0..u64::MAX);
        assert_eq!(content, Content::default());
    }
}
