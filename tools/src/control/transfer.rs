//! A command's end of `send` and `receive`.
//!
//! The stream does not pass through the control socket. The command hands over a descriptor, and
//! then only listens. Its hanging up, for whatever reason, ends the transfer.

use std::fs::File;
use std::io::{self, BufReader, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, bail};
use cenote_engine::SendPart;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use rustix::fs::OFlags;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use super::Client;
use super::protocol::Request;
use super::versions::{Event, VersionRequest};
use crate::names;

/// A whole frame, and the most that Linux allows anyone by default.
const PIPE_BYTES: i32 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

pub struct Transfer<'a> {
    client: &'a Client,
    pool: &'a str,
    control: BufReader<UnixStream>,
    pub parts: Vec<SendPart>,
}

impl<'a> Transfer<'a> {
    /// Returns once the daemon that holds `dataset` has accepted the request.
    pub fn begin(client: &'a Client, dataset: &'a str, request: VersionRequest) -> Result<Self> {
        let (pool, control) = (names::pool(dataset), client.connect_about(dataset)?);
        client.call(pool, &control, &Request::Version(request))?;
        let mut transfer = Self { client, pool, control: BufReader::new(control), parts: vec![] };
        let Event::Ready(parts) = transfer.next_event()? else {
            bail!("the daemon answered out of turn");
        };
        Ok(Self { parts, ..transfer })
    }

    /// Returns the length of the stream, and the snapshots received.
    pub fn run(
        mut self,
        stream: BorrowedFd<'_>,
        direction: Direction,
        mut moved: impl FnMut(u64, Option<&str>),
    ) -> Result<(u64, Vec<String>)> {
        let (handed, relay) = for_daemon(stream, direction).context("cannot use the stream")?;
        pass(self.control.get_ref(), handed)
            .map_err(|error| self.client.explain(self.pool, error))?;
        let outcome = loop {
            match self.next_event() {
                Ok(Event::Moved { bytes, snapshot }) => moved(bytes, snapshot.as_deref()),
                Ok(Event::Done { bytes, received }) => break Ok((bytes, received)),
                Ok(Event::Ready(_)) => bail!("the daemon answered out of turn"),
                Err(error) => break Err(error),
            }
        };
        match (direction, relay) {
            (Direction::Out, Some(relay)) => relay.recv()?.context("cannot write the stream")?,
            // The relay may be waiting for bytes that nobody wants any more, or have nobody to
            // give them to. Any other failure is why the daemon found the stream cut.
            (Direction::In, Some(relay)) if outcome.is_err() => match relay.try_recv() {
                Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                    return outcome.context(format!("cannot read the stream: {error}"));
                }
                _ => {}
            },
            _ => {}
        }
        outcome
    }

    fn next_event(&mut self) -> Result<Event> {
        self.client.next_reply(self.pool, &mut self.control)
    }
}

/// Gets the outcome of a copy before its other end can see that it has ended.
type Relay = mpsc::Receiver<io::Result<()>>;

fn relay(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static) -> Relay {
    let (outcome, relay) = mpsc::channel();
    thread::spawn(move || outcome.send(io::copy(&mut from, &mut to).map(drop)));
    relay
}

/// A plain file or a pipe that does not block, so that the daemon notices the command's end.
/// Anything else is relayed through such a pipe. That includes a file on FUSE, with which the
/// daemon could keep its own mount busy.
fn for_daemon(stream: BorrowedFd<'_>, direction: Direction) -> io::Result<(File, Option<Relay>)> {
    let stream = File::from(stream.try_clone_to_owned()?);
    let kind = stream.metadata()?.file_type();
    if kind.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let is_local = fstatfs(&stream)?.filesystem_type() != FUSE_SUPER_MAGIC;
    if is_local && kind.is_file() {
        return Ok((stream, None));
    } else if is_local
        && kind.is_fifo()
        && let Ok(pipe) = reopen_pipe(&stream, direction)
    {
        return Ok((pipe, None));
    }
    let (reader, writer) = io::pipe()?;
    Ok(match direction {
        Direction::Out => (reopen_pipe(&writer, direction)?, Some(relay(reader, stream))),
        Direction::In => (reopen_pipe(&reader, direction)?, Some(relay(stream, writer))),
    })
}

/// `O_NONBLOCK` on the original would also apply to the shell and whoever else shares it.
fn reopen_pipe(pipe: &impl AsRawFd, direction: Direction) -> io::Result<File> {
    let reopened = File::options()
        .read(direction == Direction::In)
        .write(direction == Direction::Out)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(format!("/proc/self/fd/{}", pipe.as_raw_fd()))?;
    if fcntl(&reopened, FcntlArg::F_GETPIPE_SZ)? < PIPE_BYTES {
        // A user who is over their allowance of pipe memory only loses speed.
        let _ = fcntl(&reopened, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    }
    Ok(reopened)
}

fn pass(control: &UnixStream, file: File) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (descriptors, mut rights) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
    rights.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(control, &[IoSlice::new(b"\n")], &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}
