//! Admin commands.

mod features;
mod identify;
mod log;
mod namespace;
mod smart;

use nvme::admin::Opcode;
use nvme::{Nsid, Status};

pub use features::Features;

use crate::limits::MAX_NSID;
use crate::target::{Reply, Request};
use crate::{ControllerId, Target};

/// Revision 2.0 of the base specification.
pub const VERSION: u32 = 0x0002_0000;
const FIRMWARE: &str = env!("CARGO_PKG_VERSION");

impl Target {
    pub(crate) fn admin(&mut self, id: ControllerId, request: Request) -> Result<Reply, Status> {
        match Opcode(request.command.opcode) {
            Opcode::GET_LOG_PAGE => self.get_log_page(id, request),
            Opcode::IDENTIFY => self.identify(id, request),
            Opcode::ABORT => self.abort(id, request),
            Opcode::SET_FEATURES => self.set_features(id, request),
            Opcode::GET_FEATURES => self.get_features(id, request),
            Opcode::ASYNC_EVENT_REQUEST => self.event_request(id, request),
            Opcode::KEEP_ALIVE => {
                request.expect_length(0)?;
                self.keep_alive(id);
                Ok(Reply::DONE)
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }
}

/// The command's NSID, if a namespace could have it.
pub fn valid_nsid(request: &Request) -> Result<Nsid, Status> {
    Nsid::new(request.command.nsid.get())
        .filter(|nsid| nsid.get() <= MAX_NSID)
        .ok_or(Status::INVALID_NAMESPACE)
}

/// At most `bytes` bytes of `page` from `offset`.
pub fn window(page: &[u8], offset: usize, bytes: usize) -> Vec<u8> {
    let rest = page.get(offset..).unwrap_or_default();
    rest[..rest.len().min(bytes)].into()
}
