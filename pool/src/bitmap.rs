//! A fixed-size set of small numbers, edited by range.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bitmap {
    words: Vec<u64>,
    len: u64,
    ones: u64,
}

/// The words a range touches, each with the mask of its bits.
fn masks(range: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
    let words = if range.is_empty() { 0..0 } else { range.start / 64..range.end.div_ceil(64) };
    words.map(move |word| {
        let low = range.start.saturating_sub(word * 64);
        let high = (range.end - word * 64).min(64);
        (word as usize, (u64::MAX >> (64 - (high - low))) << low)
    })
}

impl Bitmap {
    pub fn new(len: u64) -> Self {
        Self { words: vec![0; len.div_ceil(64) as usize], len, ones: 0 }
    }

    /// Bit `n` is bit `n % 8` of byte `n / 8`.
    pub fn from_bytes(len: u64, bytes: &[u8]) -> Self {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let mut bitmap = Self { words: bytes.chunks(8).map(word).collect(), len, ones: 0 };
        bitmap.resize(len);
        bitmap
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).take(self.len.div_ceil(8) as usize)
    }

    /// Shortens it, or extends it with zeros.
    pub fn resize(&mut self, len: u64) {
        self.words.resize(len.div_ceil(64) as usize, 0);
        masks(len..len.next_multiple_of(64)).for_each(|(word, mask)| self.words[word] &= !mask);
        (self.len, self.ones) = (len, self.count(0..len));
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn ones(&self) -> u64 {
        self.ones
    }

    pub fn zeros(&self) -> u64 {
        self.len - self.ones
    }

    pub fn count(&self, range: Range<u64>) -> u64 {
        masks(range).map(|(word, mask)| u64::from((self.words[word] & mask).count_ones())).sum()
    }

    pub fn fill(&mut self, range: Range<u64>, value: bool) {
        for (word, mask) in masks(range) {
            let old = self.words[word];
            let new = if value { old | mask } else { old & !mask };
            self.ones = self.ones + u64::from(new.count_ones()) - u64::from(old.count_ones());
            self.words[word] = new;
        }
    }

    /// The first position in `range` that holds `value`.
    pub fn find(&self, range: Range<u64>, value: bool) -> Option<u64> {
        masks(range.start..range.end.min(self.len)).find_map(|(word, mask)| {
            let hits = mask & if value { self.words[word] } else { !self.words[word] };
            (hits != 0).then(|| word as u64 * 64 + u64::from(hits.trailing_zeros()))
        })
    }

    /// The maximal ranges of ones.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.runs_within(0..self.len)
    }

    pub fn runs_within(&self, mut rest: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        std::iter::from_fn(move || {
            let start = self.find(rest.clone(), true)?;
            rest.start = self.find(start..rest.end, false).unwrap_or(rest.end);
            Some(start..rest.start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_vector_of_flags() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut bitmap, mut model) = (Bitmap::new(300), [false; 300]);
        for _ in 0..3000 {
            let start = random.u64(..=300);
            let (range, value) = (start..random.u64(start..=300), random.bool());
            let flags = &mut model[range.start as usize..range.end as usize];
            let first = flags.iter().position(|&flag| flag == value).map(|at| start + at as u64);
            assert_eq!(bitmap.find(range.clone(), value), first);
            assert_eq!(
                bitmap.count(range.clone()),
                flags.iter().filter(|&&set| set).count() as u64
            );
            bitmap.fill(range, value);
            flags.fill(value);
            let ones: Vec<u64> = (0..300).filter(|&at| model[at as usize]).collect();
            assert_eq!(bitmap.runs().flatten().collect::<Vec<_>>(), ones);
            assert_eq!(bitmap.ones(), ones.len() as u64);
            assert_eq!(Bitmap::from_bytes(300, &bitmap.bytes().collect::<Vec<_>>()), bitmap);
        }
    }
}
