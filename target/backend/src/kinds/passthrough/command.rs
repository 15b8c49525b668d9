//! Every command that a device gets is built here, from checked fields and its own namespace ID.
//! No host's command is passed on as it came.

use memory::Span;
use nvme::nvm::{BlockDword12, Opcode};
use nvme_sys::Passthru;

use crate::operation::{Op, Port};
use crate::store::Passthrough;
use crate::work::Work;

/// `more` is dwords 12 and 13.
#[inline(always)]
pub fn command(device: &Passthrough, opcode: Opcode, slba: u64, more: [u32; 2], data: Span) -> Op {
    Op::Nvme(bare(device, opcode, slba, more), data)
}

#[inline(always)]
fn bare(device: &Passthrough, opcode: Opcode, slba: u64, more: [u32; 2]) -> Passthru {
    let (cdw10, cdw11, [cdw12, cdw13]) = (slba as u32, (slba >> 32) as u32, more);
    let (opcode, nsid) = (opcode.0, device.nsid);
    Passthru { opcode, nsid, cdw10, cdw11, cdw12, cdw13, ..Passthru::default() }
}

/// A command on a run of blocks.
#[inline(always)]
pub fn blocks_command(
    device: &Passthrough,
    (opcode, fua): (Opcode, bool),
    slba: u64,
    blocks: u32,
) -> Passthru {
    let dword = BlockDword12::new().with_nlb_0based((blocks - 1) as u16).with_fua(fua);
    bare(device, opcode, slba, [dword.into(), 0])
}

/// As much of a transfer as the device takes at once.
#[inline(always)]
pub fn transfer(
    device: &Passthrough,
    work: &mut Work,
    port: &mut impl Port,
    how: (Opcode, bool),
    data: Span,
    offset: u64,
) {
    let shift = port.geometry().block_shift;
    work.chunk = data.length.min(device.max_bytes);
    let command = blocks_command(device, how, offset >> shift, work.chunk >> shift);
    port.submit(Op::Nvme(command, data.part(0, work.chunk)));
}
