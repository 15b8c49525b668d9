//! The Linux kernel's NVMe passthrough interface.
