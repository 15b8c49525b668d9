//! The Connect command.

use std::mem::offset_of;

use nvme::fabrics::{Connect, ConnectData, Connected, InvalidParameter};
use nvme::{Cntlid, InvalidNqn, Nqn, Qid, Status};
use zerocopy::{FromBytes, transmute};

use crate::action::{Action, ControllerId, Event, EventKind, HostId, Origin, QueueId, Time};
use crate::connections::Connections;
use crate::controller::{Association, Controller};
use crate::limits::{MAX_ADMIN_QUEUE_ENTRIES, MAX_IO_QUEUE_ENTRIES};
use crate::outbox::Outbox;
use crate::refresh::refresh_all;
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::tls;

/// A refusal, for the host and for the operator.
struct Denial {
    status: Status,
    result: u32,
    reason: &'static str,
}

impl Denial {
    fn new(status: Status, reason: &'static str) -> Self {
        Self { status, result: 0, reason }
    }

    fn busy(reason: &'static str) -> Self {
        Self::new(Status::CONNECT_CONTROLLER_BUSY, reason)
    }

    fn field(offset: usize, reason: &'static str) -> Self {
        let result = InvalidParameter::new().with_ipo(offset as u16).into();
        Self { status: Status::CONNECT_INVALID_PARAMETERS, result, reason }
    }

    fn data(offset: usize, reason: &'static str) -> Self {
        let result = InvalidParameter::new().with_ipo(offset as u16).with_in_data(true).into();
        Self { result, ..Self::field(offset, reason) }
    }

    /// Do Not Retry would end the host's reconnecting for good, and a reload may cure this.
    fn passing(self) -> Self {
        Self { status: self.status.retryable(), ..self }
    }
}

pub fn connect(
    served: &Served,
    connections: &mut Connections,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let data =
        ConnectData::ref_from_bytes(request.data).or(Err(Status::DATA_SGL_LENGTH_INVALID))?;
    let Denial { status, result, reason } = match bind(served, connections, request, data, outbox) {
        Ok(connected) => return Ok(Reply::dword(connected)),
        Err(denial) => denial,
    };
    outbox.report(Event {
        kind: EventKind::Refused,
        peer: connections.queue(request.tag.queue).origin().peer,
        host: Nqn::from_field(&data.hostnqn).ok(),
        subsystem: Nqn::from_field(&data.subnqn).ok(),
        cntlid: None,
        reason: reason.into(),
    });
    let (tag, result) = (request.tag, result.into());
    outbox.push(Action::Complete { tag, status, result, data: Vec::new() });
    Ok(Reply::Apart)
}

/// Opens a connected queue to every command, once.
pub fn establish(
    served: &Served,
    connections: &mut Connections,
    queue: QueueId,
    now: Time,
    outbox: &mut Outbox,
) {
    match connections.establish(queue) {
        Some((id, Qid::ADMIN)) => {
            connections.keep_alive(id, now, outbox);
            refresh_all(served, connections, id, outbox);
            outbox.report(connections.controller(id).event(EventKind::Connected, ""));
        }
        Some((controller, _)) => outbox.push(Action::Serve { queue, controller }),
        None => {}
    }
}

fn bind(
    served: &Served,
    connections: &mut Connections,
    request: Request,
    data: &ConnectData,
    outbox: &mut Outbox,
) -> Result<Connected, Denial> {
    let connect: Connect = transmute!(*request.command);
    let (queue, now) = (request.tag.queue, request.now);
    let origin = *connections.queue(queue).origin();
    let (qid, entries) = check_queue(&connect, &origin)?;
    let (subsystem, host) = check_names(served, data, &origin)?;
    let in_the_clear = |reason| Denial::new(Status::CONNECT_INVALID_HOST, reason).passing();
    let ascr = tls::check_connect(served, connections, (queue, qid), (&subsystem, &host))
        .map_err(in_the_clear)?;
    let atr = served.subsystem(&subsystem).hosts().needs_authentication(&host)
        && connections.queue(queue).dhchap_key().is_none();
    let (host_id, kato_ms) = (data.hostid, connect.kato_ms.get());
    let (in_capsule_data, connected_at) = (connections.queue(queue).in_capsule_data, now);
    let asked =
        Association { subsystem, host, host_id, origin, in_capsule_data, connected_at, kato_ms };
    let id = if qid == Qid::ADMIN {
        check_new_controller(served, connections, &asked, data.cntlid.get())?;
        let cntlids = served.subsystem(&asked.subsystem).cntlids();
        let added = connections.add_controller(queue, asked, cntlids, outbox);
        added.ok_or(Denial::busy("no controller ID is free in the range"))?
    } else {
        let id = find_controller(connections, &asked, data.cntlid.get())?;
        if !tls::matches(connections, id, queue) {
            return Err(in_the_clear("a controller's queues must all use TLS, or none"));
        }
        check_io_queue(served, connections, id, qid)?;
        connections.bind(queue, id, qid, now);
        id
    };
    let sq_flow_control = connect.cattr & Connect::DISABLE_SQ_FLOW_CONTROL == 0;
    outbox.push(Action::Connected { queue, qid, entries, sq_flow_control });
    if !atr {
        establish(served, connections, queue, now, outbox);
    }
    let cntlid = connections.controller(id).cntlid().get();
    Ok(Connected::new().with_cntlid(cntlid).with_atr(atr && !ascr).with_ascr(ascr))
}

fn check_names(served: &Served, data: &ConnectData, origin: &Origin) -> Result<(Nqn, Nqn), Denial> {
    let (subnqn, hostnqn) = (offset_of!(ConnectData, subnqn), offset_of!(ConnectData, hostnqn));
    let subsystem = Nqn::from_field(&data.subnqn)
        .map_err(|_| Denial::data(subnqn, "the subsystem NQN is malformed"))?;
    let host = match Nqn::from_field(&data.hostnqn) {
        Ok(host) => host,
        Err(InvalidNqn::Empty) => Nqn::unnamed(),
        Err(_) => return Err(Denial::data(hostnqn, "the host NQN is malformed")),
    };
    let found =
        served.subsystems().get(&subsystem).filter(|own| own.ports().contains(&origin.port));
    let unknown = "no such subsystem on this listener; check `nqn` and `listeners`";
    if !found.ok_or(Denial::data(subnqn, unknown).passing())?.hosts().allows(&host) {
        let reason = match host.is_unnamed() {
            true => "the host sent no NQN; give it one, and add it to the subsystem's `hosts`",
            false => "the host is not allowed; add its NQN to the subsystem's `hosts`",
        };
        let denial = Denial::new(Status::CONNECT_INVALID_HOST, reason);
        return Err(if served.is_incomplete { denial.passing() } else { denial });
    }
    Ok((subsystem, host))
}

fn check_new_controller(
    served: &Served,
    connections: &Connections,
    asked: &Association,
    cntlid: u16,
) -> Result<(), Denial> {
    if cntlid != ConnectData::DYNAMIC {
        let reason = "controllers are dynamic: an admin queue must ask for ID 0xffff";
        return Err(Denial::data(offset_of!(ConnectData, cntlid), reason));
    }
    let (controllers, limits) = (connections.controllers(), served.limits());
    if controllers.iter().len() >= limits.max_controllers as usize {
        return Err(Denial::busy("too many controllers; raise engine.max_controllers"));
    }
    // Those that have no name, or have not authenticated, count only against their own address.
    let address = asked.origin.peer.ip();
    let own = controllers.of_host(&asked.subsystem, &asked.host, address);
    let own = own.filter(|peer| peer.is_established() || peer.origin().peer.ip() == address);
    if own.count() >= limits.max_controllers_per_host as usize {
        return Err(Denial::busy("too many controllers; raise engine.max_controllers_per_host"));
    }
    Ok(())
}

fn find_controller(
    connections: &Connections,
    asked: &Association,
    cntlid: u16,
) -> Result<ControllerId, Denial> {
    let is_own = |controller: &&Controller| {
        let same_id = asked.host_id == controller.host_id() || asked.host_id == HostId::default();
        *controller.host() == asked.host && same_id && controller.origin().port == asked.origin.port
    };
    let unknown = "the host has no controller with that ID on this listener";
    Cntlid::new(cntlid)
        .and_then(|cntlid| connections.controllers().by_cntlid(&asked.subsystem, cntlid))
        .filter(is_own)
        .map(Controller::id)
        .ok_or(Denial::data(offset_of!(ConnectData, cntlid), unknown).passing())
}

fn check_io_queue(
    served: &Served,
    connections: &Connections,
    id: ControllerId,
    qid: Qid,
) -> Result<(), Denial> {
    let controller = connections.controller(id);
    if controller.is_discovery() || qid.0 > served.limits().max_queues_per_host {
        return Err(Denial::field(offset_of!(Connect, qid), "the queue ID is too high"));
    }
    let sequence = |reason| Denial::new(Status::COMMAND_SEQUENCE_ERROR, reason);
    if !controller.properties().csts().rdy() {
        return Err(sequence("an I/O queue came before the controller was enabled"));
    }
    if connections.controllers().queue(id, qid).is_some() {
        // The old connection may be closing unseen.
        return Err(sequence("the queue ID is in use").passing());
    }
    Ok(())
}

fn check_queue(connect: &Connect, origin: &Origin) -> Result<(Qid, u16), Denial> {
    if connect.recfmt.get() != 0 {
        return Err(Denial::new(Status::CONNECT_INCOMPATIBLE_FORMAT, "unknown Connect format"));
    }
    let qid = Qid(connect.qid.get());
    let most = if qid == Qid::ADMIN { MAX_ADMIN_QUEUE_ENTRIES } else { MAX_IO_QUEUE_ENTRIES };
    let (agreed_qid, most) = origin.agreed.unwrap_or((qid, most));
    if qid != agreed_qid {
        let reason = "the queue ID differs from the connection request's";
        return Err(Denial::field(offset_of!(Connect, qid), reason));
    }
    match connect.sqsize_0based.get() {
        size if size == 0 || size >= most => {
            Err(Denial::field(offset_of!(Connect, sqsize_0based), "the queue size is out of range"))
        }
        size => Ok((qid, size + 1)),
    }
}
