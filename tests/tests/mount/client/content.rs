//! The client's bytes are the mount's.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;

use cenote_client::{Reader, Request};
use cenote_tests::rig::{Rig, Shape, beside, noise};

use super::{REGION, ask, link_to, plain};
use crate::damage::destroy_row;
use crate::sandbox::as_nobody;

/// Returns the names of the files.
fn write_every_kind(rig: &Rig) -> Vec<String> {
    let mut names = Vec::new();
    let mut create = |name: String| {
        names.push(name.clone());
        File::create(rig.path("tank").join(name)).unwrap()
    };
    let sizes = [0, 1, 3072, 3073, 4096, 8192, 112_640, 131_073, 2 << 20, (2 << 20) + 1, 5_000_000];
    for (compression, record) in [("lz4", "128K"), ("zstd", "1M"), ("off", "4K")] {
        rig.run(&format!("set compression={compression} recordsize={record} tank"));
        for len in sizes {
            let text: Vec<_> = noise(1, len).iter().map(|byte| b'a' + byte / 250).collect();
            create(format!("{compression}-text-{len}")).write_all_at(&text, 0).unwrap();
            let noise = noise(len as u64, len);
            create(format!("{compression}-noise-{len}")).write_all_at(&noise, 0).unwrap();
        }
        let sparse = create(format!("{compression}-sparse"));
        sparse.set_len(7_000_001).unwrap();
        for offset in [5, 1 << 20, 4_000_000] {
            sparse.write_all_at(&noise(offset, 9000), offset).unwrap();
        }
    }
    names
}

fn assert_same_as_mount(rig: &Rig, names: &[String]) {
    let reader = Reader::open(rig.path("tank")).unwrap();
    // The client goes first, so that it is the one to meet what is cold or damaged.
    let whole = reader.read_batch(names).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for (name, found) in names.iter().zip(whole) {
        let expected = fs::read(rig.path("tank").join(name)).unwrap();
        assert!(*found == *expected, "{name}");
        let (offset, len) =
            (random.usize(..expected.len() + 9), random.usize(..expected.len() + 9));
        let part = &expected[offset.min(expected.len())..(offset + len).min(expected.len())];
        let range = reader.read(Request::range(name, offset as u64, len as u64)).unwrap();
        assert!(*range == *part, "{name} at {offset}");
        let mut lent = vec![0xee; len];
        assert_eq!(reader.read_into(name, &mut lent, offset as u64).unwrap(), part.len());
        assert!(lent.starts_with(part) && lent[part.len()..].iter().all(|&byte| byte == 0xee));
    }
    let (name, starts) = ("zstd-text-5000000", (0..128).map(|index| index * 39_001));
    let parts = starts.clone().map(|start| Request::range(name, start as u64, 99));
    let (parts, whole) = (reader.read_batch(parts).unwrap(), reader.read(name).unwrap());
    assert!(starts.zip(parts).all(|(start, part)| *part == whole[start..][..99]));
    assert_eq!(reader.counts().through_mount, 0);
}

#[test]
fn every_kind_of_file_reads_as_on_the_mount_fresh_cold_and_degraded() {
    for shape in [Shape::MIRROR, Shape::RAIDZ2] {
        let rig = Rig::with_pool(shape, "192M");
        let names = write_every_kind(&rig);
        assert_same_as_mount(&rig, &names);
        rig.reimport();
        as_nobody(&rig, || assert_same_as_mount(&rig, &names));
        rig.finish();
        (0..shape.tolerance).for_each(|index| fs::remove_file(rig.image(index)).unwrap());
        rig.import();
        assert_eq!(rig.status()["state"], "DEGRADED");
        assert_same_as_mount(&rig, &names);
        rig.export();
    }
}

#[test]
fn a_write_is_seen_at_once_and_a_replaced_file_is_never_mixed() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let (reader, path) = (Reader::open(rig.path("tank")).unwrap(), rig.path("tank/file"));
    for round in 0..60 {
        let content = noise(round, 1 + 5000 * round as usize);
        fs::write(&path, &content).unwrap();
        assert!(*reader.read("file").unwrap() == *content);
    }
    let replace = |byte| {
        fs::write(rig.path("tank/new"), vec![byte; 7 << 20]).unwrap();
        fs::rename(rig.path("tank/new"), &path).unwrap();
    };
    replace(1);
    let read = || {
        let found = reader.read("file").unwrap();
        assert!(*found == *vec![found[0]; 7 << 20]);
    };
    beside(read, || (2..20).for_each(replace));
    drop(reader);
    rig.finish();
}

#[test]
fn damage_is_repaired_or_reported_and_unverified_bytes_reach_no_other_user() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    let files = [("lost", noise(1, 300_000)), ("rotten", noise(2, 300_000))];
    files.iter().for_each(|(name, it)| fs::write(rig.path("tank").join(name), it).unwrap());
    rig.export();
    destroy_row(&rig, Shape::MIRROR, &files[0].1[8192..][..4096]);
    // A mirror is read from either half, so each loses a sector.
    for half in 0..2 {
        let (image, sector) =
            (fs::read(rig.image(half)).unwrap(), &files[1].1[half * 4096..][..4096]);
        let at = 4096 * image.chunks(4096).position(|stored| stored == sector).unwrap() as u64;
        cenote_tests::rig::overwrite(&rig.image(half), at..at + 4096);
    }
    rig.import();

    let reader = Reader::open(rig.path("tank")).unwrap();
    assert!(*reader.read("rotten").unwrap() == *files[1].1);
    assert!((0..2).any(|half| rig.member(half)["checksum_errors"] != 0));
    let results: Vec<_> = reader.stream(["lost", "rotten"]).unwrap().map(plain).collect();
    assert!(results == [Err(Some(libc::EIO)), Ok(files[1].1.clone())]);
    assert_eq!(reader.counts().through_mount, 0);
    assert!(rig.run("pool status -v tank").contains("tank/lost"));
    assert_eq!(plain(fs::read(rig.path("tank/lost"))), Err(Some(libc::EIO)));

    let leaves_bytes = || {
        let (link, mut region) = (link_to(&rig.path("tank")), vec![0; REGION.len()]);
        assert_eq!(ask(&link, "lost"), cenote_client::wire::Outcome::Failed(libc::EIO));
        link.memory.copy_out(REGION.start, &mut region);
        region.iter().any(|&byte| byte != 0)
    };
    assert!(leaves_bytes(), "devices write straight into root's buffer");
    as_nobody(&rig, || assert!(!leaves_bytes()));
    drop(reader);
    rig.export();
}

#[test]
fn results_outlive_the_buffer_the_reader_and_the_pool() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    let contents = [noise(1, 900_000), noise(2, 9000), noise(3, 9_000_000)];
    for (index, content) in contents.iter().enumerate() {
        fs::write(rig.path(format!("tank/{index}")), content).unwrap();
    }
    let reader = Reader::open(rig.path("tank")).unwrap();
    // More than the shared buffer holds.
    let held = reader.read_batch(["0", "1", "2"].iter().cycle().take(90)).unwrap();
    assert!(reader.stream(std::iter::repeat("1")).unwrap().take(999).all(|it| it.is_ok()));
    drop(reader);
    rig.finish();
    assert!(held.iter().zip(contents.iter().cycle()).all(|(found, content)| **found == **content));
}

#[test]
fn an_epoch_makes_no_request_of_the_mount() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    let names: Vec<_> = (0..1500).map(|index| format!("{index:0200}")).collect();
    names.iter().for_each(|name| fs::write(rig.path("tank").join(name), name).unwrap());
    rig.run("snapshot tank@v1");
    rig.shell("mkdir v1");
    rig.run("mount tank@v1 v1");
    let reader = Reader::open(rig.path("v1")).unwrap();
    assert_eq!(reader.dataset(), "tank@v1");
    let before = rig.requests();
    let absolute = names.iter().map(|name| rig.path("v1").join(name));
    let found = reader.read_batch(absolute).unwrap();
    assert!(found.iter().map(|bytes| &bytes[..]).eq(names.iter().map(String::as_bytes)));
    // The kernel may still be forgetting files.
    assert!(rig.requests() - before < 100);
    assert_eq!(Reader::open(rig.dir()).err().unwrap().kind(), ErrorKind::Unsupported);
    drop(reader);
    rig.finish();
}
