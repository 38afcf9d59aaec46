//! The groups and members at one moment. A roster is never edited once it is in use: a change
//! replaces it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::counters::Counters;
use crate::format::member::{GroupEntry, MemberEntry, Role};
use crate::format::table::Segment;
use crate::io::DeviceSlot;
use crate::status::{Evacuation, Health, MemberState};
use crate::units::Txg;

/// What a member that joins with nothing has missed from.
pub(crate) const EVERYTHING: Txg = Txg(1);

#[derive(Clone)]
pub(crate) struct Member {
    pub entry: MemberEntry,
    pub slot: Option<DeviceSlot>,
    pub is_faulted: bool,
    pub counters: Arc<Counters>,
}

impl Deref for Member {
    type Target = MemberEntry;

    fn deref(&self) -> &MemberEntry {
        &self.entry
    }
}

impl DerefMut for Member {
    fn deref_mut(&mut self) -> &mut MemberEntry {
        &mut self.entry
    }
}

impl Member {
    pub fn new(entry: MemberEntry, slot: Option<DeviceSlot>) -> Self {
        Self { entry, slot, is_faulted: false, counters: Arc::default() }
    }

    pub fn state(&self) -> MemberState {
        match self.slot {
            None if self.is_offline => MemberState::Offline,
            None => MemberState::Missing,
            _ if self.is_faulted => MemberState::Faulted,
            _ if self.missed_from.is_some() => MemberState::Stale,
            _ => MemberState::Online,
        }
    }

    pub fn is_working(&self) -> bool {
        self.slot.is_some() && !self.is_faulted
    }

    pub fn is_online(&self) -> bool {
        self.state() == MemberState::Online
    }

    /// Whether it is being filled from nothing, so that reading it is seldom of use.
    pub fn is_blank(&self) -> bool {
        self.missed_from == Some(EVERYTHING)
    }

    /// Notes that it may lack what is born from `txg` on, which no walk under way will give it.
    pub fn fall_behind(&mut self, txg: Txg) {
        if self.role != Role::Spare && !self.role.is_auxiliary() {
            self.missed_from = Some(self.missed_from.unwrap_or(txg).min(txg).max(EVERYTHING));
            self.is_catching_up = false;
        }
    }

    /// A stale member is expected to be wrong, so its mismatches are not held against it.
    pub fn count_checksum_error(&self) {
        if self.missed_from.is_none() && self.counters.checksum_errors.fetch_add(1, Relaxed) == 0 {
            tracing::warn!(device = self.path, "a sector failed its checksum");
        }
    }
}

#[derive(Clone)]
pub(crate) struct Roster {
    /// Segments name these by index. An index is not used again until the next import, and a
    /// replacement takes over the index of the member it replaces, so a segment that a reader or
    /// writer picked up earlier stays true.
    pub members: Vec<Member>,
    pub groups: Vec<GroupEntry>,
    /// Counts the rosters before this one, so that a commit can tell whether its table is current.
    pub changes: u64,
}

impl Roster {
    /// The members that hold a group's columns.
    pub fn in_group(&self, group: usize) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(move |member| member.role == Role::Holder { group })
    }

    /// The groups that have members, with their numbers.
    pub fn groups(&self) -> impl Iterator<Item = (usize, GroupEntry)> {
        let all = self.groups.iter().copied().enumerate();
        all.filter(|&(group, _)| self.in_group(group).next().is_some())
    }

    pub fn working(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_working())
    }

    pub fn by_slot(&self, slot: DeviceSlot) -> Option<usize> {
        self.members.iter().position(|member| member.slot == Some(slot))
    }

    /// The member that is being filled to replace this one.
    pub fn understudy(&self, of: usize) -> Option<usize> {
        self.members.iter().position(|member| member.role == Role::Understudy { of })
    }

    /// The working devices that take the writes to a member's columns, the member itself first.
    pub fn writers(&self, index: usize) -> impl Iterator<Item = &Member> {
        let both = [index].into_iter().chain(self.understudy(index));
        both.map(|index| &self.members[index]).filter(|member| member.is_working())
    }

    pub fn group_health(&self, group: usize) -> Health {
        match self.in_group(group).filter(|member| !member.is_online()).count() {
            0 => Health::Online,
            lost if lost <= self.groups[group].tolerance() => Health::Degraded,
            _ => Health::Suspended,
        }
    }

    pub fn health(&self) -> Health {
        (0..self.groups.len()).map(|group| self.group_health(group)).max().unwrap_or(Health::Online)
    }

    /// The data sectors of the widest row.
    pub fn row_sectors(&self) -> u64 {
        let layouts = self.groups().flat_map(|(_, group)| group.layouts());
        layouts.map(|layout| layout.data() as u64).max().unwrap_or(1)
    }

    /// Metadata is written twice where a layout has no redundancy of its own.
    pub fn metadata_copies(&self) -> usize {
        if self.groups().any(|(_, group)| group.tolerance() == 0) { 2 } else { 1 }
    }

    pub fn evacuation(&self) -> Option<Evacuation> {
        if self.members.iter().any(|member| member.is_leaving) {
            return Some(Evacuation::Removal);
        }
        self.groups.iter().any(|group| group.former.is_some()).then_some(Evacuation::Reshape)
    }

    /// Whether a segment has to be moved: it has its group's former layout, or a leaving member.
    pub fn is_misplaced(&self, segment: &Segment, group: usize) -> bool {
        segment.layout != self.groups[group].layout
            || segment.columns.iter().any(|column| self.members[column.member].is_leaving)
    }

    /// The set of a segment's columns whose members are as described, one bit each.
    pub fn columns(&self, segment: &Segment, is_wanted: impl Fn(&Member) -> bool) -> u32 {
        let wanted = segment.columns.iter().map(|column| is_wanted(&self.members[column.member]));
        wanted.enumerate().fold(0, |set, (column, is_wanted)| set | u32::from(is_wanted) << column)
    }
}
