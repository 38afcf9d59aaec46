//! Moves, scrubs and trims: how they stop, go on, and keep clear of damage.

use cenote_engine::{Error, JobKind, JobState, PoolError};
use cenote_pool::{Change, GroupSpec, MemberState, MemberStatus};
use cenote_tests::sim::{Count, Rot};

use super::{content, layout};
use crate::bench::{Bench, KIB, MIRROR, PLAIN, Shape, TopFiles};

impl Bench {
    fn reshape(&self, shape: Shape, new_disks: usize) {
        let devices = (0..new_disks).map(|_| self.new_disk()).collect();
        self.change(Change::Reshape { group: 0, layout: layout(shape), devices }).unwrap();
    }

    fn step_to_half(&self, kind: JobKind) {
        while self.job(kind).done_bytes * 2 < self.job(kind).total_bytes {
            assert!(self.engine.job_step().unwrap());
        }
    }
}

#[test]
fn a_move_repairs_the_rot_that_it_meets() {
    for (shape, rotten) in [(MIRROR, 0), (MIRROR, 1), ((3, 1), 2), ((2, 2), 0)] {
        let bench = Bench::growable(shape, shape.0 + shape.1);
        bench.write_files(0..60);
        let offsets = bench.record_offsets(rotten).into_iter().step_by(7);
        assert!(bench.disks.rot(rotten, offsets, Rot::FlipBit) > 20);
        bench.reshape((shape.0 + 1, shape.1), 1);
        bench.finish(JobKind::Reshape);
        assert!(bench.members()[rotten].checksum_errors > 20);
        assert_eq!(bench.check().repairable_sectors, 0);
        bench.assert_files(0..60);
    }
}

#[test]
fn a_move_waits_for_a_member_that_could_repair_what_it_cannot_check() {
    let bench = Bench::growable((2, 1), 3);
    bench.write_files(0..40);
    bench.reshape((3, 1), 1);
    bench.change(Change::Offline(bench.members()[0].id)).unwrap();
    let mut sectors = (0..10).map(|sector| bench.locate(&content(20)[sector * 4 * KIB..])[0]);
    let (disk, at) = sectors.find(|place| place.0 != 0).unwrap();
    assert_eq!(bench.disks.rot(disk, [at], Rot::Garbage), 1);
    bench.run_jobs();
    assert!(matches!(bench.job(JobKind::Reshape).state, JobState::Blocked(_)));
    bench.online(0).unwrap();
    bench.finish(JobKind::Reshape);
    bench.assert_files(0..40);
}

#[test]
fn a_group_is_not_removed_without_the_offline_member_that_could_repair_it() {
    let bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..40);
    let devices = vec![bench.new_disk(), bench.new_disk()];
    let groups = vec![GroupSpec { layout: layout(MIRROR), devices }];
    bench.change(Change::Add { groups, spares: vec![] }).unwrap();
    bench.change(Change::Offline(bench.members()[0].id)).unwrap();
    let mut copies = bench.locate(&content(20)).into_iter();
    let (disk, at) = copies.find(|place| place.0 == 1).unwrap();
    assert_eq!(bench.disks.rot(disk, [at], Rot::Garbage), 1);
    let refusal = bench.change(Change::RemoveGroup(0)).unwrap_err();
    assert!(refusal.to_string().contains("is offline"), "{refusal}");
    bench.online(0).unwrap();
    bench.run_jobs();
    let id = bench.members()[0].id;
    bench.change(Change::RemoveGroup(0)).unwrap();
    let refusal = bench.change(Change::Offline(id)).unwrap_err();
    assert!(refusal.to_string().contains("being removed"), "{refusal}");
    bench.finish(JobKind::Remove);
    bench.assert_files(0..40);
}

#[test]
fn a_member_that_fails_while_it_leaves_is_given_up_only_if_nothing_needs_it() {
    for shape @ (data, parity) in [MIRROR, (3, 1)] {
        for has_rot in [false, true] {
            let bench = Bench::growable(shape, data + parity + usize::from(data == 1));
            bench.write_files(0..40);
            let mut sectors =
                (0..10).flat_map(|sector| bench.locate(&content(20)[sector * 4 * KIB..]));
            let (rotten, at) = sectors.next().unwrap();
            let (leaving, _) = sectors.find(|place| place.0 != rotten).unwrap();
            bench.change(Change::Remove(bench.members()[leaving].id)).unwrap();
            bench.disks.unplug(leaving);
            bench.write_files(40..41);
            assert_eq!(bench.members()[leaving].state, MemberState::Faulted);
            if has_rot {
                assert_eq!(bench.disks.rot(rotten, [at], Rot::Garbage), 1);
                bench.run_jobs();
                let job = bench.job(JobKind::Remove);
                assert!(matches!(job.state, JobState::Blocked(_)), "{job:?}");
                assert!(job.done_bytes * 2 > job.total_bytes, "what is sound has moved: {job:?}");
                bench.disks.plug_in(leaving);
                bench.engine.clear(None).unwrap();
            }
            bench.finish(JobKind::Remove);
            bench.assert_files(0..41);
            bench.assert_survives(&[leaving, rotten]);
        }
    }
}

#[test]
fn a_move_stops_at_lost_data_names_it_and_goes_on_once_it_is_deleted() {
    let bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..40);
    bench.ruin(&content(7));
    bench.reshape((2, 1), 1);
    bench.run_jobs();
    assert!(matches!(bench.job(JobKind::Reshape).state, JobState::Blocked(_)));
    assert_eq!(bench.engine.damage()[0].path.as_deref(), Some(&b"/7"[..]));
    bench.files.delete("7").unwrap();
    bench.engine.sync().unwrap();
    bench.engine.clear(None).unwrap();
    bench.finish(JobKind::Reshape);
    bench.check();
}

#[test]
fn a_scrub_goes_on_from_where_a_crash_left_it() {
    let mut bench = Bench::growable((2, 1), 3);
    bench.write_files(0..200);
    bench.engine.start_scrub().unwrap();
    bench.step_to_half(JobKind::Scrub);
    bench.engine.pause_job(JobKind::Scrub).unwrap();
    let half = bench.job(JobKind::Scrub);
    bench.crash();
    bench.run_jobs();
    assert_eq!(bench.job(JobKind::Scrub), half);
    let read = |bench: &Bench| bench.members().iter().map(|at| at.reads.bytes).sum::<u64>();
    bench.engine.start_scrub().unwrap();
    bench.finish(JobKind::Scrub);
    let resumed = read(&bench);
    bench.scrub();
    assert!(resumed * 10 < (read(&bench) - resumed) * 7, "{resumed} of {}", read(&bench));
}

#[test]
fn a_scrub_mends_more_rows_than_it_can_remember() {
    let mut limits = crate::bench::small_limits();
    (limits.step_items, limits.node_bytes) = (2, 512);
    let bench = Bench::with(1, (2, 1), 8 << 20, limits);
    // Each row is shared by two files, and a walk comes to the second long after the first.
    let ids = ["a", "b"].map(|name| bench.files.make(name).unwrap());
    for record in 0..200 {
        for (file, id) in ids.into_iter().enumerate() {
            bench
                .files
                .store(id, record * 16 * KIB, &content(2 * record + file)[..4 * KIB])
                .unwrap();
        }
        bench.engine.commit().unwrap();
    }
    assert!(bench.disks.rot(0, bench.record_offsets(0), Rot::Garbage) > 200);
    assert_eq!(bench.scrub(), 0);
    assert_eq!(bench.check().repairable_sectors, 0);
    bench.assert_survives(&[1]);
}

#[test]
fn a_cancelled_reshape_moves_the_data_back() {
    let mut bench = Bench::growable((2, 2), 4);
    bench.write_files(0..100);
    bench.reshape((3, 1), 0);
    bench.step_to_half(JobKind::Reshape);
    bench.engine.cancel_job(JobKind::Reshape).unwrap();
    bench.crash();
    bench.finish(JobKind::Reshape);
    assert_eq!(bench.engine.status().pool.groups[0].layout, layout((2, 2)));
    bench.assert_survives(&[0, 3]);
}

#[test]
fn removing_a_member_of_a_tight_pool_completes_or_is_refused_at_once() {
    let bench = Bench::growable((4, 1), 5);
    let small = |number: usize| content(number)[..8 * KIB].to_vec();
    let mut files =
        (0..).take_while(|&at| bench.files.put(&at.to_string(), &small(at)).is_ok()).count();
    let removal = Change::Remove(bench.members()[2].id);
    let mut refusals = 0;
    while let Err(error) = bench.change(removal.clone()) {
        let Error::Pool(PoolError::WouldNotFit { needed_bytes, available_bytes }) = error else {
            panic!("{error}");
        };
        assert!(needed_bytes > available_bytes && !bench.members()[2].is_leaving);
        (files - 16..files).for_each(|number| bench.files.delete(&number.to_string()).unwrap());
        (files, refusals) = (files - 16, refusals + 1);
    }
    assert!(refusals > 10);
    // What the job needs is not there for the taking.
    bench.step_to_half(JobKind::Remove);
    assert!((0..100).any(|at| bench.files.put(&format!("late{at}"), &content(at)).is_err()));
    bench.finish(JobKind::Remove);
    assert!(
        (0..files).all(|number| bench.files.get(&number.to_string()).unwrap() == small(number))
    );
    bench.assert_survives(&[2, 4]);
}

#[test]
fn a_rebalance_evens_out_members_and_groups() {
    let bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..130);
    bench.reshape(MIRROR, 1);
    let groups = vec![GroupSpec { layout: layout(PLAIN), devices: vec![bench.new_disk()] }];
    bench.change(Change::Add { groups, spares: vec![] }).unwrap();
    bench.engine.rebalance().unwrap();
    bench.finish(JobKind::Rebalance);
    bench.engine.sync().unwrap();
    let members = bench.engine.status().pool.groups.into_iter().flat_map(|group| group.members);
    let percents: Vec<_> =
        members.map(|at: MemberStatus| at.allocated_bytes * 100 / at.size_bytes).collect();
    assert!(percents.iter().max().unwrap() - percents.iter().min().unwrap() <= 10, "{percents:?}");
    bench.assert_files(0..130);
}

#[test]
fn a_rebalance_that_could_not_check_what_it_moves_is_refused_at_once() {
    let bench = Bench::growable(MIRROR, 2);
    bench.write_files(0..130);
    let devices = vec![bench.new_disk(), bench.new_disk()];
    let groups = vec![GroupSpec { layout: layout(MIRROR), devices }];
    bench.change(Change::Add { groups, spares: vec![] }).unwrap();
    bench.change(Change::Offline(bench.members()[0].id)).unwrap();
    let refusal = bench.engine.rebalance().unwrap_err();
    assert!(refusal.to_string().contains("with a device out"), "{refusal}");
    assert!(bench.engine.status().jobs.iter().all(|job| job.kind != JobKind::Rebalance));
    bench.online(0).unwrap();
    bench.run_jobs();
    bench.engine.rebalance().unwrap();
    bench.finish(JobKind::Rebalance);
    assert!(bench.job(JobKind::Rebalance).done_bytes > 0);
}

#[test]
fn a_rebalance_of_a_full_pool_has_the_room_to_finish() {
    let bench = Bench::growable((4, 1), 5);
    let small = |number: usize| content(number)[..8 * KIB].to_vec();
    let fill = |from| {
        (from..).find(|at: &usize| bench.files.put(&at.to_string(), &small(*at)).is_err()).unwrap()
    };
    let files = fill(0);
    let is_deleted = |number: &usize| number.is_multiple_of(9);
    (0..files).filter(is_deleted).for_each(|at| bench.files.delete(&at.to_string()).unwrap());
    bench.engine.sync().unwrap();
    bench.engine.rebalance().unwrap();
    bench.finish(JobKind::Rebalance);
    assert!(bench.job(JobKind::Rebalance).done_bytes > 0);
    for number in (0..files).filter(|number| !is_deleted(number)) {
        assert!(bench.files.get(&number.to_string()).unwrap() == small(number));
    }
}

#[test]
fn discards_wait_a_round_and_spare_stranded_sectors() {
    let bench = Bench::growable((4, 1), 5);
    bench.write_files(0..300);
    // Whole segments, and then every other file, which strands sectors.
    (0..100)
        .chain((100..300).step_by(2))
        .for_each(|at| bench.files.delete(&at.to_string()).unwrap());
    bench.engine.sync().unwrap();
    let discarded_after_round = || {
        bench.engine.start_discard_round();
        bench.run_jobs();
        bench.disks.counters()[Count::SectorsDiscarded]
    };
    assert_eq!(discarded_after_round(), 0);
    let in_background = discarded_after_round();
    assert!(in_background > 1000, "{in_background}");
    bench.engine.trim().unwrap();
    bench.finish(JobKind::Trim);
    assert!(bench.disks.counters()[Count::SectorsDiscarded] > 2 * in_background);
    assert!(bench.engine.status().pool.stranded_bytes > 0);
    assert_eq!(bench.check().repairable_sectors, 0);
    bench.assert_survives(&[0]);
}
