//! The queues that have yet to connect and authenticate, by the address that they came from.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;

use super::index::Index;
use crate::action::QueueId;

#[derive(Default)]
pub struct Lobby {
    by_address: Index<IpAddr, QueueId>,
    /// For each address, how many queues it has, and the oldest.
    ranking: BTreeSet<(usize, Reverse<QueueId>)>,
    count: usize,
}

impl Lobby {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The oldest queue of the address that has most, so that a flood displaces only itself.
    pub fn first_to_go(&self) -> Option<QueueId> {
        self.ranking.last().map(|&(_, Reverse(oldest))| oldest)
    }

    pub fn enter(&mut self, address: IpAddr, queue: QueueId) {
        self.change(address, |index, address| index.insert(address, queue));
        self.count += 1;
    }

    pub fn leave(&mut self, address: IpAddr, queue: QueueId) {
        let was_here = self.change(address, |index, address| index.remove(&address, queue));
        self.count -= usize::from(was_here);
    }

    fn change<T>(
        &mut self,
        address: IpAddr,
        edit: impl FnOnce(&mut Index<IpAddr, QueueId>, IpAddr) -> T,
    ) -> T {
        let address = address.to_canonical();
        if let Some(rank) = self.rank(address) {
            self.ranking.remove(&rank);
        }
        let result = edit(&mut self.by_address, address);
        self.ranking.extend(self.rank(address));
        result
    }

    fn rank(&self, address: IpAddr) -> Option<(usize, Reverse<QueueId>)> {
        let oldest = self.by_address.get(&address).next()?;
        Some((self.by_address.count(&address), Reverse(oldest)))
    }
}
