//! What the agent remembers. It is one file, so that every change to it is atomic.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use saltward_base::durable::{self, NewFile};
use saltward_base::{Failure, IoContext, Kind, Result, text};
use saltward_proto::{Contact, KeyId, MinionId, Secret, Token};
use saltward_salt::{KeyPair, KeyText, MasterAddress};
use serde::{Deserialize, Serialize};

use crate::identity::Baseline;
use crate::proof::ProofSource;

pub const FILE_NAME: &str = "state.json";

/// Holds space for a save that must not fail. `seal` removes every file whose name begins like this.
const RESERVE_FILE: &str = "state.json.next";

/// An enrolment can add a key of 8192 bits, a token and some addresses to the state.
const MAX_GROWTH_BYTES: usize = 16 * 1024;

/// Raised only for a change that an older agent could not safely ignore.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    version: u32,
    /// The id that this machine has, or is asking for.
    pub id: Option<MinionId>,
    pub contact: Option<Contact>,
    /// The last token, for repeating the request.
    pub token: Option<Token>,
    /// Where the proof came from that a flag named with that token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proof: Option<ProofSource>,
    /// The hash of what the token file held at the last enrolment. It is not used twice.
    pub token_file_used: Option<String>,
    /// The key that the master last accepted for `id`.
    pub enrolled: Option<SavedKey>,
    /// A key that may replace it. It is saved before it is sent, in case the reply is lost.
    pub candidate: Option<SavedKey>,
    pub left: bool,
    pub restart_owed: bool,
    /// How the minion last trusted this deployment's master. It tells a master that was rebuilt from a move to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master: Option<KnownMaster>,
    /// An older agent drops this when it saves, and the next newer one takes it from the machine again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Set from when the agent forgets the minion that this disk was, until the machine enrols.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_minion: Option<NewMinion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMinion {
    /// The hash of the old minion's token, which is not this one's to use.
    pub old_token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_id: Option<RemovedId>,
}

/// An id that the agent took away only because its key had gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovedId {
    pub id: MinionId,
    pub key: KeyId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownMaster {
    /// `None` where each master has a key of its own.
    pub key: Option<KeyId>,
    /// The minion's `master`, unless only Salt could work it out.
    pub addresses: Option<Vec<MasterAddress>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedKey {
    private: Secret,
    public: String,
}

impl SavedKey {
    pub fn of(key: &KeyPair) -> Result<Self> {
        Ok(Self { private: key.private_pem()?, public: key.public().as_str().to_owned() })
    }

    pub fn load(&self) -> Result<KeyPair> {
        let key = KeyPair::from_pem(self.private.expose())?.ok_or_else(|| {
            Kind::Failed
                .because("bad-state", "a key in the agent's state is damaged")
                .next("Move state.json away, and enrol again.")
        })?;
        Ok(key.written_as(&self.public))
    }

    /// Quicker than [`Self::load`], which checks the private half.
    pub fn public(&self) -> Option<KeyText> {
        KeyText::found(&self.public)
    }

    /// Whether the public half is not a plain key.
    pub fn is_odd(&self) -> bool {
        self.public().is_some_and(|key| !key.is_plain())
    }

    pub fn id(&self) -> Option<KeyId> {
        self.public().map(|key| key.id())
    }
}

impl State {
    pub fn load(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE_NAME);
        let Some(text) = text::read(&path)? else { return Ok(Self::default()) };
        let version =
            serde_json::from_str::<serde_json::Value>(&text).ok().and_then(|state| state["version"].as_u64());
        if version.is_some_and(|version| version > VERSION.into()) {
            return Err(Kind::Config
                .because("state-too-new", format_args!("a newer agent wrote {}", path.display()))
                .next("Upgrade this one."));
        }
        serde_json::from_str(&text).map_err(|error| damaged(&path, &error))
    }

    /// For the holder of the lock. A damaged file is set aside: Salt's copy of the key is enough to be adopted.
    pub fn load_or_start_over(state_dir: &Path) -> Result<Self> {
        match Self::load(state_dir) {
            Err(failure) if failure.code == "bad-state" => {
                let path = state_dir.join(FILE_NAME);
                tracing::warn!(
                    "{}; it is now {}",
                    failure.message,
                    durable::set_aside(&path, "damaged")?.display()
                );
                durable::remove(&path).map(|_| Self::default())
            }
            other => other,
        }
    }

    pub fn save(&mut self, state_dir: &Path) -> Result<()> {
        self.version = VERSION;
        NewFile::with_mode(0o600).write(&state_dir.join(FILE_NAME), self.to_json())
    }

    /// Lets [`Self::save_in_reserved_space`] succeed on a disk that has filled up since.
    pub fn reserve_space(&self, state_dir: &Path) -> Result<()> {
        let path = state_dir.join(RESERVE_FILE);
        let size = self.to_json().len() + MAX_GROWTH_BYTES;
        if path.metadata().is_ok_and(|file| file.len() >= size as u64) {
            return Ok(());
        }
        NewFile::with_mode(0o600).write(&path, " ".repeat(size))
    }

    pub fn release_space(state_dir: &Path) {
        fs::remove_file(state_dir.join(RESERVE_FILE)).ok();
    }

    /// Overwrites the reserved file, which takes no new block and no inode, and renames it into place.
    pub fn save_in_reserved_space(&mut self, state_dir: &Path) -> Result<()> {
        let reserved = state_dir.join(RESERVE_FILE);
        let Ok(mut file) = File::options().write(true).open(&reserved) else { return self.save(state_dir) };
        self.version = VERSION;
        let json = self.to_json();
        let path = state_dir.join(FILE_NAME);
        file.write_all(json.as_bytes())
            .and_then(|()| file.set_len(json.len() as u64))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&reserved, &path))
            .or_cannot("write", &path)?;
        durable::sync_folder(state_dir)
    }

    fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("the state is plain data") + "\n"
    }

    /// Whether this is a new minion that has been given no token, and so is left to Salt.
    pub fn awaits_adoption(&self) -> bool {
        self.new_minion.is_some() && self.enrolled.is_none() && self.token.is_none()
    }

    /// For a machine that has no enrolment.
    pub fn why_not_enrolled(&self) -> Failure {
        if !self.awaits_adoption() {
            return not_enrolled();
        }
        Kind::Config
            .because("not-enrolled", "this machine was copied, cleaned or renamed, so it is a new minion")
            .next("Start salt-minion and accept its key on the master, or run saltward-agent enroll with a token.")
    }

    /// The id and key of a machine that has enrolled, and has not left.
    pub fn enrolment(&self) -> Option<(&MinionId, &SavedKey, &Contact)> {
        Some((self.id.as_ref()?, self.enrolled.as_ref().filter(|_| !self.left)?, self.contact.as_ref()?))
    }
}

/// The parser's own message could quote a key.
fn damaged(path: &Path, error: &serde_json::Error) -> Failure {
    Kind::Failed
        .because("bad-state", format_args!("{} is damaged at line {}", path.display(), error.line()))
        .next("Run saltward-agent enroll with a token. A public token is enough.")
}

pub fn not_enrolled() -> Failure {
    Kind::Config
        .because("not-enrolled", "this machine is not enrolled")
        .next("Run saltward-agent enroll with a token.")
}
