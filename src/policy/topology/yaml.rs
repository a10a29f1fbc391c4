//! A YAML document in which every value knows its line.
//!
//! Values lie in one list and refer to each other by index. So nothing recurses, however deep the
//! document, and an alias copies nothing.

use std::borrow::Cow;
use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::draft::Place;
use super::hostlist::quoted;
use crate::policy::ConfigError;

/// What aliases stand for is read again at each of them, and they can multiply each other.
const MAX_ALIASED_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;

enum Content<'a> {
    Null,
    Text(Cow<'a, str>),
    List(Vec<usize>),
    /// Keys and values in turn.
    Map(Vec<usize>),
}

pub struct Document<'a> {
    start: Place,
    values: Vec<(usize, Content<'a>)>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    index: usize,
}

/// A map, with its keys in lower case.
pub struct Fields<'a>(Value<'a>, HashMap<String, (Value<'a>, Value<'a>)>);

impl<'a> Document<'a> {
    pub fn parse(start: &Place, text: &'a str) -> Result<Self, ConfigError> {
        let at = |line| Place { line, ..start.clone() };
        // The first value lists the documents.
        let mut values = vec![(start.line, Content::List(Vec::new()))];
        // Each with its anchor, and with the size that the document had where it began.
        let mut open = vec![(0, 0, 0)];
        let (mut anchors, mut size, mut aliased) = (HashMap::new(), 0, 0);
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| {
                at(error.marker().line()).error(format!("this is not valid YAML: {}", error.info()))
            })?;
            let line = span.start.line();
            let mut add = |content, anchor| {
                values.push((line, content));
                (values.len() - 1, anchor, size)
            };
            let (index, anchor, began) = match event {
                Event::SequenceStart(..) | Event::MappingStart(..) if open.len() > MAX_DEPTH => {
                    return Err(at(line).error(format!("this nests more than {MAX_DEPTH} deep")));
                }
                Event::SequenceStart(anchor, _) => {
                    open.push(add(Content::List(Vec::new()), anchor));
                    continue;
                }
                Event::MappingStart(anchor, _) => {
                    open.push(add(Content::Map(Vec::new()), anchor));
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => open.pop().unwrap_or_default(),
                Event::Scalar(text, style, anchor, _) => {
                    let length = text.len();
                    let is_null =
                        style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null");
                    let added =
                        add(if is_null { Content::Null } else { Content::Text(text) }, anchor);
                    size += length;
                    added
                }
                Event::Alias(anchor) => {
                    let &(index, its_size) = anchors
                        .get(&anchor)
                        .ok_or_else(|| at(line).error("this alias lies inside its own anchor"))?;
                    (size, aliased) = (size + its_size, aliased + its_size);
                    if aliased > MAX_ALIASED_BYTES {
                        return Err(at(line).error("the aliases stand for more than 16 MiB"));
                    }
                    (index, 0, size)
                }
                _ => continue,
            };
            size += 1;
            if anchor != 0 {
                anchors.insert(anchor, (index, size - began));
            }
            if let Some(&(parent, ..)) = open.last()
                && let (_, Content::List(items) | Content::Map(items)) = &mut values[parent]
            {
                items.push(index);
            }
        }
        Ok(Self { start: start.clone(), values })
    }

    /// Each document in the file.
    pub fn roots(&self) -> Result<Vec<Value<'_>>, ConfigError> {
        Value { document: self, index: 0 }.list()
    }
}

impl<'a> Value<'a> {
    fn content(self) -> &'a Content<'a> {
        &self.document.values[self.index].1
    }

    fn at(self, index: usize) -> Self {
        Self { index, ..self }
    }

    pub fn place(self) -> Place {
        Place { line: self.document.values[self.index].0, ..self.document.start.clone() }
    }

    pub fn text(self) -> Result<&'a str, ConfigError> {
        match self.content() {
            Content::Text(text) => Ok(text.trim()),
            _ => Err(self.place().error("a name or a number belongs here")),
        }
    }

    pub fn list(self) -> Result<Vec<Self>, ConfigError> {
        match self.content() {
            Content::Null => Ok(Vec::new()),
            Content::List(items) => Ok(items.iter().map(|&item| self.at(item)).collect()),
            _ => Err(self.place().error("a list belongs here: start each item with \"- \"")),
        }
    }

    pub fn one_or_more(self) -> Vec<Self> {
        self.list().unwrap_or_else(|_| vec![self])
    }

    pub fn fields(self) -> Result<Fields<'a>, ConfigError> {
        let Content::Map(items) = self.content() else {
            return Err(self.place().error("keys with values belong here, as \"key: value\""));
        };
        let mut fields = HashMap::new();
        for pair in items.chunks_exact(2) {
            let (key, value) = (self.at(pair[0]), self.at(pair[1]));
            let name = key.text()?;
            if name == "<<" {
                return Err(key.place().error("<< is not read: write the keys out"));
            }
            if fields.insert(name.to_lowercase(), (key, value)).is_some() {
                return Err(key
                    .place()
                    .error(format!("{} is given twice: keep one", quoted(name))));
            }
        }
        Ok(Fields(self, fields))
    }
}

impl<'a> Fields<'a> {
    /// A key with no value counts as left out.
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        let value = self.1.get(key).map(|&(_, value)| value);
        value.filter(|value| !matches!(value.content(), Content::Null))
    }

    pub fn require(&self, key: &str) -> Result<Value<'a>, ConfigError> {
        self.get(key).ok_or_else(|| self.0.place().error(format!("{key:?} is missing here")))
    }

    pub fn refuse_others(self, known: &[&str]) -> Result<Self, ConfigError> {
        self.refuse(known, |_| true)
    }

    /// Lets keys pass that look like none of these, since each release of Slurm adds options.
    pub fn refuse_typos(self, known: &[&str]) -> Result<Self, ConfigError> {
        self.refuse(known, |key| {
            let is_near = |known: &&str| strsim::osa_distance(key, known) <= 2;
            key.len() < 64 && known.iter().any(is_near)
        })
    }

    fn refuse(self, known: &[&str], is_bad: impl Fn(&str) -> bool) -> Result<Self, ConfigError> {
        let bad = self.1.iter().filter(|(name, _)| !known.contains(&name.as_str()) && is_bad(name));
        match bad.min_by_key(|(_, (key, _))| key.index) {
            Some((name, (key, _))) => Err(key.place().error(format!(
                "unknown key {}: the keys here are {}",
                quoted(name),
                known.join(", ")
            ))),
            None => Ok(self),
        }
    }
}
