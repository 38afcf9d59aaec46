//! Drives `tests/cluster/lab`. Each node has a mirror named `tank`, mounted at its `/run/tank`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use cenote_tests::rig::{Rig, binary, complete, source, succeed, wait_until};

pub const NODES: [&str; 3] = ["node1", "node2", "node3"];
pub const BRICKS: &str = "node1:tank/shared node2:tank/shared node3:tank/shared";
pub const BRICK: &str = "run/tank/shared/brick";

pub struct Lab {
    process: Child,
    pub rig: Rig,
}

impl Lab {
    pub fn start() -> Self {
        let rig = Rig::default();
        let mut command = Command::new(source("tests/cluster/lab"));
        command.arg(rig.dir()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut lab = Self { process: command.spawn().unwrap(), rig };
        let mut output = BufReader::new(lab.process.stdout.take().unwrap()).lines();
        assert!(output.next().is_some(), "the lab did not start");
        for node in NODES {
            symlink(binary(), lab.path(node, "run/bin/cenote")).unwrap();
            let script = source("scripts/cenote-gluster");
            symlink(script, lab.path(node, "run/bin/cenote-gluster")).unwrap();
            fs::create_dir(lab.rig.path(node).join("devices")).unwrap();
            symlink(lab.rig.path(node).join("devices"), lab.path(node, "run/devices")).unwrap();
            lab.on(
                node,
                "cenote pool create -s 128M -m /run/tank tank mirror /run/devices/{0,1}.img",
            );
        }
        for host in NODES.into_iter().chain(["client"]) {
            assert_eq!(lab.on(host, "ip route show default; ip -6 route show default"), "");
        }
        lab
    }

    /// With the volume `shared`, mounted on the client.
    pub fn with_volume(copies: u32) -> Self {
        let lab = Self::start();
        lab.on("node1", &format!("cenote-gluster create -c {copies} shared {BRICKS}"));
        lab.mount("");
        lab
    }

    /// Where this process finds a path of that machine.
    pub fn path(&self, host: &str, path: &str) -> PathBuf {
        self.rig.path(host).join("root").join(path)
    }

    pub fn in_volume(&self, path: &str) -> PathBuf {
        self.path("client", "run/shared").join(path)
    }

    /// A bash script that stops at its first failure.
    pub fn command(&self, host: &str, script: &str) -> Command {
        let mut command = Command::new(self.rig.path("ssh"));
        command.args([host, "exec bash -euo pipefail -c \"$SCRIPT\""]);
        command.env("SCRIPT", script).env_remove("CENOTE_RUN_DIR");
        command
    }

    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> String {
        succeed(&mut self.command(host, script))
    }

    /// Requires `cenote-gluster` to exit with that code and say those words.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, code: i32, words: &str) {
        let script = format!("echo $$ >/run/script.pid; exec cenote-gluster {arguments}");
        let output = complete(&mut self.command("node1", &script));
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(words), "{arguments}: {message}");
        assert_eq!(output.status.code(), Some(code), "{arguments}: {message}");
    }

    pub fn mount(&self, options: &str) {
        let source = "--volfile-server=node1 --volfile-id=shared";
        self.on(
            "client",
            &format!("mkdir -p /run/shared; glusterfs {source} {options} /run/shared"),
        );
    }

    pub fn unmount(&self) {
        // A child that another test is starting holds copies of this test's files until its `exec`.
        wait_until("the volume is idle", || {
            complete(&mut self.command("client", "umount /run/shared")).status.success()
        });
        self.on("client", "while pgrep -f '^glusterfs .* /run/shared$'; do sleep 0.1; done");
    }

    /// Has node3 run a script whenever it is to take a snapshot, once the others have theirs.
    pub fn before_last_snapshot(&self, script: &str) {
        let wrapper = format!(
            r#"#!/bin/bash
            if [ "$1" = snapshot ]; then
                for node in node1 node2; do
                    until ssh -n $node "cenote list '$2'" &>/dev/null; do sleep 0.1; done
                done
                {script}
            fi
            exec /run/cenote-itself "$@""#
        );
        let install = r#"cd /run
            [ -e cenote-itself ] || mv bin/cenote cenote-itself
            echo "$WRAPPER" | install /dev/stdin bin/cenote"#;
        succeed(self.command("node3", install).env("WRAPPER", wrapper));
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "find */log -name '*.log' -exec grep -H ' [EC] ' {} + | cut -c -300 | tail -40
                tail -20 node?/root/run/cenote/*.log";
            let _ = self.rig.program("sh").args(["-c", logs]).status();
        }
        // This closes its input first.
        let _ = self.process.wait();
    }
}
