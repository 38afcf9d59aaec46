//! `pool import --known`, which brings back the pools that were imported before a reboot.
//!
//! Each pool has a thread, so one that waits for a device holds up no other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::lifecycle;
use crate::control::Client;
use crate::control::known::{KnownDevice, KnownPool, KnownPools, Standing};
use crate::daemon::Task;
use crate::devices::discovery;
use crate::properties::PoolSettings;
use crate::text;

const PAUSE_BETWEEN_SEARCHES: Duration = Duration::from_millis(250);

struct Attempt {
    name: String,
    record: Result<KnownPool>,
    ended: OnceLock<()>,
}

impl Attempt {
    fn mountpoint(&self) -> Option<&PathBuf> {
        self.record.as_ref().ok()?.mountpoint.as_ref()
    }

    fn is_mounted_inside(&self, other: &Self) -> bool {
        let both = self.mountpoint().zip(other.mountpoint());
        both.is_some_and(|(inner, outer)| inner != outer && inner.starts_with(outer))
    }
}

pub fn import_known(client: &Client, places: &[PathBuf], patience: Duration) -> Result<()> {
    let (known, started) = (KnownPools::of(&client.run_dir), Instant::now());
    let attempts: Vec<_> = (known.names()?.into_iter())
        .filter(|name| client.run_dir.connect(name).is_err())
        .map(|name| Attempt { record: known.read(&name), name, ended: OnceLock::new() })
        .collect();
    let carry_out = |attempt: &Attempt| {
        let record = attempt.record.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
        let devices =
            await_devices(&attempt.name, record, places, || started.elapsed() < patience)?;
        for outer in attempts.iter().filter(|outer| attempt.is_mounted_inside(outer)) {
            outer.ended.wait();
        }
        import(client, &attempt.name, record.id, devices)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(attempts.iter().map(|attempt| {
            scope.spawn(|| {
                let outcome = carry_out(attempt);
                attempt.ended.get_or_init(|| ());
                outcome.with_context(|| format!("cannot import '{}'", attempt.name))
            })
        }));
        text::try_each(threads, |thread| thread.join().expect("an import does not panic"))
    })
}

fn import(client: &Client, name: &str, id: u64, devices: Vec<PathBuf>) -> Result<()> {
    // An export may listen on an address that the machine does not have yet.
    let (mount, serve) = (true, false);
    let task = Task::Import {
        id,
        devices,
        rename: false,
        rewind: false,
        discard_log: false,
        mount,
        serve,
    };
    let problems = lifecycle::start(client, name, PoolSettings::default(), task, false)?;
    lifecycle::report_import(client, name, &problems, false)
}

/// Returns once all that were in use are there, or else what there is when patience ends.
fn await_devices(
    name: &str,
    record: &KnownPool,
    places: &[PathBuf],
    is_patient: impl Fn() -> bool,
) -> Result<Vec<PathBuf>> {
    loop {
        let found = search(record, places)?;
        let is_found = |device: &KnownDevice| found.contains_key(&device.id);
        let is_late = |device: &KnownDevice| device.standing != Standing::Out && !is_found(device);
        if record.devices.iter().any(is_late) && is_patient() {
            thread::sleep(PAUSE_BETWEEN_SEARCHES);
            continue;
        }
        // Alone, the half of a mirror that dropped out long ago looks like a whole, older pool.
        let current = || record.devices.iter().filter(|it| it.standing == Standing::Current);
        let paths: Vec<_> = current().map(|device| device.path.to_string_lossy()).collect();
        ensure!(
            current().any(is_found),
            "no device with its latest data was found (last seen as {}); bring them back, or \
             forget the pool with `cenote pool export -f {name}`",
            paths.join(", ")
        );
        return Ok(found.into_values().collect());
    }
}

/// The pool's members by id. Their last paths come first, so that a stable name is kept and a copy
/// is not taken for the original.
fn search(record: &KnownPool, places: &[PathBuf]) -> Result<BTreeMap<u64, PathBuf>> {
    let mut found = BTreeMap::new();
    let last_paths = record.devices.iter().map(|device| device.path.clone());
    add_members(record.id, last_paths, &mut found)?;
    if record.devices.iter().any(|device| !found.contains_key(&device.id)) {
        add_members(record.id, discovery::candidates(places)?, &mut found)?;
    }
    Ok(found)
}

fn add_members(
    pool: u64,
    paths: impl IntoIterator<Item = PathBuf>,
    found: &mut BTreeMap<u64, PathBuf>,
) -> Result<()> {
    for path in paths {
        match discovery::identify(&path) {
            Ok(Some(identity)) if identity.pool_id == pool => {
                found.entry(identity.member_id).or_insert(path);
            }
            // The other members would open without one that a later release has labelled.
            Err(error) if discovery::newer_pool(&error) == Some(pool) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
