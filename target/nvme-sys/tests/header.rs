use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use nvme_sys::*;

#[test]
fn every_offset_and_number_matches_the_system_header() {
    let mut source = String::from(
        "#include <stddef.h>\n#include <linux/ioctl.h>\n#include <linux/fs.h>\n#include <linux/nvme_ioctl.h>\n",
    );
    let mut expect =
        |c: &str, ours: usize| source += &format!("_Static_assert({c} == {ours}u, \"{c}\");\n");
    macro_rules! fields {
        ($($field:ident)*) => {$(
            for name in ["nvme_uring_cmd", "nvme_passthru_cmd"] {
                expect(&format!("offsetof(struct {name}, {})", stringify!($field)), offset_of!(Passthru, $field));
            }
        )*};
    }
    fields!(opcode flags nsid cdw2 cdw3 metadata addr metadata_len data_len);
    fields!(cdw10 cdw11 cdw12 cdw13 cdw14 cdw15 timeout_ms);
    expect("sizeof(struct nvme_uring_cmd)", size_of::<Passthru>());
    expect("NVME_IOCTL_ID", NVME_IOCTL_ID as usize);
    expect("NVME_IOCTL_ADMIN_CMD", NVME_IOCTL_ADMIN_CMD as usize);
    expect("NVME_IOCTL_IO_CMD", NVME_IOCTL_IO_CMD as usize);
    expect("NVME_URING_CMD_IO", NVME_URING_CMD_IO as usize);
    expect("BLKDISCARD", BLKDISCARD as usize);

    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
