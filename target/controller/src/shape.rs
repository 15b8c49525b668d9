//! What Identify says of a namespace.

use nvme::identify::{self, Csi, Nidt};
use nvme::le::U16;

use crate::geometry::Geometry;
use crate::limits::{MAX_COPY_BLOCKS, MAX_COPY_RANGE_BLOCKS, MAX_COPY_RANGES};
use crate::protection::Protection;

/// What Identify tells one host of a namespace, whatever its path and its use.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub geometry: Geometry,
    pub protection: Option<Protection>,
    pub uuid: [u8; 16],
    pub nguid: [u8; 16],
    pub eui64: [u8; 8],
    pub read_only: bool,
    pub shared: bool,
}

/// Whether a host has no cause to scan again. A geometry holds more than Identify shows.
pub fn alike(old: Option<Shape>, new: Option<Shape>) -> bool {
    let shown = |shape: Shape| (attributes(&shape), shape.uuid, shape.geometry.zoned);
    old == new || old.zip(new).is_some_and(|(old, new)| shown(old) == shown(new))
}

/// All but what depends on the path and on the use.
pub fn attributes(shape: &Shape) -> identify::Namespace {
    use identify::Namespace as Id;
    let geometry = shape.geometry;
    let blocks_0based =
        |bytes: u32| U16::new(((bytes >> geometry.block_shift).clamp(1, 1 << 16) - 1) as u16);
    let deallocates = Id::DLFEAT_READS_ZERO | Id::DLFEAT_WRITE_ZEROES_DEALLOCATES;
    let mut id = Id {
        nsze: geometry.blocks.into(),
        ncap: geometry.blocks.into(),
        nuse: geometry.blocks.into(),
        nsfeat: Id::NSFEAT_OPTPERF,
        nmic: Id::NMIC_SHARED,
        rescap: if shape.shared { 0 } else { Id::RESCAP_ALL },
        dlfeat: if geometry.deallocated_reads_zero { deallocates } else { 0 },
        nvmcap: (u128::from(geometry.blocks) << geometry.block_shift).into(),
        npwg_0based: blocks_0based(geometry.physical_bytes),
        npwa_0based: blocks_0based(geometry.physical_bytes),
        npdg_0based: blocks_0based(geometry.discard_bytes),
        npda_0based: blocks_0based(geometry.discard_bytes),
        nows_0based: blocks_0based(geometry.optimal_io_bytes),
        mssrl: (MAX_COPY_RANGE_BLOCKS as u16).into(),
        mcl: MAX_COPY_BLOCKS.into(),
        msrc_0based: (MAX_COPY_RANGES - 1) as u8,
        nsattr: if shape.read_only { Id::NSATTR_WRITE_PROTECTED } else { 0 },
        nguid: shape.nguid,
        eui64: shape.eui64,
        ..Id::default()
    };
    id.lbaf[0].lbads = geometry.block_shift;
    if let Some(protection) = shape.protection {
        id.lbaf[0].ms.set(Protection::TUPLE_BYTES as u16);
        (id.flbas, id.mc) = (Id::FLBAS_EXTENDED, Id::MC_EXTENDED);
        (id.dpc, id.dps) = (Id::DPC_LAST_BYTES | 1 << (protection as u8 - 1), protection as u8);
    }
    id
}

pub fn independent(namespace: identify::Namespace) -> identify::IndependentNamespace {
    let identify::Namespace { nmic, rescap, anagrpid, nsattr, .. } = namespace;
    identify::IndependentNamespace { nmic, rescap, anagrpid, nsattr, nstat: 1, ..<_>::default() }
}

pub fn zoned(shape: &Shape) -> Option<identify::ZonedNamespace> {
    let zones = shape.geometry.zoned?;
    let mut id = identify::ZonedNamespace {
        zoc: zones.zoc.into(),
        ozcs: zones.ozcs.into(),
        mar_0based: zones.mar_0based.into(),
        mor_0based: zones.mor_0based.into(),
        ..<_>::default()
    };
    id.lbafe[0].zsze = zones.zone_blocks.into();
    Some(id)
}

fn command_set(shape: &Shape) -> Csi {
    if shape.geometry.zoned.is_some() { Csi::ZONED } else { Csi::NVM }
}

pub fn descriptors(shape: &Shape) -> Vec<u8> {
    let csi = [command_set(shape).0];
    let all = [
        (Nidt::UUID, &shape.uuid[..]),
        (Nidt::NGUID, &shape.nguid),
        (Nidt::EUI64, &shape.eui64),
        (Nidt::CSI, &csi),
    ];
    let given =
        all.into_iter().filter(|&(nidt, id)| nidt == Nidt::CSI || id.iter().any(|&byte| byte != 0));
    given.flat_map(|(nidt, id)| [&[nidt.0, id.len() as u8, 0, 0], id].concat()).collect()
}
