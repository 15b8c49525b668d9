//! What every part of the catalog may know of the group. Outside a group it stays empty.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backend::{Problem, ProblemKind};
use group::{Board, Member, Roster, Want};
use tokio::sync::Notify;
use uuid::Uuid;

use super::permit::Permit;

#[derive(Default)]
pub struct Standing {
    /// Neither is borrowed across an await.
    pub(super) member: RefCell<Option<(Member, Arc<dyn Board>)>>,
    /// The last that was seen.
    pub(super) roster: RefCell<Arc<Roster>>,
    /// The seats that are held, and those of which a permit is still out.
    permits: RefCell<BTreeMap<Uuid, Permit>>,
    pub(super) calls: RefCell<BTreeMap<u64, Needs>>,
    last_call: Cell<u64>,
    pub(super) announcements: Cell<u64>,
    pub(super) is_draining: Cell<bool>,
    /// The names that this target's calls have been at work on since this was last emptied.
    touched: RefCell<BTreeSet<String>>,
    pub(super) wake: Arc<Notify>,
}

#[derive(Default)]
pub struct Needs {
    pub names: BTreeSet<String>,
    pub claims: BTreeMap<Uuid, Want>,
    is_at_work: bool,
    /// It began under an earlier client, so others may have had its names since.
    pub is_void: bool,
}

/// A call's hold on names and seats in the group. Dropping it tells the others to read the pools.
pub struct Call(Rc<Standing>, u64);

/// The state of a namespace that another target serves. It is no fault.
pub fn standing_by() -> Problem {
    Problem::new(ProblemKind::Missing, "it is passing between targets of the group", "try again")
}

impl Standing {
    pub fn member(&self) -> Option<Ref<'_, Member>> {
        Ref::filter_map(self.member.borrow(), |own| Some(&own.as_ref()?.0)).ok()
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    pub fn is_in_touch(&self, now: Duration) -> bool {
        self.member().is_some_and(|own| own.has_lease(now))
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.get()
    }

    pub fn holds(&self, uuid: Uuid) -> bool {
        self.permits.borrow().get(&uuid).is_some_and(Permit::is_valid)
    }

    pub fn permit(&self, uuid: Uuid) -> Option<Permit> {
        self.permits.borrow().get(&uuid).filter(|own| own.is_valid()).cloned()
    }

    /// As [`permit`](Self::permit), unless another is out: a note may be on its way.
    pub fn sole_permit(&self, uuid: Uuid) -> Option<Permit> {
        self.permit(uuid).filter(|own| Arc::strong_count(&own.is_held) == 2)
    }

    pub(super) fn permits_out(&self) -> BTreeSet<Uuid> {
        self.permits.borrow().values().filter(|own| is_out(own)).map(|own| own.uuid).collect()
    }

    /// Follows the member. Returns the seats that were lost, and those that were gained.
    pub(super) fn renew_permits(&self) -> (Vec<Uuid>, Vec<Uuid>) {
        let (member, mut permits) = (self.member.borrow(), self.permits.borrow_mut());
        let is_held = |uuid| member.as_ref().is_some_and(|own| own.0.held().contains(uuid));
        let lost =
            permits.iter().filter(|(uuid, own)| !is_held(uuid) && own.is_held.swap(false, Relaxed));
        let lost = lost.map(|own| *own.0).collect();
        permits.retain(|_, own| own.is_valid() || is_out(own));
        let Some((member, board)) = &*member else { return (lost, Vec::new()) };
        let gained: Vec<_> =
            member.held().iter().filter(|own| !permits.contains_key(own)).copied().collect();
        permits.extend(gained.iter().map(|&uuid| {
            (uuid, Permit { uuid, is_held: Arc::new(AtomicBool::new(true)), board: board.clone() })
        }));
        (lost, gained)
    }

    /// Why a namespace of the group that is not held here is served nowhere, as far as is known.
    pub fn vacancy(&self, uuid: Uuid, now: Duration) -> Option<Problem> {
        let is_vacant =
            self.roster.borrow().seats.get(&uuid).is_some_and(|own| own.owner.is_none());
        let (cause, cure) = match self.is_in_touch(now) {
            false => {
                ("this target is out of touch with its group", "`nvmeofd status` gives the cause")
            }
            true if is_vacant => {
                ("no target of the group takes it", "run `nvmeofd drain --undo` on one")
            }
            true => return None,
        };
        Some(Problem::new(ProblemKind::Missing, cause, cure))
    }

    /// Whether the pools' records may be changed, by a call that has its names.
    pub fn may_write(&self, now: Duration) -> bool {
        self.is_in_touch(now) && !self.has_void_calls()
    }

    pub fn has_void_calls(&self) -> bool {
        self.calls.borrow().values().any(|own| own.is_void)
    }

    pub fn begin_call(self: &Rc<Self>, names: BTreeSet<String>) -> Call {
        let number = self.last_call.replace(self.last_call.get() + 1);
        self.calls.borrow_mut().insert(number, Needs { names, ..Needs::default() });
        self.wake.notify_one();
        Call(self.clone(), number)
    }

    pub fn announcements(&self) -> u64 {
        self.announcements.get()
    }

    /// Comes before the pools are read, for [`is_touched`](Self::is_touched).
    pub fn forget_touches(&self) {
        let calls = self.calls.borrow();
        let names = calls.values().filter(|own| own.is_at_work).flat_map(|own| own.names.clone());
        self.touched.replace(names.collect());
    }

    /// What was read of such a name may be older than what this target knows.
    pub fn is_touched(&self, name: &str) -> bool {
        self.touched.borrow().contains(name)
    }

    /// The client that the present member has.
    pub fn term(&self) -> Option<String> {
        self.member.borrow().as_ref().map(|own| own.1.address())
    }

    /// It counts only for the member that asked for it.
    pub fn set_applied(&self, term: Option<String>, changes: u64) {
        if term == self.term() {
            self.member.borrow_mut().iter_mut().for_each(|own| own.0.set_applied(changes));
        }
        self.wake.notify_one();
    }
}

fn is_out(permit: &Permit) -> bool {
    Arc::strong_count(&permit.is_held) > 1
}

impl Call {
    pub fn is_granted(&self) -> bool {
        self.0.member().is_some_and(|own| own.grants(self.1))
    }

    /// It has its names, and knows their records.
    pub fn begin_work(&self) {
        self.change(|needs| {
            needs.is_at_work = true;
            self.0.touched.borrow_mut().extend(needs.names.clone());
        });
    }

    pub fn claim(&self, uuid: Uuid, want: Want) {
        self.change(|needs| _ = needs.claims.insert(uuid, want));
        self.0.wake.notify_one();
    }

    fn change(&self, change: impl FnOnce(&mut Needs)) {
        change(self.0.calls.borrow_mut().get_mut(&self.1).expect("it is there until dropped"));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let was_at_work =
            self.0.calls.borrow_mut().remove(&self.1).is_some_and(|own| own.is_at_work);
        self.0.announcements.set(self.0.announcements.get() + u64::from(was_at_work));
        self.0.wake.notify_one();
    }
}
