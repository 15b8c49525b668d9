//! A sync that has failed is never forgotten.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, sh};
use rustix::process::Signal;

use crate::Suite;
use crate::accidents::write_durably;
use crate::faults::Mapped;

const WRITE_FAULT: u16 = 0x280;

pub fn add(suite: &mut Suite) {
    suite.guest(a_fua_write_that_fails_its_sync_fails_later_flushes);
    suite.guest(a_failed_flush_follows_its_store_to_another_id);
    suite.guest(a_shutdown_ends_although_its_flush_fails);
    suite.guest(a_sync_that_outlasts_the_target_counts_as_failed);
    suite.guest(sigterm_flushes_a_healthy_store_beside_a_stalled_one);
    suite.cases(
        &[("full", Trouble::Full), ("frozen", Trouble::Frozen)],
        a_failed_flush_is_recorded_in_a_troubled_state_folder,
    );
}

/// A buffered disk that holds one unflushed write, and refuses writes.
fn failing(target: &mut Target) -> (Mapped, Host) {
    let mapped = Mapped::new();
    target.configure(&subsystem(&[&(mapped.keys() + ", cache: buffered")]));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    mapped.refuse_writes();
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    (mapped, host)
}

#[track_caller]
fn assert_remembered_until_confirmed(target: &mut Target, nsid: u32) {
    let flush = |target: &Target| Host::new(target.endpoint, 1).flush(nsid);
    assert_eq!(flush(target), WRITE_FAULT);
    target.admin(&format!("confirm {NQN} {nsid}"));
    assert_eq!(flush(target), 0);
    target.stop();
    target.start();
    assert_eq!(flush(target), 0);
}

fn a_fua_write_that_fails_its_sync_fails_later_flushes() {
    let mut target = Target::new(Transport::Tcp);
    let (mapped, mut host) = failing(&mut target);
    assert_eq!(write_durably(&mut host, 1), WRITE_FAULT);
    mapped.heal();
    assert_eq!(host.flush(1), WRITE_FAULT);
    target.crash_and_restart();
    assert_remembered_until_confirmed(&mut target, 1);
    target.stop();
}

fn a_failed_flush_follows_its_store_to_another_id() {
    let mut target = Target::new(Transport::Tcp);
    let (mapped, mut host) = failing(&mut target);
    assert_eq!(host.flush(1), WRITE_FAULT);
    mapped.heal();
    target.reload(&subsystem(&[]), "--force");
    target.reload(&subsystem(&["path: new.img, size: 1M", &mapped.keys()]), "");
    assert_eq!([host.flush(1), host.flush(2)], [0, WRITE_FAULT]);
    target.crash_and_restart();
    assert_remembered_until_confirmed(&mut target, 2);
    target.stop();
}

fn a_shutdown_ends_although_its_flush_fails() {
    const SHUTDOWN: u32 = 1 << 14;
    let mut target = Target::new(Transport::Tcp);
    let (mapped, mut host) = failing(&mut target);
    assert_eq!(host.admin.code(configure(ENABLE | SHUTDOWN)), 0);
    until("the shutdown is complete", || {
        let status = host.admin.run(get_property(0x1c, false), wire::Data::None).result();
        status >> 2 & 3 == 2
    });
    mapped.heal();
    target.crash_and_restart();
    assert_remembered_until_confirmed(&mut target, 1);
    target.stop();
}

fn sigterm_flushes_a_healthy_store_beside_a_stalled_one() {
    let (mapped, healthy) = (Mapped::new(), drive("small512").0);
    let buffered = [mapped.keys(), format!("path: {healthy}")].map(|k| k + ", cache: buffered");
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[&buffered[0], &buffered[1]]));
    let on_disk = || sh!("dd if={healthy} bs=512 count=1 iflag=direct status=none | tr -cd s");
    let written = || initiator_tests::kernel::attribute(&healthy, "stat");
    let sectors = || written().split_whitespace().nth(6).unwrap().to_owned();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    mapped.stall();
    let before = sectors();
    assert_eq!(Host { block_size: 512, ..host }.write(2, 0, &[b's'; 4096]), 0);
    target.signal(Signal::TERM);
    until("the healthy store is flushed", || sectors() != before);
    assert_eq!(on_disk().len(), 512);
    mapped.resume();
    assert_eq!(target.end(Signal::TERM), Some(0));
}

fn a_sync_that_outlasts_the_target_counts_as_failed() {
    let mapped = Mapped::new();
    let yaml = subsystem(&[&(mapped.keys() + ", cache: buffered")]);
    let mut target = Target::serving(Transport::Tcp, &yaml);
    for killed in [false, true] {
        let mut host = Host::new(target.endpoint, 1);
        assert_eq!(host.write(1, 0, &[1; 4096]), 0);
        mapped.stall();
        let flush = host.io.submit(command(FLUSH, 1, &[]), Data::None);
        let copies = || target.attempt("grep -l sync_unanswered state/faults.*").1;
        until("it is written down", || copies().lines().count() == 2);
        if killed {
            target.signal(Signal::KILL);
        }
        mapped.resume();
        if !killed {
            assert_eq!(host.io.wait(flush).code(), 0);
            until("it is struck out", || copies().is_empty());
        }
        target.crash_and_restart();
        assert_eq!(Host::new(target.endpoint, 1).flush(1) != 0, killed);
    }
}

#[derive(Clone, Copy)]
enum Trouble {
    Full,
    Frozen,
}

fn a_failed_flush_is_recorded_in_a_troubled_state_folder(trouble: Trouble) {
    let mut target = Target::new(Transport::Tcp);
    let (state, disk) = (target.path("state"), drive("small512").0);
    let _undo = Undo(format!("fsfreeze -u {state}; umount {state}"));
    sh!("mkdir {state}; mkfs.ext4 -qF -m 0 -O ^has_journal {disk} 8M; mount {disk} {state}");
    let (mapped, mut host) = failing(&mut target);
    match trouble {
        Trouble::Full => assert_has(&target.attempt("yes > state/filler").1, "No space"),
        Trouble::Frozen => drop(sh!("fsfreeze -f {state}")),
    }
    assert_eq!(host.flush(1), WRITE_FAULT);
    mapped.heal();
    target.signal(Signal::KILL);
    target.attempt("fsfreeze -u state");
    target.crash_and_restart();
    assert_remembered_until_confirmed(&mut target, 1);
    target.stop();
}
