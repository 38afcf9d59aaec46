//! A client gets what its user could open, and nothing else.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use cenote_client::Reader;
use cenote_client::wire::Outcome;
use cenote_tests::rig::{Rig, Shape};
use fastrand::Rng;
use rustix::fs::XattrFlags;
use rustix::mount::{MountFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use super::{ask, link_to, plain};
use crate::sandbox::{as_nobody, as_user, give_to_nobody, with_own_mounts};

const IDS: [u32; 3] = [1001, 1002, 1003];

fn protect_at_random(path: &Path, random: &mut Rng) {
    chown(path, random.choice(IDS), random.choice(IDS)).unwrap();
    let mut bits = || random.u32(..8) | random.u32(..8) & 5;
    let mode = bits() << 6 | bits() << 3 | bits();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    if random.bool() {
        let mut id = || IDS[random.usize(..3)];
        // The owner, a user, the owning group, a group, the mask and others.
        let entries = [(1, !0), (2, id()), (4, !0), (8, id()), (16, !0), (32, !0)];
        let words = entries.into_iter().flat_map(|(tag, id)| [tag | random.u32(..8) << 16, id]);
        let acl: Vec<_> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        rustix::fs::setxattr(path, "system.posix_acl_access", &acl, XattrFlags::empty()).unwrap();
    }
}

#[test]
fn the_daemon_allows_exactly_what_the_kernel_does() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    let (top, mut random, mut paths) = (rig.path("tank"), Rng::with_seed(8), Vec::new());
    for outer in 0..24 {
        let other = (outer + 1) % 24;
        fs::create_dir_all(top.join(format!("{outer}/in"))).unwrap();
        symlink(format!("../{other}/in"), top.join(format!("{outer}/link"))).unwrap();
        for file in (0..6).map(|file| format!("{outer}/in/{file}")) {
            fs::write(top.join(&file), &file).unwrap();
            protect_at_random(&top.join(&file), &mut random);
            paths.push(format!("{other}/../{file}"));
            paths.push(format!("{other}/link/./../..//{file}"));
            paths.extend([
                file.replace("in", "link"),
                format!("{file}/"),
                format!("{file}/.."),
                file,
            ]);
        }
        for folder in [format!("{outer}"), format!("{outer}/in")] {
            protect_at_random(&top.join(folder), &mut random);
        }
    }
    for (uid, groups) in [(1001, &[][..]), (1002, &[1001, 1003]), (1003, &[1002]), (1004, &[])] {
        as_user(&rig, uid, groups, || {
            let (reader, link, mut allowed) = (Reader::open(&top).unwrap(), link_to(&top), 0);
            for (path, found) in paths.iter().zip(reader.stream(&paths).unwrap()) {
                let expected = plain(fs::read(top.join(path)));
                assert_eq!(plain(found), expected, "{uid}: {path}");
                assert_eq!(ask(&link, path) != Outcome::Refused, expected.is_ok(), "{uid}: {path}");
                allowed += usize::from(expected.is_ok());
            }
            assert!((20..paths.len() / 2).contains(&allowed), "{uid} may read {allowed}");
        });
    }
    rig.finish();
}

#[test]
fn no_path_leads_the_daemon_out_of_the_folder() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    rig.shell(
        "echo host > secret; chmod 600 secret; cd tank; mkdir -p closed/open sticky
         echo beside > closed/beside; echo inside > closed/open/file; echo top > file
         chmod 1777 sticky; ln -s ../file sticky/link; cd closed/open; mkfifo -m 600 pipe
         ln -s ../beside up; ln -s $PWD/../../../secret absolute; ln -s /file rooted
         ln -s loop loop",
    );
    let (folder, long) = (rig.path("tank/closed/open"), "./".repeat(2100) + "file");
    let escapes = ["../beside", "up", "absolute", "rooted", "/file", "../../../secret"];
    let oddities = ["loop", "pipe", "missing", ".", &long, &"n".repeat(256)];
    as_nobody(&rig, || {
        let (reader, link) = (Reader::open(&folder).unwrap(), link_to(&folder));
        for path in escapes.into_iter().chain(oddities) {
            assert_eq!(ask(&link, path), Outcome::Refused, "{path}");
            assert_eq!(plain(reader.read(path)), plain(fs::read(folder.join(path))), "{path}");
        }
        assert_eq!(ask(&link, "file\0"), Outcome::Refused);
        assert_eq!(ask(&link_to(&rig.path("tank")), "sticky/link"), Outcome::Refused);
    });

    rig.shell("chmod 700 tank/closed");
    as_nobody(&rig, || {
        assert_eq!(Reader::open(&folder).err().unwrap().raw_os_error(), Some(libc::EACCES));
        let reader = Reader::open(rig.path("tank")).unwrap();
        assert_eq!(plain(reader.read("closed/open/file")), Err(Some(libc::EACCES)));
    });
    rig.finish();
}

#[test]
fn a_change_of_mode_applies_at_once_and_root_keeps_its_privilege() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    rig.shell("cd tank; mkdir -p a/b; echo mine | tee file a/b/file; chown -R nobody file a");
    as_nobody(&rig, || {
        let reader = Reader::open(rig.path("tank")).unwrap();
        for (path, closed) in [("file", "tank/file"), ("a/b/file", "tank/a")] {
            // Often enough for each of the daemon's threads to remember the way.
            (0..50).for_each(|_| assert_eq!(*reader.read(path).unwrap(), *b"mine\n"));
            fs::set_permissions(rig.path(closed), Permissions::from_mode(0o000)).unwrap();
            (0..50).for_each(|_| assert_eq!(plain(reader.read(path)), Err(Some(libc::EACCES))));
        }
    });
    assert_eq!(*Reader::open(rig.path("tank")).unwrap().read("file").unwrap(), *b"mine\n");
    rig.finish();
}

#[test]
#[allow(unsafe_code)]
fn a_container_reads_directly_and_not_what_its_mounts_hide() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    rig.shell("mkdir tank/masked; echo under > tank/masked/file; ln -s masked tank/link");
    let masked = rig.path("tank/masked");
    with_own_mounts(&rig, || {
        // SAFETY: only unsharing descriptors is unsound.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let reader = Reader::open(rig.path("tank")).unwrap();
        let all_read = |content: &[u8]| {
            let mut paths = ["masked/file", "link/file"].repeat(20).into_iter();
            paths.all(|path| *reader.read(path).unwrap() == *content)
        };
        assert!(all_read(b"under\n"));
        rustix::mount::mount("tmpfs", &masked, "tmpfs", MountFlags::empty(), None).unwrap();
        fs::write(masked.join("file"), "over").unwrap();
        assert!(all_read(b"over"));
        rustix::mount::unmount(&masked, UnmountFlags::DETACH).unwrap();
        assert!(all_read(b"under\n"));
        assert_eq!((reader.counts().direct, reader.counts().through_mount), (80, 40));
    });
    rig.finish();
}

#[test]
fn an_ordinary_user_reads_their_own_pool_and_its_inner_datasets() {
    let rig = Rig::default();
    give_to_nobody(&rig);
    as_nobody(&rig, || {
        rig.create_pool(Shape::MIRROR, "128M");
        rig.run("create tank/inner");
        rig.shell("echo outer > tank/file; echo inner > tank/inner/file");
        let reader = Reader::open(rig.path("tank")).unwrap();
        let found = reader.read_batch(["file", "inner/file"]).unwrap();
        assert_eq!([&*found[0], &*found[1]], [b"outer\n", b"inner\n"]);
        assert_eq!((reader.counts().direct, reader.counts().through_mount), (1, 1));
        drop(reader);
        rig.finish();
    });
}
