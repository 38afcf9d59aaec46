//! The descriptor that a command passes for its stream.
//!
//! Any use of it, even closing it, may wait for this daemon: a file can lie on an overlay of one of
//! its mounts or on one of its volumes, and a program that splices between a pipe and a mount holds
//! the pipe's lock until the mount replies. So it is received by an [`isolated`] thread, and no
//! other ever has it.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::{self, MaybeUninit};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use cenote_fuse::isolated;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::caller;
use crate::control::versions::Event;

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Frame {
    pub content: Vec<u8>,
    /// The one that it is part of, for the reports.
    pub snapshot: Option<String>,
}

/// Tells the command `ready`, and writes frames to its stream until `next` has no more. Returns
/// their length.
pub(super) fn write(
    control: &UnixStream,
    ready: Event,
    mut next: impl FnMut() -> Result<Option<Frame>>,
) -> Result<u64> {
    let (built, frames) = mpsc::sync_channel(1);
    let store = move |descriptor: &mut Descriptor<'_>| {
        let written = frames.into_iter().try_for_each(|Frame { content, snapshot }| {
            descriptor.snapshot = snapshot;
            descriptor.write_all(&content)
        });
        written.map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => {
                anyhow!("Broken pipe: the stream's reader left before its end")
            }
            _ => anyhow!("cannot write the stream: {error}"),
        })
    };
    let build = move || {
        while let Some(frame) = next()?
            && built.send(frame).is_ok()
        {}
        anyhow::Ok(())
    };
    let (outcome, bytes) = together(control, ready, store, build)?;
    outcome.map(|()| bytes)
}

/// Tells the command `ready`, and lends its stream to `work`. Also returns how much was read.
/// Nothing is read ahead, so what follows the stream stays for the next reader.
pub(super) fn read<T>(
    control: &UnixStream,
    ready: Event,
    work: impl FnOnce(&mut Input) -> T,
) -> Result<(T, u64)> {
    let ((orders, wanted), (deliver, deliveries)) = (mpsc::channel::<Piece>(), mpsc::channel());
    let fetch = move |descriptor: &mut Descriptor<'_>| {
        wanted.into_iter().try_for_each(|piece| Ok(deliver.send(piece.fill(descriptor))?))
    };
    let mut input = Input { orders, deliveries, buffer: Vec::new() };
    together(control, ready, fetch, move || work(&mut input))
}

/// Runs `handle` on the isolated thread and `work` on this one. Each must own its ends of the
/// channels between them, so that the end of either ends the other.
fn together<T>(
    control: &UnixStream,
    ready: Event,
    handle: impl FnOnce(&mut Descriptor<'_>) -> Result<()> + Send,
    work: impl FnOnce() -> T,
) -> Result<(T, u64)> {
    let transfer = || {
        let mut descriptor = Descriptor::accept(control, ready)?;
        handle(&mut descriptor).map(|()| descriptor.bytes)
    };
    thread::scope(|scope| {
        let apart = thread::Builder::new()
            .spawn_scoped(scope, || isolated(Some(control.as_fd()), || Ok(transfer()))?)?;
        Ok((work(), apart.join().expect("a panic aborts")?))
    })
}

/// The first `len` bytes of a buffer that goes back and forth.
struct Piece {
    buffer: Vec<u8>,
    len: usize,
}

impl Piece {
    /// It comes back shorter only at the end of the stream.
    fn fill(mut self, source: &mut impl Read) -> io::Result<Self> {
        self.buffer.resize(self.len.max(self.buffer.len()), 0);
        let mut len = 0;
        while len < self.len
            && let more @ 1.. = source.read(&mut self.buffer[len..self.len])?
        {
            len += more;
        }
        Ok(Self { len, ..self })
    }
}

pub(super) struct Input {
    orders: Sender<Piece>,
    deliveries: Receiver<io::Result<Piece>>,
    buffer: Vec<u8>,
}

impl Read for Input {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let order = Piece { buffer: mem::take(&mut self.buffer), len: into.len() };
        self.orders.send(order).map_err(io::Error::other)?;
        let Piece { buffer, len } = self.deliveries.recv().map_err(io::Error::other)??;
        into[..len].copy_from_slice(&buffer[..len]);
        self.buffer = buffer;
        Ok(len)
    }
}

/// Using it also reports progress, and fails once the command has gone.
struct Descriptor<'a> {
    file: File,
    control: &'a UnixStream,
    bytes: u64,
    snapshot: Option<String>,
    next_report: Instant,
}

impl<'a> Descriptor<'a> {
    fn accept(control: &'a UnixStream, ready: Event) -> Result<Self> {
        caller::send(control, Ok(ready));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        retry_on_intr(|| {
            recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
        })?;
        let Some(RecvAncillaryMessage::ScmRights(mut passed)) = rights.drain().next() else {
            bail!("the command passed no stream");
        };
        let file = passed.next().context("the daemon has too many open files")?.into();
        Ok(Self { file, control, bytes: 0, snapshot: None, next_report: Instant::now() })
    }

    fn transfer(
        &mut self,
        readiness: PollFlags,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            if Instant::now() >= self.next_report {
                self.report()?;
            }
            match call(&self.file) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome.inspect(|&moved| self.bytes += moved as u64),
            }
            let control = PollFd::new(self.control, PollFlags::empty());
            let mut polled = [control, PollFd::new(&self.file, readiness)];
            retry_on_intr(|| poll(&mut polled, None))?;
            require_present(&polled[0])?;
        }
    }

    /// A command that is not reading, perhaps because it was stopped, misses the report.
    fn report(&mut self) -> io::Result<()> {
        self.next_report = Instant::now() + REPORT_INTERVAL;
        let mut polled = [PollFd::new(self.control, PollFlags::OUT)];
        retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())))?;
        require_present(&polled[0])?;
        if polled[0].revents().contains(PollFlags::OUT) {
            let moved = Event::Moved { bytes: self.bytes, snapshot: self.snapshot.clone() };
            caller::send(self.control, Ok(moved));
        }
        Ok(())
    }
}

fn require_present(control: &PollFd<'_>) -> io::Result<()> {
    if control.revents().intersects(PollFlags::HUP | PollFlags::ERR) {
        return Err(io::Error::other("the command was ended"));
    }
    Ok(())
}

impl Read for Descriptor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(PollFlags::IN, |mut file| file.read(buffer))
    }
}

impl Write for Descriptor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(PollFlags::OUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
