//! Identify.

use nvme::admin::Events;
use nvme::identify::{self, BYTES, Cns, Csi, Oncs, ascii};
use nvme::le::{U16, U32};
use nvme::{Command, Completion, Nsid, Status};
use zerocopy::IntoBytes;

use super::smart::{CRITICAL_KELVIN, WARNING_KELVIN};
use crate::action::ControllerId;
use crate::connections::Connections;
use crate::controller::Controller;
use crate::controller::namespaces::Seen;
use crate::limits::{
    DEALLOCATE_BLOCKS, ERROR_LOG_ENTRIES, KEEP_ALIVE_STEP_MS, LOST_ANA_GROUP, MAX_EVENT_REQUESTS,
    MAX_FUSED_BLOCKS, MAX_IO_QUEUE_ENTRIES, MAX_NSID, MAX_TRANSFER_BYTES, WRITE_ZEROES_BYTES,
};
use crate::property::VERSION;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::served::subsystem::ServedSubsystem;
use crate::shape::{attributes, descriptors, independent, zoned};
use crate::sight::{Sight, Viewpoint};
use crate::topology::{AnaState, Transport};

pub const FIRMWARE: &str = env!("CARGO_PKG_VERSION");
/// Seconds that a host should allow for a change of ANA state.
const ANA_TRANSITION_SECONDS: u8 = 10;
/// MDTS, WZSL and ZASL count in pages of this size.
const PAGE_BYTES: u32 = 4096;

pub fn identify(
    served: &Served,
    connections: &Connections,
    id: ControllerId,
    request: Request,
) -> Result<Reply, Status> {
    request.expect_length(BYTES)?;
    let (controller, command) = (connections.controller(id), request.command);
    let sight = Sight::new(served, controller);
    let subsystem = sight.subsystem();
    let peers =
        connections.controllers().with_cntlids_from(controller.subsystem(), command.cntid());
    let seen = request.nsid().map(|nsid| sight.get(nsid));
    let shape = || seen.map(|seen| seen?.shape);
    let namespace =
        || seen.map(|seen| describe_namespace(served, &seen?, controller.origin().transport));
    let page = |bytes: &[u8]| Ok(Reply::page(bytes, BYTES));
    let known = |csi| matches!(csi, Csi::NVM | Csi::ZONED);
    match (command.cns(), command.identify_csi()) {
        (Cns::CONTROLLER, _) => page(describe_controller(controller, subsystem).as_bytes()),
        _ if controller.is_discovery() => Err(Status::INVALID_FIELD),
        (Cns::NAMESPACE, _) => page(namespace()?.unwrap_or_default().as_bytes()),
        (Cns::INDEPENDENT_NAMESPACE, _) => {
            page(namespace()?.map(independent).unwrap_or_default().as_bytes())
        }
        (Cns::NAMESPACE_DESCRIPTORS, _) => {
            page(&descriptors(&shape()?.ok_or(Status::INVALID_NAMESPACE)?))
        }
        (Cns::ACTIVE_NAMESPACES, _) => page(active(sight, command, None)?.as_bytes()),
        (Cns::CSI_ACTIVE_NAMESPACES, csi) if known(csi) => {
            page(active(sight, command, Some(csi))?.as_bytes())
        }
        (Cns::CSI_NAMESPACE, Csi::NVM) => shape().and_then(|_| page(&[])),
        (Cns::CSI_NAMESPACE, Csi::ZONED) => match shape()? {
            Some(shape) => page(zoned(&shape).ok_or(Status::INVALID_FIELD)?.as_bytes()),
            None => page(&[]),
        },
        (Cns::CSI_CONTROLLER, Csi::NVM) => page(nvm_controller().as_bytes()),
        (Cns::CSI_CONTROLLER, Csi::ZONED) => page(&[zasl(sight)]),
        (Cns::CONTROLLERS, _) => page(controller_list(peers).as_bytes()),
        (Cns::NAMESPACE_CONTROLLERS, _) => {
            let nsid = request.nsid()?;
            let facts =
                sight.shape(nsid).and(subsystem.facts(nsid)).ok_or(Status::INVALID_FIELD)?;
            let sees = |peer: &&Controller| {
                peer.is_established() && Viewpoint::new(subsystem.hosts(), peer).shows(nsid, facts)
            };
            page(controller_list(peers.filter(sees)).as_bytes())
        }
        (Cns::IO_COMMAND_SETS, _) => page(&[1 << Csi::NVM.0 | 1 << Csi::ZONED.0]),
        _ => Err(Status::INVALID_FIELD),
    }
}

fn controller_list<'a>(controllers: impl Iterator<Item = &'a Controller>) -> Vec<U16> {
    let cntlids = controllers.map(|controller| controller.cntlid().get());
    let mut list: Vec<_> = cntlids.map(U16::new).take(BYTES / 2 - 1).collect();
    list.insert(0, (list.len() as u16).into());
    list
}

/// `None` if the namespace is not active.
fn describe_namespace(
    served: &Served,
    seen: &Seen,
    transport: Transport,
) -> Option<identify::Namespace> {
    let mut shape = seen.shape?;
    // Linux's TCP host gives a namespace with metadata no capacity.
    shape.protection.take_if(|_| transport == Transport::Tcp);
    let mut id = identify::Namespace { anagrpid: seen.ana_group.into(), ..attributes(&shape) };
    if let Some(bytes) = seen.attachment.volume.and_then(|store| served.allocated_bytes(store)) {
        id.nsfeat |= identify::Namespace::NSFEAT_THINP;
        id.nuse.set(bytes.div_ceil(1 << shape.geometry.block_shift).min(id.ncap.get()));
    }
    if seen.ana == AnaState::Inaccessible {
        id.nuse.set(0);
        id.nvmcap.set(0);
    }
    Some(id)
}

fn describe_controller(
    controller: &Controller,
    subsystem: &ServedSubsystem,
) -> identify::Controller {
    use identify::Controller as Id;
    let transport = match controller.origin().transport {
        Transport::Rdma => Id::SGLS_KEYED,
        Transport::Tcp => Id::SGLS_TRANSPORT,
    };
    let discovery = Id {
        sn: ascii(subsystem.serial()),
        mn: ascii(subsystem.model()),
        fr: ascii(FIRMWARE),
        mdts: (MAX_TRANSFER_BYTES / PAGE_BYTES).ilog2() as u8,
        cntlid: controller.cntlid().get().into(),
        ver: VERSION.into(),
        oaes: u32::from(Events::new().with_discovery_change(true)).into(),
        ctratt: Id::CTRATT_128_BIT_HOST_ID.into(),
        cntrltype: Id::CNTRLTYPE_DISCOVERY,
        acl_0based: 3,
        aerl_0based: MAX_EVENT_REQUESTS as u8 - 1,
        lpa: Id::LPA_EXTENDED_DATA,
        kas: ((KEEP_ALIVE_STEP_MS / 100) as u16).into(),
        maxcmd: MAX_IO_QUEUE_ENTRIES.into(),
        sgls: (Id::SGLS_SUPPORTED | Id::SGLS_OFFSET | transport).into(),
        subnqn: controller.subsystem().to_field(),
        ioccsz: ((size_of::<Command>() as u32 + controller.in_capsule_bytes()) / 16).into(),
        iorcsz: (size_of::<Completion>() as u32 / 16).into(),
        msdbd: 1,
        ..Id::default()
    };
    if controller.is_discovery() { discovery } else { describe_io_controller(discovery, subsystem) }
}

/// Adds to what a discovery controller says.
fn describe_io_controller(
    discovery: identify::Controller,
    subsystem: &ServedSubsystem,
) -> identify::Controller {
    use identify::Controller as Id;
    // Hosts read these once, so they hold for whatever a reload adds. RESCAP has the last word.
    let oncs = Oncs::new()
        .with_compare(true)
        .with_dataset_management(true)
        .with_write_zeroes(true)
        .with_save_and_select(true)
        .with_reservations(true)
        .with_verify(true)
        .with_copy(true);
    let all_shared = subsystem.is_all_shared();
    Id {
        cmic: Id::CMIC_MULTI_PORT | Id::CMIC_MULTI_CONTROLLER | Id::CMIC_ANA,
        oaes: u32::from(Events::new().with_namespace_attributes(true).with_ana_change(true)).into(),
        cntrltype: Id::CNTRLTYPE_IO,
        frmw: Id::FRMW_ONE_FIXED_SLOT,
        lpa: Id::LPA_SMART_PER_NAMESPACE | Id::LPA_COMMAND_EFFECTS | Id::LPA_EXTENDED_DATA,
        elpe_0based: ERROR_LOG_ENTRIES as u8 - 1,
        wctemp: WARNING_KELVIN.into(),
        cctemp: CRITICAL_KELVIN.into(),
        anatt: ANA_TRANSITION_SECONDS,
        anacap: Id::ANACAP_THREE_STATES,
        anagrpmax: LOST_ANA_GROUP.into(),
        nanagrpid: LOST_ANA_GROUP.into(),
        sqes: 0x66,
        cqes: 0x44,
        nn: MAX_NSID.into(),
        mnan: MAX_NSID.into(),
        oncs: u16::from(oncs.with_reservations(!all_shared)).into(),
        fuses: if all_shared { 0 } else { Id::FUSES_COMPARE_AND_WRITE }.into(),
        vwc: Id::VWC_PRESENT | Id::VWC_NO_BROADCAST_FLUSH,
        acwu_0based: (MAX_FUSED_BLOCKS as u16 - 1).into(),
        ocfs: Id::OCFS_FORMAT_0.into(),
        ..discovery
    }
}

/// With their commands in ONCS these limits are advice, so a longer command is served too.
fn nvm_controller() -> identify::NvmController {
    let mut id = identify::NvmController::default();
    id.wzsl = (WRITE_ZEROES_BYTES / PAGE_BYTES).ilog2() as u8;
    // The three limits of Dataset Management are given together or not at all.
    id.dmrl = u8::MAX;
    id.dmrsl = DEALLOCATE_BLOCKS.into();
    id.dmsl = u64::from(DEALLOCATE_BLOCKS).into();
    id
}

/// The Zone Append size limit. Zero stands for MDTS.
fn zasl(sight: Sight) -> u8 {
    let zones = sight.zoned().filter_map(|(_, shape)| shape.geometry.zoned);
    let least = zones.map(|zoned| zoned.max_append_bytes).min();
    least.map_or(0, |bytes| (bytes / PAGE_BYTES).max(2).ilog2() as u8)
}

fn active(sight: Sight, command: &Command, csi: Option<Csi>) -> Result<Vec<U32>, Status> {
    let after = command.nsid.get();
    if after >= Nsid::BROADCAST - 1 {
        return Err(Status::INVALID_NAMESPACE);
    }
    let after = Nsid::new(after);
    if csi == Some(Csi::ZONED) {
        return Ok(namespace_list(
            sight.zoned().map(|(nsid, _)| nsid).filter(|&nsid| Some(nsid) > after),
        ));
    }
    let active = sight.visible_after(after).filter(|(_, facts)| facts.shape.is_some());
    let listed = active.filter(|(_, facts)| csi.is_none() || !facts.is_zoned());
    Ok(namespace_list(listed.map(|(nsid, _)| nsid)))
}

fn namespace_list(nsids: impl Iterator<Item = Nsid>) -> Vec<U32> {
    nsids.map(|nsid| nsid.get().into()).take(BYTES / 4).collect()
}
