//! Pools come back at boot. The commands are those of the systemd units, unless a test must not
//! wait or search as they do.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::thread;

use cenote_tests::rig::{Rig, Shape, connect, overwrite, wait_until};
use rustix::process::Signal;

use super::pages::unit_command;

const HASTY_BOOT: &str = "pool import --known -d devices";

fn shut_down(rig: &Rig) {
    rig.run(&unit_command("export"));
    assert_eq!(pools(rig), "");
}

fn pools(rig: &Rig) -> String {
    rig.run("pool list -H -o name,health").replace(['\t', '\n'], " ")
}

fn create(rig: &Rig, pool: &str) {
    rig.run(&format!("pool create -s 64M -m {pool} {pool} devices/{pool}.img"));
}

#[test]
fn a_shutdown_or_a_crash_keeps_a_pool_and_its_user_drops_it() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    ["exported", "destroyed", "rescued", "old"].iter().for_each(|pool| create(&rig, pool));
    rig.run("pool export exported rescued");
    rig.run("pool destroy destroyed");
    rig.run("pool import -d devices -o readonly=on rescued");
    rig.run("pool export --keep old");
    rig.run("pool import -d devices old new");

    let in_use = fs::File::create(rig.path("tank/file")).unwrap();
    (&in_use).write_all(b"kept").unwrap();
    let stops: [&dyn Fn(); 4] =
        [&|| shut_down(&rig), &|| rig.daemon().stop(Signal::TERM), &|| rig.kill_daemon(), &|| ()];
    for stop in stops {
        stop();
        rig.run(&unit_command("import"));
        assert_eq!(pools(&rig), "new ONLINE tank ONLINE");
        assert_eq!(fs::read(rig.path("tank/file")).unwrap(), b"kept");
    }
    rig.finish();
}

#[test]
fn devices_are_found_by_label_and_new_ones_are_remembered() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    create(&rig, "lake");
    rig.run("pool replace -w --size 64M tank 1.img elsewhere.img");
    rig.kill_daemon();
    rig.run("pool export --keep lake");
    rig.shell("cd devices; mv 0.img swap; mv lake.img 0.img; mv swap lake.img");
    rig.run(HASTY_BOOT);
    assert_eq!(pools(&rig), "lake ONLINE tank ONLINE");
}

#[test]
fn a_late_device_is_awaited_and_holds_up_only_what_is_mounted_inside() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    create(&rig, "water");
    rig.run("pool create -s 64M -m tank/inner inner devices/inner.img");
    rig.shell("echo kept > tank/inner/file; mv devices/1.img late.img");
    shut_down(&rig);
    thread::scope(|scope| {
        scope.spawn(|| rig.run(&format!("{HASTY_BOOT} --wait 500")));
        wait_until("the whole pool is up", || rig.mounts().contains(&rig.path("water")));
        assert_eq!(pools(&rig), "water ONLINE");
        rig.shell("mv late.img devices/renamed.img");
    });
    assert_eq!(pools(&rig), "inner ONLINE tank ONLINE water ONLINE");
    rig.shell("grep -q kept tank/inner/file");
}

#[test]
fn a_lost_pool_or_record_blocks_no_other_and_can_be_forgotten() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    ["gone", "garbled"].iter().for_each(|pool| create(&rig, pool));
    shut_down(&rig);
    rig.shell("rm devices/gone.img devices/1.img; echo { > run/garbled.known");
    let message = rig.fail(&format!("{HASTY_BOOT} --wait 1"));
    assert!(message.contains("`cenote pool export -f gone`"), "{message}");
    assert!(message.contains("garbled.known"), "{message}");
    assert_eq!(pools(&rig), "tank DEGRADED");

    rig.run("pool export -f gone");
    rig.run("pool import -d devices garbled");
    shut_down(&rig);
    // A device that was out already is not awaited, or this would hang.
    rig.run(&format!("{HASTY_BOOT} --wait 100000"));
    assert_eq!(pools(&rig), "garbled ONLINE tank DEGRADED");
}

#[test]
fn the_stale_half_of_a_mirror_is_not_taken_for_the_pool() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    shut_down(&rig);
    rig.shell("mv devices/1.img stale.img");
    rig.run(HASTY_BOOT);
    rig.shell("echo newer > tank/file");
    shut_down(&rig);
    rig.shell("mv stale.img devices/1.img; mv devices/0.img current.img");
    assert!(rig.fail(HASTY_BOOT).contains("no device with its latest data"));
    rig.shell("mv current.img devices/0.img");
    rig.run(HASTY_BOOT);
    rig.shell("grep -q newer tank/file");
}

#[test]
fn volumes_are_served_by_their_own_unit() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("create -sV 8M tank/vol");
    rig.run("serve nbd --socket nbd.sock tank/vol");
    shut_down(&rig);
    rig.run(&unit_command("import"));
    assert!(!rig.path("nbd.sock").exists());
    for _ in 0..2 {
        rig.run(&unit_command("serve"));
        assert_eq!(rig.shell("nbdinfo --size 'nbd+unix:///?socket=nbd.sock'"), "8388608");
    }
}

#[test]
fn the_monthly_scrub_passes_with_no_pool_and_fails_on_lost_data() {
    let rig = Rig::default();
    for service in ["import", "serve", "scrub", "export"] {
        rig.run(&unit_command(service));
    }
    rig.run("pool create -s 64M -m tank -O compression=off tank devices/0.img");
    rig.shell("head -c 1M /dev/zero | tr '\\0' x > tank/file");
    assert!(rig.run(&unit_command("scrub")).contains("with 0 errors"));
    shut_down(&rig);
    let image = fs::read(rig.image(0)).unwrap();
    let is_of_file = |sector: &[u8]| sector == [b'x'; 4096];
    let start = image.chunks(4096).position(is_of_file).unwrap() as u64 * 4096;
    overwrite(&rig.image(0), start..start + 4096);
    rig.run(&unit_command("import"));
    assert!(rig.fail(&unit_command("scrub")).contains("cannot be repaired"));
}

#[test]
fn a_request_from_a_later_version_is_answered_with_the_way_out() {
    let rig = Rig::with_pool(Shape::PLAIN, "64M");
    let mut stream = connect(&rig.path("run/tank.sock")).unwrap();
    writeln!(stream, r#"{{"invocation":{{"id":1,"line":""}},"request":"Novelty"}}"#).unwrap();
    let reply = BufReader::new(stream).lines().next().unwrap().unwrap();
    assert!(reply.contains("export the pool and import it again"), "{reply}");
    rig.finish();
}
