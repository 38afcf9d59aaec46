//! The pools that are edited.

use std::sync::{Arc, LazyLock};

use cenote_engine::{
    Allocate, Engine, Env, FileKind, Filesystem, ObjectId, Owner, Result, SetAttributes,
};
use cenote_pool::format::label::End;
use cenote_pool::format::root::Root;
use cenote_pool::format::table::Table;

use super::contents::{DISK_BYTES, RECORD_BYTES, create, populate, small_env, write};
use super::editor::{Editor, Part};
use super::headers::read_bytes;
use super::history::History;
use super::records::Records;
use crate::sim::Disks;
use crate::simulation::{Headers, Plan};

/// A pool left as by a crash: with entries in its log, and a destroy and a receive half done.
///
/// `tank` has the snapshots `old` and `new` and the bookmark `mark`, and `tank/plain` has none.
/// `tank/clone` is a clone of `old` with inodes of its own. Each holds the files that [`populate`]
/// makes, and `tank` a copy of `large` that shares its blocks.
pub struct Specimen {
    disks: Arc<Disks>,
    root: Root,
    table: Table,
}

impl Specimen {
    /// A mirror, single parity, and two plain disks, where metadata has two copies.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<[Specimen; 3]> = LazyLock::new(|| {
            [&[(1, 1)][..], &[(2, 1)], &[(1, 0), (1, 0)]]
                .map(|shapes| Specimen::build(shapes).expect("building a specimen"))
        });
        &*ALL
    }

    /// The limits that its pools were made with.
    pub fn env() -> Env {
        small_env()
    }

    /// A copy of the pool, after `edit` has been offered each of its parts.
    pub fn edited(&self, mut edit: impl FnMut(Part<'_>)) -> Arc<Disks> {
        let disks = self.disks.fork();
        let records = Records { disks: &disks, table: &self.table };
        Editor::new(records, &mut edit).pool(self.root.clone());
        disks
    }

    fn build(shapes: &[(usize, usize)]) -> Result<Self> {
        let count = shapes.iter().map(|(data, parity)| data + parity).sum();
        let disks = Disks::new(1, &vec![DISK_BYTES; count]);
        let properties = [("recordsize".to_owned(), RECORD_BYTES.to_string())];
        let (spec, owner) = (Plan::spec(shapes), Owner::default());
        live(&Engine::create(disks.clone(), Self::env(), &spec, owner, &properties)?)?;

        let headers = Headers::read(&disks, count);
        let root = headers.newest_root(&disks);
        let at = headers.geometry(0).table(End::Front, root.table.slot);
        let table = Table::decode(&read_bytes(&disks, 0, at, root.table.bytes.get() as usize))?;
        Ok(Self { disks, root, table })
    }
}

fn live(engine: &Engine) -> Result<()> {
    let note = [("user:note".to_owned(), "kept".to_owned())];
    engine.set_pool_property("cachesize", "auto")?;
    engine.record_history(Some(0), "host", "cenote pool create")?;
    engine.start_scrub()?;
    while engine.scrub_step()? {}
    for name in ["tank/plain", "tank/gone"] {
        engine.create_dataset(name, Owner::default(), &note)?;
        populate(&engine.open(name)?)?;
    }
    let files = engine.open("tank")?;
    let large = populate(&files)?;
    engine.snapshot(&["tank@old".to_owned()])?;
    let reserved = [("refreservation".to_owned(), "100000".to_owned())];
    engine.clone_snapshot("tank@old", "tank/clone", &reserved)?;
    touch_all(&engine.open("tank/clone")?, ObjectId::ROOT)?;
    for (name, offset) in [("tank@lost", 1), ("tank@new", 9000)] {
        write(&files, large, offset, name.as_bytes())?;
        engine.snapshot(&[name.to_owned()])?;
    }
    write(&files, large, 2, b"present")?;
    let copy = create(&files, ObjectId::ROOT, Some("copy"), FileKind::File)?;
    files.copy_range(large, 0, copy, 0, 2 * RECORD_BYTES as u64, false)?;
    History::save_start(engine, "tank/unfinished", &History::get().full)?;
    engine.bookmark("tank@lost", "tank#mark")?;
    engine.hold("keep", &["tank@new".to_owned()])?;
    engine.destroy_datasets(&["tank/gone".to_owned(), "tank@lost".to_owned()])?;

    let logged = create(&files, ObjectId::ROOT, Some("logged"), FileKind::File)?;
    write(&files, logged, 0, b"only in the log")?;
    files.sync()?;
    write(&files, large, 5, b"patched")?;
    let hole = Allocate::Zeros { keep_size: true };
    files.allocate(large, RECORD_BYTES as u64, RECORD_BYTES as u64, hole, false)?;
    files.unlink(ObjectId::ROOT, b"pipe")?;
    files.sync()
}

fn touch_all(files: &Filesystem, id: ObjectId) -> Result<()> {
    let touched =
        files.set_attributes(id, &SetAttributes { uid: Some(1), ..Default::default() })?;
    if touched.kind == FileKind::Directory {
        files.list(id, 0, usize::MAX)?.iter().try_for_each(|entry| touch_all(files, entry.id))?;
    }
    Ok(())
}
