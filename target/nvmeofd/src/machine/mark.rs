//! Tells the last process's hold on a store from another target's.
//!
//! Each open store has a lock on one byte, far past its end, that stands for the state folder. It
//! lasts as long as any command at that store. Whoever has the folder's own lock, and finds that
//! byte locked, has therefore found a process that has ended.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use backend::{Description, Spec, has_locked_byte, lock_byte};
use uuid::Uuid;

#[derive(Clone, Copy)]
pub struct Mark {
    /// The next byte is for files that are only read, since two namespaces may have one of those.
    offset: i64,
}

impl Mark {
    /// It may block.
    pub fn of(folder: &File) -> io::Result<Self> {
        // A file server shows the locks of other machines too.
        let (boot, folder) =
            (std::fs::read("/proc/sys/kernel/random/boot_id")?, folder.metadata()?);
        let name = [&boot[..], &folder.dev().to_le_bytes(), &folder.ino().to_le_bytes()].concat();
        let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, &name).as_u64_pair().1;
        Ok(Self { offset: (1 << 62 | hash >> 3 & !1) as i64 })
    }

    /// Where it cannot be put, the store's own lock still keeps others out.
    pub fn put(self, file: &File, spec: &Spec, description: &Description) {
        let offset = self.offset + i64::from(shares_reading(spec, description));
        let _ = lock_byte(file, offset);
    }

    /// Whether the store bears one that is in this namespace's way.
    pub fn is_on(self, spec: &Spec, description: &Description) -> bool {
        let bytes = if shares_reading(spec, description) { 1 } else { 2 };
        let file = File::open(&spec.path);
        file.and_then(|file| has_locked_byte(&file, self.offset..self.offset + bytes))
            .unwrap_or(false)
    }
}

fn shares_reading(spec: &Spec, description: &Description) -> bool {
    spec.read_only && backend::abilities(description).shares_reading
}
