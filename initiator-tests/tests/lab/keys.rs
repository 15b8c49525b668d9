//! Files with several keys, and the steps of docs/security.md for changing one.

use initiator_tests::host::commands::Hello;
use initiator_tests::host::{Host, Queue, auth};
use initiator_tests::kernel::{Connection, Load};
use initiator_tests::shell::{assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem_for};
use initiator_tests::{Transport, host_nqn, sh};
use serde_json::{Value, json};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.here(any_key_of_a_file_admits_the_host_and_dropping_one_in_use_warns);
    suite.here(a_key_file_that_others_can_read_draws_a_warning);
    suite.here(a_refused_host_shows_until_it_has_connected);
    suite.both(both_keys_change_under_fio_with_a_reconnect_at_each_step);
}

pub fn write_keys(target: &Target, file: &str, keys: &[&str]) {
    std::fs::write(target.path(file), keys.join("\n") + "\n").unwrap();
    target.run(&format!("chmod 600 {file}"));
}

/// As the manual computes it.
pub fn fingerprint(key: &str) -> String {
    sh!("printf %s '{key}' | sha256sum | cut -c1-16")
}

pub fn controller(target: &Target) -> Value {
    target.status()["subsystems"][0]["controllers"][0].take()
}

fn keyed(more: &str) -> String {
    let hosts = format!("[{{nqn: {}, dhchap_key_file: host.key, {more}}}]", host_nqn(1));
    subsystem_for(&hosts, &["path: a.img, size: 32M"])
}

fn new_key() -> String {
    sh!("nvme gen-dhchap-key --hmac 1 --nqn {}", host_nqn(1))
}

fn serving(keys: &[&str], yaml: &str) -> Target {
    let mut target = Target::new(Transport::Tcp);
    write_keys(&target, "host.key", keys);
    target.configure(&(keyed("") + yaml));
    target.start();
    target
}

fn any_key_of_a_file_admits_the_host_and_dropping_one_in_use_warns() {
    let (new, old) = (new_key(), fingerprint(auth::KEY));
    let target = serving(&["\u{feff}# the newest first\r", &new, "", auth::KEY], "");
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(controller(&target)["dhchap_key"], old);
    assert_eq!(
        target.status()["subsystems"][0]["hosts"][0]["dhchap_keys"],
        json!([fingerprint(&new), old])
    );
    assert_eq!(target.call("reload")["warnings"], json!([]));

    write_keys(&target, "host.key", &[&new]);
    for command in ["reload --dry-run", "reload", "status"] {
        let output = target.admin(command);
        assert_has(&output, &format!("with the key {old}, which will not admit it again"));
        assert!(!output.contains("DHHC"));
    }
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    let hello = Hello::admin(1);
    assert!(!Queue::connect(target.endpoint, &hello).0.authenticate(&hello, &auth::SECRET));
}

fn a_key_file_that_others_can_read_draws_a_warning() {
    let target = serving(&[auth::KEY], "");
    target.run("chmod 640 host.key");
    assert!(!target.admin("reload").contains("warning"));
    target.run("chmod 644 host.key");
    assert_has(&target.admin("reload"), "every user can read the keys in");
}

fn a_refused_host_shows_until_it_has_connected() {
    let metrics = Endpoint::new(Transport::Tcp).address;
    let (target, hello) =
        (serving(&[auth::KEY], &format!("metrics: {{listen: '{metrics}'}}\n")), Hello::admin(1));
    for _ in 0..2 {
        assert!(
            !Queue::connect(target.endpoint, &hello).0.authenticate(&hello, &auth::WRONG_SECRET)
        );
    }
    let refused = target.status()["refused_hosts"][0].take();
    assert_eq!((&refused["host"], &refused["count"]), (&json!(host_nqn(1)), &json!(2)));
    assert_has(&target.admin("status"), "key differs");
    let line = target.run(&format!(
        "curl -s --noproxy '*' http://{metrics}/metrics | grep ^nvmeofd_refused_host"
    ));
    assert!(line.contains(&host_nqn(1)) && line.ends_with(" 2"), "{line}");
    let _host = Host::new(target.endpoint, 1);
    assert_eq!(target.status()["refused_hosts"], json!([]));
}

fn both_keys_change_under_fio_with_a_reconnect_at_each_step(transport: Transport) {
    let [old, new, our_old, our_new] = [0; 4].map(|_| new_key());
    let mut target = Target::new(transport);
    let set = |target: &Target, keys: &[&str], ours: &[&str]| {
        write_keys(target, "host.key", keys);
        write_keys(target, "ctrl.key", ours);
    };
    set(&target, &[&old], &[&our_old]);
    target.configure(&keyed("dhchap_ctrl_key_file: ctrl.key"));
    target.start();
    let secrets = format!(
        "nr_io_queues=1,reconnect_delay=3,dhchap_secret={old},dhchap_ctrl_secret={our_old}"
    );
    let host = Connection::directly(&format!("{},{secrets}", target.endpoint.options(1)));
    let mut load = Load::start(&host.disk(1));
    let mut reconnect = |key: &str| {
        host.reset();
        load.await_progress();
        until("it has used that key", || controller(&target)["dhchap_key"] == fingerprint(key));
    };

    set(&target, &[&new, &old], &[&our_new, &our_old]);
    assert!(!target.admin("reload").contains("warning"));
    reconnect(&old);
    sh!(
        "cd /sys/class/nvme/{}; echo -n {new} > dhchap_secret; echo -n {our_new} > dhchap_ctrl_secret",
        host.name
    );
    until("it has authenticated again", || controller(&target)["dhchap_key"] == fingerprint(&new));
    // Between the two writes it may fail to authenticate, and be cut off a second later.
    std::thread::sleep(std::time::Duration::from_secs(2));
    host.await_state("live");
    reconnect(&new);
    set(&target, &[&new], &[&our_new]);
    assert!(!target.admin("reload").contains("warning"));
    reconnect(&new);
    load.finish();
}
