//! The daemon's end of `send` and `receive`.
//!
//! A transfer waits for its peer on its own thread, holding no lock. Only the moment in which a
//! receive becomes visible needs the mounts.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cenote_engine::{DatasetInfo, Engine, Error, ReceiveHost, ReceiveOptions};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::mounts::{Mounts, Placement};
use super::service::Service;
use super::{caller, datasets};
use crate::control::versions::{Event, Receive, Source};
use crate::{host, names};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn send(
    engine: &Engine,
    control: &UnixStream,
    source: &Source,
    estimate: bool,
    dry_run: bool,
) -> Result<Event> {
    let mut sender = match source {
        Source::Snapshot(name, options) => engine.send(name, options)?,
        Source::Token(token) => engine.resume_send(token)?,
    };
    let parts = if estimate { sender.parts()? } else { Vec::new() };
    if dry_run {
        return Ok(Event::Ready(parts));
    }
    let mut stream = Stream::accept(control, Event::Ready(parts))?;
    while let Some(frame) = sender.next_frame()? {
        stream.snapshot = sender.current_snapshot().map(str::to_owned);
        stream.write_all(&frame).map_err(|error| match error.kind() {
            ErrorKind::BrokenPipe => {
                anyhow!("Broken pipe: the stream's reader left before its end")
            }
            _ => anyhow!("cannot write the stream: {error}"),
        })?;
    }
    Ok(Event::Done { bytes: stream.bytes, received: Vec::new() })
}

pub(super) fn receive(service: &Service, control: &UnixStream, request: Receive) -> Result<Event> {
    let Receive { target, options, mount, force_unmount } = request;
    let options = ReceiveOptions { owner: host::owner(), ..options };
    let mut stream = Stream::accept(control, Event::Ready(Vec::new()))?;
    let root = names::filesystem(&target);
    let mut host = Host { service, root, force_unmount, new: Vec::new(), trouble: None };
    let tokens = host.tokens();
    let outcome = service.engine.receive(&target, &options, &mut stream, &mut host);
    // Not sooner, because making a mount point changes the filesystem that it lies in.
    let mounted = if mount { host.mount_new() } else { Ok(()) };
    if let Some(trouble) = host.trouble {
        return Err(trouble);
    }
    let received = outcome.map_err(|error| host.explain(error, &tokens))?;
    mounted.map(|()| Event::Done { bytes: stream.bytes, received })
}

/// Keeps the mounts in step with a receive.
struct Host<'a> {
    service: &'a Service,
    /// The stream lands at or below this filesystem.
    root: &'a str,
    force_unmount: bool,
    new: Vec<String>,
    /// What went wrong with the mounts, which the engine's errors cannot carry.
    trouble: Option<anyhow::Error>,
}

impl Host<'_> {
    fn filesystems(&self) -> Vec<DatasetInfo> {
        let mut found = datasets::tree(&self.service.engine, self.root).unwrap_or_default();
        found.retain(|dataset| !dataset.is_incomplete);
        found
    }

    fn swap(
        &mut self,
        mounts: &mut Mounts,
        replaced: &[String],
        publish: impl FnOnce(),
    ) -> Result<()> {
        let mut before = self.filesystems();
        let in_the_way = mounts.paths(|name| replaced.iter().any(|other| other == name));
        let mut placements = mounts.step_aside(&in_the_way, self.force_unmount)?;
        publish();
        let known: HashSet<_> = before.iter().map(|dataset| &dataset.name).collect();
        let after = self.filesystems().into_iter().map(|dataset| dataset.name);
        self.new.extend(after.filter(|name| !known.contains(name)));
        before.retain(|old| placements.iter().any(|placement| placement.dataset == old.name));
        mounts.follow(&mut placements, &before, str::to_owned);
        mounts.restore(placements, Ok(()))
    }

    fn mount_new(&self) -> Result<()> {
        if self.new.is_empty() {
            return Ok(());
        }
        self.service.with_mounts(|mounts| {
            let found = self.new.iter().filter_map(|name| self.service.engine.dataset(name).ok());
            let mut problems = Vec::new();
            for placement in found.filter_map(|dataset| Placement::usual(&dataset)) {
                let name = placement.dataset.clone();
                if !mounts.holds(&name)
                    && let Err(error) = mounts
                        .require_vacant(&placement.path)
                        .and_then(|()| mounts.mount(placement))
                {
                    problems.push(format!("cannot mount '{name}': {error:#}"));
                }
            }
            ensure!(problems.is_empty(), "the stream was received, but: {}", problems.join("; "));
            Ok(())
        })
    }

    fn tokens(&self) -> Vec<String> {
        let all = datasets::tree(&self.service.engine, self.root).unwrap_or_default();
        all.into_iter().filter_map(|dataset| dataset.resume_token).collect()
    }

    /// The tokens from `before` this receive belong to other transfers.
    fn explain(&self, error: Error, before: &[String]) -> anyhow::Error {
        match self.tokens().into_iter().find(|token| !before.contains(token)) {
            Some(token) => anyhow!(
                "{error}; the partially received snapshot is saved, and `cenote send -t {token}` \
                 on the sending side continues it"
            ),
            None => error.into(),
        }
    }
}

impl ReceiveHost for Host<'_> {
    fn around_publish(
        &mut self,
        replaced: &[String],
        publish: &mut dyn FnMut() -> cenote_engine::Result<()>,
    ) -> cenote_engine::Result<()> {
        let (service, mut published) = (self.service, Err(Error::Busy));
        let swap = |mounts: &mut _| self.swap(mounts, replaced, || published = publish());
        if let Err(trouble) = service.with_mounts(swap) {
            self.trouble.get_or_insert(trouble);
        }
        published
    }
}

/// The descriptor that the command passed. Using it also reports progress, and fails once the
/// command has gone.
struct Stream<'a> {
    file: File,
    control: &'a UnixStream,
    bytes: u64,
    snapshot: Option<String>,
    next_report: Instant,
}

impl<'a> Stream<'a> {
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

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.transfer(PollFlags::IN, |mut file| file.read(buffer))
    }
}

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.transfer(PollFlags::OUT, |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
