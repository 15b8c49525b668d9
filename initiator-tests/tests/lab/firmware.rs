//! A device whose queue pairs wait for firmware, and whose completion queues are small.

use std::collections::BTreeSet;

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue, rdma};
use initiator_tests::shell::{self, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, pattern};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.guest(only_crews_wait_for_firmware);
    suite.guest(completion_queues_are_added_as_hosts_come);
    suite.guest(a_host_may_leave_while_its_pair_is_made);
}

fn slow_target() -> Target {
    let mut target = Target::new(Transport::Rdma);
    std::fs::write(target.path("firmware.c"), include_str!("firmware.c")).unwrap();
    target.run("cc -shared -fPIC -o firmware.so firmware.c");
    target.wrapper = format!("env LD_PRELOAD={}", target.path("firmware.so"));
    target.configure(&subsystem(&["path: disk.img, size: 16M"]));
    target.start();
    target.run("rm calls");
    target
}

fn count(target: &Target, call: &str) -> usize {
    shell::read(target.path("calls")).lines().filter(|line| line.starts_with(call)).count()
}

/// Every pair and every ID must go, and no thread but a crew's may have waited for them.
fn assert_all_ends(target: &Target, pairs: usize, requests: usize) {
    until("all is destroyed", || {
        [count(target, "destroy_qp"), count(target, "destroy_id")] == [pairs, requests]
            && [target.total("queues"), target.total("buffers_in_use")] == [0; 2]
    });
    let calls = shell::read(target.path("calls"));
    let threads: BTreeSet<_> = calls.lines().filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(threads, ["rdma-closing", "rdma-opening"].into(), "{calls}");
}

fn assert_served(host: &mut Host, seed: u64) {
    let data = pattern(seed, 64 << 10);
    assert_eq!(host.admin.code(command(KEEP_ALIVE, 0, &[])), 0);
    assert_eq!(host.write(1, 0, &data), 0);
    assert!(host.read(1, 0, data.len()) == data);
}

/// Each call in turn is held for one host, while another is served.
fn only_crews_wait_for_firmware() {
    let target = slow_target();
    let (endpoint, mut host) = (target.endpoint, Host::new(target.endpoint, 1));
    let held =
        ["create_qp", "modify_qp", "accept", "disconnect", "fail_qp", "destroy_qp", "destroy_id"];
    for (round, call) in (1..).zip(held) {
        let before = count(&target, call);
        target.run(&format!("touch hold-{call}"));
        let other = std::thread::spawn(move || drop(Queue::connect(endpoint, &Hello::admin(2))));
        until("the call is made", || count(&target, call) > before);
        assert_served(&mut host, round as u64);
        if matches!(call, "fail_qp" | "destroy_qp") {
            assert_eq!(target.total("queues"), 3, "a queue went before its pair");
        }
        target.run(&format!("rm hold-{call}"));
        other.join().unwrap();
        until("the other has gone", || count(&target, "destroy_id") == round);
    }
    drop(host);
    assert_all_ends(&target, held.len() + 2, held.len() + 2);
}

fn completion_queues_are_added_as_hosts_come() {
    let target = slow_target();
    let mut made = Vec::new();
    for round in 1..=2 {
        let mut host = Host::new(target.endpoint, 1);
        let hello = |qid| Hello::admin(1).io(host.cntlid, qid);
        let connect = |qid| Queue::connect(target.endpoint, &hello(qid)).0;
        let mut queues: Vec<_> = (2..=14).map(connect).collect();
        assert_served(&mut host, 0);
        for queue in &mut queues {
            let answer = queue.run(blocks(READ, 1, 0, 16), Data::In(64 << 10));
            assert!(answer.ok().data == pattern(0, 64 << 10));
        }
        drop((queues, host));
        assert_all_ends(&target, 15 * round, 15 * round);
        made.push(count(&target, "create_cq"));
    }
    assert!(made[0] >= 4 && made[1] == made[0], "room is taken once, and used again: {made:?}");
}

fn a_host_may_leave_while_its_pair_is_made() {
    let target = slow_target();
    let (address, request) = (target.endpoint.address, rdma::request(0, 32));
    target.run("touch hold-create_qp");
    // More than the crew takes at once, so that some leave from the line.
    let hosts: Vec<_> = (0..20).map(|_| rdma::ask(address, &request)).collect();
    until("pairs are being made", || count(&target, "create_qp") == 8);
    drop(hosts);
    target.run("rm hold-create_qp");
    until("the requests have gone", || count(&target, "destroy_id") == 20);
    let pairs = count(&target, "create_qp");

    target.run("touch fail");
    let refusal = rdma::Rdma::connect(address, &request).err();
    assert_eq!(refusal, Some(nvme::rdma::RejectStatus::NO_RESOURCES.0));
    target.await_log("cannot set up a queue pair");
    target.run("rm fail");
    assert_served(&mut Host::new(target.endpoint, 1), 0);
    assert_all_ends(&target, pairs + 2, 23);
}
