//! Checks a configuration against its backing stores and its state folder, changing nothing.

use std::collections::HashMap;
use std::path::Path;

use config::{Config, Diagnostic, Namespace, Store, Subsystem};
use engine::storage::{self, Home, Problem, Spec, Survey};
use uuid::Uuid;

use crate::failure::Result;
use crate::sizing;
use crate::state::State;

/// What was found for each namespace that has a path.
pub type Surveys = HashMap<Uuid, std::result::Result<Survey, Problem>>;

pub fn command(file: &Path) -> Result<String> {
    let config = config::load(file)?;
    sizing::reactors(&config.engine)?;
    let surveys = survey_all(&config, &State::new(&config.state_dir), Surveys::new());
    require(&config, &surveys, |_, _| true)?;
    let (listeners, subsystems) = (config.listeners.len(), config.subsystems.len());
    let (file, namespaces) =
        (config::printable(&file.display().to_string()), config.namespaces().count());
    Ok(format!(
        "{file} is valid. Listeners: {listeners}, subsystems: {subsystems}, namespaces: {namespaces}.\n"
    ))
}

/// Stores in `known` are not looked at again.
pub fn survey_all(config: &Config, state: &State, mut known: Surveys) -> Surveys {
    for (subsystem, namespace) in config.namespaces() {
        if let Store::Path(spec) = &namespace.store {
            known.entry(namespace.uuid).or_insert_with(|| {
                survey(&title(subsystem, namespace), namespace.uuid, spec, state)
            });
        }
    }
    known
}

/// A namespace as `nvmeofd confirm` takes it.
pub fn title(subsystem: &Subsystem, namespace: &Namespace) -> String {
    format!("{} {}", subsystem.nqn, namespace.id)
}

pub fn survey(
    title: &str,
    uuid: Uuid,
    spec: &Spec,
    state: &State,
) -> std::result::Result<Survey, Problem> {
    let record = state.record(uuid, title)?;
    let mut survey = storage::survey(spec)?;
    if let Some(record) = record {
        // What a host has since written to a file must not change its block size.
        if survey.kind == storage::Kind::File && spec.block_size.is_none() {
            survey.block_size = record.block_size;
        }
        record.check(&state.describe(title, spec, &survey), survey.bytes, spec)?;
    }
    Ok(survey)
}

pub fn diagnostic(namespace: &Namespace, problem: &Problem) -> Diagnostic {
    Diagnostic::new(&problem.cause, &problem.cure).at(namespace.location.clone())
}

/// Fails for overlapping stores, and for each problem that `matters`.
pub fn require(
    config: &Config,
    surveys: &Surveys,
    matters: impl Fn(&Namespace, &Problem) -> bool,
) -> Result<()> {
    let mut errors = Vec::new();
    let mut homes: HashMap<&Home, Vec<(&Subsystem, &Namespace, &Survey)>> = HashMap::new();
    for (subsystem, namespace) in config.namespaces() {
        match (surveys.get(&namespace.uuid), &namespace.store) {
            (Some(Ok(survey)), Store::Path(spec)) => {
                let neighbours = homes.entry(&survey.home).or_default();
                let clash = neighbours.iter().find(|(_, other, theirs)| {
                    let harmless = namespace.read_only
                        && other.read_only
                        && survey.kind == storage::Kind::File;
                    overlap(survey, theirs) && !harmless
                });
                errors.extend(clash.map(|(owner, other, _)| {
                    let cause = format!("{} overlaps namespace {} of {}", spec.path.display(), other.id, owner.nqn);
                    Diagnostic::new(cause, "give each namespace its own store; only a file can be in two, both read-only")
                        .at(namespace.location.clone())
                }));
                neighbours.push((subsystem, namespace, survey));
            }
            (Some(Err(problem)), _) if matters(namespace, problem) => {
                errors.push(diagnostic(namespace, problem))
            }
            _ => {}
        }
    }
    if errors.is_empty() { Ok(()) } else { Err(errors.into()) }
}

pub fn overlap(a: &Survey, b: &Survey) -> bool {
    a.home == b.home && a.range.start < b.range.end && b.range.start < a.range.end
}
