//! The log. It has a thread of its own, so a reader that stalls cannot stall the control plane.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use slog::{Drain, Level, Logger, Never, OwnedKVList, Record, b, o, record};
use slog_async::{AsyncCore, AsyncGuard};

use crate::cli::{LogFormat, LogLevel};

/// Lines that may wait to be written; a start with thousands of namespaces logs one for each.
const BACKLOG: usize = 8192;
const LONGEST_LINE: usize = 16 << 10;
/// How long the end of the process waits for the log's reader.
const END_PATIENCE: Duration = Duration::from_secs(2);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Since the start, because the backlog was full.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// The lines that are waiting. Dropping the guard would wait for them, perhaps for ever.
pub struct Backlog(ManuallyDrop<AsyncGuard>);

impl Backlog {
    /// Writes them and then the `last_words`, unless that takes too long. Returns whether it did.
    pub fn finish(self, last_words: impl FnOnce() + Send + Clone + 'static) -> bool {
        let ((tell, told), guard, own) = (mpsc::channel::<()>(), self.0, last_words.clone());
        let finishing = std::thread::Builder::new().spawn(move || {
            drop(ManuallyDrop::into_inner(guard));
            own();
            drop(tell);
        });
        match finishing {
            Ok(_) => told.recv_timeout(END_PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected),
            Err(_) => (last_words(), false).1,
        }
    }
}

pub fn logger(level: LogLevel, format: LogFormat) -> (Logger, Backlog) {
    let level = match level {
        LogLevel::Error => Level::Error,
        LogLevel::Warn => Level::Warning,
        LogLevel::Info => Level::Info,
        LogLevel::Debug => Level::Debug,
    };
    // Each line is one write, or the `nvme connect` line could land in the middle of it.
    let out = std::io::BufWriter::with_capacity(LONGEST_LINE, std::io::stderr());
    let (drain, guard) = match format {
        LogFormat::Terminal => apart(
            slog_term::FullFormat::new(slog_term::PlainDecorator::new(out))
                .use_original_order()
                .use_utc_timestamp()
                .build(),
        ),
        LogFormat::Json => apart(
            slog_json::Json::new(out)
                .set_flush(true)
                .add_default_keys()
                .add_key_value(o!("version" => 1))
                .build(),
        ),
    };
    let counting = drain.map_err(|_| DROPPED.fetch_add(1, Relaxed));
    (
        Logger::root(counting.filter_level(level).ignore_res(), o!()),
        Backlog(ManuallyDrop::new(guard)),
    )
}

fn apart(drain: impl Drain + Send + 'static) -> (AsyncCore, AsyncGuard) {
    let builder = AsyncCore::custom(Confessing { drain, confessed: 0.into() }).blocking(false);
    builder.chan_size(BACKLOG).thread_name("log".into()).build_with_guard()
}

/// Tells of dropped lines. They are dropped only while others wait, so one of those gives it a turn.
struct Confessing<D> {
    drain: D,
    confessed: AtomicU64,
}

impl<D: Drain> Drain for Confessing<D> {
    type Ok = ();
    type Err = Never;

    fn log(&self, line: &Record, values: &OwnedKVList) -> Result<(), Never> {
        let _ = self.drain.log(line, values);
        let dropped = dropped_lines();
        if let new @ 1.. = dropped - self.confessed.swap(dropped, Relaxed) {
            let _ = self.drain.log(
                &record!(
                    Level::Error,
                    "",
                    &format_args!("the log was not read in time, so lines were dropped"),
                    b!("dropped" => new, "cure" => "check what reads standard error")
                ),
                &o!().into(),
            );
        }
        Ok(())
    }
}
