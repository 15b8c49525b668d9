//! The old process's part in an upgrade.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::Duration;

use config::printable;
use sd_notify::NotifyState;
use slog::{Logger, error, info};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::binder::Binder;
use super::listeners::Listeners;
use super::reactors::Reactors;
use super::reload::{Reloader, Standstill};
use super::settings::Settings;
use super::stalls;
use super::world::{Catalog, Volumes};
use crate::failure::{Failure, Result, system};
use crate::upgrade::{self, Channel, Inheritance, Message};
use crate::workers::Workers;

const FLUSH_PATIENCE: Duration = Duration::from_secs(30);
/// A host that has not begun its reset by then is cut off, so that the others wait no longer.
const REACTION_TIME: Duration = Duration::from_millis(700);
/// One that is cut off in the middle of its reset would wait for its admin timeout.
const RESET_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

pub struct Handover<'a> {
    pub settings: &'a Settings,
    pub listeners: &'a Listeners,
    pub catalog: &'a Catalog,
    pub volumes: &'a Volumes,
    pub reactors: &'a Reactors,
    pub binder: &'a Binder,
    pub workers: &'a Workers,
    pub log: &'a Logger,
}

/// A successor that holds the listeners, and waits for this process to end.
pub struct Heir {
    channel: Channel,
    relay: u32,
    _standstill: Option<Standstill>,
}

impl Handover<'_> {
    /// If it fails, this process serves as before.
    pub async fn prepare(&self, reloader: Reloader<'_>) -> Result<Heir> {
        let heir = self.find_heir(reloader).await;
        for (cause, cure) in heir.as_ref().err().iter().flat_map(|failure| &failure.errors) {
            error!(self.log, "the upgrade has failed, and this process goes on"; "reason" => printable(cause), "cure" => printable(cure));
        }
        heir
    }

    async fn find_heir(&self, reloader: Reloader<'_>) -> Result<Heir> {
        if std::process::id() == 1 {
            return Err(Failure::failed(
                "the target is the first process of its container, which would end with it",
                "drain it, and restart the container",
            ));
        }
        if let Some(name) = self.volumes.any_moving() {
            return Err(Failure::failed(
                format!("the volume `{name}` is moving"),
                "wait for that, or cancel it",
            ));
        }
        let standstill = reloader.standstill().await?;
        let (channel, relay) =
            self.workers.blocking(upgrade::start_relay).await.map_err(system("start a process"))?;
        let id = relay.id();
        match self.pass_listeners(&channel).await {
            Ok(()) => Ok(Heir { channel, relay: id, _standstill: standstill }),
            Err(failure) => {
                drop(channel);
                self.take_listeners_back(relay).await;
                Err(failure)
            }
        }
    }

    async fn pass_listeners(&self, channel: &Channel) -> Result<()> {
        self.hear(channel).await?;
        // Hosts would otherwise wait for all of it.
        let stalled = |_| Failure::failed("a store does not end its flush", stalls::CURE);
        timeout(FLUSH_PATIENCE, self.catalog.flush_served()).await.map_err(stalled)?;
        if self.catalog.is_stopping() {
            return Err(Failure::failed("the target is stopping", "start it again"));
        }
        self.binder.let_go();
        channel.send(&Message::Bind);
        self.hear(channel).await
    }

    async fn hear(&self, channel: &Channel) -> Result<()> {
        let channel = channel.clone();
        match self.workers.blocking(move || channel.receive(None)).await {
            Some(Message::Failed(failure)) => Err(failure),
            Some(_) => Ok(()),
            None => Err(Failure::failed(
                "the process that starts the new program has died",
                "see the target's log",
            )),
        }
    }

    async fn take_listeners_back(&self, mut relay: Child) {
        let _ = timeout(RESET_TIME, self.workers.apart(move || relay.wait())).await;
        self.binder.take_back();
    }

    /// Sends the hosts to the successor. The stop must follow at once.
    pub async fn dismiss_hosts(&self) -> Inheritance {
        info!(self.log, "handing over to the new program");
        let before: BTreeMap<_, _> =
            self.reactors.controllers().into_iter().map(|own| (own.id, own.io_queues)).collect();
        self.reactors.ask(|control| control.target.ask_for_reset());
        let began = Instant::now();
        loop {
            let mut left = self.reactors.controllers();
            left.retain(|own| !own.subsystem.is_discovery());
            let is_resetting = left
                .iter()
                .any(|own| before.get(&own.id).is_some_and(|&queues| own.io_queues < queues));
            if left.is_empty()
                || began.elapsed() > if is_resetting { RESET_TIME } else { REACTION_TIME }
            {
                break;
            }
            sleep(POLL).await;
        }
        let records = self.reactors.ask(|control| control.target.reservations()).into_iter();
        let records = records.map(|(uuid, record)| {
            (Uuid::from_bytes(uuid), String::from_utf8_lossy(&record).into())
        });
        let config = self.settings.config();
        let drained = config
            .listeners
            .iter()
            .filter(|own| self.listeners.get(own.key()).is_some_and(|own| own.drained));
        Inheritance {
            reservations: records.collect(),
            drained: drained.map(|own| own.name.clone()).collect(),
        }
    }
}

impl Heir {
    /// Once this process has stopped serving. It may block.
    pub fn bequeath(self, inheritance: Inheritance) -> impl FnOnce() + Send + use<> {
        let Self { channel, relay, .. } = self;
        move || {
            let _ = sd_notify::notify(false, &[NotifyState::Watchdog, NotifyState::MainPid(relay)]);
            channel.send(&Message::Inheritance(inheritance));
        }
    }
}
