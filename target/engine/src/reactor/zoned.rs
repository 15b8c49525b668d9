//! Commands of the Zoned Namespace command set, which only passthrough serves.

use controller::io::Kind;
use nvme::nvm::{Opcode, ZoneDword13};
use verbs::Span;

use super::state::Core;
use crate::{Medium, Platform};

/// The size of a zone report's header, and of each descriptor.
const ENTRY_BYTES: u32 = 64;
const DESCRIPTOR_ZSLBA: u32 = 16;

impl<P: Platform> Core<P> {
    pub(super) fn step_zoned(&mut self, r: u32, d: u32) {
        let (request, geometry) = (self.requests[r], self.disks[d].geometry);
        let (slba, asked) =
            (request.command.slba(), ZoneDword13::from(request.command.cdw13.get()));
        let dword13 = ZoneDword13::new().with_action(asked.action());
        match request.io.kind {
            Kind::ZoneAppend => {
                self.transfer(
                    r,
                    d,
                    Opcode::ZONE_APPEND,
                    request.data,
                    slba << geometry.block_shift,
                    false,
                );
            }
            Kind::ZoneSend => {
                let more = [0, dword13.with_specific(asked.specific() & 1).into()];
                self.pass(r, d, Opcode::ZONE_MANAGEMENT_SEND, slba, more, Span::default());
            }
            _ => {
                let (first, piece) = (request.progress == 0, self.report_piece(r, d));
                if first {
                    self.pool.bytes_mut(request.data).fill(0);
                }
                // A device need not write the part that it has no zones for.
                self.pool.bytes_mut(piece).fill(0);
                let dword13 =
                    dword13.with_specific(asked.specific()).with_partial(asked.partial() || !first);
                let slba = if first { slba } else { request.result };
                self.pass(
                    r,
                    d,
                    Opcode::ZONE_MANAGEMENT_RECEIVE,
                    slba,
                    [piece.length / 4 - 1, dword13.into()],
                    piece,
                );
            }
        }
    }

    /// A report is gathered in pieces, since it may be larger than the device's transfers.
    fn report_piece(&self, r: u32, d: u32) -> Span {
        let Medium::Nvme(device) = self.disks[d].medium else {
            unreachable!("only for passthrough")
        };
        let request = &self.requests[r];
        let wanted = request.data.length.next_multiple_of(ENTRY_BYTES) - request.progress as u32;
        let header = if request.progress == 0 { 0 } else { ENTRY_BYTES };
        self.scratch(r, (wanted + header).min(device.max_bytes).into())
    }

    pub(super) fn zoned_done(&mut self, r: u32, d: u32, result: u64) {
        if self.requests[r].io.kind != Kind::ZoneReceive {
            self.requests[r].result = result;
            return self.finish(r, d);
        }
        let (piece, geometry) = (self.report_piece(r, d), self.disks[d].geometry);
        let number = |span: Span, at| {
            u64::from_le_bytes(self.pool.bytes(span.part(at, 8)).try_into().unwrap_or_default())
        };
        let room = piece.length / ENTRY_BYTES - 1;
        let zones = number(piece, 0).min(room.into()) as u32;
        let zone_blocks = geometry.zoned.map_or(0, |zoned| zoned.zone_blocks);
        let next =
            number(piece, zones * ENTRY_BYTES + DESCRIPTOR_ZSLBA).saturating_add(zone_blocks);

        let request = &mut self.requests[r];
        let (done, skip) =
            (request.progress as u32, if request.progress == 0 { 0 } else { ENTRY_BYTES });
        let bytes = ((zones + 1) * ENTRY_BYTES - skip).min(request.data.length - done);
        self.pool
            .memory()
            .write(request.data.offset + done, self.pool.bytes(piece.part(skip, bytes)));
        request.progress += u64::from(bytes);
        if done > 0 && ZoneDword13::from(request.command.cdw13.get()).partial() {
            let listed = request.progress / u64::from(ENTRY_BYTES) - 1;
            self.pool.memory().write(request.data.offset, &listed.to_le_bytes());
        }
        let more = zones == room
            && request.progress < request.data.length.into()
            && next < geometry.blocks;
        // Until the end, `result` is where the next piece starts.
        request.result = if more { next } else { 0 };
        if more { self.step_zoned(r, d) } else { self.finish(r, d) }
    }
}
