//! One of Salt's config files, as Salt's YAML loader builds it.
//!
//! The parser is a port of libyaml, which Salt uses. Parsers of YAML 1.2 refuse files that Salt takes.

mod commas;
mod scalar;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use libyaml_safer::{EventData, Parser};

use commas::SpacedCommas;

/// How deep lists and maps may nest.
const DEEPEST: usize = 200;

/// How many entries `<<` may copy in one file.
const MOST_MERGED: usize = 100_000;

const STANDARD_TAG: &str = "tag:yaml.org,2002:";

/// An option's value. No option that saltward reads is more than one level deep, so no more is kept.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Map {
        is_empty: bool,
        /// Its entries that are text.
        texts: Rc<[(Rc<str>, Rc<str>)]>,
    },
    /// Salt can load it, but saltward does not know its value.
    Unknown,
}

impl Value {
    /// As Python's `if` sees it.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(value) => *value,
            Self::Integer(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map { is_empty, .. } => !is_empty,
            Self::Unknown => true,
        }
    }

    /// As Python's `str` prints it.
    pub fn printed(&self) -> Option<String> {
        match self {
            Self::Null => Some("None".into()),
            Self::Bool(value) => Some(if *value { "True" } else { "False" }.into()),
            Self::Integer(number) => Some(number.to_string()),
            Self::Float(number) => {
                Some(format!("{number:?}")).filter(|text| !text.contains(char::is_alphabetic))
            }
            Self::Text(text) => Some(text.to_string()),
            Self::List(_) | Self::Map { .. } | Self::Unknown => None,
        }
    }

    /// Equal for keys that Python takes for the same, such as `1`, `1.0` and `yes`.
    fn as_key(&self) -> Option<(bool, String)> {
        match self {
            Self::Bool(value) => Some((false, u8::from(*value).to_string())),
            Self::Float(number) => Some((false, number.to_string())),
            _ => self.printed().map(|text| (matches!(self, Self::Text(_)), text)),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Salt cannot read the file either.
    Invalid(String),
    /// Salt may be able to.
    PastLimit(String),
}

type Entries = Rc<[(Value, Value)]>;

#[derive(Clone)]
struct Node {
    /// `Err` has a word that can only be a key.
    value: Result<Value, String>,
    /// What `<<` takes from it, if it is a map or a list of maps.
    maps: Option<Rc<[Entries]>>,
}

/// The options in `text`.
pub(super) fn load(text: &str) -> Result<Vec<(Rc<str>, Value)>, Fault> {
    let (mut input, commas) = SpacedCommas::put_into(text);
    // The parser also panics at a block of text whose last line has no end.
    let added_line_end = (!input.ends_with('\n')).then_some(input.len() as u64 + 1);
    input.extend(added_line_end.map(|_| '\n'));
    let mut parser = Parser::new();
    parser.set_input(input.as_bytes());
    let mut loader =
        Loader { parser, commas, added_line_end, anchors: HashMap::new(), line: 1, bytes: 0..0, merged: 0 };

    let Some(node) = loader.only_document()? else { return Ok(Vec::new()) };
    match (loader.value_of(&node)?, node.maps.as_deref()) {
        (Value::Map { .. }, Some([entries])) => Ok(entries.iter().filter_map(named).collect()),
        (value, _) if !value.is_true() => Ok(Vec::new()),
        _ => Err(Fault::Invalid("it is not a list of options, each written as name: value".into())),
    }
}

fn named((key, value): &(Value, Value)) -> Option<(Rc<str>, Value)> {
    if let Value::Text(name) = key { Some((name.clone(), value.clone())) } else { None }
}

struct Loader<'a> {
    parser: Parser<&'a [u8]>,
    commas: SpacedCommas,
    /// Where the input ends, if its last line end is not the file's.
    added_line_end: Option<u64>,
    anchors: HashMap<String, Node>,
    /// Where the last event starts, and its bytes in the input.
    line: u64,
    bytes: Range<u64>,
    merged: usize,
}

impl Loader<'_> {
    fn only_document(&mut self) -> Result<Option<Node>, Fault> {
        let mut document = None;
        loop {
            match self.next()? {
                EventData::StreamEnd => return Ok(document),
                EventData::DocumentStart { .. } if document.is_some() => {
                    return Err(self.invalid("a second document starts here"));
                }
                EventData::DocumentStart { .. } => document = self.node(0)?,
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<EventData, Fault> {
        let event = self.parser.parse().map_err(|error| {
            self.line = error.problem_mark().map_or(self.line, |mark| mark.line + 1);
            self.invalid(error.problem())
        })?;
        (self.line, self.bytes) = (event.start_mark.line + 1, event.start_mark.index..event.end_mark.index);
        Ok(event.data)
    }

    /// No message quotes a value, which could be a password.
    fn invalid(&self, cause: impl std::fmt::Display) -> Fault {
        Fault::Invalid(format!("line {}: {cause}", self.line))
    }

    /// `None` at the end of a list or map.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        if depth > DEEPEST {
            return Err(Fault::PastLimit(format!("it nests more than {DEEPEST} deep")));
        }
        let event = self.next()?;
        let anchor = match &event {
            EventData::Alias { anchor } => {
                return self
                    .anchors
                    .get(anchor)
                    .cloned()
                    .map(Some)
                    .ok_or_else(|| self.invalid("this alias has no anchor"));
            }
            EventData::Scalar { anchor, .. }
            | EventData::SequenceStart { anchor, .. }
            | EventData::MappingStart { anchor, .. } => anchor.clone(),
            _ => return Ok(None),
        };
        // A node may hold an alias of itself.
        let unfinished = Node { value: Ok(Value::Unknown), maps: None };
        if anchor.clone().is_some_and(|anchor| self.anchors.insert(anchor, unfinished).is_some()) {
            return Err(self.invalid("this anchor has been used before"));
        }
        let node = match event {
            EventData::Scalar { tag, value, plain_implicit, .. } => {
                self.scalar(tag, &value, plain_implicit)?
            }
            EventData::SequenceStart { tag, .. } => {
                self.list(depth).and_then(|list| self.tagged(list, tag, "seq"))?
            }
            EventData::MappingStart { tag, .. } => {
                self.map(depth).and_then(|map| self.tagged(map, tag, "map"))?
            }
            _ => return Ok(None),
        };
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(Some(node))
    }

    fn scalar(&self, tag: Option<String>, text: &str, is_bare: bool) -> Result<Node, Fault> {
        let Some(text) = self.commas.take_out_of(text, &self.bytes) else {
            return Ok(Node { value: Ok(Value::Unknown), maps: None });
        };
        let text =
            text.strip_suffix('\n').filter(|_| self.added_line_end == Some(self.bytes.end)).unwrap_or(&text);
        let kind = tag.as_deref().and_then(|tag| tag.strip_prefix(STANDARD_TAG));
        let value = match (kind, scalar::resolve(text)) {
            (_, resolved) if is_bare => resolved.ok_or_else(|| text.to_owned()),
            (None, _) if tag.as_deref().is_none_or(|tag| tag == "!") => Ok(Value::Text(text.into())),
            (Some("str" | "python/unicode" | "timestamp"), _) => Ok(Value::Text(text.into())),
            (Some("null"), _) => Ok(Value::Null),
            (Some("int"), Some(value @ Value::Integer(_)))
            | (Some("float"), Some(value @ Value::Float(_)))
            | (Some("bool"), Some(value @ Value::Bool(_))) => Ok(value),
            (Some("int" | "float" | "bool" | "binary"), _) => Ok(Value::Unknown),
            _ => return Err(self.invalid("Salt does not know this tag")),
        };
        Ok(Node { value, maps: None })
    }

    fn tagged(&self, node: Node, tag: Option<String>, usual: &str) -> Result<Node, Fault> {
        let Some(tag) = tag.filter(|tag| tag != "!") else { return Ok(node) };
        match (usual, tag.strip_prefix(STANDARD_TAG)) {
            (_, Some(kind)) if kind == usual => Ok(node),
            ("map", Some("set")) | ("seq", Some("omap" | "pairs")) => {
                Ok(Node { value: Ok(Value::Unknown), ..node })
            }
            _ => Err(self.invalid("Salt does not know the tag of what ends here")),
        }
    }

    fn value_of(&self, node: &Node) -> Result<Value, Fault> {
        node.value.clone().map_err(|word| self.invalid(format_args!("{word} needs quotes")))
    }

    fn list(&mut self, depth: usize) -> Result<Node, Fault> {
        let (mut items, mut maps) = (Vec::new(), Some(Vec::new()));
        while let Some(item) = self.node(depth + 1)? {
            let value = self.value_of(&item)?;
            match (&mut maps, &value, item.maps.as_deref()) {
                (Some(maps), Value::Map { .. }, Some([entries])) => maps.push(entries.clone()),
                _ => maps = None,
            }
            items.push(if matches!(value, Value::List(_)) { Value::Unknown } else { value });
        }
        Ok(Node { value: Ok(Value::List(items.into())), maps: maps.map(Into::into) })
    }

    fn map(&mut self, depth: usize) -> Result<Node, Fault> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some((key, value)) = self.entry(depth)? {
            match key.value {
                Err(word) if word == "<<" => merged.extend(self.merged_from(&value)?),
                key => {
                    let key = key.unwrap_or_else(|word| Value::Text(word.into()));
                    self.check_new(&key, &mut keys)?;
                    entries.push((key, self.value_of(&value)?));
                }
            }
        }
        // The map's own entries win. Between two merged ones Salt does not choose.
        merged.retain(|(key, _)| key.as_key().is_none_or(|key| !keys.contains(&key)));
        merged.iter().try_for_each(|(key, _)| self.check_new(key, &mut keys))?;
        entries.extend(merged);
        let texts = entries.iter().filter_map(|entry| match entry {
            (Value::Text(name), Value::Text(text)) => Some((name.clone(), text.clone())),
            _ => None,
        });
        Ok(Node {
            value: Ok(Value::Map { is_empty: entries.is_empty(), texts: texts.collect() }),
            maps: Some([entries.into()].into()),
        })
    }

    fn entry(&mut self, depth: usize) -> Result<Option<(Node, Node)>, Fault> {
        let Some(key) = self.node(depth + 1)? else { return Ok(None) };
        Ok(self.node(depth + 1)?.map(|value| (key, value)))
    }

    fn merged_from(&mut self, node: &Node) -> Result<Vec<(Value, Value)>, Fault> {
        let maps = node.maps.as_ref().ok_or_else(|| self.invalid("only maps can be merged with <<"))?;
        self.merged += maps.iter().map(|entries| entries.len() + 1).sum::<usize>();
        if self.merged > MOST_MERGED {
            return Err(Fault::PastLimit(format!("it merges more than {MOST_MERGED} entries with <<")));
        }
        Ok(maps.iter().flat_map(|entries| entries.iter().cloned()).collect())
    }

    fn check_new(&self, key: &Value, keys: &mut HashSet<(bool, String)>) -> Result<(), Fault> {
        match key.as_key() {
            None if *key == Value::Unknown => Ok(()),
            None => Err(self.invalid("a list or map cannot be a key")),
            Some(key) if keys.insert(key.clone()) => Ok(()),
            Some((_, name)) => Err(self.invalid(format_args!("{name} is set twice"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Value {
        load(text).unwrap().into_iter().find(|(name, _)| &**name == "a").unwrap().1
    }

    #[test]
    fn what_would_make_the_parser_panic_is_read_rightly() {
        assert_eq!(value("a: |\n  text"), Value::Text("text".into()));
        assert_eq!(value("a: |\n  text\n"), Value::Text("text\n".into()));
        assert_eq!(value("b: [!!str, x]\na: hi!, you"), Value::Text("hi!, you".into()));
    }

    #[test]
    fn blanks_before_a_comma_are_never_lost() {
        for written in ["x\t \t, y", r#""x\t \t, y""#] {
            assert_eq!(value(&format!("é: hi!, you\na: {written}")), Value::Text("x\t \t, y".into()));
        }
        assert_eq!(value("é: ééééééé\na: hi!,"), Value::Text("hi!,".into()));
        assert_eq!(value("a: hi!, x\t \t, y"), Value::Unknown);
    }

    #[test]
    fn a_tag_with_no_name_and_no_value_is_empty_text() {
        assert_eq!(value("a: !"), Value::Text("".into()));
    }

    #[test]
    fn nesting_and_merging_have_limits() {
        let nested = |depth: usize| load(&format!("a: {}{}", "[".repeat(depth), "]".repeat(depth)));
        assert!(nested(DEEPEST - 1).is_ok());
        assert!(matches!(nested(DEEPEST), Err(Fault::PastLimit(_))));

        let merging = |times: usize| load(&format!("a: &a {{k: v}}\nb:\n{}", "- <<: *a\n".repeat(times)));
        assert!(merging(MOST_MERGED / 2).is_ok());
        assert!(matches!(merging(MOST_MERGED / 2 + 1), Err(Fault::PastLimit(_))));
    }

    #[test]
    fn aliases_are_not_expanded() {
        let levels = (1..50).map(|n| format!("l{n}: &l{n} [*l{0}, *l{0}, *l{0}]\n", n - 1));
        assert_eq!(value(&format!("l0: &l0 [x]\n{}a: 1", String::from_iter(levels))), Value::Integer(1));
    }
}
