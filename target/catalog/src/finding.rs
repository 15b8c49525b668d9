//! Whether one namespace may be served from what is at its path. This may block.

use std::path::PathBuf;
use std::sync::Arc;

use backend::{Problem, ProblemKind, Spec};
use uuid::Uuid;

use crate::membership::permit::Inherited;
use crate::state::{Faults, Folder, Identities, Record, Removed, StoreKey};
use crate::wanted::Wanted;
use crate::world::Found;

/// What the state folder says.
#[derive(Clone)]
pub struct Knowledge {
    pub folder: Folder,
    pub faults: Arc<Faults>,
    pub identities: Arc<Identities>,
}

/// What becomes of a removed namespace whose place is taken.
#[derive(Clone)]
pub enum Succession {
    /// It is back, with its store.
    Return(Removed),
    /// It is gone for good; this was its UUID.
    Renewal(Uuid),
}

/// Damage that must be remembered, since the store may later look whole again.
#[derive(Clone)]
pub struct Loss {
    pub store: Option<StoreKey>,
    pub cause: String,
}

impl Loss {
    /// For an open store that has failed an inspection: its namespace's problem, and what lasts.
    pub fn of(wanted: &Wanted, store: Option<StoreKey>, found: Problem) -> (Problem, Option<Self>) {
        if found.kind != ProblemKind::Unconfirmed {
            return (found, None);
        }
        (wanted.needs_confirming(&found.cause), Some(Self { store, cause: found.cause }))
    }
}

#[derive(Clone)]
pub struct Finding {
    pub wanted: Wanted,
    /// `None` for the null backend.
    pub verdict: Result<Option<Found>, Problem>,
    pub record: Option<Record>,
    pub succession: Option<Succession>,
    pub loss: Option<Loss>,
    /// Nothing is at its path.
    pub absent: bool,
    /// Its store did not answer in time.
    pub silent: bool,
    /// The failure domain that its path leads to.
    pub domain: u64,
    /// For a namespace of the group that is about to be opened.
    pub inherited: Inherited,
}

/// What is known of a namespace beyond the state folder.
#[derive(Clone, Default)]
pub enum Expectation {
    #[default]
    Nothing,
    /// This process has served it from this very file, so a copy is no restore.
    File(StoreKey),
    /// The operator accepts whatever is there.
    Confirmed,
}

pub struct Examiner<'a> {
    knowledge: &'a Knowledge,
    real_folder: PathBuf,
}

impl Knowledge {
    pub fn examiner(&self) -> Examiner<'_> {
        Examiner { knowledge: self, real_folder: self.folder.machine.real_path(&self.folder.path) }
    }
}

impl Finding {
    pub fn new(wanted: Wanted, verdict: Result<Option<Found>, Problem>) -> Self {
        let (record, succession, loss, absent, silent, domain, inherited) = Default::default();
        Self { wanted, verdict, record, succession, loss, absent, silent, domain, inherited }
    }

    pub fn found(&self) -> Option<&Found> {
        self.verdict.as_ref().ok()?.as_ref()
    }

    /// The record of a store whose place the null backend has yet to be given.
    pub fn displaced(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| self.wanted.spec().is_none() && !record.set_aside)
    }

    /// What must appear at an empty path. A copy made under a running target may be half done.
    pub fn expectation(&self) -> Expectation {
        let awaited = self.record.as_ref().filter(|record| self.absent && record.inode.is_some());
        awaited.map(StoreKey::recorded).map_or(Expectation::Nothing, Expectation::File)
    }

    /// It waits for `confirm`, even if it later looks right.
    pub fn lose(&mut self, cause: String) {
        self.loss = Some(Loss { store: self.found().and_then(StoreKey::of), cause: cause.clone() });
        self.verdict = Err(self.wanted.needs_confirming(cause));
    }
}

impl Examiner<'_> {
    /// `finding` holds only what is at the path.
    pub fn examine(&self, mut finding: Finding, expectation: &Expectation) -> Finding {
        finding.absent = match &finding.verdict {
            Ok(found) => found.as_ref().is_some_and(|found| found.description.bytes.is_none()),
            Err(problem) => problem.kind == ProblemKind::Missing,
        };
        self.find_succession(&mut finding);
        // Of a store that is silent nothing can be judged, but its record is still wanted.
        if let Err(problem) = self.judge(&mut finding, expectation)
            && !finding.silent
        {
            finding.verdict = Err(problem);
        }
        finding
    }

    fn describe(&self, finding: &Finding) -> Option<Record> {
        Some(Record::of(&finding.wanted.title, finding.found()?, &self.real_folder))
    }

    fn find_succession(&self, finding: &mut Finding) {
        let removed = self.knowledge.identities.removed(finding.wanted.configured);
        let Some(removed) = removed.filter(|_| !finding.wanted.options.grouped) else { return };
        let (now, old) = (self.describe(finding), finding.wanted.uuid());
        let file_system = finding.found().and_then(|found| Some(found.details.room?.file_system));
        let replaced = removed.is_replaced_by(now.as_ref(), !finding.absent, file_system);
        // In doubt it returns, so that another store would still need confirming.
        if finding.verdict.is_err() || !replaced {
            finding.succession = Some(Succession::Return(removed.clone()));
            return;
        }
        // Derived, so that a dry run and a second try both give the same one.
        let name = now.map(|now| now.identity).unwrap_or_default();
        finding.wanted.take_identity(Uuid::new_v5(&old, name.as_bytes()));
        finding.succession = Some(Succession::Renewal(old));
    }

    fn judge(&self, finding: &mut Finding, expectation: &Expectation) -> Result<(), Problem> {
        let (wanted, confirmed) =
            (finding.wanted.clone(), matches!(expectation, Expectation::Confirmed));
        finding.record = match &finding.succession {
            Some(Succession::Return(removed)) => removed.record.clone(),
            Some(Succession::Renewal(_)) => None,
            // Until the group has served it, the state folder knows best.
            None if finding.inherited.record.is_some() => finding.inherited.record.clone(),
            None => match Record::load(&self.knowledge.folder, wanted.uuid()) {
                Err(damage) if damage.kind == ProblemKind::Unconfirmed => match confirmed {
                    true => None,
                    false => return Err(wanted.needs_confirming(damage.cause)),
                },
                other => other?,
            },
        };
        let key = finding.found().and_then(StoreKey::of);
        let renewed = matches!(finding.succession, Some(Succession::Renewal(_)));
        let loss = self.knowledge.faults.loss((!renewed).then_some(wanted.uuid()), key.as_ref());
        if let Some(cause) = loss.or(finding.inherited.loss.clone()).filter(|_| !confirmed) {
            return Err(wanted.needs_confirming(cause));
        }
        if let Some(record) = finding.displaced().filter(|_| !confirmed) {
            return Err(zeroes_for(&wanted, record));
        }
        let (Some(spec), Some(mut now), Ok(Some(found))) =
            (wanted.spec(), self.describe(finding), &mut finding.verdict)
        else {
            return Ok(());
        };
        let exists = found.description.bytes.is_some();
        // What a host has since written to a file must not change its block size.
        if let Some(record) = &finding.record
            && found.abilities().any_block_size
            && spec.block_size.is_none()
            && (!confirmed || exists && record.stands_for(&now))
        {
            (found.description.block_size, now.block_size) = (record.block_size, record.block_size);
        }
        if !confirmed
            && let Some((how, lasts)) = change(&finding.record, &now, spec, &key, expectation)
        {
            let cause = format!("{} {how}", spec.path.display());
            finding.loss = lasts.then(|| Loss { store: key, cause: cause.clone() });
            let mut problem = wanted.needs_confirming(cause);
            if !exists {
                problem.cure += "; with nothing there, that makes an empty one";
            }
            return Err(problem);
        }
        match found.details.format {
            Some(format) if !wanted.options.raw && !self.was_served(&finding.record, &now) => {
                // In the place of a store that was served, it is an accident to that one alone.
                let kind = finding.record.as_ref().map(|_| ProblemKind::Unconfirmed);
                Err(foreign_image(spec, format, kind.unwrap_or(ProblemKind::Unfit)))
            }
            _ => Ok(()),
        }
    }

    /// Under any ID.
    fn was_served(&self, own: &Option<Record>, now: &Record) -> bool {
        let Knowledge { folder, identities, .. } = self.knowledge;
        own.iter().chain(identities.records()).any(|record| record.vouches_for(now))
            || folder.recorded().into_iter().flatten().any(|(uuid, _)| {
                Record::load(folder, uuid).ok().flatten().is_some_and(|own| own.vouches_for(now))
            })
    }
}

/// How the store has changed, and whether that holds even if it later looks right.
fn change(
    record: &Option<Record>,
    now: &Record,
    spec: &Spec,
    key: &Option<StoreKey>,
    expectation: &Expectation,
) -> Option<(String, bool)> {
    if let (Expectation::File(expected), Some(key)) = (expectation, key)
        && !expected.is(key)
        && record.as_ref().is_none_or(|record| record.stands_for(now))
    {
        return Some(("is another file than the one that was served".into(), true));
    }
    let record = record.as_ref()?;
    let shrunk = key.is_some() && record.is(now) && now.bytes < record.bytes;
    Some((record.difference(now, &spec.path, key.is_some())?, shrunk))
}

fn zeroes_for(wanted: &Wanted, record: &Record) -> Problem {
    let (title, store) = (&wanted.title, &record.identity);
    let cause = format!("the null backend would read as zeroes where hosts had {store}");
    let cure = format!(
        "give it another `id`, or its `path` again; or, if no host needs that data, \
         run `nvmeofd confirm {title}`"
    );
    Problem::new(ProblemKind::Unconfirmed, cause, cure)
}

fn foreign_image(spec: &Spec, format: &str, kind: ProblemKind) -> Problem {
    let path = spec.path.display().to_string();
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/.-_+:".contains(c));
    let word = if plain { path.clone() } else { format!("'{}'", path.replace('\'', r"'\''")) };
    let cure = format!(
        "run `qemu-img convert -f {format} -O raw {word} NEW.img` and serve that; \
         or, to serve these bytes as they are, set `format: raw` (--format raw)"
    );
    let cause = format!("{path} is a {format} image, and only raw images are served");
    Problem::new(kind, cause, cure)
}
