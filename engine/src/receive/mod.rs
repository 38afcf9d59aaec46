//! Receives a stream, which is not trusted.
//!
//! Changes go to a hidden clone of the stream's base. Each snapshot is validated there, and a last
//! commit swaps the result in, so a stream that is cut, damaged or malformed leaves nothing to
//! see. A resumable receive swaps after each snapshot, and keeps an unfinished one.

mod apply;
mod begin;
mod frames;
mod options;
mod publish;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

pub use options::{Naming, ReceiveOptions};

use self::frames::{Frames, bad_stream, malformed};
use self::publish::Finished;
use crate::budget::Claim;
use crate::catalogue::Catalogue;
use crate::dataset::Dataset;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::format::catalogue::{DatasetId, Properties};
use crate::format::dataset::DatasetKind;
use crate::format::key::Key;
use crate::format::stream::{FrameKind, Header};

/// Whoever keeps the filesystems open that a receive replaces.
pub trait ReceiveHost {
    /// `publish` fails as busy while one of `replaced` is open. No lock is held during this call.
    fn around_publish(
        &mut self,
        replaced: &[String],
        publish: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;
}

impl ReceiveHost for () {
    fn around_publish(
        &mut self,
        _: &[String],
        publish: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        publish()
    }
}

/// A filesystem that this receive has made and not published yet.
struct Hidden {
    dataset: Arc<Dataset>,
    _in_use: Arc<()>,
    /// The properties that it gets when it is.
    own: Properties,
    received: Option<Properties>,
}

struct Receiver<'a> {
    engine: &'a Engine,
    target: &'a str,
    options: &'a ReceiveOptions,
    is_resumable: bool,
    /// By the name that each is to have.
    hidden: BTreeMap<String, Hidden>,
    made: Vec<String>,
    /// What went wrong without stopping it.
    complaint: Option<Error>,
}

impl Engine {
    /// Returns the snapshots that it made.
    pub fn receive(
        &self,
        target: &str,
        options: &ReceiveOptions,
        stream: &mut dyn Read,
        host: &mut dyn ReceiveHost,
    ) -> Result<Vec<String>> {
        let (hidden, made, complaint) = Default::default();
        let is_resumable = options.resumable;
        let mut receiver =
            Receiver { engine: self, target, options, is_resumable, hidden, made, complaint };
        let outcome = receiver.run(&mut Frames::open(stream)?, host);
        if !receiver.is_resumable
            && let Err(error) = receiver.discard()
        {
            tracing::warn!(%error, "a refused stream stays hidden in the pool until the next import");
        }
        outcome.and(receiver.complaint.map_or(Ok(receiver.made), Err))
    }

    /// Discards what a resumable receive into `target` has saved.
    pub fn abort_receive(&self, target: &str) -> Result<()> {
        self.edit(self.shared.take_turn()?, |catalogue| {
            let Some(saved) = begin::unfinished(catalogue, target)? else {
                catalogue.resolve(target)?;
                return Err(Error::Rejected(format!(
                    "'{target}' does not have any resumable receive state to abort"
                )));
            };
            let doom = catalogue.plan_doom([saved])?;
            self.destroy(catalogue, &doom)
        })
    }

    /// Destroys what receives that cannot be resumed left behind at a crash.
    pub(crate) fn discard_abandoned_receives(&self) -> Result<()> {
        let catalogue = self.shared.catalogue.read();
        let abandoned = catalogue
            .records()
            .filter(|(_, at)| at.kind == DatasetKind::Receiving && at.resume.is_none());
        let abandoned: Vec<_> = abandoned.map(|(id, _)| id).collect();
        drop(catalogue);
        self.discard_hidden(abandoned, || {})
    }

    /// `let_go` runs once nothing else can take them.
    fn discard_hidden(&self, ids: Vec<DatasetId>, let_go: impl FnOnce()) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        self.edit(self.shared.take_turn()?, |catalogue| {
            let_go();
            let doom = catalogue.plan_doom(ids)?;
            self.destroy(catalogue, &doom)
        })
    }
}

impl Receiver<'_> {
    fn find(&self, name: &str) -> Option<&Hidden> {
        self.hidden.get(name)
    }

    fn owns(&self, id: DatasetId) -> bool {
        self.hidden.values().any(|own| own.dataset.id == id)
    }

    /// Opens a hidden filesystem, during the turn that made or found it.
    fn adopt(&mut self, catalogue: &Catalogue, name: &str, id: DatasetId) -> &mut Hidden {
        let (dataset, _in_use) = self.engine.shared.open_in_turn(catalogue, id);
        let hidden = Hidden { dataset, _in_use, own: Properties::new(), received: None };
        self.hidden.entry(name.to_owned()).or_insert(hidden)
    }

    fn discard(&mut self) -> Result<()> {
        let ids = self.hidden.values().map(|own| own.dataset.id).collect();
        self.engine.discard_hidden(ids, || self.hidden.clear())
    }

    fn run(&mut self, frames: &mut Frames<'_>, host: &mut dyn ReceiveHost) -> Result<()> {
        let engine = self.engine;
        loop {
            let header = match frames.next()? {
                (FrameKind::Header, payload) => Header::decode(&payload).map_err(malformed)?,
                _ => return Err(bad_stream("a snapshot has no header")),
            };
            self.is_resumable |= header.has(Header::RESUMED) && self.hidden.is_empty();
            let to = self.options.destination(self.target, &header)?;
            let filesystem = self.begin(&header, &to)?;
            let dataset =
                self.hidden.get_mut(&to.filesystem).filter(|_| filesystem.is_some()).map(|own| {
                    (own.own, own.received) = (to.own.clone(), to.received.clone());
                    own.dataset.clone()
                });
            let is_last = self.fill(frames, dataset.as_deref(), header.point.next)?;
            let finished =
                filesystem.map(|filesystem| Finished { filesystem, header: &header, to: &to });
            if let Some(filesystem) = filesystem {
                let validated = engine.shared.validate_received(filesystem);
                // No rest of the stream can mend this.
                self.is_resumable &= !matches!(validated, Err(Error::BadStream(_)));
                validated?;
                self.made.push(format!("{}@{}", to.filesystem, to.snapshot));
            }
            if (is_last || self.is_resumable) && !self.hidden.is_empty() {
                host.around_publish(&self.replaced_names(), &mut || self.publish(finished))?;
            } else if let Some(finished) = finished {
                let turn = engine.turn_with_room(&to.filesystem, 1, Claim::Housekeeping)?;
                engine.edit(turn, |catalogue| {
                    self.add_snapshot(catalogue, finished);
                    Ok(())
                })?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Applies one snapshot's changes, or skips them. Says whether the stream ends with it.
    fn fill(
        &self,
        frames: &mut Frames<'_>,
        dataset: Option<&Dataset>,
        mut next: Key,
    ) -> Result<bool> {
        let (shared, mut unsaved_bytes) = (&self.engine.shared, 0);
        let outcome = loop {
            let applied = frames.next().and_then(|frame| match frame {
                (FrameKind::Changes, payload) => {
                    unsaved_bytes += payload.len();
                    dataset
                        .map_or(Ok(()), |into| shared.apply_received(into, &payload, &mut next))
                        .map(|()| None)
                }
                (FrameKind::Header, _) => Err(bad_stream("a snapshot has no end")),
                (end, _) => Ok(Some(end == FrameKind::Last)),
            });
            match applied.transpose() {
                Some(outcome) => break outcome,
                None if unsaved_bytes < 4 * shared.env.limits.dirty_bytes => {}
                None => {
                    self.save_progress(dataset, next)?;
                    unsaved_bytes = 0;
                }
            }
        };
        let saved = self.save_progress(dataset, next);
        outcome.and_then(|is_last| saved.map(|()| is_last))
    }

    /// The commit that stores `next` holds every change before it.
    fn save_progress(&self, dataset: Option<&Dataset>, next: Key) -> Result<()> {
        let Some(dataset) = dataset.filter(|_| self.is_resumable) else { return Ok(()) };
        self.engine.edit(self.engine.shared.take_turn()?, |catalogue| {
            catalogue.update(dataset.id, |record| {
                record.resume.iter_mut().for_each(|point| point.next = point.next.max(next));
            });
            Ok(())
        })
    }
}
