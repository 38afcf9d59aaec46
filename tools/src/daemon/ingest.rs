//! The daemon's end of `ingest`: carries out one connection's steps, and keeps a mount coherent.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};

use anyhow::{Result, ensure};
use cenote_engine::{
    Attributes, Description, Error, FileKind, Filesystem, ObjectId, Placed, PoolError,
    SetAttributes, WriteOptions,
};

use super::caller::{self, Caller};
use super::service::Service;
use crate::control::ingest::{Found, Likeness, MAX_CONTENT_BYTES, Name, Outcome, Step};
use crate::control::protocol::{self, MAX_REQUEST_BYTES};

struct Ingest<'a> {
    service: &'a Service,
    filesystem: Filesystem,
    /// Files that have no name yet.
    drafts: BTreeSet<ObjectId>,
}

/// What the kernel may now be wrong about.
#[derive(Default)]
struct Stale<'a> {
    names: Vec<&'a Name>,
    directories: BTreeSet<ObjectId>,
    relinked: Vec<ObjectId>,
}

impl<'a> Stale<'a> {
    fn note(&mut self, at: &'a Name, Placed { id, previous }: Placed) -> Option<Found> {
        if previous != Some(id) {
            self.names.push(at);
            self.directories.insert(at.directory);
            self.relinked.extend(previous);
        }
        Some(Found { id, is_new: previous != Some(id) })
    }
}

pub(super) fn serve(caller: &Caller<'_>, service: &Service, name: &str) {
    let open = || {
        let filesystem = service.engine.open(name)?;
        ensure!(!filesystem.is_read_only(), "dataset is read-only");
        // The source may be slow, and a command that has gone closes the connection.
        caller.set_read_timeout(None)?;
        Ok(Ingest { service, filesystem, drafts: BTreeSet::new() })
    };
    let mut ingest = match open() {
        Ok(ingest) => ingest,
        Err(error) => return caller::send::<()>(caller, Err(error)),
    };
    caller::send(caller, Ok(Vec::<Outcome>::new()));
    let (mut stream, mut content) = (BufReader::new(caller.stream), Vec::new());
    while let Ok(steps) = protocol::receive_next::<Vec<Step>>(&mut stream, MAX_REQUEST_BYTES) {
        let len = steps.iter().map(Step::content_bytes).fold(0, usize::saturating_add);
        if len > MAX_CONTENT_BYTES {
            break;
        }
        content.resize(len.max(content.len()), 0);
        if stream.read_exact(&mut content[..len]).is_err() {
            break;
        }
        caller::send(caller, ingest.carry_out(&steps, &content));
    }
    for draft in ingest.drafts {
        if let Err(error) = ingest.filesystem.release(draft) {
            tracing::warn!(%error, "an unfinished copy stays until the next unmount or import");
        }
    }
}

/// Whether the next file would fail in the same way.
fn is_fatal(error: &Error) -> bool {
    match error {
        Error::Pool(PoolError::Damaged | PoolError::Malformed(_)) => false,
        other => matches!(other, Error::Pool(_) | Error::QuotaExceeded | Error::ReadOnly),
    }
}

impl Ingest<'_> {
    fn carry_out(&mut self, steps: &[Step], mut content: &[u8]) -> Result<Vec<Outcome>> {
        let covered = self.service.with_mounts(|mounts| Ok(mounts.covered_in(&self.filesystem)))?;
        let mut stale = Stale::default();
        let outcomes = steps.iter().map(|step| {
            let own;
            (own, content) = content.split_at(step.content_bytes());
            match self.step(step, own, &covered, &mut stale) {
                Err(error) if is_fatal(&error) => Err(error),
                outcome => Ok(outcome.map_err(|error| error.to_string())),
            }
        });
        let outcomes: Result<Vec<_>, _> = outcomes.collect();
        self.refresh(stale)?;
        Ok(outcomes?)
    }

    /// Looks for the mount afresh, since one that was made meanwhile has seen part of the changes.
    fn refresh(&self, stale: Stale<'_>) -> Result<()> {
        let mount = self.service.with_mounts(|mounts| {
            let mount = mounts.outside(&self.filesystem);
            let mut unseen = stale.relinked.iter().filter(|_| mount.is_none());
            unseen.try_for_each(|&id| self.filesystem.release(id))?;
            Ok(mount)
        })?;
        let Some(mount) = mount else { return Ok(()) };
        stale.names.iter().for_each(|at| mount.expire_name(at.directory, &at.name));
        stale.directories.into_iter().for_each(|id| mount.expire_directory(id));
        Ok(stale.relinked.into_iter().map(|id| mount.relink(id)).fold(Ok(()), Result::and)?)
    }

    fn step<'s>(
        &mut self,
        step: &'s Step,
        content: &[u8],
        covered: &[ObjectId],
        stale: &mut Stale<'s>,
    ) -> Result<Option<Found>, Error> {
        let filesystem = &self.filesystem;
        match step {
            // A copy that is absent or unreadable is made again.
            Step::Compare(at, likeness) => Ok(self.compare(at, likeness).unwrap_or(None)),
            Step::Place(at, file, _) => {
                let is_directory = file.kind == FileKind::Directory;
                let existing = || filesystem.lookup(at.directory, &at.name);
                if is_directory && existing().is_ok_and(|found| covered.contains(&found.id)) {
                    let reason = "another dataset is mounted there; ingest into that one";
                    return Err(Error::Rejected(reason.to_owned()));
                }
                let placed = filesystem.place(at.directory, &at.name, file, content)?;
                stale.directories.extend(is_directory.then_some(placed.id));
                Ok(stale.note(at, placed))
            }
            Step::Draft(directory, file, size) => {
                let id = filesystem.create(*directory, None, &file.new_file())?.id;
                self.drafts.insert(id);
                let size = SetAttributes { size: Some(*size), ..SetAttributes::default() };
                filesystem.set_attributes(id, &size)?;
                Ok(Some(Found { id, is_new: true }))
            }
            Step::Write { file, offset, .. } => {
                // The kernel may hold pages of any other file.
                let draft = self.drafts.get(file).ok_or(Error::Invalid)?;
                filesystem.write(*draft, *offset, content, WriteOptions::default()).map(|()| None)
            }
            Step::Describe(id, file) => {
                stale.directories.extend((file.kind == FileKind::Directory).then_some(id));
                filesystem.describe(*id, file).map(|()| None)
            }
            Step::Link(at, id) => {
                let placed = filesystem.place_link(*id, at.directory, &at.name)?;
                self.drafts.remove(id);
                stale.relinked.push(*id);
                Ok(stale.note(at, placed))
            }
            Step::Commit => filesystem.commit().map(|()| None),
        }
    }

    fn compare(&self, at: &Name, wanted: &Likeness) -> Result<Option<Found>, Error> {
        let Attributes { id, kind, permissions, owner, device, accessed, modified, size, .. } =
            self.filesystem.lookup(at.directory, &at.name)?;
        let with_value =
            |name: Vec<u8>| self.filesystem.xattr(id, &name).map(|value| (name, value));
        let xattrs = self
            .filesystem
            .xattr_names(id)?
            .into_iter()
            .map(with_value)
            .collect::<Result<_, _>>()?;
        let own = Description { kind, permissions, owner, device, accessed, modified, xattrs };
        Ok((Likeness::of(own, size) == *wanted).then_some(Found { id, is_new: false }))
    }
}
