//! With the faults over, all that can be served must be, and `confirm` must cure the rest for good.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::data_oracle::Request;
use super::operator;
use super::recall::Death;
use super::stage::{Phase, Stage};

/// Longer than any wait of the catalog's.
const PATIENCE: Duration = Duration::from_secs(90);
/// For a store to close, and for the next retry.
const RETRIES: Duration = Duration::from_millis(2500);

pub fn check_up(stage: &mut Stage) {
    trace!("check-up");
    end_faults(stage);
    let at_rest = |stage: &Stage| {
        let confirming =
            stage.setup.namespaces.borrow().namespaces.values().any(|own| own.confirming);
        !stage.is_running() || stage.phase.get() == Phase::Serving && !confirming
    };
    assert!(
        stage.run_until(PATIENCE, at_rest),
        "a start, a reload, `confirm` or a stop never ended"
    );
    ensure_started(stage);
    stage.run_for(RETRIES);

    let nsids: Vec<_> = stage.setup.wishes.borrow().keys().copied().collect();
    for &nsid in &nsids {
        let excused = stage.setup.namespaces.borrow_mut().get(nsid).excused;
        let served = stage.setup.serving(nsid).is_some();
        assert!(served || excused, "a namespace that had no accident is not served");
        if !served || !flushes(stage, nsid) {
            confirm(stage, nsid);
            assert!(flushes(stage, nsid), "`confirm` did not clear a failure");
        }
    }
    // One whose file was renamed is served, but a restart would not find it.
    let is_in_place = |nsid: &u32| {
        let path = &stage.setup.wishes.borrow()[nsid].0;
        stage.setup.computer.get().disks.find(path).is_some()
    };
    let in_place: Vec<_> = nsids.into_iter().filter(is_in_place).collect();
    restart(stage);
    for nsid in in_place {
        assert!(stage.setup.serving(nsid).is_some(), "a fault is back after a restart: not served");
        assert!(flushes(stage, nsid), "a fault is back after a restart: a flush fails");
        check_reservations(stage, nsid);
        stage.setup.namespaces.borrow_mut().get(nsid).excused = false;
    }
}

fn end_faults(stage: &mut Stage) {
    let computer = &mut *stage.setup.computer.get();
    for disk in &mut computer.disks.disks {
        (disk.unplugged, disk.failing) = (false, false);
        disk.stalled_until = disk.stalled_until.min(computer.now);
    }
    let folder = &mut computer.folder;
    (folder.full, folder.failing) = (false, false);
    folder.frozen_until = folder.frozen_until.min(computer.now);
    if stage.serving().is_some() {
        let sound_since = &stage.setup.folder_sound_since;
        sound_since.set(sound_since.get().min(computer.now));
    }
}

fn ensure_started(stage: &mut Stage) {
    if !stage.is_running() {
        stage.start();
    }
    let ended = stage.run_until(PATIENCE, |stage| !stage.is_running() || stage.host.is_idle());
    assert!(ended, "a start or a command never ended");
    assert!(stage.is_running(), "the target does not start, though nothing is wrong");
}

fn restart(stage: &mut Stage) {
    match stage.rng.u32(..3) {
        0 => stage.die(Death::Kill),
        1 => stage.die(Death::PowerCut),
        _ => stage.stop(),
    }
    assert!(stage.run_until(PATIENCE, |stage| !stage.is_running()), "a stop never ended");
    ensure_started(stage);
}

fn flushes(stage: &mut Stage, nsid: u32) -> bool {
    let process = stage.serving().expect("it has started");
    stage.host.flushes.remove(&nsid);
    stage.host.request(&process, nsid, Request::Flush);
    assert!(stage.run_until(PATIENCE, |stage| stage.host.is_idle()), "a flush never ended");
    stage.host.flushes.get(&nsid) == Some(&0)
}

fn check_reservations(stage: &mut Stage, nsid: u32) {
    let process = stage.serving().expect("it has started");
    stage.host.report(&process, nsid);
    assert!(stage.run_until(PATIENCE, |stage| stage.host.is_idle()), "a report never ended");
    let registrants = stage.host.registrants.take().expect("a served namespace gives its report");
    let registered = stage.setup.namespaces.borrow_mut().get(nsid).registered;
    assert!(registrants > 0 || !registered, "reservations were forgotten");
}

fn confirm(stage: &mut Stage, nsid: u32) {
    let (process, outcome) =
        (stage.serving().expect("it has started"), Rc::new(RefCell::new(None)));
    let own = outcome.clone();
    process
        .engine
        .clone()
        .executor
        .spawn(async move { drop(own.replace(operator::confirm(process, nsid).await)) });
    assert!(stage.run_until(PATIENCE, |_| outcome.borrow().is_some()), "`confirm` never ended");
    if let Some(Err(error)) = outcome.take() {
        panic!("`confirm` fails, though nothing is wrong: {}", error.summary());
    }
}
