//! The engine's processors, memory and limits.

use controller::Limits;

use super::field::{Field, Result};
use crate::keys;
use crate::model::{Engine, EngineOptions, RdmaOverrides};
use crate::units::{parse_cpus, parse_timeout};

pub fn read(field: Field) -> Result<Engine> {
    let (section, usual) = (field.section(keys::ENGINE)?, Limits::default());
    let cpus = |field: Field| match field.is_list() {
        true => parse_cpus(&field.list(Field::text)?.join(",")).map_err(|cure| field.invalid(cure)),
        false => field.parse(parse_cpus),
    };
    let number =
        |name, usual| section.read(name, Field::number).map(|number| number.unwrap_or(usual));
    Ok(Engine {
        cpus: section.read("cpus", cpus)?,
        memory: section.read("memory", Field::size)?,
        no_shared_receives: section.read("shared_receive_queues", Field::flag)? == Some(false),
        limits: Limits {
            max_queues_per_host: number("max_queues_per_host", usual.max_queues_per_host.into())?
                as u16,
            max_controllers: number("max_controllers", usual.max_controllers)?,
            max_controllers_per_host: number(
                "max_controllers_per_host",
                usual.max_controllers_per_host,
            )?,
            max_pending_queues: number("max_pending_queues", usual.max_pending_queues)?,
        },
        location: Some(field.location.clone()),
    })
}

pub fn options(field: Field) -> Result<EngineOptions> {
    let section = field.section(keys::ENGINE)?;
    let stall_timeout = section.read("stall_timeout", |field| field.parse(parse_timeout))?;
    Ok(EngineOptions {
        stall_timeout: stall_timeout.unwrap_or(EngineOptions::default().stall_timeout),
        own_max_controllers: section.get("max_controllers").is_some(),
        own_max_pending_queues: section.get("max_pending_queues").is_some(),
    })
}

pub fn rdma_overrides(field: Field) -> Result<RdmaOverrides> {
    let mut all = RdmaOverrides::default();
    let read = |entry: Field| {
        let section = entry.section(keys::RDMA_DEVICE)?;
        let name = section.read("name", Field::text)?;
        for key in keys::RDMA_DEVICE.iter().map(|key| key.name).filter(|&key| key != "name") {
            let Some(on) = section.read(key, Field::flag)? else { continue };
            if all.0.insert((name.map(String::from), key), on).is_some() {
                let cause = format!("`{key}` stands twice for {}", name.unwrap_or("every device"));
                return Err(section.error(cause, "remove one of them"));
            }
        }
        Ok(())
    };
    field.section(keys::ENGINE)?.read("rdma_devices", |list| list.list(read))?;
    Ok(all)
}
