//! The ways in which devices differ.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trait {
    SharedReceiveQueues,
    /// Without it a receive holds only a command, and lies in its pair's own memory.
    InCapsuleData,
    InlineSends,
    SendWithInvalidate,
    RelaxedOrdering,
    ThreadDomains,
    LosesReceives,
}

impl Trait {
    /// Each depends only on those before it.
    pub const ALL: [Self; 7] = [
        Self::SharedReceiveQueues,
        Self::InCapsuleData,
        Self::InlineSends,
        Self::SendWithInvalidate,
        Self::RelaxedOrdering,
        Self::ThreadDomains,
        Self::LosesReceives,
    ];

    /// Its key in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::SharedReceiveQueues => "shared_receive_queues",
            Self::InCapsuleData => "in_capsule_data",
            Self::InlineSends => "inline_sends",
            Self::SendWithInvalidate => "send_with_invalidate",
            Self::RelaxedOrdering => "relaxed_ordering",
            Self::ThreadDomains => "thread_domains",
            Self::LosesReceives => "loses_receives",
        }
    }
}
