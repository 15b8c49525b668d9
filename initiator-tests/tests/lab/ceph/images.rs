//! Namespaces that are served from RBD images.

use std::time::{Duration, Instant};

use initiator_tests::ceph::Cluster;
use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, pattern};
use rustix::process::Signal;

use crate::Suite;
use crate::commands::run_every_command;

const MIB: usize = 1 << 20;
const FILE: &str = "path: a.img, size: 1M";
const CAPACITY_EXCEEDED: u16 = 0x81;
const INACCESSIBLE: u16 = 0x302;
/// Ceph takes three times this to find by itself that a client has died.
const AT_ONCE: Duration = Duration::from_secs(10);

pub fn add(suite: &mut Suite) {
    suite.here(every_command_reaches_the_image);
    suite.here(a_large_deallocation_clears_exactly_its_ranges);
    suite.here(more_commands_than_a_crew_takes_all_end);
    suite.here(hosts_see_growth_from_outside_and_shrinking_needs_confirming);
    suite.here(a_killed_target_is_fenced_and_followed_at_once);
    suite.here(an_upgrade_and_a_stop_release_the_lock);
    suite.here(a_second_target_may_only_read);
    suite.here(a_blocklisted_target_connects_anew);
    suite.here(a_paused_cluster_stalls_only_its_own_namespaces);
    suite.here(a_full_cluster_refuses_only_writes_that_need_room);
    suite.here(a_vanished_or_replaced_image_needs_confirming);
    suite.here(a_cache_or_a_missing_lock_is_refused_with_the_cure);
    suite.here(what_ceph_lacks_leaves_the_rest_served);
}

fn yaml(cluster: &Cluster, namespaces: &[&str]) -> String {
    format!("ceph: {{{}}}\n{}", cluster.keys(), subsystem(namespaces))
}

fn serving(cluster: &Cluster, namespaces: &[&str]) -> Target {
    let target = Target::serving(Transport::Tcp, &yaml(cluster, namespaces));
    (1..=namespaces.len()).for_each(|id| await_state(&target, id, "ok"));
    target
}

#[track_caller]
fn await_state(target: &Target, id: usize, state: &str) {
    until(&format!("namespace {id} is {state}"), || target.namespace(id)["state"] == state);
}

fn problem(target: &Target, id: usize) -> String {
    target.namespace(id)["problem"].to_string()
}

#[track_caller]
fn await_problem(target: &Target, id: usize, part: &str) {
    until(&format!("the problem has `{part}`"), || problem(target, id).contains(part));
}

/// The exit status and the words of a command, on a configuration that is not being served.
fn attempt(yaml: &str, command: &str) -> (i32, String) {
    let target = Target::new(Transport::Tcp);
    target.configure(yaml);
    target.attempt(&format!("nvmeofd {command} nvmeofd.yaml"))
}

fn blocks_seen(host: &mut Host) -> u64 {
    u64::from_le_bytes(host.admin.fetch(identify(0, 1), 4096)[..8].try_into().unwrap())
}

/// The address of the client that has the image's lock.
fn owner(cluster: &Cluster, image: &str) -> Option<String> {
    let locks = cluster.rbd(&format!("lock list --format json {image}"));
    serde_json::from_str::<serde_json::Value>(&locks).unwrap()[0]["address"]
        .as_str()
        .map(String::from)
}

fn is_blocklisted(cluster: &Cluster, address: &str) -> bool {
    cluster.ceph("osd blocklist ls").contains(address)
}

fn every_command_reaches_the_image() {
    let cluster = Cluster::shared();
    for block_size in [512, 4096] {
        let image = format!("rbd/commands{block_size}");
        let target =
            serving(cluster, &[&format!("rbd: {image}, size: 128M, block_size: {block_size}")]);
        assert_eq!(target.namespace(1)["backend"], "rbd");
        let first = run_every_command(&target);
        let (exported, mut host) = (cluster.export(&image), Host::new(target.endpoint, 2));
        host.block_size = block_size;
        assert!(exported.len() == 128 * MIB && exported[..MIB] == first);
        for start in [MIB, 127 * MIB] {
            assert!(host.read(1, (start / block_size) as u64, MIB) == exported[start..][..MIB]);
        }
        assert!(target.log().lines().all(|line| line.starts_with('{')), "only we write the log");
    }
}

fn a_large_deallocation_clears_exactly_its_ranges() {
    let target = serving(Cluster::shared(), &["rbd: rbd/cleared, size: 8G"]);
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    let ranges = [(3, 200_000), (1 << 20, 65_536), (1_500_000, 65_537)];
    let inside = [3, 65_538, 65_539, 131_075, 200_002, 1 << 20, 1_114_111, 1_500_000, 1_565_536];
    let outside = [2, 200_003, 1_048_575, 1_114_112, 1_499_999, 1_565_537];
    inside.iter().chain(&outside).for_each(|&slba| assert_eq!(host.write(1, slba, &data), 0));
    host.io.with_data(deallocate(1, &ranges)).ok();
    inside.iter().for_each(|&slba| assert!(host.read(1, slba, 4096) == [0; 4096], "{slba}"));
    outside.iter().for_each(|&slba| assert!(host.read(1, slba, 4096) == data, "{slba}"));
}

fn more_commands_than_a_crew_takes_all_end() {
    const DEPTH: usize = 100;
    let cluster = Cluster::start();
    let engine = "engine: {cpus: 0, memory: 200MiB}\n";
    let target =
        Target::serving(Transport::Tcp, &(yaml(&cluster, &["rbd: rbd/a, size: 8M"]) + engine));
    await_state(&target, 1, "ok");
    let hello = |host| Hello { entries: 128, ..Hello::admin(host) };
    let mut hosts: Vec<_> =
        (1..=12).map(|host| Host::with(target.endpoint, &hello(host))).collect();
    let data = pattern(1, hosts.len() * DEPTH * 4096);
    let mut parts = (0..).zip(data.chunks(4096));
    cluster.pause();
    let submit = |host: &mut Host| -> Vec<u16> {
        let write = |(slba, part)| host.io.submit(blocks(WRITE, 1, slba, 1), Data::InCapsule(part));
        parts.by_ref().take(DEPTH).map(write).collect()
    };
    let commands: Vec<_> = hosts.iter_mut().map(submit).collect();
    cluster.resume();
    for (host, commands) in hosts.iter_mut().zip(commands) {
        commands.into_iter().for_each(|cid| assert_eq!(host.io.wait(cid).code(), 0));
    }
    assert!(cluster.export("rbd/a").starts_with(&data));
}

fn hosts_see_growth_from_outside_and_shrinking_needs_confirming() {
    let cluster = Cluster::shared();
    let target = serving(cluster, &["rbd: rbd/resized, size: 4M"]);
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    target.reload(&yaml(cluster, &["rbd: rbd/resized, size: 8M"]), "");
    assert_eq!(blocks_seen(&mut host), 2048);
    cluster.rbd("resize --no-progress --size 16M rbd/resized");
    until("the host sees the growth", || blocks_seen(&mut host) == 4096);
    assert_eq!(host.write(1, 4095, &data), 0);
    assert!(cluster.export("rbd/resized").ends_with(&data));

    // The first write past the new end is one that librbd refuses by itself.
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.rbd("resize --no-progress --allow-shrink --size 12M rbd/resized"));
        while host.write(1, 4095, &data) == 0 {}
    });
    await_problem(&target, 1, "has shrunk from 16777216 to 12582912 bytes");
    assert_eq!(host.try_read(1, 0, 4096).code(), INACCESSIBLE);
    target.admin(&format!("confirm {NQN} 1"));
    assert_eq!((blocks_seen(&mut host), host.write(1, 0, &data)), (3072, 0));

    for size in ["8M", "12M"] {
        cluster.rbd(&format!("resize --no-progress --allow-shrink --size {size} rbd/resized"));
    }
    await_problem(&target, 1, "shrunk");
}

fn a_killed_target_is_fenced_and_followed_at_once() {
    let cluster = Cluster::shared();
    let mut target =
        serving(cluster, &["rbd: rbd/killed1, size: 1M", "rbd: rbd/killed2, size: 1M"]);
    let (old, data) = (owner(cluster, "rbd/killed1").unwrap(), pattern(1, 8192));
    assert_eq!(Host::new(target.endpoint, 1).write(2, 0, &data), 0);
    target.run("nvmeofd check nvmeofd.yaml; nvmeofd doctor nvmeofd.yaml || true");
    assert!(!is_blocklisted(cluster, &old));

    let began = Instant::now();
    target.crash_and_restart();
    [1, 2].into_iter().for_each(|id| await_state(&target, id, "ok"));
    assert!(Host::new(target.endpoint, 1).read(2, 0, 8192) == data);
    assert!(began.elapsed() < AT_ONCE && is_blocklisted(cluster, &old));
}

fn an_upgrade_and_a_stop_release_the_lock() {
    let cluster = Cluster::shared();
    let mut target = serving(cluster, &["rbd: rbd/upgraded, size: 1M"]);
    let (old, data) = (owner(cluster, "rbd/upgraded").unwrap(), pattern(1, 8192));
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &data), 0);
    let (status, words) = target.upgrade();
    assert_eq!(status, 0, "{words}");
    assert!(Host::new(target.endpoint, 1).read(1, 0, 8192) == data);
    assert!(owner(cluster, "rbd/upgraded").unwrap() != old && !is_blocklisted(cluster, &old));

    target.reload(&yaml(cluster, &["rbd: rbd/upgraded", "rbd: rbd/removed, size: 1M"]), "");
    target.reload(&yaml(cluster, &["rbd: rbd/upgraded"]), "");
    until("the removed image is let go", || owner(cluster, "rbd/removed").is_none());
    target.end(Signal::TERM);
    assert_eq!(owner(cluster, "rbd/upgraded"), None);
}

fn a_second_target_may_only_read() {
    let cluster = Cluster::shared();
    let first = serving(cluster, &["rbd: rbd/coveted, size: 1M"]);
    let (status, words) = attempt(&yaml(cluster, &["rbd: rbd/coveted"]), "serve --config");
    assert_eq!(status, 1, "{words}");
    assert_has(&words, &format!("is locked by {}", owner(cluster, "rbd/coveted").unwrap()));

    let mut reader = serving(cluster, &["rbd: rbd/coveted, read_only: true"]);
    assert_eq!(reader.namespace(1)["uuid"], first.namespace(1)["uuid"]);
    let (mut host, data) = (Host::new(reader.endpoint, 1), pattern(1, 4096));
    assert_eq!(Host::new(first.endpoint, 1).write(1, 0, &data), 0);
    assert!(host.write(1, 0, &[0; 4096]) == 0x20 && host.read(1, 0, 4096) == data);
    reader.stop();
}

fn a_blocklisted_target_connects_anew() {
    let cluster = Cluster::shared();
    let target = serving(cluster, &["rbd: rbd/expelled, size: 1M"]);
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    assert_eq!(host.write(1, 0, &data), 0);
    let old = owner(cluster, "rbd/expelled").unwrap();
    cluster.ceph(&format!("osd blocklist add {old}"));
    target.await_log("was blocklisted");
    await_state(&target, 1, "ok");
    assert!(host.write(1, 1, &data) == 0 && host.read(1, 0, 4096) == data);
    assert_ne!(owner(cluster, "rbd/expelled").unwrap(), old);
}

fn a_paused_cluster_stalls_only_its_own_namespaces() {
    let cluster = Cluster::start();
    let engine = "engine: {stall_timeout: 3s, cpus: 0, memory: 20MiB}\n";
    let yaml = yaml(&cluster, &["rbd: rbd/a, size: 1M", FILE]) + engine;
    let mut target = Target::serving(Transport::Tcp, &yaml);
    await_state(&target, 1, "ok");
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    cluster.pause();
    let stalled = host.io.submit(fua(blocks(WRITE, 1, 0, 1)), Data::InCapsule(&[1; 4096]));
    assert_eq!((host.write(2, 0, &data), host.flush(2)), (0, 0));
    assert_eq!(host.io.wait(stalled).code(), 0x300);
    assert_eq!([1, 2].map(|id| target.namespace(id)["stalled"] == true), [true, false]);
    cluster.resume();
    until("it takes writes again", || host.write(1, 0, &data) == 0);
    assert!(host.flush(1) == 0 && cluster.export("rbd/a").starts_with(&data));

    cluster.pause();
    target.end(Signal::TERM);
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert!(host.read(2, 0, 4096) == data);
    assert_eq!(host.try_read(1, 0, 4096).code(), INACCESSIBLE);
    cluster.resume();
    await_state(&target, 1, "ok");
    assert!(host.flush(1) == 0 && host.read(1, 0, 4096) == data);
}

fn a_full_cluster_refuses_only_writes_that_need_room() {
    let cluster = Cluster::start();
    let target = serving(&cluster, &["rbd: rbd/a, size: 1G", FILE]);
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, MIB));
    assert_eq!(host.write(1, 0, &data), 0);
    cluster.set_full(true);
    assert_eq!(host.write(1, 10_000, &data), CAPACITY_EXCEEDED);
    assert_eq!(target.namespace(1)["full"], true);
    assert_eq!([host.flush(1), host.write(2, 0, &data)], [0, 0]);
    assert!(host.read(1, 0, MIB) == data);
    host.io.with_data(deallocate(1, &[(0, 1024)])).ok();
    cluster.set_full(false);
    assert_eq!([host.write(1, 10_000, &data), host.flush(1)], [0, 0]);
    assert!(host.read(1, 10_000, MIB) == data);
}

fn a_vanished_or_replaced_image_needs_confirming() {
    let cluster = Cluster::shared();
    let mut target = serving(cluster, &["rbd: rbd/fickle, size: 1M"]);
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    cluster.rbd("rename rbd/fickle rbd/renamed");
    until("it warns", || target.namespace(1)["warning"].to_string().contains("rbd:rbd/renamed"));
    assert_eq!(host.write(1, 0, &data), 0);
    cluster.rbd("create --size 1M rbd/fickle");
    await_problem(&target, 1, "came to name another image");
    target.admin(&format!("confirm {NQN} 1"));
    assert!(host.read(1, 0, 4096) == [0; 4096] && cluster.export("rbd/renamed").starts_with(&data));

    target.stop();
    cluster.rbd("remove --no-progress rbd/fickle");
    target.start();
    await_problem(&target, 1, "does not exist, and the namespace was served from rbd:");
    assert_ne!(cluster.attempt_rbd("info rbd/fickle").0, 0);
    cluster.rbd("create --size 1M rbd/fickle");
    await_problem(&target, 1, "but the namespace was served from rbd:");
}

fn a_cache_or_a_missing_lock_is_refused_with_the_cure() {
    let cluster = Cluster::shared();
    let pool = cluster.new_pool();
    let yaml = yaml(cluster, &[&format!("rbd: {pool}/a")]);
    let follow_cure = |cause| {
        let (status, words) = attempt(&yaml, "serve --config");
        assert_eq!(status, 2, "{words}");
        assert_has(&words, cause);
        cluster.rbd(words.split_once("run `rbd ").unwrap().1.trim_end_matches('`'));
    };
    cluster.rbd(&format!("create --size 1M --image-feature layering {pool}/a"));
    follow_cure("has no lock");
    cluster.rbd(&format!("config pool set {pool} rbd_cache true"));
    follow_cure("overrides `rbd_cache`");
    cluster.rbd(&format!("config image set {pool}/a rbd_persistent_cache_mode ssd"));
    follow_cure("overrides `rbd_persistent_cache_mode`");
    cluster.rbd(&format!("config pool set {pool} rbd_disable_zero_copy_writes false"));
    follow_cure("overrides `rbd_disable_zero_copy_writes`");
    assert_eq!(attempt(&yaml, "check").0, 0);
}

fn what_ceph_lacks_leaves_the_rest_served() {
    let cluster = Cluster::shared();
    let mut target = Target::new(Transport::Tcp);
    // The loader takes the first file of that name, and finds it empty.
    target.run("mkdir libraries; touch libraries/librbd.so.1");
    target.wrapper = format!("env LD_LIBRARY_PATH={}", target.path("libraries"));
    let namespaces = subsystem(&["rbd: late/a, size: 1M", FILE]);
    target
        .configure(&format!("ceph: {{config: ceph.conf, user: {}}}\n{namespaces}", cluster.user()));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(2, 0, &[1; 4096]), 0);
    assert_has(&problem(&target, 1), "install librbd1");
    target.run("rm libraries/librbd.so.1");
    await_problem(&target, 1, "correct `ceph.config`");
    target.run(&format!("cp {} new; mv new ceph.conf", cluster.conf()));
    await_problem(&target, 1, "the Ceph pool `late` does not exist");
    cluster.make_pool("late");
    await_state(&target, 1, "ok");
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    assert_has(&target.reload(&yaml(cluster, &["rbd: late/a", FILE]), ""), "ceph");
}
