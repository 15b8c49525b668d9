//! Backing stores: locks, identities, and what is refused.

use initiator_tests::host::Host;
use initiator_tests::host::commands::*;
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, pattern, sh};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.here(a_file_is_locked_and_never_truncated);
    suite.here(a_vanished_or_changed_store_waits_for_confirmation);
    suite.here(a_missing_disk_does_not_stop_the_rest_and_is_retried);
    suite.here(a_files_contents_choose_its_block_size_only_once);
    suite.here(the_first_state_format_opens);
    suite.here(thousands_of_namespaces_are_served);
    suite.guest(busy_and_overlapping_devices_are_refused_by_name);
    suite.guest(blocks_below_the_direct_alignment_are_served_buffered);
}

#[track_caller]
fn refused(target: &Target, namespaces: &[&str], words: &str) {
    target.configure(&subsystem(namespaces));
    let (status, output) = target.attempt("nvmeofd serve --config nvmeofd.yaml");
    assert!(
        status != 0
            && output.contains(words)
            && output.contains("nvmeofd.yaml:")
            && output.contains("help:"),
        "{output}"
    );
}

fn a_file_is_locked_and_never_truncated() {
    let (mut first, second, data) =
        (Target::new(Transport::Tcp), Target::new(Transport::Tcp), pattern(1, (2 << 20) + 100));
    std::fs::write(first.path("a.img"), &data).unwrap();
    first.configure(&subsystem(&["path: a.img, size: 1M"]));
    first.start();
    assert_eq!(first.namespace(1)["size_bytes"], 2 << 20);
    refused(
        &second,
        &["path: new.img, size: 1M", &format!("path: {}", first.path("a.img"))],
        "is locked by another process",
    );
    assert!(!std::fs::exists(second.path("new.img")).unwrap());
    first.stop();
    assert!(std::fs::read(first.path("a.img")).unwrap() == data);
    second.run("truncate -s 1M own.img; ln own.img twin.img");
    refused(
        &second,
        &["path: own.img", "path: twin.img, read_only: true"],
        "twin.img overlaps namespace 1",
    );
}

fn a_vanished_or_changed_store_waits_for_confirmation() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&["path: a.img, size: 1M"]));
    let uuid = target.namespace(1)["uuid"].take();
    let changes = [
        ("rm a.img", "path: a.img, size: 1M", "has vanished"),
        (":", "path: a.img, block_size: 512", "was served with 4096"),
        ("truncate -s 1M b.img", "path: b.img, block_size: 512", "was served from"),
    ];
    for (script, keys, words) in changes {
        target.stop();
        target.run(script);
        target.configure(&subsystem(&[keys]));
        assert_has(&target.attempt("nvmeofd check nvmeofd.yaml").1, words);
        target.start();
        assert_has(
            target.namespace(1)["problem"].as_str().unwrap(),
            &format!("nvmeofd confirm {NQN} 1"),
        );
        assert_eq!(Host::new(target.endpoint, 1).flush(1), 0x302);
        target.admin(&format!("confirm {NQN} 1"));
        assert_eq!(Host::new(target.endpoint, 1).flush(1), 0);
    }
    for script in ["mv b.img c.img", "rm -r state"] {
        target.stop();
        target.run(script);
        target.configure(&subsystem(&["path: c.img, block_size: 512"]));
        target.start();
        assert_eq!(
            (target.namespace(1)["state"].take(), target.namespace(1)["uuid"].take()),
            ("ok".into(), uuid.clone())
        );
    }
}

fn a_missing_disk_does_not_stop_the_rest_and_is_retried() {
    let target = Target::serving(
        Transport::Tcp,
        &subsystem(&["path: mount/a.img", "path: b.img, size: 1M"]),
    );
    assert_eq!(target.attempt("nvmeofd check nvmeofd.yaml").0, 2);
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!([1, 2].map(|nsid| host.flush(nsid)), [0x302, 0]);
    target.run("mkdir new; truncate -s 1M new/a.img; mv new mount");
    until("it is served", || host.flush(1) == 0);
}

fn a_files_contents_choose_its_block_size_only_once() {
    let mut target = Target::new(Transport::Tcp);
    target.run("truncate -s 320M {0,1,2,3,4}.img; mkfs.ext4 -q -b 1024 1.img 4M; mkfs.ext4 -q -b 4096 2.img 16M; mkfs.xfs -q -s size=512 3.img
        printf 'EFI PART' | dd of=4.img bs=512 seek=1 conv=notrunc");
    target.configure(&subsystem(&[
        "path: 0.img",
        "path: 1.img",
        "path: 2.img",
        "path: 3.img",
        "path: 4.img",
    ]));
    target.start();
    let sizes = |target: &Target| {
        [1, 2, 3, 4, 5].map(|id| target.namespace(id)["block_size"].as_u64().unwrap())
    };
    assert_eq!(sizes(&target), [4096, 512, 4096, 512, 512]);
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &[0x55, 0xaa].repeat(2048)), 0);
    target.crash_and_restart();
    assert_eq!(sizes(&target), [4096, 512, 4096, 512, 512]);
}

/// The files in tests/formats/1 stand for what users have stored, and must never change.
fn the_first_state_format_opens() {
    let mut target = Target::new(Transport::Tcp);
    target.run(&format!(
        "cp -r {}/tests/formats/1 state; truncate -s 1M a.img",
        env!("CARGO_MANIFEST_DIR")
    ));
    target.configure(&subsystem(&["path: a.img"]));
    target.start();
    let namespace = target.namespace(1);
    assert_eq!(
        (&namespace["block_size"], &namespace["state"]),
        (&512.into(), &"flush_failed".into())
    );
    let [holder, stranger] = [1, 2]
        .map(|n| Host { block_size: 512, ..Host::new(target.endpoint, n) }.write(1, 0, &[1; 512]));
    assert_eq!((holder, stranger), (0, 0x83));
}

fn thousands_of_namespaces_are_served() {
    let files: Vec<_> = (1..=4096).map(|id| format!("path: {id}.img, size: 1M")).collect();
    let more: String = (1..1000).map(|n| format!("- {{nqn: {NQN}{n}, hosts: any}}\n")).collect();
    let mut target = Target::serving(
        Transport::Tcp,
        &(subsystem(&files.iter().map(String::as_str).collect::<Vec<_>>()) + &more),
    );
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.admin.fetch(identify(2, 4095), 4096)[..8], [0, 16, 0, 0, 0, 0, 0, 0]);
    assert_eq!(host.write(4096, 0, &[1; 4096]), 0);
    assert_eq!(target.admin("reload"), "nothing to change");
    target.stop();
    assert!(target.stored("4096.img", 0, 4096) == [1; 4096]);
}

fn busy_and_overlapping_devices_are_refused_by_name() {
    let ((block, generic), target) = (drive("small512"), Target::new(Transport::Rdma));
    let _undo = Undo(format!("umount /run/part; delpart {block} 1; delpart {block} 2"));
    sh!(
        "addpart {block} 1 2048 16384; addpart {block} 2 20480 16384; mkdir -p /run/part; mkfs.ext4 -qF {block}p1; mount {block}p1 /run/part"
    );
    let path = |path: &str| format!("path: {path}");
    for device in [block.clone(), generic.clone(), format!("{block}p1")] {
        refused(&target, &[&path(&device)], &format!("{device} is mounted on /run/part"));
    }
    sh!("umount /run/part");
    refused(
        &target,
        &[&path(&generic), &path(&format!("{block}p2"))],
        &format!("{block}p2 overlaps namespace 1"),
    );
    refused(&target, &[&(path(&generic) + ", block_size: 4096")], "has blocks of 512 bytes");
    refused(&target, &["path: /dev/null"], "is not an NVMe namespace");
    let _both = Target::serving(
        Transport::Rdma,
        &subsystem(&[&path(&format!("{block}p1")), &path(&format!("{block}p2"))]),
    );
    refused(&target, &[&path(&generic)], &format!("{generic} is in use"));
    assert_ne!(target.attempt(&format!("mount {block}p1 /run/part")).0, 0);
}

fn blocks_below_the_direct_alignment_are_served_buffered() {
    let _undo = Undo("umount /run/wide".into());
    sh!(
        "mkdir -p /run/wide; mkfs.ext4 -qF -O ^has_journal {0} 16M; mount {0} /run/wide",
        drive("plain4096").0
    );
    let keys = "path: /run/wide/a.img, size: 1M, block_size: 512";
    let mut target = Target::serving(Transport::Rdma, &subsystem(&[keys]));
    target.await_log("O_DIRECT there needs blocks of 4096 bytes");
    assert_has(&target.attempt("nvmeofd doctor nvmeofd.yaml").1, "will be served buffered");
    assert_eq!(Host { block_size: 512, ..Host::new(target.endpoint, 1) }.write(1, 1, &[1; 512]), 0);
    target.stop();
    assert!(target.stored("/run/wide/a.img", 0, 1024) == [[0; 512], [1; 512]].concat());
    refused(&target, &[&format!("{keys}, cache: direct")], "cannot be served direct");
}
