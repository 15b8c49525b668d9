//! The SMART / Health Information log page.

use nvme::le::U128;
use nvme::log::{GetLogPage, Smart};
use nvme::{Nsid, Status};
use zerocopy::{IntoBytes, transmute};

use crate::action::{Action, Health, Ticket};
use crate::connections::Connections;
use crate::controller::Controller;
use crate::outbox::{Awaited, Outbox};
use crate::request::{Reply, Request};
use crate::served::Served;
use crate::sight::Sight;

/// The thresholds that the specification recommends.
pub const WARNING_KELVIN: u16 = 343;
pub const CRITICAL_KELVIN: u16 = 373;

/// The page follows in [`answer`].
pub fn request(
    served: &Served,
    controller: &mut Controller,
    request: Request,
    get: GetLogPage,
    outbox: &mut Outbox,
) -> Result<Reply, Status> {
    let nsid = match request.command.nsid.get() {
        0 | Nsid::BROADCAST => None,
        _ => Some(request.nsid()?),
    };
    if nsid.is_some_and(|nsid| Sight::new(served, controller).shape(nsid).is_none()) {
        return Err(Status::INVALID_NAMESPACE);
    }
    if controller.health_requests_mut().add(nsid, request.tag, get) {
        query(served, controller, nsid, outbox);
    }
    Ok(Reply::Apart)
}

pub fn answer(
    served: &Served,
    connections: &mut Connections,
    ticket: Ticket,
    health: &Health,
    outbox: &mut Outbox,
) {
    let Some(Awaited::Smart(id, nsid)) = outbox.redeem(ticket) else { return };
    if connections.controllers().get(id).is_none() {
        return;
    }
    let controller = connections.controller_mut(id);
    let page = summarize(health, controller.errors().count());
    let (requests, again) = controller.health_requests_mut().query_ended(nsid);
    for (tag, get) in requests {
        outbox.reply(tag, Reply::log_page(page.as_bytes(), &get));
    }
    if again {
        query(served, controller, nsid, outbox);
    }
}

fn query(served: &Served, controller: &Controller, nsid: Option<Nsid>, outbox: &mut Outbox) {
    let stores = match nsid {
        Some(nsid) => {
            let seen = Sight::new(served, controller).get(nsid);
            seen.and_then(|seen| seen.attachment.volume).into_iter().collect()
        }
        None => Sight::new(served, controller).whole(controller).into_keys().collect(),
    };
    let ticket = outbox.ticket(Awaited::Smart(controller.id(), nsid));
    outbox.push(Action::QueryHealth { ticket, volumes: stores });
}

/// Our own counters, plus each device's; of several devices, the worst figure stands.
fn summarize(health: &Health, logged_errors: u64) -> Smart {
    let units = |bytes: u64| U128::new(bytes.div_ceil(512_000).into());
    let mut all = Smart {
        available_spare: 100,
        data_units_read: units(health.read_bytes),
        data_units_written: units(health.written_bytes),
        host_reads: u128::from(health.read_commands).into(),
        host_writes: u128::from(health.write_commands).into(),
        media_errors: u128::from(health.media_errors).into(),
        error_log_entries: u128::from(logged_errors).into(),
        ..Smart::default()
    };
    let add = |sum: &mut U128, more: U128| sum.set(sum.get().saturating_add(more.get()));
    for &page in &health.device_logs {
        let device: Smart = transmute!(page);
        all.critical_warning |= device.critical_warning;
        all.temperature_kelvin = all.temperature_kelvin.max(device.temperature_kelvin);
        all.available_spare = all.available_spare.min(device.available_spare);
        all.spare_threshold = all.spare_threshold.max(device.spare_threshold);
        all.percentage_used = all.percentage_used.max(device.percentage_used);
        all.busy_minutes = all.busy_minutes.max(device.busy_minutes);
        all.power_cycles = all.power_cycles.max(device.power_cycles);
        all.power_on_hours = all.power_on_hours.max(device.power_on_hours);
        all.unsafe_shutdowns = all.unsafe_shutdowns.max(device.unsafe_shutdowns);
        add(&mut all.data_units_read, device.data_units_read);
        add(&mut all.data_units_written, device.data_units_written);
        add(&mut all.host_reads, device.host_reads);
        add(&mut all.host_writes, device.host_writes);
        add(&mut all.media_errors, device.media_errors);
    }
    all
}
