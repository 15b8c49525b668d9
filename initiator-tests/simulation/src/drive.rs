//! The simulated disk as an NVMe drive, whose commands a reset hands back.

use controller::io::Extent;
use engine::{Passthrough, Span};
use nvme::nvm::{BlockDword12, DsmRange, Opcode};
use nvme_sys::Passthru;
use zerocopy::FromBytes;

use crate::disk::BLOCK;
use crate::world::World;

pub const DRIVE: Passthrough = Passthrough { nsid: 7, max_bytes: 16 << 10, writes_zeroes: true };
/// As Linux reports a command that it took back, that its queue's deletion aborted, that met a
/// disabled queue, a controller that is not ready, and no live controller.
const HANDED_BACK: [i32; 5] = [-libc::EINTR, 0x008, -libc::EIO, 0x370, -libc::EINVAL];

pub fn fills(command: &Passthru) -> bool {
    Opcode(command.opcode) == Opcode::READ
}

fn extent(slba: u64, blocks: u32) -> Extent {
    Extent { offset: slba * BLOCK as u64, bytes: u64::from(blocks) * BLOCK as u64 }
}

impl World {
    /// Returns what the ring would. For a Flush, `covers` is the newest write that it covers.
    pub fn serve_drive(&mut self, n: usize, command: Passthru, data: Span, covers: u64) -> i32 {
        assert!(command.nsid == DRIVE.nsid && data.length <= DRIVE.max_bytes);
        let reset = self.fault(12).then(|| self.rng.usize(..HANDED_BACK.len()));
        self.resets += u64::from(reset.is_some());
        // The first two may have been carried out.
        let done = reset.is_none_or(|how| how < 2 && self.rng.bool());
        let status =
            if done { self.carry_out(n, command, data, covers, reset.is_some()) } else { 0 };
        reset.map_or(status, |how| HANDED_BACK[how])
    }

    fn carry_out(
        &mut self,
        n: usize,
        command: Passthru,
        data: Span,
        covers: u64,
        unheard: bool,
    ) -> i32 {
        let (dword, fails) = (BlockDword12::from(command.cdw12), self.fault(60) && !unheard);
        let slba = u64::from(command.cdw11) << 32 | u64::from(command.cdw10);
        let blocks = || extent(slba, u32::from(dword.nlb_0based()) + 1);
        let (node, disk) = (&self.nodes[n], &mut self.disk);
        let mut zero =
            |own: Extent| disk.write(own.offset, &vec![0; own.bytes as usize], false, false);
        match Opcode(command.opcode) {
            Opcode::FLUSH if unheard => {}
            Opcode::FLUSH => return if disk.sync(n, covers, fails) { 0 } else { 0x280 },
            Opcode::READ if fails => return 0x281,
            _ if fails => return 0x280,
            Opcode::READ => node.memory.write(data.offset, &disk.read(blocks())),
            // Sent again, a Compare and Write would look like a lost update.
            Opcode::WRITE if unheard && slba == crate::disk::COUNTER => {}
            Opcode::WRITE => {
                assert_eq!(u64::from(data.length), blocks().bytes);
                disk.write(
                    blocks().offset,
                    &node.bytes(data),
                    dword.fua(),
                    !data.offset.is_multiple_of(8192),
                );
            }
            Opcode::WRITE_ZEROES => zero(blocks()),
            Opcode::DATASET_MANAGEMENT => {
                let list = node.bytes(data);
                let ranges =
                    <[DsmRange]>::ref_from_prefix_with_elems(&list, command.cdw10 as usize + 1);
                ranges
                    .unwrap()
                    .0
                    .iter()
                    .for_each(|own| zero(extent(own.slba.get(), own.nlb.get())));
            }
            opcode => panic!("the drive got {opcode:?}"),
        }
        0
    }
}
