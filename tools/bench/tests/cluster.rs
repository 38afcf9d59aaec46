//! Runs the cluster's benchmark at tiny sizes, as root. It is apart from the other runs because
//! each new node holds copies of their mounts for a moment.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

#[test]
fn the_cluster_is_measured_on_both_sides_and_leaves_nothing() {
    let folder = TempDir::with_prefix_in("a, b", env!("CARGO_TARGET_TMPDIR")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cenote-bench"))
        .args("--only cluster --rounds 1 --cluster-mib 4 --cluster-files 10 --dir".split(' '))
        .arg(folder.path())
        .output()
        .unwrap();
    let [table, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success() && !complaint.contains("warning"), "{complaint}");
    assert_eq!(table.matches("/s) | ").count(), 4, "{table}");
    assert!(!table.contains("| - |"), "{table}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
