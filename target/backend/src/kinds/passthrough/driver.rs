//! Finds, identifies and claims NVMe namespaces.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use controller::StoreId;

use super::identify::{Drive, identify};
use crate::description::{Description, Details, Kind};
use crate::driver::Driver;
use crate::kernel::cache::options;
use crate::kernel::descriptors::Descriptors;
use crate::kernel::device;
use crate::kernel::open_device::OpenDevice;
use crate::kernel::sysfs::Disk;
use crate::problem::Problem;
use crate::spec::{Cache, Spec};
use crate::store::{Medium, Opened, Store};

/// The namespace at a path, and its character device.
fn find(spec: &Spec) -> Result<(Disk, PathBuf), Problem> {
    let found = || {
        let at = spec.path.metadata()?;
        if at.file_type().is_block_device() {
            let disk = Disk::of_block(at.rdev())?;
            return Ok(disk.generic_node()?.map(|node| (disk, node)));
        }
        let disk = at.file_type().is_char_device().then(|| Disk::of_generic(at.rdev()));
        Ok(disk.transpose()?.flatten().map(|disk| (disk, spec.path.clone())))
    };
    found().map_err(|error| Problem::io(&spec.path, &error))?.ok_or_else(|| {
        let cure = "only a whole NVMe namespace can be passed through; \
            name a file or a block device, without `passthrough`";
        Problem::unfit(&spec.path, "is not an NVMe namespace", cure)
    })
}

/// Opens its character device, which claims nothing.
fn open_generic(spec: &Spec) -> Result<(Disk, File), Problem> {
    let (_, node) = find(spec)?;
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => Problem {
            cure: "give this user access to it; docs/operating.md has a udev rule".into(),
            ..Problem::io(&node, &error)
        },
        _ => Problem::io(&node, &error),
    };
    let file = options(spec, 0).open(&node).map_err(failed)?;
    let disk = Disk::of_generic(file.metadata().map_err(failed)?.rdev()).map_err(failed)?;
    Ok((disk.ok_or_else(|| Problem::raced(&spec.path))?, file))
}

pub struct Namespaces;

impl Driver for Namespaces {
    fn describe(&self, spec: &Spec, at: Option<&Metadata>) -> Option<Result<Description, Problem>> {
        at.filter(|at| at.file_type().is_char_device()).map(|_| describe(spec))
    }

    fn has_described(&self, description: &Description) -> bool {
        description.kind == Kind::Passthrough
    }

    fn details(&self, spec: &Spec, description: &Description) -> Option<Details> {
        device::details(&find(spec).ok()?.0.node(), description)
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        _reactors: usize,
    ) -> Result<Opened, Problem> {
        let failed = |error| Problem::io(&spec.path, &error);
        let (disk, file) = open_generic(spec)?;
        if disk.identity().map_err(failed)? != description.identity {
            return Err(Problem::raced(&spec.path));
        }
        let claim = device::claim(spec, &disk.node())?;
        let format = disk.format().map_err(failed)?;
        let Drive { device, traits, geometry } = identify(spec, &file, &disk)?;
        let bytes = disk.bytes().map_err(failed)?;
        let descriptors = Descriptors::new(spec, file, Some(claim), bytes, 0)?;
        let descriptors = descriptors.polled(disk.has_poll_queues().map_err(failed)?);
        let handle = OpenDevice::new("passthrough", descriptors, format).with_smart_log();
        let backing = Store::with_handle(id, Medium::Nvme(device), handle).with_drive(traits);
        Ok(Opened { backing, geometry, why_buffered: None, unsynced: Vec::new() })
    }
}

pub fn describe(spec: &Spec) -> Result<Description, Problem> {
    if spec.cache == Cache::Buffered {
        let cause = "is served by passthrough, which has no cache";
        return Err(Problem::unfit(&spec.path, cause, "remove `cache`"));
    }
    let (disk, file) = open_generic(spec)?;
    // So that `check` finds what `open` would.
    identify(spec, &file, &disk)?;
    let description = device::describe(spec, &disk, Kind::Passthrough)?;
    let block_size = disk.block_size().map_err(|error| Problem::io(&spec.path, &error))?;
    if description.block_size > block_size {
        let cause = format!("has blocks of {block_size} bytes");
        let cure = "remove `block_size`, or serve its block device instead";
        return Err(Problem::unfit(&spec.path, cause, cure));
    }
    Ok(description)
}
