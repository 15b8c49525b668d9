//! One controller. It raises an event whenever one of its log pages changes.

mod events;
mod logs;
pub mod namespaces;
mod properties;

use std::collections::BTreeMap;

use nvme::admin::AsyncEvent;
use nvme::log::{GetLogPage, Lid};
use nvme::reservation::Notice;
use nvme::{Cntlid, Command, Nqn, Nsid, Qid, Status};

use crate::action::{Action, ControllerId, Event, EventKind, HostId, Origin, Time};
use crate::limits::{DISCOVERY_DEADLINE, KEEP_ALIVE_STEP_MS};
use crate::outbox::Outbox;
use events::AsyncEvents;
use logs::{ErrorLog, NotificationLog};
use namespaces::{Namespaces, Seen};
use properties::Properties;

/// What the admin queue's Connect said.
pub struct Association {
    pub subsystem: Nqn,
    pub host: Nqn,
    pub host_id: HostId,
    pub origin: Origin,
    pub connected_at: Time,
    pub kato_ms: u32,
}

/// The features that are plain values. A reset restores the defaults.
pub struct Features {
    pub write_cache: bool,
    pub disable_normal_atomicity: bool,
    pub notification_masks: BTreeMap<Nsid, u32>,
}

impl Default for Features {
    fn default() -> Self {
        let notification_masks = BTreeMap::new();
        Self { write_cache: true, disable_normal_atomicity: false, notification_masks }
    }
}

pub struct Controller {
    id: ControllerId,
    cntlid: Cntlid,
    association: Association,
    kato_ms: u32,
    expires: Option<Time>,
    properties: Properties,
    features: Features,
    events: AsyncEvents,
    namespaces: Namespaces,
    errors: ErrorLog,
    notifications: NotificationLog,
}

impl Controller {
    pub fn new(id: ControllerId, cntlid: Cntlid, association: Association) -> Self {
        Self {
            id,
            cntlid,
            kato_ms: round_kato(association.kato_ms),
            association,
            expires: None,
            properties: Properties::default(),
            features: Features::default(),
            events: AsyncEvents::default(),
            namespaces: Namespaces::default(),
            errors: ErrorLog::default(),
            notifications: NotificationLog::default(),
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

    pub fn connected_at(&self) -> Time {
        self.association.connected_at
    }

    pub fn kato_ms(&self) -> u32 {
        self.kato_ms
    }

    pub fn expires(&self) -> Option<Time> {
        self.expires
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

    pub fn is_discovery(&self) -> bool {
        self.subsystem().is_discovery()
    }

    /// Whether the host loses nothing by closing its connections now.
    pub fn host_is_done(&self) -> bool {
        let cc = self.properties.cc();
        self.is_discovery() || cc.shn() != 0 || !cc.en()
    }

    /// Starts the keep-alive period again.
    pub fn keep_alive(&mut self, now: Time, outbox: &mut Outbox) {
        let period = match self.kato_ms {
            0 => self.is_discovery().then_some(DISCOVERY_DEADLINE),
            ms => Some(Time::from_millis(ms.into())),
        };
        self.expires = period.map(|period| now + period);
        outbox.push(Action::KeepAlive { controller: self.id, deadline: self.expires });
    }

    pub fn set_kato(&mut self, ms: u32, now: Time, outbox: &mut Outbox) {
        self.kato_ms = round_kato(ms);
        self.keep_alive(now, outbox);
    }

    pub fn reset(&mut self, outbox: &mut Outbox) {
        self.features = Features::default();
        self.events.reset(outbox);
    }

    /// Takes a fresh look at some namespaces, and tells the reactors and the host what differs.
    pub fn see(
        &mut self,
        updates: Vec<(Nsid, Option<Seen>)>,
        has_io: bool,
        attach_all: bool,
        outbox: &mut Outbox,
    ) {
        // A host that has no I/O queue or event request yet is still going to scan.
        let difference =
            self.namespaces.update(updates, has_io || self.events.has_requests(), attach_all);
        if !difference.attachments.is_empty() {
            outbox.push(Action::Attach { controller: self.id, changes: difference.attachments });
        }
        if difference.reshaped {
            self.events.raise(AsyncEvent::NAMESPACE_CHANGED, outbox);
        }
        if difference.rerouted {
            self.events.raise(AsyncEvent::ANA_CHANGED, outbox);
        }
    }

    pub fn attach(&mut self, nsid: Nsid, outbox: &mut Outbox) {
        if let Some(attachment) = self.namespaces.attach(nsid) {
            let changes = vec![(nsid, Some(attachment))];
            outbox.push(Action::Attach { controller: self.id, changes });
        }
    }

    pub fn command_failed(&mut self, qid: Qid, command: &Command, status: Status) {
        self.errors.add(qid, command, status);
    }

    pub fn add_notification(&mut self, nsid: Nsid, notice: Notice, outbox: &mut Outbox) {
        let mask = self.features.notification_masks.get(&nsid).copied().unwrap_or(0);
        if mask & 1 << notice.0 == 0 && self.namespaces.shape(nsid).is_some() {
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
