//! Authentication, masking, and running without root.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, Queue};
use initiator_tests::kernel::{Connection, drive, verify};
use initiator_tests::shell::{Undo, until};
use initiator_tests::target::{Target, subsystem, subsystem_for};
use initiator_tests::{NQN, Transport, host_nqn, sh};

use crate::{Suite, is_soak};

const FILE: &[&str] = &["path: a.img, size: 8M"];

pub fn add(suite: &mut Suite) {
    suite.guest(the_kernel_authenticates_with_every_hash_and_group);
    suite.both(wrong_keys_are_refused_and_new_ones_apply_live);
    suite.wires(nothing_but_authentication_is_served_before_it);
    suite.guest(many_queues_authenticate_at_once);
    suite.wires(namespaces_are_masked_or_read_only_for_each_host);
    suite.guest(a_user_with_access_to_its_devices_needs_no_root);
}

/// Writes a key to a file in the target's folder, and returns it.
fn key(target: &Target, file: &str, transform: u8, nqn: &str) -> String {
    target.run(&format!(
        "nvme gen-dhchap-key --hmac {transform} --nqn {nqn} | tee {file}; chmod o-r {file}"
    ))
}

fn keyed(more: &str) -> String {
    subsystem_for(&format!("[{{nqn: {}, dhchap_key_file: host.key, {more}}}]", host_nqn(1)), FILE)
}

fn the_kernel_authenticates_with_every_hash_and_group() {
    let target = Target::serving(Transport::Rdma, &subsystem(FILE));
    let groups = ["none", "ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144", "ffdhe8192"];
    for (index, group) in groups.into_iter().enumerate() {
        let (hash, transform, mutual) =
            (["sha256", "sha384", "sha512"][index % 3], index as u8 % 4, index % 2 == 1);
        let (own, theirs) = (
            key(&target, "host.key", transform, &host_nqn(1)),
            key(&target, "ctrl.key", transform, NQN),
        );
        target.reload(
            &keyed(&format!(
                "dhchap_ctrl_key_file: ctrl.key, dhchap_hash: {hash}, dhchap_group: {group}"
            )),
            "--force",
        );
        let flags = format!(
            "--nr-io-queues 1 --dhchap-secret {own} {}",
            if mutual { format!("--dhchap-ctrl-secret {theirs}") } else { String::new() }
        );
        sh!("dmesg -C");
        let host = Connection::with(target.endpoint, 1, NQN, &flags).unwrap();
        sh!("dd if={} of=/dev/null bs=4k count=1 iflag=direct", host.disk(1));
        let log = sh!("dmesg");
        assert!(
            log.contains(&format!("hash hmac({hash}) dhgroup {}", group.replace("none", "null"))),
            "{log}"
        );
        assert_eq!(log.contains("controller authenticated"), mutual);
    }
}

fn wrong_keys_are_refused_and_new_ones_apply_live(transport: Transport) {
    let mut target = Target::new(transport);
    let [own, theirs, wrong] =
        ["host.key", "ctrl.key", "other.key"].map(|file| key(&target, file, 0, NQN));
    let yaml = keyed("dhchap_ctrl_key_file: ctrl.key");
    target.configure(&yaml);
    target.start();
    let connect = |flags: String| Connection::with(target.endpoint, 1, NQN, &flags);
    for flags in [String::new(), format!("-S {wrong}"), format!("-S {own} -C {wrong}")] {
        assert!(connect(flags).is_err());
    }
    target.await_log("differs from its `dhchap_key_file`");
    target.await_log("the host rejected us");
    let host = connect(format!("-S {own} -C {theirs}")).unwrap();
    verify(&host.disk(1), "--bs=16k --iodepth=4 --size=1M");

    target.run("cp other.key host.key");
    assert!(target.reload(&yaml, "").ends_with("keys"));
    // Writing a secret makes the kernel authenticate every queue again.
    sh!("dmesg -C; echo -n {wrong} > /sys/class/nvme/{}/dhchap_secret", host.name);
    until("it has authenticated again", || sh!("dmesg").contains("controller authenticated"));
    verify(&host.disk(1), "--bs=16k --iodepth=4 --size=1M");
    drop(host);
    assert!(connect(format!("-S {own}")).is_err());
    let shown = target.log() + &target.admin("status") + &target.status().to_string();
    assert!([own, theirs, wrong].iter().all(|key| !shown.contains(&key[10..40])));
}

fn nothing_but_authentication_is_served_before_it(transport: Transport) {
    let mut target = Target::new(transport);
    key(&target, "host.key", 0, NQN);
    target.configure(&keyed(""));
    target.start();
    let (mut admin, answer) = Queue::connect(target.endpoint, &Hello::admin(1));
    assert_ne!(answer.result() & 1 << 17, 0);
    assert_eq!(
        [configure(ENABLE), get_property(0, true), command(KEEP_ALIVE, 0, &[])]
            .map(|c| admin.code(c)),
        [0x191; 3]
    );
    assert_eq!(
        Queue::connect(target.endpoint, &Hello::admin(1).io(answer.result() as u16, 1)).1.code(),
        0x0c
    );

    // Success2, as if the exchange had been.
    let authentication = |fctype, bytes| command(0x7f, fctype, &[0xe901_0100, bytes]);
    admin
        .run(authentication(5, 16), Data::Out(&[1, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]))
        .ok();
    assert_eq!(admin.fetch(authentication(6, 4096), 4096)[..8], [0, 0xf1, 0, 0, 0, 0, 1, 7]);
    admin.await_end();
}

fn many_queues_authenticate_at_once() {
    let controllers = if is_soak() { 70 } else { 20 };
    let mut target = Target::new(Transport::Rdma);
    let own = key(&target, "host.key", 0, NQN);
    let hosts =
        format!("[{{nqn: {}, dhchap_key_file: host.key}}, {{nqn: {}}}]", host_nqn(1), host_nqn(2));
    target.configure(&format!(
        "engine: {{max_controllers_per_host: 200}}\n{}",
        subsystem_for(&hosts, &[])
    ));
    target.start();
    let options = target.endpoint.options(1)
        + &format!(
            ",duplicate_connect,reconnect_delay=1,queue_size=16,keep_alive_tmo=120,dhchap_secret={own}"
        );
    let hosts: Vec<_> = (0..controllers).map(|_| Connection::directly(&options)).collect();
    target.crash_and_restart();
    let mut witness = Host::with(target.endpoint, &Hello { kato_ms: 15_000, ..Hello::admin(2) });
    for host in &hosts {
        until("every controller is back", || {
            assert_eq!(witness.admin.code(command(KEEP_ALIVE, 0, &[])), 0);
            target.log().matches("host connected").count() > controllers
                && host.attribute("state") == "live"
        });
    }
    assert_eq!(target.total("queues"), 3 * controllers as u64 + 2);
    assert!(!target.log().contains("WARN"), "{}", target.log());
}

fn namespaces_are_masked_or_read_only_for_each_host(transport: Transport) {
    let hosts = format!(
        "[{{nqn: {}}}, {{nqn: {}, namespaces: [2], read_only: true}}]",
        host_nqn(1),
        host_nqn(2)
    );
    let target =
        Target::serving(transport, &subsystem_for(&hosts, &[FILE[0], "path: b.img, size: 8M"]));
    let [mut all, mut guest] = [1, 2].map(|n| Host::new(target.endpoint, n));
    assert_eq!([1, 2].map(|nsid| all.write(nsid, 0, &[7; 4096])), [0; 2]);
    assert_eq!(guest.admin.fetch(identify(2, 0), 4096)[..8], [2, 0, 0, 0, 0, 0, 0, 0]);
    assert!(guest.admin.fetch(identify(0, 1), 4096) == [0; 4096]);
    assert_eq!(
        [
            guest.try_read(1, 0, 4096).code(),
            guest.write(1, 0, &[1; 4096]),
            guest.reserve(REGISTER, 0, &[0, 1])
        ],
        [0x0b; 3]
    );
    assert_eq!(
        [
            guest.write(2, 0, &[1; 4096]),
            guest.io.with_data((command(REGISTER, 2, &[]), vec![1; 16])).code()
        ],
        [0x20; 2]
    );
    assert!(guest.read(2, 0, 4096) == [7; 4096]);
}

fn a_user_with_access_to_its_devices_needs_no_root() {
    let (mut target, (block, generic)) = (Target::new(Transport::Rdma), drive("plain4096"));
    let _undo = Undo(format!("chown root {block} {generic}"));
    target.run(&format!("chown nobody . {block} {generic}; chmod 666 /dev/infiniband/*"));
    target.configure(&subsystem(&[FILE[0], &format!("path: {generic}")]));
    let user = "setpriv --reuid nobody --regid nogroup --clear-groups";
    let (status, output) =
        target.attempt(&format!("ulimit -l 8192; {user} nvmeofd serve --config nvmeofd.yaml"));
    assert!(status == 1 && output.contains("the locked-memory limit is 8 MiB"), "{output}");
    assert!(
        target
            .attempt(&format!("ulimit -l 8192; {user} nvmeofd doctor nvmeofd.yaml"))
            .1
            .contains(&output)
    );
    target.wrapper = user.into();
    target.start();
    let host = Connection::new(target.endpoint);
    [1, 2]
        .into_iter()
        .for_each(|nsid| verify(&host.disk(nsid), "--bsrange=4k-256k --iodepth=8 --size=2M"));
    let (status, output) = target.attempt(
        "chmod 755 . state; setpriv --reuid 1234 nvmeofd reload --socket state/admin.sock",
    );
    assert!(status == 1 && output.contains("Permission denied"), "{output}");
}
