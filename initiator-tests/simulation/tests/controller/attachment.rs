//! Namespaces that are attached only when a reactor asks.

use controller::*;
use nvme::{Nsid, Status};
use wire::commands::*;

use crate::bench::{Bench, namespace};
use crate::{NAMESPACE_CHANGED, SHUT_DOWN};

const FIRST: ControllerId = ControllerId(1);

/// Each NSID that an Attach has named since the last call, and whether it gave or took away.
fn told(bench: &mut Bench) -> Vec<(u32, bool)> {
    bench.attaches().into_iter().map(|(_, nsid, own)| (nsid, own.is_some())).collect()
}

#[test]
fn a_pair_is_kept_up_to_date_from_its_attach_until_it_is_taken_away() {
    let mut bench = Bench::on_demand(2, 4);
    let (admin, _) = bench.host(1);
    assert_eq!(told(&mut bench), []);
    bench.target.attach(FIRST, 4);
    assert_eq!(told(&mut bench), [(4, true)]);
    assert!(bench.target.shows(FIRST, Nsid::new(1).unwrap()));

    bench.change(|subsystem| subsystem.namespaces.iter_mut().for_each(|own| own.read_only = true));
    assert_eq!(told(&mut bench), [(4, true)]);
    assert_eq!(bench.events(admin), [NAMESPACE_CHANGED]);
    bench.change(|subsystem| drop(subsystem.namespaces.pop()));
    bench.change(|subsystem| subsystem.namespaces.push(namespace(4)));
    assert_eq!(told(&mut bench), [(4, false)]);
}

#[test]
fn nothing_is_attached_that_the_host_may_not_see() {
    let mut bench = Bench::on_demand(0, 2);
    let host = Host::new(wire::host_nqn(1).parse().unwrap());
    let masked = Host { namespaces: Some(vec![Nsid::new(1).unwrap()]), ..host.clone() };
    bench.change(|subsystem| subsystem.hosts = Some(vec![masked]));
    let (admin, _) = bench.host(1);
    [0, 2, 3, 8193, u32::MAX].into_iter().for_each(|nsid| bench.target.attach(FIRST, nsid));
    bench.target.queue_closed(admin, HOST_CLOSED, bench.now);
    bench.target.attach(FIRST, 1);

    let keyed = Host { dhchap_key: Some(wire::auth::KEY.parse().unwrap()), ..host };
    bench.change(|subsystem| subsystem.hosts = Some(vec![keyed]));
    let unproven = bench.admit(1).unwrap();
    assert_eq!(bench.send(unproven, Hello::admin(1).connect()).status, Status::SUCCESS);
    bench.target.attach(ControllerId(2), 1);
    assert_eq!(told(&mut bench), []);
}

#[test]
fn a_reload_may_cross_the_threshold_either_way() {
    let mut bench = Bench::on_demand(2, 3);
    bench.host(1);
    bench.change(|subsystem| drop(subsystem.namespaces.pop()));
    assert_eq!(told(&mut bench), [(1, true), (2, true)]);
    bench.change(|subsystem| subsystem.namespaces.push(namespace(3)));
    assert_eq!(told(&mut bench), []);
    bench.change(|subsystem| subsystem.namespaces[0].volume = None);
    assert_eq!(told(&mut bench), [(1, true)]);
}

#[test]
fn a_reservation_reaches_those_attached_and_binds_those_that_attach_later() {
    let mut bench = Bench::on_demand(0, 2);
    let [(_, owner), _, _] = [1, 2, 3].map(|number| bench.host(number));
    bench.target.attach(ControllerId(2), 1);
    bench.attaches();
    bench.send(owner, reservation(REGISTER, 0, &[0, 1]));
    bench.start(owner, reservation(ACQUIRE, 0x100, &[1, 0]));
    let (ticket, _) = bench.barrier().unwrap();
    bench.target.barrier_reached(ticket, true);
    for controller in [ControllerId(2), ControllerId(3)] {
        let [(told, 1, Some(attachment))] = bench.attaches()[..] else { panic!("not one Attach") };
        assert_eq!((told, attachment.access.write), (controller, Status::RESERVATION_CONFLICT));
        bench.target.attach(ControllerId(3), 1);
    }
}

#[test]
fn a_registrant_is_notified_though_it_has_attached_nothing() {
    let mut bench = Bench::on_demand(0, 2);
    let [(_, clearer), (admin, other)] = [1, 2].map(|number| bench.host(number));
    for (mask, events) in [(0, vec![0x80_0006]), (0b1110, vec![])] {
        bench.run(admin, set_feature(0x82, u32::MAX, mask));
        bench.send(other, reservation(REGISTER, 0, &[0, 2]));
        bench.send(clearer, reservation(REGISTER, 0, &[0, 1]));
        bench.send(clearer, reservation(RELEASE, 1, &[1]));
        assert_eq!(bench.events(admin), events);
    }
}

#[test]
fn smart_and_a_shutdown_leave_out_the_unused_stores_of_a_large_subsystem() {
    let mut bench = Bench::on_demand(0, 400);
    let (admin, _) = bench.host(1);
    bench.target.attach(FIRST, 300);
    let whole: Vec<_> = (1..=256).chain([300]).map(StoreId).collect();
    for (nsid, stores) in [(u32::MAX, whole.clone()), (399, vec![StoreId(399)])] {
        bench.submit(admin, log(2, nsid, 0, 512), 512, &[]);
        assert_eq!(bench.health_query().unwrap().1, stores);
    }
    bench.run(admin, configure(SHUT_DOWN));
    assert_eq!(bench.flush().unwrap().1, whole);
}
