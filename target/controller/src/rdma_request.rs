//! What a host asks for as it connects over RDMA.

use nvme::Qid;
use nvme::rdma::{RejectStatus, Request};
use zerocopy::FromBytes;

use crate::limits::{MAX_ADMIN_QUEUE_ENTRIES, MAX_IO_QUEUE_ENTRIES};

/// The queue's ID and entries, or why it is rejected. `max_reads` is the number of RDMA READs that
/// the host lets us have outstanding.
pub fn check_rdma_request(
    private_data: &[u8],
    max_reads: u8,
) -> Result<(Qid, u16), (RejectStatus, &'static str)> {
    let Ok((request, _)) = Request::ref_from_prefix(private_data) else {
        return Err((RejectStatus::INVALID_LENGTH, "the connection request is too short"));
    };
    let (qid, size_0based) = (Qid(request.qid.get()), request.hsqsize_0based.get());
    let most = if qid == Qid::ADMIN { MAX_ADMIN_QUEUE_ENTRIES } else { MAX_IO_QUEUE_ENTRIES };
    if request.recfmt != 0 {
        Err((RejectStatus::INVALID_RECFMT, "the connection request has an unknown format"))
    } else if size_0based == 0 || size_0based >= most {
        Err((RejectStatus::INVALID_HSQSIZE, "the host's send queue size is out of range"))
    } else if request.hrqsize.get() < size_0based {
        let reason = "the host's receive queue is smaller than its send queue";
        Err((RejectStatus::INVALID_HRQSIZE, reason))
    } else if max_reads == 0 {
        Err((RejectStatus::INVALID_IRD, "the host allows no RDMA READ"))
    } else {
        Ok((qid, size_0based + 1))
    }
}
