//! Lists a directory with its files' attributes, so that `ls -l` needs no request for each.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cenote_engine::{Filesystem, ObjectId, Result};
use fuser::{FileType, INodeNo, ReplyDirectoryPlus};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::convert::{CACHE_TIME, GENERATION, file_attr, file_type};
use super::served::Served;

/// What an entry with a name of 9 to 16 bytes takes in a reply.
const TYPICAL_ENTRY_BYTES: usize = 168;
const MAX_REMEMBERED: usize = 4096;
const DOT_COOKIE: u64 = 1;
const DOT_DOT_COOKIE: u64 = 2;

pub struct Listings {
    served: Arc<Served>,
    /// For each directory, the cookie at which its latest listing ends.
    ends: Mutex<FxHashMap<ObjectId, u64>>,
}

impl Listings {
    pub fn new(served: Arc<Served>) -> Self {
        Self { served, ends: Mutex::default() }
    }

    /// Adds the entries that follow the cookie `after`, for as long as they fit.
    pub fn fill(
        &self,
        filesystem: &Filesystem,
        dir: ObjectId,
        after: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        self.served.fenced.admit(filesystem, dir)?;
        let end = self.end(filesystem, dir, after);
        let limit = reply.remaining_capacity().div_ceil(TYPICAL_ENTRY_BYTES);
        let entries = filesystem.list(dir, after, limit)?;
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
                break;
            }
            if entry.attributes.is_some() {
                self.served.lookups.remember(entry.id);
            }
        }
        Ok(())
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
