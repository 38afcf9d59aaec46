//! Copies what was read from the groups to the cache devices.
//!
//! Everything is copied while there is room. After that a region is reused only for data that has
//! missed three times since the region was last read. So epochs of a dataset that is larger than
//! the tier keep hitting a fixed part of it, and do not wear the devices out.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::index::STRIDE_SECTORS;
use super::{State, Tier};
use crate::buffer::Buffer;
use crate::cache::Sightings;
use crate::format::frame;
use crate::format::pointer::Pointer;
use crate::format::region::{Part, REGION_SECTORS, Summary, record_name};
use crate::members::{Members, Roster, Writes};
use crate::units::{DeviceOffset, SECTOR_BYTES};

/// The region that is filling.
#[derive(Clone, Copy)]
pub(super) struct Open {
    pub region: u32,
    /// How many of its sectors are on the device.
    saved_sectors: usize,
}

impl Tier {
    /// Takes verified sectors of a record, from `first` on.
    pub fn feed(&self, members: &Members, pointer: &Pointer, first: usize, bytes: &[u8]) {
        let (record, end, mut next) =
            (record_name(pointer), first + bytes.len() / SECTOR_BYTES, first);
        let (now, mut sightings) = (self.clock.fetch_add(1, Relaxed) + 1, None);
        while next < end && members.require_writable().is_ok() {
            let mut state = self.state.write();
            if let Some(place) = state.index.find(record, next, end) {
                next += usize::from(place.sectors);
                continue;
            }
            let id = record ^ (first as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let note = || *sightings.get_or_insert_with(|| self.misses.note(id, now));
            let number = state.open.map(|open| open.region);
            let number = number.or_else(|| state.open_region(&members.roster(), note));
            if let Some(number) = number {
                next += state.append(number, record, next, &bytes[(next - first) * SECTOR_BYTES..]);
            }
            self.account(&mut state);
            let Some(number) = number else { return };
            if state.index.regions[number as usize].sectors == REGION_SECTORS {
                state.open = None;
                let job = state.prepare(number, &members.roster());
                drop(state);
                job.into_iter().for_each(|job| job.run(members));
                self.state.write().close(number, self.clock.load(Relaxed));
            }
        }
    }

    /// Writes what the open region has gained, so that the next import finds it.
    pub fn save(&self, members: &Members) {
        let mut state = self.state.write();
        let Some(Open { region, saved_sectors }) = state.open else { return };
        let sectors = state.index.regions[region as usize].sectors;
        state.open = Some(Open { region, saved_sectors: sectors });
        let job = (sectors > saved_sectors).then(|| state.prepare(region, &members.roster()));
        drop(state);
        job.flatten().into_iter().for_each(|job| job.run(members));
    }

    pub(super) fn account(&self, state: &mut State) {
        state.charge.set(state.index.memory_bytes() + self.misses.bytes());
    }
}

/// A write of a region, to be done with no lock held.
struct Job {
    member: usize,
    offset: DeviceOffset,
    content: Arc<Buffer>,
    bytes: usize,
}

impl Job {
    /// A failure faults the device, which is all that needs doing.
    fn run(self, members: &Members) {
        let mut writes = Writes::default();
        writes.add(
            &members.roster().members[self.member],
            self.offset,
            &self.content[..self.bytes],
        );
        members.write(writes).ok();
    }
}

impl State {
    fn open_region(
        &mut self,
        roster: &Roster,
        note: impl FnOnce() -> Option<Sightings>,
    ) -> Option<u32> {
        let has_memory = self.index.memory_bytes() < self.limit_bytes;
        let devices = self.index.devices.iter().filter(|(member, device)| {
            device.begun < device.capacity && roster.members[**member].is_working()
        });
        let emptiest = devices.min_by_key(|(_, device)| device.begun).map(|(&member, _)| member);
        let unused = has_memory.then(|| {
            self.index.reuse(0, |time| time == 0).or_else(|| Some(self.index.begin(emptiest?)))
        });
        let number = unused.flatten().or_else(|| {
            let sightings = note().filter(|seen| seen.earlier < seen.last)?;
            let number = self.index.reuse(1, |time| sightings.outranks(time))?;
            self.index.shrink_to(self.limit_bytes);
            Some(number)
        })?;
        let content = Buffer::zeroed(STRIDE_SECTORS as usize * SECTOR_BYTES);
        self.index.regions[number as usize].unwritten = Some(content.into());
        self.open = Some(Open { region: number, saved_sectors: 0 });
        Some(number)
    }

    /// Adds sectors from the start of `bytes`, as far as the tier lacks them and the region has
    /// room, and says how many.
    fn append(&mut self, number: u32, record: u64, first: usize, bytes: &[u8]) -> usize {
        let end = self.index.gap_end(record, first, first + bytes.len() / SECTOR_BYTES);
        let region = &mut self.index.regions[number as usize];
        let sectors = (end - first).min(REGION_SECTORS - region.sectors);
        let content =
            Arc::make_mut(region.unwritten.as_mut().expect("an open region is in memory"));
        content.write_at((1 + region.sectors) * SECTOR_BYTES, &bytes[..sectors * SECTOR_BYTES]);
        let (first, count) = ((first as u16).into(), (sectors as u16).into());
        self.index.append(number, Part { record: record.into(), first, sectors: count });
        sectors
    }

    /// Puts the summary in front of a region's content.
    fn prepare(&mut self, number: u32, roster: &Roster) -> Option<Job> {
        let region = &mut self.index.regions[number as usize];
        let summary = Summary {
            member_id: roster.members.get(region.member)?.id,
            parts: region.parts.clone(),
        };
        let content = region.unwritten.as_mut()?;
        Arc::make_mut(content)
            .write_at(0, frame::encode(frame::REGION, &summary.encode()).padded());
        let bytes = (1 + region.sectors) * SECTOR_BYTES;
        Some(Job { member: region.member, offset: region.offset, content: content.clone(), bytes })
    }

    /// Its device may have left while it was being written.
    fn close(&mut self, number: u32, now: u64) {
        let region = &mut self.index.regions[number as usize];
        region.unwritten = None;
        if self.index.devices.contains_key(&region.member) {
            self.index.close(number, now);
        }
    }
}
