//! The device's entry in sysfs, where a target looks before it calls the libraries.

use std::ffi::{CStr, c_char};
use std::os::fd::IntoRawFd;

use rustix::fs::{Mode, OFlags};

use super::device::DEVICE_NAME;
use super::refuse;
use crate::plan::PLAN;

const DEVICES: &CStr = c"/sys/class/infiniband";

/// Takes the place of the C library's, so that no mount and thus no privilege is needed.
#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    // SAFETY: the caller's string.
    let path = unsafe { CStr::from_ptr(path) };
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let opened = if path == DEVICES {
        let devices = PLAN.report.with_file_name("infiniband");
        std::fs::create_dir_all(devices.join(DEVICE_NAME))
            .unwrap_or_else(|error| fail!("cannot make {}: {error}", devices.display()));
        rustix::fs::open(devices, flags, Mode::empty())
    } else {
        rustix::fs::open(path, flags, Mode::empty())
    };
    match opened {
        // SAFETY: the stream takes the descriptor over.
        Ok(folder) => unsafe { libc::fdopendir(folder.into_raw_fd()) },
        Err(error) => refuse(error.raw_os_error()),
    }
}
