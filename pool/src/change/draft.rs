//! A roster being changed, and the edits and checks that several changes share.

use crate::error::{Error, Result};
use crate::format::label::Geometry;
use crate::format::member::{MemberEntry, Role};
use crate::format::region::REGION_SECTORS;
use crate::format::table::{MAX_EXTENTS, MAX_MEMBERS, Table};
use crate::io::{DeviceInfo, DeviceSlot};
use crate::members::{Member, Roster};
use crate::options::Entropy;
use crate::status::Health;
use crate::units::{SECTOR, Txg};

/// The least that a device gives to segments.
pub(crate) const MIN_EXTENTS: u64 = 4;

pub(super) struct Draft<'a> {
    pub roster: Roster,
    pub devices: Vec<DeviceInfo>,
    pub entropy: &'a dyn Entropy,
    pub extent_sectors: u32,
    pub session_id: u64,
    pub durable: Txg,
    /// Whether it leaves segments misplaced.
    pub moves_data: bool,
    /// For the log: a device, and what becomes of it.
    pub news: Vec<(String, &'static str)>,
}

pub(super) fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::BadSpec(reason.into()))
}

impl Draft<'_> {
    pub fn tell(&mut self, index: usize, news: &'static str) {
        self.news.push((self.roster.members[index].path.clone(), news));
    }

    pub fn find(&self, id: u64) -> Result<usize> {
        let is_it = |member: &Member| member.id == id && member.role != Role::Gone;
        let index = self.roster.members.iter().position(is_it);
        index.map_or_else(|| refuse("no such device in pool; `pool status` lists them"), Ok)
    }

    /// The indexes of a group's members.
    pub fn holders(&self, group: usize) -> Result<Vec<usize>> {
        let all = 0..self.roster.members.len();
        let holders: Vec<_> =
            all.filter(|&at| self.roster.members[at].group() == Some(group)).collect();
        if holders.is_empty() {
            refuse("no such group in pool; `pool status` lists them")
        } else {
            Ok(holders)
        }
    }

    pub fn extents(&self, index: usize) -> u64 {
        self.roster.members[index].geometry.extent_count(self.extent_sectors)
    }

    /// The geometry that makes full use of a device, which must have room for so many extents.
    pub fn geometry(&self, device: DeviceSlot, extents: u64) -> Result<Geometry> {
        let DeviceInfo { path, size_bytes } = self.devices[device.0].clone();
        let geometry =
            Geometry { sectors: (size_bytes / SECTOR).into(), ..self.roster.members[0].geometry };
        let needed_bytes =
            (geometry.overhead_sectors() + extents * u64::from(self.extent_sectors)) * SECTOR;
        if size_bytes < needed_bytes {
            Err(Error::DeviceTooSmall { path, size_bytes, needed_bytes })
        } else if !geometry.is_valid() || geometry.extent_count(self.extent_sectors) > MAX_EXTENTS {
            refuse(format!("{path} is too large for this pool; use a partition of it"))
        } else {
            Ok(geometry)
        }
    }

    /// Makes a new member of a device, and returns its index.
    pub fn enlist(&mut self, device: DeviceSlot, role: Role, extents: u64) -> Result<usize> {
        let path = self.devices[device.0].path.clone();
        if self.roster.by_slot(device).is_some() {
            return refuse(format!(
                "{path} is already part of this pool; name each new device once"
            ));
        }
        let least = if role.is_auxiliary() { 0 } else { MIN_EXTENTS };
        let geometry = self.geometry(device, extents.max(least))?;
        let entry =
            MemberEntry::new(self.entropy.next_u64(), role, geometry, self.session_id, path);
        self.roster.members.push(Member::new(entry, Some(device)));
        self.tell(self.roster.members.len() - 1, "joins the pool");
        Ok(self.roster.members.len() - 1)
    }

    /// Beyond its headers a log device has a second ring, and a cache device at least one region.
    pub fn enlist_auxiliary(&mut self, device: DeviceSlot, role: Role) -> Result<()> {
        let geometry = self.roster.members[0].geometry;
        let own = if role == Role::Cache {
            1 + REGION_SECTORS as u64
        } else {
            geometry.log_sectors.into()
        };
        let needed_bytes = (geometry.overhead_sectors() + own) * SECTOR;
        let DeviceInfo { path, size_bytes } = self.devices[device.0].clone();
        if size_bytes < needed_bytes {
            return Err(Error::DeviceTooSmall { path, size_bytes, needed_bytes });
        }
        self.enlist(device, role, 0).map(drop)
    }

    /// Takes a member out of the pool.
    pub fn dismiss(&mut self, index: usize) {
        self.tell(index, "leaves the pool");
        let member = &mut self.roster.members[index];
        (member.role, member.slot, member.missed_from) = (Role::Gone, None, None);
        (member.is_leaving, member.is_catching_up) = (false, false);
    }

    /// Ends an understudy's work without its taking over.
    pub fn stand_down(&mut self, index: usize) {
        let member = &mut self.roster.members[index];
        if std::mem::take(&mut member.is_lent) {
            (member.role, member.missed_from, member.is_catching_up) = (Role::Spare, None, false);
            self.tell(index, "is a spare again");
        } else {
            self.dismiss(index);
        }
    }

    /// Gives a member's index, and so its columns, to its understudy.
    pub fn take_over(&mut self, old: usize, new: usize) {
        self.roster.members.swap(old, new);
        self.roster.members[old].role = self.roster.members[new].role;
        self.roster.members[old].is_lent = false;
        self.tell(old, "takes over from the device it replaces");
        self.dismiss(new);
    }

    /// Changes that move data, or change a layout, come one at a time.
    pub fn require_settled(&self) -> Result<()> {
        if self.roster.evacuation().is_some() {
            return refuse("a removal or reshape is in progress; wait for it, or cancel it");
        }
        Ok(())
    }

    pub fn require_sound(&self) -> Result<()> {
        let present = self.roster.members.iter().enumerate().filter(|at| at.1.role != Role::Gone);
        let extents =
            |at, member: &Member| if member.role.is_auxiliary() { 0 } else { self.extents(at) };
        let (count, extents) =
            present.fold((0, 0), |sum, (at, member)| (sum.0 + 1, sum.1 + extents(at, member)));
        let room = self.roster.members[0].geometry.table_slot_bytes();
        if self.roster.health() == Health::Suspended {
            refuse(
                "no valid replicas: the group would have too few complete devices; wait for its \
                 resilver, or bring its other devices back",
            )
        } else if count > MAX_MEMBERS as u64 {
            refuse(format!("a pool has at most {MAX_MEMBERS} devices"))
        } else if Table::max_encoded_bytes(count.max(self.roster.groups.len() as u64), extents)
            > room
        {
            refuse(
                "the pool would outgrow its table of segments, whose size was set when it was \
                 made; add less, or send the datasets to a new pool",
            )
        } else {
            Ok(())
        }
    }
}
