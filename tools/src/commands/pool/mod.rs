//! `cenote pool VERB`.

mod boot;
mod check;
mod devices;
mod history;
mod iostat;
mod job_report;
mod jobs;
mod lifecycle;
mod listing;
mod metrics;
mod status;
mod tree;
mod wait;

use std::time::Duration;

use anyhow::{Context, Result};
use cenote_engine::JobKind;

pub(super) use self::listing::{NO_POOLS, POOLS};
use super::mount;
use crate::cli::monitor::Command as Monitor;
use crate::cli::pool::Command;
use crate::control::Client;
use crate::control::protocol::Request;
use crate::properties::{PoolSettings, Setting};

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create(arguments) => lifecycle::create(client, &arguments)
            .with_context(|| format!("cannot create '{}'", arguments.pool)),
        Command::Destroy { force, pool } => lifecycle::destroy(client, &pool, force)
            .with_context(|| format!("cannot destroy '{pool}'")),
        Command::Import(arguments) => match &arguments.pool {
            Some(pool) => lifecycle::import(client, pool, &arguments)
                .with_context(|| format!("cannot import '{pool}'")),
            None if arguments.known => {
                let patience = Duration::from_secs(arguments.wait.unwrap_or_default());
                boot::import_known(client, &arguments.search.places, patience)
            }
            None => lifecycle::show_importable(client, &arguments.search, arguments.json),
        },
        Command::Export { force, keep, pools, .. } => {
            client.each_pool(&pools, "export", |pool| lifecycle::export(client, pool, force, keep))
        }
        Command::List { format, verbose, columns, pools } => {
            listing::list(client, &pools, &columns, format, verbose)
        }
        Command::Status(arguments) => status::show(client, &arguments),
        Command::Get { query, pools } => listing::get(client, &pools, &query),
        Command::Set { setting, pool } => {
            set(client, &pool, setting).with_context(|| format!("cannot set property for '{pool}'"))
        }
        Command::Sync { pools } => client.each_pool(&pools, "sync", |pool| sync(client, pool)),
        Command::Scrub(routine) => jobs::routine(client, JobKind::Scrub, &routine),
        Command::Check { search, json, pool } => check::check(&search, &pool, json),
        Command::Devices(command) => devices::run(client, command),
        Command::Monitor(Monitor::Wait(arguments)) => wait::wait(client, &arguments),
        Command::Monitor(Monitor::Iostat(arguments)) => iostat::show(client, &arguments),
        Command::Monitor(Monitor::History(arguments)) => history::show(client, &arguments),
        Command::Monitor(Monitor::Metrics { listen, pools }) => {
            metrics::run(client, listen, &pools)
        }
    }
}

fn set(client: &Client, pool: &str, setting: Setting) -> Result<()> {
    let settings = PoolSettings::parse(&[setting], false)?;
    let size = Request::SetCacheSize(settings.cache_size.unwrap_or_default());
    client.ask(pool, &settings.autotrim.map_or(size, Request::SetAutotrim))
}

fn sync(client: &Client, pool: &str) -> Result<()> {
    // The pool's own error explains more than the mount's, so it comes first.
    let collected = mount::collect_mapped_pages(client, pool, |_| true);
    client.ask::<()>(pool, &Request::Sync).and(collected)
}
