//! What each provider's device can do, as read in Linux 6.12 and rdma-core 65.
//!
//! Where firmware decides or the sources do not say, the value is a plausible one, and a provider
//! whose firmware may lack shared receive queues has a profile of each kind.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand,
    Roce,
    Iwarp,
}

#[derive(Clone, Copy)]
pub enum Inline {
    /// A pair that asks for more is refused.
    UpTo(u32),
    /// A pair has none, and says so.
    Zero,
    /// A pair has none, and leaves the field as it was asked.
    Ignored,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Invalidation {
    Works,
    /// Advertised, but the library posts an invalid opcode.
    Broken,
    /// Advertised, but the host is told to invalidate key 0.
    DropsKey,
    Unadvertised,
}

#[derive(Clone, Copy)]
pub struct Profile {
    /// As `ibv_query_device` gives it: the PCI vendor, or with some drivers an IEEE OUI.
    pub vendor: u32,
    pub part: u32,
    pub fabric: Fabric,
    /// Zero without shared receive queues.
    pub shared_receives: u32,
    /// Whether `max_srq_sge` is 0, although `max_sge` are accepted.
    pub hides_shared_sges: bool,
    pub inline: Inline,
    pub send_sges: u32,
    pub receive_sges: u32,
    /// RDMA READs that a pair may have outstanding.
    pub reads: u8,
    /// Those that a host with the same device answers.
    pub answered_reads: u8,
    pub invalidation: Invalidation,
    pub last_wqe_event: bool,
    pub thread_domains: bool,
    /// The memory of an unsignalled WRITE may be read after later work has completed.
    pub lends_writes: bool,
    pub work_requests: u32,
    pub completions: u32,
}

impl Profile {
    pub fn is_iwarp(&self) -> bool {
        self.fabric == Fabric::Iwarp
    }
}

#[rustfmt::skip]
pub fn named(name: &str) -> Option<Profile> {
    use {Fabric::*, Inline::*, Invalidation::*};
    let usual = |vendor, part, inline, sges, reads| Profile {
        vendor, part, inline, reads,
        fabric: Roce,
        shared_receives: 32_767,
        hides_shared_sges: false,
        send_sges: sges,
        receive_sges: sges,
        answered_reads: reads,
        invalidation: Works,
        last_wqe_event: true,
        thread_domains: false,
        lends_writes: false,
        work_requests: 8192,
        completions: (1 << 20) - 1,
    };
    Some(match name {
        "mlx5-roce" => Profile {
            thread_domains: true, work_requests: 32_768, completions: (1 << 22) - 1,
            ..usual(0x02c9, 0x101d, UpTo(828), 30, 16)
        },
        "mlx5-ib" => Profile { fabric: InfiniBand, part: 0x101b, ..named("mlx5-roce")? },
        "mlx4-roce" => Profile {
            shared_receives: 16_383,
            ..usual(0x02c9, 0x1007, UpTo(1023), 30, 16)
        },
        "mlx4-ib" => Profile {
            fabric: InfiniBand, part: 0x1003, invalidation: Unadvertised,
            ..named("mlx4-roce")?
        },
        "bnxt_re" => Profile {
            invalidation: Broken,
            ..usual(0x14e4, 0x1750, UpTo(96), 6, 126)
        },
        "irdma-roce" => Profile {
            shared_receives: 0, last_wqe_event: false, work_requests: 4063,
            ..usual(0x8086, 0x159b, UpTo(101), 13, 255)
        },
        "irdma-iwarp" => Profile { fabric: Iwarp, ..named("irdma-roce")? },
        "irdma-x722" => Profile {
            part: 0x37d0, inline: UpTo(48), send_sges: 3, receive_sges: 3,
            reads: 127, answered_reads: 63,
            ..named("irdma-iwarp")?
        },
        "irdma-gen3" => Profile { part: 0x1452, shared_receives: 4063, ..named("irdma-roce")? },
        "qedr-roce" => Profile {
            hides_shared_sges: true, last_wqe_event: false,
            ..usual(0x1077, 0x8070, UpTo(256), 4, 32)
        },
        "qedr-iwarp" => Profile { fabric: Iwarp, ..named("qedr-roce")? },
        "cxgb4" => Profile {
            fabric: Iwarp, send_sges: 17, shared_receives: 8192,
            ..usual(0x1425, 0x6401, UpTo(280), 4, 32)
        },
        "cxgb4-unshared" => Profile { part: 0x5401, shared_receives: 0, ..named("cxgb4")? },
        "hfi1" => Profile {
            fabric: InfiniBand, answered_reads: 16,
            ..usual(0x1175, 0x24f0, Zero, 96, 255)
        },
        "erdma-roce" => Profile {
            shared_receives: 0, last_wqe_event: false, send_sges: 6,
            ..usual(0x1ded, 0x107f, UpTo(96), 1, 128)
        },
        "erdma-iwarp" => Profile { fabric: Iwarp, ..named("erdma-roce")? },
        "pvrdma" => Profile {
            invalidation: DropsKey, shared_receives: 4096, work_requests: 1024,
            ..usual(0x15ad, 0x0820, Zero, 16, 16)
        },
        "pvrdma-unshared" => Profile { shared_receives: 0, ..named("pvrdma")? },
        "mana" => Profile {
            shared_receives: 0, last_wqe_event: false, invalidation: Unadvertised,
            work_requests: 1024,
            ..usual(0x1414, 0x00ba, Ignored, 15, 16)
        },
        "rxe" => Profile {
            completions: 32_767,
            ..usual(0xff_ffff, 0, UpTo(512), 32, 128)
        },
        "siw" => Profile {
            fabric: Iwarp, last_wqe_event: false, invalidation: DropsKey, lends_writes: true,
            ..usual(0x62_6d74, 1, UpTo(80), 6, 128)
        },
        _ => return None,
    })
}
