//! The member devices: their health, their counters, and I/O addressed to them.
//!
//! A member that fails one write or flush is faulted for the rest of the session. Trying again
//! would prove nothing: the device may already have dropped writes that it acknowledged.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::format::label::Geometry;
use crate::format::table::MemberEntry;
use crate::io::{Backend, Batch, DeviceSlot, Ticket};
use crate::layout::Layout;
use crate::status::{GroupStatus, Health, MemberState, MemberStatus};
use crate::units::{DeviceOffset, Txg};

pub(crate) struct Member {
    pub id: u64,
    pub group: usize,
    pub geometry: Geometry,
    pub path: String,
    pub slot: Option<DeviceSlot>,
    session_id: u64,
    earlier_session_id: u64,
    faulted: AtomicBool,
    /// Zero when the member is complete.
    missed_from: AtomicU64,
    read_errors: AtomicU64,
    write_errors: AtomicU64,
    checksum_errors: AtomicU64,
    bytes_read: AtomicU64,
    bytes_written: AtomicU64,
}

impl Member {
    pub fn new(entry: MemberEntry, slot: Option<DeviceSlot>) -> Self {
        Self {
            id: entry.id,
            group: entry.group,
            geometry: entry.geometry,
            path: entry.path,
            slot,
            session_id: entry.session_id,
            earlier_session_id: entry.earlier_session_id,
            faulted: false.into(),
            missed_from: entry.missed_from.map_or(0, |txg| txg.0).into(),
            read_errors: 0.into(),
            write_errors: 0.into(),
            checksum_errors: 0.into(),
            bytes_read: 0.into(),
            bytes_written: 0.into(),
        }
    }

    pub fn missed_from(&self) -> Option<Txg> {
        Some(Txg(self.missed_from.load(SeqCst))).filter(|txg| txg.0 != 0)
    }

    pub fn state(&self) -> MemberState {
        match self.slot {
            None => MemberState::Missing,
            _ if self.faulted.load(SeqCst) => MemberState::Faulted,
            _ if self.missed_from().is_some() => MemberState::Stale,
            _ => MemberState::Online,
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.state(), MemberState::Online | MemberState::Stale)
    }

    /// A stale member is expected to be wrong, so its mismatches are not held against it.
    pub fn count_checksum_error(&self) {
        if self.missed_from().is_none() && self.checksum_errors.fetch_add(1, Relaxed) == 0 {
            tracing::warn!(device = self.path, "a sector failed its checksum");
        }
    }

    fn status(&self) -> MemberStatus {
        MemberStatus {
            id: self.id,
            path: self.path.clone(),
            state: self.state(),
            read_errors: self.read_errors.load(Relaxed),
            write_errors: self.write_errors.load(Relaxed),
            checksum_errors: self.checksum_errors.load(Relaxed),
            bytes_read: self.bytes_read.load(Relaxed),
            bytes_written: self.bytes_written.load(Relaxed),
        }
    }
}

pub(crate) struct Members {
    pub backend: Arc<dyn Backend>,
    pub all: Vec<Member>,
    pub groups: Vec<Layout>,
    /// The newest durable commit, which a member that fails now is known to hold.
    pub durable: AtomicU64,
    /// Off until an import has decided to go ahead, and again after export.
    pub writable: AtomicBool,
    suspended: AtomicBool,
    /// Counts changes of state, so that a commit can tell whether its table is current.
    changes: Mutex<u64>,
    /// A failed flush is reported to only one caller. Flushing in turn ensures that the member
    /// is faulted before another caller believes a later success.
    flushing: Mutex<()>,
}

impl Members {
    pub fn new(backend: Arc<dyn Backend>, all: Vec<Member>, groups: Vec<Layout>, txg: Txg) -> Self {
        for member in &all {
            if member.slot.is_none() && member.missed_from().is_none() {
                member.missed_from.store(txg.0, SeqCst);
            }
        }
        Self {
            backend,
            all,
            groups,
            durable: txg.0.into(),
            writable: false.into(),
            suspended: false.into(),
            changes: Mutex::new(0),
            flushing: Mutex::new(()),
        }
    }

    pub fn require_writable(&self) -> Result<()> {
        if self.suspended.load(SeqCst) {
            Err(Error::Suspended)
        } else if self.writable.load(SeqCst) {
            Ok(())
        } else {
            Err(Error::ReadOnly)
        }
    }

    pub fn suspend(&self) {
        if !self.suspended.swap(true, SeqCst) {
            tracing::error!("the pool is suspended: writes and syncs now fail");
        }
    }

    pub fn in_group(&self, group: usize) -> impl Iterator<Item = &Member> {
        self.all.iter().filter(move |member| member.group == group)
    }

    pub fn working(&self) -> impl Iterator<Item = &Member> {
        self.all.iter().filter(|member| member.is_working())
    }

    pub fn group_health(&self, group: usize) -> Health {
        match self.in_group(group).filter(|member| member.state() != MemberState::Online).count() {
            0 => Health::Online,
            lost if lost <= self.groups[group].parity() => Health::Degraded,
            _ => Health::Suspended,
        }
    }

    pub fn health(&self) -> Health {
        let groups = (0..self.groups.len()).map(|group| self.group_health(group));
        let suspended = self.suspended.load(SeqCst).then_some(Health::Suspended);
        groups.chain(suspended).max().unwrap_or(Health::Online)
    }

    pub fn status(&self) -> Vec<GroupStatus> {
        let group_status = |(group, &layout)| GroupStatus {
            layout,
            health: self.group_health(group),
            members: self.in_group(group).map(Member::status).collect(),
        };
        self.groups.iter().enumerate().map(group_status).collect()
    }

    pub fn changes(&self) -> u64 {
        *self.changes.lock()
    }

    /// The members as the table records them, and the count of changes that this reflects.
    pub fn entries(&self, session_id: u64) -> (Vec<MemberEntry>, u64) {
        let changes = self.changes.lock();
        let entry = |member: &Member| MemberEntry {
            id: member.id,
            group: member.group,
            geometry: member.geometry,
            missed_from: member.missed_from(),
            session_id: member.slot.map_or(member.session_id, |_| session_id),
            earlier_session_id: member.earlier_session_id,
            path: member.path.clone(),
        };
        (self.all.iter().map(entry).collect(), *changes)
    }

    /// Marks a member as having missed commits, if its group can do without it.
    pub fn suspect_since(&self, member: &Member, txg: Txg) {
        let known = member.missed_from();
        member.missed_from.store(known.map_or(txg, |known| known.min(txg)).0, SeqCst);
        if known.is_none() && self.group_health(member.group) == Health::Suspended {
            member.missed_from.store(0, SeqCst);
        }
    }

    /// Records that every stale member has been given all it missed.
    pub fn mark_complete(&self) {
        let mut changes = self.changes.lock();
        for member in self.all.iter().filter(|member| member.state() == MemberState::Stale) {
            member.missed_from.store(0, SeqCst);
            *changes += 1;
        }
    }

    fn fault(&self, member: &Member, error: &std::io::Error) {
        member.write_errors.fetch_add(1, Relaxed);
        let mut changes = self.changes.lock();
        if member.missed_from().is_none() {
            member.missed_from.store(self.durable.load(SeqCst).max(1), SeqCst);
        }
        // Suspended first: a writer that skips this member must already see the verdict.
        if self.group_health(member.group) == Health::Suspended {
            self.suspend();
        }
        if !member.faulted.swap(true, SeqCst) {
            tracing::error!(device = member.path, %error, "a write or flush failed: faulted");
            *changes += 1;
        }
    }

    fn by_slot(&self, slot: DeviceSlot) -> impl Iterator<Item = &Member> {
        self.all.iter().filter(move |member| member.slot == Some(slot))
    }

    /// Runs reads, and returns those that failed.
    pub fn read(&self, reads: Reads<'_>) -> Vec<Ticket> {
        let failures = reads.0.run(&*self.backend);
        for failure in &failures {
            for member in self.by_slot(failure.device) {
                if member.read_errors.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!(device = member.path, error = %failure.error, "a read failed");
                }
            }
        }
        failures.iter().map(|failure| failure.ticket).collect()
    }

    /// Succeeds if the redundancy covers every member that did not take its part.
    pub fn write(&self, writes: Writes<'_>) -> Result<()> {
        self.require_writable()?;
        for failure in writes.0.run(&*self.backend) {
            self.by_slot(failure.device).for_each(|member| self.fault(member, &failure.error));
        }
        self.require_writable()
    }

    pub fn flush<'a>(&self, members: impl Iterator<Item = &'a Member>) -> Result<()> {
        let _turn = self.flushing.lock();
        let mut batch = Batch::default();
        for slot in members.filter(|member| member.is_working()).filter_map(|member| member.slot) {
            batch.flush(slot);
        }
        self.write(Writes(batch))
    }
}

#[derive(Default)]
pub(crate) struct Reads<'a>(Batch<'a>);

impl<'a> Reads<'a> {
    /// `None` if the member is missing.
    pub fn add(&mut self, member: &Member, at: DeviceOffset, into: &'a mut [u8]) -> Option<Ticket> {
        let slot = member.slot?;
        member.bytes_read.fetch_add(into.len() as u64, Relaxed);
        Some(self.0.read(slot, at, into))
    }
}

#[derive(Default)]
pub(crate) struct Writes<'a>(Batch<'a>);

impl<'a> Writes<'a> {
    /// Skips a member that is missing or faulted: it is already marked as falling behind.
    pub fn add(&mut self, member: &Member, at: DeviceOffset, from: &'a [u8]) {
        if let Some(slot) = member.slot.filter(|_| member.is_working()) {
            member.bytes_written.fetch_add(from.len() as u64, Relaxed);
            self.0.write(slot, at, from);
        }
    }
}
