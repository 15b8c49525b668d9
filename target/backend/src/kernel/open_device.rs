//! An open device, and whether it is still there.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use controller::io::Extent;

use super::anchor::Anchor;
use super::descriptors::Descriptors;
use super::sysfs::{Disk, Format};
use crate::description::Reading;
use crate::handle::{Grown, Handle};
use crate::problem::Problem;
use crate::spec::Spec;

/// It is always taken to be in place: what is written to it stays on it, whatever its path names.
pub struct OpenDevice {
    name: &'static str,
    descriptors: Descriptors,
    /// When it was opened.
    format: Option<Format>,
    has_smart_log: bool,
    hold: ArcSwapOption<Hold>,
}

struct Hold {
    anchor: Anchor,
    node: u64,
    /// The kernel gives a disk's number again, but never its place in the sequence.
    sequence: u64,
    identity: String,
}

impl OpenDevice {
    pub fn new(name: &'static str, descriptors: Descriptors, format: Option<Format>) -> Self {
        Self { name, descriptors, format, has_smart_log: false, hold: ArcSwapOption::empty() }
    }

    pub fn with_smart_log(self) -> Self {
        Self { has_smart_log: true, ..self }
    }
}

impl Handle for OpenDevice {
    fn name(&self) -> &'static str {
        self.name
    }

    fn descriptors(&self) -> Option<&Descriptors> {
        Some(&self.descriptors)
    }

    fn measure(&self, _at_least: Option<u64>) -> io::Result<Option<Grown>> {
        let bytes = Disk::of_open(self.descriptors.blocks())?.bytes()?;
        Ok(Some(Grown { bytes, unsynced: false }))
    }

    fn discard(&self, extent: Extent) -> Result<(), i32> {
        nvme_sys::discard(self.descriptors.data().as_fd(), extent.offset, extent.bytes)
            .map_err(|error| error.raw_os_error().unwrap_or(libc::EIO))
    }

    fn has_smart_log(&self) -> bool {
        self.has_smart_log
    }

    fn anchor(&self, spec: &Spec, bytes: u64) -> Result<bool, Problem> {
        let failed = |error| Problem::io(&spec.path, &error);
        let node = self.descriptors.data().metadata().map_err(failed)?.rdev();
        let disk = Disk::of_open(self.descriptors.blocks()).map_err(failed)?;
        let (anchor, sequence) = (Anchor::new(spec, bytes)?, disk.sequence().map_err(failed)?);
        let identity = disk.identity().map_err(failed)?;
        self.hold.store(Some(Arc::new(Hold { anchor, node, sequence, identity })));
        Ok(true)
    }

    fn is_anchored(&self) -> bool {
        self.hold.load().is_some()
    }

    fn inspect(&self, errno: Option<i32>, met_end: bool) -> Result<Reading, Problem> {
        let Some(hold) = self.hold.load_full() else { return Ok(Reading::default()) };
        let (file, anchor) = (self.descriptors.blocks(), &hold.anchor);
        // It needs no descriptor, so running out of them does not look like a loss.
        let bytes = rustix::fs::seek(file, rustix::fs::SeekFrom::End(0)).unwrap_or(0);
        let disk = Disk::of_open(file).and_then(|disk| Ok(hold.is_at(&disk)?.then_some(disk)));
        // Whatever else keeps sysfs from answering says nothing of the device.
        let removed = disk.as_ref().map_or_else(is_absence, Option::is_none);
        if removed || bytes == 0 {
            return Err(anchor.gone("its device was removed"));
        }
        let format = disk.as_ref().ok().and_then(|disk| disk.as_ref()?.format().ok()?);
        if format.is_some() && self.format.is_some() && format != self.format {
            return Err(anchor.changed("was given another format while it was served"));
        }
        let renamed_to = match anchor.path().metadata() {
            Ok(named) if hold.is_named_by(&named).is_ok_and(|same| !same) => {
                return Err(anchor.changed("came to name another store while it was served"));
            }
            Ok(_) => None,
            Err(_) => disk.ok().flatten().map(|disk| disk.node()),
        };
        anchor.judge(file, Reading { bytes, room: None, renamed_to }, met_end, errno)
    }
}

impl Hold {
    fn is_at(&self, disk: &Disk) -> io::Result<bool> {
        Ok(disk.sequence()? == self.sequence && !disk.is_offline()?)
    }

    /// One disk can have several nodes.
    fn is_named_by(&self, named: &Metadata) -> io::Result<bool> {
        let disk = match named.file_type().is_char_device() {
            _ if named.rdev() == self.node => return Ok(true),
            true => Disk::of_generic(named.rdev()),
            false => Disk::of_block(named.rdev()).map(Some),
        };
        match disk.and_then(|disk| disk.map(|disk| disk.identity()).transpose()) {
            Err(error) if is_absence(&error) => Ok(false),
            identity => Ok(identity?.as_ref() == Some(&self.identity)),
        }
    }
}

fn is_absence(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ENODEV)
}
