//! Making, granting, changing and deleting volumes.

use initiator_tests::host::{Queue, auth};
use initiator_tests::kernel;
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Target, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, pattern};
use serde_json::json;

use super::helpers::{POOLS, connect, connect_kernel, granted, hello, text};
use crate::Suite;

const INVALID_NAMESPACE: u16 = 0x0b;
const WRITE_PROTECTED: u16 = 0x20;
const INVALID_HOST: u16 = 0x184;

pub fn add(suite: &mut Suite) {
    suite.here(a_volume_reads_as_zeroes_and_keeps_its_data_and_settings_through_a_crash);
    suite.here(each_call_may_be_repeated);
    suite.here(a_volume_admits_only_its_hosts_with_their_rights_and_keys);
    suite.here(force_deletes_one_volume_in_use_and_no_other);
    suite.here(volumes_share_a_subsystem_with_the_configuration_and_outlast_reloads);
    suite.here(a_call_on_a_stalled_volume_holds_up_no_other);
    suite.both(the_reply_has_what_nvme_connect_needs);
}

fn a_volume_reads_as_zeroes_and_keeps_its_data_and_settings_through_a_crash() {
    let (mut target, data) = (Target::serving(Transport::Tcp, POOLS), pattern(1, 8192));
    let volume = granted(&target, "one", "--pool a --size 1MiB --label team=x --iops 50k");
    let mut host = connect(&target, &volume, 1);
    assert!(host.read(1, 254, 8192) == [0; 8192]);
    assert_eq!(host.write(1, 254, &data), 0);
    assert_ne!(host.write(1, 256, &data), 0);
    target.call("volume grow one --size 2MiB");
    assert_eq!(host.write(1, 256, &data), 0);
    target.call("volume update one --label tier=gold --remove-label team --bandwidth 1GB");
    assert_eq!(target.refusal("volume grow one --size 1MiB")["code"], "conflict");

    target.crash_and_restart();
    let now = target.call("volume show one");
    assert_eq!((&now["uuid"], &now["bytes"]), (&volume["uuid"], &json!(2 << 20)));
    assert_eq!(now["labels"], json!({"tier": "gold"}));
    assert_eq!(now["limits"], json!({"iops": 50_000, "bytes_per_second": 1_000_000_000}));
    assert!(connect(&target, &volume, 1).read(1, 254, 16384) == data.repeat(2));

    target.call("volume delete one --force");
    let again = granted(&target, "one", "--pool a --size 1MiB");
    assert_ne!(again["uuid"], volume["uuid"]);
    assert!(connect(&target, &again, 1).read(1, 254, 8192) == [0; 8192]);
    target.stop();
}

fn each_call_may_be_repeated() {
    let target = Target::serving(Transport::Tcp, POOLS);
    let create = "nvmeofd volume create one --pool a --size 1MiB --json --socket state";
    target.run(&format!("for n in $(seq 8); do {create} > $n.json & done; wait"));
    assert_eq!(target.run("grep -h '\"uuid\"' ?.json | uniq -c | awk '{print $1}'"), "8");
    assert_eq!(target.refusal("volume create one --pool a --size 2MiB")["code"], "already_exists");
    let host = host_nqn(1);
    let calls = [
        &format!("grant one {host}"),
        "grow one --size 2MiB",
        "move one --pool b",
        &format!("revoke one {host}"),
        "create one --pool a --size 1MiB",
    ];
    for call in calls.map(|call| format!("volume {call}")) {
        assert_eq!(target.call(&call), target.call(&call));
    }
    assert_eq!([0; 2].map(|_| target.call("volume delete one")["existed"].take()), [true, false]);
    assert_eq!(target.run("find a b -name '*.img' -o -name '*.json'"), "");
}

fn a_volume_admits_only_its_hosts_with_their_rights_and_keys() {
    let target = Target::serving(Transport::Tcp, POOLS);
    let volume = target.call("volume create one --pool a --size 1MiB");
    let knock = |host| Queue::connect(target.endpoint, &hello(&volume, host));
    assert_eq!(knock(1).1.code(), INVALID_HOST);

    let endless = format!("volume grant one {} --dhchap-key-file /dev/zero", host_nqn(1));
    assert_eq!(target.refusal(&endless)["code"], "invalid");
    std::fs::write(target.path("key"), auth::KEY).unwrap();
    target.call(&format!("volume grant one {} --dhchap-key-file key", host_nqn(1)));
    target.call(&format!("volume grant one {} --read-only", host_nqn(2)));
    let (mut queue, answer) = knock(1);
    assert!(
        auth::is_required(answer.result()) && !queue.authenticate(&hello(&volume, 1), &[9; 32])
    );
    let [mut writer, mut reader] = [1, 2].map(|host| connect(&target, &volume, host));
    assert_eq!(
        [writer.write(1, 0, &[1; 4096]), reader.write(1, 0, &[2; 4096])],
        [0, WRITE_PROTECTED]
    );
    assert!(reader.read(1, 0, 4096) == [1; 4096]);
    assert_eq!(knock(3).1.code(), INVALID_HOST);

    let shown = target.admin("volume list --json") + &target.admin("status --json") + &target.log();
    assert!(!shown.contains(auth::KEY.split(':').nth(2).unwrap()));
    assert_eq!(target.run("stat -c %a a/*.json a/*.img"), "600\n600");
    target.call(&format!("volume revoke one {}", host_nqn(1)));
    writer.admin.await_end();
    assert_eq!((knock(1).1.code(), reader.try_read(1, 0, 4096).code()), (INVALID_HOST, 0));
}

fn force_deletes_one_volume_in_use_and_no_other() {
    let target = Target::serving(Transport::Tcp, POOLS);
    let flags = format!("--pool a --size 1MiB --subsystem {NQN}");
    let [one, two] = ["one", "two"].map(|name| granted(&target, name, &flags));
    let mut host = connect(&target, &one, 1);
    assert_eq!([&one["nsid"], &two["nsid"]], [1, 2]);
    let refusal = target.refusal("volume delete one");
    assert_eq!(refusal["code"], "in_use");
    assert_has(text(&refusal, "cause"), &host_nqn(1));
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    target.call("volume delete one --force");
    assert_eq!([1, 2].map(|nsid| host.write(nsid, 0, &[1; 4096])), [INVALID_NAMESPACE, 0]);
    assert_eq!(target.refusal("volume delete two")["code"], "in_use");
}

fn volumes_share_a_subsystem_with_the_configuration_and_outlast_reloads() {
    let yaml = |hosts: &str, stores: &[&str]| format!("{POOLS}{}", subsystem_for(hosts, stores));
    let (listed, file) = (format!("[{}]", host_nqn(2)), "path: a.img, size: 1M");
    let target = Target::serving(Transport::Tcp, &yaml(&listed, &[file]));
    let volume = granted(&target, "one", &format!("--pool a --size 1MiB --subsystem {NQN}"));
    let mut hosts = [1, 2].map(|host| connect(&target, &volume, host));
    let mut sight =
        || hosts.each_mut().map(|host| [1, 2].map(|nsid| host.try_read(nsid, 0, 4096).code() == 0));
    assert_eq!(sight(), [[false, true], [true, false]]);

    for (wrong, cause) in [
        (
            yaml(&listed, &[file, "path: b.img, size: 1M"]),
            "the volume `one` has this namespace's ID",
        ),
        (yaml("any", &[file]), "admit only the hosts that were granted"),
        (subsystem_for(&listed, &[file]), "the pool `a`"),
    ] {
        target.configure(&wrong);
        assert_has(&target.attempt("nvmeofd reload --force --socket state").1, cause);
        assert_eq!(sight(), [[false, true], [true, false]]);
    }
    target.reload(POOLS, "--force");
    assert_eq!(hosts[0].write(2, 0, &[1; 4096]), 0);
}

fn a_call_on_a_stalled_volume_holds_up_no_other() {
    let target = Target::serving(Transport::Tcp, POOLS);
    let volume = target.call("volume create one --pool a --size 1MiB");
    // Opening a pipe that nobody reads never returns.
    let draft = format!("a/{}.new", text(&volume, "uuid"));
    target.run(&format!(
        "mkfifo {draft}; nvmeofd volume update one --label a=b --socket state > /dev/null 2>&1 &"
    ));
    let is_stuck = format!("grep -q wait_for_partner /proc/{}/task/*/wchan", target.pid());
    until("the call is stuck", || target.attempt(&is_stuck).0 == 0);
    let other = granted(&target, "two", "--pool a --size 1MiB");
    assert_eq!(connect(&target, &other, 1).write(1, 0, &[1; 4096]), 0);
    assert_eq!(target.call("volume show one")["labels"], json!({}));
}

fn the_reply_has_what_nvme_connect_needs(transport: Transport) {
    let target = Target::serving(transport, POOLS);
    let volume = granted(&target, "one", "--pool a --size 16MiB");
    let (address, transport) = (target.endpoint.address, target.endpoint.transport());
    let listener = json!({"transport": transport, "address": address.ip(), "port": address.port()});
    assert_eq!(volume["listeners"], json!([listener]));
    let discover = format!("nvme discover {} {}", target.endpoint.flags(), kernel::identity(1));
    assert_has(&target.run(&discover), text(&volume, "nqn"));
    let host = connect_kernel(&target, &volume);
    let disk = host.disk(1);
    assert_eq!(kernel::attribute(&disk, "uuid"), text(&volume, "uuid"));
    target.call("volume grow one --size 32MiB");
    until("the host sees the growth", || kernel::attribute(&disk, "size") == "65536");
    kernel::verify(&disk, "--offset=30M --size=2M --bs=16k --iodepth=8");
}
