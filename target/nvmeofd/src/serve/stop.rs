//! The orderly end: hosts are cut off, commands at the disks finish, and everything is flushed.

use std::rc::Rc;
use std::time::Duration;

use catalog::Stopped;
use engine::{Closer, Control};
use slog::{Logger, info};
use tokio::time::{sleep, timeout};

use super::listeners::Listeners;
use super::reactors::Reactors;
use super::settings::Settings;
use super::world::Catalog;
use crate::failure::{Failure, Result};
use crate::state;
use crate::workers::Workers;

const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
const CLOSE_POLL: Duration = Duration::from_millis(5);

pub async fn stop(
    settings: &Settings,
    listeners: &Listeners,
    catalog: &Rc<Catalog>,
    reactors: &Reactors,
    workers: &Workers,
    log: &Logger,
) -> Result<()> {
    info!(log, "stopping");
    listeners.close_all();
    let sockets = [state::socket, state::api_socket].map(|own| own(&settings.config().state_dir));
    // Apart, since the state folder may be frozen.
    let removed = workers.apart(|| Closer::changing_folder(|| sockets.map(std::fs::remove_file)));
    let stopped = catalog.stop().await;
    let closed = async {
        while reactors.queue_count() > 0 || reactors.has_lingering_sockets() {
            sleep(CLOSE_POLL).await;
        }
        removed.await
    };
    let _ = timeout(CLOSE_PATIENCE, closed).await;
    reactors.ask(Control::stop);
    match stopped {
        Stopped::Flushed => {
            info!(log, "stopped");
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
