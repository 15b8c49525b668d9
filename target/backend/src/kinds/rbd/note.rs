//! The address of this process's client, kept for the next process. That one can then fence it at
//! once, and need not wait 30 seconds for Ceph to find it dead.
//!
//! The note is not synced, since it counts only in the same boot.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::session::locked;

const NAME: &str = "ceph-client";

pub struct Note {
    file: PathBuf,
    /// Of this boot and this very folder: a copy's note may be that of a live target.
    stamp: String,
    address: Mutex<Option<String>>,
    writing: Mutex<()>,
}

impl Note {
    /// The caller has the folder's lock. Also returns the address that the last process left.
    pub fn take_over(path: &Path, folder: &File) -> io::Result<(Self, Option<String>)> {
        let (boot, folder) =
            (fs::read_to_string("/proc/sys/kernel/random/boot_id")?, folder.metadata()?);
        let stamp = format!("{} {} {} ", boot.trim(), folder.dev(), folder.ino());
        let file = path.join(NAME);
        let text = fs::read_to_string(&file).unwrap_or_default();
        // Without its end, it was cut short.
        let left = text.strip_prefix(&stamp).and_then(|rest| rest.strip_suffix('\n'));
        let (address, writing) = Default::default();
        Ok((Self { file, stamp, address, writing }, left.map(String::from)))
    }

    /// It is written apart, since the folder may be frozen. A failure costs only that wait.
    pub fn set(self: &Arc<Self>, address: &str) {
        if locked(&self.address).replace(address.into()).as_deref() != Some(address) {
            let note = self.clone();
            let _ =
                std::thread::Builder::new().name("ceph note".into()).spawn(move || note.write());
        }
    }

    /// A note of the last process stays, if this one never connected. It may block.
    pub fn remove(&self) {
        if locked(&self.address).take().is_some() {
            self.write();
        }
    }

    fn write(&self) {
        let _writing = locked(&self.writing);
        let address = locked(&self.address).clone();
        let _ = match address {
            Some(address) => fs::write(&self.file, format!("{}{address}\n", self.stamp)),
            None => fs::remove_file(&self.file),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_counts_only_in_its_own_folder() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [own, copy] = [0, 1].map(|index| folders[index].path());
        let take_over = |path| Note::take_over(path, &File::open(path).unwrap()).unwrap();
        let (note, left) = take_over(own);
        *locked(&note.address) = Some("192.0.2.1:0/7".into());
        note.write();
        fs::copy(own.join(NAME), copy.join(NAME)).unwrap();
        assert_eq!([left, take_over(copy).1], [None, None]);
        assert_eq!(take_over(own).1.unwrap(), "192.0.2.1:0/7");
        note.remove();
        assert_eq!(take_over(own).1, None);
    }
}
