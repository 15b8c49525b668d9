//! Namespaces with protection information. The drive checks every block. A host carries the tuples
//! if its transfer has room for them, and otherwise the drive inserts and strips them.

use controller::Protection;
use controller::io::{Extent, Kind};
use memory::{Portion, Span};
use nvme::nvm::{BlockDword12, Opcode, ProtectionInformation};
use nvme_sys::Passthru;

use super::command::blocks_command;
use super::{Namespace, tuples};
use crate::blocks::{Blocks, Durability, Outcome};
use crate::channel::{Channel, Flushed, Step};
use crate::composite::Composite;
use crate::driver::Driver;
use crate::operation::{Op, Port};
use crate::seal::Seal;
use crate::store::{Medium, Store};
use crate::work::Work;

/// The driver for passthrough opens them.
pub const DRIVER: Option<&dyn Driver> = None;

pub fn channel(store: &Store) -> Option<Own> {
    let (Medium::Nvme(device), traits) = (store.medium, store.drive) else { return None };
    let (plain, protection) = (Namespace::new(device, traits), traits.protection?);
    Some(Own(Composite(Checked { plain, protection })))
}

#[derive(Clone, Copy)]
pub struct Own(Composite<Checked>);

fn carries_tuples(work: &Work) -> bool {
    matches!(work.io.kind, Kind::Read | Kind::Write | Kind::Compare)
        && u64::from(work.data.length) > work.io.extent.bytes
}

impl Own {
    /// Hosts know only extended blocks, so such a transfer is rearranged in its buffer.
    fn needs_tuples_apart(&self, work: &Work) -> bool {
        carries_tuples(work)
            && (work.io.kind == Kind::Compare || !self.0.0.plain.traits.extended_blocks)
    }
}

impl Channel for Own {
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion> {
        self.0.buffer_for(kind, length)
    }

    #[inline(never)]
    fn start(&self, work: &mut Work, mut port: impl Port) -> Step {
        if self.needs_tuples_apart(work)
            && work.io.kind != Kind::Read
            && !std::mem::replace(&mut work.rearranged, true)
        {
            let block_bytes = 1 << port.geometry().block_shift;
            tuples::separate(&mut port.buffers().bytes_mut(work.data), block_bytes);
        }
        self.0.start(work, port)
    }

    #[inline(never)]
    fn ended(&self, work: &mut Work, mut port: impl Port, result: i32, extra: u64) -> Step {
        let step = self.0.ended(work, &mut port, result, extra);
        if step == Step::Done && work.io.kind == Kind::Read && self.needs_tuples_apart(work) {
            let block_bytes = 1 << port.geometry().block_shift;
            tuples::interleave(&mut port.buffers().bytes_mut(work.data), block_bytes);
        }
        step
    }

    fn is_durable(&self, kind: Kind) -> bool {
        self.0.is_durable(kind)
    }

    fn flush(&self, port: impl Port) {
        self.0.flush(port)
    }

    fn flushed(&self, result: i32) -> Flushed {
        self.0.flushed(result)
    }
}

#[derive(Clone, Copy)]
struct Checked {
    plain: Namespace,
    protection: Protection,
}

impl Checked {
    /// Has the drive make and check tuples: as the host asks, and as far as it can without being asked.
    fn with_tags(&self, work: &Work, command: Passthru, slba: u64) -> Passthru {
        let host = &work.command;
        // A Copy's fields do not describe its reads.
        let asked = Some(host.protection_information()).filter(|_| work.io.kind != Kind::Copy);
        let asked = asked.unwrap_or_default();
        let gives_tags = u8::from(asked) != 0;
        let reference = match self.protection {
            Protection::Type1 if !asked.reference_tag() => slba as u32,
            _ if !gives_tags => slba as u32,
            Protection::Type3 => host.cdw14.get(),
            _ => host.cdw14.get().wrapping_add((slba - host.slba()) as u32),
        };
        let checks = match Opcode(command.opcode) {
            Opcode::WRITE_ZEROES => ProtectionInformation::new(),
            _ => (asked.with_guard(true))
                .with_reference_tag(asked.reference_tag() || self.protection == Protection::Type1),
        };
        let carried = carries_tuples(work) && work.io.kind != Kind::Compare;
        let dword =
            BlockDword12::from(command.cdw12).with_prinfo(checks.with_pract(!carried).into());
        let cdw15 = if gives_tags { host.cdw15.get() } else { 0 };
        Passthru { cdw12: dword.into(), cdw14: reference, cdw15, ..command }
    }

    /// `data` is where the blocks would be if the host carried no tuples.
    fn transfer(
        &self,
        work: &mut Work,
        shift: u8,
        how: (Opcode, bool),
        data: Span,
        offset: u64,
    ) -> Op {
        work.chunk = data.length.min(self.plain.device.max_bytes);
        let (slba, blocks) = (offset >> shift, work.chunk >> shift);
        let command = blocks_command(&self.plain.device, how, slba, blocks);
        let mut command = self.with_tags(work, command, slba);
        if !carries_tuples(work) || work.io.kind == Kind::Compare {
            return Op::Nvme(command, data.part(0, work.chunk));
        }
        let start = data.offset - work.data.offset;
        let (before, own) =
            ((start >> shift) * Protection::TUPLE_BYTES, blocks * Protection::TUPLE_BYTES);
        if self.plain.traits.extended_blocks {
            return Op::Nvme(command, work.data.part(start + before, work.chunk + own));
        }
        let tuples = work.data.part(work.io.extent.bytes as u32 + before, own);
        (command.metadata, command.metadata_len) = (tuples.offset.into(), tuples.length);
        Op::Nvme(command, data.part(0, work.chunk))
    }
}

impl Blocks for Checked {
    fn seal(&self) -> Option<Seal> {
        self.plain.seal()
    }

    fn durability(&self) -> Durability {
        self.plain.durability()
    }

    fn piece_bytes(&self, kind: Kind) -> u32 {
        self.plain.piece_bytes(kind)
    }

    fn read(&self, work: &mut Work, port: &mut impl Port, to: Span, offset: u64) {
        let shift = port.geometry().block_shift;
        port.submit(self.transfer(work, shift, (Opcode::READ, false), to, offset));
    }

    fn write(&self, work: &mut Work, port: &mut impl Port, from: Span, offset: u64, durable: bool) {
        let shift = port.geometry().block_shift;
        port.submit(self.transfer(work, shift, (Opcode::WRITE, durable), from, offset));
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool {
        let shift = port.geometry().block_shift;
        let Some(command) = self.plain.write_zeroes(work, shift, rest) else { return false };
        port.submit(Op::Nvme(self.with_tags(work, command, rest.offset >> shift), Span::default()));
        true
    }

    fn deallocate(&self, work: &mut Work, port: &mut impl Port, extent: Extent) {
        self.plain.deallocate(work, port, extent)
    }

    fn outcome(&self, work: &Work, result: i32) -> Outcome {
        self.plain.outcome(work, result)
    }

    fn sync(&self, port: &mut impl Port) {
        self.plain.sync(port)
    }

    fn synced(&self, result: i32) -> Flushed {
        self.plain.synced(result)
    }
}
