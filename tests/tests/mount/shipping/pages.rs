//! The files that are shipped, read so that tests run the very commands that they hold.

use std::fs;
use std::path::Path;

use cenote_tests::rig::{Rig, binary, source};

pub fn read(path: &str) -> String {
    fs::read_to_string(source(path)).unwrap()
}

pub fn shell_blocks(text: &str) -> Vec<String> {
    text.split("```").filter_map(|part| Some(part.strip_prefix("sh\n")?.to_owned())).collect()
}

pub fn readme_block(containing: &str) -> String {
    shell_blocks(&read("README.md")).into_iter().find(|block| block.contains(containing)).unwrap()
}

/// The arguments that a systemd service gives `cenote`.
pub fn unit_command(service: &str) -> String {
    let unit = read(&format!("packaging/systemd/cenote-{service}.service"));
    unit.lines().find_map(|line| line.split_once("=/usr/bin/cenote ")).unwrap().1.to_owned()
}

/// Makes the rig look like a checkout in which the optimised build has been done, since that takes
/// minutes: `cargo run` there runs the binary under test.
pub fn imitate_checkout(rig: &mut Rig) {
    let cargo = r#"#!/bin/sh
        while [ "$1" != -- ]; do shift || exit; done
        shift; exec "$CARGO_TARGET_DIR/release/cenote" "$@""#;
    rig.set_env("CARGO_TARGET_DIR", rig.path("target").to_str().unwrap());
    rig.set_env("SOURCE", source("").to_str().unwrap());
    rig.set_env("BINARY", binary().to_str().unwrap());
    rig.shell(r#"mkdir -p bin target/release; ln -s "$BINARY" target/release/cenote"#);
    // A child of another test could hold the file open for writing, if this process wrote it.
    rig.shell(&format!("echo '{cargo}' > bin/cargo; chmod +x bin/cargo"));
    rig.shell(r#"ln -s "$SOURCE/scripts" .; cp -r "$SOURCE/docs" ."#);
    prepend_to_path(rig, &rig.path("bin"));
}

pub fn prepend_to_path(rig: &mut Rig, folder: &Path) {
    rig.set_env("PATH", &format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
}
