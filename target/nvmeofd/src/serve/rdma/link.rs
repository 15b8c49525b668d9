//! One connection's calls to the device and the connection manager. Only crews make them.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use controller::QueueId;
use engine::VerbsPort;
use nvme::rdma::{Accept, Reject, RejectStatus};
use verbs::{Id, QueuePair};
use zerocopy::IntoBytes;

use super::request::{Receives, Terms};

/// Its calls may come in any order, from any thread. The last copy to go destroys the ID.
#[derive(Clone)]
pub struct Link(Arc<Mutex<(Id, State)>>);

#[derive(Clone, Copy)]
enum State {
    Requested,
    Prepared { qp_number: u32 },
    Accepted,
    Ended,
}

impl Link {
    pub fn new(id: Id) -> Self {
        Self(Arc::new(Mutex::new((id, State::Requested))))
    }

    /// `None` if the connection has ended first.
    pub fn make_pair(
        &self,
        port: &VerbsPort,
        queue: QueueId,
        terms: Terms,
    ) -> io::Result<Option<QueuePair>> {
        let (id, state @ State::Requested) = &mut *self.lock() else { return Ok(None) };
        let mut qp = match terms.receives {
            Receives::Commands(count) => {
                port.create_command_qp((queue, terms.qid), terms.send_entries, count)?
            }
            _ => port.create_qp(queue, terms.send_entries, terms.pool_receives())?,
        };
        id.prepare(&qp, terms.max_reads, false, terms.tos)?;
        qp.replenish()?;
        *state = State::Prepared { qp_number: qp.number() };
        Ok(Some(qp))
    }

    pub fn accept(&self, terms: Terms) -> io::Result<()> {
        let (id, state) = &mut *self.lock();
        let State::Prepared { qp_number } = *state else { return Ok(()) };
        let data = Accept { crqsize: terms.entries.into(), ..Accept::default() };
        *state = State::Accepted;
        id.accept(qp_number, terms.shares_receives(), terms.max_reads, data.as_bytes())
    }

    pub fn hang_up(&self) {
        let (id, state) = &mut *self.lock();
        // Either fails if the host has gone already.
        let _ = match std::mem::replace(state, State::Ended) {
            State::Accepted => id.disconnect(),
            State::Ended => Ok(()),
            _ => id.reject(Reject::from(RejectStatus::NO_RESOURCES).as_bytes()),
        };
    }

    fn lock(&self) -> MutexGuard<'_, (Id, State)> {
        self.0.lock().expect("its calls do not panic")
    }
}
