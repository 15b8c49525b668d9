//! A subsystem.

use super::field::{Field, Result, Section, suggest};
use super::notes::Notes;
use super::{host, namespace};
use crate::keys;
use crate::model::{Listener, Subsystem};

pub fn read(section: &Section, listeners: &[Listener], notes: &mut Notes) -> Result<Subsystem> {
    let nqn = section.need("nqn").nqn()?;
    if nqn.is_discovery() {
        return Err(section.need("nqn").invalid("that is discovery's own name; choose another"));
    }
    let mut subsystem = Subsystem::new(nqn.clone(), None);
    subsystem.namespaces = section
        .each("namespaces", keys::NAMESPACE, |section| namespace::read(&section, &nqn, notes))?;
    let ids: Vec<_> = subsystem.namespaces.iter().map(|namespace| namespace.id).collect();
    subsystem.hosts = host::read(section.need("hosts"), &nqn, &ids, notes)?;
    let named = |field: Field| {
        let names = listeners.iter().map(|listener| listener.name.as_str());
        field.parse(|name| {
            if names.clone().any(|own| own == name) {
                Ok(name.into())
            } else {
                Err(suggest(name, names))
            }
        })
    };
    subsystem.listeners = section.read("listeners", |field| field.list(named))?;
    subsystem.serial =
        section.read("serial", |field| ascii(field, 20))?.unwrap_or(subsystem.serial);
    subsystem.model = section.read("model", |field| ascii(field, 40))?.unwrap_or(subsystem.model);
    let least = section.read("cntlid_min", Field::number)?.unwrap_or(*subsystem.cntlids.start());
    subsystem.cntlids =
        least..=section.read("cntlid_max", Field::number)?.unwrap_or(*subsystem.cntlids.end());
    if subsystem.cntlids.is_empty() {
        return Err(section.need("cntlid_min").invalid("keep it at or below `cntlid_max`"));
    }
    Ok(Subsystem { location: Some(section.location.clone()), ..subsystem })
}

fn ascii(field: Field, most: usize) -> Result<String> {
    field.parse(|text| {
        match text.len() <= most && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
            true => Ok(text.into()),
            false => Err(format!("use at most {most} ASCII characters")),
        }
    })
}
