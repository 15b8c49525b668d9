//! Admin commands, features and asynchronous events.

use bitfield_struct::bitfield;

open_enum! {
    /// The opcode of a command on an admin queue.
    Opcode(u8) {
        GET_LOG_PAGE = 0x02,
        IDENTIFY = 0x06,
        ABORT = 0x08,
        SET_FEATURES = 0x09,
        GET_FEATURES = 0x0a,
        ASYNC_EVENT_REQUEST = 0x0c,
        KEEP_ALIVE = 0x18,
    }
}

open_enum! {
    /// A feature's ID.
    Fid(u8) {
        ARBITRATION = 0x01,
        POWER_MANAGEMENT = 0x02,
        TEMPERATURE_THRESHOLD = 0x04,
        ERROR_RECOVERY = 0x05,
        VOLATILE_WRITE_CACHE = 0x06,
        NUMBER_OF_QUEUES = 0x07,
        WRITE_ATOMICITY = 0x0a,
        ASYNC_EVENT_CONFIG = 0x0b,
        KEEP_ALIVE_TIMER = 0x0f,
        IO_COMMAND_SET_PROFILE = 0x19,
        HOST_IDENTIFIER = 0x81,
        RESERVATION_NOTIFICATION_MASK = 0x82,
        RESERVATION_PERSISTENCE = 0x83,
    }
}

/// Dword 10 of Get Features and Set Features.
#[bitfield(u32)]
pub struct FeatureDword10 {
    pub fid: u8,
    #[bits(3)]
    pub sel: u8,
    #[bits(20)]
    __: u32,
    pub sv: bool,
}

impl FeatureDword10 {
    pub const SEL_CURRENT: u8 = 0;
    pub const SEL_DEFAULT: u8 = 1;
    pub const SEL_SAVED: u8 = 2;
    pub const SEL_CAPABILITIES: u8 = 3;
}

/// The answer to Get Features for the supported capabilities.
#[bitfield(u32)]
pub struct FeatureCapabilities {
    pub saveable: bool,
    pub namespace_specific: bool,
    pub changeable: bool,
    #[bits(29)]
    __: u32,
}

#[bitfield(u32)]
pub struct NumberOfQueues {
    pub nsq_0based: u16,
    pub ncq_0based: u16,
}

#[bitfield(u32)]
pub struct TemperatureThreshold {
    pub kelvin: u16,
    #[bits(4)]
    pub tmpsel: u8,
    /// 0 for the upper threshold, 1 for the lower.
    #[bits(2)]
    pub thsel: u8,
    #[bits(10)]
    __: u16,
}

/// The Asynchronous Event Configuration feature; OAES uses the same bits.
#[bitfield(u32)]
pub struct Events {
    pub critical_warnings: u8,
    pub namespace_attributes: bool,
    #[bits(2)]
    __: u8,
    pub ana_change: bool,
    #[bits(19)]
    __: u32,
    pub discovery_change: bool,
}

/// Dword 0 of a completed Asynchronous Event Request.
#[bitfield(u32)]
#[derive(PartialEq, Eq)]
pub struct AsyncEvent {
    pub kind: u8,
    pub information: u8,
    pub lid: u8,
    __: u8,
}

impl AsyncEvent {
    pub const NAMESPACE_CHANGED: Self = Self::new().with_kind(2).with_lid(0x04);
    pub const ANA_CHANGED: Self = Self::new().with_kind(2).with_information(3).with_lid(0x0c);
    pub const DISCOVERY_CHANGED: Self =
        Self::new().with_kind(2).with_information(0xf0).with_lid(0x70);
    pub const PERSISTENT_INTERNAL_ERROR: Self = Self::new().with_information(3).with_lid(0x01);
    pub const RESERVATION_LOG: Self = Self::new().with_kind(6).with_lid(0x80);
}
