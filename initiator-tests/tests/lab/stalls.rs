//! Stores that stop answering, under commands that the kernel already has.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::kernel::{Connection, Load, drive};
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{NQN, Transport, pattern, sh};

use crate::Suite;
use crate::faults::Mapped;

const IMPATIENT: &str = "engine: {stall_timeout: 3s, cpus: 0, memory: 20MiB}\n";
const PATH_ERROR: u16 = 0x300;
const INACCESSIBLE: u16 = 0x302;
const MEBIBYTE: usize = 1 << 20;

pub fn add(suite: &mut Suite) {
    suite.guest(a_stalled_write_gets_a_path_error_and_never_lands_on_a_later_one);
    suite.guest(a_host_takes_the_other_target_when_one_stalls);
    suite.guest(a_stopped_nfs_server_holds_up_no_other_store);
    suite.guest(a_frozen_file_system_holds_up_no_other_buffered_file);
    suite.guest(confirm_and_reload_tell_of_a_frozen_file_system);
}

fn a_stalled_write_gets_a_path_error_and_never_lands_on_a_later_one() {
    let mapped = Mapped::new();
    let target = Target::serving(Transport::Rdma, &(subsystem(&[&mapped.keys()]) + IMPATIENT));
    let mut host = Host::new(target.endpoint, 1);
    mapped.stall();
    assert_eq!(host.write(1, 0, &[1; 4096]), PATH_ERROR);
    assert_eq!(host.try_read(1, 0, 4096).code(), INACCESSIBLE);
    target.await_log("stalled");
    mapped.resume();
    until("it is accessible again", || host.write(1, 0, &[2; 4096]) == 0);
    assert!(host.read(1, 0, 4096) == [2; 4096]);
}

fn a_host_takes_the_other_target_when_one_stalls() {
    let (mapped, below) = (Mapped::new(), drive("plain4096").0);
    sh!("dmsetup --noudevsync create twin --table '0 131072 linear {below} 0'; dmsetup mknodes");
    let _undo = Undo("dmsetup --noudevsync remove --retry twin".into());
    let targets = [("lab", 1), ("twin", 100)].map(|(name, least)| {
        let yaml = subsystem(&[&format!("path: /dev/mapper/{name}, shared: true")]);
        let range = format!("  cntlid_min: {least}\n  cntlid_max: {}\n", least + 9);
        Target::serving(Transport::Rdma, &(yaml + &range + IMPATIENT))
    });
    let first = Connection::new(targets[0].endpoint);
    let mut load = Load::start(&first.disk(1));
    mapped.stall();
    let _second = Connection::new(targets[1].endpoint);
    load.await_progress();
    load.finish();
    assert_eq!(first.attribute("state"), "live");
    mapped.resume();
}

/// The kernel's server, set up through its own files, so that no daemon need be installed.
fn mount_nfs(exported: &str, mounted: &str) -> Undo {
    const NEVER: u32 = i32::MAX as u32;
    /// The root of the export, from any port.
    const FLAGS: u32 = 0x2402;
    let serve = format!(
        r"cd /proc/fs/nfsd; echo '-3 +4' > versions; echo 10 > nfsv4gracetime
        echo 'tcp 2049' > portlist; echo 2 > threads
        cd /proc/net/rpc
        echo 'nfsd 127.0.0.1 {NEVER} lab' > auth.unix.ip/channel
        echo 'lab {exported} {NEVER} {FLAGS} 65534 65534 0' > nfsd.export/channel
        printf '%s\n' 'lab 1 \x00000000 {NEVER} {exported}' > nfsd.fh/channel"
    );
    sh!("modprobe -a nfsd nfsv4; mkdir -p {exported} {mounted}; mount -t nfsd nfsd /proc/fs/nfsd
        {serve}
        mount -i -t nfs4 -o vers=4.1,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ {mounted}
        timeout 80 touch {mounted}/after-its-grace-period");
    // Closing a file there waits for the server.
    Undo(format!("{serve}; umount -icl {mounted}"))
}

fn many(keys: impl Fn(u32) -> String, count: u32) -> Vec<String> {
    (0..count).map(keys).collect()
}

fn configure(target: &mut Target, stores: &[String], engine: &str) {
    let stores: Vec<_> = stores.iter().map(String::as_str).collect();
    target.configure(&(subsystem(&stores) + engine));
    target.start();
}

fn a_stopped_nfs_server_holds_up_no_other_store() {
    let mut target = Target::new(Transport::Rdma);
    let _undo = mount_nfs(&target.path("exported"), "/mnt/nfs");
    let remote = many(|number| format!("path: /mnt/nfs/{number}.img, size: 4M"), 6);
    let engine = IMPATIENT.replace("3s", "8s");
    configure(&mut target, &[vec!["path: a.img, size: 4M".into()], remote].concat(), &engine);
    let mut hosts: Vec<_> = (1..=7).map(|number| Host::new(target.endpoint, number)).collect();
    let (healthy, others) = hosts.split_first_mut().unwrap();
    let data = pattern(1, MEBIBYTE);
    assert_eq!([others[0].write(2, 0, &data), others[0].flush(2)], [0; 2]);
    assert!(target.stored("exported/0.img", 0, MEBIBYTE) == data);

    sh!("echo 0 > /proc/fs/nfsd/threads");
    // They are more than the pool has buffers of that size.
    let read = |(host, nsid): (&mut Host, u32)| {
        [0, 256].map(|slba| host.io.submit(blocks(READ, nsid, slba, 256), Data::In(MEBIBYTE)))
    };
    let stuck: Vec<_> = others.iter_mut().zip(2..).map(read).collect();
    until("the pool's own are taken", || {
        target.status()["reactors"]
            .as_array()
            .unwrap()
            .iter()
            .any(|own| own["buffers_in_use"].as_u64().unwrap() >= 4)
    });
    assert_eq!(healthy.write(1, 0, &data), 0);
    assert!(Host::new(target.endpoint, 9).read(1, 0, MEBIBYTE) == data);
    target.run("timeout 60 nvmeofd reload --socket state/admin.sock");
    assert_eq!(others[0].io.wait(stuck[0][0]).code(), PATH_ERROR);
}

fn a_frozen_file_system_holds_up_no_other_buffered_file() {
    const FROZEN: u32 = 8;
    const HEALTHY: u32 = 40;
    let (folder, disk) = ("/run/frozen", drive("small512").0);
    let _unmount = Undo(format!("umount {folder}"));
    let mut target = Target::new(Transport::Tcp);
    sh!("mkdir -p {folder}; mkfs.ext4 -qF {disk} 8M; mount {disk} {folder}");
    let folder_of = |number| if number < FROZEN { "/run/frozen/" } else { "" };
    let keys =
        |number| format!("path: {}{number}.img, size: 64K, cache: buffered", folder_of(number));
    configure(&mut target, &many(keys, FROZEN + HEALTHY), "engine: {cpus: 0}\n");
    let _thaw = Undo(format!("fsfreeze -u {folder}"));
    let mut host = Host::new(target.endpoint, 1);
    sh!("fsfreeze -f {folder}");
    let write = |nsid| host.io.submit(blocks(WRITE, nsid, 0, 1), Data::InCapsule(&[1; 4096]));
    let stuck: Vec<_> = (1..=FROZEN).map(write).collect();
    (1..=HEALTHY).for_each(|number| assert_eq!(host.write(FROZEN + number, 0, &[2; 4096]), 0));
    sh!("fsfreeze -u {folder}");
    stuck.into_iter().for_each(|cid| assert_eq!(host.io.wait(cid).code(), 0));
}

fn confirm_and_reload_tell_of_a_frozen_file_system() {
    let (folder, disk) = ("/run/frozen", drive("small512").0);
    let _unmount = Undo(format!("umount {folder}"));
    sh!("mkdir -p {folder}; mkfs.ext4 -qF {disk} 8M; mount {disk} {folder}");
    let sized = |size| subsystem(&[&format!("path: {folder}/a.img, size: {size}")]);
    let target = Target::serving(Transport::Tcp, &sized("1M"));
    let _thaw = Undo(format!("fsfreeze -u {folder}"));
    let mut host = Host::new(target.endpoint, 1);
    sh!("fsfreeze -f {folder}");
    let stuck = host.io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[1; 4096]));
    target.await_log("stalled");
    let (code, words) =
        target.attempt(&format!("nvmeofd confirm --socket state/admin.sock {NQN} 1"));
    assert_has(&words, "its store has stalled");
    assert_eq!(code, 1);
    assert_has(&target.reload(&sized("2M"), "2>&1"), "the file itself may still grow");
    sh!("fsfreeze -u {folder}");
    assert_eq!(host.io.wait(stuck).code(), 0);
    until("hosts see the growth", || target.admin("reload").contains("2 MiB"));
}
