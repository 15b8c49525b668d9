//! Makes images in a pool that clones them whole, so that no write need be marked.

use std::io;
use std::time::Duration;

use uuid::Uuid;

use super::desk::Desk;
use super::model::Volume;
use super::pool::Visit;
use super::refusal::{Code, Refusal, Result};
use super::transfer::Leg;
use super::world::{Cloner, Front};
use super::{serving, transfer};

/// Hosts are held no longer than this for a pool that does not answer.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

type Step = fn(&dyn Cloner, &Leg, u64) -> io::Result<()>;

/// Each clone comes with its size, and all are under one mark. `served` are the volumes among
/// their sources, which are taken at one instant.
pub async fn clone_whole<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    image: Uuid,
    served: &[&Volume],
    clones: Vec<(Leg, u64)>,
) -> Result<()> {
    let store = |volume: &&Volume| Ok(serving::sound_store(desk, volume)?.store.id);
    let stores = served.iter().map(store).collect::<Result<Vec<_>>>()?;
    desk.attempt(visit, move |folder, pool| folder.loosen(pool, image)).await?;
    let on_each = |step| side_by_side(desk, visit, &clones, step);
    on_each(|cloner, leg, _| cloner.prepare(&leg.from, &leg.to)).await?;

    let hold = if stores.is_empty() { None } else { Some(transfer::hold(desk, &stores).await?) };
    let mut fixing = std::pin::pin!(on_each(|cloner, leg, _| cloner.fix(&leg.from, &leg.to)));
    let fixed = desk.common.within(LONGEST_HOLD, &mut fixing).await;
    drop(hold);
    let Some(fixed) = fixed else {
        // What it makes late must be there for the sweep to find.
        fixing.await?;
        let cause = format!("the pool `{}` took too long over a snapshot", visit.pool.name());
        return Err(Code::Unavailable.because(cause, "check the pool's health, and try again"));
    };
    fixed?;

    on_each(|cloner, leg, bytes| cloner.finish(&leg.from, &leg.to, bytes)).await?;
    for (volume, store) in served.iter().zip(stores) {
        // Only a look tells whether the image that was cloned is the one that hosts wrote.
        desk.watcher.inspect(store, None).await;
        transfer::check_source(desk, volume, store)?;
    }
    Ok(())
}

/// Ends only when all have, since a sweep follows a failure.
async fn side_by_side<W: Front>(
    desk: &Desk<W>,
    visit: &Visit,
    clones: &[(Leg, u64)],
    step: Step,
) -> Result<()> {
    let start = |(leg, bytes): (Leg, u64)| {
        let (common, folder) = (desk.common.clone(), visit.pool.folder.clone());
        let work = move || {
            step(folder.images.cloner(&folder.path).ok_or(io::ErrorKind::Unsupported)?, &leg, bytes)
        };
        async move { common.world.blocking(work).await }
    };
    let outcomes = desk.common.side_by_side(clones.iter().cloned().map(start)).await;
    outcomes
        .into_iter()
        .try_for_each(|own| own.map_err(|error| Refusal::io("clone an image", &error)))
}
