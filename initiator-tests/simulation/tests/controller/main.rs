//! The controller alone, where a test decides the time and the order of every answer.

mod attachment;
mod authentication;
mod bench;
mod crowds;
mod equivalence;
mod records;
mod scale;
mod stores;
mod tls;

use controller::*;
use wire::commands::*;

use bench::{Bench, number};

const NAMESPACE_CHANGED: u64 = 0x04_0002;
const ANA_CHANGED: u64 = 0x0c_0302;
const SHUT_DOWN: u32 = ENABLE | 1 << 14;

#[test]
fn discovery_leaves_out_waiting_ports_and_tells_when_they_listen() {
    let mut bench = Bench::idle();
    bench.target.set_waiting_ports([PortId(2)].into());
    bench.change(|_| {});
    let (queue, _) =
        bench.connect(&Hello { subsystem: nvme::Nqn::DISCOVERY.into(), ..Hello::admin(1) });
    let read = |bench: &mut Bench| {
        let page = bench.page(queue, log(0x70, 0, 0, 4096));
        (
            number(&page[..8]),
            number(&page[8..16]),
            String::from_utf8_lossy(&page).contains("192.0.2.2"),
        )
    };
    let (generation, entries, listed) = read(&mut bench);
    assert_eq!((entries, listed), (2, false));

    bench.target.set_waiting_ports([PortId(2)].into());
    assert_eq!((bench.events(queue), read(&mut bench).0), (vec![], generation));
    bench.target.set_waiting_ports([].into());
    assert_eq!(bench.events(queue), [0x70_f002]);
    assert_eq!(read(&mut bench), (generation + 1, 4, true));
}

#[test]
fn a_shutdown_completes_with_a_fatal_status_if_its_flush_fails() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    bench.run(admin, configure(SHUT_DOWN));
    let (ticket, _) = bench.flush().unwrap();
    bench.target.flushed(ticket, false);
    assert_eq!(bench.run(admin, get_property(0x1c, false)).result, 0b1011);
}

#[test]
fn a_shutdown_does_not_count_on_the_flush_of_an_earlier_one() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    for cc in [SHUT_DOWN, 0, ENABLE, SHUT_DOWN] {
        bench.run(admin, configure(cc));
    }
    for csts in [0b0101, 0b1001] {
        let (ticket, _) = bench.flush().unwrap();
        assert_eq!(bench.flush(), None);
        bench.target.flushed(ticket, true);
        assert_eq!(bench.run(admin, get_property(0x1c, false)).result, csts);
    }
}
