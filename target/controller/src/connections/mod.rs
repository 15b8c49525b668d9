//! Queues and controllers, which begin and end together: a controller lives exactly as long as its
//! admin queue, and outlives its I/O queues.

pub mod channels;
mod cntlids;
mod controllers;
mod index;
mod lobby;
mod queues;

use std::ops::RangeInclusive;

use nvme::{Cntlid, Nqn, Nsid, Qid};

use crate::action::{Action, ControllerId, Event, EventKind, Origin, QueueId, Refusal, Tag, Time};
use crate::auth::exchange::Exchange;
use crate::controller::namespaces::{News, Seen};
use crate::controller::{Association, Controller};
use crate::outbox::Outbox;
use crate::timers::Timers;
use channels::{Channel, GeneratedKeys};
use controllers::Controllers;
use queues::{Queue, Queues};

/// The reason for [`Target::queue_closed`](crate::Target::queue_closed) when the host itself ended
/// the connection.
pub const HOST_CLOSED: &str = "the host closed the connection";
const DISPLACED: &str = "too many queues are waiting to connect, and this address has most; \
                         raise engine.max_pending_queues";

#[derive(Default)]
pub struct Connections {
    queues: Queues,
    controllers: Controllers,
    keep_alives: Timers<ControllerId>,
    pub generated_keys: GeneratedKeys,
}

impl Connections {
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn controllers(&self) -> &Controllers {
        &self.controllers
    }

    /// The queue of a command that is being handled, or of a controller.
    pub fn queue(&self, id: QueueId) -> &Queue {
        self.queues.get(id).expect("a closed queue has no commands")
    }

    /// The controller of an open queue.
    pub fn controller(&self, id: ControllerId) -> &Controller {
        self.controllers.get(id).expect("a queue's controller outlives it")
    }

    pub fn controller_mut(&mut self, id: ControllerId) -> &mut Controller {
        self.controllers.get_mut(id).expect("a queue's controller outlives it")
    }

    pub fn admin_queue(&self, id: ControllerId) -> &Queue {
        self.queue(self.controllers.queue(id, Qid::ADMIN).expect("a controller has an admin queue"))
    }

    pub fn io_queues(&self, id: ControllerId) -> impl Iterator<Item = QueueId> {
        self.controllers.queues(id).skip(1)
    }

    pub fn has_io_queues(&self, id: ControllerId) -> bool {
        self.io_queues(id).next().is_some()
    }

    /// At the limit an older queue makes way, so that those who never connect keep nobody out.
    pub fn admit(
        &mut self,
        origin: Origin,
        limit: usize,
        now: Time,
        outbox: &mut Outbox,
    ) -> Result<QueueId, Refusal> {
        if limit == 0 {
            return Err(Refusal::TooManyPendingQueues);
        }
        while let Some(displaced) = self.queues.first_to_go(limit) {
            self.close(displaced, DISPLACED, outbox);
        }
        Ok(self.queues.admit(origin, now))
    }

    pub fn forbid_in_capsule_data(&mut self, queue: QueueId) {
        self.queues.forbid_in_capsule_data(queue);
    }

    pub fn secure(&mut self, queue: QueueId, channel: Channel) {
        self.queues.secure(queue, channel);
    }

    /// Makes a controller with `queue` as its admin queue, if one of `cntlids` is free.
    pub fn add_controller(
        &mut self,
        queue: QueueId,
        association: Association,
        cntlids: RangeInclusive<u16>,
        outbox: &mut Outbox,
    ) -> Option<ControllerId> {
        let (subsystem, host) = (association.subsystem.clone(), association.host.clone());
        let now = association.connected_at;
        let make = |id, cntlid: Cntlid| Controller::new(id, cntlid, association);
        let id = self.controllers.add(&subsystem, cntlids, make)?;
        self.bind(queue, id, Qid::ADMIN, now);
        outbox.push(Action::AddController { controller: id, host, subsystem });
        Some(id)
    }

    pub fn bind(&mut self, queue: QueueId, controller: ControllerId, qid: Qid, now: Time) {
        self.controllers.add_queue(controller, qid, queue);
        self.queues.bind(queue, controller, qid, now);
    }

    /// Returns the queue's binding, the first time.
    pub fn establish(&mut self, queue: QueueId) -> Option<(ControllerId, Qid)> {
        let (id, qid) = self.queues.establish(queue)?;
        if qid == Qid::ADMIN {
            self.controller_mut(id).establish();
        }
        Some((id, qid))
    }

    /// Starts the keep-alive period again.
    pub fn keep_alive(&mut self, id: ControllerId, now: Time, outbox: &mut Outbox) {
        let deadline = self.controller(id).keep_alive_period().map(|period| now + period);
        self.keep_alives.set(id, deadline);
        outbox.push(Action::KeepAlive { controller: id, deadline });
    }

    pub fn set_attached(&mut self, id: ControllerId, nsid: Nsid, seen: Option<Seen>) {
        self.controllers.set_attached(id, nsid, seen);
    }

    pub fn tell(&mut self, id: ControllerId, news: &News, outbox: &mut Outbox) {
        let has_io_queues = self.has_io_queues(id);
        self.controller_mut(id).tell(news, has_io_queues, outbox);
    }

    pub fn doom(&mut self, queue: QueueId, now: Time) {
        self.queues.doom(queue, now);
    }

    pub fn exchange_mut(&mut self, queue: QueueId) -> &mut Exchange {
        self.queues.exchange_mut(queue)
    }

    /// False if the queue has an authentication message waiting already.
    pub fn hold_message(&mut self, tag: Tag, message: &[u8]) -> bool {
        self.queues.hold_message(tag, message)
    }

    pub fn next_message(&mut self) -> Option<(Tag, Vec<u8>)> {
        self.queues.next_message()
    }

    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        self.keep_alives.next_deadline().into_iter().chain(self.queues.next_deadline(now)).min()
    }

    pub fn expire(&mut self, now: Time, outbox: &mut Outbox) {
        while let Some(id) = self.queues.take_overdue(now) {
            let failed = self.queues.get(id).is_some_and(|queue| queue.exchange().has_failed());
            let reason = match failed {
                true => "authentication failed",
                false => "the host did not finish Connect and authentication in time",
            };
            self.close(id, reason, outbox);
        }
        while let Some(id) = self.keep_alives.take_due(now) {
            self.remove_controller(id, "no Keep Alive came in time", outbox);
        }
    }

    /// Ends a queue, and with an admin queue its controller, and tells the operator why.
    pub fn close(&mut self, id: QueueId, reason: &str, outbox: &mut Outbox) {
        let Some(queue) = self.queues.get(id) else { return };
        let orderly = reason == HOST_CLOSED;
        let given_up = queue.why_given_up().filter(|_| orderly);
        let kind = if given_up.is_some() { EventKind::Refused } else { EventKind::Disconnected };
        match (queue.binding(), given_up) {
            (Some((controller, Qid::ADMIN)), None) => {
                return self.remove_controller(controller, reason, outbox);
            }
            (Some((controller, Qid::ADMIN)), Some(why)) => {
                return self.end_controller(controller, kind, why, outbox);
            }
            (_, None) if orderly => {}
            (Some((controller, qid)), _) => {
                let reason = format!("I/O queue {qid}: {}", given_up.unwrap_or(reason));
                outbox.report(self.controller(controller).event(kind, reason));
            }
            (None, _) => {
                let (peer, reason) = (queue.origin().peer, reason.into());
                outbox.report(Event {
                    kind,
                    peer,
                    host: None,
                    subsystem: None,
                    cntlid: None,
                    reason,
                });
            }
        }
        self.disconnect(id, outbox);
    }

    pub fn remove_controller(&mut self, id: ControllerId, reason: &str, outbox: &mut Outbox) {
        let left = reason == HOST_CLOSED && self.controller(id).host_is_done();
        let kind = if left { EventKind::Left } else { EventKind::Disconnected };
        self.end_controller(id, kind, reason, outbox);
    }

    pub fn drop_io_queues(&mut self, id: ControllerId, outbox: &mut Outbox) {
        for queue in self.io_queues(id).collect::<Vec<_>>() {
            self.disconnect(queue, outbox);
        }
    }

    /// Forgets the controller IDs of subsystems that are gone.
    pub fn retain_subsystems(&mut self, is_served: impl Fn(&Nqn) -> bool) {
        self.controllers.retain_subsystems(is_served);
    }

    pub fn forget_subsystem(&mut self, nqn: &Nqn) {
        self.controllers.forget_subsystem(nqn);
    }

    fn end_controller(
        &mut self,
        id: ControllerId,
        kind: EventKind,
        why: &str,
        outbox: &mut Outbox,
    ) {
        for queue in self.controllers.queues(id).collect::<Vec<_>>() {
            self.disconnect(queue, outbox);
        }
        let Some(controller) = self.controllers.remove(id) else { return };
        self.keep_alives.set(id, None);
        outbox.push(Action::RemoveController { controller: id });
        outbox.report(controller.event(kind, why));
    }

    fn disconnect(&mut self, id: QueueId, outbox: &mut Outbox) {
        let Some(queue) = self.queues.remove(id) else { return };
        if let Some((controller, qid)) = queue.binding() {
            self.controllers.remove_queue(controller, qid);
        }
        outbox.push(Action::Disconnect { queue: id });
    }
}
