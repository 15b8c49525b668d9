//! A kind's way to find and open its stores.

use std::fs::Metadata;

use controller::StoreId;

use crate::description::{Abilities, Description, Details};
use crate::problem::Problem;
use crate::spec::Spec;
use crate::store::Opened;

/// Each is as in [`opening`](crate::opening), and may block.
pub trait Driver: Sync {
    /// `at` is what its path names, if anything. `None` if that is not of this kind.
    fn describe(&self, spec: &Spec, at: Option<&Metadata>) -> Option<Result<Description, Problem>>;

    fn has_described(&self, description: &Description) -> bool;

    fn abilities(&self) -> Abilities {
        Abilities::default()
    }

    fn details(&self, spec: &Spec, description: &Description) -> Option<Details>;

    fn why_buffered(&self, _spec: &Spec, _description: &Description) -> Option<String> {
        None
    }

    fn open(
        &self,
        spec: &Spec,
        description: &Description,
        id: StoreId,
        reactors: usize,
    ) -> Result<Opened, Problem>;
}
