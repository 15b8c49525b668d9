//! A start, a reload, `confirm` and a stop, each step as the daemon takes it, and what each promises.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use catalog::volumes::Settled;
use catalog::{Occasion, Opened, Stopped};
use config::Diagnostic;

use super::link::Publishes;
use super::process::Process;
use super::setup::{Wishes, configuration};

/// By then a stop has flushed each healthy store, whatever it still waits for.
const HEALTHY_FLUSH: Duration = Duration::from_secs(1);

/// The manual gives a store this long to answer a start.
const ANSWER_TIME: Duration = Duration::from_secs(3);

/// All of the waits of one change, added up.
const LONGEST_CHANGE: Duration = Duration::from_secs(70);

/// Only the state folder may hold up a change for longer.
async fn in_time<T>(process: &Process, change: impl Future<Output = T>) -> T {
    let began = process.setup.computer.now();
    let outcome = change.await;
    let computer = process.setup.computer.get();
    let deadline = began.max(computer.folder.frozen_until) + LONGEST_CHANGE;
    assert!(computer.now < deadline, "a stalled disk held up a change");
    outcome
}

fn title(nsid: u32) -> String {
    format!("{} {nsid}", wire::NQN)
}

async fn prepare(process: &Process, occasion: Occasion) -> Result<Opened, Vec<Diagnostic>> {
    let loaded = configuration(&process.setup.wishes.borrow());
    let began = process.setup.computer.now();
    let change = in_time(process, process.catalog.examine(occasion, || Ok(loaded))).await?;
    if occasion == Occasion::Start {
        excuse_silent(process, began);
    }
    in_time(process, process.catalog.prepare(change)).await.map_err(|error| vec![error])
}

fn excuse_silent(process: &Process, began: Duration) {
    let (setup, mut computer) = (&process.setup, process.setup.computer.get());
    for (&nsid, (path, _)) in setup.wishes.borrow().iter() {
        if computer.now.min(computer.disks.disk(path).stalled_until) >= began + ANSWER_TIME {
            setup.namespaces.borrow_mut().excuse_silent(nsid);
        }
    }
}

fn adopt(process: &Process, opened: &mut Opened) -> Settled {
    process.catalog.adopt(opened);
    *process.namespaces.borrow_mut() = opened.config().subsystems[0].namespaces.clone();
    process.publish()
}

pub async fn start(process: Rc<Process>) -> Result<(), Vec<Diagnostic>> {
    trace!("start");
    process.catalog.load().await.map_err(|error| vec![error])?;
    let mut opened = prepare(&process, Occasion::Start).await?;
    drop(adopt(&process, &mut opened));
    drop(opened);
    process.catalog.begin().await;
    Ok(())
}

/// What there was when a reload began.
struct Before {
    now: Duration,
    wishes: Wishes,
    state_files: BTreeSet<PathBuf>,
    inodes: usize,
    accidents: u64,
    folder_failures: u64,
}

/// `new` is an ID that is given a file which was never served.
pub async fn reload(process: Rc<Process>, wishes: Wishes, occasion: Occasion, new: Option<u32>) {
    trace!("{occasion:?} to {wishes:?}");
    let setup = &process.setup;
    let before = {
        let computer = setup.computer.get();
        Before {
            now: computer.now,
            wishes: setup.wishes.replace(wishes),
            state_files: computer.folder.names.present.keys().cloned().collect(),
            inodes: computer.disks.files.len(),
            accidents: setup.accidents.get(),
            folder_failures: computer.folder.failures,
        }
    };
    let new = new.filter(|&nsid| setup.namespaces.borrow_mut().is_removed(nsid));
    let (cures, tidied): (Vec<_>, _) = match prepare(&process, occasion).await {
        Ok(_) if process.catalog.is_stopping() => return std::future::pending().await,
        Ok(mut opened) => {
            let _ = adopt(&process, &mut opened).await;
            let tidied = in_time(&process, process.catalog.tidy(opened)).await.is_none();
            setup.count("a reload succeeds");
            let namespaces = process.namespaces.borrow();
            let problems =
                namespaces.iter().filter_map(|own| process.catalog.view(own.uuid).problem);
            (problems.map(|problem| problem.cure).collect(), tidied)
        }
        Err(errors) => {
            check_nothing_is_left(&process, &before);
            setup.wishes.replace(before.wishes.clone());
            (errors.into_iter().map(|error| error.cure).collect(), true)
        }
    };
    setup.give_up_locked_file();
    let folder_worked = setup.computer.get().folder.failures == before.folder_failures;
    trace!("  its cures: {cures:?}");
    setup.namespaces.borrow_mut().end_change(tidied && folder_worked);
    if let Some(nsid) = new.filter(|_| setup.accidents.get() == before.accidents) {
        let asks = cures.iter().any(|cure| cure.contains(&format!("confirm {}", title(nsid))));
        assert!(!asks, "a new namespace needs `confirm`");
    }
}

fn check_nothing_is_left(process: &Process, before: &Before) {
    let (setup, mut computer) = (&process.setup, process.setup.computer.get());
    if setup.accidents.get() != before.accidents
        || computer.folder.failures != before.folder_failures
    {
        return;
    }
    for (nsid, (path, _)) in
        setup.wishes.borrow().iter().filter(|own| !before.wishes.contains_key(own.0))
    {
        let created = computer.disks.find(path).is_some_and(|inode| inode >= before.inodes);
        let has_stalled = computer.disks.disk(path).stalled_until > before.now;
        assert!(!created || has_stalled, "a failed reload left a store behind");
        let folder = &computer.folder;
        let mut new =
            folder.names.present.keys().filter(|file| !before.state_files.contains(*file));
        let is_own = |file: &PathBuf| {
            let text = String::from_utf8_lossy(folder.read(file).unwrap_or_default());
            file.parent().is_some_and(|parent| parent.ends_with("namespaces"))
                && text.contains(&title(*nsid))
        };
        assert!(!new.any(is_own), "a failed reload left a record behind");
    }
    let created = computer.disks.files.len() > before.inodes;
    computer.count(if created { "a reload fails after creating a file" } else { "a reload fails" });
}

pub async fn confirm(process: Rc<Process>, nsid: u32) -> Option<Result<(), Diagnostic>> {
    trace!("confirm {nsid}");
    let setup = &process.setup;
    let set_confirming = |confirming| {
        setup.heed_confirmations();
        let mut namespaces = setup.namespaces.borrow_mut();
        let expected = namespaces.get(nsid);
        expected.confirming = confirming;
        if expected.serving.is_none() {
            expected.accept_anything();
        }
    };
    set_confirming(true);
    let outcome = in_time(&process, process.catalog.confirm(&title(nsid))).await;
    set_confirming(false);
    setup.count(if matches!(outcome, Some(Ok(()))) { "confirm succeeds" } else { "confirm fails" });
    outcome
}

pub async fn stop(process: Rc<Process>) {
    trace!("stop");
    let (setup, began) = (&process.setup, process.setup.computer.now());
    let own = process.clone();
    process.engine.executor.spawn(async move {
        own.engine.executor.sleep(HEALTHY_FLUSH).await;
        own.setup.data.borrow().check_stop(&mut own.setup.computer.get(), began, &[]);
    });
    let stopped = process.catalog.stop().await;
    let served =
        setup.namespaces.borrow().namespaces.values().filter_map(|own| own.serving).collect();
    let flushed = if stopped == Stopped::Flushed { served } else { Vec::new() };
    setup.data.borrow().check_stop(&mut setup.computer.get(), began, &flushed);
}
