//! One report of an inventory, as it is read.

use std::collections::HashMap;

use jiff::Timestamp;
use saltward_base::text;
use serde::Deserialize;
use serde_json::Value;

use super::PlatformState;

/// In bytes, for a scope, and for a machine's id and name.
const LONGEST_NAME: usize = 255;

/// How many characters of the parser's complaint are kept, since it can quote the report.
const LONGEST_FAULT: usize = 200;

/// A misspelt `partial` must not pass for a whole list.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with scope and machines")]
struct Written {
    scope: String,
    machines: Vec<Listed>,
    time: Option<Timestamp>,
    #[serde(default)]
    partial: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "a machine with id, name and state")]
pub struct Listed {
    pub id: String,
    pub name: Option<String>,
    pub state: PlatformState,
}

#[derive(Debug)]
pub struct Listing {
    pub scope: String,
    /// When it was made, if it says.
    pub time: Option<Timestamp>,
    /// It says that it may lack machines.
    pub is_partial: bool,
    by_id: HashMap<String, Listed>,
    ids_by_name: HashMap<String, Vec<String>>,
}

impl Listing {
    /// An error completes "the report proves nothing: …".
    pub fn read(report: Value) -> Result<Self, String> {
        let written = match report {
            Value::String(text) if text.trim().is_empty() => return Err("it has no text at all".into()),
            Value::String(text) => serde_json::from_str(&text),
            report => Written::deserialize(report),
        };
        let Written { scope, mut machines, time, partial } = written.map_err(|error| {
            format!("it cannot be read: {}", text::excerpt(&error.to_string(), LONGEST_FAULT))
        })?;
        let is_plain =
            |name: &str| (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(text::is_treacherous);
        let limits = "empty, longer than 255 bytes, or has a control character";
        if !is_plain(&scope) {
            return Err(format!("its scope is {limits}"));
        }
        if let Some(place) = machines.iter().position(|machine| !is_plain(&machine.id)) {
            return Err(format!("the id of its machine {} is {limits}", place + 1));
        }
        machines.sort_by(|a, b| (a.state, &a.id).cmp(&(b.state, &b.id)));
        let (by_id, ids_by_name) = Default::default();
        let mut listing = Self { scope, time, is_partial: partial, by_id, ids_by_name };
        for machine in machines {
            machine.name.iter().for_each(|name| {
                listing.ids_by_name.entry(name.trim().into()).or_default().push(machine.id.clone())
            });
            listing.by_id.entry(machine.id.clone()).or_insert(machine);
        }
        Ok(listing)
    }

    pub fn machines(&self) -> impl ExactSizeIterator<Item = &Listed> {
        self.by_id.values()
    }

    pub fn with_id(&self, id: &str) -> Option<&Listed> {
        self.by_id.get(id)
    }

    /// Those that run come first, and those that are gone last.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &Listed> {
        self.ids_by_name.get(name).into_iter().flatten().filter_map(|id| self.with_id(id))
    }
}
