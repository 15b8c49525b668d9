//! The null backend, which keeps nothing and reads as zeroes.

use controller::io::Kind;
use memory::Portion;
use nvme::Status;

use crate::channel::{Channel, Fault, Flushed, Step};
use crate::composite::check_ranges;
use crate::driver::Driver;
use crate::operation::Port;
use crate::store::{Medium, Store};
use crate::work::{Work, usual_buffer};

/// It has no path to find.
pub const DRIVER: Option<&dyn Driver> = None;

pub fn channel(store: &Store) -> Option<Own> {
    (store.medium == Medium::Null).then_some(Own)
}

#[derive(Clone, Copy)]
pub struct Own;

impl Channel for Own {
    #[inline(always)]
    fn buffer_for(&self, kind: Kind, length: u32) -> Option<Portion> {
        // A Read is sent from the pool's zeroes.
        if kind == Kind::Read { None } else { usual_buffer(kind, length) }
    }

    #[inline(always)]
    fn start(&self, work: &mut Work, mut port: impl Port) -> Step {
        match work.io.kind {
            Kind::Read => work.data = port.buffers().zeroes(work.data.length),
            Kind::Write => {}
            _ => return check(work, port),
        }
        Step::Done
    }

    fn ended(&self, _work: &mut Work, _port: impl Port, _result: i32, _extra: u64) -> Step {
        unreachable!("it starts no operation")
    }

    fn is_durable(&self, _kind: Kind) -> bool {
        true
    }

    fn flush(&self, _port: impl Port) {
        unreachable!("it asks for no flush")
    }

    fn flushed(&self, _result: i32) -> Flushed {
        unreachable!("it asks for no flush")
    }
}

#[inline(never)]
fn check(work: &Work, mut port: impl Port) -> Step {
    let differs = work.io.kind == Kind::Compare
        && port.buffers().bytes(work.data).iter().any(|&byte| byte != 0);
    match check_ranges(work, &mut port) {
        Err(status) => Step::Failed(Fault::Command(status)),
        Ok(()) if differs => Step::Failed(Fault::Command(Status::COMPARE_FAILURE)),
        Ok(()) => Step::Done,
    }
}
