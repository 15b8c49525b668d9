//! The engine's processors, memory and limits.

use controller::Limits;

use super::field::{Field, Result};
use crate::keys;
use crate::model::{Engine, EngineOptions};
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
