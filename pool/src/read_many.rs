//! Reads many whole records in one batch.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::fetch::Fetch;
use crate::format::pointer::{Codec, Pointer};
use crate::pool::Pool;
use crate::record;

impl Pool {
    /// As [`Self::read`] for each, but in one batch.
    pub fn read_each(&self, pointers: &[&Pointer]) -> Vec<Result<Buffer>> {
        let room = |pointer: &&Pointer| Buffer::zeroed(pointer.padded_bytes());
        let mut contents: Vec<_> = pointers.iter().map(room).collect();
        let fetches = pointers.iter().zip(&mut contents);
        let mut fetches: Vec<_> =
            fetches.map(|(pointer, into)| Fetch { pointer, offset: 0, into }).collect();
        let outcomes = record::read_ranges(&self.store, &mut fetches);
        let verify = |((pointer, mut content), outcome): ((&&Pointer, Buffer), Result<()>)| {
            outcome?;
            content.resize(pointer.plain_bytes as usize);
            // Only the sector sums of an uncompressed record have been checked.
            let is_right = pointer.codec != Codec::Plain || pointer.matches(&content);
            if is_right { Ok(content) } else { self.read(pointer) }
        };
        pointers.iter().zip(contents).zip(outcomes).map(verify).collect()
    }

    /// Lends their contents to `with`, verified as by [`Self::fetch`].
    pub fn read_many<T>(
        &self,
        pointers: &[&Pointer],
        with: impl FnOnce(Vec<Result<&[u8]>>) -> T,
    ) -> T {
        let mut buffer =
            Buffer::zeroed(pointers.iter().map(|pointer| pointer.padded_bytes()).sum());
        let mut rest = &mut buffer[..];
        let fetches = pointers.iter().map_while(|pointer| {
            Some(Fetch { pointer, offset: 0, into: rest.split_off_mut(..pointer.padded_bytes())? })
        });
        let mut fetches: Vec<_> = fetches.collect();
        let outcomes = self.fetch(&mut fetches);
        let contents =
            fetches.iter().map(|fetch| &fetch.into[..fetch.pointer.plain_bytes as usize]);
        with(contents.zip(outcomes).map(|(content, outcome)| outcome.map(|()| content)).collect())
    }
}
