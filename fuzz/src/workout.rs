//! Makes every kind of call on a pool, whatever the earlier ones answered.

use std::collections::HashSet;

use cenote_engine::{
    Allocate, DirEntry, Engine, FileKind, Filesystem, NewFile, ObjectId, Owner, RenameMode, Result,
    Seek, SendOptions, SetAttributes, WriteOptions, XattrMode,
};
use cenote_tests::model::filesystem_of;
use cenote_tests::simulation::frames;

/// More steps than this for one background job means that it never ends.
const MAX_JOB_STEPS: usize = 2000;
const READ_BYTES: usize = 40_000;

/// Every entry with its directory, parents first. Directories may form loops.
fn entries(files: &Filesystem) -> Vec<(ObjectId, DirEntry)> {
    let (mut all, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![ObjectId::ROOT]);
    while let Some(directory) = waiting.pop() {
        for entry in files.list(directory, 0, usize::MAX).unwrap_or_default() {
            waiting.extend(seen.insert(entry.id).then_some(entry.id));
            all.push((directory, entry));
        }
    }
    all
}

fn for_each_dataset(engine: &Engine, visit: impl Fn(&Filesystem)) {
    engine.datasets().iter().flat_map(|info| engine.open(&info.name)).for_each(|at| visit(&at));
}

fn finish_job(step: impl Fn() -> Result<bool>) {
    assert!((0..MAX_JOB_STEPS).any(|_| step() != Ok(true)), "a job does not end");
}

pub fn read_everything(engine: &Engine) {
    for_each_dataset(engine, |files| {
        files.usage();
        for (directory, DirEntry { id, name, attributes, .. }) in entries(files) {
            let size = attributes.map_or(0, |attributes| attributes.size);
            _ = (files.lookup(directory, &name), files.parent(id));
            _ = (files.read(id, 0, READ_BYTES), files.read(id, size / 2, 100));
            _ = (files.seek(id, 0, Seek::Hole), files.seek(id, size / 2, Seek::Data));
            if size < READ_BYTES as u64 {
                _ = files.hash(id);
            }
            for name in files.xattr_names(id).unwrap_or_default() {
                _ = files.xattr(id, &name);
            }
        }
    });
    let all = engine.datasets();
    for pair in all.windows(2) {
        _ = (engine.diff(&pair[0].name, &pair[1].name), engine.diff(&pair[1].name, &pair[0].name));
        _ = engine.send(&pair[1].name, &SendOptions::default()).and_then(frames);
    }
    _ = (engine.status(), engine.damage());
}

fn change_file(files: &Filesystem, directory: ObjectId, entry: &DirEntry) {
    let DirEntry { id, name, .. } = entry;
    let size = entry.attributes.as_ref().map_or(0, |attributes| attributes.size);
    let (kind, owner) = (FileKind::File, Owner::default());
    let file = NewFile { kind, permissions: 0o644, umask: 0, owner, device: 0, target: b"" };
    _ = files.create(*id, Some(b"made"), &file);
    _ = files.write(*id, 3, b"over", WriteOptions::default());
    _ = files.write(*id, size, b"after", WriteOptions::default());
    _ = files.copy_range(*id, 0, *id, 1 << 16, READ_BYTES as u64, false);
    _ = files.allocate(*id, 8000, 9000, Allocate::Zeros { keep_size: true }, false);
    _ = files.set_attributes(*id, &SetAttributes { size: Some(size / 2), ..Default::default() });
    _ = files.set_attributes(*id, &SetAttributes { permissions: Some(0), ..Default::default() });
    _ = files.set_xattr(*id, b"user.made", b"value", XattrMode::Either, false);
    _ = files.remove_xattr(*id, b"user.colour");
    _ = files.link(*id, directory, b"linked");
    _ = files.rename(directory, name, ObjectId::ROOT, b"medium", RenameMode::Exchange);
}

pub fn change_and_scrub(engine: &Engine) {
    _ = engine.start_scrub();
    finish_job(|| engine.scrub_step());
    _ = engine.damage();
    for_each_dataset(engine, |files| {
        entries(files).iter().for_each(|(directory, entry)| change_file(files, *directory, entry));
        _ = files.sync();
    });
    for info in engine.datasets() {
        // Twice over, so that the root dataset is no clone in the end.
        if let Some(origin) = info.origin.filter(|_| engine.promote(&info.name).is_ok()) {
            _ = engine.promote(filesystem_of(&origin));
        }
        _ = engine.rollback(&info.name, &[]);
    }
    if let Some(root) = engine.datasets().first() {
        _ = engine.snapshot(&[format!("{}@made", root.name)]);
        _ = engine.create_dataset(&format!("{}/made", root.name), Owner::default(), &[]);
    }
}

pub fn delete_and_export(engine: &Engine) {
    for_each_dataset(engine, |files| {
        for (directory, DirEntry { name, .. }) in entries(files).iter().rev() {
            _ = (files.unlink(*directory, name), files.remove_dir(*directory, name));
        }
        _ = files.release_all();
    });
    for info in engine.datasets() {
        info.holds.keys().for_each(|tag| _ = engine.release(tag, std::slice::from_ref(&info.name)));
        _ = info.resume_token.map(|_| engine.abort_receive(&info.name));
    }
    let others: Vec<_> = engine.datasets().into_iter().skip(1).map(|info| info.name).collect();
    _ = engine.destroy_datasets(&others);
    finish_job(|| engine.reclaim_step());
    _ = engine.export();
}
