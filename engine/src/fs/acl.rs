//! POSIX ACLs, in the form that Linux passes as extended attributes. The filesystem keeps them in
//! step with the mode. The kernel enforces them, except on direct clients.

use cenote_pool::format::Cursor;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, Result};

pub const ACCESS: &[u8] = b"system.posix_acl_access";
pub const DEFAULT: &[u8] = b"system.posix_acl_default";

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const GROUP: u16 = 0x08;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Entry {
    tag: U16,
    permissions: U16,
    id: U32,
}

pub struct Acl {
    entries: Vec<Entry>,
    /// The entries that stand for the owner, group and other bits of the mode.
    classes: [usize; 3],
}

impl Acl {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut cursor = Cursor::new(bytes, "ACL");
        let version = cursor.take::<U32>().map_err(|_| Error::Invalid)?;
        let entries = <[Entry]>::ref_from_bytes(cursor.rest()).ok().filter(|_| *version == VERSION);
        let entries = entries.ok_or(Error::Invalid)?.to_vec();
        let find =
            |tag: u16| entries.iter().position(|entry| entry.tag == tag).ok_or(Error::Invalid);
        let classes = [find(OWNER)?, find(MASK).or(find(OWNING_GROUP))?, find(OTHERS)?];
        Ok(Self { entries, classes })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&VERSION.to_le_bytes(), self.entries.as_bytes()].concat()
    }

    /// Whether it says more than a mode can.
    pub fn is_extended(&self) -> bool {
        self.entries.len() > 3
    }

    pub fn permissions(&self) -> u16 {
        self.classes
            .iter()
            .fold(0, |mode, &class| mode << 3 | self.entries[class].permissions.get() & 7)
    }

    /// Whether a user other than the file's owner has the one permission `wanted`.
    pub fn permits(&self, uid: u32, groups: &[u32], owning_group: u32, wanted: u16) -> bool {
        let grants = |entry: &Entry| entry.permissions.get() & wanted != 0;
        let [_, mask, others] = self.classes.map(|class| grants(&self.entries[class]));
        let tagged = |tag: u16| self.entries.iter().filter(move |entry| entry.tag == tag);
        if let Some(own) = tagged(USER).find(|entry| entry.id == uid) {
            return grants(own) && mask;
        }
        let owning = tagged(OWNING_GROUP).filter(|_| groups.contains(&owning_group));
        let named = tagged(GROUP).filter(|entry| groups.contains(&entry.id.get()));
        owning.chain(named).map(grants).max().map_or(others, |granted| granted && mask)
    }

    pub fn set_permissions(&mut self, permissions: u16) {
        for (class, shift) in self.classes.into_iter().zip([6, 3, 0]) {
            self.entries[class].permissions = (permissions >> shift & 7).into();
        }
    }
}
