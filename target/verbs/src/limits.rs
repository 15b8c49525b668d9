//! What a device says of itself.

/// What a device says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceLimits {
    pub iwarp: bool,
    pub soft_roce: bool,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_cqe: u32,
    /// Zero without shared receive queues.
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    /// RDMA READs that one queue pair may have outstanding.
    pub max_reads: u8,
    pub send_with_invalidate: bool,
    pub completion_vectors: u32,
}
