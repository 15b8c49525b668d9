//! What a call needs of the group before it may touch a pool that the group shares.
//!
//! It takes the group's turn on each name, and reads what others have changed. If it works on a
//! volume's blocks it also makes this target the owner, so that the rest is as it is outside a group.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use group::Want;
use group::timing::SILENCE;
use nvme::Nqn;

use super::desk::{Desk, TURN_PATIENCE};
use super::model::Volume;
use super::pool::Pool;
use super::refusal::{Code, Refusal, Result};
use super::world::Front;
use crate::membership::standing::{Call, standing_by};

/// Long enough for a target that has just died to be fenced.
const GROUP_PATIENCE: Duration = SILENCE.saturating_mul(2);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Need {
    #[default]
    Record,
    /// And every target must have it in force before the call succeeds.
    Fencing,
    /// Nobody else may have it open.
    Seat,
    OpenStore,
    /// The same, also if it is only about to enter a pool of the group's.
    Moving,
}

#[derive(Default)]
pub struct Scope<'a> {
    pub volumes: Vec<(&'a str, Need)>,
    pub snapshot: Option<&'a str>,
    /// The one that something is to go to.
    pub pool: Option<&'a str>,
    pub subsystem: Option<&'a str>,
}

pub fn volume_turn(name: &str) -> String {
    format!("volume/{name}")
}

pub fn snapshot_turn(name: &str) -> String {
    format!("snapshot/{name}")
}

pub fn want(volume: &Volume, pool: &Pool) -> Want {
    let mut want = Want::default();
    (want.subsystem, want.pool) = (volume.nqn.to_string(), Some(pool.place()));
    want
}

impl<'a> Scope<'a> {
    pub fn of(volume: &'a str, need: Need) -> Self {
        Self { volumes: vec![(volume, need)], ..Self::default() }
    }

    pub async fn run<W: Front, T>(
        &self,
        desk: &Desk<W>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(names) = self.turns(desk) else { return work.await };
        let call = enter(desk, names.clone(), TURN_PATIENCE).await?;
        if self.turns(desk).is_some_and(|now| !now.is_subset(&names)) {
            return Err(Code::Busy
                .because("another target has just changed what this call names", "try again"));
        }
        self.take_seats(desk, &call).await?;
        let done = work.await?;
        drop(call);
        match await_others(desk).await {
            Err(refusal) if self.volumes.iter().any(|own| own.1 == Need::Fencing) => Err(refusal),
            _ => Ok(done),
        }
    }

    fn destination<W: Front>(&self, desk: &Desk<W>) -> Option<Rc<Pool>> {
        desk.register.borrow().pool(self.pool?).ok().filter(|own| own.is_grouped())
    }

    /// `None` if it concerns no pool of the group's.
    fn turns<W: Front>(&self, desk: &Desk<W>) -> Option<BTreeSet<String>> {
        let (mut names, mut is_grouped) = (BTreeSet::new(), self.destination(desk).is_some());
        let subsystem_turn = |nqn: &str| format!("subsystem/{nqn}");
        names.extend(self.subsystem.map(subsystem_turn));
        for &(name, need) in &self.volumes {
            let found = desk.volume(name).ok();
            is_grouped |= found.as_ref().is_some_and(|own| own.1.is_grouped());
            names.insert(volume_turn(found.as_ref().map_or(name, |own| &own.0.name)));
            // A host has one pair of keys in a subsystem.
            let shares = |own: &Rc<Volume>| {
                !own.has_own_subsystem() && matches!(need, Need::Record | Need::Fencing)
            };
            names.extend(
                found.map(|own| own.0).filter(shares).map(|own| subsystem_turn(own.nqn.as_str())),
            );
        }
        if let Some(name) = self.snapshot {
            let found = desk.register.borrow().snapshot(name).ok();
            is_grouped |= found.as_ref().is_some_and(|own| own.1.is_grouped());
            names.insert(snapshot_turn(found.as_ref().map_or(name, |own| &own.0.name)));
        }
        is_grouped.then_some(names)
    }

    async fn take_seats<W: Front>(&self, desk: &Desk<W>, call: &Call) -> Result<()> {
        let mut taken = Vec::new();
        for &(name, need) in
            self.volumes.iter().filter(|own| !matches!(own.1, Need::Record | Need::Fencing))
        {
            let Ok((volume, pool)) = desk.volume(name) else { continue };
            let destination = self.destination(desk).filter(|_| need == Need::Moving);
            let Some(pool) = Some(pool).filter(|own| own.is_grouped()).or(destination) else {
                continue;
            };
            if need != Need::Seat {
                check_reach(desk, &volume)?;
            }
            call.claim(volume.uuid, want(&volume, &pool));
            taken.push((volume, need));
        }
        for (volume, need) in taken {
            let (common, uuid) = (&desk.common, volume.uuid);
            let is_tried = || {
                let book = common.book.borrow();
                book.entries
                    .get(&uuid)
                    .and_then(|own| own.failed())
                    .is_none_or(|own| own.problem != standing_by())
            };
            let is_ready = || common.standing.holds(uuid) && (need == Need::Seat || is_tried());
            if !common.until(GROUP_PATIENCE, is_ready).await {
                let cause =
                    format!("the volume `{}` has not come over from its owner", volume.name);
                return Err(Code::Unavailable.because(cause, "check `ceph status`, and try again"));
            }
        }
        Ok(())
    }
}

/// Returns once this target has the names, and knows their records.
pub async fn enter<W: Front>(
    desk: &Desk<W>,
    names: BTreeSet<String>,
    patience: Duration,
) -> Result<Call> {
    let (common, standing) = (&desk.common, &desk.common.standing);
    let may_write = || standing.may_write(desk.now());
    let check = |is_done: bool| match (may_write(), is_done) {
        (false, _) => Err(Refusal::out_of_touch()),
        (_, false) => Err(Code::Busy.because(
            "a call through another target of the group is at work on that",
            "try again when it has ended; a move is changed through the target that makes it",
        )),
        _ => Ok(()),
    };
    check(true)?;
    let call = standing.begin_call(names);
    check(common.until(patience, || call.is_granted() || !may_write()).await)?;
    let changes = standing.member().map_or(0, |own| own.roster().changes);
    let is_current = || standing.member().is_none_or(|own| own.applied() >= changes);
    check(common.until(GROUP_PATIENCE, is_current).await)?;
    call.begin_work();
    Ok(call)
}

/// Ends once every target has what this one's calls have changed.
async fn await_others<W: Front>(desk: &Desk<W>) -> Result<()> {
    let standing = &desk.common.standing;
    let (announcements, mut changes, mut laggard) = (standing.announcements(), None, None);
    let is_everywhere = || {
        let Some(member) = standing.member().filter(|own| own.announced() >= announcements) else {
            return false;
        };
        laggard = member.laggard(*changes.get_or_insert(member.roster().changes)).map(String::from);
        laggard.is_none()
    };
    if desk.common.until(GROUP_PATIENCE, is_everywhere).await {
        return Ok(());
    }
    let late = |name| {
        let cause =
            format!("the change is stored, but the target `{name}` does not have it in force yet");
        Code::Unavailable.because(cause, "check that target, and call again")
    };
    Err(laggard.map_or_else(Refusal::out_of_touch, late))
}

/// Ends once some target has opened a new volume, or after a while.
pub async fn await_owner<W: Front>(desk: &Desk<W>, volume: &Volume) {
    let is_open = || {
        desk.common.standing.roster().seats.get(&volume.uuid).is_some_and(|own| own.size.is_some())
    };
    if desk.current(volume).is_ok_and(|own| own.1.is_grouped()) {
        desk.common.until(crate::workers::ANSWER_TIME, is_open).await;
    }
}

/// Its hosts would wait for as long as the call takes.
fn check_reach<W: Front>(desk: &Desk<W>, volume: &Volume) -> Result<()> {
    let (standing, roster) = (&desk.common.standing, desk.common.standing.roster());
    let Some(owner) = roster.owner(volume.uuid).filter(|_| !standing.holds(volume.uuid)) else {
        return Ok(());
    };
    let here = desk.common.world.hosts_using(&volume.nqn, volume.id());
    let is_cut_off = |host: &&Nqn| {
        owner.has_guest(volume.nqn.as_str(), host.as_str())
            && (standing.is_draining() || !here.contains(host))
    };
    let Some(host) = volume.hosts.iter().map(|own| &own.nqn).find(is_cut_off) else {
        return Ok(());
    };
    let cause = format!(
        "this target must own the volume `{}` for that, and {host} has no path to it",
        volume.name
    );
    Err(Code::Conflict.because(cause, format!("make the call through `{}`", owner.name)))
}
