//! What is known of each provider that its devices do not say, or say wrongly.

use std::ops::RangeInclusive;

use crate::traits::Trait::{self, InlineSends, LosesReceives, SendWithInvalidate};

pub(crate) struct Provider {
    pub name: &'static str,
    /// As `ibv_query_device` gives them.
    vendors: &'static [u32],
    parts: RangeInclusive<u32>,
    /// Each with its value and the reason.
    pub known: &'static [(Trait, bool, &'static str)],
}

pub(crate) const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;
const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const MELLANOX: &[u32] = &[0x02c9, 0x15b3];
const NO_INLINE: (Trait, bool, &str) = (InlineSends, false, "the provider has no room for them");

const fn plain(name: &'static str, vendors: &'static [u32]) -> Provider {
    Provider { name, vendors, parts: ANY, known: &[] }
}

/// The first that matches counts.
static PROVIDERS: &[Provider] = &[
    Provider { parts: 0x1002..=0x1010, ..plain("mlx4", MELLANOX) },
    Provider { parts: 0x6340..=0x6778, ..plain("mlx4", MELLANOX) },
    plain("mlx5", MELLANOX),
    Provider {
        known: &[(SendWithInvalidate, false, "the provider's library posts a wrong opcode for it")],
        ..plain("bnxt_re", &[0x14e4])
    },
    plain("irdma", &[0x8086]),
    plain("qedr", &[0x1077]),
    plain("cxgb4", &[0x1425]),
    Provider { known: &[NO_INLINE], ..plain("hfi1", &[0x1175]) },
    plain("erdma", &[0x1ded]),
    Provider {
        known: &[NO_INLINE, (SendWithInvalidate, false, "the provider drops the key")],
        ..plain("pvrdma", &[0x15ad])
    },
    Provider { known: &[NO_INLINE], ..plain("mana", &[0x1414]) },
    Provider {
        known: &[(LosesReceives, true, "a pair that fails keeps the one that it was filling")],
        ..plain("rxe", &[SOFT_ROCE_VENDOR])
    },
    Provider {
        known: &[(
            SendWithInvalidate,
            false,
            "the provider's library refuses it, or drops the key",
        )],
        ..plain("siw", &[0x62_6d74])
    },
];

/// Neither fault can be probed without a host, and hosts do well without either feature.
static UNKNOWN: Provider = Provider {
    known: &[
        (InlineSends, false, "some providers grant them and have no room"),
        (SendWithInvalidate, false, "some providers advertise it and fail"),
    ],
    ..plain("unknown", &[])
};

pub(crate) fn find(vendor: u32, part: u32) -> &'static Provider {
    let matches = |own: &&Provider| own.vendors.contains(&vendor) && own.parts.contains(&part);
    PROVIDERS.iter().find(matches).unwrap_or(&UNKNOWN)
}
