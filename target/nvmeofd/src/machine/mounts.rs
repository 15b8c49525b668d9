//! The mount table, which tells a path's file system without asking that file system.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::walk::walk;

pub const TABLE: &str = "/proc/self/mountinfo";

/// Only this kernel changes these, so each change raises an event.
const LOCAL: [&str; 12] = [
    "bcachefs", "btrfs", "devtmpfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "rootfs", "tmpfs",
    "xfs", "zfs",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mount {
    pub device: u64,
    pub is_local: bool,
}

#[derive(Default)]
pub struct Table(HashMap<PathBuf, Mount>);

#[derive(Default)]
pub struct Mounts {
    table: Mutex<Arc<Table>>,
    is_fresh: AtomicBool,
}

impl Mounts {
    pub fn changed(&self) {
        self.is_fresh.store(false, SeqCst);
    }

    pub fn table(&self) -> Arc<Table> {
        let mut table = self.table.lock().expect("a panic ends the process");
        if !self.is_fresh.swap(true, SeqCst) {
            match std::fs::read(TABLE) {
                Ok(text) => *table = Table::parse(&text).into(),
                Err(_) => self.changed(),
            }
        }
        table.clone()
    }
}

impl Table {
    fn parse(text: &[u8]) -> Self {
        // Of two at one place the later hides the other.
        Self(text.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
    }

    /// `path` is absolute, and leads through no link.
    pub fn mount_of(&self, path: &Path) -> Mount {
        path.ancestors().find_map(|above| self.0.get(above)).copied().unwrap_or_default()
    }

    /// As [`catalog::Stores::domain_on_path`].
    pub fn domain_on_path(&self, path: &Path, position: usize) -> Option<u64> {
        let mut domains = Vec::new();
        let walked = walk(path, |folder, name| {
            domains.push(self.mount_of(&folder.join(name)).device);
            domains.dedup();
            domains.get(position).map_or(ControlFlow::Continue(()), |&own| ControlFlow::Break(own))
        });
        match walked {
            ControlFlow::Break(domain) => Some(domain),
            ControlFlow::Continue(end) => device_at(&end).filter(|_| domains.len() == position),
        }
    }
}

fn device_at(path: &Path) -> Option<u64> {
    let metadata = path.symlink_metadata().ok()?;
    let kind = metadata.file_type();
    (kind.is_block_device() || kind.is_char_device()).then(|| metadata.rdev())
}

fn parse_line(line: &[u8]) -> Option<(PathBuf, Mount)> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (major, minor) = str::from_utf8(fields.nth(2)?).ok()?.split_once(':')?;
    let place = unescape(fields.nth(1)?);
    let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
    let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
    Some((place, Mount { device, is_local: LOCAL.iter().any(|own| own.as_bytes() == kind) }))
}

/// Each backslash is followed by three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(str::from_utf8(digits).ok().and_then(|own| u8::from_str_radix(own, 8).ok()));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_to_the_domain_of_its_target() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("far away/a.img", base.join("link")).unwrap();
        let text = format!(
            "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / {}/far\\040away rw shared:1 - nfs4 a:/ rw\n",
            base.display()
        );
        let table = Table::parse(text.as_bytes());
        let domains = [0, 1, 2].map(|position| table.domain_on_path(&base.join("link"), position));
        assert_eq!(domains, [Some(1), Some(2), None]);
        assert!(table.mount_of(&base).is_local && !table.mount_of(&base.join("far away")).is_local);
    }
}
