//! Modes, ACLs, and the privileges that a change to a file takes away.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use cenote_tests::rig::{Rig, Shape, errno_of, open_with};
use rustix::fs::{AtFlags, CWD, FallocateFlags, OFlags, StatxFlags, statx};
use rustix::io::Errno;

use crate::sandbox::{NOBODY, as_nobody};

type Change = fn(&Path);

fn make(path: &Path, mode: u32) {
    fs::write(path, "content").unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn writable(path: &Path) -> File {
    open_with(path, OFlags::WRONLY)
}

/// The mode in the kernel's cache, which is what `exec` goes by.
fn cached_mode(path: &Path) -> u16 {
    statx(CWD, path, AtFlags::empty(), StatxFlags::MODE).unwrap().stx_mode & 0o7777
}

/// juicedata/juicefs#209
#[test]
fn another_user_gets_what_the_modes_allow_and_no_more() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    make(&rig.path("tank/public"), 0o644);
    make(&rig.path("tank/private"), 0o600);
    rig.shell("mkdir -m 700 tank/closed; echo content > tank/closed/inside");
    for _ in ["cached", "cold"] {
        as_nobody(&rig, || {
            assert_eq!(fs::read(rig.path("tank/public")).unwrap(), b"content");
            assert_eq!(errno_of(fs::read(rig.path("tank/private"))), Errno::ACCESS);
            assert_eq!(errno_of(fs::read(rig.path("tank/closed/inside"))), Errno::ACCESS);
            assert_eq!(errno_of(fs::write(rig.path("tank/public"), "")), Errno::ACCESS);
            assert_eq!(errno_of(fs::remove_file(rig.path("tank/public"))), Errno::ACCESS);
        });
        rig.reimport();
    }
    rig.finish();
}

#[test]
fn acls_are_inherited_and_follow_the_mode_as_on_the_host_filesystem() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let script = "
        mkdir shared; chgrp 7 shared; chmod 2770 shared
        setfacl -m u:65534:rwx -m d:u:65534:rwx -m d:g:9:r-x -m d:o::--- shared
        umask 077
        mkdir shared/sub plain; mkfifo shared/pipe; ln -s nowhere shared/link
        touch shared/{file,masked,stripped,minimal} shared/sub/deep plain/file
        chmod 600 shared/masked; setfacl -b shared/stripped
        setfacl --set u::rwx,g::r,o::x shared/minimal
        setfacl -k shared/sub; touch shared/sub/later";
    let describe = |dir: &str| {
        let list = "find . -mindepth 1 | sort | xargs";
        rig.shell(&format!("cd {dir}; {list} stat -c '%n %a %u %g'; {list} getfacl -nP"))
    };
    rig.shell(&format!("mkdir host; for dir in host tank; do (cd $dir; {script}); done"));
    for _ in ["cached", "cold"] {
        assert_eq!(describe("tank"), describe("host"));
        as_nobody(&rig, || {
            fs::write(rig.path("tank/shared/sub/deep"), "allowed by the inherited entry").unwrap();
            assert_eq!(errno_of(fs::read(rig.path("tank/shared/masked"))), Errno::ACCESS);
            assert_eq!(errno_of(fs::read(rig.path("tank/shared/stripped"))), Errno::ACCESS);
        });
        rig.reimport();
    }
    rig.finish();
}

#[test]
fn an_unprivileged_change_clears_set_id_bits_at_once() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let changes: [(&str, Change); 5] = [
        ("write", |path| writable(path).write_all(b"x").unwrap()),
        ("truncate", |path| writable(path).set_len(1).unwrap()),
        ("reopen", |path| drop(File::create(path).unwrap())),
        ("allocate", |path| {
            rustix::fs::fallocate(writable(path), FallocateFlags::empty(), 0, 99).unwrap();
        }),
        ("copy", |path| {
            let source = File::open(path.with_file_name("source")).unwrap();
            assert_eq!(rustix::fs::copy_file_range(source, None, writable(path), None, 3), Ok(3));
        }),
    ];
    make(&rig.path("tank/source"), 0o644);
    for (name, change) in changes {
        let path = rig.path("tank").join(name);
        make(&path, 0o6777);
        as_nobody(&rig, || change(&path));
        assert_eq!(cached_mode(&path), 0o777, "{name}");
    }

    let path = rig.path("tank/created");
    let mut created = File::create(&path).unwrap();
    created.set_permissions(Permissions::from_mode(0o6777)).unwrap();
    created.write_all(b"root keeps the bits").unwrap();
    assert_eq!(created.metadata().unwrap().mode() & 0o7777, 0o6777);
    as_nobody(&rig, move || created.write_all(b"others do not").unwrap());
    assert_eq!(cached_mode(&path), 0o777);

    make(&path, 0o6755);
    as_nobody(&rig, || drop(chown(&path, None, None)));
    assert_eq!(cached_mode(&path), 0o6755, "a stranger's empty chown must change nothing");
    chown(&path, Some(NOBODY), None).unwrap();
    assert_eq!(cached_mode(&path), 0o755);
    rig.finish();
}

#[test]
fn a_change_removes_file_capabilities() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    for change in ["echo >> f", "echo >&3", "truncate -s 1 f", "fallocate -l 9000 f", "chown 1 f"] {
        let script = "cd tank; rm -f f; exec 3> f; echo text >&3; setcap cap_net_raw=p f";
        let seen = rig.shell(&format!("{script}; getcap f; {change}; echo then; getcap f"));
        assert_eq!(seen, "f cap_net_raw=p\nthen", "{change}");
    }
    rig.finish();
}

#[test]
fn set_id_programs_and_device_files_work_on_a_root_mount() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    // Only the file's owner could gain anything by running it.
    let script = "cd tank; cp /usr/bin/id .; chown 1 id; chmod 4700 id; ./id -u
        mknod zero c 1 5; head -c 3 zero | wc -c";
    assert_eq!(rig.shell(script), "1\n3");
    rig.finish();
}
