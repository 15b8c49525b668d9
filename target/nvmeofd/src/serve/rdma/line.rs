//! The order in which waiting connection requests get their queue pairs.
//!
//! Linux opens a controller's queues one after another, and sends Connect on none until it has
//! them all. If thousands of hosts took turns, the first queue of each would pass its deadline. So
//! the host that has come furthest goes first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use nvme::Qid;

/// One turn in this many goes to the oldest request, so that high queue IDs starve nobody.
const TURNS_FOR_OLDEST: u64 = 32;

pub struct Line<K, T> {
    by_arrival: BTreeMap<u64, (K, Qid, T)>,
    by_progress: BTreeSet<(Reverse<Qid>, u64)>,
    arrivals: HashMap<K, u64>,
    last_arrival: u64,
    turns: u64,
}

impl<K: Copy + Eq + Hash, T> Line<K, T> {
    pub fn new() -> Self {
        let (by_arrival, by_progress, arrivals) = Default::default();
        Self { by_arrival, by_progress, arrivals, last_arrival: 0, turns: 0 }
    }

    pub fn count(&self) -> usize {
        self.by_arrival.len()
    }

    pub fn join(&mut self, key: K, qid: Qid, request: T) {
        self.last_arrival += 1;
        self.by_arrival.insert(self.last_arrival, (key, qid, request));
        self.by_progress.insert((Reverse(qid), self.last_arrival));
        self.arrivals.insert(key, self.last_arrival);
    }

    pub fn leave(&mut self, key: K) -> Option<T> {
        let arrival = self.arrivals.remove(&key)?;
        let (_, qid, request) = self.by_arrival.remove(&arrival)?;
        self.by_progress.remove(&(Reverse(qid), arrival));
        Some(request)
    }

    pub fn take_next(&mut self) -> Option<T> {
        let (&oldest, &(_, furthest)) =
            self.by_arrival.keys().next().zip(self.by_progress.first())?;
        self.turns += 1;
        let arrival = if self.turns.is_multiple_of(TURNS_FOR_OLDEST) { oldest } else { furthest };
        self.leave(self.by_arrival[&arrival].0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_connect_at_once_each_get_their_queues_close_together() {
        let (mut line, mut began, mut finished) = (Line::new(), HashMap::new(), 0);
        (0..4000).for_each(|host| line.join(host, Qid::ADMIN, (host, 0)));
        for turn in 0.. {
            let Some((host, qid)) = line.take_next() else { break };
            if qid == 1 {
                began.insert(host, turn);
            }
            if qid < 16 {
                line.join(host, Qid(qid + 1), (host, qid + 1));
            } else {
                // Taking turns, it would be 60,000.
                assert!(turn - began[&host] < 1000);
                finished += 1;
            }
        }
        assert_eq!(finished, 4000);
    }

    #[test]
    fn a_stream_of_high_queue_ids_starves_no_admin_queue() {
        let mut line = Line::new();
        line.join(0, Qid::ADMIN, "admin");
        assert!((1..=TURNS_FOR_OLDEST).any(|key| {
            line.join(key, Qid(16), "I/O");
            line.take_next() == Some("admin")
        }));
    }
}
