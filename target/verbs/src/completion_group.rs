//! Completion queues that are made as queue pairs need room, since a full one loses completions.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use crate::domain::Domain;
use crate::queues::Room;
use crate::{CompletionQueue, Fittings, QueuePair, Receives, Trait};

/// A queue of this many takes 64 MiB of locked memory on mlx5, which is enough to ask for at once.
const MAX_FURTHER_ENTRIES: u32 = (1 << 20) - 1;

/// Completion queues with one descriptor. Each is twice as large as the last, if the device allows.
/// They are one thread's: only it may post sends to their pairs, which can share a doorbell.
#[non_exhaustive]
pub struct CompletionGroup {
    queues: Mutex<Vec<Arc<CompletionQueue>>>,
    shared_receives: u32,
    thread: Option<Arc<Domain>>,
}

impl CompletionGroup {
    /// Every queue keeps room for all `shared_receives`, since its pairs may take them all.
    pub fn new(first: &Arc<CompletionQueue>, shared_receives: u32) -> Self {
        let wanted = first.device.traits().has(Trait::ThreadDomains);
        let thread = wanted.then(|| Domain::for_thread(&first.device.context)).flatten();
        Self { queues: Mutex::new(vec![first.clone()]), shared_receives, thread }
    }

    /// As [`QueuePair::new`], on the oldest queue that has room. The caller must poll that one.
    pub fn create_pair(
        &self,
        sends: u32,
        receives: Receives,
        name: u64,
        fittings: Fittings,
    ) -> io::Result<QueuePair> {
        let own_receives = if let Receives::Own(count) = receives { count } else { 0 };
        let room = self.find_room(sends + own_receives)?;
        let (queue, thread) = (room.queue(), self.thread.as_ref());
        let mut pair = QueuePair::fitted(queue, thread, (sends, receives), name, fittings)?;
        pair.room = Some(room);
        Ok(pair)
    }

    fn find_room(&self, entries: u32) -> io::Result<Room> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        let claim = |queue: &Arc<CompletionQueue>| queue.claim(entries, self.shared_receives);
        if let Some(room) = queues.iter().find_map(claim) {
            return Ok(room);
        }
        let last = queues.last().expect("there is a first");
        let most = last.device.limits().max_cqe.min(MAX_FURTHER_ENTRIES);
        let further = last.sibling(last.entries().saturating_mul(2).saturating_add(1).min(most))?;
        let room = claim(&further)
            .ok_or_else(|| io::Error::other("the device's completion queues are too small"))?;
        queues.push(further);
        Ok(room)
    }
}
