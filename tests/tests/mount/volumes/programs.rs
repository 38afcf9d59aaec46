//! qemu, libnbd and fio as clients.

use std::fs;
use std::os::unix::fs::FileExt;

use cenote_tests::rig::noise;
use serde_json::Value;

use super::served;

const MIB: u64 = 1 << 20;
/// Where the image has data, in MiB.
const FILLED: [(u64, u64); 3] = [(0, 1), (3, 9), (47, 1)];

#[test]
fn images_go_in_and_out_with_their_holes() {
    let rig = served("48M");
    let image = fs::File::create(rig.path("image.raw")).unwrap();
    for (start, len) in FILLED {
        image.write_all_at(&noise(start, (len * MIB) as usize), start * MIB).unwrap();
    }
    let json = |command| serde_json::from_str::<Value>(&rig.shell(command)).unwrap();
    let export = json("nbdinfo --json $URI")["exports"][0].take();
    assert_eq!(export["export-size"], 48 * MIB);
    for ability in ["flush", "fua", "trim", "zero", "fast_zero", "multi_conn"] {
        assert_eq!(export[format!("can_{ability}")], true, "{ability}");
    }
    assert!(rig.shell("nbdinfo --list $URI").contains("export=\"tank/vol\""));

    for copy in [
        "qemu-img convert -n -f raw -O raw image.raw $URI",
        "nbdcopy --connections=4 --threads=4 --flush image.raw $URI",
        "nbdcopy --request-size=33554432 --queue-size=67108864 --no-extents -S0 image.raw $URI",
    ] {
        rig.shell("qemu-io -f raw -c 'write -P 7 1000 20M' $URI");
        rig.shell(&format!("! qemu-img compare -q -f raw -F raw image.raw $URI || exit 1; {copy}"));
        rig.shell("qemu-img compare -f raw -F raw image.raw $URI");
        for (map, start, is_data) in [
            (json("qemu-img map -f raw --output=json $URI"), "start", ("data", Value::from(true))),
            (json("nbdinfo --map --json $URI"), "offset", ("type", Value::from(0))),
        ] {
            let data = map.as_array().unwrap().iter().filter(|at| at[is_data.0] == is_data.1);
            let found = data.map(|at| [start, "length"].map(|field| at[field].as_u64().unwrap()));
            let expected = FILLED.map(|(start, len)| [start * MIB, len * MIB]);
            assert_eq!(found.collect::<Vec<_>>(), expected, "{copy}");
        }
    }
    rig.reimport();
    rig.shell("nbdcopy --request-size=33554432 --queue-size=67108864 --no-extents $URI back.raw");
    rig.shell("cmp image.raw back.raw");

    assert!(rig.number("referenced", "tank/vol") > 11 * MIB);
    rig.shell("qemu-io -f raw -c 'discard 0 48M' -c 'write -P 7 0 8M' $URI");
    rig.run("pool sync tank");
    assert!(rig.number("referenced", "tank/vol") < 3 * MIB, "it is freed, and compressed");
    rig.finish();
}

#[test]
fn fio_verifies_what_several_connections_wrote() {
    let rig = served("48M");
    let fio = "fio --ioengine=nbd --uri=$URI --name=job --numjobs=3 --size=16M \
        --offset_increment=16M --iodepth=32 --rw=randwrite --bsrange=512-96k --fsync=50 \
        --verify=crc32c --verify_fatal=1";
    rig.shell(&format!("{fio} --verify_backlog=100"));
    rig.reimport();
    rig.shell(&format!("{fio} --verify_only"));
    rig.shell("qemu-io -f raw -c 'write -P 7 1M 1M' $URI");
    rig.shell(&format!("! {fio} --verify_only"));
    rig.finish();
}
