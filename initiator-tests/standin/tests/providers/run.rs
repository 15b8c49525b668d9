//! A process with the stand-in preloaded.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use initiator_tests::NQN;
use initiator_tests::shell::{read, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// This binary, under another name. `plan` has the keys in which it differs from the usual one.
pub fn preloaded(name: &str, profile: &str, plan: Value) -> Command {
    let mut whole = json!({
        "profile": profile,
        "round_trip_ns": 20_000,
        "subsystem": NQN,
        "hosts": 2,
        "queues": 2,
        "depth": 127,
        "task": {"verify": {"teardowns": 2}},
        "report": "report.json",
    });
    whole.as_object_mut().unwrap().extend(plan.as_object().unwrap().clone());
    let own = std::env::current_exe().unwrap();
    let mut command = Command::new(&own);
    command.arg0(name).env("STANDIN", whole.to_string());
    command.env("LD_PRELOAD", own.with_file_name("libstandin.so"));
    command
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Serves one namespace with default settings until the hosts are done, and returns the report.
pub fn serve(profile: &str, plan: Value, namespace: Value) -> Value {
    let folder = tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap();
    let path = |name| folder.path().join(name);
    let config = json!({
        "state_dir": "state",
        "listen": [{"address": "127.0.0.1", "transport": "rdma"}],
        "subsystems": [{"nqn": NQN, "hosts": "any", "namespaces": [namespace]}],
    });
    std::fs::write(path("nvmeofd.yaml"), config.to_string()).unwrap();
    let mut command = preloaded("nvmeofd", profile, plan);
    command.args(["serve", "--config", "nvmeofd.yaml"]).current_dir(&folder);
    let log = File::create(path("log")).unwrap();
    let mut target = Running(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());

    let last_words = || {
        let log = read(path("log"));
        let lines: Vec<_> = log.lines().collect();
        let verdict = lines.iter().find(|line| line.contains("stand-in NIC")).unwrap_or(&"");
        format!("{verdict}\nthe log ends:\n{}", lines[lines.len().saturating_sub(8)..].join("\n"))
    };
    until("the hosts are done", || {
        assert!(target.0.try_wait().unwrap().is_none(), "{}", last_words());
        path("report.json").exists()
    });
    let report: Value = serde_json::from_str(&read(path("report.json"))).unwrap();
    // A measured load goes on for ever.
    if report["measured"].is_null() {
        kill_process(Pid::from_child(&target.0), Signal::TERM).unwrap();
        assert!(target.0.wait().unwrap().success(), "{}", last_words());
    }
    report
}
