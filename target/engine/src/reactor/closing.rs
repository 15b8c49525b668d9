//! Ends requests before their time: those of a closed queue, a preempted host or a lost namespace.

use nvme::Status;

use crate::message::Report;
use crate::path::flows::Flows;
use crate::path::index::QueueIndex;
use crate::path::list::List;
use crate::path::queue::Life;
use crate::path::request::{Duties, Request, State};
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
    for index in path.requests.indexes() {
        let request = &mut path.requests[index];
        match request.state() {
            _ if request.queue() != queue => {}
            State::Forwarded => path.reply(index, gone, 0, Vec::new()),
            State::Storing if request.io().kind.writes() => {
                request.status = gone;
                request.assume(Duties::ORPHAN);
                path.flows[path.flows[request.flow()].store()].shared().fence();
            }
            state if state.is_at_store() => request.status = gone,
            _ => {}
        }
    }
    fail_early(path, gone, |_, request| request.queue() == queue);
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

/// Fails the chosen requests that have not reached a store: those in lists now, and the rest at
/// their next step.
pub fn fail_early<P: Platform>(
    path: &mut Path<P>,
    status: Status,
    chosen: impl Fn(&Flows, &Request) -> bool,
) {
    let Path { requests, flows, admission, .. } = path;
    for index in requests.indexes() {
        let request = &mut requests[index];
        if request.state().is_before_store() && chosen(flows, request) {
            request.status = status;
        }
    }
    let mut failed = List::default();
    admission.extract_failed(flows, requests, &mut failed);
    for store in flows.stores() {
        flows[store].gate.extract_failed(requests, &mut failed);
        flows[store].flushes.extract_failed(requests, &mut failed);
    }
    path.conclude(failed);
}
