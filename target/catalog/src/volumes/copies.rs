//! Finds a pool that is a copy of another, and a volume that two pools have, as after a restore.
//!
//! Nothing tells which is current. One that is being served stays; otherwise neither is served.

use std::rc::Rc;
use std::time::Duration;

use uuid::Uuid;

use super::desk::Desk;
use super::pool::Pool;
use super::refusal::{Code, Refusal, Result};
use super::world::Front;
use crate::workers::ANSWER_TIME;

const POLL: Duration = Duration::from_millis(2);

/// Ends once each pool that can has made its claim, so that none wins by being read first.
pub async fn await_claims<W: Front>(desk: &Desk<W>) {
    let is_due = |pool: &Rc<Pool>| {
        pool.claim.borrow().is_none()
            && pool.problem.borrow().is_none()
            && !pool.is_stalled(desk.now())
    };
    let claimed = async {
        while desk.register.borrow().pools.iter().any(is_due) {
            desk.common.world.sleep(POLL).await;
        }
    };
    desk.common.within(ANSWER_TIME, claimed).await;
}

pub fn check_pool<W: Front>(
    desk: &Desk<W>,
    pool: &Rc<Pool>,
    uuid: Uuid,
    is_seen: bool,
) -> Result<()> {
    let is_rival = |other: &&Rc<Pool>| {
        let claims = other
            .claim
            .borrow()
            .as_ref()
            .is_some_and(|own| own.uuid == uuid && (own.is_seen || !is_seen));
        !Rc::ptr_eq(other, pool) && (claims || other.uuid.get() == Some(uuid))
    };
    let Some(twin) = desk.register.borrow().pools.iter().find(is_rival).map(|own| own.name())
    else {
        return Ok(());
    };
    let cause = format!("the pool `{}` is the same as `{twin}`, or a copy of it", pool.name());
    Err(Code::Unavailable.because(cause, "remove one of them from the configuration"))
}

/// For a volume or a snapshot of which this pool has a record.
pub fn rival<W: Front>(desk: &Desk<W>, pool: &Pool, uuid: Uuid) -> Option<Refusal> {
    let register = desk.register.borrow();
    let claims = |other: &&Rc<Pool>| {
        let claim = other.claim.borrow();
        claim
            .as_ref()
            .is_some_and(|own| Some(own.uuid) != pool.uuid.get() && own.volumes.contains(&uuid))
    };
    let holder = register
        .volumes
        .get(&uuid)
        .map(|own| own.pool())
        .or(register.snapshots.get(&uuid).map(|own| &own.1));
    let other = holder.or_else(|| register.pools.iter().find(claims))?.name();
    let cause = format!(
        "{} is in the pool `{other}` too, so one of the two is out of date",
        pool.folder.record(uuid).display()
    );
    Some(
        Code::Unavailable.because(
            cause,
            "compare their images, and move the older one's record out of its pool",
        ),
    )
}
