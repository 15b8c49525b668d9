//! The operator's slips: other image formats, mistakes in included files, and a full file system.

use std::io::{Read, Write};

use initiator_tests::host::Host;
use initiator_tests::host::commands::*;
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, sh};
use serde_json::{Value, json};

use crate::Suite;

const RELOAD: &str = "nvmeofd reload --socket state/admin.sock";

pub fn add(suite: &mut Suite) {
    suite.here(another_image_format_is_refused_by_name_unless_raw_is_said);
    suite.here(what_a_host_writes_never_causes_a_refusal);
    suite.here(a_mistake_in_an_included_file_stops_only_that_file);
    suite.here(a_failed_reload_leaves_no_file_behind);
    suite.here(a_strict_reload_fails_for_what_is_not_served);
    suite.here(an_offline_check_needs_no_store_or_key);
    suite.here(preallocation_takes_the_room_at_once_and_nuse_follows_writes);
    suite.here(status_shows_hosts_and_limits_as_they_were_typed);
    suite.here(healthz_follows_the_namespaces);
    suite.guest(a_full_file_system_shows_everywhere_and_passes);
    suite.guest(a_device_is_served_with_larger_blocks_than_its_own);
}

/// A target with metrics, and the address of those.
fn with_metrics(stores: &[&str]) -> (Target, Endpoint) {
    let web = Endpoint::new(Transport::Tcp);
    let yaml = format!("metrics: {{listen: '{}'}}\n{}", web.address, subsystem(stores));
    (Target::serving(Transport::Tcp, &yaml), web)
}

fn get(web: Endpoint, path: &str) -> String {
    let (mut stream, mut text) =
        (std::net::TcpStream::connect(web.address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn another_image_format_is_refused_by_name_unless_raw_is_said() {
    let target = Target::serving(Transport::Tcp, &subsystem(&[]));
    for format in ["qcow", "qcow2", "qed", "vmdk", "vdi", "vhdx", "vpc"] {
        target
            .run(&format!("qemu-img create -f {format} {format}.img 16M; sum {format}.img > sum"));
        target.configure(&subsystem(&[&format!("path: {format}.img, size: 16M")]));
        for command in ["nvmeofd check nvmeofd.yaml", RELOAD] {
            let (status, output) = target.attempt(command);
            assert_eq!(status, 2, "{output}");
            assert_has(&output, &format!("qemu-img convert -f {format} -O raw"));
        }
        target.run(&format!("sum {format}.img | cmp - sum"));
    }
    target.reload(&subsystem(&["path: qcow2.img, format: raw"]), "--strict");
    assert_eq!(Host::new(target.endpoint, 1).read(1, 0, 4096)[..4], *b"QFI\xfb");
}

fn what_a_host_writes_never_causes_a_refusal() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&["path: a.img, size: 1M"]));
    target.run("qemu-img create -f qcow2 header 1G");
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &target.stored("header", 0, 4096)), 0);
    target.crash_and_restart();
    assert_eq!(target.namespace(1)["state"], "ok");
    target.reload(&subsystem(&[]), "");
    target.reload(&subsystem(&["backend: null, size: 1M", "path: a.img"]), "--strict");
    assert_eq!(target.namespace(2)["state"], "ok");
}

fn a_mistake_in_an_included_file_stops_only_that_file() {
    let mut target = Target::new(Transport::Tcp);
    let write = |target: &Target, name: &str, hosts: &str, keys: &str| {
        let yaml = subsystem_for(hosts, &[keys]).replace(NQN, &format!("{NQN}-{name}"));
        std::fs::write(target.path(&format!("conf.d/{name}.yaml")), yaml).unwrap();
    };
    target.run("mkdir conf.d; ln -s vanished conf.d/gone.yaml");
    write(&target, "good", "any", "backend: null, size: 1M");
    write(&target, "typo", "any", "backend: null, sise: 1M");
    let keyed = format!("[{{nqn: {}, dhchap_key_file: none.key}}]", host_nqn(1));
    write(&target, "keyless", &keyed, "backend: null, size: 1M");
    target.configure(&format!("include: conf.d\n{}", subsystem(&["path: a.img, size: 1M"])));
    target.start();
    let count = |key: &str| target.status()[key].as_array().unwrap().len();
    assert_eq!(count("subsystems"), 2);
    for words in ["typo.yaml", "sise", "keyless.yaml", "none.key"] {
        assert_has(&target.admin("status"), words);
    }
    assert_eq!([RELOAD.into(), format!("{RELOAD} --strict")].map(|c| target.attempt(&c).0), [0, 1]);

    // A new mistake must not take away what is being served.
    write(&target, "good", "any", "backend: null, sise: 1M");
    assert_eq!((target.attempt(&format!("{RELOAD} --force")).0, count("subsystems")), (2, 2));
    for name in ["good", "typo", "keyless"] {
        write(&target, name, "any", "backend: null, size: 1M");
    }
    target.admin("reload");
    assert_eq!(count("subsystems"), 4);
}

fn a_failed_reload_leaves_no_file_behind() {
    let (target, other) = [0, 1]
        .map(|_| Target::serving(Transport::Tcp, &subsystem(&["path: a.img, size: 1M"])))
        .into();
    let listing = || target.run("stat -c '%n %s' *.img state/namespaces/*");
    let (before, locked) = (listing(), format!("path: {}", other.path("a.img")));
    target.configure(&subsystem(&["path: a.img, size: 2M", "path: new.img, size: 1M", &locked]));
    let (status, output) = target.attempt(&format!("{RELOAD} --json 2> errors"));
    let report: Value = serde_json::from_str(&output).unwrap();
    assert!(status != 0 && report["applied"] == false, "{output}");
    assert_has(report["errors"][0]["cause"].as_str().unwrap(), "locked");
    assert_eq!(listing(), before);
}

fn a_strict_reload_fails_for_what_is_not_served() {
    let target = Target::serving(Transport::Tcp, &subsystem(&["path: later/a.img"]));
    assert_has(&target.admin("reload"), "not being served");
    let (status, output) = target.attempt(&format!("{RELOAD} --strict --json 2> errors"));
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, report["not_served"].as_array().unwrap().len()), (1, 1));
    target.run("mkdir new; truncate -s 1M new/a.img; mv new later");
    target.admin("reload --strict");
}

fn an_offline_check_needs_no_store_or_key() {
    let target = Target::new(Transport::Tcp);
    let hosts = format!("[{{nqn: {}, dhchap_key_file: none.key}}]", host_nqn(1));
    let statuses =
        || ["", "--offline"].map(|flag| target.attempt(&format!("nvmeofd check {flag} *.yaml")).0);
    target.configure(&subsystem_for(&hosts, &["path: /dev/disk/by-id/none"]));
    assert_eq!(statuses(), [2, 0]);
    target.configure(&subsystem_for(&hosts, &["path: a.img, block_size: 1000"]));
    assert_eq!(statuses(), [2, 2]);
}

fn preallocation_takes_the_room_at_once_and_nuse_follows_writes() {
    let stores = ["path: a.img, size: 8M", "path: b.img, size: 8M, preallocate: true"];
    let target = Target::serving(Transport::Tcp, &subsystem(&stores));
    let mut host = Host::new(target.endpoint, 1);
    let used = |host: &mut Host, nsid| {
        u64::from_le_bytes(host.admin.fetch(identify(0, nsid), 4096)[16..24].try_into().unwrap())
    };
    until("NUSE is known", || [used(&mut host, 1), used(&mut host, 2)] == [0, 2048]);
    assert_eq!([host.write(1, 0, &[1; 1 << 20]), host.flush(1)], [0; 2]);
    until("NUSE has grown", || (256..300).contains(&used(&mut host, 1)));
    host.io.with_data(deallocate(2, &[(0, 2048)]));
    assert!(target.run("stat -c %b b.img").parse::<u64>().unwrap() >= 16384);
    assert!(target.namespace(2)["allocated_bytes"].as_u64().unwrap() >= 8 << 20);
}

fn status_shows_hosts_and_limits_as_they_were_typed() {
    let hosts = format!("[{}, {{nqn: {}, limits: {{iops: 100k}}}}]", host_nqn(1), host_nqn(2));
    let store = "backend: null, size: 1M, limits: {bandwidth: 10Gb}";
    let status = Target::serving(Transport::Tcp, &subsystem_for(&hosts, &[store])).status();
    let subsystem = &status["subsystems"][0];
    assert_eq!(subsystem["hosts"][0]["nqn"], host_nqn(1));
    assert_eq!(subsystem["hosts"][1]["limits"], json!({"iops": 100_000, "bytes_per_second": null}));
    assert_eq!(subsystem["namespaces"][0]["limits"]["bytes_per_second"], 10_000_000_000u64);
    assert_has(status["warnings"][0].as_str().unwrap(), "10Gb");
}

fn healthz_follows_the_namespaces() {
    let (target, web) = with_metrics(&["path: a.img, size: 1M"]);
    assert_has(&get(web, "/healthz"), "HTTP/1.1 200");
    target.run("rm a.img");
    until("it is unhealthy", || get(web, "/healthz").starts_with("HTTP/1.1 503"));
    assert_has(&get(web, "/healthz"), "problems: 1");
}

fn a_full_file_system_shows_everywhere_and_passes() {
    let _undo = Undo("umount /run/tight".into());
    sh!("mkdir -p /run/tight; mount -t tmpfs -o size=4M none /run/tight");
    let (target, web) = with_metrics(&["path: /run/tight/a.img, size: 64M"]);
    let (mut host, metric) = (Host::new(target.endpoint, 1), "nsid=\"1\"} 1\n");
    let is_full = || {
        let text = get(web, "/metrics");
        text.split_inclusive('\n')
            .any(|line| line.starts_with("nvmeofd_namespace_full") && line.ends_with(metric))
    };
    assert_has(&target.admin("status"), "overcommitted");
    assert!(!is_full() && target.namespace(1)["free_bytes"].as_u64().unwrap() > 3 << 20);
    target.attempt("yes > /run/tight/filler");
    assert_eq!(host.write(1, 0, &[1; 4096]), 0x81);
    target.await_log("out of space");
    assert!(is_full());
    assert_has(&target.admin("status"), "is full");
    assert_has(&target.attempt("nvmeofd doctor nvmeofd.yaml").1, "is full");
    sh!("rm /run/tight/filler");
    assert_eq!([host.write(1, 0, &[1; 4096]), host.flush(1)], [0; 2]);
    until("it is no longer full", || !is_full());
}

fn a_device_is_served_with_larger_blocks_than_its_own() {
    let disk = drive("small512").0;
    let keys = format!("path: {disk}, block_size: 4096");
    let target = Target::serving(Transport::Tcp, &subsystem(&[&keys]));
    assert_eq!(target.namespace(1)["block_size"], 4096);
    assert_eq!(Host::new(target.endpoint, 1).write(1, 3, &[7; 4096]), 0);
    assert!(target.stored(&disk, 3 * 4096, 4096) == [7; 4096]);
}
