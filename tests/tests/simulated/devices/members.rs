//! Members that leave, return and are replaced.

use cenote_engine::{Error, JobKind, PoolError};
use cenote_pool::{Change, Health, MemberState, identify};
use cenote_tests::sim::{Count, Rot};

use super::layout;
use crate::bench::{Bench, KIB, MIB, MIRROR, PLAIN, TopFiles};

#[test]
fn a_returning_member_is_given_only_what_it_missed() {
    let bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..100);
    let [a, b] = [0, 1].map(|disk| bench.members()[disk].id);
    bench.change(Change::Offline(b)).unwrap();
    bench.write_files(100..105);
    bench.online(1).unwrap();
    assert!(bench.change(Change::Detach(a)).is_err(), "only the complete side can be detached");
    assert!(bench.change(Change::Offline(a)).is_err());
    bench.finish(JobKind::Resilver);
    let scrub = bench.engine.status().scrub.unwrap();
    assert!((200 * KIB as u64..300 * KIB as u64).contains(&scrub.repaired_bytes), "{scrub:?}");
    assert!(scrub.scanned_bytes < 300 * KIB as u64, "{scrub:?}");
    bench.change(Change::Detach(a)).unwrap();
    assert!(identify(&*bench.disks, bench.disks.slot(0)).unwrap().is_none());
    bench.assert_survives(&[0]);
    bench.assert_files(0..105);
}

#[test]
fn a_returning_member_is_given_old_records_that_were_moved_onto_it() {
    let bench = Bench::growable((2, 2), 4);
    bench.write_files(0..50);
    bench.change(Change::Offline(bench.members()[0].id)).unwrap();
    bench.change(Change::Reshape { group: 0, layout: layout((1, 2)), devices: vec![] }).unwrap();
    bench.finish(JobKind::Reshape);
    bench.online(0).unwrap();
    bench.finish(JobKind::Resilver);
    assert_eq!(bench.check().repairable_sectors, 0);
    bench.assert_survives(&[1, 2]);
}

#[test]
fn a_half_that_was_written_elsewhere_is_reported_and_left_alone() {
    for commits in [0, 30] {
        let bench = Bench::growable(MIRROR, 2);
        bench.change(Change::Offline(bench.members()[1].id)).unwrap();
        let elsewhere = bench.disks.fork();
        elsewhere.unplug(0);
        let other = bench.import(elsewhere.power_cycle()).unwrap();
        other.write_files(0..3);
        (0..commits).for_each(|number| bench.write_files(number..number + 1));
        bench.disks.transplant(1, &other.disks);
        let before = bench.disks.counters()[Count::BytesWritten];
        assert!(matches!(bench.online(1), Err(Error::Pool(PoolError::Diverged(..)))));
        assert_eq!(bench.disks.counters()[Count::BytesWritten], before);
    }
}

#[test]
fn a_member_that_is_being_replaced_still_covers_for_the_others() {
    let mut bench = Bench::growable((2, 1), 3);
    bench.write_files(0..60);
    assert!(bench.disks.rot(1, bench.record_offsets(1), Rot::Garbage) > 100);
    bench
        .change(Change::Replace { member: bench.members()[0].id, device: bench.new_disk() })
        .unwrap();
    bench.write_files(60..70);
    bench.crash();
    bench.finish(JobKind::Resilver);
    assert_eq!(
        bench.members().iter().map(|at| &at.path[..]).collect::<Vec<_>>(),
        ["disk3", "disk1", "disk2"]
    );
    bench.assert_survives(&[0, 2]);
}

#[test]
fn a_plain_device_can_be_replaced_and_mirrored() {
    let bench = Bench::growable(PLAIN, 1);
    bench.write_files(0..30);
    bench
        .change(Change::Replace { member: bench.members()[0].id, device: bench.new_disk() })
        .unwrap();
    bench.finish(JobKind::Resilver);
    bench.assert_survives(&[0]);
    bench.change(Change::Attach { group: 0, device: bench.new_disk() }).unwrap();
    bench.finish(JobKind::Resilver);
    bench.assert_survives(&[0, 1]);
}

#[test]
fn a_trim_leaves_what_a_replacement_has_been_given() {
    let bench = Bench::growable(PLAIN, 1);
    bench.write_files(0..30);
    bench
        .change(Change::Replace { member: bench.members()[0].id, device: bench.new_disk() })
        .unwrap();
    while bench.job(JobKind::Resilver).done_bytes < 100 * KIB as u64 {
        assert!(bench.engine.scrub_step().unwrap());
    }
    bench.engine.pause_job(JobKind::Resilver).unwrap();
    bench.engine.trim().unwrap();
    bench.finish(JobKind::Trim);
    bench.engine.resume_job(JobKind::Resilver).unwrap();
    bench.finish(JobKind::Resilver);
    bench.assert_survives(&[0]);
}

#[test]
fn a_spare_takes_over_from_a_failed_member_unless_that_comes_back() {
    for comes_back in [false, true] {
        let bench = Bench::growable(MIRROR, 2);
        bench.change(Change::Add { groups: vec![], spares: vec![bench.new_disk()] }).unwrap();
        bench.write_files(0..30);
        bench.disks.unplug(0);
        bench.write_files(30..40);
        assert_eq!(bench.members()[0].state, MemberState::Faulted);
        bench.engine.job_step().unwrap();
        assert_eq!(bench.members()[1].replaces, Some(bench.members()[0].id));
        if comes_back {
            bench.disks.plug_in(0);
            bench.engine.clear(None).unwrap();
        }
        bench.finish(JobKind::Resilver);
        let status = bench.engine.status().pool;
        assert_eq!((status.health, status.spares.len()), (Health::Online, usize::from(comes_back)));
        bench.assert_survives(&[1]);
    }
}

#[test]
fn a_pool_grows_into_enlarged_devices() {
    let mut bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..100);
    for disk in 0..2 {
        bench.disks.enlarge(disk, 8 * MIB as u64);
        assert_eq!(bench.members()[disk].expandable_bytes, 8 * MIB as u64);
        bench.change(Change::Online { device: bench.disks.slot(disk), expand: true }).unwrap();
    }
    bench.write_files(100..300);
    bench.files.delete("299").unwrap();
    assert_eq!(bench.disks.rot(0, (0..10).map(|sector| sector << 12), Rot::Garbage), 10);
    bench.disks.unplug(1);
    bench.crash();
    bench.assert_files(0..299);
}
