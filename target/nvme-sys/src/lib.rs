//! The Linux kernel's NVMe passthrough interface, `linux/nvme_ioctl.h`.
//!
//! A test compiles the system's header and compares every offset and number with these.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// `struct nvme_uring_cmd`; `struct nvme_passthru_cmd` is the same, with `result` as its last field.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, zerocopy::IntoBytes, zerocopy::Immutable)]
pub struct Passthru {
    pub opcode: u8,
    pub flags: u8,
    pub rsvd1: u16,
    pub nsid: u32,
    pub cdw2: u32,
    pub cdw3: u32,
    pub metadata: u64,
    pub addr: u64,
    pub metadata_len: u32,
    pub data_len: u32,
    pub cdw10: u32,
    pub cdw11: u32,
    pub cdw12: u32,
    pub cdw13: u32,
    pub cdw14: u32,
    pub cdw15: u32,
    pub timeout_ms: u32,
    pub result: u32,
}

pub const NVME_IOCTL_ID: u32 = libc::_IO(b'N' as u32, 0x40) as u32;
pub const NVME_IOCTL_ADMIN_CMD: u32 = libc::_IOWR::<Passthru>(b'N' as u32, 0x41) as u32;
pub const NVME_IOCTL_IO_CMD: u32 = libc::_IOWR::<Passthru>(b'N' as u32, 0x43) as u32;
pub const NVME_URING_CMD_IO: u32 = libc::_IOWR::<Passthru>(b'N' as u32, 0x80) as u32;
/// From `linux/fs.h`.
pub const BLKDISCARD: u32 = libc::_IO(0x12, 119) as u32;

/// The ID of the namespace behind an NVMe device node.
pub fn namespace_id(device: BorrowedFd) -> io::Result<u32> {
    // SAFETY: the request takes no argument.
    let id = unsafe { libc::ioctl(device.as_raw_fd(), NVME_IOCTL_ID as _) };
    id.try_into().map_err(|_| io::Error::last_os_error())
}

/// Identify, for a data structure and a command set.
pub fn identify(device: BorrowedFd, nsid: u32, cns: u8, csi: u8) -> io::Result<[u8; 4096]> {
    let (cdw10, cdw11) = (cns.into(), u32::from(csi) << 24);
    read(device, Passthru { opcode: 0x06, nsid, cdw10, cdw11, ..Passthru::default() })
}

/// The controller's SMART log page. It leaves any asynchronous event for the kernel's driver.
pub fn smart_log(device: BorrowedFd) -> io::Result<[u8; 512]> {
    let cdw10 = (512 / 4 - 1) << 16 | 1 << 15 | 0x02;
    read(device, Passthru { opcode: 0x02, nsid: u32::MAX, cdw10, ..Passthru::default() })
}

/// `command` must transfer `N` bytes from the device.
fn read<const N: usize>(device: BorrowedFd, mut command: Passthru) -> io::Result<[u8; N]> {
    let mut data = [0; N];
    (command.addr, command.data_len) = (data.as_mut_ptr() as u64, N as u32);
    // SAFETY: the kernel writes the command's result and at most `data_len` bytes at `addr`.
    match unsafe { libc::ioctl(device.as_raw_fd(), NVME_IOCTL_ADMIN_CMD as _, &raw mut command) } {
        0 => Ok(data),
        status @ 1.. => {
            Err(io::Error::other(format!("the device answered with status {status:#x}")))
        }
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether the kernel lets this process send an I/O command. It decides that before it maps the
/// command's buffer, so with one that cannot be mapped, nothing reaches the device.
pub fn may_send(device: BorrowedFd, nsid: u32, opcode: u8) -> io::Result<bool> {
    const KERNEL_PAGE: u64 = !0xfff;
    // Were it sent all the same, it would name no block and deallocate nothing.
    let (cdw10, cdw11, addr, data_len) = (0, 1 << 31, KERNEL_PAGE, 512);
    let mut command = Passthru { opcode, nsid, cdw10, cdw11, addr, data_len, ..<_>::default() };
    // SAFETY: the kernel writes only the command's result, since `addr` is not this process's.
    let result =
        unsafe { libc::ioctl(device.as_raw_fd(), NVME_IOCTL_IO_CMD as _, &raw mut command) };
    let error = io::Error::last_os_error();
    match error.raw_os_error().filter(|_| result < 0) {
        None | Some(libc::EFAULT | libc::EINVAL) => Ok(true),
        Some(libc::EACCES) => Ok(false),
        Some(_) => Err(error),
    }
}

/// Discards a range of any block device, and waits for it.
pub fn discard(device: BorrowedFd, offset: u64, bytes: u64) -> io::Result<()> {
    let range = [offset, bytes];
    // SAFETY: the kernel only reads the two numbers.
    match unsafe { libc::ioctl(device.as_raw_fd(), BLKDISCARD as _, range.as_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
