//! Get Features and Set Features.

use nvme::admin::{FeatureCapabilities, FeatureDword10, Fid, NumberOfQueues, TemperatureThreshold};
use nvme::{Nsid, Status};

use super::smart::WARNING_KELVIN;
use crate::action::ControllerId;
use crate::connections::Connections;
use crate::controller::Controller;
use crate::controller::features::Features;
use crate::outbox::Outbox;
use crate::refresh::refresh_all;
use crate::request::{Reply, Request};
use crate::reservation::arbiter::Waiting;
use crate::reservation::rules::Operation;
use crate::reservation::sequence::submit;
use crate::served::Served;
use crate::sight::Sight;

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

pub fn get(served: &Served, controller: &Controller, request: Request) -> Result<Reply, Status> {
    // `nvme get-feature` probes for features, and gives up at Do Not Retry.
    get_feature(served, controller, request).map_err(|status| match status {
        Status::INVALID_FIELD => status.retryable(),
        _ => status,
    })
}

fn get_feature(
    served: &Served,
    controller: &Controller,
    request: Request,
) -> Result<Reply, Status> {
    let (fid, dword) = supported(controller, &request)?;
    let current = match dword.sel() {
        FeatureDword10::SEL_CURRENT => true,
        FeatureDword10::SEL_DEFAULT | FeatureDword10::SEL_SAVED => false,
        FeatureDword10::SEL_CAPABILITIES => return Ok(capabilities(fid)),
        _ => return Err(Status::INVALID_FIELD),
    };
    if fid == Fid::HOST_IDENTIFIER {
        let extended = request.command.cdw11.get() & 1 != 0;
        extended.then_some(()).ok_or(Status::INVALID_FIELD)?;
        request.expect_length(controller.host_id().len())?;
        return Ok(Reply::Data(controller.host_id().into()));
    }
    request.expect_length(0)?;
    feature(served, controller, fid, current, &request).map(Reply::dword)
}

fn feature(
    served: &Served,
    controller: &Controller,
    fid: Fid,
    current: bool,
    request: &Request,
) -> Result<u32, Status> {
    let features = if current { controller.features() } else { &Features::default() };
    Ok(match fid {
        Fid::ARBITRATION => NO_BURST_LIMIT,
        Fid::TEMPERATURE_THRESHOLD => {
            let which = TemperatureThreshold::from(request.command.cdw11.get());
            match (which.tmpsel(), which.thsel()) {
                (0, 0) => WARNING_KELVIN.into(),
                (0, 1) => 0,
                _ => return Err(Status::INVALID_FIELD),
            }
        }
        Fid::VOLATILE_WRITE_CACHE => features.write_cache.into(),
        Fid::NUMBER_OF_QUEUES => number_of_queues(served).into(),
        Fid::WRITE_ATOMICITY => features.disable_normal_atomicity.into(),
        Fid::ASYNC_EVENT_CONFIG if current => controller.events().enabled().into(),
        Fid::KEEP_ALIVE_TIMER if current => controller.kato_ms(),
        Fid::RESERVATION_NOTIFICATION_MASK => {
            features.notification_masks.get(reservable(served, controller, request)?)
        }
        Fid::RESERVATION_PERSISTENCE => {
            let arbiter = served
                .subsystem(controller.subsystem())
                .arbiter(reservable(served, controller, request)?);
            (current && arbiter.state().ptpl).into()
        }
        _ => 0,
    })
}

pub fn set(
    served: &mut Served,
    connections: &mut Connections,
    id: ControllerId,
    request: Request,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let controller = connections.controller_mut(id);
    let (fid, dword) = supported(controller, &request)?;
    if dword.sv() {
        return Err(Status::FEATURE_NOT_SAVEABLE);
    }
    if fid == Fid::HOST_IDENTIFIER {
        // Connect set it.
        return Err(Status::COMMAND_SEQUENCE_ERROR);
    }
    request.expect_length(0)?;
    let value = request.command.cdw11.get();
    let enable = value & 1 != 0;
    match fid {
        Fid::VOLATILE_WRITE_CACHE => {
            if std::mem::replace(&mut controller.features_mut().write_cache, enable) != enable {
                refresh_all(served, connections, id, outbox);
            }
        }
        Fid::NUMBER_OF_QUEUES => {
            return set_number_of_queues(served, value.into(), connections.has_io_queues(id));
        }
        Fid::WRITE_ATOMICITY => controller.features_mut().disable_normal_atomicity = enable,
        Fid::ASYNC_EVENT_CONFIG => controller.events_mut().enable(value.into(), outbox),
        Fid::KEEP_ALIVE_TIMER => {
            controller.set_kato(value);
            connections.keep_alive(id, request.now, outbox);
        }
        Fid::RESERVATION_NOTIFICATION_MASK => set_notification_mask(served, controller, &request)?,
        Fid::RESERVATION_PERSISTENCE => {
            let (nsid, operation) =
                (reservable(served, controller, &request)?, Operation::Persist(enable));
            let command = Waiting { tag: request.tag, issuer: id, operation };
            return submit(served, connections, nsid, command, outbox);
        }
        _ if feature(served, controller, fid, true, &request)? == value => {}
        _ => return Err(Status::FEATURE_NOT_CHANGEABLE),
    }
    Ok(Reply::DONE)
}

fn set_number_of_queues(
    served: &Served,
    asked: NumberOfQueues,
    has_io_queues: bool,
) -> Result<Reply, Status> {
    if asked.nsq_0based() == u16::MAX || asked.ncq_0based() == u16::MAX {
        return Err(Status::INVALID_FIELD);
    }
    if has_io_queues {
        return Err(Status::COMMAND_SEQUENCE_ERROR);
    }
    Ok(Reply::dword(number_of_queues(served)))
}

fn number_of_queues(served: &Served) -> NumberOfQueues {
    let queues_0based = served.limits().max_queues_per_host - 1;
    NumberOfQueues::new().with_nsq_0based(queues_0based).with_ncq_0based(queues_0based)
}

fn set_notification_mask(
    served: &Served,
    controller: &mut Controller,
    request: &Request,
) -> Result<(), Status> {
    let mask = request.command.cdw11.get() & NOTIFICATION_MASK_BITS;
    if request.command.nsid.get() == Nsid::BROADCAST {
        controller.features_mut().notification_masks.set_all(mask);
    } else {
        let nsid = reservable(served, controller, request)?;
        controller.features_mut().notification_masks.set(nsid, mask);
    }
    Ok(())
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

fn reservable(served: &Served, controller: &Controller, request: &Request) -> Result<Nsid, Status> {
    if request.command.nsid.get() == Nsid::BROADCAST {
        return Err(Status::INVALID_FIELD);
    }
    let nsid = request.nsid()?;
    if Sight::new(served, controller).accessible(nsid)?.shared {
        Err(Status::INVALID_FIELD)
    } else {
        Ok(nsid)
    }
}
