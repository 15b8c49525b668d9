//! Stores that are lost, that return, and that fill.

use controller::io::Access;
use controller::*;
use nvme::Status;
use wire::commands::*;

use crate::bench::{Bench, GEOMETRY, number};
use crate::{ANA_CHANGED, NAMESPACE_CHANGED, SHUT_DOWN};

fn lose(subsystem: &mut Subsystem) {
    subsystem.namespaces[0].volume = None;
}

fn reopen(id: u64, geometry: Geometry) -> impl FnOnce(&mut Subsystem) {
    move |subsystem| subsystem.namespaces[0].volume = Some(Volume { id: VolumeId(id), geometry })
}

/// Each group's ID, state and namespaces.
pub fn groups(bench: &mut Bench, admin: QueueId) -> Vec<(u64, u8, Vec<u64>)> {
    let page = bench.page(admin, log(0x0c, 0, 0, 4096));
    let mut rest = &page[16..];
    let group = |_| {
        let group = rest.split_off(..32 + 4 * number(&rest[4..8]) as usize).unwrap();
        (number(&group[..4]), group[16], group[32..].chunks(4).map(number).collect())
    };
    (0..page[8]).map(group).collect()
}

/// NSZE, NUSE, and whether NSFEAT says thin provisioning.
fn usage(bench: &mut Bench, admin: QueueId) -> (u64, u64, bool) {
    let page = bench.page(admin, identify(0, 1));
    (number(&page[..8]), number(&page[16..24]), page[24] & 1 != 0)
}

#[test]
fn a_lost_store_moves_only_its_own_namespace_to_the_last_group() {
    let mut bench = Bench::new();
    let (admin, io) = bench.host(1);
    let identifiers = bench.page(admin, identify(3, 1));
    bench.change(lose);
    assert_eq!(bench.events(admin), [ANA_CHANGED]);
    assert_eq!(groups(&mut bench, admin), [(1, 1, vec![2]), (129, 3, vec![1])]);
    assert_eq!(usage(&mut bench, admin), (1000, 0, false));
    assert!(bench.page(admin, identify(3, 1)) == identifiers);
    let controller = bench.page(admin, identify(1, 0));
    assert_eq!([344, 348].map(|at| number(&controller[at..at + 4])), [129; 2]);
    // The last dword of the longest log that Identify allows.
    let end = bench.submit(admin, log(0x0c, 0, 12 + 129 * 32 + 8192 * 4, 4), 4, &[]);
    assert_eq!(bench.answer(end).unwrap().data.len(), 4);

    let inaccessible = Status::from_field(0x302);
    let refused = Attachment { volume: None, access: Access::refused(inaccessible) };
    assert_eq!(bench.attachment(1), Some(refused));
    assert_eq!(bench.send(io, reservation(REGISTER, 0, &[0, 1])).status, inaccessible);
    assert_eq!(bench.run(admin, set_feature(0x83, 1, 1)).status, inaccessible);

    bench.change(reopen(3, GEOMETRY));
    assert_eq!(bench.events(admin), [ANA_CHANGED]);
    assert_eq!(groups(&mut bench, admin), [(1, 1, vec![1, 2])]);
}

#[test]
fn a_stalled_store_is_inaccessible_until_it_is_cleared_or_goes() {
    let mut bench = Bench::new();
    let (admin, io) = bench.host(1);
    let inaccessible = Status::from_field(0x302);
    bench.target.set_stalled(StoreId(1), true);
    assert_eq!(bench.events(admin), [ANA_CHANGED]);
    bench.change(|_| {});
    assert_eq!(groups(&mut bench, admin), [(1, 1, vec![2]), (129, 3, vec![1])]);
    let refused = Attachment { volume: Some(StoreId(1)), access: Access::refused(inaccessible) };
    assert_eq!(bench.attachment(1), Some(refused));
    assert_eq!(bench.send(io, reservation(REGISTER, 0, &[0, 1])).status, inaccessible);

    bench.target.set_stalled(StoreId(1), false);
    assert_eq!(bench.events(admin), [ANA_CHANGED]);
    assert_eq!(groups(&mut bench, admin), [(1, 1, vec![1, 2])]);

    bench.target.set_stalled(StoreId(1), true);
    bench.change(lose);
    bench.change(reopen(1, GEOMETRY));
    assert_eq!(bench.attachment(1).unwrap().access, Access::FULL);
}

#[test]
fn hosts_are_told_to_scan_only_if_identify_differs() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    bench.change(reopen(3, Geometry { write_cache: false, physical_bytes: 4096, ..GEOMETRY }));
    assert!(bench.events(admin).is_empty());
    bench.change(|subsystem| subsystem.namespaces[0].ana_group = 2);
    assert_eq!(bench.events(admin), [ANA_CHANGED]);
    bench.change(lose);
    bench.change(reopen(4, Geometry { blocks: 2000, ..GEOMETRY }));
    assert_eq!(bench.events(admin), [ANA_CHANGED, NAMESPACE_CHANGED]);
    bench.change(|subsystem| subsystem.namespaces[0].uuid = [9; 16]);
    assert_eq!(bench.events(admin), [NAMESPACE_CHANGED]);
}

#[test]
fn a_store_that_is_lost_from_the_start_is_active_only_with_its_last_geometry() {
    let mut bench = Bench::idle();
    bench.target.set_last_geometry([1; 16], GEOMETRY);
    bench.change(|subsystem| subsystem.namespaces.iter_mut().for_each(|ns| ns.volume = None));
    bench.change(|_| {});
    let (admin, io) = bench.host(1);
    assert_eq!(groups(&mut bench, admin), [(129, 3, vec![1])]);
    assert_eq!(usage(&mut bench, admin).0, 1000);
    assert_eq!(bench.attachment(2).unwrap().access.read.field(), 0x302);
    assert_eq!(bench.send(io, (command(REGISTER, 2, &[]), vec![0; 16])).status.field(), 0x302);
    // Another namespace takes the ID, and not the geometry.
    bench.change(|subsystem| subsystem.namespaces[0].uuid = [9; 16]);
    assert_eq!(groups(&mut bench, admin), []);
}

#[test]
fn flushes_and_health_queries_name_only_volumes_that_exist() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    bench.change(lose);
    for (nsid, expected) in [(u32::MAX, vec![VolumeId(2)]), (1, vec![])] {
        bench.submit(admin, log(2, nsid, 0, 512), 512, &[]);
        assert_eq!(bench.health_query().unwrap().1, expected);
    }
    bench.run(admin, configure(SHUT_DOWN));
    assert_eq!(bench.flush().unwrap().1, [VolumeId(2)]);
}

#[test]
fn reservation_commands_under_way_follow_their_store() {
    let mut bench = Bench::new();
    let (_, io) = bench.host(1);
    bench.send(io, reservation(REGISTER, 0, &[0, 1]));
    let commands = [reservation(ACQUIRE, 0x100, &[1, 0]), reservation(RELEASE, 0x100, &[1])];
    let [acquire, release] = commands.map(|command| bench.start(io, command));
    let (ticket, _) = bench.barrier().unwrap();
    bench.change(reopen(3, GEOMETRY));
    bench.target.barrier_reached(ticket, true);
    let (ticket, volume) = bench.barrier().unwrap();
    assert!(volume == VolumeId(3) && bench.answer(acquire).is_none());
    bench.change(lose);
    bench.target.barrier_reached(ticket, false);
    assert_eq!([acquire, release].map(|tag| bench.answer(tag).unwrap().status.field()), [0x302; 2]);
}

#[test]
fn utilization_follows_what_is_allocated() {
    let mut bench = Bench::new();
    let (admin, _) = bench.host(1);
    assert_eq!(usage(&mut bench, admin), (1000, 1000, false));
    for (bytes, blocks) in [(0, 0), (u64::MAX, 1000), (4097, 2)] {
        bench.target.set_allocated(VolumeId(1), bytes);
        assert_eq!(usage(&mut bench, admin), (1000, blocks, true));
    }
    bench.change(|_| {});
    assert_eq!((bench.events(admin), usage(&mut bench, admin).1), (vec![], 2));

    bench.topology.ports[0].ana.insert(1, AnaState::Inaccessible);
    bench.change(|_| {});
    assert_eq!(usage(&mut bench, admin).1, 0);
    assert_eq!(bench.page(admin, identify(0, 1))[48..64], [0; 16]);

    bench.topology.ports[0].ana.clear();
    bench.change(lose);
    bench.change(reopen(1, GEOMETRY));
    assert_eq!(usage(&mut bench, admin), (1000, 1000, false));
}
