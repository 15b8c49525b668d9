//! A whole configuration against its stores and the state folder. Nothing is changed.

use std::collections::HashMap;
use std::sync::Arc;

use backend::{Description, Problem, Site};
use config::{Diagnostic, Loaded};

use crate::finding::{Expectation, Finding, Knowledge};
use crate::room::{self, Claim};
use crate::state::{Faults, Folder, Identities};
use crate::wanted::Wanted;
use crate::world::{Found, Machine};

pub struct Examination {
    /// With the identities that hosts would see.
    pub loaded: Loaded,
    /// In the order of the configuration's namespaces.
    pub(crate) findings: Vec<Finding>,
}

/// For `check` and `doctor`. It may block.
pub fn examine(machine: Arc<dyn Machine>, loaded: Loaded) -> Result<Examination, Diagnostic> {
    let folder = Folder::new(machine, loaded.config.state_dir.clone());
    let identities = Identities::load(&folder).map_err(plain)?.unwrap_or_default().into();
    let knowledge =
        Knowledge { faults: Faults::load(&folder).map_err(plain)?.0.into(), identities, folder };
    let examiner = knowledge.examiner();
    let findings = identify(&loaded, &knowledge.identities).map(|wanted| {
        let describe = |spec| knowledge.folder.machine.describe(spec, wanted.options);
        let found = wanted.spec().map(describe).transpose();
        examiner.examine(Finding::new(wanted, found), &Expectation::Nothing)
    });
    let findings = findings.collect();
    Ok(Examination::new(loaded, findings))
}

pub fn plain(problem: Problem) -> Diagnostic {
    Diagnostic::new(problem.cause, problem.cure)
}

pub fn identify(loaded: &Loaded, identities: &Identities) -> impl Iterator<Item = Wanted> {
    Wanted::all(loaded).map(|mut wanted| {
        wanted.take_identity(identities.uuid(wanted.configured));
        wanted
    })
}

pub fn overlap(a: &Description, b: &Description) -> bool {
    a.home == b.home && a.range.start < b.range.end && b.range.start < a.range.end
}

/// A file that another of the namespaces was served from is no restored copy.
fn refuse_swapped(findings: &mut [Finding]) {
    let holder = |own: &Finding| Some((own.record.as_ref()?.inode?, own.wanted.title.clone()));
    let holders: HashMap<_, _> = findings.iter().filter_map(holder).collect();
    for finding in findings {
        let inode = finding.found().and_then(|found| found.details.inode);
        let copied = finding.record.as_ref().is_some_and(|record| record.is_copied_to(inode));
        let holder = inode.filter(|_| copied).and_then(|inode| holders.get(&inode));
        if let Some((holder, spec)) = holder.zip(finding.wanted.spec()) {
            finding
                .lose(format!("{} is the file that {holder} was served from", spec.path.display()));
        }
    }
}

impl Examination {
    pub(crate) fn new(mut loaded: Loaded, mut findings: Vec<Finding>) -> Self {
        refuse_swapped(&mut findings);
        let namespaces = loaded.config.subsystems.iter_mut().flat_map(|s| &mut s.namespaces);
        for (namespace, finding) in namespaces.zip(&findings) {
            *namespace = finding.wanted.namespace.clone();
        }
        Self { loaded, findings }
    }

    /// Whatever keeps a namespace from being served.
    pub fn errors(&self) -> Vec<Diagnostic> {
        self.problems_that(|_, _| true).into_iter().chain(self.clashes()).collect()
    }

    pub(crate) fn problems_that(
        &self,
        matter: impl Fn(&Finding, &Problem) -> bool,
    ) -> Vec<Diagnostic> {
        let problems = self.findings.iter().filter_map(|finding| {
            let problem = finding.verdict.as_ref().err().filter(|own| matter(finding, own))?;
            Some(finding.wanted.diagnostic(problem))
        });
        problems.collect()
    }

    /// What was found for each namespace, in order.
    pub fn found(&self) -> impl Iterator<Item = Option<&Found>> {
        self.findings.iter().map(Finding::found)
    }

    /// File systems on which writes fail for want of room.
    pub fn full_file_systems(&self) -> Vec<Diagnostic> {
        room::full(self.claims())
    }

    pub fn warnings(&self) -> Vec<Diagnostic> {
        self.loaded.warnings.iter().cloned().chain(room::overcommitted(self.claims())).collect()
    }

    fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        self.findings.iter().filter_map(|finding| {
            let (spec, found) = (finding.wanted.spec()?, finding.found()?);
            Claim::new(spec, found.description.bytes.max(spec.size)?, found.details.room?)
        })
    }

    /// Takes out each included file that clashes with what comes before it.
    pub(crate) fn skip_clashing_files(&mut self) {
        let included = |own: &Self| {
            own.clashes().into_iter().find(|clash| own.loaded.is_included(clash.location.as_ref()))
        };
        while let Some(clash) = included(self) {
            let file = clash.location.clone().map(|location| location.file);
            let stays = |wanted: &Wanted| {
                wanted.namespace.location.as_ref().map(|at| &at.file) != file.as_ref()
            };
            self.findings.retain(|finding| stays(&finding.wanted));
            self.loaded.skip(clash).expect("its file is an included one");
        }
    }

    /// Namespaces that share a store, or a UUID that one of them took over.
    pub(crate) fn clashes(&self) -> Vec<Diagnostic> {
        let (mut errors, mut uuids) = (Vec::new(), HashMap::new());
        let mut sites: HashMap<&Site, Vec<(&Wanted, &Description)>> = HashMap::new();
        for finding @ Finding { wanted, .. } in &self.findings {
            let name = |other: &Wanted| {
                let (nqn, id) = other.title.rsplit_once(' ').unwrap_or_default();
                format!("namespace {id} of {nqn}")
            };
            let mut refuse = |cause: String, cure| {
                errors.push(Diagnostic::new(cause, cure).at(wanted.namespace.location.clone()))
            };
            if let Some(other) = uuids.insert(wanted.uuid(), wanted) {
                refuse(format!("{} has the same UUID", name(other)), "change or remove `uuid`");
            }
            let Some((spec, Found { description, .. })) = wanted.spec().zip(finding.found()) else {
                continue;
            };
            let neighbours = sites.entry(&description.home).or_default();
            let clash = neighbours.iter().find(|(other, theirs)| {
                let only_read = wanted.namespace.read_only && other.namespace.read_only;
                overlap(description, theirs)
                    && !(only_read && backend::abilities(description).shares_reading)
            });
            if let Some((other, _)) = clash {
                refuse(
                    format!("{} overlaps {}", spec.path.display(), name(other)),
                    "give each namespace its own store; only a file can be in two, both read-only",
                );
            }
            neighbours.push((wanted, description));
        }
        errors
    }
}
