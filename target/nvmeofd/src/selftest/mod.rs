//! `selftest`: this machine connects to itself, through each NIC in turn.
//!
//! The target is a second process, which serves a scratch file as `serve` would. The host is a
//! thread. The main thread only waits for it or for a signal, so it can report and clean up even if
//! a driver never returns.

mod contents;
mod host;
mod load;
mod places;
mod plan;
mod report;
mod steps;
mod target;
mod versions;

use std::io::Write;
use std::sync::mpsc;

use config::Diagnostic;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::cli::Selftest;
use crate::doctor;
use crate::failure::{Failure, Result, system};
use places::Place;
pub use plan::serve;
use report::{Report, Trial};
use target::Target;

/// Fails only if it cannot begin. What the test finds is in the report.
pub fn run(arguments: &Selftest) -> Result<Report> {
    let mut loaded = plan::settings(arguments.file.as_deref())?;
    let transport = arguments.transport.map(Into::into);
    let wanted = places::wanted(&loaded.config.listeners, &arguments.address, transport);
    let places = places::find(&wanted);
    loaded.config.listeners = places.iter().flatten().map(Place::listener).collect();
    let mut report = Report::new(&arguments.folder(), doctor::examine_machine(loaded));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(system("wait for signals"))?.block_on(async {
        let mut interruption = Interruption::new()?;
        for place in places {
            match place {
                Ok(place) => {
                    let mut trial = Trial::new(&place);
                    let _ = writeln!(std::io::stderr(), "testing {}", trial.name());
                    let outcome = test(&place, arguments, &mut trial, &mut interruption).await;
                    report.add(trial, outcome);
                }
                Err(error) => report.fail(error.summary(), error.cure),
            }
            if interruption.came {
                break;
            }
        }
        Ok::<_, Failure>(())
    })?;
    Ok(report)
}

async fn test(
    place: &Place,
    arguments: &Selftest,
    trial: &mut Trial,
    interruption: &mut Interruption,
) -> Result<()> {
    let mut target = Target::spawn(place, arguments)?;
    let (tell, told) = mpsc::channel();
    let (plan, seconds) = (target.plan().clone(), arguments.seconds);
    let test = async {
        target.ready().await?;
        tokio::select! {
            outcome = apart(move || steps::run(&plan, seconds, &tell)) => outcome?,
            failure = target.death() => return Err(failure),
        }
        target.stop().await
    };
    let outcome = tokio::select! {
        outcome = test => outcome,
        failure = interruption.wait() => Err(failure),
    };
    told.try_iter().for_each(|progress| trial.add(progress));
    let Err(failure) = outcome else { return Ok(()) };
    let failure = target.own_failure().await.unwrap_or(failure);
    trial.set_log(target.log());
    Err(failure)
}

async fn apart(
    work: impl FnOnce() -> std::result::Result<(), Diagnostic> + Send + 'static,
) -> Result<()> {
    let (tell, told) = oneshot::channel();
    let thread = std::thread::Builder::new().name("host".into());
    thread.spawn(move || tell.send(work())).map_err(system("start the host"))?;
    Ok(told.await.expect("the host does not panic")?)
}

struct Interruption {
    signals: [Signal; 3],
    came: bool,
}

impl Interruption {
    fn new() -> Result<Self> {
        let listen = |kind: fn() -> SignalKind| signal(kind()).map_err(system("take signals"));
        let signals = [
            listen(SignalKind::interrupt)?,
            listen(SignalKind::terminate)?,
            listen(SignalKind::hangup)?,
        ];
        Ok(Self { signals, came: false })
    }

    async fn wait(&mut self) -> Failure {
        let [interrupt, terminate, hang_up] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
        self.came = true;
        Failure::failed("the test was interrupted", "run it again, and let it finish")
    }
}
