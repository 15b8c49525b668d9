//! Two targets of one group, and a host that has a path to each.

use initiator_tests::host::commands::*;
use initiator_tests::host::{Answer, Data, Host};
use initiator_tests::shell::until;
use initiator_tests::target::Target;
use initiator_tests::{Transport, pattern};
use nvme::Command;
use serde_json::Value;

pub const NAMES: [&str; 2] = ["a", "b"];
pub const INACCESSIBLE: u16 = 0x302;

/// `keys` are the cluster's.
pub fn member_yaml(keys: &str, pool: &str, name: &str, yaml: &str) -> String {
    format!("ceph: {{{keys}, group: {pool}/store, name: {name}}}\n{yaml}")
}

pub fn start_pair(transport: Transport, keys: &str, pool: &str, yaml: &str) -> [Target; 2] {
    NAMES.map(|name| Target::serving(transport, &member_yaml(keys, pool, name, yaml)))
}

/// The namespaces that it serves, of all its subsystems.
pub fn owned(target: &Target) -> Vec<Value> {
    let status = target.status();
    let subsystems = status["subsystems"].as_array().unwrap().iter();
    let namespaces = subsystems.flat_map(|own| own["namespaces"].as_array().unwrap());
    namespaces.filter(|own| own["state"] == "ok").cloned().collect()
}

#[track_caller]
pub fn await_shares(targets: &[Target], shares: &[usize]) {
    until(&format!("the targets serve {shares:?}"), || {
        targets.iter().map(|target| owned(target).len()).eq(shares.iter().copied())
    });
}

/// The position of the target that serves this namespace of the first subsystem.
pub fn owner(targets: &[Target], nsid: usize) -> usize {
    let find = || targets.iter().position(|target| target.namespace(nsid)["state"] == "ok");
    let mut found = None;
    until("a target serves it", || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

/// Takes the next path on a path error, as Linux does.
pub struct Paths(pub Vec<Host>);

impl Paths {
    pub fn new(targets: &[Target], hello: &Hello) -> Self {
        Self(targets.iter().map(|target| Host::with(target.endpoint, hello)).collect())
    }

    #[track_caller]
    pub fn run(&mut self, command: Command, data: Data) -> Answer {
        let mut answer = None;
        until("a path takes the command", || {
            let mut answers = self.0.iter_mut().filter_map(|host| host.io.attempt(command, data));
            answer = answers.find(|own| own.code() >> 8 != 3);
            answer.is_some()
        });
        answer.unwrap()
    }

    /// One block.
    #[track_caller]
    pub fn write(&mut self, nsid: u32, slba: u64, seed: u64) -> u16 {
        self.run(blocks(WRITE, nsid, slba, 1), Data::InCapsule(&pattern(seed, 4096))).code()
    }

    #[track_caller]
    pub fn holds(&mut self, nsid: u32, slba: u64, seed: u64) -> bool {
        self.run(blocks(READ, nsid, slba, 1), Data::In(4096)).ok().data == pattern(seed, 4096)
    }

    /// On namespace 1.
    #[track_caller]
    pub fn reserve(&mut self, opcode: u8, dword10: u32, keys: &[u64]) -> u16 {
        let (command, keys) = reservation(opcode, dword10, keys);
        self.run(command, Data::InCapsule(&keys)).code()
    }
}
