//! What other hosts send and expect, and hosts whose authentication fails.

use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use initiator_tests::host::commands::*;
use initiator_tests::host::tcp::Tcp;
use initiator_tests::host::{Answer, Data, Host, Queue, auth};
use initiator_tests::kernel::{Connection, attribute, drive};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, pattern, sh};
use rustix::process::Signal;

use crate::Suite;

const FILES: &[&str] = &["path: a.img, size: 8M", "path: b.img, size: 8M"];
/// Fields of Connect's data.
const HOST_ID: Range<usize> = 0..16;
const HOST_NQN: Range<usize> = 512..768;

pub fn add(suite: &mut Suite) {
    suite.here(a_host_that_fails_to_authenticate_again_is_still_fenced);
    suite.here(a_host_that_fails_to_authenticate_again_still_loses_a_removed_namespace);
    suite.here(a_host_that_leaves_when_asked_to_authenticate_is_logged_with_the_cure);
    suite.here(a_host_needs_no_nqn_where_any_may_connect);
    suite.here(an_io_queue_needs_no_host_id_but_may_not_have_another);
    suite.here(the_longest_advertised_zeroing_and_deallocation_work);
    suite.here(a_lost_store_is_inaccessible_until_it_returns);
    suite.here(a_stop_resets_no_host_that_is_still_sending);
    suite.guest(linux_zeroes_and_discards_whole_disks_within_the_limits);
    suite.guest(nvme_cli_lists_every_feature);
    suite.guest(linux_keeps_the_disk_of_a_lost_store);
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Host 1 has a key, and host 2 has none.
fn keyed(namespaces: &[&str]) -> String {
    let (one, two) = (host_nqn(1), host_nqn(2));
    subsystem_for(&format!("[{{nqn: {one}, dhchap_key_file: key}}, {{nqn: {two}}}]"), namespaces)
}

fn keyed_target() -> Target {
    let mut target = Target::new(Transport::Tcp);
    target.run(&format!("umask 077; echo {} > key", auth::KEY));
    target.configure(&keyed(FILES));
    target.start();
    target
}

fn connect_without(target: &Target, hello: &Hello, field: Range<usize>) -> (Queue, Answer) {
    let (mut queue, (command, mut data)) = (Queue::open(target.endpoint, hello), hello.connect());
    data[field].fill(0);
    let answer = queue.with_data((command, data));
    (queue, answer)
}

fn a_host_that_fails_to_authenticate_again_is_still_fenced() {
    let target = keyed_target();
    let [mut victim, mut winner] = [1, 2].map(|n| Host::new(target.endpoint, n));
    assert_eq!(victim.reserve(REGISTER, 0, &[0, 0xa]), 0);
    assert_eq!(victim.reserve(ACQUIRE, 0x100, &[0xa, 0]), 0);
    assert_eq!(winner.reserve(REGISTER, 0, &[0, 0xb]), 0);
    assert!(victim.admin.authenticate(&Hello::admin(1), &auth::SECRET));
    assert_eq!(victim.write(1, 0, &[1; 4096]), 0);

    assert!(!victim.admin.authenticate(&Hello::admin(1), &auth::WRONG_SECRET));
    assert_eq!(winner.reserve(ACQUIRE, 0x102, &[0xb, 0xa]), 0);
    assert_eq!(winner.write(1, 0, &[2; 4096]), 0);
    let late = victim.io.attempt(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[3; 4096]));
    assert!(late.is_none_or(|answer| answer.code() == 0x83));
    victim.io.await_end();
    assert!(winner.read(1, 0, 4096) == [2; 4096]);
    target.await_log("authentication failed");
}

fn a_host_that_fails_to_authenticate_again_still_loses_a_removed_namespace() {
    let target = keyed_target();
    let mut host = Host::new(target.endpoint, 1);
    let report = command(0x0e, 2, &[1023, 1]);
    host.io.fetch(report, 4096);
    assert!(!host.admin.authenticate(&Hello::admin(1), &auth::WRONG_SECRET));
    target.reload(&keyed(&FILES[..1]), "--force");
    assert!(host.io.attempt(report, Data::In(4096)).is_none_or(|answer| answer.code() == 0x0b));
    assert_eq!(Host::new(target.endpoint, 1).flush(1), 0);
}

fn a_host_that_leaves_when_asked_to_authenticate_is_logged_with_the_cure() {
    let target = keyed_target();
    let cure = "the host left when asked to authenticate; give it its key with `--dhchap-secret`";
    assert!(auth::is_required(Queue::connect(target.endpoint, &Hello::admin(1)).1.ok().result()));
    target.await_log(cure);
    assert_has(&target.log(), "host refused");

    let host = Host::new(target.endpoint, 1);
    Queue::connect(target.endpoint, &Hello::admin(1).io(host.cntlid, 2)).1.ok();
    target.await_log(&format!("I/O queue 2: {cure}"));
}

fn a_host_needs_no_nqn_where_any_may_connect() {
    let (target, hello) = (Target::serving(Transport::Tcp, &subsystem(FILES)), Hello::admin(1));
    let (mut admin, answer) = connect_without(&target, &hello, HOST_NQN);
    let cntlid = answer.ok().result() as u16;
    assert_eq!(admin.code(configure(ENABLE)), 0);
    let (io, answer) = connect_without(&target, &hello.io(cntlid, 1), HOST_NQN);
    answer.ok();
    let mut host = Host { admin, io, cntlid, block_size: 4096 };
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    assert_eq!(target.status()["subsystems"][0]["controllers"][0]["host"], "");

    target.reload(&subsystem_for(&format!("[{{nqn: {}}}]", host_nqn(1)), FILES), "--force");
    host.io.await_end();
    assert_eq!(connect_without(&target, &hello, HOST_NQN).1.code(), 0x184);
    target.await_log("the host sent no NQN");

    let hello = Hello { subsystem: nvme::Nqn::DISCOVERY.into(), ..hello };
    let (mut discovery, _) = connect_without(&target, &hello, HOST_NQN);
    assert_eq!(discovery.code(configure(ENABLE)), 0);
    assert!(!String::from_utf8_lossy(&discovery.fetch(log(0x70, 0, 0, 4096), 4096)).contains(NQN));
}

fn an_io_queue_needs_no_host_id_but_may_not_have_another() {
    let target = Target::serving(Transport::Tcp, &subsystem(FILES));
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.reserve(REGISTER, 0, &[0, 1]), 0);
    assert_eq!(host.reserve(ACQUIRE, 0x100, &[1, 0]), 0);
    let hello = Hello::admin(1).io(host.cntlid, 2);
    assert_eq!(connect_without(&target, &hello, 0..8).1.code(), 0x182);
    assert_eq!(
        connect_without(&target, &Hello { host: 2, ..hello.clone() }, HOST_ID).1.code(),
        0x182
    );
    // It has the controller's ID, and so its reservation.
    let (mut queue, answer) = connect_without(&target, &hello, HOST_ID);
    answer.ok();
    queue.run(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[1; 4096])).ok();
}

fn the_longest_advertised_zeroing_and_deallocation_work() {
    let yaml = subsystem(&["path: a.img, size: 256M, block_size: 512"]);
    let target = Target::serving(Transport::Tcp, &yaml);
    let mut host = Host { block_size: 512, ..Host::new(target.endpoint, 1) };
    let limits = host.admin.fetch(identify(6, 0), 4096);
    let (zeroed, ranges, deallocated) = (8u32 << limits[1], limits[3], number(&limits[4..8]));
    assert!(zeroed > 2048 && zeroed <= 1 << 16, "a command counts its blocks in 16 bits");
    assert!(ranges > 0 && deallocated > 0 && number(&limits[8..16]) >= deallocated);

    // The last block of the range is cleared, and the next is not.
    let mut clears = |end: u64, clear: &dyn Fn(&mut Queue) -> u16| {
        assert_eq!(host.write(1, end - 1, &[7; 1024]), 0);
        assert_eq!(clear(&mut host.io), 0);
        assert!(host.read(1, end - 1, 1024) == [[0; 512], [7; 512]].concat());
    };
    clears(zeroed.into(), &|io| io.code(blocks(WRITE_ZEROES, 1, 0, zeroed)));
    clears(deallocated, &|io| io.with_data(deallocate(1, &[(0, deallocated as u32)])).code());
    let list: Vec<_> = (0..u64::from(ranges)).map(|index| (index * 8, 8)).collect();
    clears(u64::from(ranges) * 8, &|io| io.with_data(deallocate(1, &list)).code());
}

fn a_lost_store_is_inaccessible_until_it_returns() {
    let target = Target::serving(Transport::Tcp, &subsystem(FILES));
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.admin.code(set_feature(0x0b, 0, 1 << 8 | 1 << 11)), 0);
    let identity = |host: &mut Host| {
        let [page, ids, list] =
            [(0, 1), (3, 1), (2, 0)].map(|(cns, nsid)| host.admin.fetch(identify(cns, nsid), 4096));
        (page[..16].to_vec(), ids, list)
    };
    let before = identity(&mut host);
    // Returns the ANA log, and the group of the first namespace.
    let change = |host: &mut Host, script: &str| {
        let event = host.admin.submit(command(EVENT_REQUEST, 0, &[]), Data::None);
        target.run(script);
        assert_eq!(host.admin.wait(event).result(), 0x0c_0302);
        assert!(identity(host) == before);
        host.admin.fetch(log(0x0c, 0, 0, 4096), 4096);
        number(&host.admin.fetch(identify(0, 1), 4096)[92..96])
    };

    assert_eq!(change(&mut host, "truncate -s 1M a.img"), 129);
    assert_eq!([1, 2].map(|nsid| host.flush(nsid)), [0x302, 0]);
    assert_eq!(host.reserve(REGISTER, 0, &[0, 1]), 0x302);
    let confirm =
        format!("truncate -s 8M a.img; nvmeofd confirm {NQN} 1 --socket state/admin.sock");
    assert_eq!(change(&mut host, &confirm), 1);
    assert_eq!(host.flush(1), 0);
    assert!(host.admin.fetch(log(4, 0, 0, 4096), 4096) == [0; 4096]);
}

/// On Linux, a send after a reset kills the program whose I/O it carries.
fn a_stop_resets_no_host_that_is_still_sending() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(FILES));
    let tcp = Tcp::connect(target.endpoint.address, 0);
    let mut stream = tcp.stream.try_clone().unwrap();
    let mut queue = Queue::over(Box::new(tcp));
    queue.with_data(Hello::admin(1).connect()).ok();
    let began = Instant::now();
    target.signal(Signal::TERM);
    queue.await_end();
    until("the target gives up on the host", || stream.write_all(&[0; 72]).is_err());
    assert!(began.elapsed() >= Duration::from_millis(500), "reset after {:?}", began.elapsed());
    target.stop();
}

fn linux_zeroes_and_discards_whole_disks_within_the_limits() {
    let (block, passthrough) = (drive("plain4096").0, drive("small512").1);
    let paths = [block, passthrough].map(|path| format!("path: {path}"));
    let yaml = subsystem(&["path: a.img, size: 300M, block_size: 512", &paths[0], &paths[1]]);
    let target = Target::serving(Transport::Rdma, &yaml);
    let (kernel, mut host) = (Connection::new(target.endpoint), Host::new(target.endpoint, 2));
    for (nsid, disk) in [1, 2, 3].map(|nsid| (nsid, kernel.disk(nsid))) {
        let value = |name| attribute(&disk, name).parse::<u64>().unwrap();
        let (block_size, bytes) = (value("queue/logical_block_size"), value("size") * 512);
        assert_eq!(value("queue/write_zeroes_max_bytes"), 32 << 20);
        assert_eq!(value("queue/discard_max_bytes"), block_size << 18);
        host.block_size = block_size as usize;
        let places = [0, (32 << 20) - 4096, bytes - 8192].map(|offset| offset / block_size);
        for flag in ["-z", ""] {
            places.iter().for_each(|&at| assert_eq!(host.write(nsid, at, &pattern(at, 8192)), 0));
            sh!("blkdiscard -f {flag} {disk}");
            // The emulated drives, like files, read as zeroes where they have been deallocated.
            assert!(
                places.iter().all(|&at| host.read(nsid, at, 8192) == [0; 8192]),
                "{disk} {flag}"
            );
        }
    }
}

fn nvme_cli_lists_every_feature() {
    let target = Target::serving(Transport::Rdma, &subsystem(FILES));
    let host = Connection::new(target.endpoint);
    assert_has(&sh!("nvme get-feature /dev/{}", host.name), "Keep Alive Timer");
    assert_has(&sh!("nvme get-feature {}", host.disk(1)), "Reservation Persistence");
}

fn linux_keeps_the_disk_of_a_lost_store() {
    let target = Target::serving(Transport::Rdma, &subsystem(FILES));
    let host = Connection::new(target.endpoint);
    let disks = [1, 2].map(|nsid| host.disk(nsid));
    let states = || sh!("cat /sys/class/nvme/{}/nvme*/ana_state | sort | xargs", host.name);
    let read = |disk: &str| sh!("dd if={disk} of=/dev/null bs=4k count=1 iflag=direct");
    target.run("truncate -s 1M a.img");
    until("the path is inaccessible", || states() == "inaccessible optimized");
    assert_eq!(attribute(&disks[0], "size"), "16384");
    read(&disks[1]);
    target.run("truncate -s 8M a.img");
    target.admin(&format!("confirm {NQN} 1"));
    until("the path is back", || states() == "optimized optimized");
    read(&disks[0]);
}
