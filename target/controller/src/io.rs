//! Block commands, checked against a namespace without touching any shared state.

use nvme::nvm::{CopyDword12, CopyRange, DsmDword10, DsmDword11, DsmRange, Opcode, ZoneDword13};
use nvme::{Command, Status};
use zerocopy::FromBytes;

pub use crate::geometry::Extent;
use crate::geometry::Geometry;
use crate::limits::{MAX_COPY_BLOCKS, MAX_COPY_RANGE_BLOCKS, MAX_COPY_RANGES, MAX_TRANSFER_BYTES};

/// What one controller may do with one namespace: success, or the status of the refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub read: Status,
    pub write: Status,
    /// Apart from `write`, since a reservation forbids a flush and write protection does not.
    pub flush: Status,
    pub fused: bool,
    /// False once the host has turned the volatile write cache off: every write is then FUA.
    pub write_cache: bool,
}

impl Access {
    pub const FULL: Self = Self { fused: true, ..Self::refused(Status::SUCCESS) };

    pub const fn refused(status: Status) -> Self {
        Self { read: status, write: status, flush: status, fused: false, write_cache: true }
    }

    #[inline]
    pub fn check(&self, kind: Kind) -> Result<(), Status> {
        let status = match kind {
            Kind::Flush => self.flush,
            kind if kind.writes() => self.write,
            _ => self.read,
        };
        if status == Status::SUCCESS { Ok(()) } else { Err(status) }
    }
}

/// What a block command does. Those that change blocks come last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    #[default]
    Read,
    Compare,
    Verify,
    ZoneReceive,
    Flush,
    Write,
    WriteZeroes,
    DatasetManagement,
    Copy,
    ZoneSend,
    ZoneAppend,
}

impl Kind {
    #[inline]
    pub fn writes(self) -> bool {
        self >= Self::Write
    }
}

/// A block command that fits its namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Io {
    pub kind: Kind,
    /// Covers all that the command may touch.
    pub extent: Extent,
    pub fua: bool,
}

/// Whether a command on an I/O queue is for [`decode`], and not for the [`Target`](crate::Target).
#[inline]
pub fn is_block_command(command: &Command) -> bool {
    !matches!(
        Opcode(command.opcode),
        Opcode(Command::FABRICS)
            | Opcode::RESERVATION_REGISTER
            | Opcode::RESERVATION_REPORT
            | Opcode::RESERVATION_ACQUIRE
            | Opcode::RESERVATION_RELEASE
    )
}

/// Checks a command whose SGL describes `length` bytes.
#[inline(always)]
pub fn decode(command: &Command, length: u32, geometry: &Geometry) -> Result<Io, Status> {
    match Opcode(command.opcode) {
        Opcode::READ => transfer(Kind::Read, command, length, geometry),
        Opcode::WRITE => transfer(Kind::Write, command, length, geometry),
        _ => decode_rare(command, length, geometry),
    }
}

#[inline(never)]
fn decode_rare(command: &Command, length: u32, geometry: &Geometry) -> Result<Io, Status> {
    let whole = |kind, fua| Io { kind, extent: Extent::ALL, fua };
    let (io, expected) = match (Opcode(command.opcode), geometry.zoned) {
        (Opcode::COMPARE, _) => return transfer(Kind::Compare, command, length, geometry),
        (Opcode::FLUSH, _) => (whole(Kind::Flush, false), 0),
        (Opcode::VERIFY, _) => (on_blocks(Kind::Verify, command, geometry)?, 0),
        (Opcode::WRITE_ZEROES, _) => (on_blocks(Kind::WriteZeroes, command, geometry)?, 0),
        (Opcode::DATASET_MANAGEMENT, _) => {
            // Linux pads the list to the most that a command can hold.
            if (length as usize) < dsm_count(command) * size_of::<DsmRange>() {
                return Err(Status::DATA_SGL_LENGTH_INVALID);
            }
            (whole(Kind::DatasetManagement, false), length.min(4096))
        }
        (Opcode::COPY, _) => {
            let dword = CopyDword12::from(command.cdw12.get());
            if dword.desfmt() != 0 {
                return Err(Status::INVALID_FIELD);
            }
            if copy_count(command) > MAX_COPY_RANGES as usize {
                return Err(Status::COMMAND_SIZE_LIMIT_EXCEEDED);
            }
            if (length as usize) < copy_count(command) * size_of::<CopyRange>() {
                return Err(Status::DATA_SGL_LENGTH_INVALID);
            }
            (whole(Kind::Copy, dword.fua()), length.min(4096))
        }
        (Opcode::ZONE_APPEND, Some(zoned)) => {
            let io = transfer(Kind::ZoneAppend, command, length, geometry)?;
            if length > zoned.max_append_bytes {
                return Err(Status::INVALID_FIELD);
            }
            (whole(io.kind, io.fua), length)
        }
        (Opcode::ZONE_MANAGEMENT_SEND, Some(_)) => (whole(zone_send(command, geometry)?, false), 0),
        (Opcode::ZONE_MANAGEMENT_RECEIVE, Some(_)) => {
            (whole(Kind::ZoneReceive, false), zone_report_bytes(command, geometry)?)
        }
        _ => return Err(Status::INVALID_OPCODE),
    };
    if length == expected { Ok(io) } else { Err(Status::DATA_SGL_LENGTH_INVALID) }
}

/// Read, Write, Compare and Zone Append.
#[inline(always)]
fn transfer(kind: Kind, command: &Command, length: u32, geometry: &Geometry) -> Result<Io, Status> {
    let bytes = u64::from(command.blocks()) << geometry.block_shift;
    if bytes > u64::from(MAX_TRANSFER_BYTES) {
        return Err(Status::INVALID_FIELD);
    }
    if bytes != u64::from(length) {
        return Err(Status::DATA_SGL_LENGTH_INVALID);
    }
    on_blocks(kind, command, geometry)
}

#[inline(always)]
fn on_blocks(kind: Kind, command: &Command, geometry: &Geometry) -> Result<Io, Status> {
    let extent = geometry.extent(command.slba(), command.blocks())?;
    Ok(Io { kind, extent, fua: command.block_dword12().fua() })
}

/// Close, Finish, Open, Reset and Offline. Zone descriptor extensions are not offered.
fn zone_send(command: &Command, geometry: &Geometry) -> Result<Kind, Status> {
    let dword = ZoneDword13::from(command.cdw13.get());
    if !(1..=5).contains(&dword.action()) {
        return Err(Status::INVALID_FIELD);
    }
    let select_all = dword.specific() & 1 != 0;
    if !select_all {
        geometry.extent(command.slba(), 1)?;
    }
    Ok(Kind::ZoneSend)
}

fn zone_report_bytes(command: &Command, geometry: &Geometry) -> Result<u32, Status> {
    geometry.extent(command.slba(), 1)?;
    let bytes = (u64::from(command.cdw12.get()) + 1) * 4;
    let extended = ZoneDword13::from(command.cdw13.get()).action() != 0;
    if extended || bytes > u64::from(MAX_TRANSFER_BYTES) {
        return Err(Status::INVALID_FIELD);
    }
    Ok(bytes as u32)
}

fn dsm_count(command: &Command) -> usize {
    usize::from(DsmDword10::from(command.cdw10.get()).nr_0based()) + 1
}

fn copy_count(command: &Command) -> usize {
    usize::from(CopyDword12::from(command.cdw12.get()).nr_0based()) + 1
}

/// The ranges that a decoded Dataset Management deallocates: none if it only gives hints.
pub fn dsm_ranges<'a>(command: &Command, data: &'a [u8]) -> &'a [DsmRange] {
    let count = if DsmDword11::from(command.cdw11.get()).ad() { dsm_count(command) } else { 0 };
    <[DsmRange]>::ref_from_prefix_with_elems(data, count).map_or(&[], |(ranges, _)| ranges)
}

/// The source ranges of a decoded Copy.
pub fn copy_ranges<'a>(command: &Command, data: &'a [u8]) -> &'a [CopyRange] {
    <[CopyRange]>::ref_from_prefix_with_elems(data, copy_count(command))
        .map_or(&[], |(ranges, _)| ranges)
}

/// Checks every range of a Dataset Management, so that a bad one changes nothing.
pub fn check_dsm(command: &Command, data: &[u8], geometry: &Geometry) -> Result<(), Status> {
    dsm_ranges(command, data)
        .iter()
        .try_for_each(|range| geometry.extent(range.slba.get(), range.nlb.get()).map(drop))
}

/// Checks every range of a Copy, so that a bad one changes nothing.
pub fn check_copy(command: &Command, data: &[u8], geometry: &Geometry) -> Result<(), Status> {
    let ranges = copy_ranges(command, data);
    let blocks = |range: &CopyRange| u32::from(range.nlb_0based.get()) + 1;
    let total: u32 = ranges.iter().map(blocks).sum();
    if total > MAX_COPY_BLOCKS || ranges.iter().any(|range| blocks(range) > MAX_COPY_RANGE_BLOCKS) {
        return Err(Status::COMMAND_SIZE_LIMIT_EXCEEDED);
    }
    let destination = geometry.extent(command.slba(), total)?;
    for range in ranges {
        // A copy proceeds piece by piece, so an overlap would read what it has just written.
        if geometry.extent(range.slba.get(), blocks(range))?.overlaps(&destination) {
            return Err(Status::OVERLAPPING_IO_RANGE);
        }
    }
    Ok(())
}
