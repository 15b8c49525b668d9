//! Persistent reservations whose record is slow to store, or cannot be stored.

use controller::*;
use nvme::Status;
use wire::commands::*;

use crate::bench::{Bench, namespace};

const PERSIST: u32 = 3 << 30;
const A_FEW_SECONDS: Time = Time::from_secs(3);

fn record(bench: &mut Bench) -> Option<(Ticket, Option<Vec<u8>>)> {
    bench.take(|action| match action {
        Action::StoreReservations { ticket, record, .. } => Some((*ticket, record.clone())),
        _ => None,
    })
}

fn lifted(bench: &mut Bench) -> bool {
    bench.take(|action| matches!(action, Action::LiftBarrier { .. }).then_some(())).is_some()
}

/// One host's Acquire, whose record is being written under its barrier.
struct Acquiring {
    bench: Bench,
    owner: QueueId,
    other: QueueId,
    acquire: Tag,
    ticket: Ticket,
    old_record: Option<Vec<u8>>,
}

impl Acquiring {
    fn new() -> Self {
        let mut bench = Bench::new();
        let [(_, other), (_, owner)] = [1, 2].map(|number| bench.host(number));
        bench.start(owner, reservation(REGISTER, PERSIST, &[0, 2]));
        let (ticket, old_record) = record(&mut bench).unwrap();
        bench.target.stored(ticket, true);
        let acquire = bench.start(owner, reservation(ACQUIRE, 0x100, &[2, 0]));
        let (ticket, _) = bench.barrier().unwrap();
        // The target learns of this time only at its next tick.
        bench.now += Time::from_secs(4);
        bench.target.barrier_reached(ticket, true);
        assert_ne!(record(&mut bench).unwrap().1, old_record);
        Self { bench, owner, other, acquire, ticket, old_record }
    }

    fn other_may_write(&self) -> bool {
        self.bench.attachment(1).unwrap().access.write == Status::SUCCESS
    }

    /// Expects the old record to be written back, and only then an answer.
    fn undone(&mut self) -> Option<Status> {
        let (ticket, written) = record(&mut self.bench).unwrap();
        assert!(written == self.old_record && self.bench.answer(self.acquire).is_none());
        self.bench.target.stored(ticket, true);
        let status = self.bench.answer(self.acquire).map(|answer| answer.status);
        assert!(self.other_may_write());
        status
    }
}

#[test]
fn a_late_record_lets_io_go_on_and_takes_effect_under_a_new_barrier() {
    let mut case = Acquiring::new();
    let bench = &mut case.bench;
    let waiting = bench.start(case.other, reservation(REGISTER, 0, &[0, 1]));
    assert!(!lifted(bench));
    assert_eq!(bench.target.next_deadline(), Some(bench.now + A_FEW_SECONDS));
    bench.wait(A_FEW_SECONDS);
    assert!(lifted(bench) && bench.answer(case.acquire).is_none());
    let later = bench.start(case.other, reservation(REGISTER, 0, &[0, 1]));
    for tag in [waiting, later] {
        assert_eq!(bench.answer(tag).unwrap().status, Status::NAMESPACE_NOT_READY);
    }
    assert!(record(bench).is_none());

    bench.target.stored(case.ticket, true);
    let (ticket, _) = bench.barrier().unwrap();
    assert!(case.other_may_write());
    case.bench.target.barrier_reached(ticket, true);
    assert_eq!(case.bench.answer(case.acquire).unwrap().status, Status::SUCCESS);
    assert!(!case.other_may_write() && lifted(&mut case.bench));
    assert_eq!(case.bench.target.next_deadline(), None);
}

#[test]
fn a_late_record_is_undone_if_its_host_has_left() {
    let mut case = Acquiring::new();
    case.bench.wait(A_FEW_SECONDS);
    case.bench.target.queue_closed(case.owner, HOST_CLOSED, case.bench.now);
    case.bench.target.stored(case.ticket, true);
    assert_eq!(case.undone(), None);
}

#[test]
fn a_late_record_is_undone_if_its_new_barrier_fails() {
    let mut case = Acquiring::new();
    case.bench.wait(A_FEW_SECONDS);
    case.bench.target.stored(case.ticket, true);
    let (ticket, _) = case.bench.barrier().unwrap();
    case.bench.target.barrier_reached(ticket, false);
    assert_eq!(case.undone(), Some(Status::NAMESPACE_NOT_READY));
}

#[test]
fn a_record_that_failed_is_undone_since_it_may_have_landed() {
    let mut case = Acquiring::new();
    case.bench.target.stored(case.ticket, false);
    assert!(lifted(&mut case.bench));
    assert_eq!(case.undone(), Some(Status::INTERNAL_ERROR));
}

#[test]
fn a_broken_state_folder_fails_only_what_must_persist() {
    let mut bench = Bench::new();
    let (_, io) = bench.host(1);
    for (persist, status) in [(PERSIST, Status::INTERNAL_ERROR), (0, Status::SUCCESS)] {
        let register = bench.start(io, reservation(REGISTER, persist, &[0, 1]));
        while let Some((ticket, _)) = record(&mut bench) {
            bench.target.stored(ticket, false);
        }
        assert_eq!(bench.answer(register).unwrap().status, status);
    }
}

#[test]
fn a_namespace_that_goes_and_returns_stores_nothing_before_its_late_record() {
    let Acquiring { mut bench, other, ticket, .. } = Acquiring::new();
    bench.change(|subsystem| drop(subsystem.namespaces.remove(0)));
    bench.change(|subsystem| subsystem.namespaces.push(namespace(1)));
    bench.wait(A_FEW_SECONDS);
    let register = || reservation(REGISTER, 0, &[0, 1]);
    assert_eq!(bench.send(other, register()).status, Status::NAMESPACE_NOT_READY);
    bench.target.stored(ticket, true);
    bench.start(other, register());
    assert_eq!(record(&mut bench).unwrap().1, None);
}
