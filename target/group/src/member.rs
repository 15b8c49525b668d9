//! One target's part in its group, for the life of one client of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::order::{Answer, Beat, Call, Draft, Order, Outcome};
use crate::papers::Disagreement;
use crate::roster::{Entry, Failover, Roster, SLOTS, Standing};
use crate::sharing::{self, Fate};
use crate::silence::Silences;
use crate::timing::{BLIND, LEASE, PERIOD, STALL};
use crate::turns;
use crate::wishes::Wishes;

/// After each [`next`](Self::next), and before anything else is opened, the target must stop
/// serving what is no longer [`held`](Self::held).
#[derive(Default)]
pub struct Member {
    name: String,
    address: String,
    /// Earlier clients of this target, which are known to serve no more.
    predecessors: BTreeSet<String>,
    /// Its configuration has been accepted before.
    is_returning: bool,
    is_leaving: bool,
    life: Life,
    roster: Arc<Roster>,
    /// Whether a change of ours may have been made that `roster` lacks.
    is_in_doubt: bool,
    silences: Silences,
    beat: Beat,
    applied: u64,
    lease_until: Duration,
    /// When the order on the object began. Fencing waits for monitors, and so runs beside those.
    asked: Option<Duration>,
    is_fencing: bool,
    step: u8,
    look_due: Duration,
    beat_due: Duration,
    fence_due: Duration,
    fenced: BTreeSet<String>,
    fences_learnt: u64,
    /// Since when there has been a fence to learn.
    unaware_since: Option<Duration>,
    /// For each of its seats, the `changes` that it must have applied first.
    seated: BTreeMap<Uuid, u64>,
    held: BTreeSet<Uuid>,
    is_passing: bool,
    granted: BTreeSet<u64>,
    /// The announcements that the roster has, and that the change under way has.
    announced: u64,
    announcing: u64,
    objection: Option<String>,
    failure: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Life {
    #[default]
    Joining,
    Joined(u64),
    Left,
    Ousted,
}

impl Member {
    pub fn new(name: String, address: String, predecessors: BTreeSet<String>) -> Self {
        Self { name, address, predecessors, is_in_doubt: true, ..Self::default() }
    }

    /// For a target that was a member a moment ago, so that a mere difference does not keep it out.
    pub fn returning(self, is_returning: bool) -> Self {
        Self { is_returning, ..self }
    }

    /// For the next client of a target that has been ousted, or fenced.
    pub fn successor(&self, address: String) -> Self {
        let mut predecessors = self.predecessors.clone();
        predecessors.retain(|own| self.roster.members.values().any(|entry| entry.address == *own));
        predecessors.insert(self.address.clone());
        let is_returning = self.is_returning || self.life != Life::Joining;
        Self { is_returning, ..Self::new(self.name.clone(), address, predecessors) }
    }

    /// To be called until it returns `None`, after each outcome and each change of `wishes`, and by
    /// the [`deadline`](Self::deadline).
    pub fn next(&mut self, now: Duration, wishes: impl FnOnce() -> Wishes) -> Option<Order> {
        if !self.has_lease(now) {
            self.held.clear();
        }
        if matches!(self.life, Life::Left | Life::Ousted) {
            return None;
        }
        if let Some(call) = self.next_fence(now) {
            self.is_fencing = true;
            return Some(Order(call));
        }
        if self.asked.is_some() {
            return None;
        }
        // In turn, so that however slow the cluster is, none of the three starves another.
        let (mut wishes, mut call) = (Some(wishes), None);
        for _ in 0..3 {
            self.step = (self.step + 1) % 3;
            call = match self.step {
                0 => self.next_look(now),
                _ if self.is_in_doubt => None,
                1 => self.next_beat(now),
                _ => wishes.take().and_then(|own| self.decide(now, &own())).map(Call::Commit),
            };
            if call.is_some() {
                self.asked = Some(now);
                break;
            }
        }
        call.map(Order)
    }

    pub fn deadline(&self, now: Duration) -> Duration {
        let due = [self.lease_until, self.look_due, self.beat_due];
        due.into_iter().filter(|&own| own > now).fold(now + PERIOD, Duration::min)
    }

    /// Another member has changed something.
    pub fn nudge(&mut self) {
        self.look_due = Duration::ZERO;
    }

    pub fn take_in(&mut self, now: Duration, Outcome(call, answer): Outcome) {
        let made = matches!(answer, Ok(Answer::Made(true)));
        self.failure = answer.as_ref().err().map(ToString::to_string);
        let is_fence = matches!(call, Call::Fence(_) | Call::LearnFences(_));
        if is_fence {
            (self.is_fencing, self.fence_due) = (false, if made { now } else { now + PERIOD });
        }
        // A cluster that can be read but not written, as when it is full, silences everyone.
        if self.number().is_some() && now + LEASE > self.lease_until + BLIND {
            self.silences.forgive(now);
        }
        let began = if is_fence { now } else { self.asked.take().expect("it was asked") };
        match (call, answer) {
            (Call::Fence(address), _) => self.fenced.extend(made.then_some(address)),
            (Call::LearnFences(count), _) if made => self.fences_learnt = count,
            (Call::LearnFences(_), _) => {}
            (_, Ok(Answer::Seen(beats, roster))) => {
                self.silences.take_in(beats, began, now);
                self.see(roster);
            }
            (Call::Beat { new, .. }, _) if made => {
                (self.lease_until, self.beat) = (began + LEASE, new)
            }
            (Call::Commit(draft), _) if made => {
                self.announced = self.announcing;
                self.adopt(draft.roster);
            }
            (_, answer) => {
                self.is_in_doubt = true;
                self.look_due = if answer.is_ok() { now } else { now + PERIOD };
            }
        }
    }

    /// The pools' records are in force here, as they were when the roster had this many `changes`.
    pub fn set_applied(&mut self, changes: u64) {
        self.applied = changes;
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// The `changes` for which the pools' records are to be read now. There are none before this
    /// client knows of every fence: a fenced member's change could still land after the read.
    pub fn changes_to_apply(&self) -> Option<u64> {
        Some(self.roster.changes).filter(|&own| own > self.applied && self.knows_fences())
    }

    /// The namespaces that this target may open.
    pub fn held(&self) -> &BTreeSet<Uuid> {
        &self.held
    }

    /// Whether it has seats that it would give up, were they not busy.
    pub fn is_passing(&self) -> bool {
        self.is_passing
    }

    pub fn has_lease(&self, now: Duration) -> bool {
        now < self.lease_until && self.entry().is_some()
    }

    pub fn has_had_lease(&self) -> bool {
        self.lease_until > Duration::ZERO
    }

    /// Whether this call has its names.
    pub fn grants(&self, call: u64) -> bool {
        self.granted.contains(&call)
    }

    /// How many of the announcements the roster's `changes` cover.
    pub fn announced(&self) -> u64 {
        self.announced
    }

    /// The name of a member that does not have this many `changes` in force.
    pub fn laggard(&self, changes: u64) -> Option<&str> {
        let applied = |number| match self.life == Life::Joined(number) {
            true => self.applied,
            false => self.silences.beat(number).map_or(0, |beat| beat.applied),
        };
        let mut members = self.roster.members.iter();
        Some(&members.find(|&(&number, _)| applied(number) < changes)?.1.name)
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn number(&self) -> Option<u64> {
        if let Life::Joined(number) = self.life { Some(number) } else { None }
    }

    pub fn entry(&self) -> Option<&Entry> {
        self.roster.members.get(&self.number()?)
    }

    /// The others have evicted it, so the target needs a new client and a new member.
    pub fn is_ousted(&self) -> bool {
        self.life == Life::Ousted
    }

    pub fn has_left(&self) -> bool {
        self.life == Life::Left
    }

    /// Why it may not join, or may not put its papers in force.
    pub fn objection(&self) -> Option<&str> {
        self.objection.as_deref()
    }

    /// Of the last order.
    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn knows_fences(&self) -> bool {
        self.fences_learnt >= self.roster.fencings
    }

    fn next_fence(&self, now: Duration) -> Option<Call> {
        if self.is_fencing || now < self.fence_due {
            return None;
        }
        let evicted = self.roster.members.values().filter(|own| own.standing == Standing::Evicted);
        let unfenced = evicted.map(|own| &own.address).find(|own| !self.fenced.contains(*own));
        let fencings = Some(self.roster.fencings).filter(|&own| own > self.fences_learnt);
        unfenced.cloned().map(Call::Fence).or(fencings.map(Call::LearnFences))
    }

    fn next_look(&mut self, now: Duration) -> Option<Call> {
        (now >= self.look_due).then(|| {
            self.look_due = now + PERIOD;
            Call::Look((!self.is_in_doubt).then_some(self.roster.generation))
        })
    }

    fn next_beat(&mut self, now: Duration) -> Option<Call> {
        let is_due = now >= self.beat_due || self.applied != self.beat.applied;
        let number = self.number().filter(|_| is_due)?;
        self.beat_due = now + PERIOD;
        let new = Beat { count: self.beat.count + 1, applied: self.applied };
        Some(Call::Beat { number, old: self.beat, new })
    }

    fn see(&mut self, roster: Option<Box<Roster>>) {
        roster.into_iter().for_each(|own| self.adopt(*own));
        let beat = self.number().and_then(|number| self.silences.beat(number));
        (self.is_in_doubt, self.beat) = (false, beat.unwrap_or(self.beat));
    }

    fn adopt(&mut self, roster: Roster) {
        let own = roster.members.iter().find(|(_, own)| own.address == self.address);
        self.life = match (own, self.life) {
            (Some((&number, own)), _) if own.standing != Standing::Evicted => Life::Joined(number),
            (None, Life::Joining) => Life::Joining,
            (None, _) if self.is_leaving => Life::Left,
            _ => Life::Ousted,
        };
        let seats = roster.seats.iter().filter(|(_, seat)| seat.owner.is_some());
        let seated = seats.filter(|(_, seat)| seat.owner == self.number()).map(|(&uuid, _)| {
            // After a change in doubt, a seat may have been away and come back.
            let before = self.seated.get(&uuid).filter(|_| !self.is_in_doubt);
            (uuid, before.copied().unwrap_or(roster.changes))
        });
        self.seated = seated.collect();
        self.held.retain(|uuid| self.seated.contains_key(uuid));
        self.roster = roster.into();
    }

    /// `None` if the roster is as it should be.
    fn decide(&mut self, now: Duration, wishes: &Wishes) -> Option<Box<Draft>> {
        let mut draft = Draft { roster: Roster::clone(&self.roster), ..Draft::default() };
        self.evict(&mut draft, wishes.date);
        self.is_leaving = wishes.leaving;
        match self.number() {
            Some(me) if wishes.leaving && wishes.busy.is_empty() && wishes.calls.is_empty() => {
                self.held.clear();
                draft.roster.remove(me);
                draft.silenced.push((me, None));
            }
            Some(me) => self.take_part(&mut draft.roster, me, now, wishes),
            None if wishes.leaving => self.life = Life::Left,
            None => self.join(&mut draft, wishes),
        }
        let is_new = draft.roster != *self.roster;
        draft.roster.generation += 1;
        is_new.then(|| draft.into())
    }

    fn evict(&self, Draft { roster, silenced, .. }: &mut Draft, date: u64) {
        let others = self.roster.members.iter().filter(|(_, own)| own.address != self.address);
        for (&number, Entry { name, address, standing, .. }) in others {
            let last_beat = self.silences.overdue(number);
            if *standing == Standing::Evicted && self.fenced.contains(address) {
                let (namespaces, from, by) =
                    (roster.remove(number), name.clone(), self.name.clone());
                roster.fencings += 1;
                roster.last_failover = Some(Failover { from, by, namespaces, date });
            } else if *standing != Standing::Evicted
                && (last_beat.is_some() || self.predecessors.contains(address))
            {
                roster.members.entry(number).and_modify(|own| own.standing = Standing::Evicted);
                silenced.push((number, last_beat));
            }
        }
    }

    fn join(&mut self, Draft { roster, joined, .. }: &mut Draft, wishes: &Wishes) {
        // One that is in the way may be dead, and then it goes in a while.
        let obstacle = self.obstacle(roster, wishes);
        self.objection =
            obstacle.clone().filter(|own| self.silences.is_alive(own.0)).map(|own| own.1);
        let Some(slot) = obstacle.is_none().then(|| roster.take_slot(&self.name)).flatten() else {
            return;
        };
        roster.last_number += 1;
        roster.members.insert(roster.last_number, self.describe(slot, wishes));
        *joined = Some(roster.last_number);
    }

    /// The member that keeps this one out, and why.
    fn obstacle(&self, roster: &Roster, wishes: &Wishes) -> Option<(u64, String)> {
        if let Some((&number, _)) = roster.members.iter().find(|(_, own)| own.name == self.name) {
            return Some((number, format!("another target has the name `{}`", self.name)));
        }
        if roster.members.len() == usize::from(SLOTS) {
            return Some((*roster.members.keys().next()?, format!("it has {SLOTS} targets")));
        }
        // Until it is fenced, one that is evicted may write to an image that has another seat here.
        let verdicts: Vec<_> = (roster.members.iter())
            .map(|(&number, own)| (number, own, wishes.papers.disagreement(&own.papers)))
            .filter(|(_, own, verdict)| {
                own.standing != Standing::Evicted
                    || verdict.as_ref().is_some_and(Disagreement::is_conflict)
            })
            .collect();
        // While a change goes from one to the next, either configuration will do.
        let is_known = self.is_returning || verdicts.iter().any(|own| own.2.is_none());
        verdicts.into_iter().find_map(|(number, other, disagreement)| {
            let words = disagreement.filter(|own| own.is_conflict() || !is_known)?;
            Some((
                number,
                format!("this target disagrees with `{}`: {}", other.name, words.words()),
            ))
        })
    }

    fn describe(&self, slot: u16, wishes: &Wishes) -> Entry {
        let is_draining = wishes.draining || wishes.leaving;
        Entry {
            name: self.name.clone(),
            address: self.address.clone(),
            slot,
            standing: if is_draining { Standing::Draining } else { Standing::Serving },
            is_stalled: false,
            papers: wishes.papers.clone(),
            loaded_pools: wishes.loaded_pools.clone(),
            guests: wishes.guests.clone(),
            claims: wishes.claims.clone(),
        }
    }

    fn take_part(&mut self, roster: &mut Roster, me: u64, now: Duration, wishes: &Wishes) {
        let old = &self.roster.members[&me];
        let mut entry = self.describe(old.slot, wishes);
        self.unaware_since = self.unaware_since.or(Some(now)).filter(|_| !self.knows_fences());
        entry.is_stalled = self.unaware_since.is_some_and(|since| now >= since + STALL);
        let mut others = roster
            .members
            .iter()
            .filter(|&(&number, _)| number != me && entry.papers != old.papers);
        self.objection = others.find_map(|(_, other)| {
            let conflict =
                entry.papers.disagreement(&other.papers).filter(|own| own.is_conflict())?;
            Some(format!("this target disagrees with `{}`: {}", other.name, conflict.words()))
        });
        drop(others);
        if self.objection.is_some() {
            entry.papers = old.papers.clone();
        }
        roster.members.insert(me, entry);

        turns::update(roster, me, &wishes.calls);
        let has_names = |names| turns::has(&self.roster, me, names);
        self.granted =
            wishes.calls.iter().filter(|own| has_names(own.1)).map(|own| *own.0).collect();
        self.announcing = wishes.announcements;
        roster.changes += u64::from(self.announcing > self.announced);

        let fates = sharing::update(roster, me, wishes, self.applied >= roster.changes);
        self.hold(now, &fates);
        self.is_passing = !fates.is_empty() || wishes.leaving;
        for (uuid, fate) in fates.into_iter().filter(|own| !wishes.busy.contains(&own.0)) {
            match fate {
                Fate::Pass(heir) => {
                    _ = roster.seats.entry(uuid).and_modify(|own| own.owner = Some(heir))
                }
                Fate::Remove => _ = roster.seats.remove(&uuid),
            }
        }
        if wishes.leaving {
            self.held.retain(|uuid| wishes.claims.contains(uuid));
        }
    }

    /// A new seat counts once this client knows of every fence, and has the volume's last record.
    fn hold(&mut self, now: Duration, fates: &BTreeMap<Uuid, Fate>) {
        let is_ready = |uuid, changes| {
            self.knows_fences()
                && (self.roster.seats[uuid].pool.is_none() || self.applied >= changes)
        };
        let seated =
            self.seated.iter().filter(|own| self.has_lease(now) && !fates.contains_key(own.0));
        let held =
            seated.filter(|&(uuid, &changes)| self.held.contains(uuid) || is_ready(uuid, changes));
        self.held = held.map(|(&uuid, _)| uuid).collect();
    }
}
