//! Applies the difference between the file and what is being served.

use std::rc::Rc;

use catalog::volumes::Intent;
use catalog::{Change, Occasion};
use config::{Config, Diagnostic, Reader, printable};
use slog::{Logger, error, info, warn};
use tokio::sync::{oneshot, watch};
use tokio::task::yield_now;

use super::binder::Binder;
use super::keys::Review;
use super::listeners::Listeners;
use super::losses::losses;
use super::membership::Membership;
use super::plan::{Plan, Sizes};
use super::reactors::Reactors;
use super::settings::{Settings, keep_fixed};
use super::world::{Catalog, Process, Publisher, Volumes};
use crate::api::server::Credentials;
use crate::failure::{Failure, Result};
use crate::view::{Notice, Report};
use crate::{doctor, sizing};

pub struct Reloader<'a> {
    pub settings: &'a Settings,
    pub listeners: &'a Listeners,
    pub catalog: &'a Rc<Catalog>,
    pub volumes: &'a Volumes,
    pub reactors: &'a Reactors,
    pub binder: &'a Binder,
    pub publisher: &'a Publisher,
    pub membership: Option<&'a Membership>,
    /// The API's, if it is on TCP.
    pub credentials: Option<&'a watch::Sender<Credentials>>,
    pub log: &'a Logger,
}

/// No reload begins until this is dropped.
pub struct Standstill {
    _change: Change,
}

/// What reading the file gives beyond the configuration.
#[derive(Default)]
struct Extras {
    /// The settings that only a restart can change, and that the file changes.
    needs_restart: Vec<String>,
    credentials: Option<Credentials>,
}

impl Reloader<'_> {
    /// Fails unless a process that starts now would serve what this one does. `None` without a file.
    pub async fn standstill(&self) -> Result<Option<Standstill>> {
        if self.settings.file().is_none() {
            return Ok(None);
        }
        let (change, Extras { needs_restart, .. }) = self.examine(false).await?;
        // Hosts' reservations pass to the new process, so it must have the same stores.
        if let Some(key) = needs_restart.iter().find(|&key| key == "state_dir" || key == "ceph") {
            return Err(Failure::failed(
                format!("the file has another `{key}`"),
                "change it back, or restart",
            ));
        }
        match Plan::new(self.settings, &change, self.catalog).changes.first() {
            None => Ok(Some(Standstill { _change: change })),
            Some(first) => Err(Failure::failed(
                format!("the file has changes that are not in force, such as: {first}"),
                "run `nvmeofd reload` first",
            )),
        }
    }

    pub async fn reload(&self, dry_run: bool, force: bool) -> Result<Report> {
        let result = self.attempt(dry_run, force).await;
        match &result {
            _ if dry_run => {}
            Ok(report) => {
                for line in report.lines() {
                    info!(self.log, "reloaded"; "change" => printable(&line));
                }
            }
            Err(failure) => {
                for (cause, cure) in &failure.errors {
                    error!(self.log, "reload failed"; "reason" => cause, "cure" => printable(cure));
                }
            }
        }
        result
    }

    async fn attempt(&self, dry_run: bool, force: bool) -> Result<Report> {
        let (change, Extras { needs_restart, credentials }) = self.examine(force).await?;
        self.membership.map(|own| own.check(&change.examination().loaded)).transpose()?;
        let intent = self.volumes.check(change.config(), &change.examination().loaded.pools)?;
        // Each step passes over all namespaces, so other tasks get a turn in between.
        yield_now().await;
        let plan = Plan::new(self.settings, &change, self.catalog);
        yield_now().await;
        let (old, controllers) = (self.volumes.served(), self.reactors.controllers());
        let keeps = |uuid| change.kept(uuid).is_some() || self.volumes.name_of(uuid).is_some();
        let (new, tls) = (intent.config(), &change.examination().loaded.tls);
        let mut losses = losses((&old, &new), &keeps, self.catalog, self.listeners, &controllers);
        let review = Review::new((&new, tls, self.volumes), self.listeners, self.reactors);
        losses.extend(review.losses);
        let mut report = Report { changes: plan.changes, needs_restart, ..Report::new() };
        if dry_run {
            let examination = change.examination();
            report.changes.extend(plan.growth);
            let skipped = examination.loaded.skipped.iter().map(|own| own.reason.clone());
            let not_served = notices(skipped.chain(examination.errors()));
            let warnings = notices(examination.warnings().into_iter().chain(review.warnings));
            return Ok(Report { needs_force: losses, not_served, warnings, ..report });
        }
        if !force && !losses.is_empty() {
            let cure = "disconnect the host first, or run `nvmeofd reload --force`";
            let losses: Vec<_> = losses.iter().map(|loss| Diagnostic::new(loss, cure)).collect();
            return Err(Failure::from(losses).at_run_time());
        }
        yield_now().await;
        let mut report = self.apply(change, intent, report).await?;
        for Diagnostic { cause, cure, .. } in &review.warnings {
            warn!(self.log, "{}", printable(cause); "cure" => cure);
        }
        report.warnings.extend(notices(review.warnings));
        self.credentials.zip(credentials).map(|(sender, new)| sender.send_replace(new));
        Ok(report)
    }

    async fn examine(&self, force: bool) -> Result<(Change, Extras)> {
        let file = self.settings.file().ok_or(Diagnostic::new(
            "this target has no configuration file",
            "start it with `serve --config FILE`",
        ))?;
        let (file, old) = (file.to_owned(), Config::clone(&self.settings.config()));
        let ((tell, told), nics) = (oneshot::channel(), self.settings.nics().clone());
        let (api, ceph) = (self.settings.api().cloned(), self.settings.ceph().clone());
        let load = move || {
            let mut loaded = Reader::new().tolerant().load(&file)?;
            sizing::reactors(&loaded.config.engine)?;
            doctor::tls(&loaded).and_then(doctor::Finding::into_error).map_or(Ok(()), Err)?;
            sizing::fit_limits(&mut loaded);
            let needs_restart = keep_fixed(&old, &nics, &api, &ceph, &mut loaded);
            let credentials = api.as_ref().map(Credentials::read).transpose()?;
            let _ = tell.send(Extras { needs_restart, credentials });
            Ok(loaded)
        };
        let occasion = if force { Occasion::ForcedReload } else { Occasion::Reload };
        let examined = self.catalog.examine(occasion, load).await;
        let change = examined.map_err(|errors| advise_force(errors.into()))?;
        Ok((change, told.await.unwrap_or_default()))
    }

    async fn apply(
        &self,
        change: Change,
        intent: Intent<Process>,
        mut report: Report,
    ) -> Result<Report> {
        let (catalog, sizes) = (self.catalog, Sizes::before(&change));
        let listeners =
            self.binder.bind_new(change.config(), false).map_err(|refused| refused.failure)?;
        let mut opened =
            catalog.prepare(change).await.map_err(|error| Failure::from(error).at_run_time())?;
        yield_now().await;
        if catalog.is_stopping() {
            return Err(Failure::failed("the target is stopping", "start it again"));
        }
        let settled = self.publisher.adopt(&mut opened, listeners);
        drop(intent);
        report.stalled = !settled.await;
        self.volumes.await_pools().await;
        report.changes.extend(sizes.growth(opened.config(), catalog));
        self.binder.retry_waiting();
        let unanswered = opened.unanswered().to_vec();
        let left_over = catalog.tidy(opened).await;
        yield_now().await;
        let warnings = notices(catalog.warnings().into_iter().chain(unanswered).chain(left_over));
        Ok(Report { applied: true, not_served: self.not_served(), warnings, ..report })
    }

    fn not_served(&self) -> Vec<Notice> {
        let config = self.settings.config();
        let skipped = self.catalog.skipped().into_iter().map(|own| own.reason.into());
        let failed = config.namespaces().filter_map(|(_, namespace)| {
            let problem = self.catalog.view(namespace.uuid).problem?;
            Some(Notice { cause: problem.cause, cure: problem.cure })
        });
        skipped.chain(failed).chain(notices(self.volumes.problems())).collect()
    }
}

fn notices(all: impl IntoIterator<Item = Diagnostic>) -> Vec<Notice> {
    all.into_iter().map(Notice::from).collect()
}

/// `confirm` works only on a namespace that the target already has.
fn advise_force(mut failure: Failure) -> Failure {
    for (_, cure) in &mut failure.errors {
        *cure = cure.replace(
            "run `nvmeofd confirm",
            "run `nvmeofd reload --force` and then `nvmeofd confirm",
        );
    }
    failure
}
