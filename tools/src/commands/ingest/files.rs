//! Copies some files of one folder, over one connection.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;

use anyhow::{Result, anyhow};
use cenote_engine::{FileKind, ObjectId};
use rustix::fs::OFlags;

use super::ledger::{Ledger, Twin};
use super::source::{Folder, Original, changed, fill, skip_hole};
use crate::control::ingest::{Channel, Found, Likeness, MAX_CONTENT_BYTES, Name, Step};

/// Up to this size a file is one step.
const SMALL_FILE_BYTES: usize = 1 << 20;
/// A batch of small files is sent once it has this much, which stays in the processor's cache.
const BATCH_BYTES: usize = 512 << 10;
const _: () = assert!(BATCH_BYTES + SMALL_FILE_BYTES <= MAX_CONTENT_BYTES);

/// A connection, and memory for what it sends.
pub struct Lane<'a> {
    pub channel: Channel<'a>,
    content: Vec<u8>,
}

impl<'a> Lane<'a> {
    pub fn new(channel: Channel<'a>) -> Self {
        Self { channel, content: vec![0; MAX_CONTENT_BYTES] }
    }
}

/// An error that a method returns ends the whole command. A file's own goes to the ledger.
pub struct Batch<'a, 'c> {
    lane: &'a mut Lane<'c>,
    ledger: &'a Ledger,
    folder: &'a Folder,
    directory: ObjectId,
    steps: Vec<Step>,
    /// For each step, the file's name, and its identity if it has other names.
    sources: Vec<(&'a CStr, Option<(u64, u64)>)>,
    filled: usize,
    xattr_bytes: usize,
}

impl<'a, 'c> Batch<'a, 'c> {
    pub fn new(
        lane: &'a mut Lane<'c>,
        ledger: &'a Ledger,
        folder: &'a Folder,
        directory: ObjectId,
    ) -> Self {
        let (steps, sources) = Default::default();
        Self { lane, ledger, folder, directory, steps, sources, filled: 0, xattr_bytes: 0 }
    }

    /// With `compare`, files that the directory has already are left out.
    pub fn copy(mut self, entries: &'a [(CString, FileKind)], compare: bool) -> Result<()> {
        let entries = if compare { self.missing(entries)? } else { entries.iter().collect() };
        for (name, kind) in entries {
            match self.gather(name, *kind) {
                Ok(None) => {}
                Ok(Some((file, original))) => self.copy_large(name, &file, original)?,
                Err(error) => self.ledger.fail(&self.folder.path_of(name), error),
            }
            if self.filled + self.xattr_bytes >= BATCH_BYTES {
                self.flush()?;
            }
        }
        self.flush()
    }

    fn at(&self, name: &CStr) -> Name {
        Name { directory: self.directory, name: name.to_bytes().to_vec() }
    }

    fn missing(
        &mut self,
        entries: &'a [(CString, FileKind)],
    ) -> Result<Vec<&'a (CString, FileKind)>> {
        let (mut missing, mut asked, mut steps) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            match self.folder.glance(&entry.0) {
                Ok(original) => {
                    asked.push((entry, original.shared_identity()));
                    let likeness = Likeness::of(original.description, original.size);
                    steps.push(Step::Compare(self.at(&entry.0), likeness));
                }
                Err(_) => missing.push(entry),
            }
        }
        for ((entry, identity), found) in
            asked.into_iter().zip(self.lane.channel.exchange(&steps, &[])?)
        {
            match found {
                Ok(Some(found)) if self.is_first_name(&entry.0, identity) => {
                    self.ledger.succeed(found, identity, 0);
                }
                Ok(Some(_)) => {}
                _ => missing.push(entry),
            }
        }
        Ok(missing)
    }

    /// If not, the name is linked at the end.
    fn is_first_name(&self, name: &CStr, identity: Option<(u64, u64)>) -> bool {
        identity.is_none_or(|identity| {
            self.ledger.claim(Twin { identity, at: self.at(name), path: self.folder.path_of(name) })
        })
    }

    /// Adds a file to the batch, or returns it if it is too large for that.
    fn gather(&mut self, name: &'a CStr, kind: FileKind) -> io::Result<Option<(File, Original)>> {
        let (file, original, target) = if kind == FileKind::File {
            let file = self.folder.open(name, OFlags::RDONLY)?;
            let original = Some(Original::of(&file)?).filter(|it| it.description.kind == kind);
            (Some(file), original.ok_or_else(changed)?, CString::default())
        } else {
            self.folder.special(name).map(|(original, target)| (None, original, target))?
        };
        let identity = original.shared_identity();
        if !self.is_first_name(name, identity) {
            return Ok(None);
        }
        let room = &mut self.lane.content[self.filled..];
        let len = match file {
            Some(file) if original.size > SMALL_FILE_BYTES as u64 => {
                return Ok(Some((file, original)));
            }
            Some(file) => {
                fill(&file, &mut room[..original.size as usize], 0).map(|()| original.size)
            }
            None => io::copy(&mut target.as_bytes(), &mut &mut *room),
        }? as usize;
        let xattrs = &original.description.xattrs;
        self.xattr_bytes +=
            xattrs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        self.filled += len;
        self.steps.push(Step::Place(self.at(name), original.description, len));
        self.sources.push((name, identity));
        Ok(None)
    }

    fn flush(&mut self) -> Result<()> {
        let outcomes =
            self.lane.channel.exchange(&self.steps, &self.lane.content[..self.filled])?;
        for ((step, (name, identity)), outcome) in
            self.steps.drain(..).zip(self.sources.drain(..)).zip(outcomes)
        {
            match outcome {
                Ok(found) => found.into_iter().for_each(|found| {
                    self.ledger.succeed(found, identity, step.content_bytes() as u64);
                }),
                Err(error) => self.ledger.fail(&self.folder.path_of(name), error),
            }
        }
        (self.filled, self.xattr_bytes) = (0, 0);
        Ok(())
    }

    /// It gets its name once it is whole.
    fn copy_large(&mut self, name: &CStr, file: &File, original: Original) -> Result<()> {
        self.flush()?;
        let identity = original.shared_identity();
        let draft = Step::Draft(self.directory, original.description.clone(), original.size);
        let copy = |this: &mut Self| -> Result<Result<Found>> {
            let id = match this.step(draft)? {
                Ok(found) => found.ok_or_else(|| anyhow!("the daemon answered out of turn"))?.id,
                Err(error) => return Ok(Err(error)),
            };
            if let Err(error) = this.send_content(file, id, &original)? {
                return Ok(Err(error));
            }
            for step in [Step::Describe(id, original.description), Step::Link(this.at(name), id)] {
                if let Err(error) = this.step(step)? {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(Found { id, is_new: true }))
        };
        match copy(self)? {
            Ok(found) => self.ledger.succeed(found, identity, 0),
            Err(error) => self.ledger.fail(&self.folder.path_of(name), error),
        }
        Ok(())
    }

    fn step(&mut self, step: Step) -> Result<Result<Option<Found>>> {
        Ok(self.lane.channel.exchange(&[step], &[])?.remove(0).map_err(anyhow::Error::msg))
    }

    /// Reads each piece while the daemon stores the one before.
    fn send_content(
        &mut self,
        file: &File,
        id: ObjectId,
        original: &Original,
    ) -> Result<Result<()>> {
        let Lane { channel, content } = self.lane;
        let (mut offset, mut is_awaited) = (0, false);
        loop {
            // Pieces stay aligned, so that each fills whole records.
            let piece_bytes = SMALL_FILE_BYTES as u64;
            offset = (skip_hole(file, offset) / piece_bytes * piece_bytes).max(offset);
            let len = original.size.saturating_sub(offset).min(piece_bytes) as usize;
            let read = if len > 0 { fill(file, &mut content[..len], offset) } else { Ok(()) };
            let stored = if is_awaited { channel.receive(1)?.remove(0) } else { Ok(None) };
            if let Err(error) = stored.map_err(io::Error::other).and(read) {
                return Ok(Err(error.into()));
            } else if len == 0 {
                break;
            }
            channel.send(&[Step::Write { file: id, offset, len }], &content[..len])?;
            self.ledger.advance(len as u64);
            (offset, is_awaited) = (offset + len as u64, true);
        }
        let is_unchanged = Original::of(file).is_ok_and(|now| {
            (now.size, now.description.modified) == (original.size, original.description.modified)
        });
        Ok(if is_unchanged { Ok(()) } else { Err(changed().into()) })
    }
}
