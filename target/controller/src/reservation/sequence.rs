//! The steps of a command that may change a reservation: wait, barrier, record, commit.

use nvme::{Nqn, Nsid, Status};

use super::arbiter::{Arbiter, RecordChange, Running, Waiting};
use super::rules::{Outcome, State};
use crate::action::{Action, ControllerId, EventKind, Tag, Ticket};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::{Awaited, Outbox};
use crate::refresh::refresh;
use crate::request::Reply;
use crate::served::Served;
use crate::topology::StoreId;

/// Moves the commands of one namespace on, until one of them has to wait.
pub struct Sequence<'a> {
    served: &'a mut Served,
    connections: &'a mut Connections,
    outbox: &'a mut Outbox,
    subsystem: Nqn,
    nsid: Nsid,
}

pub fn submit(
    served: &mut Served,
    connections: &mut Connections,
    nsid: Nsid,
    command: Waiting,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let subsystem = connections.controller(command.issuer).subsystem().clone();
    let mut sequence = Sequence { served, connections, outbox, subsystem, nsid };
    sequence.check_rights(command.issuer)?;
    sequence.arbiter().enqueue(command)?;
    sequence.run_waiting();
    Ok(Reply::Apart)
}

/// Fails the commands of a namespace that is gone.
pub fn abandon(mut arbiter: Arbiter, connections: &Connections, outbox: &mut Outbox) {
    if let Some(running) = arbiter.cancel() {
        conclude(&running, Err(Status::INVALID_NAMESPACE), connections, outbox);
    }
    while let Some(waiting) = arbiter.next_waiting() {
        answer(waiting.tag, Err(Status::INVALID_NAMESPACE), connections, outbox);
    }
}

impl<'a> Sequence<'a> {
    pub fn awaiting(
        served: &'a mut Served,
        connections: &'a mut Connections,
        ticket: Ticket,
        outbox: &'a mut Outbox,
    ) -> Option<Self> {
        let Awaited::Reservation(subsystem, nsid) = outbox.awaited(ticket)? else { return None };
        Some(Self { subsystem: subsystem.clone(), nsid: *nsid, served, connections, outbox })
    }

    pub fn barrier_reached(mut self, in_time: bool) {
        match (in_time, self.store()) {
            (true, _) => self.record(),
            (false, None) => self.fail(Status::ANA_INACCESSIBLE),
            (false, Some(_)) => self.fail(Status::NAMESPACE_NOT_READY),
        }
        self.run_waiting();
    }

    pub fn recorded(mut self, success: bool) {
        match success {
            true => self.commit(),
            false => self.fail(Status::INTERNAL_ERROR),
        }
        self.run_waiting();
    }

    fn arbiter(&mut self) -> &mut Arbiter {
        self.served.arbiter_mut(&self.subsystem, self.nsid)
    }

    fn store(&self) -> Option<StoreId> {
        self.served.subsystem(&self.subsystem).namespace(self.nsid)?.store()
    }

    fn check_rights(&self, issuer: ControllerId) -> Result<(), Status> {
        let controller = self.connections.controller(issuer);
        controller.namespaces().accessible(self.nsid)?;
        // A host that may only read must not be able to fence the writers.
        if self.served.subsystem(&self.subsystem).lets_only_read(controller.host(), self.nsid) {
            return Err(Status::NAMESPACE_WRITE_PROTECTED);
        }
        Ok(())
    }

    fn run_waiting(&mut self) {
        while let Some(Waiting { tag, issuer, operation }) = self.arbiter().next_waiting() {
            if self.connections.queues().get(tag.queue).is_none() {
                continue;
            }
            let host = self.connections.controller(issuer).host_id();
            // Rights may have changed while it waited.
            let allowed = self.check_rights(issuer);
            match allowed.and_then(|()| self.arbiter().state().after(host, operation)) {
                Ok(outcome) => self.start(tag, issuer, outcome),
                Err(status) => self.outbox.reply(tag, Err(status)),
            }
        }
    }

    fn start(&mut self, tag: Tag, issuer: ControllerId, outcome: Outcome) {
        let barrier = self.store().filter(|_| outcome.fences(self.arbiter().state()));
        let ticket = self.outbox.ticket(Awaited::Reservation(self.subsystem.clone(), self.nsid));
        self.arbiter().start(Running { tag, issuer, outcome, ticket, barrier });
        match barrier {
            Some(store) => self.outbox.push(Action::RaiseBarrier { ticket, volume: store }),
            None => self.record(),
        }
    }

    fn record(&mut self) {
        let Some(&Running { ticket, .. }) = self.arbiter().running() else { return };
        let record = match self.arbiter().record_change() {
            Some(RecordChange::Write(bytes)) => Some(bytes),
            Some(RecordChange::Remove) => None,
            None => return self.commit(),
        };
        let (subsystem, nsid) = (self.subsystem.clone(), self.nsid);
        self.outbox.push(Action::StoreReservations { ticket, subsystem, nsid, record });
    }

    fn commit(&mut self) {
        if let Some(store) = self.store()
            && let Some(ticket) = self.arbiter().move_barrier(store)
        {
            // The store was opened anew meanwhile, and the barrier held back nothing on it.
            self.outbox.push(Action::LiftBarrier { ticket });
            self.outbox.push(Action::RaiseBarrier { ticket, volume: store });
        } else if let Some((running, old)) = self.arbiter().commit() {
            self.tell_controllers(&running);
            self.tell_operator(&running, &old);
            conclude(&running, Ok(Reply::DONE), self.connections, self.outbox);
        }
    }

    fn fail(&mut self, status: Status) {
        if let Some(running) = self.arbiter().cancel() {
            conclude(&running, Err(status), self.connections, self.outbox);
        }
    }

    fn tell_controllers(&mut self, Running { outcome, barrier, .. }: &Running) {
        let all = self.connections.controllers().of_subsystem(&self.subsystem).map(Controller::id);
        let mut aborted = Vec::new();
        for id in all.collect::<Vec<_>>() {
            refresh(self.served, self.connections, id, Some(self.nsid), self.outbox);
            let controller = self.connections.controller_mut(id);
            let host = controller.host_id();
            for &(_, notice) in outcome.notices.iter().filter(|(told, _)| *told == host) {
                controller.add_notification(self.nsid, notice, self.outbox);
            }
            aborted.extend(outcome.aborted.contains(&host).then_some(id));
        }
        if let Some(store) = barrier.filter(|_| !aborted.is_empty()) {
            self.outbox.push(Action::AbortCommands { volume: store, controllers: aborted });
        }
    }

    fn tell_operator(&mut self, running: &Running, old: &State) {
        let (nsid, reservation) = (self.nsid, running.outcome.state.reservation);
        if reservation != old.reservation
            && let Some(issuer) = self.connections.controllers().get(running.issuer)
        {
            let reason = match reservation {
                Some((_, rtype)) => format!("namespace {nsid} is reserved: {rtype:?}"),
                None => format!("namespace {nsid} is released"),
            };
            self.outbox.report(issuer.event(EventKind::Reservation, reason));
        }
    }
}

fn conclude(
    running: &Running,
    reply: Result<Reply, Status>,
    connections: &Connections,
    outbox: &mut Outbox,
) {
    outbox.redeem(running.ticket);
    if running.barrier.is_some() {
        outbox.push(Action::LiftBarrier { ticket: running.ticket });
    }
    answer(running.tag, reply, connections, outbox);
}

/// The command may have outlived its queue.
fn answer(tag: Tag, reply: Result<Reply, Status>, connections: &Connections, outbox: &mut Outbox) {
    if connections.queues().get(tag.queue).is_some() {
        outbox.reply(tag, reply);
    }
}
