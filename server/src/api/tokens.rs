//! Requests about tokens.

use jiff::Timestamp;
use saltward_base::span::Limit;
use saltward_proto::{IdGlob, MinionId, PoolName, Secret, TokenKind};
use serde::{Deserialize, Serialize};

use crate::model::TokenState;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateToken {
    pub scope: Scope,
    pub pool: PoolName,
    pub ttl: Option<Limit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Grant(MinionId),
    Pool { glob: IdGlob, uses: Option<u64> },
    Provisioner(IdGlob),
    Public,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NewToken {
    pub token: Secret,
    /// A public token has none, since nothing of it is stored.
    pub token_id: Option<String>,
    pub kind: TokenKind,
    pub pool: PoolName,
    pub expires: Option<Timestamp>,
    pub warnings: Vec<String>,
}

/// Asks for the architectures for which the server offers an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListAgents {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListTokens {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevokeToken {
    pub token_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtendToken {
    pub token_id: String,
    pub ttl: Limit,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TokenRow {
    pub token_id: String,
    pub kind: TokenKind,
    pub id: Option<MinionId>,
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    pub pool: PoolName,
    pub expires: Option<Timestamp>,
    pub uses: u64,
    pub max_uses: Option<u64>,
    pub state: TokenState,
}
