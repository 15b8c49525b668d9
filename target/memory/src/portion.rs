//! The sizes of buffers, and of the parts that smaller commands take of them.

use controller::limits::{IN_CAPSULE_BYTES, MAX_TRANSFER_BYTES};

/// Room after a command's data for blocks that are read only to be looked at.
pub const SCRATCH_BYTES: u32 = 64 << 10;
pub const CLASSES: usize = 3;
/// The units of a whole buffer, in which shares are counted.
pub const EIGHTHS: u32 = 8;
pub(crate) const SIZES: [u32; CLASSES] =
    [IN_CAPSULE_BYTES, 128 << 10, MAX_TRANSFER_BYTES + SCRATCH_BYTES];
const EIGHTH_BYTES: [u32; CLASSES] =
    [SIZES[0] / EIGHTHS, SIZES[1] / EIGHTHS, MAX_TRANSFER_BYTES / EIGHTHS];

/// A buffer size. Sizes are fixed, so a free buffer serves any command of its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
    pub const ALL: [Self; CLASSES] = [Self::Small, Self::Medium, Self::Large];

    #[inline]
    pub fn bytes(self) -> u32 {
        SIZES[self as usize]
    }

    #[inline]
    pub(crate) fn eighth_bytes(self) -> u32 {
        EIGHTH_BYTES[self as usize]
    }

    #[inline]
    pub const fn whole(self) -> Portion {
        Portion { class: self, eighths: EIGHTHS as u8 }
    }
}

/// What a command takes of a buffer. Small ones are never divided, since they become receives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    class: Class,
    eighths: u8,
}

impl Portion {
    #[inline]
    pub fn holding(bytes: u32) -> Self {
        if bytes <= SIZES[0] {
            return Class::Small.whole();
        }
        let eighths = |class: Class| (bytes - 1) / class.eighth_bytes() + 1;
        if bytes <= SIZES[1] {
            return Self { class: Class::Medium, eighths: eighths(Class::Medium) as u8 };
        }
        Self { class: Class::Large, eighths: eighths(Class::Large).min(EIGHTHS) as u8 }
    }

    #[inline]
    pub fn class(self) -> Class {
        self.class
    }

    #[inline]
    pub fn eighths(self) -> u32 {
        self.eighths.into()
    }

    #[inline]
    pub fn is_whole(self) -> bool {
        self.eighths() == EIGHTHS
    }

    pub fn bytes(self) -> u32 {
        match self.is_whole() {
            true => self.class.bytes(),
            false => self.eighths() * self.class.eighth_bytes(),
        }
    }
}
