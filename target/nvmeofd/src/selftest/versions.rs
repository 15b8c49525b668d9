//! What a bug report must say of the software and of a device.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;

#[derive(Serialize)]
pub struct Software {
    pub program_version: &'static str,
    pub kernel: String,
    pub architecture: String,
    pub distribution: Option<String>,
    /// The files of rdma-core that are loaded. Their names have its version.
    pub libraries: BTreeSet<String>,
}

impl Software {
    pub fn this() -> Self {
        let uname = rustix::system::uname();
        let release = text("/etc/os-release").unwrap_or_default();
        let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let maps = text("/proc/self/maps").unwrap_or_default();
        let files = maps.lines().filter_map(|line| line.rsplit('/').next());
        let ours = |file: &&str| file.starts_with("libibverbs.") || file.starts_with("librdmacm.");
        Self {
            program_version: env!("CARGO_PKG_VERSION"),
            kernel: uname.release().to_string_lossy().into(),
            architecture: uname.machine().to_string_lossy().into(),
            distribution: name.map(|name| name.trim_matches('"').into()),
            libraries: files.filter(ours).map(Into::into).collect(),
        }
    }
}

/// A device in software has only a name.
#[derive(Serialize)]
pub struct Device {
    pub name: String,
    pub driver: Option<String>,
    pub pci_id: Option<String>,
    pub board: Option<String>,
    pub firmware: Option<String>,
}

impl Device {
    pub fn named(name: &str) -> Self {
        let folder = Path::new("/sys/class/infiniband").join(name);
        let event = text(folder.join("device/uevent")).unwrap_or_default();
        let value = |key| event.lines().find_map(|line| line.strip_prefix(key)).map(Into::into);
        Self {
            name: name.into(),
            driver: value("DRIVER="),
            pci_id: value("PCI_ID="),
            board: text(folder.join("board_id")),
            firmware: text(folder.join("fw_ver")),
        }
    }
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
