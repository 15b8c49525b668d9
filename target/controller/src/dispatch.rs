//! Each command finds its handler, if its queue and its controller are ready for it.

use nvme::fabrics::Fctype;
use nvme::{Command, Fuse, Qid, Status};

use crate::connections::Connections;
use crate::outbox::Outbox;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::{admin, auth, connect, io, property, reservation};

pub fn dispatch(
    served: &mut Served,
    connections: &mut Connections,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let (command, queue) = (request.command, connections.queue(request.tag.queue));
    let fctype = (command.opcode == Command::FABRICS).then(|| Fctype(command.fctype()));
    if command.flags.fuse() != Fuse::NORMAL && queue.is_ready() {
        return Err(Status::INVALID_FIELD);
    }
    let Some((id, qid)) = queue.binding() else {
        return match fctype {
            Some(Fctype::CONNECT) => connect::connect(served, connections, request, outbox),
            _ => Err(Status::COMMAND_SEQUENCE_ERROR),
        };
    };
    let (controller, is_admin) = (connections.controller(id), qid == Qid::ADMIN);
    match fctype {
        Some(Fctype::CONNECT) => Err(Status::COMMAND_SEQUENCE_ERROR),
        Some(Fctype::AUTHENTICATION_SEND) => auth::commands::send(served, connections, id, request),
        Some(Fctype::AUTHENTICATION_RECEIVE) => {
            auth::commands::receive(served, connections, id, request, outbox)
        }
        _ if !queue.is_ready() => Err(Status::AUTHENTICATION_REQUIRED),
        Some(Fctype::PROPERTY_GET) if is_admin => property::get(controller, request),
        Some(Fctype::PROPERTY_SET) if is_admin => {
            property::set(served, connections, id, request, outbox)
        }
        Some(_) => Err(Status::INVALID_OPCODE),
        None if !controller.properties().csts().rdy() => Err(Status::COMMAND_SEQUENCE_ERROR),
        None if is_admin => admin::execute(served, connections, id, request, outbox),
        // Sent before the host could know that the queue was connected.
        None if io::is_block_command(command) => Err(Status::COMMAND_SEQUENCE_ERROR),
        None => reservation::commands::execute(served, connections, id, request, outbox),
    }
}
