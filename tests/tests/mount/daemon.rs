//! The daemon's life: how it starts, stops and dies, and who may command it.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;

use cenote_tests::rig::{Reaped, Rig, Shape, complete, noise, succeed, wait_until};
use rustix::process::Signal;

use crate::sandbox::{NOBODY, as_nobody, with_own_mounts};

#[test]
fn it_keeps_nothing_of_its_caller_and_is_gone_after_export() {
    let rig = Rig::default();
    let binary = cenote_tests::rig::binary();
    // The shell's output is read to its end, which would never come if the daemon held a copy.
    rig.shell(&format!(
        "'{}' pool create -s 64M -m tank tank devices/0.img 7>&1",
        binary.display()
    ));
    let (daemon, pid) = (rig.daemon(), rig.pool_number("pid"));
    assert_eq!(fs::read_link(format!("/proc/{pid}/cwd")).unwrap().as_os_str(), "/");
    assert!(fs::read_to_string(rig.path("run/tank.log")).unwrap().contains("ready"));
    rig.export();
    assert!(daemon.has_exited());
    assert_eq!(rig.run("pool list"), "no pools available");
    rig.check();
}

#[test]
fn idle_mounts_cost_little_memory() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    for index in 0..10 {
        rig.run(&format!("create tank/{index}"));
    }
    let status = format!("/proc/{}/status", rig.pool_number("pid"));
    let kib: u64 = rig.shell(&format!("grep RssAnon {status} | tr -dc 0-9")).parse().unwrap();
    assert!(kib < 80 << 10, "{kib} KiB");
    rig.finish();
}

#[test]
fn sigterm_exports_cleanly_even_with_a_file_open() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.export();
    let mut import = rig.command("pool import --foreground -d devices tank");
    let mut daemon =
        Reaped(import.stderr(File::create(rig.path("run/tank.log")).unwrap()).spawn().unwrap());
    wait_until("the pool is up", || rig.output("pool status tank").status.success());
    assert_eq!(rig.pool_number("pid"), u64::from(daemon.0.id()));
    let mut file = File::create(rig.path("tank/unsynced")).unwrap();
    file.write_all(&noise(1, 300_000)).unwrap();
    rig.daemon().stop(Signal::TERM);
    assert!(daemon.0.wait().unwrap().success());
    assert!(rig.mounts().is_empty());
    assert!(rig.run("pool import -d devices").contains("EXPORTED"));
    rig.import();
    assert!(fs::read(rig.path("tank/unsynced")).unwrap() == noise(1, 300_000));
    rig.finish();
}

#[test]
fn a_dead_daemons_mounts_fail_until_import_replaces_them() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -p tank/a/b");
    fs::write(rig.path("tank/a/b/file"), "kept").unwrap();
    rig.run("snapshot tank/a/b@v1");
    rig.run("mount tank/a/b@v1 v1");
    let held = File::open(rig.path("tank/a/b/file")).unwrap();
    rig.kill_daemon();
    for path in ["tank/new", "tank/a/b/new"] {
        assert_eq!(fs::write(rig.path(path), "").unwrap_err().kind(), ErrorKind::NotConnected);
    }
    assert!(rig.fail("list tank").contains("cenote pool import"));

    rig.import();
    assert_eq!(rig.mounts(), ["tank", "tank/a", "tank/a/b"].map(|path| rig.path(path)));
    assert_eq!(fs::read(rig.path("tank/a/b/file")).unwrap(), b"kept");
    drop(held);

    rig.kill_daemon();
    rig.run("pool export -f tank");
    assert!(rig.mounts().is_empty());
    assert_eq!(fs::read_dir(rig.path("tank")).unwrap().count(), 0, "nothing fell through");
    assert_eq!(rig.run("pool list"), "no pools available");
    rig.check();
}

/// openzfs/zfs#10044
#[test]
fn a_pool_is_never_imported_twice() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    let pid = rig.pool_number("pid");
    assert!(rig.fail("pool import -d devices tank").contains("already imported"));
    for line in ["pool import -f -d devices tank", "pool import -o readonly=on -d devices tank"] {
        let output = complete(rig.command(line).env("CENOTE_RUN_DIR", "run-other"));
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("busy"), "{output:?}");
    }
    assert!(rig.fail("pool check -d devices tank").contains("busy"));
    fs::write(rig.path("tank/file"), "unharmed").unwrap();
    assert_eq!(rig.pool_number("pid"), pid);
    rig.export();

    rig.run("pool import -d devices/0.img tank");
    assert!(rig.fail("pool import -d devices/1.img tank twin").contains("already imported"));
    assert_eq!(fs::read(rig.path("tank/file")).unwrap(), b"unharmed");
    rig.reimport();
    rig.finish();
}

#[test]
fn another_user_can_neither_command_a_pool_nor_read_what_modes_forbid() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.shell("echo open > tank/open; umask 077; echo secret > tank/secret; mkdir tank/closed");
    rig.run("snapshot tank@v1");
    rig.run("mount tank@v1 v1");
    let socket = rig.path("run/tank.sock");
    let short_socket =
        |dir: &File| format!("/proc/self/fd/{}/tank.sock", std::os::fd::AsRawFd::as_raw_fd(dir));
    let run_dir = File::open(rig.path("run")).unwrap();
    as_nobody(&rig, || {
        let denied = |error: std::io::Error| assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(rig.fail("pool destroy tank").contains("private folder"));
        denied(UnixStream::connect(short_socket(&run_dir)).unwrap_err());
        denied(File::open(rig.image(0)).unwrap_err());
        for mount in ["tank", "v1"] {
            assert_eq!(fs::read(rig.path(mount).join("open")).unwrap(), b"open\n");
            denied(fs::read(rig.path(mount).join("secret")).unwrap_err());
            denied(fs::read_dir(rig.path(mount).join("closed")).unwrap_err());
        }
        denied(fs::write(rig.path("tank/open"), "").unwrap_err());
    });

    // Even with the modes opened by mistake, the daemon knows who is calling.
    fs::set_permissions(rig.path("run"), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(socket, Permissions::from_mode(0o666)).unwrap();
    as_nobody(&rig, || {
        let mut reply = String::new();
        let mut stream = UnixStream::connect(short_socket(&run_dir)).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains("permission denied"), "{reply}");
    });
    rig.finish();
}

#[test]
fn a_killed_daemon_ends_even_if_it_is_the_last_in_its_mount_namespace() {
    let rig = Rig::default();
    with_own_mounts(&rig, || {
        rig.create_pool(Shape::PLAIN, "64M");
        rig.run("create tank/data");
    });
    rig.kill_daemon();
    rig.import();
    rig.finish();
}

#[test]
fn a_run_folder_that_another_user_controls_is_refused() {
    let rig = Rig::default();
    let create = "pool create -s 64M -m tank tank devices/0.img";
    fs::create_dir(rig.path("run")).unwrap();
    chown(rig.path("run"), Some(NOBODY), None).unwrap();
    assert!(rig.fail(create).contains("belongs to another user"));
    rig.shell("chown 0 run; chmod 777 run");
    assert!(rig.fail(create).contains("other users can write"));
    rig.shell("mv run real; chmod 700 real; ln -s real run; chown -h nobody run");
    assert!(rig.fail(create).contains("belongs to another user"));
}

#[test]
fn the_run_folder_may_be_deeper_than_a_socket_address_is_long() {
    let rig = Rig::default();
    let deep = rig.path(format!("run-{}", "x".repeat(150)));
    for line in ["pool create -s 64M -m tank tank devices/0.img", "pool export tank"] {
        succeed(rig.command(line).env("CENOTE_RUN_DIR", &deep));
    }
    rig.check();
}
