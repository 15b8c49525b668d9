//! What the kernel's host never sends. All the while, another host's I/O goes on.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use initiator_tests::host::commands::*;
use initiator_tests::host::rdma::{Rdma, request};
use initiator_tests::host::tcp::Tcp;
use initiator_tests::host::{Data, Host, Queue, Wire};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern};
use nvme::{Command, Sgl, SglKind};
use zerocopy::IntoBytes;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.wires(bad_capsules_get_their_status_or_a_disconnect);
    suite.wires(commands_out_of_sequence_and_bad_connects_are_refused);
    suite.wires(limits_refuse_at_once_and_silent_connections_time_out);
    suite.wires(no_reply_carries_stale_pool_bytes);
    suite.guest(bad_private_data_and_keys_end_only_that_connection);
    suite.here(bad_pdus_get_a_termination_request);
    suite.here(pdus_may_be_split_at_any_byte);
    // In the guest the pool can always be locked, without which nothing is lent.
    suite.guest(a_deaf_peer_keeps_no_buffer_past_its_controller);
    suite.here(peers_that_stop_moving_data_hold_a_share_and_time_out);
}

/// Runs `attack` while a well-behaved host verifies its own blocks, and checks that nothing leaks.
fn beside_a_bystander(transport: Transport, engine: &str, attack: impl FnOnce(&Target)) {
    let target =
        Target::serving(transport, &(engine.to_owned() + &subsystem(&["path: a.img, size: 8M"])));
    let (endpoint, stop, ready) =
        (target.endpoint, &AtomicBool::new(false), &std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut host = Host::new(endpoint, 9);
            ready.wait();
            for round in 0.. {
                let (last, data) = (
                    stop.load(Relaxed),
                    pattern(round, [4096, 65_536, 262_144][round as usize % 3]),
                );
                assert_eq!(host.write(1, 1024, &data), 0);
                assert!(host.read(1, 1024, data.len()) == data);
                if last {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        ready.wait();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| attack(&target)));
        stop.store(true, Relaxed);
        outcome.unwrap();
    });
    until("everything is freed", || {
        ["queues", "commands", "buffers_in_use"].map(|name| target.total(name)) == [0; 3]
    });
}

fn capsule(command: Command, sgl: Sgl, data: &[u8]) -> Vec<u8> {
    [Command { sgl, ..command }.as_bytes(), data].concat()
}

fn bad_capsules_get_their_status_or_a_disconnect(transport: Transport) {
    beside_a_bystander(transport, "", |target| {
        let mut host = Host::new(target.endpoint, 1);
        let (write, inside) = (blocks(WRITE, 1, 0, 1), |offset, length| {
            Sgl::unkeyed(SglKind::IN_CAPSULE, offset, length)
        });
        let foreign =
            if transport == Transport::Rdma { SglKind::TRANSPORT } else { SglKind::KEYED };
        let cases = [
            (capsule(write, inside(0, 4096), &[1; 4095]), 0x0f),
            (capsule(write, inside(0, 512), &[1; 4096]), 0x0f),
            (capsule(write, inside(4, u32::MAX), &[1; 4096]), 0x0f),
            (capsule(write, inside(u64::MAX, 4096), &[1; 4096]), 0x16),
            (capsule(blocks(READ, 1, 0, 1), inside(0, 4096), &[1; 4096]), 0x11),
            (capsule(write, Sgl::unkeyed(foreign, 0, 4096), &[]), 0x11),
            (capsule(write, Sgl::unkeyed(SglKind(0x20), 0, 4096), &[]), 0x11),
            (
                capsule(
                    Command { flags: nvme::Flags::new(), ..write },
                    inside(0, 4096),
                    &[1; 4096],
                ),
                0x02,
            ),
            (
                capsule(
                    blocks(WRITE, 1, 1, 1),
                    inside(12, 4096),
                    &[&[1; 12][..], &[2; 4096]].concat(),
                ),
                0,
            ),
        ];
        for (index, (bytes, expected)) in cases.into_iter().enumerate() {
            host.io.wire.send_raw(&bytes);
            assert_eq!(host.io.wait(0).code(), expected, "case {index}");
        }
        assert_eq!(host.io.run(blocks(READ, 1, 0, 257), Data::In(257 << 12)).code(), 0x02);
        assert_eq!([0, 2, 8193, u32::MAX].map(|nsid| host.flush(nsid)), [0x0b; 4]);
        assert_eq!(host.admin.run(identify(1, 0), Data::In(512)).code(), 0x0f);
        assert!(host.read(1, 0, 8192) == [[0; 4096], [2; 4096]].concat());

        let too_much = vec![1; if transport == Transport::Rdma { 8196 } else { 16388 }];
        for bytes in [vec![1; 63], capsule(write, inside(0, 4096), &too_much)] {
            let mut host = Host::new(target.endpoint, 1);
            host.io.wire.send_raw(&bytes);
            host.io.await_end();
        }
        // Event requests are never answered, so they fill a queue for certain.
        let (mut admin, _) =
            Queue::connect(target.endpoint, &Hello { entries: 3, ..Hello::admin(1) });
        assert_eq!(admin.code(configure(ENABLE)), 0);
        for _ in 0..4 {
            admin.submit(command(EVENT_REQUEST, 0, &[]), Data::None);
        }
        admin.await_end();
        target.await_log("more commands than the queue holds");
    });
}

fn commands_out_of_sequence_and_bad_connects_are_refused(transport: Transport) {
    beside_a_bystander(transport, "", |target| {
        let (endpoint, hello) = (target.endpoint, Hello::admin(1));
        let mut admin = Queue::open(endpoint, &hello);
        assert_eq!(
            [
                admin.code(configure(ENABLE)),
                admin.run(blocks(READ, 1, 0, 1), Data::In(4096)).code()
            ],
            [0x0c; 2]
        );
        let (connect, data) = hello.connect();
        assert_eq!(admin.run(connect, Data::Out(&data[..512])).code(), 0x0f);
        assert_eq!(
            admin.with_data((Command { cdw10: 1.into(), ..connect }, data.clone())).code(),
            0x180
        );
        let mut escape = data.clone();
        escape[512..520].copy_from_slice(b"\x1b[2Jevil");
        assert_eq!(admin.with_data((connect, escape)).code(), 0x182);
        let unknown = admin.with_data(
            Hello { subsystem: "nqn.2026-12.org.example:\u{202e}\"none".into(), ..hello.clone() }
                .connect(),
        );
        assert!(unknown.code() == 0x182 && !unknown.completion.status().do_not_retry());

        let cntlid = admin.with_data(hello.connect()).ok().result() as u16;
        assert_eq!(
            [
                admin.with_data(hello.connect()).code(),
                admin.run(identify(1, 0), Data::In(4096)).code()
            ],
            [0x0c; 2]
        );
        assert_eq!(Queue::connect(endpoint, &hello.io(cntlid, 1)).1.code(), 0x0c);
        assert_eq!(admin.code(configure(ENABLE)), 0);
        let (mut first, _) = Queue::connect(endpoint, &hello.io(cntlid, 1));
        assert_eq!(Queue::connect(endpoint, &hello.io(cntlid, 1)).1.code(), 0x0c);
        let (mut thief, answer) = Queue::connect(endpoint, &Hello::admin(2).io(cntlid, 2));
        assert_eq!((answer.code(), answer.result()), (0x182, 0x1_0010));
        assert_eq!(thief.run(blocks(READ, 1, 0, 1), Data::In(4096)).code(), 0x0c);
        assert_eq!([first.code(configure(0)), first.code(command(FLUSH, 1, &[]))], [0x01, 0]);
        target.await_log("no controller with that ID");
        assert!(!target.log().contains(['\x1b', '\u{202e}']) && !target.log().contains("\\u001b"));
    });
}

fn limits_refuse_at_once_and_silent_connections_time_out(transport: Transport) {
    let engine = "engine: {memory: 20M, max_pending_queues: 6, max_controllers: 4, max_controllers_per_host: 2, max_queues_per_host: 2}\n";
    beside_a_bystander(transport, engine, |target| {
        let endpoint = target.endpoint;
        let connects = [1, 1, 1, 2, 3].map(|n| Queue::connect(endpoint, &Hello::admin(n)));
        assert_eq!(connects.each_ref().map(|(_, answer)| answer.code()), [0, 0, 0x181, 0, 0x181]);
        // The two that were refused still wait to connect, and the fifth of these displaces one.
        let [mut silent, _others @ ..] = [4; 5].map(|n| Queue::open(endpoint, &Hello::admin(n)));
        if let Transport::Rdma = transport {
            assert_eq!(Rdma::connect(endpoint.address, &request(3, 32)).err(), Some(3));
        }
        target.await_log("too many queues are waiting");
        silent.await_end();
        target.await_log("did not finish Connect");
    });
}

fn no_reply_carries_stale_pool_bytes(transport: Transport) {
    let target = Target::serving(
        transport,
        &format!(
            "engine: {{memory: 20M}}\n{}",
            subsystem(&["path: a.img, size: 8M", "backend: null, size: 8M"])
        ),
    );
    let mut host = Host::new(target.endpoint, 1);
    let clean = |data: Vec<u8>| {
        assert!(!data.windows(4).any(|four| four == [0xa5; 4] || four == [0xee; 4]))
    };
    for bytes in [8192, 128 << 10, 1 << 20] {
        let secret = vec![0xa5; bytes];
        assert_eq!(host.write(1, 0, &secret), 0);
        assert_eq!(host.admin.run(set_feature(6, 0, 1), Data::Out(&secret[..8192])).code(), 0x0f);
        clean(host.io.fetch(command(0x0e, 1, &[bytes as u32 / 4 - 1, 1]), bytes));
        clean(host.admin.fetch(log(3, 0, 0, bytes as u32), bytes));
        clean(host.admin.fetch(identify(2, 0), 4096));
        clean(host.read(2, 0, bytes));
        clean(host.read(1, 1024, bytes));
        assert!(!host.try_read(1, 2047, bytes).data.contains(&0xa5));
    }
}

fn bad_private_data_and_keys_end_only_that_connection() {
    beside_a_bystander(Transport::Rdma, "", |target| {
        let changed = |at: usize, value: u16| {
            [&request(1, 32)[..at], &value.to_le_bytes(), &request(1, 32)[at + 2..]].concat()
        };
        for (data, status) in [
            (changed(0, 1), 2),
            (changed(2, 999), 3),
            (changed(6, 0), 4),
            (changed(6, 4096), 4),
            (changed(4, 3), 5),
            (vec![], 4),
        ] {
            assert_eq!(Rdma::connect(target.endpoint.address, &data).err(), Some(status));
        }
        for (opcode, kind) in
            [(READ, SglKind::KEYED), (WRITE, SglKind::KEYED), (WRITE, SglKind::KEYED_INVALIDATE)]
        {
            let mut host = Host::new(target.endpoint, 1);
            host.io.wire.send_raw(&capsule(
                blocks(opcode, 1, 0, 1),
                Sgl::keyed(kind, 0x1000, 4096, 0xdead),
                &[],
            ));
            assert!(host.io.wire.receive().is_none());
            // The failed work and the device's event race to give the reason.
            until("the loss is logged", || {
                target
                    .log()
                    .contains(&format!("\"cntlid\":{},\"reason\":\"I/O queue 1: ", host.cntlid))
            });
        }
        assert!(target.stored("a.img", 0, 4096) == [0; 4096]);
    });
}

fn bad_pdus_get_a_termination_request() {
    beside_a_bystander(Transport::Tcp, "", |target| {
        let fresh = || Tcp::connect(target.endpoint.address, 3);
        let good = fresh().protocol.pdu(4, 0, get_property(0, true).as_bytes(), &[]);
        let changed = |at: usize, value| [&good[..at], &[value], &good[at + 1..]].concat();
        let unasked = fresh().protocol.pdu(6, 4, &[0; 16], &[1; 512]);
        let again = initiator_tests::host::tcp::Protocol::new(0).outgoing;
        for (bytes, fes) in [
            (changed(0, 7), 1),
            (changed(2, 24), 1),
            (changed(30, 1), 3),
            (unasked, 1),
            (again, 2),
            (b"GET / HTTP/1.1\r\n".into(), 1),
        ] {
            let mut tcp = fresh();
            tcp.stream.write_all(&bytes).unwrap();
            assert!(tcp.receive().is_none());
            assert_eq!(tcp.protocol.terminated, Some(fes));
        }
        let (mut tcp, (mut connect, data)) = (fresh(), Hello::admin(1).connect());
        connect.sgl = Sgl::unkeyed(SglKind::IN_CAPSULE, 0, 1024);
        let mut damaged = tcp.protocol.pdu(4, 0, connect.as_bytes(), &data);
        damaged[200] ^= 1;
        tcp.stream.write_all(&damaged).unwrap();
        assert_eq!(tcp.receive().unwrap().code(), 0x22);
    });
}

fn pdus_may_be_split_at_any_byte() {
    let target =
        Target::serving(Transport::Tcp, &subsystem(&["path: a.img, size: 1M, block_size: 512"]));
    let host = Host::new(target.endpoint, 1);
    let (mut tcp, (connect, hello)) =
        (Tcp::connect(target.endpoint.address, 3), Hello::admin(1).io(host.cntlid, 2).connect());
    let data = pattern(1, 512);
    for (command, data) in [(connect, &hello), (blocks(WRITE, 1, 0, 1), &data)] {
        tcp.protocol.send(command, Data::InCapsule(data));
        for byte in std::mem::take(&mut tcp.protocol.outgoing) {
            tcp.stream.write_all(&[byte]).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        tcp.receive().unwrap().ok();
    }
    assert_eq!(target.stored("a.img", 0, 512), data);
}

fn a_deaf_peer_keeps_no_buffer_past_its_controller() {
    let target = Target::serving(Transport::Tcp, &subsystem(&["path: a.img, size: 1M"]));
    let Host { admin, mut io, .. } = Host::new(target.endpoint, 1);
    for _ in 0..12 {
        io.submit(blocks(READ, 1, 0, 256), Data::In(1 << 20));
    }
    let port = target.endpoint.address.port();
    until("the socket has data that it cannot send", || {
        initiator_tests::sh!("ss -Htni sport = {port}").contains("notsent")
    });
    assert_ne!(target.total("buffers_in_use"), 0);
    drop(admin);
    until("the buffers are free", || target.total("buffers_in_use") + target.total("queues") == 0);
    assert!(!target.log().contains("stopped moving data"));
}

fn peers_that_stop_moving_data_hold_a_share_and_time_out() {
    beside_a_bystander(Transport::Tcp, "engine: {memory: 32M}\n", |target| {
        let [mut deaf, mut mute] = [1, 2].map(|n| Host::new(target.endpoint, n));
        let data = vec![1; 1 << 20];
        for _ in 0..30 {
            deaf.io.submit(blocks(READ, 1, 0, 256), Data::In(1 << 20));
            mute.io.submit(blocks(WRITE, 1, 0, 256), Data::Out(&data));
        }
        until("both are stuck", || target.total("commands") > 40);
        assert!(Host::new(target.endpoint, 3).read(1, 0, 1 << 20) == vec![0; 1 << 20]);
        assert!(!target.log().contains("stopped moving data"));
        until("both are cut off", || target.log().matches("stopped moving data").count() == 2);
        assert_has(&target.log(), "host1");
    });
}
