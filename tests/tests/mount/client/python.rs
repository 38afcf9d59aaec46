//! The Python package's own tests, and the guide's example, on real mounts.

use std::fs;
use std::process::Command;

use cenote_tests::rig::{Rig, Shape, binary, noise, source, succeed, target_dir};

/// The Python that `scripts/install-client` makes.
fn python(rig: &Rig) -> Command {
    let mut command = rig.program(target_dir().join("torch/bin/python"));
    command.env("CENOTE_BIN", binary()).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("OMP_NUM_THREADS", "1");
    command
}

#[test]
fn the_reader() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    succeed(python(&rig).arg(source("client/python/tests/test_reader.py")));
    rig.finish();
}

#[test]
fn the_dataset_and_the_model_loader() {
    let rig = Rig::with_pool(Shape::MIRROR, "256M");
    let weights = rig.download_weights("tank/hub");
    succeed(python(&rig).arg(source("client/python/tests/test_torch.py")).arg(weights));
    rig.finish();
}

#[test]
fn the_guides_example_learns_and_restores() {
    let rig = Rig::with_pool(Shape::MIRROR, "128M");
    for (class, channel) in [("red", 0), ("blue", 2)] {
        fs::create_dir_all(rig.path("photos").join(class)).unwrap();
        for index in 0..40 {
            let mut pixels = noise(index, 3 * 40 * 40);
            pixels.chunks_mut(3).for_each(|pixel| pixel[channel] = 255);
            let image = [&b"P6 40 40 255\n"[..], &pixels].concat();
            fs::write(rig.path(format!("photos/{class}/{index}.ppm")), image).unwrap();
        }
    }
    let guide = fs::read_to_string(source("docs/training.md")).unwrap();
    let (_, example) = guide.split_once("## A whole run").unwrap();
    let script = example.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    std::os::unix::fs::symlink(source("client"), rig.path("client")).unwrap();
    let programs = [binary().with_file_name(""), target_dir().join("torch/bin")];
    let path = programs.map(|folder| folder.display().to_string()).join(":");
    let output = rig.shell(&format!("export PATH='{path}':$PATH OMP_NUM_THREADS=1\n{script}"));

    assert!(output.contains(&rig.run("fingerprint photos")), "{output}");
    assert!(output.contains("restored: True"), "{output}");
    let losses: Vec<f64> =
        output.lines().filter_map(|line| line.strip_prefix("loss ")?.parse().ok()).collect();
    assert!(losses.len() == 20 && losses[19] < losses[0] / 2.0, "{output}");
    rig.finish();
}
