//! Reservation Register, Acquire, Release and Report.

use nvme::Status;
use nvme::le::U64;
use nvme::nvm::Opcode;
use nvme::reservation::{RegisteredController, Report};
use zerocopy::{FromBytes, IntoBytes};

use super::arbiter::Waiting;
use super::rules::{Operation, State};
use super::sequence::submit;
use crate::action::{ControllerId, HostId};
use crate::connections::Connections;
use crate::outbox::Outbox;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::sight::Sight;

pub fn execute(
    served: &mut Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let (controller, nsid) = (connections.controller(id), request.nsid()?);
    if Sight::new(served, controller).accessible(nsid)?.shared {
        return Err(Status::INVALID_OPCODE);
    }
    if Opcode(request.command.opcode) == Opcode::RESERVATION_REPORT {
        let cntlid_of = |host| {
            let oldest = connections.controllers().of_host_id(controller.subsystem(), &host).next();
            oldest.map(|peer| connections.controller(peer).cntlid().get())
        };
        let state = served.subsystem(controller.subsystem()).arbiter(nsid).state();
        return report(state, cntlid_of, &request);
    }
    let command = Waiting { tag: request.tag, issuer: id, operation: operation(&request)? };
    submit(served, connections, nsid, command, outbox)
}

fn operation(request: &Request) -> Result<Operation, Status> {
    let dword = request.command.cdw10.get().into();
    match (Opcode(request.command.opcode), <[U64]>::ref_from_bytes(request.data)) {
        (Opcode::RESERVATION_REGISTER, Ok([crkey, nrkey])) => {
            Ok(Operation::Register(dword, crkey.get(), nrkey.get()))
        }
        (Opcode::RESERVATION_ACQUIRE, Ok([crkey, prkey])) => {
            Ok(Operation::Acquire(dword, crkey.get(), prkey.get()))
        }
        // Linux pads the one key to the size of two.
        (Opcode::RESERVATION_RELEASE, Ok([crkey] | [crkey, _])) => {
            Ok(Operation::Release(dword, crkey.get()))
        }
        _ => Err(Status::DATA_SGL_LENGTH_INVALID),
    }
}

fn report(
    state: &State,
    cntlid_of: impl Fn(HostId) -> Option<u16>,
    request: &Request,
) -> Result<Reply, Status> {
    request.expect_length((request.command.cdw10.get() as usize + 1) * 4)?;
    let extended = request.command.cdw11.get() & 1 != 0;
    if !extended {
        return Err(Status::HOST_ID_INCONSISTENT_FORMAT);
    }
    let head = Report {
        generation: state.generation.into(),
        rtype: state.reservation.map(|(_, rtype)| rtype).unwrap_or_default(),
        regctl: (state.registrants.len() as u16).into(),
        ptpls: state.ptpl.into(),
        ..Report::default()
    };
    let mut page = head.as_bytes().to_vec();
    for &(hostid, key) in &state.registrants {
        let entry = RegisteredController {
            cntlid: cntlid_of(hostid).unwrap_or(u16::MAX).into(),
            rcsts: state.holds(&hostid).into(),
            rkey: key.into(),
            hostid,
            ..RegisteredController::default()
        };
        page.extend(entry.as_bytes());
    }
    Ok(Reply::page(&page, request.length as usize))
}
