//! Hosts for nvmeofd to serve: the kernel's through [`kernel`], and one in userspace in [`host`].
//!
//! This is test code, so a failure is a panic that says what was expected.

pub mod ceph;
pub mod disguise;
pub mod host;
pub mod kernel;
pub mod nvmet;
pub mod proxy;
pub mod shell;
pub mod target;

pub use controller::Transport;
pub use wire::{NQN, host_nqn};

pub fn in_guest() -> bool {
    std::env::var_os("LAB_GUEST").is_some()
}

/// Bytes that differ for each seed.
pub fn pattern(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}
