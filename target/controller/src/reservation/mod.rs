//! Reservation commands. On each namespace they run one at a time: barrier, store, commit.

mod record;
mod report;
mod rules;

use std::collections::VecDeque;

use nvme::admin::AsyncEvent;
use nvme::le::U64;
use nvme::log::ReservationNotification;
use nvme::nvm::Opcode;
use nvme::reservation::Notice;
use nvme::{Nqn, Nsid, Status};
use zerocopy::FromBytes;

pub use record::{InvalidRecord, check_reservation_record};
use rules::{Operation, Outcome, State};

use crate::admin::valid_nsid;
use crate::io::Access;
use crate::limits::{MAX_NOTIFICATIONS, MAX_WAITING_RESERVATIONS};
use crate::state::{Controller, HostId};
use crate::target::{Awaited, Reply, Request};
use crate::*;

/// The reservations of one namespace.
pub struct Arbiter {
    uuid: [u8; 16],
    shared: bool,
    state: State,
    waiting: VecDeque<(Tag, ControllerId, Operation)>,
    running: Option<Running>,
}

struct Running {
    tag: Tag,
    issuer: ControllerId,
    outcome: Outcome,
    /// Names both the barrier and the store.
    ticket: Ticket,
    barrier: Option<StoreId>,
}

impl Arbiter {
    pub fn new(namespace: &Namespace) -> Self {
        let stored = namespace.stored_reservations.as_deref().and_then(|r| record::decode(r).ok());
        let state = stored.filter(|(uuid, _)| *uuid == namespace.uuid && !namespace.shared);
        Self {
            uuid: namespace.uuid,
            shared: namespace.shared,
            state: state.map(|(_, state)| state).unwrap_or_default(),
            waiting: VecDeque::new(),
            running: None,
        }
    }

    /// An untouched arbiter is made anew, since its record may have become readable only now.
    pub fn belongs_to(&self, namespace: &Namespace) -> bool {
        let used = self.state != State::default() || self.running.is_some();
        used && (self.uuid, self.shared) == (namespace.uuid, namespace.shared)
    }

    pub fn access(&self, host: &HostId) -> Access {
        self.state.access(host)
    }

    pub fn persists(&self) -> bool {
        self.state.ptpl
    }
}

impl Target {
    pub(crate) fn reservation(&mut self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        let (controller, nsid) = (&self.controllers[&id], valid_nsid(&r)?);
        if controller.accessible(nsid)?.shared {
            return Err(Status::INVALID_OPCODE);
        }
        let dword = r.command.cdw10.get().into();
        let operation = match (Opcode(r.command.opcode), <[U64]>::ref_from_bytes(r.data)) {
            (Opcode::RESERVATION_REPORT, _) => return self.report(controller, nsid, &r),
            (Opcode::RESERVATION_REGISTER, Ok([crkey, nrkey])) => {
                Operation::Register(dword, crkey.get(), nrkey.get())
            }
            (Opcode::RESERVATION_ACQUIRE, Ok([crkey, prkey])) => {
                Operation::Acquire(dword, crkey.get(), prkey.get())
            }
            // Linux pads the one key to the size of two.
            (Opcode::RESERVATION_RELEASE, Ok([crkey] | [crkey, _])) => {
                Operation::Release(dword, crkey.get())
            }
            _ => return Err(Status::DATA_SGL_LENGTH_INVALID),
        };
        self.enqueue(id, nsid, r.tag, operation)
    }

    pub(crate) fn set_persistence(
        &mut self,
        id: ControllerId,
        nsid: Nsid,
        tag: Tag,
        ptpl: bool,
    ) -> Result<Reply, Status> {
        self.enqueue(id, nsid, tag, Operation::Persist(ptpl))
    }

    fn enqueue(
        &mut self,
        id: ControllerId,
        nsid: Nsid,
        tag: Tag,
        op: Operation,
    ) -> Result<Reply, Status> {
        let controller = &self.controllers[&id];
        self.check_may_reserve(controller, nsid)?;
        let nqn = controller.subsystem.clone();
        let arbiter = self.arbiter(&nqn, nsid);
        if arbiter.waiting.len() >= MAX_WAITING_RESERVATIONS {
            return Err(Status::COMMAND_INTERRUPTED);
        }
        arbiter.waiting.push_back((tag, id, op));
        self.run_next(&nqn, nsid);
        Ok(Reply::Apart)
    }

    fn check_may_reserve(&self, controller: &Controller, nsid: Nsid) -> Result<(), Status> {
        controller.accessible(nsid)?;
        // A host that may only read must not be able to fence the writers.
        let host = self.subsystems[&controller.subsystem].host(&controller.host);
        if host.is_some_and(|host| host.read_only.contains(&nsid)) {
            return Err(Status::NAMESPACE_WRITE_PROTECTED);
        }
        Ok(())
    }

    fn volume(&self, nqn: &Nqn, nsid: Nsid) -> Option<StoreId> {
        self.subsystems[nqn].namespaces[&nsid].volume.map(|volume| volume.id)
    }

    fn arbiter(&mut self, nqn: &Nqn, nsid: Nsid) -> &mut Arbiter {
        let arbiter = self.subsystems.get_mut(nqn).and_then(|s| s.arbiters.get_mut(&nsid));
        arbiter.expect("a namespace that goes takes its tickets along")
    }

    fn run_next(&mut self, nqn: &Nqn, nsid: Nsid) {
        while self.arbiter(nqn, nsid).running.is_none()
            && let Some((tag, issuer, operation)) = self.arbiter(nqn, nsid).waiting.pop_front()
        {
            if !self.queues.contains_key(&tag.queue) {
                continue;
            }
            let controller = &self.controllers[&issuer];
            let state = &self.subsystems[nqn].arbiters[&nsid].state;
            // Rights may have changed while it waited.
            let allowed = self.check_may_reserve(controller, nsid);
            match allowed.and_then(|()| state.after(controller.host_id, operation)) {
                Ok(outcome) => self.start(nqn, nsid, (tag, issuer), outcome),
                Err(status) => self.reply(tag, Err(status)),
            }
        }
    }

    fn start(
        &mut self,
        nqn: &Nqn,
        nsid: Nsid,
        (tag, issuer): (Tag, ControllerId),
        outcome: Outcome,
    ) {
        let served = &self.subsystems[nqn];
        let (old, new) = (&served.arbiters[&nsid].state, &outcome.state);
        // A host that has gone may still have writes at the disk, so it counts too.
        let fences = !outcome.aborted.is_empty()
            || new.reservation.is_some()
                && (new.reservation != old.reservation
                    || new.registrants.len() < old.registrants.len());
        let barrier = self.volume(nqn, nsid).filter(|_| fences);
        let ticket = self.ticket(Awaited::Reservation(nqn.clone(), nsid));
        self.arbiter(nqn, nsid).running = Some(Running { tag, issuer, outcome, ticket, barrier });
        match barrier {
            Some(volume) => self.actions.push_back(Action::RaiseBarrier { ticket, volume }),
            None => self.store(nqn, nsid),
        }
    }

    fn store(&mut self, nqn: &Nqn, nsid: Nsid) {
        let arbiter = &self.subsystems[nqn].arbiters[&nsid];
        let Some(Running { outcome: Outcome { state, .. }, ticket, .. }) = &arbiter.running else {
            return;
        };
        if *state == arbiter.state || !state.ptpl && !arbiter.state.ptpl {
            return self.finish(nqn, nsid, Ok(()));
        }
        let record = state.ptpl.then(|| record::encode(arbiter.uuid, state));
        let (ticket, subsystem) = (*ticket, nqn.clone());
        self.actions.push_back(Action::StoreReservations { ticket, subsystem, nsid, record });
    }

    /// `in_time` is false if commands were still at the disk at the barrier's deadline.
    pub fn barrier_reached(&mut self, ticket: Ticket, in_time: bool) {
        self.resume(ticket, |target, nqn, nsid| match in_time {
            true => target.store(nqn, nsid),
            false if target.volume(nqn, nsid).is_none() => {
                target.finish(nqn, nsid, Err(Status::ANA_INACCESSIBLE))
            }
            false => target.finish(nqn, nsid, Err(Status::NAMESPACE_NOT_READY)),
        });
    }

    pub fn stored(&mut self, ticket: Ticket, success: bool) {
        let result = if success { Ok(()) } else { Err(Status::INTERNAL_ERROR) };
        self.resume(ticket, |target, nqn, nsid| target.finish(nqn, nsid, result));
    }

    fn resume(&mut self, ticket: Ticket, step: impl FnOnce(&mut Self, &Nqn, Nsid)) {
        if let Some(Awaited::Reservation(nqn, nsid)) = self.awaited.get(&ticket) {
            let (nqn, nsid) = (nqn.clone(), *nsid);
            step(self, &nqn, nsid);
            self.run_next(&nqn, nsid);
        }
    }

    fn finish(&mut self, nqn: &Nqn, nsid: Nsid, result: Result<(), Status>) {
        let Some(mut running) = self.arbiter(nqn, nsid).running.take() else { return };
        if let (Ok(()), Some(raised), Some(volume)) =
            (result, running.barrier, self.volume(nqn, nsid))
            && raised != volume
        {
            // The store was opened anew meanwhile, and the barrier holds back nothing on it.
            let ticket = running.ticket;
            self.actions.push_back(Action::LiftBarrier { ticket });
            self.actions.push_back(Action::RaiseBarrier { ticket, volume });
            running.barrier = Some(volume);
            return self.arbiter(nqn, nsid).running = Some(running);
        }
        if result.is_ok() {
            self.commit(nqn, nsid, &running);
        }
        self.conclude(&running, result);
    }

    fn conclude(&mut self, running: &Running, result: Result<(), Status>) {
        self.awaited.remove(&running.ticket);
        if running.barrier.is_some() {
            self.actions.push_back(Action::LiftBarrier { ticket: running.ticket });
        }
        self.reply(running.tag, result.map(|()| Reply::DONE));
    }

    /// Fails the commands of a namespace that is gone.
    pub(crate) fn abandon(&mut self, arbiter: Arbiter) {
        if let Some(running) = &arbiter.running {
            self.conclude(running, Err(Status::INVALID_NAMESPACE));
        }
        for (tag, ..) in arbiter.waiting {
            self.reply(tag, Err(Status::INVALID_NAMESPACE));
        }
    }

    fn commit(&mut self, nqn: &Nqn, nsid: Nsid, running: &Running) {
        let Outcome { state, notices, aborted } = &running.outcome;
        let old = std::mem::replace(&mut self.arbiter(nqn, nsid).state, state.clone());
        let mut controllers = Vec::new();
        for id in self.subsystems[nqn].controllers.clone().into_values() {
            self.refresh(id, Some(nsid));
            let host = self.controllers[&id].host_id;
            for &(_, notice) in notices.iter().filter(|(told, _)| *told == host) {
                self.add_notification(id, nsid, notice);
            }
            controllers.extend(aborted.contains(&host).then_some(id));
        }
        if let Some(volume) = running.barrier.filter(|_| !controllers.is_empty()) {
            self.actions.push_back(Action::AbortCommands { volume, controllers });
        }
        if old.reservation != state.reservation
            && let Some(issuer) = self.controllers.get(&running.issuer)
        {
            let reason = match state.reservation {
                Some((_, rtype)) => format!("namespace {nsid} is reserved: {rtype:?}"),
                None => format!("namespace {nsid} is released"),
            };
            self.actions.push_back(issuer.event(EventKind::Reservation, reason));
        }
    }

    fn add_notification(&mut self, id: ControllerId, nsid: Nsid, notice: Notice) {
        let controller = self.controller(id);
        let mask = controller.features.notification_masks.get(&nsid).copied().unwrap_or(0);
        if mask & 1 << notice.0 != 0 || controller.shape(nsid).is_none() {
            return;
        }
        // The count goes on when the queue is full, so the host can see the gap.
        controller.notification_count += 1;
        if controller.notifications.len() < MAX_NOTIFICATIONS {
            controller.notifications.push_back(ReservationNotification {
                count: controller.notification_count.into(),
                kind: notice.0,
                nsid: nsid.get().into(),
                ..ReservationNotification::default()
            });
        }
        self.notify(id, AsyncEvent::RESERVATION_LOG);
    }
}
