use crate::fabric::Fabric;
use crate::ring::Ring;

/// What a reactor runs on.
pub trait Platform: 'static {
    type Fabric: Fabric;
    type Ring: Ring;
    /// Off only to measure what counting costs.
    const COUNTING: bool = true;
}
