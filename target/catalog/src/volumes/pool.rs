//! What is known of one pool.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use config::format_size;
use tokio::sync::Notify;
use uuid::Uuid;

use super::folder::{PoolFolder, Record, Rubbish};
use super::refusal::{Code, Refusal, Result};
use crate::patience::STALL_CURE;
use crate::workers::ANSWER_TIME;

/// Each takes one thread at most, so this bounds what a stalled pool can take.
const MAX_CALLS: usize = 256;

pub struct Pool {
    pub settings: RefCell<config::Pool>,
    pub folder: PoolFolder,
    /// Set once its records have been read.
    pub uuid: Cell<Option<Uuid>>,
    pub problem: RefCell<Option<Refusal>>,
    /// When its keeper put a question that is still out.
    pub asked: Cell<Option<Duration>>,
    /// Its keeper has been once through its work.
    pub tended: Cell<bool>,
    /// A reload is removing it, or has.
    pub leaving: Cell<bool>,
    /// The size of its file system, and the bytes that are free.
    pub room: Cell<(u64, u64)>,
    pub reflinks: Cell<Option<bool>>,
    pub promised_bytes: Cell<u64>,
    pub volumes: Cell<usize>,
    pub snapshots: Cell<usize>,
    pub calls: Cell<usize>,
    /// Records that cannot be used.
    pub damaged: RefCell<BTreeMap<Uuid, Refusal>>,
    pub claim: RefCell<Option<Claim>>,
    /// The halves of moves that were cut short.
    pub unsettled: RefCell<BTreeMap<Uuid, Record>>,
    pub rubbish: RefCell<Vec<Rubbish>>,
    /// For a group's: its records have been read once, and this target would hear of a change.
    pub is_followed: Cell<bool>,
    pub is_in_touch: Cell<bool>,
    /// Ends its keeper's pause.
    pub wake: Notify,
}

/// What a pool has said of itself, for the others to find out whether they are its copies.
pub struct Claim {
    pub uuid: Uuid,
    /// The state folder knows its path.
    pub is_seen: bool,
    /// Those of which it has a record that is not in the register.
    pub volumes: BTreeSet<Uuid>,
}

/// A call at work in a pool.
pub struct Visit {
    pub pool: Rc<Pool>,
    pub uuid: Uuid,
}

/// Bytes that count against a pool's overcommitment until this is dropped.
pub struct Promise {
    pub pool: Rc<Pool>,
    bytes: u64,
}

impl Pool {
    pub fn new(settings: config::Pool, folder: PoolFolder) -> Rc<Self> {
        let (uuid, problem, asked, tended, leaving, room, reflinks) = Default::default();
        let (promised_bytes, volumes, snapshots, calls, damaged, claim, unsettled, rubbish) =
            Default::default();
        Rc::new(Self {
            settings: settings.into(),
            folder,
            uuid,
            problem,
            asked,
            tended,
            leaving,
            room,
            reflinks,
            promised_bytes,
            volumes,
            snapshots,
            calls,
            damaged,
            claim,
            unsettled,
            rubbish,
            is_followed: false.into(),
            is_in_touch: false.into(),
            wake: Notify::new(),
        })
    }

    pub fn name(&self) -> String {
        self.settings.borrow().name.clone()
    }

    pub fn is_grouped(&self) -> bool {
        self.settings.borrow().grouped
    }

    /// By which the targets of a group know it.
    pub fn place(&self) -> String {
        self.folder.path.display().to_string()
    }

    fn is_read(&self) -> bool {
        self.uuid.get().is_some()
            && (!self.is_grouped() || self.is_followed.get() && self.is_in_touch.get())
    }

    /// Whether all that it holds is known.
    pub fn is_known(&self) -> bool {
        self.is_read() && self.damaged.borrow().is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.volumes.get() + self.snapshots.get() + self.calls.get() == 0
            && self.unsettled.borrow().is_empty()
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        self.asked.get().is_some_and(|asked| asked + ANSWER_TIME <= now)
    }

    /// Why it takes no calls.
    pub fn obstacle(&self, now: Duration) -> Option<Refusal> {
        let refuse = |how, cure| {
            Code::Unavailable.because(format!("the pool `{}` {how}", self.name()), cure)
        };
        let stalled = self.is_stalled(now).then(|| refuse("does not answer", STALL_CURE));
        let unread = || match self.is_grouped() && !self.is_in_touch.get() {
            true => Some(Refusal::out_of_touch()),
            false => (!self.is_read()).then(|| refuse("is being read", "try again")),
        };
        let leaving = || self.leaving.get().then(|| refuse("is being removed", "choose another"));
        stalled.or_else(|| self.problem.borrow().clone()).or_else(unread).or_else(leaving)
    }

    pub fn visit(self: &Rc<Self>, now: Duration) -> Result<Visit> {
        self.obstacle(now).map_or(Ok(()), Err)?;
        if self.calls.get() >= MAX_CALLS {
            let cause = format!("the pool `{}` has {MAX_CALLS} calls under way", self.name());
            return Err(Code::Busy.because(cause, "try again when some have ended"));
        }
        self.calls.set(self.calls.get() + 1);
        Ok(Visit { pool: self.clone(), uuid: self.uuid.get().expect("it has been read") })
    }

    pub fn limit_bytes(&self) -> u64 {
        (self.room.get().0 as f64 * self.settings.borrow().overcommit) as u64
    }

    pub fn promise(self: &Rc<Self>, bytes: u64) -> Result<Promise> {
        let left = self.limit_bytes().saturating_sub(self.promised_bytes.get());
        // A pool that does not tell its size sets no limit.
        if bytes <= left || self.room.get().0 == 0 {
            return Ok(self.owe(bytes));
        }
        let (name, left) = (self.name(), format_size(left));
        let cause = format!("the pool `{name}` can promise only {left} more");
        Err(Code::NoRoom.because(cause, "delete a volume, or raise its `overcommit` and reload"))
    }

    /// For a volume that exists, whatever the limit.
    pub fn owe(self: &Rc<Self>, bytes: u64) -> Promise {
        self.promised_bytes.set(self.promised_bytes.get().wrapping_add(bytes));
        Promise { pool: self.clone(), bytes }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.pool.calls.set(self.pool.calls.get() - 1);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.pool.promised_bytes.set(self.pool.promised_bytes.get().wrapping_sub(self.bytes));
    }
}
