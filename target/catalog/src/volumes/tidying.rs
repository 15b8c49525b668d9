//! Clears up after calls that were cut short, in a pool that a group shares. Only while no target has
//! a call under way does a loose image show that its call has ended.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::desk::Desk;
use super::folder::{PoolFolder, Rubbish};
use super::pool::Pool;
use super::scope;
use super::world::Front;

const TURN_PATIENCE: Duration = Duration::from_secs(1);

/// Returns whether nothing is left to do.
pub async fn tidy<W: Front>(desk: &Desk<W>, pool: &Rc<Pool>) -> bool {
    let Ok(visit) = desk.visit(pool) else { return false };
    match desk.attempt(&visit, |folder, _| folder.list()).await {
        Ok(listing) if listing.loose.is_empty() && listing.drafts.is_empty() => return true,
        Ok(_) => {}
        Err(_) => return false,
    }
    let Ok(call) = scope::enter(desk, [group::EVERYTHING.into()].into(), TURN_PATIENCE).await
    else {
        return false;
    };
    let rubbish = desk.attempt(&visit, |folder, _| find_rubbish(folder)).await;
    // Had the turn been lost meanwhile, another target's call could have made them.
    let Some(rubbish) = rubbish.ok().filter(|_| desk.check_writable(pool).is_ok()) else {
        return false;
    };
    drop(call);
    for own in rubbish {
        desk.sweep(&visit, own).await;
    }
    false
}

fn find_rubbish(folder: &PoolFolder) -> io::Result<Vec<Rubbish>> {
    let (listing, records) = (folder.list()?, folder.read_records()?.into_iter());
    let named: BTreeSet<_> =
        records.map(|(_, own)| Ok(own?.image().0)).collect::<io::Result<_>>()?;
    Ok(folder.sort_out(listing, &named))
}
