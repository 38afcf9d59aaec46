//! Runs the benchmark at tiny sizes, as root, and checks what it prints and what it leaves.
//! Needs the `cenote` binary of the same profile: run `cargo build` first.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const TINY: &str = "--files 60 --few-files 30 --large-files 5 --files-per-directory 20 \
    --checkpoint-mib 4 --syncs 5 --scale-files 60 --snapshots 3 --listed-snapshots 100 --hash-mib 4 \
    --mlperf-mib 4 --sample-mb 1";

struct Bench {
    child: Child,
    folder: TempDir,
}

impl Bench {
    fn start(arguments: &str) -> Self {
        Self::start_with(arguments, [])
    }

    fn start_with<const N: usize>(arguments: &str, paths: [&str; N]) -> Self {
        // The comma and the space would break a path that was pasted into options or a shell.
        let folder =
            TempDir::with_prefix_in("a, b", env!("CARGO_TARGET_TMPDIR")).expect("a folder");
        let child = Command::new(env!("CARGO_BIN_EXE_cenote-bench"))
            .args(TINY.split_whitespace().chain(arguments.split_whitespace()))
            .args(paths)
            .arg("--dir")
            .arg(folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the benchmark starts");
        Self { child, folder }
    }

    /// Waits for the end, checks that nothing is left, and returns the table or the complaint.
    fn finish(self) -> Result<String, String> {
        let output = self.child.wait_with_output().expect("the benchmark ends");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let name = self.folder.path().to_string_lossy();
        let unique = name.rsplit(' ').next().expect("the name has an end");
        let loops = Command::new("losetup").arg("--all").output().expect("losetup runs").stdout;
        let mounts = fs::read("/proc/self/mounts").expect("mounts are listed");
        let (held, complaint) = (text(&loops) + &text(&mounts), text(&output.stderr));
        let left: Vec<_> = held.lines().filter(|line| line.contains(unique)).collect();
        assert!(left.is_empty(), "left behind: {left:#?}\n{complaint}");
        let left: Vec<_> = fs::read_dir(&self.folder).expect("the folder remains").collect();
        assert!(left.is_empty(), "left behind: {left:#?}\n{complaint}");
        assert!(!complaint.contains("warning"), "{complaint}");
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(complaint) }
    }
}

#[test]
fn every_workload_gets_a_ratio() {
    let chart = format!("{}/chart.svg", env!("CARGO_TARGET_TMPDIR"));
    let table = Bench::start_with("--rounds 1 --chart", [&chart]).finish().unwrap();
    let rows = table.lines().filter(|line| line.contains(") | ")).count();
    assert_eq!(rows, 24, "{table}");
    assert_eq!(fs::read_to_string(chart).unwrap().matches("<title>").count(), rows);
    assert!(!table.contains("| - |"), "{table}");
}

#[test]
fn the_slow_workloads_of_version_control_run() {
    let only = "--only snapshot-late,clone-late,changes,hash,list-snapshots";
    let table = Bench::start(&format!("--rounds 1 {only}")).finish().unwrap();
    assert_eq!(table.matches("(ms) | ").count(), 11, "{table}");
}

#[test]
fn scale_reports_the_daemons_memory() {
    let table = Bench::start("--only scale").finish().unwrap();
    assert_eq!(table.matches("peak memory").count(), 2, "{table}");
}

#[test]
fn growth_fills_the_pool_and_compares_costs() {
    let table = Bench::start("--only growth --rounds 1 --aged-mib 128").finish().unwrap();
    assert!(table.contains("| Aged to 8"), "{table}");
    assert_eq!(table.matches("x)").count(), 8, "{table}");
}

#[test]
fn volumes_get_a_figure_from_every_server() {
    let tiny = "--only volumes --rounds 1 --volume-mib 8 --volume-milliseconds 20";
    let table = Bench::start(tiny).finish().unwrap();
    assert_eq!(table.lines().filter(|line| line.contains(") | ")).count(), 5, "{table}");
    assert!(!table.contains("| - |"), "{table}");
}

#[test]
fn upkeep_is_set_beside_what_bounds_it() {
    let only = "--rounds 1 --only mend-large,mend-small,degraded,contended";
    let table = Bench::start(only).finish().unwrap();
    assert_eq!(table.matches("/s) | ").count(), 8, "{table}");
    assert!(!table.contains("| - |"), "{table}");
}

#[test]
fn the_direct_client_is_set_beside_pythons_own_readers() {
    let scratch = env!("CARGO_TARGET_TMPDIR");
    let (python, model) = (format!("{scratch}/../torch/bin/python"), format!("{scratch}/model"));
    let header = r#"{"x":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}}"#;
    fs::write(&model, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), b"abc"].concat())
        .unwrap();
    let only = "ingest,py-small,py-loader,py-large,py-large-alike,py-large-disk,py-file,py-file-disk,py-model";
    // PyTorch's libraries could fill a cgroup, if this is the first to load them.
    let arguments =
        format!("--rounds 1 --readers 1 --python-threads 2 --memory-mib 0 --only {only}");
    let bench = Bench::start_with(&arguments, ["--python", &python, "--model", &model]);
    let table = bench.finish().unwrap();
    assert_eq!(table.matches("/s) | ").count(), 9, "{table}");
    assert!(!table.contains("| - |"), "{table}");
}

#[test]
fn an_interrupt_releases_everything() {
    for side in ["btrfs", "cenote"] {
        // After the first figure the side is mounted, and stays so for its snapshots.
        let mut bench =
            Bench::start(&format!("--rounds 9999 --side {side} --only create,snapshot"));
        let mut progress = BufReader::new(bench.child.stderr.as_mut().unwrap()).lines();
        assert!(progress.any(|line| line.unwrap().contains("Create")));
        kill_process(Pid::from_child(&bench.child), Signal::INT).unwrap();
        let complaint = bench.finish().unwrap_err();
        assert!(complaint.contains("interrupted"), "{complaint}");
    }
}
