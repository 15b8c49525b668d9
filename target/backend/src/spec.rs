use std::path::PathBuf;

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
