//! Authentication Send and Authentication Receive.

use nvme::{Command, Status};
use rand_chacha::rand_core::RngCore;

use crate::action::{ControllerId, EventKind, Time};
use crate::connect::establish;
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::Outbox;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::tls;

/// The message waits for [`take_next_message`].
pub fn send(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
) -> Result<Reply, Status> {
    check(served, connections.controller(id), &request)?;
    let held = connections.hold_message(request.tag, request.data);
    if held { Ok(Reply::Apart) } else { Err(Status::COMMAND_SEQUENCE_ERROR) }
}

pub fn receive(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    check(served, connections.controller(id), &request)?;
    let exchange = connections.exchange_mut(request.tag.queue);
    let answer = exchange.fetch(request.length as usize).ok_or(Status::COMMAND_SEQUENCE_ERROR)?;
    if exchange.has_authenticated() {
        establish(served, connections, request.tag.queue, request.now, outbox);
    }
    Ok(Reply::Data(answer))
}

pub fn take_next_message(
    served: &Served,
    connections: &mut Connections,
    random: &mut impl RngCore,
    now: Time,
    outbox: &mut Outbox,
) {
    let Some((tag, message)) = connections.next_message() else { return };
    let Some((id, _)) = connections.queue(tag.queue).binding() else { return };
    let controller = connections.controller(id);
    let (subsystem, name) = (controller.subsystem().clone(), controller.host().clone());
    let concatenation = tls::concatenation(served, connections, tag.queue);
    let host = served.subsystem(&subsystem).hosts().get(&name);
    let exchange = connections.exchange_mut(tag.queue);
    if exchange.has_failed() {
        exchange.fall_silent();
        return outbox.reply(tag, Err(Status::COMMAND_SEQUENCE_ERROR));
    }
    if let Err(reason) = exchange.take(&message, host, &subsystem, concatenation, random) {
        outbox.report(connections.controller(id).event(EventKind::Refused, reason));
        connections.doom(tag.queue, now);
    } else if exchange.has_authenticated() {
        establish(served, connections, tag.queue, now, outbox);
    }
    if let Some(secret) = connections.exchange_mut(tag.queue).take_generated() {
        connections.generated_keys.add(subsystem, name, secret);
    }
    outbox.reply(tag, Ok(Reply::DONE));
}

fn check(served: &Served, controller: &Controller, request: &Request) -> Result<(), Status> {
    let keyed =
        served.subsystem(controller.subsystem()).hosts().needs_authentication(controller.host());
    if !keyed || request.command.cdw10.get() & !0xff != Command::AUTHENTICATION_DWORD10 {
        return Err(Status::INVALID_FIELD);
    }
    request.expect_length(request.command.cdw11.get() as usize)
}
