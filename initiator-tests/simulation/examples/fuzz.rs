//! Fuzzes the parser that `PARSER` names, and first puts its seeds in the folder `CORPUS`.
#![no_main]

use std::sync::LazyLock;

use simulation::fuzz::{PARSERS, Parser};

static PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").expect("PARSER is set");
    PARSERS.iter().find(|parser| parser.name == name).expect("the parser exists")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::var("CORPUS").expect("CORPUS is set");
        for (index, seed) in (PARSER.seeds)().into_iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{index}"), seed).expect("the corpus is writable");
        }
    },
    |bytes: &[u8]| (PARSER.run)(bytes)
);
