//! Pools and streams that released versions wrote open whole, and those of later versions are refused.
//!
//! `tests/golden/N` holds archives of format version N. They are never changed or removed.

mod newer;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cenote_pool::SECTOR_BYTES;
use cenote_tests::rig::{Rig, binary, succeed};
use rustix::process::Signal;

/// What a stream does not carry.
const CATALOGUE: &str = "cenote list -Hp -t all -o name,type,guid,createtxg,compression,recordsize,quota,\
                         volsize,volblocksize,userrefs -r tank/data | LC_ALL=C sort";

struct Specimen {
    name: &'static str,
    first_devices: &'static str,
    /// Commands that move all the data.
    rearrange: &'static str,
    /// As many images as it can then lose.
    expendable: &'static [usize],
}

const SPECIMENS: [Specimen; 2] = [
    Specimen {
        name: "mirror",
        first_devices: "mirror a.img b.img",
        rearrange: "cenote pool add -s 64M tank mirror devices/{0,1}.img
            cenote pool remove -w tank mirror-0
            cenote pool add -s 64M tank log devices/2.img cache devices/3.img spare devices/4.img",
        expendable: &[0],
    },
    Specimen {
        name: "parity",
        first_devices: "mirror devices/0.img devices/1.img",
        rearrange: "cenote pool reshape -w --size 64M tank mirror-0 raidz3 devices/{2..5}.img",
        expendable: &[0, 2, 3],
    },
];

fn rig() -> Rig {
    let (mut rig, path) = (Rig::default(), std::env::var("PATH").unwrap());
    rig.set_env("PATH", &format!("{}:{path}", binary().parent().unwrap().display()));
    rig
}

fn describe(rig: &Rig) -> String {
    rig.shell(include_str!("describe.sh"))
}

fn saved(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.path(name)).unwrap()
}

#[track_caller]
fn assert_described(rig: &Rig) {
    let (found, expected) = (describe(rig), saved(rig, "files.txt"));
    assert_eq!(found.lines().zip(expected.lines()).find(|(new, old)| new != old), None);
    assert!(found == expected && found.lines().count() > 3000);
}

/// Whether the images have this text in log entries, and nowhere else.
fn is_only_logged(rig: &Rig, text: &str) -> bool {
    rig.shell(&format!("LC_ALL=C grep -obaF {text} devices/*")).lines().all(|found| {
        let [image, offset, _] = found.split(':').collect::<Vec<_>>()[..] else {
            panic!("{found}")
        };
        let (sector, mut magic) = (offset.parse::<usize>().unwrap() / SECTOR_BYTES, [0; 8]);
        let image = File::open(rig.path(image)).unwrap();
        image.read_exact_at(&mut magic, (sector * SECTOR_BYTES) as u64).unwrap();
        magic == *b"CNT-ILOG"
    })
}

/// Kills the daemon after an `fsync` of every kind of change. Returns what `kept` then holds, unless
/// a commit came first.
fn crash_after_logging(rig: &Rig, attempt: u8) -> Option<String> {
    rig.run("mount tank logged");
    rig.shell("seq 1 5000 | tee logged/kept > logged/deleted; cenote pool sync tank");
    let (text, daemon) = (blake3::hash(&[attempt]).to_string(), rig.daemon());
    fs::remove_file(rig.path("logged/deleted")).unwrap();
    let mut file = File::create(rig.path("logged/kept")).unwrap();
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).unwrap();
    daemon.stop(Signal::KILL);
    drop(file);
    rig.umount("logged");
    is_only_logged(rig, &text).then_some(text)
}

fn write(specimen: &Specimen, archive: &Path) {
    let rig = rig();
    rig.run(&format!("pool create -s 64M -m none tank {}", specimen.first_devices));
    let steps = include_str!("write.sh");
    rig.shell(&format!("rearrange() {{ {}; }}\n{steps}\nmkdir logged", specimen.rearrange));
    fs::write(rig.path("files.txt"), describe(&rig)).unwrap();
    fs::write(rig.path("catalogue.txt"), rig.shell(CATALOGUE)).unwrap();
    let logged = (0..=u8::MAX).find_map(|attempt| {
        crash_after_logging(&rig, attempt).or_else(|| {
            rig.import();
            None
        })
    });
    fs::write(rig.path("logged.txt"), logged.unwrap()).unwrap();
    let pack = "for image in devices/*; do fallocate --dig-holes $image; done
        tar --sparse --numeric-owner -cJf \"$0\" devices *.txt *.stream";
    succeed(rig.program("sh").args(["-c", pack]).arg(archive));
}

fn unpack(archive: &Path) -> Rig {
    let rig = rig();
    succeed(rig.program("tar").arg("-xf").arg(archive));
    rig
}

fn verify(specimen: &Specimen, archive: &Path) {
    for lost in [&[], specimen.expendable] {
        let rig = unpack(archive);
        assert!(is_only_logged(&rig, &saved(&rig, "logged.txt")));
        rig.check();
        lost.iter().for_each(|&image| fs::remove_file(rig.image(image)).unwrap());
        rig.import();
        assert_described(&rig);
        assert_eq!(rig.shell(CATALOGUE), saved(&rig, "catalogue.txt"));
        rig.shell("mkdir logged; cenote mount tank logged; test ! -e logged/deleted");
        assert_eq!(saved(&rig, "logged/kept"), saved(&rig, "logged.txt"));
        rig.shell("seq 1 100000 > logged/new; cenote destroy -R tank/data@v2");
        rig.run("pool scrub -w tank");
        rig.finish();
    }
    let rig = unpack(archive);
    rig.shell(
        "rm devices/*; cenote pool create -s 256M -m none tank devices/0.img
        cenote receive tank/data < full.stream; cenote receive tank/data < incremental.stream",
    );
    assert_described(&rig);
    rig.finish();
}

fn archive(folder: &Path, specimen: &Specimen) -> PathBuf {
    folder.join(format!("{}.tar.xz", specimen.name))
}

fn released(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("golden/{version}"))
}

#[test]
fn what_each_released_version_wrote_opens_whole() {
    for version in 1..=cenote_pool::FORMAT_VERSION {
        SPECIMENS.iter().for_each(|it| verify(it, &archive(&released(version), it)));
    }
}

/// `CENOTE_GOLDEN` names a folder to keep the archives in.
#[test]
fn what_this_version_writes_opens_whole() {
    let scratch = Rig::default();
    let folder = std::env::var_os("CENOTE_GOLDEN").map_or(scratch.dir().into(), PathBuf::from);
    for specimen in &SPECIMENS {
        write(specimen, &archive(&folder, specimen));
        verify(specimen, &archive(&folder, specimen));
    }
}
