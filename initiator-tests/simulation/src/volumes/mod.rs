//! Calls on volumes and snapshots, beside a host that writes to them, on the computer of the
//! [catalog's simulation](crate::catalog). One seed decides everything, and [`run`] panics if a
//! promise is broken.

mod call;
mod checkup;
mod contents;
mod host;
mod machine;
mod oracle;
mod process;
mod scenario;
mod stage;

pub use scenario::run;
