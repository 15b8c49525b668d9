//! Tests of the whole program. Those that need only TCP run on this machine. For the rest this
//! binary boots a guest and runs itself inside, with the same filter.
//!
//! Under the name `nvmeofd` it is the program, so a test never meets a stale build.

mod access;
mod accidents;
mod admin;
mod ceph;
mod cli;
mod commands;
mod data;
mod differential;
mod drives;
mod faults;
mod firmware;
mod hostile;
mod hosts;
mod identities;
mod isolation;
mod iwarp;
mod keys;
mod manual;
mod multipath;
mod network;
mod observe;
mod pieces;
mod protection;
mod reload;
mod reservations;
mod resets;
mod restarts;
mod selftest;
mod shortages;
mod slips;
mod stalls;
mod stores;
mod syncs;
mod tls;
mod upgrades;
mod volumes;
mod zero_copy;

use std::path::Path;
use std::process::{Command, ExitCode};

use initiator_tests::{Transport, in_guest};
use libtest_mimic::{Arguments, Trial};

/// The guest's NVMe drives: the serial, and the options of the controller and of its namespace.
const DRIVES: [(&str, &str, &str); 4] = [
    // Its tests format it.
    ("protected", "mdts=5", "logical_block_size=4096,physical_block_size=4096"),
    ("small512", "mdts=4", "logical_block_size=512,physical_block_size=512"),
    ("plain4096", "mdts=7", "logical_block_size=4096,physical_block_size=4096"),
    (
        "zoned",
        "mdts=2,zoned.zasl=2",
        "logical_block_size=4096,physical_block_size=4096,zoned=true,zoned.zone_size=256K",
    ),
];

#[derive(Default)]
pub struct Suite {
    here: Vec<Trial>,
    alone: Vec<Trial>,
    guest: Vec<Trial>,
}

fn trial<F>(suffix: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    let name = std::any::type_name::<F>().trim_start_matches("lab::");
    Trial::test(format!("{name}{suffix}"), || {
        test();
        Ok(())
    })
}

impl Suite {
    pub fn here<F: Fn() + Send + 'static>(&mut self, test: F) {
        self.here.push(trial::<F>("", test));
    }

    /// For one that runs on this machine, and needs all of its processors.
    pub fn alone<F: Fn() + Send + 'static>(&mut self, test: F) {
        self.alone.push(trial::<F>("", test));
    }

    pub fn guest<F: Fn() + Send + 'static>(&mut self, test: F) {
        self.guest.push(trial::<F>("", test));
    }

    /// A test of the userspace host: over TCP here, and over RDMA in the guest.
    pub fn wires<F: Fn(Transport) + Send + Copy + 'static>(&mut self, test: F) {
        self.here.push(trial::<F>("::tcp", move || test(Transport::Tcp)));
        self.guest.push(trial::<F>("::rdma", move || test(Transport::Rdma)));
    }

    /// A test in the guest for each named case.
    pub fn cases<T: Send + Copy + 'static, F: Fn(T) + Send + Copy + 'static>(
        &mut self,
        cases: &[(&str, T)],
        test: F,
    ) {
        self.guest.extend(
            cases.iter().map(|&(name, case)| trial::<F>(&format!("::{name}"), move || test(case))),
        );
    }

    /// A test of the kernel's host, over each transport.
    pub fn both<F: Fn(Transport) + Send + Copy + 'static>(&mut self, test: F) {
        self.cases(&[("rdma", Transport::Rdma), ("tcp", Transport::Tcp)], test);
    }
}

/// Whether tests that repeat a step do so at length.
pub fn is_soak() -> bool {
    std::env::var_os("LAB_SOAK").is_some()
}

pub fn vm(command: &str) -> Command {
    let mut vm = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/lab/vm"));
    vm.arg(command).env("LAB_LEAN", "1");
    vm
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().collect();
    if Path::new(&words[0]).ends_with("nvmeofd") {
        return nvmeofd::main();
    }
    let own = std::env::current_exe().unwrap();
    let folder = tempfile::tempdir().unwrap();
    if std::env::var_os("LAB_PROGRAM").is_none() {
        // Start again with this binary on the path as `nvmeofd`, for any user.
        let program = folder.path().join("nvmeofd");
        if in_guest() {
            std::fs::copy(&own, &program).map(drop)
        } else {
            std::os::unix::fs::symlink(&own, &program)
        }
        .unwrap();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        let path = format!(
            "{}:{}:/usr/sbin:/sbin",
            folder.path().display(),
            std::env::var("PATH").unwrap()
        );
        let status = Command::new(&own)
            .args(&words[1..])
            .env("PATH", path)
            .env("LAB_PROGRAM", program)
            .status()
            .unwrap();
        return if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }

    if let Ok(role) = std::env::var("LAB_ROLE") {
        if role == ceph::failover::ROLE {
            ceph::failover::play()
        } else {
            network::play(&role)
        }
        return ExitCode::SUCCESS;
    }
    let mut suite = Suite::default();
    for add in [
        access::add,
        accidents::add,
        admin::add,
        ceph::add,
        cli::add,
        commands::add,
        data::add,
        differential::add,
        drives::add,
        faults::add,
        firmware::add,
        hostile::add,
        hosts::add,
        identities::add,
        isolation::add,
        iwarp::add,
        keys::add,
        manual::add,
        multipath::add,
        network::add,
        observe::add,
        pieces::add,
        protection::add,
        reload::add,
        reservations::add,
        resets::add,
        restarts::add,
        selftest::add,
        shortages::add,
        slips::add,
        stalls::add,
        stores::add,
        syncs::add,
        tls::add,
        upgrades::add,
        volumes::add,
        zero_copy::add,
    ] {
        add(&mut suite);
    }
    let arguments = Arguments {
        // Here each has its own target and mostly waits; in the guest they share its devices.
        test_threads: Some(if in_guest() { 1 } else { 3 }),
        color: Some(libtest_mimic::ColorSetting::Never),
        ..Arguments::from_args()
    };
    if in_guest() {
        return libtest_mimic::run(&arguments, suite.guest).exit_code();
    }
    let chosen = || suite.guest.iter().filter(|trial| !arguments.is_filtered_out(trial));
    let boot = !arguments.list && chosen().next().is_some();
    let iwarp = chosen().any(|trial| trial.name().starts_with("iwarp::"));
    suite.here.extend(suite.guest.into_iter().filter(|_| arguments.list));
    let here = libtest_mimic::run(&arguments, suite.here);
    let alone = libtest_mimic::run(&Arguments { test_threads: Some(1), ..arguments }, suite.alone);
    if boot && !run_in_guest(&words, folder.path(), iwarp) || alone.has_failed() {
        ExitCode::FAILURE
    } else {
        here.exit_code()
    }
}

fn run_in_guest(words: &[String], folder: &Path, iwarp: bool) -> bool {
    let own = std::env::current_exe().unwrap().display().to_string();
    let quoted: Vec<_> = [&own]
        .into_iter()
        .chain(&words[1..])
        .map(|word| format!("'{}'", word.replace('\'', r"'\''")))
        .collect();
    let soak = if is_soak() { "LAB_SOAK=1 " } else { "" };
    let mut vm = vm(&format!("{soak}{}", quoted.join(" ")));
    vm.env("LAB_CABLE", "1")
        .env("LAB_TLS", "1")
        .env("LAB_TIMEOUT", "1500")
        .envs(iwarp.then_some(("LAB_IWARP", "1")));
    for (serial, controller, namespace) in DRIVES {
        add_image(&mut vm, folder, serial);
        vm.args(["-device", &format!("nvme,id=c{serial},serial={serial},{controller}")]);
        vm.args([
            "-device",
            &format!("nvme-ns,bus=c{serial},drive={serial},shared=off,{namespace}"),
        ]);
    }
    add_dual_ported_drive(&mut vm, folder);
    vm.status().unwrap().success()
}

fn add_image(vm: &mut Command, folder: &Path, id: &str) {
    let image = folder.join(id);
    std::fs::File::create(&image).unwrap().set_len(128 << 20).unwrap();
    let options = "if=none,format=raw,cache=unsafe,discard=unmap";
    vm.args(["-drive", &format!("file={},id={id},{options}", image.display())]);
}

fn add_dual_ported_drive(vm: &mut Command, folder: &Path) {
    add_image(vm, folder, "dual");
    for device in [
        "nvme-subsys,id=sdual,nqn=dual",
        "nvme,id=cdual0,serial=dual,subsys=sdual",
        "nvme,id=cdual1,serial=dual,subsys=sdual",
        "nvme-ns,bus=cdual0,drive=dual,shared=on,logical_block_size=4096,physical_block_size=4096",
    ] {
        vm.args(["-device", device]);
    }
}
