//! Makes the images of new volumes and snapshots. They are loose until a record names them.

use std::path::PathBuf;
use std::rc::Rc;

use uuid::Uuid;

use super::desk::Desk;
use super::model::{Snapshot, Volume};
use super::pool::{Pool, Visit};
use super::refusal::{Code, Result};
use super::register::Progress;
use super::transfer::{Leg, Source, Transfer};
use super::world::Front;
use super::{cloning, serving, transfer};

/// What a new image is to hold.
pub enum Contents {
    Zeroes,
    /// With the position of one of its volumes.
    Snapshot(Rc<Snapshot>, usize, Visit),
    Volume(Rc<Volume>, Visit),
}

/// Makes files that are all hole, under one mark.
pub async fn make_images<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    image: Uuid,
    files: Vec<(PathBuf, u64)>,
    shares: bool,
) -> Result<()> {
    let made = desk.attempt(visit, move |folder, pool| {
        folder.loosen(pool, image)?;
        files.iter().try_for_each(|(file, bytes)| folder.images.extend(file, *bytes))?;
        Ok(!shares || folder.images.has_reflinks(&folder.loose(image), &files[0].0)?)
    });
    made.await?.then_some(()).ok_or_else(|| {
        Code::NoReflinks.because(
            format!("the file system of the pool `{}` has no reflinks", visit.pool.name()),
            "move the volume to a pool on Btrfs, or on XFS made with `mkfs.xfs -m reflink=1`",
        )
    })
}

/// Returns once the volume's image is durable.
pub async fn fill<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    volume: &Volume,
    contents: &Contents,
) -> Result<()> {
    let to = visit.pool.folder.image(volume.image);
    let leg = |from, bytes, pool: &Rc<Pool>| Leg {
        from,
        to: to.clone(),
        bytes,
        shares: Rc::ptr_eq(pool, &visit.pool),
    };
    let leg = match contents {
        Contents::Zeroes => None,
        Contents::Snapshot(snapshot, position, Visit { pool, .. }) => Some(leg(
            pool.folder.member(snapshot.uuid, *position),
            snapshot.volumes[*position].bytes,
            pool,
        )),
        Contents::Volume(own, Visit { pool, .. }) => {
            Some(leg(pool.folder.image(own.image), own.bytes, pool))
        }
    };
    let (files, image) = (vec![(to.clone(), volume.bytes)], volume.image);
    match (contents, leg) {
        (_, None) => make_images(desk, visit, image, files, false).await?,
        (Contents::Volume(own, _), Some(leg)) => {
            capture(desk, visit, image, vec![(own, leg, volume.bytes)]).await?
        }
        (_, Some(leg)) if leg.shares && visit.pool.folder.clones_whole() => {
            check_length(desk, &leg).await?;
            cloning::clone_whole(desk, visit, image, &[], vec![(leg, volume.bytes)]).await?;
        }
        (_, Some(leg)) => {
            make_images(desk, visit, image, files, leg.shares).await?;
            check_length(desk, &leg).await?;
            transfer::first_pass(desk, &leg, &Progress::default()).await?;
        }
    }
    desk.attempt(visit, move |folder, _| folder.sync_images(&[to])).await
}

/// Makes images of these sizes, under one mark, from volumes that are being served, all at one
/// instant.
pub async fn capture<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    image: Uuid,
    parts: Vec<(&Volume, Leg, u64)>,
) -> Result<()> {
    let shares = parts.iter().all(|(_, leg, _)| leg.shares);
    if shares && visit.pool.folder.clones_whole() {
        let (volumes, clones): (Vec<_>, _) =
            parts.into_iter().map(|(volume, leg, bytes)| (volume, (leg, bytes))).unzip();
        return cloning::clone_whole(desk, visit, image, &volumes, clones).await;
    }
    let files = parts.iter().map(|(_, leg, bytes)| (leg.to.clone(), *bytes)).collect();
    make_images(desk, visit, image, files, shares).await?;
    carry_over(desk, parts.into_iter().map(|(volume, leg, _)| (volume, leg)).collect()).await
}

async fn carry_over<W: Front>(desk: &Desk<W>, legs: Vec<(&Volume, Leg)>) -> Result<()> {
    let (mut sources, mut stores, mut ids) = (Vec::new(), Vec::new(), Vec::new());
    let progress = Progress::default();
    for (volume, leg) in legs {
        let store = serving::sound_store(desk, volume)?.store;
        sources.push(Source { volume, store: store.id, leg });
        ids.push(store.id);
        stores.extend((!volume.read_only).then_some(store));
    }
    let mut transfer = Transfer::begin(desk, sources, &progress).await?;
    drop(transfer.finish(|| Ok(())).await?);
    // Only a flush tells whether a write was lost, and only a look whether the paths led astray.
    desk.flusher.flush_all(stores).await;
    for id in ids {
        desk.watcher.inspect(id, None).await;
    }
    transfer.check_sources()
}

/// What is missing from a snapshot's image would pass for a hole.
async fn check_length<W: Front>(desk: &Desk<W>, leg: &Leg) -> Result<()> {
    let (images, from) = (desk.images.clone(), leg.from.clone());
    let length = desk.common.world.blocking(move || images.length(&from)).await;
    let how = match length {
        Ok(bytes) if bytes >= leg.bytes => return Ok(()),
        Ok(bytes) => format!("it has shrunk to {bytes} bytes"),
        Err(error) => error.to_string(),
    };
    let cause = format!("cannot use {}: {how}", leg.from.display());
    Err(Code::Unavailable.because(cause, "restore that file, or use another snapshot"))
}
