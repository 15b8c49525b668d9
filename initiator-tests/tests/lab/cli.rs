//! The command line.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use initiator_tests::host::Host;
use initiator_tests::host::commands::Hello;
use initiator_tests::kernel::identity;
use initiator_tests::shell::{PATIENCE, Undo, assert_has, read, until};
use initiator_tests::target::{Target, subsystem};
use initiator_tests::{Transport, host_nqn, sh};

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.guest(serving_a_path_prints_a_connect_line_that_works);
    suite.here(a_served_path_keeps_its_name_and_obeys_its_flags);
    suite.here(check_and_a_bad_configuration_create_nothing);
    suite.here(the_shipped_example_and_schema_are_current);
    suite.here(systemd_hears_ready_the_watchdog_and_stopping);
    suite.here(each_log_line_is_one_write);
    suite.guest(serve_fails_in_the_doctors_words);
}

fn connect_line(target: &Target) -> String {
    until("the line is printed", || !read(target.path("out")).is_empty());
    read(target.path("out"))
}

fn serving_a_path_prints_a_connect_line_that_works() {
    let mut target = Target::new(Transport::Rdma);
    target.start_with("a.img --size 8M --listen 192.0.2.1");
    let _undo = Undo("nvme disconnect-all".into());
    sh!("{} {}", connect_line(&target), identity(1));
    target.await_log("any host that reaches the address may connect");
    assert_has(&sh!("nvmeofd status"), &host_nqn(1));
}

fn a_served_path_keeps_its_name_and_obeys_its_flags() {
    let mut target = Target::new(Transport::Tcp);
    let flags = format!("--listen {} --transport tcp --state-dir state", target.endpoint.address);
    target.start_with(&format!("a.img --size 1MB {flags}"));
    let line = connect_line(&target);
    assert_eq!(target.run("stat -c %s a.img"), "1000000");
    target.stop();
    target.start_with(&format!(
        "{} {flags} --read-only --allow-host {}",
        target.path("./a.img"),
        host_nqn(1)
    ));
    assert_eq!(connect_line(&target), line);
    assert!(
        !target.log().contains("any host") && target.status()["subsystems"][0]["any_host"] == false
    );
    let hello = Hello { subsystem: line.rsplit(' ').next().unwrap().into(), ..Hello::admin(1) };
    assert_eq!(Host::with(target.endpoint, &hello).write(1, 0, &[1; 4096]), 0x20);
}

fn check_and_a_bad_configuration_create_nothing() {
    let target = Target::new(Transport::Tcp);
    target.configure(&subsystem(&["path: a.img, size: 1M"]));
    assert_has(&target.run("nvmeofd check nvmeofd.yaml"), "is valid");
    target.configure(&subsystem(&["path: a.img, size: 1M", "path: ., size: 1M"]));
    for command in ["check", "serve --config"] {
        let (status, output) = target.attempt(&format!("nvmeofd {command} nvmeofd.yaml"));
        assert!(
            status == 2
                && output.starts_with("error: nvmeofd.yaml:7: ")
                && output.contains("\n  help: "),
            "{output}"
        );
    }
    for usage in [
        "serve",
        "serve a.img",
        "serve a.img --listen nowhere",
        "serve --config nvmeofd.yaml --size 1G",
        "serve absent --listen 127.0.0.1",
    ] {
        assert_eq!(target.attempt(&format!("nvmeofd {usage}")).0, 2, "{usage}");
    }
    assert_eq!(target.attempt("nvmeofd status --socket none").0, 1);
    assert_eq!(target.run("ls"), "nvmeofd.yaml");
}

fn the_shipped_example_and_schema_are_current() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../config");
    assert_eq!(
        sh!("nvmeofd schema"),
        read(format!("{folder}/nvmeofd.schema.json")),
        "run `make schema`"
    );
    assert_eq!(
        config::load(format!("{folder}/nvmeofd.yaml").as_ref()).unwrap().namespaces().count(),
        1
    );
}

fn systemd_hears_ready_the_watchdog_and_stopping() {
    let (mut target, folder) = (Target::new(Transport::Tcp), tempfile::tempdir().unwrap());
    let socket = UnixDatagram::bind(folder.path().join("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut bytes = [0; 64];
        socket
            .recv(&mut bytes)
            .map(|count| String::from_utf8_lossy(&bytes[..count]).trim().to_owned())
            .unwrap()
    };
    target.wrapper = format!(
        "env NOTIFY_SOCKET={}/notify WATCHDOG_USEC=30000000 WATCHDOG_PID=$$",
        folder.path().display()
    );
    target.configure("");
    target.start();
    assert_eq!([hear(), hear()], ["READY=1", "WATCHDOG=1"]);
    target.stop();
    while hear() != "STOPPING=1" {}
}

fn each_log_line_is_one_write() {
    let target = Target::new(Transport::Tcp);
    target.configure(&subsystem(&["path: a.img, size: 1M"]));
    for format in ["terminal", "json"] {
        // A datagram socket keeps the writes apart.
        let (ours, theirs) = UnixDatagram::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut child = Command::new("nvmeofd")
            .args(["serve", "--config", &target.path("nvmeofd.yaml"), "--log-format", format])
            .stderr(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let (mut writes, mut bytes) = (Vec::<String>::new(), [0; 4096]);
        while !writes.concat().contains("reactors")
            && let Ok(count) = ours.recv(&mut bytes)
        {
            writes.push(String::from_utf8_lossy(&bytes[..count]).into());
        }
        child.kill().unwrap();
        child.wait().unwrap();
        assert_has(&writes.concat(), "ready");
        assert!(writes.iter().all(|write| write.ends_with('\n')), "{writes:?}");
    }
}

fn serve_fails_in_the_doctors_words() {
    let target = Target::new(Transport::Rdma);
    let same_words = |words: &str| {
        let ((status, served), (verdict, examined)) = (
            target.attempt("nvmeofd serve --config nvmeofd.yaml"),
            target.attempt("nvmeofd doctor nvmeofd.yaml"),
        );
        let cure = served.lines().last().unwrap();
        assert!(
            (status, verdict) == (1, 1)
                && served.contains(words)
                && examined.contains(words)
                && examined.contains(cure),
            "{served}\n{examined}"
        );
    };
    target.configure("");
    assert_has(&target.run("nvmeofd doctor nvmeofd.yaml"), "ok: 192.0.2.1 is on rxe0");
    let undo = Undo("echo 0 > /proc/sys/kernel/io_uring_disabled".into());
    sh!("echo 2 > /proc/sys/kernel/io_uring_disabled");
    same_words("io_uring is disabled");
    drop(undo);

    let _undo = Undo("ip link del d1; rdma link add rxe0 type rxe netdev d0".into());
    sh!("ip link add d1 up type dummy; ip address add 203.0.113.1/24 dev d1");
    target.configure("listen: [{address: 203.0.113.1}]\n");
    same_words("203.0.113.1 is on d1, which has no RDMA device");
    initiator_tests::host::rdma::remove_device();
    same_words("this machine has no RDMA device");
    assert_has(
        &target.attempt("nvmeofd serve a.img --size 1M --listen 192.0.2.1").1,
        "--transport tcp",
    );
    assert_eq!(target.run("ls"), "nvmeofd.yaml");
}
