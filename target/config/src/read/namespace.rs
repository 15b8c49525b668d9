//! A namespace, and its store.

use backend::{Cache, Spec, rbd};
use nvme::Nqn;
use uuid::Uuid;

use super::field::{Field, Result, Section};
use super::notes::Notes;
use super::{ceph, rate};
use crate::identity;
use crate::model::{Namespace, Options, Store};

pub fn read(section: &Section, nqn: &Nqn, notes: &mut Notes) -> Result<Namespace> {
    let flag = |name| section.read(name, Field::flag).map(Option::unwrap_or_default);
    let (read_only, shared) = (flag("read_only")?, flag("shared")?);
    let mut usual =
        Namespace::new(nqn, section.need("id").nsid()?, store(section, read_only, shared)?);
    let image = match &usual.store {
        Store::Path(spec) => rbd::name_in(&spec.path),
        Store::Null { .. } => None,
    };
    let is_image = image.is_some();
    if let Some((pool, Some(image))) = image {
        (usual.uuid, usual.nguid) = identity::of_image(nqn, usual.id, pool, image);
    }
    let options = Options {
        raw: section.read("format", |field| field.choice(&[true]))?.is_some(),
        preallocate: flag("preallocate")?,
        passthrough: flag("passthrough")?,
        own_uuid: is_image || section.written("uuid").is_some(),
        grouped: false,
        own_nguid: is_image || section.written("nguid").is_some(),
    };
    if options.preallocate && (read_only || section.written("path").is_none()) {
        let cause = "only a file that hosts may write can be preallocated";
        return Err(section.need("preallocate").error(cause, "remove `preallocate`"));
    }
    if options.passthrough && section.written("path").is_none() {
        let cause = "only an NVMe namespace can be passed through";
        return Err(section.need("passthrough").error(cause, "remove `passthrough`"));
    }
    notes.options.push((section.location.clone(), (nqn.clone(), usual.id), options));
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
        rate: rate::read(section, notes)?,
        location: Some(
            section
                .get("path")
                .or(section.get("rbd"))
                .map_or(&section.location, |path| path.location)
                .clone(),
        ),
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
    if let Some(image) = section.written("rbd") {
        refuse_beside_image(section)?;
        let (path, cache) = (ceph::image(image)?, Cache::default());
        return Ok(Store::Path(Spec { path, size, block_size, cache, read_only, shared }));
    }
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

fn refuse_beside_image(section: &Section) -> Result<()> {
    let cures = [
        ("path", "remove one of them"),
        ("backend", "remove one of them"),
        ("shared", "remove it: targets share an image through `ceph.group`"),
        ("cache", "remove it: an image is always served without a cache"),
        ("preallocate", "remove it, and make the image with `rbd create --thick-provision`"),
        ("passthrough", "remove it: only an NVMe namespace can be passed through"),
    ];
    cures.into_iter().try_for_each(|(key, cure)| match section.written(key) {
        Some(field) => Err(field.error(format!("`{key}` cannot go with `rbd`"), cure)),
        None => Ok(()),
    })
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
