//! What a command is about to change in a store that is being copied.

use std::ops::Deref;

use backend::{Changes, Work};
use controller::Geometry;
use controller::io::{self, Kind};

/// `list` gives the command's data. Ranges that the store will refuse are not marked.
pub fn mark<L: Deref<Target = [u8]>>(
    changes: &Changes,
    work: &Work,
    list: impl FnOnce() -> L,
    geometry: &Geometry,
) {
    let blocks =
        |slba, count| geometry.extent(slba, count).into_iter().for_each(|own| changes.mark(own));
    match work.io.kind {
        Kind::DatasetManagement => {
            for range in io::dsm_ranges(&work.command, &list()) {
                blocks(range.slba.get(), range.nlb.get());
            }
        }
        Kind::Copy => {
            let list = list();
            let ranges = io::copy_ranges(&work.command, &list).iter();
            blocks(
                work.command.slba(),
                ranges.map(|own| u32::from(own.nlb_0based.get()) + 1).sum(),
            );
        }
        kind if kind.writes() => changes.mark(work.io.extent),
        _ => {}
    }
}
