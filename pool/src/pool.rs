//! An open pool: reading and writing records, and the state that commits advance.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::Buffer;
use crate::cache::Cache;
use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::format::root::{LogMark, Root, Session};
use crate::format::table::{MAX_SESSIONS, Table};
use crate::headers;
use crate::intent_log::{IntentLog, LogEntry};
use crate::layout::Layout;
use crate::members::Members;
use crate::options::PoolLimits;
use crate::record::{self, Encoded, Fetch, Provisional, Suspects};
use crate::space::{Pin, Retired};
use crate::space_log::SpaceLog;
use crate::status::{Health, PoolStatus};
use crate::store::Store;
use crate::units::{Run, SECTOR, SectorAddr, Txg};

/// What one commit hands to the next.
pub(crate) struct Committed {
    pub root: Root,
    pub next_txg: Txg,
    pub session: Session,
    /// The most recent ones, this one last.
    pub sessions: Vec<Session>,
    pub space_log: SpaceLog,
    /// The allocator's count of changes that the stored table reflects; `None` forces a rewrite.
    pub table_changes: Option<u64>,
    /// The imported root's table, if some member lacks that root.
    pub unshared_table: Option<Buffer>,
}

pub struct Pool {
    pub(crate) store: Arc<Store>,
    pub(crate) committed: Mutex<Committed>,
    pub(crate) log: IntentLog,
    pub(crate) retired: Retired,
    /// The members' count of changes that the newest durable root reflects.
    pub(crate) recorded_member_changes: AtomicU64,
    pub(crate) extent_sectors: u32,
    cache: Cache,
    name: String,
    id: u64,
}

/// Sizes that count data columns only.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub capacity_bytes: u64,
    /// In wholly free rows.
    pub free_bytes: u64,
}

impl Pool {
    /// `root` is the state to build on.
    pub(crate) fn new(
        members: Members,
        table: &Table,
        root: Root,
        session: Session,
        name: String,
        limits: &PoolLimits,
    ) -> Self {
        let mut sessions = table.sessions.clone();
        sessions.push(session);
        sessions.drain(..sessions.len().saturating_sub(MAX_SESSIONS));
        Self {
            log: IntentLog::new(&members, root.log),
            store: Arc::new(Store::new(members, table)),
            retired: Retired::default(),
            recorded_member_changes: 0.into(),
            extent_sectors: table.extent_sectors,
            cache: Cache::new(limits.cache_bytes),
            name,
            id: root.pool_id,
            committed: Mutex::new(Committed {
                next_txg: Txg(session.first_txg.get()),
                root,
                session,
                sessions,
                space_log: SpaceLog::new(limits.space_log_records),
                table_changes: None,
                unshared_table: None,
            }),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// What the engine stored in the newest root.
    pub fn payload(&self) -> Vec<u8> {
        self.committed.lock().root.payload.clone()
    }

    pub fn next_txg(&self) -> Txg {
        self.committed.lock().next_txg
    }

    pub fn durable_txg(&self) -> Txg {
        Txg(self.store.members.durable.load(SeqCst))
    }

    pub fn require_writable(&self) -> Result<()> {
        self.store.members.require_writable()
    }

    /// Refuses all further writes: what is in memory can no longer be made durable.
    pub fn suspend(&self) {
        self.store.members.suspend();
    }

    /// Take one before picking up any committed pointer, and keep it until done reading.
    pub fn pin(&self) -> Pin {
        self.retired.pin()
    }

    /// A record's whole content, verified by its hash and repaired if need be.
    pub fn read(&self, pointer: &Pointer) -> Result<Buffer> {
        record::read_whole(&self.store, pointer)
    }

    /// Reads parts of records in one batch, verified and repaired if need be.
    pub fn fetch(&self, fetches: &mut [Fetch<'_>]) -> Vec<Result<()>> {
        record::read_ranges(&self.store, fetches)
    }

    /// Writes file data ahead of the commit that will adopt it.
    pub fn write(&self, records: Vec<Encoded>) -> Result<Vec<Provisional>> {
        self.require_writable()?;
        record::write_data(&self.store, records)
    }

    pub fn space(&self) -> Space {
        let (capacity_bytes, free_bytes) = self.store.allocator.lock().totals(Layout::data);
        Space { capacity_bytes, free_bytes }
    }

    /// The data in the widest row, which is the most that padding can add to one write.
    pub fn row_bytes(&self) -> u64 {
        self.store.members.groups.iter().map(|layout| layout.data() as u64).max().unwrap_or(1)
            * SECTOR
    }

    pub fn metadata_copies(&self) -> u64 {
        self.store.metadata_copies() as u64
    }

    /// Whether freed space is waiting for another commit, or for readers.
    pub fn has_retired_space(&self) -> bool {
        !self.retired.is_empty()
    }

    /// Frees what nothing can reach any more, and says whether readers hold back more.
    pub(crate) fn release_retired(&self) -> bool {
        self.retired.release(self.durable_txg(), |runs| {
            let mut allocator = self.store.allocator.lock();
            runs.into_iter().for_each(|run| allocator.release(run));
        })
    }

    /// Waits for the readers that hold back freed space. The caller must hold no pin.
    pub fn wait_for_readers(&self) {
        while self.release_retired() {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Where a root must start replaying if it holds every entry written so far.
    pub fn log_mark(&self) -> LogMark {
        self.log.head()
    }

    pub fn log_is_half_full(&self) -> bool {
        self.log.is_half_full()
    }

    /// Makes an entry durable. Returns false if it takes a commit instead: the log is full, or a
    /// member has failed and no root says so yet.
    pub fn append_log(&self, entry: &[u8]) -> Result<bool> {
        let members = &self.store.members;
        Ok(self.log.append(members, entry)? && !self.has_unrecorded_members())
    }

    /// Whether a member's state has changed since the last commit.
    pub fn has_unrecorded_members(&self) -> bool {
        self.store.members.changes() != self.recorded_member_changes.load(SeqCst)
    }

    /// The entries that follow the root this pool was opened at.
    pub fn read_log(&self) -> impl Iterator<Item = Result<LogEntry>> {
        let mut mark = self.log.head();
        std::iter::from_fn(move || self.log.read_next(&self.store.members, &mut mark).transpose())
    }

    /// Verifies every copy and all parity of some records, repairs what it can, and returns the
    /// indexes of those that are lost. The caller holds a pin.
    pub fn verify(&self, pointers: &[&Pointer], suspects: &mut Suspects) -> Vec<usize> {
        record::verify(&self.store, pointers, suspects)
    }

    /// Verifies the space log, and says whether it is whole.
    pub fn verify_space_log(&self, suspects: &mut Suspects) -> bool {
        let _pin = self.pin();
        let records: Vec<_> = self.committed.lock().space_log.records().cloned().collect();
        let is_whole = self.verify(&records.iter().collect::<Vec<_>>(), suspects).is_empty();
        if !is_whole {
            self.committed.lock().space_log.demand_sweep();
        }
        is_whole
    }

    /// Ends a scrub: mends the rows that had to wait, renews the labels, the log and the table,
    /// and makes every repair durable.
    pub fn finish_verifying(&self, suspects: &mut Suspects) -> Result<()> {
        let _pin = self.pin();
        suspects.retry(&self.store);
        let labels = headers::write_bad_labels(&self.store.members, self.id)?;
        let log_sectors = self.log.renew_unreadable(&self.store.members)?;
        self.store.repaired_sectors.fetch_add(labels + log_sectors, Relaxed);
        self.committed.lock().table_changes = None;
        self.store.members.flush(self.store.members.working())
    }

    pub fn repaired_bytes(&self) -> u64 {
        self.store.repaired_sectors.load(Relaxed) * SECTOR
    }

    /// The oldest commit that a present member may have missed.
    pub fn stale_since(&self) -> Option<Txg> {
        self.store.members.working().filter_map(|member| member.missed_from()).min()
    }

    /// Records that every record born since [`Self::stale_since`] has been verified.
    pub fn mark_members_complete(&self) {
        self.store.members.mark_complete();
    }

    /// Every run that the space log says is live, in address order.
    pub fn live_runs(&self) -> Vec<Run> {
        let (allocator, mut all, mut next) =
            (self.store.allocator.lock(), Vec::new(), SectorAddr(0));
        while let Some((segment, live)) = allocator.live_runs(next) {
            next = segment.end();
            all.extend(live);
        }
        all
    }

    pub fn health(&self) -> Health {
        self.store.members.health()
    }

    pub fn status(&self) -> PoolStatus {
        let (raw_size_bytes, raw_free_bytes) = self.store.allocator.lock().totals(Layout::width);
        PoolStatus {
            name: self.name.clone(),
            id: self.id,
            health: self.health(),
            read_only: !self.store.members.writable.load(SeqCst),
            txg: self.durable_txg(),
            groups: self.store.members.status(),
            raw_size_bytes,
            raw_allocated_bytes: raw_size_bytes.saturating_sub(raw_free_bytes),
            cache_budget_bytes: self.cache.budget_bytes(),
            cache_used_bytes: self.cache.used_bytes(),
        }
    }
}
