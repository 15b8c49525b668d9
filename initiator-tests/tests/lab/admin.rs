//! Admin commands and discovery.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::kernel::{Connection, attribute, drive};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, host_nqn, pattern, sh};

use crate::Suite;

const FILE: &[&str] = &["path: a.img, size: 8M"];

pub fn add(suite: &mut Suite) {
    suite.here(log_pages_can_be_read_in_parts_and_count_truly);
    suite.here(every_advertised_page_and_feature_answers);
    suite.wires(event_requests_are_bounded_and_can_be_aborted);
    suite.wires(reset_drops_io_queues_and_shutdown_completes);
    suite.wires(a_silent_host_is_freed_after_its_keep_alive_time);
    suite.wires(discovery_shows_each_host_its_own_and_tells_of_changes);
    suite.guest(nvme_cli_gets_what_it_asks_for);
    suite.guest(a_device_gives_its_limits_health_and_status_codes);
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn log_pages_can_be_read_in_parts_and_count_truly() {
    let target = Target::serving(Transport::Tcp, &subsystem(FILE));
    let mut host = Host::new(target.endpoint, 1);
    (0..3).for_each(|_| assert_eq!(host.write(1, 0, &pattern(1, 1 << 20)), 0));
    host.read(1, 0, 4096);
    assert_eq!(host.try_read(1, 5000, 4096).code(), 0x80);
    let smart = host.admin.fetch(log(2, 1, 0, 512), 512);
    // Data units are thousands of 512 bytes, rounded up.
    assert_eq!([32, 48, 64, 80, 176].map(|at| number(&smart[at..])), [1, 7, 1, 3, 1]);
    let error = host.admin.fetch(log(1, 0, 0, 64), 64);
    assert_eq!([0..8, 8..10, 16..24, 24..28].map(|field| number(&error[field])), [1, 1, 5000, 1]);
    assert_eq!(number(&error[12..14]) >> 1 & 0x7ff, 0x80);
    for (lid, bytes) in [(0, 1024), (1, 4096), (2, 512), (3, 512), (5, 4096), (0x0c, 256)] {
        let whole = host.admin.fetch(log(lid, 0, 0, bytes), bytes as usize);
        let parts = [(0, 20), (20, bytes - 20)]
            .map(|(offset, bytes)| host.admin.fetch(log(lid, 0, offset, bytes), bytes as usize));
        assert_eq!(parts.concat(), whole);
    }
    assert_eq!(
        [(516, 4), (2, 4)]
            .map(|(offset, bytes)| host.admin.run(log(3, 0, offset, bytes), Data::In(4)).code()),
        [2; 2]
    );
}

fn every_advertised_page_and_feature_answers() {
    let target = Target::serving(Transport::Tcp, &subsystem(FILE));
    let mut host = Host::new(target.endpoint, 1);
    let [pages, features] = [0, 0x12].map(|lid| host.admin.fetch(log(lid, 0, 0, 1024), 1024));
    let effects = host.admin.fetch(log(5, 0, 0, 4096), 4096);
    for id in 0..256 {
        let listed = |table: &[u8]| table[id as usize * 4] & 1 != 0;
        assert_eq!(
            host.admin.run(log(id, 1, 0, 16), Data::In(16)).code() == 0,
            listed(&pages),
            "log page {id:#x}"
        );
        let feature = match id {
            0x81 => host.admin.run(command(0x0a, 0, &[id, 1]), Data::In(16)),
            _ => host.admin.run(get_feature(id, 1), Data::None),
        };
        assert_eq!(feature.code() == 0, listed(&features), "feature {id:#x}");
        if id != 0x7f {
            assert_eq!(
                host.io.code(command(id as u8, 1, &[])) != 1,
                listed(&effects[1024..]),
                "opcode {id:#x}"
            );
        }
    }
    assert_eq!(host.admin.code(set_feature(6, 0, 0)), 0);
    assert_eq!(host.admin.run(get_feature(6, 0), Data::None).result(), 0);
    assert_eq!(host.admin.code(set_feature(6 | 1 << 31, 0, 1)), 0x10d);
}

fn event_requests_are_bounded_and_can_be_aborted(transport: Transport) {
    let target = Target::serving(transport, &subsystem(FILE));
    let mut host = Host::new(target.endpoint, 1);
    let allowed = host.admin.fetch(identify(1, 0), 4096)[259] + 1;
    let cids: Vec<_> = (0..allowed)
        .map(|_| host.admin.submit(command(EVENT_REQUEST, 0, &[]), Data::None))
        .collect();
    assert_eq!(host.admin.code(command(EVENT_REQUEST, 0, &[])), 0x105);
    let abort = command(0x08, 0, &[u32::from(cids[1]) << 16]);
    assert_eq!([0, 1].map(|_| host.admin.run(abort, Data::None).ok().result()), [0, 1]);
    assert_eq!(host.admin.wait(cids[1]).code(), 0x07);
}

fn reset_drops_io_queues_and_shutdown_completes(transport: Transport) {
    let target = Target::serving(transport, &subsystem(FILE));
    let mut host = Host::new(target.endpoint, 1);
    let csts = |host: &mut Host| host.admin.run(get_property(0x1c, false), Data::None).result();
    assert_eq!(host.admin.code(configure(0)), 0);
    host.io.await_end();
    assert_eq!((csts(&mut host), host.admin.code(command(KEEP_ALIVE, 0, &[]))), (0, 0x0c));
    assert_eq!(host.admin.code(configure(ENABLE)), 0);
    Queue::connect(target.endpoint, &Hello::admin(1).io(host.cntlid, 1)).1.ok();
    assert_eq!(host.admin.code(configure(ENABLE | 1 << 14)), 0);
    until("the shutdown is complete", || csts(&mut host) == 0b1001);
}

fn a_silent_host_is_freed_after_its_keep_alive_time(transport: Transport) {
    let target = Target::serving(transport, &subsystem(FILE));
    let mut host = Host::with(target.endpoint, &Hello { kato_ms: 3000, ..Hello::admin(1) });
    let mut last = std::time::Instant::now();
    for _ in 0..8 {
        std::thread::sleep(std::time::Duration::from_millis(500));
        last = std::time::Instant::now();
        assert_eq!(host.admin.code(command(KEEP_ALIVE, 0, &[])), 0);
    }
    host.io.await_end();
    assert!(last.elapsed().as_secs() >= 3);
    target.await_log("no Keep Alive came in time");
    until("its queues are freed", || target.total("queues") == 0);
}

fn discovery_shows_each_host_its_own_and_tells_of_changes(transport: Transport) {
    let (mut target, reached) = (Target::new(transport), Endpoint::new(transport));
    // In the guest, which has no network, the listener is a wildcard.
    let listener = if initiator_tests::in_guest() { reached.at("0.0.0.0") } else { reached };
    let yaml = |allowed| {
        format!(
            "listen: [{{{}}}]\nreferrals: [{{address: 192.0.2.77, port: 8009}}]\nsubsystems:\n- {{nqn: {NQN}, hosts: any}}\n- {{nqn: {NQN}2, hosts: [{{nqn: {}}}]}}\n",
            listener.keys(),
            host_nqn(allowed)
        )
    };
    target.configure(&yaml(2));
    target.start();
    let discovery = "nqn.2014-08.org.nvmexpress.discovery";
    let (mut queue, _) = Queue::connect(
        reached,
        &Hello { subsystem: discovery.into(), kato_ms: 120_000, ..Hello::admin(1) },
    );
    assert_eq!([queue.code(configure(ENABLE)), queue.code(set_feature(0x0b, 0, 1 << 31))], [0; 2]);
    let list = |queue: &mut Queue| {
        let page = queue.fetch(log(0x70, 0, 0, 8192), 8192);
        let text =
            |field: &[u8]| String::from_utf8_lossy(field).trim_matches([' ', '\0']).to_owned();
        let entries = page.chunks(1024).skip(1).take(page[8].into());
        (
            page[0],
            entries
                .map(|e| {
                    format!(
                        "{} {} {}:{}",
                        e[2],
                        text(&e[256..512]),
                        text(&e[512..768]),
                        text(&e[32..64])
                    )
                })
                .collect::<Vec<_>>(),
        )
    };
    let (here, (generation, entries)) = (reached.address, list(&mut queue));
    assert_eq!(
        entries,
        [
            format!("3 {discovery} {here}"),
            format!("2 {NQN} {here}"),
            format!("1 {discovery} 192.0.2.77:8009")
        ]
    );
    let denied =
        Queue::connect(reached, &Hello { subsystem: format!("{NQN}2"), ..Hello::admin(1) }).1;
    assert_eq!(denied.code(), 0x184);
    target.await_log("add its NQN");

    let event = queue.submit(command(EVENT_REQUEST, 0, &[]), Data::None);
    target.reload(&yaml(1), "");
    assert_eq!(queue.wait(event).result(), 0x70_f002);
    let (later, entries) = list(&mut queue);
    assert!(later > generation && entries.contains(&format!("2 {NQN}2 {here}")));
}

fn nvme_cli_gets_what_it_asks_for() {
    let target = Target::serving(
        Transport::Rdma,
        &(subsystem(FILE) + "  serial: STORE1\n  model: A model\n"),
    );
    let host = Connection::new(target.endpoint);
    let (disk, name) = (host.disk(1), &host.name);
    assert_eq!(
        (host.attribute("serial"), host.attribute("model")),
        ("STORE1".into(), "A model".into())
    );
    assert_eq!(attribute(&disk, "uuid"), target.namespace(1)["uuid"]);
    assert_eq!(
        (attribute(&disk, "queue/write_cache"), attribute(&disk, "queue/fua")),
        ("write back".into(), "1".into())
    );
    let on_controller = "id-ctrl nvm-id-ctrl list-ns list-ctrl id-iocs smart-log error-log fw-log effects-log ana-log changed-ns-list-log supported-log-pages resv-notif-log show-regs";
    let on_disk = "id-ns ns-descs cmdset-ind-id-ns smart-log flush verify";
    sh!(
        "for c in {on_controller}; do echo $c; nvme $c /dev/{name} > /dev/null; done; for c in {on_disk}; do echo $c; nvme $c {disk} -n 1 > /dev/null; done"
    );
    sh!(
        "for f in 1 2 4 5 6 7 0xa 0xb 0xf; do nvme get-feature /dev/{name} -f $f > /dev/null || exit; done"
    );

    let block = |n: u64| target.stored("a.img", n * 4096, 4096);
    target.run(&format!("head -c 16384 /dev/urandom > data; nvme write {disk} -c 3 -z 16384 -d data --force-unit-access; nvme compare {disk} -c 3 -z 16384 -d data"));
    sh!(
        "nvme copy {disk} --sdlba=9 --slbs=3 --blocks=0; nvme write-zeroes {disk} -s 0 -c 0; nvme dsm {disk} --ad -s 1 -b 1"
    );
    assert!(
        block(0) == [0; 4096]
            && block(1) == [0; 4096]
            && block(2) != [0; 4096]
            && block(9) == block(3)
    );
    assert_has(
        &target.attempt(&format!("nvme compare {disk} -c 3 -z 16384 -d data")).1,
        "Compare Failure",
    );
    assert_has(
        &target.attempt(&format!("nvme write {disk} -s 2047 -c 3 -z 16384 -d data")).1,
        "LBA Out of Range",
    );
}

fn a_device_gives_its_limits_health_and_status_codes() {
    let ((small, generic), (_, zoned)) = (drive("small512"), drive("zoned"));
    let yaml = subsystem(&[&format!("path: {generic}"), &format!("path: {zoned}")]);
    let mut target = Target::serving(Transport::Rdma, &yaml);
    let mut host = Host::new(target.endpoint, 1);
    let own: serde_json::Value =
        serde_json::from_str(&sh!("nvme smart-log {small} -o json")).unwrap();
    assert_eq!(
        number(&host.admin.fetch(log(2, 1, 0, 512), 512)[1..3]),
        own["temperature"].as_u64().unwrap()
    );
    // Zone Invalid Write: not at the write pointer.
    assert_eq!(host.write(2, 64 * 400 + 5, &[1; 4096]), 0x1bc);
    target.stop();

    target.wrapper = "setpriv --bounding-set -sys_admin".into();
    target.start();
    host = Host { block_size: 512, ..Host::new(target.endpoint, 1) };
    assert_eq!(host.write(1, 0, &[1; 512]), 0);
    let smart = host.admin.fetch(log(2, 1, 0, 512), 512);
    assert_eq!((number(&smart[1..3]), number(&smart[80..])), (0, 1));
    target.await_log("CAP_SYS_ADMIN");
    target.stop();

    let _undo = initiator_tests::shell::Undo("modprobe -r scsi_debug".into());
    let disk = sh!(
        "modprobe sd_mod; modprobe scsi_debug dev_size_mb=16 physblk_exp=3 opt_blks=512 lbpu=1 unmap_granularity=128; until ls /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block 2> /dev/null; do sleep 0.1; done"
    );
    let target = Target::serving(Transport::Rdma, &subsystem(&[&format!("path: /dev/{disk}")]));
    let kernel = Connection::new(target.endpoint);
    for limit in ["logical_block_size", "minimum_io_size", "optimal_io_size"] {
        assert_eq!(
            attribute(&kernel.disk(1), &format!("queue/{limit}")),
            attribute(&disk, &format!("queue/{limit}")),
            "{limit}"
        );
    }
    let npdg = number(&Host::new(target.endpoint, 2).admin.fetch(identify(0, 1), 4096)[68..70]) + 1;
    assert_eq!((npdg * 512).to_string(), attribute(&disk, "queue/discard_granularity"));
    assert_eq!(
        target.namespace(1)["write_cache"],
        attribute(&disk, "queue/write_cache") == "write back"
    );
}
