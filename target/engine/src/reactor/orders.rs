//! Carries out the control plane's orders.

use std::sync::Arc;

use backend::Store;
use controller::{Attachment, ControllerId, Geometry, StoreId};
use nvme::{Nsid, Status};

use super::closing::{close, give_up};
use crate::limiter::Limiter;
use crate::message::{Order, Report};
use crate::path::index::{ControllerIndex, Position, RequestIndex, StoreIndex};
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
                path.flows[own].add_queue(queue);
            }
        }
        Order::Resume(id) => _ = path.queues.find(id).map(|queue| path.resume(queue)),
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
        Order::ReplaceStore(id, store) => {
            path.flows.find_store(id).inspect(|&own| path.replace_store(own, store));
        }
        Order::Track(id, changes) => {
            path.flows.find_store(id).inspect(|&own| path.flows.track(own, changes));
        }
        Order::Raise { barrier, store, extent } => {
            let reached = path.flows.find_store(store).is_none_or(|own| {
                let idle = path.flows[own].pulse.is_idle();
                let requests = if idle { Vec::new() } else { path.requests_for(own) };
                path.flows.raise(own, (barrier, extent), &mut path.requests, &requests)
            });
            if reached {
                path.outbox.report(Report::Reached(barrier, store));
            }
        }
        Order::Lift(id) => {
            if let Some(store) = path.flows.find_store(id) {
                let awaits = path.flows[store].gate.awaits_any();
                let awaited = if awaits { path.requests_for(store) } else { Vec::new() };
                path.flows.lift(store, &mut path.requests, &awaited);
                reopen_gate(path, store);
            }
        }
        Order::Grant(request, in_time) => path.barrier_granted(RequestIndex::new(request), in_time),
        Order::Abort(store, controllers) => preempt(path, store, &controllers),
        Order::GiveUp(id) => _ = path.flows.find_store(id).map(|store| give_up(path, store)),
        Order::Recheck(ids) => ids
            .iter()
            .for_each(|&id| _ = path.flows.find_store(id).map(|own| reopen_gate(path, own))),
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
    let mut chosen = path.requests_for(store);
    chosen.retain(|&index| {
        let controller = path.flows[path.requests[index].flow()].controller();
        path.flows[controller].id().is_some_and(|id| controllers.contains(&id))
    });
    path.fail_early(&chosen, Status::ABORTED_PREEMPT, false);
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
    for &(nsid, attachment) in changes {
        let mut flow = path.flows[controller].flow(nsid.get());
        let find = |own: Attachment| own.volume.and_then(|id| path.flows.find_store(id));
        let store = attachment.map(|own| find(own).unwrap_or(StoreIndex::NONE));
        if let Some(old) = flow.take_if(|&mut old| store != Some(path.flows[old].store())) {
            let status = match store {
                Some(StoreIndex::NONE) => Status::ANA_INACCESSIBLE,
                Some(_) => Status::NAMESPACE_NOT_READY,
                None => Status::INVALID_NAMESPACE,
            };
            // They may be waiting behind a stalled store, and the host can try them elsewhere.
            let waiting: Vec<_> = path.requests_of(old).collect();
            path.detach_flow(old, status);
            let lost = status == Status::ANA_INACCESSIBLE;
            path.fail_early(
                &waiting,
                if lost { status } else { Status::NAMESPACE_NOT_READY },
                false,
            );
        }
        if let Some((attachment, store)) = attachment.zip(store) {
            let flow = *flow.get_or_insert_with(|| path.add_flow(controller, store));
            path.flows[flow].set_access(attachment.access);
        }
        path.flows[controller].set_flow(nsid.get(), flow);
    }
}
