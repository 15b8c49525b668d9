//! Ends all trouble, and checks that everything then comes right by itself.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use super::machine::POOLS;
use super::oracle::{Sight, member_files};
use super::process::Process;
use super::stage::Stage;

const PATIENCE_SECONDS: u32 = 60;

pub fn check_up(stage: &mut Stage) {
    trace!("checkup");
    for (disk, folder) in stage.computer.get().disks.disks.iter_mut().zip(&mut *stage.folders.get())
    {
        (disk.unplugged, disk.stalled_until) = (false, Duration::ZERO);
        (folder.failing, folder.full) = (false, false);
    }
    if stage.process.is_none() {
        stage.start();
    }
    wait(stage, "a call never ends, or a pool stays out of order", |stage| {
        stage.look() && stage.oracle.borrow().pending.is_empty() && stage.host.connection.is_idle()
    });
    let process = stage.serving().expect("it was looked at");
    confirm_unanswered_syncs(stage, &process);
    wait(stage, "a volume is not served", |_| {
        Sight::of(&process).volumes.values().all(|own| own.problem.is_none())
    });
    stage.run_for(Duration::from_secs(3));
    let strays = strays(stage, &Sight::of(&process));
    assert!(strays.is_empty(), "these are left in the pools: {strays:?}");
    (stage.host.is_troubled, stage.appetite) = (false, 40);
    stage.run_for(Duration::from_millis(100));
    stage.appetite = 0;
    stage.run_for(Duration::from_millis(100));
    assert!(stage.host.connection.is_idle(), "a command is held for good");
    assert!(stage.look());
}

/// A sync that had stalled when its process died counts as failed, though nothing is lost here.
fn confirm_unanswered_syncs(stage: &mut Stage, process: &Rc<Process>) {
    stage.run_for(Duration::from_secs(2));
    for view in Sight::of(process).volumes.into_values() {
        if view.problem.is_none_or(|own| own.cause != "a flush failed") {
            continue;
        }
        assert!(stage.computer.get().tally.events.contains_key("a pool stalls"), "a flush failed");
        stage.computer.get().count("a volume is confirmed");
        let (own, volume) = (process.clone(), view.volume);
        process.engine.executor.spawn(async move {
            own.volumes.confirm(&volume).await.unwrap();
            own.catalog.confirm(&format!("{} {}", volume.nqn, volume.nsid)).await.unwrap().unwrap();
        });
    }
}

fn wait(stage: &mut Stage, failure: &str, done: impl Fn(&Stage) -> bool) {
    let is_done = (0..2 * PATIENCE_SECONDS).any(|_| {
        stage.run_for(Duration::from_millis(500));
        done(stage)
    });
    assert!(is_done, "{failure}");
}

/// The images and records that belong to nothing. A draft or a mark may wait for the next start.
fn strays(stage: &Stage, sight: &Sight) -> BTreeSet<PathBuf> {
    let (computer, folders) = (stage.computer.get(), stage.folders.get());
    let names =
        (0..POOLS.len()).flat_map(|own| [&computer.disks.disks[own].names, &folders[own].names]);
    let counts =
        |file: &&PathBuf| file.extension().is_some_and(|own| own == "img" || own == "json");
    let mut files: BTreeSet<_> =
        names.flat_map(|own| own.present.keys()).filter(counts).cloned().collect();
    let record = |pool, uuid| PathBuf::from(format!("/{pool}/{uuid}.json"));
    let volumes = sight
        .volumes
        .values()
        .flat_map(|own| [own.path.clone(), record(&own.pool, own.volume.uuid)]);
    let snapshots = sight
        .snapshots
        .values()
        .flat_map(|own| member_files(own).chain([record(&own.pool, own.snapshot.uuid)]));
    volumes.chain(snapshots).for_each(|file| assert!(files.remove(&file), "{file:?} is gone"));
    files
}
