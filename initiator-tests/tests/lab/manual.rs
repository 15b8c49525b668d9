//! The manual against the program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use initiator_tests::host::commands::Hello;
use initiator_tests::host::{Host, Queue};
use initiator_tests::shell::read;
use initiator_tests::target::{Target, subsystem_for};
use initiator_tests::{Transport, host_nqn};
use serde_json::Value;

use crate::Suite;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// Objects that stand in several places, and are described once under their bare name.
const SHARED_OBJECTS: [&str; 2] = ["limits", "counters"];

/// The names of each object's fields, by its path as jq writes it.
type Fields = BTreeMap<String, BTreeSet<String>>;

pub fn add(suite: &mut Suite) {
    suite.here(the_status_page_has_exactly_the_fields_that_are_printed);
    suite.here(every_link_leads_to_a_file_and_a_heading);
    suite.here(the_readme_leads_to_every_page);
}

fn the_status_page_has_exactly_the_fields_that_are_printed() {
    // No list may be empty, so this has a listed host that writes, one that is refused, a file that
    // is skipped, and a pool that is missing.
    let mut target = Target::new(Transport::Tcp);
    target.run("mkdir conf.d; echo 'subsystems: 1' > conf.d/wrong.yaml");
    let served = subsystem_for(&format!("[{}]", host_nqn(1)), &["path: a.img, size: 1M"]);
    target.configure(&format!("include: conf.d\npools: [{{name: a, path: no/such}}]\n{served}"));
    target.start();
    let mut host = Host::new(target.endpoint, 1);
    assert_eq!(host.write(1, 0, &[1; 4096]), 0);
    Queue::connect(target.endpoint, &Hello::admin(2));
    target.await_log("host refused");

    let mut printed = Fields::new();
    collect_fields(".", &target.status(), &mut printed);
    assert_eq!(described_fields(&read(format!("{ROOT}/docs/status.md"))), printed);
}

fn collect_fields(path: &str, value: &Value, fields: &mut Fields) {
    for item in value.as_array().into_iter().flatten() {
        collect_fields(&format!("{path}[]"), item, fields);
    }
    for (name, inner) in value.as_object().into_iter().flatten() {
        fields.entry(path.into()).or_default().insert(name.clone());
        let inner_path = match SHARED_OBJECTS.contains(&name.as_str()) {
            true => name.clone(),
            false => format!("{}.{name}", path.trim_end_matches('.')),
        };
        collect_fields(&inner_path, inner, fields);
    }
}

/// A section's heading quotes an object's path, and the first column of its table the fields.
fn described_fields(page: &str) -> Fields {
    let describe = |section: &str| {
        let path = quoted(section).next().expect("the heading quotes a path");
        let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
        (path, cells.flat_map(quoted).collect())
    };
    page.split("\n## ").skip(1).map(describe).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(String::from)
}

fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([Path::new(ROOT).join("README.md")]) {
        let text = read(&page);
        let dead = links(&text).filter(|link| !link.contains("://") && !resolves(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn the_readme_leads_to_every_page() {
    let readme = read(format!("{ROOT}/README.md"));
    let linked: Vec<_> = links(&readme).map(|link| Path::new(ROOT).join(link)).collect();
    for page in pages() {
        assert!(linked.contains(&page), "{} is not linked", page.display());
    }
}

fn pages() -> Vec<PathBuf> {
    let files = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

fn links(text: &str) -> impl Iterator<Item = &str> {
    text.split("](").skip(1).filter_map(|rest| rest.split(')').next())
}

fn resolves(page: &Path, link: &str) -> bool {
    let Some((name, wanted)) = link.split_once('#') else {
        return page.with_file_name(link).exists();
    };
    let file = if name.is_empty() { page.into() } else { page.with_file_name(name) };
    read(file).lines().filter(|line| line.starts_with('#')).any(|line| anchor(line) == wanted)
}

/// As GitHub derives it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
}
