//! Status codes.

use std::fmt;

/// A completion's status field: code, code type, retry delay, More and Do Not Retry.
///
/// The constants carry Do Not Retry wherever the same command would fail again.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Status(u16);

const DNR: u16 = 1 << 14;
const CODE: u16 = 0x7ff;

macro_rules! statuses {
    ($($name:ident = $value:expr,)*) => {
        impl Status {
            $(pub const $name: Self = Self($value);)*

            fn name(self) -> Option<&'static str> {
                [$((Self::$name, stringify!($name)),)*]
                    .into_iter()
                    .find_map(|(known, name)| (known.code() == self.code()).then_some(name))
            }
        }
    };
}

statuses! {
    SUCCESS = 0x000,
    INVALID_OPCODE = 0x001 | DNR,
    INVALID_FIELD = 0x002 | DNR,
    DATA_TRANSFER_ERROR = 0x004,
    INTERNAL_ERROR = 0x006,
    ABORT_REQUESTED = 0x007,
    ABORTED_SQ_DELETION = 0x008,
    ABORTED_FAILED_FUSED = 0x009 | DNR,
    ABORTED_MISSING_FUSED = 0x00a | DNR,
    INVALID_NAMESPACE = 0x00b | DNR,
    COMMAND_SEQUENCE_ERROR = 0x00c | DNR,
    DATA_SGL_LENGTH_INVALID = 0x00f | DNR,
    SGL_DESCRIPTOR_TYPE_INVALID = 0x011 | DNR,
    ATOMIC_WRITE_UNIT_EXCEEDED = 0x014 | DNR,
    SGL_OFFSET_INVALID = 0x016 | DNR,
    HOST_ID_INCONSISTENT_FORMAT = 0x018 | DNR,
    ABORTED_PREEMPT = 0x01b | DNR,
    NAMESPACE_WRITE_PROTECTED = 0x020 | DNR,
    COMMAND_INTERRUPTED = 0x021,
    TRANSIENT_TRANSPORT_ERROR = 0x022,
    LBA_OUT_OF_RANGE = 0x080 | DNR,
    CAPACITY_EXCEEDED = 0x081 | DNR,
    NAMESPACE_NOT_READY = 0x082,
    RESERVATION_CONFLICT = 0x083 | DNR,
    ASYNC_EVENT_LIMIT_EXCEEDED = 0x105 | DNR,
    INVALID_LOG_PAGE = 0x109 | DNR,
    FEATURE_NOT_SAVEABLE = 0x10d | DNR,
    FEATURE_NOT_CHANGEABLE = 0x10e | DNR,
    CONNECT_INCOMPATIBLE_FORMAT = 0x180 | DNR,
    CONNECT_CONTROLLER_BUSY = 0x181,
    CONNECT_INVALID_PARAMETERS = 0x182 | DNR,
    COMMAND_SIZE_LIMIT_EXCEEDED = 0x183 | DNR,
    CONNECT_INVALID_HOST = 0x184 | DNR,
    OVERLAPPING_IO_RANGE = 0x187 | DNR,
    AUTHENTICATION_REQUIRED = 0x191 | DNR,
    WRITE_FAULT = 0x280,
    UNRECOVERED_READ_ERROR = 0x281,
    GUARD_CHECK_ERROR = 0x282,
    APPLICATION_TAG_CHECK_ERROR = 0x283,
    REFERENCE_TAG_CHECK_ERROR = 0x284,
    COMPARE_FAILURE = 0x285 | DNR,
    INTERNAL_PATH_ERROR = 0x300,
    ANA_PERSISTENT_LOSS = 0x301,
    ANA_INACCESSIBLE = 0x302,
    ANA_TRANSITION = 0x303,
}

impl Status {
    /// From the 15 bits above a completion's phase tag, as Linux also reports them.
    #[inline]
    pub const fn from_field(field: u16) -> Self {
        Self(field & 0x7fff)
    }

    #[inline]
    pub const fn field(self) -> u16 {
        self.0
    }

    /// The status code type and status code alone.
    #[inline]
    pub const fn code(self) -> u16 {
        self.0 & CODE
    }

    #[inline]
    pub const fn is_success(self) -> bool {
        self.code() == 0
    }

    pub const fn do_not_retry(self) -> bool {
        self.0 & DNR != 0
    }

    /// The same code, for a cause that may pass.
    pub const fn retryable(self) -> Self {
        Self(self.0 & !DNR)
    }

    /// The same code, for a cause that will not pass.
    pub const fn permanent(self) -> Self {
        Self(self.0 | DNR)
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#x})", self.name().unwrap_or("status"), self.0)
    }
}
