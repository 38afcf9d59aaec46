//! Reads records that nobody has asked for yet, straight into the memory that will hold them.

use crate::cache::{Item, Label, Pages, Proof, Version};
use crate::fetch::Fetch;
use crate::format::pointer::Pointer;
use crate::pool::Pool;

impl Pool {
    /// Reads the records that the cache lacks and has room for, and takes the others off the list.
    /// They are of one shelf, and have these labels at this `version` of their set. Whoever asks
    /// for a damaged one will hear of it then.
    pub fn prefetch(&self, version: Version, records: &mut Vec<(Label, &Pointer)>) {
        let cache = self.cache();
        let (room, mut weight) = (cache.prefetch_room(), 0);
        records.retain(|&(label, pointer)| {
            let is_new =
                !cache.holds(pointer) && cache.shelved(label, Proof::Pointer(pointer)).is_none();
            weight += if is_new { Item::weight_for(pointer.padded_bytes()) } else { 0 };
            is_new && weight <= room
        });
        let _room = cache.expect(weight.min(room));
        let contents = records.iter().map_while(|(_, pointer)| Pages::new(pointer.padded_bytes()));
        let mut contents: Vec<_> = contents.collect();
        records.truncate(contents.len());
        let Some(&(first, _)) = records.first() else { return };
        let fetches = records.iter().zip(&mut contents);
        let mut fetches: Vec<_> =
            fetches.map(|(&(_, pointer), into)| Fetch { pointer, offset: 0, into }).collect();
        let outcomes = self.fetch(&mut fetches);
        let sound = records.iter().zip(contents).zip(outcomes).filter(|read| read.1.is_ok());
        let items = sound.map(|((&(label, pointer), mut content), _)| {
            content.truncate(pointer.plain_bytes as usize);
            (label, Item { version, hash: pointer.hash, content: content.into() })
        });
        cache.shelve(first, items);
    }
}
