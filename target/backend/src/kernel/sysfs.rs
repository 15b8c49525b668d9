//! What the kernel says of a block device.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use controller::Geometry;
use rustix::fs::{major, makedev, minor};

const SECTOR_BYTES: u64 = 512;

/// A disk or a partition.
pub struct Disk {
    own: PathBuf,
    whole: PathBuf,
}

fn text(folder: &Path, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(folder.join(name)).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(folder: &Path, name: &str) -> u64 {
    text(folder, name).and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl Disk {
    pub fn of_block(device: u64) -> io::Result<Self> {
        Self::at(format!("/sys/dev/block/{}:{}", major(device), minor(device)).as_ref())
    }

    pub fn of_open(file: &File) -> io::Result<Self> {
        Self::of_block(file.metadata()?.rdev())
    }

    /// The block device of the namespace that a `/dev/ngXnY` reaches.
    pub fn of_generic(device: u64) -> Option<Self> {
        let own =
            std::fs::canonicalize(format!("/sys/dev/char/{}:{}", major(device), minor(device)))
                .ok()?;
        let name = own.file_name()?.to_str()?.strip_prefix("ng")?;
        Self::at(format!("/sys/class/block/nvme{name}").as_ref()).ok()
    }

    fn at(link: &Path) -> io::Result<Self> {
        let own = link.canonicalize()?;
        let whole = own.parent().filter(|_| own.join("partition").exists()).unwrap_or(&own).into();
        Ok(Self { own, whole })
    }

    pub fn node(&self) -> PathBuf {
        Path::new("/dev").join(self.own.file_name().unwrap_or_default())
    }

    pub fn bytes(&self) -> u64 {
        number(&self.own, "size") * SECTOR_BYTES
    }

    pub fn start(&self) -> u64 {
        number(&self.own, "start") * SECTOR_BYTES
    }

    pub fn is_read_only(&self) -> bool {
        number(&self.own, "ro") != 0
    }

    /// The disk's place among all that the kernel has had, or 0 if it cannot be read.
    pub fn sequence(&self) -> u64 {
        number(&self.whole, "diskseq")
    }

    /// A SCSI disk or an NVMe controller that the kernel has given up on keeps its node.
    pub fn is_offline(&self) -> bool {
        let given_up = ["offline", "transport-offline", "dead", "deleting", "cancel", "deleted"];
        text(&self.whole, "device/state")
            .is_some_and(|state| given_up.iter().any(|word| state.starts_with(word)))
    }

    pub fn is_zoned(&self) -> bool {
        text(&self.whole, "queue/zoned").is_some_and(|model| model == "host-managed")
    }

    pub fn whole_number(&self) -> u64 {
        let numbers = text(&self.whole, "dev").unwrap_or_default();
        let (major, minor) = numbers.split_once(':').unwrap_or_default();
        makedev(major.parse().unwrap_or(0), minor.parse().unwrap_or(0))
    }

    pub fn loop_file(&self) -> Option<PathBuf> {
        text(&self.whole, "loop/backing_file").map(PathBuf::from)
    }

    pub fn loop_offset(&self) -> u64 {
        number(&self.whole, "loop/offset")
    }

    pub fn limit(&self, name: &str) -> u64 {
        number(&self.whole.join("queue"), name)
    }

    /// The WWID, or the most lasting name that the device has.
    pub fn identity(&self) -> String {
        let names =
            ["wwid", "device/wwid", "dm/uuid", "md/uuid", "serial", "loop/backing_file", "dm/name"];
        let name = names.into_iter().find_map(|name| text(&self.whole, name));
        let name = name.unwrap_or_else(|| self.node().display().to_string());
        match self.start() {
            0 => name,
            start => format!("{name} from byte {start}"),
        }
    }

    pub fn block_size(&self) -> u32 {
        self.limit("logical_block_size").max(SECTOR_BYTES) as u32
    }

    /// With blocks no smaller than its own.
    pub fn geometry(&self, block_size: u32) -> Geometry {
        let block_size = u64::from(block_size.max(self.block_size()));
        let discards = self.limit("discard_max_bytes") > 0;
        // Without a preference, the largest request that the device takes whole is the best.
        let optimal = Some(self.limit("optimal_io_size")).filter(|&bytes| bytes > 0);
        let optimal = optimal.unwrap_or(self.limit("max_sectors_kb") << 10).min(1 << 20);
        Geometry {
            blocks: self.bytes() / block_size,
            block_shift: block_size.ilog2() as u8,
            physical_bytes: self.limit("physical_block_size").max(block_size) as u32,
            optimal_io_bytes: optimal as u32,
            discard_bytes: if discards {
                self.limit("discard_granularity").max(block_size) as u32
            } else {
                0
            },
            deallocated_reads_zero: false,
            write_cache: text(&self.whole, "queue/write_cache")
                .is_none_or(|mode| mode == "write back"),
            zoned: None,
        }
    }

    /// Who is using the device or one of its partitions, as far as can be seen.
    pub fn user(&self) -> Option<String> {
        let parts = std::fs::read_dir(&self.own).ok()?.flatten().map(|entry| entry.path());
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        parts.filter(|part| part.join("partition").exists()).chain([self.own.clone()]).find_map(
            |part| {
                let device = text(&part, "dev")?;
                let mut lines = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
                let mount = lines.find(|fields| fields.len() > 4 && fields[2] == device);
                let holder = || std::fs::read_dir(part.join("holders")).ok()?.flatten().next();
                (mount.map(|fields| format!("is mounted on {}", fields[4])))
                    .or_else(|| Some(format!("is held by {}", holder()?.file_name().display())))
            },
        )
    }
}
