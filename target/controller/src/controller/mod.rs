//! One controller. It raises an event whenever one of its log pages changes.

mod events;
pub mod features;
mod health;
mod logs;
pub mod namespaces;
mod properties;

use nvme::admin::AsyncEvent;
use nvme::log::{GetLogPage, Lid};
use nvme::reservation::Notice;
use nvme::{Cntlid, Command, Nqn, Nsid, Qid, Status};

use crate::action::{ControllerId, Event, EventKind, HostId, Origin, Time};
use crate::limits::{DISCOVERY_DEADLINE, KEEP_ALIVE_STEP_MS, in_capsule_bytes};
use crate::outbox::Outbox;
use events::AsyncEvents;
use features::Features;
use health::HealthRequests;
use logs::{ErrorLog, NotificationLog};
use namespaces::{Namespaces, News, Seen};
use properties::Properties;

/// What the admin queue's Connect said.
pub struct Association {
    pub subsystem: Nqn,
    pub host: Nqn,
    pub host_id: HostId,
    pub origin: Origin,
    pub in_capsule_data: bool,
    pub connected_at: Time,
    pub kato_ms: u32,
}

pub struct Controller {
    id: ControllerId,
    cntlid: Cntlid,
    association: Association,
    kato_ms: u32,
    established: bool,
    properties: Properties,
    features: Features,
    events: AsyncEvents,
    namespaces: Namespaces,
    errors: ErrorLog,
    notifications: NotificationLog,
    health_requests: HealthRequests,
}

impl Controller {
    pub fn new(id: ControllerId, cntlid: Cntlid, association: Association) -> Self {
        Self {
            id,
            cntlid,
            kato_ms: round_kato(association.kato_ms),
            association,
            established: false,
            properties: Properties::default(),
            features: Features::default(),
            events: AsyncEvents::default(),
            namespaces: Namespaces::default(),
            errors: ErrorLog::default(),
            notifications: NotificationLog::default(),
            health_requests: HealthRequests::default(),
        }
    }

    pub fn id(&self) -> ControllerId {
        self.id
    }

    pub fn cntlid(&self) -> Cntlid {
        self.cntlid
    }

    pub fn subsystem(&self) -> &Nqn {
        &self.association.subsystem
    }

    pub fn host(&self) -> &Nqn {
        &self.association.host
    }

    pub fn host_id(&self) -> HostId {
        self.association.host_id
    }

    pub fn origin(&self) -> &Origin {
        &self.association.origin
    }

    /// The most data that its I/O queues take in a capsule.
    pub fn in_capsule_bytes(&self) -> u32 {
        if self.association.in_capsule_data { in_capsule_bytes(self.origin().transport) } else { 0 }
    }

    pub fn connected_at(&self) -> Time {
        self.association.connected_at
    }

    pub fn kato_ms(&self) -> u32 {
        self.kato_ms
    }

    /// Whether its admin queue is. Until then it sees no namespace.
    pub fn is_established(&self) -> bool {
        self.established
    }

    pub fn establish(&mut self) {
        self.established = true;
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    pub fn properties_mut(&mut self) -> &mut Properties {
        &mut self.properties
    }

    pub fn features(&self) -> &Features {
        &self.features
    }

    pub fn features_mut(&mut self) -> &mut Features {
        &mut self.features
    }

    pub fn events(&self) -> &AsyncEvents {
        &self.events
    }

    pub fn events_mut(&mut self) -> &mut AsyncEvents {
        &mut self.events
    }

    pub fn namespaces(&self) -> &Namespaces {
        &self.namespaces
    }

    pub fn errors(&self) -> &ErrorLog {
        &self.errors
    }

    pub fn notifications(&self) -> &NotificationLog {
        &self.notifications
    }

    pub fn health_requests_mut(&mut self) -> &mut HealthRequests {
        &mut self.health_requests
    }

    pub fn is_discovery(&self) -> bool {
        self.subsystem().is_discovery()
    }

    /// Whether the host loses nothing by closing its connections now.
    pub fn host_is_done(&self) -> bool {
        let cc = self.properties.cc();
        self.is_discovery() || cc.shn() != 0 || !cc.en()
    }

    /// `None` if it needs no Keep Alive.
    pub fn keep_alive_period(&self) -> Option<Time> {
        match self.kato_ms {
            0 => self.is_discovery().then_some(DISCOVERY_DEADLINE),
            ms => Some(Time::from_millis(ms.into())),
        }
    }

    pub fn set_kato(&mut self, ms: u32) {
        self.kato_ms = round_kato(ms);
    }

    pub fn reset(&mut self, outbox: &mut Outbox) {
        self.features = Features::default();
        self.events.reset(outbox);
    }

    pub fn set_attached(&mut self, nsid: Nsid, seen: Option<Seen>) {
        self.namespaces.set_attached(nsid, seen);
    }

    pub fn tell(&mut self, news: &News, has_io_queues: bool, outbox: &mut Outbox) {
        // A host that has no I/O queue or event request yet is still going to scan.
        if !news.reshaped.is_empty() && (has_io_queues || self.events.has_requests()) {
            self.namespaces.add_changed(&news.reshaped);
            self.events.raise(AsyncEvent::NAMESPACE_CHANGED, outbox);
        }
        if news.rerouted {
            self.namespaces.add_ana_change();
            self.events.raise(AsyncEvent::ANA_CHANGED, outbox);
        }
    }

    pub fn command_failed(&mut self, qid: Qid, command: &Command, status: Status) {
        self.errors.add(qid, command, status);
    }

    pub fn add_notification(&mut self, nsid: Nsid, notice: Notice, outbox: &mut Outbox) {
        if self.features.notification_masks.get(nsid) & 1 << notice.0 == 0 {
            self.notifications.add(nsid, notice);
            self.events.raise(AsyncEvent::RESERVATION_LOG, outbox);
        }
    }

    pub fn page_was_read(&mut self, get: &GetLogPage, outbox: &mut Outbox) {
        if !get.rae {
            self.events.clear(get.lid);
        }
        match get.lid {
            Lid::CHANGED_NAMESPACES if !get.rae => self.namespaces.clear_changed(),
            Lid::ANA => self.namespaces.ana_log_was_read(),
            Lid::RESERVATION_NOTIFICATION => {
                let more = self.notifications.advance();
                if more {
                    self.events.raise(AsyncEvent::RESERVATION_LOG, outbox);
                }
            }
            _ => {}
        }
    }

    /// Something about this controller for the operator.
    pub fn event(&self, kind: EventKind, reason: impl Into<String>) -> Event {
        Event {
            kind,
            peer: self.origin().peer,
            host: Some(self.host().clone()).filter(|host| !host.is_unnamed()),
            subsystem: Some(self.subsystem().clone()),
            cntlid: Some(self.cntlid),
            reason: reason.into(),
        }
    }
}

/// Keep-alive periods are whole steps.
fn round_kato(ms: u32) -> u32 {
    ms.checked_next_multiple_of(KEEP_ALIVE_STEP_MS).unwrap_or(ms)
}
