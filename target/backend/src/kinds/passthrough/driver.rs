//! Finds, identifies and claims NVMe namespaces.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use controller::limits::MAX_TRANSFER_BYTES;
use controller::{Geometry, StoreId, Zoned};
use nvme::identify::{self, Cns, Csi, Oncs};
use zerocopy::transmute;

use crate::description::{Description, Details, Kind};
use crate::driver::Driver;
use crate::kernel::cache::options;
use crate::kernel::descriptors::Descriptors;
use crate::kernel::device;
use crate::kernel::open_device::OpenDevice;
use crate::kernel::sysfs::Disk;
use crate::problem::Problem;
use crate::spec::{Cache, Spec};
use crate::store::{Medium, Opened, Passthrough, Store};

const PAGE_BYTES: u64 = 4096;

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
        let (passthrough, geometry) = identify(spec, &file, &disk)?;
        let bytes = disk.bytes().map_err(failed)?;
        let descriptors = Descriptors::new(spec, file, Some(claim), bytes, 0)?;
        let handle = OpenDevice::new("passthrough", descriptors).with_smart_log();
        let backing = Store::with_handle(id, Medium::Nvme(passthrough), handle);
        Ok(Opened { backing, geometry, why_buffered: None, unsynced: Vec::new() })
    }
}

pub fn describe(spec: &Spec) -> Result<Description, Problem> {
    if spec.cache == Cache::Buffered {
        let cause = "is served by passthrough, which has no cache";
        return Err(Problem::unfit(&spec.path, cause, "remove `cache`"));
    }
    let (disk, _) = open_generic(spec)?;
    let description = device::describe(spec, &disk, Kind::Passthrough)?;
    let block_size = disk.block_size().map_err(|error| Problem::io(&spec.path, &error))?;
    if description.block_size > block_size {
        let cause = format!("has blocks of {block_size} bytes");
        let cure = "remove `block_size`, or serve its block device instead";
        return Err(Problem::unfit(&spec.path, cause, cure));
    }
    Ok(description)
}

fn identify(spec: &Spec, file: &File, disk: &Disk) -> Result<(Passthrough, Geometry), Problem> {
    let failed = |error| Problem::io(&spec.path, &error);
    let nsid = nvme_sys::namespace_id(file.as_fd()).map_err(failed)?;
    let identify = |nsid, cns: Cns, csi: Csi| {
        nvme_sys::identify(file.as_fd(), nsid, cns.0, csi.0).map_err(failed)
    };
    let controller: identify::Controller = transmute!(identify(0, Cns::CONTROLLER, Csi::NVM)?);
    let namespace: identify::Namespace = transmute!(identify(nsid, Cns::NAMESPACE, Csi::NVM)?);
    if namespace.lbaf[namespace.format()].ms != 0 {
        return Err(Problem::unfit(
            &spec.path,
            "is formatted with metadata",
            "serve its block device instead",
        ));
    }

    // The pool's pages need not be adjacent, so each may take a segment.
    let limit = |name| disk.limit(name).map_err(failed);
    let segments = limit("max_segments")?.saturating_sub(1).max(1);
    let most = (limit("max_hw_sectors_kb")? << 10)
        .min(segments * PAGE_BYTES)
        .min(MAX_TRANSFER_BYTES.into());
    let mut geometry = disk.geometry(0).map_err(failed)?;
    let max_bytes = (1 << most.max(PAGE_BYTES).ilog2()).max(1 << geometry.block_shift);
    if disk.is_zoned().map_err(failed)? {
        let zoned: identify::ZonedNamespace =
            transmute!(identify(nsid, Cns::CSI_NAMESPACE, Csi::ZONED)?);
        geometry.zoned = Some(Zoned {
            zone_blocks: zoned.lbafe[namespace.format()].zsze.get(),
            mar_0based: zoned.mar_0based.get(),
            mor_0based: zoned.mor_0based.get(),
            zoc: zoned.zoc.get(),
            // Reads across zones. Random write areas are not passed on.
            ozcs: zoned.ozcs.get() & 1,
            max_append_bytes: limit("zone_append_max_bytes")?.min(max_bytes.into()) as u32,
        });
    }
    let oncs = Oncs::from(controller.oncs.get());
    // The driver knows which devices get it wrong.
    let writes_zeroes = oncs.write_zeroes() && limit("write_zeroes_max_bytes")? > 0;
    Ok((Passthrough { nsid, max_bytes, writes_zeroes }, geometry))
}
