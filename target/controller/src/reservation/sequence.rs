//! The steps of a command that may change a reservation: wait, barrier, record, commit.
//!
//! A command is not answered while a write of its record is under way, since that may still land.
//! If the write takes too long the barrier is lifted, and the old state stays in force: after a
//! crash either state is right for a command that had no answer. Once the write ends, the command
//! raises its barrier again and commits, or puts the old record back and fails.

use std::collections::BTreeSet;

use nvme::{Nqn, Nsid, Status};

use super::arbiter::{Arbiter, Running, Stage, Waiting};
use super::rules::{Outcome, State};
use crate::action::{Action, ControllerId, EventKind, Tag, Ticket};
use crate::connections::Connections;
use crate::outbox::{Awaited, Outbox};
use crate::refresh::refresh;
use crate::request::Reply;
use crate::served::Served;
use crate::sight::Sight;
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
    // Its record must not race with one from before the namespace went and came back.
    let uuid = sequence.arbiter().uuid();
    if sequence.served.has_stray_record(&uuid) {
        return Err(Status::NAMESPACE_NOT_READY);
    }
    sequence.arbiter().enqueue(command)?;
    sequence.run_waiting();
    Ok(Reply::Apart)
}

/// Fails the commands of a namespace that is gone.
pub fn abandon(
    mut arbiter: Arbiter,
    served: &mut Served,
    connections: &Connections,
    outbox: &mut Outbox,
) {
    if let Some(running) = arbiter.cancel() {
        conclude(&running, Err(Status::INVALID_NAMESPACE), connections, outbox);
        if running.stage.is_writing() {
            served.add_stray_record(arbiter.uuid());
            outbox.reassign(running.ticket, Awaited::StrayRecord(arbiter.uuid()));
        }
    }
    for waiting in arbiter.take_waiting() {
        answer(waiting.tag, Err(Status::INVALID_NAMESPACE), connections, outbox);
    }
}

/// The write of a record has ended.
pub fn stored(
    served: &mut Served,
    connections: &mut Connections,
    ticket: Ticket,
    success: bool,
    outbox: &mut Outbox,
) {
    if let Some(&Awaited::StrayRecord(uuid)) = outbox.awaited(ticket) {
        outbox.redeem(ticket);
        served.stray_record_ended(uuid);
    } else if let Some(sequence) = Sequence::awaiting(served, connections, ticket, outbox) {
        sequence.recorded(success);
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
        let status = match self.served.subsystem(&self.subsystem).facts(self.nsid) {
            Some(facts) if facts.store.is_some() && !facts.stalled => Status::NAMESPACE_NOT_READY,
            _ => Status::ANA_INACCESSIBLE,
        };
        match (self.running().stage, in_time) {
            (Stage::Fencing, true) => self.record(),
            (Stage::Fencing, false) => self.fail(status),
            (Stage::Recorded, true) => self.commit(),
            (Stage::Recorded, false) => self.undo(status),
            (Stage::Recording | Stage::Undoing(_), _) => {}
        }
        self.run_waiting();
    }

    /// Lets all go on that the write of the record was holding up, but for the command itself.
    pub fn record_is_overdue(mut self) {
        self.running().is_overdue = true;
        self.lift_barrier();
        for waiting in self.arbiter().take_waiting() {
            answer(waiting.tag, Err(Status::NAMESPACE_NOT_READY), self.connections, self.outbox);
        }
        let (issuer, nsid) = (self.running().issuer, self.nsid);
        if let Some(issuer) = self.connections.controllers().get(issuer) {
            let reason = format!(
                "the reservations of namespace {nsid} cannot change until their record is stored"
            );
            self.outbox.report(issuer.event(EventKind::Reservation, reason));
        }
    }

    fn recorded(mut self, success: bool) {
        let &mut Running { stage, ticket, is_overdue, .. } = self.running();
        if !stage.is_writing() {
            return;
        }
        self.outbox.stop_timer(ticket);
        self.running().is_overdue = false;
        self.arbiter().set_record_in_doubt(!success);
        let wanted = if is_overdue { self.check_still_wanted() } else { Ok(()) };
        let has_left = self.has_left();
        // A broken state folder does not stop hosts that ask for nothing to be stored.
        match (stage, success || !self.arbiter().is_persistent(), wanted) {
            (Stage::Undoing(status), ..) => self.fail(status),
            // A write that failed may have landed all the same.
            (_, false, _) if has_left => self.undo(Status::INTERNAL_PATH_ERROR),
            (_, false, _) => self.undo(Status::INTERNAL_ERROR),
            (_, true, Err(status)) => self.undo(status),
            (_, true, Ok(())) => self.commit(),
        }
        self.run_waiting();
    }

    /// Whether the namespace has gone to another target, where the host can try again.
    fn has_left(&self) -> bool {
        let subsystem = self.served.subsystem(&self.subsystem);
        subsystem.arbiter(self.nsid).roams()
            && subsystem.facts(self.nsid).is_some_and(|facts| facts.store.is_none())
    }

    fn arbiter(&mut self) -> &mut Arbiter {
        self.served.arbiter_mut(&self.subsystem, self.nsid)
    }

    fn running(&mut self) -> &mut Running {
        self.arbiter().running_mut().expect("a ticket lasts only as long as its command")
    }

    fn check_rights(&self, issuer: ControllerId) -> Result<(), Status> {
        let sight = Sight::new(self.served, self.connections.controller(issuer));
        sight.accessible(self.nsid)?;
        // A host that may only read must not be able to fence the writers.
        if sight.rights().lets_only_read(self.nsid) {
            return Err(Status::NAMESPACE_WRITE_PROTECTED);
        }
        Ok(())
    }

    /// A host that gave up long ago must not fence those that have carried on since.
    fn check_still_wanted(&mut self) -> Result<(), Status> {
        let &mut Running { tag, issuer, .. } = self.running();
        self.connections.queues().get(tag.queue).ok_or(Status::ABORTED_SQ_DELETION)?;
        self.check_rights(issuer)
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
        let ticket = self.outbox.ticket(Awaited::Reservation(self.subsystem.clone(), self.nsid));
        self.arbiter().start(tag, issuer, outcome, ticket);
        if !self.raise_barrier() {
            self.record();
        }
    }

    /// False if the command needs no barrier but the one that it has. One on a store that has been
    /// opened anew since holds back nothing.
    fn raise_barrier(&mut self) -> bool {
        let facts = self.served.subsystem(&self.subsystem).facts(self.nsid);
        let Some(store) = facts.and_then(|facts| facts.store) else { return false };
        let &mut Running { fences, barrier, ticket, .. } = self.running();
        let is_needed = fences && barrier != Some(store);
        if is_needed {
            self.lift_barrier();
            self.running().barrier = Some(store);
            self.outbox.push(Action::RaiseBarrier { ticket, volume: store });
        }
        is_needed
    }

    fn lift_barrier(&mut self) {
        let ticket = self.running().ticket;
        if self.running().barrier.take().is_some() {
            self.outbox.push(Action::LiftBarrier { ticket });
        }
    }

    fn record(&mut self) {
        if self.arbiter().changes_record() {
            let record = self.arbiter().new_record();
            self.write(Stage::Recording, record);
        } else {
            self.commit();
        }
    }

    /// Fails the command, once what is stored is again what is in force.
    fn undo(&mut self, status: Status) {
        if !self.arbiter().changes_record() {
            return self.fail(status);
        }
        self.lift_barrier();
        let record = self.arbiter().old_record();
        self.write(Stage::Undoing(status), record);
    }

    fn write(&mut self, stage: Stage, record: Option<Vec<u8>>) {
        self.running().stage = stage;
        let (ticket, subsystem, nsid) = (self.running().ticket, self.subsystem.clone(), self.nsid);
        self.outbox.push(Action::StoreReservations { ticket, subsystem, nsid, record });
        self.outbox.start_timer(ticket);
    }

    fn commit(&mut self) {
        self.running().stage = Stage::Recorded;
        if !self.raise_barrier()
            && let Some((running, old)) = self.arbiter().commit()
        {
            self.tell_reactors(&running.outcome, running.barrier);
            self.tell_registrants(&running.outcome);
            self.tell_operator(&running, &old);
            conclude(&running, Ok(Reply::DONE), self.connections, self.outbox);
        }
    }

    fn fail(&mut self, status: Status) {
        if let Some(running) = self.arbiter().cancel() {
            conclude(&running, Err(status), self.connections, self.outbox);
        }
    }

    fn tell_reactors(&mut self, outcome: &Outcome, barrier: Option<StoreId>) {
        let attached = self.connections.controllers().attached_to(&self.subsystem, self.nsid);
        for id in attached.collect::<Vec<_>>() {
            refresh(self.served, self.connections, id, [self.nsid], self.outbox);
        }
        let controllers_of =
            |host| self.connections.controllers().of_host_id(&self.subsystem, host);
        let aborted: BTreeSet<_> = outcome.aborted.iter().flat_map(controllers_of).collect();
        if let Some(store) = barrier.filter(|_| !aborted.is_empty()) {
            let controllers = aborted.into_iter().collect();
            self.outbox.push(Action::AbortCommands { volume: store, controllers });
        }
    }

    fn tell_registrants(&mut self, outcome: &Outcome) {
        for (host, notice) in &outcome.notices {
            let ids = self.connections.controllers().of_host_id(&self.subsystem, host);
            for id in ids.collect::<Vec<_>>() {
                let controller = self.connections.controller_mut(id);
                let is_active = Sight::new(self.served, controller).shape(self.nsid).is_some();
                if is_active && controller.is_established() {
                    controller.add_notification(self.nsid, *notice, self.outbox);
                }
            }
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
