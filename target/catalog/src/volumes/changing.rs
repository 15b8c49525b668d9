//! Changes to a volume that stays where it is, and its deletion.

use std::rc::Rc;

use config::format_size;
use group::Note;
use nvme::Nqn;

use super::checks::{self, MAX_GRANTS};
use super::desk::{Desk, cannot_write};
use super::folder::Record;
use super::merge;
use super::model::{Grant, Labels, Limits, Volume};
use super::pool::Visit;
use super::refusal::{Code, Result};
use super::turns::Subject;
use super::world::Front;
use super::{serving, transfer};
use crate::book::{Entry, State};
use crate::finding::Expectation;
use crate::patience::{PATIENCE, STALL_CURE};
use crate::workers::Crew;

pub const DELETE_CURE: &str = "disconnect it, revoke it, or delete by force (--force)";

pub async fn grant<W: Front>(desk: &Desk<W>, name: &str, grant: Grant) -> Result<Rc<Volume>> {
    check_keys(&grant)?;
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Volume]).await?;
    let _keys = desk.turn(Subject::Subsystem(volume.nqn.clone())).await?;
    check_one_pair_of_keys(desk, &volume, &grant)?;
    let (mut new, read_only) = (Volume::clone(&volume), grant.read_only);
    match new.hosts.iter_mut().find(|own| own.nqn == grant.nqn) {
        Some(own) => *own = grant,
        None if volume.hosts.len() < MAX_GRANTS => new.hosts.push(grant),
        None => {
            let cause = format!("the volume `{}` has {MAX_GRANTS} hosts", volume.name);
            return Err(Code::NoRoom.because(cause, "revoke one"));
        }
    }
    let volume = replace(desk, &visit, &volume, new).await?;
    if read_only { await_old_commands(desk, volume).await } else { Ok(volume) }
}

pub async fn revoke<W: Front>(desk: &Desk<W>, name: &str, host: &Nqn) -> Result<Rc<Volume>> {
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Volume]).await?;
    let mut new = Volume::clone(&volume);
    new.hosts.retain(|own| own.nqn != *host);
    await_old_commands(desk, replace(desk, &visit, &volume, new).await?).await
}

/// A label without a value is removed, and a limit of 0 too.
pub async fn update<W: Front>(
    desk: &Desk<W>,
    name: &str,
    labels: Vec<(String, Option<String>)>,
    limits: Limits,
) -> Result<Rc<Volume>> {
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Volume]).await?;
    let mut new = Volume::clone(&volume);
    relabel(&mut new.labels, labels)?;
    let limit = |asked: Option<u64>, own| asked.or(own).filter(|&own| own > 0);
    new.limits.iops = limit(limits.iops, new.limits.iops);
    new.limits.bytes_per_second = limit(limits.bytes_per_second, new.limits.bytes_per_second);
    checks::limits(new.limits)?;
    replace(desk, &visit, &volume, new).await
}

pub async fn grow<W: Front>(desk: &Desk<W>, name: &str, bytes: u64) -> Result<Rc<Volume>> {
    let (bytes, (volume, _)) = (checks::size(bytes)?, desk.volume(name)?);
    if bytes == volume.bytes {
        return Ok(volume);
    }
    check_not_moving(desk, name)?;
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Data, Subject::Volume]).await?;
    if bytes < volume.bytes || bytes > volume.bytes && volume.read_only {
        let how = if volume.read_only {
            "is read-only, and cannot change its size"
        } else {
            "cannot shrink"
        };
        let cause =
            format!("the volume `{}` has {}, and {how}", volume.name, format_size(volume.bytes));
        return Err(Code::Conflict.because(cause, "make a new volume, and copy the data"));
    }
    let (_promise, store) =
        (visit.pool.promise(bytes - volume.bytes)?, serving::sound_store(desk, &volume)?.store);
    let (machine, own) = (desk.common.folder.machine.clone(), store.clone());
    let grown = desk.common.world.blocking(move || machine.grow(&own, bytes)).await;
    grown.map_err(|error| cannot_write(&visit.pool, &error))?;
    let new = Volume { bytes, ..Volume::clone(&volume) };
    desk.store(&visit, Record::Volume(new.clone())).await?;
    let (machine, wanted) = (desk.common.folder.machine.clone(), merge::wanted(&new, &visit.pool));
    // It fails only for a store that has gone, as the next inspection finds.
    let anchor = move || wanted.spec().map(|spec| machine.anchor(&store, spec, bytes));
    desk.common.world.blocking(anchor).await;
    if let Some(Entry { state: State::Serving(open), .. }) =
        desk.common.book.borrow_mut().entries.get_mut(&new.uuid)
    {
        open.resize(bytes);
    }
    Ok(put_in_force(desk, &visit, new).await)
}

/// Returns the volume, if there was one.
pub async fn delete_volume<W: Front>(
    desk: &Desk<W>,
    name: &str,
    force: bool,
) -> Result<Option<Rc<Volume>>> {
    check_not_moving(desk, name)?;
    let (_turns, volume, visit) = match desk.claim(name, &[Subject::Data, Subject::Volume]).await {
        Err(refusal) if refusal.code == Code::NotFound => return Ok(None),
        other => other?,
    };
    if !force {
        serving::check_unused(desk, &volume, DELETE_CURE)?;
    }
    let (entry, withdrawn) = serving::withdraw(desk, &volume);
    withdrawn.await;
    if let Err(refusal) = desk.delete(&visit, volume.uuid, volume.image).await {
        serving::reinstate(desk, &volume, entry).await;
        return Err(refusal);
    }
    serving::forget(desk, volume.uuid);
    if let Some(entry) = entry {
        serving::disown(desk, volume.uuid);
        forget_reservations(desk, &entry);
    }
    desk.sweep(&visit, (volume.image, 0)).await;
    Ok(Some(volume))
}

/// Serves whatever is in the place of a volume's image, made as long as it should be.
pub async fn accept<W: Front>(desk: &Desk<W>, name: &str) -> Result<()> {
    let (_turns, volume, visit) = desk.claim(name, &[Subject::Volume]).await?;
    let closed = async {
        // A loss that came before the operator's word is covered by it.
        if let Some(id) = desk.common.open(volume.uuid).map(|open| open.store.id) {
            desk.watcher.inspect(id, None).await;
        }
        while is_closing(desk, &volume) {
            desk.common.world.sleep(PATIENCE / 500).await;
        }
    };
    let stalled = || Code::Unavailable.because("its store does not answer", STALL_CURE);
    desk.common.within(PATIENCE, closed).await.ok_or_else(stalled)?;
    if desk.common.open(volume.uuid).is_some() {
        return Ok(());
    }
    let (file, bytes) = (visit.pool.folder.image(volume.image), volume.bytes);
    desk.attempt(&visit, move |folder, pool| {
        folder.check(pool)?;
        folder.images.extend(&file, bytes)?;
        folder.sync_images(&[file])
    })
    .await?;
    let opened =
        serving::open(desk, serving::order(desk, &volume, &visit.pool, Expectation::Confirmed))
            .await;
    if let (_, Ok(open)) = &opened {
        desk.recorder.change_faults(|faults| faults.confirm(volume.uuid, open.key().as_ref()));
    }
    serving::serve_opened(desk, &volume, opened).await;
    Ok(())
}

/// A move has the volume's blocks for too long to wait for.
pub fn check_not_moving<W: Front>(desk: &Desk<W>, name: &str) -> Result<()> {
    let register = desk.register.borrow();
    let Some(journey) = register.volume(name).ok().and_then(|own| own.journey.as_ref()) else {
        return Ok(());
    };
    let cause = format!("the volume `{name}` is moving to the pool `{}`", journey.pool);
    Err(Code::Conflict
        .because(cause, format!("wait for that, or run `nvmeofd volume move {name} --cancel`")))
}

async fn replace<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    old: &Rc<Volume>,
    new: Volume,
) -> Result<Rc<Volume>> {
    if **old == new {
        return Ok(old.clone());
    }
    desk.store(visit, Record::Volume(new.clone())).await?;
    Ok(put_in_force(desk, visit, new).await)
}

async fn put_in_force<W: Front>(desk: &Desk<W>, visit: &Visit, volume: Volume) -> Rc<Volume> {
    desk.register.borrow_mut().replace_volume(volume.clone(), &visit.pool);
    desk.amend(&volume.nqn).await;
    volume.into()
}

/// Callers fence a host by taking its rights, so none of its writes may land after the answer.
pub async fn await_old_commands<W: Front>(
    desk: &Desk<W>,
    volume: Rc<Volume>,
) -> Result<Rc<Volume>> {
    let is_closing = is_closing(desk, &volume);
    let id = desk.common.open(volume.uuid).map(|open| open.store.id);
    let has_ended = match id {
        Some(id) => transfer::hold(desk, &[id]).await.is_ok(),
        None => !is_closing,
    };
    let cause = "the host has lost its rights, but a stalled disk may still have its commands";
    has_ended
        .then_some(volume)
        .ok_or(Code::Unavailable.because(cause, "check the disk, and call again"))
}

fn is_closing<W: Front>(desk: &Desk<W>, volume: &Volume) -> bool {
    desk.common.book.borrow().closing().any(|own| own.uuid.get() == Some(volume.uuid))
}

fn check_one_pair_of_keys<W: Front>(desk: &Desk<W>, volume: &Volume, grant: &Grant) -> Result<()> {
    let (register, declared) = (desk.register.borrow(), desk.declared.borrow());
    let mut grants = register
        .members(&volume.nqn)
        .filter(|own| own.volume.uuid != volume.uuid)
        .flat_map(|own| &own.volume.hosts);
    if grants.any(|own| own.nqn == grant.nqn && own.tls_key != grant.tls_key) {
        let cause = "a host has one TLS key in a subsystem, and another volume's grant differs";
        return Err(Code::Conflict.because(cause, "give the same key, or revoke that first"));
    }
    let mut listed =
        declared.subsystem(&volume.nqn).into_iter().flat_map(|own| own.hosts.iter().flatten());
    let mut others =
        register.members(&volume.nqn).map(|own| &own.volume).filter(|own| own.uuid != volume.uuid);
    let differs = |own: &Grant| own.nqn == grant.nqn && own.keys() != grant.keys();
    let (whose, cure) = match listed.find(|own| own.rights.nqn == grant.nqn) {
        Some(host)
            if merge::suffices(merge::keys(&host.rights), grant) && grant.tls_key.is_none() =>
        {
            return Ok(());
        }
        Some(_) => ("the configuration".into(), "give no keys; those of the configuration apply"),
        None => match others.find(|own| own.hosts.iter().any(differs)) {
            Some(other) => {
                (format!("the volume `{}`", other.name), "give the same keys, or revoke that first")
            }
            None => return Ok(()),
        },
    };
    let cause = format!("a host has one pair of keys in a subsystem, and {whose} gives it another");
    Err(Code::Conflict.because(cause, cure))
}

/// Apart, since the state folder may be frozen. No volume will have that UUID again.
fn forget_reservations<W: Front>(desk: &Desk<W>, entry: &Entry) {
    let (common, uuid) = (desk.common.clone(), entry.wanted.uuid());
    if let Some(permit) = common.standing.permit(uuid) {
        let forget = move || [Note::Reservations, Note::Loss].map(|note| permit.write(note, None));
        return desk
            .common
            .world
            .spawn(async move { drop(common.workers.run(Crew::Group, forget).await) });
    }
    desk.common.world.spawn(async move {
        let file = common.folder.reservations_file(uuid);
        let _ = common.in_folder(Crew::StateWrites, move |own| own.machine.remove(&file)).await;
    });
}

fn relabel(labels: &mut Labels, changes: Vec<(String, Option<String>)>) -> Result<()> {
    for (key, value) in changes {
        match value {
            Some(value) => labels.insert(key, value),
            None => labels.remove(&key),
        };
    }
    checks::labels(labels)
}

fn check_keys(grant: &Grant) -> Result<()> {
    match grant.keys() {
        [None, Some(_)] => Err(Code::Invalid.because(
            "the controller's key has no effect without the host's",
            "give `dhchap_key` too",
        )),
        [Some(host), Some(controller)] if host.overlaps(controller) => Err(Code::Invalid.because(
            "the host and the target have the same key",
            "make another with `nvme gen-dhchap-key`",
        )),
        _ => Ok(()),
    }
}
