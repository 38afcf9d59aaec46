//! A pool on simulated disks, with short ways to use and to hurt it.

use std::sync::Arc;

use cenote_engine::{
    CheckReport, Engine, Env, Error, FileKind, Filesystem, Limits, NewFile, ObjectId, Owner,
    PoolError, Result, WriteOptions,
};
use cenote_pool::{ImportOptions, MemberStatus, PoolLimits, SECTOR_BYTES};
pub use cenote_tests::rig::noise;
use cenote_tests::sim::{Disks, Rot, seeded_env};
pub use cenote_tests::simulation::assert_empty;
use cenote_tests::simulation::{Plan, assert_sound};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const ROOT: ObjectId = ObjectId::ROOT;
pub const NO_SPACE: Error = Error::Pool(PoolError::NoSpace);
pub const DAMAGED: Error = Error::Pool(PoolError::Damaged);

/// Data and parity columns.
pub type Shape = (usize, usize);
pub const PLAIN: Shape = (1, 0);
pub const MIRROR: Shape = (1, 1);
pub const REDUNDANT: [Shape; 5] = [MIRROR, (1, 2), (2, 1), (4, 2), (3, 3)];

pub struct Bench {
    pub disks: Arc<Disks>,
    pub env: Env,
    pub engine: Engine,
    /// The root dataset.
    pub files: Filesystem,
}

pub fn small_limits() -> Limits {
    Limits {
        pool: PoolLimits {
            min_device_bytes: 2 << 20,
            min_extent_bytes: 64 << 10,
            min_log_bytes: 128 << 10,
            space_log_records: 6,
            cache_bytes: 256 << 10,
        },
        node_bytes: 4 * KIB,
        inline_bytes: 500,
        dirty_bytes: MIB,
        stream_bytes: 64 * KIB,
        backlog_bytes: 64 * KIB,
        min_reserve_bytes: 512 << 10,
        step_items: 64,
        name_hash_mask: u64::MAX,
    }
}

/// How much of a suite to run: `default`, times `CENOTE_TEST_SCALE` if that is set.
pub fn scaled(default: u64) -> u64 {
    let scale = std::env::var("CENOTE_TEST_SCALE");
    default * scale.map_or(1, |scale| scale.parse().expect("CENOTE_TEST_SCALE is a whole number"))
}

impl Bench {
    pub fn new(seed: u64, shape: Shape) -> Self {
        Self::with(seed, shape, 8 * MIB, small_limits())
    }

    /// Records are 16 KiB.
    pub fn with(seed: u64, shape: Shape, device_bytes: usize, limits: Limits) -> Self {
        let disks = Disks::new(seed, &vec![device_bytes as u64; shape.0 + shape.1]);
        let (env, spec) = (seeded_env(seed, limits), Plan::spec(&[shape]));
        let properties = [("recordsize".into(), "16384".into())];
        let engine =
            Engine::create(disks.clone(), env.clone(), &spec, Owner::default(), &properties);
        let engine = engine.expect("creating a pool");
        Self { disks, env, files: engine.open(Plan::POOL).expect("the root dataset"), engine }
    }

    pub fn import_with(&self, disks: Arc<Disks>, options: &ImportOptions) -> Result<Self> {
        let engine = Engine::import(disks.clone(), self.env.clone(), options)?;
        Ok(Self { disks, env: self.env.clone(), files: engine.open(Plan::POOL)?, engine })
    }

    pub fn import(&self, disks: Arc<Disks>) -> Result<Self> {
        self.import_with(disks, &ImportOptions::default())
    }

    /// Cuts the power and imports, after which `check` must be clean.
    #[track_caller]
    pub fn crash(&mut self) {
        *self = self.import(self.disks.power_cycle()).expect("importing after a power cut");
        self.check();
    }

    #[track_caller]
    pub fn check(&self) -> CheckReport {
        assert_sound(&self.disks, &self.env)
    }

    /// Scrubs to the end and commits the repairs. Returns how many records were beyond repair.
    pub fn scrub(&self) -> u64 {
        self.engine.start_scrub().expect("starting a scrub");
        while self.engine.scrub_step().expect("scrubbing") {}
        self.engine.commit().expect("committing");
        self.engine.status().scrub.expect("a scrub ran").errors
    }

    /// What the datasets and snapshots hold, once everything is committed.
    pub fn used_bytes(&self) -> u64 {
        self.engine.sync().expect("syncing");
        self.engine.dataset(Plan::POOL).expect("the root dataset").used_bytes
    }

    pub fn members(&self) -> Vec<MemberStatus> {
        self.engine.status().pool.groups.remove(0).members
    }

    /// Ruins every copy of the sector that starts `content`.
    pub fn ruin(&self, content: &[u8]) {
        for (disk, at) in self.locate(content) {
            assert_eq!(self.disks.rot(disk, [at], Rot::Garbage), 1);
        }
    }

    /// The disk and offset of every sector that holds the first sector of `content`.
    pub fn locate(&self, content: &[u8]) -> Vec<(usize, u64)> {
        let all = (0..self.members().len())
            .flat_map(|disk| self.disks.written(disk).into_iter().map(move |at| (disk, at)));
        let found: Vec<_> = all
            .filter(|&(disk, at)| self.disks.sector(disk, at) == content[..SECTOR_BYTES])
            .collect();
        assert!(!found.is_empty(), "the content is on no disk");
        found
    }
}

/// Whole files in a dataset's top directory.
pub trait TopFiles {
    fn make(&self, name: &str) -> Result<ObjectId>;
    fn store(&self, id: ObjectId, offset: usize, bytes: &[u8]) -> Result<()>;
    fn id(&self, name: &str) -> Result<ObjectId>;
    fn get(&self, name: &str) -> Result<Vec<u8>>;
    fn delete(&self, name: &str) -> Result<()>;

    fn put(&self, name: &str, bytes: &[u8]) -> Result<ObjectId> {
        let id = self.make(name)?;
        self.store(id, 0, bytes).map(|()| id)
    }
}

impl TopFiles for Filesystem {
    fn make(&self, name: &str) -> Result<ObjectId> {
        let (kind, owner) = (FileKind::File, Owner::default());
        let file = NewFile { kind, permissions: 0o644, umask: 0, owner, device: 0, target: b"" };
        Ok(self.create(ROOT, Some(name.as_bytes()), &file)?.id)
    }

    fn store(&self, id: ObjectId, offset: usize, bytes: &[u8]) -> Result<()> {
        self.write(id, offset as u64, bytes, WriteOptions::default())
    }

    fn id(&self, name: &str) -> Result<ObjectId> {
        Ok(self.lookup(ROOT, name.as_bytes())?.id)
    }

    fn get(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.read(self.id(name)?, 0, 1 << 30)?.to_vec())
    }

    fn delete(&self, name: &str) -> Result<()> {
        let id = self.id(name)?;
        self.unlink(ROOT, name.as_bytes())?;
        self.release(id)
    }
}
