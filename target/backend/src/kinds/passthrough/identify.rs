//! What a namespace can do, and what of that the kernel lets this process ask for.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use controller::{Geometry, Protection, Zoned};
use nvme::identify::{self, Cns, Csi, Oncs};
use nvme::nvm::Opcode;
use zerocopy::transmute;

use crate::kernel::sysfs::Disk;
use crate::problem::Problem;
use crate::spec::Spec;
use crate::store::{DriveTraits, Passthrough};

const PRIVILEGE_CURE: &str = "serve its block device, without `passthrough`; or give the service \
    AmbientCapabilities=CAP_SYS_ADMIN and CapabilityBoundingSet=CAP_SYS_ADMIN";

pub struct Drive {
    pub device: Passthrough,
    pub traits: DriveTraits,
    pub geometry: Geometry,
}

struct Node<'a> {
    file: &'a File,
    nsid: u32,
}

impl Node<'_> {
    fn identify(&self, cns: Cns, csi: Csi) -> io::Result<[u8; identify::BYTES]> {
        let nsid = if cns == Cns::CONTROLLER { 0 } else { self.nsid };
        nvme_sys::identify(self.file.as_fd(), nsid, cns.0, csi.0)
    }

    fn may_send(&self, opcode: Opcode) -> io::Result<bool> {
        nvme_sys::may_send(self.file.as_fd(), self.nsid, opcode.0)
    }
}

pub fn identify(spec: &Spec, file: &File, disk: &Disk) -> Result<Drive, Problem> {
    let failed = |error: io::Error| match error.raw_os_error() {
        Some(libc::EACCES) => {
            let cause = "takes no NVMe commands without CAP_SYS_ADMIN before Linux 6.2";
            Problem::unfit(&spec.path, cause, PRIVILEGE_CURE)
        }
        _ => Problem::io(&spec.path, &error),
    };
    let node = Node { file, nsid: nvme_sys::namespace_id(file.as_fd()).map_err(failed)? };
    let namespace: identify::Namespace =
        transmute!(node.identify(Cns::NAMESPACE, Csi::NVM).map_err(failed)?);
    let drive = measure(&node, disk, &namespace).map_err(failed)?;
    if let Some(cause) = unserved_format(&namespace, &drive, disk.takes_metadata().map_err(failed)?)
    {
        let cure = "serve its block device, without `passthrough`; or choose a format with no \
            metadata, or with 8 bytes and protection information";
        return Err(Problem::unfit(&spec.path, cause, cure));
    }
    for opcode in needed(drive.geometry.zoned.is_some(), !spec.read_only) {
        if !node.may_send(opcode).map_err(failed)? {
            let cause = format!(
                "takes no {opcode:?} command without CAP_SYS_ADMIN, \
                since the drive has no effects log that allows it"
            );
            return Err(Problem::unfit(&spec.path, cause, PRIVILEGE_CURE));
        }
    }
    Ok(drive)
}

/// Hosts over a fabric know no metadata but the tuple, and the drive can insert only that.
fn unserved_format(
    namespace: &identify::Namespace,
    drive: &Drive,
    takes_metadata: bool,
) -> Option<String> {
    let (bytes, traits) = (namespace.lbaf[namespace.format()].ms.get(), drive.traits);
    let what = match bytes {
        0 => return None,
        _ if traits.protection.is_none() => "and no protection information",
        _ if u32::from(bytes) != Protection::TUPLE_BYTES => "which is more than hosts take",
        _ if traits.zoned => "and is zoned",
        _ if drive.geometry.block_shift > 12 => "and blocks of over 4096 bytes",
        _ if !traits.extended_blocks && !takes_metadata => "which this kernel cannot pass on",
        _ => return None,
    };
    Some(format!("has {bytes} bytes of metadata for each block, {what}"))
}

/// The commands that nothing can stand in for.
fn needed(zoned: bool, writable: bool) -> impl Iterator<Item = Opcode> {
    let all = [
        (Opcode::READ, true),
        (Opcode::WRITE, writable),
        (Opcode::ZONE_MANAGEMENT_RECEIVE, zoned),
        (Opcode::ZONE_MANAGEMENT_SEND, zoned && writable),
        (Opcode::ZONE_APPEND, zoned && writable),
    ];
    all.into_iter().filter_map(|(opcode, needed)| needed.then_some(opcode))
}

fn measure(node: &Node, disk: &Disk, namespace: &identify::Namespace) -> io::Result<Drive> {
    let controller: identify::Controller = transmute!(node.identify(Cns::CONTROLLER, Csi::NVM)?);
    let mut geometry = disk.geometry(disk.block_size()?)?;
    let protection = Protection::from_settings(namespace.dps);
    let extended_blocks =
        protection.is_some() && namespace.flbas & identify::Namespace::FLBAS_EXTENDED != 0;
    let max_bytes = disk.most_bytes("max_hw_sectors_kb", geometry.block_shift)?;
    // Tuples within the data count against the limit.
    let max_bytes = (max_bytes >> u32::from(extended_blocks)).max(1 << geometry.block_shift);
    if disk.is_zoned()? {
        let zoned: identify::ZonedNamespace =
            transmute!(node.identify(Cns::CSI_NAMESPACE, Csi::ZONED)?);
        geometry.zoned = Some(Zoned {
            zone_blocks: zoned.lbafe[namespace.format()].zsze.get(),
            mar_0based: zoned.mar_0based.get(),
            mor_0based: zoned.mor_0based.get(),
            zoc: zoned.zoc.get(),
            // Reads across zones. Random write areas are not passed on.
            ozcs: zoned.ozcs.get() & 1,
            max_append_bytes: disk.limit("zone_append_max_bytes")?.min(max_bytes.into()) as u32,
        });
    }
    if !node.may_send(Opcode::DATASET_MANAGEMENT)? {
        geometry.discard_bytes = 0;
    }
    // The driver knows which devices get it wrong.
    let writes_zeroes = Oncs::from(controller.oncs.get()).write_zeroes()
        && disk.limit("write_zeroes_max_bytes")? > 0
        && node.may_send(Opcode::WRITE_ZEROES)?;
    let traits = DriveTraits {
        flush_refused: !node.may_send(Opcode::FLUSH)?,
        multipath: controller.cmic & identify::Controller::CMIC_MULTI_CONTROLLER != 0,
        zoned: geometry.zoned.is_some(),
        protection,
        extended_blocks,
        piece_bytes: None,
    };
    Ok(Drive {
        device: Passthrough { nsid: node.nsid, max_bytes, writes_zeroes },
        traits,
        geometry,
    })
}
