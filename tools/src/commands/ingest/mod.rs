//! `ingest`: walks a folder on many threads, and hands its files to the daemon in batches.
//!
//! A file appears whole, with its attributes, or not at all. So resuming needs no record: it is
//! running the command again, which leaves out what is already there.

mod files;
mod ledger;
mod source;

use std::ffi::CStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use cenote_engine::{FileKind, ObjectId};
use parking_lot::Mutex;
use rayon::Scope;
use rustix::fs::OFlags;

use super::folder::list;
use crate::control::Client;
use crate::control::ingest::{Channel, Found, Name, Step};
use crate::host;
use files::{Batch, Lane};
use ledger::Ledger;
use source::{Folder, Original};

/// They wait for the source or the daemon most of the time.
const MIN_THREADS: usize = 8;
const MAX_THREADS: usize = 32;
const FILES_PER_TASK: usize = 256;
/// Few enough for one message, however large their extended attributes are.
const STEPS_AT_THE_END: usize = 64;

struct Job<'a> {
    client: &'a Client,
    dataset: &'a str,
    /// That of the dataset's mount.
    own_device: Option<u64>,
    idle: Mutex<Vec<Lane<'a>>>,
    ledger: Ledger,
    fatal: OnceLock<anyhow::Error>,
}

pub fn run(client: &Client, source: &Path, dataset: &str) -> Result<()> {
    let ledger = copy(client, source, dataset)
        .with_context(|| format!("cannot ingest '{}' into '{dataset}'", source.display()))?;
    ledger.conclude()
}

fn copy(client: &Client, source: &Path, dataset: &str) -> Result<Ledger> {
    // Each folder under way holds a descriptor.
    host::raise_descriptor_limit();
    let only_folder = OFlags::DIRECTORY.bits().cast_signed();
    let handle = fs::File::options().read(true).custom_flags(only_folder).open(source)?;
    let (original, mut channel) = (Original::of(&handle)?, Channel::open(client, dataset)?);
    let mount = client.mounts(dataset)?.into_iter().find(|mount| mount.dataset == dataset);
    let own_device = mount.and_then(|mount| Some(fs::metadata(mount.real_path).ok()?.dev()));
    ensure!(own_device != Some(original.identity.0), "the folder is in that dataset; use cp or mv");
    let top = Step::Describe(ObjectId::ROOT, original.description.clone());
    channel.exchange(&[top], &[])?.remove(0).map_err(anyhow::Error::msg)?;

    let (idle, ledger) = (Mutex::new(vec![Lane::new(channel)]), Ledger::new());
    let job = Job { client, dataset, own_device, idle, ledger, fatal: OnceLock::new() };
    job.ledger.note_directory(ObjectId::ROOT, original.description, source);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads =
        rayon::ThreadPoolBuilder::new().num_threads(cores.clamp(MIN_THREADS, MAX_THREADS));
    let (folder, top) =
        (Folder { handle, path: source.to_owned() }, Found { id: ObjectId::ROOT, is_new: false });
    threads.build()?.scope(|scope| job.fill(scope, folder, top));

    job.finish(job.ledger.take_links());
    job.finish(job.ledger.take_directories());
    job.finish(vec![(Step::Commit, source.to_owned())]);
    match job.fatal.into_inner() {
        Some(error) => Err(error.context("stopped part-way (run it again to resume)")),
        None => Ok(job.ledger),
    }
}

impl<'a> Job<'a> {
    /// Does nothing once any work has failed.
    fn with_lane<T>(&self, work: impl FnOnce(&mut Lane<'a>) -> Result<T>) -> Option<T> {
        if self.fatal.get().is_some() {
            return None;
        }
        let idle = self.idle.lock().pop();
        let lane = idle.map_or_else(|| Channel::open(self.client, self.dataset).map(Lane::new), Ok);
        let outcome =
            lane.and_then(|mut lane| work(&mut lane).inspect(|_| self.idle.lock().push(lane)));
        outcome.map_err(|error| self.fatal.set(error)).ok()
    }

    fn fill<'s>(&'s self, scope: &Scope<'s>, folder: Folder, directory: Found) {
        let mut entries = match list(&folder.handle) {
            Ok(entries) => entries,
            Err(error) => return self.ledger.fail(&folder.path, error),
        };
        // Files lie on the devices in about the order that they are sent.
        entries.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.1 == FileKind::Directory);
        let folder = Arc::new(folder);
        // A thread takes its own newest task first.
        for (name, _) in folders.into_iter().rev() {
            let parent = folder.clone();
            scope.spawn(move |scope| self.enter(scope, &parent, directory.id, &name));
        }
        for files in files.chunks(FILES_PER_TASK).rev() {
            let (folder, files) = (folder.clone(), files.to_vec());
            scope.spawn(move |_| {
                self.with_lane(|lane| {
                    Batch::new(lane, &self.ledger, &folder, directory.id)
                        .copy(&files, !directory.is_new)
                });
            });
        }
    }

    fn enter<'s>(&'s self, scope: &Scope<'s>, parent: &Folder, directory: ObjectId, name: &CStr) {
        let path = parent.path_of(name);
        let make = || {
            let handle = parent.open(name, OFlags::DIRECTORY)?;
            let Original { description, identity, .. } = Original::of(&handle)?;
            ensure!(self.own_device != Some(identity.0), "it is the dataset itself");
            let at = Name { directory, name: name.to_bytes().to_vec() };
            let step = [Step::Place(at, description.clone(), 0)];
            let outcome = self.with_lane(|lane| Ok(lane.channel.exchange(&step, &[])?.remove(0)));
            let found = outcome.unwrap_or(Ok(None)).map_err(anyhow::Error::msg)?;
            Ok(found.map(|found| (handle, description, found)))
        };
        match make() {
            Ok(Some((handle, description, found))) => {
                self.ledger.note_directory(found.id, description, &path);
                self.fill(scope, Folder { handle, path }, found);
            }
            Ok(None) => {}
            Err(error) => self.ledger.fail(&path, error),
        }
    }

    fn finish(&self, steps: Vec<(Step, PathBuf)>) {
        let (steps, paths): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
        for (steps, paths) in steps.chunks(STEPS_AT_THE_END).zip(paths.chunks(STEPS_AT_THE_END)) {
            let outcomes = self.with_lane(|lane| lane.channel.exchange(steps, &[]));
            for (outcome, path) in outcomes.into_iter().flatten().zip(paths) {
                match outcome {
                    Ok(found) => found.into_iter().for_each(|it| self.ledger.succeed(it, None, 0)),
                    Err(error) => self.ledger.fail(path, error),
                }
            }
        }
    }
}
