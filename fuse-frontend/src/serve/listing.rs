//! Lists a directory with its files' attributes, so that `ls -l` needs no request for each.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cenote_engine::{Filesystem, ObjectId, Result};
use fuser::{FileType, INodeNo, ReplyDirectoryPlus};

use super::convert::{CACHE_TIME, GENERATION, file_attr, file_type};
use super::lookups::Lookups;

/// What an entry with a name of 9 to 16 bytes takes in a reply.
const TYPICAL_ENTRY_BYTES: usize = 168;
const DOT_COOKIE: u64 = 1;
const DOT_DOT_COOKIE: u64 = 2;

/// Adds the entries that follow the cookie `after`, for as long as they fit.
pub fn fill(
    filesystem: &Filesystem,
    lookups: &Lookups,
    dir: ObjectId,
    after: u64,
    reply: &mut ReplyDirectoryPlus,
) -> Result<()> {
    let limit = reply.remaining_capacity().div_ceil(TYPICAL_ENTRY_BYTES);
    let entries = filesystem.list(dir, after, limit)?;
    // The kernel's buffer is at least a page, so these two always fit.
    if after < DOT_DOT_COOKIE {
        let dots = [(DOT_COOKIE, dir, "."), (DOT_DOT_COOKIE, filesystem.parent(dir)?, "..")];
        for (cookie, id, name) in dots.into_iter().filter(|dot| dot.0 > after) {
            reply.add_without_attr(INodeNo(id.0), cookie, FileType::Directory, name);
        }
    }
    for entry in entries {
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
            lookups.remember(entry.id);
        }
    }
    Ok(())
}
