//! A client that misbehaves harms only itself, and one whose daemon goes does not hang.

use std::fs;
use std::io::Write;
use std::thread;

use cenote_client::Reader;
use cenote_client::wire::{BUFFER, Batch, Outcome, SLOT_BYTES};
use cenote_tests::rig::{Rig, Shape, beside, complete, noise, wait_until};
use rustix::process::Signal;

use super::{REGION, ask, link_to, plain, put_batch, ring};

const FILE_BYTES: usize = 1 << 20;

fn rig_with_file() -> Rig {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    fs::write(rig.path("tank/file"), noise(1, FILE_BYTES)).unwrap();
    rig.reimport();
    rig
}

fn assert_unharmed(rig: &Rig) {
    let found = Reader::open(rig.path("tank")).unwrap().read("file").unwrap();
    assert!(*found == *noise(1, FILE_BYTES));
    for member in (0..2).map(|index| rig.member(index)) {
        assert!(member["checksum_errors"] == 0 && member["read_errors"] == 0, "{member}");
    }
    assert!(rig.run("pool status -v tank").contains("No known data errors"));
}

/// The daemon's threads, mappings and descriptors that are there for clients.
fn held_for_clients(rig: &Rig) -> usize {
    let process = format!("/proc/{}", rig.pool_number("pid"));
    let entries = |folder| fs::read_dir(format!("{process}/{folder}")).unwrap().flatten();
    let names = entries("task").filter_map(|it| fs::read_to_string(it.path().join("comm")).ok());
    let files = entries("fd").filter_map(|it| fs::read_link(it.path()).ok());
    names.filter(|name| name == "client\n").count()
        + files.filter(|file| file.ends_with("mountinfo")).count()
        + fs::read_to_string(format!("{process}/maps")).unwrap().matches("cenote-client").count()
}

#[test]
fn nonsense_ends_only_its_own_session_and_leaves_nothing_behind() {
    let rig = rig_with_file();
    let bystander = link_to(&rig.path("tank"));
    let regions =
        [0..4096, BUFFER.end - 4096..BUFFER.end + 1, BUFFER, REGION.start + 1..REGION.end];
    let batches = regions.map(|region| Batch { region, reads: vec![(b"file", 0..9)] }.encode());
    for nonsense in batches.into_iter().chain((0..20).map(|seed| noise(seed, SLOT_BYTES))) {
        let link = link_to(&rig.path("tank"));
        link.memory.copy_in(0, &nonsense);
        assert!(ring(&link).is_err());
    }
    // These hang up while their reads are under way.
    for slot in [0, 0, 0, 200] {
        let link = link_to(&rig.path("tank"));
        put_batch(&link, "file");
        (&link.socket).write_all(&[slot; 4]).unwrap();
    }
    assert!(matches!(ask(&bystander, "file"), Outcome::Done(..)));
    assert!(held_for_clients(&rig) >= 3);
    assert_unharmed(&rig);
    drop(bystander);
    wait_until("the sessions are gone", || held_for_clients(&rig) == 0);
    rig.finish();
}

#[test]
fn scribbling_on_the_buffer_is_never_blamed_on_a_device() {
    let rig = rig_with_file();
    let link = link_to(&rig.path("tank"));
    let scribble = || REGION.step_by(4096).for_each(|at| link.memory.copy_in(at, b"!!"));
    beside(scribble, || {
        // A failed check shows as a second, private read of both halves.
        wait_until("a check has failed", || {
            let before = rig.device_bytes().0;
            let served =
                (0..20).filter(|_| matches!(ask(&link, "file"), Outcome::Done(..))).count();
            served < 20 || rig.device_bytes().0 - before > 22 * FILE_BYTES as u64
        });
    });
    assert_unharmed(&rig);
    rig.finish();
}

#[test]
fn a_stalled_client_holds_back_neither_space_nor_an_export() {
    let rig = rig_with_file();
    let reader = Reader::open(rig.path("tank")).unwrap();
    let mut stalled = reader.stream(std::iter::repeat("file")).unwrap();
    stalled.next().unwrap().unwrap();
    // Several times the pool, so freed space must come back.
    for round in 0..12 {
        fs::write(rig.path("tank/churn"), noise(round, 12 << 20)).unwrap();
        rig.run("pool sync tank");
    }
    assert_unharmed(&rig);
    rig.run("pool export -f tank");
    assert_eq!(stalled.map(plain).find_map(Result::err), Some(Some(libc::ENOTCONN)));
    rig.check();
}

#[test]
fn calls_fail_when_the_daemon_dies() {
    let rig = rig_with_file();
    let reader = Reader::open(rig.path("tank")).unwrap();
    let mut stream = reader.stream(std::iter::repeat("file")).unwrap();
    let held = stream.next().unwrap().unwrap();
    reader.read("file").unwrap();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| stream.map(plain).find_map(Result::err));
        rig.kill_daemon();
        assert_eq!(waiting.join().unwrap(), Some(Some(libc::ENOTCONN)));
    });
    // First on an idle connection, and then on a new one.
    (0..2).for_each(|_| assert_eq!(plain(reader.read("file")), Err(Some(libc::ENOTCONN))));
    assert!(*held == *noise(1, FILE_BYTES));
    drop(reader);
    rig.import();
    assert_unharmed(&rig);
    rig.finish();
}

/// The daemon is then likely to be waiting, in the kernel, for a lock that a lookup holds.
#[test]
fn lookups_fail_when_the_daemon_dies_during_an_ingest_beside_them() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.shell("mkdir source; cd source; seq 10000 | xargs touch");
    for round in 0..6 {
        rig.run(&format!("create tank/{round}"));
        let (folder, daemon) = (rig.path(format!("tank/{round}")), rig.daemon());
        let look = |number: u64, folder: &std::path::Path| {
            let failure = fs::metadata(folder.join(format!("absent{number}"))).unwrap_err();
            failure.kind() != std::io::ErrorKind::NotFound
        };
        let lookers = [0, 1 << 32].map(|first| {
            let folder = folder.clone();
            thread::spawn(move || (first..).any(|number| look(number, &folder)))
        });
        let mut ingest = rig.command(&format!("ingest source tank/{round}"));
        let ingest = thread::spawn(move || complete(&mut ingest));
        wait_until("files arrive", || fs::read_dir(&folder).unwrap().next().is_some());
        daemon.stop(Signal::KILL);
        wait_until("the lookups fail", || lookers.iter().all(|it| it.is_finished()));
        ingest.join().unwrap();
        rig.import();
    }
    rig.finish();
}

#[test]
fn one_user_cannot_take_every_session() {
    let rig = Rig::default();
    let create = "pool create -s 64M -m tank tank devices/0.img";
    rig.shell(&format!("ulimit -n 200; '{}' {create}", cenote_tests::rig::binary().display()));
    rig.shell("echo content > tank/file");
    crate::sandbox::as_nobody(&rig, || {
        let mut readers = Vec::new();
        let refusal = (0..200)
            .find_map(|_| Reader::open(rig.path("tank")).map(|reader| readers.push(reader)).err());
        assert!(refusal.unwrap().to_string().contains("too many direct clients"));
        assert!((1..50).contains(&readers.len()));
        assert!(readers[0].read("file").is_ok());
    });
    rig.finish();
}
