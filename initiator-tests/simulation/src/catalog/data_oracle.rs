//! What hosts were promised of each store. It knows what hosts hear and what the disks hold, and
//! nothing of the catalog.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use controller::StoreId;

use super::computer::Computer;
use super::folder::STATE;
use super::names::Inode;
use super::recall::{Death, Recall};

/// The blocks that hosts use, at the start of each namespace.
pub const USED_BLOCKS: usize = 4;
/// The manual gives a second for an accident that raises no event.
const WINDOW: Duration = Duration::from_millis(1200);
/// And three for a sync that has stalled to be written down.
const SYNC_WINDOW: Duration = Duration::from_millis(3200);
const WRITE_FAULT: u16 = 0x280;

/// For each block, the least number that it may hold.
type Floors = [u64; USED_BLOCKS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Read { block: usize },
    Write { block: usize, value: u64, fua: bool },
    Flush,
}

#[derive(Clone, Copy, Default)]
struct Ledger {
    /// Changes when promises are let go, so that commands from before make none.
    epoch: u64,
    readable: Floors,
    /// To be made durable by a flush that succeeds.
    owed: Floors,
    /// A host heard that a sync had failed, on this namespace.
    failure: Option<(Recall, u32)>,
}

/// What held when a command was sent.
pub struct Sent {
    pub store: StoreId,
    /// A FUA write to its namespace was unanswered at some time while it was.
    pub beside_fua: bool,
    inode: Inode,
    nsid: u32,
    at: Duration,
    ledger: Ledger,
}

#[derive(Default)]
pub struct DataOracle {
    ledgers: BTreeMap<Inode, Ledger>,
}

impl DataOracle {
    pub fn send(&mut self, computer: &Computer, nsid: u32, store: StoreId) -> Sent {
        let inode = computer.disks.handles[&store].inode;
        Sent {
            store,
            beside_fua: false,
            inode,
            nsid,
            at: computer.now,
            ledger: *self.ledgers.entry(inode).or_default(),
        }
    }

    /// For a command whose namespace had the same open store from first to last.
    pub fn answer(
        &mut self,
        computer: &mut Computer,
        sent: &Sent,
        request: Request,
        outcome: Result<u64, u16>,
    ) {
        let durable = matches!(request, Request::Flush | Request::Write { fua: true, .. });
        if outcome.is_ok() {
            check_in_place(computer, sent, durable);
        }
        let ledger = self.ledgers.entry(sent.inode).or_default();
        if ledger.epoch != sent.ledger.epoch {
            return;
        }
        if durable {
            check_failure_is_remembered(computer, sent, outcome.is_ok());
        }
        match (request, outcome) {
            // A restored copy fails for its namespace's sake, which says nothing of the copy.
            (_, Err(WRITE_FAULT))
                if durable && computer.disks.files[sent.inode].has_failed_a_sync =>
            {
                ledger.failure.get_or_insert((Recall::at_once(computer.now), sent.nsid));
            }
            (_, Err(_)) => {}
            (Request::Read { block }, Ok(value)) => {
                assert!(
                    value >= sent.ledger.readable[block],
                    "a read returned old data as success"
                );
                let held = computer.disks.files[sent.inode].blocks.get(block);
                assert!(
                    held.is_some_and(|held| value <= held.cached),
                    "a read returned another block's data"
                );
            }
            (Request::Write { block, value, fua }, Ok(_)) => {
                (ledger.readable[block], ledger.owed[block]) = (value, value);
                let mut floors = Floors::default();
                floors[block] = if fua { value } else { 0 };
                check_durable(computer, sent.inode, floors, "a FUA write");
            }
            // The manual's limit: the disk reported that failure to the other command alone.
            (Request::Flush, Ok(_))
                if sent.beside_fua && computer.disks.handles[&sent.store].has_failed_a_fua_sync => {
            }
            (Request::Flush, Ok(_)) => {
                check_durable(computer, sent.inode, sent.ledger.owed, "a flush");
                computer.count("a flush succeeds");
            }
        }
    }

    /// Its contents are no longer the target's doing.
    pub fn truncated(&mut self, inode: Inode) {
        self.ledgers.entry(inode).and_modify(|ledger| {
            *ledger =
                Ledger { epoch: ledger.epoch + 1, failure: ledger.failure, ..Ledger::default() }
        });
    }

    /// The operator accepts it as it is.
    pub fn confirmed(&mut self, inode: Inode) {
        let ledger = self.ledgers.entry(inode).or_default();
        (ledger.epoch, ledger.owed, ledger.failure) = (ledger.epoch + 1, Floors::default(), None);
    }

    /// What the disk had cached is gone. A later flush must still not call that durable.
    pub fn lose_cache(&mut self, computer: &Computer, disk: usize) {
        for (&inode, ledger) in &mut self.ledgers {
            let file = &computer.disks.files[inode];
            if file.disk == disk {
                ledger.epoch += 1;
                for (index, floor) in ledger.readable.iter_mut().enumerate() {
                    *floor = file.blocks.get(index).map_or(0, |block| block.cached.min(*floor));
                }
            }
        }
    }

    pub fn settle(&mut self, now: Duration) {
        let failures = self.ledgers.values_mut().filter_map(|ledger| ledger.failure.as_mut());
        failures.for_each(|(recall, _)| recall.settle(now));
    }

    /// `flushed` are those that the stop answered for. A disk is healthy if it has not stalled
    /// since `began`.
    pub fn check_stop(&self, computer: &mut Computer, began: Duration, flushed: &[StoreId]) {
        let stalled = |disk: usize| computer.disks.disks[disk].stalled_until > began;
        let mut beside_stall = false;
        for (id, handle) in computer.disks.handles.iter().filter(|(_, handle)| !handle.dead) {
            let Some(ledger) = self.ledgers.get(&handle.inode) else { continue };
            let file = &computer.disks.files[handle.inode];
            if stalled(file.disk) {
                beside_stall = true;
            } else if !handle.damage_reported {
                let mut blocks = file.blocks.iter().zip(ledger.owed);
                let left = blocks.any(|(block, owed)| block.dirty && block.durable < owed);
                assert!(!left, "a stop did not flush a healthy store");
            }
            if flushed.contains(id) && !handle.damage_reported {
                check_durable(computer, handle.inode, ledger.owed, "a stop");
            }
        }
        if beside_stall {
            computer.count("a stop meets a stalled store");
        }
    }

    /// A process that dies may take with it the only report of a failure.
    pub fn died(&mut self, death: Death, now: Duration) {
        for ledger in self.ledgers.values_mut() {
            ledger.epoch += 1;
            ledger.owed = Floors::default();
            ledger.failure =
                ledger.failure.and_then(|(own, nsid)| Some((own.after(death, now)?, nsid)));
        }
    }
}

/// For a process that is about to end.
pub fn check_stalled_syncs(computer: &mut Computer) {
    for (id, began) in std::mem::take(&mut computer.syncs) {
        let Some(inode) = computer.disks.handles.get(&id).map(|own| own.inode) else { continue };
        let disk = &computer.disks.disks[computer.disks.files[inode].disk];
        if computer.now < began.max(disk.stalled_since) + SYNC_WINDOW {
            continue;
        }
        let (folder, key) = (&computer.folder, format!("\"inode\":[{inode},0]"));
        let list = folder.read(&Path::new(STATE).join("faults.0.json")).unwrap_or_default();
        let list = String::from_utf8_lossy(folder.note.as_deref().unwrap_or(list));
        assert!(list.contains(&key), "a stalled sync was not written down");
        computer.count("a stalled sync outlasts the process");
    }
}

fn check_in_place(computer: &Computer, sent: &Sent, durable: bool) {
    let handle = &computer.disks.handles[&sent.store];
    let Some((since, damage)) = handle.damaged_at.zip(computer.disks.damage(handle)) else {
        return;
    };
    let responsive_since = since.max(computer.end_of(computer.wait_for(sent.store)));
    assert!(!durable || sent.at <= since, "a store that was {damage} called a write durable");
    assert!(
        sent.at.saturating_sub(responsive_since) <= WINDOW,
        "a store that was {damage} is served on"
    );
}

fn check_failure_is_remembered(computer: &mut Computer, sent: &Sent, succeeded: bool) {
    let Some((recall, nsid)) = sent.ledger.failure else { return };
    let when = match (nsid == sent.nsid, recall.outlived) {
        (false, _) => "a failed sync under another ID",
        (true, true) => "a failed sync after a restart",
        (true, false) => "a failed sync",
    };
    assert!(!succeeded, "the target forgot {when}");
    computer.count(when);
}

fn check_durable(computer: &Computer, inode: Inode, floors: Floors, what: &str) {
    let file = &computer.disks.files[inode];
    let names = &computer.disks.disks[file.disk].names;
    let named = names.present.iter().all(|(path, &own)| own != inode || names.is_durable(path));
    for (index, floor) in floors.into_iter().enumerate().filter(|&(_, floor)| floor > 0) {
        let block = file.blocks.get(index).filter(|_| named && index < file.durable_blocks);
        assert!(
            block.is_some_and(|block| block.durable >= floor),
            "{what} succeeded, but its data would not survive a power cut"
        );
    }
}
