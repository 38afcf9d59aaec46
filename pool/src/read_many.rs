//! Reads many whole records in one batch, into one buffer.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::format::pointer::Pointer;
use crate::pool::Pool;
use crate::record::Fetch;
use crate::units::SECTOR_BYTES;

impl Pool {
    /// Lends their contents to `with`, verified as by [`Self::fetch`].
    pub fn read_many<T>(
        &self,
        pointers: &[&Pointer],
        with: impl FnOnce(Vec<Result<&[u8]>>) -> T,
    ) -> T {
        let padded =
            |pointer: &Pointer| (pointer.plain_bytes as usize).next_multiple_of(SECTOR_BYTES);
        let mut buffer = Buffer::zeroed(pointers.iter().map(|pointer| padded(pointer)).sum());
        let mut rest = &mut buffer[..];
        let fetches = pointers.iter().map_while(|pointer| {
            Some(Fetch { pointer, offset: 0, into: rest.split_off_mut(..padded(pointer))? })
        });
        let mut fetches: Vec<_> = fetches.collect();
        let outcomes = self.fetch(&mut fetches);
        let contents =
            fetches.iter().map(|fetch| &fetch.into[..fetch.pointer.plain_bytes as usize]);
        with(contents.zip(outcomes).map(|(content, outcome)| outcome.map(|()| content)).collect())
    }
}
