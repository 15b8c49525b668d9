//! Get Log Page.

use nvme::identify::{Csi, ascii};
use nvme::le::U32;
use nvme::log::{AnaGroup, AnaHeader, CommandEffects, Effects, FirmwareSlots, GetLogPage, Lid};
use nvme::nvm::Opcode;
use nvme::{Nsid, Status, admin};
use zerocopy::IntoBytes;

use super::identify::FIRMWARE;
use super::{features, smart};
use crate::controller::Controller;
use crate::controller::namespaces::Namespaces;
use crate::discovery;
use crate::limits::{CHANGED_NAMESPACE_ENTRIES, LOST_ANA_GROUP, MAX_NSID, MAX_TRANSFER_BYTES};
use crate::outbox::Outbox;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::sight::Sight;
use crate::topology::AnaState;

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
        Lid::SMART => return smart::request(served, controller, request, get, outbox),
        Lid::DISCOVERY => {
            let reply = discovery::read(served, controller, &get)?;
            controller.page_was_read(&get, outbox);
            return Ok(reply);
        }
        Lid::SUPPORTED_PAGES => supported(pages.iter().map(|lid| lid.0)),
        Lid::FEATURE_EFFECTS => supported(features::IO_FEATURES.iter().map(|fid| fid.0)),
        Lid::ERROR => controller.errors().page(),
        Lid::FIRMWARE_SLOT => firmware(),
        Lid::CHANGED_NAMESPACES => changed_namespaces(controller.namespaces()),
        Lid::COMMAND_EFFECTS => effects(get.csi)?,
        Lid::ANA => ana(
            Sight::new(served, controller),
            controller.namespaces().ana_changes(),
            get.lsp & 1 != 0,
        ),
        _ => controller.notifications().page(),
    };
    let reply = Reply::log_page(&page, &get)?;
    controller.page_was_read(&get, outbox);
    Ok(reply)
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
    let mut list: Vec<U32> = match namespaces.changed() {
        Some(nsids) => nsids.iter().map(|nsid| nsid.get().into()).collect(),
        None => vec![Nsid::BROADCAST.into()],
    };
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

fn ana(sight: Sight, changes: u64, groups_only: bool) -> Vec<u8> {
    let (groups, chgcnt) = (sight.groups(), (changes + 1).into());
    let header = AnaHeader { chgcnt, ngrps: (groups.len() as u16).into(), reserved: [0; 6] };
    let mut page = header.as_bytes().to_vec();
    for (grpid, (state, nsids)) in groups {
        let state = match state {
            AnaState::Optimized => 1,
            AnaState::NonOptimized => 2,
            AnaState::Inaccessible => 3,
        };
        let listed = nsids.iter().filter(|_| !groups_only);
        let nsids: Vec<U32> = listed.map(|nsid| nsid.get().into()).collect();
        let (grpid, nnsids) = (grpid.into(), (nsids.len() as u32).into());
        page.extend(AnaGroup { grpid, nnsids, chgcnt, state, reserved: [0; 15] }.as_bytes());
        page.extend(nsids.as_bytes());
    }
    // Hosts read as much as Identify says that there can be, perhaps in pieces.
    let groups = LOST_ANA_GROUP as usize * size_of::<AnaGroup>();
    page.resize(size_of::<AnaHeader>() + groups + MAX_NSID as usize * 4, 0);
    page
}
