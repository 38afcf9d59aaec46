//! `pool history`, `iostat` and `metrics`, and JSON from every command that only looks.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use cenote_tests::rig::{Reaped, Rig, Shape, binary, succeed};

use super::{assert_says, json, store, verify};

#[test]
fn the_history_holds_each_change_once_and_travels_with_the_pool() {
    let rig = Rig::default();
    let changes = [
        "pool create -s 64M -m tank tank mirror devices/0.img devices/1.img",
        "create -p tank/a/b",
        "set compression=off tank/a tank/a/b",
        "snapshot -r tank@v1",
        "pool offline tank 1.img",
        "pool online -w tank 1.img",
        "destroy -r tank/a",
        "pool export tank",
        "pool import -d devices tank",
    ];
    for line in changes {
        rig.run(line);
        for idle in
            ["list", "pool sync", "destroy -rn tank@v1", "create tank", "pool detach tank x"]
        {
            rig.output(idle);
        }
    }
    succeed(rig.command("set").args(["lab:note=$(a b)\x1b[2J", "tank"]));
    rig.run("pool sync");
    rig.kill_daemon();
    rig.run("pool import -o readonly=on -d devices/1.img tank");

    let history = rig.run("pool history");
    assert_eq!(history.lines().next(), Some("History for 'tank':"));
    let lines: Vec<_> =
        history.lines().skip(1).map(|line| line.splitn(3, ' ').nth(2).unwrap()).collect();
    assert_eq!(lines, [&changes[..], &[r"set 'lab:note=$(a b)\x1b[2J' tank"]].concat());
    assert!(
        rig.run("pool history -l").ends_with(&format!("[user 0 on {}]", rig.shell("uname -n")))
    );
    let first = &json(&rig, "pool history -j")["pools"]["tank"]["history"][0];
    assert!(
        first["uid"] == 0 && first["command"].as_str().unwrap().ends_with(changes[0]),
        "{first}"
    );
    rig.finish();
}

#[test]
fn iostat_shows_each_devices_traffic_and_latency() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    store(&rig, 1);
    rig.reimport();
    verify(&rig, &[1]);
    // Latency is sampled, but this commit has a new thread, whose first batch is always timed.
    rig.run("pool sync");
    let table = rig.run("pool iostat -vl");
    let header: Vec<_> = table.lines().take(2).flat_map(str::split_whitespace).collect();
    assert_eq!(
        header.join(" "),
        "capacity operations bandwidth total_wait pool alloc free read write read write read write flush"
    );

    let rows = |line| -> Vec<(String, Vec<Option<u64>>)> {
        let row = |row: &str| {
            let (name, figures) = row.split_once('\t').unwrap();
            (name.to_owned(), figures.split('\t').map(|figure| figure.parse().ok()).collect())
        };
        rig.run(line).lines().map(row).collect()
    };
    let [pool, group, first, second] = &rows("pool iostat -Hpvl tank")[..] else {
        panic!("{table}")
    };
    assert_eq!([&pool.0, &group.0, &first.0], ["tank", "mirror-0", rig.image(0).to_str().unwrap()]);
    assert!(pool.1.len() == 9 && pool.1[4..].iter().all(|&figure| figure > Some(0)), "{pool:?}");
    assert!(pool.1[5].unwrap().abs_diff(first.1[5].unwrap() + second.1[5].unwrap()) <= 1);

    // An offline device has had traffic since the import, but has none in an interval.
    rig.run("pool offline tank 1.img");
    let reports = rows("pool iostat -Hpl tank 1.img 0.01 3");
    assert!(reports.len() == 3 && reports[0].1[5] > Some(0), "{reports:?}");
    let idle = [Some(0), Some(0), Some(0), Some(0), None, None, None];
    assert_eq!(reports[2].1[2..], idle);
    assert_eq!(rows("pool iostat -yHpl tank 1.img 0.01 1")[0].1[2..], idle);
    assert_eq!(
        rig.shell(&format!("'{}' pool iostat -T u 0.01 | head -5 | wc -l", binary().display())),
        "5"
    );
    rig.finish();
}

#[test]
fn every_command_that_only_looks_prints_json() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    rig.run("pool scrub -w tank");
    let has = |line: &str, pointer: &str| {
        let output = json(&rig, &format!("pool {line}"));
        let pool = output["pools"].as_object().unwrap().values().next().unwrap();
        assert!(pool.pointer(pointer).is_some_and(|value| !value.is_null()), "{line}: {output}");
    };
    has("list -jv", "/vdevs/tank/vdevs/mirror-0/total_space");
    has("status -j", "/scan_stats/end_time");
    has("get -j all", "/properties/stranded/value");
    has("iostat -jv", "/vdevs/mirror-0/flush_wait_ns");
    has("history -j", "/history/1/command");
    has("wait -j tank", "/remaining/scrub");
    rig.export();
    has("import -jd devices", "/devices/1");
    has("check -jd devices tank", "/checked_bytes");
}

#[test]
fn metrics_are_served_only_when_asked_and_outlive_the_daemon() {
    let rig = Rig::default();
    rig.run("pool create -s 64M -m tank tank mirror devices/0.img devices/a\"b\\c");
    rig.run("pool offline tank 0.img");
    let has_tcp_socket = |pid: u64| {
        let sockets = rig.shell("cat /proc/net/tcp* | awk '{ print \"socket:[\" $10 \"]\" }'");
        let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let mut open = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        open.any(|target| sockets.lines().any(|socket| target.as_os_str() == socket))
    };
    assert_says(&rig.run("pool metrics"), "cenote_pool_health{pool=\"tank\",state=\"DEGRADED\"} 1");

    let mut exporter =
        Reaped(rig.command("pool metrics --listen 0").stdout(Stdio::piped()).spawn().unwrap());
    let announced =
        BufReader::new(exporter.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = announced.split('/').nth(2).unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{announced}");
    assert!(has_tcp_socket(exporter.0.id().into()) && !has_tcp_socket(rig.pool_number("pid")));
    assert_says(&rig.fail(&format!("pool metrics --listen {address}")), "choose another address");
    let ask = |request: &str| {
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    let _silent = TcpStream::connect(address).unwrap();
    assert_says(&ask("GET /"), " 404 ");
    assert_says(&ask("POST /metrics"), " 405 ");
    let page = ask("GET /metrics");
    for phrase in [
        " 200 ",
        "cenote_pool_up{pool=\"tank\"} 1",
        r#"/a\"b\\c",guid="#,
        "kind=\"checksum\"} 0",
        "# EOF",
    ] {
        assert_says(&page, phrase);
    }
    rig.kill_daemon();
    assert_says(&ask("GET /metrics"), "cenote_pool_up{pool=\"tank\"} 0");
    rig.check();
}
