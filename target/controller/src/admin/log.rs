//! Get Log Page.

use std::collections::BTreeMap;

use nvme::admin::{self, AsyncEvent};
use nvme::identify::{Csi, ascii};
use nvme::le::U32;
use nvme::log::*;
use nvme::nvm::Opcode;
use nvme::{Nsid, Status};
use zerocopy::IntoBytes;

use super::{FIRMWARE, features, window};
use crate::limits::{ERROR_LOG_ENTRIES, LOST_ANA_GROUP, MAX_NSID, MAX_TRANSFER_BYTES};
use crate::state::Controller;
use crate::target::{Reply, Request};
use crate::*;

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

impl Target {
    pub(super) fn get_log_page(&mut self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        let get = GetLogPage::from(r.command);
        if get.bytes > MAX_TRANSFER_BYTES.into()
            || !get.offset.is_multiple_of(4)
            || get.offset_is_index
        {
            return Err(Status::INVALID_FIELD);
        }
        r.expect_length(get.bytes as usize)?;
        let controller = &self.controllers[&id];
        let pages = if controller.is_discovery() { DISCOVERY_PAGES } else { IO_PAGES };
        let page = match get.lid {
            lid if !pages.contains(&lid) => return Err(Status::INVALID_LOG_PAGE),
            Lid::SMART => return self.query_health(id, r, get),
            Lid::SUPPORTED_PAGES => supported(pages.iter().map(|lid| lid.0)),
            Lid::FEATURE_EFFECTS => supported(features::IO_FEATURES.iter().map(|fid| fid.0)),
            Lid::ERROR => errors(controller),
            Lid::FIRMWARE_SLOT => firmware(),
            Lid::CHANGED_NAMESPACES => changed_namespaces(controller),
            Lid::COMMAND_EFFECTS => effects(get.csi)?,
            Lid::ANA => ana(controller, get.lsp & 1 != 0),
            Lid::DISCOVERY => self.discovery_log(controller),
            _ => notification(controller),
        };
        let reply = read(&page, &get)?;
        self.page_was_read(id, &get);
        Ok(reply)
    }

    fn page_was_read(&mut self, id: ControllerId, get: &GetLogPage) {
        let controller = self.controller(id);
        if !get.rae {
            controller.notices.clear(get.lid);
        }
        match get.lid {
            Lid::CHANGED_NAMESPACES if !get.rae => controller.changed_namespaces.clear(),
            Lid::ANA => controller.ana_changes_read = controller.ana_changes,
            Lid::RESERVATION_NOTIFICATION => {
                controller.notifications.pop_front();
                if !controller.notifications.is_empty() {
                    self.notify(id, AsyncEvent::RESERVATION_LOG);
                }
            }
            _ => {}
        }
    }
}

pub(super) fn read(page: &[u8], get: &GetLogPage) -> Result<Reply, Status> {
    if get.offset > page.len() as u64 {
        return Err(Status::INVALID_FIELD);
    }
    Ok(Reply::Data(window(page, get.offset as usize, get.bytes as usize)))
}

/// A table of 256 dwords whose bit 0 says "supported".
fn supported(ids: impl Iterator<Item = u8>) -> Vec<u8> {
    let mut table = [U32::ZERO; 256];
    ids.for_each(|id| table[usize::from(id)].set(1));
    table.as_bytes().into()
}

fn errors(controller: &Controller) -> Vec<u8> {
    let mut entries: Vec<_> = controller.errors.iter().copied().collect();
    entries.resize(ERROR_LOG_ENTRIES, ErrorEntry::default());
    entries.as_bytes().into()
}

fn firmware() -> Vec<u8> {
    let mut slots = FirmwareSlots { afi: 1, ..FirmwareSlots::default() };
    slots.frs[0] = ascii(FIRMWARE);
    slots.as_bytes().into()
}

fn changed_namespaces(controller: &Controller) -> Vec<u8> {
    let mut list: Vec<U32> = controller.changed_namespaces.iter().map(|n| n.get().into()).collect();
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

fn ana(controller: &Controller, groups_only: bool) -> Vec<u8> {
    let mut groups: BTreeMap<u32, (AnaState, Vec<U32>)> = BTreeMap::new();
    for (nsid, seen) in controller.namespaces.iter().filter(|(_, seen)| seen.shape.is_some()) {
        let (_, nsids) = groups.entry(seen.ana_group).or_insert((seen.ana, Vec::new()));
        nsids.extend((!groups_only).then_some(U32::new(nsid.get())));
    }
    let chgcnt = (controller.ana_changes + 1).into();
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

fn notification(controller: &Controller) -> Vec<u8> {
    let mut entry = controller.notifications.front().copied().unwrap_or_default();
    entry.available = controller.notifications.len().saturating_sub(1) as u8;
    entry.as_bytes().into()
}
