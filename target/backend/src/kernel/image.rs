//! Tells another format's image from a raw one.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// Holds the size at which a file was last served, and so outlasts the state folder.
const RAW_MARK: &str = "user.nvmeofd.raw";

/// Where each format has its signature, and its name in `qemu-img`. LUKS is left out, since a
/// host's encrypted disk looks the same.
const SIGNATURES: [(usize, &[u8], &str); 13] = [
    (0, b"QFI\xfb\0\0\0\x01", "qcow"),
    (0, b"QFI\xfb", "qcow2"),
    (0, b"QED\0", "qed"),
    (0, b"KDMV", "vmdk"),
    (0, b"COWD", "vmdk"),
    (0, b"# Disk DescriptorFile", "vmdk"),
    (64, b"\x7f\x10\xda\xbe", "vdi"),
    (0, b"vhdxfile", "vhdx"),
    (0, b"conectix", "vpc"),
    (0, b"WithoutFreeSpace", "parallels"),
    (0, b"WithouFreSpacExt", "parallels"),
    (0, b"Bochs Virtual HD Image", "bochs"),
    (0, b"#!/bin/sh\n#V2.0 Format", "cloop"),
];

/// The format that a store of this size seems to have, unless it was served as raw before.
pub fn format(file: &File, bytes: u64) -> Option<&'static str> {
    // Reading ahead would leave pages in the cache, which slow every direct write.
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::Random);
    let (mut head, mut tail) = ([0; 512], [0; 512]);
    file.read_at(&mut head, 0).ok()?;
    let found = SIGNATURES.iter().find(|(at, magic, _)| head[*at..].starts_with(magic));
    let name = found.map(|(.., name)| *name).or_else(|| {
        file.read_exact_at(&mut tail, bytes.checked_sub(512)?).ok()?;
        tail.starts_with(b"koly\0\0\0\x04").then_some("dmg")
    });
    name.filter(|_| !is_marked(file, bytes))
}

fn is_marked(file: &File, bytes: u64) -> bool {
    let mut value = [0; 20];
    let length = rustix::fs::fgetxattr(file, RAW_MARK, &mut value[..]);
    length.is_ok_and(|length| value[..length] == *bytes.to_string().as_bytes())
}

/// Where the file cannot take the mark, the state folder still knows.
pub fn mark_as_raw(file: &File, bytes: u64) {
    let writable =
        rustix::fs::fcntl_getfl(file).is_ok_and(|f| f.contains(rustix::fs::OFlags::RDWR));
    if writable && !is_marked(file, bytes) {
        let (value, flags) = (bytes.to_string(), rustix::fs::XattrFlags::empty());
        let _ = rustix::fs::fsetxattr(file, RAW_MARK, value.as_bytes(), flags);
    }
}
