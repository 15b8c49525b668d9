//! Runs commands.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Generous, since the guest's processor is emulated. No test passes by waiting it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Runs a formatted script that must succeed, and returns its trimmed output.
#[macro_export]
macro_rules! sh {
    ($($format:tt)*) => { $crate::shell::run(&format!($($format)*)) };
}

fn bash(words: &[&str], script: &str) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command.args(["-c", &format!("set -eo pipefail; exec 2>&1; {script}")]).stdin(Stdio::null());
    command
}

/// The exit status and the output.
pub fn attempt(script: &str) -> (i32, String) {
    let output = bash(&["timeout", "-k", "5", "150", "bash"], script).output().expect("bash runs");
    (output.status.code().unwrap_or(-1), String::from_utf8_lossy(&output.stdout).trim().into())
}

#[track_caller]
pub fn run(script: &str) -> String {
    let (status, output) = attempt(script);
    assert!(status == 0, "`{script}` ended with {status}:\n{output}");
    output
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    while !done() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

pub fn read(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// A script that runs when this is dropped, also after a failure.
pub struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        // The kernel closes the files of a killed target's rings a moment after the process ends.
        let umount = r#"umount() {
            for _ in $(seq 50); do
                command umount "$@" || ! mountpoint -q "${!#}" && return
                sleep 0.1
            done
        }"#;
        attempt(&format!("set +e; {umount}; {}", self.0));
    }
}

/// A script in the background, which is killed if it is dropped.
pub struct Background(Option<Child>);

impl Background {
    pub fn start(script: &str) -> Self {
        Self(Some(bash(&["bash"], script).stdout(Stdio::piped()).spawn().expect("bash runs")))
    }

    pub fn is_running(&mut self) -> bool {
        self.0.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    #[track_caller]
    pub fn wait(mut self) -> String {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into();
        assert!(
            output.status.success(),
            "a background command ended with {}:\n{text}",
            output.status
        );
        text
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // It is not waited for: it may be stuck in I/O until the connection is dropped too.
        self.0.iter_mut().for_each(|child| drop(child.kill()));
    }
}
