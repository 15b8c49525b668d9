use std::path::PathBuf;

use crate::problem::Problem;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    #[default]
    Auto,
    Direct,
    Buffered,
}

/// What the operator asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub path: PathBuf,
    pub size: Option<u64>,
    pub block_size: Option<u32>,
    pub cache: Cache,
    pub read_only: bool,
    pub shared: bool,
}

impl Spec {
    /// For a store that `size` can grow, and that has `present` bytes.
    pub(crate) fn check_size(&self, present: u64, block_size: u32) -> Result<(), Problem> {
        let wanted = self.size.unwrap_or(0);
        if self.read_only && wanted > present {
            let cause = "is smaller than `size`, and read-only";
            return Err(Problem::unfit(&self.path, cause, "remove `size`"));
        }
        if wanted.max(present) < block_size.into() {
            let cure = format!("give a `size` of at least {block_size} bytes");
            return Err(Problem::unfit(&self.path, "is smaller than one block", cure));
        }
        Ok(())
    }
}
