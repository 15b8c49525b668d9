//! Queues and controllers end, and the operator is told why.

use nvme::Qid;

use crate::*;

/// The reason for [`Target::queue_closed`] when the host itself ended the connection.
pub const HOST_CLOSED: &str = "the host closed the connection";

impl Target {
    /// The transport lost a connection. A queue that is already forgotten is ignored.
    pub fn queue_closed(&mut self, id: QueueId, reason: &str, now: Time) {
        self.now = now;
        self.close(id, reason);
    }

    /// Ends a queue, and with an admin queue its controller.
    pub(crate) fn close(&mut self, id: QueueId, reason: &str) {
        let Some(queue) = self.queues.get(&id) else { return };
        let orderly = reason == HOST_CLOSED;
        let given_up = auth::why_given_up(queue).filter(|_| orderly);
        match (queue.owner, given_up) {
            (Some((owner, Qid::ADMIN)), None) => return self.remove_controller(owner, reason),
            (Some((owner, Qid::ADMIN)), Some(why)) => {
                return self.end_controller(owner, EventKind::Refused, why);
            }
            (Some((owner, qid)), Some(why)) => {
                let reason = format!("I/O queue {qid}: {why}");
                self.actions.push_back(self.controllers[&owner].event(EventKind::Refused, reason));
            }
            _ if orderly => {}
            (Some((owner, qid)), None) => {
                let reason = format!("I/O queue {qid}: {reason}");
                self.actions
                    .push_back(self.controllers[&owner].event(EventKind::Disconnected, reason));
            }
            (None, _) => self.actions.push_back(Action::Report(Event {
                kind: EventKind::Disconnected,
                peer: queue.origin.peer,
                host: None,
                subsystem: None,
                cntlid: None,
                reason: reason.into(),
            })),
        }
        self.disconnect(id);
    }

    pub(crate) fn disconnect(&mut self, id: QueueId) {
        let Some(queue) = self.queues.remove(&id) else { return };
        self.pending.remove(&id);
        self.messages.retain(|(tag, _)| tag.queue != id);
        if let Some((owner, qid)) = queue.owner
            && let Some(controller) = self.controllers.get_mut(&owner)
        {
            controller.queues.remove(&qid);
        }
        self.actions.push_back(Action::Disconnect { queue: id });
    }

    pub(crate) fn remove_controller(&mut self, id: ControllerId, reason: &str) {
        let Some(controller) = self.controllers.get(&id) else { return };
        let finished = controller.is_discovery() || controller.cc.shn() != 0 || !controller.cc.en();
        let left = finished && reason == HOST_CLOSED;
        let kind = if left { EventKind::Left } else { EventKind::Disconnected };
        self.end_controller(id, kind, reason);
    }

    fn end_controller(&mut self, id: ControllerId, kind: EventKind, reason: &str) {
        let Some(controller) = self.controllers.remove(&id) else { return };
        controller.queues.values().for_each(|&queue| self.disconnect(queue));
        if let Some(served) = self.subsystems.get_mut(&controller.subsystem) {
            served.controllers.remove(&controller.cntlid);
        }
        self.actions.push_back(Action::RemoveController { controller: id });
        self.actions.push_back(controller.event(kind, reason));
    }
}
