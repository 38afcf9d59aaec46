//! What reading and writing records needs: the devices, the address map and the allocator.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::{Mutex, RwLock};

use crate::error::Result;
use crate::format::table::Table;
use crate::members::Members;
use crate::segments::{Places, SegmentMap};
use crate::space::{Allocator, Retired};
use crate::tier::Tier;
use crate::units::Run;

pub(crate) struct Store {
    pub members: Members,
    pub allocator: Mutex<Allocator>,
    /// Changed only with the allocator locked.
    pub map: Arc<RwLock<SegmentMap>>,
    pub retired: Retired,
    pub tier: Tier,
    /// Sectors found bad that the redundancy could supply.
    pub repaired_sectors: AtomicU64,
}

impl Store {
    pub fn new(members: Members, table: &Table) -> Self {
        let map = Arc::<RwLock<SegmentMap>>::default();
        let allocator = Mutex::new(Allocator::new(table, &members.roster(), map.clone()));
        Self {
            members,
            allocator,
            map,
            retired: Retired::default(),
            tier: Tier::new(),
            repaired_sectors: 0.into(),
        }
    }

    /// Take the roster after this, so that it has every member that the segments name.
    pub fn resolve(&self, runs: impl IntoIterator<Item = Run>) -> Result<Places> {
        self.map.read().resolve(runs)
    }
}
