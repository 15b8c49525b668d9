//! Get Features and Set Features.

use std::collections::BTreeMap;

use nvme::admin::*;
use nvme::{Nsid, Status};

use super::smart::WARNING_KELVIN;
use super::valid_nsid;
use crate::connect::round_kato;
use crate::state::Controller;
use crate::target::{Reply, Request};
use crate::*;

/// Vendor specific, and always 0. Asked for every feature, nvme-cli exits with this one's status.
const LAST: Fid = Fid(0xff);

pub const IO_FEATURES: &[Fid] = &[
    Fid::ARBITRATION,
    Fid::POWER_MANAGEMENT,
    Fid::TEMPERATURE_THRESHOLD,
    Fid::ERROR_RECOVERY,
    Fid::VOLATILE_WRITE_CACHE,
    Fid::NUMBER_OF_QUEUES,
    Fid::WRITE_ATOMICITY,
    Fid::ASYNC_EVENT_CONFIG,
    Fid::KEEP_ALIVE_TIMER,
    Fid::IO_COMMAND_SET_PROFILE,
    Fid::HOST_IDENTIFIER,
    Fid::RESERVATION_NOTIFICATION_MASK,
    Fid::RESERVATION_PERSISTENCE,
    LAST,
];
const DISCOVERY_FEATURES: &[Fid] = &[Fid::ASYNC_EVENT_CONFIG, Fid::KEEP_ALIVE_TIMER, LAST];
/// Features that report how the controller works, and accept only that value.
const FIXED: &[Fid] = &[
    Fid::ARBITRATION,
    Fid::POWER_MANAGEMENT,
    Fid::TEMPERATURE_THRESHOLD,
    Fid::ERROR_RECOVERY,
    Fid::IO_COMMAND_SET_PROFILE,
    Fid::HOST_IDENTIFIER,
    LAST,
];
const NO_BURST_LIMIT: u32 = 0b111;
const NOTIFICATION_MASK_BITS: u32 = 0b1110;

/// What a host has set. A reset restores the defaults.
pub struct Features {
    pub events: Events,
    pub write_cache: bool,
    pub notification_masks: BTreeMap<Nsid, u32>,
    disable_normal_atomicity: bool,
}

impl Default for Features {
    fn default() -> Self {
        Self {
            events: Events::new(),
            write_cache: true,
            notification_masks: BTreeMap::new(),
            disable_normal_atomicity: false,
        }
    }
}

impl Target {
    pub(super) fn get_features(&self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        // `nvme get-feature` probes for features, and gives up at Do Not Retry.
        self.get_feature(&self.controllers[&id], r).map_err(|status| match status {
            Status::INVALID_FIELD => status.retryable(),
            _ => status,
        })
    }

    fn get_feature(&self, controller: &Controller, r: Request) -> Result<Reply, Status> {
        let (fid, dword) = supported(controller, &r)?;
        let current = match dword.sel() {
            FeatureDword10::SEL_CURRENT => true,
            FeatureDword10::SEL_DEFAULT | FeatureDword10::SEL_SAVED => false,
            FeatureDword10::SEL_CAPABILITIES => return Ok(capabilities(fid)),
            _ => return Err(Status::INVALID_FIELD),
        };
        if fid == Fid::HOST_IDENTIFIER {
            let extended = r.command.cdw11.get() & 1 != 0;
            extended.then_some(()).ok_or(Status::INVALID_FIELD)?;
            r.expect_length(controller.host_id.len())?;
            return Ok(Reply::Data(controller.host_id.into()));
        }
        r.expect_length(0)?;
        self.feature(controller, fid, current, &r).map(Reply::dword)
    }

    fn feature(&self, c: &Controller, fid: Fid, current: bool, r: &Request) -> Result<u32, Status> {
        let features = if current { &c.features } else { &Features::default() };
        let queues_0based = self.limits.max_queues_per_host - 1;
        Ok(match fid {
            Fid::ARBITRATION => NO_BURST_LIMIT,
            Fid::TEMPERATURE_THRESHOLD => {
                let which = TemperatureThreshold::from(r.command.cdw11.get());
                match (which.tmpsel(), which.thsel()) {
                    (0, 0) => WARNING_KELVIN.into(),
                    (0, 1) => 0,
                    _ => return Err(Status::INVALID_FIELD),
                }
            }
            Fid::VOLATILE_WRITE_CACHE => features.write_cache.into(),
            Fid::NUMBER_OF_QUEUES => NumberOfQueues::new()
                .with_nsq_0based(queues_0based)
                .with_ncq_0based(queues_0based)
                .into(),
            Fid::WRITE_ATOMICITY => features.disable_normal_atomicity.into(),
            Fid::ASYNC_EVENT_CONFIG => features.events.into(),
            Fid::KEEP_ALIVE_TIMER if current => c.kato_ms,
            Fid::RESERVATION_NOTIFICATION_MASK => {
                features.notification_masks.get(&reservable(c, r)?).copied().unwrap_or(0)
            }
            Fid::RESERVATION_PERSISTENCE => {
                let arbiter = &self.subsystems[&c.subsystem].arbiters[&reservable(c, r)?];
                (current && arbiter.persists()).into()
            }
            _ => 0,
        })
    }

    pub(super) fn set_features(&mut self, id: ControllerId, r: Request) -> Result<Reply, Status> {
        let (fid, dword) = supported(&self.controllers[&id], &r)?;
        if dword.sv() {
            return Err(Status::FEATURE_NOT_SAVEABLE);
        }
        if fid == Fid::HOST_IDENTIFIER {
            // Connect set it.
            return Err(Status::COMMAND_SEQUENCE_ERROR);
        }
        r.expect_length(0)?;
        let value = r.command.cdw11.get();
        let controller = self.controller(id);
        match fid {
            Fid::VOLATILE_WRITE_CACHE => {
                controller.features.write_cache = value & 1 != 0;
                self.refresh(id, None);
            }
            Fid::NUMBER_OF_QUEUES => return self.set_number_of_queues(id, &r),
            Fid::WRITE_ATOMICITY => controller.features.disable_normal_atomicity = value & 1 != 0,
            Fid::ASYNC_EVENT_CONFIG => {
                controller.features.events = value.into();
                self.deliver(id);
            }
            Fid::KEEP_ALIVE_TIMER => {
                controller.kato_ms = round_kato(value);
                self.keep_alive(id);
            }
            Fid::RESERVATION_NOTIFICATION_MASK => {
                let nsids = match r.command.nsid.get() {
                    Nsid::BROADCAST => controller.active().map(|(nsid, _)| nsid).collect(),
                    _ => vec![reservable(controller, &r)?],
                };
                let masks = nsids.into_iter().map(|nsid| (nsid, value & NOTIFICATION_MASK_BITS));
                controller.features.notification_masks.extend(masks);
            }
            Fid::RESERVATION_PERSISTENCE => {
                let nsid = reservable(controller, &r)?;
                return self.set_persistence(id, nsid, r.tag, value & 1 != 0);
            }
            _ if self.feature(&self.controllers[&id], fid, true, &r)? == value => {}
            _ => return Err(Status::FEATURE_NOT_CHANGEABLE),
        }
        Ok(Reply::DONE)
    }

    fn set_number_of_queues(&self, id: ControllerId, r: &Request) -> Result<Reply, Status> {
        let (controller, asked) = (&self.controllers[&id], r.command.cdw11.get());
        let asked = NumberOfQueues::from(asked);
        if asked.nsq_0based() == u16::MAX || asked.ncq_0based() == u16::MAX {
            return Err(Status::INVALID_FIELD);
        }
        if controller.queues.len() > 1 {
            return Err(Status::COMMAND_SEQUENCE_ERROR);
        }
        self.feature(controller, Fid::NUMBER_OF_QUEUES, true, r).map(Reply::dword)
    }
}

fn supported(controller: &Controller, request: &Request) -> Result<(Fid, FeatureDword10), Status> {
    let dword = FeatureDword10::from(request.command.cdw10.get());
    let (fid, all) = (Fid(dword.fid()), [IO_FEATURES, DISCOVERY_FEATURES]);
    let known = all[usize::from(controller.is_discovery())].contains(&fid);
    if known { Ok((fid, dword)) } else { Err(Status::INVALID_FIELD) }
}

fn capabilities(fid: Fid) -> Reply {
    let namespace_specific =
        matches!(fid, Fid::RESERVATION_NOTIFICATION_MASK | Fid::RESERVATION_PERSISTENCE);
    let answer = FeatureCapabilities::new()
        .with_changeable(!FIXED.contains(&fid))
        .with_namespace_specific(namespace_specific);
    Reply::dword(answer)
}

fn reservable(controller: &Controller, request: &Request) -> Result<Nsid, Status> {
    if request.command.nsid.get() == Nsid::BROADCAST {
        return Err(Status::INVALID_FIELD);
    }
    let nsid = valid_nsid(request)?;
    if controller.accessible(nsid)?.shared { Err(Status::INVALID_FIELD) } else { Ok(nsid) }
}
