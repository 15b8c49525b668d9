//! Finds, creates, claims and opens images.

use std::fs::Metadata;
use std::io;
use std::sync::Arc;

use ceph::{Image, Pool};
use controller::{Geometry, StoreId};

use super::access::{Access, Held};
use super::claim::{check, claim};
use super::handle::OpenImage;
use super::name::{failure_domain, image_in, number_for};
use super::problems;
use super::session::Session;
use super::sessions::session;
use super::stop::enrol;
use crate::description::{Abilities, Description, Details, Kind, Site};
use crate::driver::Driver;
use crate::problem::Problem;
use crate::spec::Spec;
use crate::store::{Medium, Opened, Store};

pub const DEFAULT_BLOCK_SIZE: u32 = 4096;
/// The unit in which OSDs allocate.
const UNIT_BYTES: u32 = 4096;
const IDENTITY_PREFIX: &str = "rbd:";

/// What hosts see of an image of this size.
pub fn geometry(bytes: u64, block_size: u32) -> Geometry {
    Geometry {
        blocks: bytes / u64::from(block_size),
        block_shift: block_size.ilog2() as u8,
        physical_bytes: UNIT_BYTES,
        optimal_io_bytes: 0,
        discard_bytes: UNIT_BYTES,
        deallocated_reads_zero: true,
        write_cache: false,
        zoned: None,
    }
}

pub struct Images;

impl Driver for Images {
    fn describe(&self, spec: &Spec, _: Option<&Metadata>) -> Option<Result<Description, Problem>> {
        image_in(&spec.path).map(|(pool, name)| describe(spec, pool, name))
    }

    fn has_described(&self, description: &Description) -> bool {
        description.kind == Kind::Block && description.identity.starts_with(IDENTITY_PREFIX)
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            grows: true,
            any_block_size: true,
            known_by_path: false,
            shares_reading: true,
            tells_of_growth: true,
        }
    }

    fn details(&self, _spec: &Spec, _description: &Description) -> Option<Details> {
        None
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        _reactors: usize,
    ) -> Result<Opened, Problem> {
        let (handle, bytes) = open(spec, description)?;
        Ok(Opened {
            backing: Store::with_handle(id, Medium::Block { direct: true }, handle),
            geometry: geometry(bytes, description.block_size),
            why_buffered: None,
            unsynced: Vec::new(),
        })
    }
}

fn identity(session: &Session, pool: &Pool, image_id: &str) -> String {
    format!("{IDENTITY_PREFIX}{}/{}/{image_id}", session.fsid(), pool.id())
}

fn describe(spec: &Spec, pool: &str, name: &str) -> Result<Description, Problem> {
    let (path, session) = (&spec.path, session()?);
    let failed = |error| session.problem(format_args!("use {}", path.display()), &error);
    let (domain, pool) = (failure_domain(pool), session.pool(pool)?);
    let (home, identity, bytes) = match Image::open_read_only(&pool, name) {
        Ok(image) => {
            check(&session, &image, spec)?;
            let identity = identity(&session, &pool, &image.id().map_err(failed)?);
            (
                Site::Inode(domain, number_for(&identity)),
                identity,
                Some(image.size().map_err(failed)?),
            )
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
        Err(_) if spec.size.is_none() || spec.read_only => {
            let cause = format!("{} does not exist", path.display());
            return Err(problems::missing(cause, "check the name, or give a `size` to create it"));
        }
        Err(_) => (Site::Unborn(path.clone()), path.display().to_string(), None),
    };
    let block_size = spec.block_size.unwrap_or(DEFAULT_BLOCK_SIZE);
    spec.check_size(bytes.unwrap_or(0), block_size)?;
    Ok(Description { kind: Kind::Block, home, range: 0..u64::MAX, identity, bytes, block_size })
}

/// Also returns its size.
fn open(spec: &Spec, description: &Description) -> Result<(OpenImage, u64), Problem> {
    let (path, session) = (&spec.path, session()?);
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound => Problem::raced(path),
        _ => session.problem(format_args!("use {}", path.display()), &error),
    };
    if !session.has_lease() {
        return Err(problems::no_lease(path));
    }
    let (pool, name) = image_in(path).ok_or_else(|| Problem::raced(path))?;
    let (pool, wanted) = (session.pool(pool)?, spec.size.unwrap_or(0));
    if description.bytes.is_none() {
        Image::create(&pool, name, wanted).map_err(failed)?;
    }
    let mut image = Image::open(&pool, name).map_err(failed)?;
    let changes = image.follow_changes().map_err(failed)?;
    let id = image.id().map_err(failed)?;
    if description.bytes.is_some() && identity(&session, &pool, &id) != description.identity {
        return Err(Problem::raced(path));
    }
    check(&session, &image, spec)?;

    let held = Held { image, pool, session: session.clone() };
    let access = Arc::new(Access::new(held, !spec.read_only));
    let prepare = |Held { image, .. }: &Held| {
        if !spec.read_only {
            claim(&session, image, path)?;
        }
        let present = image.size().map_err(failed)?;
        // Growing an image that has shrunk since would hide the loss behind zeroes.
        if Some(present) < description.bytes {
            return Err(Problem::raced(path));
        }
        if wanted > present {
            image.resize(wanted).map_err(failed)?;
        }
        Ok(present.max(wanted))
    };
    let stopping = || problems::missing("the target is stopping", "start it again");
    let bytes = enrol(&access).then(|| access.with(prepare)).flatten().ok_or_else(stopping)??;
    Ok((OpenImage::new(access, id, path, changes), bytes))
}
