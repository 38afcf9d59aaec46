//! Serves one client's batches.

use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};

use cenote_engine::{Credentials, Filesystem, ObjectId, PathRead, Shortcuts, Visitor};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::memory::Memory;
use crate::wire::{Batch, Identity, LENGTH_BYTES, MAX_REGION_BYTES, Outcome, SLOT_BYTES, SLOTS};

/// They mostly wait for devices, so even a small machine gets several.
const MIN_THREADS: usize = 4;
const MAX_THREADS: usize = 8;

/// The dataset that a session reads.
pub trait Source: Send + Sync {
    /// Also lends [`Visitor::is_covered`]. `None` once the dataset has been unmounted.
    fn lend<T>(&self, work: impl FnOnce(&Filesystem, &dyn Fn(ObjectId) -> bool) -> T) -> Option<T>;
}

pub struct Session<S> {
    pub source: S,
    /// Shared with the client.
    pub memory: Memory,
    pub credentials: Credentials,
    pub folder: ObjectId,
    /// Whether the client could read the pool's devices anyway. Until it is verified, what a device
    /// returns may be anyone's data, so every other client gets a copy made afterwards.
    pub sees_devices: bool,
}

/// What one thread keeps between the batches of one session.
#[derive(Default)]
pub struct Scratch {
    shortcuts: Shortcuts,
    private: Option<Memory>,
}

/// The threads of a session, which are started as it needs them.
struct Crew<'a> {
    socket: &'a UnixStream,
    /// Held by the one that waits for the next batch, so that the kernel wakes no other.
    listening: Mutex<()>,
    busy: AtomicUsize,
    started: AtomicUsize,
    limit: usize,
}

impl<S: Source> Session<S> {
    /// Returns when the client hangs up, or breaks the protocol.
    pub(super) fn run(&self, socket: &UnixStream) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (listening, limit) = (Mutex::new(()), cores.clamp(MIN_THREADS, MAX_THREADS));
        let crew = Crew { socket, listening, busy: 0.into(), started: 1.into(), limit };
        thread::scope(|scope| self.work(scope, &crew));
    }

    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, crew: &'scope Crew<'_>) {
        let (mut socket, mut slot, mut scratch) = (crew.socket, [0], Scratch::default());
        loop {
            let listening = crew.listening.lock();
            if socket.read_exact(&mut slot).is_err() {
                break;
            }
            let started = crew.started.load(Relaxed);
            if crew.busy.fetch_add(1, Relaxed) + 1 == started && started < crew.limit {
                let helper = thread::Builder::new().name("client".to_owned());
                let helper = helper.spawn_scoped(scope, || self.work(scope, crew));
                crew.started.fetch_add(helper.is_ok().into(), Relaxed);
            }
            drop(listening);
            let served = self.serve(slot[0].into(), &mut scratch);
            crew.busy.fetch_sub(1, Relaxed);
            // There is room for every slot's byte, unless the client submits and never listens.
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            if served.is_none() || rustix::net::send(socket, &slot, flags).is_err() {
                break;
            }
        }
        // The other threads then find the end too.
        let _ = socket.shutdown(Shutdown::Both);
    }

    /// Answers the batch in a slot; `None` if there is none.
    pub fn serve(&self, slot: usize, scratch: &mut Scratch) -> Option<()> {
        let (at, mut length) = ((slot < SLOTS).then(|| slot * SLOT_BYTES)?, [0; LENGTH_BYTES]);
        self.memory.copy_out(at, &mut length);
        let length = usize::try_from(u64::from_ne_bytes(length)).ok();
        // Decoded from a copy, which the client cannot change once it has been checked.
        let mut bytes = vec![0; length.filter(|&length| length <= SLOT_BYTES - LENGTH_BYTES)?];
        self.memory.copy_out(at + LENGTH_BYTES, &mut bytes);
        let batch = Batch::decode(&bytes)?;

        let Scratch { shortcuts, private } = scratch;
        let outcomes = if self.sees_devices {
            self.read_in_place(&batch, shortcuts)
        } else {
            if private.is_none() {
                *private = Memory::private(MAX_REGION_BYTES).ok();
            }
            self.read_and_copy(&batch, shortcuts, private.as_mut()?.as_mut_slice())
        };
        bytes.clear();
        outcomes.iter().for_each(|outcome| outcome.encode(&mut bytes));
        self.memory.copy_in(at, &bytes);
        Some(())
    }

    #[allow(unsafe_code)]
    fn read_in_place(&self, batch: &Batch<'_>, shortcuts: &mut Shortcuts) -> Vec<Outcome> {
        // SAFETY: the region is mapped for as long as the session lasts. The client can change it
        // meanwhile, or name it in two batches, but the engine takes no length, address or verdict
        // on a device from these bytes: it only fills them and compares their sums.
        self.read(batch, shortcuts, unsafe { &mut *self.memory.part(batch.region.clone()) })
    }

    fn read_and_copy(
        &self,
        batch: &Batch<'_>,
        shortcuts: &mut Shortcuts,
        private: &mut [u8],
    ) -> Vec<Outcome> {
        let outcomes = self.read(batch, shortcuts, &mut private[..batch.region.len()]);
        for outcome in &outcomes {
            if let Outcome::Done(_, within) = outcome {
                self.memory.copy_in(batch.region.start + within.start, &private[within.clone()]);
            }
        }
        outcomes
    }

    fn read(&self, batch: &Batch<'_>, shortcuts: &mut Shortcuts, into: &mut [u8]) -> Vec<Outcome> {
        let reads = self.source.lend(|filesystem, is_covered| {
            let visitor =
                Visitor { credentials: &self.credentials, folder: self.folder, is_covered };
            filesystem.read_paths(visitor, shortcuts, batch.reads.iter().cloned(), into)
        });
        let Some(reads) = reads else {
            return vec![Outcome::Failed(Errno::NOTCONN.raw_os_error()); batch.reads.len()];
        };
        let translate = |read| match read {
            PathRead::Done { file, size, within } => {
                Outcome::Done(Identity { file: file.0, size }, within)
            }
            PathRead::NoRoom { file, size } => Outcome::NoRoom(Identity { file: file.0, size }),
            PathRead::Refused => Outcome::Refused,
            PathRead::Failed => Outcome::Failed(Errno::IO.raw_os_error()),
        };
        reads.into_iter().map(translate).collect()
    }
}
