//! `cenote pool VERB`.

mod lifecycle;
mod listing;
mod status;
mod verify;

use anyhow::{Context, Result};

use super::mount;
use crate::cli::pool::Command;
use crate::control::Client;
use crate::control::protocol::Request;
use crate::properties::{PoolSettings, Setting};
use crate::text::try_each;

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Create(arguments) => lifecycle::create(client, &arguments)
            .with_context(|| format!("cannot create '{}'", arguments.pool)),
        Command::Destroy { force, pool } => lifecycle::stop(client, &pool, true, force)
            .with_context(|| format!("cannot destroy '{pool}'")),
        Command::Import(arguments) => match &arguments.pool {
            Some(pool) => lifecycle::import(client, pool, &arguments)
                .with_context(|| format!("cannot import '{pool}'")),
            None => lifecycle::show_importable(client, &arguments.search),
        },
        Command::Export { force, pools, .. } => {
            each_pool(client, &pools, "export", |pool| lifecycle::export(client, pool, force))
        }
        Command::List { format, columns, pools } => listing::list(client, &pools, &columns, format),
        Command::Status(arguments) => status::show(client, &arguments),
        Command::Get { query, pools } => listing::get(client, &pools, &query),
        Command::Set { setting, pool } => {
            set(client, &pool, setting).with_context(|| format!("cannot set property for '{pool}'"))
        }
        Command::Sync { pools } => each_pool(client, &pools, "sync", |pool| sync(client, pool)),
        Command::Scrub { stop: true, pools, .. } => {
            each_pool(client, &pools, "cancel scrubbing", |pool| {
                client.ask(pool, &Request::StopScrub)
            })
        }
        Command::Scrub { wait, pools, .. } => {
            each_pool(client, &pools, "scrub", |pool| client.ask(pool, &Request::StartScrub))?;
            try_each(pools.iter().filter(|_| wait), |pool| verify::await_scrub(client, pool))
        }
        Command::Check { search, pool } => verify::check(&search, &pool),
    }
}

/// Acts on the named pools, or on all of them if none is named.
fn each_pool(
    client: &Client,
    named: &[String],
    verb: &str,
    mut action: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    try_each(client.pools_or_all(named)?, |pool| {
        action(&pool).with_context(|| format!("cannot {verb} '{pool}'"))
    })
}

fn set(client: &Client, pool: &str, setting: Setting) -> Result<()> {
    let size = PoolSettings::parse(&[setting], false)?.cache_size.unwrap_or_default();
    client.ask(pool, &Request::SetCacheSize(size))
}

fn sync(client: &Client, pool: &str) -> Result<()> {
    // The pool's own error explains more than the mount's, so it comes first.
    let collected = mount::collect_mapped_pages(client, pool, |_| true);
    client.ask::<()>(pool, &Request::Sync).and(collected)
}
