//! The list of what is not carried over.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use super::text::{escaped, without_keys};

/// One line for each remark, which names everything that it is true of.
#[derive(Default)]
pub struct Notes {
    remarks: Vec<(String, Vec<String>)>,
    places: HashMap<String, usize>,
    seen: HashSet<(usize, String)>,
}

impl Notes {
    pub fn add(&mut self, subject: impl Display, remark: impl Into<String>) {
        let place = *self.places.entry(remark.into()).or_insert_with_key(|remark| {
            self.remarks.push((remark.clone(), Vec::new()));
            self.remarks.len() - 1
        });
        if self.seen.insert((place, subject.to_string())) {
            self.remarks[place].1.push(subject.to_string());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |(remark, subjects): &(String, Vec<String>)| {
            escaped(&without_keys(&format!("{}: {remark}", subjects.join(", "))))
        };
        self.remarks.iter().map(line).collect()
    }
}
