//! Running out of descriptors, memory or threads is logged once, and needs no restart.

use std::io::Read;
use std::net::TcpStream;

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host, rdma};
use initiator_tests::kernel::drive;
use initiator_tests::shell::{Undo, assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, sh};

use crate::Suite;

const HEALTHY: &str = "path: a.img, size: 1M";

pub fn add(suite: &mut Suite) {
    suite.here(status_answers_while_descriptors_are_out_and_the_log_says_so_once);
    suite.here(queues_are_refused_before_the_address_space_is_out_and_the_log_says_so_once);
    suite.guest(a_control_group_at_its_limits_is_logged_once_and_recovers);
}

fn status_answers_while_descriptors_are_out_and_the_log_says_so_once() {
    let mut target = Target::new(Transport::Tcp);
    target.wrapper = "prlimit --nofile=128:128".into();
    target.configure(&subsystem(&[HEALTHY]));
    target.start();
    let connect = |_| TcpStream::connect(target.endpoint.address).unwrap();
    let crowd: Vec<_> = (0..200).map(connect).collect();
    until("many are refused", || target.status()["connections"]["refused"].as_u64() > Some(72));
    target.await_log("LimitNOFILE");
    drop(crowd);
    until("they have gone", || target.total("queues") == 0);
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &[1; 4096]), 0);
    target.stop();
    assert_logged_once(&target, "file descriptors");
}

fn assert_logged_once(target: &Target, lack: &str) {
    assert_eq!(target.log().matches(&format!("\"out of {lack};")).count(), 1);
}

fn queues_are_refused_before_the_address_space_is_out_and_the_log_says_so_once() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[HEALTHY]));
    let mut resident = Host::new(target.endpoint, 1);
    // Each queue takes over 1 MiB of it.
    let (pid, size) = (target.pid(), "awk '/VmSize/ { print $2 }'");
    sh!("prlimit --pid {pid} --as=$(( ($({size} /proc/{pid}/status) + 500000) * 1024 ))");
    let connect = |_| TcpStream::connect(target.endpoint.address).unwrap();
    let crowd: Vec<_> = (0..700).map(connect).collect();
    target.await_log("`ulimit -v`");
    assert_has(&target.log(), "no memory for the queue");
    assert_eq!([resident.write(1, 0, &[1; 1 << 20]), resident.flush(1)], [0; 2]);
    let more = subsystem(&[vec![HEALTHY], vec!["backend: null, size: 1M"; 1000]].concat());
    assert_has(&target.reload(&more, ""), "add namespace 1001");

    drop(crowd);
    until("they have gone", || target.total("queues") == 2);
    assert!(Host::new(target.endpoint, 2).read(1, 0, 1 << 20) == [1; 1 << 20]);
    target.stop();
    assert_logged_once(&target, "memory");
}

fn a_control_group_at_its_limits_is_logged_once_and_recovers() {
    const GROUP: &str = "/sys/fs/cgroup/tight";
    sh!("mount -t cgroup2 none /sys/fs/cgroup; mkdir {GROUP}
        echo +memory +pids > /sys/fs/cgroup/cgroup.subtree_control");
    let _undo = Undo(format!("rmdir {GROUP}; umount /sys/fs/cgroup"));
    let (folder, disk) = ("/run/tight", drive("small512").0);
    let _unmount = Undo(format!("umount {folder}"));
    sh!("mkdir -p {folder}; mkfs.ext4 -qF {disk} 8M; mount {disk} {folder}");
    let (mut target, other) = (Target::new(Transport::Tcp), Endpoint::new(Transport::Rdma));
    target.wrapper = format!("sh -c 'echo 0 > {GROUP}/cgroup.procs; exec \"$0\" \"$@\"'");
    let listen = format!("listen: [{{{}}}, {{{}}}]\n", target.endpoint.keys(), other.keys());
    let file = format!("path: {folder}/a.img, size: 1M, cache: buffered");
    target.configure(&(listen + &subsystem(&[&file, "backend: null, size: 1M"])));
    target.start();
    let mut residents: Vec<_> = (1..=16).map(|host| Host::new(target.endpoint, host)).collect();

    // The flush needs a thread of the ring's, and the write one of the target's.
    sh!("echo 1 > {GROUP}/pids.max");
    let flush = residents[0].io.submit(command(FLUSH, 1, &[]), Data::None);
    target.await_log("TasksMax");
    let write = residents[0].io.submit(blocks(WRITE, 1, 0, 1), Data::InCapsule(&[2; 4096]));
    assert_eq!(residents[0].write(2, 0, &[1; 4096]), 0);
    sh!("echo max > {GROUP}/pids.max");
    assert_eq!([flush, write].map(|cid| residents[0].io.wait(cid).code()), [0; 2]);
    assert_eq!(residents[0].flush(1), 0);

    let used = "awk '/^(anon|kernel) / { sum += $2 } END { print int(sum * 1.08) }'";
    sh!("cd {GROUP}; {used} memory.stat > memory.max");
    assert!(rdma::Rdma::connect(other.address, &rdma::request(0, 32)).is_err());
    assert_eq!(TcpStream::connect(target.endpoint.address).unwrap().read(&mut [0]).unwrap(), 0);
    assert_eq!(target.status()["connections"]["refused"], 2);
    assert!(residents[1].read(1, 0, 4096) == [2; 4096]);
    sh!("echo max > {GROUP}/memory.max");
    until("one is let in", || rdma::Rdma::connect(other.address, &rdma::request(0, 32)).is_ok());
    assert!(Host::new(target.endpoint, 17).read(1, 0, 4096) == [2; 4096]);
    target.stop();
    ["threads", "memory"].into_iter().for_each(|lack| assert_logged_once(&target, lack));
}
