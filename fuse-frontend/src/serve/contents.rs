//! Requests about a file's bytes: reading, hashing, changing, copying, seeking and making them durable.

use std::sync::Arc;

use cenote_engine::{Allocate, Attributes, Error, Filesystem, ObjectId, Result, Seek};
use cenote_engine::{SetAttributes, WriteOptions};
use fuser::{
    Errno, FallocateFlags, OpenFlags, ReplyData, ReplyEmpty, ReplyIoctl, ReplyWrite, WriteFlags,
};

use super::convert::allocate_mode;
use super::lane::Lane;
use super::push::Pusher;
use super::served::Served;
use super::zero_pages::ZeroPages;
use crate::attach::thread_count;

/// Kept from reads: one for syncs, and two for everything else.
const SPARED_THREADS: usize = 3;
const SET_ID_BITS: u16 = 0o6000;
/// No signal ends a request, and an unmount waits for it, so one may copy or hash only so much.
/// A copy's count also has to fit the 32 bits of older kernels.
const MAX_COPY_BYTES: u64 = 1 << 30;
const MAX_HASHED_HOLE_BYTES: u64 = 8 << 30;

pub struct Contents {
    served: Arc<Served>,
    zero_pages: ZeroPages,
    pusher: Option<Pusher>,
    reads: Lane<Reading>,
    syncs: Lane<Durable>,
}

pub struct Read {
    pub id: ObjectId,
    pub offset: u64,
    pub len: u32,
    pub fills_cache: bool,
    pub reply: ReplyData,
}

/// A hash reads the records whose stored hashes do not fit.
enum Reading {
    Bytes(Read),
    Hash(ObjectId, ReplyIoctl),
}

pub struct Span {
    pub id: ObjectId,
    pub offset: u64,
    pub len: u64,
}

/// A reply that must wait until everything done so far is durable.
enum Durable {
    Sync(ReplyEmpty),
    Write(ReplyWrite, u32),
}

impl Contents {
    pub fn new(served: Arc<Served>) -> Self {
        Self {
            pusher: Pusher::new(served.clone()),
            served,
            zero_pages: ZeroPages::new(rustix::param::page_size() as u64),
            reads: Lane::new(thread_count() - SPARED_THREADS),
            syncs: Lane::new(1),
        }
    }

    pub fn read(&self, read: Read) {
        self.reads.run(Reading::Bytes(read), |job| self.serve_reading(job));
    }

    pub fn hash(&self, id: ObjectId, reply: ReplyIoctl) {
        self.reads.run(Reading::Hash(id, reply), |job| self.serve_reading(job));
    }

    fn serve_reading(&self, job: Reading) {
        match job {
            Reading::Bytes(read) => self.serve_read(read),
            Reading::Hash(id, reply) => match self.served.call(|fs| bounded_hash(fs, id)) {
                Ok(hash) => reply.ioctl(0, &hash),
                Err(errno) => reply.error(errno),
            },
        }
    }

    fn serve_read(&self, Read { id, offset, len, fills_cache, reply }: Read) {
        let pusher = self.pusher.as_ref().filter(|_| fills_cache && offset == 0);
        let is_pushing = pusher.is_some_and(|pusher| pusher.note_miss(id));
        let expect_wait = || self.served.expect_wait();
        let before_prefetch = (!is_pushing).then_some(&expect_wait as &dyn Fn());
        let data =
            match self.served.call(|fs| fs.read_with(id, offset, len as usize, before_prefetch)) {
                Ok(data) => data,
                Err(errno) => return reply.error(errno),
            };
        if fills_cache && !self.served.read_only {
            if self.zero_pages.refuses(id, offset, len.into(), &data) {
                return reply.error(Errno::EAGAIN);
            }
            self.zero_pages.note(id, offset, &data);
        }
        reply.data(&data);
    }

    pub fn write(
        &self,
        id: ObjectId,
        offset: u64,
        data: &[u8],
        kind: WriteFlags,
        flags: OpenFlags,
        reply: ReplyWrite,
    ) {
        let unprivileged = kind.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let writeback = kind.contains(WriteFlags::FUSE_WRITE_CACHE);
        self.zero_pages.note(id, offset, data);
        let written = self.change(id, unprivileged, |fs, drop_set_id| {
            fs.write(id, offset, data, WriteOptions { drop_set_id, writeback })
        });
        let len = data.len() as u32;
        match written {
            // No FSYNC follows an asynchronous O_DIRECT write. O_SYNC has this bit.
            Ok(()) if flags.0 & libc::O_DSYNC != 0 => self.when_durable(Durable::Write(reply, len)),
            Ok(()) => reply.written(len),
            Err(errno) => reply.error(errno),
        }
    }

    pub fn allocate(
        &self,
        id: ObjectId,
        offset: u64,
        len: u64,
        flags: FallocateFlags,
        unprivileged: bool,
    ) -> Result<(), Errno> {
        self.change(id, unprivileged, |fs, drop_set_id| {
            let mode = allocate_mode(flags)?;
            fs.allocate(id, offset, len, mode, drop_set_id)?;
            if matches!(mode, Allocate::Zeros { .. }) {
                self.zero_pages.zeroed(id, offset..offset + len);
            }
            Ok(())
        })
    }

    /// The kernel has written back both files' mapped pages. After the reply it drops every page
    /// that the copy touched, dirty or not. `EOPNOTSUPP` has it copy through its cache instead.
    pub fn copy(
        &self,
        from: ObjectId,
        from_offset: u64,
        to: Span,
        unprivileged: bool,
    ) -> Result<u64, Errno> {
        let len = to.len.min(MAX_COPY_BYTES);
        let (end, page_bytes) = (to.offset + len, rustix::param::page_size() as u64);
        let copied = self.change(to.id, unprivileged, |fs, drop_set_id| {
            // A page that is replaced in part may be getting a store in its other part.
            let whole_pages = to.offset.is_multiple_of(page_bytes)
                && (end.is_multiple_of(page_bytes) || end >= fs.attributes(to.id)?.size);
            if !whole_pages {
                return Err(Error::Unsupported);
            }
            match fs.copy_range(from, from_offset, to.id, to.offset, len, drop_set_id)? {
                // On a count of zero, some kernels drop all of the file's pages.
                0 => Err(Error::Unsupported),
                copied => Ok(copied),
            }
        })?;
        self.zero_pages.dropped(to.id, to.offset..to.offset + copied);
        Ok(copied)
    }

    pub fn set_attributes(
        &self,
        filesystem: &Filesystem,
        id: ObjectId,
        changes: &SetAttributes,
    ) -> Result<Attributes> {
        let shrinks_to = match changes.size {
            Some(size) if size < filesystem.attributes(id)?.size => Some(size),
            _ => None,
        };
        let attributes = filesystem.set_attributes(id, changes)?;
        if let Some(size) = shrinks_to {
            self.zero_pages.truncated(id, size);
        }
        Ok(attributes)
    }

    pub fn seek(&self, id: ObjectId, offset: u64, target: Seek) -> Result<u64, Errno> {
        let found = self.served.call(|fs| {
            let size = fs.attributes(id)?.size;
            self.zero_pages.seek(id, size, offset, target, |from| fs.seek(id, from, target))
        });
        found?.ok_or(Errno::ENXIO)
    }

    pub fn sync(&self, reply: ReplyEmpty) {
        self.when_durable(Durable::Sync(reply));
    }

    /// The kernel no longer knows the file, so nothing has it open or mapped.
    pub fn release(&self, filesystem: &Filesystem, id: ObjectId) {
        if self.served.read_only {
            return;
        }
        self.zero_pages.forget(id);
        if let Err(error) = filesystem.release(id) {
            tracing::warn!(%error, "an unlinked file stays until the next unmount or import");
        }
    }

    /// A change by an unprivileged caller clears set-id bits, which the kernel would otherwise go
    /// on honouring from its cache.
    fn change<T>(
        &self,
        id: ObjectId,
        unprivileged: bool,
        work: impl Fn(&Filesystem, bool) -> Result<T>,
    ) -> Result<T, Errno> {
        let (outcome, dropped_set_id) = self.served.call(|fs| {
            let drop_set_id = unprivileged && fs.attributes(id)?.permissions & SET_ID_BITS != 0;
            work(fs, drop_set_id).map(|outcome| (outcome, drop_set_id))
        })?;
        if dropped_set_id {
            self.served.expire_attributes(id);
        }
        Ok(outcome)
    }

    /// One sync answers all who were waiting before it began, so they need no thread each.
    fn when_durable(&self, waiter: Durable) {
        self.syncs.run(waiter, |first| {
            let others = self.syncs.take_waiting();
            let synced = self.served.call(Filesystem::sync);
            for waiter in std::iter::once(first).chain(others) {
                match (waiter, synced) {
                    (Durable::Sync(reply), Ok(())) => reply.ok(),
                    (Durable::Sync(reply), Err(errno)) => reply.error(errno),
                    (Durable::Write(reply, len), Ok(())) => reply.written(len),
                    (Durable::Write(reply, _), Err(errno)) => reply.error(errno),
                }
            }
        });
    }
}

/// Holes have no stored hashes, and a file can have exabytes of them.
fn bounded_hash(filesystem: &Filesystem, id: ObjectId) -> Result<[u8; 32]> {
    let file = filesystem.attributes(id)?;
    if file.size.saturating_sub(file.filled_bytes) > MAX_HASHED_HOLE_BYTES {
        return Err(Error::Unsupported);
    }
    filesystem.hash(id)
}
