//! Sending a platform's list of its machines.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use saltward_base::{Kind, Result, serde_as_text, text, text_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;

use crate::PoolName;

/// A report is a file of up to 4 MiB, and quoting it can double that.
pub const MOST_REPORT_BYTES: usize = 8 << 20;

// The credential goes in the head, so that a stranger cannot make the server read so large a body.
crate::routes! {
    "/v1/inventory": Report => Reported;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct InventoryName(Arc<str>);

impl FromStr for InventoryName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let rule = "use up to 64 letters, digits, dashes, dots and underscores";
        name.parse::<PoolName>()
            .map(|_| Self(name.into()))
            .map_err(|_| format!("{name:?} is not an inventory's name: {rule}"))
    }
}

impl fmt::Display for InventoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(InventoryName);
text_schema!(InventoryName: "Up to 64 letters, digits, dashes, dots and underscores");

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub name: InventoryName,
    /// An object with `scope` and `machines`, or the text of one.
    #[serde(deserialize_with = "as_text")]
    #[schemars(with = "serde_json::Value")]
    pub report: String,
}

/// An object stays text too, since a tree of its values could take a hundred times its size.
fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let json = Box::<RawValue>::deserialize(deserializer)?;
    if json.get().starts_with('"') {
        serde_json::from_str(json.get()).map_err(de::Error::custom)
    } else {
        Ok(Box::<str>::from(json).into())
    }
}

impl Report {
    /// From a file, or from stdin for `-`. Even bad JSON is sent, so that the server's `status` can say so.
    pub fn from_named_file(name: InventoryName, path: &Path) -> Result<Self> {
        let missing = || text::no_such_file(Kind::Config, "bad-report", path);
        Ok(Self { name, report: text::read_named(path)?.ok_or_else(missing)? })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reported {
    pub name: InventoryName,
    pub listed: usize,
    #[serde(flatten)]
    pub keys: Tally,
}

/// The accepted keys that an inventory speaks of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub running: usize,
    pub stopped: usize,
    /// Absent from the last report, and not yet gone.
    pub missing: usize,
    pub gone: usize,
}

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { running, stopped, missing, gone } = self.keys;
        write!(
            f,
            "{}: {} listed; of those with a key, {running} running, {stopped} stopped, {missing} missing, {gone} gone",
            self.name,
            text::count(self.listed, "machine")
        )
    }
}
