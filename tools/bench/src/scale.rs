//! Whether memory, import and snapshots stay cheap with very many files. Cenote only.

use anyhow::Result;

use crate::content::Content;
use crate::figures::figure;
use crate::options::{MIB, Options, Workload};
use crate::report::label;
use crate::run::{seconds, snapshot_milliseconds, stored_bytes, tree};
use crate::scratch::Scratch;
use crate::side::{Cenote, Side};

const CACHE: &str = "cachesize=256M";

/// Returns a Markdown table. No cgroup is used: it would cap the memory being measured.
pub fn measure(options: &Options, content: &Content) -> Result<String> {
    let (files, file_kib) = (options.scale_files, options.scale_file_kib);
    let scratch = Scratch::new(&options.dir, stored_bytes(files, file_kib), content)?;
    let mut pool = Cenote::create(&scratch, options, &[CACHE])?;
    let tree = tree(&pool, options, content, files, file_kib);
    let mut table = format!("| {}, {CACHE} | |\n|---|--:|\n", label(Workload::Scale, options));
    let mut record = |what: &str, value: f64| {
        eprintln!("scale: {what}: {}", figure(value));
        table += &format!("| {what} | {} |\n", figure(value));
    };
    let peak =
        |pool: &Cenote<'_>| pool.peak_resident_bytes().map(|bytes| bytes as f64 / MIB as f64);

    record("Snapshot command, empty dataset (ms)", snapshot_milliseconds(&pool, "empty")?);
    let creating = seconds(|| tree.create(options.writers).and_then(|()| pool.sync()))?;
    record("Create and sync (files/s)", files as f64 / creating);
    record("Daemon's peak memory while creating (MiB)", peak(&pool)?);
    record("Snapshot command, full dataset (ms)", snapshot_milliseconds(&pool, "full")?);

    pool.unmount()?;
    record("Import and mount (ms)", 1000.0 * seconds(|| pool.mount())?);
    record("List and stat (entries/s)", files as f64 / seconds(|| tree.list_and_stat())?);
    let order = tree.shuffled(0);
    record(
        "Shuffled epoch (files/s)",
        files as f64 / seconds(|| tree.read(&order, options.readers))?,
    );
    record("Daemon's peak memory while listing and reading (MiB)", peak(&pool)?);
    pool.unmount()?;
    Ok(table)
}
