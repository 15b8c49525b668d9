//! Which stores to look at each second, for changes that raise no event. Idle ones take turns, so
//! that any number of them costs the same.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use backend::Store;
use controller::StoreId;

use crate::book::Domain;

/// The stores that have their turn in one round.
const STORES: usize = 32;
/// And the domains that those are of, since each takes a thread.
const DOMAINS: usize = 8;

#[derive(Default)]
pub struct Rounds {
    /// Those that may change without an event.
    unheard: BTreeMap<StoreId, Weak<Store>>,
    /// Those that are due in the next round, used or not.
    again: BTreeSet<StoreId>,
    last_domain: u64,
}

impl Rounds {
    /// One that is not heard is due in every round that follows a command.
    pub fn set_heard(&mut self, store: &Arc<Store>, is_heard: bool) {
        match is_heard {
            true => self.unheard.remove(&store.id),
            false => self.unheard.insert(store.id, Arc::downgrade(store)),
        };
    }

    pub fn repeat(&mut self, id: StoreId) {
        self.again.insert(id);
    }

    pub fn remove(&mut self, id: StoreId) {
        self.unheard.remove(&id);
        self.again.remove(&id);
    }

    pub fn next(&mut self, domains: &BTreeMap<u64, Rc<Domain>>) -> BTreeSet<StoreId> {
        let mut due = std::mem::take(&mut self.again);
        let used = self.unheard.values().filter_map(Weak::upgrade).filter(|own| own.take_use());
        due.extend(used.map(|store| store.id));

        let later = domains.range((Excluded(self.last_domain), Unbounded));
        let in_turn = later.chain(domains.range(..=self.last_domain)).map(|(_, domain)| domain);
        let mut chosen: Vec<_> =
            in_turn.filter(|domain| !domain.members.borrow().is_empty()).take(DOMAINS).collect();
        self.last_domain = chosen.last().map_or(0, |domain| domain.number);
        // What a small one leaves of its share goes to the larger.
        chosen.sort_by_key(|domain| domain.members.borrow().len());
        let mut left = STORES;
        for (sharers, domain) in (1..=chosen.len()).rev().zip(chosen) {
            let (members, last) = (domain.members.borrow(), StoreId(domain.last_in_turn.get()));
            let later = members.range((Excluded(last), Unbounded));
            for &id in later.chain(members.range(..=last)).take(left / sharers) {
                domain.last_in_turn.set(id.0);
                due.insert(id);
                left -= 1;
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use controller::io::Kind;

    use super::*;

    /// Domains of these sizes, of whose stores none raises events.
    fn unheard(sizes: &[u64]) -> (Rounds, BTreeMap<u64, Rc<Domain>>, Vec<Arc<Store>>) {
        let (mut rounds, mut domains, mut stores) = (Rounds::default(), BTreeMap::new(), vec![]);
        for (number, &size) in (0..).zip(sizes) {
            let domain = Domain { number, ..Domain::default() };
            for _ in 0..size {
                let store = Arc::new(Store::null(StoreId(stores.len() as u64)));
                domain.members.borrow_mut().insert(store.id);
                rounds.set_heard(&store, false);
                stores.push(store);
            }
            domains.insert(number, domain.into());
        }
        (rounds, domains, stores)
    }

    #[test]
    fn a_few_stores_are_all_due_in_every_round() {
        let (mut rounds, domains, stores) = unheard(&[25, 1, 0, 1, 1, 1, 1, 1, 1]);
        (0..3).for_each(|_| assert_eq!(rounds.next(&domains).len(), stores.len()));
    }

    #[test]
    fn many_idle_stores_take_turns() {
        for (sizes, each) in [(&[8192][..], 32), (&[1; 8192], 8), (&[64; 128], 32)] {
            let ((mut rounds, domains, _stores), mut seen) = (unheard(sizes), BTreeSet::new());
            rounds.unheard.clear();
            for _ in 0..8192 / each {
                let due = rounds.next(&domains);
                assert_eq!(due.len(), each);
                seen.extend(due);
            }
            assert_eq!(seen.len(), 8192);
        }
    }

    #[test]
    fn a_command_makes_an_unheard_store_due_once() {
        let (mut rounds, domains, stores) = unheard(&[1000]);
        rounds.set_heard(&stores[902], true);
        stores[900].note(Kind::Read);
        stores[901].note(Kind::Write);
        stores[902].note(Kind::Write);
        rounds.repeat(StoreId(903));
        let mut next = || Vec::from_iter(rounds.next(&domains).split_off(&StoreId(900)));
        assert_eq!([next(), next()], [[900, 901, 903].map(StoreId).to_vec(), vec![]]);
    }
}
