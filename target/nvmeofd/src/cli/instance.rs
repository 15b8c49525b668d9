//! How a command finds the running target.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct Instance {
    /// The admin socket of the running target: admin.sock in its state folder
    #[arg(long, value_name = "PATH", global = true)]
    pub socket: Option<PathBuf>,
}
