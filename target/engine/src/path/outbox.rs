//! A reactor's reports to the control plane, which is woken once for each turn's.

use std::sync::Arc;

use super::index::{Position, RequestIndex};
use crate::limits::MAX_FAILURE_BACKLOG;
use crate::mailbox::Mailbox;
use crate::message::{Event, JobId, Report};
use crate::platform::Platform;

pub struct Outbox<P: Platform> {
    reactor: usize,
    events: Arc<Mailbox<Event<P>>>,
    unrung: bool,
}

impl<P: Platform> Outbox<P> {
    pub fn new(reactor: usize, events: Arc<Mailbox<Event<P>>>) -> Self {
        Self { reactor, events, unrung: false }
    }

    pub(crate) fn report(&mut self, report: Report<P>) {
        self.events.push(Event(report));
        self.unrung = true;
    }

    /// Whether reports that nothing waits for had better be dropped.
    pub fn is_backed_up(&self) -> bool {
        self.events.backlog() >= MAX_FAILURE_BACKLOG
    }

    pub fn reactor(&self) -> usize {
        self.reactor
    }

    pub fn job_id(&self, request: RequestIndex) -> JobId {
        JobId { reactor: self.reactor, request: request.number() }
    }

    #[inline(always)]
    pub fn ring(&mut self) {
        if std::mem::take(&mut self.unrung) {
            self.events.ring();
        }
    }
}
