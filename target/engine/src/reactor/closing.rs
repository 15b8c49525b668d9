//! Ends requests before their time: those of a closed queue or a stalled store.

use nvme::Status;

use crate::message::Report;
use crate::path::index::{QueueIndex, StoreIndex};
use crate::path::queue::Life;
use crate::path::request::State;
use crate::path::stages::Path;
use crate::platform::Platform;

/// The control plane and the hosts hear of a loss only after its writes are fenced.
#[cold]
pub fn close_lost<P: Platform>(path: &mut Path<P>) {
    while let Some((queue, reason)) = path.queues.next_lost() {
        let id = path.queues[queue].id();
        close(path, queue);
        path.outbox.report(Report::Lost(id, reason));
    }
}

/// From now on the queue submits nothing, and other writes wait for those that it has.
pub fn close<P: Platform>(path: &mut Path<P>, queue: QueueIndex) {
    if !path.queues[queue].reach(Life::Closed) {
        return;
    }
    path.queues.mark_dirty(queue);
    let gone = Status::ABORTED_SQ_DELETION;
    path.queues[queue].drop_parked();
    let mut own = Vec::with_capacity(path.queues[queue].most_requests() as usize);
    own.extend(path.requests.of(&path.queues[queue].stock));
    path.fail_early(&own, gone, true);
    for index in own {
        if path.requests[index].state() == State::Forwarded {
            path.reply(index, gone, 0, Vec::new());
        }
    }
    if let Some(first) = path.queues[queue].first_half.take() {
        path.abort(first, gone);
    }
    while let Some(index) = path.queues[queue].fetches.pop(&mut path.requests) {
        path.abandon(index);
    }
    while let Some(index) = path.queues[queue].responses.pop(&mut path.requests) {
        path.abandon(index);
    }
}

/// Ends every command for a store that has stalled, so that its host can take another path.
pub fn give_up<P: Platform>(path: &mut Path<P>, store: StoreIndex) {
    // Not ANA Inaccessible, which would promise that nothing has changed.
    let (own, status) = (path.requests_for(store), Status::INTERNAL_PATH_ERROR);
    path.fail_early(&own, status, true);
    let kept: Vec<_> =
        own.into_iter().filter(|&own| path.requests[own].state().is_at_store()).collect();
    kept.into_iter().for_each(|index| path.answer_for(index, status));
}
