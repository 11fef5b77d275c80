//! The JSON bodies under `/v1`. Unknown fields are ignored, and unknown values read as `Unknown`.

use std::ops::Not;

use saltward_base::Failure;
use saltward_base::span::Limit;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bootstrap::Script;
use crate::datagram::Lease;
use crate::tpm::Activation;
use crate::{Contact, Endorsement, KeyId, MinionId, Secret};

/// A body that is posted to `PATH` and answered with `Reply`.
pub trait Request: Serialize + DeserializeOwned {
    const PATH: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

/// Declares the route and the reply of each request.
#[macro_export]
macro_rules! routes {
    ($($path:literal: $request:ty => $reply:ty;)+) => {$(
        impl $crate::messages::Request for $request {
            const PATH: &'static str = $path;
            type Reply = $reply;
        }
    )+};
}

routes! {
    "/v1/enroll": Enroll => Enrolment;
    "/v1/enroll": ProvenEnroll => Enrolment;
    "/v1/heartbeat": Heartbeat => Pulse;
    "/v1/heartbeat": FullHeartbeat => Pulse;
    "/v1/heartbeat": LeasingHeartbeat => LeasingPulse;
    "/v1/sign-in": SignIn => Terms;
    "/v1/sign-in": ReportingSignIn => Terms;
    "/v1/shutdown": Shutdown => Noted;
    "/v1/leave": Leave => Retired;
    "/v1/verify": Verify => Verified;
    "/v1/consul/bind": BindTokens => BoundTokens;
    "/v1/grant": Grant => Granted;
    "/v1/grant": ScriptedGrant => GrantedScript;
    "/v1/admit": Admit => Admitted;
    "/v1/retire": Retire => Retired;
    "/v1/retire-granted": RetireGranted => Retired;
}

/// The body of every reply whose status is not 200.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorReply {
    pub error: Failure,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enroll {
    pub id: MinionId,
    /// `minion.pub`, verbatim, since Salt compares text.
    pub public_key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endorsement: Option<Endorsement>,
    /// This machine's own run of the agent. A key that another run uses cannot be rotated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    /// This key has enrolled before, with the same secret.
    #[serde(default)]
    pub is_repeat: bool,
}

/// An [`Enroll`] with what the machine has in place of a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProvenEnroll {
    #[serde(flatten)]
    pub enroll: Enroll,
    /// A JWT from its platform.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<Activation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Accepted,
    Replaced,
    Rotated,
    Reinstated,
    Adopted,
    Unchanged,
    Waiting,
    Held,
    Refused,
    /// The key is another id's. The agent makes a fresh one and asks again.
    NewKeyNeeded,
    #[serde(other)]
    Unknown,
}

impl Outcome {
    /// Whether the master now accepts the key.
    pub fn is_enrolled(self) -> bool {
        use Outcome::{Accepted, Adopted, Reinstated, Replaced, Rotated, Unchanged};
        matches!(self, Accepted | Replaced | Rotated | Reinstated | Adopted | Unchanged)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub outcome: Outcome,
    /// Why the key is not enrolled, and what to do about it.
    #[serde(default)]
    pub obstacle: Option<Failure>,
    /// How soon asking again could get another answer.
    #[serde(default)]
    pub retry_after_ms: u64,
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Given only to an enrolled key.
    #[serde(default)]
    pub master: Option<Master>,
    /// The master had denied this key, so its minion has probably given up.
    #[serde(default)]
    pub restart_minion: bool,
    pub contact: Contact,
}

/// What a minion needs in order to sign in to the Salt master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Master {
    /// `master.pub`, verbatim. Absent until the master has first started.
    pub public_key: Option<String>,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub id: MinionId,
    /// Random for each run of the agent. Without it the request is only a query, and does not count as a
    /// heartbeat.
    #[serde(default)]
    pub run: Option<u64>,
    /// The key in Salt's folder on the minion, if it can be read.
    #[serde(default)]
    pub key_on_disk: Option<KeyId>,
}

/// A heartbeat with what the agent knows of its machine. Each `Option` is `None` from an agent that cannot tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FullHeartbeat {
    #[serde(flatten)]
    pub beat: Heartbeat,
    #[serde(default)]
    pub minion_runs: Option<bool>,
    #[serde(default)]
    pub rotation: Option<Rotation>,
    /// Why the rotation that the server last asked for has failed. It is sent once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation_fault: Option<String>,
    /// Why the minion cannot be restarted, for as long as that is owed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_fault: Option<String>,
}

/// The same from an agent that can go on by datagram.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeasingHeartbeat {
    #[serde(flatten)]
    pub full: FullHeartbeat,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub wants_lease: bool,
}

/// Whether the agent can be asked for a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rotation {
    Ready,
    /// It is making a key, or restarting the minion.
    UnderWay,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse {
    /// If not, the agent enrols again to learn why.
    pub enrolled: bool,
    pub interval_ms: u64,
    #[serde(default)]
    pub restart_minion: bool,
    #[serde(default)]
    pub master_key: Option<KeyId>,
    /// The minion does not run, and has failed a ping.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub minion_down: bool,
    /// It is this machine's turn to make a new key.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub rotate: bool,
    pub contact: Contact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeasingPulse {
    #[serde(flatten)]
    pub pulse: Pulse,
    /// `None` while either side has news, and from a server that takes no datagrams.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

/// Asks what the master expects of a minion that signs in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignIn {
    pub id: MinionId,
    /// The faults that keep the minion from signing in. `None` means that the agent does not report on them.
    #[serde(default)]
    pub faults: Option<Vec<Failure>>,
}

/// A [`SignIn`] from a running agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportingSignIn {
    #[serde(flatten)]
    pub sign_in: SignIn,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Readiness>,
}

/// Whether a minion would follow a change of the master's key with no operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    Ready,
    MasterFinger,
    CannotRestart,
    #[serde(other)]
    Unknown,
}

/// Each `Option` is `None` where that is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// The master's key, and `master.pub` verbatim, unless the deployment's masters have different ones.
    pub key: Option<KeyId>,
    pub public_key: Option<String>,
    /// Those two are left out, since the key has changed and this agent has not had its turn.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_key_withheld: bool,
    /// The keys of all the masters.
    pub keys: Vec<KeyId>,
    /// How many masters get a minion's key from this deployment. A Salt cluster has any number.
    pub masters: Option<usize>,
    /// What a minion's `master` should be, if that is not the server's own host.
    pub hosts: Vec<String>,
    pub port: Option<u16>,
    /// The master has been running for long enough to answer on that port.
    pub is_up: bool,
    /// `master_sign_pubkey`, and the key that signs.
    pub signs_key: Option<bool>,
    pub signing_key: Option<KeyId>,
    pub transport: Option<String>,
    pub uses_tls: bool,
}

impl Terms {
    /// The terms to assume for a server that has not sent any.
    pub fn assumed(key: Option<KeyId>, contact: &Contact) -> Self {
        Self { key, keys: key.into_iter().collect(), masters: Some(contact.servers.len()), ..Self::default() }
    }

    /// Whether that many masters could all be this deployment's.
    pub fn covers(&self, masters: usize) -> bool {
        self.masters.is_none_or(|own| masters <= own)
    }
}

/// The machine is being switched off or rebooted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shutdown {
    pub id: MinionId,
    /// As in [`Enroll`].
    #[serde(default)]
    pub run: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Noted {
    /// False if another machine may be using the key.
    pub noted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leave {
    pub id: MinionId,
    /// As in [`Enroll`].
    #[serde(default)]
    pub run: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retired {
    /// False when that key was not the id's, or was no longer.
    pub retired: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verify {
    pub id: MinionId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    /// Why the minion is not known to have signed in.
    #[serde(default)]
    pub obstacle: Option<Failure>,
    pub signed_in: bool,
}

/// The most Consul tokens of one incarnation.
pub const MOST_CONSUL_TOKENS: usize = 32;

/// Proves that a machine has these Consul tokens. The server keeps only their accessors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BindTokens {
    pub id: MinionId,
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoundTokens {
    /// How many of them were login tokens of a listed auth method.
    pub bound: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// A provisioner credential's secret, or a [proof](crate::proof). So it is in the other requests that have one.
    pub credential: Secret,
    pub id: MinionId,
    #[serde(default)]
    pub ttl: Option<Limit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Granted {
    pub token: Secret,
    pub token_id: String,
}

/// A [`Grant`] that may ask for a script too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptedGrant {
    #[serde(flatten)]
    pub grant: Grant,
    #[serde(flatten)]
    pub script: Script,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantedScript {
    #[serde(flatten)]
    pub granted: Granted,
    /// `None` if none was asked for, or the server makes none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Secret>,
}

/// Has the master accept the key of a machine that runs no agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admit {
    pub credential: Secret,
    pub id: MinionId,
    pub public_key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admitted {
    pub id: MinionId,
    pub outcome: Outcome,
    pub fingerprint: String,
    /// Of the grant that let the key in.
    pub token_id: String,
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Retires whichever key a grant let in, or its latest rotation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetireGranted {
    pub credential: Secret,
    pub id: MinionId,
    pub token_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retire {
    pub credential: Secret,
    pub id: MinionId,
    pub fingerprint: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_servers_reply_is_still_read() {
        let reply: Enrolment = serde_json::from_str(
            r#"{"outcome": "novel", "extra": 1, "contact": {"servers": [], "pins": [], "extra": 2},
                "obstacle": {"kind": "novel", "code": "c", "message": "m"}}"#,
        )
        .unwrap();
        assert_eq!(reply.outcome, Outcome::Unknown);
        assert_eq!(reply.obstacle.unwrap().kind, saltward_base::Kind::Failed);
    }
}
