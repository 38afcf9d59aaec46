//! The atomic step from one root to the next.
//!
//! Nothing that a protected root reaches is ever overwritten, so until the new root is durable a
//! crash leaves the old one whole. A commit that is abandoned suspends the pool, because memory
//! has then moved on from what the devices hold.

use std::sync::atomic::Ordering::SeqCst;

use parking_lot::MutexGuard;
use zerocopy::IntoBytes;

use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::frame;
use crate::format::label::{Geometry, TABLE_SLOTS};
use crate::format::pointer::{HashForm, Pointer};
use crate::format::root::{LogMark, Root, Seal, TablePlace};
use crate::format::space::SpaceChange;
use crate::format::table::Table;
use crate::headers::{write_bad_labels, write_everywhere, write_table};
use crate::io::DeviceSlot;
use crate::options::Entropy;
use crate::pool::{Committed, Pool};
use crate::record::{Compression, Encoded, Provisional, Writer};
use crate::status::PoolState;
use crate::units::{Run, SECTOR_BYTES, SectorAddr, Txg, coalesce, gather};

/// Metadata is written out whenever this much has gathered.
const METADATA_BATCH_BYTES: u64 = 4 << 20;

pub struct Commit<'a> {
    pool: &'a Pool,
    committed: MutexGuard<'a, Committed>,
    writer: Writer<'a>,
    born: Vec<Run>,
    freed: Vec<Run>,
    finished: bool,
}

impl Pool {
    /// Whatever the last commit freed must be out of new readers' reach by now.
    pub fn begin_commit(&self) -> Result<Commit<'_>> {
        let committed = self.committed.lock();
        self.require_writable()?;
        self.store.retired.begin_commit(committed.next_txg);
        let writer = Writer::for_metadata(&self.store);
        Ok(Commit {
            pool: self,
            committed,
            writer,
            born: Vec::new(),
            freed: Vec::new(),
            finished: false,
        })
    }

    /// Allows writes, and repeats the imported root. That retires the root before it, whose space
    /// looks free, without allocating anything and without disturbing the intent log.
    pub fn activate(&self) -> Result<()> {
        let members = &self.store.members;
        members.writable.store(true, SeqCst);
        (0..members.backend.devices().len()).for_each(|slot| self.release_device(DeviceSlot(slot)));
        let root = self.committed.lock().root.clone();
        write_bad_labels(members, root.pool_id)?;
        // Members that lack this root are given it first, table before root. So each can stand
        // alone after a crash, and none is ever more than one root ahead of another.
        if let Some(table) = { self.committed.lock().unshared_table.take() } {
            write_table(members, &table, root.table.slot)?;
            members.flush_all()?;
            self.write_root(&root)?;
        }
        self.begin_commit()?.finish(root.payload, root.log, PoolState::Active)
    }

    fn write_root(&self, root: &Root) -> Result<()> {
        let members = &self.store.members;
        let framed = frame::encode(frame::ROOT, &root.encode());
        assert!(framed.len() <= SECTOR_BYTES, "a root fits in one sector");
        write_everywhere(members, &framed, |geometry, end| geometry.root(end, root.txg))?;
        members.flush_all()
    }

    /// Starts a new intent log, once the old one has been replayed into the next commit.
    pub fn restart_log(&self, entropy: &dyn Entropy) {
        self.log.restart(blake3::hash([entropy.next_u64(), entropy.next_u64()].as_bytes()).into());
    }
}

impl Commit<'_> {
    pub fn txg(&self) -> Txg {
        self.committed.next_txg
    }

    /// Places a metadata record. It can be read once the commit has finished.
    pub fn write(&mut self, plain: &[u8]) -> Result<Pointer> {
        let record = Encoded::new(Buffer::copy_of(plain).into(), Compression::Lz4, HashForm::Whole);
        let pointer = self.writer.push(record)?;
        if self.writer.unwritten_bytes() >= METADATA_BATCH_BYTES {
            self.writer.finish()?;
        }
        Ok(self.give_birth(pointer))
    }

    pub fn adopt(&mut self, record: &Provisional) -> Pointer {
        self.give_birth(record.adopt())
    }

    fn give_birth(&mut self, pointer: Pointer) -> Pointer {
        gather(&mut self.born, &pointer.runs);
        Pointer { birth: self.txg(), ..pointer }
    }

    pub fn free(&mut self, runs: &[Run]) {
        gather(&mut self.freed, runs);
    }

    /// Makes the commit durable. `payload` is the caller's root, and `log` is where replay starts.
    pub fn finish(mut self, payload: Vec<u8>, log: LogMark, state: PoolState) -> Result<()> {
        let (pool, txg) = (self.pool, self.txg());
        let members = &pool.store.members;

        // Taken before the flush, which must cover all the work that they call done.
        let notes = pool.notes();
        self.write_chains()?;
        self.writer.finish()?;
        let (table, member_changes) = self.write_table_and_flush()?;

        let (pool_id, session) = (self.committed.root.pool_id, self.committed.session);
        let (space, name) = (self.committed.space_log.newest(), pool.name().to_owned());
        let forwards = self.committed.forward_log.newest();
        let root = Root {
            pool_id,
            txg,
            state,
            session,
            table,
            log,
            space,
            forwards,
            name,
            notes,
            payload,
        };
        pool.write_root(&root)?;

        // The seal needs no flush: it only lets an import tell a damaged root from a torn one.
        let seal = Seal { pool_id: root.pool_id.into(), txg: txg.0.into() };
        write_everywhere(members, &frame::encode(frame::SEAL, seal.as_bytes()), Geometry::seal)?;

        (self.committed.root, self.committed.next_txg) = (root, txg.next());
        members.durable.store(txg.0, SeqCst);
        members.writable.store(state == PoolState::Active, SeqCst);
        pool.recorded_member_changes.store(member_changes, SeqCst);
        pool.log.release_before(log);
        pool.release_retired();
        self.finished = true;
        Ok(())
    }

    /// Also completes a move that is ready.
    fn write_chains(&mut self) -> Result<()> {
        let (store, txg) = (&self.pool.store, self.txg());
        let (committed, writer) = (&mut *self.committed, &mut self.writer);
        coalesce(&mut self.born);
        coalesce(&mut self.freed);
        let victims =
            committed.ready_move.take().map(|mut ready| std::mem::take(&mut ready.victims));
        let (mut forwards, mut moved) = (Vec::new(), Vec::new());
        {
            let mut allocator = store.allocator.lock();
            self.born.iter().for_each(|&run| allocator.adopt(run));
            self.freed.iter().try_for_each(|&run| allocator.retire(run))?;
            for victim in victims.into_iter().flatten() {
                forwards.extend(allocator.switch(victim.segment.base, &victim.copied, txg));
                moved.push(victim.segment);
            }
            allocator.tidy();
        }
        let born = self.born.iter().map(|&run| SpaceChange { run, live: true });
        let freed = self.freed.iter().map(|&run| SpaceChange { run, live: false });
        let restate_space = |from| {
            let (range, live) = store.allocator.lock().live_runs(from)?;
            let live = live.into_iter().map(|run| SpaceChange { run, live: true });
            Some((
                range.end(),
                [SpaceChange { run: range, live: false }].into_iter().chain(live).collect(),
            ))
        };
        let restate_forward = |from: SectorAddr| {
            let forward = store.map.read().forwards.range(from..).next()?.1.clone();
            Some((forward.span().end(), vec![(*forward).clone()]))
        };
        let mut dead =
            committed.space_log.append(writer, txg, born.chain(freed).collect(), restate_space)?;
        dead.extend(if store.map.read().forwards.is_empty() {
            committed.forward_log.clear()
        } else {
            committed.forward_log.append(writer, txg, forwards, restate_forward)?
        });
        store.retired.add(self.freed.drain(..).chain(dead), moved);
        Ok(())
    }

    /// Flushes all that the root will refer to, the table included. If a member fails meanwhile,
    /// the table that called it complete is written again.
    fn write_table_and_flush(&mut self) -> Result<(TablePlace, u64)> {
        let (pool, committed) = (self.pool, &mut *self.committed);
        let members = &pool.store.members;
        let mut place = committed.root.table;
        // Slots are used in turn, so the two protected roots use this one and the one before it.
        let slot = (place.slot + 1) % TABLE_SLOTS as u8;
        loop {
            let roster = members.roster();
            let member_changes = roster.changes;
            let allocator = pool.store.allocator.lock();
            let changes = Some(allocator.changes());
            let is_current = std::mem::replace(&mut committed.table_changes, changes) == changes
                && member_changes == pool.recorded_member_changes.load(SeqCst);
            let table = (!is_current).then(|| Table {
                extent_sectors: pool.extent_sectors,
                next_address: allocator.next_address(),
                sessions: committed.sessions.clone(),
                groups: roster.groups.clone(),
                members: roster.members.iter().map(|member| member.entry.clone()).collect(),
                segments: allocator.segments(),
            });
            drop(allocator);
            if let Some(table) = table {
                let bytes = Buffer::copy_of(&table.encode());
                let hash = blake3::hash(&bytes).into();
                place = TablePlace { slot, bytes: (bytes.len() as u32).into(), hash };
                write_table(members, &bytes, slot)?;
            }
            members.flush_all()?;
            if members.changes() == member_changes {
                return Ok((place, member_changes));
            }
        }
    }
}

impl Drop for Commit<'_> {
    fn drop(&mut self) {
        if !self.finished {
            self.pool.suspend();
        }
    }
}
