//! Applies the difference between the file and what is being served.

use catalog::Occasion;
use config::{Reader, printable};
use slog::{error, info};

use super::*;
use crate::view::{Notice, Report};

pub async fn on_signal(handle: Handle) {
    // The outcome is in the log.
    let _ = reload(&handle, false, false).await;
}

pub async fn reload(handle: &Handle, dry_run: bool, force: bool) -> Result<Report> {
    let result = attempt(handle, dry_run, force).await;
    let log = handle.read(|daemon| daemon.log.clone());
    match &result {
        _ if dry_run => {}
        Ok(report) => report.lines().iter().for_each(|line| info!(log, "reloaded"; "change" => printable(line))),
        Err(failure) => failure.errors.iter().for_each(|(cause, cure)| error!(log, "reload failed"; "reason" => cause, "cure" => printable(cure))),
    }
    result
}

async fn attempt(handle: &Handle, dry_run: bool, force: bool) -> Result<Report> {
    let (change, needs_restart) = examine(handle, force).await?;
    let plan = handle.read(|daemon| daemon.plan(&change));
    let mut report = Report { changes: plan.changes, needs_restart, ..Report::new() };
    let notices = |all: Vec<Diagnostic>| all.into_iter().map(Notice::from).collect::<Vec<_>>();
    if dry_run {
        let examination = change.examination();
        report.changes.extend(plan.growth);
        let skipped = examination.loaded.skipped.iter().map(|own| own.reason.clone());
        let not_served = notices(skipped.chain(examination.errors()).collect());
        let warnings = notices(examination.warnings());
        return Ok(Report { needs_force: plan.losses, not_served, warnings, ..report });
    }
    if !force && !plan.losses.is_empty() {
        let cure = "disconnect the host first, or run `nvmeofd reload --force`";
        let losses: Vec<_> = plan.losses.iter().map(|loss| Diagnostic::new(loss, cure)).collect();
        return Err(Failure::from(losses).at_run_time());
    }

    let (catalog, sizes) = (handle.catalog(), plan::sizes(&change));
    let listeners = handle
        .with(|daemon| daemon.bind_new(handle, change.config(), false))
        .map_err(|refused| refused.0)?;
    let mut opened =
        catalog.prepare(change).await.map_err(|error| Failure::from(error).at_run_time())?;
    if catalog.is_stopping() {
        return Err(Failure::failed("the target is stopping", "start it again"));
    }
    let settled = handle.adopt(&mut opened, listeners);
    report.changes.extend(handle.read(|daemon| daemon.growth_since(&sizes)));
    report.stalled = !settled.await.unwrap_or(false);
    handle.with(|daemon| daemon.retry_listeners(handle));
    let left_over = catalog.tidy(opened).await;
    let warnings = notices(catalog.warnings().into_iter().chain(left_over).collect());
    Ok(Report { applied: true, not_served: handle.read(Daemon::not_served), warnings, ..report })
}

/// Also returns the settings that only a restart can change, and that the file changes.
async fn examine(handle: &Handle, force: bool) -> Result<(catalog::Change, Vec<String>)> {
    let (file, old) = handle.read(|daemon| (daemon.file.clone(), Config::clone(&daemon.config)));
    let file = file.ok_or(Diagnostic::new(
        "this target has no configuration file",
        "start it with `serve --config FILE`",
    ))?;
    let (tell, told) = oneshot::channel();
    let load = move || {
        let mut loaded = Reader::new().tolerant().load(&file)?;
        crate::sizing::reactors(&loaded.config.engine)?;
        let _ = tell.send(keep_fixed_settings(&old, &mut loaded.config));
        Ok(loaded)
    };
    let occasion = if force { Occasion::ForcedReload } else { Occasion::Reload };
    let change = handle
        .catalog()
        .examine(occasion, load)
        .await
        .map_err(|errors| advise_force(errors.into()))?;
    Ok((change, told.await.unwrap_or_default()))
}

impl Daemon {
    pub fn not_served(&self) -> Vec<Notice> {
        let skipped = self.catalog.skipped().into_iter().map(|own| own.reason.into());
        let failed = self.config.namespaces().filter_map(|(_, namespace)| {
            let problem = self.catalog.view(namespace.uuid).problem?;
            Some(Notice { cause: problem.cause, cure: problem.cure })
        });
        skipped.chain(failed).collect()
    }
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
        (std::mem::replace(new, old.clone()) != *old).then(|| name.into())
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
