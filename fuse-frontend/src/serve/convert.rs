//! The engine's values in FUSE's terms, and back.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cenote_engine::{
    Allocate, Attributes, Error, FileKind, NewFile, ObjectId, Owner, PoolError, RenameMode,
    SetAttributes, SetTime, Timestamp, XattrMode,
};
use fuser::{
    Errno, FallocateFlags, FileAttr, FileType, Generation, INodeNo, Mode, RenameFlags, SetAttr,
    TimeOrNow, XattrFlags,
};

/// How long the kernel may keep names and attributes. It sees every change, so for ever would do.
pub const CACHE_TIME: Duration = Duration::from_secs(365 * 24 * 3600);
/// Ids are never reused, so they need no generation.
pub const GENERATION: Generation = Generation(0);
/// Programs size their buffers by `st_blksize`, and allocate one for every file they open.
const MAX_PREFERRED_IO_BYTES: u32 = 64 << 10;

/// As the answer to a lookup, this tells the kernel to remember that the name is absent.
pub const ABSENT: FileAttr = FileAttr {
    ino: INodeNo(0),
    size: 0,
    blocks: 0,
    atime: UNIX_EPOCH,
    mtime: UNIX_EPOCH,
    ctime: UNIX_EPOCH,
    crtime: UNIX_EPOCH,
    kind: FileType::RegularFile,
    perm: 0,
    nlink: 0,
    uid: 0,
    gid: 0,
    rdev: 0,
    blksize: 0,
    flags: 0,
};

const _: () = assert!(ObjectId::ROOT.0 == INodeNo::ROOT.0);

pub fn id(inode: INodeNo) -> ObjectId {
    ObjectId(inode.0)
}

pub fn errno(error: Error) -> Errno {
    match error {
        Error::Pool(PoolError::NoSpace) => Errno::ENOSPC,
        Error::Pool(PoolError::ReadOnly) | Error::ReadOnly => Errno::EROFS,
        Error::QuotaExceeded => Errno::EDQUOT,
        Error::Pool(_) | Error::BadStream(_) => Errno::EIO,
        Error::NotFound | Error::NoDataset | Error::NoParent => Errno::ENOENT,
        Error::Exists | Error::DatasetExists => Errno::EEXIST,
        Error::NotDirectory => Errno::ENOTDIR,
        Error::IsDirectory => Errno::EISDIR,
        Error::NotEmpty | Error::HasChildren => Errno::ENOTEMPTY,
        Error::NameTooLong => Errno::ENAMETOOLONG,
        Error::FileTooLarge => Errno::EFBIG,
        Error::TooManyLinks => Errno::EMLINK,
        Error::NotPermitted => Errno::EPERM,
        Error::Invalid | Error::Rejected(_) => Errno::EINVAL,
        Error::NoAttribute => Errno::ENODATA,
        Error::AttributeTooLarge => Errno::E2BIG,
        Error::Unsupported => Errno::EOPNOTSUPP,
        Error::Busy
        | Error::HasClones(_)
        | Error::HasLater(_)
        | Error::Held(_)
        | Error::Incomplete => Errno::EBUSY,
    }
}

pub fn file_attr(attributes: &Attributes) -> FileAttr {
    FileAttr {
        ino: INodeNo(attributes.id.0),
        size: attributes.size,
        blocks: attributes.filled_bytes.div_ceil(512),
        atime: system_time(attributes.accessed),
        mtime: system_time(attributes.modified),
        ctime: system_time(attributes.changed),
        crtime: system_time(attributes.created),
        kind: file_type(attributes.kind),
        perm: attributes.permissions,
        nlink: attributes.links,
        uid: attributes.owner.uid,
        gid: attributes.owner.gid,
        rdev: attributes.device,
        blksize: attributes.record_bytes.clamp(4096, MAX_PREFERRED_IO_BYTES),
        flags: 0,
    }
}

pub fn file_type(kind: FileKind) -> FileType {
    match kind {
        FileKind::Fifo => FileType::NamedPipe,
        FileKind::CharDevice => FileType::CharDevice,
        FileKind::Directory => FileType::Directory,
        FileKind::BlockDevice => FileType::BlockDevice,
        FileKind::File => FileType::RegularFile,
        FileKind::Symlink => FileType::Symlink,
        FileKind::Socket => FileType::Socket,
    }
}

pub fn new_file(kind: FileType, mode: Mode, umask: Mode, owner: fuser::Owner) -> NewFile<'static> {
    NewFile {
        kind: match kind {
            FileType::NamedPipe => FileKind::Fifo,
            FileType::CharDevice => FileKind::CharDevice,
            FileType::Directory => FileKind::Directory,
            FileType::BlockDevice => FileKind::BlockDevice,
            FileType::RegularFile => FileKind::File,
            FileType::Symlink => FileKind::Symlink,
            FileType::Socket => FileKind::Socket,
        },
        permissions: mode.bits(),
        umask: umask.bits(),
        owner: Owner { uid: owner.uid, gid: owner.gid },
        device: 0,
        target: &[],
    }
}

pub fn set_attributes(changes: &SetAttr, drop_set_id: bool) -> SetAttributes {
    let set_time = |time| match time {
        TimeOrNow::Now => SetTime::Now,
        TimeOrNow::SpecificTime(time) => SetTime::To(timestamp(time)),
    };
    SetAttributes {
        permissions: changes.mode.map(|mode| mode.bits()),
        uid: changes.uid,
        gid: changes.gid,
        size: changes.size,
        accessed: changes.atime.map(set_time),
        modified: changes.mtime.map(set_time),
        drop_set_id,
    }
}

pub fn rename_mode(flags: RenameFlags) -> Result<RenameMode, Error> {
    match flags {
        RenameFlags::RENAME_NOREPLACE => Ok(RenameMode::NoReplace),
        RenameFlags::RENAME_EXCHANGE => Ok(RenameMode::Exchange),
        _ if flags.is_empty() => Ok(RenameMode::Replace),
        _ => Err(Error::Invalid),
    }
}

pub fn xattr_mode(flags: XattrFlags) -> Result<XattrMode, Error> {
    match flags {
        XattrFlags::XATTR_CREATE => Ok(XattrMode::Create),
        XattrFlags::XATTR_REPLACE => Ok(XattrMode::Replace),
        _ if flags.is_empty() => Ok(XattrMode::Either),
        _ => Err(Error::Invalid),
    }
}

pub fn allocate_mode(flags: FallocateFlags) -> Result<Allocate, Error> {
    let keep_size = flags.contains(FallocateFlags::FALLOC_FL_KEEP_SIZE);
    match flags - FallocateFlags::FALLOC_FL_KEEP_SIZE {
        FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_ZERO_RANGE => {
            Ok(Allocate::Zeros { keep_size })
        }
        rest if rest.is_empty() => Ok(Allocate::Space { keep_size }),
        _ => Err(Error::Unsupported),
    }
}

fn system_time(time: Timestamp) -> SystemTime {
    let whole = Duration::from_secs(time.seconds.unsigned_abs());
    let second = if time.seconds < 0 { UNIX_EPOCH - whole } else { UNIX_EPOCH + whole };
    second + Duration::from_nanos(time.nanoseconds.min(999_999_999).into())
}

fn timestamp(time: SystemTime) -> Timestamp {
    const SECOND: i128 = 1_000_000_000;
    let nanoseconds = match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Timestamp {
        seconds: nanoseconds.div_euclid(SECOND) as i64,
        nanoseconds: nanoseconds.rem_euclid(SECOND) as u32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_survives_the_round_trip() {
        for seconds in [i64::MIN, -86_400, -1, 0, 1, 1 << 33, i64::MAX] {
            for nanoseconds in [0, 1, 999_999_999] {
                let time = Timestamp { seconds, nanoseconds };
                assert_eq!(timestamp(system_time(time)), time);
            }
        }
    }
}
