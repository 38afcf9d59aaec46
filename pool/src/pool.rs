//! An open pool: reading and writing records, and the state that commits advance.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::Buffer;
use crate::cache::Cache;
use crate::chain::Chain;
use crate::error::Result;
use crate::fetch::Fetch;
use crate::format::pointer::Pointer;
use crate::format::root::{LogMark, Root, Session};
use crate::format::table::{MAX_SESSIONS, Table};
use crate::intent_log::{IntentLog, LogEntry};
use crate::layout::Layout;
use crate::members::Members;
use crate::options::PoolLimits;
use crate::record::{self, Encoded, Move, Provisional};
use crate::space::Pin;
use crate::status::Health;
use crate::store::Store;
use crate::units::{Run, SECTOR, SectorAddr, Txg};

/// What one commit hands to the next.
pub(crate) struct Committed {
    pub root: Root,
    pub next_txg: Txg,
    pub session: Session,
    /// The most recent ones, this one last.
    pub sessions: Vec<Session>,
    pub space_log: Chain,
    pub forward_log: Chain,
    pub ready_move: Option<Move>,
    /// The allocator's count of changes that the stored table reflects; `None` forces a rewrite.
    pub table_changes: Option<u64>,
    /// The imported root's table, if some member lacks that root.
    pub unshared_table: Option<Buffer>,
}

impl Committed {
    pub fn chain_records(&self) -> impl Iterator<Item = &Pointer> {
        self.space_log.records().chain(self.forward_log.records())
    }
}

pub struct Pool {
    pub(crate) store: Arc<Store>,
    pub(crate) committed: Mutex<Committed>,
    pub(crate) log: IntentLog,
    /// The members' count of changes that the newest durable root reflects.
    pub(crate) recorded_member_changes: AtomicU64,
    pub(crate) extent_sectors: u32,
    pub(crate) id: u64,
    /// Counts reads and writes of file data, which background jobs make way for.
    requests: AtomicU64,
    notes: Mutex<Vec<u8>>,
    cache: Cache,
    name: String,
}

/// Sizes that count data columns only.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// In wholly free rows, less a spare segment and what the segments that must move will need.
    pub free_bytes: u64,
    /// What would be free as well if those segments had been moved.
    pub held_back_bytes: u64,
    pub stranded_bytes: u64,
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
        let store = Arc::new(Store::new(members, table));
        Self {
            log: IntentLog::new(&store.members, root.log),
            requests: 0.into(),
            notes: Mutex::new(root.notes.clone()),
            recorded_member_changes: 0.into(),
            extent_sectors: table.extent_sectors,
            cache: Cache::new(limits.cache_bytes, store.tier.memory.clone()),
            store,
            name,
            id: root.pool_id,
            committed: Mutex::new(Committed {
                next_txg: Txg(session.first_txg.get()),
                root,
                session,
                sessions,
                space_log: Chain::new(limits.space_log_records),
                forward_log: Chain::new(limits.space_log_records),
                ready_move: None,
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

    /// What the engine last noted about its jobs. Each root stores it.
    pub fn notes(&self) -> Vec<u8> {
        self.notes.lock().clone()
    }

    pub fn set_notes(&self, notes: Vec<u8>) {
        *self.notes.lock() = notes;
    }

    /// Has background jobs make way.
    pub fn note_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    /// It changes whenever the devices are used on behalf of a file operation.
    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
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
        self.store.retired.pin()
    }

    /// A record's whole content, verified by its hash and repaired if need be.
    pub fn read(&self, pointer: &Pointer) -> Result<Buffer> {
        record::read_whole(&self.store, pointer)
    }

    /// Reads parts of records in one batch, verified and repaired if need be.
    pub fn fetch(&self, fetches: &mut [Fetch<'_>]) -> Vec<Result<()>> {
        self.note_request();
        record::read_ranges(&self.store, fetches)
    }

    /// Writes file data ahead of the commit that will adopt it.
    pub fn write(&self, records: Vec<Encoded>) -> Result<Vec<Provisional>> {
        self.require_writable()?;
        self.note_request();
        record::write_data(&self.store, records)
    }

    pub fn space(&self) -> Space {
        let room = self.store.allocator.lock().room(Layout::data);
        Space {
            free_bytes: room.now.min(room.later).saturating_sub(room.spare) * SECTOR,
            held_back_bytes: room.later.saturating_sub(room.now) * SECTOR,
            stranded_bytes: room.stranded * SECTOR,
        }
    }

    /// Whether freed space is waiting for another commit, or for readers.
    pub fn has_retired_space(&self) -> bool {
        !self.store.retired.is_empty()
    }

    /// Whether readers hold that space back, so that no commit could help.
    pub fn waits_only_for_readers(&self) -> bool {
        self.store.retired.waits_only_for_readers()
    }

    /// Frees what nothing can reach any more, and says whether readers hold back more.
    pub(crate) fn release_retired(&self) -> bool {
        self.store.retired.release(self.durable_txg(), |dead| {
            let mut allocator = self.store.allocator.lock();
            dead.runs.into_iter().for_each(|run| allocator.release(run));
            dead.segments.iter().for_each(|segment| allocator.give_back(segment));
        })
    }

    /// Waits for the readers that hold back freed space. The caller must hold no pin.
    pub fn wait_for_readers(&self) {
        while self.release_retired() {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Where a root must start replaying if it holds every entry written so far. The next
    /// commit must be that root's.
    pub fn log_mark(&self) -> LogMark {
        if self.store.members.roster().has_unsettled_log() {
            let _no_entry = self.log.pause();
            self.store.members.settle_logs();
        }
        self.log.head()
    }

    pub fn log_is_half_full(&self) -> bool {
        self.log.is_half_full()
    }

    /// Makes an entry durable. Returns false if it takes a commit instead: the log is full, or a
    /// member has failed and no root says so yet.
    pub fn append_log(&self, entry: &[u8]) -> Result<bool> {
        let members = &self.store.members;
        self.note_request();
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

    /// Every run that the space log says is live, in address order.
    pub fn live_runs(&self) -> Vec<Run> {
        let (allocator, mut all, mut next) =
            (self.store.allocator.lock(), Vec::new(), SectorAddr(0));
        while let Some((range, live)) = allocator.live_runs(next) {
            next = range.end();
            all.extend(live);
        }
        all
    }

    pub fn health(&self) -> Health {
        self.store.members.health()
    }
}
