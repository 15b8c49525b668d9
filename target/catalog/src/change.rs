//! A start or a reload: `examine`, `prepare`, `adopt`, and, once
//! that is published, `tidy`. Nothing that is served changes before the third.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use backend::{Description, ProblemKind, Site};
use config::{Config, Diagnostic, Loaded, Options, printable};
use slog::{error, warn};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::batch::{Batcher, left_as_they_were};
use crate::book::{Entry, Failed, State};
use crate::common::Common;
use crate::examine::{Examination, identify, overlap, plain};
use crate::finding::{Expectation, Finding};
use crate::membership::standing::standing_by;
use crate::opening::{Open, Order, Step, still_closing};
use crate::patience::{PATIENCE, Patience, STALL_CURE};
use crate::recording::Recorder;
use crate::registrar::Registrar;
use crate::removal::{Removal, put_away};
use crate::retry::Retrier;
use crate::survey::{judge, sight};
use crate::wanted::Wanted;
use crate::watch::Watcher;
use crate::workers::{Crew, Question};
use crate::world::{Found, World};

/// Enough to read thousands of files.
const READING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Occasion {
    /// A missing disk does not stop a node that has others to serve.
    Start,
    /// A start with one store, which must be there.
    QuickStart,
    Reload,
    /// A store that needs confirming is taken in, and waits.
    ForcedReload,
}

impl Occasion {
    fn starts(self) -> bool {
        matches!(self, Self::Start | Self::QuickStart)
    }

    fn patience(self) -> Patience {
        match self {
            Self::Start => Patience::START,
            Self::QuickStart => Patience::QUICK_START,
            Self::Reload | Self::ForcedReload => Patience::RELOAD,
        }
    }
}

/// A configuration that can be served.
pub struct Change {
    examination: Examination,
    occasion: Occasion,
    kept: BTreeMap<Uuid, Open>,
    /// The namespaces whose `preallocate` changes.
    reallocated: BTreeSet<Uuid>,
    /// Those whose `passthrough` does.
    rerouted: BTreeSet<Uuid>,
    changing: OwnedMutexGuard<()>,
}

impl Change {
    /// With the identities that hosts would see.
    pub fn config(&self) -> &Config {
        &self.examination.loaded.config
    }

    /// The opening that would go on serving this namespace.
    pub fn kept(&self, uuid: Uuid) -> Option<&Open> {
        self.kept.get(&uuid)
    }

    pub fn changes_preallocation(&self, uuid: Uuid) -> bool {
        self.reallocated.contains(&uuid)
    }

    pub fn changes_passthrough(&self, uuid: Uuid) -> bool {
        self.rerouted.contains(&uuid)
    }

    pub fn examination(&self) -> &Examination {
        &self.examination
    }
}

/// A change whose stores are open and recorded.
pub struct Opened {
    loaded: Loaded,
    orders: Vec<Order>,
    removed: Vec<Removal>,
    unanswered: Vec<Diagnostic>,
    _changing: OwnedMutexGuard<()>,
}

impl Opened {
    pub fn config(&self) -> &Config {
        &self.loaded.config
    }

    pub fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    /// The stores that stay as they were, since they did not answer.
    pub fn unanswered(&self) -> &[Diagnostic] {
        &self.unanswered
    }
}

pub struct Changer<W> {
    common: Rc<Common<W>>,
    recorder: Rc<Recorder<W>>,
    watcher: Rc<Watcher<W>>,
    registrar: Rc<Registrar<W>>,
    batcher: Rc<Batcher<W>>,
    retrier: Rc<Retrier<W>>,
}

impl<W: World> Changer<W> {
    pub fn new(
        common: &Rc<Common<W>>,
        recorder: &Rc<Recorder<W>>,
        watcher: &Rc<Watcher<W>>,
        registrar: &Rc<Registrar<W>>,
        batcher: &Rc<Batcher<W>>,
        retrier: &Rc<Retrier<W>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            common: common.clone(),
            recorder: recorder.clone(),
            watcher: watcher.clone(),
            registrar: registrar.clone(),
            batcher: batcher.clone(),
            retrier: retrier.clone(),
        })
    }

    pub async fn examine(
        &self,
        changing: OwnedMutexGuard<()>,
        occasion: Occasion,
        load: impl FnOnce() -> Result<Loaded, Diagnostic> + Send + 'static,
    ) -> Result<Change, Vec<Diagnostic>> {
        let (loaded, wanted) = self.read(occasion, load).await.map_err(|error| vec![error])?;
        let findings = self.survey(wanted, occasion.patience()).await.map_err(|own| vec![own])?;
        let compared = self.common.workers.run(Crew::Computing, move || {
            let mut examination = Examination::new(loaded, findings);
            examination.skip_clashing_files();
            (examination.clashes(), examination)
        });
        let (clashes, examination) = compared.await;
        let errors = [self.objections(&examination, occasion), clashes].concat();
        if !errors.is_empty() {
            return Err(errors);
        }
        let kept = examination.findings.iter().filter_map(|finding| self.keep(finding)).collect();
        let entries = &self.common.book.borrow().entries;
        let changed = |option: fn(Options) -> bool| {
            let uuids = examination.findings.iter().filter_map(|Finding { wanted, .. }| {
                let before = entries.get(&wanted.uuid())?.wanted.options;
                (option(before) != option(wanted.options)).then_some(wanted.uuid())
            });
            uuids.collect()
        };
        let reallocated = changed(|options| options.preallocate);
        let rerouted = changed(|options| options.passthrough);
        Ok(Change { reallocated, rerouted, examination, occasion, kept, changing })
    }

    async fn read(
        &self,
        occasion: Occasion,
        load: impl FnOnce() -> Result<Loaded, Diagnostic> + Send + 'static,
    ) -> Result<(Loaded, Vec<Wanted>), Diagnostic> {
        let patience = (!occasion.starts()).then_some(READING_TIME);
        let question = Question { crew: Crew::Configuration, subject: None, patience };
        let cause = "the configuration, or a file that it names, does not answer";
        let loaded = self.common.workers.ask(question, load).await;
        let loaded = loaded.ok_or_else(|| Diagnostic::new(cause, STALL_CURE))??;
        let identities = self.common.book.borrow().identities.clone();
        let listed = self.common.workers.run(Crew::Computing, move || {
            let wanted = identify(&loaded, &identities).collect();
            (loaded, wanted)
        });
        Ok(listed.await)
    }

    async fn survey(
        &self,
        wanted: Vec<Wanted>,
        patience: Patience,
    ) -> Result<Vec<Finding>, Diagnostic> {
        let sightings = wanted.into_iter().map(|wanted| {
            // A store that stays is not described again, so a stalled one cannot hold that up.
            let known = self.suitable(&wanted).filter(|(_, same_path)| *same_path);
            let (known, common) = (known.and_then(|(open, _)| open.found), self.common.clone());
            async move {
                match known {
                    Some(found) => (Finding::new(wanted, Ok(Some(found))), true),
                    None => (Box::pin(sight(common, wanted, patience)).await, false),
                }
            }
        });
        let findings = self.common.side_by_side(sightings).await;
        judge(&self.common, findings, Expectation::Nothing, patience).await.map_err(plain)
    }

    /// The namespace's present opening if its settings allow, and whether its path, and so its
    /// kind, is the same.
    fn suitable(&self, wanted: &Wanted) -> Option<(Open, bool)> {
        let book = self.common.book.borrow();
        let entry = book.entries.get(&wanted.uuid()).filter(|own| !own.wanted.pooled)?;
        let (old, new) = (&entry.wanted.namespace.store, &wanted.namespace.store);
        let open = entry.open().filter(|open| open.suits(old, new))?;
        let [old, new] = [&entry.wanted, wanted]
            .map(|own| (own.spec().map(|spec| &spec.path), own.options.passthrough));
        Some((open.clone(), old == new))
    }

    fn keep(&self, finding: &Finding) -> Option<(Uuid, Open)> {
        let (mut open, _) = self.suitable(&finding.wanted)?;
        let place = |description: &Description| {
            (description.kind, description.home.clone(), description.range.start)
        };
        if let Some(own) = &mut open.found {
            let now =
                finding.found().filter(|now| place(&now.description) == place(&own.description))?;
            own.description.identity = now.description.identity.clone();
        }
        Some((finding.wanted.uuid(), open))
    }

    fn objections(&self, examination: &Examination, occasion: Occasion) -> Vec<Diagnostic> {
        let book = self.common.book.borrow();
        // What had failed before may stay so.
        let as_before = |wanted: &Wanted| {
            let entry = book.entries.get(&wanted.uuid());
            entry.is_some_and(|entry| entry.wanted.has_store_of(wanted))
        };
        let is_served = |wanted: &Wanted| book.entries.get(&wanted.uuid()).and_then(Entry::open);
        let errors =
            examination.problems_that(|Finding { wanted, silent, succession, .. }, problem| {
                match (occasion, problem.kind) {
                    // Only the store can tell whether a removed namespace is back, and a guess would last.
                    _ if *silent && succession.is_some() => !occasion.starts(),
                    // It fails alone, but takes the place of a store that works only by force.
                    _ if *silent => occasion == Occasion::Reload && is_served(wanted).is_some(),
                    (Occasion::Reload, _) => !as_before(wanted),
                    (_, ProblemKind::Unconfirmed) => false,
                    (Occasion::ForcedReload, _) => !as_before(wanted),
                    (Occasion::Start, kind) => !wanted.included && kind != ProblemKind::Missing,
                    (Occasion::QuickStart, _) => true,
                }
            });
        let skipped = examination.loaded.skipped.iter();
        let new = skipped.filter(|skipped| !occasion.starts() && !book.skipped.contains(skipped));
        new.map(|skipped| skipped.reason.clone()).chain(errors).collect()
    }

    pub async fn prepare(self: &Rc<Self>, change: Change) -> Result<Opened, Diagnostic> {
        let Change {
            examination: Examination { loaded, findings }, occasion, kept, changing, ..
        } = change;
        let (orders, patience) =
            (self.orders(findings, kept, occasion.starts()), occasion.patience());
        self.common.give_way().await;
        let orders = self.batcher.carry_out(orders, patience).await;
        let orders = orders.map_err(|(wanted, problem)| match wanted {
            Some(wanted) => wanted.diagnostic(&problem),
            None => plain(problem),
        })?;
        if let Err(problem) = self.registrar.record(&orders, patience).await {
            self.batcher.undo(orders).await;
            return Err(plain(problem));
        }
        self.batcher.anchor_kept(&orders).await;
        let orders = self.batcher.review(orders).await;
        let unanswered = left_as_they_were(&orders);
        Ok(Opened { loaded, orders, removed: Vec::new(), unanswered, _changing: changing })
    }

    fn orders(
        &self,
        findings: Vec<Finding>,
        mut kept: BTreeMap<Uuid, Open>,
        starts: bool,
    ) -> Vec<Order> {
        let mut book = self.common.book.borrow_mut();
        // A retry that ended after this would be taken for another process's claim on the store.
        for entry in book.entries.values_mut() {
            if let State::Failed(failed) = &mut entry.state {
                failed.retrying = None;
            }
        }
        let staying: BTreeSet<_> = kept.values().map(|open| open.store.id).collect();
        let mut leaving: BTreeMap<Site, Vec<Description>> = BTreeMap::new();
        let old = book.openings.iter().filter(|(id, _)| !staying.contains(id));
        for Found { description, .. } in old.filter_map(|(_, opening)| opening.found.as_ref()) {
            leaving.entry(description.home.clone()).or_default().push(description.clone());
        }
        let is_leaving = |new: &Description| {
            leaving.get(&new.home).is_some_and(|old| old.iter().any(|old| overlap(old, new)))
        };
        let order = |finding: Finding| {
            let failed = book.entries.get(&finding.wanted.uuid()).and_then(|entry| {
                let same =
                    entry.wanted.spec().map(|s| &s.path) == finding.wanted.spec().map(|s| &s.path);
                let bound = |own: &&Failed| same || matches!(own.expectation, Expectation::File(_));
                entry.failed().filter(bound).filter(|_| finding.wanted.spec().is_some())
            });
            let step = match (kept.remove(&finding.wanted.uuid()), &finding.verdict, failed) {
                (Some(open), ..) => Step::Keep(open.into()),
                // Its owner opens it.
                _ if finding.wanted.options.grouped => {
                    Step::Leave(failed.map_or_else(standing_by, |own| own.problem.clone()))
                }
                (_, Err(problem), _) => Step::Leave(problem.clone()),
                // A retry opens it, since only that knows what to expect of it.
                (.., Some(failed)) => Step::Leave(failed.problem.clone()),
                (_, Ok(Some(found)), _) if is_leaving(&found.description) => {
                    Step::Leave(still_closing())
                }
                _ => Step::Open(book.next_id()),
            };
            Order { tolerant: starts && finding.wanted.included, finding, step }
        };
        findings.into_iter().map(order).collect()
    }

    pub fn adopt(self: &Rc<Self>, opened: &mut Opened) {
        let staying: BTreeSet<_> = opened.config().namespaces().map(|(_, ns)| ns.uuid).collect();
        let entries = std::mem::take(&mut self.common.book.borrow_mut().entries);
        let stays = |(uuid, own): &(Uuid, Entry)| own.wanted.pooled || staying.contains(uuid);
        let (entries, removed) = entries.into_iter().partition(stays);
        self.common.book.borrow_mut().entries = entries;
        for (_, entry) in BTreeMap::<Uuid, Entry>::into_iter(removed) {
            entry.open().inspect(|open| self.watcher.unwatch(open.store.id));
            let room = entry.open().and_then(|open| open.found.as_ref()?.details.room);
            let file_system = room.map(|room| room.file_system);
            let has_files = !entry.wanted.options.grouped;
            opened
                .removed
                .extend(has_files.then_some(Removal { wanted: entry.wanted, file_system }));
        }
        std::mem::take(&mut opened.orders)
            .into_iter()
            .for_each(|order| self.registrar.conclude(order));

        let Loaded { skipped, warnings, .. } = &opened.loaded;
        for new in skipped.iter().filter(|new| !self.common.book.borrow().skipped.contains(new)) {
            error!(self.common.log, "an included file is not served";
                "reason" => new.reason.summary(), "cure" => printable(&new.reason.cure));
        }
        self.common.book.borrow_mut().skipped = skipped.clone();
        self.common.book.borrow_mut().warnings = warnings.clone();
        for warning in self.common.warnings().iter().chain(&opened.unanswered) {
            warn!(self.common.log, "{}", warning.summary(); "cure" => printable(&warning.cure));
        }
    }

    /// Puts away what was removed, and gives each failed namespace its chance. The change must be in
    /// force. Returns what could not be done.
    pub async fn tidy(self: &Rc<Self>, opened: Opened) -> Option<Diagnostic> {
        self.common.give_way().await;
        let put_away = put_away(&self.common, &self.recorder, opened.removed).await;
        let broken: Vec<_> = (self.common.book.borrow().entries.values())
            .filter_map(|entry| entry.open().filter(|open| open.store.is_broken()))
            .map(|open| open.store.id)
            .collect();
        let inspections = broken.into_iter().map(|id| {
            let watcher = self.watcher.clone();
            async move { watcher.inspect(id, None).await }
        });
        self.common.within(PATIENCE, self.common.side_by_side(inspections)).await;
        self.common.within(PATIENCE, self.retrier.retry_all(PATIENCE)).await;
        self.recorder.faults_stored().await;
        let why = put_away.err()?;
        let cause = format!("cannot note the removals in the state folder: {why}");
        Some(Diagnostic::new(cause, "check its space; a reused ID may need `confirm`"))
    }
}
