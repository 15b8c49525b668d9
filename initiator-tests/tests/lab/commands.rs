//! Each I/O command's effect on the data, on every backend.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::drive;
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern};
use nvme::Fuse;

use crate::Suite;

const MIB: usize = 1 << 20;

pub fn add(suite: &mut Suite) {
    suite.here(on_files);
    suite.cases(
        &[("file", 0), ("block", 1), ("passthrough_512", 2), ("passthrough_4096", 3)],
        on_a_backend,
    );
    suite.wires(the_null_backend_keeps_nothing);
    suite.wires(a_read_only_namespace_changes_for_no_command);
    suite.wires(racing_hosts_lose_no_update_by_compare_and_write);
    suite.wires(a_broken_fused_pair_changes_nothing);
}

fn on_files() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let on_tmpfs = format!("path: {}/a.img, size: 128M", memory.path().display());
    for keys in [
        "path: a.img, size: 128M, block_size: 512",
        "path: a.img, size: 128M, cache: buffered",
        &on_tmpfs,
    ] {
        every_command(Transport::Tcp, keys);
    }
}

fn on_a_backend(which: usize) {
    let path =
        [None, Some(drive("small512").0), Some(drive("small512").1), Some(drive("plain4096").1)]
            [which]
            .clone();
    every_command(
        Transport::Rdma,
        &path.map_or("path: a.img, size: 128M".into(), |path| format!("path: {path}")),
    );
}

fn every_command(transport: Transport, keys: &str) {
    run_every_command(&Target::serving(transport, &subsystem(&[keys])));
}

/// On its only namespace, of 128 MiB. Returns what the first MiB then holds.
pub fn run_every_command(target: &Target) -> Vec<u8> {
    let mut host = Host::new(target.endpoint, 1);
    host.block_size = target.namespace(1)["block_size"].as_u64().unwrap() as usize;
    let (size, mut model) = (host.block_size, pattern(1, MIB));
    let (per_mib, end) = ((MIB / size) as u32, (128 * MIB / size) as u64);
    assert_eq!(host.write(1, 0, &model), 0);
    assert_eq!(host.write(1, end - 1, &model[..size]), 0);

    for bytes in [size, 8192, 128 << 10, MIB] {
        let (compare, mut other) =
            (blocks(COMPARE, 1, 0, (bytes / size) as u32), model[..bytes].to_vec());
        assert_eq!(host.io.run(compare, Data::Out(&other)).code(), 0);
        other[bytes - 1] ^= 1;
        assert_eq!(
            host.io
                .run(
                    compare,
                    if bytes <= 8192 { Data::InCapsule(&other) } else { Data::Out(&other) }
                )
                .code(),
            0x285
        );
    }
    assert_eq!(host.io.code(blocks(VERIFY, 1, 0, per_mib * 3)), 0);
    for (slba, deallocate) in [(3, 0), (41, 1 << 25)] {
        let mut zeroes = fua(blocks(WRITE_ZEROES, 1, slba as u64, 35));
        zeroes.cdw12 |= deallocate;
        assert_eq!(host.io.code(zeroes), 0);
        model[slba * size..][..35 * size].fill(0);
    }
    host.io.with_data(copy(1, 100, &[(0, 5), (200, 40), (77, 1)])).ok();
    for (from, count, to) in [(0, 5, 100), (200, 40, 105), (77, 1, 145)] {
        model.copy_within(from * size..(from + count) * size, to * size);
    }
    host.io.with_data(copy(1, per_mib.into(), &[(0, per_mib)])).ok();
    assert!(host.read(1, per_mib.into(), MIB) == model);
    let (new, wrong) = (pattern(2, size), pattern(3, size));
    assert_eq!(host.compare_and_write(1, Data::Out(&wrong), Data::Out(&new)), (0x285, 0x009));
    assert_eq!(
        host.compare_and_write(2, Data::Out(&model[2 * size..][..size]), Data::InCapsule(&new)),
        (0, 0)
    );
    model[2 * size..][..size].copy_from_slice(&new);
    assert_eq!(host.io.run(fua(blocks(WRITE, 1, 250, 1)), Data::Out(&new)).code(), 0);
    model[250 * size..][..size].copy_from_slice(&new);
    assert_eq!(host.flush(1), 0);

    for slba in [end - 1, end, u64::MAX, u64::MAX / size as u64 + 1] {
        assert_eq!(host.write(1, slba, &pattern(4, 2 * size)), 0x80);
        assert_eq!(host.try_read(1, slba, 2 * size).code(), 0x80);
        assert_eq!(
            [WRITE_ZEROES, VERIFY].map(|opcode| host.io.code(blocks(opcode, 1, slba, 2))),
            [0x80; 2]
        );
        for bad in [
            deallocate(1, &[(0, per_mib), (slba, 2)]),
            copy(1, 0, &[(200, 1), (slba, 2)]),
            copy(1, slba, &[(0, 2)]),
        ] {
            assert_eq!(host.io.with_data(bad).code(), 0x80);
        }
    }
    assert_eq!(host.io.with_data(copy(1, 1, &[(0, 2)])).code(), 0x187);
    // Firmware and vendor opcodes, and a namespace that the device may well have.
    assert_eq!(
        [0x04, 0x10, 0x80, 0x79].map(|opcode| host.io.code(command(opcode, 1, &[]))),
        [0x01; 4]
    );
    assert_eq!(
        [0x80, 0x10, 0x84].map(|opcode| host.admin.code(command(opcode, 1, &[]))),
        [0x01; 3]
    );
    assert_eq!(host.write(2, 0, &new), 0x0b);
    assert!(host.read(1, 0, MIB) == model && host.read(1, end - 1, size) == pattern(1, size));

    // The emulated drives, like files, read as zeroes where they have been deallocated.
    host.io
        .with_data(deallocate(
            1,
            &[(0, per_mib / 4), (9, 0), (u64::from(per_mib / 2), per_mib / 4)],
        ))
        .ok();
    [0, MIB / 2].into_iter().for_each(|start| model[start..][..MIB / 4].fill(0));
    assert!(host.read(1, 0, MIB) == model);
    model
}

fn the_null_backend_keeps_nothing(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&["backend: null, size: 1TiB"]));
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &pattern(1, MIB)), 0);
    assert!(host.read(1, 0, MIB) == vec![0; MIB]);
    assert_eq!(host.compare_and_write(0, Data::Out(&[0; 4096]), Data::Out(&[1; 4096])), (0, 0));
    assert_eq!(host.io.run(blocks(COMPARE, 1, 0, 1), Data::Out(&[1; 4096])).code(), 0x285);
    assert_eq!([WRITE_ZEROES, VERIFY].map(|opcode| host.io.code(blocks(opcode, 1, 0, 2))), [0; 2]);
    assert_eq!(
        [deallocate(1, &[(0, 1)]), copy(1, 9, &[(0, 1)]), copy(1, 1 << 28, &[(0, 1)])]
            .map(|c| host.io.with_data(c).code()),
        [0, 0, 0x80]
    );
}

fn a_read_only_namespace_changes_for_no_command(transport: Transport) {
    let (mut target, data) = (Target::new(transport), pattern(1, MIB));
    std::fs::write(target.path("a.img"), &data).unwrap();
    target.configure(&subsystem(&["path: a.img, read_only: true"]));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.admin.fetch(identify(0, 1), 4096)[99], 1);
    assert_eq!(
        [host.write(1, 0, &[0; 4096]), host.io.code(blocks(WRITE_ZEROES, 1, 0, 1))],
        [0x20; 2]
    );
    assert_eq!(
        [deallocate(1, &[(0, 1)]), copy(1, 0, &[(9, 1)])].map(|c| host.io.with_data(c).code()),
        [0x20; 2]
    );
    assert_eq!(
        host.compare_and_write(0, Data::Out(&data[..4096]), Data::Out(&[0; 4096])),
        (0x009, 0x20)
    );
    assert_eq!(host.flush(1), 0);
    assert!(host.read(1, 0, MIB) == data && target.stored("a.img", 0, MIB) == data);
}

fn racing_hosts_lose_no_update_by_compare_and_write(transport: Transport) {
    const EACH: u64 = 40;
    let target = Target::serving(transport, &subsystem(&["path: a.img, size: 1M"]));
    let (endpoint, ready) = (target.endpoint, &std::sync::Barrier::new(4));
    let race = move |n: u8| {
        let (mut host, mut won, mut lost) = (Host::new(endpoint, n), 0, 0);
        ready.wait();
        while won < EACH {
            let old = host.read(1, 0, 4096);
            let new =
                (u64::from_le_bytes(old[..8].try_into().unwrap()) + 1).to_le_bytes().repeat(512);
            // Odd hosts' second halves have their data before the first halves do.
            let halves = if n % 2 == 1 {
                (Data::Out(&old), Data::InCapsule(&new))
            } else {
                (Data::InCapsule(&old), Data::Out(&new))
            };
            match host.compare_and_write(0, halves.0, halves.1) {
                (0, 0) => won += 1,
                (0x285, 0x009) => lost += 1,
                other => panic!("{other:x?}"),
            }
        }
        lost
    };
    let lost: u32 = std::thread::scope(|scope| {
        [1, 2, 3, 4].map(|n| scope.spawn(move || race(n))).map(|t| t.join().unwrap()).iter().sum()
    });
    assert!(lost > 0, "the hosts never raced");
    assert!(target.stored("a.img", 0, 4096) == (4 * EACH).to_le_bytes().repeat(512));
}

fn a_broken_fused_pair_changes_nothing(transport: Transport) {
    let target = Target::serving(
        transport,
        &subsystem(&["path: a.img, size: 1M", "path: b.img, size: 1M, shared: true"]),
    );
    let mut host = Host::new(target.endpoint, 1);
    let (first, second) = (|c| fused(c, Fuse::FIRST), |c| fused(c, Fuse::SECOND));
    let (compare, write) = (
        |nsid, slba, count| blocks(COMPARE, nsid, slba, count),
        |nsid, slba, count| blocks(WRITE, nsid, slba, count),
    );
    let pairs = [
        (first(compare(1, 0, 1)), compare(1, 0, 1), [0x00a, 0x285]),
        (compare(1, 0, 1), second(write(1, 0, 1)), [0, 0x00a]),
        (first(compare(1, 0, 1)), second(write(1, 1, 1)), [0x009, 0x002]),
        (first(compare(1, 0, 2)), second(write(1, 0, 2)), [0x014, 0x009]),
        (first(write(1, 0, 1)), second(write(1, 0, 1)), [0x002, 0x009]),
        (first(compare(2, 0, 1)), second(write(2, 0, 1)), [0x002, 0x002]),
    ];
    for (a, b, expected) in pairs {
        let bytes = a.blocks() as usize * 4096;
        let cids = [
            host.io.submit(a, Data::InCapsule(&vec![0; bytes])),
            host.io.submit(b, Data::Out(&vec![1; bytes])),
        ];
        assert_eq!(cids.map(|cid| host.io.wait(cid).code()), expected);
    }
    assert!(host.read(1, 0, 8192) == [0; 8192] && host.read(2, 0, 8192) == [0; 8192]);
    assert_eq!(host.io.with_data((command(REGISTER, 2, &[]), vec![1; 16])).code(), 0x01);
}
