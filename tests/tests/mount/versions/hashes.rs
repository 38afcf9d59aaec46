//! `hash` against the real `b3sum`, and `fingerprint` against its specification.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cenote_tests::rig::{map_file, sparse_file};

use super::cloning::copy_range;
use super::*;

const MANUAL: &str = include_str!("../../../../docs/versions.md");

#[track_caller]
fn assert_as_b3sum(rig: &Rig, operands: &str) {
    let ours = rig.shell(&format!("cenote hash {operands}"));
    assert!(ours.len() > 64);
    assert_eq!(ours, rig.shell(&format!("b3sum {operands}")));
}

/// Files of sizes around each boundary, with holes, cut, extended, and cloned to other offsets.
fn make_awkward_files(rig: &Rig, dir: &str, record: usize) {
    let create = |name: String| sparse_file(&rig.path(dir).join(name), 0);
    let data = noise(1, 9 * record + 1);
    let edges = [1, 64, KIB, 2 * KIB, 4 * KIB].into_iter();
    let mut sizes: Vec<_> = edges.chain([1, 2, 3, 4, 5, 8].map(|n| n * record)).collect();
    sizes.sort_unstable();
    sizes.dedup();
    for size in sizes.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]) {
        create(format!("plain-{size}")).write_all_at(&data[..size], 0).unwrap();
        create(format!("hole-{size}")).set_len(size as u64).unwrap();
        create(format!("after-hole-{size}")).write_all_at(&data[..100], size as u64).unwrap();
    }
    let resized = [0, 1, record - 1, record, record + 1, 2 * record, 3 * record + 5, 11 * record];
    let files = resized.map(|size| create(format!("resized-{size}")));
    files.iter().for_each(|file| file.write_all_at(&data[..4 * record], 0).unwrap());
    let source = create("source".into());
    source.write_all_at(&data, 0).unwrap();
    rig.run("pool sync");
    files.iter().zip(resized).for_each(|(file, size)| file.set_len(size as u64).unwrap());
    for (from, to, records) in [(0, 0, 9), (0, 1, 4), (3, 0, 4), (2, 0, 1), (0, 0, 1), (1, 5, 2)] {
        let clone = create(format!("clone-{from}-{to}-{records}"));
        copy_range(&source, from * record, &clone, to * record, records * record);
    }
    copy_range(&source, 9 * record, &create("clone-of-tail".into()), 0, 1);
}

#[test]
fn hash_equals_b3sum_for_awkward_files() {
    let rig = one_pool();
    for (name, record, compression) in [("small", 4 * KIB, "off"), ("usual", RECORD, "zstd")] {
        rig.run(&format!(
            "create -o recsize={record} -o compression={compression} tank/data/{name}"
        ));
        make_awkward_files(&rig, &format!("tank/data/{name}"), record);
    }
    assert_as_b3sum(&rig, "tank/data/*/*");
    rig.run("snapshot tank/data/usual@v1");
    rig.reimport();
    rig.run("mount tank/data/usual@v1 v1");
    assert_as_b3sum(&rig, "tank/data/*/* v1/*");
    rig.finish();
}

#[test]
fn hash_reads_only_metadata_and_sees_mapped_stores() {
    let rig = one_pool();
    write_noise(&rig, "tank/data/weights", 1, 64 * MIB);
    rig.reimport();
    let before = rig.device_bytes().0;
    let first = rig.run("hash tank/data/weights");
    assert!(rig.device_bytes().0 - before < MIB as u64);
    assert_eq!(first, rig.shell("b3sum tank/data/weights"));

    let file = File::options().read(true).write(true).open(rig.path("tank/data/weights")).unwrap();
    let mut mapped = map_file(&file, true);
    mapped[5 * MIB] ^= 1;
    assert_ne!(rig.run("hash tank/data/weights"), first);
    assert_as_b3sum(&rig, "tank/data/weights");
    drop((mapped, file));
    rig.finish();
}

#[test]
fn hash_spells_names_and_reads_other_files_as_b3sum_does() {
    let rig = one_pool();
    rig.shell(
        r#"for dir in tank/data/names names; do mkdir $dir
             for name in 'a b' 'a\b' $'a\nb' $'a\xffb' $'a\e[2Jb' 猫; do echo $dir > "$dir/$name"; done
           done"#,
    );
    assert_as_b3sum(&rig, "tank/data/names/* names/* - /dev/null < 'names/a b'");
    let screen = rig.shell("script -qec 'cenote hash names/*J*' /dev/null");
    assert!(screen.contains(r"names/a\x1b[2Jb"), "{screen}");

    let output = rig.output("hash absent names/猫 tank/data");
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), "  names/猫\n".len() + 64));
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("cannot hash").count(), 2);
    rig.finish();
}

/// The text of the manual's first code block in that language, after `heading`.
fn from_manual(heading: &str, language: &str) -> &'static str {
    let section = MANUAL.split_once(heading).unwrap().1;
    let block = section.split_once(&format!("```{language}\n")).unwrap().1;
    block.split_once("```").unwrap().0
}

#[test]
fn the_manual_is_enough_to_recompute_a_fingerprint() {
    let rig = one_pool();
    let recompute = |dir| rig.python(["-c", from_manual("### Specification", "python"), dir]);
    let example = from_manual("### Specification", "sh");
    let printed = rig.shell(example);
    assert!(example.contains(&printed) && printed.len() == 64, "{printed}");
    assert_eq!(recompute("example"), printed);

    rig.shell(
        r"mkdir -p plain/{a/b/c,empty,a.b,B}; cd plain; seq 100000 > a/b/c/text; ln a/b/c/text hard
          touch nothing $'odd\n\xff' é; truncate -s 1M sparse; ln -s nowhere dangling; ln -s a up
          mkfifo pipe; mknod char c 1 3; mknod block b 7 0
          perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => q(socket)) or die'; cd ..
          zfs create -o recordsize=4K -o compression=zstd tank/other
          cp -a plain/. tank/data; cp -dR plain/. tank/other; chown -R 1:1 tank/other
          zfs snapshot tank/data@v1 tank/other@v1; zfs mount tank/data@v1 v1",
    );
    let expected = recompute("plain");
    for target in ["plain", "tank/data@v1", "tank/other@v1", "./tank/data", "v1/"] {
        assert_eq!(rig.run(&format!("fingerprint {target}")), expected, "{target}");
    }
    rig.run("unmount tank/other");
    assert_eq!(rig.shell("cd /; cenote fingerprint tank/other"), expected);

    let mut seen = vec![expected];
    let changes = ["echo >> hard", "mv é e", "ln -sfn A up", "rmdir empty", "rm pipe; touch pipe"];
    for (number, change) in changes.into_iter().enumerate() {
        rig.shell(&format!("cd tank/data; {change}; zfs snapshot tank/data@{number}"));
        let now = rig.run(&format!("fingerprint tank/data@{number}"));
        assert!(!seen.contains(&now) && now == rig.run("fingerprint tank/data"), "{change}");
        seen.push(now);
    }
    rig.finish();
}

#[test]
fn a_tree_deeper_than_any_path_has_a_fingerprint() {
    let rig = one_pool();
    rig.shell("cd tank/data; perl -e 'mkdir q(level) and chdir q(level) or die for 1..1500'");
    rig.run("snapshot tank/data@deep");
    assert_eq!(rig.run("fingerprint ./tank/data"), rig.run("fingerprint tank/data@deep"));
    fs::create_dir(rig.path("empty")).unwrap();
    assert_eq!(rig.run("fingerprint empty"), rig.shell("b3sum --no-names /dev/null"));
    rig.finish();
}
