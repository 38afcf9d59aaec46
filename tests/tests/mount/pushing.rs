//! Small files reach the page cache ahead of their readers on read-only mounts, and only there.

use std::fs::{self, File};
use std::path::Path;

use cenote_tests::rig::{Rig, Shape, map_file, noise, wait_until};

/// Enough for whole neighbourhoods, of files that are inline, odd-sized and too large to push.
const FILES: u64 = 600;
const SIZES: [usize; 5] = [8192, 700, 5001, 65_536, 70_000];

fn content(file: u64) -> Vec<u8> {
    noise(file, SIZES[file as usize % SIZES.len()])
}

#[allow(unsafe_code)]
fn is_cached(path: &Path) -> bool {
    let (mut map, mut pages) = (map_file(&File::open(path).unwrap(), false), [0; 32]);
    // SAFETY: the range is one mapping, and has no more pages than there are bytes for them.
    assert_eq!(unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), pages.as_mut_ptr()) }, 0);
    pages[0] & 1 == 1
}

#[test]
fn a_snapshots_small_files_are_read_without_requests() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    (0..FILES).for_each(|file| fs::write(rig.path(format!("tank/{file}")), content(file)).unwrap());
    rig.run("snapshot tank@v1");
    rig.reimport();
    fs::create_dir(rig.path("v1")).unwrap();
    rig.run("mount tank@v1 v1");
    let sampled = |file: &u64| file % 16 < 2;
    let small = (0..FILES).filter(|file| !sampled(file) && content(*file).len() <= 65_536);
    let check = |mount: &str, file: u64| {
        assert!(fs::read(rig.path(format!("{mount}/{file}"))).unwrap() == content(file), "{file}");
    };
    for mount in ["tank", "v1"] {
        assert_eq!(fs::read_dir(rig.path(mount)).unwrap().count() as u64, FILES);
        (0..FILES).filter(sampled).for_each(|file| check(mount, file));
    }
    let cached = |mount: &str| {
        small.clone().filter(|file| is_cached(&rig.path(format!("{mount}/{file}")))).count()
    };
    // The first and last neighbourhoods are short, and may be left out.
    let (all, spared) = (small.clone().count(), 64);
    wait_until("the neighbours are cached", || cached("v1") + spared >= all);
    assert_eq!(cached("tank"), 0);

    let before = rig.requests();
    small.clone().for_each(|file| check("v1", file));
    let requests = rig.requests() - before;
    assert!(requests < all as u64 / 2, "{requests} requests for {all} files");
    (0..FILES).for_each(|file| check("v1", file));
    rig.finish();
}
