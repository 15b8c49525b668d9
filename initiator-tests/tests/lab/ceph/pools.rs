//! Volumes in a Ceph pool.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use initiator_tests::ceph::Cluster;
use initiator_tests::host::Host;
use initiator_tests::shell::{Background, assert_has, until};
use initiator_tests::target::Target;
use initiator_tests::{Transport, host_nqn, pattern, sh};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::Suite;
use crate::volumes::helpers::{connect, granted, text};

const PIECE: usize = 128 << 10;
const PIECES: u64 = 8;
/// Each in an object of its own, with objects between that are never written.
const BLOCKS_APART: u64 = 4099;

pub fn add(suite: &mut Suite) {
    suite.here(a_volume_outlives_its_target_and_leaves_nothing_behind);
    suite.here(a_snapshot_under_writes_has_its_volumes_at_one_instant);
    suite.here(deleting_in_any_order_leaves_no_image);
    suite.here(a_long_line_of_clones_is_cut);
    suite.here(a_crash_leaves_only_what_is_swept);
    suite.here(moves_keep_every_write_and_the_holes);
    suite.here(a_paused_or_full_cluster_holds_up_only_its_own_pool);
    suite.here(a_pool_has_one_holder);
}

/// A Ceph pool of a test's own, which its targets call `big`, beside the folder `near`.
struct Site<'a> {
    cluster: &'a Cluster,
    pool: String,
}

impl Site<'_> {
    fn new() -> Self {
        let cluster = Cluster::shared();
        Self { cluster, pool: cluster.new_pool() }
    }

    fn yaml(&self, ceph: &str, pools: &str) -> String {
        let (keys, pool) = (self.cluster.keys(), &self.pool);
        let pools = format!("{{name: big, rbd_pool: {pool}}}, {{name: near, path: near}}, {pools}");
        format!("ceph: {{{keys}, {ceph}}}\npools: [{pools}]\n")
    }

    fn serve(&self) -> Target {
        let target = Target::serving(Transport::Tcp, &self.yaml("", ""));
        await_pool(&target);
        target
    }

    fn rados(&self, arguments: &str) -> String {
        sh!("rados --conf {} --pool {} {arguments}", self.cluster.conf(), self.pool)
    }

    /// No object of any image, in the trash or not, and no key but the pool's own.
    #[track_caller]
    fn await_empty(&self) {
        let keys = || self.rados("listomapkeys nvmeofd.pool");
        until("all is swept", || keys().lines().all(|key| key.starts_with("nvmeofd.")));
        let is_of_image = |object: &&str| object.starts_with("rbd_") && object.contains('.');
        assert_eq!(Vec::from_iter(self.rados("ls").lines().filter(is_of_image)), [""; 0]);
        assert_eq!(self.rados("listomapkeys rbd_trash || true").matches("id_").count(), 0);
    }
}

fn pool_problems(target: &Target) -> String {
    target.call("pool list")["pools"][0]["problems"].to_string()
}

fn await_pool(target: &Target) {
    until("the pool is in order", || pool_problems(target) == "[]");
}

fn image(volume: &Value) -> &str {
    text(volume, "path").strip_prefix("rbd:").unwrap()
}

fn fill(host: &mut Host, seed: u64) {
    for piece in 0..PIECES {
        assert_eq!(host.write(1, piece * BLOCKS_APART, &pattern(seed + piece, PIECE)), 0);
    }
}

/// The seed 0 stands for zeroes.
fn contents(seed: u64) -> Vec<u8> {
    if seed == 0 { vec![0; PIECE] } else { pattern(seed, PIECE) }
}

#[track_caller]
fn assert_holds(target: &Target, name: &str, seeds: impl IntoIterator<Item = u64>) {
    let volume = target.call(&format!("volume grant {name} {}", host_nqn(2)));
    let mut host = connect(target, &volume, 2);
    for (piece, seed) in (0..PIECES).zip(seeds) {
        assert!(host.read(1, piece * BLOCKS_APART, PIECE) == contents(seed), "{name}, {piece}");
    }
}

fn filled(target: &Target, name: &str, pool: &str) -> (Value, Host) {
    let volume = granted(target, name, &format!("--pool {pool} --size 128MiB"));
    let mut host = connect(target, &volume, 1);
    fill(&mut host, 1);
    (volume, host)
}

fn a_volume_outlives_its_target_and_leaves_nothing_behind() {
    let site = Site::new();
    let foreign = format!("{}/00000000-0000-4000-8000-000000000000.img", site.pool);
    site.cluster.rbd(&format!("create --size 1M {foreign}"));
    let mut target = site.serve();
    let (volume, _host) = filled(&target, "one", "big");
    assert_eq!(target.call("volume show one")["allocated_bytes"], PIECES * (4 << 20));
    assert_eq!(target.call("volume grow one --size 132MiB")["bytes"], 132 << 20);
    until("it can clone", || target.call("pool list")["pools"][0]["reflinks"] == true);

    target.crash_and_restart();
    assert_holds(&target, "one", 1..);
    assert_eq!(connect(&target, &volume, 1).write(1, (131 << 20) / 4096, &contents(9)), 0);
    assert_eq!(target.upgrade().0, 0);
    assert!(connect(&target, &volume, 1).read(1, (131 << 20) / 4096, PIECE) == contents(9));
    assert_has(&site.cluster.rbd(&format!("info {}", image(&volume))), "size 132 MiB");

    target.call("volume delete one --force");
    site.cluster.rbd(&format!("remove --no-progress {foreign}"));
    site.await_empty();
}

fn a_snapshot_under_writes_has_its_volumes_at_one_instant() {
    let site = Site::new();
    let mut target = site.serve();
    let volumes = ["one", "two"].map(|name| filled(&target, name, "big"));
    let (acknowledged, has_ended) = (AtomicU64::new(0), AtomicBool::new(false));
    let mut hosts = volumes.map(|own| own.1);
    let before = std::thread::scope(|scope| {
        let taker = scope.spawn(|| {
            until("hosts write", || acknowledged.load(SeqCst) > 0);
            let before = acknowledged.load(SeqCst);
            let command = "nvmeofd snapshot create both --volume one --volume two --socket state";
            (before, target.attempt(command), has_ended.store(true, SeqCst))
        });
        for count in (1u64..).take_while(|_| !has_ended.load(SeqCst)) {
            let block = count.to_le_bytes().repeat(512);
            hosts.iter_mut().for_each(|host| assert_eq!(host.write(1, 100, &block), 0));
            acknowledged.store(count, SeqCst);
        }
        let (before, (status, output), ()) = taker.join().unwrap();
        assert_eq!(status, 0, "{output}");
        before
    });
    hosts.iter_mut().for_each(|host| fill(host, 101));
    let [first, second] = ["one", "two"].map(|name| {
        let flags = format!("--pool big --from both --from-volume {name} --size 256MiB");
        let mut host = connect(&target, &granted(&target, &format!("old-{name}"), &flags), 1);
        assert!(host.read(1, (255 << 20) / 4096, PIECE) == contents(0));
        u64::from_le_bytes(host.read(1, 100, 4096)[..8].try_into().unwrap())
    });
    assert!(second >= before && [second, second + 1].contains(&first), "{first}, {second}");

    target.call("volume create live --pool big --from-volume two --read-only");
    target.call("volume create again --pool big --from-volume live");
    target.call("volume create far --pool near --from both --from-volume one");
    target.call(&format!("volume revoke one {}", host_nqn(1)));
    target.call("volume restore one --from both");
    target.call("snapshot delete both");
    target.call("volume delete two --force");
    target.crash_and_restart();
    for (name, seed) in [("one", 1), ("old-two", 1), ("far", 1), ("live", 101), ("again", 101)] {
        assert_holds(&target, name, seed..);
    }
}

fn deleting_in_any_order_leaves_no_image() {
    let site = Site::new();
    let target = site.serve();
    let deletions =
        ["volume delete one --force", "snapshot delete then", "volume delete two --force"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let volume = granted(&target, "one", "--pool big --size 4MiB");
        assert_eq!(connect(&target, &volume, 1).write(1, 0, &contents(1)), 0);
        target.call("snapshot create then --volume one");
        target.call("volume create two --pool big --from then");
        for (done, deletion) in order.into_iter().enumerate() {
            if deletion == 2 && done > 0 {
                assert_holds(&target, "two", [1]);
            }
            target.call(deletions[deletion]);
        }
        site.await_empty();
    }
}

fn a_long_line_of_clones_is_cut() {
    let site = Site::new();
    let target = site.serve();
    drop(filled(&target, "v0", "big"));
    for next in 1..=9 {
        target.call(&format!("volume create v{next} --pool big --from-volume v{}", next - 1));
        target.call(&format!("volume delete v{} --force", next - 1));
    }
    assert_eq!(site.cluster.rbd(&format!("trash list --all {}", site.pool)), "");
    assert_holds(&target, "v9", 1..);
    assert_eq!(target.call("volume show v9")["allocated_bytes"], PIECES * (4 << 20));
}

fn a_crash_leaves_only_what_is_swept() {
    let site = Site::new();
    let mut target = site.serve();
    let (volume, _) = filled(&target, "one", "big");
    let calls = [
        "snapshot create then --volume one",
        "volume create two --pool big --from then",
        "snapshot delete then",
        "volume delete two",
    ];
    let mut call = |command: &str, cut_after: Option<Duration>| {
        let began = std::time::Instant::now();
        let Some(time) = cut_after else { return (target.call(command), began.elapsed()).1 };
        let socket = target.path("state");
        let _cut =
            Background::start(&format!("exec nvmeofd {command} --socket {socket} 2> /dev/null"));
        std::thread::sleep(time);
        target.crash_and_restart();
        await_pool(&target);
        (target.call(command), time).1
    };
    let times = calls.map(|command| call(command, None));
    for (command, time) in calls.iter().zip(times).cycle().take(8) {
        let time = time.mul_f64(fastrand::f64());
        println!("`{command}` is cut after {time:?}");
        call(command, Some(time));
    }
    let snapshots = format!("snap list --all {}", image(&volume));
    until("it has no snapshot", || site.cluster.rbd(&snapshots).is_empty());
    assert_holds(&target, "one", 1..);
    target.call("volume delete one --force");
    site.await_empty();
}

fn moves_keep_every_write_and_the_holes() {
    let (site, other) = (Site::new(), Site::new());
    let yaml = site.yaml("", &format!("{{name: other, rbd_pool: {}}}", other.pool));
    let mut target = Target::serving(Transport::Tcp, &yaml);
    drop(filled(&target, "parent", "big"));
    // The first move must find what a clone has only from its parent.
    let volume = granted(&target, "one", "--pool big --from-volume parent --size 6GiB");
    target.call("volume delete parent --force");
    let (mut host, last) = (connect(&target, &volume, 1), ((6 << 30) - PIECE as u64) / 4096);
    assert_eq!(host.write(1, last, &contents(77)), 0);
    let (mut seeds, mut rng) = (Vec::from_iter(1..=PIECES), fastrand::Rng::with_seed(1));
    for pool in ["near", "other", "big", "near", "big"] {
        let command = format!("nvmeofd volume move one --pool {pool} --socket state");
        std::thread::scope(|scope| {
            let mover = scope.spawn(|| target.run(&command));
            while !mover.is_finished() {
                let (piece, seed) = (rng.u64(..PIECES / 2) * 2, rng.u64(..4) * rng.u64(..1 << 32));
                assert_eq!(host.write(1, piece * BLOCKS_APART, &contents(seed)), 0);
                seeds[piece as usize] = seed;
            }
        });
        assert_holds(&target, "one", seeds.clone());
        assert!(host.read(1, last, PIECE) == contents(77));
        let moved = target.call("volume show one");
        let most = if pool == "near" { 2 * PIECE as u64 } else { 4 << 20 } * (PIECES + 1);
        assert!(
            moved["pool"] == pool && moved["allocated_bytes"].as_u64() <= Some(most),
            "{moved}"
        );
    }
    target.call("volume create copy --pool other --from-volume one");
    target.crash_and_restart();
    for name in ["one", "copy"] {
        assert_holds(&target, name, seeds.clone());
        target.call(&format!("volume delete {name} --force"));
    }
    site.await_empty();
    other.await_empty();
}

fn a_paused_or_full_cluster_holds_up_only_its_own_pool() {
    let cluster = Cluster::start();
    let site = Site { cluster: &cluster, pool: "rbd".into() };
    let target = site.serve();
    drop(filled(&target, "one", "big"));
    cluster.pause();
    until("the pool has stalled", || pool_problems(&target).contains("does not answer"));
    assert_eq!(target.refusal("volume create no --pool big --size 1MiB")["code"], "unavailable");
    drop(filled(&target, "two", "near"));
    cluster.resume();
    await_pool(&target);
    assert_holds(&target, "one", 1..);

    cluster.set_full(true);
    assert_eq!(target.refusal("volume move two --pool big")["code"], "no_room");
    target.call(&format!("volume revoke one {}", host_nqn(1)));
    target.call("volume move one --pool near");
    site.await_empty();
    ["one", "two"].into_iter().for_each(|name| assert_holds(&target, name, 1..));
}

fn a_pool_has_one_holder() {
    let site = Site::new();
    let mut first = site.serve();
    drop(filled(&first, "one", "big"));
    let file = first.path("holder");
    let holder = || {
        site.rados(&format!(
            "getomapval nvmeofd.pool nvmeofd.holder {file} > /dev/null 2>&1; cat {file}"
        ))
    };
    let fence = || {
        let holder = holder();
        site.cluster.ceph(&format!("osd blocklist add {}", holder.rsplit(' ').next().unwrap()));
        holder
    };
    let fenced = fence();
    until("it is held through another client", || holder() != fenced);
    await_pool(&first);
    first.call("volume update one --label after=fence");

    let mut second = Target::serving(Transport::Tcp, &site.yaml("", ""));
    assert_has(&pool_problems(&second), "another target is using it");
    assert_eq!(second.refusal("volume create no --pool big --size 1MiB")["code"], "unavailable");
    first.freeze();
    fence();
    await_pool(&second);
    assert_eq!(second.call("volume update one --label by=second")["labels"]["after"], "fence");
    second.stop();
    first.signal(Signal::CONT);
    until("it knows", || pool_problems(&first).contains("another target has taken it"));
    assert_eq!(first.refusal("volume update one --label by=first")["code"], "unavailable");

    first.end(Signal::KILL);
    first.configure(&site.yaml(&format!("group: {}/store", site.pool), ""));
    first.start();
    await_pool(&first);
    assert_eq!(first.call("volume show one")["labels"], json!({"after": "fence", "by": "second"}));
    second.start();
    assert_has(&pool_problems(&second), "it belongs to the group");
}
