//! Devices that come and go, and the jobs that move data between them.

mod jobs;
mod members;
mod seeded;
mod space;

use cenote_engine::{Engine, JobKind, JobState, JobStatus, Limits, Owner, Result};
use cenote_pool::io::DeviceSlot;
use cenote_pool::{Change, GroupSpec, Layout, PoolSpec};
use cenote_tests::sim::{Disks, seeded_env};
use cenote_tests::simulation::{Area, Headers, Plan, assert_sound};

use crate::bench::{Bench, KIB, MIB, Shape, TopFiles, noise, small_limits};

fn layout((data, parity): Shape) -> Layout {
    Layout::new(data, parity).unwrap()
}

fn content(number: usize) -> Vec<u8> {
    noise(number as u64, 40 * KIB)
}

impl Bench {
    /// One group, with a member for each size.
    fn of_sizes(shape: Shape, sizes_bytes: &[u64], limits: Limits) -> Self {
        let (disks, env) = (Disks::new(1, sizes_bytes), seeded_env(1, limits));
        let group = GroupSpec {
            layout: layout(shape),
            devices: (0..sizes_bytes.len()).map(DeviceSlot).collect(),
        };
        let spec = PoolSpec { name: Plan::POOL.into(), groups: vec![group] };
        let engine =
            Engine::create(disks.clone(), env.clone(), &spec, Owner::default(), &[]).unwrap();
        Self { disks, env, files: engine.open(Plan::POOL).unwrap(), engine }
    }

    /// Its table has room for the pool to grow.
    fn growable(shape: Shape, members: usize) -> Self {
        let mut limits = small_limits();
        limits.pool.min_log_bytes = 512 << 10;
        Self::of_sizes(shape, &vec![8 * MIB as u64; members], limits)
    }

    fn new_disk(&self) -> DeviceSlot {
        self.disks.slot(self.disks.add(8 * MIB as u64))
    }

    fn change(&self, change: Change) -> Result<()> {
        self.engine.change_devices(&change)
    }

    fn online(&self, disk: usize) -> Result<()> {
        self.change(Change::Online { device: self.disks.slot(disk), expand: false })
    }

    fn write_files(&self, numbers: std::ops::Range<usize>) {
        numbers
            .for_each(|number| _ = self.files.put(&number.to_string(), &content(number)).unwrap());
        self.engine.sync().unwrap();
    }

    #[track_caller]
    fn assert_files(&self, numbers: std::ops::Range<usize>) {
        for number in numbers {
            assert!(
                self.files.get(&number.to_string()).unwrap() == content(number),
                "file {number}"
            );
        }
    }

    fn job(&self, kind: JobKind) -> JobStatus {
        self.engine.status().jobs.into_iter().find(|job| job.kind == kind).unwrap()
    }

    fn run_jobs(&self) {
        assert!((0..1_000_000).any(|_| !self.engine.job_step().unwrap()), "a job does not end");
    }

    #[track_caller]
    fn finish(&self, kind: JobKind) {
        self.run_jobs();
        assert_eq!(self.job(kind).state, JobState::Finished);
    }

    #[track_caller]
    fn assert_survives(&self, lost: &[usize]) {
        let disks = self.disks.fork();
        lost.iter().for_each(|&disk| disks.unplug(disk));
        assert_sound(&disks.power_cycle(), &self.env);
    }

    /// Where the records are, and not the headers or the log.
    fn record_offsets(&self, disk: usize) -> Vec<u64> {
        let headers = Headers::read(&self.disks, disk + 1);
        let is_record = |&at: &u64| headers.area(disk, at) == Area::Records;
        self.disks.written(disk).into_iter().filter(is_record).collect()
    }
}
