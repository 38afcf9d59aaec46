//! One handler for each request.
//!
//! Some are left to fuser's `ENOSYS`, which the kernel remembers:
//! - CREATE. The kernel then makes a file with MKNOD and opens it like any other, so no close is
//!   ever reported. CREATE could ask for a handle that bypasses the page cache, but that is unsafe:
//!   a direct write replaces the file's last page instead of updating it, and a reader that still
//!   holds the old page takes its padding for data.
//! - STATX. Birth times would cost a request for each file that a listing has already described.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use cenote_client::wire::INVITE;
use cenote_engine::{Attributes, FileKind, Filesystem, NewFile, Seek};
use fuser::{
    CopyFileRangeFlags, Errno, FallocateFlags, FileHandle, FileType, Forget, INodeNo, IoctlFlags,
    KernelConfig, LockOwner, Mode, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCopyFileRange,
    ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyLseek,
    ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request, SecurityContext, SetAttr, Whence,
    WriteFlags, XattrFlags,
};

use super::contents::{Contents, Read, Span};
use super::convert::{self, ABSENT, CACHE_TIME, GENERATION, id, new_file};
use super::listing::Listings;
use super::served::Served;
use super::tally::Kind;
use super::{direct, handshake, replies};
use crate::stored_hash::GET_HASH;

pub struct Server {
    served: Arc<Served>,
    contents: Contents,
    listings: Listings,
}

impl Server {
    pub fn new(served: Arc<Served>) -> Self {
        Self {
            contents: Contents::new(served.clone()),
            listings: Listings::new(served.clone()),
            served,
        }
    }

    /// For a call whose reply tells the kernel of a file in `dir`.
    fn introduce(
        &self,
        dir: INodeNo,
        find: impl Fn(&Filesystem) -> cenote_engine::Result<Attributes>,
    ) -> Result<Attributes, Errno> {
        let found =
            self.served.call(|fs| self.served.fenced.admit(fs, id(dir)).and_then(|()| find(fs)));
        let found = found.map(|file| self.served.signposts.show(file));
        found.inspect(|file| self.served.lookups.remember(file.id))
    }

    fn make(&self, dir: INodeNo, name: Option<&OsStr>, file: NewFile) -> Result<Attributes, Errno> {
        self.introduce(dir, |fs| fs.create(id(dir), name.map(OsStr::as_bytes), &file))
    }

    fn forget_all(&self, files: impl Iterator<Item = (INodeNo, u64)> + Clone) {
        // A FORGET takes no reply, and a closed mount has already released everything.
        let _ = self.served.call(|fs| {
            for (file, lookups) in files.clone() {
                let release = || self.contents.release(fs, id(file));
                self.served.lookups.forget(id(file), lookups, release);
            }
            Ok(())
        });
    }

    /// The answer after which the kernel never makes that kind of request again.
    fn never_again(&self) -> Errno {
        self.served.count_request();
        Errno::ENOSYS
    }
}

/// Requests carry no capabilities, so where the kernel does not judge privilege, the user id does.
fn is_root(request: &Request) -> bool {
    request.uid() == Some(0)
}

impl fuser::Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        handshake::negotiate(config)
    }

    fn destroy(&self) {
        self.served.close();
    }

    fn lookup(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _shift = self.served.shift(Kind::Lookup);
        match self.introduce(dir, |fs| fs.lookup(id(dir), name.as_bytes())) {
            Err(Errno::ENOENT) => reply.entry(&CACHE_TIME, &ABSENT, GENERATION),
            found => replies::entry(reply, found),
        }
    }

    fn forget(&self, _: &Request, file: INodeNo, lookups: u64) {
        let _shift = self.served.shift(Kind::Forget);
        self.forget_all(std::iter::once((file, lookups)));
    }

    fn batch_forget(&self, _: &Request, files: &[Forget]) {
        let _shift = self.served.shift(Kind::Forget);
        self.forget_all(files.iter().map(|file| (file.ino(), file.nlookup())));
    }

    fn getattr(&self, _: &Request, file: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let _shift = self.served.shift(Kind::GetAttr);
        let found = self.served.call(|fs| fs.attributes(id(file)));
        replies::attributes(reply, found.map(|file| self.served.signposts.show(file)));
    }

    fn setattr(
        &self,
        request: &Request,
        file: INodeNo,
        changes: SetAttr,
        _: Option<FileHandle>,
        drop_set_id: bool,
        reply: ReplyAttr,
    ) {
        let _shift = self.served.shift(Kind::SetAttr);
        let outcome = self.served.call(|fs| {
            let mut wanted = convert::set_attributes(&changes, drop_set_id);
            // `chown(-1, -1)` arrives with nothing to set, no flag, and no permission checked.
            if changes == SetAttr::default() {
                let now = fs.attributes(id(file))?;
                let entitled = is_root(request) || request.uid() == Some(now.owner.uid);
                wanted.drop_set_id = entitled && now.kind != FileKind::Directory;
            }
            self.contents.set_attributes(fs, id(file), &wanted)
        });
        replies::attributes(reply, outcome.map(|file| self.served.signposts.show(file)));
    }

    fn readlink(&self, _: &Request, file: INodeNo, reply: ReplyData) {
        let _shift = self.served.shift(Kind::Read);
        if let Some(target) = self.served.signposts.target(id(file)) {
            return reply.data(&target);
        }
        match self.served.call(|fs| fs.read(id(file), 0, libc::PATH_MAX as usize)) {
            Ok(target) => reply.data(&target),
            Err(errno) => reply.error(errno),
        }
    }

    fn mknod(
        &self,
        _: &Request,
        dir: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: Mode,
        umask: Mode,
        device: u32,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let _shift = self.served.shift(Kind::Create);
        let file = NewFile { device, ..new_file(kind, mode, umask, owner) };
        replies::entry(reply, self.make(dir, Some(name), file));
    }

    fn mkdir(
        &self,
        _: &Request,
        dir: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let _shift = self.served.shift(Kind::Create);
        let file = new_file(FileType::Directory, mode, umask, owner);
        replies::entry(reply, self.make(dir, Some(name), file));
    }

    fn symlink(
        &self,
        _: &Request,
        dir: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let _shift = self.served.shift(Kind::Create);
        let link = new_file(FileType::Symlink, Mode::from_bits_retain(0o777), Mode::empty(), owner);
        let link = NewFile { target: target.as_os_str().as_bytes(), ..link };
        replies::entry(reply, self.make(dir, Some(name), link));
    }

    fn tmpfile(
        &self,
        _: &Request,
        dir: INodeNo,
        mode: Mode,
        umask: Mode,
        _: OpenFlags,
        _: bool,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyCreate,
    ) {
        let _shift = self.served.shift(Kind::Create);
        let file = new_file(FileType::RegularFile, mode, umask, owner);
        replies::created(reply, self.make(dir, None, file));
    }

    fn link(&self, _: &Request, file: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _shift = self.served.shift(Kind::Create);
        let linked = self.introduce(dir, |fs| fs.link(id(file), id(dir), name.as_bytes()));
        replies::entry(reply, linked);
    }

    fn unlink(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Remove);
        replies::empty(reply, self.served.call(|fs| fs.unlink(id(dir), name.as_bytes())));
    }

    fn rmdir(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Remove);
        replies::empty(reply, self.served.call(|fs| fs.remove_dir(id(dir), name.as_bytes())));
    }

    fn rename(
        &self,
        _: &Request,
        from_dir: INodeNo,
        from: &OsStr,
        to_dir: INodeNo,
        to: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let _shift = self.served.shift(Kind::Rename);
        let renamed = self.served.call(|fs| {
            let mode = convert::rename_mode(flags)?;
            self.served.fenced.admit(fs, id(to_dir))?;
            fs.rename(id(from_dir), from.as_bytes(), id(to_dir), to.as_bytes(), mode)
        });
        replies::empty(reply, renamed);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(self.never_again());
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(self.never_again());
    }

    fn flush(&self, _: &Request, _: INodeNo, _: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        reply.error(self.never_again());
    }

    fn read(
        &self,
        _: &Request,
        file: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        caller: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let _shift = self.served.shift(Kind::Read);
        // Only a direct read names its caller. The handle's flags do not tell: a mapping of an
        // O_DIRECT handle fills the cache, and a loop device reads directly through any handle.
        self.contents.read(Read {
            id: id(file),
            offset,
            len,
            fills_cache: caller.is_none(),
            reply,
        });
    }

    fn write(
        &self,
        _: &Request,
        file: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        kind: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let _shift = self.served.shift(Kind::Write);
        self.contents.write(id(file), offset, data, kind, flags, reply);
    }

    fn fallocate(
        &self,
        request: &Request,
        file: INodeNo,
        _: FileHandle,
        offset: u64,
        len: u64,
        flags: FallocateFlags,
        reply: ReplyEmpty,
    ) {
        let _shift = self.served.shift(Kind::Write);
        let unprivileged = !is_root(request);
        replies::empty(reply, self.contents.allocate(id(file), offset, len, flags, unprivileged));
    }

    fn copy_file_range(
        &self,
        request: &Request,
        from: INodeNo,
        _: FileHandle,
        from_offset: u64,
        to: INodeNo,
        _: FileHandle,
        to_offset: u64,
        len: u64,
        _: CopyFileRangeFlags,
        reply: ReplyCopyFileRange,
    ) {
        let _shift = self.served.shift(Kind::Write);
        let target = Span { id: id(to), offset: to_offset, len };
        match self.contents.copy(id(from), from_offset, target, !is_root(request)) {
            Ok(bytes) => reply.copied(bytes),
            Err(errno) => reply.error(errno),
        }
    }

    fn lseek(
        &self,
        _: &Request,
        file: INodeNo,
        _: FileHandle,
        offset: u64,
        whence: Whence,
        reply: ReplyLseek,
    ) {
        let _shift = self.served.shift(Kind::Other);
        let target = if whence == Whence::Data { Seek::Data } else { Seek::Hole };
        match self.contents.seek(id(file), offset, target) {
            Ok(found) => reply.offset(found),
            Err(errno) => reply.error(errno),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Sync);
        self.contents.sync(reply);
    }

    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Sync);
        self.contents.sync(reply);
    }

    fn syncfs(&self, _: &Request, _: INodeNo, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Sync);
        replies::empty(reply, self.served.call(Filesystem::commit));
    }

    fn readdirplus(
        &self,
        _: &Request,
        dir: INodeNo,
        _: FileHandle,
        after: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let _shift = self.served.shift(Kind::List);
        match self.served.call(|fs| self.listings.fill(fs, id(dir), after, &mut reply)) {
            Ok(next) => {
                reply.ok();
                next.into_iter().for_each(|part| self.listings.prepare(part));
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let _shift = self.served.shift(Kind::Other);
        replies::usage(reply, self.served.call(|fs| Ok(fs.usage())));
    }

    fn getxattr(&self, _: &Request, file: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let _shift = self.served.shift(Kind::Xattr);
        replies::xattr(reply, room, self.served.call(|fs| fs.xattr(id(file), name.as_bytes())));
    }

    fn listxattr(&self, request: &Request, file: INodeNo, room: u32, reply: ReplyXattr) {
        let _shift = self.served.shift(Kind::Xattr);
        let listed = self.served.call(|fs| fs.xattr_names(id(file))).map(|names| {
            // The kernel guards the values of trusted attributes, but not their names.
            let visible = |name: &Vec<u8>| is_root(request) || !name.starts_with(b"trusted.");
            names.into_iter().filter(visible).flat_map(|name| name.into_iter().chain([0])).collect()
        });
        replies::xattr(reply, room, listed);
    }

    fn setxattr(
        &self,
        _: &Request,
        file: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
        _: u32,
        drop_setgid: bool,
        reply: ReplyEmpty,
    ) {
        let _shift = self.served.shift(Kind::Xattr);
        let set = self.served.call(|fs| {
            fs.set_xattr(id(file), name.as_bytes(), value, convert::xattr_mode(flags)?, drop_setgid)
        });
        replies::empty(reply, set);
    }

    fn removexattr(&self, _: &Request, file: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _shift = self.served.shift(Kind::Xattr);
        replies::empty(reply, self.served.call(|fs| fs.remove_xattr(id(file), name.as_bytes())));
    }

    /// The kernel asks every time, and `isatty` is part of opening a file in many languages.
    fn ioctl(
        &self,
        request: &Request,
        file: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        command: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        if command == GET_HASH {
            let _shift = self.served.shift(Kind::Other);
            return self.contents.hash(id(file), reply);
        } else if command == INVITE {
            let _shift = self.served.shift(Kind::Other);
            return direct::invite(&self.served, request, id(file), reply);
        }
        self.served.count_request();
        reply.error(Errno::ENOTTY);
    }
}
