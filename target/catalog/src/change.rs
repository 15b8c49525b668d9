//! A start or a reload: [`Catalog::examine`], [`Catalog::prepare`], [`Catalog::adopt`], and, once
//! that is published, [`Catalog::tidy`]. Nothing that is served changes before the third.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use backend::{Description, Problem, ProblemKind};
use config::{Config, Diagnostic, Loaded, printable};
use slog::{error, warn};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::book::{Entry, Failed, State};
use crate::catalog::Catalog;
use crate::examine::{Examination, identify, overlap, plain};
use crate::finding::{Expectation, Finding, Succession};
use crate::opening::{Batch, Open, Order, PATIENCE, Step};
use crate::removal::Removal;
use crate::state::Record;
use crate::wanted::Wanted;
use crate::world::World;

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

/// A configuration that can be served.
pub struct Change {
    examination: Examination,
    occasion: Occasion,
    kept: BTreeMap<Uuid, Open>,
    /// The namespaces whose `preallocate` changes.
    reallocated: BTreeSet<Uuid>,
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

    pub fn examination(&self) -> &Examination {
        &self.examination
    }
}

/// A change whose stores are open and recorded.
pub struct Opened {
    loaded: Loaded,
    orders: Vec<Order>,
    removed: Vec<Removal>,
    _changing: OwnedMutexGuard<()>,
}

impl Opened {
    pub fn config(&self) -> &Config {
        &self.loaded.config
    }
}

impl<W: World> Catalog<W> {
    /// `load` reads the configuration, once no other change is under way.
    pub async fn examine(
        &self,
        occasion: Occasion,
        load: impl FnOnce() -> Result<Loaded, Diagnostic> + Send + 'static,
    ) -> Result<Change, Vec<Diagnostic>> {
        let changing = self.changing.clone().lock_owned().await;
        let loaded = self.world.blocking(load).await.map_err(|error| vec![error])?;
        let knowledge = self.knowledge();
        // A store that stays is not described again, so a stalled one cannot hold that up.
        let known = |wanted: Wanted| {
            let found = self.suitable(&wanted).filter(|(_, same_path)| *same_path);
            (wanted, found.and_then(|(open, _)| open.found))
        };
        let wanted = identify(&loaded, &knowledge.identities).map(known).collect();
        let examine = move || Examination::new(loaded, wanted, &knowledge);
        let mut examination = self.world.blocking(examine).await;
        examination.skip_clashing_files();
        let errors = self.objections(&examination, occasion);
        if !errors.is_empty() {
            return Err(errors);
        }
        let kept = examination.findings.iter().filter_map(|finding| self.keep(finding)).collect();
        let entries = &self.book.borrow().entries;
        let reallocated = examination.findings.iter().filter_map(|Finding { wanted, .. }| {
            let before = entries.get(&wanted.uuid())?.wanted.options;
            (before.preallocate != wanted.options.preallocate).then_some(wanted.uuid())
        });
        Ok(Change { reallocated: reallocated.collect(), examination, occasion, kept, changing })
    }

    /// The namespace's present opening if its settings allow, and whether its path is the same.
    fn suitable(&self, wanted: &Wanted) -> Option<(Open, bool)> {
        let book = self.book.borrow();
        let entry = book.entries.get(&wanted.uuid())?;
        let (old, new) = (&entry.wanted.namespace.store, &wanted.namespace.store);
        let open = entry.open().filter(|open| open.suits(old, new))?;
        let [old, new] = [&entry.wanted, wanted].map(|own| own.spec().map(|spec| &spec.path));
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
        let book = self.book.borrow();
        // What had failed before may stay so.
        let as_before = |wanted: &Wanted| {
            let entry = book.entries.get(&wanted.uuid());
            entry.is_some_and(|entry| entry.wanted.namespace.store == wanted.namespace.store)
        };
        let errors = examination.errors_that(|wanted, problem| match (occasion, problem.kind) {
            (Occasion::Reload, _) => !as_before(wanted),
            (_, ProblemKind::Unconfirmed) => false,
            (Occasion::ForcedReload, _) => !as_before(wanted),
            (Occasion::Start, kind) => !wanted.included && kind != ProblemKind::Missing,
            (Occasion::QuickStart, _) => true,
        });
        let reloads = matches!(occasion, Occasion::Reload | Occasion::ForcedReload);
        let skipped = examination.loaded.skipped.iter();
        let new = skipped.filter(|skipped| reloads && !book.skipped.contains(skipped));
        new.map(|skipped| skipped.reason.clone()).chain(errors).collect()
    }

    /// Opens, creates and grows stores, and records them. A failure leaves no new file behind.
    pub async fn prepare(self: &Rc<Self>, change: Change) -> Result<Opened, Diagnostic> {
        let Change {
            examination: Examination { loaded, findings }, occasion, kept, changing, ..
        } = change;
        let starts = matches!(occasion, Occasion::Start | Occasion::QuickStart);
        let orders = self.orders(findings, kept, starts);
        let batch = Batch::new(orders, self.folder.clone(), PATIENCE * u32::from(starts));
        let batch = self.world.blocking(move || batch.carry_out()).await;
        let batch = batch.map_err(|(wanted, problem)| match wanted {
            Some(wanted) => wanted.diagnostic(&problem),
            None => plain(problem),
        })?;
        let batch = self.record(batch).await.map_err(plain)?;
        let anchored: BTreeMap<_, _> = (self.book.borrow().entries.iter())
            .filter_map(|(&uuid, own)| {
                Some((uuid, (own.wanted.spec()?.path.clone(), own.open()?.bytes())))
            })
            .collect();
        let orders = self.world.blocking(move || {
            batch.anchor_kept(|wanted, open| {
                let now = wanted.spec().map(|spec| (spec.path.clone(), open.bytes()));
                anchored.get(&wanted.uuid()) != now.as_ref()
            });
            batch.orders
        });
        Ok(Opened { loaded, orders: orders.await, removed: Vec::new(), _changing: changing })
    }

    fn orders(
        &self,
        findings: Vec<Finding>,
        mut kept: BTreeMap<Uuid, Open>,
        starts: bool,
    ) -> Vec<Order> {
        let mut book = self.book.borrow_mut();
        // A retry that ended after this would be taken for another process's claim on the store.
        for entry in book.entries.values_mut() {
            if let State::Failed(failed) = &mut entry.state {
                failed.retrying = None;
            }
        }
        let staying: BTreeSet<_> = kept.values().map(|open| open.store.id).collect();
        let leaving: Vec<_> = (book.openings.iter().filter(|(id, _)| !staying.contains(id)))
            .filter_map(|(_, opening)| Some(opening.found.as_ref()?.description.clone()))
            .collect();
        let order = |finding: Finding| {
            let failed = book.entries.get(&finding.wanted.uuid()).and_then(|entry| {
                let same =
                    entry.wanted.spec().map(|s| &s.path) == finding.wanted.spec().map(|s| &s.path);
                entry.failed().filter(|_| same && finding.wanted.spec().is_some())
            });
            let step = match (kept.remove(&finding.wanted.uuid()), &finding.verdict, failed) {
                (Some(open), ..) => Step::Keep(open.into()),
                (_, Err(problem), _) => Step::Leave(problem.clone()),
                // A retry opens it, since only that knows what to expect of it.
                (.., Some(failed)) => Step::Leave(failed.problem.clone()),
                (_, Ok(Some(found)), _)
                    if leaving.iter().any(|old| overlap(old, &found.description)) =>
                {
                    Step::Leave(still_closing())
                }
                _ => Step::Open(book.next_id()),
            };
            Order { tolerant: starts && finding.wanted.included, finding, step }
        };
        findings.into_iter().map(order).collect()
    }

    /// Brings the state folder up to a batch, or undoes the batch.
    pub(crate) async fn record(self: &Rc<Self>, batch: Batch) -> Result<Batch, Problem> {
        let successors = || batch.orders.iter().filter(|order| order.finding.succession.is_some());
        if batch.writes.is_empty() && successors().next().is_none() {
            return Ok(batch);
        }
        let _writing = self.writing.write().await;
        let (mut identities, mut ended) = (None, Vec::new());
        for Order { finding: Finding { wanted, succession, .. }, .. } in successors() {
            let identities =
                identities.get_or_insert_with(|| self.book.borrow().identities.clone());
            identities.set(wanted.configured, wanted.uuid(), None);
            if let &Some(Succession::Renewal(old)) = succession {
                ended.push(old);
            }
        }
        let own = ended.clone();
        let recorded = self.in_folder(move |folder| {
            let files: Vec<_> = own.iter().flat_map(|&uuid| folder.files_of(uuid)).collect();
            // The identities go last: until then, a second try comes to the same end.
            let written = (folder.remove(&files))
                .and_then(|()| folder.replace(&batch.writes))
                .and_then(|()| identities.iter().try_for_each(|own| own.store(folder)));
            match written {
                Ok(()) => Ok((batch, identities)),
                Err(error) => {
                    let _ = folder.remove(&batch.new_records);
                    batch.undo();
                    Err(error)
                }
            }
        });
        let (batch, identities) = recorded.await.map_err(|error| {
            let cause = format!("cannot record the namespaces in the state folder: {error}");
            Problem::new(ProblemKind::Missing, cause, "check its space and permissions")
        })?;
        identities.into_iter().for_each(|own| self.book.borrow_mut().identities = own);
        ended.into_iter().for_each(|uuid| self.end_namespace(uuid));
        Ok(batch)
    }

    fn end_namespace(self: &Rc<Self>, uuid: Uuid) {
        for opening in self.book.borrow().openings.values() {
            opening.uuid.set(opening.uuid.get().filter(|&own| own != uuid));
        }
        self.change_faults(|faults| faults.release(uuid));
    }

    /// Serves the change from the next `publish` on.
    pub fn adopt(self: &Rc<Self>, opened: &mut Opened) {
        let staying: BTreeSet<_> = opened.config().namespaces().map(|(_, ns)| ns.uuid).collect();
        let entries = std::mem::take(&mut self.book.borrow_mut().entries);
        let (entries, removed) = entries.into_iter().partition(|(uuid, _)| staying.contains(uuid));
        self.book.borrow_mut().entries = entries;
        for (_, entry) in BTreeMap::<Uuid, Entry>::into_iter(removed) {
            entry.open().inspect(|open| self.unwatch(open.store.id));
            let room = entry.open().and_then(|open| open.found.as_ref()?.details.room);
            let file_system = room.map(|room| room.file_system);
            opened.removed.push(Removal { wanted: entry.wanted, file_system });
        }
        std::mem::take(&mut opened.orders).into_iter().for_each(|order| self.conclude(order));

        let Loaded { skipped, warnings, .. } = &opened.loaded;
        for new in skipped.iter().filter(|new| !self.book.borrow().skipped.contains(new)) {
            error!(self.log, "an included file is not served";
                "reason" => new.reason.summary(), "cure" => printable(&new.reason.cure));
        }
        self.book.borrow_mut().skipped = skipped.clone();
        self.book.borrow_mut().warnings = warnings.clone();
        for warning in self.warnings() {
            warn!(self.log, "{}", warning.summary(); "cure" => printable(&warning.cure));
        }
    }

    /// Sets a namespace's state by an order that has been carried out.
    pub(crate) fn conclude(self: &Rc<Self>, Order { finding, step, .. }: Order) {
        if let Step::Opened(open) = &step {
            self.tell_of_stand_in(&finding, open);
        }
        let awaited = finding.expectation();
        let Finding { wanted, record, loss, .. } = finding;
        if let Some((store, cause)) = loss {
            self.change_faults(|faults| faults.add_loss(wanted.uuid(), store, cause));
        }
        let book = self.book.borrow();
        let entry = book.entries.get(&wanted.uuid());
        let fail = |problem| {
            let before = entry.and_then(Entry::failed);
            let same_path = entry.is_some_and(|old| {
                old.wanted.spec().map(|s| &s.path) == wanted.spec().map(|s| &s.path)
            });
            let expectation = before.filter(|_| same_path).map(|old| old.expectation.clone());
            let geometry =
                before.and_then(|old| old.geometry).or(record.as_ref().map(Record::geometry));
            let expectation = match expectation {
                None | Some(Expectation::Nothing) => awaited.clone(),
                Some(own) => own,
            };
            State::Failed(Failed { problem, expectation, geometry, retrying: None })
        };
        let state = match (step, entry.map(|entry| &entry.state)) {
            (Step::Opened(open), _) => State::Serving(*open),
            (Step::Keep(mut open), Some(State::Serving(now))) => {
                open.reservations = now.reservations.clone();
                State::Serving(*open)
            }
            // It was lost while the change was being prepared.
            (Step::Keep(_), Some(State::Failed(now))) => fail(now.problem.clone()),
            (Step::Leave(problem), _) => fail(problem),
            (Step::Keep(_), None) | (Step::Open(_), _) => unreachable!("the order was carried out"),
        };
        drop(book);
        self.set_state(wanted, state);
    }

    /// Hosts cannot tell that a store is not the one that they wrote to, so the log must.
    fn tell_of_stand_in(&self, finding: &Finding, open: &Open) {
        let Some((record, found)) = finding.record.as_ref().zip(open.found.as_ref()) else {
            return;
        };
        let log = self.log_for(&finding.wanted.title);
        if finding.absent {
            warn!(log, "made an empty store in the place of the one that vanished");
        } else if record.is_copied_to(found.details.inode) {
            warn!(log, "serving another file than before, as after a restore");
        }
    }

    /// Puts away what was removed, and gives each failed namespace its chance. The change must be in
    /// force. Returns what could not be done.
    pub async fn tidy(self: &Rc<Self>, opened: Opened) -> Option<Diagnostic> {
        let put_away = self.put_away(opened.removed).await;
        let broken: Vec<_> = (self.book.borrow().entries.values())
            .filter_map(|entry| entry.open().filter(|open| open.store.is_broken()))
            .map(|open| open.store.id)
            .collect();
        for id in broken {
            self.within(PATIENCE, self.inspect(id, None)).await;
        }
        self.within(PATIENCE, self.retry_all(PATIENCE)).await;
        self.faults_stored().await;
        let why = put_away.err()?;
        let cause = format!("cannot note the removals in the state folder: {why}");
        Some(Diagnostic::new(cause, "check its space; a reused ID may need `confirm`"))
    }
}

pub fn still_closing() -> Problem {
    Problem::new(ProblemKind::Busy, "its store is still closing", "wait for it")
}
