//! Requests that change keys, as they are sent. Their fields are the flags of the commands.

use std::ops::Range;

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::{IdGlob, MinionId, PoolName};
use saltward_salt::{FingerprintPrefix, Folder, PlainKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::orders::{Loss, Order, RestoreSince, Rotate, Selection, Target};
use crate::model::Seq;

pub trait IntoOrder {
    fn into_order(self) -> Result<Order>;
}

/// For fields that do not go together.
pub fn give(what: &str) -> Failure {
    Kind::Usage.because("usage", format_args!("give {what}")).next("See --help, or the OpenAPI document.")
}

/// One id, with perhaps one of its keys, or else every id that matches.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Keys {
    pub id: Option<MinionId>,
    pub fingerprint: Option<FingerprintPrefix>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
}

impl Keys {
    fn order(self, one: fn(Target) -> Order, many: fn(IdGlob) -> Order) -> Result<Order> {
        match self {
            Self { id: Some(id), fingerprint, glob: None } => Ok(one(Target { id, fingerprint })),
            Self { id: None, fingerprint: None, glob: Some(glob) } => Ok(many(glob)),
            _ => Err(give("either id, perhaps with fingerprint, or match")),
        }
    }
}

/// One id, with perhaps one of its keys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Key {
    pub id: MinionId,
    pub fingerprint: Option<FingerprintPrefix>,
}

impl From<Key> for Target {
    fn from(Key { id, fingerprint }: Key) -> Self {
        Self { id, fingerprint }
    }
}

/// One id, or else every accepted id that matches.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Ids {
    pub id: Option<MinionId>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
}

impl Ids {
    fn selection(self) -> Result<Selection> {
        match (self.id, self.glob) {
            (Some(id), None) => Ok(Selection::Id(id)),
            (None, Some(glob)) => Ok(Selection::Match(glob)),
            _ => Err(give("either id or match")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Approve {
    #[serde(flatten)]
    pub keys: Keys,
    /// With `match`: instead, the ids whose one key some masters accept and others lack.
    #[serde(default)]
    pub missing: bool,
}

impl IntoOrder for Approve {
    fn into_order(self) -> Result<Order> {
        if self.missing && self.keys.id.is_some() {
            return Err(give("missing only with match"));
        }
        self.keys
            .order(Order::Approve, if self.missing { Order::ApproveMissing } else { Order::ApproveMatching })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decline(pub Keys);

impl IntoOrder for Decline {
    fn into_order(self) -> Result<Order> {
        self.0.order(Order::Decline, Order::DeclineMatching)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Retire(pub Keys);

impl IntoOrder for Retire {
    fn into_order(self) -> Result<Order> {
        self.0.order(Order::Retire, Order::RetireMatching)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ban(pub Key);

impl IntoOrder for Ban {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Ban(self.0.into()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unban(pub Key);

impl IntoOrder for Unban {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Unban(self.0.into()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Protect(pub Ids);

impl IntoOrder for Protect {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Protect { selection: self.0.selection()?, protected: true })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unprotect(pub Ids);

impl IntoOrder for Unprotect {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Protect { selection: self.0.selection()?, protected: false })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetPool {
    pub pool: PoolName,
    #[serde(flatten)]
    pub ids: Ids,
}

impl IntoOrder for SetPool {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Move { selection: self.ids.selection()?, pool: self.pool })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Admit {
    pub id: MinionId,
    /// The machine's minion.pub.
    pub public_key: String,
    /// By default, the pool that the id was last in.
    pub pool: Option<PoolName>,
}

impl IntoOrder for Admit {
    fn into_order(self) -> Result<Order> {
        self.id.check_new()?;
        Ok(Order::Admit { id: self.id, key: PlainKey::pasted(&self.public_key)?, pool: self.pool })
    }
}

/// The archived key of one `id`, or else all that were lost `since` a time ago.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Restore {
    #[serde(flatten)]
    pub keys: Keys,
    /// With `id`: displace the key that has it now.
    pub replace: bool,
    pub since: Option<Span>,
    pub only: Option<Loss>,
    /// With `since`: also keys that were deleted outside saltward.
    pub include_deleted: bool,
    /// With `since`: only keys whose end has a `seq` in this range of the log.
    pub entries: Option<Range<Seq>>,
}

impl IntoOrder for Restore {
    fn into_order(self) -> Result<Order> {
        let Self { keys: Keys { id, fingerprint, glob }, replace, since, only, include_deleted, entries } =
            self;
        match (id, since) {
            (Some(id), None) if glob.is_none() && only.is_none() && entries.is_none() && !include_deleted => {
                Ok(Order::Restore { target: Target { id, fingerprint }, replace })
            }
            (None, Some(since)) if fingerprint.is_none() && !replace => {
                Ok(Order::RestoreSince(RestoreSince { since, glob, only, include_deleted, entries }))
            }
            _ => Err(give("either id, perhaps with fingerprint and replace, or since with the other fields")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RotateKeys {
    pub id: Option<MinionId>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    pub older_than: Option<Span>,
    /// Take the request back from those that have yet to rotate.
    #[serde(default)]
    pub cancel: bool,
}

impl RotateKeys {
    pub fn machines(self) -> Result<Rotate> {
        let Self { id, glob, older_than, .. } = self;
        let is_by_age_alone = id.is_none() && glob.is_none() && older_than.is_some();
        let selection = if is_by_age_alone { None } else { Some(Ids { id, glob }.selection()?) };
        Ok(Rotate { selection, older_than })
    }
}

impl IntoOrder for RotateKeys {
    fn into_order(self) -> Result<Order> {
        let order = if self.cancel { Order::CancelRotation } else { Order::Rotate };
        self.machines().map(order)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pause {}

impl IntoOrder for Pause {
    fn into_order(self) -> Result<Order> {
        Ok(Order::Pause)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Resume {
    /// Lift only this pool's brake.
    pub pool: Option<PoolName>,
}

impl IntoOrder for Resume {
    fn into_order(self) -> Result<Order> {
        Ok(self.pool.map_or(Order::Resume, Order::ResumePool))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForgetMaster {
    pub name: String,
}

impl IntoOrder for ForgetMaster {
    fn into_order(self) -> Result<Order> {
        Ok(Order::ForgetMaster(self.name))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prune {
    pub unseen_for: Span,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    #[serde(default)]
    pub exclude: Vec<IdGlob>,
    pub pool: Option<PoolName>,
    /// Salt's traces count too.
    #[serde(default)]
    pub history: bool,
    /// Clear pending, denied or rejected keys, instead of accepted ones.
    #[serde(default, rename = "state")]
    pub folders: Vec<Folder>,
}

impl Prune {
    pub fn check(&self) -> Result<()> {
        let is_unclear =
            self.folders.contains(&Folder::Accepted) || (self.pool.is_some() && !self.folders.is_empty());
        if is_unclear {
            Err(give("as state only pending, denied or rejected, and then no pool"))
        } else {
            Ok(())
        }
    }
}
