//! Requests about tokens.

use jiff::Timestamp;
use saltward_base::Result;
use saltward_base::schema::Time;
use saltward_base::span::Limit;
use saltward_proto::bootstrap::{Format, Script, is_one_line};
use saltward_proto::{IdGlob, MinionId, PoolName, Secret, TokenKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::instruction::Reason;
use super::requests::give;
use crate::model::{Operator, OperatorName, Role, TokenState};

/// A grant for an `id`, a pool token or `provisioner` credential for ids that `match`, or a `public` token.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CreateToken {
    pub id: Option<MinionId>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    /// How many machines a pool token lets in.
    pub uses: Option<u64>,
    pub provisioner: bool,
    pub public: bool,
    /// With `role`, for an operator credential. Only on the master.
    pub operator: Option<OperatorName>,
    pub role: Option<Role>,
    pub pool: Option<PoolName>,
    pub ttl: Option<Limit>,
    #[serde(flatten)]
    pub script: Script,
    /// With `public` and a `format`: the shell command with which each machine gets its proof.
    pub proof_command: Option<String>,
    pub reason: Option<Reason>,
}

/// A [`CreateToken`] that has been checked.
#[derive(Clone, Debug)]
pub struct TokenOrder {
    pub scope: Scope,
    /// With none, a grant keeps its id's pool.
    pub pool: Option<PoolName>,
    pub ttl: Option<Limit>,
}

#[derive(Clone, Debug)]
pub enum Scope {
    Grant(MinionId),
    Pool { glob: IdGlob, uses: Option<u64> },
    Provisioner(IdGlob),
    Operator(Operator, Option<IdGlob>),
    Public,
}

impl CreateToken {
    pub fn order(&self) -> Result<TokenOrder> {
        let Self { id, glob, uses, provisioner, public, operator, role, pool, ttl, script, .. } =
            self.clone();
        script.check()?;
        let scope = match (id, glob, operator.zip(role), provisioner, public) {
            (Some(id), None, None, false, false) => Scope::Grant(id),
            (None, Some(glob), None, false, false) => Scope::Pool { glob, uses },
            (None, Some(glob), None, true, false) => Scope::Provisioner(glob),
            (None, glob, Some((name, role)), false, false) => Scope::Operator(Operator { name, role }, glob),
            (None, None, None, false, true) => Scope::Public,
            _ => {
                return Err(give("one of id, match, match with provisioner, operator with role, and public"));
            }
        };
        match scope {
            _ if self.operator.is_some() != role.is_some() => Err(give("operator and role together")),
            _ if uses.is_some_and(|uses| uses == 0 || !matches!(scope, Scope::Pool { .. })) => {
                Err(give("uses only for a pool token, and at least 1"))
            }
            _ if self.proof_command.is_some() && (!public || script.format == Format::Token) => {
                Err(give("a proof command only for a public token, with the format cloud-init or shell"))
            }
            _ if self.proof_command.as_deref().is_some_and(|command| !is_one_line(command)) => {
                Err(give("a proof command of one line, with no control character"))
            }
            _ if script.id_command.is_some() && (self.id.is_some() || script.format == Format::Token) => {
                Err(give(
                    "an id command only for a pool token or a public one, with the format cloud-init or shell",
                ))
            }
            Scope::Public if pool.is_some() || ttl.is_some() => {
                Err(give("no pool and no ttl for a public token"))
            }
            Scope::Operator(..) if pool.is_some() => Err(give("no pool for an operator credential")),
            Scope::Provisioner(_) | Scope::Operator(..) if script.format != Format::Token => {
                Err(give("no format for a credential: it enrols no machine, so it has no script"))
            }
            scope => Ok(TokenOrder { scope, pool, ttl }),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub token: Secret,
    /// A public token has none, since nothing of it is stored.
    pub token_id: Option<String>,
    pub kind: TokenKind,
    pub pool: PoolName,
    #[schemars(with = "Option<Time>")]
    pub expires: Option<Timestamp>,
    pub warnings: Vec<String>,
    /// The user data or the script, if a `format` asked for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListTokens {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RevokeToken {
    pub token_id: String,
    pub reason: Option<Reason>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExtendToken {
    pub token_id: String,
    pub ttl: Limit,
    pub reason: Option<Reason>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenRow {
    pub token_id: String,
    pub kind: TokenKind,
    pub id: Option<MinionId>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    pub pool: PoolName,
    #[schemars(with = "Option<Time>")]
    pub expires: Option<Timestamp>,
    pub uses: u64,
    pub max_uses: Option<u64>,
    pub state: TokenState,
    /// These two for an operator credential.
    pub operator: Option<OperatorName>,
    pub role: Option<Role>,
    /// The token id of the credential that made it.
    pub made_by: Option<String>,
}
