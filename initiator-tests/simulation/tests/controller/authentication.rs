//! Queues that fail to authenticate again.

use controller::*;
use nvme::Status;
use wire::auth;
use wire::commands::*;

use crate::NAMESPACE_CHANGED;
use crate::bench::Bench;

fn hosts(keyed: bool) -> impl FnOnce(&mut Subsystem) {
    let dhchap_key = keyed.then(|| auth::KEY.parse().unwrap());
    let host = |n| Host::new(wire::host_nqn(n).parse().unwrap());
    move |subsystem| subsystem.hosts = Some(vec![Host { dhchap_key, ..host(1) }, host(2)])
}

fn keyed() -> Bench {
    let mut bench = Bench::new();
    bench.change(hosts(true));
    bench
}

#[test]
fn a_failing_queue_is_still_fenced_and_told_of_changes() {
    for failing in 0..2 {
        let mut bench = keyed();
        let [(admin, io), (_, other)] = [1, 2].map(|n| bench.host(n));
        let event = bench.submit(admin, command(EVENT_REQUEST, 0, &[]), 0, &[]);
        assert!(!bench.authenticate([admin, io][failing], 1, &auth::WRONG_SECRET));

        bench.send(other, reservation(REGISTER, 0, &[0, 2]));
        bench.start(other, reservation(ACQUIRE, 0x100, &[2, 0]));
        let (ticket, _) = bench.barrier().unwrap();
        bench.target.barrier_reached(ticket, true);
        bench.change(|subsystem| drop(subsystem.namespaces.pop()));
        assert_eq!(bench.attachment(1).unwrap().access.write, Status::RESERVATION_CONFLICT);
        assert_eq!(bench.attachment(2), None);
        assert_eq!(bench.answer(event).unwrap().result, NAMESPACE_CHANGED);
        let report = bench.submit(io, command(0x0e, 2, &[1023, 1]), 4096, &[]);
        assert_eq!(bench.answer(report).unwrap().status.code(), [0x0b, 0x191][failing]);
    }
}

#[test]
fn nothing_keeps_a_failed_queue_open() {
    for failing in 0..2 {
        let mut bench = keyed();
        let (admin, io) = bench.host(1);
        let queue = [admin, io][failing];
        assert!(!bench.authenticate(queue, 1, &auth::WRONG_SECRET));
        for _ in 0..9 {
            bench.now += Time::from_millis(100);
            assert_eq!(bench.send(queue, auth::negotiate()).status.code(), 0x0c);
            assert_eq!(bench.run(queue, command(KEEP_ALIVE, 0, &[])).status.code(), 0x191);
            bench.change(|_| {});
        }
        bench.now += Time::from_millis(100);
        bench.turn();
        assert_eq!([admin, io].map(|queue| bench.is_closed(queue)), [failing == 0, true]);
    }
}

#[test]
fn a_failing_controller_keeps_its_place_and_takes_no_other() {
    let mut bench = Bench::idle();
    bench.topology.limits =
        Limits { max_controllers_per_host: 1, max_pending_queues: 2, ..Limits::default() };
    bench.change(hosts(true));
    let (admin, io) = bench.host(1);
    assert!([admin, io].iter().all(|&queue| !bench.authenticate(queue, 1, &auth::WRONG_SECRET)));
    let elsewhere = bench.admit(9).unwrap();
    assert_eq!(bench.send(elsewhere, Hello::admin(1).connect()).status.code(), 0x181);
}

#[test]
fn a_queue_that_was_opened_while_there_was_no_key_is_cut_off_when_it_returns() {
    let mut bench = keyed();
    let (admin, cntlid) = bench.connect(&Hello::admin(1));
    bench.change(hosts(false));
    bench.change(hosts(true));
    assert!(!bench.is_closed(admin));
    bench.change(hosts(false));
    let (io, _) = bench.connect(&Hello::admin(1).io(cntlid, 1));
    bench.change(hosts(true));
    assert!(bench.is_closed(io));
}
