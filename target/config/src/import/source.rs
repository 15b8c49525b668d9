//! The source's JSON, with a record of which parts of it have been accounted for.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;

use serde_json::Value;

use super::notes::Notes;
use super::text::without_keys;

/// Values are known by their addresses, which hold while the JSON is borrowed.
#[derive(Default)]
pub struct Ledger(RefCell<Marks>);

#[derive(Default)]
struct Marks {
    opened: HashSet<*const Value>,
    accounted: HashSet<*const Value>,
    titles: HashMap<*const Value, String>,
    /// Calls and sections, each with those of its keys that are named.
    tuning: BTreeMap<String, BTreeSet<&'static str>>,
}

/// A value, which may be absent. Reading it accounts for it, unless it has the wrong form.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    value: &'a Value,
    ledger: &'a Ledger,
}

/// A key that we have no equal of, the values besides "off" that lose nothing, and what it does.
pub type Setting = (&'static str, &'static [&'static str], &'static str);

impl Ledger {
    pub fn open<'a>(&'a self, value: &'a Value) -> Node<'a> {
        Node { value, ledger: self }
    }

    /// Names only: the value of a key that we do not know could be a secret.
    pub fn list_the_rest(&self, root: &Value, notes: &mut Notes) {
        let marks = self.0.borrow();
        marks.sweep(root, "the source", "", notes);
        if !marks.tuning.is_empty() {
            let name = |(subject, keys): (&String, &BTreeSet<_>)| match keys.is_empty() {
                true => subject.clone(),
                false => format!("{subject} ({})", Vec::from_iter(keys.clone()).join(", ")),
            };
            let names: Vec<_> = marks.tuning.iter().map(name).collect();
            notes.add("the old target's tuning", names.join(", "));
        }
    }
}

impl Marks {
    fn sweep(&self, value: &Value, title: &str, path: &str, notes: &mut Notes) {
        let address = std::ptr::from_ref(value);
        if value.is_null() || self.accounted.contains(&address) {
            return;
        }
        let (title, path) = self.titles.get(&address).map_or((title, path), |own| (own, ""));
        match value {
            Value::Object(map) if self.opened.contains(&address) => {
                let dot = if path.is_empty() { "" } else { "." };
                for (key, value) in map {
                    self.sweep(value, title, &format!("{path}{dot}{key}"), notes);
                }
            }
            Value::Array(items) if self.opened.contains(&address) => {
                for (index, item) in items.iter().enumerate() {
                    self.sweep(item, title, &format!("{path}[{index}]"), notes);
                }
            }
            _ if path.is_empty() => notes.add(title, "its form is not understood"),
            _ => notes.add(title, format!("`{path}`, whose name or value is not understood")),
        }
    }
}

impl<'a> Node<'a> {
    pub fn exists(self) -> bool {
        !self.value.is_null()
    }

    pub fn is_list(self) -> bool {
        self.value.is_array()
    }

    pub fn get(self, key: &str) -> Self {
        if self.value.is_object() {
            self.ledger.0.borrow_mut().opened.insert(self.value);
        }
        Self { value: &self.value[key], ..self }
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        if self.is_list() {
            self.ledger.0.borrow_mut().opened.insert(self.value);
        }
        self.value.as_array().into_iter().flatten().map(move |value| Self { value, ..self })
    }

    /// The members of a list, or the value itself if it is not one.
    pub fn one_or_many(self) -> impl Iterator<Item = Self> {
        self.items().chain((self.exists() && !self.is_list()).then_some(self))
    }

    /// What notes call it.
    pub fn name(self, title: impl Display) {
        self.ledger.0.borrow_mut().titles.insert(self.value, title.to_string());
    }

    /// Accounts for all of it: it has been noted, or means nothing to a host.
    pub fn dismiss(self) {
        self.ledger.0.borrow_mut().accounted.insert(self.value);
    }

    /// Accounts for all of it under `name`, in the one line about tuning.
    pub fn tuning(self, name: &str) {
        self.dismiss();
        self.ledger.0.borrow_mut().tuning.entry(name.into()).or_default();
    }

    /// The same for some of its keys.
    pub fn tuning_keys(self, name: &str, keys: &[&'static str]) {
        for key in keys.iter().filter(|key| self.get(key).exists()) {
            self.get(key).dismiss();
            self.ledger.0.borrow_mut().tuning.entry(name.into()).or_default().insert(key);
        }
    }

    /// Notes each of `settings` that is in use.
    pub fn lose(self, settings: &[Setting], subject: impl Display, notes: &mut Notes) {
        for (key, harmless, effect) in settings {
            let node = self.get(key);
            if node.is_on() && !node.text().is_some_and(|text| harmless.contains(&text.as_str())) {
                notes.add(&subject, format!("`{key}`, {effect}"));
            }
        }
    }

    /// Both tools write numbers as strings in some versions and not in others.
    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = match self.value {
            Value::String(text) => parse(text),
            Value::Number(_) | Value::Bool(_) => parse(&self.value.to_string()),
            _ => None,
        };
        parsed.inspect(|_| self.dismiss())
    }

    /// `None` if it is absent or blank.
    pub fn text(self) -> Option<String> {
        self.parse(|text| Some(text.to_owned())).filter(|text| !text.trim().is_empty())
    }

    /// In lower case, in which a key would no longer be known for one.
    pub fn word(self) -> String {
        without_keys(self.text().unwrap_or_default().trim()).to_lowercase()
    }

    pub fn number(self) -> Option<u64> {
        self.parse(|text| text.trim().parse().ok())
    }

    /// For what grants something: only a plain yes does.
    pub fn is_yes(self) -> bool {
        let flag = |text: &str| match text.trim() {
            "1" | "true" => Some(true),
            "0" | "false" => Some(false),
            _ => None,
        };
        self.parse(flag) == Some(true)
    }

    /// For what restricts something: anything but a plain no does.
    pub fn is_on(self) -> bool {
        self.dismiss();
        !is_off(self.value)
    }

    /// Hexadecimal digits, with or without dashes; `None` if all are zero.
    pub fn identifier(self, digits: usize) -> Option<u128> {
        let parse = |text: &str| {
            let text = text.trim().replace('-', "");
            let whole = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(&text, 16).ok().filter(|_| whole)
        };
        self.parse(parse).filter(|&id| id != 0)
    }
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => {
            text == "false" || text.trim().trim_start_matches("0x").bytes().all(|byte| byte == b'0')
        }
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_off),
    }
}
