//! Commands of the Zoned Namespace command set.

use controller::io::Kind;
use memory::Span;
use nvme::nvm::{Opcode, ZoneDword13};

use super::command::{command, transfer};
use crate::channel::Step;
use crate::operation::Port;
use crate::store::Passthrough;
use crate::work::Work;

/// The size of a zone report's header, and of each descriptor.
const ENTRY_BYTES: u32 = 64;
const DESCRIPTOR_ZSLBA: u32 = 16;

pub fn start(device: &Passthrough, work: &mut Work, port: &mut impl Port) -> Step {
    let (slba, asked) = (work.command.slba(), ZoneDword13::from(work.command.cdw13.get()));
    let dword13 = ZoneDword13::new().with_action(asked.action());
    match work.io.kind {
        Kind::ZoneAppend => {
            let offset = slba << port.geometry().block_shift;
            transfer(device, work, port, (Opcode::ZONE_APPEND, false), work.data, offset);
        }
        Kind::ZoneSend => {
            let more = [0, dword13.with_specific(asked.specific() & 1).into()];
            port.submit(command(device, Opcode::ZONE_MANAGEMENT_SEND, slba, more, Span::default()));
        }
        _ => {
            let (first, piece) = (work.progress == 0, report_piece(device, work));
            if first {
                port.buffers().bytes_mut(work.data).fill(0);
            }
            // A device need not write the part that it has no zones for.
            port.buffers().bytes_mut(piece).fill(0);
            let partial = asked.partial() || !first;
            let dword13 = dword13.with_specific(asked.specific()).with_partial(partial);
            let slba = if first { slba } else { work.result };
            let more = [piece.length / 4 - 1, dword13.into()];
            port.submit(command(device, Opcode::ZONE_MANAGEMENT_RECEIVE, slba, more, piece));
        }
    }
    Step::Pending
}

/// A report is gathered in pieces, since it may be larger than the device's transfers.
fn report_piece(device: &Passthrough, work: &Work) -> Span {
    let wanted = work.data.length.next_multiple_of(ENTRY_BYTES) - work.progress as u32;
    let header = if work.progress == 0 { 0 } else { ENTRY_BYTES };
    work.scratch((wanted + header).min(device.max_bytes).into())
}

pub fn done(device: &Passthrough, work: &mut Work, port: &mut impl Port, result: u64) -> Step {
    if work.io.kind != Kind::ZoneReceive {
        work.result = result;
        return Step::Done;
    }
    let (piece, geometry, buffers) = (report_piece(device, work), port.geometry(), port.buffers());
    let number = |at| u64::from_le_bytes(buffers.read(piece.offset + at));
    let room = piece.length / ENTRY_BYTES - 1;
    let zones = number(0).min(room.into()) as u32;
    let zone_blocks = geometry.zoned.map_or(0, |zoned| zoned.zone_blocks);
    let next = number(zones * ENTRY_BYTES + DESCRIPTOR_ZSLBA).saturating_add(zone_blocks);

    let (first, rest) = (work.progress == 0, work.rest_of_data());
    let skip = if first { 0 } else { ENTRY_BYTES };
    let bytes = ((zones + 1) * ENTRY_BYTES - skip).min(rest.length);
    buffers.copy(piece.part(skip, bytes), rest.offset);
    work.progress += u64::from(bytes);
    if !first && ZoneDword13::from(work.command.cdw13.get()).partial() {
        let listed = work.progress / u64::from(ENTRY_BYTES) - 1;
        buffers.write(work.data.offset, &listed.to_le_bytes());
    }
    let more = zones == room && bytes < rest.length && next < geometry.blocks;
    // Until the end, `result` is where the next piece starts.
    work.result = if more { next } else { 0 };
    if more { Step::Continue } else { Step::Done }
}
