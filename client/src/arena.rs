//! Shares out the buffer. A result stays where the daemon put it, for as long as it is held.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::fork;
use crate::memory::{HUGE_PAGE_BYTES, Memory};
use crate::wire::{BUFFER, MAX_REGION_BYTES, SECTOR_BYTES, SLOTS};

/// What comes before it is each slot's own region, whose content is always copied out. So reading
/// goes on however many results are held.
const LEASED: Range<usize> = own_region(SLOTS)..BUFFER.end;

pub const fn own_region(slot: usize) -> usize {
    BUFFER.start.next_multiple_of(HUGE_PAGE_BYTES) + slot * MAX_REGION_BYTES
}

pub struct Arena {
    pub memory: Memory,
    generation: u64,
    /// Start to end. No two touch.
    free: Mutex<BTreeMap<usize, usize>>,
}

impl Arena {
    pub fn new(memory: Memory) -> Arc<Self> {
        let free = Mutex::new([(LEASED.start, LEASED.end)].into());
        Arc::new(Self { memory, generation: fork::generation(), free })
    }

    /// Whether it is the parent process's.
    pub fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    fn free(&self) -> MutexGuard<'_, BTreeMap<usize, usize>> {
        self.free.lock().expect("nothing panics under the lock")
    }

    /// Takes the lowest place that fits, so that few pages are ever touched.
    pub fn lease(self: &Arc<Self>, len: usize) -> Option<Lease> {
        let (len, mut free) = (len.checked_next_multiple_of(SECTOR_BYTES)?, self.free());
        let (&start, &end) = free.iter().find(|&(start, end)| end - start >= len)?;
        free.remove(&start);
        if start + len < end {
            free.insert(start + len, end);
        }
        Some(Lease { arena: self.clone(), range: start..start + len, forks: None })
    }
}

/// Whole sectors of the buffer.
pub struct Lease {
    arena: Arc<Arena>,
    range: Range<usize>,
    /// The count of forks when it was handed to the program.
    forks: Option<u64>,
}

impl Lease {
    pub fn memory(&self) -> &Memory {
        &self.arena.memory
    }

    pub fn start(&self) -> usize {
        self.range.start
    }

    /// Splits off the sectors that hold everything before `end`.
    pub fn take_until(&mut self, end: usize) -> Self {
        let end = end.next_multiple_of(SECTOR_BYTES).clamp(self.range.start, self.range.end);
        let start = std::mem::replace(&mut self.range.start, end);
        Self { arena: self.arena.clone(), range: start..end, forks: None }
    }

    pub fn hand_over(&mut self) {
        self.forks = Some(fork::count());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A child may still be reading what the program held when it forked.
        let is_shared = self.forks.is_some_and(|forks| forks != fork::count());
        if is_shared || self.arena.is_inherited() || self.range.is_empty() {
            return;
        }
        let mut free = self.arena.free();
        let end = free.remove(&self.range.end).unwrap_or(self.range.end);
        match free.range_mut(..self.range.start).next_back() {
            Some((_, before)) if *before == self.range.start => *before = end,
            _ => drop(free.insert(self.range.start, end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leases_never_overlap_and_all_space_returns() {
        let arena = Arena::new(Memory::private(BUFFER.end).unwrap());
        let mut held: Vec<Lease> = Vec::new();
        for step in 0..3000_usize {
            let chance = step.wrapping_mul(2_654_435_761) >> 7;
            match arena.lease(1 + chance % (8 << 20)) {
                Some(mut lease) => {
                    held.push(lease.take_until(lease.start() + chance % 99_999));
                    held.push(lease);
                }
                None => (0..9).for_each(|n| drop(held.swap_remove((chance + n) % held.len()))),
            }
            let mut ranges: Vec<_> = held.iter().map(|lease| lease.range.clone()).collect();
            ranges.extend(arena.free().iter().map(|(&start, &end)| start..end));
            ranges.sort_by_key(|range| (range.start, range.end));
            ranges.retain(|range| !range.is_empty());
            assert!(ranges.windows(2).all(|pair| pair[0].end == pair[1].start));
        }
        held.clear();
        assert_eq!(*arena.free(), [(LEASED.start, LEASED.end)].into());
    }
}
