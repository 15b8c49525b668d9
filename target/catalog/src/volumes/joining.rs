//! What may not cross between a target's own pools and its group's.

use super::desk::Desk;
use super::model::Volume;
use super::pool::Pool;
use super::refusal::{Code, Result};
use super::world::Front;

/// Other targets would not know the IDs that this one has taken in a subsystem.
pub fn check_company<W: Front>(desk: &Desk<W>, volume: &Volume, pool: &Pool) -> Result<()> {
    let (register, declared) = (desk.register.borrow(), desk.declared.borrow());
    let namespaces = declared.subsystem(&volume.nqn).into_iter().flat_map(|own| &own.namespaces);
    let namespaces =
        namespaces.filter(|own| !own.shared).map(|own| desk.common.view(own.uuid).grouped);
    let volumes = register.members(&volume.nqn).filter(|own| own.volume.uuid != volume.uuid);
    if namespaces
        .chain(volumes.map(|own| own.pool().is_grouped()))
        .all(|own| own == pool.is_grouped())
    {
        return Ok(());
    }
    let cause =
        format!("{} would have namespaces both of the group and of this target alone", volume.nqn);
    Err(Code::Conflict.because(cause, "choose another subsystem, or another pool"))
}

/// The group keeps its volumes' reservations, and the state folder the others'.
pub fn check_move<W: Front>(desk: &Desk<W>, volume: &Volume, from: &Pool, to: &Pool) -> Result<()> {
    if from.is_grouped() == to.is_grouped() {
        return Ok(());
    }
    if desk.common.world.has_registrants(&volume.nqn, volume.id()) {
        let cause = format!(
            "the volume `{}` has reservations, which cannot enter or leave the group",
            volume.name
        );
        return Err(Code::Conflict.because(cause, "have its hosts unregister first"));
    }
    check_company(desk, volume, to)
}
