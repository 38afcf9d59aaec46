//! Decides what the cache keeps.
//!
//! A shuffled epoch reads each sample once, so the sample just read is the last to be wanted again.
//! With room for half the data, replacing the least recently used hits 15% of the time, and
//! replacing nothing hits 50%. So file data fills free room, and beyond that takes the place only
//! of what it [outranks](Sightings::outranks). Hot data soon outranks cold data, and a new dataset
//! outranks the old one from its second epoch on.
//!
//! The other classes are always let in, in place of the least recently used. Each class has a
//! floor that the others leave it. What is written or read in passing makes room in its own class
//! once that has its share, so it cannot flush the dataset.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use super::entries::{Content, Entry, Key, Uses};
use super::regret::Regret;
use super::shelf::Item;
use super::{Cache, Class, Sightings};

/// In the order in which file data would rather replace them.
const CLASSES: [Class; 4] = [Class::Prefetched, Class::Decoded, Class::Data, Class::Node];
/// The part of the budget that may go to remembering misses.
const MISSES_SHARE: u64 = 32;
/// After this many misses of data never seen before, the cached data counts as out of use.
const PATIENCE_MISSES: u64 = 4096;
/// A decoded record that nobody has read in this many misses has lost its reader.
const DECODED_PATIENCE_MISSES: u64 = 256;

pub(super) type Removed = Vec<Entry>;

#[derive(Clone, Copy)]
pub(super) enum Arrival {
    /// Written or prefetched.
    Unasked,
    Read,
    /// File data that had missed before, with the time of this miss.
    Again(Sightings, u64),
}

/// One class's entries, by the time under which they were queued. A hit does not move an entry;
/// that waits until it reaches the front.
#[derive(Default)]
struct Queue {
    order: BTreeSet<(u64, u64)>,
    bytes: u64,
    /// The most it has held since idleness was last looked for.
    peak_bytes: u64,
}

#[derive(Default)]
pub(super) struct Policy {
    budget_bytes: u64,
    queues: [Queue; CLASSES.len()],
    /// When idleness was last looked for.
    idle_mark: u64,
    pub regret: Regret,
}

fn is_data_in_use(cache: &Cache) -> bool {
    cache.entries.last_reuse() + PATIENCE_MISSES > cache.entries.now()
}

impl Policy {
    pub fn budget_bytes(&self) -> u64 {
        self.budget_bytes
    }

    pub fn bytes(&self, class: Class) -> u64 {
        self.queues[class as usize].bytes
    }

    pub fn used_bytes(&self, cache: &Cache) -> u64 {
        self.queues.iter().map(|queue| queue.bytes).sum::<u64>() + cache.bookkeeping_bytes()
    }

    fn floor(&self, class: Class) -> u64 {
        match class {
            Class::Node => self.budget_bytes / 32,
            // Enough for a few readers of the largest records, even in a small cache.
            Class::Decoded => (self.budget_bytes / 64).max((8 << 20).min(self.budget_bytes / 4)),
            Class::Prefetched => self.budget_bytes / 256,
            Class::Data => 0,
        }
    }

    /// How much a class may hold of what is written or read in passing.
    pub fn share(&self, cache: &Cache, class: Class) -> u64 {
        let data = if is_data_in_use(cache) { self.bytes(Class::Data) } else { 0 };
        let spare = match class {
            Class::Node if self.bytes(Class::Data) > 0 => 0,
            Class::Node => self.budget_bytes,
            _ => {
                let nodes = self.bytes(Class::Node).min(self.budget_bytes / 2);
                self.budget_bytes.saturating_sub(nodes + data + cache.bookkeeping_bytes())
            }
        };
        spare.max(self.floor(class))
    }

    /// The least recently used entry of a class.
    fn oldest(&mut self, cache: &Cache, class: Class) -> Option<(Uses, u64)> {
        let order = &mut self.queues[class as usize].order;
        loop {
            let &(queued, id) = order.first()?;
            let requeue = |entry: &Entry| {
                let uses = entry.uses();
                entry.queued.store(uses[0].max(queued), Relaxed);
                uses
            };
            let uses = cache.entries.peek(id, requeue).expect("what is queued is cached");
            if uses[0] <= queued {
                return Some((uses, id));
            }
            order.pop_first();
            order.insert((uses[0], id));
        }
    }

    fn least_recently_used(&mut self, cache: &Cache, respect_floors: bool) -> Option<u64> {
        let oldest = CLASSES.into_iter().filter_map(|class| {
            let is_fair = !respect_floors || self.bytes(class) > self.floor(class);
            is_fair.then(|| self.oldest(cache, class))?
        });
        oldest.min().map(|(_, id)| id)
    }

    fn outranked(&mut self, cache: &Cache, sightings: Sightings) -> Option<u64> {
        CLASSES.into_iter().find_map(|class| {
            let is_protected = class == Class::Node && self.bytes(class) <= self.floor(class);
            let (uses, id) = self.oldest(cache, class).filter(|_| !is_protected)?;
            sightings.outranks(uses[0]).then_some(id)
        })
    }

    /// Whether the oldest decoded record is a better victim than file data would be.
    fn has_abandoned_record(&mut self, cache: &Cache) -> bool {
        let is_abandoned =
            |(uses, _): (Uses, _)| uses[0] + DECODED_PATIENCE_MISSES < cache.entries.now();
        is_data_in_use(cache) && self.oldest(cache, Class::Decoded).is_some_and(is_abandoned)
    }

    fn victim(&mut self, cache: &Cache, class: Class, arrival: Arrival) -> Option<u64> {
        let has_share = match (class, arrival) {
            (_, Arrival::Again(sightings, _)) => return self.outranked(cache, sightings),
            (Class::Node, Arrival::Read) => false,
            (Class::Decoded, _) if self.has_abandoned_record(cache) => true,
            _ => self.bytes(class) >= self.share(cache, class),
        };
        (has_share.then(|| self.oldest(cache, class)).flatten().map(|(_, id)| id))
            .or_else(|| self.least_recently_used(cache, true))
            .or_else(|| self.least_recently_used(cache, false))
    }

    /// Room that passing data has just left, and will want again. File data that moved in would be
    /// pushed out again at once, along with its chance of a hit.
    fn vacated_bytes(&self) -> u64 {
        let vacated = |class| {
            let Queue { bytes, peak_bytes, .. } = self.queues[class as usize];
            peak_bytes.min(self.floor(class)).saturating_sub(bytes)
        };
        vacated(Class::Prefetched) + vacated(Class::Decoded)
    }

    /// Returns false if the entry is not to be kept.
    pub fn make_room(&mut self, cache: &Cache, key: Key, weight: u64, arrival: Arrival) -> bool {
        let spared = if key.class == Class::Data { self.vacated_bytes() } else { 0 };
        while self.used_bytes(cache) + spared + weight > self.budget_bytes {
            let could_fit = weight + cache.bookkeeping_bytes() <= self.budget_bytes;
            match self.victim(cache, key.class, arrival).filter(|_| could_fit) {
                Some(id) => self.displace(cache, id),
                None => {
                    self.note_refusal(cache, key, arrival);
                    return false;
                }
            }
        }
        true
    }

    fn displace(&mut self, cache: &Cache, id: u64) {
        if let Some(shelf) = self.remove(cache, id).filter(|entry| entry.class == Class::Prefetched)
        {
            self.regret.note_wasted(shelf.content.weight(), cache.entries.now());
        }
    }

    /// If even the coldest cached data has been used three times since the refused data last was,
    /// they are not of one dataset. So the refused data has been away, and counts as new.
    fn note_refusal(&mut self, cache: &Cache, key: Key, arrival: Arrival) {
        if let Arrival::Again(sightings, now) = arrival
            && self.oldest(cache, Class::Data).is_some_and(|(uses, _)| uses[2] >= sightings.last)
        {
            cache.misses.set(key.id(), Sightings::first(now), now);
        }
    }

    pub fn insert(&mut self, cache: &Cache, key: Key, content: Content, arrival: Arrival) {
        let (id, weight) = (key.id(), content.weight());
        self.remove(cache, id);
        if !self.make_room(cache, key, weight, arrival) {
            return;
        }
        let uses = match arrival {
            Arrival::Again(Sightings { last, earlier }, now) => {
                [now, last, if earlier < last { earlier } else { 0 }]
            }
            _ => [cache.entries.tick(), 0, 0],
        };
        let queue = &mut self.queues[key.class as usize];
        queue.order.insert((uses[0], id));
        queue.bytes += weight;
        queue.peak_bytes = queue.peak_bytes.max(queue.bytes);
        cache.entries.insert(id, Entry::new(key, content, uses));
    }

    /// A shelf goes with its last item.
    pub fn take_from_shelf(&mut self, cache: &Cache, key: &Key, slot: usize) -> Option<Item> {
        let (taken, is_empty) = cache
            .entries
            .change_shelf(key, |shelf| (shelf.replace(slot, None), shelf.is_empty()))?;
        let weight = taken.as_ref()?.weight();
        self.queues[Class::Prefetched as usize].bytes -= weight;
        self.regret.note_used(weight);
        if is_empty {
            self.remove(cache, key.id());
        }
        taken
    }

    pub fn remove(&mut self, cache: &Cache, id: u64) -> Option<Entry> {
        let entry = cache.entries.remove(id)?;
        let queue = &mut self.queues[entry.class as usize];
        queue.order.remove(&(entry.queued.load(Relaxed), id));
        queue.bytes -= entry.content.weight();
        // Or it would come back as new, and push out another member of its own dataset.
        if entry.class == Class::Data {
            let [last, earlier, _] = entry.uses();
            cache.misses.set(id, Sightings { last, earlier }, cache.entries.now());
        }
        Some(entry)
    }

    pub fn clear(&mut self, cache: &Cache, class: Class) -> Removed {
        let next = || self.remove(cache, self.queues[class as usize].order.first()?.1);
        std::iter::from_fn(next).collect()
    }

    pub fn release_idle(&mut self, cache: &Cache) -> Removed {
        let mut removed = Vec::new();
        let mark = std::mem::replace(&mut self.idle_mark, cache.entries.tick());
        if cache.entries.last_reuse() < mark {
            for class in CLASSES.into_iter().filter(|&class| class != Class::Node) {
                removed.append(&mut self.clear(cache, class));
            }
            cache.entries.shrink();
            self.regret = Regret::default();
        }
        self.queues.iter_mut().for_each(|queue| queue.peak_bytes = queue.bytes);
        removed
    }

    pub fn set_budget(&mut self, cache: &Cache, bytes: u64) -> Removed {
        (self.budget_bytes, self.regret) = (bytes, Regret::default());
        cache.misses.set_budget(bytes / MISSES_SHARE);
        let removed = self.trim(cache);
        cache.entries.shrink();
        removed
    }

    pub fn trim(&mut self, cache: &Cache) -> Removed {
        let mut removed = Vec::new();
        while self.used_bytes(cache) > self.budget_bytes
            && let Some(id) = self.victim(cache, Class::Node, Arrival::Read)
        {
            removed.extend(self.remove(cache, id));
        }
        removed
    }
}
