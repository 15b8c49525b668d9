//! A Ceph cluster on loopback, made by `lab/ceph`.
//!
//! With `LAB_CEPH=durable` it has BlueStore and cephx, and targets get only the caps of `profile rbd`.

use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{sh, shell};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/ceph");

pub struct Cluster {
    folder: String,
    /// Stops the daemons and removes the folder when its input closes, even if we are killed.
    guardian: Child,
}

pub fn is_durable() -> bool {
    std::env::var("LAB_CEPH").is_ok_and(|kind| kind == "durable")
}

impl Cluster {
    /// One of the test's own, with the pool `rbd`.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With options of `lab/ceph start`.
    pub fn start_with(options: &str) -> Self {
        use std::os::unix::process::CommandExt;
        let folder = tempfile::tempdir().unwrap().keep().display().to_string();
        let guardian = Command::new("bash")
            .args(["-c", r#"read -r; "$0" stop "$1"; rm -rf "$1""#, SCRIPT, &folder])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let cluster = Self { folder, guardian };
        let durable = if is_durable() { "--durable" } else { "" };
        sh!("{SCRIPT} start {} {durable} {options}", cluster.folder);
        cluster
    }

    /// For tests that do not disturb it. Each should keep to a [pool](Self::new_pool) or to names
    /// of its own.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// The path of its ceph.conf.
    pub fn conf(&self) -> String {
        format!("{}/ceph.conf", self.folder)
    }

    /// As whom a target connects.
    pub fn user(&self) -> &'static str {
        if is_durable() { "nvmeofd" } else { "admin" }
    }

    /// The keys of a target's `ceph`, for a YAML flow mapping.
    pub fn keys(&self) -> String {
        format!("config: {}, user: {}", self.conf(), self.user())
    }

    /// A client with a target's rights.
    pub fn client(&self) -> ceph::Client {
        ceph::Client::connect(self.conf().as_ref(), self.user(), &[]).unwrap()
    }

    /// Runs `rbd`, which must succeed. A pipeline may follow the arguments.
    #[track_caller]
    pub fn rbd(&self, arguments: &str) -> String {
        sh!("rbd --conf {} {arguments}", self.conf())
    }

    /// The exit status and the output of `rbd`.
    pub fn attempt_rbd(&self, arguments: &str) -> (i32, String) {
        shell::attempt(&format!("rbd --conf {} {arguments}", self.conf()))
    }

    #[track_caller]
    pub fn ceph(&self, arguments: &str) -> String {
        sh!("ceph --conf {} {arguments}", self.conf())
    }

    /// All of `POOL/IMAGE`, as `rbd export` gives it.
    #[track_caller]
    pub fn export(&self, image: &str) -> Vec<u8> {
        let arguments = ["--conf", &self.conf(), "--no-progress", "export", image, "-"];
        let output = Command::new("rbd").args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    #[track_caller]
    pub fn make_pool(&self, name: &str) {
        sh!("{SCRIPT} pool {} {name}", self.folder);
    }

    /// Makes a pool, and returns its name.
    #[track_caller]
    pub fn new_pool(&self) -> String {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let name = format!("pool{}", NEXT.fetch_add(1, Ordering::Relaxed));
        self.make_pool(&name);
        name
    }

    /// Has every pool count as full, or no longer. It must hold some data.
    pub fn set_full(&self, full: bool) {
        let ratio = if full { "0.0000000001" } else { "0.95" };
        for level in ["nearfull", "backfillfull", "full"] {
            self.ceph(&format!("osd set-{level}-ratio {ratio}"));
        }
        shell::until("the map tells how full it is", || {
            let dump = self.ceph("osd dump");
            dump.lines().any(|line| line.starts_with("pool ") && line.contains(",full")) == full
        });
    }

    /// Freezes the daemons.
    pub fn pause(&self) {
        sh!("{SCRIPT} pause {}", self.folder);
    }

    pub fn resume(&self) {
        sh!("{SCRIPT} resume {}", self.folder);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.guardian.wait();
    }
}
