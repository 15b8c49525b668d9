//! Reservations.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::Connection;
use initiator_tests::shell::{assert_has, attempt, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, sh};

use crate::Suite;
use crate::faults::Mapped;

const CONFLICT: u16 = 0x83;
const PERSIST: u32 = 3 << 30;
const FILE: &[&str] = &["path: a.img, size: 1M"];

pub fn add(suite: &mut Suite) {
    suite.wires(each_type_admits_whom_the_specification_says);
    suite.here(preempting_and_clearing_tell_the_hosts_that_lose);
    suite.here(reservations_outlive_connections_and_if_asked_a_crash);
    suite.guest(a_fenced_write_at_the_disk_holds_the_preempt_back);
    suite.guest(nvme_cli_reserves_and_is_fenced);
}

fn report(host: &mut Host) -> Vec<u8> {
    host.io.fetch(command(0x0e, 1, &[1023, 1]), 4096)
}

/// Two hosts with the keys 1 and 2, of which the first holds Write Exclusive.
fn holder_and_registrant(target: &Target) -> [Host; 2] {
    let [mut a, mut b] = [1, 2].map(|n| Host::new(target.endpoint, n));
    assert_eq!(
        [
            a.reserve(REGISTER, 0, &[0, 1]),
            b.reserve(REGISTER, 0, &[0, 2]),
            a.reserve(ACQUIRE, 1 << 8, &[1, 0])
        ],
        [0; 3]
    );
    [a, b]
}

fn each_type_admits_whom_the_specification_says(transport: Transport) {
    let target = Target::serving(transport, &subsystem(FILE));
    let mut hosts = [1, 2, 3].map(|n| Host::new(target.endpoint, n));
    assert_eq!([0, 1].map(|n| hosts[n].reserve(REGISTER, 0, &[0, 10 + n as u64])), [0; 2]);
    // Whether the holder, a registrant and a stranger may read and write.
    let table = [
        (1, "rw r- r-"),
        (2, "rw -- --"),
        (3, "rw rw r-"),
        (4, "rw rw --"),
        (5, "rw rw r-"),
        (6, "rw rw --"),
    ];
    for (rtype, expected) in table {
        assert_eq!(hosts[0].reserve(ACQUIRE, rtype << 8, &[10, 0]), 0);
        assert_eq!(hosts[2].reserve(ACQUIRE, rtype << 8, &[0, 0]), CONFLICT);
        let rights = [0, 1, 2].map(|n| {
            let mark = [rtype as u8 * 10 + n as u8; 4096];
            let (read, write) =
                (hosts[n].try_read(1, 0, 4096).code(), hosts[n].write(1, n as u64, &mark));
            assert!([read, write].iter().all(|code| [0, CONFLICT].contains(code)));
            assert_eq!(target.stored("a.img", n as u64 * 4096, 4096) == mark, write == 0);
            assert_eq!(
                [hosts[n].flush(1), hosts[n].io.code(blocks(WRITE_ZEROES, 1, 9, 1))],
                [write; 2]
            );
            format!("{}{}", if read == 0 { 'r' } else { '-' }, if write == 0 { 'w' } else { '-' })
        });
        assert_eq!(rights.join(" "), expected, "type {rtype}");
        assert_eq!(report(&mut hosts[2])[4..7], [rtype as u8, 2, 0]);
        assert_eq!(hosts[0].reserve(RELEASE, rtype << 8, &[99]), CONFLICT);
        assert_eq!(hosts[0].reserve(RELEASE, rtype << 8, &[10]), 0);
    }
}

fn preempting_and_clearing_tell_the_hosts_that_lose() {
    let target = Target::serving(Transport::Tcp, &subsystem(FILE));
    let [mut a, mut b] = holder_and_registrant(&target);
    let event = a.admin.submit(command(EVENT_REQUEST, 0, &[]), Data::None);
    assert_eq!(b.reserve(ACQUIRE, 2 | 1 << 8, &[2, 1]), 0);
    assert_eq!(a.admin.wait(event).result(), 0x80_0006);
    assert_eq!(
        a.admin.fetch(log(0x80, 0, 0, 64), 64)[..13],
        [1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1]
    );
    assert_eq!(a.admin.fetch(log(0x80, 0, 0, 64), 64), [0; 64]);
    assert_eq!((a.write(1, 0, &[1; 4096]), b.write(1, 0, &[2; 4096])), (CONFLICT, 0));
    assert_eq!(report(&mut a)[..7], [3, 0, 0, 0, 1, 1, 0]);

    assert_eq!(
        [
            a.reserve(REGISTER, 0, &[0, 5]),
            a.reserve(REGISTER, 2, &[4, 6]),
            a.reserve(REGISTER, 2, &[5, 6])
        ],
        [0, CONFLICT, 0]
    );
    assert_eq!(a.reserve(RELEASE, 1, &[6]), 0);
    assert_eq!(b.admin.fetch(log(0x80, 0, 0, 64), 64)[8], 3);
    assert_eq!(report(&mut b)[4..7], [0; 3]);
}

fn reservations_outlive_connections_and_if_asked_a_crash() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(FILE));
    let stranger_writes = |target: &Target| Host::new(target.endpoint, 2).write(1, 0, &[2; 4096]);
    for (persist, after_crash) in [(0, 0), (PERSIST, CONFLICT)] {
        let mut holder = Host::new(target.endpoint, 1);
        assert_eq!(
            [holder.reserve(REGISTER, persist, &[0, 7]), holder.reserve(ACQUIRE, 1 << 8, &[7, 0])],
            [0; 2]
        );
        drop(holder);
        until("the holder has gone", || target.total("queues") == 0);
        assert_eq!(stranger_writes(&target), CONFLICT);
        target.crash_and_restart();
        assert_eq!(stranger_writes(&target), after_crash);
    }
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &[1; 4096]), 0);
    // Serving without them would unfence the stranger.
    target.run("sed -i 's/\"version\": 1/\"version\": 2/' state/namespaces/*.reservations.json");
    target.crash_and_restart();
    assert_has(target.namespace(1)["problem"].as_str().unwrap(), "newer nvmeofd");
    assert_eq!(stranger_writes(&target), 0x302);
}

fn a_fenced_write_at_the_disk_holds_the_preempt_back() {
    let disk = Mapped::new();
    let target = Target::serving(Transport::Rdma, &subsystem(&[&disk.keys()]));
    let [mut a, mut b] = holder_and_registrant(&target);
    disk.stall();
    let early = a.io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[1; 4096]));
    until("the write is at the disk", || target.total("buffers_in_use") == 1);
    // It cannot succeed while that write may still land.
    assert_eq!(b.reserve(ACQUIRE, 2 | 1 << 8, &[2, 1]), 0x82);

    let (preempt, keys) = reservation(ACQUIRE, 2 | 1 << 8, &[2, 1]);
    let preempt = b.io.submit(preempt, Data::InCapsule(&keys));
    report(&mut b);
    let late = a.io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[3; 4096]));
    report(&mut a);
    disk.resume();
    assert_eq!(
        [b.io.wait(preempt).code(), a.io.wait(early).code(), a.io.wait(late).code()],
        [0, 0, 0x1b]
    );
    assert!(b.read(1, 0, 4096) == [1; 4096]);
}

fn nvme_cli_reserves_and_is_fenced() {
    let target = Target::serving(Transport::Rdma, &subsystem(FILE));
    let (kernel, mut other) = (Connection::new(target.endpoint), Host::new(target.endpoint, 2));
    let disk = kernel.disk(1);
    sh!(
        "nvme resv-register {disk} --nrkey=1 --rrega=0; nvme resv-acquire {disk} --crkey=1 --rtype=1 --racqa=0"
    );
    assert_has(&sh!("nvme resv-report {disk} --eds --numd=1023"), "rtype     : 1");
    assert_eq!(other.write(1, 0, &[2; 4096]), CONFLICT);
    assert_eq!(
        [other.reserve(REGISTER, 0, &[0, 2]), other.reserve(ACQUIRE, 1 | 1 << 8, &[2, 1])],
        [0; 2]
    );
    assert_ne!(attempt(&format!("dd if=/dev/urandom of={disk} bs=4k count=1 oflag=direct")).0, 0);
    assert!(other.read(1, 0, 4096) == [0; 4096]);
}
