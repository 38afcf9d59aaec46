//! What the specimens and the streams' pools have in common: their limits and their files.

use cenote_engine::{
    Env, FileKind, Filesystem, Limits, NewFile, ObjectId, Owner, Result, WriteOptions, XattrMode,
};
use cenote_pool::PoolLimits;
use fastrand::Rng;

use crate::sim::seeded_env;

pub(super) const DISK_BYTES: u64 = 2 << 20;
pub(super) const RECORD_BYTES: usize = 8192;

/// Makes trees several levels deep out of a few files.
pub(super) fn small_env() -> Env {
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

pub(super) fn create(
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
