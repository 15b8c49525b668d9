//! `nvmeofd selftest`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use initiator_tests::host::commands::Hello;
use initiator_tests::host::{Host, Queue};
use initiator_tests::kernel::entries;
use initiator_tests::shell::{Undo, assert_has, attempt, until};
use initiator_tests::target::{Endpoint, Target, subsystem};
use initiator_tests::{Transport, pattern, sh};
use nvme::Status;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

use crate::Suite;

pub fn add(suite: &mut Suite) {
    suite.wires(passes_beside_a_serving_target_and_touches_nothing_of_it);
    suite.wires(fails_if_data_is_damaged);
    suite.here(admits_no_other_host_and_cleans_up_after_ctrl_c);
    suite.here(leaves_nothing_when_it_is_killed);
    suite.here(reports_a_target_that_dies);
    suite.guest(refuses_what_it_cannot_test);
}

/// A selftest in the background, in a process group and a folder of its own.
pub struct Selftest {
    process: Child,
    folder: TempDir,
}

impl Selftest {
    pub fn start(arguments: &str) -> Self {
        Self::start_in(&std::env::temp_dir(), arguments)
    }

    fn start_in(base: &Path, arguments: &str) -> Self {
        let folder = tempfile::tempdir_in(base).unwrap();
        let mut command = Command::new("nvmeofd");
        command.args(["selftest", "--json", "--folder"]).arg(folder.path());
        command.args(arguments.split_whitespace()).process_group(0);
        let process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { process, folder }
    }

    /// Returns the report, which must agree with the exit status.
    #[track_caller]
    pub fn finish(mut self, passes: bool) -> Value {
        let output = std::io::read_to_string(self.process.stdout.take().unwrap()).unwrap();
        assert_eq!(self.process.wait().unwrap().code(), Some((!passes).into()), "{output}");
        assert_eq!(entries(&self.folder), [] as [PathBuf; 0]);
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(report["passed"], passes);
        assert_eq!(report["errors"].as_array().unwrap().is_empty(), passes);
        report
    }

    /// One that goes on for minutes, once its host is connected. Also returns its target's status.
    fn under_way(transport: Transport) -> (Self, Value) {
        let endpoint = Endpoint::new(transport);
        let (transport, address) = (endpoint.transport(), endpoint.address.ip());
        let selftest =
            Self::start(&format!("--transport {transport} --address {address} --seconds 60"));
        let mut status = Value::Null;
        until("its host is connected", || {
            let socket = selftest.inside("state/admin.sock");
            let output = attempt(&format!("nvmeofd status --json --socket {}", socket.display())).1;
            status = serde_json::from_str(&output).unwrap_or_default();
            status["subsystems"][0]["controllers"][0]["io_queues"] == 1
        });
        (selftest, status)
    }

    fn inside(&self, name: &str) -> PathBuf {
        entries(&self.folder).pop().unwrap_or(self.folder.path().into()).join(name)
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    fn target_pid(&self) -> Pid {
        let children = sh!("cat /proc/{0}/task/{0}/children", self.process.id());
        Pid::from_raw(children.parse().unwrap()).unwrap()
    }
}

impl Drop for Selftest {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

fn has_ended(pid: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero()));
    stat.ok().is_none_or(|stat| stat.contains(") Z "))
}

fn first_cause(report: &Value) -> &str {
    report["errors"][0]["cause"].as_str().unwrap()
}

fn passes_beside_a_serving_target_and_touches_nothing_of_it(transport: Transport) {
    let target = Target::serving(transport, &subsystem(&["path: a.img, size: 1M"]));
    let (mut host, data) = (Host::new(target.endpoint, 1), pattern(1, 4096));
    assert_eq!(host.write(1, 0, &data), 0);
    let files = || target.run("find . -type f ! -name log -printf '%p %T@ %C@\n' | sort");
    let connections = || target.status()["connections"].take();
    let before = (files(), connections());

    let arguments = format!("{} --seconds 0.05", target.path("nvmeofd.yaml"));
    let report = Selftest::start(&arguments).finish(true);
    let [test] = &report["tests"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(test["address"], target.endpoint.address.ip().to_string());
    assert_eq!(test["device"]["name"].as_str(), (transport == Transport::Rdma).then_some("rxe0"));
    assert_has(&test["steps"].to_string(), "tore down under load");
    let rates = test["rates"].as_array().unwrap();
    assert_eq!(rates.iter().filter(|rate| rate["iops"].as_f64() > Some(0.0)).count(), 8);
    assert_eq!(report["kernel"], sh!("uname -r"));

    assert_eq!((files(), connections()), before);
    assert_eq!(host.read(1, 0, 4096), data);
}

fn fails_if_data_is_damaged(transport: Transport) {
    let endpoint = Endpoint::new(transport);
    let (transport, address) = (endpoint.transport(), endpoint.address.ip());
    // On a disk, these buffered writes could fail the target's direct ones.
    let arguments = format!("--transport {transport} --address {address}");
    let mut selftest = Selftest::start_in("/dev/shm".as_ref(), &arguments);
    // The first reads that it measures go over the start of the file again and again.
    while selftest.process.try_wait().unwrap().is_none() {
        if let Ok(file) = File::options().write(true).open(selftest.inside("scratch.img"))
            && file.metadata().unwrap().len() > 0
        {
            file.write_all_at(b"wrong", 100).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let report = selftest.finish(false);
    assert_has(first_cause(&report), "wrong data at byte 0, in commands of");
    assert_eq!(report["tests"][0]["passed"], false);
}

fn admits_no_other_host_and_cleans_up_after_ctrl_c() {
    let (selftest, status) = Selftest::under_way(Transport::Tcp);
    let port = status["listeners"][0]["port"].as_u64().unwrap() as u16;
    let endpoint = Endpoint { transport: Transport::Tcp, address: ([127, 0, 0, 1], port).into() };
    let subsystem = status["subsystems"][0]["nqn"].as_str().unwrap().into();
    let (_, answer) = Queue::connect(endpoint, &Hello { subsystem, ..Hello::admin(1) });
    assert_eq!(answer.code(), Status::CONNECT_INVALID_HOST.code());

    let target = selftest.target_pid();
    kill_process_group(selftest.pid(), Signal::INT).unwrap();
    assert_has(first_cause(&selftest.finish(false)), "interrupted");
    assert!(has_ended(target));
}

fn leaves_nothing_when_it_is_killed() {
    let (selftest, _) = Selftest::under_way(Transport::Tcp);
    let target = selftest.target_pid();
    kill_process(selftest.pid(), Signal::KILL).unwrap();
    until("its target has gone", || has_ended(target));
    assert_eq!(entries(&selftest.folder), [] as [PathBuf; 0]);
}

fn reports_a_target_that_dies() {
    let (selftest, _) = Selftest::under_way(Transport::Tcp);
    kill_process(selftest.target_pid(), Signal::KILL).unwrap();
    assert_has(first_cause(&selftest.finish(false)), "the target ended with signal: 9");
}

fn refuses_what_it_cannot_test() {
    let refusal = |arguments: &str, cause: &str| {
        let (status, output) = attempt(&format!("nvmeofd selftest {arguments}"));
        assert_eq!(status, 1, "{output}");
        ["selftest FAILED", cause, "help: "].iter().for_each(|part| assert_has(&output, part));
    };
    refusal("--transport tcp --address 192.0.2.9", "192.0.2.9 is not an address of this machine");
    refusal("--address 127.0.0.1", "127.0.0.1 is on lo, which has no RDMA device");
    refusal("--folder /missing", "cannot write in /missing");
    let _undo = Undo("umount /mnt/small; rdma link add rxe0 type rxe netdev d0".into());
    sh!("mkdir -p /mnt/small; mount -t tmpfs -o size=1M tmpfs /mnt/small");
    refusal("--folder /mnt/small", "scratch.img");
    initiator_tests::host::rdma::remove_device();
    refusal("", "this machine has no RDMA device");
}
