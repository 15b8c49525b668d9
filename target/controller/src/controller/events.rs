//! A controller's asynchronous events.

use nvme::Status;
use nvme::admin::{AsyncEvent, Events};
use nvme::log::Lid;

use crate::action::Tag;
use crate::limits::MAX_EVENT_REQUESTS;
use crate::outbox::Outbox;
use crate::request::Reply;

/// Each kind of event is waiting, or told and masked until its log is read. None that is enabled
/// waits while a request does.
#[derive(Default)]
pub struct AsyncEvents {
    enabled: Events,
    /// With their command IDs, for Abort.
    requests: Vec<(Tag, u16)>,
    waiting: Vec<AsyncEvent>,
    masked: Vec<AsyncEvent>,
}

impl AsyncEvents {
    pub fn enabled(&self) -> Events {
        self.enabled
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn enable(&mut self, events: Events, outbox: &mut Outbox) {
        self.enabled = events;
        self.deliver(outbox);
    }

    pub fn request(&mut self, tag: Tag, cid: u16, outbox: &mut Outbox) -> Result<(), Status> {
        if self.requests.len() >= MAX_EVENT_REQUESTS {
            return Err(Status::ASYNC_EVENT_LIMIT_EXCEEDED);
        }
        self.requests.push((tag, cid));
        self.deliver(outbox);
        Ok(())
    }

    /// False if no request has that command ID.
    pub fn abort(&mut self, cid: u16, outbox: &mut Outbox) -> bool {
        let Some(index) = self.requests.iter().position(|&(_, own)| own == cid) else {
            return false;
        };
        outbox.reply(self.requests.remove(index).0, Err(Status::ABORT_REQUESTED));
        true
    }

    pub fn raise(&mut self, event: AsyncEvent, outbox: &mut Outbox) {
        if !self.waiting.contains(&event) && !self.masked.contains(&event) {
            self.waiting.push(event);
            self.deliver(outbox);
        }
    }

    /// The host read this log page without Retain Asynchronous Event.
    pub fn clear(&mut self, lid: Lid) {
        self.waiting.retain(|event| event.lid() != lid.0);
        self.masked.retain(|event| event.lid() != lid.0);
    }

    pub fn reset(&mut self, outbox: &mut Outbox) {
        for (tag, _) in std::mem::take(self).requests {
            outbox.reply(tag, Err(Status::ABORTED_SQ_DELETION));
        }
    }

    /// Tells what the host has enabled. The rest waits: a change can come between a host's scan
    /// and its Set Features.
    fn deliver(&mut self, outbox: &mut Outbox) {
        while self.has_requests()
            && let Some(index) = self.waiting.iter().position(|&event| self.is_enabled(event))
        {
            let (event, (tag, _)) = (self.waiting.remove(index), self.requests.remove(0));
            self.masked.push(event);
            outbox.reply(tag, Ok(Reply::dword(event)));
        }
    }

    fn is_enabled(&self, event: AsyncEvent) -> bool {
        match event {
            AsyncEvent::NAMESPACE_CHANGED => self.enabled.namespace_attributes(),
            AsyncEvent::ANA_CHANGED => self.enabled.ana_change(),
            AsyncEvent::DISCOVERY_CHANGED => self.enabled.discovery_change(),
            _ => true,
        }
    }
}
