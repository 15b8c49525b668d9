//! Which session is the process's, and how one follows another.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::note::Note;
use super::problems;
use super::session::{Session, locked};
use super::settings::Settings;
use crate::problem::Problem;

/// How long a caller waits for another's attempt to connect.
const PATIENCE: Duration = Duration::from_secs(3);
/// A failure stands for this long, so that a thousand images do not make a thousand attempts.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

static SETTINGS: OnceLock<Settings> = OnceLock::new();
static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static ATTEMPT_ENDED: Condvar = Condvar::new();

#[derive(Default)]
struct State {
    session: Option<Arc<Session>>,
    /// Clients that must be fenced before `session` is used, the oldest first.
    predecessors: Vec<String>,
    note: Option<Arc<Note>>,
    is_attempting: bool,
    failure: Option<(Instant, Problem)>,
}

/// Only the first call counts. Nothing is loaded or connected before [`session`] is called.
pub fn configure(settings: Settings) {
    SETTINGS.get_or_init(|| settings);
}

pub(super) fn group() -> Option<String> {
    SETTINGS.get()?.group.clone()
}

/// For a target that has just locked its state folder, and has opened no image. The client of the
/// last process that had the folder will be fenced. It may block on the folder.
pub fn succeed(path: &Path, folder: &File) -> io::Result<()> {
    let (note, left) = Note::take_over(path, folder)?;
    let mut state = locked(&STATE);
    state.predecessors.splice(..0, left);
    state.note = Some(note.into());
    Ok(())
}

/// The process's client. If there is none, or it is expelled, this connects another. It may block.
pub fn session() -> Result<Arc<Session>, Problem> {
    let unset = || problems::missing("no Ceph cluster is configured", "use a configuration file");
    let settings = SETTINGS.get().ok_or_else(unset)?;
    loop {
        let waited =
            ATTEMPT_ENDED.wait_timeout_while(locked(&STATE), PATIENCE, |s| s.is_attempting);
        let (mut state, _) = waited.expect("a panic ends the process");
        if state.is_attempting {
            return Err(problems::no_answer());
        }
        if let Some(session) = state.ready() {
            return Ok(session);
        }
        if let Some((_, problem)) =
            state.failure.as_ref().filter(|own| own.0.elapsed() < RETRY_PAUSE)
        {
            return Err(problem.clone());
        }
        state.is_attempting = true;
        let (session, predecessor) = (state.session.clone(), state.predecessors.first().cloned());
        drop(state);
        let outcome = match session.zip(predecessor) {
            Some((session, predecessor)) => fence(&session, &predecessor),
            None => Session::connect(settings).map(|new| locked(&STATE).session = Some(new.into())),
        };
        let mut state = locked(&STATE);
        state.is_attempting = false;
        state.failure = outcome.clone().err().map(|problem| (Instant::now(), problem));
        ATTEMPT_ENDED.notify_all();
        outcome?;
    }
}

fn fence(session: &Session, predecessor: &str) -> Result<(), Problem> {
    let what = format_args!("blocklist {predecessor}, this target's last Ceph client");
    session.succeed(predecessor).map_err(|error| session.problem(what, &error))?;
    locked(&STATE).predecessors.retain(|address| address != predecessor);
    Ok(())
}

impl State {
    /// The session, if it can be used as it is.
    fn ready(&mut self) -> Option<Arc<Session>> {
        if let Some(expelled) = self.session.take_if(|session| session.is_expelled()) {
            self.predecessors.push(expelled.address().into());
            // Its shutdown may wait for the cluster.
            let mut expelled = std::mem::ManuallyDrop::new(Some(expelled));
            let thread = std::thread::Builder::new().name("ceph shutdown".into());
            let _ = thread.spawn(move || drop(expelled.take()));
        }
        let session = self.session.clone().filter(|_| self.predecessors.is_empty())?;
        self.note.iter().for_each(|note| note.set(session.address()));
        Some(session)
    }
}

/// For a client that holds no image any more. It may block on the state folder.
pub(super) fn remove_note() {
    let note = locked(&STATE).note.take();
    note.iter().for_each(|note| note.remove());
}
