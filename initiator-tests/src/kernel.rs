//! The kernel's NVMe host, driven by nvme-cli and fio.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::shell::{self, Background, read, until};
use crate::target::Endpoint;
use crate::{NQN, host_nqn, sh};

/// With libaio, since the kernel fails io_uring's non-blocking requests when it must requeue them.
/// Its TCP host may raise SIGPIPE in the submitter when a target is killed, and still retries the I/O.
const FIO: &str = "env --ignore-signal=PIPE fio --name=test --ioengine=libaio --direct=1 --verify=crc32c --verify_fatal=1 --verify_state_save=0 --thread --eta=never";

/// A controller of the kernel's, which is disconnected when this is dropped.
pub struct Connection {
    pub name: String,
}

pub fn identity(host: u8) -> String {
    format!("--hostnqn {} --hostid 00000000-0000-4000-8000-0000000000{host:02x}", host_nqn(host))
}

pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().into()
}

impl Connection {
    #[track_caller]
    pub fn new(endpoint: Endpoint) -> Self {
        Self::with(endpoint, 1, NQN, "").unwrap()
    }

    pub fn with(endpoint: Endpoint, host: u8, nqn: &str, flags: &str) -> Result<Self, String> {
        let before = entries("/sys/class/nvme");
        let script = format!(
            "nvme connect {} -n {nqn} {} --reconnect-delay 1 {flags}",
            endpoint.flags(),
            identity(host)
        );
        match shell::attempt(&script) {
            (0, _) => Ok(Self {
                name: name(
                    entries("/sys/class/nvme").iter().find(|own| !before.contains(own)).unwrap(),
                ),
            }),
            (_, output) => Err(output),
        }
    }

    /// Without nvme-cli, which is slow to start.
    #[track_caller]
    pub fn directly(options: &str) -> Self {
        Self::try_directly(options).unwrap()
    }

    pub fn try_directly(options: &str) -> std::io::Result<Self> {
        let mut fabrics =
            std::fs::File::options().read(true).write(true).open("/dev/nvme-fabrics").unwrap();
        fabrics.write_all(options.as_bytes())?;
        let answer = std::io::read_to_string(fabrics).unwrap();
        Ok(Self { name: format!("nvme{}", answer.split(['=', ',']).nth(1).unwrap()) })
    }

    pub fn attribute(&self, name: &str) -> String {
        read(format!("/sys/class/nvme/{}/{name}", self.name))
    }

    pub fn await_state(&self, state: &str) {
        until(&format!("{} is {state}", self.name), || self.attribute("state") == state);
    }

    /// Makes it connect again.
    #[track_caller]
    pub fn reset(&self) {
        std::fs::write(format!("/sys/class/nvme/{}/reset_controller", self.name), "1").unwrap();
        self.await_state("live");
    }

    pub fn find(&self, nsid: u32) -> Option<String> {
        let subsystem = entries("/sys/class/nvme-subsystem")
            .into_iter()
            .find(|own| own.join(&self.name).exists())?;
        let disk = entries(subsystem)
            .into_iter()
            .find(|own| read(own.join("nsid")) == nsid.to_string())?;
        Some(format!("/dev/{}", name(&disk))).filter(|node| std::fs::File::open(node).is_ok())
    }

    /// The block device of a namespace, once it has appeared.
    pub fn disk(&self, nsid: u32) -> String {
        until(&format!("namespace {nsid} appears"), || self.find(nsid).is_some());
        self.find(nsid).unwrap()
    }

    /// The JSON output of an nvme-cli command on the controller.
    #[track_caller]
    pub fn json(&self, command: &str) -> Value {
        serde_json::from_str(&sh!("nvme {command} /dev/{} -o json", self.name)).unwrap()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", shell::attempt("dmesg -c | tail -12").1);
        }
        let _ = std::fs::write(format!("/sys/class/nvme/{}/delete_controller", self.name), "1");
    }
}

/// An attribute of a block device.
pub fn attribute(disk: &str, name: &str) -> String {
    read(format!("/sys/class/block/{}/{name}", disk.trim_start_matches("/dev/")))
}

/// Writes at random and reads back, with checksums.
#[track_caller]
pub fn verify(disk: &str, flags: &str) {
    sh!("{FIO} --filename={disk} --rw=randwrite {flags} | grep -iE 'err|verif'");
}

/// Verified I/O that goes on until `finish`.
pub struct Load {
    fio: Background,
    disk: String,
    stop: tempfile::TempDir,
}

impl Load {
    pub fn start(disk: &str) -> Self {
        let stop = tempfile::tempdir().unwrap();
        let job = "--rw=randwrite --bsrange=4k-64k --iodepth=16 --size=16M --verify_backlog=64 --time_based --runtime=900";
        let fio = Background::start(&format!(
            "exec {FIO} --filename={disk} {job} --trigger-file={}/now",
            stop.path().display()
        ));
        let mut load = Self { fio, disk: disk.into(), stop };
        load.await_progress();
        load
    }

    /// Waits for more reads and more writes than a queue holds, so that some must be new.
    #[track_caller]
    pub fn await_progress(&mut self) {
        let counts = || {
            let stat: Vec<u64> = attribute(&self.disk, "stat")
                .split_whitespace()
                .map(|n| n.parse().unwrap())
                .collect();
            (stat[0], stat[4])
        };
        let before = counts();
        until("fio makes progress", || {
            !self.fio.is_running() || counts().0 > before.0 + 64 && counts().1 > before.1 + 64
        });
        if !self.fio.is_running() {
            panic!(
                "fio ended early:\n{}",
                std::mem::replace(&mut self.fio, Background::start("true")).wait()
            );
        }
    }

    /// Checks that I/O still flows, and that none failed.
    #[track_caller]
    pub fn finish(mut self) {
        self.await_progress();
        std::fs::write(self.stop.path().join("now"), "").unwrap();
        shell::assert_has(&self.fio.wait(), "err= 0");
    }
}

/// The block and character devices of the guest's emulated NVMe drive with this serial.
pub fn drive(serial: &str) -> (String, String) {
    let find = || {
        // From QEMU 10 a drive may have several controllers, so its subsystem owns the devices.
        let owners = ["/sys/class/nvme", "/sys/class/nvme-subsystem"].into_iter().flat_map(entries);
        let owned = owners.filter(|own| read(own.join("serial")) == serial).flat_map(entries);
        let generic = owned.map(|own| name(&own)).find(|own| own.starts_with("ng"))?;
        Some((format!("/dev/nvme{}", &generic[2..]), format!("/dev/{generic}")))
            .filter(|(_, node)| Path::new(node).exists())
    };
    sh!("modprobe nvme");
    until(&format!("the drive {serial} appears"), || find().is_some());
    find().unwrap()
}
