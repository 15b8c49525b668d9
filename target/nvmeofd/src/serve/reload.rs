//! Applies the difference between the file and what is being served.

use std::time::Instant;

use config::{Diagnostic, printable};
use engine::storage::ProblemKind;
use slog::{error, info};

use super::*;
use crate::check::{self, Surveys};

pub async fn on_signal(handle: Handle) {
    // The outcome is in the log.
    let _ = reload(&handle, false, false).await;
}

pub async fn reload(handle: &Handle, dry_run: bool, force: bool) -> Result<Vec<String>> {
    let _changing = handle.0.changing.lock().await;
    let result = attempt(handle, dry_run, force).await;
    let log = handle.read(|daemon| daemon.log.clone());
    match &result {
        _ if dry_run => {}
        Ok(lines) => lines.iter().for_each(|line| info!(log, "reloaded"; "change" => printable(line))),
        Err(failure) => failure.errors.iter().for_each(|(cause, cure)| error!(log, "reload failed"; "reason" => cause, "cure" => printable(cure))),
    }
    result
}

async fn attempt(handle: &Handle, dry_run: bool, force: bool) -> Result<Vec<String>> {
    let (file, state, reactors) =
        handle.read(|daemon| (daemon.file.clone(), daemon.state.clone(), daemon.pools.len()));
    let file = file.ok_or(Diagnostic::new(
        "this target has no configuration file",
        "start it with `serve --config FILE`",
    ))?;
    let mut config = blocking(move || config::load(&file)).await?;
    crate::sizing::reactors(&config.engine)?;
    let later = handle.read(|daemon| keep_fixed_settings(&daemon.config, &mut config));

    // A store that stays is not read again, so a stalled one cannot hold the reload up.
    let known = |daemon: &Daemon| -> Surveys {
        config
            .namespaces()
            .filter_map(|(_, ns)| Some((ns.uuid, Ok(daemon.volumes.kept(ns)?.survey.clone()?))))
            .collect()
    };
    let (known, own, own_state) = (handle.read(known), config.clone(), state.clone());
    let surveys = blocking(move || check::survey_all(&own, &own_state, known)).await;
    let plan = handle.read(|daemon| {
        // What had failed before may stay so, and a changed store waits for `confirm`.
        let as_before = |ns: &config::Namespace| {
            daemon.volumes.slots.get(&ns.uuid).is_some_and(|slot| slot.store == ns.store)
        };
        let matters = |ns: &_, problem: &engine::storage::Problem| {
            !as_before(ns) && (!force || problem.kind != ProblemKind::Unconfirmed)
        };
        check::require(&config, &surveys, matters)
            .map_err(advise_force)
            .map(|()| daemon.plan(&config))
    })?;
    let mut lines = plan.changes;
    if lines.is_empty() {
        lines.push("nothing to change".into());
    }
    lines.extend(later);
    if dry_run {
        lines.extend(plan.losses.iter().map(|loss| format!("needs --force: {loss}")));
        return Ok(lines);
    }
    if !force && !plan.losses.is_empty() {
        let cure = "disconnect the host first, or run `nvmeofd reload --force`";
        return Err(Failure::from(
            plan.losses.iter().map(|loss| Diagnostic::new(loss, cure)).collect::<Vec<_>>(),
        )
        .at_run_time());
    }

    let listeners = handle
        .with(|daemon| daemon.bind_new(handle, &config, false))
        .map_err(|refused| refused.0)?;
    let orders = handle.with(|daemon| daemon.volumes.orders(&config, surveys));
    let outcomes =
        blocking(move || stores::open_all(orders, &state, reactors, Instant::now())).await?;
    let settled = handle.with(|daemon| {
        (!daemon.stopping).then(|| daemon.adopt(Rc::new(config), listeners, outcomes))
    });
    let settled = settled.ok_or(Failure::failed("the target is stopping", "start it again"))?;
    if !settled.await.unwrap_or(false) {
        lines.push("a stalled disk still has commands from before the change".into());
    }
    handle.with(|daemon| daemon.retry_listeners(handle));
    let retries = housekeeping::retry_failed(handle, Instant::now() + start::PATIENCE);
    let all = async {
        for retry in retries {
            let _ = retry.await;
        }
    };
    let _ = tokio::time::timeout(start::PATIENCE, all).await;
    lines.extend(handle.read(|daemon| {
        let failed = daemon.volumes.slots.values().filter_map(|slot| slot.outcome.as_ref().err());
        failed
            .map(|problem| format!("not being served: {}; {}", problem.cause, problem.cure))
            .collect::<Vec<_>>()
    }));
    Ok(lines)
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

/// Puts back what only a restart can change, and says which.
fn keep_fixed_settings(old: &Config, new: &mut Config) -> Vec<String> {
    fn keep<T: Clone + PartialEq>(name: &str, old: &T, new: &mut T) -> Option<String> {
        (std::mem::replace(new, old.clone()) != *old).then(|| format!("needs a restart: {name}"))
    }
    let kept = [
        keep("state_dir", &old.state_dir, &mut new.state_dir),
        keep("metrics", &old.metrics, &mut new.metrics),
        keep("engine.cpus", &old.engine.cpus, &mut new.engine.cpus),
        keep("engine.memory", &old.engine.memory, &mut new.engine.memory),
        keep(
            "engine.shared_receive_queues",
            &old.engine.no_shared_receives,
            &mut new.engine.no_shared_receives,
        ),
    ];
    kept.into_iter().flatten().collect()
}
