//! The log. It has a thread of its own, so a reader that stalls cannot stall the control plane.

use slog::{Drain, Level, Logger, o};
use slog_async::{Async, AsyncGuard, OverflowStrategy};

use crate::cli::{LogFormat, LogLevel};

/// Lines that may wait to be written; a start with thousands of namespaces logs one for each.
const BACKLOG: usize = 8192;
const LONGEST_LINE: usize = 16 << 10;

/// Dropping the guard writes what is waiting.
pub fn logger(level: LogLevel, format: LogFormat) -> (Logger, AsyncGuard) {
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
    (Logger::root(drain.filter_level(level).ignore_res(), o!()), guard)
}

fn apart(drain: impl Drain + Send + 'static) -> (Async, AsyncGuard) {
    let builder = Async::new(drain.ignore_res()).chan_size(BACKLOG).thread_name("log".into());
    builder.overflow_strategy(OverflowStrategy::DropAndReport).build_with_guard()
}
