//! A kind's part of an open store.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use controller::io::Extent;

use crate::description::Reading;
use crate::kernel::descriptors::Descriptors;
use crate::kernel::route::Route;
use crate::library::Library;
use crate::problem::Problem;
use crate::spec::Spec;

pub struct Grown {
    pub bytes: u64,
    /// It has just grown, and that has yet to be synced.
    pub unsynced: bool,
}

/// Each is as for [`Store`](crate::Store), and may block unless it says otherwise there. The
/// defaults are those of a store that keeps nothing.
pub trait Handle:
    Send + Sync + std::panic::RefUnwindSafe + std::panic::UnwindSafe + 'static
{
    fn name(&self) -> &'static str;

    /// If the ring is to reach it.
    fn descriptors(&self) -> Option<&Descriptors> {
        None
    }

    /// If a library is to reach it instead.
    fn library(&self) -> Option<(Arc<dyn Library>, Route)> {
        None
    }

    /// Returns whether it succeeded.
    fn sync(&self, everywhere: bool) -> bool {
        self.descriptors().is_none_or(|own| own.sync(everywhere))
    }

    fn measure(&self, _at_least: Option<u64>) -> io::Result<Option<Grown>> {
        Ok(None)
    }

    fn preallocate(&self, _path: &Path) -> Result<(), Problem> {
        Ok(())
    }

    fn discard(&self, _extent: Extent) -> Result<(), i32> {
        Err(libc::EOPNOTSUPP)
    }

    fn copy(&self, _from: Extent, _to: u64) -> Result<(), i32> {
        Err(libc::EOPNOTSUPP)
    }

    fn has_smart_log(&self) -> bool {
        false
    }

    fn path_to_watch(&self) -> Option<PathBuf> {
        None
    }

    /// Returns false if it lost data under its last anchor.
    fn anchor(&self, _spec: &Spec, _bytes: u64) -> Result<bool, Problem> {
        Ok(true)
    }

    fn is_anchored(&self) -> bool {
        false
    }

    fn is_surely_in_place(&self) -> bool {
        true
    }

    /// Whether it knows of a reason to be inspected. This does not block.
    fn take_news(&self) -> bool {
        false
    }

    /// With `met_end`, a read has found it shorter than it is served.
    fn inspect(&self, _errno: Option<i32>, _met_end: bool) -> Result<Reading, Problem> {
        Ok(Reading::default())
    }
}

pub struct Nothing;

impl Handle for Nothing {
    fn name(&self) -> &'static str {
        "null"
    }
}
