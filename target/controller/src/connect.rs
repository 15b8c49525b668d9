//! The Connect command.

use std::mem::offset_of;

use nvme::fabrics::{Connect, ConnectData, Connected, InvalidParameter};
use nvme::{Cntlid, InvalidNqn, Nqn, Qid, Status};
use zerocopy::{FromBytes, transmute};

use crate::limits::*;
use crate::state::{Controller, HostId, Served};
use crate::target::{Reply, Request};
use crate::*;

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

/// Keep-alive periods are whole steps.
pub(crate) fn round_kato(ms: u32) -> u32 {
    ms.checked_next_multiple_of(KEEP_ALIVE_STEP_MS).unwrap_or(ms)
}

impl Target {
    pub(crate) fn connect(&mut self, request: Request) -> Result<Reply, Status> {
        let data = ConnectData::ref_from_bytes(request.data)
            .map_err(|_| Status::DATA_SGL_LENGTH_INVALID)?;
        match self.bind(request.tag.queue, &transmute!(*request.command), data) {
            Ok(connected) => Ok(Reply::dword(connected)),
            Err(denial) => {
                self.actions.push_back(Action::Report(Event {
                    kind: EventKind::Refused,
                    peer: self.queues[&request.tag.queue].origin.peer,
                    host: Nqn::from_field(&data.hostnqn).ok(),
                    subsystem: Nqn::from_field(&data.subnqn).ok(),
                    cntlid: None,
                    reason: denial.reason.into(),
                }));
                self.complete(request.tag, denial.status, denial.result.into(), Vec::new());
                Ok(Reply::Apart)
            }
        }
    }

    fn bind(&mut self, id: QueueId, c: &Connect, data: &ConnectData) -> Result<Connected, Denial> {
        let origin = self.queues[&id].origin;
        let (qid, entries) = check_queue(c, &origin)?;
        let (subsystem, host) = self.check_names(data, &origin)?;
        let atr = self.subsystems[&subsystem].needs_authentication(&host);
        let owner = match qid {
            Qid::ADMIN => self.add_controller((subsystem, host), c, data, origin)?,
            _ => self.find_controller(&self.subsystems[&subsystem], &host, qid, data, &origin)?,
        };
        let controller = self.controller(owner);
        controller.queues.insert(qid, id);
        let cntlid = controller.cntlid.get();
        let queue = self.queues.get_mut(&id).expect("checked by the caller");
        queue.owner = Some((owner, qid));
        queue.deadline = Some(self.now + AUTHENTICATION_DEADLINE);
        let sq_flow_control = c.cattr & Connect::DISABLE_SQ_FLOW_CONTROL == 0;
        self.actions.push_back(Action::Connected { queue: id, qid, entries, sq_flow_control });
        if !atr {
            self.establish(id);
        }
        Ok(Connected::new().with_cntlid(cntlid).with_atr(atr))
    }

    /// Opens a connected queue to every command, once.
    pub(crate) fn establish(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let (Some((owner, qid)), false) = (queue.owner, queue.established) else { return };
        (queue.established, queue.deadline) = (true, None);
        self.pending.remove(&id);
        if qid == Qid::ADMIN {
            self.keep_alive(owner);
            self.refresh(owner, None);
            self.actions.push_back(self.controllers[&owner].event(EventKind::Connected, ""));
        } else {
            self.actions.push_back(Action::Serve { queue: id, controller: owner });
        }
    }

    fn check_names(&self, data: &ConnectData, origin: &Origin) -> Result<(Nqn, Nqn), Denial> {
        let (subnqn, hostnqn) = (offset_of!(ConnectData, subnqn), offset_of!(ConnectData, hostnqn));
        let subsystem = Nqn::from_field(&data.subnqn)
            .map_err(|_| Denial::data(subnqn, "the subsystem NQN is malformed"))?;
        let host = match Nqn::from_field(&data.hostnqn) {
            Ok(host) => host,
            Err(InvalidNqn::Empty) => Nqn::unnamed(),
            Err(_) => return Err(Denial::data(hostnqn, "the host NQN is malformed")),
        };
        let served = self.subsystems.get(&subsystem).filter(|s| s.ports.contains(&origin.port));
        let unknown = "no such subsystem on this listener; check `nqn` and `listeners`";
        if !served.ok_or(Denial::data(subnqn, unknown).passing())?.allows(&host) {
            let reason = match host.is_unnamed() {
                true => "the host sent no NQN; give it one, and add it to the subsystem's `hosts`",
                false => "the host is not allowed; add its NQN to the subsystem's `hosts`",
            };
            return Err(Denial::new(Status::CONNECT_INVALID_HOST, reason));
        }
        Ok((subsystem, host))
    }

    fn add_controller(
        &mut self,
        (subsystem, host): (Nqn, Nqn),
        connect: &Connect,
        data: &ConnectData,
        origin: Origin,
    ) -> Result<ControllerId, Denial> {
        let busy = |reason| Denial::new(Status::CONNECT_CONTROLLER_BUSY, reason);
        if data.cntlid.get() != ConnectData::DYNAMIC {
            let reason = "controllers are dynamic: an admin queue must ask for ID 0xffff";
            return Err(Denial::data(offset_of!(ConnectData, cntlid), reason));
        }
        if self.controllers.len() >= self.limits.max_controllers as usize {
            return Err(busy("too many controllers; raise engine.max_controllers"));
        }
        let id = ControllerId(self.next_id());
        let served = self.subsystems.get_mut(&subsystem).expect("checked by the caller");
        let peers = || served.controllers.values().map(|id| &self.controllers[id]);
        // Those that have no name, or have not authenticated, count only against their own address.
        let same = |c: &&Controller| {
            c.host == host
                && (self.queues[&c.admin_queue()].established && !host.is_unnamed()
                    || c.origin.peer.ip() == origin.peer.ip())
        };
        if peers().filter(same).count() >= self.limits.max_controllers_per_host as usize {
            return Err(busy("too many controllers; raise engine.max_controllers_per_host"));
        }
        let cntlid = served.take_cntlid().ok_or(busy("no controller ID is free in the range"))?;
        served.controllers.insert(cntlid, id);
        let mut controller =
            Controller::new(cntlid, (subsystem.clone(), host.clone()), data.hostid, origin);
        controller.connected_at = self.now;
        controller.kato_ms = round_kato(connect.kato_ms.get());
        self.controllers.insert(id, controller);
        self.actions.push_back(Action::AddController { controller: id, host, subsystem });
        Ok(id)
    }

    fn find_controller(
        &self,
        served: &Served,
        host: &Nqn,
        qid: Qid,
        data: &ConnectData,
        origin: &Origin,
    ) -> Result<ControllerId, Denial> {
        let owned = |id: &&ControllerId| {
            let c = &self.controllers[id];
            let same_id = data.hostid == c.host_id || data.hostid == HostId::default();
            c.host == *host && same_id && c.origin.port == origin.port
        };
        let unknown = "the host has no controller with that ID on this listener";
        let id = *Cntlid::new(data.cntlid.get())
            .and_then(|cntlid| served.controllers.get(&cntlid))
            .filter(owned)
            .ok_or(Denial::data(offset_of!(ConnectData, cntlid), unknown).passing())?;
        let controller = &self.controllers[&id];
        if controller.is_discovery() || qid.0 > self.limits.max_queues_per_host {
            return Err(Denial::field(offset_of!(Connect, qid), "the queue ID is too high"));
        }
        let sequence = |reason| Denial::new(Status::COMMAND_SEQUENCE_ERROR, reason);
        if !controller.csts.rdy() {
            return Err(sequence("an I/O queue came before the controller was enabled"));
        }
        if controller.queues.contains_key(&qid) {
            // The old connection may be closing unseen.
            return Err(sequence("the queue ID is in use").passing());
        }
        Ok(id)
    }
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
