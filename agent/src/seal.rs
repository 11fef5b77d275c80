//! `saltward-agent seal`: prepares the machine to become an image.

use std::fs;
use std::path::{Path, PathBuf};

use saltward_base::{IoContext, Result, durable};
use saltward_proto::{Token, TokenKind};
use saltward_salt::{BuildPaths, KeyText, MinionConfig};

use crate::key_files::{MASTER, PRIVATE, PUBLIC};
use crate::machine::Machine;
use crate::salt_daemons::SaltDaemons;
use crate::salt_processes::is_same;
use crate::state::{self, SavedKey, State};
use crate::{gate, ssh, tokens};

/// Removes all that makes this machine one particular minion, and returns the paths that were removed.
pub async fn seal(machine: &Machine) -> Result<Vec<PathBuf>> {
    let salt = machine.salt()?;
    let mut locked = machine.lock().await?;
    let _keys = machine.lock_keys(&salt).await?;
    let daemons = SaltDaemons::of(&salt);
    daemons.check_none_runs_with_this_key()?;
    if let Some(folder) = daemons.minion_with_this_key() {
        tracing::warn!(
            "warning: the minion in {} has the same key file, and loses its key too",
            folder.display()
        );
    }

    // The state goes first, or a running agent would put the key back.
    let is_reusable = |token: &Token| matches!(token.kind, TokenKind::Pool | TokenKind::Public);
    let left_behind = key_left_behind(&salt, &locked.state);
    let old = std::mem::take(&mut locked.state);
    locked.state.token = old.token.filter(is_reusable);
    locked.state.contact = old.contact.filter(|_| locked.state.token.is_some());
    locked.state.proof = old.proof.filter(|_| locked.state.token.is_some());
    locked.save()?;
    gate::close(machine)?;

    let mut paths = vec![salt.id_cache.clone(), salt.own_file.clone()];
    paths.extend(left_behind);
    paths.extend(files_named_like(&salt.pki_dir, &[PRIVATE, PUBLIC, MASTER])?);
    paths.extend(files_named_like(&machine.state_dir, &[&format!("{}.", state::FILE_NAME)])?);
    if !tokens::from_file(&machine.settings.token_file)
        .is_ok_and(|token| token.as_ref().is_some_and(is_reusable))
    {
        paths.push(machine.settings.token_file.clone());
    }
    if let Some(id) = salt.operators_id() {
        tracing::warn!(
            "warning: Salt's config still sets the id {}, which every copy would have",
            saltward_base::text::printable(&id)
        );
    }
    let mut removed = Vec::new();
    for path in paths {
        removed.extend(durable::remove(&path)?.then_some(path));
    }
    removed.extend(ssh::remove_own_keys(machine)?);
    ssh::forget_pool(machine).map(|()| removed)
}

/// The files of the enrolled key in the usual folder, on a machine that enrolled before Debian's build of Salt
/// was installed. That build keeps its key in another folder.
pub fn key_left_behind(salt: &MinionConfig, state: &State) -> Vec<PathBuf> {
    let [private, public] = [PRIVATE, PUBLIC].map(|name| salt.config_dir.join("pki/minion").join(name));
    let found = fs::read_to_string(&public).ok().and_then(|text| KeyText::found(&text));
    let enrolled = state.enrolled.as_ref().and_then(SavedKey::id);
    let is_enrolled_key = found.is_some_and(|key| Some(key.id()) == enrolled);
    // Either folder may be a link to the other.
    let is_in_use = is_same(&private, &salt.pki_dir.join(PRIVATE));
    if is_enrolled_key && !is_in_use && BuildPaths::is_debians_pki_dir(&salt.pki_dir) {
        vec![private, public]
    } else {
        Vec::new()
    }
}

/// Includes the copies that were set aside, which hold private keys too.
pub fn files_named_like(folder: &Path, starts: &[&str]) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)
        .and_then(Iterator::collect::<std::io::Result<Vec<_>>>)
        .or_cannot("list", folder)?;
    let is_meant = |entry: &fs::DirEntry| {
        starts.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start))
    };
    Ok(entries.into_iter().filter(is_meant).map(|entry| entry.path()).collect())
}
