//! How the process reaches its cluster.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The path of ceph.conf.
    pub config: PathBuf,
    /// Without `client.`.
    pub user: String,
    /// Images are served only while [the lease](super::Session::extend_lease) lasts.
    pub leased: bool,
    /// `POOL/NAME`, with which pools of volumes are marked as the group's.
    pub group: Option<String>,
}

impl Settings {
    pub fn new(config: PathBuf, user: String) -> Self {
        Self { config, user, leased: false, group: None }
    }
}

/// These override ceph.conf.
pub(super) const CLIENT_OPTIONS: &[(&str, &str)] = &[
    // Standard error is our log.
    ("log_to_stderr", "false"),
    ("err_to_stderr", "false"),
    ("log_to_file", "false"),
    ("log_file", ""),
    ("admin_socket", ""),
    ("client_mount_timeout", "2"),
    ("rados_mon_op_timeout", "10"),
    // A write that timed out could still land.
    ("rados_osd_op_timeout", "0"),
    ("ms_max_backoff", "1"),
    // The buffer pool is the bound, and a group's heartbeat must not wait behind data.
    ("objecter_inflight_ops", "0"),
    ("objecter_inflight_op_bytes", "0"),
    // An acknowledged write is in the cluster.
    ("rbd_cache", "false"),
    ("rbd_persistent_cache_mode", "disabled"),
    // librbd never ends a write without a copy that it refuses itself, as after a blocklisting.
    ("rbd_disable_zero_copy_writes", "true"),
    // We blocklist an owner ourselves, once for all of its images.
    ("rbd_blocklist_on_break_lock", "false"),
    // A clone then keeps neither its snapshot nor its parent from being deleted.
    ("rbd_default_clone_format", "2"),
    ("rbd_move_parent_to_trash_on_remove", "true"),
];
