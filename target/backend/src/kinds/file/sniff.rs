//! Tells which block size an image's contents were made for.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// `None` if the contents do not say.
pub fn block_size(file: &File) -> Option<u32> {
    let mut head = [0; 8192];
    file.read_at(&mut head, 0).ok()?;
    needs_512(&head).map(|small| if small { 512 } else { 4096 })
}

fn needs_512(head: &[u8; 8192]) -> Option<bool> {
    let has = |at: usize, magic: &[u8]| head[at..].starts_with(magic);
    let boot_sector = has(3, b"NTFS") || has(54, b"FAT") || has(82, b"FAT32");
    if has(512, b"EFI PART") || has(4096, b"EFI PART") {
        Some(has(512, b"EFI PART"))
    } else if has(0, b"XFSB") {
        Some(u16::from_be_bytes([head[102], head[103]]) < 4096)
    } else if has(1080, &[0x53, 0xef]) {
        // ext2, ext3 and ext4 give their block size as a shift of 1024.
        Some(head[1048] < 2)
    } else if boot_sector {
        Some(u16::from_le_bytes([head[11], head[12]]) < 4096)
    } else if has(3, b"EXFAT") {
        Some(head[108] < 12)
    } else {
        // A master boot record does not name its unit, and nearly all count in 512 bytes.
        has(510, &[0x55, 0xaa]).then_some(true)
    }
}
