//! NVMe namespaces through their character devices, still bound to the kernel's driver.

use std::os::fd::AsFd;

use controller::Zoned;
use controller::limits::MAX_TRANSFER_BYTES;
use nvme::identify::{self, Cns, Csi, Oncs};
use zerocopy::transmute;

use super::sysfs::Disk;
use super::*;
use crate::Passthrough;

const PAGE_BYTES: u64 = 4096;

fn disk(spec: &Spec, device: u64) -> Result<Disk, Problem> {
    let cure = "name a file, a block device, or a namespace's /dev/ngXnY";
    Disk::of_generic(device)
        .ok_or_else(|| Problem::unfit(&spec.path, "is not an NVMe namespace", cure))
}

pub fn survey(spec: &Spec, device: u64) -> Result<Survey, Problem> {
    if spec.cache == Cache::Buffered {
        return Err(Problem::unfit(
            &spec.path,
            "is served by passthrough, which has no cache",
            "remove `cache`",
        ));
    }
    block::survey_disk(spec, &disk(spec, device)?, Kind::Passthrough)
}

pub fn open(spec: &Spec, survey: &Survey, id: VolumeId) -> Result<Opened, Problem> {
    let failed = |error| Problem::io(&spec.path, &error);
    let file = options(spec, 0).open(&spec.path).map_err(failed)?;
    let disk = disk(spec, file.metadata().map_err(failed)?.rdev())?;
    if disk.identity() != survey.identity {
        return Err(Problem::raced(&spec.path));
    }
    // Opening the character device claims nothing.
    let claim = block::claim(spec, &disk.node())?;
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
    let segments = disk.limit("max_segments").saturating_sub(1).max(1);
    let most = (disk.limit("max_hw_sectors_kb") << 10)
        .min(segments * PAGE_BYTES)
        .min(MAX_TRANSFER_BYTES.into());
    let mut geometry = disk.geometry(disk.block_size());
    let max_bytes = (1 << most.max(PAGE_BYTES).ilog2()).max(1 << geometry.block_shift);
    if disk.is_zoned() {
        let zoned: identify::ZonedNamespace =
            transmute!(identify(nsid, Cns::CSI_NAMESPACE, Csi::ZONED)?);
        geometry.zoned = Some(Zoned {
            zone_blocks: zoned.lbafe[namespace.format()].zsze.get(),
            mar_0based: zoned.mar_0based.get(),
            mor_0based: zoned.mor_0based.get(),
            zoc: zoned.zoc.get(),
            // Reads across zones. Random write areas are not passed on.
            ozcs: zoned.ozcs.get() & 1,
            max_append_bytes: disk.limit("zone_append_max_bytes").min(max_bytes.into()) as u32,
        });
    }
    let oncs = Oncs::from(controller.oncs.get());
    // The driver knows which devices get it wrong.
    let writes_zeroes = oncs.write_zeroes() && disk.limit("write_zeroes_max_bytes") > 0;
    let mut backing =
        backing(id, Medium::Nvme(Passthrough { nsid, max_bytes, writes_zeroes }), file);
    backing.claim = Some(claim);
    Ok(Opened { backing, geometry, why_buffered: None, unsynced: Vec::new() })
}
