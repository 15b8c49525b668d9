//! Property Get and Property Set: enable, reset and shutdown.

use nvme::Status;
use nvme::fabrics::{Cap, Cc, Property, PropertyCommand};
use zerocopy::transmute;

use crate::action::{Action, ControllerId, Ticket};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::controller::namespaces::News;
use crate::limits::MAX_IO_QUEUE_ENTRIES;
use crate::outbox::{Awaited, Outbox};
use crate::refresh::refresh_all;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::sight::Sight;

/// Revision 2.0 of the base specification.
pub const VERSION: u32 = 0x0002_0000;
/// How long a host should wait for ready, in units of 500 ms. It is in fact immediate.
const READY_TIMEOUT: u8 = 15;

pub fn get(controller: &Controller, request: Request) -> Result<Reply, Status> {
    request.expect_length(0)?;
    let command: PropertyCommand = transmute!(*request.command);
    let cap = Cap::new()
        .with_mqes_0based(MAX_IO_QUEUE_ENTRIES - 1)
        .with_cqr(true)
        .with_to(READY_TIMEOUT)
        .with_css_nvm(true)
        .with_css_io_command_sets(!controller.is_discovery());
    match (Property(command.ofst.get()), command.attrib) {
        (Property::CAP, 1) => Ok(Reply::Result(cap.into())),
        (Property::VS, 0) => Ok(Reply::dword(VERSION)),
        (Property::CC, 0) => Ok(Reply::dword(controller.properties().cc())),
        (Property::CSTS, 0) => Ok(Reply::dword(controller.properties().csts())),
        (Property::CRTO, 0) => Ok(Reply::dword(READY_TIMEOUT)),
        // `nvme show-regs` probes for properties, and gives up at Do Not Retry.
        _ => Err(Status::INVALID_FIELD.retryable()),
    }
}

pub fn set(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    request.expect_length(0)?;
    let command: PropertyCommand = transmute!(*request.command);
    if (Property(command.ofst.get()), command.attrib) != (Property::CC, 0) {
        return Err(Status::INVALID_FIELD);
    }
    let new = Cc::from(command.value.get() as u32);
    let had_write_cache = connections.controller(id).features().write_cache;
    let old = connections.controller_mut(id).properties_mut().configure(new);
    if old.en() && !new.en() {
        connections.drop_io_queues(id, outbox);
        connections.controller_mut(id).reset(outbox);
    }
    let command_sets_differ = (new.css() == Cc::CSS_ALL) != (old.css() == Cc::CSS_ALL);
    if command_sets_differ || connections.controller(id).features().write_cache != had_write_cache {
        refresh_all(served, connections, id, outbox);
    }
    if command_sets_differ {
        tell_of_zoned(served, connections, id, outbox);
    }
    if new.shn() != 0 && old.shn() == 0 {
        shut_down(served, connections, id, outbox);
    }
    Ok(Reply::DONE)
}

pub fn flushed(
    served: &Served,
    connections: &mut Connections,
    ticket: Ticket,
    success: bool,
    outbox: &mut Outbox,
) {
    if let Some(Awaited::Shutdown(id)) = outbox.redeem(ticket)
        && connections.controllers().get(id).is_some()
        && connections.controller_mut(id).properties_mut().flushed(success)
    {
        shut_down(served, connections, id, outbox);
    }
}

/// Zoned namespaces come and go with their command set.
fn tell_of_zoned(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    outbox: &mut Outbox,
) {
    let sight = Sight::new(served, connections.controller(id));
    let reshaped = sight.rights().shown_among(sight.subsystem().zoned()).collect();
    connections.tell(id, &News { reshaped, rerouted: false }, outbox);
}

fn shut_down(
    served: &Served,
    connections: &mut Connections,
    id: ControllerId,
    outbox: &mut Outbox,
) {
    connections.drop_io_queues(id, outbox);
    let controller = connections.controller_mut(id);
    if controller.properties_mut().begin_shutdown() {
        let whole = Sight::new(served, controller).whole(controller).into_iter();
        let stores = whole.filter_map(|(store, writable)| writable.then_some(store)).collect();
        let ticket = outbox.ticket(Awaited::Shutdown(id));
        outbox.push(Action::Flush { ticket, volumes: stores });
    }
}
