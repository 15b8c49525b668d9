//! What the group's seats mean for the book, and what the book asks of the group.

use std::collections::BTreeSet;
use std::rc::Rc;

use group::{Note, Roster, Want, Wishes};
use slog::info;
use uuid::Uuid;

use super::standing::standing_by;
use crate::book::{Entry, Failed, State};
use crate::catalog::Catalog;
use crate::finding::Expectation;
use crate::patience::PATIENCE;
use crate::state::Record;
use crate::volumes::Front;
use crate::workers::Crew;

pub fn add_wishes<W: Front>(catalog: &Catalog<W>, wishes: &mut Wishes) {
    let book = catalog.common.book.borrow();
    for (&uuid, entry) in book.entries.iter().filter(|(_, own)| own.wanted.options.grouped) {
        if !entry.wanted.pooled {
            let mut want = Want::default();
            want.subsystem = entry.wanted.title.rsplit_once(' ').unwrap_or_default().0.into();
            wishes.wanted.insert(uuid, want);
        }
        if let Some((want, open)) = wishes.wanted.get_mut(&uuid).zip(entry.open()) {
            want.size = Some((open.bytes(), 1 << open.geometry.block_shift));
        }
    }
    wishes.busy.extend(book.openings.values().filter_map(|own| own.seat));
}

/// Hosts are refused from the next `publish` on.
pub fn vacate<W: Front>(catalog: &Catalog<W>, uuid: Uuid, has_lease: bool) {
    let common = &catalog.common;
    let book = common.book.borrow();
    let Some(entry) = book.entries.get(&uuid).filter(|own| own.wanted.options.grouped) else {
        return;
    };
    let (wanted, open) = (entry.wanted.clone(), entry.open().map(|own| own.geometry));
    let geometry = open.or(entry.failed().and_then(|own| own.geometry));
    drop(book);
    if open.is_some() {
        info!(common.log_for(&wanted.title), "no longer serving"; "reason" => match has_lease {
            true => "it passes to another target",
            false => "this target's lease has ended",
        });
    }
    let failed = Failed {
        problem: standing_by(),
        expectation: Expectation::Nothing,
        geometry,
        retrying: None,
    };
    catalog.watcher.set_state(wanted, State::Failed(failed));
}

/// Without a lease no command can succeed, so hosts are sent to another path with those that the
/// cluster has not answered.
pub fn give_up_all<W: Front>(catalog: &Catalog<W>) {
    let book = catalog.common.book.borrow();
    let stores: Vec<_> =
        book.openings.iter().filter(|own| own.1.seat.is_some()).map(|own| *own.0).collect();
    drop(book);
    stores.into_iter().for_each(|store| catalog.common.world.give_up(store));
}

/// For a namespace of the configuration. If it fails, the usual retries go on.
pub fn occupy<W: Front>(catalog: &Catalog<W>, uuid: Uuid) {
    if let Some(retry) = catalog.retrier.retry(uuid, false, PATIENCE) {
        catalog.common.world.spawn(async { drop(retry.await) });
    }
}

/// A host takes a disk's size from whichever path it scans last. Returns whether any has changed.
pub fn follow_sizes<W: Front>(catalog: &Catalog<W>, roster: &Roster) -> bool {
    let (mut book, mut changed) = (catalog.common.book.borrow_mut(), false);
    for (uuid, seat) in roster.seats.iter().filter(|(_, seat)| seat.pool.is_none()) {
        if let (Some((bytes, block_size)), Some(Entry { state: State::Failed(failed), .. })) =
            (seat.size, book.entries.get_mut(uuid))
        {
            let geometry = Some(backend::rbd::geometry(bytes, block_size));
            changed |= std::mem::replace(&mut failed.geometry, geometry) != geometry;
        }
    }
    changed
}

/// So that the next owner takes the size from before a growth for a loss.
pub fn note_growth<W: Front>(catalog: &Rc<Catalog<W>>) {
    let common = &catalog.common;
    let book = common.book.borrow();
    let seats: BTreeSet<_> = book.openings.values().filter_map(|own| own.seat).collect();
    for Entry { wanted, state } in seats.iter().filter_map(|uuid| book.entries.get(uuid)) {
        let State::Serving(open) = state else { continue };
        let (opening, bytes) = (book.openings[&open.store.id].clone(), open.bytes());
        let has_grown = !wanted.pooled && opening.noted_bytes.get() != bytes;
        let permit = has_grown.then(|| common.standing.sole_permit(wanted.uuid())).flatten();
        let Some((permit, found)) = permit.zip(open.found.as_ref()) else { continue };
        let (record, own) =
            (Record::of(&wanted.title, found, &common.folder.path).encode(), common.clone());
        common.world.spawn(async move {
            let write = move || permit.write(Note::Store, Some(record));
            own.workers
                .run(Crew::Group, write)
                .await
                .iter()
                .for_each(|()| opening.noted_bytes.set(bytes));
        });
    }
}

/// Those from before this target joined, and those that the group could not be told of at once.
pub fn hand_over_losses<W: Front>(catalog: &Catalog<W>) {
    let book = catalog.common.book.borrow();
    for entry in book.faults.losses().filter_map(|uuid| book.entries.get(&uuid)) {
        if let Some(permit) = catalog.common.standing.sole_permit(entry.wanted.uuid()) {
            catalog.recorder.hand_loss_to_group(&entry.wanted, permit);
        }
    }
}
