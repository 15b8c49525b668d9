//! YAML as a tree that knows its lines, with anchors and merge keys resolved, and with bounds.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::{Diagnostic, Location};

const MAX_DEPTH: usize = 32;
/// Counted with aliases expanded, so that a small file cannot stand for an endless one.
const MAX_WEIGHT: usize = 4_000_000;

pub struct Node {
    pub location: Location,
    pub value: Value,
    weight: usize,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub location: Location,
    pub node: Rc<Node>,
}

struct Builder<'a> {
    parser: Parser<'a, saphyr_parser::StrInput<'a>>,
    text: &'a str,
    file: Arc<Path>,
    anchors: HashMap<usize, Rc<Node>>,
    /// Merging copies entries, so that work has a bound too.
    merged: usize,
}

pub fn parse(text: &str, file: &Path) -> Result<Rc<Node>, Diagnostic> {
    let parser = Parser::new_from_str(text);
    let mut builder =
        Builder { parser, text, file: file.into(), anchors: HashMap::new(), merged: 0 };
    let mut root: Option<Rc<Node>> = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, at) => {
                let empty = || {
                    Rc::new(Node {
                        location: Location { line: 1, ..at },
                        value: Value::Null,
                        weight: 1,
                    })
                };
                return Ok(root.unwrap_or_else(empty));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, at) => {
                let node = builder.node(event, at.clone(), 0)?;
                if !matches!(node.value, Value::Null) && root.replace(node).is_some() {
                    return Err(Diagnostic::new(
                        "the file holds a second document",
                        "remove the `---` line",
                    )
                    .at(at));
                }
            }
        }
    }
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Location), Diagnostic> {
        let at = |line| Location { file: self.file.clone(), line };
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, at(span.start.line()))),
            Some(Err(error)) => {
                let (line, cure) = likely_mistake(self.text, error.marker().line());
                Err(Diagnostic::new(format!("this is not YAML: {}", error.info()), cure)
                    .at(at(line)))
            }
            None => {
                Err(Diagnostic::new("the file ends too early", "check that it is whole").at(at(1)))
            }
        }
    }

    fn node(
        &mut self,
        event: Event<'a>,
        location: Location,
        depth: usize,
    ) -> Result<Rc<Node>, Diagnostic> {
        let refuse =
            |cause: &str, cure: &str| Err(Diagnostic::new(cause, cure).at(location.clone()));
        if depth > MAX_DEPTH {
            return refuse("the file is nested too deeply", "check for a missing bracket");
        }
        let (value, anchor, weight) = match event {
            Event::Alias(id) => match self.anchors.get(&id) {
                Some(node) => return Ok(node.clone()),
                None => return refuse("an alias stands inside its own anchor", "remove the alias"),
            },
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Value::Null, anchor, 1)
            }
            Event::Scalar(text, _, anchor, _) => {
                let weight = 1 + text.len() / 64;
                (Value::Text(text.into()), anchor, weight)
            }
            Event::SequenceStart(anchor, _) => {
                let items = self.children(depth)?;
                let weight = 1 + items.iter().map(|item| item.weight).sum::<usize>();
                (Value::List(items), anchor, weight)
            }
            Event::MappingStart(anchor, _) => {
                let items = self.children(depth)?;
                let weight = 1 + items.iter().map(|item| item.weight).sum::<usize>();
                (Value::Map(self.entries(&items)?), anchor, weight)
            }
            _ => return refuse("this is not YAML", "check the indentation"),
        };
        if weight > MAX_WEIGHT || self.merged > MAX_WEIGHT {
            return refuse(
                "the file is too large once its aliases are expanded",
                "use fewer aliases of aliases",
            );
        }
        let node = Rc::new(Node { location, value, weight });
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Rc<Node>>, Diagnostic> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(items),
                (event, at) => items.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    /// `items` are keys and values in turn. A mapping's own keys win over merged ones.
    fn entries(&mut self, items: &[Rc<Node>]) -> Result<Vec<Entry>, Diagnostic> {
        let (mut entries, mut sources, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key, node] in items.as_chunks().0 {
            let refuse = |cause: String, cure: &str| {
                Err(Diagnostic::new(cause, cure).at(key.location.clone()))
            };
            let Value::Text(name) = &key.value else {
                return refuse("a key is not a word".into(), "write `key: value`");
            };
            match &node.value {
                Value::List(list) if name == "<<" => sources.extend(list),
                _ if name == "<<" => sources.push(node),
                _ if !seen.insert(Rc::<str>::from(name.as_str())) => {
                    return refuse(format!("the key `{name}` stands twice"), "keep one of them");
                }
                _ => entries.push(Entry {
                    key: name.as_str().into(),
                    location: key.location.clone(),
                    node: node.clone(),
                }),
            }
        }
        for source in sources {
            let Value::Map(more) = &source.value else {
                return Err(Diagnostic::new(
                    "`<<` merges only mappings",
                    "give it an alias of one",
                )
                .at(source.location.clone()));
            };
            self.merged += more.len();
            if self.merged <= MAX_WEIGHT {
                entries.extend(more.iter().filter(|entry| seen.insert(entry.key.clone())).cloned());
            }
        }
        Ok(entries)
    }
}

/// The line and the cure for a syntax error. The parser may name a neighbour of the guilty line.
fn likely_mistake(text: &str, line: usize) -> (usize, &'static str) {
    let cure = |text: &str| match text.trim_start_matches(' ') {
        text if text.starts_with('\t') => Some("indent with spaces, not tabs"),
        text if text.starts_with("```") => Some("remove the Markdown fence"),
        text if text.contains('\u{a0}') => Some("replace the no-break space with an ordinary one"),
        _ => None,
    };
    let near = (1..).zip(text.lines()).skip(line.saturating_sub(2)).take(3);
    let mut found = near.filter_map(|(line, text)| Some((line, cure(text)?)));
    found
        .next()
        .unwrap_or((line, "check the indentation, and quote text that holds `: `, `#` or brackets"))
}
