//! The metrics behind `cenote stats`.

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::samples::Samples;
use crate::control::protocol::StatsReport;

impl Samples {
    pub(super) fn add_stats(
        &mut self,
        pool: &str,
        StatsReport { cache, tier, requests }: &StatsReport,
    ) {
        let label = ("pool", pool);
        for (kind, name, help, value) in [
            (Counter, "cache_node_hits", "Tree nodes found in memory", cache.node_hits),
            (Counter, "cache_node_misses", "Tree nodes read from devices", cache.node_misses),
            (Counter, "cache_data_hit_bytes", "File data found in memory", cache.data_hit_bytes),
            (Counter, "cache_data_miss_bytes", "Other file data read", cache.data_miss_bytes),
            (Gauge, "cache_node_bytes", "Memory that holds tree nodes", cache.node_bytes),
            (Gauge, "cache_data_bytes", "Memory that holds file data", cache.data_bytes),
            (Counter, "prefetch_bytes", "File data read ahead", cache.prefetched_bytes),
            (Counter, "prefetch_used_bytes", "What of it was wanted", cache.prefetch_used_bytes),
            (Counter, "tier_hit_bytes", "Read from cache devices", tier.hit_bytes),
            (Counter, "tier_miss_bytes", "Sought there in vain", tier.miss_bytes),
            (Counter, "tier_damaged_bytes", "Found damaged there", tier.damaged_bytes),
            (Gauge, "tier_size_bytes", "What the cache devices can hold", tier.size_bytes),
            (Gauge, "tier_used_bytes", "What they hold", tier.used_bytes),
        ] {
            self.add(kind, name, help, &[label], value as f64);
        }
        for (dataset, path, kinds) in requests {
            let path = path.to_string_lossy();
            for at in kinds {
                let labels = [label, ("dataset", dataset), ("path", &path), ("kind", &at.kind)];
                for (name, help, value) in [
                    ("mount_requests", "Requests from the kernel", at.count as f64),
                    ("mount_timed_requests", "Those that were timed", at.timed as f64),
                    (
                        "mount_timed_seconds",
                        "Their time in the daemon",
                        at.timed_nanoseconds as f64 / 1e9,
                    ),
                ] {
                    self.add(Counter, name, help, &labels, value);
                }
            }
        }
    }
}
