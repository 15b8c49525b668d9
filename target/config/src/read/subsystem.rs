//! Subsystems, with their hosts and namespaces.

use std::io::Read;

use engine::Rate;
use engine::storage::{Cache, Spec};
use nvme::{DhchapKey, Nqn, Nsid};
use uuid::Uuid;

use super::field::{Field, Result, Section, suggest};
use crate::*;

const MAX_KEY_FILE_BYTES: u64 = 4096;

pub fn read(section: &Section, listeners: &[Listener]) -> Result<Subsystem> {
    let nqn = section.need("nqn").nqn()?;
    if nqn.is_discovery() {
        return Err(section.need("nqn").invalid("that is discovery's own name; choose another"));
    }
    let mut subsystem = Subsystem::new(nqn.clone(), None);
    subsystem.namespaces = section.each("namespaces", keys::NAMESPACE, |s| namespace(&s, &nqn))?;
    let (hosts, ids) =
        (section.need("hosts"), subsystem.namespaces.iter().map(|ns| ns.id).collect::<Vec<_>>());
    if hosts.is_list() {
        subsystem.hosts = Some(section.each("hosts", keys::HOST, |s| host(&s, &ids))?);
    } else if !hosts.text().is_ok_and(|word| word.eq_ignore_ascii_case("any")) {
        return Err(hosts.invalid("write `any`, or a list of `- nqn: ...`"));
    }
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

fn nsid(field: Field) -> Result<Nsid> {
    Ok(Nsid::new(field.number()?).expect("the key's range holds only valid IDs"))
}

fn host(section: &Section, ids: &[Nsid]) -> Result<Host> {
    let known = |field: Field| match nsid(field)? {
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
    let rights = controller::Host {
        nqn: section.need("nqn").nqn()?,
        dhchap_key: section.read("dhchap_key_file", key)?,
        dhchap_ctrl_key: section.read("dhchap_ctrl_key_file", key)?,
        dhchap_hash: section.read("dhchap_hash", |field| field.choice(&[1, 2, 3]))?,
        dhchap_group: section.read("dhchap_group", group)?,
        namespaces: section.read("namespaces", |field| field.list(known))?,
        read_only: section.read("read_only", read_only)?.unwrap_or_default(),
    };
    let extras = ["dhchap_ctrl_key_file", "dhchap_hash", "dhchap_group"];
    if let Some(extra) = extras
        .into_iter()
        .find_map(|name| section.written(name))
        .filter(|_| rights.dhchap_key.is_none())
    {
        return Err(extra.error("this has no effect without a host key", "add `dhchap_key_file`"));
    }
    if rights.dhchap_key.is_some() && rights.dhchap_key == rights.dhchap_ctrl_key {
        let cause = "the host and the target have the same key";
        return Err(section
            .need("dhchap_ctrl_key_file")
            .error(cause, "make another with `nvme gen-dhchap-key`"));
    }
    Ok(Host { rights, rate: rate(section)? })
}

fn key(field: Field) -> Result<DhchapKey> {
    let (path, mut text) = (field.path()?, String::new());
    let refuse = |cause: String| {
        field.error(
            format!("{}: {cause}", path.display()),
            "write the output of `nvme gen-dhchap-key` to that file",
        )
    };
    // A pipe would block a reload for ever.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(refuse("this is not a file".into()));
    }
    let file = std::fs::File::open(&path)
        .and_then(|file| file.take(MAX_KEY_FILE_BYTES).read_to_string(&mut text));
    file.map_err(|error| refuse(error.to_string()))?;
    text.trim_start_matches('\u{feff}')
        .trim()
        .parse()
        .map_err(|error: nvme::InvalidKey| refuse(error.to_string()))
}

fn rate(section: &Section) -> Result<Rate> {
    let Some(limits) = section.read("limits", |field| field.section(keys::RATE))? else {
        return Ok(Rate::default());
    };
    let bandwidth = |field: Field| {
        field.parse(|text| match parse_size(text.strip_suffix("/s").unwrap_or(text))? {
            0 => Err("remove the key to have no limit".into()),
            bytes => Ok(bytes),
        })
    };
    Ok(Rate {
        iops: limits.read("iops", Field::number)?,
        bytes_per_second: limits.read("bandwidth", bandwidth)?,
    })
}

fn namespace(section: &Section, nqn: &Nqn) -> Result<Namespace> {
    let flag = |name| section.read(name, Field::flag).map(Option::unwrap_or_default);
    let (read_only, shared) = (flag("read_only")?, flag("shared")?);
    let usual = Namespace::new(nqn, nsid(section.need("id"))?, store(section, read_only, shared)?);
    let uuid = |field: Field| {
        field.parse(|text| {
            Uuid::try_parse(text)
                .ok()
                .filter(|id| !id.is_nil())
                .ok_or("make one with `uuidgen`".into())
        })
    };
    Ok(Namespace {
        read_only,
        shared,
        uuid: section.read("uuid", uuid)?.unwrap_or(usual.uuid),
        nguid: section.read("nguid", hexadecimal)?.unwrap_or(usual.nguid),
        eui64: section.read("eui64", hexadecimal)?.unwrap_or(usual.eui64),
        ana_group: section.read("ana_group", Field::number)?.unwrap_or(usual.ana_group),
        rate: rate(section)?,
        location: Some(section.get("path").map_or(&section.location, |path| path.location).clone()),
        ..usual
    })
}

fn store(section: &Section, read_only: bool, shared: bool) -> Result<Store> {
    let size = section.read("size", Field::size)?;
    let block_size = section.read("block_size", |field| match field.size()? {
        size @ (512 | 4096) => Ok(size as u32),
        _ => Err(field.invalid("use 512 or 4096")),
    })?;
    let cache = section
        .read("cache", |field| field.choice(&[Cache::Auto, Cache::Direct, Cache::Buffered]))?;
    if shared && cache == Some(Cache::Buffered) {
        return Err(section.need("cache").invalid(
            "a shared namespace must be direct, or each target would serve its own stale cache",
        ));
    }
    match (section.written("backend"), section.written("path")) {
        (None, Some(path)) => Ok(Store::Path(Spec {
            path: path.path()?,
            size,
            block_size,
            cache: cache.unwrap_or_default(),
            read_only,
            shared,
        })),
        (None, None) => {
            Err(section.error("`path` is missing", "name a file, a block device or /dev/ngXnY"))
        }
        (Some(backend), None)
            if backend.is_null() || backend.text()?.eq_ignore_ascii_case("null") =>
        {
            let block_size = block_size.unwrap_or(4096);
            let bytes = size.filter(|&bytes| bytes >= block_size.into());
            let bytes = bytes.ok_or_else(|| {
                section.error("the null backend has no `size`", "add one, such as `size: 1TiB`")
            })?;
            Ok(Store::Null { bytes, block_size })
        }
        (Some(backend), _) => Err(backend.error(
            "`backend` is only for `null`, which takes no `path`",
            "remove it: `path` decides the rest",
        )),
    }
}

fn hexadecimal<const N: usize>(field: Field) -> Result<[u8; N]> {
    field.parse(|text| {
        let digits = text.strip_prefix("0x").unwrap_or(text).replace(['-', ':'], "");
        let whole = digits.len() == 2 * N && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = if text == "none" {
            Some(0)
        } else {
            u128::from_str_radix(&digits, 16).ok().filter(|_| whole)
        };
        let bytes =
            number.ok_or(format!("write {} hexadecimal digits, or `none`", 2 * N))?.to_be_bytes();
        Ok(std::array::from_fn(|index| bytes[16 - N + index]))
    })
}
