//! Data through the kernel's host, over every transport.

use initiator_tests::kernel::{self, Connection, Load, attribute, drive, verify};
use initiator_tests::shell::{Background, Undo, assert_has, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport, sh};

use crate::{Suite, is_soak};

type Way = (Transport, &'static str);
const WAYS: &[(&str, Way)] = &[
    ("rdma", (Transport::Rdma, "")),
    ("tcp", (Transport::Tcp, "")),
    ("tcp_digests", (Transport::Tcp, "--hdr-digest --data-digest")),
];

pub fn add(suite: &mut Suite) {
    suite.cases(WAYS, fio_verifies_every_size_and_depth_with_a_quiet_kernel_log);
    let ways = if is_soak() { WAYS } else { &WAYS[..2] };
    suite.cases(ways, file_systems_survive_a_remount_and_reach_the_backing_file);
    suite.cases(ways, two_hosts_verify_at_once);
    suite.both(ipv6_and_no_flow_control_work);
    suite.both(a_pool_too_small_for_the_load_completes_everything);
    suite.guest(queue_pairs_with_their_own_receives_verify);
    suite.guest(fio_verifies_on_block_devices_and_passthrough);
    suite.guest(fio_verifies_a_zoned_namespace);
    suite.guest(fstrim_shrinks_a_sparse_file);
    suite.both(resets_and_disconnects_leave_nothing_behind);
    suite.both(kills_cost_the_host_no_error_and_no_identity);
}

const BOTH_SIZES: [&str; 2] =
    ["path: a.img, size: 320M, block_size: 512", "path: b.img, size: 320M"];

fn fio_verifies_every_size_and_depth_with_a_quiet_kernel_log((transport, flags): Way) {
    sh!("dmesg -C");
    let mut target = Target::serving(transport, &subsystem(&BOTH_SIZES));
    assert_has(&sh!("nvme discover {} {}", target.endpoint.flags(), kernel::identity(1)), NQN);
    let host = Connection::with(target.endpoint, 1, NQN, flags).unwrap();
    for (nsid, least) in [(1, 512), (2, 4096)] {
        let disk = host.disk(nsid);
        assert_eq!(attribute(&disk, "queue/logical_block_size"), least.to_string());
        assert_eq!(attribute(&disk, "queue/max_hw_sectors_kb"), "1024");
        assert_eq!(target.namespace(nsid as usize)["cache"], "direct");
        let jobs = [
            (format!("{least}-{least}"), 1, "256k"),
            (format!("{least}-16k"), 128, "4M"),
            (format!("{least}-1M"), 16, "12M"),
            ("4M-4M".into(), 3, "12M"),
        ];
        let jobs = jobs.map(|(sizes, depth, size)| {
            format!("--bsrange={sizes} --iodepth={depth} --size={size}")
        });
        // The large transfers are slow to emulate, and their path does not depend on the blocks' size.
        let count = if nsid == 1 || is_soak() { jobs.len() } else { 2 };
        jobs[..count].iter().for_each(|job| verify(&disk, job));
    }
    drop(host);
    until("the target has seen the host leave", || target.total("queues") == 0);
    target.stop();
    let complaints = sh!("dmesg --level=warn,err,crit | grep -i nvme || true");
    assert_eq!(complaints, "");
    assert!(!target.log().contains("WARN"), "{}", target.log());
}

fn file_systems_survive_a_remount_and_reach_the_backing_file((transport, flags): Way) {
    let target = Target::serving(transport, &subsystem(&BOTH_SIZES));
    let host = Connection::with(target.endpoint, 1, NQN, flags).unwrap();
    let _undo = Undo(format!("umount {}", target.path("m")));
    target.run(
        "mkdir m source; head -c 3000001 /dev/urandom > source/big; cp /etc/passwd /bin/ls source/",
    );
    for (nsid, file, mkfs) in [(1, "a.img", "mkfs.ext4 -q -J size=4"), (2, "b.img", "mkfs.xfs -q")]
    {
        let disk = host.disk(nsid);
        target.run(&format!("{mkfs} {disk}; mount {disk} m; cp -r source m/; umount m"));
        target.run(&format!("mount {disk} m; diff -r source m/source; umount m"));
        target.run(&format!("modprobe loop; mount -o loop,ro {file} m; diff -r source m/source; umount m; cmp -n 16M {disk} {file}"));
    }
}

fn two_hosts_verify_at_once((transport, flags): Way) {
    let second =
        format!("- {{nqn: {NQN}2, hosts: any, namespaces: [{{id: 1, path: b.img, size: 64M}}]}}\n");
    let target = Target::serving(transport, &(subsystem(&[BOTH_SIZES[0]]) + &second));
    let hosts = [(1, NQN.into()), (2, format!("{NQN}2"))]
        .map(|(n, nqn)| Connection::with(target.endpoint, n, &nqn, flags).unwrap());
    let load = Load::start(&hosts[0].disk(1));
    verify(&hosts[1].disk(1), "--bsrange=4k-256k --iodepth=32 --size=8M");
    load.finish();
}

fn ipv6_and_no_flow_control_work(transport: Transport) {
    let endpoint = Endpoint::new(transport).at("2001:db8::1");
    let target = Target::serving(
        transport,
        &format!("listen: [{{{}}}]\n{}", endpoint.keys(), subsystem(&BOTH_SIZES)),
    );
    assert_has(&sh!("nvme discover {} {}", endpoint.flags(), kernel::identity(1)), "2001:db8::1");
    let host = Connection::with(endpoint, 1, NQN, "--disable-sqflow --queue-size 1024").unwrap();
    verify(&host.disk(1), "--bsrange=512-32k --iodepth=256 --size=4M");
    drop((host, target));
}

fn a_pool_too_small_for_the_load_completes_everything(transport: Transport) {
    let target = Target::serving(
        transport,
        &format!("engine: {{memory: 20MiB}}\n{}", subsystem(&BOTH_SIZES)),
    );
    let host = Connection::new(target.endpoint);
    verify(
        &host.disk(2),
        "--bssplit=4k/70:128k/20:1M/10 --iodepth=128 --size=32M --numjobs=2 --offset_increment=32M",
    );
    assert!(target.total("pool_bytes") <= 20 << 20);
}

fn queue_pairs_with_their_own_receives_verify() {
    let target = Target::serving(
        Transport::Rdma,
        &format!("engine: {{shared_receive_queues: false}}\n{}", subsystem(&BOTH_SIZES)),
    );
    let host = Connection::new(target.endpoint);
    verify(&host.disk(1), "--bsrange=512-64k --iodepth=128 --size=8M");
    drop(host);
    until("the queues are gone", || target.total("queues") == 0);
    assert_eq!((target.total("receives_posted"), target.total("buffers_in_use")), (0, 0));
}

fn fio_verifies_on_block_devices_and_passthrough() {
    let drives = [drive("small512"), drive("plain4096")];
    for (backend, paths) in [
        ("block", drives.clone().map(|own| own.0)),
        ("passthrough", drives.clone().map(|own| own.1)),
    ] {
        let target = Target::serving(
            Transport::Rdma,
            &subsystem(&[&format!("path: {}", paths[0]), &format!("path: {}", paths[1])]),
        );
        let host = Connection::new(target.endpoint);
        for (nsid, least) in [(1, 512), (2, 4096)] {
            let (disk, own) = (host.disk(nsid), &drives[nsid as usize - 1].0);
            assert_eq!(target.namespace(nsid as usize)["backend"], backend);
            assert_eq!(attribute(&disk, "queue/logical_block_size"), least.to_string());
            assert_eq!(attribute(&disk, "size"), attribute(own, "size"));
            // The first drive takes only 64 KiB at once.
            verify(
                &disk,
                &format!("--bssplit={least}/40:12k/30:200k/20:1M/10 --iodepth=16 --size=12M"),
            );
            sh!(
                "cmp <(dd if={disk} bs=1M count=4 iflag=direct status=none) <(dd if={own} bs=1M count=4 iflag=direct status=none)"
            );
        }
    }
}

fn fio_verifies_a_zoned_namespace() {
    let (own, generic) = drive("zoned");
    let target = Target::serving(Transport::Rdma, &subsystem(&[&format!("path: {generic}")]));
    let host = Connection::new(target.endpoint);
    let disk = host.disk(1);
    assert_eq!(
        (attribute(&disk, "queue/zoned"), attribute(&disk, "ro")),
        ("host-managed".into(), "0".into())
    );
    verify(&disk, "--zonemode=zbd --bs=64k --iodepth=1 --size=4M");
    let appended = sh!(
        "head -c 8192 /dev/urandom > {0}; nvme zns zone-append {disk} -s 6400 -z 8192 -d {0}",
        target.path("data")
    );
    assert_has(&appended, "1900");
    sh!(
        "cmp <(dd if={own} bs=4k skip=6400 count=2 iflag=direct status=none) {}",
        target.path("data")
    );
    // The report of 512 zones is larger than the drive's transfers.
    assert_eq!(sh!("blkzone report {disk}"), sh!("blkzone report {own}"));
    sh!("blkzone reset {disk}");
    assert_eq!(sh!("blkzone report {own} | grep -c 'wptr 0x000000 '"), "512");
}

fn fstrim_shrinks_a_sparse_file() {
    let target = Target::serving(Transport::Rdma, &subsystem(&["path: a.img, size: 128M"]));
    let host = Connection::new(target.endpoint);
    let (disk, _undo) = (host.disk(1), Undo(format!("umount {}", target.path("m"))));
    let used_mib = || target.run("du -m a.img | cut -f1").parse::<u64>().unwrap();
    target.run(&format!("mkdir m; mkfs.ext4 -q {disk}; mount {disk} m; dd if=/dev/zero of=m/big bs=1M count=24 conv=fsync; rm m/big; sync -f m"));
    let before = used_mib();
    target.run("fstrim m");
    assert!(used_mib() + 24 <= before, "{before} MiB became {}", used_mib());
}

fn resets_and_disconnects_leave_nothing_behind(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&[BOTH_SIZES[1]]));
    let pid = target.pid();
    let held = || {
        // Workers come and go with the load, even while they are listed; every other thread counts.
        let tasks = kernel::entries(format!("/proc/{pid}/task"));
        let names = tasks.iter().filter_map(|task| std::fs::read_to_string(task.join("comm")).ok());
        let comes_and_goes = ["iou-wrk", "blocking", "store"];
        let threads =
            names.filter(|name| !comes_and_goes.iter().any(|own| name.starts_with(own))).count();
        let pairs = sh!("rdma resource show qp | grep -c 'pid {pid} ' || true");
        let descriptors = kernel::entries(format!("/proc/{pid}/fd")).len();
        (
            threads,
            pairs,
            descriptors,
            ["queues", "commands", "buffers_in_use", "receives_posted"]
                .map(|name| target.total(name)),
        )
    };
    let before = held();

    let host = Connection::new(target.endpoint);
    let mut load = Load::start(&host.disk(1));
    for _ in 0..3 {
        sh!("nvme reset /dev/{}", host.name);
        load.await_progress();
    }
    load.finish();
    let mut doomed = Background::start(&format!(
        "fio --name=x --filename={} --direct=1 --ioengine=io_uring --rw=randrw --bsrange=4k-256k --iodepth=64 --time_based --runtime=600",
        host.disk(1)
    ));
    until("commands are in flight", || target.total("commands") > 8);
    drop(host);
    until("fio has ended", || !doomed.is_running());
    let options = target.endpoint.options(1);
    for _ in 0..if is_soak() { 50 } else { 10 } {
        drop(Connection::directly(&options));
    }
    until("all is as before", || held() == before);
}

fn kills_cost_the_host_no_error_and_no_identity(transport: Transport) {
    let mut target = Target::serving(transport, &subsystem(&[BOTH_SIZES[1]]));
    let host = Connection::new(target.endpoint);
    let disk = host.disk(1);
    let identity = || ["wwid", "uuid", "nguid"].map(|name| attribute(&disk, name));
    let (before, mut load) = (identity(), Load::start(&disk));
    for _ in 0..if is_soak() { 20 } else { 3 } {
        target.crash_and_restart();
        load.await_progress();
    }
    load.finish();
    assert_eq!((host.disk(1), identity()), (disk.clone(), before));
}
