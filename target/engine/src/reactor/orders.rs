//! Carries out the control plane's orders.

use std::sync::Arc;

use backend::Store;
use controller::{Attachment, ControllerId, Geometry, StoreId};
use nvme::{Nsid, Status};

use super::closing::{close, fail_early};
use crate::limiter::Limiter;
use crate::message::{Order, Report};
use crate::path::index::{ControllerIndex, FlowIndex, Position, RequestIndex, StoreIndex};
use crate::path::request::State;
use crate::path::stages::Path;
use crate::platform::Platform;
use crate::ring::Ring;

pub fn obey<P: Platform>(path: &mut Path<P>, order: Order) {
    match order {
        Order::Complete { tag, status, result, data } => {
            // Closing a queue ends its forwarded commands.
            if path.queues.find(tag.queue).is_some_and(|queue| path.queues[queue].is_open()) {
                path.reply(RequestIndex::new(tag.slot), status, result, data);
            }
        }
        Order::Connected { queue, qid, entries, sq_flow_control } => {
            if let Some(queue) = path.queues.find(queue) {
                path.queues[queue].connect(qid, entries, sq_flow_control);
            }
        }
        Order::Serve(queue, id) => {
            if let Some((queue, own)) = path.queues.find(queue).zip(path.flows.find_controller(id))
            {
                path.queues[queue].serve(own);
            }
        }
        Order::Close(id) => {
            path.queues.find(id).inspect(|&queue| close(path, queue));
            path.outbox.report(Report::Closed(id));
        }
        Order::AddController(id, deadline_ns) => path.flows.add_controller(id, deadline_ns),
        Order::RemoveController(id) => {
            for flow in path.flows.remove_controller(id) {
                path.detach_flow(flow, Status::ABORTED_SQ_DELETION);
            }
        }
        Order::Attach(id, changes) => {
            path.flows.find_controller(id).inspect(|&own| attach(path, own, &changes));
        }
        Order::LimitController(id, limiter) => {
            if let Some(controller) = path.flows.find_controller(id) {
                path.flows.limit_controller(controller, limiter);
                path.admission.forget_start_times(&mut path.flows);
            }
        }
        Order::SetStore(store, geometry, limiter) => set_store(path, store, geometry, limiter),
        Order::RemoveStore(id) => _ = path.flows.find_store(id).map(|own| path.remove_store(own)),
        Order::Raise { barrier, store, extent } => {
            let own = path.flows.find_store(store);
            if own.is_none_or(|own| path.flows.raise(own, (barrier, extent), &mut path.requests)) {
                path.outbox.report(Report::Reached(barrier, store));
            }
        }
        Order::Lift(id) => {
            if let Some(store) = path.flows.find_store(id) {
                path.flows.lift(store, &mut path.requests);
                reopen_gate(path, store);
            }
        }
        Order::Grant(request, in_time) => path.barrier_granted(RequestIndex::new(request), in_time),
        Order::Abort(store, controllers) => preempt(path, store, &controllers),
        Order::Recheck => path.flows.stores().for_each(|store| reopen_gate(path, store)),
        Order::JobDone(request, result) => {
            path.ended(RequestIndex::new(request), result.map_or_else(|errno| -errno, |()| 0), 0)
        }
    }
}

fn reopen_gate<P: Platform>(path: &mut Path<P>, store: StoreIndex) {
    let mut held = path.flows[store].gate.take_held();
    while let Some(index) = held.pop(&mut path.requests) {
        path.requests[index].enter(State::Ready);
        path.return_to_gate(index);
    }
}

fn preempt<P: Platform>(path: &mut Path<P>, store: StoreId, controllers: &[ControllerId]) {
    let Some(store) = path.flows.find_store(store) else { return };
    fail_early(path, Status::ABORTED_PREEMPT, |flows, request| {
        let flow = &flows[request.flow()];
        let controller = flows[flow.controller()].id();
        flow.store() == store && controller.is_some_and(|id| controllers.contains(&id))
    });
}

fn set_store<P: Platform>(
    path: &mut Path<P>,
    store: Arc<Store>,
    geometry: Geometry,
    limiter: Option<Arc<Limiter>>,
) {
    let index = path.flows.find_store(store.id).unwrap_or_else(|| {
        let index = path.flows.add_store(store);
        path.ring.attach(index.number(), path.flows[index].shared());
        index
    });
    path.flows.set_store(index, geometry, limiter);
    path.admission.forget_start_times(&mut path.flows);
}

fn attach<P: Platform>(
    path: &mut Path<P>,
    controller: ControllerIndex,
    changes: &[(Nsid, Option<Attachment>)],
) {
    let mut replaced = false;
    for &(nsid, attachment) in changes {
        let mut flow = path.flows[controller].flow(nsid.get());
        let find = |own: Attachment| own.volume.and_then(|id| path.flows.find_store(id));
        let store = attachment.map(|own| find(own).unwrap_or(StoreIndex::NONE));
        if flow != FlowIndex::NONE && store != Some(path.flows[flow].store()) {
            let status = match store {
                Some(StoreIndex::NONE) => Status::ANA_INACCESSIBLE,
                Some(_) => Status::NAMESPACE_NOT_READY,
                None => Status::INVALID_NAMESPACE,
            };
            path.detach_flow(flow, status);
            (flow, replaced) = (FlowIndex::NONE, true);
        }
        if let Some((attachment, store)) = attachment.zip(store) {
            if flow == FlowIndex::NONE {
                flow = path.add_flow(controller, store);
            }
            path.flows[flow].set_access(attachment.access);
        }
        path.flows[controller].set_flow(nsid.get(), flow);
    }
    if !replaced {
        return;
    }
    // They may be waiting behind a stalled store, and the host can try them elsewhere.
    for (lost, status) in [(true, Status::ANA_INACCESSIBLE), (false, Status::NAMESPACE_NOT_READY)] {
        fail_early(path, status, |flows, request| {
            let flow = &flows[request.flow()];
            flow.is_detached() && lost == (flow.access().read == Status::ANA_INACCESSIBLE)
        });
    }
}
