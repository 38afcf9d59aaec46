//! Long jobs can be watched, paused and cancelled, and outlive their daemon.
//!
//! A job may end before a second command reaches it, so each test repeats it until it is caught.

use cenote_tests::rig::{Rig, Shape, wait_until};

use super::{assert_says, config, json, store, verify, with_only};

const SEEDS: [u64; 6] = [1, 2, 3, 4, 5, 6];

fn filled(shape: Shape) -> Rig {
    let rig = Rig::with_pool(shape, "128M");
    SEEDS.iter().for_each(|&seed| store(&rig, seed));
    rig
}

fn catch(rig: &Rig, start: &str, pause: &str, mut undo: impl FnMut()) {
    wait_until("the job is caught", || {
        rig.run(start);
        rig.output(pause).status.success() || {
            undo();
            false
        }
    });
}

#[test]
fn a_scrub_pauses_across_an_import_resumes_and_stops() {
    let rig = filled(Shape::MIRROR);
    catch(&rig, "pool scrub tank", "pool scrub -p tank", || {});
    let paused = rig.status()["scan_stats"].take();
    assert_eq!(paused["state"], "PAUSED");
    rig.run("pool wait tank");
    rig.reimport();
    assert_says(&rig.run("pool status"), "scan: scrub paused");
    assert_says(&rig.run("pool scrub -w tank"), "with 0 errors");
    assert_eq!(rig.status()["scan_stats"]["start_time"], paused["start_time"]);

    catch(&rig, "pool scrub tank", "pool scrub -s tank", || {});
    assert_says(&rig.run("pool status"), "scan: scrub canceled");
    rig.finish();
}

#[test]
fn a_reshape_shows_progress_and_goes_on_after_a_kill() {
    let rig = filled(Shape::RAIDZ1);
    let undo = || drop(rig.run("pool reshape -w tank raidz2-0 raidz1"));
    catch(&rig, "pool reshape tank raidz1-0 raidz2", "pool pause tank", undo);
    let status = rig.run("pool status");
    for phrase in ["reshape: reshape paused", "% done", "(reshaping 3+1 to 2+2)"] {
        assert_says(&status, phrase);
    }
    let left = json(&rig, "pool wait -j tank")["pools"]["tank"]["remaining"]["reshape"].take();
    assert_eq!(rig.run("pool wait -Hp -t scrub,raidz_expand tank 1"), format!("0\t{left}"));
    assert_says(&rig.fail("pool rebalance tank"), "reshape");

    rig.run("pool resume tank");
    rig.kill_daemon();
    rig.check();
    rig.import();
    let table = rig.run("pool wait -t reshape,free tank 0.1");
    assert_eq!(
        table.lines().next().unwrap().split_whitespace().collect::<Vec<_>>(),
        ["FREE", "RESHAPE"]
    );
    assert_eq!(table.lines().last().unwrap().split_whitespace().collect::<Vec<_>>(), ["0", "0"]);
    assert_eq!(rig.status()["reshape_stats"]["state"], "FINISHED");
    rig.finish();
    with_only(&rig, &[2, 3], || verify(&rig, &SEEDS));
}

#[test]
fn a_cancelled_reshape_moves_its_data_back() {
    let rig = filled(Shape::RAIDZ1);
    let before = config(&rig);
    let undo = || drop(rig.run("pool reshape -w tank raidz2-0 raidz1"));
    catch(&rig, "pool reshape tank raidz1-0 raidz2", "pool cancel tank reshape", undo);
    rig.run("pool wait tank");
    assert_eq!(config(&rig), before);
    rig.finish();
    with_only(&rig, &[1, 2, 3], || verify(&rig, &SEEDS));
}

#[test]
fn a_group_is_added_filled_by_a_rebalance_kept_by_a_cancel_and_removed() {
    let rig = filled(Shape::MIRROR);
    let add = "pool add -s 128M tank mirror devices/2.img devices/3.img";
    assert_says(&rig.run(&format!("{add} -n")), "would update 'tank'");
    assert!(!rig.image(2).exists());
    let add_and_even_out = || {
        rig.run(add);
        rig.run("pool rebalance -w tank");
    };
    add_and_even_out();
    let shares = rig.run("pool list -Hpv -o alloc");
    let shares: Vec<u64> = shares.lines().map(|bytes| bytes.parse().unwrap()).collect();
    assert!(shares[1].max(shares[4]) < 2 * shares[1].min(shares[4]), "{shares:?}");

    let added = || config(&rig).split(' ').nth(6).unwrap().to_owned();
    wait_until("the removal is caught", || {
        rig.run(&format!("pool remove tank {}", added()));
        rig.output("pool remove -s tank").status.success() || {
            add_and_even_out();
            false
        }
    });
    assert_says(&rig.run("pool status"), "remove: remove canceled");
    let kept = added();
    rig.run("pool remove -w tank mirror-0");
    assert_eq!(config(&rig), format!("{kept} ONLINE 2.img ONLINE 3.img ONLINE"));
    rig.finish();
    with_only(&rig, &[3], || verify(&rig, &SEEDS));
}

#[test]
fn a_replacement_is_shown_and_can_be_called_off() {
    let rig = filled(Shape::MIRROR);
    let before = config(&rig);
    wait_until("the replacement is caught", || {
        rig.run("pool replace --size 128M tank 1.img devices/2.img");
        let paused = rig.output("pool pause tank").status.success();
        (paused && rig.run("pool status").contains("(resilvering)")) || {
            rig.output("pool resume tank");
            rig.run("pool wait tank");
            rig.run("pool replace -w tank 2.img devices/1.img");
            false
        }
    });
    assert_eq!(
        config(&rig),
        "mirror-0 ONLINE 0.img ONLINE replacing-1 ONLINE 1.img ONLINE 2.img DEGRADED"
    );
    assert_says(&rig.fail("pool cancel tank resilver"), "detach");
    rig.run("pool detach tank 2.img");
    assert_eq!(config(&rig), before);
    rig.finish();
    with_only(&rig, &[1], || verify(&rig, &SEEDS));
}
