//! Finds the way from a file back to the top directory.

use super::view::{Attempt, View};
use crate::error::Error;
use crate::format::items::{Entry, decode_link};
use crate::format::key::Kind;
use crate::types::ObjectId;

/// Only a loop in damaged metadata makes a path deeper.
pub const MAX_PATH_DEPTH: usize = 1 << 16;

/// A file's first name: its directory and its cookie there.
pub fn first_link(view: &View<'_>, id: ObjectId) -> Attempt<Option<(ObjectId, u64)>> {
    let link = view.next(&mut Kind::LINK.from(id.0, 0))?;
    link.map(|(key, link)| Ok((decode_link(link.bytes())?, key.offset))).transpose()
}

/// The same, with the name in place of the cookie.
pub fn first_name(view: &View<'_>, id: ObjectId) -> Attempt<Option<(ObjectId, Vec<u8>)>> {
    let Some((directory, cookie)) = first_link(view, id)? else { return Ok(None) };
    let entry = view.get(Kind::ENTRY.key(directory.0, cookie))?.ok_or(Error::NotFound)?;
    Ok(Some((directory, Entry::decode(entry.bytes())?.name.to_vec())))
}

/// By first names, and starting with `/`.
pub fn path_of(view: &View<'_>, mut id: ObjectId) -> Attempt<Vec<u8>> {
    let mut names = Vec::new();
    while id != ObjectId::ROOT && names.len() < MAX_PATH_DEPTH {
        let (directory, name) = first_name(view, id)?.ok_or(Error::NotFound)?;
        names.push(name);
        id = directory;
    }
    names.reverse();
    Ok([b"/", &names.join(&b'/')[..]].concat())
}
