//! What the cache devices hold, and which of their regions to fill next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::buffer::Buffer;
use crate::format::label::Geometry;
use crate::format::region::{Part, REGION_SECTORS};
use crate::units::{DeviceOffset, SECTOR};

/// With the summary.
pub(super) const STRIDE_SECTORS: u64 = 1 + REGION_SECTORS as u64;
/// The memory that each takes, in trees and lists that are partly empty.
pub(super) const PART_BYTES: u64 = 64;
const REGION_BYTES: u64 = 160;

pub(super) struct Device {
    start: DeviceOffset,
    pub capacity: u64,
    /// Regions are first used in order; this many have been.
    pub begun: u64,
}

impl Device {
    pub fn new(geometry: Geometry) -> Self {
        let capacity = (geometry.sectors.get() - geometry.overhead_sectors()) / STRIDE_SECTORS;
        Self { start: geometry.extents(), capacity, begun: 0 }
    }

    pub fn offset(&self, region: u64) -> DeviceOffset {
        self.start.plus_sectors(region * STRIDE_SECTORS)
    }
}

pub(super) struct Region {
    /// Its device's index in the roster.
    pub member: usize,
    pub offset: DeviceOffset,
    pub parts: Vec<Part>,
    pub sectors: usize,
    /// Its content, after room for the summary, until that is on the device.
    pub unwritten: Option<Arc<Buffer>>,
    pub last_use: AtomicU64,
    /// Nothing is flushed, so a crash may have torn a region from before the import.
    pub is_inherited: bool,
}

/// Sectors of a region, counted from its summary.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub region: u32,
    pub first: u16,
    pub sectors: u16,
}

#[derive(Default)]
pub(super) struct Index {
    /// By their index in the roster.
    pub devices: BTreeMap<usize, Device>,
    pub regions: Vec<Region>,
    /// By record and first sector.
    places: BTreeMap<(u64, u16), Place>,
    /// The regions that can be reused, by a time no later than their last use.
    order: BTreeSet<(u64, u32)>,
    parts: u64,
    sectors: u64,
}

impl Index {
    pub fn memory_bytes(&self) -> u64 {
        self.parts * PART_BYTES + self.regions.len() as u64 * REGION_BYTES
    }

    pub fn stored_bytes(&self) -> u64 {
        self.sectors * SECTOR
    }

    /// Where a record's sectors lie from `first` on, as far as they lie together and before `end`.
    pub fn find(&self, record: u64, first: usize, end: usize) -> Option<Place> {
        let (&(_, start), place) =
            self.places.range((record, 0)..=(record, first as u16)).next_back()?;
        let skipped = first as u16 - start;
        let sectors = place.sectors.saturating_sub(skipped).min((end - first) as u16);
        (sectors > 0).then_some(Place {
            region: place.region,
            first: place.first + skipped,
            sectors,
        })
    }

    /// Where the gap that begins at `first` ends.
    pub fn gap_end(&self, record: u64, first: usize, end: usize) -> usize {
        let next = self.places.range((record, first as u16 + 1)..(record, end as u16)).next();
        next.map_or(end, |(&(_, start), _)| start.into())
    }

    pub fn forget(&mut self, record: u64) {
        let keys = self.places.range((record, 0)..=(record, u16::MAX));
        for key in keys.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.places.remove(&key);
        }
    }

    /// The next region of a device, which nothing can take until it is [closed](Self::close).
    pub fn begin(&mut self, member: usize) -> u32 {
        let device = self.devices.get_mut(&member).expect("the device is attached");
        self.regions.push(Region {
            member,
            offset: device.offset(device.begun),
            parts: Vec::new(),
            sectors: 0,
            unwritten: None,
            last_use: 0.into(),
            is_inherited: false,
        });
        device.begun += 1;
        self.regions.len() as u32 - 1
    }

    pub fn append(&mut self, number: u32, part: Part) {
        let (region, sectors) = (&mut self.regions[number as usize], part.sectors.get());
        let place = Place { region: number, first: 1 + region.sectors as u16, sectors };
        self.places.insert((part.record.get(), part.first.get()), place);
        region.parts.push(part);
        region.sectors += usize::from(sectors);
        (self.parts, self.sectors) = (self.parts + 1, self.sectors + u64::from(sectors));
    }

    /// Lets a region be reused in its turn; an empty one at once.
    pub fn close(&mut self, number: u32, now: u64) {
        let region = &mut self.regions[number as usize];
        let time = if region.parts.is_empty() { 0 } else { now };
        (region.unwritten, region.last_use) = (None, time.into());
        region.parts.shrink_to_fit();
        self.order.insert((time, number));
    }

    pub fn empty(&mut self, number: u32) {
        let region = &mut self.regions[number as usize];
        self.parts -= region.parts.len() as u64;
        self.sectors -= std::mem::take(&mut region.sectors) as u64;
        region.is_inherited = false;
        for part in std::mem::take(&mut region.parts) {
            let key = (part.record.get(), part.first.get());
            if self.places.get(&key).is_some_and(|place| place.region == number) {
                self.places.remove(&key);
            }
        }
    }

    /// Empties and returns the least recently used region, among those last used at `from` or
    /// later, if it `is_cold`.
    pub fn reuse(&mut self, from: u64, is_cold: impl Fn(u64) -> bool) -> Option<u32> {
        loop {
            let (queued, number) = *self.order.range((from, 0)..).next()?;
            let last_use = self.regions[number as usize].last_use.load(Relaxed);
            if last_use <= queued && !is_cold(last_use) {
                return None;
            }
            self.order.remove(&(queued, number));
            if last_use <= queued {
                self.empty(number);
                return Some(number);
            }
            self.order.insert((last_use, number));
        }
    }

    /// Empties the least recently used regions until it takes no more memory than this.
    pub fn shrink_to(&mut self, bytes: u64) {
        while self.memory_bytes() > bytes
            && let Some(number) = self.reuse(1, |_| true)
        {
            self.close(number, 0);
        }
    }

    /// Forgets a device's content, and uses none of its regions again.
    pub fn detach(&mut self, member: usize) {
        self.devices.remove(&member);
        for number in 0..self.regions.len() as u32 {
            if self.regions[number as usize].member == member {
                self.empty(number);
                self.regions[number as usize].member = usize::MAX;
            }
        }
        self.order.retain(|&(_, number)| self.regions[number as usize].member != usize::MAX);
    }
}
