//! Options by name, each read as the code in Salt that uses it would.
//!
//! An option is looked at only when it is asked for, so one that saltward does not use cannot stop it.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use saltward_base::{Failure, Kind, Result, text};

use super::yaml::Value;
use crate::{HashType, RunningMaster};

/// How a value starts that Salt looks up when it runs, as in Vault or in its own environment.
const LOOKUP: &str = "sdb://";

/// The lists that saltward reads, and to which a later drop-in adds.
const MERGED_LISTS: [&str; 3] = ["master", "syndic_master", "append_minionid_config_dirs"];

pub(super) fn is_looked_up(value: &str) -> bool {
    value.starts_with(LOOKUP)
}

#[derive(Debug, Default)]
pub(super) struct Options(HashMap<Rc<str>, Value>);

impl FromIterator<(Rc<str>, Value)> for Options {
    fn from_iter<T: IntoIterator<Item = (Rc<str>, Value)>>(entries: T) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// For the options that a running master reports.
impl From<&serde_json::Value> for Value {
    fn from(value: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match value {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => match number.as_i128() {
                Some(number) => Self::Integer(number),
                None => number.as_f64().map_or(Self::Unknown, Self::Float),
            },
            Json::String(text) => Self::Text(text.as_str().into()),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Json::Object(entries) => Self::Map { is_empty: entries.is_empty(), texts: Rc::default() },
        }
    }
}

impl Options {
    /// Puts what a running master has said in place of what its files say.
    pub fn follow(&mut self, running: &RunningMaster) {
        if !running.has_answered() {
            return;
        }
        // Its paths are whole.
        self.set("root_dir", Value::Null);
        for (name, value) in &running.options {
            self.set(name, value.into());
        }
    }

    /// How a file's includes override it.
    pub fn replace_with(&mut self, later: &Self) {
        self.0.extend(later.0.clone());
    }

    /// How one included file overrides another.
    pub fn merge(&mut self, later: &Self) {
        for (name, value) in &later.0 {
            let merged = match (self.0.get(name), value) {
                (Some(Value::List(old)), Value::List(new)) if MERGED_LISTS.contains(&&**name) => Value::List(
                    old.iter().chain(new.iter().filter(|item| !old.contains(item))).cloned().collect(),
                ),
                _ => value.clone(),
            };
            self.0.insert(name.clone(), merged);
        }
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.0.insert(name.into(), value);
    }

    /// The text of one `entry` of an option that is a map.
    pub fn text_in(&self, name: &str, entry: &str) -> Option<&str> {
        let Value::Map { texts, .. } = self.0.get(name)? else { return None };
        texts.iter().find(|(name, _)| &**name == entry).map(|(_, text)| &**text)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn raw(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// `None` if it is not set, or is empty.
    fn known(&self, name: &str) -> Result<Option<&Value>> {
        match self.0.get(name) {
            Some(Value::Text(text)) if is_looked_up(text) => Err(unusable(name, "is looked up in sdb")),
            Some(Value::Unknown) => Err(unusable(name, "has a value of an unusual type")),
            value => Ok(value.filter(|value| **value != Value::Null)),
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.known(name)? {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(_) => Err(unusable(name, "is not text")),
            None => Ok(None),
        }
    }

    /// For an option that Salt uses before it looks anything up.
    fn literal(&self, name: &str) -> Result<Option<&str>> {
        match self.0.get(name) {
            Some(Value::Text(text)) => Ok(Some(text)),
            _ => self.text(name),
        }
    }

    pub fn number<T: TryFrom<i128>>(&self, name: &str) -> Result<Option<T>> {
        let number = match self.known(name)? {
            Some(Value::Integer(number)) => Some(*number),
            Some(Value::Float(number)) => Some(*number as i128),
            Some(Value::Text(text)) => text.trim().parse().ok(),
            Some(_) => None,
            None => return Ok(None),
        };
        number
            .and_then(|number| number.try_into().ok())
            .map(Some)
            .ok_or_else(|| unusable(name, "is not a usable number"))
    }

    /// Any value that Python counts as true, such as the text `'False'`.
    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.known(name)?.map_or(default && !self.has(name), Value::is_true))
    }

    /// For the options that Salt turns on for nothing but `True`.
    pub fn is_exactly_true(&self, name: &str) -> Result<bool> {
        match self.0.get(name) {
            Some(Value::Unknown) => self.flag(name, false),
            value => Ok(value == Some(&Value::Bool(true))),
        }
    }

    /// One text, or a list of them.
    pub fn patterns(&self, name: &str) -> Result<Option<Vec<String>>> {
        let text = |value: &Value| match value {
            Value::Text(text) => Ok(text.to_string()),
            _ => Err(unusable(name, "is neither text nor a list of texts")),
        };
        let each = |value: &Value| match value {
            _ if !value.is_true() => Ok(Vec::new()),
            Value::List(items) => items.iter().map(text).collect(),
            _ => text(value).map(|text| vec![text]),
        };
        self.0.get(name).map(each).transpose()
    }

    /// Before `append_domain`. It may be one that Salt looks up.
    pub fn id(&self) -> Result<Option<String>> {
        let printed = |id: &Value| id.printed().ok_or_else(|| unusable("id", "is not plain text"));
        Ok(self.0.get("id").map(printed).transpose()?.filter(|id| !id.is_empty()))
    }

    pub fn domain(&self) -> Result<Domain> {
        Ok(Domain(self.literal("append_domain")?.unwrap_or_default().to_owned()))
    }

    pub fn hash_type(&self) -> Result<HashType> {
        let Some(name) = self.text("hash_type")? else { return Ok(HashType::default()) };
        text::named(&name.to_lowercase())
            .map_err(|_| unusable("hash_type", "is not a hash that Salt can make fingerprints with"))
    }

    /// Before `root_dir`.
    pub fn path(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(self.literal(name)?.map(PathBuf::from))
    }

    pub fn root_dir(&self) -> Result<PathBuf> {
        let root = self.path("root_dir")?.unwrap_or_else(|| "/".into());
        if root.is_relative() {
            return Err(unusable("root_dir", "depends on the folder in which Salt is started"));
        }
        Ok(root)
    }

    /// `root_dir` goes before even an absolute path, unless the path already starts with it.
    pub fn under_root(&self, path: &Path) -> Result<PathBuf> {
        let (root, path) = (normal(&self.root_dir()?), path.to_string_lossy());
        let below = path.strip_prefix(&*root.to_string_lossy()).filter(|rest| rest.starts_with('/'));
        let below = normal(Path::new(below.unwrap_or(&path)));
        Ok(normal(&root.join(below.strip_prefix("/").unwrap_or(&below))))
    }
}

/// Python's `normpath`, which resolves `..` without following links.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if normal.file_name().is_some() || normal.has_root() => drop(normal.pop()),
            Component::CurDir => {}
            part => normal.push(part),
        }
    }
    normal
}

/// `append_domain`, which is empty if it is not set.
#[derive(Clone, Debug)]
pub(super) struct Domain(String);

impl Domain {
    pub fn qualify(&self, id: &str) -> String {
        if id.ends_with(&self.0) || id.ends_with('.') { id.to_owned() } else { format!("{id}.{}", self.0) }
    }
}

pub(super) fn unusable(option: &str, fault: &str) -> Failure {
    Kind::Config
        .because(
            "bad-salt-config",
            format_args!("saltward needs {option} from Salt's config, and it {fault}"),
        )
        .next(format_args!("Give {option} a plain value."))
}

#[cfg(test)]
mod tests {
    use super::super::files::parse;
    use super::*;

    #[test]
    fn root_dir_goes_before_a_path_unless_it_is_there_already() {
        let options = parse("root_dir: /r").unwrap();
        for path in ["/pki", "pki", "/r/pki", "/x/../pki/"] {
            assert_eq!(options.under_root(Path::new(path)).unwrap(), Path::new("/r/pki"));
        }
    }

    #[test]
    fn a_bare_id_is_rewritten_as_salt_rewrites_it() {
        for (written, id) in [
            ("007", "7"),
            ("010", "10"),
            ("yes", "True"),
            ("Off", "False"),
            ("1.10", "1.1"),
            ("1.0", "1.0"),
            ("1_000", "1000"),
            ("0x1f", "31"),
            ("1:30", "90"),
            ("", "None"),
            ("n", "n"),
            ("09", "09"),
            ("1e3", "1e3"),
            ("10.0.0.1", "10.0.0.1"),
            ("'007'", "007"),
            ("\"yes\"", "yes"),
        ] {
            assert_eq!(
                parse(&format!("# é\nid: {written}")).unwrap().id().unwrap().unwrap(),
                id,
                "{written}"
            );
        }
    }
}
