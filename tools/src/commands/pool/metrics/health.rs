//! The metrics behind `pool status`: space, jobs and devices.

use cenote_pool::{Health, MemberState, MemberStatus};
use prometheus_client::metrics::MetricType::Counter;

use super::samples::{Labels, Samples};
use crate::commands::pool::job_report;
use crate::commands::pool::tree::{health_name, state_name};
use crate::control::protocol::PoolReport;
use crate::devices::members;

impl Samples {
    pub(super) fn add_pool(&mut self, report: &PoolReport) {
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
            let labels = [labels[0], labels[1], ("state", job_report::state_name(job))];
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
