//! `stats`: how well the caches serve a pool, and what reaches its daemon and its devices.

use anyhow::Result;
use cenote_fuse::Requests;
use cenote_pool::{MemberStatus, Traffic};
use serde_json::{Map, Value, json};

use super::pool::{NO_POOLS, POOLS};
use super::view::Family;
use crate::control::Client;
use crate::control::protocol::{PoolReport, Request, StatsReport};
use crate::devices::members;
use crate::text::{self, Align, Table, size, time};

pub fn run(client: &Client, named: &[String], as_json: bool) -> Result<()> {
    let (mut entries, mut pages) = (Map::new(), Vec::new());
    let outcome = client.each_pool(named, "open", |pool| {
        let (report, stats) = (client.status(pool)?, client.ask(pool, &Request::Stats)?);
        pages.push(page(&report, &stats));
        entries.insert(pool.to_owned(), entry(&report, &stats));
        Ok(())
    });
    let printed = match as_json {
        true => Family { program: "cenote", ..POOLS }.print_json("stats", entries),
        false if pages.is_empty() && outcome.is_ok() => text::print(NO_POOLS),
        false => text::print(&pages.join("\n")),
    };
    printed.and(outcome)
}

/// Of all mounts together.
fn requests(stats: &StatsReport) -> Vec<Requests> {
    let mut mounts = stats.requests.iter().map(|mount| &mount.2);
    let mut totals = mounts.next().cloned().unwrap_or_default();
    for kinds in mounts {
        for (total, more) in totals.iter_mut().zip(kinds) {
            total.count += more.count;
            total.timed += more.timed;
            total.timed_nanoseconds += more.timed_nanoseconds;
        }
    }
    totals
}

fn traffic(member: &MemberStatus) -> [(&'static str, Traffic); 3] {
    [("read", member.reads), ("write", member.writes), ("flush", member.flushes)]
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

fn entry(report: &PoolReport, stats: &StatsReport) -> Value {
    let (pool, StatsReport { cache, tier, .. }) = (&report.status.pool, stats);
    let rate = |hits, misses: u64| share(hits, hits + misses);
    let request = |kind: Requests| {
        let mean = kind.timed_nanoseconds.checked_div(kind.timed);
        (kind.kind, json!({ "count": kind.count, "mean_nanoseconds": mean }))
    };
    let device = |member| {
        let kinds = traffic(member).map(
            |(kind, Traffic { operations, bytes, timed_operations, timed_nanoseconds })| {
                let mean = timed_nanoseconds.checked_div(timed_operations);
                (kind, json!({ "count": operations, "bytes": bytes, "mean_nanoseconds": mean }))
            },
        );
        (members::name(pool, member), Value::from_iter(kinds))
    };
    json!({
        "name": pool.name,
        "seconds": report.uptime.as_secs_f64(),
        "rates": {
            "node_hits": rate(cache.node_hits, cache.node_misses),
            "data_hits": rate(cache.data_hit_bytes, cache.data_miss_bytes),
            "tier_hits": rate(tier.hit_bytes, tier.miss_bytes),
            "prefetch_use": share(cache.prefetch_used_bytes, cache.prefetched_bytes),
        },
        "cache": cache,
        "tier": tier,
        "requests": Value::from_iter(requests(stats).into_iter().map(request)),
        "devices": Value::from_iter(members::all(pool).map(device)),
    })
}

fn table(first: &str, others: &[&str]) -> Table {
    Table::new(
        [(first, Align::Left)].into_iter().chain(others.iter().map(|&at| (at, Align::Right))),
    )
}

fn mean(nanoseconds: u64, count: u64) -> String {
    nanoseconds.checked_div(count).map_or("-".into(), time::latency)
}

fn caches(StatsReport { cache, tier, .. }: &StatsReport) -> String {
    let percent =
        |part, whole| share(part, whole).map_or("-".into(), |at| format!("{:.1}%", 100.0 * at));
    let mut rows = table("cache", &["holds", "hits", "misses", "hit rate"]);
    let mut add = |name: &str, held, hits, misses, unit: fn(u64) -> String| {
        rows.push([
            name.into(),
            size::format(held),
            unit(hits),
            unit(misses),
            percent(hits, hits + misses),
        ]);
    };
    add("metadata", cache.node_bytes, cache.node_hits, cache.node_misses, size::count);
    add("file data", cache.data_bytes, cache.data_hit_bytes, cache.data_miss_bytes, size::format);
    let [used, budget, ahead] =
        [cache.used_bytes, cache.budget_bytes, cache.prefetched_bytes].map(size::format);
    let mut head = format!(
        "  memory: {used} of {budget}\nprefetch: {ahead} read ahead, {} of it used\n",
        percent(cache.prefetch_used_bytes, cache.prefetched_bytes)
    );
    if tier.size_bytes + tier.hit_bytes + tier.miss_bytes > 0 {
        add("cache devices", tier.used_bytes, tier.hit_bytes, tier.miss_bytes, size::format);
        let [used, whole, memory, damaged] =
            [tier.used_bytes, tier.size_bytes, tier.memory_bytes, tier.damaged_bytes]
                .map(size::format);
        head += &format!(
            "    tier: {used} of {whole}, indexed in {memory} of memory; {damaged} found damaged\n"
        );
    }
    format!("{head}\n{}", rows.render(false))
}

fn page(report: &PoolReport, stats: &StatsReport) -> String {
    let pool = &report.status.pool;
    let mut kinds = table("request", &["count", "latency"]);
    for Requests { kind, count, timed, timed_nanoseconds } in requests(stats) {
        if count > 0 {
            kinds.push([kind, size::count(count), mean(timed_nanoseconds, timed)]);
        }
    }
    let titles = ["reads", "bytes", "latency", "writes", "bytes", "latency", "flushes", "latency"];
    let mut devices = table("device", &titles);
    for member in members::all(pool) {
        let cells = traffic(member).into_iter().flat_map(|(kind, at)| {
            let bytes = (kind != "flush").then(|| size::format(at.bytes));
            [size::count(at.operations)]
                .into_iter()
                .chain(bytes)
                .chain([mean(at.timed_nanoseconds, at.timed_operations)])
        });
        devices.push([members::name(pool, member)].into_iter().chain(cells));
    }
    format!(
        "    pool: {}, imported for {}\n{}\n{}\n{}",
        pool.name,
        time::duration(report.uptime.as_secs()),
        caches(stats),
        kinds.render(false),
        devices.render(false)
    )
}
