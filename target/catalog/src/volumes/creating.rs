//! New volumes: empty ones, and clones.

use std::rc::Rc;

use config::format_size;
use controller::limits::MAX_NSID;
use nvme::Nqn;

use super::checks;
use super::desk::{Desk, TURN_PATIENCE};
use super::filling::Contents;
use super::folder::Record;
use super::model::{NewVolume, Snapshot, Volume};
use super::pool::Visit;
use super::refusal::{Code, Result};
use super::turns::{Subject, Turn};
use super::world::Front;
use super::{filling, joining, loading, serving};
use crate::finding::Expectation;

const OWN_NQN: &str = "nqn.2014-08.org.nvmexpress:uuid:";

/// Returns the volume, and whether it is new.
pub async fn create<W: Front>(desk: &Desk<W>, request: NewVolume) -> Result<(Rc<Volume>, bool)> {
    let request = checked(request)?;
    let _turns = turns_to_create(desk, &request).await?;
    if let Some(volume) = made_by(desk, &request)? {
        return Ok((volume, false));
    }
    let pool = desk.register.borrow().pool(&request.pool)?;
    let (visit, contents) = (desk.visit(&pool)?, contents(desk, &request)?);
    let mut volume = design(desk, request, &contents)?;
    let _promise = pool.promise(volume.bytes)?;
    joining::check_company(desk, &volume, &pool)?;
    find_place(desk, &mut volume).await?;
    if let Err(refusal) = make(desk, &visit, &volume, &contents).await {
        desk.register.borrow_mut().vacate(&volume);
        desk.sweep(&visit, (volume.image, 0)).await;
        return Err(refusal);
    }
    Ok((volume.into(), true))
}

async fn turns_to_create<W: Front>(desk: &Desk<W>, request: &NewVolume) -> Result<Vec<Turn>> {
    let (mut turns, mut names) = (Vec::new(), vec![request.name.clone()]);
    match (&request.from_snapshot, &request.from_volume) {
        (Some(name), _) => turns.push(desk.take_turn(snapshot_subject(desk, name), true).await?),
        (_, Some(name)) => {
            names.push(desk.volume(name).map_or(name.clone(), |own| own.0.name.clone()))
        }
        _ => {}
    }
    names.sort();
    names.dedup();
    for subject in
        names.into_iter().map(Subject::Data).chain([Subject::Volume(request.name.clone())])
    {
        turns.push(desk.turn(subject).await?);
    }
    Ok(turns)
}

pub fn snapshot_subject<W: Front>(desk: &Desk<W>, name: &str) -> Subject {
    let found = desk.register.borrow().snapshot(name);
    Subject::Snapshot(found.map_or(name.into(), |(own, _)| own.name.clone()))
}

fn made_by<W: Front>(desk: &Desk<W>, request: &NewVolume) -> Result<Option<Rc<Volume>>> {
    let register = desk.register.borrow();
    if register.volume_names.all(&request.name).is_empty() {
        return register.check_not_astray(&request.name).map(|()| None);
    }
    let kept = register.volume(&request.name)?;
    let volume = &kept.volume;
    let as_it_is = NewVolume {
        pool: kept.pool().name(),
        bytes: request.bytes.and(Some(volume.bytes)),
        block_size: request.block_size.and(Some(volume.block_size)),
        labels: volume.labels.clone(),
        limits: volume.limits,
        ..volume.request.clone()
    };
    if [&volume.request, &as_it_is].contains(&request) {
        return Ok(Some(volume.clone()));
    }
    let (name, size, pool) = (&volume.name, format_size(volume.bytes), as_it_is.pool);
    let cause =
        format!("the volume `{name}` exists with other settings: {size} in the pool `{pool}`");
    Err(Code::AlreadyExists
        .because(cause, "choose another name, or give what `nvmeofd volume show` prints"))
}

fn contents<W: Front>(desk: &Desk<W>, request: &NewVolume) -> Result<Contents> {
    match (&request.from_snapshot, &request.from_volume) {
        (Some(name), member) => {
            let (snapshot, pool) = desk.register.borrow().snapshot(name)?;
            let position = member_of(&snapshot, member.as_deref())?;
            Ok(Contents::Snapshot(snapshot, position, desk.visit(&pool)?))
        }
        (_, Some(name)) => {
            let (volume, pool) = desk.volume(name)?;
            Ok(Contents::Volume(volume, desk.visit(&pool)?))
        }
        _ => Ok(Contents::Zeroes),
    }
}

fn design<W: Front>(desk: &Desk<W>, request: NewVolume, contents: &Contents) -> Result<Volume> {
    let source = match contents {
        Contents::Zeroes => None,
        Contents::Snapshot(own, at, _) => {
            Some((own.volumes[*at].bytes, own.volumes[*at].block_size))
        }
        Contents::Volume(own, _) => Some((own.bytes, own.block_size)),
    };
    let (least, block_size) = source.unwrap_or((0, request.block_size.unwrap_or(4096)));
    let bytes = request.bytes.unwrap_or(least);
    if bytes < least || request.block_size.is_some_and(|asked| asked != block_size) {
        let cause =
            format!("its source has {} in blocks of {block_size} bytes", format_size(least));
        return Err(Code::Conflict.because(cause, "give no smaller size, and no other block size"));
    }
    let (world, uuid) = (&desk.common.world, desk.common.world.new_uuid());
    Ok(Volume {
        name: request.name.clone(),
        uuid,
        image: world.new_uuid(),
        bytes,
        block_size,
        nqn: checks::nqn(&request.subsystem.clone().unwrap_or(format!("{OWN_NQN}{uuid}")))?,
        nsid: 1,
        read_only: request.read_only,
        labels: request.labels.clone(),
        limits: request.limits,
        hosts: Vec::new(),
        created: world.date(),
        request,
    })
}

async fn find_place<W: Front>(desk: &Desk<W>, volume: &mut Volume) -> Result<()> {
    if !volume.has_own_subsystem() {
        let reloaded = desk.common.within(TURN_PATIENCE, loading::after_reload(desk)).await;
        reloaded
            .ok_or(Code::Busy.because("a reload is under way", "try again when it has ended"))?;
        desk.register.borrow().check_all_known("a volume of that subsystem")?;
        volume.nsid = free_nsid(desk, &volume.nqn)?;
    }
    if let Some(clash) = desk.declared.borrow().clash(volume) {
        return Err(Code::Conflict.because(clash, "list that subsystem's hosts, or choose another"));
    }
    let places = &mut desk.register.borrow_mut().places;
    places.entry(volume.nqn.clone()).or_default().insert(volume.nsid, volume.uuid);
    Ok(())
}

/// Past the highest, so that a host is slow to meet an ID again.
fn free_nsid<W: Front>(desk: &Desk<W>, nqn: &Nqn) -> Result<u32> {
    let (register, declared) = (desk.register.borrow(), desk.declared.borrow());
    if let Some(owner) = register.members(nqn).next().filter(|own| own.volume.has_own_subsystem()) {
        let cause = format!("that subsystem is the volume `{}`'s own", owner.volume.name);
        return Err(Code::Conflict.because(cause, "choose another NQN"));
    }
    let own =
        declared.subsystem(nqn).into_iter().flat_map(|own| &own.namespaces).map(|own| own.id.get());
    let mut taken: Vec<_> = own
        .chain(register.places.get(nqn).into_iter().flat_map(|own| own.keys().copied()))
        .collect();
    // A reload may have reached another target of the group first.
    let roster = desk.common.standing.roster();
    let elsewhere = roster.live().filter_map(|(_, own)| own.papers.subsystems.get(nqn.as_str()));
    taken.extend(elsewhere.flat_map(|own| own.namespaces.keys()));
    taken.sort_unstable();
    let mut free = (taken.last().unwrap_or(&0) + 1..=MAX_NSID).chain(1..=MAX_NSID);
    free.find(|nsid| taken.binary_search(nsid).is_err()).ok_or_else(|| {
        Code::NoRoom.because(format!("{nqn} has {MAX_NSID} namespaces"), "choose another subsystem")
    })
}

async fn make<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    volume: &Volume,
    contents: &Contents,
) -> Result<()> {
    filling::fill(desk, visit, volume, contents).await?;
    if visit.pool.is_grouped() {
        // The target that it falls to opens it.
        desk.store(visit, Record::Volume(volume.clone())).await?;
        desk.register.borrow_mut().add_volume(volume.clone(), &visit.pool);
        serving::place(desk, volume.uuid);
        desk.amend(&volume.nqn).await;
        desk.fasten(visit, volume.image).await;
        return Ok(());
    }
    // First, so that a volume which cannot be served is not made.
    let (order, opened) =
        serving::open(desk, serving::order(desk, volume, &visit.pool, Expectation::Nothing)).await;
    let open = opened.map_err(|(problem, _)| problem)?;
    if let Err(refusal) = desk.store(visit, Record::Volume(volume.clone())).await {
        serving::close(desk, open).await;
        return Err(refusal);
    }
    desk.register.borrow_mut().add_volume(volume.clone(), &visit.pool);
    serving::serve_opened(desk, volume, (order, Ok(open))).await;
    desk.fasten(visit, volume.image).await;
    Ok(())
}

fn checked(mut request: NewVolume) -> Result<NewVolume> {
    checks::new_name("volume", &request.name)?;
    checks::name("pool", &request.pool)?;
    request.from_snapshot.iter().try_for_each(|name| checks::name("snapshot", name))?;
    request.from_volume.iter().try_for_each(|name| checks::name("volume", name))?;
    request.subsystem.as_deref().map(checks::nqn).transpose()?;
    checks::labels(&request.labels)?;
    checks::limits(request.limits)?;
    request.bytes = request.bytes.map(checks::size).transpose()?;
    if request.block_size.is_some_and(|own| ![512, 4096].contains(&own)) {
        return Err(
            Code::Invalid.because("a volume cannot have that block size", "give 512 or 4096")
        );
    }
    if (request.bytes, &request.from_snapshot, &request.from_volume) == (None, &None, &None) {
        return Err(Code::Invalid.because("a volume needs a size or a source", "give one of them"));
    }
    Ok(request)
}

fn member_of(snapshot: &Snapshot, name: Option<&str>) -> Result<usize> {
    let position = match name {
        Some(name) => {
            snapshot.volumes.iter().position(|own| own.name == name || own.uuid.to_string() == name)
        }
        None => (snapshot.volumes.len() == 1).then_some(0),
    };
    position.ok_or_else(|| {
        let names: Vec<_> = snapshot.volumes.iter().map(|own| own.name.as_str()).collect();
        let cause =
            format!("the snapshot `{}` holds these volumes: {}", snapshot.name, names.join(", "));
        Code::Conflict.because(cause, "name one of them with `from_volume` (--from-volume)")
    })
}
