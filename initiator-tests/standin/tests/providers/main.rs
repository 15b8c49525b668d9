//! Runs the program on the stand-in NIC, as each provider.
//!
//! Under the name `nvmeofd` this binary is the program, so a test never meets a stale build.
//! Under the name `careless` it is a target that breaks rules.

mod careless;
mod rules;
mod run;
mod serving;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Resource, geteuid, getrlimit};

fn trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

fn may_lock_memory() -> bool {
    geteuid().is_root() || getrlimit(Resource::Memlock).maximum.is_none()
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().collect();
    match words[0].as_str() {
        "nvmeofd" => nvmeofd::main(),
        "careless" => rules::act(&words[1]),
        _ if !may_lock_memory() => {
            // The program refuses RDMA under a low limit, although the stand-in locks nothing.
            let error = Command::new("unshare").arg("--map-root-user").args(words).exec();
            panic!("cannot run unshare: {error}")
        }
        _ => {
            let trials = rules::trials().chain(serving::trials()).collect();
            libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
        }
    }
}
