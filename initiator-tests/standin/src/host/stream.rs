//! A host's end of a connection under a measured load: each answer is followed by a new command.
//!
//! This runs on the target's own thread, so it does as little as it can.

use nvme::{Command, Completion, Sgl, SglKind};
use wire::commands::{READ, WRITE, blocks};
use zerocopy::transmute;

use crate::nic::wire::clock_ns;
use crate::nic::work::Message;
use crate::plan::Load;

const BLOCK_BYTES: u32 = 4096;
/// One command in this many is timed. A prime, so as not to fall in step with a queue.
const SAMPLE_PERIOD: u32 = 127;

/// What the streams of one completion queue have done.
pub struct Meter {
    pub commands: u64,
    /// Each time that a command was sent in vain, for want of a receive.
    pub retries: u64,
    pub latencies_ns: Vec<u64>,
    until_sample: u32,
    random: fastrand::Rng,
}

impl Meter {
    pub fn new() -> Self {
        let random = fastrand::Rng::new();
        Self { commands: 0, retries: 0, latencies_ns: Vec::new(), until_sample: 0, random }
    }
}

/// The commands of a load.
pub struct Mix {
    /// A read and a write, each with the bytes of data in its capsule.
    commands: [(Command, u32); 2],
    /// Out of 2^32.
    write_share: u64,
    places: u64,
    blocks: u32,
}

impl Mix {
    pub fn new(load: Load, in_capsule_bytes: usize) -> Self {
        let count = load.bytes / BLOCK_BYTES;
        let keyed = Sgl::keyed(SglKind::KEYED_INVALIDATE, BLOCK_BYTES.into(), load.bytes, 1);
        let (sgl, carried) = if load.bytes as usize <= in_capsule_bytes {
            (Sgl::unkeyed(SglKind::IN_CAPSULE, 0, load.bytes), load.bytes)
        } else {
            (keyed, 0)
        };
        let read = Command { sgl: keyed, ..blocks(READ, 1, 0, count) };
        Self {
            commands: [(read, 0), (Command { sgl, ..blocks(WRITE, 1, 0, count) }, carried)],
            write_share: (u64::from(load.write_percent) << 32) / 100,
            places: load.span_bytes / u64::from(load.bytes),
            blocks: count,
        }
    }
}

pub struct Stream {
    mix: &'static Mix,
    /// The commands that are being timed, and when each was sent.
    timed: Vec<(u16, u64)>,
}

impl Stream {
    pub fn new(mix: &'static Mix) -> Self {
        Self { mix, timed: Vec::new() }
    }

    /// With the bytes of data in its capsule.
    #[inline(always)]
    pub fn command(&self, cid: u16, meter: &mut Meter) -> (Command, u32) {
        let (mix, random) = (self.mix, meter.random.u64(..));
        let (mut command, carried) =
            mix.commands[usize::from(random & 0xffff_ffff < mix.write_share)];
        command.cid = cid.into();
        command.cdw10 = ((((random >> 32) * mix.places) >> 32) as u32 * mix.blocks).into();
        (command, carried)
    }

    /// Returns the ID of the command to send next.
    #[inline(always)]
    pub fn answer(&mut self, message: Message, meter: &mut Meter) -> u16 {
        let completion: Completion = transmute!(message);
        let (cid, status) = (completion.cid.get(), completion.status());
        require!(status.is_success(), "a command failed with status {:#x}", status.code());
        meter.commands += 1;
        // From one answer to the next is a round trip, any retries, and the target's time.
        if let Some(place) = self.timed.iter().position(|own| own.0 == cid) {
            meter.latencies_ns.push(clock_ns() - self.timed.swap_remove(place).1);
        }
        if meter.until_sample == 0 {
            meter.until_sample = SAMPLE_PERIOD;
            self.timed.push((cid, clock_ns()));
        }
        meter.until_sample -= 1;
        cid
    }
}
