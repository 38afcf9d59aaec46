//! Keeps the tier in step with the pool's cache devices and its budget of memory.

use std::sync::atomic::Ordering::Relaxed;

use super::index::{Device, PART_BYTES};
use super::{Tier, TierStats};
use crate::buffer::Buffer;
use crate::format::frame;
use crate::format::member::Role;
use crate::format::region::{REGION_SECTORS, Summary};
use crate::members::{Member, Members, Reads};
use crate::units::{SECTOR, SECTOR_BYTES};

/// How many summaries are read at once. A whole batch without one is where the used regions end.
const BATCH_REGIONS: u64 = 256;

impl Tier {
    pub fn stats(&self) -> TierStats {
        let index = &self.state.read().index;
        let regions: u64 = index.devices.values().map(|device| device.capacity).sum();
        TierStats {
            hit_bytes: self.hit_bytes.load(Relaxed),
            miss_bytes: self.miss_bytes.load(Relaxed),
            damaged_bytes: self.damaged_bytes.load(Relaxed),
            size_bytes: regions * REGION_SECTORS as u64 * SECTOR,
            used_bytes: index.stored_bytes(),
            memory_bytes: self.memory.bytes(),
        }
    }

    /// What a device has in its regions, and what they can hold.
    pub fn space_of(&self, member: usize) -> Option<(u64, u64)> {
        let index = &self.state.read().index;
        let (device, region_bytes) = (index.devices.get(&member)?, REGION_SECTORS as u64 * SECTOR);
        Some((device.begun * region_bytes, device.capacity * region_bytes))
    }

    pub fn detach_lost(&self, members: &Members) {
        let (state, roster) = (&mut *self.state.write(), members.roster());
        let lost = state.index.devices.keys().filter(|&&at| !roster.members[at].is_working());
        for member in lost.copied().collect::<Vec<_>>() {
            let regions = &mut state.index.regions;
            if let Some(open) =
                state.open.take_if(|at| regions[at.region as usize].member == member)
            {
                regions[open.region as usize].unwritten = None;
            }
            state.index.detach(member);
        }
        self.is_active.store(!state.index.devices.is_empty(), Relaxed);
        self.account(state);
    }

    pub fn attach(&self, members: &Members, budget_bytes: u64) {
        let _turn = self.attaching.lock();
        self.detach_lost(members);
        self.misses.set_budget(budget_bytes / 16);
        self.state.write().limit_bytes = budget_bytes * 7 / 16;
        for (at, member) in members.roster().members.iter().enumerate() {
            let is_known = self.state.read().index.devices.contains_key(&at);
            if member.role == Role::Cache && member.is_working() && !is_known {
                self.load(members, at, member);
            }
        }
        let state = &mut *self.state.write();
        state.index.shrink_to(state.limit_bytes);
        self.is_active.store(!state.index.devices.is_empty(), Relaxed);
        self.account(state);
    }

    fn load(&self, members: &Members, at: usize, member: &Member) {
        let (device, mut summaries) = (Device::new(member.geometry), Vec::new());
        let mut room = self.state.read().limit_bytes / PART_BYTES;
        for first in (0..device.capacity).step_by(BATCH_REGIONS as usize) {
            let batch = read_summaries(members, member, &device, first);
            let Some(last) = batch.iter().rposition(Option::is_some).filter(|_| room > 0) else {
                break;
            };
            room =
                room.saturating_sub(batch.iter().flatten().map(|at| at.parts.len() as u64).sum());
            summaries.resize(first as usize, None);
            summaries.extend(batch.into_iter().take(last + 1));
        }
        let (index, now) = (&mut self.state.write().index, self.clock.load(Relaxed));
        index.devices.insert(at, device);
        for summary in summaries {
            let number = index.begin(at);
            index.regions[number as usize].is_inherited = true;
            summary.into_iter().flat_map(|at| at.parts).for_each(|part| index.append(number, part));
            index.close(number, now);
        }
    }
}

/// A sector that cannot be read is no more a summary than one that is damaged.
fn read_summaries(
    members: &Members,
    member: &Member,
    device: &Device,
    first: u64,
) -> Vec<Option<Summary>> {
    let regions = first..device.capacity.min(first + BATCH_REGIONS);
    let mut sectors = Buffer::zeroed((regions.end - first) as usize * SECTOR_BYTES);
    let mut reads = Reads::default();
    for (region, sector) in regions.zip(sectors.chunks_mut(SECTOR_BYTES)) {
        reads.add(member, device.offset(region), sector);
    }
    members.read(reads);
    let decode = |sector| {
        let summary = Summary::decode(frame::decode(frame::REGION, sector)?).ok()?;
        (summary.member_id == member.id).then_some(summary)
    };
    sectors.chunks(SECTOR_BYTES).map(decode).collect()
}
