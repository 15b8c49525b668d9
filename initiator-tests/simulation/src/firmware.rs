//! The daemon's crews, which make, fail and destroy queue pairs: late, and in any order.

use controller::{QueueId, Time};
use engine::{Chore, Control, Platform, RdmaQueue};

use crate::nic::Nic;
use crate::world::Shared;

pub enum Call<P: Platform> {
    /// For this reactor.
    Make(QueueId, usize, RdmaQueue<P>),
    Chore(Chore<P::Fabric>),
}

/// Ends one call. Returns whether there was any.
pub fn finish_one<P: Platform<Fabric = Nic>>(
    calls: &mut Vec<Call<P>>,
    control: &mut Control<P>,
    world: &Shared,
) -> bool {
    calls.extend(std::iter::from_fn(|| control.next_chore()).map(Call::Chore));
    if calls.is_empty() {
        return false;
    }
    let chosen = world.borrow_mut().rng.usize(..calls.len());
    let now = Time::from_nanos(world.borrow().now_ns);
    match calls.swap_remove(chosen) {
        Call::Make(queue, reactor, pair) => control.open_rdma(queue, reactor, pair),
        Call::Chore(Chore::Fail(queue, qp)) => {
            qp.fail();
            control.pair_failed(queue, qp, now);
        }
        Call::Chore(Chore::Destroy(queue, qp)) => {
            drop(qp);
            control.pair_destroyed(queue);
        }
        Call::Chore(other) => drop(other),
    }
    true
}
