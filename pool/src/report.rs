//! Puts together a pool's status.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::format::member::{GroupEntry, Role};
use crate::io::Kind;
use crate::layout::Layout;
use crate::pool::Pool;
use crate::status::{GroupStatus, MemberStatus, PoolStatus};
use crate::units::SECTOR;

impl Pool {
    pub fn status(&self) -> PoolStatus {
        let (roster, devices) = (self.store.members.roster(), self.store.members.backend.devices());
        let cached: Vec<_> =
            (0..roster.members.len()).map(|at| self.store.tier.space_of(at)).collect();
        let (allocator, extent_bytes) =
            (self.store.allocator.lock(), u64::from(self.extent_sectors) * SECTOR);
        let member = |index: usize| {
            let member = &roster.members[index];
            let (counters, labelled_bytes) =
                (&member.counters, member.geometry.sectors.get() * SECTOR);
            let replaces = if let Role::Understudy { of } = member.role { Some(of) } else { None };
            let device_bytes = member.slot.map_or(0, |slot| devices[slot.0].size_bytes);
            let (allocated_bytes, size_bytes) = cached[index].unwrap_or_else(|| {
                let taken = allocator.taken_extents(replaces.unwrap_or(index));
                (
                    taken * extent_bytes,
                    member.geometry.extent_count(self.extent_sectors) * extent_bytes,
                )
            });
            MemberStatus {
                id: member.id,
                path: member.path.clone(),
                state: member.state(),
                read_errors: counters.read_errors.load(Relaxed),
                write_errors: counters.write_errors.load(Relaxed),
                checksum_errors: counters.checksum_errors.load(Relaxed),
                reads: counters.traffic(Kind::Read),
                writes: counters.traffic(Kind::Write),
                flushes: counters.traffic(Kind::Flush),
                discards: counters.traffic(Kind::Discard),
                size_bytes,
                allocated_bytes,
                expandable_bytes: device_bytes.saturating_sub(labelled_bytes) / SECTOR * SECTOR,
                replaces: replaces.map(|of| roster.members[of].id),
                is_leaving: member.is_leaving,
            }
        };
        let roster = &*roster;
        let with_role =
            |role| (0..roster.members.len()).filter(move |&at| roster.members[at].role == role);
        let group = |(number, entry): (usize, GroupEntry)| {
            let holders = with_role(Role::Holder { group: number });
            let members =
                holders.flat_map(|index| [index].into_iter().chain(roster.understudy(index)));
            GroupStatus {
                number,
                layout: entry.layout,
                former_layout: entry.former,
                health: roster.group_health(number),
                members: members.map(member).collect(),
            }
        };
        let raw = allocator.room(Layout::width);
        PoolStatus {
            name: self.name().to_owned(),
            id: self.id,
            health: self.health(),
            read_only: !self.store.members.writable.load(SeqCst),
            txg: self.durable_txg(),
            groups: roster.groups().map(group).collect(),
            spares: with_role(Role::Spare).map(member).collect(),
            logs: (0..roster.members.len())
                .filter(|&at| matches!(roster.members[at].role, Role::Log { .. }))
                .map(member)
                .collect(),
            caches: with_role(Role::Cache).map(member).collect(),
            raw_size_bytes: raw.capacity * SECTOR,
            raw_allocated_bytes: (raw.capacity - raw.later) * SECTOR,
            stranded_bytes: raw.stranded * SECTOR,
            cache_budget_bytes: self.cache().budget_bytes(),
            cache_used_bytes: self.cache().used_bytes(),
        }
    }
}
