//! Whom this machine trusts, as the server last said. The blocks are written from this alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use saltward_base::Result;
use saltward_base::durable::{self, NewFile};
use saltward_proto::ssh::{Change, Changes, Cursor, Keys, Member};
use saltward_proto::{KeyId, MinionId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TrustList {
    pub cursor: Option<Cursor>,
    members: BTreeMap<KeyId, Arc<Member>>,
}

impl TrustList {
    /// In a folder of its own, so that saving it does not look like a change of the agent's state.
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("ssh/trust.json")
    }

    /// `None` if the server has never sent the list, or the file is lost. The blocks then stay as they are.
    pub fn load(state_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(Self::path(state_dir)).ok()?).ok()
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        let path = Self::path(state_dir);
        durable::make_folder(path.parent().unwrap_or(state_dir), 0o700)?;
        NewFile::with_mode(0o600).write(&path, serde_json::to_vec(self).expect("trust is plain data"))
    }

    pub fn apply(&mut self, changes: Changes) {
        if changes.reset {
            self.members.clear();
        }
        self.cursor = changes.cursor;
        for Change { key, member } in changes.changes {
            let gone = self.members.remove(&key);
            match member {
                Some(member) => {
                    // An id has only one key, even if a restored registry does not know the previous one.
                    self.members.retain(|_, other| other.id != member.id);
                    self.members.insert(key, member);
                }
                None => gone
                    .iter()
                    .for_each(|gone| tracing::info!(id = %gone.id, "its SSH keys are no longer trusted")),
            }
        }
    }

    pub fn keys_of(&self, id: &MinionId) -> Option<&Keys> {
        self.members.values().find(|member| member.id == *id).map(|member| &member.keys)
    }

    pub fn members(&self) -> Vec<&Member> {
        let mut members: Vec<&Member> = self.members.values().map(AsRef::as_ref).collect();
        members.sort_by_key(|member| &member.id);
        members
    }
}
