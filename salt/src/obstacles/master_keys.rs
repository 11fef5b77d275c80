//! Obstacles in the master's own key files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use saltward_base::text::{self, shell_path};
use saltward_proto::MinionId;

use super::rights;
use super::{Effect, Inspection, Obstacle, REFUSES_ALL, Releases, is_absent, shown};
use crate::config::StartRules;
use crate::rights::Right;
use crate::{Folder, KeyKind, KeyText};

const USUAL_SIGNATURE: &str = "master_pubkey_signature";

const GUIDE: &str = "see docs/key-kinds.md";

impl Inspection<'_> {
    /// Salt reads its public key anew for each sign-in.
    pub(super) fn public_key_file(&self) -> Option<Obstacle> {
        let path = &self.master.public_key_file;
        if is_absent(path) {
            return self.lost_public_key(path);
        }
        let obstacle = rights::check(self.user, path, Right::Read, REFUSES_ALL)?;
        // Salt 3008 reads the file that it made `master.pub` a link to, and never a file in the link's place.
        let is_always_read = path.is_symlink() || self.master.cluster_id.is_some();
        Some(obstacle.on(if is_always_read { Releases::All } else { Releases::Before3008 }))
    }

    /// With no private key either, a master makes a new pair when it starts.
    fn lost_public_key(&self, path: &Path) -> Option<Obstacle> {
        let private = path.with_extension("pem");
        let fix = if private.is_file() {
            format!("openssl pkey -in {} -pubout -out {}", shell_path(&private), shell_path(path))
        } else if self.is_running() {
            "Put the master's key pair back before salt-master restarts, or it makes a new one.".into()
        } else {
            return None;
        };
        let message = format!("{} is missing, so {REFUSES_ALL}", shown(path));
        Some(Obstacle::new("missing-master-pub", message, fix).on(Releases::NeedingPublicKey))
    }

    fn kind_of_public_key(&self) -> Option<KeyKind> {
        KeyText::found(&text::read(&self.key_file_in_use()?).ok()??)?.kind()
    }

    /// On Salt 3008 `master.pub` is only a link, which leads nowhere once `pki_dir` has been moved.
    fn key_file_in_use(&self) -> Option<PathBuf> {
        let name = if self.master.cluster_id.is_none() { self.running.key_file_name() } else { None };
        let named = name.map(|name| self.master.key_dir.join(name));
        named.into_iter().chain([self.master.public_key_file.clone()]).find(|path| path.is_file())
    }

    pub(super) fn at_next_start(&self) -> Vec<Obstacle> {
        let Ok(rules) = StartRules::load(&self.master.config_dir) else { return Vec::new() };
        self.key_type(&rules).into_iter().chain(self.stored_signature(&rules)).collect()
    }

    /// Salt keeps the key that it has when `key_type` changes, and then cannot sign with it.
    fn key_type(&self, rules: &StartRules) -> Option<Obstacle> {
        let path = self.key_file_in_use()?;
        let is_read =
            path != self.master.public_key_file || path.is_symlink() || self.master.cluster_id.is_some();
        let wanted = rules.key_kind?;
        let kind = self.kind_of_public_key()?;
        if kind == wanted || !is_read {
            return None;
        }
        let message = format!(
            "the master's key_type is {}, but its key is {kind}, so with that config {REFUSES_ALL}",
            wanted.key_type()
        );
        let fix = format!("Set key_type back to {}, or give the master a new key: {GUIDE}.", kind.key_type());
        Some(Obstacle::new("key-type", message, fix).on(Releases::WithKeyTypes).with(Effect::Hinders))
    }

    /// The one kind of key that the master takes. `None` while its key file and its `key_type` differ, as they do midway
    /// through a change.
    fn required_kind(&self) -> Option<KeyKind> {
        *self.required_kind.get_or_init(|| {
            let kind = self.kind_of_public_key()?;
            (self.rules()?.key_kind? == kind).then_some(kind)
        })
    }

    /// Master and minion sign with one algorithm, which fits one kind of key.
    pub fn key_kind(&self, id: &MinionId, kind: KeyKind) -> Option<Obstacle> {
        let required = self.required_kind().filter(|&required| required != kind)?;
        let message =
            format!("the key of {id} is {kind} and the master's is {required}, so Salt refuses {id}");
        let fix = format!("Give the minion the master's key_type, {}: {GUIDE}.", required.key_type());
        Some(Obstacle { id: Some(id.clone()), ..Obstacle::new("key-kind", message, fix) })
    }

    /// The same for a key that is yet to be accepted. A master that is down may be about to change its kind.
    pub fn new_key_kind(&self, id: &MinionId, kind: KeyKind) -> Option<Obstacle> {
        let obstacle = self.key_kind(id, kind)?;
        self.is_running().then_some(obstacle)
    }

    /// The accepted keys that a master has left behind by giving up RSA.
    pub fn keys_left_behind(&self) -> Vec<Obstacle> {
        let mut found = Vec::new();
        if self.required_kind().is_none_or(|kind| kind == KeyKind::Rsa) {
            return found;
        }
        // Kinds of key differ in length, so one file of each length is enough to read.
        let mut kinds: BTreeMap<u64, Option<KeyKind>> = BTreeMap::new();
        _ = self.store.each_file(Folder::Accepted, |id, entry| {
            let Ok(file) = entry.metadata() else { return };
            let read = || self.store.read_one(Folder::Accepted, &id).ok()???.kind();
            let kind = if file.is_file() { *kinds.entry(file.len()).or_insert_with(read) } else { read() };
            found.extend(kind.and_then(|kind| self.key_kind(&id, kind)));
        });
        found.sort_by(|one, other| one.id.cmp(&other.id));
        found
    }

    /// A running master has the signature in memory, so this shows only at its next start.
    fn stored_signature(&self, rules: &StartRules) -> Option<Obstacle> {
        if !rules.uses_stored_signature {
            return None;
        }
        let pki_dir = self.master.signing_key_file.as_ref()?.parent()?;
        let missing = |name: &str| {
            let path = pki_dir.join(name);
            let message = format!(
                "master_use_pubkey_signature is on and {} is missing, so salt-master does not start",
                shown(&path)
            );
            let fix = format!(
                "Put it back, or make it with: salt-key --gen-signature --signature-path {}",
                shell_path(pki_dir)
            );
            is_absent(&path).then(|| Obstacle::new("missing-signature", message, fix).with(Effect::Hinders))
        };
        match &rules.signature_name {
            Some(name) => missing(name),
            // Salt 3008 names it after the master's id, which only Salt may know.
            None if has_a_signature(pki_dir) => Some(missing(USUAL_SIGNATURE)?.on(Releases::Before3008)),
            None => missing(USUAL_SIGNATURE),
        }
    }
}

fn has_a_signature(pki_dir: &Path) -> bool {
    let mut entries = fs::read_dir(pki_dir).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_string_lossy().ends_with("_pubkey_signature"))
}
