//! Who may connect to a subsystem.

use nvme::{DhchapKey, Nqn, Nsid};

use super::field::{Field, Result, Section};
use super::notes::Notes;
use super::{key_file, rate};
use crate::keys;
use crate::model::Host;

/// `None` lets any host in.
pub fn read(
    hosts: Field,
    subsystem: &Nqn,
    ids: &[Nsid],
    notes: &mut Notes,
) -> Result<Option<Vec<Host>>> {
    let one = |field: Field| match field.text() {
        Ok(_) => plain(field),
        Err(_) => host(&field.section(keys::HOST)?, subsystem, ids, notes),
    };
    match hosts.text() {
        _ if hosts.is_list() => hosts.list(one).map(Some),
        Ok(word) if word.eq_ignore_ascii_case("any") => Ok(None),
        _ => Ok(Some(vec![plain(hosts)?])),
    }
}

/// The prefix keeps `[any]` and `nqn:name` from passing as names.
fn plain(field: Field) -> Result<Host> {
    if !field.text().is_ok_and(|text| text.starts_with("nqn.") && !text.contains(',')) {
        return Err(field.invalid("write `hosts: any`, or a list of NQNs or of `- nqn: ...`"));
    }
    Ok(Host { rights: controller::Host::new(field.nqn()?), rate: <_>::default() })
}

fn host(section: &Section, subsystem: &Nqn, ids: &[Nsid], notes: &mut Notes) -> Result<Host> {
    let known = |field: Field| match field.nsid()? {
        id if ids.contains(&id) => Ok(id),
        id => Err(field.error(
            format!("the subsystem has no namespace {id}"),
            "add it, or take it off this list",
        )),
    };
    let read_only = |field: Field| match field.is_list() {
        true => field.list(known),
        false => Ok(if field.flag()? { ids.into() } else { Vec::new() }),
    };
    // Plain `null` is no value in YAML, and the specification's name for no group.
    let group =
        |field: Field| if field.is_null() { Ok(0) } else { field.choice(&[0, 1, 2, 3, 4, 5]) };
    let mut dhchap = |name| key_file::read::<DhchapKey>(section.get(name), "gen-dhchap-key", notes);
    let rights = controller::Host {
        nqn: section.need("nqn").nqn()?,
        dhchap_key: dhchap("dhchap_key_file")?,
        dhchap_ctrl_key: dhchap("dhchap_ctrl_key_file")?,
        dhchap_hash: section.read("dhchap_hash", |field| field.choice(&[1, 2, 3]))?,
        dhchap_group: section.read("dhchap_group", group)?,
        namespaces: section.read("namespaces", |field| field.list(known))?,
        read_only: section.read("read_only", read_only)?.unwrap_or_default(),
    };
    let extras = ["dhchap_ctrl_key_file", "dhchap_hash", "dhchap_group"];
    if let Some(extra) = extras
        .into_iter()
        .find_map(|name| section.written(name))
        .filter(|_| section.written("dhchap_key_file").is_none())
    {
        return Err(extra.error("this has no effect without a host key", "add `dhchap_key_file`"));
    }
    if rights
        .dhchap_key
        .as_ref()
        .zip(rights.dhchap_ctrl_key.as_ref())
        .is_some_and(|(host, ours)| host.overlaps(ours))
    {
        let cause = "the host and the target have the same key";
        return Err(section
            .need("dhchap_ctrl_key_file")
            .error(cause, "make another with `nvme gen-dhchap-key`"));
    }
    // Unlike the others, one without a value would quietly let the host in without a key.
    if let Some(key) = key_file::read(section.written("tls_key_file"), "gen-tls-key", notes)? {
        notes
            .tls_keys
            .push((section.location.clone(), (subsystem.clone(), rights.nqn.clone(), key)));
    }
    Ok(Host { rights, rate: rate::read(section, notes)? })
}
