//! Identify and its data structures.

use bitfield_struct::bitfield;

use crate::Command;
use crate::le::{U16, U32, U64, U128};

/// The size of every Identify data structure.
pub const BYTES: usize = 4096;

open_enum! {
    /// Which data structure Identify returns.
    Cns(u8) {
        NAMESPACE = 0x00,
        CONTROLLER = 0x01,
        ACTIVE_NAMESPACES = 0x02,
        NAMESPACE_DESCRIPTORS = 0x03,
        CSI_NAMESPACE = 0x05,
        CSI_CONTROLLER = 0x06,
        CSI_ACTIVE_NAMESPACES = 0x07,
        INDEPENDENT_NAMESPACE = 0x08,
        NAMESPACE_CONTROLLERS = 0x12,
        CONTROLLERS = 0x13,
        IO_COMMAND_SETS = 0x1c,
    }
}

open_enum! {
    /// A command set.
    Csi(u8) {
        NVM = 0,
        ZONED = 2,
    }
}

impl Command {
    pub fn cns(&self) -> Cns {
        Cns(self.cdw10.get() as u8)
    }

    /// Identify's controller identifier.
    pub fn cntid(&self) -> u16 {
        (self.cdw10.get() >> 16) as u16
    }

    pub fn identify_csi(&self) -> Csi {
        Csi((self.cdw11.get() >> 24) as u8)
    }
}

wire_struct! {
    Controller[4096] {
        pub vid: U16,
        pub ssvid: U16,
        pub sn: [u8; 20],
        pub mn: [u8; 40],
        pub fr: [u8; 8],
        pub rab: u8,
        pub ieee: [u8; 3],
        pub cmic: u8,
        pub mdts: u8,
        pub cntlid: U16,
        pub ver: U32,
        pub rtd3: [u8; 8],
        pub oaes: U32,
        pub ctratt: U32,
        pub reserved100: [u8; 11],
        pub cntrltype: u8,
        pub reserved112: [u8; 144],
        pub oacs: U16,
        pub acl_0based: u8,
        pub aerl_0based: u8,
        pub frmw: u8,
        pub lpa: u8,
        pub elpe_0based: u8,
        pub npss_0based: u8,
        pub avscc: u8,
        pub apsta: u8,
        pub wctemp: U16,
        pub cctemp: U16,
        pub reserved270: [u8; 50],
        pub kas: U16,
        pub reserved322: [u8; 20],
        pub anatt: u8,
        pub anacap: u8,
        pub anagrpmax: U32,
        pub nanagrpid: U32,
        pub reserved352: [u8; 160],
        pub sqes: u8,
        pub cqes: u8,
        pub maxcmd: U16,
        pub nn: U32,
        pub oncs: U16,
        pub fuses: U16,
        pub fna: u8,
        pub vwc: u8,
        pub awun_0based: U16,
        pub awupf_0based: U16,
        pub icsvscc: u8,
        pub nwpc: u8,
        pub acwu_0based: U16,
        pub ocfs: U16,
        pub sgls: U32,
        pub mnan: U32,
        pub reserved544: [u8; 224],
        pub subnqn: [u8; 256],
        pub reserved1024: [u8; 768],
        pub ioccsz: U32,
        pub iorcsz: U32,
        pub icdoff: U16,
        pub fcatt: u8,
        pub msdbd: u8,
        pub reserved1804: [u8; 2292],
    }
}

impl Controller {
    pub const CMIC_MULTI_PORT: u8 = 1;
    pub const CMIC_MULTI_CONTROLLER: u8 = 1 << 1;
    pub const CMIC_ANA: u8 = 1 << 3;
    pub const CTRATT_128_BIT_HOST_ID: u32 = 1;
    pub const CNTRLTYPE_IO: u8 = 1;
    pub const CNTRLTYPE_DISCOVERY: u8 = 2;
    /// One slot, which is read-only.
    pub const FRMW_ONE_FIXED_SLOT: u8 = 0b11;
    pub const LPA_SMART_PER_NAMESPACE: u8 = 1;
    pub const LPA_COMMAND_EFFECTS: u8 = 1 << 1;
    pub const LPA_EXTENDED_DATA: u8 = 1 << 2;
    /// Optimized, non-optimized and inaccessible.
    pub const ANACAP_THREE_STATES: u8 = 0b111;
    pub const FUSES_COMPARE_AND_WRITE: u16 = 1;
    pub const VWC_PRESENT: u8 = 1;
    pub const VWC_NO_BROADCAST_FLUSH: u8 = 0b10 << 1;
    pub const OCFS_FORMAT_0: u16 = 1;
    pub const SGLS_SUPPORTED: u32 = 1;
    pub const SGLS_KEYED: u32 = 1 << 2;
    pub const SGLS_OFFSET: u32 = 1 << 20;
    pub const SGLS_TRANSPORT: u32 = 1 << 21;
}

wire_struct! {
    /// What the NVM command set says of a controller. Zero stands for no limit.
    #[non_exhaustive]
    NvmController[4096] {
        pub vsl: u8,
        pub wzsl: u8,
        pub wusl: u8,
        pub dmrl: u8,
        pub dmrsl: U32,
        pub dmsl: U64,
        pub reserved16: [u8; 4080],
    }
}

/// Optional NVM Command Support.
#[bitfield(u16)]
pub struct Oncs {
    pub compare: bool,
    pub write_uncorrectable: bool,
    pub dataset_management: bool,
    pub write_zeroes: bool,
    pub save_and_select: bool,
    pub reservations: bool,
    pub timestamp: bool,
    pub verify: bool,
    pub copy: bool,
    #[bits(7)]
    __: u8,
}

wire_struct! {
    LbaFormat[4] {
        pub ms: U16,
        pub lbads: u8,
        pub rp: u8,
    }
}

wire_struct! {
    Namespace[4096] {
        pub nsze: U64,
        pub ncap: U64,
        pub nuse: U64,
        pub nsfeat: u8,
        pub nlbaf_0based: u8,
        pub flbas: u8,
        pub mc: u8,
        pub dpc: u8,
        pub dps: u8,
        pub nmic: u8,
        pub rescap: u8,
        pub fpi: u8,
        pub dlfeat: u8,
        pub atomicity: [u8; 12],
        pub noiob: U16,
        pub nvmcap: U128,
        pub npwg_0based: U16,
        pub npwa_0based: U16,
        pub npdg_0based: U16,
        pub npda_0based: U16,
        pub nows_0based: U16,
        pub mssrl: U16,
        pub mcl: U32,
        pub msrc_0based: u8,
        pub reserved81: [u8; 11],
        pub anagrpid: U32,
        pub reserved96: [u8; 3],
        pub nsattr: u8,
        pub nvmsetid: U16,
        pub endgid: U16,
        pub nguid: [u8; 16],
        pub eui64: [u8; 8],
        pub lbaf: [LbaFormat; 64],
        pub vendor: [u8; 3712],
    }
}

impl Namespace {
    pub const NSFEAT_THINP: u8 = 1;
    pub const NSFEAT_OPTPERF: u8 = 1 << 4;
    pub const FLBAS_EXTENDED: u8 = 1 << 4;
    pub const MC_EXTENDED: u8 = 1;
    pub const DPC_LAST_BYTES: u8 = 1 << 4;
    pub const NMIC_SHARED: u8 = 1;
    /// Persistence, the six types, and Ignore Existing Key as defined since revision 1.3.
    pub const RESCAP_ALL: u8 = 0xff;
    pub const DLFEAT_READS_ZERO: u8 = 1;
    pub const DLFEAT_WRITE_ZEROES_DEALLOCATES: u8 = 1 << 3;
    pub const NSATTR_WRITE_PROTECTED: u8 = 1;

    /// The index of the format in use.
    pub fn format(&self) -> usize {
        usize::from(self.flbas & 0xf | (self.flbas >> 5 & 3) << 4)
    }
}

wire_struct! {
    /// What every command set says of a namespace.
    IndependentNamespace[4096] {
        pub nsfeat: u8,
        pub nmic: u8,
        pub rescap: u8,
        pub fpi: u8,
        pub anagrpid: U32,
        pub nsattr: u8,
        pub reserved9: [u8; 5],
        /// Bit 0: ready.
        pub nstat: u8,
        pub reserved15: [u8; 4081],
    }
}

wire_struct! {
    ZoneFormat[16] {
        pub zsze: U64,
        pub zdes: u8,
        pub reserved9: [u8; 7],
    }
}

wire_struct! {
    ZonedNamespace[4096] {
        pub zoc: U16,
        pub ozcs: U16,
        pub mar_0based: U32,
        pub mor_0based: U32,
        pub reserved12: [u8; 2804],
        pub lbafe: [ZoneFormat; 64],
        pub vendor: [u8; 256],
    }
}

open_enum! {
    /// The type of a namespace identification descriptor.
    Nidt(u8) {
        EUI64 = 1,
        NGUID = 2,
        UUID = 3,
        CSI = 4,
    }
}

/// An ASCII field, padded with spaces.
pub fn ascii<const N: usize>(text: &str) -> [u8; N] {
    let mut field = [b' '; N];
    field.iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
    field
}
