//! The Ceph cluster, and the names of what is in it.

use std::path::PathBuf;

use backend::rbd::path_of;

use super::field::{Field, Result};
use crate::model::{Ceph, Group};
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
