//! What follows at a store when a command is not simply done: further operations, flushes, and
//! making sure of a failure or of durability before the host hears of it.

use backend::{Channel, Fault, Flushed, Job, Port, Step};
use controller::io::Kind;
use nvme::Status;

use super::admission::Admission;
use super::flows::Flows;
use super::index::{RequestIndex, StoreIndex};
use super::list::List;
use super::outbox::Outbox;
use super::port::StorePort;
use super::request::{Request, State, Transfer};
use super::requests::Requests;
use crate::message::{Inspection, Report};
use crate::platform::Platform;

/// At one store.
pub struct Aftermath<'a, P: Platform> {
    pub store: StoreIndex,
    pub now_ns: u64,
    pub ring: &'a mut P::Ring,
    pub outbox: &'a mut Outbox<P>,
    pub requests: &'a mut Requests,
    pub flows: &'a mut Flows,
    pub admission: &'a mut Admission,
    /// Those that the store is done with, each with its status.
    pub finished: List,
}

impl<P: Platform> Aftermath<'_, P> {
    pub fn follow(&mut self, index: RequestIndex, step: Step) {
        let (request, served) = (&self.requests[index], &self.flows[self.store]);
        match step {
            Step::Pending => {}
            Step::Continue if request.status.is_success() => {
                let channel = *served.channel();
                let (request, port) = self.port(index);
                let step = channel.start(&mut request.work, port);
                self.follow(index, step);
            }
            Step::Hold => self.hold(index, State::Held),
            // Its queue has closed.
            Step::Continue if request.work.doubts_sync() => self.fail_sync(index),
            Step::Continue | Step::Failed(Fault::Errno(libc::ECANCELED, _))
                if !request.status.is_success() =>
            {
                self.finish(index, request.status)
            }
            Step::Done if !request.io().fua => {
                served.shared().note(request.io().kind);
                self.finish(index, Status::SUCCESS);
            }
            Step::Done if served.channel().is_durable(request.io().kind) => {
                match served.shared().flush_failed() {
                    false => self.acknowledge_durable(index),
                    true => self.record_failure(index),
                }
            }
            Step::Done | Step::Flush => self.flush(index),
            Step::Failed(Fault::Command(status)) if !served.shared().is_broken() => {
                self.fail(index, status)
            }
            Step::Failed(Fault::Command(status)) => self.inspect(index, None, status),
            Step::Failed(Fault::Errno(errno, status)) => self.inspect(index, Some(errno), status),
            Step::Failed(Fault::EndedEarly) => {
                served.shared().set_broken();
                self.inspect(index, Some(libc::EIO), Status::ANA_INACCESSIBLE);
            }
            Step::Failed(Fault::Sync) => self.fail_sync(index),
            _ => unreachable!("{step:?} is unknown"),
        }
    }

    /// What a request waited for has ended, other than an operation of its own.
    pub fn resume(&mut self, index: RequestIndex, result: i32) {
        match self.requests[index].state() {
            State::Flushing => self.flushed(result),
            State::Recording => self.fail(index, Status::WRITE_FAULT.permanent()),
            State::Inspecting => self.fail(index, self.requests[index].status),
            state => unreachable!("nothing can end for a request that is {state:?}"),
        }
    }

    /// Tries again all that a reset has held up.
    pub fn release_held(&mut self) {
        let mut held = std::mem::take(&mut self.flows[self.store].on_hold);
        while let Some(index) = held.pop(self.requests) {
            let step = match self.requests[index].state() {
                _ if self.flows[self.store].shared().is_broken() => {
                    Step::Failed(Fault::Command(Status::ANA_INACCESSIBLE))
                }
                State::FlushHeld => Step::Flush,
                _ => Step::Continue,
            };
            self.requests[index].enter(State::Storing);
            self.follow(index, step);
        }
    }

    /// It waits for as long as its host does. The store's pulse counts the wait as a stall.
    fn hold(&mut self, index: RequestIndex, state: State) {
        let request = &mut self.requests[index];
        if !request.status.is_success() {
            return self.finished.push(self.requests, index);
        }
        request.enter(state);
        self.flows[self.store].on_hold.push(self.requests, index);
    }

    fn port(&mut self, request: RequestIndex) -> (&mut Request, StorePort<'_, P>) {
        let Self { store, ring, outbox, requests, flows, admission, .. } = self;
        let (buffers, served) = (admission.buffers_mut(), &flows[*store]);
        let port = StorePort { ring: &mut **ring, outbox, buffers, served, store: *store, request };
        (&mut requests[request], port)
    }

    fn flush(&mut self, index: RequestIndex) {
        let request = &mut self.requests[index];
        if request.transfer != Transfer::Send {
            self.admission.take_back(self.flows, request);
        }
        if self.flows[self.store].flushes.join(self.requests, index) {
            self.submit_flush();
        }
    }

    fn submit_flush(&mut self) {
        let served = &self.flows[self.store];
        let (Some(leader), channel) = (served.flushes.leader(), *served.channel()) else { return };
        served.shared().note_flush();
        served.shared().begin_sync();
        channel.flush(self.port(leader).1);
    }

    fn flushed(&mut self, result: i32) {
        let served = &mut self.flows[self.store];
        let success = match served.channel().flushed(result) {
            Flushed::Again => return self.hold_flush(),
            outcome => outcome == Flushed::Done,
        };
        let store = served.shared();
        if !success {
            store.fail_flushes();
        }
        store.end_sync();
        let (failed, recorded) = (store.flush_failed(), store.flush_failure_recorded());
        let mut covered = served.flushes.end();
        self.submit_flush();
        while let Some(index) = covered.pop(self.requests) {
            if success && !failed {
                self.acknowledge_durable(index);
            } else if success && recorded {
                self.fail(index, Status::WRITE_FAULT.permanent());
            } else {
                self.record_failure(index);
            }
        }
    }

    fn hold_flush(&mut self) {
        let served = &mut self.flows[self.store];
        // Should the device not come back, its writes were not flushed.
        served.shared().note(Kind::Write);
        served.shared().end_sync();
        let mut covered = served.flushes.end();
        self.submit_flush();
        while let Some(index) = covered.pop(self.requests) {
            self.hold(index, State::FlushHeld);
        }
    }

    /// Data is durable only in the store that a restart would find.
    fn acknowledge_durable(&mut self, index: RequestIndex) {
        self.flows[self.store].shared().note_use();
        match self.flows[self.store].is_surely_in_place(self.now_ns) {
            true => self.finish(index, Status::SUCCESS),
            false => self.inspect(index, None, Status::SUCCESS),
        }
    }

    fn fail_sync(&mut self, index: RequestIndex) {
        self.flows[self.store].shared().fail_flushes();
        self.record_failure(index);
    }

    fn record_failure(&mut self, index: RequestIndex) {
        let (request, mut port) = self.port(index);
        request.enter(State::Recording);
        port.run(Job::RecordFlushFailure);
    }

    /// Answers with `status` unless the store turns out to be lost.
    fn inspect(&mut self, index: RequestIndex, errno: Option<i32>, status: Status) {
        let (store, request) = (self.flows[self.store].shared(), &mut self.requests[index]);
        if !store.is_anchored() {
            return self.fail(index, status);
        }
        request.enter(State::Inspecting);
        request.status = status;
        let inspection = Inspection { job: self.outbox.job_id(index), volume: store.id, errno };
        self.outbox.report(Report::Inspect(inspection));
    }

    fn fail(&mut self, index: RequestIndex, status: Status) {
        let lost = self.flows[self.store].shared().is_broken();
        let status = if lost { Status::ANA_INACCESSIBLE } else { status };
        self.flows[self.requests[index].flow()].tally.failed_at_store(status);
        self.finish(index, status);
    }

    fn finish(&mut self, index: RequestIndex, status: Status) {
        self.requests[index].status = status;
        self.finished.push(self.requests, index);
    }
}
