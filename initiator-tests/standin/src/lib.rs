//! A stand-in RDMA NIC with NVMe hosts behind it. Preloaded into a target, it takes the place of
//! libibverbs and librdmacm.
//!
//! `c` is the libraries' interface, `nic` the device that a `profile` describes, and `host` the
//! hosts, which follow the `plan`. A target that breaks one of the device's rules is ended.

#[macro_use]
mod report;

mod c;
mod host;
mod nic;
mod plan;
mod profile;
