//! How a request that changes keys is to be carried out, and why.

use std::fmt;
use std::str::FromStr;

use saltward_base::{serde_as_text, text_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In characters. Each entry of the log that a command causes has a copy.
const LONGEST_REASON: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}")]
pub struct Instruction<T> {
    #[serde(flatten)]
    pub request: T,
    #[serde(flatten)]
    pub manner: Manner,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Manner {
    /// Only report what would change.
    pub dry_run: bool,
    /// The same, and the reply names the preview, so that it can be confirmed.
    pub preview: bool,
    /// Do no more than the preview with this name showed.
    pub confirm: Option<String>,
    /// Without this or `confirm`, a prune is a dry run, and so is a retire or decline by `match`.
    /// Giving a live or protected machine's id to another key, or retiring a protected key, is then refused.
    pub yes: bool,
    pub reason: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode<'a> {
    Act,
    DryRun,
    Preview,
    Confirm(&'a str),
}

impl Manner {
    pub fn mode(&self, needs_yes: bool) -> Mode<'_> {
        match &self.confirm {
            _ if self.preview => Mode::Preview,
            _ if self.dry_run => Mode::DryRun,
            Some(name) => Mode::Confirm(name),
            None if needs_yes && !self.yes => Mode::DryRun,
            None => Mode::Act,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reason(String);

impl FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().chars().count() {
            0 => Err("the reason is empty".into()),
            _ if text.contains('\0') => Err("the reason holds a NUL character".into()),
            1..=LONGEST_REASON => Ok(Self(text.trim().to_owned())),
            _ => Err(format!("the reason is longer than {LONGEST_REASON} characters")),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Reason);
text_schema!(Reason: "Why, for the log, in up to 500 characters");
