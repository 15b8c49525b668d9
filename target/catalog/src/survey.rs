//! Looks at what a namespace's path leads to, on the workers of each domain along the way.

use std::rc::Rc;
use std::sync::Arc;

use backend::{Problem, Spec};
use config::Options;

use crate::common::Common;
use crate::finding::{Expectation, Finding};
use crate::patience::{Patience, no_answer};
use crate::wanted::Wanted;
use crate::workers::{Crew, Question, Subject};
use crate::world::{Found, World};

/// A store that does not answer is taken for a missing one. The finding has yet to be judged.
pub async fn sight<W: World>(common: Rc<Common<W>>, wanted: Wanted, patience: Patience) -> Finding {
    let Some(spec) = wanted.spec() else { return Finding::new(wanted, Ok(None)) };
    match describe(&common, spec.clone().into(), wanted.options, patience).await {
        Some((domain, found)) => Finding { domain, ..Finding::new(wanted, found.map(Some)) },
        None => {
            let verdict = Err(no_answer(&spec.path));
            Finding { silent: true, ..Finding::new(wanted, verdict) }
        }
    }
}

async fn describe<W: World>(
    common: &Common<W>,
    spec: Arc<Spec>,
    options: Options,
    patience: Patience,
) -> Option<(u64, Result<Found, Problem>)> {
    let subject = Subject::Path(spec.path.clone());
    let question =
        |crew| Question { crew, subject: Some(subject.clone()), patience: patience.store };
    let mut domain = None;
    for position in 0.. {
        let (machine, spec) = (common.folder.machine.clone(), spec.clone());
        let next = move || machine.domain_on_path(&spec.path, position);
        let crew = domain.map_or(Crew::Computing, Crew::Lookups);
        let Some(next) = common.workers.ask(question(crew), next).await? else { break };
        domain = Some(next);
    }
    let (machine, domain) = (common.folder.machine.clone(), domain.unwrap_or_default());
    let describe = move || machine.describe(&spec, options);
    Some((domain, common.workers.ask(question(Crew::Openings(domain)), describe).await?))
}

/// Holds each against the state folder, unless it is marked as being served.
pub async fn judge<W: World>(
    common: &Common<W>,
    findings: Vec<(Finding, bool)>,
    expectation: Expectation,
    patience: Patience,
) -> Result<Vec<Finding>, Problem> {
    let knowledge = common.knowledge();
    let judged = common.read_in_parts(findings, patience, move |_, part| {
        let examiner = knowledge.examiner();
        let judge = |(finding, served)| match served {
            true => finding,
            false => examiner.examine(finding, &expectation),
        };
        part.into_iter().map(judge).collect()
    });
    judged.await
}
