//! The pools that are edited.

use std::sync::{Arc, LazyLock};

use cenote_engine::{
    Allocate, Engine, Env, FileKind, Filesystem, Limits, NewFile, ObjectId, Owner, Result,
    SetAttributes, WriteOptions, XattrMode,
};
use cenote_pool::PoolLimits;
use cenote_pool::format::label::End;
use cenote_pool::format::root::Root;
use cenote_pool::format::table::Table;
use fastrand::Rng;

use super::editor::{Editor, Part};
use super::headers::read_bytes;
use super::history::History;
use super::records::Records;
use crate::sim::{Disks, seeded_env};
use crate::simulation::{Headers, Plan};

pub(super) const DISK_BYTES: u64 = 2 << 20;
pub(super) const RECORD_BYTES: usize = 8192;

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

    /// Makes trees several levels deep out of a few files.
    pub fn env() -> Env {
        let pool = PoolLimits {
            min_device_bytes: DISK_BYTES,
            min_extent_bytes: 128 << 10,
            min_log_bytes: 64 << 10,
            space_log_records: 4,
            cache_bytes: 1 << 20,
        };
        let limits = Limits {
            pool,
            node_bytes: 768,
            inline_bytes: 100,
            min_reserve_bytes: 256 << 10,
            step_items: 24,
            ..Limits::default()
        };
        seeded_env(1, limits)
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

fn create(
    files: &Filesystem,
    directory: ObjectId,
    name: Option<&str>,
    kind: FileKind,
) -> Result<ObjectId> {
    let target: &[u8] = if kind == FileKind::Symlink { b"outer/small" } else { b"" };
    let file =
        NewFile { kind, permissions: 0o755, umask: 0, owner: Owner::default(), device: 0, target };
    Ok(files.create(directory, name.map(str::as_bytes), &file)?.id)
}

fn touch_all(files: &Filesystem, id: ObjectId) -> Result<()> {
    let touched =
        files.set_attributes(id, &SetAttributes { uid: Some(1), ..Default::default() })?;
    if touched.kind == FileKind::Directory {
        files.list(id, 0, usize::MAX)?.iter().try_for_each(|entry| touch_all(files, entry.id))?;
    }
    Ok(())
}

pub(super) fn write(files: &Filesystem, id: ObjectId, offset: usize, data: &[u8]) -> Result<()> {
    files.write(id, offset as u64, data, WriteOptions::default())
}

/// Makes `outer/inner/`, `outer/small` (inline, also named `twin`), `medium` (one record), `large`
/// (plain and compressed records, and a hole), `link`, `pipe` and an orphan. Returns `large`.
pub(super) fn populate(files: &Filesystem) -> Result<ObjectId> {
    let top = ObjectId::ROOT;
    let outer = create(files, top, Some("outer"), FileKind::Directory)?;
    create(files, outer, Some("inner"), FileKind::Directory)?;
    let small = create(files, outer, Some("small"), FileKind::File)?;
    write(files, small, 0, b"inline")?;
    files.link(small, top, b"twin")?;
    files.set_xattr(small, b"user.colour", b"teal", XattrMode::Create, false)?;
    // The version, then entries for the owner, the group, the mask and others.
    let acl = [2u32, 0x7_0001, !0, 0x5_0004, !0, 0x5_0010, !0, 0x5_0020, !0].map(u32::to_le_bytes);
    let name = b"system.posix_acl_default";
    files.set_xattr(outer, name, acl.as_flattened(), XattrMode::Create, false)?;

    let mut noise = [0; RECORD_BYTES];
    Rng::with_seed(2).fill(&mut noise);
    write(files, create(files, top, Some("medium"), FileKind::File)?, 0, &noise[..3000])?;
    let large = create(files, top, Some("large"), FileKind::File)?;
    write(files, large, 0, &noise)?;
    write(files, large, RECORD_BYTES, &[7; RECORD_BYTES])?;
    write(files, large, 3 * RECORD_BYTES, &noise[..500])?;
    create(files, top, Some("link"), FileKind::Symlink)?;
    create(files, top, Some("pipe"), FileKind::Fifo)?;
    write(files, create(files, top, None, FileKind::File)?, 0, b"unnamed")?;
    Ok(large)
}
