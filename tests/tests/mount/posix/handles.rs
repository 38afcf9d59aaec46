//! Open flags, locks, and files that are open but have no name.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::thread;

use cenote_tests::rig::{Rig, Shape, map_file, noise, open_with, sparse_file, wait_until, walk};
use rustix::fs::{AtFlags, CWD, FlockOperation, OFlags, fcntl_lock, flock, linkat, statvfs};
use rustix::io::Errno;

#[test]
fn a_temporary_file_has_no_name_until_it_is_linked() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let link = |file: &File, name| {
        let from = format!("/proc/self/fd/{}", file.as_raw_fd());
        linkat(CWD, from, CWD, rig.path(name), AtFlags::SYMLINK_FOLLOW)
    };
    let [kept, dropped] = [OFlags::WRONLY, OFlags::RDWR | OFlags::EXCL].map(|flags| {
        let mut file = open_with(&rig.path("tank"), OFlags::TMPFILE | flags);
        file.write_all(&noise(1, 200_000)).unwrap();
        assert_eq!(file.metadata().unwrap().nlink(), 0);
        file
    });
    assert!(walk(&rig.path("tank")).is_empty());
    assert_eq!(link(&kept, "tank/kept"), Ok(()));
    assert_eq!(link(&dropped, "tank/dropped"), Err(Errno::NOENT));
    assert_eq!(kept.metadata().unwrap().nlink(), 1);
    drop((kept, dropped));
    rig.reimport();
    assert_eq!(rig.shell("ls -A tank"), "kept");
    assert!(fs::read(rig.path("tank/kept")).unwrap() == noise(1, 200_000));
    rig.finish();
}

#[test]
fn an_unlinked_file_lives_until_its_last_user_is_done() {
    const SIZE: usize = 8 << 20;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let used = || {
        rig.run("pool sync tank");
        let usage = statvfs(rig.path("tank")).unwrap();
        ((usage.f_blocks - usage.f_bfree) * usage.f_frsize) as usize
    };
    let names = ["tank/unlinked", "tank/replaced"].map(|name| rig.path(name));
    names.iter().for_each(|name| fs::write(name, noise(1, SIZE)).unwrap());
    rig.reimport();
    let mut open = open_with(&names[0], OFlags::RDWR);
    let mapped = map_file(&open_with(&names[1], OFlags::RDWR), true);
    rig.shell("cd tank; rm unlinked; touch new; mv new replaced");
    assert!(used() >= 2 * SIZE);
    assert_eq!(rig.shell("ls -A tank"), "replaced");

    open.write_all_at(b"more", SIZE as u64).unwrap();
    let mut bytes = Vec::new();
    open.read_to_end(&mut bytes).unwrap();
    assert!(bytes == [&noise(1, SIZE)[..], b"more"].concat() && *mapped == bytes[..SIZE]);
    assert_eq!(open.metadata().unwrap().nlink(), 0);
    drop((open, mapped));
    wait_until("the space comes back", || used() < SIZE / 2);
    rig.finish();
}

#[test]
fn direct_and_cached_handles_see_each_others_writes() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = rig.path("tank/file");
    let created = File::create(&path).unwrap();
    let [cached, direct] =
        [OFlags::empty(), OFlags::DIRECT].map(|flags| open_with(&path, OFlags::RDWR | flags));
    let mut expected = vec![0; 3 << 20];
    created.set_len(expected.len() as u64).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..30 {
        let (offset, len) = (random.usize(..1 << 20), random.usize(1..2 << 20));
        let bytes = noise(round as u64, len);
        [&created, &cached, &direct][round % 3].write_all_at(&bytes, offset as u64).unwrap();
        expected[offset..offset + len].copy_from_slice(&bytes);
        for reader in [&cached, &direct] {
            let mut read = vec![0; expected.len()];
            reader.read_exact_at(&mut read, 0).unwrap();
            assert!(read == expected, "round {round}");
        }
    }
    drop((created, cached, direct));
    rig.finish();
}

#[test]
fn followers_of_a_growing_file_see_only_what_was_written() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let (path, content) = (rig.path("tank/log"), noise(1, 1_000_000));
    let mut writer = File::create(&path).unwrap();
    thread::scope(|scope| {
        let content = &content;
        let writing = scope.spawn(move || {
            content.chunks(100).for_each(|line| writer.write_all(line).unwrap());
        });
        let mut followers = [(); 2].map(|()| (File::open(&path).unwrap(), Vec::new()));
        let mut finished = false;
        while !finished {
            finished = writing.is_finished();
            thread::scope(|scope| {
                for (file, seen) in &mut followers {
                    scope
                        .spawn(|| (0..200).map(|_| file.read_to_end(seen).unwrap()).sum::<usize>());
                }
            });
        }
        assert!(followers.iter().all(|(_, seen)| seen == content));
    });
    rig.finish();
}

#[test]
fn concurrent_appends_neither_overlap_nor_interleave() {
    const LINE: usize = 333;
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let path = rig.path("tank/log");
    thread::scope(|scope| {
        for writer in 1..=4 {
            let mut file = open_with(&path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND);
            scope.spawn(move || (0..500).for_each(|_| file.write_all(&[writer; LINE]).unwrap()));
        }
    });
    rig.reimport();
    let log = fs::read(&path).unwrap();
    assert_eq!(log.len(), 4 * 500 * LINE);
    for writer in 1..=4 {
        assert_eq!(log.chunks(LINE).filter(|&line| line == [writer; LINE]).count(), 500);
    }
    rig.finish();
}

#[test]
fn locks_exclude_other_processes_until_released() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let file = sparse_file(&rig.path("tank/file"), 10);
    let others_can_lock = || {
        ["flock", "lockf"].map(|call| {
            let attempt = format!(
                "import fcntl\n\
                 try: fcntl.{call}(open('tank/file', 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n\
                 except BlockingIOError: print('held')"
            );
            rig.python(["-c", &attempt]).is_empty()
        })
    };
    flock(&file, FlockOperation::LockExclusive).unwrap();
    assert_eq!(others_can_lock(), [false, true]);
    flock(&file, FlockOperation::Unlock).unwrap();
    fcntl_lock(&file, FlockOperation::LockShared).unwrap();
    assert_eq!(others_can_lock(), [true, false]);
    drop(file);
    assert_eq!(others_can_lock(), [true, true]);
    rig.finish();
}
