//! Large reads over TCP, through emulated NICs that send straight from the pool.

use initiator_tests::host::commands::{READ, blocks};
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, verify};
use initiator_tests::shell::{Undo, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, sh};

use crate::Suite;

const TRACING: &str = "/sys/kernel/tracing";

pub fn add(suite: &mut Suite) {
    suite.guest(lent_reads_verify);
    suite.guest(loans_return_while_a_slow_link_stays_busy);
    suite.guest(a_route_that_copies_is_lent_little);
}

fn serve(address: &str, memory: &str) -> Target {
    sh!("[ -e /sys/class/net/eth0 ] || {}/lab/cable", env!("CARGO_MANIFEST_DIR"));
    let endpoint = Endpoint::new(Transport::Tcp).at(address);
    let (keys, rest) = (endpoint.keys(), subsystem(&["path: a.img, size: 32M"]));
    let config = format!("listen: [{{{keys}}}]\nengine: {{memory: {memory}}}\n{rest}");
    let mut target = Target::serving(Transport::Tcp, &config);
    target.endpoint = endpoint;
    target
}

/// Counts the zero-copy sends that the kernel is asked for during `work`.
fn loans(work: impl FnOnce()) -> usize {
    let event = format!("{TRACING}/events/io_uring/io_uring_submit_req");
    sh!("mountpoint -q {TRACING} || mount -t tracefs tracefs {TRACING}
        echo > {TRACING}/trace; echo 'opcode == 47' > {event}/filter; echo 1 > {event}/enable");
    let _undo = Undo(format!("echo 0 > {event}/enable"));
    work();
    sh!("cat {TRACING}/trace").matches("SEND_ZC").count()
}

fn lent_reads_verify() {
    // The pool is small, so that a buffer given back too soon is overwritten at once.
    let target = serve("198.51.100.1", "20MiB");
    let host = Connection::with(target.endpoint, 1, NQN, "--data-digest").unwrap();
    let disk = host.disk(1);
    // At least 96 reads.
    let count = loans(|| verify(&disk, "--bsrange=32k-256k --iodepth=32 --size=24M"));
    assert!(count >= 96, "only {count} reads were lent");
    until("every loan has returned", || target.total("buffers_in_use") == 0);
    assert!(!target.log().contains("WARN"), "{}", target.log());
}

fn loans_return_while_a_slow_link_stays_busy() {
    let target = serve("198.51.100.1", "256MiB");
    sh!("modprobe sch_netem; tc qdisc add dev eth0 root netem rate 10mbit");
    let _undo = Undo("tc qdisc del dev eth0 root".into());
    let mut host = Host::new(target.endpoint, 1);
    let read = |host: &mut Host| host.io.submit(blocks(READ, 1, 0, 32), Data::In(128 << 10));
    (0..8).for_each(|_| _ = read(&mut host));
    for _ in 0..20 {
        host.io.wire.receive().unwrap().ok();
        read(&mut host);
    }
    // The eight that are on their way, and one or two whose acknowledgement is.
    let held = target.total("buffers_in_use");
    assert!(held <= 12, "{held} buffers are held");
}

fn a_route_that_copies_is_lent_little() {
    let target = serve("192.0.2.1", "20MiB");
    let mut host = Host::new(target.endpoint, 1);
    let count = loans(|| (0..100).for_each(|_| drop(host.read(1, 0, 32 << 10))));
    assert!((1..50).contains(&count), "{count} of 100 reads were lent");
}
