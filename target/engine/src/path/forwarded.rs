//! The commands that the control plane answers.

use controller::limits::{IN_CAPSULE_BYTES, MAX_TRANSFER_BYTES};
use memory::Class;
use nvme::{Direction, Status};
use rustc_hash::FxHashMap;

use super::index::RequestIndex;
use super::request::{Request, Role, State, Transfer};

#[derive(Default)]
pub struct Forwarded {
    /// Those that it has. Requests for events stay there for good.
    count: usize,
    /// The data of answers that wait for a buffer.
    replies: FxHashMap<RequestIndex, Vec<u8>>,
}

/// Checks only the transfer; the controller checks the rest.
#[cold]
pub fn decode(request: &mut Request) -> Result<(), Status> {
    let length = request.data().length;
    request.role = Role::Forward;
    match request.work.command.direction() {
        _ if length == 0 => {}
        Direction::ToController if length <= IN_CAPSULE_BYTES => {
            request.want_buffer(Some(Class::Small.whole()));
            request.transfer = Transfer::Fetch;
        }
        Direction::ToHost if length <= MAX_TRANSFER_BYTES => {}
        Direction::ToController | Direction::ToHost => return Err(Status::INVALID_FIELD),
        // The controller says what is wrong: most often the opcode.
        Direction::None | Direction::Both => {}
    }
    Ok(())
}

impl Forwarded {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn hand_over(&mut self, request: &mut Request) {
        request.enter(State::Forwarded);
        self.count += 1;
    }

    pub(super) fn take_back(&mut self, request: &mut Request) {
        assert_eq!(request.state(), State::Forwarded);
        request.enter(State::Ready);
        request.role = Role::Reply;
        self.count -= 1;
    }

    pub(super) fn keep_reply(&mut self, index: RequestIndex, data: Vec<u8>) {
        self.replies.insert(index, data);
    }

    pub(super) fn drop_reply(&mut self, index: RequestIndex) {
        self.replies.remove(&index);
    }

    /// What the reply does not cover is zeroed.
    pub(super) fn fill(&mut self, index: RequestIndex, buffer: &mut [u8]) {
        let data = self.replies.remove(&index).unwrap_or_default();
        let (filled, rest) = buffer.split_at_mut(data.len().min(buffer.len()));
        filled.copy_from_slice(&data[..filled.len()]);
        rest.fill(0);
    }
}
