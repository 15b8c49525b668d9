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
    let (cdw10, cdw11, [cdw12, cdw13]) = (slba as u32, (slba >> 32) as u32, more);
    let (opcode, nsid) = (opcode.0, device.nsid);
    Op::Nvme(Passthru { opcode, nsid, cdw10, cdw11, cdw12, cdw13, ..Passthru::default() }, data)
}

/// As much of a transfer as the device takes at once.
#[inline(always)]
pub fn transfer(
    device: &Passthrough,
    work: &mut Work,
    port: &mut impl Port,
    (opcode, fua): (Opcode, bool),
    data: Span,
    offset: u64,
) {
    let shift = port.geometry().block_shift;
    work.chunk = data.length.min(device.max_bytes);
    let dword = BlockDword12::new().with_nlb_0based(((work.chunk >> shift) - 1) as u16);
    let more = [dword.with_fua(fua).into(), 0];
    port.submit(command(device, opcode, offset >> shift, more, data.part(0, work.chunk)));
}
