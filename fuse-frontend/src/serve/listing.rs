//! Lists a directory with its files' attributes, so that `ls -l` needs no request for each.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cenote_engine::{DirEntry, Filesystem, ObjectId, Result};
use fuser::{FileType, INodeNo, ReplyDirectoryPlus};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::convert::{CACHE_TIME, GENERATION, file_attr, file_type};
use super::served::Served;

/// What an entry with a name of 9 to 16 bytes takes in a reply.
const TYPICAL_ENTRY_BYTES: usize = 168;
const MAX_REMEMBERED: usize = 4096;
/// Directories that are being listed at once, or were left half listed.
const MAX_AHEAD: usize = 32;
const DOT_COOKIE: u64 = 1;
const DOT_DOT_COOKIE: u64 = 2;

pub struct Listings {
    served: Arc<Served>,
    /// For each directory, the cookie at which its latest listing ends.
    ends: Mutex<FxHashMap<ObjectId, u64>>,
    ahead: Mutex<FxHashMap<ObjectId, Ahead>>,
}

/// The part of a listing that the next request will ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    dir: ObjectId,
    after: u64,
    limit: usize,
}

/// Entries found while the kernel worked through those before them, which takes it far longer.
struct Ahead {
    part: Part,
    /// They hold only while the dataset's count of operations stands at this.
    operations: u64,
    entries: Vec<DirEntry>,
}

impl Listings {
    pub fn new(served: Arc<Served>) -> Self {
        Self { served, ends: Mutex::default(), ahead: Mutex::default() }
    }

    /// For a thread that has replied already.
    pub fn prepare(&self, part: Part) {
        self.served.in_background(|filesystem| {
            let operations = filesystem.operations();
            let entries = filesystem.list(part.dir, part.after, part.limit)?;
            let mut ahead = self.ahead.lock();
            if ahead.len() >= MAX_AHEAD {
                ahead.clear();
            }
            ahead.insert(part.dir, Ahead { part, operations, entries });
            Ok(())
        });
    }

    fn entries(&self, filesystem: &Filesystem, part: Part) -> Result<Vec<DirEntry>> {
        let ahead = self.ahead.lock().remove(&part.dir);
        match ahead.filter(|it| it.part == part && it.operations == filesystem.operations()) {
            Some(ahead) => Ok(ahead.entries),
            None => filesystem.list(part.dir, part.after, part.limit),
        }
    }

    /// Adds the entries that follow the cookie `after`, for as long as they fit. Returns the part
    /// that comes next, if there may be one.
    pub fn fill(
        &self,
        filesystem: &Filesystem,
        dir: ObjectId,
        after: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<Option<Part>> {
        self.served.fenced.admit(filesystem, dir)?;
        let end = self.end(filesystem, dir, after);
        let limit = reply.remaining_capacity().div_ceil(TYPICAL_ENTRY_BYTES);
        let mut part = Part { dir, after, limit };
        let entries = self.entries(filesystem, part)?;
        let has_more = entries.len() == limit;
        // The kernel's buffer is at least a page, so these two always fit.
        if after < DOT_DOT_COOKIE {
            let dots = [(DOT_COOKIE, dir, "."), (DOT_DOT_COOKIE, filesystem.parent(dir)?, "..")];
            for (cookie, id, name) in dots.into_iter().filter(|dot| dot.0 > after) {
                reply.add_without_attr(INodeNo(id.0), cookie, FileType::Directory, name);
            }
        }
        for mut entry in entries.into_iter().take_while(|entry| entry.cookie < end) {
            entry.attributes = entry.attributes.map(|file| self.served.signposts.show(file));
            let (cookie, name) = (entry.cookie, OsStr::from_bytes(&entry.name));
            let full = match &entry.attributes {
                Some(known) => reply.add(cookie, name, &CACHE_TIME, &file_attr(known), GENERATION),
                // A damaged file is still listed; looking it up gives the error.
                None => {
                    reply.add_without_attr(INodeNo(entry.id.0), cookie, file_type(entry.kind), name)
                }
            };
            if full {
                return Ok(Some(part));
            }
            part.after = cookie;
            if entry.attributes.is_some() {
                self.served.lookups.remember(entry.id);
            }
        }
        Ok(has_more.then_some(part))
    }

    /// New names sort last, so a loop that makes a file for each one it lists would never finish
    /// unless the listing ended where the directory did when it began. The kernel does not say
    /// which listing a request belongs to, but an end that is too late loses nothing.
    fn end(&self, filesystem: &Filesystem, dir: ObjectId, after: u64) -> u64 {
        if self.served.read_only {
            return u64::MAX;
        }
        let mut ends = self.ends.lock();
        if ends.len() >= MAX_REMEMBERED {
            ends.clear();
        }
        if after == 0 {
            ends.remove(&dir);
        }
        *ends.entry(dir).or_insert_with(|| filesystem.next_cookie(dir))
    }
}
