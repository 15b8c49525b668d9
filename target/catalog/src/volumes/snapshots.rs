//! Takes, restores and deletes snapshots.

use std::rc::Rc;

use super::checks::{self, MAX_SNAPSHOT_VOLUMES};
use super::desk::Desk;
use super::filling::Contents;
use super::folder::Record;
use super::model::{Labels, Member, Snapshot, Volume};
use super::pool::Visit;
use super::refusal::{Code, Result};
use super::transfer::Leg;
use super::turns::Subject;
use super::world::Front;
use super::{changing, creating, filling, serving};

pub const RESTORE_CURE: &str = "disconnect it or revoke it first, or make a clone instead";

/// Returns the snapshot, and whether it is new.
pub async fn take_snapshot<W: Front>(
    desk: &Desk<W>,
    name: &str,
    volumes: &[String],
    labels: Labels,
) -> Result<(Rc<Snapshot>, bool)> {
    check(name, volumes, &labels)?;
    let mut turns = vec![desk.turn(Subject::Snapshot(name.into())).await?];
    if let Some(snapshot) = taken(desk, name, volumes, &labels)? {
        return Ok((snapshot, false));
    }
    let find = |name: &String| {
        changing::check_not_moving(desk, name).and_then(|()| Ok(desk.volume(name)?.0))
    };
    let mut volumes = volumes.iter().map(find).collect::<Result<Vec<_>>>()?;
    volumes.sort_by(|a, b| (&a.name, a.uuid).cmp(&(&b.name, b.uuid)));
    volumes.dedup_by_key(|own| own.uuid);
    for same in volumes.chunk_by(|a, b| a.name == b.name) {
        turns.push(desk.turn(Subject::Data(same[0].name.clone())).await?);
    }
    let (volumes, pools): (Vec<_>, Vec<_>) =
        volumes.iter().map(|own| desk.current(own)).collect::<Result<_>>()?;
    if !pools.iter().all(|pool| Rc::ptr_eq(pool, &pools[0])) {
        let cause = "the volumes of one snapshot must be in one pool";
        return Err(Code::Conflict.because(cause, "move them to one, or take a snapshot of each"));
    }
    let member = |own: &Rc<Volume>| Member {
        name: own.name.clone(),
        uuid: own.uuid,
        bytes: own.bytes,
        block_size: own.block_size,
    };
    let (visit, world) = (desk.visit(&pools[0])?, &desk.common.world);
    let members = volumes.iter().map(member).collect();
    let mut snapshot = Snapshot {
        name: name.into(),
        uuid: world.new_uuid(),
        labels,
        created: 0,
        volumes: members,
    };
    if let Err(refusal) = make_snapshot(desk, &visit, &mut snapshot, &volumes).await {
        desk.sweep(&visit, (snapshot.uuid, volumes.len())).await;
        return Err(refusal);
    }
    desk.register.borrow_mut().add_snapshot(snapshot.clone(), &visit.pool);
    desk.fasten(&visit, snapshot.uuid).await;
    Ok((snapshot.into(), true))
}

/// Returns the snapshot, if there was one.
pub async fn delete_snapshot<W: Front>(desk: &Desk<W>, name: &str) -> Result<Option<Rc<Snapshot>>> {
    let _turn = desk.turn(creating::snapshot_subject(desk, name)).await?;
    let (snapshot, pool) = match desk.register.borrow().snapshot(name) {
        Err(refusal) if refusal.code == Code::NotFound => return Ok(None),
        other => other?,
    };
    let visit = desk.visit(&pool)?;
    desk.delete(&visit, snapshot.uuid, snapshot.uuid).await?;
    desk.register.borrow_mut().remove_snapshot(snapshot.uuid);
    desk.sweep(&visit, (snapshot.uuid, snapshot.volumes.len())).await;
    Ok(Some(snapshot))
}

/// The volume gets a new image, and keeps its size, its identity and its hosts.
pub async fn restore<W: Front>(desk: &Desk<W>, name: &str, snapshot: &str) -> Result<Rc<Volume>> {
    changing::check_not_moving(desk, name)?;
    let _snapshot = desk.take_turn(creating::snapshot_subject(desk, snapshot), true).await?;
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Data]).await?;
    let (snapshot, pool) = desk.register.borrow().snapshot(snapshot)?;
    let position =
        snapshot.volumes.iter().position(|own| own.uuid == volume.uuid).ok_or_else(|| {
            let cause = format!("the snapshot `{}` was not taken of this volume", snapshot.name);
            Code::Conflict.because(cause, "make a new volume from it instead")
        })?;
    serving::check_unused(desk, &volume, RESTORE_CURE)?;
    let (contents, image) =
        (Contents::Snapshot(snapshot, position, desk.visit(&pool)?), desk.common.world.new_uuid());
    let restored = async {
        filling::fill(desk, &visit, &Volume { image, ..Volume::clone(&volume) }, &contents).await?;
        exchange_image(desk, &visit, &volume, image).await
    };
    let restored = restored.await;
    desk.sweep(&visit, (if restored.is_ok() { volume.image } else { image }, 0)).await;
    restored
}

async fn exchange_image<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    volume: &Volume,
    image: uuid::Uuid,
) -> Result<Rc<Volume>> {
    let _turn = desk.turn(Subject::Volume(volume.name.clone())).await?;
    let (old, _) = desk.current(volume)?;
    let (new, old_image) = (Volume { image, ..Volume::clone(&old) }, old.image);
    desk.attempt(visit, move |folder, pool| folder.loosen(pool, old_image)).await?;
    if let Err(refusal) = serving::check_unused(desk, &old, RESTORE_CURE) {
        desk.fasten(visit, old_image).await;
        return Err(refusal);
    }
    let (entry, withdrawn) = serving::withdraw(desk, &old);
    withdrawn.await;
    if let Err(refusal) = desk.store(visit, Record::Volume(new.clone())).await {
        serving::reinstate(desk, &old, entry).await;
        desk.fasten(visit, old_image).await;
        return Err(refusal);
    }
    desk.register.borrow_mut().replace_volume(new.clone(), &visit.pool);
    if entry.is_some() {
        serving::disown(desk, new.uuid);
    }
    serving::serve(desk, &new, &visit.pool).await;
    desk.fasten(visit, image).await;
    desk.recorder.faults_stored().await;
    Ok(new.into())
}

fn taken<W: Front>(
    desk: &Desk<W>,
    name: &str,
    volumes: &[String],
    labels: &Labels,
) -> Result<Option<Rc<Snapshot>>> {
    let register = desk.register.borrow();
    if register.snapshot_names.all(name).is_empty() {
        return Ok(None);
    }
    let (snapshot, _) = register.snapshot(name)?;
    let is =
        |member: &Member, name: &String| member.name == *name || member.uuid.to_string() == *name;
    let is_same = volumes.iter().all(|name| snapshot.volumes.iter().any(|own| is(own, name)))
        && snapshot.volumes.iter().all(|own| volumes.iter().any(|name| is(own, name)))
        && snapshot.labels == *labels;
    // One of a volume that has since been made anew is no copy of that.
    let is_stale = snapshot.volumes.iter().any(|own| {
        volumes.contains(&own.name)
            && register.volume(&own.name).is_ok_and(|now| now.volume.uuid != own.uuid)
    });
    let cause = format!("the snapshot `{name}` exists, of other volumes or with other labels");
    (is_same && !is_stale)
        .then_some(Some(snapshot))
        .ok_or(Code::AlreadyExists.because(cause, "choose another name"))
}

async fn make_snapshot<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    snapshot: &mut Snapshot,
    volumes: &[Rc<Volume>],
) -> Result<()> {
    let folder = &visit.pool.folder;
    let legs: Vec<_> = (volumes.iter().enumerate())
        .map(|(position, own)| {
            let (from, to) = (folder.image(own.image), folder.member(snapshot.uuid, position));
            (&**own, Leg { from, to, bytes: own.bytes, shares: true }, own.bytes)
        })
        .collect();
    let files: Vec<_> = legs.iter().map(|(_, leg, _)| leg.to.clone()).collect();
    filling::capture(desk, visit, snapshot.uuid, legs).await?;
    snapshot.created = desk.common.world.date();
    desk.attempt(visit, move |folder, _| folder.sync_images(&files)).await?;
    desk.store(visit, Record::Snapshot(snapshot.clone())).await
}

fn check(name: &str, volumes: &[String], labels: &Labels) -> Result<()> {
    checks::new_name("snapshot", name)?;
    volumes.iter().try_for_each(|name| checks::name("volume", name))?;
    if !(1..=MAX_SNAPSHOT_VOLUMES).contains(&volumes.len()) {
        let cause = format!("a snapshot cannot have {} volumes", volumes.len());
        return Err(Code::Invalid.because(cause, format!("name from 1 to {MAX_SNAPSHOT_VOLUMES}")));
    }
    checks::labels(labels)
}
