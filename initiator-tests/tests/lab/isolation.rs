//! What stalls holds up only what needs it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use initiator_tests::host::commands::*;
use initiator_tests::host::{Data, Host};
use initiator_tests::shell::{Background, assert_has, read, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{NQN, Transport};
use rustix::process::Signal;

use crate::Suite;
use crate::faults::Mapped;

const HEALTHY: &str = "path: a.img, size: 1M";
const HELD: &str = "path: held.img";
/// A type of status.
const PATH_RELATED: u16 = 3;

pub fn add(suite: &mut Suite) {
    suite.here(a_start_leaves_out_a_store_that_does_not_answer_until_it_does);
    suite.here(reloads_and_confirm_pile_no_threads_on_a_store_that_does_not_answer);
    suite.here(a_store_that_does_not_answer_replaces_a_served_one_only_by_force);
    suite.here(a_reload_gives_up_on_a_state_folder_that_does_not_answer);
    suite.here(sigterm_ends_a_start_that_waits_for_the_state_folder);
    suite.here(an_unread_log_drops_lines_counts_them_and_holds_up_no_stop);
    suite.here(the_stall_timeout_changes_at_a_reload);
    suite.guest(a_stalled_disk_is_shown_and_its_commands_get_a_path_error);
}

/// Makes `held.img`, whose opening waits until this is dropped: a lease needs no privilege.
fn hold(target: &Target) -> Background {
    const LEASE: &str = "import fcntl, signal; signal.signal(signal.SIGIO, signal.SIG_IGN); \
        file = open('held.img'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); \
        open('leased', 'w'); signal.pause()";
    target.run("truncate -s 1M held.img");
    let holder = Background::start(&format!("cd {}; exec python3 -c \"{LEASE}\"", target.path("")));
    until("the lease is taken", || target.attempt("test -e leased").0 == 0);
    holder
}

/// Of the target's threads, those that wait for a lease.
fn waiting_threads(target: &Target) -> usize {
    let pid = format!(" {} ", target.pid());
    read("/proc/locks").lines().filter(|own| own.contains("BREAKER") && own.contains(&pid)).count()
}

fn with_metrics(yaml: &str) -> (SocketAddr, String) {
    let address = Endpoint::new(Transport::Tcp).address;
    (address, format!("metrics: {{listen: '{address}'}}\n{yaml}"))
}

fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

fn stalled_metric(nsid: u32, value: u8) -> String {
    format!("nvmeofd_namespace_stalled{{subsystem=\"{NQN}\",nsid=\"{nsid}\"}} {value}\n")
}

fn a_start_leaves_out_a_store_that_does_not_answer_until_it_does() {
    let mut target = Target::new(Transport::Tcp);
    let (holder, (address, yaml)) = (hold(&target), with_metrics(&subsystem(&[HEALTHY, HELD])));
    target.configure(&yaml);
    target.start();
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &[1; 4096]), 0);
    let held = target.namespace(2);
    assert_eq!((&held["state"], &held["stalled"]), (&"failed".into(), &true.into()));
    assert_has(&target.log(), "held.img does not answer");
    assert_has(&get(address, "/healthz"), "503");
    assert_has(&get(address, "/metrics"), &(stalled_metric(1, 0) + &stalled_metric(2, 1)));

    drop(holder);
    until("it is served", || target.namespace(2)["state"] == "ok");
    assert_eq!(Host::new(target.endpoint, 2).write(2, 0, &[1; 4096]), 0);
    assert_has(&get(address, "/healthz"), "200 OK");
    target.stop();
}

fn reloads_and_confirm_pile_no_threads_on_a_store_that_does_not_answer() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[HEALTHY]));
    let (_holder, yaml) = (hold(&target), subsystem(&[HEALTHY, HELD, "path: b.img, size: 1M"]));
    for _ in 0..3 {
        assert_has(&target.reload(&yaml, ""), "held.img does not answer");
        let (status, words) = target.attempt(&format!("nvmeofd confirm --socket state {NQN} 2"));
        assert!(status == 1 && words.contains("does not answer"), "{words}");
    }
    assert_eq!(waiting_threads(&target), 1);
    assert_eq!(Host::new(target.endpoint, 1).write(3, 0, &[1; 4096]), 0);
    target.stop();
}

fn a_store_that_does_not_answer_replaces_a_served_one_only_by_force() {
    let target = Target::serving(Transport::Tcp, &subsystem(&[HEALTHY]));
    let _holder = hold(&target);
    target.configure(&subsystem(&[HELD]));
    assert_ne!(target.attempt("nvmeofd reload --socket state").0, 0);
    assert_eq!(target.namespace(1)["state"], "ok");
    assert_has(&target.admin("reload --force"), "held.img does not answer");
}

fn a_reload_gives_up_on_a_state_folder_that_does_not_answer() {
    let mut target = Target::serving(Transport::Tcp, &subsystem(&[HEALTHY]));
    let record = target.run("ls state/namespaces/*.json");
    // Reading a pipe waits for a writer.
    target.run(&format!("mv {record} record; mkfifo {record}"));
    target.configure(&subsystem(&[HEALTHY, "path: b.img, size: 1M"]));
    let (status, words) = target.attempt("nvmeofd reload --socket state");
    assert!(status == 1 && words.contains("the state folder does not answer"), "{words}");
    assert_eq!(Host::new(target.endpoint, 1).write(1, 0, &[1; 4096]), 0);

    target.run(&format!("test ! -e b.img; mv record {record}"));
    assert_has(&target.admin("reload"), "add namespace 2");
    target.stop();
}

fn sigterm_ends_a_start_that_waits_for_the_state_folder() {
    let target = Target::new(Transport::Tcp);
    target.configure(&subsystem(&[HEALTHY]));
    target.run(
        "mkdir state; mkfifo state/identities.json; touch log
        nvmeofd serve --config nvmeofd.yaml 2> log &
        until grep -q 'waiting for the state folder' log; do sleep 0.1; done
        kill $!; wait $!",
    );
}

fn an_unread_log_drops_lines_counts_them_and_holds_up_no_stop() {
    let target = Target::new(Transport::Tcp);
    // Each reload logs a line for each namespace that it adds or removes.
    let (address, few) = with_metrics(&subsystem(&[]));
    let many = few.replace(&subsystem(&[]), &subsystem(&["backend: null, size: 1M"; 4000]));
    target.configure(&few);
    target.run("mkfifo pipe");
    let _unread =
        std::fs::File::options().read(true).write(true).open(target.path("pipe")).unwrap();
    let in_folder = |script| Background::start(&format!("cd {}; {script}", target.path("")));
    let server = in_folder("echo $$ > pid; exec nvmeofd serve --config nvmeofd.yaml 2> pipe");
    until("it answers", || target.attempt("nvmeofd status --socket state").0 == 0);
    let overflow = || {
        let before = target.status()["dropped_log_lines"].take();
        until("lines are dropped", || {
            [&many, &few].into_iter().for_each(|yaml| drop(target.reload(yaml, "")));
            target.status()["dropped_log_lines"] != before
        });
        target.status()["dropped_log_lines"].take()
    };
    let dropped = overflow();
    assert_has(&get(address, "/metrics"), &format!("dropped_log_lines_total{{}} {dropped}\n"));

    let reader = in_folder("exec cat pipe > log");
    target.await_log(&format!("lines were dropped, dropped: {dropped}"));
    drop(reader);
    overflow();
    target.run("kill $(cat pid)");
    server.wait();
}

fn the_stall_timeout_changes_at_a_reload() {
    let yaml = |value| format!("engine: {{stall_timeout: {value}}}\n{}", subsystem(&[HEALTHY]));
    let target = Target::serving(Transport::Tcp, &yaml("20"));
    assert_has(&target.reload(&format!("engine: {{}}\n{}", subsystem(&[HEALTHY])), ""), "nothing");
    for (value, words) in [("1min", "stall timeout"), ("60 s", "nothing"), ("off", "stall timeout")]
    {
        assert_has(&target.reload(&yaml(value), ""), words);
    }
    target.configure(&yaml("1s"));
    assert_has(&target.attempt("nvmeofd check nvmeofd.yaml").1, "from 3s to 24h");
}

fn a_stalled_disk_is_shown_and_its_commands_get_a_path_error() {
    let (mut target, mapped) = (Target::new(Transport::Tcp), Mapped::new());
    let (address, yaml) = with_metrics(&subsystem(&[HEALTHY, &mapped.keys()]));
    target.configure(&format!("engine: {{stall_timeout: 5s, memory: 42MiB}}\n{yaml}"));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    mapped.stall();
    let waiting = host.io.submit(blocks(READ, 2, 0, 1), Data::In(4096));
    target.await_log("a store has stalled");
    assert_has(&target.admin("status"), "  stalled  ");
    assert_has(&get(address, "/metrics"), &(stalled_metric(1, 0) + &stalled_metric(2, 1)));
    assert_eq!(host.io.wait(waiting).code() >> 8, PATH_RELATED);

    mapped.resume();
    target.await_log("answers again");
    assert_eq!(target.log().matches("a store has stalled").count(), 1);
    assert_eq!(target.end(Signal::TERM), Some(0));
}
