//! Asynchronous events.

use nvme::Status;
use nvme::admin::{AsyncEvent, Events};
use nvme::log::Lid;

use crate::limits::MAX_EVENT_REQUESTS;
use crate::target::{Reply, Request};
use crate::*;

/// A controller's events. Each kind is waiting, or told and masked until its log is read.
#[derive(Default)]
pub struct Notices {
    /// With their command IDs, for Abort.
    pub requests: Vec<(Tag, u16)>,
    waiting: Vec<AsyncEvent>,
    masked: Vec<AsyncEvent>,
}

impl Notices {
    /// The host read this log page without Retain Asynchronous Event.
    pub fn clear(&mut self, lid: Lid) {
        self.waiting.retain(|event| event.lid() != lid.0);
        self.masked.retain(|event| event.lid() != lid.0);
    }
}

impl Target {
    pub(crate) fn event_request(&mut self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        r.expect_length(0)?;
        let notices = &mut self.controller(id).notices;
        if notices.requests.len() >= MAX_EVENT_REQUESTS {
            return Err(Status::ASYNC_EVENT_LIMIT_EXCEEDED);
        }
        notices.requests.push((r.tag, r.command.cid.get()));
        self.deliver(id);
        Ok(Reply::Apart)
    }

    /// Aborting is best effort; only an event request waits long enough for it to matter.
    pub(crate) fn abort(&mut self, id: ControllerId, request: Request) -> Result<Reply, Status> {
        request.expect_length(0)?;
        let [sqid, cid]: [nvme::le::U16; 2] = zerocopy::transmute!(request.command.cdw10);
        let requests = &mut self.controller(id).notices.requests;
        let found = requests.iter().position(|&(_, own)| sqid == 0 && own == cid.get());
        if let Some(index) = found {
            let (tag, _) = requests.remove(index);
            self.reply(tag, Err(Status::ABORT_REQUESTED));
        }
        Ok(Reply::dword(found.is_none()))
    }

    pub(crate) fn notify(&mut self, id: ControllerId, event: AsyncEvent) {
        let notices = &mut self.controller(id).notices;
        if !notices.waiting.contains(&event) && !notices.masked.contains(&event) {
            notices.waiting.push(event);
            self.deliver(id);
        }
    }

    /// Tells what the host has enabled. The rest waits: a change can come between a host's scan
    /// and its Set Features.
    pub(crate) fn deliver(&mut self, id: ControllerId) {
        loop {
            let controller = self.controller(id);
            let (notices, enabled) = (&mut controller.notices, controller.features.events);
            let next = notices.waiting.iter().position(|&event| is_enabled(event, enabled));
            let (Some(index), false) = (next, notices.requests.is_empty()) else { return };
            let (event, (tag, _)) = (notices.waiting.remove(index), notices.requests.remove(0));
            notices.masked.push(event);
            self.reply(tag, Ok(Reply::dword(event)));
        }
    }
}

fn is_enabled(event: AsyncEvent, enabled: Events) -> bool {
    match event {
        AsyncEvent::NAMESPACE_CHANGED => enabled.namespace_attributes(),
        AsyncEvent::ANA_CHANGED => enabled.ana_change(),
        AsyncEvent::DISCOVERY_CHANGED => enabled.discovery_change(),
        _ => true,
    }
}
