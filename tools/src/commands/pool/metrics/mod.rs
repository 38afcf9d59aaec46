//! `pool metrics`: the state of every pool, for Prometheus.
//!
//! The endpoint is a process of its own that asks the daemons like any other command. So no
//! daemon ever listens on a network, and one that has died is reported instead of falling silent.

mod caches;

use std::fmt;
use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result, anyhow};
use cenote_pool::{Health, MemberState, MemberStatus};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tiny_http::{Header, Method, Response, Server};

use super::tree::{health_name, state_name};
use crate::control::Client;
use crate::control::protocol::{PoolReport, Request};
use crate::devices::members;
use crate::{names, text};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// So that one client that stops reading does not keep the others waiting.
const SERVING_THREADS: usize = 4;

pub fn run(client: &Client, listen: Option<SocketAddr>, pools: &[String]) -> Result<()> {
    let Some(address) = listen else { return text::print(&page(client, pools)?) };
    let listener = TcpListener::bind(address)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another address"))?;
    text::print(&format!("serving http://{}/metrics\n", listener.local_addr()?))?;
    let server = Server::from_listener(listener, None).map_err(|error| anyhow!(error))?;
    let serve = || {
        server.incoming_requests().for_each(|request| respond(client, pools, request));
        server.unblock();
    };
    std::thread::scope(|scope| (0..SERVING_THREADS).for_each(|_| drop(scope.spawn(serve))));
    Err(anyhow!("cannot accept connections on {address} any more; start the command again"))
}

fn respond(client: &Client, pools: &[String], request: tiny_http::Request) {
    let plain =
        |code: u16, text: &str| Response::from_string(format!("{text}\n")).with_status_code(code);
    let response = match (request.method(), request.url().split('?').next()) {
        (Method::Get | Method::Head, Some("/metrics")) => match page(client, pools) {
            Ok(page) => {
                let kind = Header::from_bytes("Content-Type", CONTENT_TYPE).expect("it is ASCII");
                Response::from_data(page).with_header(kind)
            }
            Err(error) => plain(500, &format!("{error:#}")),
        },
        (_, Some("/metrics")) => plain(405, "use GET"),
        _ => plain(404, "the metrics are at /metrics"),
    };
    // A client that has left is no failure of ours.
    let _ = request.respond(response);
}

fn page(client: &Client, named: &[String]) -> Result<String> {
    let mut samples = Samples::default();
    for pool in client.pools_or_all(named)? {
        let (report, labels) = (client.status(&pool).ok(), [("pool", pool.as_str())]);
        samples.gauge(
            "pool_up",
            "Whether the pool's daemon answers",
            &labels,
            report.is_some().into(),
        );
        report.iter().for_each(|report| samples.add_pool(report));
        if let Ok(stats) = client.ask(&pool, &Request::Stats) {
            samples.add_stats(&pool, &stats);
        }
        let datasets = client.datasets(&pool, usize::MAX, false).unwrap_or_default();
        for dataset in datasets.iter().filter(|dataset| !names::is_snapshot(&dataset.name)) {
            let labels = [labels[0], ("dataset", &dataset.name)];
            samples.gauge(
                "dataset_used_bytes",
                "Space with snapshots and descendants",
                &labels,
                dataset.used_bytes,
            );
            samples.gauge(
                "dataset_available_bytes",
                "Space that can be written",
                &labels,
                dataset.available_bytes,
            );
        }
    }
    let (mut registry, mut page) = (Registry::with_prefix("cenote"), String::new());
    registry.register_collector(Box::new(samples));
    prometheus_client::encoding::text::encode(&mut page, &registry).context("cannot encode")?;
    Ok(page)
}

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, f64)>,
}

#[derive(Debug, Default)]
struct Samples(Vec<Family>);

impl Samples {
    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &Labels<'_>,
        value: f64,
    ) {
        let index = self.0.iter().position(|family| family.name == name).unwrap_or_else(|| {
            self.0.push(Family { name, help, kind, series: Vec::new() });
            self.0.len() - 1
        });
        let labels = labels.iter().map(|&(name, value)| (name, text::escape(value)));
        self.0[index].series.push((labels.collect(), value));
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, labels: &Labels<'_>, value: u64) {
        self.add(Gauge, name, help, labels, value as f64);
    }

    fn add_pool(&mut self, report: &PoolReport) {
        let (status, pool) = (&report.status, &report.status.pool);
        let label = ("pool", pool.name.as_str());
        for health in [Health::Online, Health::Degraded, Health::Suspended] {
            let labels = [label, ("state", health_name(health))];
            self.gauge(
                "pool_health",
                "1 for the pool's state",
                &labels,
                (pool.health == health).into(),
            );
        }
        for (name, help, value) in [
            ("pool_size_bytes", "Raw size", pool.raw_size_bytes),
            ("pool_allocated_bytes", "Raw space in use", pool.raw_allocated_bytes),
            (
                "pool_stranded_bytes",
                "Dead space that shares a row with live data",
                pool.stranded_bytes,
            ),
            (
                "pool_freeing_bytes",
                "Destroyed data that is still to be freed",
                status.freeing_bytes,
            ),
            ("pool_damaged_files", "Files damaged beyond repair", status.damaged_objects),
            (
                "pool_cache_budget_bytes",
                "The most that the cache may hold",
                pool.cache_budget_bytes,
            ),
            ("pool_cache_used_bytes", "What the cache holds", pool.cache_used_bytes),
        ] {
            self.gauge(name, help, &[label], value);
        }
        for job in &status.jobs {
            // Prometheus keeps the label `job` for itself.
            let kind = job.kind.to_string();
            let labels = [label, ("kind", &kind)];
            self.gauge("job_done_bytes", "Progress of the latest job", &labels, job.done_bytes);
            self.gauge("job_total_bytes", "Size of the latest job", &labels, job.total_bytes);
            let ended = job.ended.map_or(0, |end| end.seconds.unsigned_abs());
            self.gauge("job_end_time_seconds", "When it ended, or 0", &labels, ended);
            let labels = [labels[0], labels[1], ("state", super::jobs::state_name(job))];
            self.gauge("job_state", "1 for the state of the latest job", &labels, 1);
        }
        for member in members::all(pool) {
            self.add_member(
                &[
                    label,
                    ("device", &members::name(pool, member)),
                    ("guid", &member.id.to_string()),
                ],
                member,
            );
        }
    }

    fn add_member(&mut self, labels: &Labels<'_>, member: &MemberStatus) {
        use MemberState::{Faulted, Missing, Offline, Online, Stale};
        let with = |name, value| [labels, &[(name, value)]].concat();
        for state in [Online, Stale, Faulted, Missing, Offline] {
            let labels = with("state", state_name(state));
            self.gauge(
                "device_state",
                "1 for the device's state",
                &labels,
                (member.state == state).into(),
            );
        }
        self.gauge("device_size_bytes", "Size", labels, member.size_bytes);
        self.gauge(
            "device_allocated_bytes",
            "Space cut into segments",
            labels,
            member.allocated_bytes,
        );
        for (kind, count) in [
            ("read", member.read_errors),
            ("write", member.write_errors),
            ("checksum", member.checksum_errors),
        ] {
            self.add(
                Counter,
                "device_errors",
                "Errors since the import or the last clear",
                &with("kind", kind),
                count as f64,
            );
        }
        for (kind, traffic) in [
            ("read", &member.reads),
            ("write", &member.writes),
            ("flush", &member.flushes),
            ("discard", &member.discards),
        ] {
            for (name, help, value) in [
                ("device_operations", "Requests", traffic.operations as f64),
                ("device_transferred_bytes", "Bytes of those requests", traffic.bytes as f64),
                (
                    "device_timed_operations",
                    "Requests whose latency was measured",
                    traffic.timed_operations as f64,
                ),
                (
                    "device_timed_seconds",
                    "Latency of those requests",
                    traffic.timed_nanoseconds as f64 / 1e9,
                ),
            ] {
                self.add(Counter, name, help, &with("kind", kind), value);
            }
        }
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, help, kind, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in series {
                let metric = family.encode_family(labels)?;
                match kind {
                    Counter => ConstCounter::new(*value).encode(metric)?,
                    _ => ConstGauge::new(*value).encode(metric)?,
                }
            }
        }
        Ok(())
    }
}
