//! What jobs see when a command has to replace their mount.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cenote_tests::rig::wait_until;

use super::*;
use crate::commands::assert_mounted;
use crate::sandbox::{as_nobody, give_to_nobody};

#[test]
fn a_mount_in_use_stops_the_change_unless_forced() {
    let rig = one_pool();
    rig.shell(
        "zfs snapshot tank/data@v1; zfs send tank/data@v1 | zfs receive tank/copy
         touch tank/data/sent; zfs snapshot tank/data@v2; zfs send -i v1 tank/data@v2 > stream
         zfs create tank/data/inner; zfs snapshot tank/data@v3; touch tank/data/late",
    );
    let held = ["tank/data", "tank/copy"].map(|dir| File::open(rig.path(dir)).unwrap());
    let before = listed(&rig, "-t all");
    for script in [
        "zfs rollback -r tank/data@v2",
        "zfs rename -p tank/data tank/a/b",
        "zfs recv tank/copy < stream",
    ] {
        assert!(failing(&rig, script).contains("busy"), "{script}");
        assert_mounted(&rig, "tank tank/copy tank/data tank/data/inner");
    }
    assert_eq!(listed(&rig, "-t all"), before);
    assert_eq!(rig.shell("ls tank/copy; ls tank/data"), "inner\nlate\nsent");

    rig.shell("zfs rollback -f tank/data@v3; zfs receive -M tank/copy < stream");
    assert_eq!(rig.shell("ls tank/copy; ls tank/data"), "sent\ninner\nsent");
    assert!(held.iter().all(|dir| dir.sync_all().is_err()));
    rig.finish();
}

#[test]
fn a_job_never_falls_through_to_the_folder_underneath() {
    let rig = one_pool();
    rig.run("create tank/data/inner");
    rig.shell("touch tank/data/{,inner/}kept; zfs snapshot tank/data@v1");
    let (done, turned_away) = (AtomicBool::new(false), AtomicUsize::new(0));
    let visit = |dir: &str| {
        let names = fs::read_dir(rig.path(dir))?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<std::io::Result<Vec<_>>>()?;
        assert!(names.iter().any(|name| name == "kept"), "{dir} showed {names:?}");
        Ok(())
    };
    thread::scope(|scope| {
        let job = scope.spawn(|| {
            for dir in
                ["tank/data", "tank/data/inner"].iter().cycle().take_while(|_| !done.load(SeqCst))
            {
                for outcome in [visit(dir), fs::write(rig.path(dir).join("output"), "")] {
                    let is_fence = outcome.is_err_and(|it| it.kind() == ErrorKind::ResourceBusy);
                    turned_away.fetch_add(is_fence.into(), SeqCst);
                }
                // The mounts must be idle now and then.
                thread::sleep(Duration::from_millis(1));
            }
        });
        let mut rollbacks = 0;
        let all_round = std::panic::AssertUnwindSafe(|| {
            wait_until("the job has met mounts that were away", || {
                rollbacks += usize::from(rig.output("rollback tank/data@v1").status.success());
                job.is_finished() || (rollbacks >= 10 && turned_away.load(SeqCst) >= 10)
            });
        });
        let outcome = std::panic::catch_unwind(all_round);
        done.store(true, SeqCst);
        outcome.unwrap();
    });
    for dataset in ["tank/data/inner", "tank/data"] {
        rig.run(&format!("unmount {dataset}"));
        assert_eq!(rig.shell(&format!("ls -A {dataset}")), "");
    }
    rig.finish();
}

#[test]
fn a_pools_own_filesystem_rolls_back_under_its_children() {
    let rig = one_pool();
    rig.shell("zfs snapshot tank@v1; zfs create tank/late; touch tank/gone tank/late/kept");
    rig.run("rollback tank@v1");
    assert_eq!(rig.shell("ls tank; ls tank/late"), "data\nlate\nkept");
    rig.finish();
    rig.shell("touch tank/the-folder-is-open-again");
}

#[test]
fn an_ordinary_user_can_do_all_of_it() {
    let rig = Rig::default();
    give_to_nobody(&rig);
    as_nobody(&rig, || {
        rig.create_pool(Shape::MIRROR, "64M");
        rig.shell(&format!(
            "zfs() {{ '{}' \"$@\"; }}
             zfs create -p tank/a/b; echo one > tank/a/b/file; zfs snapshot -r tank/a@v1
             echo two > tank/a/b/file; zfs rollback tank/a/b@v1; zfs rollback tank/a@v1
             zfs send -R tank/a@v1 | zfs receive tank/copy; zfs rename tank/copy tank/moved
             zfs clone tank/moved/b@v1 tank/try
             test \"$(zfs hash tank/try/file)\" = \"$(b3sum tank/try/file)\"",
            binary().display()
        ));
        assert_eq!(rig.shell("cat tank/{a/b,moved/b,try}/file"), "one\none\none");
        rig.finish();
    });
}
