//! How a device is used: as the operator says, or else the table of providers, or else the device.

use crate::limits::DeviceLimits;
use crate::provider::Provider;
use crate::traits::Trait;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    pub on: bool,
    pub reason: &'static str,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    provider: &'static str,
    choices: [Choice; Trait::ALL.len()],
}

impl Traits {
    /// `works` tries a trait on the device. No wish turns on what cannot work.
    pub(crate) fn choose(
        limits: &DeviceLimits,
        provider: &Provider,
        wish: impl Fn(Trait) -> Option<bool>,
        mut works: impl FnMut(Trait) -> bool,
    ) -> Self {
        let mut traits = Self { provider: provider.name, ..Self::default() };
        for which in Trait::ALL {
            let known = provider.known.iter().find(|known| known.0 == which);
            let (on, reason) = (wish(which).map(|on| (on, "the configuration says so")))
                .or(known.map(|&(_, on, reason)| (on, reason)))
                .unwrap_or_else(|| traits.usual(which, limits));
            let obstacle = || {
                let tried = || (!works(which)).then_some("the device refused when it was tried");
                obstacle(which, limits, wish(Trait::InCapsuleData)).or_else(tried)
            };
            traits.choices[which as usize] = match on.then(obstacle).flatten() {
                Some(reason) => Choice { on: false, reason },
                None => Choice { on, reason },
            };
        }
        traits
    }

    fn usual(&self, which: Trait, limits: &DeviceLimits) -> (bool, &'static str) {
        match which {
            Trait::SharedReceiveQueues | Trait::ThreadDomains => (true, "tried on the device"),
            Trait::InCapsuleData => match self.has(Trait::SharedReceiveQueues) {
                true => (true, "receives are shared"),
                false => (false, "each entry of each queue would need 8 KiB"),
            },
            Trait::InlineSends => (true, "for each queue pair that is granted room"),
            Trait::SendWithInvalidate => match limits.send_with_invalidate {
                true => (true, "the device advertises it"),
                false => (false, "the device does not advertise it"),
            },
            Trait::RelaxedOrdering => (true, "asked for; a device without it ignores that"),
            Trait::LosesReceives => (false, "the provider is not known to"),
        }
    }

    /// The name of the provider's library, or `unknown`.
    pub fn provider(&self) -> &'static str {
        self.provider
    }

    pub fn choice(&self, which: Trait) -> Choice {
        self.choices[which as usize]
    }

    pub fn has(&self, which: Trait) -> bool {
        self.choice(which).on
    }
}

fn obstacle(which: Trait, limits: &DeviceLimits, in_capsule: Option<bool>) -> Option<&'static str> {
    use Trait::*;
    match which {
        SharedReceiveQueues | InCapsuleData | ThreadDomains if limits.iwarp => {
            Some("on iWARP each connection has a protection domain to itself")
        }
        SharedReceiveQueues if limits.max_srq_wr == 0 => Some("the device has none"),
        SharedReceiveQueues | InCapsuleData if limits.max_sge < 2 => {
            Some("a receive cannot be scattered")
        }
        SharedReceiveQueues if in_capsule == Some(false) => Some("in_capsule_data is off"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Trait::*;
    use super::*;
    use crate::provider::find;

    fn able() -> DeviceLimits {
        let limits = DeviceLimits::default();
        DeviceLimits { max_sge: 4, max_srq_wr: 1024, send_with_invalidate: true, ..limits }
    }

    fn on(limits: DeviceLimits, vendor: u32, wish: impl Fn(Trait) -> Option<bool>) -> Vec<Trait> {
        let traits = Traits::choose(&limits, find(vendor, 0), wish, |own| own != ThreadDomains);
        Trait::ALL.into_iter().filter(|&own| traits.has(own)).collect()
    }

    #[test]
    fn an_unknown_provider_gets_nothing_that_is_known_to_be_advertised_wrongly() {
        assert_eq!(on(able(), 0, |_| None), [SharedReceiveQueues, InCapsuleData, RelaxedOrdering]);
    }

    #[test]
    fn the_configuration_overrides_the_table() {
        let wish = |own| (own == SendWithInvalidate).then_some(true);
        assert!(!on(able(), 0x14e4, |_| None).contains(&SendWithInvalidate));
        assert!(on(able(), 0x14e4, wish).contains(&SendWithInvalidate));
        assert_eq!(on(able(), 0xff_ffff, |_| Some(false)), []);
    }

    #[test]
    fn no_wish_puts_shared_memory_behind_an_iwarp_connection() {
        let chosen = on(DeviceLimits { iwarp: true, ..able() }, 0x1425, |_| Some(true));
        assert!(!chosen.contains(&SharedReceiveQueues) && !chosen.contains(&InCapsuleData));
    }
}
