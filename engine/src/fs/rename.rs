//! `rename`, with its no-replace and exchange forms.

use rustc_hash::FxHashSet;

use super::Filesystem;
use super::directory::{Link, Slot, live_directory};
use super::inodes::Items;
use crate::budget::Claim;
use crate::dataset::{Attempt, Transaction, View, first_link};
use crate::error::{Error, Result};
use crate::format::inode::Inode;
use crate::format::items::Target;
use crate::types::{ObjectId, RenameMode, Timestamp};

/// Refuses to move a directory to somewhere below itself.
fn require_no_loop(view: &View<'_>, moved: &Inode, from: Slot<'_>, to: Slot<'_>) -> Attempt<()> {
    if !moved.is_directory() || from.directory == to.directory {
        return Ok(());
    }
    let (mut seen, mut above) = (FxHashSet::default(), Some(to.directory));
    while let Some(directory) = above {
        if directory == moved.id() || !seen.insert(directory) {
            return Err(Error::Invalid.into());
        }
        above = first_link(view, directory)?.map(|link| link.0);
    }
    Ok(())
}

impl Filesystem {
    pub fn rename(
        &self,
        from_directory: ObjectId,
        from: &[u8],
        to_directory: ObjectId,
        to: &[u8],
        mode: RenameMode,
    ) -> Result<()> {
        let (from, to, now) =
            (Slot::new(from_directory, from)?, Slot::new(to_directory, to)?, self.now());
        self.change(from.directory, |transaction| {
            let (source, moved) = self.resolve(transaction, from)?;
            live_directory(transaction, to.directory)?;
            let occupant = match (self.find(transaction, to)?, mode) {
                (Some(_), RenameMode::NoReplace) => return Err(Error::Exists.into()),
                (None, RenameMode::Exchange) => return Err(Error::NotFound.into()),
                (Some(target), _) if target.id == source.id => return Ok(((), Claim::Ordinary)),
                (Some(target), _) => Some((target, transaction.inode(target.id)?)),
                (None, _) => None,
            };
            require_no_loop(&transaction.view, &moved, from, to)?;
            let link = Link { slot: from, target: source, kind: moved.attributes.kind };
            self.remove_name(transaction, link, now)?;
            // A name that is never absent keeps its cookie, so a listing meets it exactly once.
            let arrival = match &occupant {
                Some((target, _)) => Target { cookie: target.cookie, ..source },
                None => self.new_target(source.id, to),
            };
            match occupant {
                Some((target, other)) if mode == RenameMode::Exchange => {
                    require_no_loop(&transaction.view, &other, to, from)?;
                    let link = Link { slot: to, target, kind: other.attributes.kind };
                    self.remove_name(transaction, link, now)?;
                    self.settle_in(transaction, Target { id: target.id, ..source }, from, now)?;
                }
                Some((target, other)) => {
                    // Its own entries are counted as they were before `from` was removed.
                    self.drop_link(transaction, to, target, other, moved.is_directory(), now)?;
                }
                None => {}
            }
            self.settle_in(transaction, arrival, to, now)?;
            Ok(((), Claim::Housekeeping))
        })
    }

    fn settle_in(
        &self,
        transaction: &mut Transaction<'_, '_>,
        target: Target,
        slot: Slot<'_>,
        now: Timestamp,
    ) -> Attempt<()> {
        let mut inode = transaction.inode(target.id)?;
        self.add_name(transaction, Link { slot, target, kind: inode.attributes.kind }, now)?;
        inode.attributes.changed = now;
        transaction.put_inode(&inode)
    }
}
