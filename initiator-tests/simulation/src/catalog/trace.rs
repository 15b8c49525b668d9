//! With `TRACE=1`, a run tells what happens in it.

use std::sync::LazyLock;

pub static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("TRACE").is_some());

macro_rules! trace {
    ($($line:tt)*) => {
        if *$crate::catalog::trace::IS_ON {
            eprintln!($($line)*);
        }
    };
}
