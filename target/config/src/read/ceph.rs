//! The Ceph cluster, and the names of what is in it.

use std::path::PathBuf;

use backend::rbd::{name_in, path_of};
use nvme::Cntlid;
use uuid::Uuid;

use super::field::{Field, Result};
use crate::diagnostic::Diagnostic;
use crate::model::{Ceph, Config, Group, Namespace, Pool, Store};
use crate::{check_name, keys};

pub fn read(field: Field) -> Result<Ceph> {
    let (section, usual) = (field.section(keys::CEPH)?, Ceph::default());
    let user = |text: &str| match text.strip_prefix("client.").unwrap_or(text) {
        user if is_plain(user) => Ok(user.into()),
        _ => Err("name a Ceph user, such as `nvmeofd` for client.nvmeofd".into()),
    };
    let group = |text: &str| {
        let (pool, name) = split(text).ok_or("write POOL/NAME, such as rbd/store")?;
        check_name(name).map(|()| Group { pool: pool.into(), name: name.into() })
    };
    let name = |text: &str| check_name(text).map(|()| text.into());
    Ok(Ceph {
        config: section.read("config", Field::path)?.unwrap_or(usual.config),
        user: section.read("user", |field| field.parse(user))?.unwrap_or(usual.user),
        group: section.read("group", |field| field.parse(group))?,
        name: section.read("name", |field| field.parse(name))?,
    })
}

pub fn is_image(namespace: &Namespace) -> bool {
    matches!(&namespace.store, Store::Path(spec) if name_in(&spec.path).is_some())
}

/// A host takes all that has one NQN for one subsystem, whichever target it comes from.
pub fn check_group(config: &Config, ceph: &Ceph) -> Result<()> {
    let shared = config.subsystems.iter().filter(|own| own.namespaces.iter().any(is_image));
    for subsystem in shared.filter(|_| ceph.group.is_some()) {
        if let Some(own) = subsystem.namespaces.iter().find(|own| !is_image(own) && !own.shared) {
            let cause = "the other targets of the group could not serve this namespace";
            let cure = "move it to a subsystem that has no RBD image";
            return Err(Diagnostic::new(cause, cure).at(own.location.clone()));
        }
        if subsystem.cntlids != (1..=Cntlid::MAX) {
            let cause = "the targets of a group share out the controller IDs by themselves";
            let cure = "remove `cntlid_min` and `cntlid_max`";
            return Err(Diagnostic::new(cause, cure).at(subsystem.location.clone()));
        }
    }
    Ok(())
}

/// Whichever opened it first would take the image from the other's hosts.
pub fn check_not_pooled(config: &Config, pools: &[Pool]) -> Result<()> {
    for (_, namespace) in config.namespaces() {
        let Store::Path(spec) = &namespace.store else { continue };
        let Some((place, Some(image))) = name_in(&spec.path) else { continue };
        let stem = image.split_once('.').filter(|_| image.ends_with(".img"));
        if stem.is_some_and(|own| Uuid::try_parse(own.0).is_ok())
            && let Some(pool) = pools.iter().find(|own| own.path == path_of(place, None))
        {
            let cause = format!("images with such names belong to the pool `{}`", pool.name);
            let cure = "give hosts the volume with `nvmeofd volume grant`, or serve a copy";
            return Err(Diagnostic::new(cause, cure).at(namespace.location.clone()));
        }
    }
    Ok(())
}

pub fn image(field: Field) -> Result<PathBuf> {
    let cure = "write POOL/IMAGE, such as rbd/vol1, with no RADOS namespace and no snapshot";
    field.parse(|text| split(text).map(|(pool, image)| path_of(pool, image)).ok_or(cure.into()))
}

pub fn pool(field: Field) -> Result<PathBuf> {
    let cure = "name a Ceph pool, such as `rbd`";
    field.parse(|text| is_plain(text).then(|| path_of(text, None)).ok_or(cure.into()))
}

fn split(text: &str) -> Option<(&str, &str)> {
    text.split_once('/').filter(|(pool, name)| is_plain(pool) && is_plain(name))
}

/// Whether it stays one name, in a path and to the `rbd` command.
fn is_plain(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && !name.contains(|letter: char| letter.is_control() || "/@".contains(letter))
}
