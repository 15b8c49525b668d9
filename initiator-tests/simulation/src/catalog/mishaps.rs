//! What the host, the operator and the hardware may do next.

use std::path::{Path, PathBuf};
use std::time::Duration;

use catalog::Occasion;
use fastrand::Rng;

use super::data_oracle::{Request, USED_BLOCKS};
use super::disks::{LOCKED, disk_of};
use super::operator;
use super::recall::Death;
use super::setup::Wishes;
use super::stage::{Phase, Stage};

const NSIDS: std::ops::RangeInclusive<u32> = 1..=3;
/// Those that things happen to.
const DISKS: usize = 2;
const FOR_EVER: Duration = Duration::from_secs(1 << 30);

pub type Mishap = fn(&mut Stage);

/// Some of the kinds, each as often as it is to happen.
pub fn choose(rng: &mut Rng) -> Vec<Mishap> {
    let kinds: [(Mishap, usize); 12] = [
        (reload, 6),
        (confirm, 2),
        (Stage::stop, 1),
        (|stage| stage.die(Death::Kill), 1),
        (|stage| stage.die(Death::PowerCut), 1),
        (move_file, 2),
        (truncate, 1),
        (unplug, 2),
        (stall, 2),
        (fail_syncs, 2),
        (trouble_folder, 3),
        (register, 1),
    ];
    let mut chosen: Vec<Mishap> = vec![use_namespaces; 3];
    for (mishap, weight) in kinds {
        chosen.extend(vec![mishap; weight * [0, 1, 1, 2][rng.usize(..4)]]);
    }
    chosen
}

pub fn furnish(stage: &mut Stage) {
    for nsid in NSIDS {
        let path = stage.new_path(nsid as usize % DISKS);
        stage.setup.wishes.borrow_mut().insert(nsid, (path, USED_BLOCKS));
    }
}

pub fn use_namespaces(stage: &mut Stage) {
    let Some(process) = stage.serving() else { return };
    for _ in 0..stage.rng.u32(..5) {
        let (nsid, block) = (stage.rng.u32(NSIDS), stage.rng.usize(..USED_BLOCKS));
        let request = match stage.rng.u32(..8) {
            0..3 => Request::Read { block },
            3 => Request::Flush,
            kind => Request::Write { block, value: stage.number(), fua: kind == 4 },
        };
        stage.host.request(&process, nsid, request);
    }
}

fn register(stage: &mut Stage) {
    stage.serving().inspect(|process| stage.host.register(process, stage.rng.u32(NSIDS)));
}

/// A file that no namespace is configured with, or is served from after a rename.
fn spare_file(stage: &mut Stage, disk: usize) -> Option<PathBuf> {
    let (computer, wishes) = (stage.setup.computer.get(), stage.setup.wishes.borrow());
    let names = computer.disks.disks[disk].names.present.keys();
    let open = NSIDS.filter_map(|nsid| computer.disks.handles.get(&stage.setup.serving(nsid)?));
    let taken: Vec<_> = open
        .filter_map(|handle| handle.name.as_ref())
        .chain(wishes.values().map(|own| &own.0))
        .collect();
    let spare: Vec<_> = names.filter(|name| !taken.contains(name)).collect();
    stage.rng.choice(spare).cloned()
}

/// Changes one namespace, and returns its ID if it was added with a file that was never served.
fn edit(stage: &mut Stage, wishes: &mut Wishes) -> Option<u32> {
    let (nsid, disk) = (stage.rng.u32(NSIDS), stage.rng.usize(..DISKS));
    let spare = spare_file(stage, disk).filter(|_| stage.rng.u32(..3) > 0);
    // A store that cannot be reached is taken for the old one.
    let reachable = !stage.setup.computer.get().disks.disks[disk].unplugged;
    let is_new = spare.is_none() && reachable && !wishes.contains_key(&nsid);
    let path = spare.unwrap_or_else(|| stage.new_path(disk));
    let excused = match (wishes.get_mut(&nsid), stage.rng.u32(..6)) {
        (None, _) => {
            wishes.insert(nsid, (path, USED_BLOCKS));
            !is_new || !stage.setup.namespaces.borrow_mut().is_removed(nsid)
        }
        (Some(_), 0..3) => {
            wishes.remove(&nsid);
            false
        }
        (Some((_, blocks)), 3) => {
            *blocks += 1;
            false
        }
        (Some((own, _)), 4) => {
            *own = path;
            true
        }
        _ => false,
    };
    stage.setup.namespaces.borrow_mut().get(nsid).excused |= excused;
    is_new.then_some(nsid)
}

fn reload(stage: &mut Stage) {
    let (Some(process), phase) = (stage.serving(), stage.phase.clone()) else { return };
    if phase.replace(Phase::Reloading) == Phase::Reloading {
        return;
    }
    let mut wishes = stage.setup.wishes.borrow().clone();
    let new = edit(stage, &mut wishes);
    if stage.rng.u32(..6) == 0 {
        wishes.insert(NSIDS.end() + 1, (LOCKED.into(), USED_BLOCKS));
    }
    let occasion = if stage.rng.bool() { Occasion::Reload } else { Occasion::ForcedReload };
    process.engine.clone().executor.spawn(async move {
        operator::reload(process, wishes, occasion, new).await;
        if phase.get() == Phase::Reloading {
            phase.set(Phase::Serving);
        }
    });
}

fn confirm(stage: &mut Stage) {
    let (Some(process), nsid) = (stage.serving(), stage.rng.u32(NSIDS)) else { return };
    let setup = stage.setup.clone();
    process.engine.clone().executor.spawn(async move {
        if !setup.namespaces.borrow_mut().get(nsid).confirming {
            operator::confirm(process, nsid).await;
        }
    });
}

/// The path of a namespace whose disk is there.
fn victim(stage: &mut Stage) -> Option<PathBuf> {
    let path = stage.setup.wishes.borrow().get(&stage.rng.u32(NSIDS))?.0.clone();
    Some(path).filter(|path| !stage.setup.computer.get().disks.disk(path).unplugged)
}

/// The operator has changed what is at these paths, and has synced that.
fn after_accident(stage: &mut Stage, paths: &[&Path]) {
    trace!("an accident to {paths:?}");
    let (setup, computer) = (&stage.setup, &mut *stage.setup.computer.get());
    setup.accidents.set(setup.accidents.get() + 1);
    for path in paths {
        computer.disks.disk(path).names.sync_name(path);
        if let Some(inode) = computer.disks.find(path) {
            computer.disks.files[inode].durable_blocks = computer.disks.files[inode].blocks.len();
        }
    }
    computer.disks.date_damage(computer.now);
    // A reload that is under way may yet put back other wishes.
    let wishes = setup.wishes.borrow();
    for nsid in NSIDS {
        let hit = wishes.get(&nsid).is_none_or(|own| paths.contains(&&*own.0));
        let open = setup.serving(nsid).and_then(|store| computer.disks.handles.get(&store));
        let damaged = open.is_some_and(|handle| handle.damaged_at.is_some());
        setup.namespaces.borrow_mut().get(nsid).excused |= hit || damaged;
    }
    // Some accidents raise no event.
    if let Some(process) = stage.process.as_ref().filter(|_| stage.rng.bool()) {
        process.catalog.suspect_all();
    }
}

fn move_file(stage: &mut Stage) {
    let Some(path) = victim(stage) else { return };
    let disk = disk_of(&path).expect("it is a store's path");
    let (aside, spare, choice) =
        (stage.new_path(disk), spare_file(stage, disk), stage.rng.u32(..8));
    let mut computer = stage.setup.computer.get();
    let disks = &mut computer.disks;
    let blocks = disks.find(&path).map(|inode| disks.files[inode].blocks.len());
    if blocks.is_some() && choice < 4 {
        disks.rename(&path, &aside, choice == 0);
    }
    match (choice % 4, &spare) {
        (1, Some(spare)) => disks.rename(spare, &path, false),
        (1 | 2, _) => drop(disks.create(&path, blocks.unwrap_or(USED_BLOCKS))),
        _ => drop(disks.unlink(&path)),
    }
    drop(computer);
    let paths: Vec<&Path> = [&path, &aside].into_iter().chain(&spare).map(|own| &**own).collect();
    after_accident(stage, &paths);
}

fn truncate(stage: &mut Stage) {
    let Some(path) = victim(stage) else { return };
    let mut computer = stage.setup.computer.get();
    let Some(inode) = computer.disks.find(&path) else { return };
    let blocks = computer.disks.files[inode].blocks.len();
    computer.disks.resize(inode, stage.rng.usize(..blocks.max(1)));
    if stage.rng.bool() {
        computer.disks.resize(inode, blocks + stage.rng.usize(..2));
    }
    stage.setup.data.borrow_mut().truncated(inode);
    drop(computer);
    after_accident(stage, &[&path]);
}

/// Or plugs in.
fn unplug(stage: &mut Stage) {
    let (setup, disk) = (&stage.setup, stage.rng.usize(..DISKS));
    let computer = &mut *setup.computer.get();
    if std::mem::take(&mut computer.disks.disks[disk].unplugged) || stage.rng.bool() {
        return;
    }
    computer.count("a disk is unplugged");
    computer.disks.disks[disk].unplugged = true;
    computer.disks.cut_power(disk, &mut stage.rng);
    computer.disks.date_damage(computer.now);
    setup.data.borrow_mut().lose_cache(computer, disk);
    setup.accidents.set(setup.accidents.get() + 1);
    setup.namespaces.borrow_mut().excuse_absent();
}

/// Ends one that stands, or begins one.
fn toggle_stall(until: &mut Duration, now: Duration, rng: &mut Rng) {
    let time = [Duration::from_millis(300), Duration::from_secs(7), FOR_EVER][rng.usize(..3)];
    *until = if *until > now { now } else { now + time };
}

fn stall(stage: &mut Stage) {
    let computer = &mut *stage.setup.computer.get();
    let disk = &mut computer.disks.disks[stage.rng.usize(..DISKS)];
    toggle_stall(&mut disk.stalled_until, computer.now, &mut stage.rng);
    disk.stalled_since = computer.now;
    computer.count("a disk stalls");
}

fn fail_syncs(stage: &mut Stage) {
    let mut computer = stage.setup.computer.get();
    let failing = &mut computer.disks.disks[stage.rng.usize(..DISKS)].failing;
    *failing = !*failing && stage.rng.bool();
}

fn trouble_folder(stage: &mut Stage) {
    stage.settle_recall();
    let computer = &mut *stage.setup.computer.get();
    let (folder, sound_since) = (&mut computer.folder, &stage.setup.folder_sound_since);
    match stage.rng.u32(..3) {
        0 => folder.full = !folder.full && stage.rng.bool(),
        1 => {
            toggle_stall(&mut folder.frozen_until, computer.now, &mut stage.rng);
            computer.count("the state folder is frozen");
        }
        _ if folder.failing => {
            folder.failing = false;
            if stage.serving().is_some() {
                sound_since.set(computer.now);
            }
        }
        _ => {
            folder.failing = true;
            sound_since.set(Duration::MAX);
        }
    }
}
