//! The orderly end: hosts are cut off, commands at the disks finish, and everything is flushed.

use slog::info;
use tokio::time::{sleep, timeout};

use super::*;

const FLUSH_PATIENCE: Duration = Duration::from_secs(60);
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub async fn stop(handle: &Handle) -> Result<()> {
    let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Stopping]);
    let (writable, settled) = handle.with(|daemon| {
        info!(daemon.log, "stopping");
        let _ = std::fs::remove_file(daemon.state.socket());
        let writable = daemon.volumes.writable();
        daemon.stopping = true;
        daemon.listeners = <_>::default();
        (writable, daemon.publish())
    });
    let in_time = settled.await.unwrap_or(false);
    let flushed = timeout(FLUSH_PATIENCE, outputs::flush_all(handle.clone(), writable)).await;
    let closed = async {
        while handle.read(|daemon| daemon.control.queue_count()) > 0 {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let _ = timeout(CLOSE_PATIENCE, closed).await;
    handle.with(|daemon| daemon.control.stop());
    match flushed {
        Ok(true) if in_time => {
            handle.read(|daemon| info!(daemon.log, "stopped"));
            Ok(())
        }
        Ok(false) => Err(Failure::failed(
            "a namespace could not be flushed",
            "the log names it; check its disk",
        )),
        _ => Err(Failure::failed(
            "a disk did not finish its commands in time",
            "check the kernel's log for a stalled disk",
        )),
    }
}
