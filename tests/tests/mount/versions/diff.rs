//! `diff`, whose lines scripts parse.

use super::*;

/// The lines in sorted order, with the mount point as `~`.
fn diff(rig: &Rig, arguments: &str) -> String {
    let printed = rig.run(&format!("diff {arguments}"));
    let printed = printed.replace(rig.path("tank/data").to_str().unwrap(), "~");
    let mut lines: Vec<_> = printed.lines().collect();
    lines.sort_unstable();
    lines.join("\n")
}

#[test]
fn each_kind_of_change_is_spelled_as_openzfs_does() {
    let rig = one_pool();
    rig.shell(
        r"cd tank/data; mkdir quiet moved; touch quiet/same quiet/edited moved/inside gone linked
          zfs snapshot tank/data@v1
          echo more >> quiet/edited; rm gone; mv moved elsewhere; ln linked second
          ln -s target $'a b\\\né'",
    );
    let expected = "+\t~/a\\0040b\\0134\\0012\\0303\\0251\n-\t~/gone\nM\t~/\nM\t~/linked\t(+1)\n\
                    M\t~/quiet/edited\nR\t~/moved -> ~/elsewhere";
    assert_eq!(diff(&rig, "tank/data@v1"), expected);
    rig.run("snapshot tank/data@v2");
    for operands in ["tank/data@v1 tank/data@v2", "@v1 tank/data", "tank/data@v1 @v2"] {
        assert_eq!(diff(&rig, operands), expected);
    }
    assert_eq!(diff(&rig, "tank/data@v2"), "");
    assert_eq!(
        diff(&rig, "-FHh tank/data@v1"),
        "+\t@\t~/a b\\\\x0aé\n-\tF\t~/gone\nM\t/\t~/\nM\tF\t~/linked\t(+1)\n\
         M\tF\t~/quiet/edited\nR\t/\t~/moved\t~/elsewhere"
    );
    let changed = rig.shell("stat -c %.9Z tank/data/quiet/edited");
    assert!(diff(&rig, "-t tank/data@v1").contains(&format!("{changed}\tM\t~/quiet/edited")));

    rig.shell("zfs clone tank/data@v2 tank/try; echo tried >> tank/try/quiet/same");
    let line = format!("M\t{}", rig.path("tank/try/quiet/same").display());
    assert_eq!(diff(&rig, "tank/data@v2 tank/try"), line);
    rig.finish();
}

#[test]
fn diff_and_send_cost_what_the_change_does() {
    let rig = two_pools();
    rig.shell(
        "cd tank/data; for dir in $(seq 10); do mkdir $dir; seq 1000 | split -l1 -a3 - $dir/; done
         head -c 30M /dev/urandom > large; zfs snapshot tank/data@v1
         for dir in $(seq 10); do echo changed >> $dir/aaa; done; zfs snapshot tank/data@v2",
    );
    rig.reimport();
    let before = rig.device_bytes().0;
    assert_eq!(diff(&rig, "tank/data@v1 @v2").lines().count(), 10);
    let stream = rig.output("send -i @v1 tank/data@v2").stdout;
    assert!((100..8 * KIB).contains(&stream.len()), "{}", stream.len());
    let read = rig.device_bytes().0 - before;
    assert!(read < 2 * MIB as u64, "{read}");
    finish_both(&rig);
}
