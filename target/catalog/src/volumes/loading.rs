//! Reads a pool's folder into the register.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::desk::Desk;
use super::folder::{Listing, MARKER, PoolFolder, Record};
use super::pool::{Claim, Pool};
use super::refusal::{Code, Refusal, Result};
use super::world::{FolderLock, Front};
use super::{copies, serving, settling};
use crate::common::PART;
use crate::state::Folder;
use crate::workers::Crew;

/// In the state folder, so that a pool which is not mounted is not taken for an empty one.
#[derive(Serialize, Deserialize)]
struct Seen {
    path: String,
}

fn seen_file(state: &Folder, pool: &Pool) -> PathBuf {
    let name = Uuid::new_v5(&Uuid::NAMESPACE_URL, pool.folder.path.as_os_str().as_encoded_bytes());
    state.path.join(format!("pool-{name}.json"))
}

/// A keeper's question. While it is overdue, the pool takes no calls.
pub async fn ask<W: Front, T: Send + 'static>(
    desk: &Desk<W>,
    pool: &Pool,
    work: impl FnOnce(&PoolFolder) -> T + Send + 'static,
) -> T {
    pool.asked.set(Some(desk.now()));
    (desk.in_pool(pool, work).await, pool.asked.set(None)).0
}

pub async fn load<W: Front>(desk: &Desk<W>, pool: &Rc<Pool>) -> Result<FolderLock> {
    let (file, is_grouped) = (seen_file(&desk.common.folder, pool), pool.is_grouped());
    // Targets that begin one pool at the same time must give it the same.
    let new = match is_grouped {
        true => Uuid::new_v5(&Uuid::NAMESPACE_URL, pool.place().as_bytes()),
        false => desk.common.world.new_uuid(),
    };
    let seen =
        desk.common.in_folder(Crew::StateReads, move |state| state.read(&file)).await?.is_some();
    let opened = ask(desk, pool, move |folder| {
        let (lock, uuid) = enter(folder, seen, new)?;
        // Others may be at work in a group's pool, so it is followed and tidied apart.
        let listing = if is_grouped { Listing::default() } else { folder.list()? };
        Ok((lock, uuid, listing, folder.images.room(&folder.path)?))
    });
    let (lock, uuid, listing, room) = opened.await.map_err(|error| unreadable(pool, &error))?;
    let records = read_records(desk, pool, &listing.records).await;
    let named: BTreeSet<_> =
        records.iter().filter_map(|(_, own)| Some(own.as_ref().ok()?.image().0)).collect();
    // Before any call can make files with these names.
    let rubbish = ask(desk, pool, move |folder| folder.sort_out(listing, &named)).await;
    let volumes = records.iter().filter(|(_, own)| matches!(own, Ok(Record::Volume(_))));
    pool.claim.replace(Some(Claim {
        uuid,
        is_seen: seen,
        volumes: volumes.map(|own| own.0).collect(),
    }));
    copies::await_claims(desk).await;
    after_reload(desk).await;
    copies::check_pool(desk, pool, uuid, seen)?;
    if pool.leaving.get() {
        return Ok(lock);
    }
    pool.uuid.set(Some(uuid));
    pool.room.set(room);
    pool.rubbish.replace(rubbish);
    match is_grouped {
        true => desk.news.notify_one(),
        false => take_in(desk, pool, records),
    }
    Ok(lock)
}

/// Returns whether the state folder knows of the pool.
pub async fn remember<W: Front>(desk: &Desk<W>, pool: &Pool) -> bool {
    let file = seen_file(&desk.common.folder, pool);
    let seen = Seen { path: pool.folder.path.display().to_string() };
    let bytes = serde_json::to_vec(&seen).expect("keys are strings");
    let remember = move |state: &Folder| {
        state.read(&file).is_ok_and(|own| own.is_some()) || state.replace(&[(file, bytes)]).is_ok()
    };
    desk.common.in_folder(Crew::StateWrites, remember).await
}

/// Takes in the records that have been repaired, and forgets those that were removed.
pub async fn reread_damaged<W: Front>(desk: &Desk<W>, pool: &Rc<Pool>) {
    let uuids: Vec<_> = pool.damaged.borrow().keys().copied().collect();
    if uuids.is_empty() || pool.is_grouped() {
        return;
    }
    let (mut records, own) = (read_records(desk, pool, &uuids).await, pool.uuid.get());
    // In a folder that has just been unmounted, all would seem removed.
    if ask(desk, pool, move |folder| folder.identity().is_ok_and(|now| now == own)).await {
        after_reload(desk).await;
        records.retain(|(_, own)| {
            !own.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        take_in(desk, pool, records);
    }
}

pub async fn after_reload<W: Front>(desk: &Desk<W>) {
    while desk.reloading.get() {
        desk.common.world.sleep(std::time::Duration::from_millis(10)).await;
    }
}

async fn read_records<W: Front>(
    desk: &Desk<W>,
    pool: &Pool,
    uuids: &[Uuid],
) -> Vec<(Uuid, io::Result<Record>)> {
    let mut records = Vec::new();
    for part in uuids.chunks(PART).map(Vec::from) {
        let read = move |folder: &PoolFolder| {
            Vec::from_iter(part.into_iter().map(|uuid| (uuid, folder.read(uuid))))
        };
        records.extend(ask(desk, pool, read).await);
    }
    records
}

fn take_in<W: Front>(desk: &Desk<W>, pool: &Rc<Pool>, records: Vec<(Uuid, io::Result<Record>)>) {
    let (mut damaged, mut placed) = (pool.damaged.borrow_mut(), false);
    damaged.clear();
    for (uuid, record) in records {
        let is_whole = matches!(record, Ok(Record::Volume(_) | Record::Snapshot(_)));
        let rival = is_whole.then(|| copies::rival(desk, pool, uuid)).flatten();
        let mut register = desk.register.borrow_mut();
        if let Ok(record) = &record {
            pool.rubbish.borrow_mut().retain(|own| own.0 != record.image().0);
        }
        match record {
            Err(error) => _ = damaged.insert(uuid, self::damaged(pool, uuid, &error.to_string())),
            _ if rival.is_some() => damaged.extend(rival.map(|own| (uuid, own))),
            Ok(Record::Snapshot(snapshot)) => register.add_snapshot(snapshot, pool),
            Ok(Record::Volume(volume)) => {
                register.add_volume(volume, pool);
                drop(register);
                placed |= serving::place(desk, uuid);
            }
            Ok(half) => _ = pool.unsettled.borrow_mut().insert(uuid, half),
        }
    }
    if let Some(claim) = &mut *pool.claim.borrow_mut() {
        claim.volumes.retain(|own| damaged.contains_key(own));
    }
    drop(damaged);
    settling::admit_moved(desk);
    if placed || pool.is_known() {
        drop(desk.common.world.publish());
    }
}

pub fn damaged(pool: &Pool, uuid: Uuid, error: &str) -> Refusal {
    let cause = format!("cannot use {}: {error}", pool.folder.record(uuid).display());
    Code::Unavailable.because(cause, "restore it, or move it out of the pool; its image is kept")
}

/// Locks the folder, and makes it a pool if it has never been one.
fn enter(folder: &PoolFolder, seen: bool, new: Uuid) -> io::Result<(FolderLock, Uuid)> {
    if !seen {
        folder.images.make_folder(&folder.path)?;
    }
    let lock = folder.images.lock(&folder.path)?;
    match folder.identity() {
        Ok(Some(uuid)) => Ok((lock, uuid)),
        Err(error) if seen || error.kind() != ErrorKind::NotFound => Err(error),
        _ => folder.initialise(new).map(|()| (lock, new)),
    }
}

pub fn unreadable(pool: &Pool, error: &io::Error) -> Refusal {
    let (name, path) = (pool.name(), pool.folder.path.display());
    let (cause, cure) = match Refusal::own_cure(error).map_or(error.kind(), |_| ErrorKind::Other) {
        ErrorKind::WouldBlock => (
            format!("another process is using the pool `{name}` at {path}"),
            "stop it, or give this target a folder of its own".into(),
        ),
        ErrorKind::NotFound => (
            format!("the pool `{name}` is not at {path}"),
            format!(
                "mount it; or, to begin a new pool, make the folder with an empty {MARKER} in it, and restart"
            ),
        ),
        ErrorKind::InvalidData => (
            format!("cannot read {MARKER} of the pool `{name}`: {error}"),
            "restore it; or empty it, which keeps the pool's volumes".into(),
        ),
        _ => return Refusal::io(format_args!("use the pool `{name}` at {path}"), error),
    };
    Code::Unavailable.because(cause, cure)
}
