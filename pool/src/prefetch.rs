//! Reads records that nobody has asked for yet, straight into the memory that will hold them.

use crate::cache::{Item, Label, Pages, Proof};
use crate::fetch::Fetch;
use crate::format::pointer::Pointer;
use crate::pool::Pool;

impl Pool {
    /// Shelves those that the cache lacks and has room for. They are of one shelf, and have these
    /// labels at this `version` of their set. Whoever asks for a damaged one will hear of it then.
    pub fn prefetch(&self, version: u64, mut records: Vec<(Label, &Pointer)>) {
        let (cache, mut room) = (self.cache(), self.cache().prefetch_room());
        records.retain(|&(label, pointer)| {
            !cache.holds(pointer) && cache.shelved(label, Proof::Pointer(pointer)).is_none()
        });
        let contents = records.iter().map_while(|(_, pointer)| {
            room = room.checked_sub(Item::weight_for(pointer.padded_bytes()))?;
            Pages::new(pointer.padded_bytes())
        });
        let mut contents: Vec<_> = contents.collect();
        if contents.is_empty() {
            return;
        }
        let fetches = records.iter().zip(&mut contents);
        let mut fetches: Vec<_> =
            fetches.map(|(&(_, pointer), into)| Fetch { pointer, offset: 0, into }).collect();
        let outcomes = self.fetch(&mut fetches);
        let sound = records.iter().zip(contents).zip(outcomes).filter(|read| read.1.is_ok());
        let items = sound.map(|((&(label, pointer), mut content), _)| {
            content.truncate(pointer.plain_bytes as usize);
            (label, Item { version, hash: pointer.hash, content: content.into() })
        });
        cache.shelve(records[0].0, items);
    }
}
