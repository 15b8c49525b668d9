//! Tells the group what only the program knows: its configuration, its hosts, and when it ends.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use config::{Diagnostic, Loaded};
use group::Guests;
use group::timing::PERIOD;

use super::listeners::Listeners;
use super::papers::papers;
use super::reactors::Reactors;
use super::world::{Catalog, Group, Volumes};
use crate::failure::{Failure, Result};
use crate::machine::Rados;
use crate::workers::Workers;

/// A stop or an upgrade waits no longer for the others to take over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Membership {
    pub group: Rc<Group>,
    place: config::Group,
    listeners: Rc<Listeners>,
    reactors: Rc<Reactors>,
    is_retiring: Cell<bool>,
}

impl Membership {
    /// `None` outside a group.
    pub fn new(
        loaded: &Loaded,
        (catalog, volumes): (&Rc<Catalog>, &Rc<Volumes>),
        listeners: &Rc<Listeners>,
        reactors: &Rc<Reactors>,
    ) -> Option<Rc<Self>> {
        let place = loaded.ceph.group.clone()?;
        let usual = || {
            let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
            format!("{machine}/{}", loaded.config.listeners[0].address)
        };
        let group = Group::new(catalog, volumes, loaded.ceph.name.clone().unwrap_or_else(usual));
        let (listeners, reactors) = (listeners.clone(), reactors.clone());
        Some(Rc::new(Self { group, place, listeners, reactors, is_retiring: false.into() }))
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.place.pool, self.place.name)
    }

    pub async fn join(&self, was_member: bool) -> Result<()> {
        self.tell_reach();
        let joined = self.group.join(Arc::new(Rados::new(self.place.clone())), was_member).await;
        // An upgrade has no way back by now, and the target's other namespaces are to be served.
        let refusal = joined.err().filter(|_| !was_member);
        refusal.map_or(Ok(()), |problem| Err(Failure::failed(problem.cause, problem.cure)))
    }

    pub async fn keep_telling(self: Rc<Self>) {
        loop {
            self.tell_reach();
            tokio::time::sleep(PERIOD / 2).await;
        }
    }

    /// For a reload.
    pub fn check(&self, loaded: &Loaded) -> std::result::Result<(), Diagnostic> {
        let (papers, roster) = (papers(loaded), self.group.roster());
        let conflict = self.group.others(&roster).find_map(|other| {
            let conflict = papers.disagreement(&other.papers).filter(|own| own.is_conflict())?;
            Some(format!("this target would disagree with `{}`: {}", other.name, conflict.words()))
        });
        let cure = "remove it from every target of the group first, and then add the new one";
        conflict.map_or(Ok(()), |cause| Err(Diagnostic::new(cause, cure)))
    }

    /// After a change to the listeners. Returns how many namespaces no other target has taken, if
    /// no host can reach this one any more.
    pub async fn hand_over(&self, patience: Duration) -> Result<usize> {
        if !self.tell_reach() {
            return Ok(0);
        }
        let cause = "the group has not taken this target's namespaces yet";
        let cure = "check `ceph status`; they pass on once their commands have ended";
        self.group.await_handover(patience).await.ok_or_else(|| Failure::failed(cause, cure))
    }

    /// Hands over while hosts are still connected, and so hear of it at once.
    pub async fn retire(&self) {
        self.is_retiring.set(true);
        // Whatever is left passes on when this target leaves, or is fenced.
        let _ = self.hand_over(HANDOVER_PATIENCE).await;
    }

    pub fn resume(&self) {
        self.is_retiring.set(false);
    }

    /// Once hosts are cut off.
    pub async fn leave(&self, workers: &Workers) {
        if workers.blocking(backend::rbd::close_all).await {
            self.group.leave().await;
        }
    }

    /// Returns whether this target is draining.
    fn tell_reach(&self) -> bool {
        let open = self.listeners.all().into_iter();
        let open = open.filter(|own| !own.drained && self.listeners.why_waiting(own.key).is_none());
        let (ports, mut guests) = (BTreeSet::from_iter(open.map(|own| own.port)), Guests::new());
        for own in self
            .reactors
            .controllers()
            .into_iter()
            .filter(|own| own.io_queues > 0 && ports.contains(&own.port))
        {
            guests.entry(own.subsystem.to_string()).or_default().insert(own.host.to_string());
        }
        let is_draining = ports.is_empty() || self.is_retiring.get();
        self.group.set_reach(guests, is_draining);
        is_draining
    }
}
