//! `upgrade`.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, Load};
use initiator_tests::shell::assert_has;
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, sh};

use crate::Suite;
use crate::volumes::helpers::{POOLS, connect, granted};

const CONFLICT: u16 = 0x83;
/// An event of the kind Error: Persistent Internal Error.
const RESET_EVENT: u64 = 0x03 << 8;
const PROGRAM: &str = "ln -sf $LAB_PROGRAM bin/nvmeofd";

pub fn add(suite: &mut Suite) {
    suite.here(the_new_process_has_the_data_the_volumes_and_the_reservations);
    suite.here(the_old_process_goes_on_if_the_new_program_cannot_start);
    suite.here(the_old_program_serves_again_if_the_new_one_fails_late);
    suite.here(changes_that_are_not_in_force_stop_an_upgrade);
    suite.both(a_linux_host_reconnects_without_its_delay);
}

fn yaml() -> String {
    format!("{POOLS}{}", subsystem(&["path: a.img, size: 32M"]))
}

/// Its program is bin/nvmeofd. Host 1 has written to namespace 1, and has reserved it.
fn reserved() -> (Target, Host) {
    let mut target = Target::new(Transport::Tcp);
    target.run(&format!("mkdir bin; {PROGRAM}"));
    target.wrapper = "env PATH=\"$PWD/bin:$PATH\"".into();
    target.configure(&yaml());
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(
        [host.reserve(REGISTER, 0, &[0, 7]), host.reserve(ACQUIRE, 1 << 8, &[7, 0])],
        [0; 2]
    );
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    (target, host)
}

#[track_caller]
fn assert_reserved(target: &Target) {
    let [mut holder, mut stranger] = [1, 2].map(|host| Host::new(target.endpoint, host));
    assert_eq!([holder.write(1, 1, &[1; 4096]), stranger.write(1, 0, &[2; 4096])], [0, CONFLICT]);
    assert!(holder.read(1, 0, 4096) == [1; 4096]);
}

fn install(target: &Target, script: &str) {
    std::fs::write(target.path("new"), format!("#!/bin/bash\n{script}\n")).unwrap();
    target.run("chmod +x new; mv new bin/nvmeofd");
}

fn the_new_process_has_the_data_the_volumes_and_the_reservations() {
    let (mut target, mut host) = reserved();
    let volume = granted(&target, "one", "--pool a --size 1MiB");
    assert_eq!(connect(&target, &volume, 1).write(1, 0, &[3; 4096]), 0);
    let event = host.admin.submit(command(EVENT_REQUEST, 0, &[]), Data::None);
    install(&target, "echo >> starts; exec -a nvmeofd $LAB_PROGRAM \"$@\"");
    for round in ["1", "2"] {
        let old = target.pid();
        assert_has(&target.upgrade().1, "has taken over");
        assert_ne!(target.pid(), old);
        assert_eq!(target.run("wc -l < starts"), round);
        assert_reserved(&target);
        assert!(connect(&target, &volume, 1).read(1, 0, 4096) == [3; 4096]);
    }
    assert_eq!(host.admin.wait(event).result() & 0xffff, RESET_EVENT);
    host.io.await_end();
}

fn the_old_process_goes_on_if_the_new_program_cannot_start() {
    let (mut target, mut host) = reserved();
    let (old, after_check) = (target.pid(), r#"echo '"checked"' >&0; read -r; exit 1"#);
    for script in ["exit 2", "kill -SEGV $$", "echo nonsense >&0", after_check] {
        install(&target, script);
        assert_eq!(target.upgrade().0, 1, "{script}");
        assert_eq!((target.pid(), host.write(1, 1, &[1; 4096])), (old, 0), "{script}");
        assert_reserved(&target);
    }
    target.stop();
}

fn the_old_program_serves_again_if_the_new_one_fails_late() {
    let (mut target, _host) = reserved();
    install(&target, r#"echo '"checked"' >&0; read -r; echo '"bound"' >&0; read -r; exit 1"#);
    let (status, output) = target.upgrade();
    assert_eq!(status, 1);
    assert_has(&output, "the old program has started again");
    assert_reserved(&target);
    target.run(PROGRAM);
    assert_eq!(target.upgrade().0, 0);
    assert_reserved(&target);
}

fn changes_that_are_not_in_force_stop_an_upgrade() {
    let (mut target, mut host) = reserved();
    let other_user = format!("ceph: {{user: other}}\n{}", yaml());
    for (yaml, cause) in [
        (POOLS, "run `nvmeofd reload` first"),
        ("subsystems: 1", "nvmeofd.yaml"),
        (&other_user, "another `ceph`"),
    ] {
        target.configure(yaml);
        assert_has(&target.upgrade().1, cause);
        assert_eq!(host.write(1, 1, &[1; 4096]), 0);
    }
}

fn a_linux_host_reconnects_without_its_delay(transport: Transport) {
    let mut target = Target::serving(transport, &yaml());
    // Longer than any test waits, so only a reset brings it back.
    let host = Connection::directly(&format!("{},reconnect_delay=500", target.endpoint.options(1)));
    let disk = host.disk(1);
    sh!("nvme resv-register {disk} --nrkey 7; nvme resv-acquire {disk} --crkey 7 --rtype 1");
    let mut load = Load::start(&disk);
    for _ in 0..2 {
        assert_has(&target.upgrade().1, "has taken over");
        load.await_progress();
    }
    load.finish();
    assert_eq!(Host::new(target.endpoint, 2).write(1, 0, &[2; 4096]), CONFLICT);
}
