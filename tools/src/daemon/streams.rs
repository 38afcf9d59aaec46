//! The daemon's end of `send` and `receive`.
//!
//! A transfer waits for its peer on its own thread, holding no lock. Only the moment in which a
//! receive becomes visible needs the mounts.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow, ensure};
use cenote_engine::{DatasetInfo, Engine, Error, ReceiveHost, ReceiveOptions};

use super::datasets;
use super::descriptor::{self, Frame};
use super::mounts::{Mounts, Placement};
use super::service::Service;
use crate::control::versions::{Event, Receive, Source};
use crate::{host, names};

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
    let bytes = descriptor::write(control, Event::Ready(parts), || {
        let Some(content) = sender.next_frame()? else { return Ok(None) };
        Ok(Some(Frame { content, snapshot: sender.current_snapshot().map(str::to_owned) }))
    })?;
    Ok(Event::Done { bytes, received: Vec::new() })
}

pub(super) fn receive(service: &Service, control: &UnixStream, request: Receive) -> Result<Event> {
    let Receive { target, options, mount, force_unmount } = request;
    let options = ReceiveOptions { owner: host::owner(), ..options };
    let root = names::filesystem(&target);
    let mut host = Host { service, root, force_unmount, new: Vec::new(), trouble: None };
    let tokens = host.tokens();
    let (outcome, bytes) = descriptor::read(control, Event::Ready(Vec::new()), |stream| {
        service.engine.receive(&target, &options, stream, &mut host)
    })?;
    // Not sooner, because making a mount point changes the filesystem that it lies in.
    let mounted = if mount { host.mount_new() } else { Ok(()) };
    if let Some(trouble) = host.trouble {
        return Err(trouble);
    }
    let received = outcome.map_err(|error| host.explain(error, &tokens))?;
    mounted.map(|()| Event::Done { bytes, received })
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
