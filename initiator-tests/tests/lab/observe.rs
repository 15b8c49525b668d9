//! What the operator can see, and the type of service.

use std::io::{Read, Write};

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::shell::{Background, Undo, assert_has, read, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, host_nqn, sh};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.wires(status_metrics_and_top_count_what_hosts_do);
    suite.wires(one_command_between_two_looks_is_timed_even_after_a_flood);
    suite.here(top_has_percentiles_for_a_quiet_flow_beside_a_busy_one);
    suite.here(refusals_are_logged_at_a_bounded_rate);
    suite.wires(limits_are_applied_and_lifted_live);
    suite.guest(tcp_packets_carry_the_listeners_type_of_service);
}

fn status_metrics_and_top_count_what_hosts_do(transport: Transport) {
    let address = Endpoint::new(Transport::Tcp).address;
    let target = Target::serving(
        transport,
        &format!("metrics: {{listen: '{address}'}}\n{}", subsystem(&["path: a.img, size: 1M"])),
    );
    let mut host = Host::new(target.endpoint, 1);
    (0..93).for_each(|_| assert_eq!(host.write(1, 0, &[1; 8192]), 0));
    let status = target.status();
    let controller = &status["subsystems"][0]["controllers"][0];
    let counters = &controller["namespaces"][0]["counters"];
    assert_eq!(
        (&status["version"], &controller["host"], &counters["written_bytes"]),
        (&1.into(), &host_nqn(1).into(), &(93 * 8192).into())
    );
    assert!(counters["disk_ns"].as_u64() > Some(0) && counters["fabric_ns"].as_u64() > Some(0));

    let (mut scrape, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    scrape.write_all(b"GET /metrics HTTP/1.1\r\nHost: target\r\n\r\n").unwrap();
    scrape.read_to_string(&mut page).unwrap();
    let labels = format!("subsystem=\"{NQN}\",nsid=\"1\"");
    assert_has(&page, &format!("nvmeofd_namespace_commands_total{{{labels},kind=\"write\"}} 93\n"));
    assert_has(
        &page,
        &format!(
            "nvmeofd_host_latency_seconds_count{{{labels},host=\"{}\",cntlid=\"1\"}} 14\n",
            host_nqn(1)
        ),
    );
    let dashboard = read(concat!(env!("CARGO_MANIFEST_DIR"), "/../config/grafana-dashboard.json"));
    serde_json::from_str::<serde_json::Value>(&dashboard).unwrap();
    for name in dashboard
        .split(|c: char| c != '_' && !c.is_alphanumeric())
        .filter(|word| word.starts_with("nvmeofd_"))
    {
        assert_has(&page, &format!("\n{name}{{"));
    }

    let mut top = Background::start(&format!("nvmeofd top -n 1 --socket {}", target.path("state")));
    while top.is_running() {
        host.read(1, 0, 4096);
    }
    let frame = top.wait();
    let row: Vec<_> = frame.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(
        row[0] == host_nqn(1)
            && row[3] != "0"
            && row[4] == "0"
            && row[8].ends_with('s')
            && row[13].ends_with('%'),
        "{frame}"
    );
    drop(host);
    target.await_log("the host closed the connection");
    assert_eq!(target.namespace(1)["counters"]["writes"], 93);
}

const NULLS: &[&str] = &["backend: null, size: 1G", "backend: null, size: 1G"];

fn read_in_a_burst(host: &mut Host) {
    let submit = |_| host.io.submit(blocks(READ, 1, 0, 1), Data::In(4096));
    for cid in (0..16).map(submit).collect::<Vec<_>>() {
        host.io.wait(cid).ok();
    }
}

fn one_command_between_two_looks_is_timed_even_after_a_flood(transport: Transport) {
    let target = Target::serving(transport, &subsystem(NULLS));
    let mut host = Host::new(target.endpoint, 1);
    let timed = |nsid: u32| -> u64 {
        let buckets = target.namespace(nsid as usize)["counters"]["latency"].clone();
        buckets.as_array().unwrap().iter().map(|bucket| bucket[1].as_u64().unwrap()).sum()
    };
    (0..80).for_each(|_| read_in_a_burst(&mut host));
    for nsid in [1, 2, 1, 2] {
        until("the target is idle", || target.total("commands") == 0);
        let before = timed(nsid);
        host.read(nsid, 0, 4096);
        until("it is timed", || timed(nsid) == before + 1);
    }
}

fn top_has_percentiles_for_a_quiet_flow_beside_a_busy_one() {
    let target = Target::serving(Transport::Tcp, &subsystem(NULLS));
    let [mut quiet, mut busy] = [1, 2].map(|n| Host::new(target.endpoint, n));
    // A flow that has never been used is not shown.
    quiet.read(1, 0, 4096);
    let mut top =
        Background::start(&format!("nvmeofd top --json -n 2 --socket {}", target.path("state")));
    while top.is_running() {
        (0..7).for_each(|_| read_in_a_burst(&mut busy));
        assert_eq!(quiet.write(2, 0, &[1; 8192]), 0);
    }
    let output = top.wait();
    assert_eq!(output.lines().count(), 2, "{output}");
    for line in output.lines() {
        let frame: serde_json::Value = line.parse().unwrap();
        let [busy, quiet, idle] = &frame["flows"].as_array().unwrap()[..] else { panic!("{line}") };
        for (flow, host, nsid) in [(busy, 2, 1), (quiet, 1, 2)] {
            assert!(flow["host"] == host_nqn(host) && flow["subsystem"] == NQN, "{line}");
            let percentiles = ["p50_ns", "p99_ns", "p999_ns"].map(|name| flow[name].as_u64());
            assert!(flow["nsid"] == nsid && percentiles[0] > Some(0), "{line}");
            assert!(percentiles.is_sorted(), "{line}");
        }
        let rate = |name: &str| quiet[name].as_f64().unwrap();
        assert_eq!((rate("written_bytes_per_second") / rate("writes_per_second")).round(), 8192.0);
        assert!(
            frame["version"] == 1 && idle["samples"] == 0 && idle["p50_ns"].is_null(),
            "{line}"
        );
    }
}

fn refusals_are_logged_at_a_bounded_rate() {
    let target = Target::serving(Transport::Tcp, "");
    let (mut queue, start) =
        (Queue::open(target.endpoint, &Hello::admin(1)), std::time::Instant::now());
    (0..1000).for_each(|_| assert_eq!(queue.with_data(Hello::admin(1).connect()).code(), 0x182));
    target.await_log("too many connection events");
    let lines: Vec<serde_json::Value> = target
        .log()
        .lines()
        .filter(|line| line.contains("host refused"))
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(lines.len() as u64 <= 220 + 20 * start.elapsed().as_secs());
    assert!(
        lines[0]["host"] == host_nqn(1)
            && lines[0]["address"].is_string()
            && lines[0]["reason"].is_string()
    );
    assert_eq!(target.status()["connections"]["refused"], 1000);
}

/// How closely limits hold is shown by the simulation, which has its own clock.
fn limits_are_applied_and_lifted_live(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&["backend: null, size: 1G"]));
    let mut host = Host::new(target.endpoint, 1);
    target.reload(&subsystem(&["backend: null, size: 1G, limits: {bandwidth: 1}"]), "");
    host.read(1, 0, 4096);
    // At a byte a second, this one's turn is an hour away.
    let held = host.io.submit(blocks(READ, 1, 0, 1), Data::In(4096));
    until("it waits", || target.total("commands") == 1);
    assert_eq!(target.namespace(1)["counters"]["reads"], 1);
    target.reload(&subsystem(&["backend: null, size: 1G"]), "");
    host.io.wait(held).ok();
}

/// For RDMA, see the test with two guests.
fn tcp_packets_carry_the_listeners_type_of_service() {
    let transport = Transport::Tcp;
    let endpoint = Endpoint::new(transport);
    let _target = Target::serving(
        transport,
        &format!(
            "listen: [{{{}, tos: 104}}]\n{}",
            endpoint.keys(),
            subsystem(&["backend: null, size: 1G"])
        ),
    );
    let _undo = Undo("nft delete table ip lab".into());
    sh!(
        "nft 'table ip lab {{ chain out {{ type filter hook output priority 0; ip dscp 26 counter; }}; }}'"
    );
    Host::new(endpoint, 1).read(1, 0, 4096);
    let marked = sh!("nft list table ip lab | grep -oP 'packets \\K[0-9]+'");
    assert_ne!(marked, "0");
}
