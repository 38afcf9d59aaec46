//! `pool scrub -w` and `pool check`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cenote_engine::CheckReport;
use cenote_pool::Health;
use cenote_pool::io::{Access, Devices};

use super::status::scan_summary;
use crate::cli::pool::Search;
use crate::control::Client;
use crate::devices::discovery::Survey;
use crate::host;
use crate::text::{self, Progress, escape, size};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub fn await_scrub(client: &Client, pool: &str) -> Result<()> {
    let progress = Progress::new("scrubbing");
    let scrub = loop {
        let status = client.status(pool).context("the scrub was cut short")?.status;
        match status.scrub.filter(|scrub| !scrub.resilver) {
            Some(scrub) if scrub.finished.is_some() => break scrub,
            _ if status.pool.health == Health::Suspended && !status.pool.read_only => {
                bail!("the scrub of '{pool}' was cut short: pool I/O is currently suspended")
            }
            Some(scrub) => progress.update(scrub.scanned_bytes, scrub.total_bytes),
            None => bail!("the scrub of '{pool}' was canceled"),
        }
        std::thread::sleep(POLL_INTERVAL);
    };
    drop(progress);
    text::print(&format!("{pool}: {}\n", scan_summary(&scrub)))?;
    ensure!(
        scrub.errors == 0,
        "'{pool}' has data that cannot be repaired; `cenote pool status -v {pool}` names the files"
    );
    Ok(())
}

pub fn check(search: &Search, pool: &str) -> Result<()> {
    let report = examine(search, pool).with_context(|| format!("cannot check '{pool}'"))?;
    let CheckReport { problems, repairable_sectors, datasets, files, checked_bytes } = report;
    let mut lines = problems.clone();
    let checked = size::format(checked_bytes);
    lines.push(format!("{pool}: checked {checked}; datasets: {datasets}, files: {files}"));
    if repairable_sectors > 0 {
        lines.push(format!(
            "{pool}: {repairable_sectors} sectors are bad or absent, but redundancy covers them; \
             import the pool with all its devices and scrub it"
        ));
    }
    if problems.is_empty() {
        lines.push(format!("{pool}: sound, and no space is leaked"));
    }
    text::print(&lines.iter().map(|line| escape(line) + "\n").collect::<String>())?;
    ensure!(
        problems.is_empty(),
        "'{pool}' is not sound (problems: {}); copy its files out after `cenote pool import -o \
         readonly=on`",
        problems.len()
    );
    Ok(())
}

fn examine(search: &Search, pool: &str) -> Result<CheckReport> {
    let devices =
        Devices::open(&Survey::of(&search.places)?.find(pool)?.devices, Access::ReadOnly)?;
    let progress = Progress::new("checking");
    let env = host::env(host::default_cache_bytes());
    Ok(cenote_engine::check(Arc::new(devices), env, &mut |done, all| progress.update(done, all))?)
}
