//! End-to-end protection: a tuple of guard, application tag and reference tag for each block.

use nvme::nvm::Opcode;
use nvme::{Command, Status};

use crate::geometry::Geometry;
use crate::io::{Io, decode};

/// What a block's reference tag says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// Its address.
    Type1 = 1,
    /// A count from where its writer chose.
    Type2 = 2,
    /// Whatever its writer chose.
    Type3 = 3,
}

impl Protection {
    pub const TUPLE_BYTES: u32 = 8;

    /// From the low three bits of Identify's DPS.
    pub fn from_settings(dps: u8) -> Option<Self> {
        [Self::Type1, Self::Type2, Self::Type3].into_iter().find(|&own| own as u8 == dps & 7)
    }

    /// As [`decode`], for a transfer in which each block is followed by its tuple.
    pub fn decode_extended(
        command: &Command,
        length: u32,
        geometry: &Geometry,
    ) -> Result<Io, Status> {
        let moves_blocks =
            matches!(Opcode(command.opcode), Opcode::READ | Opcode::WRITE | Opcode::COMPARE);
        match length.checked_sub(command.blocks() * Self::TUPLE_BYTES) {
            Some(data) if moves_blocks && !command.protection_information().pract() => {
                decode(command, data, geometry)
            }
            _ => Err(Status::DATA_SGL_LENGTH_INVALID),
        }
    }
}
