//! Real programs on a mount. Results are read after an import, so that no cache can supply them.

use std::{fs, thread};

use cenote_tests::rig::{Rig, Shape, assert_same_tree, noise, source, succeed};

/// A pool, and beside it a folder `source` with this project's code in it.
fn rig_with_source() -> Rig {
    let mut rig = Rig::with_pool(Shape::RAIDZ1, "256M");
    rig.set_env("WORKSPACE", source("").to_str().unwrap());
    rig.shell(r#"mkdir source; cp -r "$WORKSPACE"/{engine,pool,fuse-frontend} source"#);
    fs::write(rig.path("source/weights"), noise(1, 3_000_000)).unwrap();
    rig
}

#[test]
fn git() {
    let mut rig = rig_with_source();
    rig.set_env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in [("NAME", "a"), ("EMAIL", "a@example.com"), ("DATE", "1700000000 Z")]
        {
            rig.set_env(&format!("GIT_{role}_{field}"), value);
        }
    }
    let history = "
        git init -qb main; git add .; git commit -qm first
        git checkout -qb side; git mv engine moved; git rm -qr pool; ln -s weights link
        git add .; git commit -qm second
        git checkout -q main; echo more >> weights; git commit -qam third
        git merge -q --no-edit side; git gc -q";
    rig.shell(&format!(
        "cp -r source tank/repo; for dir in source tank/repo; do (cd $dir; {history}); done"
    ));
    rig.reimport();
    let state = "git fsck --strict; git status --porcelain; git rev-parse HEAD";
    let [expected, found] =
        ["source", "tank/repo"].map(|dir| rig.shell(&format!("cd {dir}; {state}")));
    assert_eq!(found, expected);
    rig.shell("git clone -q tank/repo tank/clone; rm -r source/.git tank/clone/.git");
    assert_same_tree(&rig.path("source"), &rig.path("tank/clone"));
    rig.finish();
}

/// Without the window of -1, rsync leaves a time alone if its whole seconds already match.
#[test]
fn tar_and_rsync() {
    let rig = rig_with_source();
    rig.shell(
        "cd source; ln weights pool/hard; ln -s ../weights engine/soft; mkfifo pipe
        mknod null c 1 3; truncate -s 20M sparse; echo end >> sparse; chown -hR 7:8 engine
        chmod 2750 pool; chmod 4711 sparse; touch -d '1999-01-02 03:04:05.123456789' weights
        setfattr -n user.origin -v lab weights; setfattr -n trusted.mark -v 1 pool
        setfacl -m u:9:r weights; setfacl -m d:g:9:rx engine; cd ..
        options=(--format=posix --sparse --acls --xattrs --xattrs-include='*' --numeric-owner)
        tar ${options[@]} -cf tank/all.tar source
        mkdir tank/tar; tar ${options[@]} -xpf tank/all.tar -C tank/tar --strip-components=1
        rsync -aHAXS --modify-window=-1 source/ tank/rsync",
    );
    rig.reimport();
    rig.shell("rsync -aHAX --modify-window=-1 tank/rsync/ back");
    let describe = |dir: &str| {
        let each = "find . -mindepth 1 -print0 | sort -z | xargs -0";
        let links = "find . -type f -links +1 | sort";
        let stat = "stat -c '%N %f %u %g %y %t %T'";
        rig.shell(&format!("cd {dir}; {each} {stat}; {each} getfattr -hd -m - -e hex; {links}"))
    };
    for copy in ["tank/tar", "tank/rsync", "back"] {
        assert_same_tree(&rig.path("source"), &rig.path(copy));
        assert_eq!(describe(copy), describe("source"), "{copy}");
    }
    rig.finish();
}

#[test]
fn python_venv() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let make = |dir| rig.python(["-m", "venv", "--copies", dir]);
    thread::scope(|scope| {
        scope.spawn(|| make("host"));
        make("tank/venv");
    });
    rig.reimport();
    let packages = |dir| rig.shell(&format!("{dir}/bin/pip list --disable-pip-version-check"));
    assert_eq!(packages("tank/venv"), packages("host"));
    // Both kinds of file that are left out hold the environment's own path.
    rig.shell("diff -r -x __pycache__ -x RECORD host/lib tank/venv/lib");
    rig.finish();
}

fn database(kind: &str) {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    rig.python_script("databases", &[kind, "fill", "tank/db"]);
    rig.reimport();
    assert_eq!(rig.python_script("databases", &[kind, "dump", "tank/db"]), "400 values");
    rig.finish();
}

#[test]
fn sqlite_in_wal_mode_from_several_processes() {
    database("sqlite");
}

#[test]
fn lmdb_from_several_processes() {
    database("lmdb");
}

#[test]
fn hugging_face_cache_and_safetensors() {
    let rig = Rig::with_pool(Shape::MIRROR, "512M");
    let weights = rig.download_weights("tank/hub");
    rig.python_script("models", &["resave", &weights, "tank/tuned.safetensors"]);
    rig.reimport();
    // The hub names a large file by its SHA-256.
    let blob = fs::read_link(rig.path(&weights)).unwrap();
    let sum = succeed(rig.program("sha256sum").arg(&weights));
    assert_eq!(blob.file_name().unwrap(), &sum[..64]);
    fs::copy(rig.path(&weights), rig.path("base.safetensors")).unwrap();
    rig.python_script("models", &["resave", "base.safetensors", "tuned.safetensors"]);
    rig.shell("cmp tuned.safetensors tank/tuned.safetensors");
    rig.finish();
}

#[test]
fn cargo_build() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let manifest = |name| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    let files = [
        ("Cargo.toml", manifest("app") + "[workspace]\n[dependencies]\nsix = { path = 'six' }"),
        ("build.rs", r#"fn main() { println!("cargo::rustc-env=BUILT=7"); }"#.into()),
        ("src/main.rs", r#"fn main() { println!("{} {}", env!("BUILT"), six::six!()); }"#.into()),
        ("six/Cargo.toml", manifest("six") + "[lib]\nproc-macro = true"),
        (
            "six/src/lib.rs",
            r#"use proc_macro::TokenStream;
            #[proc_macro] pub fn six(_: TokenStream) -> TokenStream { "6".parse().unwrap() }"#
                .into(),
        ),
    ];
    rig.shell("mkdir -p tank/src tank/six/src");
    for (name, text) in files {
        fs::write(rig.path("tank").join(name), text).unwrap();
    }
    let run = || rig.shell("cd tank; cargo run --offline --color never --target-dir target 2>&1");
    assert!(run().ends_with("\n7 6"));
    rig.reimport();
    let again = run();
    assert!(again.ends_with("\n7 6") && !again.contains("Compiling"), "{again}");
    rig.shell("sed -i 's/BUILT=7/BUILT=8/' tank/build.rs");
    assert!(run().ends_with("\n8 6"));
    rig.finish();
}
