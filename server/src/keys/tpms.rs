//! Changing which TPM is bound to an id.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};

use crate::model::{Event, TpmBinding, Way};
use crate::policy;
use crate::registry::Transaction;

/// A key that has just been given an id.
pub(super) struct NewKey<'a> {
    pub way: Option<Way>,
    /// The TPM that it came with.
    pub tpm: Option<KeyId>,
    pub token: Option<&'a str>,
    pub is_same_machine: bool,
}

/// Settles the binding of an id that has a new key.
pub(super) fn follow_new_key(tx: &Transaction, id: &MinionId, new: NewKey) -> Result<()> {
    let bound = tx.tpm(id)?;
    let tpm = policy::tpms::after_new_key(bound.as_ref().map(|it| it.tpm), new.tpm, new.is_same_machine);
    let Some(tpm) = tpm else { return unbind(tx, id).map(drop) };
    match bound.filter(|bound| bound.tpm == tpm) {
        // A machine that has just got in has used up the pool that its binding named.
        Some(same) if new.way.is_some() => tx.save_tpm(&TpmBinding { pool: None, ..same }),
        Some(_) => Ok(()),
        None => bind(tx, id, tpm, None, new.token).map(drop),
    }
}

/// Binds `tpm`, whose next key then joins `pool` or else the id's own. Says whether that changed anything.
///
/// The binding ends when `token` is revoked, or with no token the credential of the operator who is acting.
pub fn bind(
    tx: &Transaction,
    id: &MinionId,
    tpm: KeyId,
    pool: Option<PoolName>,
    token: Option<&str>,
) -> Result<bool> {
    let token = token.or(tx.access.credential.as_deref()).map(str::to_owned);
    let message = format!("a new key from the TPM {tpm:.16}… needs no secret");
    let message = match tx.tpm(id)? {
        Some(old) if old.tpm != tpm => format!("{message}, and {:.16}… no longer vouches for it", old.tpm),
        Some(old) if old.token == token && !tx.is_from_backup(old.bound)? => {
            let is_news = old.pool != pool;
            return tx.save_tpm(&TpmBinding { pool, ..old }).map(|()| is_news);
        }
        _ => message,
    };
    let bound = tx.log(Event::TpmBound, Some(id), None, message)?;
    tx.save_tpm(&TpmBinding { minion: id.clone(), tpm, pool, bound_at: tx.now.wall, bound, token })?;
    Ok(true)
}

/// Says whether there was a binding.
pub fn unbind(tx: &Transaction, id: &MinionId) -> Result<bool> {
    let Some(old) = tx.tpm(id)? else { return Ok(false) };
    tx.log(Event::TpmUnbound, Some(id), None, format!("the TPM {:.16}… no longer vouches for it", old.tpm))?;
    tx.drop_tpm(id)?;
    Ok(true)
}
