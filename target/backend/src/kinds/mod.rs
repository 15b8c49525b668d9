//! The kinds of store. Each module has a `DRIVER`, a type `Own` that is a [`Channel`], and a
//! function `channel` that makes one for a store of its kind. The first that knows a store has it.

use controller::io::Kind;
use memory::Portion;

use crate::channel::{Channel, Flushed, Step};
use crate::driver::Driver;
use crate::operation::Port;
use crate::store::Store;
use crate::work::Work;

macro_rules! kinds {
    ($($variant:ident in $module:ident,)*) => {
        pub const DRIVERS: &[Option<&dyn Driver>] = &[$($module::DRIVER),*];

        /// An enum, so that a reactor's calls are static and can be inlined.
        #[derive(Clone, Copy)]
        #[repr(u8)]
        enum Kinds {
            $($variant($module::Own),)*
        }

        impl Kinds {
            fn of(store: &Store) -> Option<Self> {
                None$(.or_else(|| $module::channel(store).map(Self::$variant)))*
            }
        }

        macro_rules! ask {
            ($channel:expr, $own:ident => $call:expr) => {
                match &$channel.0 {
                    $(Kinds::$variant($own) => $call,)*
                }
            };
        }
    };
}

pub mod block;
pub mod file;
pub mod null;
pub mod passthrough;
pub mod rbd;

use self::passthrough::protected;

kinds! {
    Rbd in rbd,
    File in file,
    Block in block,
    Passthrough in passthrough,
    Null in null,
    Protected in protected,
}

/// The channel to a store of any kind.
#[derive(Clone, Copy)]
pub struct AnyChannel(Kinds);

impl AnyChannel {
    pub fn new(store: &Store) -> Self {
        Self(Kinds::of(store).expect("each store is of a kind"))
    }
}

impl Channel for AnyChannel {
    #[inline(always)]
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion> {
        ask!(self, own => own.buffer_for(kind, length))
    }

    #[inline(always)]
    fn start(&self, work: &mut Work, port: impl Port) -> Step {
        ask!(self, own => own.start(work, port))
    }

    #[inline(always)]
    fn ended(&self, work: &mut Work, port: impl Port, result: i32, extra: u64) -> Step {
        ask!(self, own => own.ended(work, port, result, extra))
    }

    fn is_durable(&self, kind: Kind) -> bool {
        ask!(self, own => own.is_durable(kind))
    }

    fn flush(&self, port: impl Port) {
        ask!(self, own => own.flush(port))
    }

    fn flushed(&self, result: i32) -> Flushed {
        ask!(self, own => own.flushed(result))
    }
}
