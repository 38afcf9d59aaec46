//! The manual's commands work, its links lead somewhere, and it leaves no command out.

use std::fs;

use cenote_tests::rig::{Rig, Shape, binary, source};

use super::pages::{imitate_checkout, prepend_to_path, read, shell_blocks};
use crate::sandbox::{as_nobody, give_to_nobody};

/// Built in, since an ordinary user may not be able to reach the checkout.
const GUIDE: &str = include_str!("../../../../docs/guide.md");

#[test]
fn the_readme_makes_and_uses_a_pool() {
    let mut rig = Rig::default();
    imitate_checkout(&mut rig);
    // One is running now, and the tests of installation run the other two.
    let elsewhere = ["scripts/test", "cargo install", "scripts/package"];
    let mut blocks = shell_blocks(&read("README.md"));
    blocks.retain(|block| !elsewhere.iter().any(|command| block.contains(command)));
    let output = rig.shell(&blocks.concat());
    assert!(output.contains(&rig.run("fingerprint docs")), "{output}");
    assert!(output.contains("with 0 errors"), "{output}");
    rig.run("pool check -d . tank");
}

fn follow_the_guide(rig: &Rig) {
    let output = rig.shell(&shell_blocks(GUIDE).concat());
    let promised: Vec<_> =
        GUIDE.lines().filter_map(|line| Some(line.split_once("# prints: ")?.1)).collect();
    assert!(promised.len() >= 5);
    promised.iter().fold(output.as_str(), |rest, text| {
        rest.split_once(text).unwrap_or_else(|| panic!("no '{text}' in its turn in {output}")).1
    });
    assert_eq!(rig.run("pool list -H"), "");
}

fn rig_with_cenote_on_path() -> Rig {
    let mut rig = Rig::default();
    prepend_to_path(&mut rig, binary().parent().unwrap());
    rig
}

#[test]
fn the_guide_works_for_root() {
    follow_the_guide(&rig_with_cenote_on_path());
}

#[test]
fn the_guide_works_for_an_ordinary_user() {
    let rig = rig_with_cenote_on_path();
    give_to_nobody(&rig);
    as_nobody(&rig, || follow_the_guide(&rig));
}

#[test]
fn the_reference_names_every_command() {
    let (rig, reference) = (Rig::default(), read("docs/commands.md"));
    rig.run("manpages man");
    let pages: Vec<_> = fs::read_dir(rig.path("man")).unwrap().flatten().collect();
    assert!(pages.len() > 50);
    for page in pages {
        let name = page.file_name().into_string().unwrap();
        let verb = name.trim_end_matches(".1").trim_start_matches("cenote-");
        let verb = verb.trim_start_matches("pool-").replace('-', " ");
        assert!(verb == "pool" || reference.contains(&format!("`{verb}")), "{name}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let files = fs::read_dir(source("docs")).unwrap().flatten().map(|entry| entry.path());
    let pages = files.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    for page in pages.chain(["README.md", "CHANGELOG.md"].map(source)) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}

#[test]
fn a_newcomer_who_deletes_an_image_of_a_running_pool_is_shown_the_way() {
    let rig = Rig::with_pool(Shape::MIRROR, "64M");
    assert!(!rig.run("pool status").contains("gone from this path"));
    fs::remove_file(rig.image(1)).unwrap();
    assert!(rig.run("pool status").contains("gone from this path"));
    let slip = rig.output("pool replace -s 64M tank 1.img devices/2.img");
    assert!(String::from_utf8_lossy(&slip.stderr).contains("--size SIZE"), "{slip:?}");
    rig.run("pool replace -w --size 64M tank 1.img devices/2.img");
    assert!(!rig.run("pool status").contains("gone from this path"));
    rig.finish();
}
