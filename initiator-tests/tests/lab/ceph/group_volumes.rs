//! The volumes of a pool that a group shares.

use initiator_tests::ceph::Cluster;
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::Target;
use initiator_tests::{NQN, Transport, host_nqn};
use rustix::process::Signal;

use super::pair::*;
use crate::Suite;
use crate::volumes::helpers::{granted, hello, text};

pub fn add(suite: &mut Suite) {
    suite.here(a_call_through_any_target_holds_on_all);
    suite.here(calls_through_two_targets_at_once_lose_nothing);
    suite.here(a_volume_moves_into_the_group_fails_over_and_moves_out);
    suite.here(a_volume_and_a_half_done_reload_keep_out_of_each_others_way);
}

fn pair() -> ([Target; 2], String) {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let pools = format!("pools: [{{name: big, rbd_pool: {pool}}}, {{name: own, path: own}}]\n");
    (start_pair(Transport::Tcp, &cluster.keys(), &pool, &pools), pool)
}

/// The target that does not own the volume.
fn other<'a>(targets: &'a [Target; 2], name: &str) -> &'a Target {
    let owner = targets[0].call(&format!("volume show {name}"))["owner"].take();
    &targets[usize::from(owner == NAMES[0])]
}

fn a_call_through_any_target_holds_on_all() {
    let (targets, pool) = pair();
    let volume = granted(&targets[0], "one", "--pool big --size 8MiB");
    let seen = targets[1].call("volume show one");
    assert_eq!([&seen["uuid"], &seen["hosts"]], [&volume["uuid"], &volume["hosts"]]);
    assert_eq!(seen["listeners"].as_array().unwrap().len(), 2);
    let mut host = Paths::new(&targets, &hello(&volume, 1));
    assert_eq!(host.write(1, 0, 1), 0);

    other(&targets, "one").call("snapshot create before --volume one");
    assert_eq!(host.write(1, 0, 2), 0);
    other(&targets, "one").call("volume grow one --size 16MiB");
    assert_eq!(host.write(1, 4000, 3), 0);
    let copy = granted(&targets[1], "copy", "--pool big --from before");
    assert!(Paths::new(&targets, &hello(&copy, 1)).holds(1, 0, 1));
    await_shares(&targets, &[1, 1]);
    assert_eq!(other(&targets, "one").refusal("volume delete one")["code"], "in_use");

    other(&targets, "one").call(&format!("volume revoke one {}", host_nqn(1)));
    for path in &mut host.0 {
        let write = initiator_tests::host::commands::blocks(0x08, 1, 0, 1);
        assert!(path.io.attempt(write, initiator_tests::host::Data::None).is_none());
    }
    other(&targets, "one").call("volume restore one --from before");
    targets[0].call(&format!("volume grant one {}", host_nqn(1)));
    assert!(Paths::new(&targets, &hello(&volume, 1)).holds(1, 0, 1));

    for name in ["one", "copy"] {
        other(&targets, name).call(&format!("volume delete {name} --force"));
    }
    targets[0].call("snapshot delete before");
    assert!(targets.iter().all(|own| own.refusal("volume show one")["code"] == "not_found"));
    assert_eq!(targets[1].refusal("snapshot show before")["code"], "not_found");
    until("no image is left", || Cluster::shared().rbd(&format!("ls {pool}")).is_empty());
}

fn calls_through_two_targets_at_once_lose_nothing() {
    let (targets, _) = pair();
    std::thread::scope(|scope| {
        for (number, target) in (0..).zip(&targets) {
            scope.spawn(move || {
                target.call("volume create same --pool big --size 1MiB");
                for round in 0..4 {
                    let flags = "--pool big --size 1MiB --subsystem nqn.2026-12.org.example:many";
                    target.call(&format!("volume create v{number}{round} {flags}"));
                    target.call(&format!("volume grant same {}", host_nqn(10 * number + round)));
                }
            });
        }
    });
    for target in &targets {
        let list = target.call("volume list")["volumes"].take();
        let (same, many) = list.as_array().unwrap().split_first().unwrap();
        assert_eq!((text(same, "name"), same["hosts"].as_array().unwrap().len()), ("same", 8));
        let mut nsids: Vec<_> = many.iter().map(|own| own["nsid"].as_u64().unwrap()).collect();
        nsids.sort();
        assert_eq!(nsids, [1, 2, 3, 4, 5, 6, 7, 8]);
    }
    let mixed = targets[0].refusal(
        "volume create mixed --pool own --size 1MiB --subsystem nqn.2026-12.org.example:many",
    );
    assert_has(text(&mixed, "cause"), "both of the group and of this target alone");
}

fn a_volume_moves_into_the_group_fails_over_and_moves_out() {
    let (mut targets, _) = pair();
    let volume = granted(&targets[0], "one", "--pool own --size 8MiB");
    assert_eq!(targets[1].refusal("volume show one")["code"], "not_found");
    let mut host = Paths::new(&targets[..1], &hello(&volume, 1));
    assert_eq!(host.write(1, 0, 1), 0);
    targets[0].call("volume move one --pool big");
    assert_eq!(host.write(1, 1, 2), 0);
    let told = || targets[1].call("volume show one")["connected_hosts"][0] == host_nqn(1);
    until("the other target knows of the host", told);
    assert_has(
        text(&targets[1].refusal("snapshot create now --volume one"), "cure"),
        "through `a`",
    );

    let mut host = Paths::new(&targets, &hello(&volume, 1));
    targets[0].end(Signal::KILL);
    assert!(host.holds(1, 0, 1) && host.holds(1, 1, 2));
    targets[0].start();
    targets[1].call("volume move one --pool own");
    assert!(host.holds(1, 0, 1) && host.holds(1, 1, 2));
    assert_eq!(targets[0].refusal("volume show one")["code"], "not_found");
}

fn a_volume_and_a_half_done_reload_keep_out_of_each_others_way() {
    let (cluster, pool) = (Cluster::shared(), Cluster::shared().new_pool());
    let yaml = |hosts: &str, ids: &[u32]| {
        let image = |id| format!("{{id: {id}, rbd: {pool}/image{id}, size: 1M}}");
        let namespaces = Vec::from_iter(ids.iter().map(image)).join(", ");
        format!(
            "pools: [{{name: big, rbd_pool: {pool}}}]\n\
             subsystems: [{{nqn: '{NQN}', hosts: {hosts}, namespaces: [{namespaces}]}}]\n"
        )
    };
    let listed = format!("['{}']", host_nqn(1));
    let targets = start_pair(Transport::Tcp, &cluster.keys(), &pool, &yaml(&listed, &[1]));
    let reload =
        |yaml: &str| targets[1].reload(&member_yaml(&cluster.keys(), &pool, "b", yaml), "");
    // So that the second has no seat, and hence opens nothing.
    targets[1].admin("drain");
    reload(&yaml("any", &[1, 2]));
    until("the first knows", || targets[0].admin("status").contains("disagrees with `b`"));
    let volume =
        targets[0].call(&format!("volume create one --pool big --size 1MiB --subsystem {NQN}"));
    assert_eq!(volume["nsid"], 3);

    let problem = || targets[1].call("volume show one")["problem"].to_string();
    assert_has(&problem(), "hosts: any");
    reload(&yaml(&listed, &[1, 2]));
    until("the clash has ended", || problem() == "null");
}
