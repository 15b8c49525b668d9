//! NVMe namespaces through their character devices, still bound to the kernel's driver.

mod command;
mod driver;
mod identify;
pub mod protected;
mod setback;
mod tuples;
mod zoned;

use controller::io::{self, Extent, Kind};
use memory::Span;
use nvme::nvm::{BlockDword12, DsmDword11, Opcode};
use nvme_sys::Passthru;

use self::command::{blocks_command, command, transfer};
pub use self::driver::describe;
use crate::blocks::{Blocks, Durability, Outcome};
use crate::channel::{Flushed, Step};
use crate::composite::Composite;
use crate::driver::Driver;
use crate::operation::{Op, Port};
use crate::seal::Seal;
use crate::store::{DriveTraits, Medium, Passthrough, Store};
use crate::work::Work;

/// The most that one Write Zeroes covers; devices need take no more than a transfer.
const ZERO_CHUNK_BYTES: u64 = 1 << 20;

pub const DRIVER: Option<&dyn Driver> = Some(&driver::Namespaces);
pub type Own = Composite<Namespace>;

pub fn channel(store: &Store) -> Option<Own> {
    let Medium::Nvme(device) = store.medium else { return None };
    store.protection().is_none().then_some(Composite(Namespace::new(device, store.drive)))
}

#[derive(Clone, Copy)]
pub struct Namespace {
    device: Passthrough,
    traits: DriveTraits,
    seal: Seal,
}

impl Namespace {
    fn new(device: Passthrough, traits: DriveTraits) -> Self {
        Self { device, traits, seal: Seal::random() }
    }

    /// For as much of `rest` as one command may cover, if the drive takes any.
    fn write_zeroes(&self, work: &mut Work, shift: u8, rest: Extent) -> Option<Passthru> {
        self.device.writes_zeroes.then(|| {
            work.chunk = rest.bytes.min(ZERO_CHUNK_BYTES).min(self.device.max_bytes.into()) as u32;
            let how = (Opcode::WRITE_ZEROES, false);
            let command =
                blocks_command(&self.device, how, rest.offset >> shift, work.chunk >> shift);
            let dword =
                BlockDword12::from(command.cdw12).with_deac(work.command.block_dword12().deac());
            Passthru { cdw12: dword.into(), ..command }
        })
    }
}

impl Blocks for Namespace {
    #[inline(always)]
    fn seal(&self) -> Option<Seal> {
        Some(self.seal)
    }

    #[inline(always)]
    fn piece_bytes(&self, kind: Kind) -> u32 {
        if kind == Kind::Write && self.traits.zoned { u32::MAX } else { self.device.max_bytes }
    }

    #[inline(always)]
    fn durability(&self) -> Durability {
        Durability::Device
    }

    #[inline(always)]
    fn read(&self, work: &mut Work, port: &mut impl Port, to: Span, offset: u64) {
        transfer(&self.device, work, port, (Opcode::READ, false), to, offset);
    }

    #[inline(always)]
    fn write(&self, work: &mut Work, port: &mut impl Port, from: Span, offset: u64, durable: bool) {
        transfer(&self.device, work, port, (Opcode::WRITE, durable), from, offset);
    }

    fn zero(&self, work: &mut Work, port: &mut impl Port, rest: Extent) -> bool {
        let command = self.write_zeroes(work, port.geometry().block_shift, rest);
        command.inspect(|&command| port.submit(Op::Nvme(command, Span::default()))).is_some()
    }

    /// The device takes the whole list.
    fn deallocate(&self, work: &mut Work, port: &mut impl Port, _extent: Extent) {
        let ranges = io::dsm_ranges(&work.command, &port.buffers().bytes(work.data)).len();
        work.cursor = ranges as u16 - 1;
        let dword11 = u32::from(DsmDword11::new().with_ad(true));
        let dwords = u64::from(dword11) << 32 | u64::from(work.cursor);
        port.submit(command(&self.device, Opcode::DATASET_MANAGEMENT, dwords, [0; 2], work.data));
    }

    fn start_zoned(&self, work: &mut Work, port: &mut impl Port) -> Step {
        zoned::start(&self.device, work, port)
    }

    fn zoned_done(&self, work: &mut Work, port: &mut impl Port, result: u64) -> Step {
        zoned::done(&self.device, work, port, result)
    }

    #[inline(always)]
    fn outcome(&self, work: &Work, result: i32) -> Outcome {
        match result {
            0 => Outcome::Moved(work.chunk),
            _ => setback::of(result, self.traits.multipath),
        }
    }

    fn sync(&self, port: &mut impl Port) {
        port.submit(match self.traits.flush_refused {
            true => Op::Sync,
            false => command(&self.device, Opcode::FLUSH, 0, [0; 2], Span::default()),
        });
    }

    fn synced(&self, result: i32) -> Flushed {
        match result {
            0 => Flushed::Done,
            // The kernel holds a sync of the block device itself.
            _ if self.traits.flush_refused => Flushed::Failed,
            _ if setback::of(result, self.traits.multipath) == Outcome::Away => Flushed::Again,
            _ => Flushed::Failed,
        }
    }
}
