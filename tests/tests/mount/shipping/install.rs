//! Installs as the README says, on a view of this machine whose changes are thrown away.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cenote_tests::rig::{Rig, Shape, source, target_dir};
use rustix::mount::{mount_bind, mount_bind_recursive};

use super::pages::{imitate_checkout, readme_block, unit_command};
use crate::main_job::{CORPUS, with_installed};
use crate::sandbox::{cover, with_own_mounts};

/// `/run` is empty, so nothing reaches the machine's own systemd or pools.
fn on_scratch_system(rig: &Rig, test: impl FnOnce() + Send) {
    LazyLock::force(&CORPUS);
    let cargo_home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    with_own_mounts(rig, || {
        let target = File::open(target_dir()).unwrap();
        // The file may be a link into `/run`.
        let resolver = fs::read("/etc/resolv.conf").unwrap_or_default();
        cover("/run".as_ref());
        let folders = [Path::new("/usr"), Path::new("/etc"), Path::new("/var"), &cargo_home];
        for (index, folder) in folders.map(Path::display).iter().enumerate() {
            rig.shell(&format!(
                "mkdir -p /run/{index}/{{upper,work}}; mount -t overlay overlay '{folder}' \
                 -o 'lowerdir={folder},upperdir=/run/{index}/upper,workdir=/run/{index}/work'"
            ));
        }
        let real_target = format!("/proc/self/fd/{}", target.as_raw_fd());
        mount_bind_recursive(real_target, target_dir()).unwrap();
        rig.shell("rm -rf /etc/resolv.conf /var/lib/cenote; mkdir -pm 700 run /run/cenote");
        fs::write("/etc/resolv.conf", resolver).unwrap();
        // The rig ends the daemons that it finds in its own run folder.
        mount_bind(rig.path("run"), "/run/cenote").unwrap();
        test();
    });
}

#[test]
fn from_a_git_url() {
    let mut rig = Rig::default();
    rig.set_env("SOURCE", source("").to_str().unwrap());
    rig.set_env("GIT_CONFIG_GLOBAL", "/dev/null");
    rig.set_env("CARGO_INSTALL_ROOT", "/usr/local");
    // In a folder that is kept, Cargo would reuse the crates that it built from another commit.
    rig.set_env("CARGO_TARGET_DIR", rig.path("target").to_str().unwrap());
    // Optimising would take minutes.
    for (setting, value) in [("OPT_LEVEL", "0"), ("LTO", "off"), ("DEBUG", "false")] {
        rig.set_env(&format!("CARGO_PROFILE_RELEASE_{setting}"), value);
    }
    rig.shell(
        r#"git init -q checkout; cd checkout
        git --work-tree "$SOURCE" add --all
        git -c user.name=test -c user.email=test@example.com commit -qm Sources"#,
    );
    on_scratch_system(&rig, || {
        rig.shell("rm -f /usr/local/bin/cenote /usr/local/.crates*");
        rig.shell(&format!("cd checkout\n{}", readme_block("cargo install")));
        with_installed("/usr/local/bin/cenote");
    });
}

const EXAMINE: &str = r#"
    units=$(dpkg -L cenote | grep 'systemd/system/.')
    [[ $(wc -l <<<"$units") == 5 ]]
    complaints=$(systemd-analyze verify $units 2>&1) || { echo "$complaints"; exit 1; }
    if grep cenote <<<"$complaints"; then exit 1; fi
    for unit in cenote-{import,export,serve}.service cenote-scrub.timer; do
        [[ $(systemctl --root / is-enabled $unit) == enabled ]]
    done
    [[ $(man cenote-pool-create) == *"Make the image files"* ]]

    if dpkg -L cenote | grep -E 'bin/(zfs|zpool)$'; then exit 1; fi
    [[ $(PATH=/usr/lib/cenote/compat zpool list --help) == *"cenote pool list"* ]]

    zsh -n /usr/share/zsh/vendor-completions/_cenote
    [[ $(HOME=$PWD fish -c 'complete -C "cenote pool scr"') == scrub* ]]
    source /usr/share/bash-completion/completions/cenote
    COMP_WORDS=(cenote pool scr) COMP_CWORD=2
    _cenote cenote scr pool
    [[ ${COMPREPLY[*]} == scrub ]]
"#;

#[test]
fn from_the_package() {
    let mut rig = Rig::default();
    imitate_checkout(&mut rig);
    rig.set_binary("/usr/bin/cenote");
    rig.set_env("CENOTE_RUN_DIR", "");
    on_scratch_system(&rig, || {
        // Container images leave man pages out, and indexing them all is slow.
        rig.shell("rm -f /etc/dpkg/dpkg.cfg.d/* /var/lib/man-db/auto-update; dpkg --purge cenote");
        rig.shell(&readme_block("scripts/package"));
        rig.shell(EXAMINE);
        with_installed("/usr/bin/cenote");

        rig.create_pool(Shape::MIRROR, "64M");
        rig.shell("echo kept > tank/file");
        rig.run(&unit_command("export"));
        rig.shell("test ! -e tank/file; find /run/cenote -mindepth 1 -delete");
        rig.run(&unit_command("import"));

        let daemon = rig.daemon();
        rig.shell("dpkg --install target/cenote_*.deb; dpkg --purge cenote");
        assert!(!daemon.has_exited());
        rig.shell("test ! -e /usr/bin/cenote; test ! -e /var/lib/cenote; grep -q kept tank/file");
        rig.shell("target/release/cenote pool export tank");
        rig.shell("target/release/cenote pool check -d devices tank");
    });
}
