//! Serves volumes, and keeps what is stored with each in step, so that exports return at import.

mod running;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cenote_engine::{Engine, Volume};
use running::{Running, overlaps};

use crate::control::volumes::{Export, ExportReport};

/// How long a suspended pool's exports get to stop, as a request may be stuck on a dead device.
const SUSPENDED_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Exports {
    engine: Engine,
    running: Running,
}

fn stored(volume: &Volume) -> Result<Vec<Export>> {
    let text = Some(volume.exports()).filter(|text| !text.is_empty());
    let parsed = text.map_or(Ok(Vec::new()), |text| serde_json::from_str(&text));
    parsed.context("its stored exports cannot be read; `cenote unserve` drops them")
}

impl Exports {
    pub fn new(engine: &Engine) -> Self {
        Self { engine: engine.clone(), running: Running::new(engine.status().pool.id) }
    }

    /// A read-only pool serves until its export, and remembers nothing.
    fn store(&self, volume: &Volume, exports: &[Export]) -> Result<()> {
        let text = if exports.is_empty() { String::new() } else { serde_json::to_string(exports)? };
        if text != volume.exports() && !self.engine.status().pool.read_only {
            self.engine.set_exports(volume, text)?;
        }
        Ok(())
    }

    pub fn serve(&mut self, name: &str, export: Export) -> Result<ExportReport> {
        let volume = self.engine.open_volume(name)?;
        let (mut all, was_running) = (stored(&volume)?, self.running.target(&volume, &export));
        let earlier = all.iter().find(|old| matches!(old, Export::Ublk { .. }));
        let export =
            earlier.filter(|_| matches!(export, Export::Ublk { .. })).map_or(export, Clone::clone);
        let export = self.running.start(&volume, export)?;
        match all.iter_mut().find(|old| overlaps(old, &export)) {
            Some(old) => *old = export.clone(),
            None => all.push(export.clone()),
        }
        self.store(&volume, &all).inspect_err(|_| {
            let is_new = |at: &Volume, own: &Export| at.id() == volume.id() && *own == export;
            self.running.stop(|at, own| was_running.is_none() && is_new(at, own));
        })?;
        let target = self.running.target(&volume, &export);
        Ok(ExportReport { volume: name.to_owned(), export, target })
    }

    pub fn unserve(&mut self, name: &str, force: bool) -> Result<()> {
        let volume = self.engine.open_volume(name)?;
        let is_it = |other: &Volume| other.id() == volume.id();
        let is_running = self.running.exports().any(|(other, _)| is_it(other));
        ensure!(is_running || !volume.exports().is_empty(), "it is not being served");
        self.running.require_unclaimed(|other| !force && is_it(other))?;
        self.running.stop(|other, _| is_it(other));
        self.running.remove_leftovers(&volume);
        let stored = self.store(&volume, &[]).and_then(|()| Ok(volume.flush()?));
        stored.context("it has stopped, but the next import may serve it again")
    }

    /// Starts the stored exports that it can, and returns a message for each of the rest.
    pub fn restore(&mut self) -> Vec<String> {
        let (mut wanted, mut failures) = (Vec::new(), Vec::new());
        for name in self.engine.exported_volumes() {
            let volume = self.engine.open_volume(&name).map_err(Into::into);
            match volume.and_then(|volume| stored(&volume)) {
                Ok(all) => wanted.extend(all.into_iter().map(|export| (name.clone(), export))),
                Err(error) => failures.push((name, error)),
            }
        }
        wanted.sort_by_key(|(_, export)| export.starts_last());
        for (name, export) in wanted {
            failures.extend(self.serve(&name, export).err().map(|error| (name, error)));
        }
        failures.iter().map(|(name, error)| format!("cannot serve '{name}': {error:#}")).collect()
    }

    pub fn report(&self) -> Result<Vec<ExportReport>> {
        let describe = |volume: &Volume, export: &Export| ExportReport {
            volume: volume.name(),
            export: export.clone(),
            target: self.running.target(volume, export),
        };
        let mut all: Vec<_> = self.running.exports().map(|(at, one)| describe(at, one)).collect();
        for name in self.engine.exported_volumes() {
            let volume = self.engine.open_volume(&name)?;
            let stored = stored(&volume).with_context(|| format!("cannot list '{name}'"))?;
            let reports = stored.iter().map(|export| describe(&volume, export));
            all.extend(reports.filter(|report| report.target.is_none()));
        }
        all.sort_by(|one, other| one.volume.cmp(&other.volume));
        Ok(all)
    }

    pub fn require_unclaimed(&self, force: bool) -> Result<()> {
        self.running.require_unclaimed(|_| !force)
    }

    /// Stops every export, and leaves it stored.
    pub fn stop(self, is_suspended: bool) {
        let (mut running, (done, finished)) = (self.running, mpsc::channel::<()>());
        let mut stop = move || running.stop(|_, _| true);
        if !is_suspended {
            return stop();
        }
        let stopping = thread::Builder::new().spawn(move || (stop(), drop(done)));
        if stopping.is_ok()
            && finished.recv_timeout(SUSPENDED_PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            tracing::warn!("some exports are stuck, and end with the daemon");
        }
    }
}
