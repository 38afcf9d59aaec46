//! Real files go in, devices are damaged and lost, and every byte comes back.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::LazyLock;

use cenote_tests::rig::{
    LoopDevice, Rig, Shape, assert_same_tree, copy_tree, is_long, noise, overwrite, source,
    target_dir,
};

use crate::sandbox::{as_nobody, give_to_nobody, without_io_uring};

const GATHER: &str = r#"
    mkdir -p corpus/checkout; cp "$WEIGHTS" corpus; cd corpus
    (cd /usr; find share -type f -o -type l | sort | sed -n "1,${FILES}p" | tar cT -) | tar x
    cp -r "$WORKSPACE"/{pool,engine,tools} checkout
    git -C checkout init -q; git -C checkout add .
    git -C checkout -c user.name=test -c user.email=test@example.com commit -qm Sources
    chmod -R a+rX,u+w .
"#;

/// Part of `/usr/share`, a git checkout and a model's weights, gathered once.
/// `CENOTE_LONG=1` takes all of `/usr/share`, where the default is its first thousand files.
pub static CORPUS: LazyLock<PathBuf> = LazyLock::new(|| {
    let corpus = target_dir().join(if is_long() { "corpus-long" } else { "corpus" });
    if !corpus.exists() {
        let mut rig = Rig::default();
        rig.set_env("WORKSPACE", source("").to_str().unwrap());
        rig.set_env("FILES", if is_long() { "$" } else { "1000" });
        rig.set_env("GIT_CONFIG_GLOBAL", "/dev/null");
        rig.set_env(
            "WEIGHTS",
            &rig.download_weights(target_dir().join("models").to_str().unwrap()),
        );
        rig.shell(GATHER);
        fs::rename(rig.path("corpus"), &corpus).unwrap();
    }
    corpus
});

const CHANGE: &str = "
    dd if=model.safetensors of=model.safetensors bs=70001 skip=3 seek=500 count=40 conv=notrunc
    truncate -s -1000001 model.safetensors
    rm -r checkout/engine; mv checkout/pool checkout/renamed
    find checkout/tools -name '*.rs' -exec sed -i s/pool/lake/ {} +
";

fn device_bytes() -> u64 {
    if is_long() { 4 << 30 } else { 192 << 20 }
}

/// Damages as many devices as the shape can lose, scrubs, and then loses as many others.
fn main_job(rig: &Rig, shape: Shape, backend: Option<&str>) {
    rig.create_pool(shape, &device_bytes().to_string());
    if let Some(backend) = backend {
        assert_eq!(rig.run("pool get -H -o value backend tank"), backend);
    }
    rig.run("create tank/data");
    for copy in ["tank/data/.", "expected"] {
        copy_tree(&CORPUS, &rig.path(copy));
    }
    rig.run("snapshot tank/data@v1");
    rig.shell(&format!("for copy in tank/data expected; do (cd $copy; {CHANGE}); done"));
    rig.export();

    for device in 0..shape.tolerance {
        for start in (0..device_bytes().min(1 << 30) - (1 << 20)).step_by(1 << 20) {
            overwrite(&rig.image(device), start..start + 100_000);
        }
    }
    rig.import();
    assert!(rig.run("pool scrub -w tank").contains("with 0 errors"));
    let status = rig.status();
    assert!(status["scan_stats"]["processed"].as_u64().unwrap() > 0, "{status:#}");
    for device in 0..shape.devices {
        let errors = rig.member(device)["checksum_errors"].as_u64().unwrap();
        assert_eq!(errors > 0, device < shape.tolerance, "device {device}: {status:#}");
    }
    rig.finish();

    for device in shape.tolerance..2 * shape.tolerance {
        fs::remove_file(rig.image(device)).unwrap();
    }
    rig.import();
    assert_eq!(rig.status()["state"], "DEGRADED");
    rig.run("mount tank/data@v1 v1");
    assert_same_tree(&CORPUS, &rig.path("v1"));
    assert_same_tree(&rig.path("expected"), &rig.path("tank/data"));
    rig.finish();
}

/// As root, and then as an ordinary user.
pub fn with_installed(binary: &str) {
    let [mut first, mut second] = [Rig::default(), Rig::default()];
    first.set_binary(binary);
    main_job(&first, Shape::MIRROR, None);
    second.set_binary(binary);
    give_to_nobody(&second);
    as_nobody(&second, || main_job(&second, Shape::MIRROR, None));
}

#[test]
fn on_a_mirror() {
    main_job(&Rig::default(), Shape::MIRROR, None);
}

#[test]
fn on_raidz1() {
    main_job(&Rig::default(), Shape::RAIDZ1, None);
}

#[test]
fn on_raidz2() {
    main_job(&Rig::default(), Shape::RAIDZ2, None);
}

#[test]
fn on_raidz3() {
    main_job(&Rig::default(), Shape::RAIDZ3, None);
}

#[test]
fn on_block_devices() {
    let rig = Rig::default();
    let _disks = [0, 1].map(|index| {
        let disk = LoopDevice::new(&rig.path(format!("backing-{index}")), device_bytes());
        symlink(disk.path(), rig.image(index)).unwrap();
        disk
    });
    main_job(&rig, Shape::MIRROR, None);
}

#[test]
fn with_io_uring_refused() {
    let rig = Rig::default();
    without_io_uring(|| main_job(&rig, Shape::MIRROR, Some("pread")));
}

#[test]
fn as_an_ordinary_user() {
    let rig = Rig::default();
    LazyLock::force(&CORPUS);
    give_to_nobody(&rig);
    as_nobody(&rig, || main_job(&rig, Shape::MIRROR, None));
}

#[test]
fn small_files_on_4_plus_2_take_little_more_than_their_parity() {
    const FILES: u64 = 8000;
    let rig = Rig::with_pool(Shape::RAIDZ2, "128M");
    for index in 0..FILES {
        let dir = rig.path(format!("tank/class-{}", index / 500));
        if index % 500 == 0 {
            fs::create_dir(&dir).unwrap();
        }
        fs::write(dir.join(format!("sample-{index}.jpg")), noise(index, 8192)).unwrap();
    }
    rig.run("pool sync tank");
    let ratio = rig.pool_number("allocated") as f64 / (FILES * 8192) as f64;
    println!("raw space is {ratio:.3} times the files' size");
    assert!((1.5..=1.75).contains(&ratio), "{ratio}");
    rig.finish();
}
