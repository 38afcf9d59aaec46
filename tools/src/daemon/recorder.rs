//! Keeps the record from which the next boot imports this pool.

use cenote_engine::Engine;
use cenote_pool::{Health, MemberState, MemberStatus, PoolStatus};
use parking_lot::Mutex;

use crate::control::RunDir;
use crate::control::known::{KnownDevice, KnownPool, KnownPools, Standing};
use crate::devices::members;
use crate::properties;

pub(super) struct Recorder {
    engine: Engine,
    known: KnownPools,
    /// As last recorded.
    devices: Mutex<Vec<KnownDevice>>,
}

impl Recorder {
    pub fn new(engine: Engine, run_dir: &RunDir) -> Self {
        Self { engine, known: KnownPools::of(run_dir), devices: Mutex::default() }
    }

    pub fn record(&self) {
        let mut recorded = self.devices.lock();
        let pool = self.engine.status().pool;
        // Its devices all look lost, yet they hold its last commit.
        if pool.health == Health::Suspended {
            return;
        }
        let root = self.engine.dataset(&pool.name).ok();
        let mountpoint = root.as_ref().and_then(properties::mountpoint).map(Into::into);
        let record = KnownPool { id: pool.id, mountpoint, devices: devices(&pool) };
        if let Err(error) = self.known.write(&pool.name, &record) {
            tracing::warn!("the next boot may not import this pool: {error:#}");
        }
        *recorded = record.devices;
    }

    pub fn follow_devices(&self) {
        let now = devices(&self.engine.status().pool);
        if *self.devices.lock() != now {
            self.record();
        }
    }
}

fn devices(pool: &PoolStatus) -> Vec<KnownDevice> {
    let holds_data = |id| pool.groups.iter().flat_map(|group| &group.members).any(|it| it.id == id);
    let describe = |member: &MemberStatus| KnownDevice {
        id: member.id,
        path: member.path.clone().into(),
        standing: match member.state {
            MemberState::Online if holds_data(member.id) => Standing::Current,
            MemberState::Online | MemberState::Stale => Standing::InUse,
            MemberState::Faulted | MemberState::Missing | MemberState::Offline => Standing::Out,
        },
    };
    members::all(pool).map(describe).collect()
}
