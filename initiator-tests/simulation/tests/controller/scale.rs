//! What thousands of controllers and namespaces cost, in actions and in bytes allocated.

use controller::*;
use nvme::{Nqn, Status};
use wire::commands::*;

use crate::bench::{Answer, Bench, connect_as, crowd_nqn, namespace, number};
use crate::{ANA_CHANGED, NAMESPACE_CHANGED};

const NAMESPACES: u32 = 8192;

fn allocated_bytes(work: impl FnOnce()) -> u64 {
    allocation_counter::measure(work).bytes_total
}

/// Returns the admin queue of a controller that has one I/O queue.
fn join(bench: &mut Bench, host: u32, hello: &Hello) -> QueueId {
    let [admin, io] = [(); 2].map(|()| bench.admit(1).unwrap());
    let Answer { status, result, .. } = bench.send(admin, connect_as(host, hello));
    assert_eq!(status, Status::SUCCESS);
    bench.run(admin, configure(ENABLE));
    bench.run(admin, set_feature(0x0b, 0, u32::MAX));
    bench.send(io, connect_as(host, &hello.io(result as u16, 1)));
    admin
}

/// Controller `n` has attached namespace `n`. Also returns the last admin queue.
fn crowd(controllers: u32, namespaces: u32) -> (Bench, QueueId) {
    let mut bench = Bench::on_demand(16, namespaces);
    bench.topology.limits.max_controllers = 8192;
    bench.change(|subsystem| subsystem.cntlids = 1..=8192);
    let admins = (1..=controllers).map(|host| {
        let admin = join(&mut bench, host, &Hello::admin(1));
        bench.target.attach(ControllerId(host.into()), host);
        admin
    });
    let last = admins.collect::<Vec<_>>().pop().unwrap();
    bench.turn();
    bench.actions.clear();
    (bench, last)
}

#[test]
fn a_controller_costs_the_same_whatever_the_namespaces() {
    let [few, many] = [300, NAMESPACES].map(|namespaces| {
        let (mut bench, _) = crowd(1, namespaces);
        allocated_bytes(|| {
            let admin = join(&mut bench, 2, &Hello::admin(1));
            bench.run(admin, set_feature(0x06, 0, 0));
            bench.run(admin, set_feature(0x82, u32::MAX, 2));
            bench.submit(admin, log(2, u32::MAX, 0, 512), 512, &[]);
            bench.target.controllers();
            bench.run(admin, configure(crate::SHUT_DOWN));
            bench.target.queue_closed(admin, HOST_CLOSED, bench.now);
        })
    });
    assert_eq!(few, many);
}

#[test]
fn a_change_to_one_namespace_costs_namespaces_plus_controllers() {
    let [alone, crowded] = [1, 4000].map(|controllers| {
        let (mut bench, admin) = crowd(controllers, NAMESPACES);
        let bytes = allocated_bytes(|| bench.change(|own| own.namespaces[0].read_only = true));
        assert_eq!(bench.actions.len(), 1);
        assert_eq!(bench.events(admin), [NAMESPACE_CHANGED]);
        bytes
    });
    assert!(crowded - alone < 4000 * 100, "{alone} and {crowded} bytes");
}

#[test]
fn a_change_to_every_namespace_reaches_reactors_only_for_pairs_in_use() {
    let (mut bench, admin) = crowd(4000, NAMESPACES);
    bench.topology.ports[0].ana.insert(1, AnaState::NonOptimized);
    bench.change(|_| {});
    assert_eq!((bench.attaches().len(), bench.events(admin)), (4000, vec![ANA_CHANGED]));

    (1..=NAMESPACES).for_each(|store| bench.target.set_stalled(StoreId(store.into()), true));
    assert_eq!((bench.attaches().len(), bench.events(admin)), (4000, vec![ANA_CHANGED]));

    bench.change(|subsystem| subsystem.namespaces.clear());
    assert_eq!(bench.attaches().len(), 4000);
    assert_eq!(number(&bench.page(admin, log(0x04, 0, 0, 4096))[..8]), 0xffff_ffff);
}

#[test]
fn the_list_of_active_namespaces_is_read_in_pages() {
    let (mut bench, admin) = crowd(1, NAMESPACES);
    let pages = (0..8).map(|page| bench.page(admin, identify(2, page * 1024))).collect::<Vec<_>>();
    assert!(pages.concat().chunks(4).map(number).eq(1..=NAMESPACES.into()));
}

/// A subsystem for each namespace, and a discovery controller of host 1.
fn many_subsystems(hosts: impl Fn(u32) -> Option<Vec<Host>>) -> (Bench, QueueId) {
    let mut bench = Bench::idle();
    let pattern = bench.topology.subsystems.remove(0);
    bench.topology.subsystems.extend((1..=NAMESPACES).map(|id| Subsystem {
        nqn: format!("nqn.2026-12.org.example:store{id:04}").parse().unwrap(),
        hosts: hosts(id),
        namespaces: vec![namespace(id)],
        ..pattern.clone()
    }));
    bench.change(|_| {});
    let admin = join(&mut bench, 1, &Hello { subsystem: Nqn::DISCOVERY.into(), ..Hello::admin(1) });
    (bench, admin)
}

#[test]
fn a_piece_of_the_discovery_log_costs_only_itself() {
    let (mut bench, admin) = many_subsystems(|_| None);
    let entries = 2 * (1 + NAMESPACES);
    assert_eq!(number(&bench.page(admin, log(0x70, 0, 0, 4096))[8..16]), u64::from(entries));
    let mut piece = Vec::new();
    let last_nqn = log(0x70, 0, entries * 1024 + 256, 4096);
    assert!(allocated_bytes(|| piece = bench.page(admin, last_nqn)) < 32 << 10);
    assert!(piece.starts_with(b"nqn.2026-12.org.example:store8192\0"));
    for (beyond, status) in [(0, Status::SUCCESS), (4, Status::INVALID_FIELD)] {
        let tag = bench.submit(admin, log(0x70, 0, (entries + 1) * 1024 + beyond, 4), 4, &[]);
        assert_eq!(bench.answer(tag).unwrap().status, status);
    }
}

#[test]
fn discovery_tells_a_host_only_of_its_own_subsystems() {
    let (mut bench, admin) = many_subsystems(|id| Some(vec![Host::new(crowd_nqn(id))]));
    assert_eq!(number(&bench.page(admin, log(0x70, 0, 0, 4096))[8..16]), 4);
    bench.topology.subsystems.pop();
    bench.change(|_| {});
    assert_eq!(bench.events(admin), [0; 0]);
    bench.change(|own| own.ports.truncate(1));
    assert_eq!(bench.events(admin), [0x70_f002]);
}
