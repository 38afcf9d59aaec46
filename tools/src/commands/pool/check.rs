//! `pool check`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cenote_engine::CheckReport;
use cenote_pool::io::{Access, Devices};
use serde_json::{Map, json};

use super::listing::POOLS;
use crate::cli::pool::Search;
use crate::devices::discovery::Survey;
use crate::host;
use crate::text::{self, Progress, escape, size};

pub fn check(search: &Search, pool: &str, json: bool) -> Result<()> {
    let report = examine(search, pool).with_context(|| format!("cannot check '{pool}'"))?;
    let entries = Map::from_iter([(pool.to_owned(), json!(report))]);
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
    let page = lines.iter().map(|line| escape(line) + "\n").collect();
    text::print(&if json { POOLS.json("check", entries) } else { page })?;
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
