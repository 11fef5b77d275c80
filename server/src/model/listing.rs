//! One report of an inventory, as it is read.

use jiff::Timestamp;
use saltward_base::text;
use serde::Deserialize;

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
    machines: Vec<WrittenMachine>,
    time: Option<Timestamp>,
    #[serde(default)]
    partial: bool,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a machine with id, name and state")]
struct WrittenMachine {
    id: String,
    name: Option<String>,
    state: PlatformState,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub id: String,
    pub state: PlatformState,
}

/// It is made before the writer's turn, in which each question about it then takes one search at most.
#[derive(Debug)]
pub struct Listing {
    pub scope: String,
    /// When it was made, if it says.
    pub time: Option<Timestamp>,
    /// It says that it may lack machines.
    pub is_partial: bool,
    /// How many of its machines are not gone.
    pub present: usize,
    /// Sorted by id. An id that is listed twice has its liveliest state.
    machines: Vec<Listed>,
    /// Sorted. Each name has the place of the liveliest machine that is called so.
    names: Vec<(String, usize)>,
}

impl Listing {
    /// An error completes "the report proves nothing: …".
    pub fn read(report: &str) -> Result<Self, String> {
        if report.trim().is_empty() {
            return Err("it has no text at all".into());
        }
        let Written { scope, machines, time, partial } = serde_json::from_str(report).map_err(|error| {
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
        let mut listing =
            Self { scope, time, is_partial: partial, present: 0, machines: Vec::new(), names: Vec::new() };
        listing.index(machines);
        Ok(listing)
    }

    fn index(&mut self, mut written: Vec<WrittenMachine>) {
        written.sort_unstable_by(|a, b| (&a.id, a.state).cmp(&(&b.id, b.state)));
        for WrittenMachine { id, name, state } in written {
            if self.machines.last().is_none_or(|last| last.id != id) {
                self.present += usize::from(state != PlatformState::Gone);
                self.machines.push(Listed { id, state });
            }
            if let Some(name) = name {
                self.names.push((name.trim().to_owned(), self.machines.len() - 1));
            }
        }
        let rank = |place: usize| (self.machines[place].state, place);
        self.names.sort_unstable_by(|a, b| (&a.0, rank(a.1)).cmp(&(&b.0, rank(b.1))));
        self.names.dedup_by(|later, earlier| later.0 == earlier.0);
    }

    pub fn machines(&self) -> impl ExactSizeIterator<Item = &Listed> {
        self.machines.iter()
    }

    pub fn with_id(&self, id: &str) -> Option<&Listed> {
        let place = self.machines.binary_search_by(|machine| machine.id.as_str().cmp(id)).ok()?;
        Some(&self.machines[place])
    }

    /// The liveliest of the machines that have this name.
    pub fn named(&self, name: &str) -> Option<&Listed> {
        let found = self.names.binary_search_by(|(own, _)| own.as_str().cmp(name)).ok()?;
        Some(&self.machines[self.names[found].1])
    }
}
