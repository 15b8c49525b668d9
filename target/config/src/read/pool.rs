//! Pools, and the API that makes volumes in them.

use super::ceph;
use super::field::{Field, Result, Section};
use crate::model::{Api, Pool};
use crate::{check_name, keys};

pub fn read(section: Section) -> Result<Pool> {
    let name = section.need("name").parse(|text| check_name(text).map(|()| text.into()))?;
    let path = match (section.written("path"), section.written("rbd_pool")) {
        (Some(path), None) => path.path()?,
        (None, Some(pool)) => ceph::pool(pool)?,
        (None, None) => {
            return Err(section.error("`path` is missing", "name a folder, or give `rbd_pool`"));
        }
        (Some(_), Some(pool)) => {
            return Err(pool.error("a pool has both `path` and `rbd_pool`", "remove one of them"));
        }
    };
    let pool = Pool::new(name, path);
    let ratio = |text: &str| {
        let ratio = text.parse().ok().filter(|own: &f64| own.is_finite() && *own > 0.0);
        ratio.ok_or("give a number above 0; 1 allows no overcommitment".into())
    };
    let overcommit = section.read("overcommit", |field| field.parse(ratio))?;
    let overcommit = overcommit.unwrap_or(pool.overcommit);
    Ok(Pool { overcommit, location: Some(section.location), ..pool })
}

pub fn api(field: Field) -> Result<Api> {
    let section = field.section(keys::API)?;
    let cure = |_| "write an address and a port, such as 192.0.2.1:9421".into();
    Ok(Api {
        address: section.need("listen").parse(|text| text.parse().map_err(cure))?,
        certificate_file: section.need("certificate_file").path()?,
        key_file: section.need("key_file").path()?,
        client_ca_file: section.need("client_ca_file").path()?,
    })
}
