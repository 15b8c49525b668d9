//! What the kernel says of a block device. What cannot be read is an error, and never a default.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use controller::Geometry;
use controller::limits::MAX_TRANSFER_BYTES;
use rustix::fs::{major, makedev, minor};

const SECTOR_BYTES: u64 = 512;
const PAGE_BYTES: u64 = 4096;

/// A disk or a partition.
pub struct Disk {
    own: PathBuf,
    whole: PathBuf,
}

/// `None` if this kind of disk has no such attribute.
fn text(folder: &Path, name: &str) -> io::Result<Option<String>> {
    match std::fs::read(folder.join(name)) {
        Ok(bytes) => {
            let text = String::from_utf8(bytes).unwrap_or_default();
            Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
        }
        Err(error) => match error.raw_os_error() {
            // SCSI and virtio disks have these for a name that they lack.
            Some(libc::ENXIO | libc::EINVAL | libc::EOPNOTSUPP) => Ok(None),
            // A disk that has gone has no folder either.
            Some(libc::ENOENT) => folder.metadata().map(|_| None),
            _ => Err(error),
        },
    }
}

fn number(folder: &Path, name: &str) -> io::Result<u64> {
    text(folder, name)?.and_then(|text| text.parse().ok()).ok_or_else(|| unsaid(folder, name))
}

fn unsaid(folder: &Path, name: &str) -> io::Error {
    io::Error::other(format!("{} gives no number", folder.join(name).display()))
}

/// The bytes of a namespace's blocks, and those of their metadata if the kernel tells.
#[derive(PartialEq, Eq)]
pub struct Format(u32, Option<String>);

impl Disk {
    pub fn of_block(device: u64) -> io::Result<Self> {
        Self::at(format!("/sys/dev/block/{}:{}", major(device), minor(device)).as_ref())
    }

    pub fn of_open(file: &File) -> io::Result<Self> {
        Self::of_block(file.metadata()?.rdev())
    }

    /// The block device of the namespace that a `/dev/ngXnY` reaches. `None` for any other device.
    pub fn of_generic(device: u64) -> io::Result<Option<Self>> {
        let link = format!("/sys/dev/char/{}:{}", major(device), minor(device));
        let twin = twin(&std::fs::canonicalize(link)?, "ng", "nvme")?;
        twin.map(|own| Self::at(&own)).transpose()
    }

    fn at(link: &Path) -> io::Result<Self> {
        let own = link.canonicalize()?;
        let is_partition = own.join("partition").try_exists()?;
        let whole = own.parent().filter(|_| is_partition).unwrap_or(&own).into();
        Ok(Self { own, whole })
    }

    pub fn node(&self) -> PathBuf {
        node(&self.own)
    }

    /// Its `/dev/ngXnY`, if it is a whole NVMe namespace.
    pub fn generic_node(&self) -> io::Result<Option<PathBuf>> {
        Ok(twin(&self.own, "nvme", "ng")?.map(|generic| node(&generic)))
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(number(&self.own, "size")? * SECTOR_BYTES)
    }

    pub fn start(&self) -> io::Result<u64> {
        Ok(if self.own == self.whole { 0 } else { number(&self.own, "start")? * SECTOR_BYTES })
    }

    pub fn is_read_only(&self) -> io::Result<bool> {
        Ok(number(&self.own, "ro")? != 0)
    }

    /// The disk's place among all that the kernel has had.
    pub fn sequence(&self) -> io::Result<u64> {
        number(&self.whole, "diskseq")
    }

    /// A SCSI disk or an NVMe controller that the kernel has given up on keeps its node.
    pub fn is_offline(&self) -> io::Result<bool> {
        let given_up = ["offline", "transport-offline", "dead", "deleting", "cancel", "deleted"];
        let state = text(&self.whole, "device/state")?;
        Ok(state.is_some_and(|state| given_up.iter().any(|word| state.starts_with(word))))
    }

    pub fn is_zoned(&self) -> io::Result<bool> {
        Ok(text(&self.whole, "queue/zoned")?.is_some_and(|model| model == "host-managed"))
    }

    pub fn whole_number(&self) -> io::Result<u64> {
        let parse = |numbers: String| {
            let (major, minor) = numbers.split_once(':')?;
            Some(makedev(major.parse().ok()?, minor.parse().ok()?))
        };
        text(&self.whole, "dev")?.and_then(parse).ok_or_else(|| unsaid(&self.whole, "dev"))
    }

    /// A loop device's file, and where in that it starts.
    pub fn loop_file(&self) -> io::Result<Option<(PathBuf, u64)>> {
        let Some(file) = text(&self.whole, "loop/backing_file")? else { return Ok(None) };
        Ok(Some((file.into(), number(&self.whole, "loop/offset")?)))
    }

    pub fn limit(&self, name: &str) -> io::Result<u64> {
        number(&self.whole.join("queue"), name)
    }

    /// The largest power of two that is one request under this limit, and at least a block.
    pub fn most_bytes(&self, limit_kb: &str, block_shift: u8) -> io::Result<u32> {
        // The pool's pages need not be adjacent, so each may take a segment.
        let segments = self.limit("max_segments")?.saturating_sub(1).max(1);
        let most = (self.limit(limit_kb)? << 10).min(segments * PAGE_BYTES);
        Ok(1 << most.clamp(PAGE_BYTES, MAX_TRANSFER_BYTES.into()).ilog2().max(block_shift.into()))
    }

    /// Only an NVMe controller's own disks are believed. Those above them, as with multipath or
    /// device-mapper, can say that they are polled without being so.
    pub fn has_poll_queues(&self) -> io::Result<bool> {
        let is_nvme = |path: &Path| {
            path.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(b"nvme"))
        };
        let nvme_in = |folder: &Path| -> io::Result<Vec<PathBuf>> {
            let all = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
            all.filter(|own| own.as_deref().map_or(true, is_nvme)).collect()
        };
        let Some(owner) = self.whole.parent().filter(|_| is_nvme(&self.whole)) else {
            return Ok(false);
        };
        for controller in nvme_in(owner)?.into_iter().chain([owner.into()]) {
            if text(&controller, "transport")?.is_some_and(|own| own == "pcie")
                && let Some(disk) = nvme_in(&controller)?.first()
            {
                return Ok(number(disk, "queue/io_poll")? == 1);
            }
        }
        Ok(false)
    }

    /// Whether the kernel takes a buffer of metadata with a command.
    pub fn takes_metadata(&self) -> io::Result<bool> {
        Ok(text(&self.whole, "integrity/format")?.is_some_and(|format| format != "none"))
    }

    /// `None` unless it is on an NVMe namespace.
    pub fn format(&self) -> io::Result<Option<Format>> {
        let Some(_) = text(&self.whole, "nsid")? else { return Ok(None) };
        Ok(Some(Format(self.block_size()?, text(&self.whole, "metadata_bytes")?)))
    }

    /// The WWID, or the most lasting name that the device has.
    pub fn identity(&self) -> io::Result<String> {
        let names =
            ["wwid", "device/wwid", "dm/uuid", "md/uuid", "serial", "loop/backing_file", "dm/name"];
        let name = names.into_iter().find_map(|name| text(&self.whole, name).transpose());
        let name = name.transpose()?.unwrap_or_else(|| self.node().display().to_string());
        Ok(match self.start()? {
            0 => name,
            start => format!("{name} from byte {start}"),
        })
    }

    pub fn block_size(&self) -> io::Result<u32> {
        Ok(self.limit("logical_block_size")?.max(SECTOR_BYTES) as u32)
    }

    /// With blocks no smaller than its own.
    pub fn geometry(&self, block_size: u32) -> io::Result<Geometry> {
        let block_size = u64::from(block_size.max(self.block_size()?));
        // Without a preference, the largest request that the device takes whole is the best.
        let optimal = match self.limit("optimal_io_size")? {
            0 => self.limit("max_sectors_kb")? << 10,
            bytes => bytes,
        };
        Ok(Geometry {
            blocks: self.bytes()? / block_size,
            block_shift: block_size.ilog2() as u8,
            physical_bytes: self.limit("physical_block_size")?.max(block_size) as u32,
            optimal_io_bytes: optimal.min(1 << 20) as u32,
            discard_bytes: match self.limit("discard_max_bytes")? {
                0 => 0,
                _ => self.limit("discard_granularity")?.max(block_size) as u32,
            },
            deallocated_reads_zero: false,
            write_cache: text(&self.whole, "queue/write_cache")?
                .is_none_or(|mode| mode == "write back"),
            zoned: None,
        })
    }

    /// Who is using the device or one of its partitions, as far as can be seen.
    pub fn user(&self) -> Option<String> {
        let parts = std::fs::read_dir(&self.own).ok()?.flatten().map(|entry| entry.path());
        let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        parts.filter(|part| part.join("partition").exists()).chain([self.own.clone()]).find_map(
            |part| {
                let device = text(&part, "dev").ok()??;
                let mut lines = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
                let mount = lines.find(|fields| fields.len() > 4 && fields[2] == device);
                let holder = || std::fs::read_dir(part.join("holders")).ok()?.flatten().next();
                (mount.map(|fields| format!("is mounted on {}", fields[4])))
                    .or_else(|| Some(format!("is held by {}", holder()?.file_name().display())))
            },
        )
    }
}

fn node(folder: &Path) -> PathBuf {
    Path::new("/dev").join(folder.file_name().unwrap_or_default())
}

/// The other device of an NVMe namespace: `ng1n2` for `nvme1n2`, or the reverse. The two share a
/// folder and their last number. The first can differ on a drive with several controllers.
fn twin(own: &Path, own_prefix: &str, prefix: &str) -> io::Result<Option<PathBuf>> {
    let instance = |path: &Path, prefix: &str| {
        let (owner, instance) =
            path.file_name()?.to_str()?.strip_prefix(prefix)?.split_once('n')?;
        owner.parse::<u32>().and(instance.parse::<u32>()).ok()
    };
    let Some((wanted, folder)) = instance(own, own_prefix).zip(own.parent()) else {
        return Ok(None);
    };
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if instance(&path, prefix) == Some(wanted) {
            return Ok(Some(path));
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ATTRIBUTES: [(&str, &str); 16] = [
        ("sda1/partition", "1"),
        ("sda1/size", "4096"),
        ("sda1/start", "2048"),
        ("sda1/ro", "0"),
        ("dev", "8:0"),
        ("diskseq", "9"),
        ("device/state", "running"),
        ("device/wwid", "naa.5"),
        ("queue/zoned", "none"),
        ("queue/logical_block_size", "4096"),
        ("queue/physical_block_size", "4096"),
        ("queue/optimal_io_size", "0"),
        ("queue/max_sectors_kb", "128"),
        ("queue/discard_max_bytes", "65536"),
        ("queue/discard_granularity", "8192"),
        ("queue/write_cache", "write through"),
    ];

    fn partition() -> (tempfile::TempDir, Disk) {
        let folder = tempfile::tempdir().unwrap();
        for (name, value) in ATTRIBUTES {
            let file = folder.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("{value}\n")).unwrap();
        }
        let disk = Disk::at(&folder.path().join("sda1")).unwrap();
        (folder, disk)
    }

    fn read_all(disk: &Disk) -> io::Result<(String, u64)> {
        let _ = (disk.is_read_only()?, disk.sequence()?, disk.whole_number()?);
        let _ = (disk.is_offline()?, disk.is_zoned()?, disk.loop_file()?);
        Ok((disk.identity()?, disk.geometry(512)?.blocks))
    }

    #[test]
    fn an_attribute_that_cannot_be_read_is_an_error() {
        assert_eq!(read_all(&partition().1).unwrap(), ("naa.5 from byte 1048576".into(), 512));
        for (name, _) in &ATTRIBUTES[1..] {
            let (folder, disk) = partition();
            std::fs::remove_file(folder.path().join(name)).unwrap();
            std::fs::create_dir(folder.path().join(name)).unwrap();
            assert_eq!(read_all(&disk).unwrap_err().kind(), io::ErrorKind::IsADirectory, "{name}");
        }
    }

    #[test]
    fn a_disk_that_has_gone_has_no_size_and_no_other_name() {
        let (folder, disk) = partition();
        std::fs::write(folder.path().join("sda1/size"), "").unwrap();
        assert!(disk.bytes().unwrap_err().to_string().ends_with("sda1/size gives no number"));
        let whole = Disk::at(folder.path()).unwrap();
        drop(folder);
        for error in [disk.bytes().unwrap_err(), whole.identity().unwrap_err()] {
            assert_eq!(error.kind(), io::ErrorKind::NotFound);
        }
    }

    #[test]
    fn a_namespaces_two_devices_are_paired_whatever_their_first_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        for name in ["nvme1", "nvme0c1n2", "nvme0n2", "nvme0n12", "ng1n2", "ng1n12"] {
            std::fs::create_dir(at(name)).unwrap();
        }
        assert_eq!(twin(&at("ng1n2"), "ng", "nvme").unwrap(), Some(at("nvme0n2")));
        assert_eq!(twin(&at("nvme0n12"), "nvme", "ng").unwrap(), Some(at("ng1n12")));
        assert_eq!(twin(&at("nvme0n2p1"), "nvme", "ng").unwrap(), None);
    }
}
