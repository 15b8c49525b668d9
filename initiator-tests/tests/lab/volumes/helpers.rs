//! What the tests of volumes share.

use initiator_tests::host::Host;
use initiator_tests::host::commands::Hello;
use initiator_tests::kernel::Connection;
use initiator_tests::shell::Undo;
use initiator_tests::target::Target;
use initiator_tests::{host_nqn, sh};
use serde_json::Value;

pub const POOLS: &str = "pools: [{name: a, path: a}, {name: b, path: b}]\n";

pub fn text<'a>(volume: &'a Value, field: &str) -> &'a str {
    volume[field].as_str().unwrap()
}

/// With host 1 granted. `flags` must give a pool, and a size or a source.
#[track_caller]
pub fn granted(target: &Target, name: &str, flags: &str) -> Value {
    target.call(&format!("volume create {name} {flags}"));
    target.call(&format!("volume grant {name} {}", host_nqn(1)))
}

pub fn hello(volume: &Value, host: u8) -> Hello {
    Hello { subsystem: text(volume, "nqn").into(), ..Hello::admin(host) }
}

#[track_caller]
pub fn connect(target: &Target, volume: &Value, host: u8) -> Host {
    Host::with(target.endpoint, &hello(volume, host))
}

#[track_caller]
pub fn connect_kernel(target: &Target, volume: &Value) -> Connection {
    Connection::with(target.endpoint, 1, text(volume, "nqn"), "").unwrap()
}

/// Mounts a new XFS, which has reflinks.
pub fn mount_xfs(folder: &str) -> Undo {
    let image = format!("/mnt/disk/{}.xfs", folder.replace('/', ""));
    sh!(
        "modprobe loop; truncate -s 320M {image}; mkfs.xfs -q {image}; mkdir -p {folder}; mount -o loop {image} {folder}"
    );
    Undo(format!("umount {folder}; rm {image}"))
}
