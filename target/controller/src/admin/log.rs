//! Get Log Page.

use std::collections::BTreeMap;

use nvme::identify::{Csi, ascii};
use nvme::le::U32;
use nvme::log::{AnaGroup, AnaHeader, CommandEffects, Effects, FirmwareSlots, GetLogPage, Lid};
use nvme::nvm::Opcode;
use nvme::{Nsid, Status, admin};
use zerocopy::IntoBytes;

use super::identify::FIRMWARE;
use super::{features, smart};
use crate::action::{Action, Health, Ticket};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::controller::namespaces::Namespaces;
use crate::discovery;
use crate::limits::{LOST_ANA_GROUP, MAX_NSID, MAX_TRANSFER_BYTES};
use crate::outbox::{Awaited, Outbox};
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::topology::{AnaState, StoreId};

const DISCOVERY_PAGES: &[Lid] = &[Lid::SUPPORTED_PAGES, Lid::DISCOVERY];
const IO_PAGES: &[Lid] = &[
    Lid::SUPPORTED_PAGES,
    Lid::ERROR,
    Lid::SMART,
    Lid::FIRMWARE_SLOT,
    Lid::CHANGED_NAMESPACES,
    Lid::COMMAND_EFFECTS,
    Lid::ANA,
    Lid::FEATURE_EFFECTS,
    Lid::RESERVATION_NOTIFICATION,
];
const CHANGED_NAMESPACE_ENTRIES: usize = 1024;

pub fn get_log_page(
    served: &Served,
    controller: &mut Controller,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let get = GetLogPage::from(request.command);
    if get.bytes > MAX_TRANSFER_BYTES.into() || !get.offset.is_multiple_of(4) || get.offset_is_index
    {
        return Err(Status::INVALID_FIELD);
    }
    request.expect_length(get.bytes as usize)?;
    let pages = if controller.is_discovery() { DISCOVERY_PAGES } else { IO_PAGES };
    let page = match get.lid {
        lid if !pages.contains(&lid) => return Err(Status::INVALID_LOG_PAGE),
        Lid::SMART => {
            let stores = stores_named(controller.namespaces(), &request)?;
            let ticket = outbox.ticket(Awaited::Smart(request.tag, controller.id(), get));
            outbox.push(Action::QueryHealth { ticket, volumes: stores });
            return Ok(Reply::Apart);
        }
        Lid::SUPPORTED_PAGES => supported(pages.iter().map(|lid| lid.0)),
        Lid::FEATURE_EFFECTS => supported(features::IO_FEATURES.iter().map(|fid| fid.0)),
        Lid::ERROR => controller.errors().page(),
        Lid::FIRMWARE_SLOT => firmware(),
        Lid::CHANGED_NAMESPACES => changed_namespaces(controller.namespaces()),
        Lid::COMMAND_EFFECTS => effects(get.csi)?,
        Lid::ANA => ana(controller.namespaces(), get.lsp & 1 != 0),
        Lid::DISCOVERY => discovery::log_page(served, controller),
        _ => controller.notifications().page(),
    };
    let reply = read(&page, &get)?;
    controller.page_was_read(&get, outbox);
    Ok(reply)
}

/// Completes a request for the SMART page.
pub fn health(connections: &Connections, ticket: Ticket, health: &Health, outbox: &mut Outbox) {
    if let Some(Awaited::Smart(tag, id, get)) = outbox.redeem(ticket)
        && let Some(controller) = connections.controllers().get(id)
    {
        let page = smart::summarize(health, controller.errors().count());
        outbox.reply(tag, read(page.as_bytes(), &get));
    }
}

fn stores_named(namespaces: &Namespaces, request: &Request) -> Result<Vec<StoreId>, Status> {
    if let 0 | Nsid::BROADCAST = request.command.nsid.get() {
        return Ok(namespaces.active().filter_map(|(nsid, _)| namespaces.store(nsid)).collect());
    }
    let nsid = request.nsid()?;
    namespaces.shape(nsid).ok_or(Status::INVALID_NAMESPACE)?;
    Ok(namespaces.store(nsid).into_iter().collect())
}

fn read(page: &[u8], get: &GetLogPage) -> Result<Reply, Status> {
    let rest = page.get(get.offset as usize..).ok_or(Status::INVALID_FIELD)?;
    Ok(Reply::page(rest, get.bytes as usize))
}

/// A table of 256 dwords whose bit 0 says "supported".
fn supported(ids: impl Iterator<Item = u8>) -> Vec<u8> {
    let mut table = [U32::ZERO; 256];
    ids.for_each(|id| table[usize::from(id)].set(1));
    table.as_bytes().into()
}

fn firmware() -> Vec<u8> {
    let mut slots = FirmwareSlots { afi: 1, ..FirmwareSlots::default() };
    slots.frs[0] = ascii(FIRMWARE);
    slots.as_bytes().into()
}

fn changed_namespaces(namespaces: &Namespaces) -> Vec<u8> {
    let mut list: Vec<U32> = namespaces.changed().iter().map(|nsid| nsid.get().into()).collect();
    if list.len() > CHANGED_NAMESPACE_ENTRIES {
        list = vec![Nsid::BROADCAST.into()];
    }
    list.resize(CHANGED_NAMESPACE_ENTRIES, U32::ZERO);
    list.as_bytes().into()
}

fn effects(csi: Csi) -> Result<Vec<u8>, Status> {
    let admin = [
        admin::Opcode::GET_LOG_PAGE,
        admin::Opcode::IDENTIFY,
        admin::Opcode::ABORT,
        admin::Opcode::SET_FEATURES,
        admin::Opcode::GET_FEATURES,
        admin::Opcode::ASYNC_EVENT_REQUEST,
        admin::Opcode::KEEP_ALIVE,
    ];
    let mut reads = vec![
        Opcode::FLUSH,
        Opcode::READ,
        Opcode::COMPARE,
        Opcode::VERIFY,
        Opcode::RESERVATION_REGISTER,
        Opcode::RESERVATION_REPORT,
        Opcode::RESERVATION_ACQUIRE,
        Opcode::RESERVATION_RELEASE,
    ];
    let mut writes =
        vec![Opcode::WRITE, Opcode::WRITE_ZEROES, Opcode::DATASET_MANAGEMENT, Opcode::COPY];
    match csi {
        Csi::NVM => {}
        Csi::ZONED => {
            reads.push(Opcode::ZONE_MANAGEMENT_RECEIVE);
            writes.extend([Opcode::ZONE_MANAGEMENT_SEND, Opcode::ZONE_APPEND]);
        }
        _ => return Err(Status::INVALID_FIELD),
    }
    let entry = |lbcc| U32::new(Effects::new().with_csupp(true).with_lbcc(lbcc).into());
    let mut log = CommandEffects::default();
    admin.iter().for_each(|opcode| log.acs[usize::from(opcode.0)] = entry(false));
    reads.iter().for_each(|opcode| log.iocs[usize::from(opcode.0)] = entry(false));
    writes.iter().for_each(|opcode| log.iocs[usize::from(opcode.0)] = entry(true));
    Ok(log.as_bytes().into())
}

fn ana(namespaces: &Namespaces, groups_only: bool) -> Vec<u8> {
    let mut groups: BTreeMap<u32, (AnaState, Vec<U32>)> = BTreeMap::new();
    for (nsid, seen) in namespaces.iter().filter(|(_, seen)| seen.shape.is_some()) {
        let (_, nsids) = groups.entry(seen.ana_group).or_insert((seen.ana, Vec::new()));
        nsids.extend((!groups_only).then_some(U32::new(nsid.get())));
    }
    let chgcnt = (namespaces.ana_changes() + 1).into();
    let header = AnaHeader { chgcnt, ngrps: (groups.len() as u16).into(), reserved: [0; 6] };
    let mut page = header.as_bytes().to_vec();
    for (grpid, (state, nsids)) in groups {
        let state = match state {
            AnaState::Optimized => 1,
            AnaState::NonOptimized => 2,
            AnaState::Inaccessible => 3,
        };
        let (grpid, nnsids) = (grpid.into(), (nsids.len() as u32).into());
        page.extend(AnaGroup { grpid, nnsids, chgcnt, state, reserved: [0; 15] }.as_bytes());
        page.extend(nsids.as_bytes());
    }
    // Hosts read as much as Identify says that there can be, perhaps in pieces.
    let groups = LOST_ANA_GROUP as usize * size_of::<AnaGroup>();
    page.resize(size_of::<AnaHeader>() + groups + MAX_NSID as usize * 4, 0);
    page
}
