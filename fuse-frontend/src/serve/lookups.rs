//! How many times the kernel has been told of each file and not yet forgotten it.
//!
//! The kernel reports no closes, so a file without names may be freed only when this count
//! reaches zero. One FORGET does not prove that: it can arrive after a newer lookup of the file.

use cenote_engine::ObjectId;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustc_hash::FxHashMap;

const SHARDS: usize = 16;
/// Files made together have neighbouring ids, so a group costs about two bytes a file.
const GROUP_FILES: u64 = 16;

#[derive(Default)]
pub struct Lookups {
    shards: [Shard; SHARDS],
}

#[derive(Default)]
struct Shard {
    counts: Mutex<Counts>,
    released: Condvar,
}

#[derive(Default)]
struct Counts {
    groups: FxHashMap<u64, [u8; GROUP_FILES as usize]>,
    /// What a count has beyond `u8::MAX`.
    excess: FxHashMap<ObjectId, u64>,
    releasing: Vec<ObjectId>,
}

impl Lookups {
    /// Must precede the reply that tells the kernel of the file.
    pub fn remember(&self, id: ObjectId) {
        let (shard, mut counts) = self.lock(id);
        // Otherwise the file could be opened and unlinked in time for that release to free it.
        shard.released.wait_while(&mut counts, |counts| counts.releasing.contains(&id));
        let (group, place) = position(id);
        let count = &mut counts.groups.entry(group).or_default()[place];
        match count.checked_add(1) {
            Some(raised) => *count = raised,
            None => *counts.excess.entry(id).or_default() += 1,
        }
    }

    /// Calls `release`, with no lock held, if those were the last lookups.
    pub fn forget(&self, id: ObjectId, lookups: u64, release: impl FnOnce()) {
        let (shard, mut counts) = self.lock(id);
        if counts.subtract(id, lookups) {
            counts.releasing.push(id);
            MutexGuard::unlocked(&mut counts, release);
            counts.releasing.retain(|&other| other != id);
            shard.released.notify_all();
        }
    }

    /// One bit for each of the 64 files from `first` on, which starts a group: whether the kernel
    /// knows it.
    pub fn known_from(&self, first: ObjectId) -> u64 {
        (0..u64::BITS.into()).step_by(GROUP_FILES as usize).fold(0, |known, start: u64| {
            let id = ObjectId(first.0 + start);
            let counts = self.lock(id).1.groups.get(&position(id).0).copied().unwrap_or_default();
            (start..)
                .zip(counts)
                .fold(known, |known, (bit, count)| known | u64::from(count > 0) << bit)
        })
    }

    pub fn is_known(&self, id: ObjectId) -> bool {
        let (group, place) = position(id);
        self.lock(id).1.groups.get(&group).is_some_and(|counts| counts[place] > 0)
    }

    /// Returns once the releases now under way have finished.
    pub fn await_releases(&self) {
        for shard in &self.shards {
            let mut counts = shard.counts.lock();
            for id in counts.releasing.clone() {
                shard.released.wait_while(&mut counts, |counts| counts.releasing.contains(&id));
            }
        }
    }

    fn lock(&self, id: ObjectId) -> (&Shard, MutexGuard<'_, Counts>) {
        let shard = &self.shards[(position(id).0 % SHARDS as u64) as usize];
        (shard, shard.counts.lock())
    }
}

impl Counts {
    /// Whether that took the count to zero.
    fn subtract(&mut self, id: ObjectId, lookups: u64) -> bool {
        let (group, place) = position(id);
        let Some(counts) = self.groups.get_mut(&group).filter(|counts| counts[place] > 0) else {
            return false;
        };
        let total = u64::from(counts[place]) + self.excess.remove(&id).unwrap_or(0);
        let left = total.saturating_sub(lookups);
        counts[place] = u8::try_from(left).unwrap_or(u8::MAX);
        if left > u8::MAX.into() {
            self.excess.insert(id, left - u64::from(u8::MAX));
        }
        if counts.iter().all(|&count| count == 0) {
            self.groups.remove(&group);
            if self.groups.capacity() > 8 * self.groups.len().max(8) {
                self.groups.shrink_to(2 * self.groups.len());
            }
        }
        left == 0
    }
}

fn position(id: ObjectId) -> (u64, usize) {
    (id.0 / GROUP_FILES, (id.0 % GROUP_FILES) as usize)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_file_is_released_exactly_when_its_count_reaches_zero(
            steps in prop::collection::vec((0..20usize, 0..400u64, any::<bool>()), 0..80),
        ) {
            let (lookups, mut model) = (Lookups::default(), [0; 20]);
            let drain = (0..20).map(|file| (file, u64::MAX, false));
            for (file, times, remember) in steps.into_iter().chain(drain) {
                let (id, before) = (ObjectId(file as u64), model[file]);
                if remember {
                    (0..times).for_each(|_| lookups.remember(id));
                    model[file] += times;
                } else {
                    let (times, mut released) = (times.min(before), false);
                    lookups.forget(id, times, || released = true);
                    model[file] -= times;
                    prop_assert_eq!(released, before > 0 && times == before);
                }
            }
            for shard in &lookups.shards {
                let counts = shard.counts.lock();
                prop_assert!(counts.groups.is_empty() && counts.excess.is_empty());
            }
        }
    }
}
