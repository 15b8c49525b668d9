//! Targets that act as one.

use initiator_tests::ceph::Cluster;
use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, host_nqn, pattern};
use rustix::process::Signal;

use super::pair::*;
use crate::Suite;

const CONFLICT: u16 = 0x83;

pub fn add(suite: &mut Suite) {
    suite.here(a_killed_owners_data_and_reservations_pass_on_and_come_back);
    suite.here(nothing_that_a_frozen_owner_had_lands_after_the_takeover);
    suite.here(a_drain_an_upgrade_and_a_stop_hand_over_with_no_fencing);
    suite.here(targets_that_disagree_are_refused_by_name);
    suite.here(the_next_owner_knows_the_size_and_the_image_that_were_served);
    suite.here(a_loss_waits_for_one_confirm_whichever_target_owns_it);
    suite.here(a_cluster_that_is_down_stops_only_the_group_and_evicts_nobody);
}

fn images(pool: &str, names: &[&str]) -> String {
    let keys: Vec<_> = names.iter().map(|name| format!("rbd: {pool}/{name}, size: 8MiB")).collect();
    subsystem(&Vec::from_iter(keys.iter().map(String::as_str)))
}

/// Each serves one of two namespaces, and the first of them namespace 1.
fn pair(cluster: &Cluster, pool: &str) -> [Target; 2] {
    let mut targets =
        start_pair(Transport::Tcp, &cluster.keys(), pool, &images(pool, &["one", "two"]));
    await_shares(&targets, &[1, 1]);
    let first = owner(&targets, 1);
    targets.swap(0, first);
    targets
}

/// The ports of the discovery log's entries for the subsystem.
fn discovered(target: &Target) -> Vec<u16> {
    let hello = Hello { subsystem: nvme::Nqn::DISCOVERY.into(), ..Hello::admin(1) };
    let (mut queue, _) = Queue::connect(target.endpoint, &hello);
    assert_eq!(queue.code(configure(ENABLE)), 0);
    let page = queue.fetch(log(0x70, 0, 0, 8192), 8192);
    let entries =
        page[1024..].chunks(1024).filter(|entry| entry[256..].starts_with(NQN.as_bytes()));
    let mut ports: Vec<u16> =
        entries.map(|own| String::from_utf8_lossy(&own[32..64]).trim().parse().unwrap()).collect();
    ports.sort();
    ports
}

fn a_killed_owners_data_and_reservations_pass_on_and_come_back() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let mut targets = pair(cluster, &pool);
    let mut ports = targets.each_ref().map(|target| target.endpoint.address.port());
    ports.sort();
    assert_eq!(targets.each_ref().map(discovered), [ports; 2]);
    let [mut holder, mut stranger] = [1, 2].map(|host| Paths::new(&targets, &Hello::admin(host)));
    assert_ne!(holder.0[0].cntlid, holder.0[1].cntlid);
    let [first, second] = [0, 1].map(|path| holder.0[path].admin.fetch(identify(3, 1), 4096));
    assert_eq!(first, second);
    assert_eq!(holder.0[1].write(1, 0, &[9; 4096]), INACCESSIBLE);
    assert_eq!(
        [holder.reserve(REGISTER, 0, &[0, 7]), holder.reserve(ACQUIRE, 1 << 8, &[7, 0])],
        [0; 2]
    );
    assert_eq!(
        [holder.write(1, 0, 1), holder.write(2, 0, 2), stranger.write(1, 0, 3)],
        [0, 0, CONFLICT]
    );

    let name = targets[0].status()["group"]["target"].take();
    targets[0].end(Signal::KILL);
    assert!(holder.holds(1, 0, 1));
    assert_eq!(stranger.write(1, 0, 3), CONFLICT);
    let [old, new] = [1, 4].map(|seed| pattern(seed, 4096));
    let mut swap =
        || holder.0[1].compare_and_write(0, Data::InCapsule(&old), Data::InCapsule(&new));
    assert_eq!([swap(), swap()], [(0, 0), (0x285, 0x009)]);
    let failover = targets[1].status()["group"]["last_failover"].take();
    assert_eq!((&failover["from"], &failover["namespaces"]), (&name, &1.into()));
    assert_has(&targets[1].admin("status"), "Last failover: from");
    assert_eq!(discovered(&targets[1]), [targets[1].endpoint.address.port()]);
    // The first target must not bring back what it knew.
    assert_eq!(
        [stranger.reserve(REGISTER, 0, &[0, 8]), stranger.reserve(ACQUIRE, 1 | 1 << 8, &[8, 7])],
        [0; 2]
    );

    targets[0].start();
    assert_eq!(owned(&targets[0]).len(), 0, "no host has a path to it yet");
    let [mut holder, mut stranger] = [1, 2].map(|host| Paths::new(&targets, &Hello::admin(host)));
    await_shares(&targets, &[1, 1]);
    assert_eq!([holder.write(1, 1, 5), stranger.write(1, 1, 6)], [CONFLICT, 0]);
    assert!(cluster.export(&format!("{pool}/one"))[..8192] == [new, pattern(6, 4096)].concat());
}

fn nothing_that_a_frozen_owner_had_lands_after_the_takeover() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let targets = pair(cluster, &pool);
    let [mut old, mut new] = [0, 1].map(|path| Paths::new(&targets[path..=path], &Hello::admin(1)));
    assert_eq!(old.write(1, 0, 1), 0);
    targets[0].freeze();
    let late = old.0[0].io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&pattern(2, 4096)));
    // Its object did not exist, so librbd would answer with zeroes by itself.
    let stale = old.0[0].io.submit(blocks(READ, 1, 1024, 1), Data::In(4096));
    assert_eq!([new.write(1, 0, 3), new.write(1, 1024, 4)], [0; 2]);
    targets[0].signal(Signal::CONT);
    assert_eq!([late, stale].map(|own| old.0[0].io.wait(own).code() >> 8), [3; 2]);

    await_shares(&targets, &[1, 1]);
    old.0.append(&mut new.0);
    assert!(old.holds(1, 0, 3) && old.holds(1, 1024, 4));
    assert!(cluster.export(&format!("{pool}/one"))[..4096] == pattern(3, 4096));
}

fn a_drain_an_upgrade_and_a_stop_hand_over_with_no_fencing() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let mut targets = pair(cluster, &pool);
    targets[0].admin("drain");
    assert_eq!(owned(&targets[0]).len(), 0);
    await_shares(&targets, &[0, 2]);
    assert_has(&targets[1].admin("drain"), "no other target of the group takes: 2");
    targets.iter().for_each(|target| drop(target.admin("drain --undo")));
    await_shares(&targets, &[1, 1]);

    let mut host = Paths::new(&targets[..1], &Hello::admin(1));
    let problems = || targets[1].status()["group"]["problems"].to_string();
    until("the missing path shows", || {
        problems().contains(&format!("{} cannot reach", host_nqn(1)))
    });
    host.0.push(Host::new(targets[1].endpoint, 1));
    until("it shows no more", || problems() == "[]");
    assert_eq!(
        [host.reserve(REGISTER, 0, &[0, 7]), host.reserve(ACQUIRE, 1 << 8, &[7, 0])],
        [0; 2]
    );
    assert_eq!([host.write(1, 0, 1), host.write(2, 0, 2)], [0; 2]);

    for turn in [0, 1] {
        assert_eq!(targets[turn].upgrade().0, 0);
        host.0[turn] = Host::new(targets[turn].endpoint, 1);
        await_shares(&targets, &[1, 1]);
    }
    targets[0].end(Signal::TERM);
    assert!(host.holds(1, 0, 1) && host.holds(2, 0, 2));
    // With nobody to hand over to.
    assert_eq!(targets[1].upgrade().0, 0);
    assert_eq!(Paths::new(&targets[1..], &Hello::admin(2)).write(1, 0, 3), CONFLICT);
    let group = targets[1].status()["group"].take();
    assert_eq!(
        (group["members"].as_array().unwrap().len(), group["last_failover"].is_null()),
        (1, true)
    );
}

fn targets_that_disagree_are_refused_by_name() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let yaml =
        |name, names: &[&str]| member_yaml(&cluster.keys(), &pool, name, &images(&pool, names));
    let first = Target::serving(Transport::Tcp, &yaml("a", &["one"]));
    let mut second = Target::new(Transport::Tcp);
    for (yaml, words) in [
        (
            yaml("b", &["other"]),
            format!("disagrees with `a`: namespace 1 of {NQN} is rbd:{pool}/other here"),
        ),
        (
            yaml("b", &["one", "two"]),
            format!("disagrees with `a`: {NQN} has a namespace 2 that is only here"),
        ),
        (yaml("a", &["one"]), "another target has the name `a`".into()),
    ] {
        second.configure(&yaml);
        let (status, output) = second.attempt("nvmeofd serve --config nvmeofd.yaml");
        assert_eq!(status, 1);
        assert_has(&output, &words);
    }
    assert_eq!(cluster.rbd(&format!("ls {pool}")), "one");

    second.configure(&yaml("b", &["one"]));
    second.start();
    second.configure(&yaml("b", &["other"]));
    assert_has(&second.attempt("nvmeofd reload --socket state").1, "would disagree with `a`");
    second.reload(&yaml("b", &["one", "two"]), "");
    let warnings = || first.status()["group"]["warnings"].to_string();
    until("the difference shows", || warnings().contains("disagrees with `b`"));
    first.reload(&yaml("a", &["one", "two"]), "");
    until("they agree", || warnings() == "[]");
    await_shares(&[first, second], &[1, 1]);
}

fn the_next_owner_knows_the_size_and_the_image_that_were_served() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let mut targets = pair(cluster, &pool);
    let mut standby = Host::new(targets[1].endpoint, 1);
    cluster.rbd(&format!("resize --no-progress --size 12M {pool}/one"));
    let mut blocks = || standby.admin.fetch(identify(0, 1), 4096)[..8] == 3072u64.to_le_bytes();
    until("the other path shows the growth", &mut blocks);

    targets.iter_mut().for_each(Target::stop);
    cluster.rbd(&format!("resize --no-progress --allow-shrink --size 8M {pool}/one"));
    cluster.rbd(&format!("rm --no-progress {pool}/two"));
    // It has no state folder from before.
    let new = Target::serving(
        Transport::Tcp,
        &member_yaml(&cluster.keys(), &pool, "c", &images(&pool, &["one", "two"])),
    );
    for (nsid, words) in [(1, "has shrunk"), (2, "does not exist")] {
        until("it is refused", || new.namespace(nsid)["problem"].to_string().contains(words));
        assert_eq!(Host::new(new.endpoint, 1).try_read(nsid as u32, 0, 4096).code(), INACCESSIBLE);
        new.admin(&format!("confirm {NQN} {nsid}"));
        assert_eq!(Host::new(new.endpoint, 1).try_read(nsid as u32, 0, 4096).code(), 0);
    }
}

fn a_loss_waits_for_one_confirm_whichever_target_owns_it() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let listed = format!("hosts: ['{}']", host_nqn(1));
    let images = images(&pool, &["one", "two"]).replace("hosts: any", &listed);
    let yaml = format!("pools: [{{name: big, rbd_pool: {pool}}}]\n{images}");
    let waiting = |target: &Target, count: usize| {
        until(&format!("{count} wait for `confirm`"), || {
            let status = target.status();
            let all = status["subsystems"][0]["namespaces"].as_array().unwrap().iter();
            all.filter(|own| own["problem"].to_string().contains("shrunk")).count() == count
        })
    };
    let damage = |image: &str| {
        for size in ["4M", "8M"] {
            cluster.rbd(&format!("resize --no-progress --allow-shrink --size {size} {image}"));
        }
    };
    // The first is lost before there is a group.
    let mut first =
        Target::serving(Transport::Tcp, &format!("ceph: {{{}}}\n{yaml}", cluster.keys()));
    damage(&format!("{pool}/one"));
    waiting(&first, 1);
    first.stop();
    first.configure(&member_yaml(&cluster.keys(), &pool, "a", &yaml));
    first.start();
    let volume =
        first.call(&format!("volume create three --pool big --size 8MiB --subsystem {NQN}"));
    until("the others are served", || owned(&first).len() == 2);
    damage(&format!("{pool}/two"));
    damage(volume["path"].as_str().unwrap().strip_prefix("rbd:").unwrap());
    waiting(&first, 3);

    let second = Target::serving(Transport::Tcp, &member_yaml(&cluster.keys(), &pool, "b", &yaml));
    first.admin("drain");
    waiting(&second, 3);
    for nsid in [1, 2, volume["nsid"].as_u64().unwrap()] {
        second.admin(&format!("confirm {NQN} {nsid}"));
    }
    first.admin("drain --undo");
    second.admin("drain");
    await_shares(&[first, second], &[3, 0]);
}

fn a_cluster_that_is_down_stops_only_the_group_and_evicts_nobody() {
    let cluster = Cluster::start();
    let targets = pair(&cluster, "rbd");
    let local = "- {nqn: 'nqn.2026-12.org.example:own', hosts: any, namespaces: [{id: 1, path: a.img, size: 1M}]}\n";
    let name = targets[0].status()["group"]["target"].as_str().unwrap().to_owned();
    targets[0].reload(
        &member_yaml(&cluster.keys(), "rbd", &name, &(images("rbd", &["one", "two"]) + local)),
        "",
    );
    let mut host = Paths::new(&targets, &Hello::admin(1));
    assert_eq!(host.write(1, 0, 1), 0);

    cluster.pause();
    // A host with another path could take it, well before its own timeout.
    assert_eq!(host.0[0].write(1, 0, &pattern(2, 4096)) >> 8, 3);
    assert_has(&targets[0].admin("status"), "out of touch with its group");
    let hello = Hello { subsystem: "nqn.2026-12.org.example:own".into(), ..Hello::admin(1) };
    assert_eq!(Host::with(targets[0].endpoint, &hello).write(1, 0, &[1; 4096]), 0);
    std::thread::sleep(::group::timing::SILENCE);
    cluster.resume();

    assert_eq!([host.write(1, 0, 3), host.write(2, 0, 4)], [0; 2]);
    assert!(cluster.export("rbd/one")[..4096] == pattern(3, 4096));
    assert!(targets.iter().all(|target| target.status()["group"]["last_failover"].is_null()));
}
