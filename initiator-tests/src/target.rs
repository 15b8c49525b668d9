//! An nvmeofd process with a folder of its own.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::shell::{self, until};
use crate::{NQN, Transport, in_guest};

/// Where a host connects.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub transport: Transport,
    pub address: SocketAddr,
}

impl Endpoint {
    /// On a port that nothing else has.
    pub fn new(transport: Transport) -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(14_420);
        let ip: IpAddr = if in_guest() { [192, 0, 2, 1] } else { [127, 0, 0, 1] }.into();
        let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
        let address = ports
            .map(|port| SocketAddr::new(ip, port))
            .find(|own| std::net::TcpListener::bind(own).is_ok());
        Self { transport, address: address.unwrap() }
    }

    pub fn at(self, ip: &str) -> Self {
        Self { address: SocketAddr::new(ip.parse().unwrap(), self.address.port()), ..self }
    }

    pub fn transport(self) -> &'static str {
        config::transport_name(self.transport)
    }

    /// The keys of a listener, for a YAML flow mapping.
    pub fn keys(self) -> String {
        format!(
            "address: '{}', port: {}, transport: {}",
            self.address.ip(),
            self.address.port(),
            self.transport()
        )
    }

    /// What /dev/nvme-fabrics takes to connect a host.
    pub fn options(self, host: u8) -> String {
        let (transport, ip, port) = (self.transport(), self.address.ip(), self.address.port());
        let identity = format!(
            "hostnqn={},hostid=00000000-0000-4000-8000-0000000000{host:02x}",
            crate::host_nqn(host)
        );
        format!("nqn={NQN},transport={transport},traddr={ip},trsvcid={port},{identity}")
    }

    /// The flags of `nvme connect` and `nvme discover`.
    pub fn flags(self) -> String {
        format!("-t {} -a {} -s {}", self.transport(), self.address.ip(), self.address.port())
    }
}

pub struct Target {
    pub endpoint: Endpoint,
    /// A command that the program runs under.
    pub wrapper: String,
    folder: tempfile::TempDir,
    child: Option<Child>,
    /// After an upgrade. It is no child of this process.
    successor: Option<u32>,
}

/// One subsystem for any host, with these namespaces: the insides of YAML flow mappings.
pub fn subsystem(namespaces: &[&str]) -> String {
    subsystem_for("any", namespaces)
}

pub fn subsystem_for(hosts: &str, namespaces: &[&str]) -> String {
    let namespaces: Vec<_> =
        (1..).zip(namespaces).map(|(id, keys)| format!("{{id: {id}, {keys}}}")).collect();
    format!(
        "subsystems:\n- nqn: {NQN}\n  hosts: {hosts}\n  namespaces: [{}]\n",
        namespaces.join(", ")
    )
}

fn is_alive(pid: u32) -> bool {
    let status = shell::read(format!("/proc/{pid}/status"));
    !status.is_empty() && !status.contains("zombie")
}

fn await_end(pid: u32) {
    until("it has ended", || !is_alive(pid));
}

impl Target {
    pub fn new(transport: Transport) -> Self {
        let base = if in_guest() {
            "/mnt/disk".into()
        } else {
            std::env::current_exe().unwrap().with_file_name("")
        };
        let folder = tempfile::tempdir_in::<PathBuf>(base).unwrap();
        let endpoint = Endpoint::new(transport);
        Self { endpoint, wrapper: String::new(), folder, child: None, successor: None }
    }

    pub fn serving(transport: Transport, yaml: &str) -> Self {
        let mut target = Self::new(transport);
        target.configure(yaml);
        target.start();
        target
    }

    /// Adds a listener, a state folder and two reactors, unless `yaml` has its own.
    pub fn configure(&self, yaml: &str) {
        let listen = format!("listen: [{{{}}}]\n", self.endpoint.keys());
        let cpus = shell::read("/proc/self/status")
            .lines()
            .find_map(|line| config::parse_cpus(line.strip_prefix("Cpus_allowed_list:")?).ok());
        let engine = format!(
            "engine: {{cpus: {:?}, memory: 42MiB}}\n",
            cpus.unwrap().into_iter().take(2).collect::<Vec<_>>()
        );
        let usual =
            [("listen:", listen), ("state_dir:", "state_dir: state\n".into()), ("engine:", engine)];
        let missing =
            usual.into_iter().filter(|(key, _)| !yaml.lines().any(|line| line.starts_with(key)));
        std::fs::write(
            self.path("nvmeofd.yaml"),
            missing.map(|(_, lines)| lines).collect::<String>() + yaml,
        )
        .unwrap();
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn start(&mut self) {
        self.start_with("--config nvmeofd.yaml");
    }

    /// Returns once it is ready.
    pub fn start_with(&mut self, arguments: &str) {
        let script = format!(
            "exec {} nvmeofd serve --log-format json {arguments} > out 2> log",
            self.wrapper
        );
        let _ = std::fs::remove_file(self.path("log"));
        self.child = Some(
            Command::new("sh").args(["-c", &script]).current_dir(&self.folder).spawn().unwrap(),
        );
        until("the target is ready", || {
            assert!(self.child.as_mut().unwrap().try_wait().unwrap().is_none(), "the target ended");
            self.log().contains("\"ready\"")
        });
    }

    pub fn pid(&self) -> u32 {
        self.successor.unwrap_or_else(|| self.child.as_ref().unwrap().id())
    }

    /// Returns the command's exit status and output, and follows whichever process then serves.
    pub fn upgrade(&mut self) -> (i32, String) {
        let outcome = self.attempt("nvmeofd upgrade --socket state/admin.sock");
        let (old, new) = (self.pid(), self.status()["process_id"].as_u64().unwrap() as u32);
        if new != old {
            self.successor = Some(new);
            assert!(self.child.take().is_none_or(|mut own| own.wait().unwrap().success()));
            await_end(old);
        }
        outcome
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Returns once every thread has stopped, which on a busy machine is well after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let awake = format!("grep -s '^State:.[RSD]' /proc/{}/task/*/status || true", self.pid());
        until("it is frozen", || shell::run(&awake).is_empty());
    }

    /// Returns the exit status, if it has not been upgraded.
    pub fn end(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.successor.take().inspect(|&pid| await_end(pid));
        self.child.take()?.wait().unwrap().code()
    }

    /// For one that the kernel will keep. Returns once its main thread has ended.
    pub fn leave_behind(&mut self, signal: Signal) -> Child {
        self.signal(signal);
        let status = format!("/proc/{}/status", self.pid());
        until("it has ended", || shell::read(&status).contains("zombie"));
        self.child.take().unwrap()
    }

    pub fn stop(&mut self) {
        assert_eq!(self.end(Signal::TERM), Some(0));
    }

    pub fn crash_and_restart(&mut self) {
        self.end(Signal::KILL);
        self.start();
    }

    /// Runs a script in the target's folder.
    pub fn attempt(&self, script: &str) -> (i32, String) {
        shell::attempt(&format!("cd {}; {script}", self.path("")))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        shell::run(&format!("cd {}; {script}", self.path("")))
    }

    /// Runs a subcommand against this instance.
    #[track_caller]
    pub fn admin(&self, command: &str) -> String {
        self.run(&format!("nvmeofd {command} --socket state/admin.sock"))
    }

    /// The JSON output of a subcommand.
    #[track_caller]
    pub fn call(&self, command: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("{command} --json 2> /dev/null"))).unwrap()
    }

    /// The API's error for a subcommand that must fail.
    #[track_caller]
    pub fn refusal(&self, command: &str) -> Value {
        let script = format!("nvmeofd {command} --json --socket state/admin.sock 2> /dev/null");
        let (status, output) = self.attempt(&script);
        assert_ne!(status, 0, "`{command}` has succeeded");
        serde_json::from_str::<Value>(&output).unwrap()["error"].take()
    }

    #[track_caller]
    pub fn reload(&self, yaml: &str, flags: &str) -> String {
        self.configure(yaml);
        self.admin(&format!("reload {flags}"))
    }

    pub fn status(&self) -> Value {
        let socket = self.path("state/admin.sock");
        let output = Command::new("nvmeofd")
            .args(["status", "--json", "--socket", &socket])
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).expect("the target answers")
    }

    /// The first subsystem's namespace with this ID.
    pub fn namespace(&self, id: usize) -> Value {
        self.status()["subsystems"][0]["namespaces"][id - 1].take()
    }

    /// A figure summed over the reactors.
    pub fn total(&self, name: &str) -> u64 {
        self.status()["reactors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|reactor| reactor[name].as_u64().unwrap())
            .sum()
    }

    pub fn log(&self) -> String {
        shell::read(self.path("log"))
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        until(&format!("the log has `{part}`"), || self.log().contains(part));
    }

    /// Bytes of a backing file or device.
    pub fn stored(&self, name: &str, offset: u64, bytes: usize) -> Vec<u8> {
        let mut data = vec![0; bytes];
        File::open(self.path(name)).unwrap().read_exact_at(&mut data, offset).unwrap();
        data
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let alive = self.child.as_mut().map(|child| child.try_wait().unwrap().is_none());
        if alive == Some(true) || self.successor.is_some_and(is_alive) {
            self.end(Signal::KILL);
        }
        if std::thread::panicking() || alive == Some(false) {
            let log = self.log();
            eprintln!(
                "the target's log ends:\n{}",
                log.lines()
                    .skip(log.lines().count().saturating_sub(15))
                    .collect::<Vec<_>>()
                    .join("\n")
            );
            assert!(std::thread::panicking(), "the target ended by itself");
        }
    }
}
