//! What a seed decides before a run starts: the pool's shape, its limits, and the kind of trouble.

use std::sync::Arc;

use cenote_engine::Limits;
use cenote_pool::io::DeviceSlot;
use cenote_pool::{GroupSpec, Layout, PoolLimits, PoolSpec};
use fastrand::Rng;

use crate::sim::Disks;

const KIB: u64 = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// Crashes alone.
    Calm,
    /// Crashes, and as much device damage as the layout tolerates.
    Faulty,
    /// As `Faulty`, on a pool that is kept full.
    Full,
    /// Short lives, and imports that crash again and again while disks come and go.
    Restless,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub theme: Theme,
    pub spec: PoolSpec,
    pub sizes_bytes: Vec<u64>,
    pub limits: Limits,
    pub record_bytes: usize,
    /// How many files a dataset hovers around.
    pub files: usize,
    pub lives: u32,
    /// How many filesystems, snapshots and bookmarks the pool hovers around.
    pub datasets: usize,
    /// The share of steps that are set aside for commands and transfers.
    pub command_percent: u8,
}

impl Plan {
    pub const POOL: &str = "tank";

    pub fn draw(random: &mut Rng) -> Self {
        let theme = match random.u8(..20) {
            0 => Theme::Full,
            1..7 => Theme::Calm,
            7..11 => Theme::Restless,
            _ => Theme::Faulty,
        };
        let shapes = [(1, 0), (1, 1), (1, 1), (1, 2), (2, 1), (3, 1), (2, 2), (4, 2), (2, 3)];
        let groups = [1, 1, 1, 1, 2, 3][random.usize(..if theme == Theme::Full { 5 } else { 6 })];
        let shapes: Vec<_> = (0..groups).map(|_| shapes[random.usize(..shapes.len())]).collect();
        let spec = Self::spec(&shapes);
        let largest_kib = if theme == Theme::Full { 2200 } else { 8192 };
        let devices = spec.groups.iter().flat_map(|group| &group.devices);
        let sizes_bytes = devices.map(|_| random.u64(2048..=largest_kib) * KIB).collect();
        let limits = Limits {
            pool: PoolLimits {
                min_device_bytes: 2048 * KIB,
                min_extent_bytes: (32 * KIB) << random.u8(..2),
                min_log_bytes: (64 * KIB) << random.u8(..2),
                space_log_records: random.usize(2..=6),
                cache_bytes: (16 * KIB) << random.u8(..8),
            },
            node_bytes: 512 << random.u8(..4),
            inline_bytes: [0, 100, 400, 3000][random.usize(..4)],
            dirty_bytes: (64 << 10) << random.u8(..5),
            stream_bytes: (8 << 10) << random.u8(..4),
            backlog_bytes: (8 << 10) << random.u8(..5),
            min_reserve_bytes: 512 * KIB,
            step_items: 2 << random.u8(..6),
            name_hash_mask: [0, 3, 0xff, u64::MAX][random.usize(..4)],
        };
        let (datasets, command_percent) = [(6, 0), (6, 0), (10, 15), (18, 25)][random.usize(..4)];
        Self {
            datasets,
            command_percent,
            theme,
            spec,
            sizes_bytes,
            limits,
            record_bytes: 4096 << random.u8(..4),
            files: [4, 8, 16, 40][random.usize(..4)],
            lives: random.u32(3..=12),
        }
    }

    /// A group for each (data, parity) pair, on consecutive devices.
    pub fn spec(shapes: &[(usize, usize)]) -> PoolSpec {
        let mut slots = (0..).map(DeviceSlot);
        let group = |&(data, parity)| GroupSpec {
            layout: Layout::new(data, parity).expect("a valid shape"),
            devices: slots.by_ref().take(data + parity).collect(),
        };
        PoolSpec { name: Self::POOL.into(), groups: shapes.iter().map(group).collect() }
    }

    pub fn disks(&self, seed: u64) -> Arc<Disks> {
        Disks::new(seed, &self.sizes_bytes)
    }
}
