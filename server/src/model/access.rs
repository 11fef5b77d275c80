//! Operators, and how much each is trusted with.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use saltward_base::{serde_as_text, text_schema};
use saltward_proto::{IdGlob, MinionId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Now;

/// Each may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Viewer,
    Approver,
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Approver, Self::Admin];
}

/// A person or a program. It is one word, so that `log --actor` finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct OperatorName(String);

impl FromStr for OperatorName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = (1..=64).contains(&name.chars().count())
            && name.chars().all(|c| c.is_alphanumeric() || "-_.@+".contains(c));
        is_plain.then(|| Self(name.into())).ok_or_else(|| {
            format!("{name:?} is not an operator's name: use up to 64 letters, digits and any of - _ . @ +")
        })
    }
}

impl fmt::Display for OperatorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(OperatorName);
text_schema!(OperatorName: "Up to 64 letters, digits and any of - _ . @ +");

/// Whose an operator credential is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operator {
    pub name: OperatorName,
    pub role: Role,
}

/// The ids that someone may know of. The default is all.
#[derive(Clone, Debug, Default)]
pub struct Reach(Option<Arc<IdGlob>>);

impl Reach {
    pub fn of(glob: Option<IdGlob>) -> Self {
        Self(glob.filter(|glob| !glob.is_everything()).map(Arc::new))
    }

    /// `None` for the whole fleet.
    pub fn glob(&self) -> Option<&IdGlob> {
        self.0.as_deref()
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    pub fn has(&self, id: &MinionId) -> bool {
        self.glob().is_none_or(|glob| glob.matches(id))
    }

    pub fn covers(&self, other: &IdGlob) -> bool {
        self.glob().is_none_or(|glob| glob.covers(other))
    }
}

#[derive(Clone, Debug)]
pub struct Access {
    pub role: Role,
    pub reach: Reach,
    /// The token id of the credential that gives it, and when that expires.
    pub credential: Option<String>,
    pub expires: Option<Now>,
    /// It comes through the socket, from root or the server's own user.
    pub is_on_master: bool,
}

impl Access {
    /// Also saltward's own.
    pub const MASTER: Self =
        Self { role: Role::Admin, reach: Reach(None), credential: None, expires: None, is_on_master: true };
}

/// What a request needs of whoever makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It then concerns only the ids in their reach.
    Role(Role),
    /// It concerns every id, so that role must have no glob.
    WholeFleet(Role),
    Master,
}
