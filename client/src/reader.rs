//! The reader, and its ordered streams.

use std::io::{self, Read};
use std::iter::Fuse;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::bytes::Bytes;
use crate::connection::{Connection, SignalCheck};
use crate::folder::Folder;
use crate::queue::{Queue, State};
use crate::request::Request;
use crate::transfer::{Setback, Target, Transfer};

const MAX_IDLE_CONNECTIONS: usize = 16;
const LOCK_ATTEMPTS: usize = 100;

/// Reads files below one folder of a mounted dataset, which it keeps open.
///
/// Threads can share it, and a forked child can go on using it: each call or stream under way has a
/// connection to itself. Clones share the idle ones.
#[derive(Clone)]
pub struct Reader {
    shared: Arc<Shared>,
    check_signals: SignalCheck,
}

struct Shared {
    folder: Folder,
    idle: Mutex<Vec<Connection>>,
    direct: AtomicU64,
    through_mount: AtomicU64,
}

/// How many reads went each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub direct: u64,
    /// Those that left the folder, crossed a mount, needed a capability, or could not be opened.
    pub through_mount: u64,
}

impl Reader {
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Self> {
        let folder = Folder::open(folder.as_ref())?;
        let idle = Mutex::new(vec![Connection::open(&folder.handle)?]);
        let shared = Shared { folder, idle, direct: 0.into(), through_mount: 0.into() };
        Ok(Self { shared: shared.into(), check_signals: || Ok(()) })
    }

    /// Has `check` called whenever a signal interrupts a wait. Its error ends the call or stream.
    pub fn with_signal_check(self, check: fn() -> io::Result<()>) -> Self {
        Self { check_signals: check, ..self }
    }

    /// Absolute.
    pub fn folder(&self) -> &Path {
        &self.shared.folder.path
    }

    /// The filesystem or snapshot that holds the folder.
    pub fn dataset(&self) -> &str {
        &self.shared.folder.dataset
    }

    pub fn counts(&self) -> Counts {
        let Shared { direct, through_mount, .. } = &*self.shared;
        Counts { direct: direct.load(Relaxed), through_mount: through_mount.load(Relaxed) }
    }

    pub fn read(&self, request: impl Into<Request>) -> io::Result<Bytes> {
        self.stream([request])?.next().expect("each request has a result")
    }

    /// One result for each request, or the first error.
    pub fn read_batch(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
    ) -> io::Result<Vec<Bytes>> {
        self.stream(requests)?.collect()
    }

    /// Yields a result for each request, in order, while reading ahead. It goes on after a file's
    /// error, and ends after one of the connection.
    pub fn stream<I>(&self, requests: I) -> io::Result<Stream<I::IntoIter>>
    where
        I: IntoIterator<Item: Into<Request>>,
    {
        let (queue, requests) = (Some(self.queue()?), requests.into_iter().fuse());
        Ok(Stream { reader: self.clone(), queue, requests })
    }

    /// Fills `into` from `offset` on. Returns the count, which is short only at the file's end.
    pub fn read_into(
        &self,
        path: impl AsRef<Path>,
        into: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        self.read_batch_into([(path.as_ref(), into, offset)])?.remove(0)
    }

    /// Does several of [`Self::read_into`] at once.
    pub fn read_batch_into<'a>(
        &self,
        reads: impl IntoIterator<Item = (&'a Path, &'a mut [u8], u64)>,
    ) -> io::Result<Vec<io::Result<usize>>> {
        let (mut queue, mut counts) = (self.queue()?, Vec::new());
        for (path, into, offset) in reads {
            queue.push_lent(Request::range(path, offset, into.len() as u64), into);
        }
        while let Some((request, State::Moving(transfer))) = self.next_in(&mut queue)? {
            counts.push(self.finish_lent(&request, *transfer));
        }
        self.keep(queue.connection);
        Ok(counts)
    }

    /// Never waits for long: in a forked child, the thread that held the lock does not exist.
    fn idle(&self) -> Option<MutexGuard<'_, Vec<Connection>>> {
        let attempt =
            |_| self.shared.idle.try_lock().inspect_err(|_| std::thread::yield_now()).ok();
        (0..LOCK_ATTEMPTS).find_map(attempt)
    }

    fn queue<'a>(&self) -> io::Result<Queue<'a>> {
        let found = self
            .idle()
            .and_then(|mut idle| std::iter::from_fn(|| idle.pop()).find(Connection::is_ours));
        found.map_or_else(|| Connection::open(&self.shared.folder.handle), Ok).map(Queue::new)
    }

    fn keep(&self, connection: Connection) {
        if let Some(mut idle) = self.idle().filter(|idle| idle.len() < MAX_IDLE_CONNECTIONS) {
            idle.push(connection);
        }
    }

    fn next_in<'a>(&self, queue: &mut Queue<'a>) -> io::Result<Option<(Request, State<'a>)>> {
        if !queue.has_bytes_ready() {
            queue.wait(&self.shared.folder, self.check_signals)?;
        }
        Ok(queue.pop())
    }

    /// The file to read instead, if the daemon left the request to the kernel.
    fn fall_back(
        &self,
        request: &Request,
        setback: Option<Setback>,
    ) -> io::Result<Option<impl Read + use<>>> {
        let is_refused = matches!(setback, Some(Setback::Refused));
        if is_refused { &self.shared.through_mount } else { &self.shared.direct }
            .fetch_add(1, Relaxed);
        match setback {
            None => Ok(None),
            Some(Setback::Refused) => self.shared.folder.open_range(request).map(Some),
            Some(Setback::Failed(errno)) => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn finish_lent(&self, request: &Request, transfer: Transfer<'_>) -> io::Result<usize> {
        let len = transfer.present_bytes();
        match (self.fall_back(request, transfer.setback)?, transfer.target) {
            (Some(mut file), Target::Lent(mut into)) => {
                Ok(io::copy(&mut file, &mut into)? as usize)
            }
            _ => Ok(len),
        }
    }

    fn finish(&self, request: &Request, state: State<'_>) -> io::Result<Bytes> {
        let (setback, bytes) = match state {
            State::Moving(transfer) => (transfer.setback, transfer.into_bytes()),
            State::Done(Ok(bytes)) => (None, Some(bytes)),
            State::Done(Err(setback)) => (Some(setback), None),
            State::Open | State::Sized(_) => unreachable!("only a ready read is taken"),
        };
        let Some(mut file) = self.fall_back(request, setback)? else {
            return Ok(bytes.expect("a stream lends no memory").hand_over());
        };
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        Ok(Bytes::on_heap(content))
    }
}

/// See [`Reader::stream`].
pub struct Stream<I> {
    reader: Reader,
    /// `None` once it has ended.
    queue: Option<Queue<'static>>,
    requests: Fuse<I>,
}

impl<I: Iterator<Item: Into<Request>>> Stream<I> {
    /// The next result with its request. `blocking` must run the closure that it is given, which
    /// may wait and takes no requests; it can let go of a lock meanwhile.
    pub fn next_with(
        &mut self,
        blocking: impl FnOnce(&mut (dyn FnMut() + Send)),
    ) -> Option<io::Result<(Request, io::Result<Bytes>)>> {
        if let Err(error) = self.refill() {
            self.queue = None;
            return Some(Err(error));
        }
        let (reader, queue, mut next) = (&self.reader, self.queue.as_mut()?, None);
        let is_at_hand = queue.has_bytes_ready();
        let mut take = || {
            let finish = |(request, state)| {
                let bytes = reader.finish(&request, state);
                (request, bytes)
            };
            next = reader.next_in(queue).map(|read| read.map(finish)).transpose();
        };
        if is_at_hand {
            take()
        } else {
            blocking(&mut take)
        }
        if let Some(Err(_)) = next {
            self.queue = None;
        } else if next.is_none() {
            self.end();
        }
        next
    }

    fn refill(&mut self) -> io::Result<()> {
        let Some(queue) = &mut self.queue else { return Ok(()) };
        let is_inherited = queue.connection.arena.is_inherited();
        if is_inherited {
            let mut parents = std::mem::replace(queue, self.reader.queue()?);
            parents.take_requests().for_each(|request| queue.push(request));
        }
        let wanted = self.requests.by_ref().take(queue.appetite());
        if wanted.map(|request| queue.push(request.into())).count() > 0 || is_inherited {
            queue.advance(&self.reader.shared.folder)?;
        }
        Ok(())
    }
}

impl<I> Stream<I> {
    /// A connection on which the daemon may still be writing is not used again.
    fn end(&mut self) {
        if let Some(queue) = self.queue.take().filter(|queue| queue.connection.in_flight() == 0) {
            self.reader.keep(queue.connection);
        }
    }
}

impl<I: Iterator<Item: Into<Request>>> Iterator for Stream<I> {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_with(|work| work()).map(|next| next?.1)
    }
}

impl<I> Drop for Stream<I> {
    fn drop(&mut self) {
        self.end();
    }
}
