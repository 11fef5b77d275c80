//! What an operator's commands ask of the server over its Unix socket, and what they are told.
//! The replies are also what `--json` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use saltward_base::Failure;
use saltward_base::span::{Limit, Span};
use saltward_consul::Accessor;
use saltward_proto::{Address, IdGlob, KeyId, MinionId, PoolName, Secret, TokenKind, routes};
use saltward_salt::{Fingerprint, FingerprintPrefix};
use serde::{Deserialize, Serialize};

use crate::model::{Entry, MasterState, Seq, TokenState};

/// Answers with the bytes of a backup.
pub const BACKUP_PATH: &str = "/v1/admin/backup";

routes! {
    "/v1/admin/tokens/create": CreateToken => NewToken;
    "/v1/admin/tokens/list": ListTokens => Vec<TokenRow>;
    "/v1/admin/tokens/revoke": RevokeToken => TokenRow;
    "/v1/admin/tokens/extend": ExtendToken => TokenRow;
    "/v1/admin/agents": ListAgents => Vec<String>;
    "/v1/admin/list": List => Vec<KeyRow>;
    "/v1/admin/show": Show => Explanation;
    "/v1/admin/pools": ListPools => Vec<PoolRow>;
    "/v1/admin/ssh": ListSshMembers => Vec<SshMember>;
    "/v1/admin/consul/claimed": ListClaimedTokens => BTreeSet<Accessor>;
    "/v1/admin/log": ReadLog => Vec<Entry>;
    "/v1/admin/status": GetStatus => Status;
    "/v1/admin/masters": ListMasters => Vec<MasterRow>;
    "/v1/admin/identity": GetIdentity => IdentityState;
    "/v1/admin/order": Order => Changes;
    "/v1/admin/prune": Prune => Changes;
    "/v1/admin/progress": GetProgress => Option<String>;
}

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

#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct List {
    /// Only ids that match
    #[arg(long = "match", value_name = "GLOB")]
    pub glob: Option<IdGlob>,
    /// Only this pool
    #[arg(long)]
    pub pool: Option<PoolName>,
    /// Only this state
    #[arg(long, value_enum)]
    pub state: Option<State>,
    /// Only accepted keys with no sign of life for this long, such as 30d
    #[arg(long, value_name = "TIME")]
    pub unseen_for: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Alive,
    Silent,
    Unmanaged,
    Pending,
    Denied,
    Rejected,
    Held,
    Banned,
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flag {
    Clone,
    SharedKey,
    Overwritten,
    Protected,
    AgentSilent,
    Vanished,
    Waiting,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyRow {
    pub id: MinionId,
    pub state: State,
    /// `None` for a blank file, or a ban on an id that never had a key.
    pub fingerprint: Option<Fingerprint>,
    pub pool: Option<PoolName>,
    pub last_seen: Option<Timestamp>,
    pub flags: Vec<Flag>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Show {
    pub id: MinionId,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub id: MinionId,
    pub keys: Vec<KeyDetail>,
    pub problems: Vec<Problem>,
    pub consul_tokens: Vec<Accessor>,
    pub log: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyDetail {
    #[serde(flatten)]
    pub row: KeyRow,
    /// What `salt-key -f` prints on Salt 3008.
    pub file_fingerprint: Option<Fingerprint>,
    pub detail: String,
}

/// Something that needs an operator, with the command that mends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub code: String,
    pub ids: Vec<MinionId>,
    pub message: String,
    pub fix: String,
}

impl Problem {
    pub fn new(
        code: &str,
        ids: impl IntoIterator<Item = MinionId>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            code: code.to_owned(),
            ids: ids.into_iter().collect(),
            message: message.into(),
            fix: fix.into(),
        }
    }

    pub fn from_failure(code: &str, ids: impl IntoIterator<Item = MinionId>, failure: &Failure) -> Self {
        Self::new(code, ids, &failure.message, failure.next.clone().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListPools {}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolRow {
    pub pool: PoolName,
    pub members: usize,
    pub alive: usize,
    pub replace_after: Limit,
    pub retire_after: Limit,
    pub braked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct ListSshMembers {
    /// Only this pool
    #[arg(long)]
    pub pool: Option<PoolName>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SshMember {
    pub pool: PoolName,
    pub shared: bool,
    pub member: saltward_proto::ssh::Member,
}

/// Asks for the Consul tokens of machines that are alive or may come back, which no sweep may touch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListClaimedTokens {}

/// Asks for the next page of the log. An empty reply is its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadLog {
    pub id: Option<MinionId>,
    pub after: Seq,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetStatus {}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub ok: bool,
    pub version: String,
    pub servers: Vec<Address>,
    pub pins: Vec<KeyId>,
    pub salt_master: MasterState,
    pub paused: bool,
    pub dry_run: bool,
    pub aes_rotation_owed: bool,
    pub consul_tokens_owed: usize,
    pub counts: BTreeMap<State, usize>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListMasters {}

#[derive(Debug, Serialize, Deserialize)]
pub struct MasterRow {
    pub name: String,
    /// Whether it is the master of the server that answers.
    pub own: bool,
    pub connected: bool,
    /// Not known while its server is absent.
    pub salt_master: Option<MasterState>,
    pub addresses: Vec<Address>,
    pub pins: Vec<KeyId>,
    /// For how many ids its store has yet to be written.
    pub owed: u64,
    pub disagreements: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetIdentity {}

#[derive(Debug, Serialize, Deserialize)]
pub struct IdentityState {
    pub file: PathBuf,
    /// The newest first.
    pub pins: Vec<KeyId>,
    /// `None` if there is no old key.
    pub reliance: Option<Reliance>,
}

/// Who may not know the newest TLS key.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reliance {
    pub masters: Vec<String>,
    pub agents: Vec<MinionId>,
    pub tokens: Vec<String>,
}

impl Reliance {
    pub fn is_empty(&self) -> bool {
        self.masters.is_empty() && self.agents.is_empty() && self.tokens.is_empty()
    }
}

/// An id, and perhaps one of its keys.
#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct Target {
    /// The minion's id, taken literally
    pub id: MinionId,
    /// Only the key whose fingerprint starts like this, as any version of Salt prints it
    #[arg(long, value_name = "PREFIX")]
    pub fingerprint: Option<FingerprintPrefix>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selection {
    Id(MinionId),
    Match(IdGlob),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Approve(Target),
    ApproveMatching(IdGlob),
    ApproveMissing(IdGlob),
    Decline(Target),
    Retire(Target),
    Ban(Target),
    Unban(Target),
    Restore { target: Target, replace: bool },
    RestoreSince(RestoreSince),
    Protect { selection: Selection, protected: bool },
    Move { selection: Selection, pool: PoolName },
    ForgetMaster(String),
    Pause,
    Resume,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreSince {
    pub since: Span,
    pub glob: Option<IdGlob>,
    pub only: Option<Loss>,
    pub include_deleted: bool,
}

/// A way to lose a key that nobody chose for that key alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    Vanished,
    Pruned,
    Silent,
}

#[derive(Clone, Debug, Serialize, Deserialize, clap::Args)]
pub struct Prune {
    /// Keys with no sign of life for this long, such as 30d
    #[arg(long, value_name = "TIME")]
    pub unseen_for: Span,
    /// Only ids that match
    #[arg(long = "match", value_name = "GLOB")]
    pub glob: Option<IdGlob>,
    /// Leave ids that match; can be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<IdGlob>,
    /// Only this pool
    #[arg(long)]
    pub pool: Option<PoolName>,
    /// Retire them. Without it, they are only pinged and listed
    #[arg(long)]
    pub yes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetProgress {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub dry_run: bool,
    /// Each has been read back from Salt's store.
    pub changed: Vec<Note>,
    pub skipped: Vec<Note>,
    /// What was decided, and is not in Salt's store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Note>,
    /// Why an order for many ids was not carried out in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    pub id: Option<MinionId>,
    pub message: String,
}

impl Changes {
    pub fn absorb(&mut self, more: Self) {
        self.changed.extend(more.changed);
        self.skipped.extend(more.skipped);
        self.failed.extend(more.failed);
        self.error = self.error.take().or(more.error);
    }

    pub fn did(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.changed.push(Note { id: id.cloned(), message: message.into() });
    }

    pub fn left(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.skipped.push(Note { id: id.cloned(), message: message.into() });
    }
}
