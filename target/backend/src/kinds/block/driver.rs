//! Finds and claims block devices.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use controller::StoreId;

use crate::description::{Description, Details, Kind};
use crate::driver::Driver;
use crate::kernel::cache::choose_cache;
use crate::kernel::descriptors::Descriptors;
use crate::kernel::device;
use crate::kernel::open_device::OpenDevice;
use crate::kernel::sysfs::Disk;
use crate::problem::Problem;
use crate::spec::Spec;
use crate::store::{DriveTraits, Medium, Opened, Store};

pub struct Devices;

impl Driver for Devices {
    fn describe(&self, spec: &Spec, at: Option<&Metadata>) -> Option<Result<Description, Problem>> {
        at.filter(|at| at.file_type().is_block_device()).map(|at| describe(spec, at.rdev()))
    }

    fn has_described(&self, description: &Description) -> bool {
        description.kind == Kind::Block
    }

    fn details(&self, spec: &Spec, description: &Description) -> Option<Details> {
        device::details(&spec.path, description)
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        reactors: usize,
    ) -> Result<Opened, Problem> {
        let failed = |error| Problem::io(&spec.path, &error);
        let file = device::claim(spec, &spec.path)?;
        let disk = Disk::of_open(&file).map_err(failed)?;
        if disk.identity().map_err(failed)? != description.identity {
            return Err(Problem::raced(&spec.path));
        }
        let (direct, why_buffered) = choose_cache(spec, &file, None)?;
        let flushers = if direct { 0 } else { reactors };
        let bytes = disk.bytes().map_err(failed)?;
        let descriptors = Descriptors::new(spec, file, None, bytes, flushers)?;
        let polled = direct && disk.has_poll_queues().map_err(failed)?;
        let handle =
            OpenDevice::new("block", descriptors.polled(polled), disk.format().map_err(failed)?);
        let geometry = disk.geometry(description.block_size).map_err(failed)?;
        // The kernel would split it on a worker, and not poll for the pieces.
        let most = disk.most_bytes("max_sectors_kb", geometry.block_shift).map_err(failed)?;
        let traits = DriveTraits { piece_bytes: direct.then_some(most), ..DriveTraits::default() };
        let backing = Store::with_handle(id, Medium::Block { direct }, handle).with_drive(traits);
        Ok(Opened { backing, geometry, why_buffered, unsynced: Vec::new() })
    }
}

fn describe(spec: &Spec, number: u64) -> Result<Description, Problem> {
    let failed = |error| Problem::io(&spec.path, &error);
    let disk = Disk::of_block(number).map_err(failed)?;
    if disk.is_zoned().map_err(failed)? {
        return Err(Problem::unfit(&spec.path, "is zoned", "set `passthrough: true`"));
    }
    device::describe(spec, &disk, Kind::Block)
}
