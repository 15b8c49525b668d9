//! Typed access to a mapping of the tree.

use std::path::{Path, PathBuf};

use nvme::{Nqn, Nsid};

use crate::keys::{Key, Kind};
use crate::units::parse_count;
use crate::yaml::{Entry, Node, Value};
use crate::{Diagnostic, Location};

pub type Result<T> = std::result::Result<T, Diagnostic>;

/// Values longer than this are cut in messages.
const QUOTED_CHARS: usize = 80;

/// A mapping whose keys are all known, and whose required keys are all there.
pub struct Section<'a> {
    pub location: Location,
    entries: &'a [Entry],
    keys: &'static [Key],
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    key: &'static Key,
    node: &'a Node,
    pub location: &'a Location,
}

/// The cure for a word that is not one of `known`.
pub fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let word: String = word.to_lowercase().chars().take(QUOTED_CHARS).collect();
    // As other targets spell them: `dhchap_key` and `dhchap-secret` for `dhchap_key_file`.
    let stem = word.replace('-', "_").replace("secret", "key");
    if let Some(own) = known.clone().find(|own| own.strip_suffix("_file") == Some(&stem)) {
        return format!("did you mean `{own}`? It names a file that holds the key");
    }
    let nearest = known.clone().map(|own| (strsim::damerau_levenshtein(&word, own), own)).min();
    match nearest.filter(|&(distance, own)| distance <= own.len().div_ceil(3)) {
        Some((_, own)) => format!("did you mean `{own}`?"),
        None => format!("use one of: {}", known.take(20).collect::<Vec<_>>().join(", ")),
    }
}

/// Text from the file as a message may show it: short, and never a key.
fn quote(text: &str) -> String {
    if text.contains("DHHC-") {
        "<a key>".into()
    } else {
        text.chars().take(QUOTED_CHARS).collect()
    }
}

impl<'a> Section<'a> {
    pub fn new(node: &'a Node, keys: &'static [Key]) -> Result<Self> {
        let location = node.location.clone();
        let entries = match &node.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null => &[],
            _ => {
                let cure = format!("write keys and values, such as `{}: ...`", keys[0].name);
                return Err(Diagnostic::new("a mapping is needed here", cure).at(location));
            }
        };
        let known = |entry: &&Entry| {
            entry.key.starts_with("x-") || keys.iter().any(|key| *key.name == *entry.key)
        };
        if let Some(entry) = entries.iter().find(|entry| !known(entry)) {
            let cure = suggest(&entry.key, keys.iter().map(|key| key.name));
            return Err(Diagnostic::new(format!("unknown key `{}`", quote(&entry.key)), cure)
                .at(entry.location.clone()));
        }
        let section = Self { location, entries, keys };
        match keys.iter().find(|key| key.required && section.get(key.name).is_none()) {
            Some(Key { name: "hosts", .. }) => {
                Err(section
                    .error("`hosts` is missing", "list who may connect, or write `hosts: any`"))
            }
            Some(Key { name, .. }) => Err(section
                .error(format!("`{name}` is missing"), format!("add `{name}:` with a value"))),
            None => Ok(section),
        }
    }

    pub fn error(&self, cause: impl Into<String>, cure: impl Into<String>) -> Diagnostic {
        Diagnostic::new(cause, cure).at(self.location.clone())
    }

    /// Even one with no value.
    pub fn written(&self, name: &str) -> Option<Field<'a>> {
        let key = self.keys.iter().find(|key| key.name == name).expect("the key is in the table");
        let entry = self.entries.iter().find(|entry| *entry.key == *name)?;
        Some(Field { key, node: &entry.node, location: &entry.location })
    }

    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.written(name).filter(|field| !field.is_null())
    }

    pub fn need(&self, name: &str) -> Field<'a> {
        self.get(name).expect("required keys were checked")
    }

    /// A key with no value is an error, since a default may be less safe than what was meant.
    pub fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.written(name).map(read).transpose()
    }

    /// A list of mappings, which may be absent or empty.
    pub fn each<T>(
        &self,
        name: &str,
        keys: &'static [Key],
        mut read: impl FnMut(Section<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.get(name).map_or(Ok(Vec::new()), |field| field.list(|item| read(item.section(keys)?)))
    }
}

impl<'a> Field<'a> {
    pub fn is_null(self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    pub fn error(self, cause: impl Into<String>, cure: impl Into<String>) -> Diagnostic {
        Diagnostic::new(cause, cure).at(self.location.clone())
    }

    pub fn invalid(self, cure: impl Into<String>) -> Diagnostic {
        let cause = match &self.node.value {
            Value::Text(text) => format!("`{}` cannot be `{}`", self.key.name, quote(text)),
            Value::Null => format!("`{}` has no value", self.key.name),
            Value::List(_) => format!("`{}` cannot be a list", self.key.name),
            Value::Map(_) => format!("`{}` cannot be a mapping", self.key.name),
        };
        self.error(cause, cure)
    }

    pub fn text(self) -> Result<&'a str> {
        match &self.node.value {
            Value::Text(text) if !text.trim().is_empty() => Ok(text.trim()),
            _ => Err(self.invalid("give it a single value, or remove the key")),
        }
    }

    pub fn parse<T>(self, parse: impl FnOnce(&str) -> std::result::Result<T, String>) -> Result<T> {
        parse(self.text()?).map_err(|cure| self.invalid(cure))
    }

    pub fn size(self) -> Result<u64> {
        self.parse(crate::parse_size)
    }

    /// Within the range of its key.
    pub fn number<T: TryFrom<u64>>(self) -> Result<T> {
        let (&Kind::Number(least, most)
        | &Kind::Count(least, most)
        | &Kind::List(&Kind::Number(least, most))
        | &Kind::Either(_, &Kind::List(&Kind::Number(least, most)))) = &self.key.kind
        else {
            unreachable!("the key takes a number")
        };
        self.parse(|text| {
            let text = text.replace('_', "");
            let number = text
                .strip_prefix("0x")
                .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
            let count = || parse_count(&text).filter(|_| matches!(self.key.kind, Kind::Count(..)));
            let number =
                number.ok().or_else(count).filter(|number| (least..=most).contains(number));
            number
                .and_then(|number| number.try_into().ok())
                .ok_or(format!("give a whole number from {least} to {most}"))
        })
    }

    pub fn nsid(self) -> Result<Nsid> {
        Ok(Nsid::new(self.number()?).expect("the key's range holds only valid IDs"))
    }

    pub fn flag(self) -> Result<bool> {
        self.parse(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("write true or false".into()),
        })
    }

    /// One of its key's words, in any case, and the value in the same place of `values`.
    pub fn choice<T: Copy>(self, values: &[T]) -> Result<T> {
        let (Kind::Choice(words) | Kind::Table(Kind::Choice(words))) = &self.key.kind else {
            unreachable!("the key takes a word")
        };
        self.parse(|text| {
            let word = text.to_lowercase().replace('-', "_");
            let found = words.iter().position(|own| *own == word);
            found.map(|index| values[index]).ok_or_else(|| suggest(&word, words.iter().copied()))
        })
    }

    /// Relative to the file that names it.
    pub fn path(self) -> Result<PathBuf> {
        let text = self.text()?;
        if text.starts_with("~/") || text.contains("DHHC-") || text.contains('\0') {
            return Err(self.invalid("give the path of a file, in full or from this file's folder"));
        }
        let path = self.location.file.parent().unwrap_or(Path::new("")).join(text);
        std::path::absolute(path).map_err(|error| self.invalid(error.to_string()))
    }

    pub fn nqn(self) -> Result<Nqn> {
        self.parse(|text| match text.parse::<Nqn>() {
            Ok(_) if text.contains(char::is_whitespace) => Err("an NQN has no spaces".into()),
            Ok(_) if text.contains("DHHC-") => {
                Err("keys go in a file that `dhchap_key_file` names".into())
            }
            other => other.map_err(|error| error.to_string()),
        })
    }

    pub fn section(self, keys: &'static [Key]) -> Result<Section<'a>> {
        Section::new(self.node, keys)
    }

    pub fn list<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        let Value::List(items) = &self.node.value else {
            return Err(self.invalid("write a list: start each item with `- `, or use [brackets]"));
        };
        items.iter().map(|node| Self { node, location: &node.location, ..self }).map(read).collect()
    }

    pub fn table(self) -> Result<impl Iterator<Item = (&'a str, Self)>> {
        let Value::Map(entries) = &self.node.value else {
            return Err(self.invalid("write `number: value` lines"));
        };
        Ok(entries.iter().map(move |entry| {
            (&*entry.key, Self { node: &entry.node, location: &entry.location, ..self })
        }))
    }
}
