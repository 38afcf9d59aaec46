//! Other people's test suites.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cenote_tests::rig::{Rig, Shape, succeed};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use tempfile::TempDir;

const PJDFSTEST_SETTINGS: &str = r#"
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}

[settings]
naptime = 0.001

[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"#;

/// The file spans several records, and one operation can cover a whole record.
const FSX_SETTINGS: &str = "
flen = 1500000
nomsyncafterwrite = true

[opsize]
max = 300000

[weights]
close_open = 1
read = 10
write = 10
mapread = 10
mapwrite = 10
invalidate = 1
truncate = 2
fsync = 1
fdatasync = 1
posix_fallocate = 2
punch_hole = 2
sendfile = 2
posix_fadvise = 2
copy_file_range = 2
";

/// A second view of a mount, at a short path that every user can follow.
struct PublicView(TempDir);

impl PublicView {
    fn of(mount: &Path) -> Self {
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        mount_bind(mount, dir.path()).unwrap();
        Self(dir)
    }
}

impl Drop for PublicView {
    fn drop(&mut self) {
        if let Err(error) = unmount(self.0.path(), UnmountFlags::DETACH) {
            eprintln!("cannot release {}: {error}", self.0.path().display());
        }
    }
}

fn pjdfstest(shape: Shape) {
    let rig = Rig::with_pool(shape, "256M");
    fs::write(rig.path("settings.toml"), PJDFSTEST_SETTINGS).unwrap();
    let view = PublicView::of(&rig.path("tank"));
    let elsewhere = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(&elsewhere, Permissions::from_mode(0o755)).unwrap();
    let mut suite = rig.program("pjdfstest");
    suite.args(["-c", "settings.toml", "-p"]).arg(view.0.path()).arg("-s").arg(elsewhere.path());
    let report = succeed(&mut suite);
    let summary = report.lines().last().unwrap();
    println!("{summary}");
    let count = |what| -> u32 {
        let before = summary.split(what).next().unwrap();
        before.split_whitespace().last().unwrap().parse().unwrap()
    };
    assert!(count(" failed") == 0 && count(" passed") >= 380, "{report}");
    drop(view);
    rig.finish();
}

/// fsx leaks mappings, which slows it down as it goes, so a long run is a series of this length.
const FSX_RUN_OPERATIONS: u64 = 5000;

/// One run on `tank/file`.
pub fn run_fsx(rig: &Rig, seed: u64, operations: u64) {
    fs::write(rig.path("settings.toml"), FSX_SETTINGS).unwrap();
    let mut suite = rig.program("fsx");
    suite.args(["-f", "settings.toml", "-N", &operations.to_string()]);
    succeed(suite.args(["-S", &seed.to_string(), "tank/file"]));
}

/// `CENOTE_FSX_OPS` sets the number of operations, and `CENOTE_FSX_SEED` the first run's seed.
fn fsx(shape: Shape, usual_seed: u64) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let rig = Rig::with_pool(shape, "256M");
    let runs = setting("CENOTE_FSX_OPS", FSX_RUN_OPERATIONS).div_ceil(FSX_RUN_OPERATIONS);
    for seed in (setting("CENOTE_FSX_SEED", usual_seed)..).take(runs as usize) {
        run_fsx(&rig, seed, FSX_RUN_OPERATIONS);
    }
    let cached = fs::read(rig.path("tank/file")).unwrap();
    rig.reimport();
    assert!(fs::read(rig.path("tank/file")).unwrap() == cached);
    rig.finish();
}

#[test]
fn pjdfstest_on_a_mirror() {
    pjdfstest(Shape::MIRROR);
}

#[test]
fn pjdfstest_on_parity() {
    pjdfstest(Shape::RAIDZ2);
}

#[test]
fn fsx_on_a_mirror() {
    fsx(Shape::MIRROR, 1);
}

#[test]
fn fsx_on_parity() {
    fsx(Shape::RAIDZ2, 1001);
}
