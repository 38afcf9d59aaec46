//! `pool list` and `pool get`.

use anyhow::Result;
use cenote_engine::PropertySource;
use cenote_pool::{Health, PoolStatus};
use serde_json::json;

use super::each_pool;
use crate::cli::{Format, Query};
use crate::commands::view::{Cell, Family, Subject, Value};
use crate::control::Client;
use crate::control::protocol::PoolReport;
use crate::properties::{CACHE_SIZE, CacheSize};
use crate::text;

pub const POOLS: Family = Family { program: "zpool", plural: "pools", is_property };
pub const NO_POOLS: &str = "no pools available\n";

type Measure = fn(&PoolReport, &PoolStatus) -> Value;
const PROPERTIES: [(&str, Measure); 14] = [
    ("size", |_, pool| Value::Bytes(pool.raw_size_bytes)),
    ("allocated", |_, pool| Value::Bytes(pool.raw_allocated_bytes)),
    ("free", |_, pool| Value::Bytes(pool.raw_size_bytes.saturating_sub(pool.raw_allocated_bytes))),
    ("freeing", |report, _| Value::Bytes(report.status.freeing_bytes)),
    ("capacity", |_, pool| {
        Value::Percent(pool.raw_allocated_bytes * 100 / pool.raw_size_bytes.max(1))
    }),
    ("health", |_, pool| Value::text(health_name(pool.health))),
    ("guid", |_, pool| Value::Number(pool.id)),
    ("readonly", |_, pool| Value::text(if pool.read_only { "on" } else { "off" })),
    (CACHE_SIZE, |_, pool| Value::Bytes(pool.cache_budget_bytes)),
    ("cacheused", |_, pool| Value::Bytes(pool.cache_used_bytes)),
    ("backend", |report, _| Value::text(&report.backend)),
    ("pid", |report, _| Value::Number(report.pid.into())),
    ("log", |report, _| report.log.as_ref().map_or(Value::Absent, Value::text)),
    // syncoid resumes interrupted transfers only on pools that report this.
    ("feature@extensible_dataset", |_, _| Value::text("active")),
];
/// These never have a value. They keep `pool list`'s columns where OpenZFS scripts expect them.
const PLACEHOLDERS: [&str; 5] =
    ["altroot", "checkpoint", "dedupratio", "expandsize", "fragmentation"];

fn is_property(name: &str) -> bool {
    PLACEHOLDERS.contains(&name) || PROPERTIES.iter().any(|(known, _)| *known == name)
}

pub fn health_name(health: Health) -> &'static str {
    match health {
        Health::Online => "ONLINE",
        Health::Degraded => "DEGRADED",
        Health::Suspended => "SUSPENDED",
    }
}

/// The fields that identify a pool in JSON.
pub fn heading(pool: &PoolStatus) -> serde_json::Value {
    json!({
        "name": pool.name,
        "type": "POOL",
        "state": health_name(pool.health),
        "pool_guid": pool.id.to_string(),
        "txg": pool.txg.0.to_string(),
    })
}

fn describe(report: &PoolReport) -> Subject {
    let pool = &report.status.pool;
    let cache_source = match report.cache_size {
        CacheSize::Auto => PropertySource::Default,
        CacheSize::Bytes(_) => PropertySource::Local,
    };
    let cells = PROPERTIES.map(|(name, measure)| Cell {
        source: (name == CACHE_SIZE).then(|| cache_source.clone()),
        ..Cell::measured(name, measure(report, pool))
    });
    Subject { name: pool.name.clone(), heading: heading(pool), cells: cells.into() }
}

/// Returns what it could find, and whether that was everything asked for.
fn select(client: &Client, named: &[String]) -> (Vec<Subject>, Result<()>) {
    let mut subjects = Vec::new();
    let outcome = each_pool(client, named, "open", |pool| {
        client.status(pool).map(|report| subjects.push(describe(&report)))
    });
    (subjects, outcome)
}

pub fn list(client: &Client, named: &[String], columns: &[String], format: Format) -> Result<()> {
    let columns = POOLS.resolve(columns.iter().map(String::as_str))?;
    let (subjects, outcome) = select(client, named);
    if subjects.is_empty() && outcome.is_ok() && !format.scripted && !format.json {
        return text::print(NO_POOLS);
    }
    POOLS.list(&subjects, &columns, format).and(outcome)
}

pub fn get(client: &Client, named: &[String], query: &Query) -> Result<()> {
    let wanted = POOLS.queried(query)?;
    let (subjects, outcome) = select(client, named);
    POOLS.get(&subjects, wanted, query, |_| true).and(outcome)
}
