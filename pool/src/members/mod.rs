//! The member devices, and I/O addressed to them.
//!
//! A member that fails one write or flush is faulted. Trying again would prove nothing: the device
//! may already have dropped writes that it acknowledged. It can only come back as a stale member.

mod counters;
mod roster;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
pub(crate) use roster::{EVERYTHING, Member, Roster};

use crate::error::{Error, Result};
use crate::io::{Backend, Batch, Failure, Ticket};
use crate::status::Health;
use crate::units::{DeviceOffset, Txg};

pub(crate) struct Members {
    pub backend: Arc<dyn Backend>,
    roster: ArcSwap<Roster>,
    /// The newest durable commit, which a member that fails now is known to hold.
    pub durable: AtomicU64,
    /// Off until an import has decided to go ahead, and again after export.
    pub writable: AtomicBool,
    suspended: AtomicBool,
    /// Held while the roster is replaced.
    changing: Mutex<()>,
    /// A failed flush is reported to only one caller. Flushing in turn ensures that the member
    /// is faulted before another caller believes a later success.
    flushing: Mutex<()>,
}

impl Members {
    pub fn new(backend: Arc<dyn Backend>, roster: Roster, txg: Txg) -> Self {
        Self {
            backend,
            roster: ArcSwap::from_pointee(roster),
            durable: txg.0.into(),
            writable: false.into(),
            suspended: false.into(),
            changing: Mutex::new(()),
            flushing: Mutex::new(()),
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.load_full()
    }

    pub fn changes(&self) -> u64 {
        self.roster.load().changes
    }

    /// Lets `change` look at the roster, and put another in its place by calling its second
    /// argument. Nobody else replaces it meanwhile.
    pub fn replace<T>(&self, change: impl FnOnce(&Roster, &dyn Fn(Roster)) -> T) -> T {
        let _turn = self.changing.lock();
        let old = self.roster();
        change(&old, &|new| self.roster.store(Arc::new(Roster { changes: old.changes + 1, ..new })))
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

    pub fn health(&self) -> Health {
        if self.suspended.load(SeqCst) { Health::Suspended } else { self.roster().health() }
    }

    fn fault(&self, Failure { device, kind, offset, error, .. }: &Failure) {
        self.replace(|old, install| {
            let Some(index) = old.by_slot(*device) else { return };
            old.members[index].counters.write_errors.fetch_add(1, Relaxed);
            if old.members[index].is_faulted {
                return;
            }
            let mut roster = old.clone();
            let member = &mut roster.members[index];
            member.is_faulted = true;
            member.fall_behind(Txg(self.durable.load(SeqCst)));
            tracing::error!(device = member.path, ?kind, offset, %error, "I/O failed: faulted");
            // Suspended first: a writer that skips this member must already see the verdict.
            if roster.health() == Health::Suspended {
                self.suspend();
            }
            install(roster);
        });
    }

    fn run(&self, batch: Batch<'_>) -> Vec<Failure> {
        let roster = self.roster();
        batch.run_observed(&*self.backend, |attempt| {
            if let Some(index) = roster.by_slot(attempt.device) {
                roster.members[index].counters.count(attempt);
            }
        })
    }

    /// Runs reads, and returns those that failed.
    pub fn read(&self, reads: Reads<'_>) -> Vec<Ticket> {
        let failures = self.run(reads.0);
        for Failure { device, offset, error, .. } in &failures {
            let roster = self.roster();
            let Some(member) = roster.by_slot(*device).map(|at| &roster.members[at]) else {
                continue;
            };
            if member.counters.read_errors.fetch_add(1, Relaxed) == 0 {
                tracing::warn!(device = member.path, offset, %error, "a read failed");
            }
        }
        failures.iter().map(|failure| failure.ticket).collect()
    }

    /// Succeeds if the redundancy covers every member that did not take its part.
    pub fn write(&self, writes: Writes<'_>) -> Result<()> {
        self.require_writable()?;
        self.run(writes.0).iter().for_each(|failure| self.fault(failure));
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

    pub fn flush_all(&self) -> Result<()> {
        self.flush(self.roster().working())
    }

    /// Discards ranges of members' columns, and returns a failure if there was one. That harms
    /// nothing, since many devices cannot discard at all.
    pub fn discard(&self, ranges: &[(usize, DeviceOffset, u64)]) -> Result<Option<String>> {
        self.require_writable()?;
        let (roster, mut batch) = (self.roster(), Batch::default());
        for &(index, at, bytes) in ranges {
            for slot in roster.writers(index).filter_map(|member| member.slot) {
                batch.discard(slot, at, bytes);
            }
        }
        Ok(self.run(batch).first().and_then(|Failure { device, error, .. }| {
            Some(format!(
                "{} cannot discard: {error}",
                roster.members[roster.by_slot(*device)?].path
            ))
        }))
    }
}

#[derive(Default)]
pub(crate) struct Reads<'a>(Batch<'a>);

impl<'a> Reads<'a> {
    /// `None` if the member is missing.
    pub fn add(&mut self, member: &Member, at: DeviceOffset, into: &'a mut [u8]) -> Option<Ticket> {
        Some(self.0.read(member.slot?, at, into))
    }
}

#[derive(Default)]
pub(crate) struct Writes<'a>(Batch<'a>);

impl<'a> Writes<'a> {
    /// Skips a member that is missing or faulted: it is already marked as falling behind.
    pub fn add(&mut self, member: &Member, at: DeviceOffset, from: &'a [u8]) {
        if let Some(slot) = member.slot.filter(|_| member.is_working()) {
            self.0.write(slot, at, from);
        }
    }
}
