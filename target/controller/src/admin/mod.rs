//! Admin commands.

mod features;
mod identify;
mod log;
pub mod smart;

use nvme::Status;
use nvme::admin::Opcode;
use nvme::le::U16;

use crate::action::ControllerId;
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::Outbox;
use crate::request::{Reply, Request};
use crate::served::Served;

pub fn execute(
    served: &mut Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let controller = connections.controller_mut(id);
    match Opcode(request.command.opcode) {
        Opcode::GET_LOG_PAGE => log::get_log_page(served, controller, request, outbox),
        Opcode::IDENTIFY => identify::identify(served, connections, id, request),
        Opcode::ABORT => abort(controller, request, outbox),
        Opcode::SET_FEATURES => features::set(served, connections, id, request, outbox),
        Opcode::GET_FEATURES => features::get(served, controller, request),
        Opcode::ASYNC_EVENT_REQUEST => {
            request.expect_length(0)?;
            controller.events_mut().request(request.tag, request.command.cid.get(), outbox)?;
            Ok(Reply::Apart)
        }
        Opcode::KEEP_ALIVE => {
            request.expect_length(0)?;
            connections.keep_alive(id, request.now, outbox);
            Ok(Reply::DONE)
        }
        _ => Err(Status::INVALID_OPCODE),
    }
}

/// Aborting is best effort; only an event request waits long enough for it to matter.
fn abort(
    controller: &mut Controller,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    request.expect_length(0)?;
    let [sqid, cid]: [U16; 2] = zerocopy::transmute!(request.command.cdw10);
    let aborted = sqid == 0 && controller.events_mut().abort(cid.get(), outbox);
    Ok(Reply::dword(!aborted))
}
