//! Snapshots across the nodes. One node is made late in each, since that is what tears them.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use cenote_tests::rig::{assert_same_tree, noise, wait_until};

use crate::lab::{BRICK, Lab, NODES};

const FILE_BYTES: usize = 10_000;

/// Takes a snapshot while numbered files are written and synced one after another, and restores it.
/// It must hold a prefix of them: all that were synced before, and none that were begun after.
fn snapshot_under_a_writer(lab: &Lab, meanwhile: impl FnOnce()) {
    let path = |number: u64| lab.in_volume(&format!("numbered/{number}"));
    fs::create_dir(lab.in_volume("numbered")).unwrap();
    let (synced, last) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let bounds = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in (0..).take_while(|&number| number <= last.load(SeqCst)) {
                let mut file = File::create_new(path(number)).unwrap();
                file.write_all(&noise(number, FILE_BYTES)).unwrap();
                file.sync_all().unwrap();
                synced.store(number + 1, SeqCst);
            }
        });
        let taker = scope.spawn(|| {
            wait_until("the writer is under way", || synced.load(SeqCst) > 2);
            let before = synced.load(SeqCst);
            lab.on("node1", "cenote-gluster snapshot shared 'epoch 1'");
            before
        });
        let before = taker.join();
        let after = synced.load(SeqCst);
        last.store(after + 3, SeqCst);
        writer.join().unwrap();
        before.unwrap()..=after + 1
    });
    assert_eq!(lab.on("node2", "cenote-gluster list shared"), "epoch 1\twhole");
    meanwhile();

    lab.unmount();
    lab.on("node2", "cenote-gluster restore -r shared 'epoch 1'");
    lab.mount("");
    let count = fs::read_dir(lab.in_volume("numbered")).unwrap().count() as u64;
    assert!(bounds.contains(&count), "{count} files, and not {bounds:?}");
    for number in 0..count {
        let found = fs::read(path(number)).unwrap_or_else(|error| panic!("{number}: {error}"));
        let written = noise(number, FILE_BYTES);
        let is_unfinished = number + 1 == count && count > *bounds.start();
        assert!(found == written || is_unfinished && written.starts_with(&found), "file {number}");
    }
}

#[test]
fn files_spread_over_the_nodes_are_restored_to_one_moment() {
    let lab = Lab::with_volume(1);
    // Time for a writer that nothing holds back to put more files on this node.
    lab.before_last_snapshot("sleep 2");
    snapshot_under_a_writer(&lab, || {
        lab.before_last_snapshot("");
        lab.on("node1", "cenote-gluster snapshot shared later");
        lab.refuses("snapshot shared later", 1, "exists");
        lab.refuses("restore shared 'epoch 1'", 1, "'restore -r' destroys it");
        lab.on("node3", "cenote hold keep tank/shared@later");
        lab.refuses("restore -r shared 'epoch 1'", 1, "on node3 has a hold");
        lab.refuses("delete shared later", 1, "kept everywhere");
        lab.on("node3", "cenote release keep tank/shared@later");
        lab.refuses("restore -r shared 'epoch 1'", 1, "is in use");
        assert_eq!(lab.on("node1", "cenote-gluster list shared"), "epoch 1\twhole\nlater\twhole");
    });
}

#[test]
fn copies_that_changed_between_the_nodes_snapshots_are_restored_alike() {
    let lab = Lab::with_volume(3);
    lab.on(
        "client",
        "cd /run/shared; mkdir a b; echo old >a/head; echo new >a/next; echo 0 | tee b/{log,large}",
    );
    // The barrier stops none of these from reaching node3's snapshot alone.
    let changes = r#"cd /run/shared
        brick=/run/tank/shared/brick
        await() { until ssh -n "$@"; do sleep 0.1; done; }
        if mkdir /run/renamed 2>/dev/null; then
            mv a/next a/head &>/dev/null &
            for node in node1 node2 node3; do await $node grep -q new $brick/a/head; done
        else
            echo 1 >>b/log
            mkdir b/new
            echo 2 >>b/new/file
            { head -c 16M /dev/urandom; echo end; } >>b/large
            await node3 "cd $brick/b; grep -q 1 log && grep -q 2 new/file"
            await node3 "tail -c 4 $brick/b/large | grep -qx end"
        fi"#;
    fs::write(lab.path("client", "run/changes"), changes).unwrap();
    lab.before_last_snapshot("ssh -n client bash -e /run/changes");
    snapshot_under_a_writer(&lab, || {
        let read = "mkdir /run/v1; cenote mount 'tank/shared@epoch 1' /run/v1
            cat /run/v1/brick/{a/head,b/log}; cenote unmount /run/v1";
        assert_eq!([lab.on("node1", read), lab.on("node3", read)], ["new\n0", "new\n0\n1"]);
        fs::write(lab.in_volume("a/head"), "later").unwrap();
    });
    assert_eq!(lab.on("client", "cd /run/shared; cat a/* b/log b/new/file"), "new\n0\n1\n2");
    for folder in ["a", "b", "numbered"] {
        for node in NODES {
            assert_same_tree(&lab.in_volume(folder), &lab.path(node, BRICK).join(folder));
        }
    }
}

#[test]
fn a_failed_snapshot_lowers_the_barrier_and_never_looks_whole() {
    let lab = Lab::with_volume(3);
    let set_timeout = |seconds: u32| {
        lab.on("node1", &format!("gluster volume set shared features.barrier-timeout {seconds}"))
    };
    let barrier_is_down = || {
        lab.on("client", "echo >>/run/shared/file; timeout -s KILL 300 sync /run/shared/file");
        for node in NODES {
            lab.on(node, "grep -x features.barrier=disable /var/lib/glusterd/vols/shared/info");
        }
    };
    let signal = |name| format!("ssh -n node1 'kill -{name} $(cat /run/script.pid)'");
    set_timeout(3600);
    for (accident, words) in [
        ("exit 1".into(), "missed node3"),
        (signal("TERM") + "; sleep 3600", "interrupted"),
        ("gluster volume barrier shared disable".into(), "did not hold"),
    ] {
        lab.before_last_snapshot(&accident);
        lab.refuses("snapshot shared v1", 1, words);
        barrier_is_down();
        assert_eq!(lab.on("node1", "cenote-gluster list shared"), "", "after {accident}");
    }

    // Nothing can tidy up after this one, so Gluster's timeout would have to lower the barrier.
    lab.before_last_snapshot(&signal("KILL"));
    lab.on("node1", "! sh -c 'echo $$ >/run/script.pid; exec cenote-gluster snapshot shared v2'");
    wait_until("the last part is taken", || {
        lab.on("node3", "cenote list -t snapshot").contains("@v2")
    });
    lab.on("node1", "gluster volume barrier shared disable");
    assert_eq!(lab.on("node1", "cenote-gluster list shared"), "v2\tincomplete");
    lab.refuses("restore shared v2", 1, "is incomplete");
    lab.on("node1", "cenote-gluster delete shared v2");
    lab.refuses("restore shared v2", 1, "has no snapshot");

    set_timeout(2);
    lab.before_last_snapshot("sleep 3600");
    lab.refuses("snapshot shared v3", 1, "outlasted the barrier");
    barrier_is_down();
    assert!(!lab.on("node1", "cenote-gluster list shared").contains("whole"));
}
