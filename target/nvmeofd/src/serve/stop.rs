//! The orderly end: hosts are cut off, commands at the disks finish, and everything is flushed.

use catalog::Stopped;
use slog::info;
use tokio::time::{sleep, timeout};

use super::*;

const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn stop(handle: &Handle) -> Result<()> {
    let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Stopping]);
    let socket = handle.with(|daemon| {
        info!(daemon.log, "stopping");
        daemon.listeners = <_>::default();
        crate::state::socket(&daemon.config.state_dir)
    });
    // Apart, since the state folder may be frozen.
    let removed = tokio::task::spawn_blocking(|| std::fs::remove_file(socket));
    let stopped = handle.catalog().stop().await;
    let closed = async {
        while handle.read(|daemon| daemon.control.queue_count()) > 0 {
            sleep(Duration::from_millis(5)).await;
        }
        removed.await
    };
    let _ = timeout(CLOSE_PATIENCE, closed).await;
    handle.with(|daemon| daemon.control.stop());
    match stopped {
        Stopped::Flushed => {
            handle.read(|daemon| info!(daemon.log, "stopped"));
            Ok(())
        }
        Stopped::FlushFailed => Err(Failure::failed(
            "a namespace could not be flushed",
            "the log names it; check its disk",
        )),
        _ => Err(Failure::failed(
            "a disk did not finish its commands in time",
            "check the kernel's log for a stalled disk",
        )),
    }
}
