//! Which agent is given the master's key. Agents of every version install it as soon as they are told of it, so a
//! pause and the pace both work by not telling them.

use saltward_proto::MinionId;
use saltward_salt::PlainKey;

use crate::daemon::parts::deployment::Deployment;
use crate::daemon::server::Server;

/// Whether a request may use up one of the turns under `restarts-per-minute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asker {
    /// It will install the key and restart its minion.
    Agent,
    /// Such as `saltward-agent status`.
    Query,
}

/// Whether the agent of `id`, which is enrolled, may learn of the deployment's key.
pub fn may_tell(server: &Server, deployment: &Deployment, id: &MinionId, asker: Asker) -> bool {
    if deployment.master_key.is_none() {
        return false;
    }
    let Some(change) = &deployment.key_change else { return true };
    let per_minute = server.settings().restarts_per_minute;
    let now = server.writer.now().listened;
    server.roster.offer_master_key(id, change.seq, || {
        asker == Asker::Agent && !change.is_held && server.roster.take_restart_turn(per_minute, now)
    })
}

/// The master's key as one agent may have it.
pub enum Offer {
    Key(PlainKey),
    NotYet,
    Nothing,
}

impl Offer {
    /// `in_use` is the master's key just now. If it is newer than the deployment's, the change is not recorded yet.
    pub fn to(server: &Server, id: &MinionId, asker: Asker, in_use: Option<PlainKey>) -> Self {
        let deployment = server.deployment();
        match in_use.filter(|key| Some(key.id()) == deployment.master_key) {
            Some(key) if may_tell(server, &deployment, id, asker) => Self::Key(key),
            Some(_) => Self::NotYet,
            None => Self::Nothing,
        }
    }

    pub fn key(&self) -> Option<&PlainKey> {
        match self {
            Self::Key(key) => Some(key),
            Self::NotYet | Self::Nothing => None,
        }
    }
}
