//! Who holds what on one namespace, and how each command changes that.

use nvme::Status;
use nvme::reservation::{Dword10, Notice, Rtype};

use crate::action::HostId;
use crate::io::Access;
use crate::limits::MAX_REGISTRANTS;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub generation: u32,
    /// Persist Through Power Loss.
    pub ptpl: bool,
    pub registrants: Vec<(HostId, u64)>,
    /// For the All Registrants types, the host is only the one that acquired it.
    pub reservation: Option<(HostId, Rtype)>,
}

/// A command that may change a [`State`], with its current and its new or preempted key.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Register(Dword10, u64, u64),
    Acquire(Dword10, u64, u64),
    Release(Dword10, u64),
    Persist(bool),
}

/// What follows from an [`Operation`].
#[derive(Debug, Default)]
pub struct Outcome {
    pub state: State,
    pub notices: Vec<(HostId, Notice)>,
    /// Hosts whose commands are to be aborted.
    pub aborted: Vec<HostId>,
}

impl State {
    fn key(&self, host: &HostId) -> Option<u64> {
        self.registrants.iter().find(|(own, _)| own == host).map(|&(_, key)| key)
    }

    pub fn holds(&self, host: &HostId) -> bool {
        self.reservation.is_some_and(|(holder, rtype)| {
            if rtype.held_by_all() { self.key(host).is_some() } else { holder == *host }
        })
    }

    pub fn access(&self, host: &HostId) -> Access {
        let Some((_, rtype)) = self.reservation else { return Access::FULL };
        if self.holds(host) || rtype.admits_registrants() && self.key(host).is_some() {
            return Access::FULL;
        }
        let conflict = Access::refused(Status::RESERVATION_CONFLICT);
        if rtype.excludes_reads() { conflict } else { Access { read: Status::SUCCESS, ..conflict } }
    }

    pub fn after(&self, host: HostId, operation: Operation) -> Result<Outcome, Status> {
        let mut outcome = Outcome { state: self.clone(), ..Outcome::default() };
        match operation {
            Operation::Register(dword, crkey, nrkey) => outcome.register(host, dword, crkey, nrkey),
            Operation::Acquire(dword, crkey, prkey) => {
                self.check_key(&host, dword, crkey)?;
                outcome.acquire(host, dword, prkey)
            }
            Operation::Release(dword, crkey) => {
                self.check_key(&host, dword, crkey)?;
                outcome.release(host, dword)
            }
            Operation::Persist(ptpl) => {
                outcome.state.ptpl = ptpl;
                Ok(())
            }
        }?;
        outcome.notices.retain(|(told, _)| *told != host);
        Ok(outcome)
    }

    fn check_key(&self, host: &HostId, dword: Dword10, crkey: u64) -> Result<(), Status> {
        if dword.iekey() {
            return Err(Status::INVALID_FIELD);
        }
        if self.key(host) == Some(crkey) { Ok(()) } else { Err(Status::RESERVATION_CONFLICT) }
    }
}

impl Outcome {
    /// Whether it may take access away. A host that has gone may still have writes at the disk, so
    /// it counts too.
    pub fn fences(&self, old: &State) -> bool {
        let new = &self.state;
        let narrower =
            new.reservation != old.reservation || new.registrants.len() < old.registrants.len();
        !self.aborted.is_empty() || new.reservation.is_some() && narrower
    }

    fn register(
        &mut self,
        host: HostId,
        dword: Dword10,
        crkey: u64,
        nrkey: u64,
    ) -> Result<(), Status> {
        match dword.cptpl() {
            Dword10::CPTPL_KEEP => {}
            Dword10::CPTPL_CLEAR => self.state.ptpl = false,
            Dword10::CPTPL_SET => self.state.ptpl = true,
            _ => return Err(Status::INVALID_FIELD),
        }
        let registrants = &mut self.state.registrants;
        let own = registrants.iter().position(|(own, _)| *own == host);
        let proven = own.filter(|&index| dword.iekey() || registrants[index].1 == crkey);
        match (dword.action(), own, proven) {
            (Dword10::REGISTER, Some(index), _) if registrants[index].1 == nrkey => {}
            // Linux registers with Replace and Ignore Existing Key when it has an old key.
            (Dword10::REPLACE, None, _) if !dword.iekey() => {
                return Err(Status::RESERVATION_CONFLICT);
            }
            (Dword10::REGISTER | Dword10::REPLACE, None, _) => {
                if registrants.len() >= MAX_REGISTRANTS {
                    return Err(Status::INTERNAL_ERROR.permanent());
                }
                registrants.push((host, nrkey));
            }
            (Dword10::REPLACE, _, Some(index)) => registrants[index].1 = nrkey,
            (Dword10::UNREGISTER, _, Some(index)) => {
                registrants.remove(index);
                self.drop_unheld_reservation(host);
            }
            (Dword10::REGISTER..=Dword10::REPLACE, ..) => return Err(Status::RESERVATION_CONFLICT),
            _ => return Err(Status::INVALID_FIELD),
        }
        self.advance();
        Ok(())
    }

    fn drop_unheld_reservation(&mut self, gone: HostId) {
        let Some((holder, rtype)) = self.state.reservation else { return };
        if if rtype.held_by_all() { self.state.registrants.is_empty() } else { holder == gone } {
            self.end_reservation(rtype);
        }
    }

    fn end_reservation(&mut self, rtype: Rtype) {
        self.state.reservation = None;
        if rtype.admits_registrants() {
            self.tell_registrants(Notice::RESERVATION_RELEASED);
        }
    }

    fn acquire(&mut self, host: HostId, dword: Dword10, prkey: u64) -> Result<(), Status> {
        let rtype = Rtype(dword.rtype());
        match (dword.action(), self.state.reservation) {
            _ if !rtype.is_valid() => return Err(Status::INVALID_FIELD),
            (Dword10::ACQUIRE, None) => self.state.reservation = Some((host, rtype)),
            (Dword10::ACQUIRE, Some((_, held))) if held == rtype && self.state.holds(&host) => {}
            (Dword10::ACQUIRE, _) => return Err(Status::RESERVATION_CONFLICT),
            (Dword10::PREEMPT, _) => drop(self.preempt(host, rtype, prkey)?),
            (Dword10::PREEMPT_AND_ABORT, _) => self.aborted = self.preempt(host, rtype, prkey)?,
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(())
    }

    /// Returns the hosts that lost their registration.
    fn preempt(&mut self, host: HostId, rtype: Rtype, prkey: u64) -> Result<Vec<HostId>, Status> {
        let held = self.state.reservation;
        let everyone = held.is_some_and(|(_, held)| held.held_by_all()) && prkey == 0;
        let takes_over = everyone
            || held.is_some_and(|(holder, held)| {
                !held.held_by_all() && self.state.key(&holder) == Some(prkey)
            });
        if !takes_over && held.is_some() && prkey == 0 {
            return Err(Status::INVALID_FIELD);
        }
        if !takes_over && self.state.registrants.iter().all(|&(_, key)| key != prkey) {
            return Err(Status::RESERVATION_CONFLICT);
        }
        let loses = |&mut (own, key): &mut (HostId, u64)| own != host && (everyone || key == prkey);
        let losers: Vec<_> =
            self.state.registrants.extract_if(.., loses).map(|(loser, _)| loser).collect();
        self.notices.extend(losers.iter().map(|&loser| (loser, Notice::REGISTRATION_PREEMPTED)));
        if takes_over {
            self.state.reservation = Some((host, rtype));
            if held.is_some_and(|(_, held)| held != rtype) {
                self.tell_registrants(Notice::RESERVATION_RELEASED);
            }
        }
        self.advance();
        Ok(losers)
    }

    fn release(&mut self, host: HostId, dword: Dword10) -> Result<(), Status> {
        match (dword.action(), self.state.reservation) {
            (Dword10::RELEASE, Some((_, held))) if self.state.holds(&host) => {
                if held != Rtype(dword.rtype()) {
                    return Err(Status::INVALID_FIELD);
                }
                self.end_reservation(held);
            }
            (Dword10::RELEASE, _) => {}
            (Dword10::CLEAR, _) => {
                self.tell_registrants(Notice::RESERVATION_PREEMPTED);
                self.state.registrants.clear();
                self.state.reservation = None;
                self.advance();
            }
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(())
    }

    fn tell_registrants(&mut self, notice: Notice) {
        self.notices.extend(self.state.registrants.iter().map(|&(host, _)| (host, notice)));
    }

    fn advance(&mut self) {
        self.state.generation = self.state.generation.wrapping_add(1);
    }
}
